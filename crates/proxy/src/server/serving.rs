//! Takes a request through one rule's filters to a backend.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Extensions, Method, Response, StatusCode, Version};
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use super::routing::{Routed, Routes, bad, not_found};
use crate::backend::Protocol;
use crate::exchange::{Downstream, Exchange, StreamInfo};
use crate::filter::{Filter, Step};
use crate::headers;
use crate::path::Path;
use crate::reply::LocalReply;
use crate::request::RequestInfo;
use crate::table::{BackendOptions, Backends, Rule, RuleKind};
use crate::upstream::{
    self, Destination, ResponseContent, UpstreamBody, UpstreamConnection, UpstreamRequest,
    UpstreamResponse, Verification,
};
use crate::worker::Worker;

/// The two ends of a connection that has switched protocols.
pub(super) struct Tunnel {
    pub(super) client: OnUpgrade,
    pub(super) backend: Box<UpstreamConnection>,
}

/// Returns the protocol that the client wants to switch to. It never returns h2c, which would carry
/// requests past every rule.
fn requested_upgrade(head: &Parts) -> Option<HeaderValue> {
    let protocol =
        head.headers.get(header::UPGRADE).filter(|_| head.version == Version::HTTP_11)?;
    let is_http = headers::tokens(&head.headers, &header::UPGRADE).any(|name| {
        ["h2", "http", "tls"].iter().any(|start| name.to_ascii_lowercase().starts_with(start))
    });
    (headers::has_token(&head.headers, &header::CONNECTION, "upgrade") && !is_http)
        .then(|| protocol.clone())
}

/// A request's rule, with the options of the backend that has been selected for it.
#[derive(Clone, Copy)]
pub(super) struct Selected<'a> {
    pub(super) rule: &'a Arc<Rule>,
    options: Option<&'a BackendOptions>,
}

impl<'a> Selected<'a> {
    pub(super) fn filters(self) -> impl Iterator<Item = &'a Arc<dyn Filter>> {
        self.rule.filters.iter().chain(self.options.map_or(&[][..], |options| &options.filters))
    }
}

/// What a request takes from its connection.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) downstream: &'a Downstream,
    pub(super) worker: &'a Arc<Worker>,
}

impl<'a> Context<'a> {
    /// Selects one of `backends`, and starts the request's pass through the filters of `rule`.
    #[inline]
    pub(super) fn enter(
        self,
        rule: &'a Arc<Rule>,
        backends: &'a Backends,
        request: UpstreamRequest,
        info: RequestInfo,
        stream: &'a mut StreamInfo,
    ) -> (Selected<'a>, Exchange<'a>) {
        let Self { downstream, worker } = self;
        let headers = &request.head.headers;
        let weighted = backends.select(headers);
        let backend = weighted.and_then(|weighted| weighted.backend.as_deref());
        let selected =
            Selected { rule, options: weighted.and_then(|weighted| weighted.options.as_deref()) };
        let preferred_endpoint =
            backend.and_then(|backend| backends.preferred_endpoint(backend, headers));
        let options = &rule.route.upstream;
        let mut protocol =
            options.protocol.or_else(|| backend?.protocol()).unwrap_or(Protocol::HTTP);
        protocol.is_tls |= options.follows_scheme && downstream.is_tls;
        protocol.is_tls |= selected.options.is_some_and(|options| options.tls.is_some());
        let exchange = Exchange {
            request,
            info,
            stream,
            downstream,
            worker,
            route: &rule.route,
            path_match: &rule.matches.path,
            decoded_path: None,
            original_uri: None,
            rewritten_target: None,
            host_has_tls: false,
            backend,
            protocol,
            preferred_endpoint,
            has_backend_answered: false,
            is_sanitized: false,
            state: Extensions::new(),
            script: None,
        };
        (selected, exchange)
    }

    /// Checks and routes a request, and selects its backend. The rule is left in `matched`.
    ///
    /// `is_ambiguous` says whether the connection has seen a request with two lengths.
    #[inline]
    pub(super) fn begin(
        self,
        routes: &Routes,
        mut request: UpstreamRequest,
        is_ambiguous: impl FnOnce() -> bool,
        matched: &'a mut Option<Arc<Rule>>,
        stream: &'a mut StreamInfo,
    ) -> Result<(Selected<'a>, Exchange<'a>), LocalReply> {
        let mut info = RequestInfo::read(&mut request.head, self.downstream.is_tls, is_ambiguous)?;
        let Routed { rule, host_has_tls, decoded_path, original_uri } =
            routes.route(self.downstream, &mut info, &mut request.head)?;
        let rule = &*matched.insert(rule);
        let (selected, exchange) = self.enter(rule, &rule.backends, request, info, stream);
        Ok((selected, Exchange { host_has_tls, decoded_path, original_uri, ..exchange }))
    }
}

/// What the client's hop-by-hop headers ask for. It is read before they are removed.
struct HopByHop {
    upgrade: Option<Box<(HeaderValue, OnUpgrade)>>,
    takes_trailers: bool,
}

impl HopByHop {
    fn read(exchange: &mut Exchange<'_>) -> Self {
        let UpstreamRequest { head, body } = &mut exchange.request;
        let is_http2 = exchange.protocol.is_http2;
        let mut upgrade = None;
        if exchange.info.sent.upgrade && !is_http2 && body.is_end_stream() {
            upgrade = requested_upgrade(head).zip(head.extensions.remove()).map(Box::new);
        }
        let takes_trailers = is_http2 && headers::has_token(&head.headers, &header::TE, "trailers");
        Self { upgrade, takes_trailers }
    }
}

