//! Resolves one listener: its protocol, the kinds that may attach, and its certificates.

use std::sync::Arc;

use towline_proxy::{ClientValidation, Host, PortProtocol, TlsTermination};

use super::kinds::{Kind, KindKey};
use super::objects::{AllowedNamespaces, FrontendTls, Listener, TlsMode, ValidationMode};
use super::policy::Layer;
use super::resolver::Resolver;
use crate::condition::ConditionReason::*;
use crate::condition::Problem;

/// A port of a Gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PortKey {
    pub(crate) number: u16,
    pub(crate) is_udp: bool,
}

impl PortKey {
    pub(crate) fn transport(self) -> &'static str {
        if self.is_udp { "UDP" } else { "TCP" }
    }
}

impl std::fmt::Display for PortKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.number, self.transport())
    }
}

pub(super) struct ResolvedListener {
    /// The Gateway or the ListenerSet that has the listener.
    pub(super) parent: KindKey,
    pub(super) name: String,
    pub(super) hostname: Host,
    pub(super) port: PortKey,
    pub(super) protocol: PortProtocol,
    pub(super) is_http: bool,
    /// The kinds of route that may attach, and the namespaces that they may be in.
    pub(super) kinds: Vec<Kind>,
    pub(super) namespaces: AllowedNamespaces,
    pub(super) tls: Option<Arc<TlsTermination>>,
    /// Whether the listener has its port and host name, which no other listener is then asked for.
    pub(super) holds_name: bool,
    /// Why the listener is not accepted.
    pub(super) rejected: Option<Problem>,
    pub(super) unresolved: Option<Problem>,
    /// Whether the listener ends TLS, and has no certificate for that.
    pub(super) lacks_certificate: bool,
    pub(super) ignores_options: bool,
    /// The policies of the Gateway, the ListenerSet and the listener, in that order.
    pub(super) layers: Vec<Layer>,
}

impl ResolvedListener {
    /// Returns why the listener serves nothing.
    pub(super) fn problem(&self) -> Option<&Problem> {
        self.rejected.as_ref().or(self
            .unresolved
            .as_ref()
            .filter(|_| self.lacks_certificate || self.kinds.is_empty()))
    }

    pub(super) fn refuse(&mut self, problem: Problem) {
        self.holds_name = false;
        self.rejected = Some(problem);
    }

    fn note(&mut self, problem: Option<Problem>) {
        self.unresolved = self.unresolved.take().or(problem);
    }

    fn restrict_kinds(&mut self, spec: &Listener) {
        let asked = &spec.allowed_routes.kinds;
        let supported = self.kinds.clone();
        let odd = asked
            .iter()
            .find(|one| one.gateway_kind().is_none_or(|kind| !supported.contains(&kind)));
        self.note(odd.map(|odd| {
            let text = format!(
                "a {} cannot attach to a listener of the protocol {}",
                odd.shown_kind(),
                spec.protocol
            );
            InvalidRouteKinds.because(text)
        }));
        self.kinds.retain(|kind| {
            asked.is_empty() || asked.iter().any(|one| one.gateway_kind() == Some(*kind))
        });
    }

    /// Returns what the Gateway asks of clients on this port. If that is broken, the listener is rejected.
    fn client_validation(
        &mut self,
        resolver: &mut Resolver<'_>,
        gateway: &KindKey,
        frontend: &FrontendTls,
    ) -> Option<Arc<ClientValidation>> {
        let of_port = frontend.per_port.iter().find(|one| one.port == self.port.number);
        let spec = of_port.map_or(&frontend.default, |one| &one.tls).validation.as_ref()?;
        let (cas, problem) =
            resolver.ca_certificates(gateway, &spec.ca_certificate_refs, InvalidCACertificateKind);
        let is_assumed = resolver.cluster.is_partial && problem.is_none();
        let validation =
            ClientValidation::new(cas, spec.mode == ValidationMode::AllowInsecureFallback);
        if validation.is_err() && !is_assumed {
            let cause = problem.as_ref().map_or("none is given", |problem| &problem.message);
            self.rejected =
                Some(NoValidCACertificate.because(format!("no CA can validate clients: {cause}")));
        }
        self.note(problem);
        validation.ok().map(Arc::new)
    }

