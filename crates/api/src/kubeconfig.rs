//! The kubeconfigs that towline writes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::Serialize;

use crate::{ClusterName, HubToken, HubUrl};

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Kubeconfig {
    #[serde(rename = "apiVersion")]
    api_version: &'static str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_context: Option<String>,
    contexts: Vec<Entry>,
    clusters: Vec<Entry>,
    users: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    #[serde(flatten)]
    value: EntryValue,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum EntryValue {
    Context { cluster: String, user: String },
    Cluster(KubeconfigCluster),
    User(KubeconfigUser),
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct KubeconfigCluster {
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
}

impl KubeconfigCluster {
    /// With no CA, clients use their system's roots.
    pub fn new(server: String, ca_pem: Option<&str>) -> Self {
        Self { server, certificate_authority_data: ca_pem.map(|pem| BASE64.encode(pem)) }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub enum KubeconfigUser {
    Token { token: String },
    Certificate { client_certificate_data: String, client_key_data: String },
}

impl KubeconfigUser {
    pub fn certificate(certificate_pem: &str, key_pem: &str) -> Self {
        Self::Certificate {
            client_certificate_data: BASE64.encode(certificate_pem),
            client_key_data: BASE64.encode(key_pem),
        }
    }
}

impl Default for Kubeconfig {
    fn default() -> Self {
        let (contexts, clusters, users) = Default::default();
        Self { api_version: "v1", kind: "Config", current_context: None, contexts, clusters, users }
    }
}

impl Kubeconfig {
    /// Adds a context. The first becomes the current one.
    pub fn add(&mut self, context: &str, cluster: KubeconfigCluster, user: KubeconfigUser) {
        // Prefixed, so that merging kubeconfigs never pairs a token with someone else's server.
        let name = format!("towline-{context}");
        let value = EntryValue::Context { cluster: name.clone(), user: name.clone() };
        self.current_context.get_or_insert_with(|| context.to_owned());
        self.contexts.push(Entry { name: context.to_owned(), value });
        self.clusters.push(Entry { name: name.clone(), value: EntryValue::Cluster(cluster) });
        self.users.push(Entry { name, value: EntryValue::User(user) });
    }

    /// Names each cluster twice: in the URL, since kubectl keeps one discovery cache for each URL,
    /// and in the token, since some clients drop a URL's path.
    pub fn through_hub(
        hub: &HubUrl,
        ca_pem: Option<&str>,
        token: &HubToken,
        clusters: &[ClusterName],
    ) -> Self {
        let mut kubeconfig = Self::default();
        for name in clusters {
            let cluster = KubeconfigCluster::new(format!("{hub}/clusters/{name}"), ca_pem);
            let user = KubeconfigUser::Token { token: format!("{name}:{}", token.expose()) };
            kubeconfig.add(name.as_str(), cluster, user);
        }
        kubeconfig
    }
}