/// Gives the request the script's answer or target. It runs after all filters, so it can skip no guard.
pub(super) fn conclude_script(rule: &Rule, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
    let Some(state) = &mut exchange.script else { return Ok(()) };
    let script = rule.script.as_deref();
    let target = script.filter(|_| state.answer.is_none()).and_then(|script| state.target(script));
    state.take_reply(script).map_or(Ok(()), Err)?;
    if let Some(target) = target.filter(|_| exchange.rewritten_target.is_none()) {
        let path = Path::read(target.split('?').next().unwrap_or_default());
        if path.map_or(true, |path| path.resolved.is_some()) {
            return Err(bad("the path would leave the one that it is rewritten to"));
        }
        exchange.rewritten_target = Some(target);
    }
    Ok(())
}

/// Returns the reply to a request whose rule has no backend.
pub(super) fn no_backend(rule: &Rule, method: &Method) -> LocalReply {
    let reads_a_file = [Method::GET, Method::HEAD, Method::POST].contains(method);
    match rule.kind {
        RuleKind::NotFound if rule.is_a_location() => LocalReply::new(
            if reads_a_file { StatusCode::NOT_FOUND } else { StatusCode::METHOD_NOT_ALLOWED },
            "this location of a snippet has no backend",
        ),
        RuleKind::NotFound => not_found(),
        _ => LocalReply::new(StatusCode::SERVICE_UNAVAILABLE, "the backend is no Service"),
    }
}

/// Makes the last changes to the request, after all filters have passed it.
fn prepare(exchange: &mut Exchange<'_>, hop_by_hop: &HopByHop) -> Result<(), LocalReply> {
    if !exchange.is_sanitized {
        exchange.sanitize_headers(false, &[]);
    }
    let head = &mut exchange.request.head;
    if let Some(target) = exchange.rewritten_target.take() {
        head.uri = target.parse().map_err(|_| bad("the path is malformed"))?;
    }
    let missing_host = Some(&exchange.info.authority).filter(|host| host.is_empty());
    if let Some(host) = exchange.route.upstream.host.as_ref().or(missing_host) {
        head.headers.insert(header::HOST, host.clone());
    }
    if let Some((protocol, _)) = hop_by_hop.upgrade.as_deref() {
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        head.headers.insert(header::UPGRADE, protocol.clone());
    }
    if hop_by_hop.takes_trailers {
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    Ok(())
}

/// Runs the request steps, and gets the backend's response.
pub(super) async fn respond(
    selected: Selected<'_>,
    exchange: &mut Exchange<'_>,
    tunnel: &mut Option<Tunnel>,
) -> Result<Response<ResponseContent>, LocalReply> {
    let rule = selected.rule;
    let hop_by_hop = HopByHop::read(exchange);
    for filter in selected.filters() {
        match filter.on_request(exchange) {
            Step::Continue => {}
            Step::Respond(reply) => return Err(reply),
            Step::Wait(outcome) => outcome.await?,
        }
    }
    if exchange.script.is_some() {
        conclude_script(rule, exchange)?;
    }
    let backend =
        exchange.backend.ok_or_else(|| no_backend(rule, &exchange.request.head.method))?;
    prepare(exchange, &hop_by_hop)?;
    let verification = Verification::of(selected.options.and_then(|options| options.tls.as_ref()));
    let to = Destination {
        backend,
        options: &rule.route.upstream,
        protocol: exchange.protocol,
        wanted: exchange.preferred_endpoint,
        verification: &verification,
    };
    let pool = &exchange.worker.pool;
    let (request, used) = (&mut exchange.request, &mut exchange.stream.endpoint);
    let UpstreamResponse { response, upstream, timeouts } = match &to.options.call {
        None => upstream::forward(pool, to, request, used).await?,
        Some(policy) => Box::pin(upstream::call(policy, pool, to, request, used)).await?,
    };
    exchange.has_backend_answered = true;
    let mut body = None;
    let mut switched = None;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (_, client) = *hop_by_hop.upgrade.ok_or_else(|| {
            LocalReply::new(StatusCode::BAD_GATEWAY, "the backend switched protocols unasked")
        })?;
        switched = Some(Tunnel { client, backend: upstream });
    } else {
        body = Some(UpstreamBody::new(upstream, timeouts, pool));
    }
    if let StreamInfo { firewall: Some(firewall), id, .. } = exchange.stream {
        let inspectors = &exchange.worker.shared.inspectors;
        // The future is boxed, or its state would be copied with every request's.
        Box::pin(firewall.inspect_response(
            &response,
            body.as_mut(),
            id.as_ref(),
            pool,
            inspectors,
        ))
        .await?;
    }
    *tunnel = switched;
    Ok(response.map(|()| ResponseContent { text: None, upstream: body, transform: None }))
}

pub(super) fn local_response(
    reply: LocalReply,
    is_head: bool,
    cause: &mut Option<&'static str>,
) -> Response<ResponseContent> {
    let (response, reply_cause) = reply.into_parts();
    *cause = Some(reply_cause);
    response.map(|text| ResponseContent {
        text: Some(text).filter(|text| !is_head && !text.is_empty()),
        ..ResponseContent::EMPTY
    })
}
