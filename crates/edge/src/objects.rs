//! The fields of Kubernetes objects that the edge reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The controller's name in the edge's IngressClass and GatewayClasses.
pub const CONTROLLER: &str = "towline.dev/edge";

/// Defines structs in which every field may be missing or null.
macro_rules! lenient {
    ($($(#[$outer:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Clone, Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$outer])*
        pub(crate) struct $name { $($(#[$inner])* #[serde(deserialize_with = "towline_kube::null_as_default")] pub(crate) $field: $kind),* }
    )*};
}
pub(crate) use lenient;

lenient! {
    struct Metadata { uid: String, creation_timestamp: Option<Timestamp>, annotations: BTreeMap<String, String> }

    struct Ingress { metadata: Metadata, spec: IngressSpec, status: Status }
    struct IngressSpec { ingress_class_name: Option<String>, default_backend: Option<Backend>, tls: Vec<Tls>, rules: Vec<Rule> }
    struct Tls { hosts: Vec<String>, secret_name: String }
    struct Rule { host: String, http: Paths }
    struct Paths { paths: Vec<Path> }
    struct Path { path: String, path_type: String, backend: Backend }
    struct Backend { service: Option<ServiceBackend> }
    struct ServiceBackend { name: String, port: Port }
    #[derive(Eq, Hash)]
    struct Port { name: String, number: u16, #[serde(skip)] is_udp: bool, #[serde(skip)] is_cluster_ip: bool }
    struct Status { load_balancer: Addresses }
    struct Addresses { ingress: Vec<Address> }

    struct IngressClass { metadata: Metadata, spec: ClassSpec }
    struct ClassSpec { controller: String }

    struct Service { spec: ServiceSpec, status: Status }
    struct ServiceSpec { ports: Vec<ServicePort>, external_name: String, #[serde(rename = "clusterIP")] cluster_ip: String, #[serde(rename = "externalIPs")] external_ips: Vec<String> }
    struct ServicePort { name: String, port: u16, protocol: Option<String>, app_protocol: Option<String> }

    struct EndpointSlice { metadata: SliceMetadata, ports: Vec<ServicePort>, endpoints: Vec<Endpoint> }
    struct SliceMetadata { labels: SliceLabels }
    struct SliceLabels { #[serde(rename = "kubernetes.io/service-name")] service: String }
    struct Endpoint { addresses: Vec<String>, conditions: Conditions }
    struct Conditions { ready: Option<bool>, serving: Option<bool> }

    struct ConfigMap { metadata: ConfigMapMetadata, data: BTreeMap<String, String>, binary_data: BTreeMap<String, String> }
    struct ConfigMapMetadata { annotations: ConfigMapAnnotations, labels: AppLabels }
    struct AppLabels {
        #[serde(rename = "app.kubernetes.io/name")] name: String,
        #[serde(rename = "app.kubernetes.io/component")] component: String,
    }
    struct ConfigMapAnnotations {
        #[serde(rename = "bunkerweb.io/CONFIG_TYPE")] kind: String,
        #[serde(rename = "bunkerweb.io/CONFIG_SITE")] site: String,
    }

    struct Secret { metadata: SecretMetadata, data: SecretData, string_data: SecretData }
    struct SecretMetadata { resource_version: String, annotations: SecretAnnotations }
    struct SecretAnnotations { #[serde(rename = "towline.dev/issued-by")] issued_by: Option<String> }
    /// No other key is kept in memory.
    struct SecretData {
        #[serde(rename = "tls.crt")] certificate: Option<String>,
        #[serde(rename = "tls.key")] key: Option<String>,
        #[serde(rename = "ca.crt")] ca: Option<String>,
        #[serde(rename = "ca.crl")] revocations: Option<String>,
        auth: Option<String>,
        #[serde(rename = "ports.json")] ports: Option<String>,
        #[serde(rename = "acme-account.key")] account: Option<String>,
        #[serde(rename = "hosts.json")] hosts: Option<String>,
        #[serde(rename = "challenge.key")] challenge_key: Option<String>,
        #[serde(rename = "ban-request.json")] ban_request: Option<String>,
    }
}

impl Ingress {
    /// Returns whether the Ingress serves only ACME's challenges, as cert-manager's solvers do.
    pub(crate) fn is_acme_solver(&self) -> bool {
        let mut paths = self.spec.rules.iter().flat_map(|rule| &rule.http.paths).peekable();
        self.spec.default_backend.is_none()
            && paths.peek().is_some()
            && paths.all(|path| path.path.starts_with(crate::settings::ACME_CHALLENGES))
    }

    /// Returns the valid hosts of the Ingress's rules.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = towline_proxy::Host> {
        self.spec.rules.iter().flat_map(|rule| rule.host.parse())
    }
}

impl Secret {
    pub(crate) fn text(&self, key: fn(&SecretData) -> &Option<String>) -> Option<String> {
        let decoded = key(&self.data).as_ref().map(|text| BASE64.decode(text).unwrap_or_default());
        let bytes = key(&self.string_data).clone().map(String::into_bytes).or(decoded)?;
        Some(towline_runtime::files::decode(&bytes).unwrap_or_default())
    }
}

impl ConfigMap {
    pub(crate) fn keys(&self) -> BTreeSet<&str> {
        self.data.keys().chain(self.binary_data.keys()).map(String::as_str).collect()
    }

    /// Returns a key's value as text. kubectl puts a file that is not UTF-8 under `binaryData`.
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        let binary =
            || towline_runtime::files::decode(&BASE64.decode(self.binary_data.get(key)?).ok()?);
        self.data.get(key).cloned().or_else(binary)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() { self.number.fmt(f) } else { self.name.fmt(f) }
    }
}

/// An IP address or a host name in an Ingress's status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ip: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hostname: Option<String>,
}

/// The text is not a valid [`Address`].
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is neither an IP address nor a host name")]
pub struct InvalidAddress {
    text: String,
}

impl std::str::FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        match (text.parse::<std::net::IpAddr>(), text.parse::<towline_proxy::Host>()) {
            (Ok(ip), _) => Ok(Self { ip: Some(ip.to_string()), hostname: None }),
            (_, Ok(host)) if host.is_exact() => {
                Ok(Self { ip: None, hostname: Some(host.to_string()) })
            }
            _ => Err(InvalidAddress { text: text.to_owned() }),
        }
    }
}

/// Returns the other controller that acts on an Ingress with this annotation.
pub(crate) fn reader_of(annotation: &str) -> Option<&'static str> {
    match annotation {
        "cert-manager.io/issuer" | "cert-manager.io/cluster-issuer" | "kubernetes.io/tls-acme" => {
            Some("cert-manager")
        }
        _ => annotation.starts_with("external-dns.alpha.kubernetes.io/").then_some("ExternalDNS"),
    }
}