    fn terminate(
        &mut self,
        resolver: &mut Resolver<'_>,
        spec: &Listener,
        validation: Option<Arc<ClientValidation>>,
    ) {
        let mut certificates = Vec::new();
        let mut has_any = false;
        for reference in &spec.tls.certificate_refs {
            let (certificate, problem) =
                resolver.certificate(&self.parent, reference, InvalidCertificateRef);
            has_any |= certificate.is_some() || problem.is_none();
            certificates.extend(certificate);
            self.note(problem);
        }
        if spec.tls.certificate_refs.is_empty() {
            self.note(Some(InvalidCertificateRef.because("tls.certificateRefs names no Secret")));
        }
        self.lacks_certificate = !has_any;
        self.tls = Some(Arc::new(TlsTermination::new(certificates, validation, self.is_http)));
    }

    pub(super) fn new(
        resolver: &mut Resolver<'_>,
        gateway: &KindKey,
        frontend: &FrontendTls,
        parent: &KindKey,
        spec: &Listener,
    ) -> Self {
        let http = || vec![Kind::HttpRoute, Kind::GrpcRoute];
        let (protocol, kinds) = match &*spec.protocol {
            "HTTP" => (PortProtocol::Http, http()),
            "HTTPS" => (PortProtocol::Tls, http()),
            "TLS" if spec.tls.mode == TlsMode::Passthrough => {
                (PortProtocol::Tls, vec![Kind::TlsRoute])
            }
            "TLS" => (PortProtocol::Tls, vec![Kind::TlsRoute, Kind::TcpRoute]),
            "TCP" => (PortProtocol::Opaque, vec![Kind::TcpRoute]),
            "UDP" => (PortProtocol::Opaque, vec![Kind::UdpRoute]),
            _ => (PortProtocol::Opaque, Vec::new()),
        };
        let hostname = spec.hostname.parse::<Host>();
        let mut listener = Self {
            parent: parent.clone(),
            name: spec.name.clone(),
            hostname: hostname.as_ref().cloned().unwrap_or_default(),
            port: PortKey { number: spec.port, is_udp: kinds == [Kind::UdpRoute] },
            protocol,
            is_http: kinds.contains(&Kind::HttpRoute),
            kinds,
            namespaces: spec.allowed_routes.namespaces.clone(),
            tls: None,
            holds_name: true,
            rejected: None,
            unresolved: None,
            lacks_certificate: false,
            ignores_options: !spec.tls.options.is_empty(),
            layers: Vec::new(),
        };
        let is_passthrough = spec.tls.mode == TlsMode::Passthrough;
        let refusal = match hostname {
            _ if listener.kinds.is_empty() => Some(UnsupportedProtocol.because(format!(
                "the protocol {:?} is not supported; use HTTP, HTTPS, TLS, TCP or UDP",
                spec.protocol
            ))),
            _ if spec.port == 0 => Some(UnsupportedValue.because("give a port from 1 to 65535")),
            _ if is_passthrough && listener.is_http => {
                Some(UnsupportedValue.because("the mode Passthrough needs the protocol TLS"))
            }
            Ok(host) if protocol == PortProtocol::Opaque && !host.as_str().is_empty() => {
                Some(UnsupportedValue.because("a TCP or UDP listener cannot have a hostname"))
            }
            Ok(_) => None,
            Err(cause) => Some(UnsupportedValue.because(cause.to_string())),
        };
        listener.restrict_kinds(spec);
        if let Some(problem) = refusal {
            listener.refuse(problem);
        } else if protocol == PortProtocol::Tls && !is_passthrough {
            let validation = listener.client_validation(resolver, gateway, frontend);
            listener.terminate(resolver, spec, validation);
        }
        listener
    }
}
