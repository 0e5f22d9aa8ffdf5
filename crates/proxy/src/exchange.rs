//! The state of one request as it passes through a rule's filters.

use std::net::IpAddr;
use std::sync::Arc;

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Uri, Version, header};
use http_body::Body;

use crate::backend::{Backend, Endpoint, Protocol};
use crate::filter::client_certificate::ShownChain;
use crate::filter::throttle::Pacer;
use crate::headers::{self, ORIGINAL_URL};
use crate::limits::ConcurrencyPermit;
use crate::matcher::PathMatch;
use crate::request::{PortPair, RequestInfo};
use crate::route::Route;
use crate::script::ScriptState;
use crate::span::OpenSpan;
use crate::termination::ClientValidation;
use crate::upstream::UpstreamRequest;
use crate::waf::WafTransaction;
use crate::worker::Worker;

/// What a request knows of the connection that it came on.
pub(crate) struct Downstream {
    /// The address of the other end, after any PROXY header.
    pub(crate) peer: IpAddr,
    pub(crate) peer_header: HeaderValue,
    pub(crate) is_tls: bool,
    pub(crate) ports: Option<PortPair>,
    /// Set if the connection came to a port that has a [`PortTable`](crate::PortTable).
    pub(crate) port: Option<Box<PortConnection>>,
    /// Set if the handshake has asked for a certificate that the routes are to check.
    pub(crate) shown_chain: Option<Box<ShownChain>>,
}

/// How a connection was opened on a port that has a [`PortTable`](crate::PortTable).
#[derive(Default)]
pub(crate) struct PortConnection {
    /// The port that clients connect to.
    pub(crate) number: u16,
    /// The name that the client has sent by SNI, or else an empty name.
    pub(crate) server_name: String,
    /// The validation that the client has passed in its handshake.
    pub(crate) validation: Option<Arc<ClientValidation>>,
    /// Describes the client's certificate to backends, if it has been verified.
    pub(crate) client_certificate: Option<HeaderValue>,
}

impl Downstream {
    pub(crate) fn new(peer: IpAddr, is_tls: bool, ports: Option<PortPair>) -> Self {
        let peer_header = headers::address_value(peer);
        Self { peer, peer_header, is_tls, ports, port: None, shown_chain: None }
    }

    pub(crate) fn client_certificate(&self) -> Option<&HeaderValue> {
        self.port.as_ref()?.client_certificate.as_ref()
    }
}

/// The part of an exchange that lasts until the response's body has ended, and is then logged.
pub(crate) struct StreamInfo {
    pub(crate) client: IpAddr,
    /// The request's id. It is kept only if a log may need it.
    pub(crate) id: Option<HeaderValue>,
    /// The endpoint that was tried last.
    pub(crate) endpoint: Option<Arc<Endpoint>>,
    pub(crate) permit: Option<ConcurrencyPermit>,
    /// The span of a traced request.
    pub(crate) span: Option<Box<OpenSpan>>,
    /// The firewall's transaction, if it wants to see the response or has something to report.
    pub(crate) firewall: Option<Box<WafTransaction>>,
    pub(crate) pacer: Option<Box<Pacer>>,
}

impl StreamInfo {
    pub(crate) fn new(client: IpAddr) -> Self {
        Self {
            client,
            id: None,
            endpoint: None,
            permit: None,
            span: None,
            firewall: None,
            pacer: None,
        }
    }
}

/// A request that has matched a rule, with all that the rule's filters may read and change.
pub struct Exchange<'a> {
    /// The request for the backend. Its headers and its body are gone once it has been sent.
    pub(crate) request: UpstreamRequest,
    pub(crate) info: RequestInfo,
    pub(crate) stream: &'a mut StreamInfo,
    pub(crate) downstream: &'a Downstream,
    pub(crate) worker: &'a Arc<Worker>,
    pub(crate) route: &'a Route,
    pub(crate) path_match: &'a PathMatch,
    /// The decoded path, if that may differ from the path in the request's URI.
    pub(crate) decoded_path: Option<Vec<u8>>,
    /// The URI as it came, if dot segments have been resolved in the request's URI.
    pub(crate) original_uri: Option<Box<Uri>>,
    /// The path and query that the backend gets in place of the request's.
    pub(crate) rewritten_target: Option<String>,
    pub(crate) host_has_tls: bool,
    pub(crate) backend: Option<&'a Backend>,
    pub(crate) protocol: Protocol,
    /// The endpoint that an affinity cookie names.
    pub(crate) preferred_endpoint: Option<u64>,
    /// Whether the endpoint in `stream` has answered.
    pub(crate) has_backend_answered: bool,
    pub(crate) is_sanitized: bool,
    /// Filters keep here, by type, what their response steps need of the request.
    pub(crate) state: Extensions,
    /// The request as scripts and templates see it. It is made only when one of them needs it.
    pub(crate) script: Option<Box<ScriptState>>,
}

impl Exchange<'_> {
    pub(crate) fn variables(&mut self) -> &mut ScriptState {
        self.variables_and_headers().0
    }

    /// Returns the variables, and the headers that the backend will get.
    pub(crate) fn variables_and_headers(&mut self) -> (&mut ScriptState, &mut HeaderMap) {
        let state = self.script.take().unwrap_or_else(|| ScriptState::of(self));
        self.stream.id.get_or_insert_with(|| state.id.clone());
        (self.script.insert(state), &mut self.request.head.headers)
    }

    /// Whether a script has answered the request, which then reaches no backend.
    pub(crate) fn is_answered(&self) -> bool {
        self.script.as_ref().is_some_and(|state| state.answer.is_some())
    }

    /// The path that the rule was matched with.
    pub(crate) fn path(&self) -> &[u8] {
        self.decoded_path.as_deref().unwrap_or_else(|| self.request.head.uri.path().as_bytes())
    }

    /// The path and query as the client sent them.
    pub(crate) fn original_target(&self) -> &str {
        crate::path::target_of(self.original_uri.as_deref().unwrap_or(&self.request.head.uri))
    }

    /// Removes the headers that must not reach a backend. See [`headers::clean_request`].
    pub(crate) fn sanitize_headers(&mut self, is_strict: bool, reserved: &[HeaderName]) {
        let UpstreamRequest { head, body } = &mut self.request;
        headers::clean_request(&mut head.headers, is_strict, reserved, |name| {
            self.info.is_from_trusted_proxy || self.info.keeps_original_url && name == ORIGINAL_URL
        });
        if head.version >= Version::HTTP_2 {
            headers::join_cookies(&mut head.headers);
        }
        if !body.is_end_stream() {
            head.headers.remove(header::EXPECT);
        }
        self.is_sanitized = true;
    }
}
