//! The specs of Gateway API's kinds. A file may lack the defaults that an API server would fill in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_kube::{LabelSelector, ObjectKey};

use super::kinds::{GROUP, Kind};
use crate::objects::lenient;

lenient! {
    /// Any reference to an object, or to a part of one.
    #[derive(Debug, Serialize)]
    struct Reference {
        #[serde(skip_serializing_if = "Option::is_none")] group: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")] kind: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")] namespace: Option<Box<str>>,
        name: Box<str>,
        #[serde(skip_serializing_if = "Option::is_none")] section_name: Option<Box<str>>,
        #[serde(skip_serializing_if = "Option::is_none")] port: Option<u16>,
    }

    struct ClassSpec { controller_name: String, description: String, parameters_ref: Option<Reference> }

    struct GatewaySpec {
        gateway_class_name: String, listeners: Box<[Listener]>, addresses: Box<[GatewayAddress]>,
        infrastructure: Infrastructure, allowed_listeners: AllowedListeners, tls: GatewayTls,
    }
    struct GatewayAddress { #[serde(rename = "type")] kind: Option<String>, value: String }
    struct Infrastructure { labels: BTreeMap<String, String>, annotations: BTreeMap<String, String>, parameters_ref: Option<Reference> }
    struct AllowedListeners { namespaces: AllowedNamespaces }
    struct GatewayTls { backend: BackendClientTls, frontend: FrontendTls }
    struct BackendClientTls { client_certificate_ref: Option<Reference> }
    struct FrontendTls { default: ClientTls, per_port: Box<[PortTls]> }
    struct PortTls { port: u16, tls: ClientTls }
    struct ClientTls { validation: Option<ClientValidationSpec> }
    struct ClientValidationSpec { ca_certificate_refs: Box<[Reference]>, mode: ValidationMode }

    struct ListenerSetSpec { parent_ref: Reference, listeners: Box<[Listener]> }
    struct Listener { name: String, hostname: String, port: u16, protocol: String, tls: ListenerTls, allowed_routes: AllowedRoutes }
    struct ListenerTls { mode: TlsMode, certificate_refs: Box<[Reference]>, options: BTreeMap<String, String> }
    struct AllowedRoutes { namespaces: AllowedNamespaces, kinds: Box<[Reference]> }
    struct AllowedNamespaces { from: Option<FromNamespaces>, selector: Option<LabelSelector> }

    /// The spec of any kind of route.
    struct RouteSpec { parent_refs: Box<[Reference]>, hostnames: Box<[Box<str>]>, rules: Option<Box<[RouteRule]>> }
    struct RouteRule {
        name: Box<str>, matches: Box<[RouteMatch]>, filters: Box<[RouteFilter]>, backend_refs: Box<[BackendRef]>,
        timeouts: Timeouts, retry: Option<Box<Retry>>, session_persistence: Option<Box<SessionPersistence>>,
    }
    struct RouteMatch { path: TextMatch, method: Option<MethodMatch>, headers: Box<[TextMatch]>, query_params: Box<[TextMatch]> }
    struct TextMatch { #[serde(rename = "type")] kind: Option<Box<str>>, name: Box<str>, value: Option<Box<str>> }
    struct GrpcMethod { #[serde(rename = "type")] kind: Option<Box<str>>, service: Box<str>, method: Box<str> }
    struct BackendRef {
        group: Option<Box<str>>, kind: Option<Box<str>>, namespace: Option<Box<str>>, name: Box<str>, port: Option<u16>,
        weight: Option<u32>, filters: Box<[RouteFilter]>,
    }
    struct Timeouts { request: Option<Box<str>>, backend_request: Option<Box<str>> }
    struct Retry { codes: Box<[u16]>, attempts: Option<u64>, backoff: Option<Box<str>> }
    struct SessionPersistence {
        #[serde(rename = "type")] kind: Option<String>, session_name: Option<String>, absolute_timeout: Option<Box<str>>,
        idle_timeout: Option<Box<str>>, cookie_config: CookieConfig,
    }
    struct CookieConfig { lifetime_type: String }

    struct RouteFilter {
        #[serde(rename = "type")] kind: Box<str>,
        request_header_modifier: Option<Box<HeaderModifier>>, response_header_modifier: Option<Box<HeaderModifier>>,
        request_mirror: Option<Box<RequestMirror>>, request_redirect: Option<Box<UrlChange>>, url_rewrite: Option<Box<UrlChange>>,
        cors: Option<Box<CorsFilter>>, extension_ref: Option<Box<Reference>>,
    }
    struct HeaderModifier { set: Box<[Header]>, add: Box<[Header]>, remove: Box<[String]> }
    struct Header { name: String, value: String }
    struct RequestMirror { backend_ref: BackendRef, percent: Option<u32>, fraction: Option<Fraction> }
    struct Fraction { numerator: u32, denominator: Option<u32> }
    struct UrlChange { scheme: Option<String>, hostname: Option<String>, path: Option<PathModifier>, port: Option<u16>, status_code: Option<u16> }
    struct PathModifier { #[serde(rename = "type")] kind: String, replace_full_path: Option<String>, replace_prefix_match: Option<String> }
    struct CorsFilter {
        allow_origins: Box<[String]>, allow_methods: Box<[String]>, allow_headers: Box<[String]>, expose_headers: Box<[String]>,
        allow_credentials: bool, max_age: Option<u32>,
    }

    struct GrantSpec { from: Box<[Reference]>, to: Box<[Reference]> }

    struct BackendTlsSpec { target_refs: Box<[Reference]>, validation: BackendValidation, options: BTreeMap<String, String> }
    struct BackendValidation {
        hostname: String, ca_certificate_refs: Box<[Reference]>, subject_alt_names: Box<[SubjectAltName]>,
        #[serde(rename = "wellKnownCACertificates")] well_known: String,
    }
    struct SubjectAltName { #[serde(rename = "type")] kind: String, hostname: String, uri: String }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum TlsMode {
    #[default]
    Terminate,
    Passthrough,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum ValidationMode {
    #[default]
    AllowValidOnly,
    AllowInsecureFallback,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(crate) enum FromNamespaces {
    All,
    Same,
    Selector,
    None,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(crate) enum MethodMatch {
    Http(Box<str>),
    Grpc(Box<GrpcMethod>),
}

impl Reference {
    pub(super) fn to_gateway(key: &ObjectKey) -> Self {
        Self {
            group: Some(GROUP.into()),
            kind: Some(Kind::Gateway.name().into()),
            namespace: Some((*key.namespace).into()),
            name: (*key.name).into(),
            ..Self::default()
        }
    }

    /// Returns the object's key, for a reference from `namespace`.
    pub(super) fn key(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new(self.namespace.as_deref().unwrap_or(namespace), &self.name)
    }

    /// Returns the kind, where the default is a Gateway.
    pub(super) fn gateway_kind(&self) -> Option<Kind> {
        Kind::find(
            self.group.as_deref().unwrap_or(GROUP),
            self.kind.as_deref().unwrap_or("Gateway"),
        )
    }

    /// Returns the kind, if it is of the core group.
    pub(super) fn core_kind<'a>(&'a self, default: &'a str) -> Option<&'a str> {
        is_core(self.group.as_deref()).then(|| self.kind.as_deref().unwrap_or(default))
    }

    /// Names the kind with its group, for a message.
    pub(super) fn shown_kind(&self) -> String {
        shown_kind(self.group.as_deref(), self.kind.as_deref())
    }
}

pub(super) fn is_core(group: Option<&str>) -> bool {
    matches!(group, None | Some("" | "core"))
}

pub(super) fn shown_kind(group: Option<&str>, kind: Option<&str>) -> String {
    let group = group.filter(|group| !group.is_empty()).map(|group| format!(" of {group}"));
    format!("{}{}", kind.unwrap_or("kind"), group.unwrap_or_default())
}
