//! The kubeconfigs that towline writes.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{ClusterName, Credential, HubUrl, Namespace};

const PLUGIN_VERSION: &str = "client.authentication.k8s.io/v1";
/// Before the names of clusters and users, so that merging kubeconfigs never pairs a token with
/// someone else's server.
const PREFIX: &str = "towline-";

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
    Context {
        cluster: String,
        user: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<Namespace>,
    },
    Cluster(KubeconfigCluster),
    User(KubeconfigUser),
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct KubeconfigCluster {
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<&'static str>,
}

impl KubeconfigCluster {
    /// Names the cluster, since kubectl keeps one discovery cache for each server's URL.
    pub fn through_hub(hub: &HubUrl, cluster: &ClusterName, ca_pem: Option<&str>) -> Self {
        Self::new(format!("{hub}/clusters/{cluster}"), ca_pem)
    }

    /// With no CA, clients use their system's roots.
    pub fn new(server: String, ca_pem: Option<&str>) -> Self {
        Self {
            server,
            certificate_authority_data: ca_pem.map(|pem| BASE64.encode(pem)),
            tls_server_name: None,
        }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub enum KubeconfigUser {
    Token { token: String },
    Certificate { client_certificate_data: String, client_key_data: String },
    Exec { exec: ExecConfig },
}

/// Tells a client how to run a credential plugin.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecConfig {
    api_version: &'static str,
    args: Vec<String>,
    command: String,
    env: Vec<ExecEnvVar>,
    interactive_mode: &'static str,
}

#[derive(Serialize)]
struct ExecEnvVar {
    name: String,
    value: String,
}

/// Why towline's contexts cannot be added to a kubeconfig. Each message completes a sentence that names the file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("it is not a kubeconfig")]
    NotKubeconfig,
    #[error(
        "it has a context \"{name}\" that is not towline's; rename that with: kubectl config rename-context {name} NEW"
    )]
    ForeignContext { name: String },
}

impl KubeconfigUser {
    /// Names the cluster, since some clients drop the path of the server's URL.
    pub fn token(cluster: &ClusterName, credential: &Credential) -> Self {
        Self::Token { token: format!("{cluster}:{}", credential.expose()) }
    }

    /// Has clients run `program` whenever they need a token.
    pub fn plugin(program: &str, arguments: &[&str], variables: &[(&str, String)]) -> Self {
        let env = variables
            .iter()
            .map(|(name, value)| ExecEnvVar { name: (*name).to_owned(), value: value.clone() });
        let exec = ExecConfig {
            api_version: PLUGIN_VERSION,
            args: arguments.iter().map(ToString::to_string).collect(),
            command: program.to_owned(),
            env: env.collect(),
            interactive_mode: "Never",
        };
        Self::Exec { exec }
    }

    /// What that program prints.
    pub fn exec_credential(
        cluster: &ClusterName,
        credential: &Credential,
        expires: Option<jiff::Timestamp>,
    ) -> Value {
        let mut status = json!(Self::token(cluster, credential));
        if let Some(expires) = expires {
            status["expirationTimestamp"] = format!("{expires:.0}").into();
        }
        json!({"apiVersion": PLUGIN_VERSION, "kind": "ExecCredential", "status": status})
    }

    pub fn certificate(certificate_pem: &str, key_pem: &str) -> Self {
        Self::Certificate {
            client_certificate_data: BASE64.encode(certificate_pem),
            client_key_data: BASE64.encode(key_pem),
        }
    }
}

impl Default for Kubeconfig {
    fn default() -> Self {
        Self {
            api_version: "v1",
            kind: "Config",
            current_context: None,
            contexts: Vec::new(),
            clusters: Vec::new(),
            users: Vec::new(),
        }
    }
}

impl Kubeconfig {
    /// Adds a context. The first becomes the current one.
    pub fn add(
        &mut self,
        context: &str,
        namespace: Option<Namespace>,
        cluster: KubeconfigCluster,
        user: KubeconfigUser,
    ) {
        let name = format!("{PREFIX}{context}");
        let value = EntryValue::Context { cluster: name.clone(), user: name.clone(), namespace };
        self.current_context.get_or_insert_with(|| context.to_owned());
        self.contexts.push(Entry { name: context.to_owned(), value });
        self.clusters.push(Entry { name: name.clone(), value: EntryValue::Cluster(cluster) });
        self.users.push(Entry { name, value: EntryValue::User(user) });
    }

    /// Puts its contexts into another kubeconfig, in place of those that an earlier one put there.
    pub fn merge_into(&self, other: &mut Value) -> Result<(), MergeError> {
        let is_config = other
            .as_object()
            .is_some_and(|fields| fields.get("kind").is_none_or(|kind| kind == "Config"));
        let lists = ["contexts", "clusters", "users"];
        if !is_config || !lists.iter().all(|list| other[list].is_null() || other[list].is_array()) {
            return Err(MergeError::NotKubeconfig);
        }
        for Entry { name, .. } in &self.contexts {
            let mut theirs = other["contexts"].as_array().into_iter().flatten();
            if theirs.any(|entry| {
                entry["name"] == *name && entry["context"]["cluster"] != format!("{PREFIX}{name}")
            }) {
                return Err(MergeError::ForeignContext { name: name.clone() });
            }
        }
        for (list, ours) in lists.into_iter().zip([&self.contexts, &self.clusters, &self.users]) {
            let names: HashSet<&str> = ours.iter().map(|entry| entry.name.as_str()).collect();
            let mut entries = other[list].as_array().cloned().unwrap_or_default();
            let is_replaced =
                |entry: &mut Value| entry["name"].as_str().is_some_and(|name| names.contains(name));
            let replaced: Vec<Value> = entries.extract_if(.., is_replaced).collect();
            let namespaces: HashMap<_, _> = replaced
                .iter()
                .filter_map(|old| old["name"].as_str().zip(old["context"]["namespace"].as_str()))
                .collect();
            entries.extend(ours.iter().map(|ours| {
                let mut entry = json!(ours);
                // The user chose that one, where no grant names any.
                if let Some(chosen) = namespaces
                    .get(ours.name.as_str())
                    .filter(|_| entry["context"]["namespace"].is_null())
                {
                    entry["context"]["namespace"] = (*chosen).into();
                }
                entry
            }));
            other[list] = entries.into();
        }
        other["apiVersion"] = self.api_version.into();
        other["kind"] = self.kind.into();
        other["current-context"] = json!(self.current_context);
        Ok(())
    }
}
