//! The kinds that the Gateway translator reads, and the versions in which it reads them.

use towline_kube::{ObjectKey, Resource};

pub(crate) const GROUP: &str = "gateway.networking.k8s.io";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    GatewayClass,
    Gateway,
    ListenerSet,
    HttpRoute,
    GrpcRoute,
    TlsRoute,
    TcpRoute,
    UdpRoute,
    ReferenceGrant,
    BackendTlsPolicy,
    EdgePolicy,
}

/// Names an object of any kind.
pub(crate) type KindKey = (Kind, ObjectKey);

impl Kind {
    pub(crate) const ALL: [Self; 11] = [
        Self::GatewayClass,
        Self::Gateway,
        Self::ListenerSet,
        Self::HttpRoute,
        Self::GrpcRoute,
        Self::TlsRoute,
        Self::TcpRoute,
        Self::UdpRoute,
        Self::ReferenceGrant,
        Self::BackendTlsPolicy,
        Self::EdgePolicy,
    ];

    /// Returns the kind's name, its plural, and its versions with the newest first.
    fn names(self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self {
            Self::GatewayClass => ("GatewayClass", "gatewayclasses", &["v1", "v1beta1"]),
            Self::Gateway => ("Gateway", "gateways", &["v1", "v1beta1"]),
            Self::ListenerSet => ("ListenerSet", "listenersets", &["v1"]),
            Self::HttpRoute => ("HTTPRoute", "httproutes", &["v1", "v1beta1"]),
            Self::GrpcRoute => ("GRPCRoute", "grpcroutes", &["v1", "v1alpha2"]),
            Self::TlsRoute => ("TLSRoute", "tlsroutes", &["v1", "v1alpha3", "v1alpha2"]),
            Self::TcpRoute => ("TCPRoute", "tcproutes", &["v1", "v1alpha2"]),
            Self::UdpRoute => ("UDPRoute", "udproutes", &["v1", "v1alpha2"]),
            Self::ReferenceGrant => ("ReferenceGrant", "referencegrants", &["v1", "v1beta1"]),
            Self::BackendTlsPolicy => {
                ("BackendTLSPolicy", "backendtlspolicies", &["v1", "v1alpha3"])
            }
            Self::EdgePolicy => ("EdgePolicy", "edgepolicies", &["v1"]),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.names().0
    }

    pub(crate) fn versions(self) -> &'static [&'static str] {
        self.names().2
    }

    pub(crate) fn group(self) -> &'static str {
        if self == Self::EdgePolicy { "edge.towline.dev" } else { GROUP }
    }

    pub(crate) fn find(group: &str, name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name && kind.group() == group)
    }

    pub(crate) fn is_route(self) -> bool {
        (Self::HttpRoute..=Self::UdpRoute).contains(&self)
    }

    /// Returns whether the kind's routes are of HTTP requests, and not of connections or datagrams.
    pub(crate) fn is_http(self) -> bool {
        matches!(self, Self::HttpRoute | Self::GrpcRoute)
    }

    /// Returns the resource in its newest version.
    pub(crate) fn resource(self) -> Resource {
        let (name, plural, versions) = self.names();
        let api_version = format!("{}/{}", self.group(), versions[0]);
        Resource::new(&api_version, name, plural, self != Self::GatewayClass)
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
