//! The kubeconfigs that towline writes.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{ClusterName, Credential, HubUrl, Namespace};

const PLUGIN_VERSION: &str = "client.authentication.k8s.io/v1";
/// The prefix of the names of clusters and users. It ensures that merging kubeconfigs never pairs a token with
/// someone else's server.
const PREFIX: &str = "towline-";

/// A kubeconfig in which each context has a cluster and a user of its own.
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

/// The `cluster` entry of a kubeconfig: a server, and how to verify it.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct KubeconfigCluster {
    server: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_authority_data: Option<String>,
    /// The name to expect in the server's certificate, in place of the URL's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<&'static str>,
}

impl KubeconfigCluster {
    /// Describes a cluster behind a hub. The URL names the cluster, because kubectl keeps one discovery cache
    /// for each server URL.
    pub fn through_hub(hub: &HubUrl, cluster: &ClusterName, ca_pem: Option<&str>) -> Self {
        Self::new(format!("{hub}/clusters/{cluster}"), ca_pem)
    }

    /// Describes the server at a URL. Without a CA, clients use their system's roots.
    pub fn new(server: String, ca_pem: Option<&str>) -> Self {
        Self {
            server,
            certificate_authority_data: ca_pem.map(|pem| BASE64.encode(pem)),
            tls_server_name: None,
        }
    }
}

/// The `user` entry of a kubeconfig.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub enum KubeconfigUser {
    /// A bearer token.
    Token {
        /// The token, as the client sends it.
        token: String,
    },
    /// A client certificate.
    Certificate {
        /// The certificate's PEM, in base64.
        client_certificate_data: String,
        /// The private key's PEM, in base64.
        client_key_data: String,
    },
    /// A credential plugin.
    Exec {
        /// How to run the plugin.
        exec: ExecConfig,
    },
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
    /// The file's `kind` is not `Config`, or the file has the wrong shape.
    #[error("it is not a kubeconfig")]
    NotKubeconfig,
    /// The file has a context of the same name that towline did not write.
    #[error(
        "it has a context \"{name}\" that is not towline's; rename that with: kubectl config rename-context {name} NEW"
    )]
    ForeignContext {
        /// The context's name.
        name: String,
    },
}

impl KubeconfigUser {
    /// Makes a user with a bearer token. The token starts with the cluster's name, because some clients drop
    /// the path of the server's URL.
    pub fn token(cluster: &ClusterName, credential: &Credential) -> Self {
        Self::Token { token: format!("{cluster}:{}", credential.expose()) }
    }

    /// Makes a user for which clients run `program` whenever they need a token.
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

    /// Builds the `ExecCredential` that the credential plugin prints.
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

    /// Makes a user with a client certificate.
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
    /// Adds a context. The first context becomes the current context.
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

    /// Merges these contexts into the kubeconfig `other`, replacing towline's earlier entries of the same
    /// names.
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
                // Keep the namespace that the user chose, unless a Grant names a namespace.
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
