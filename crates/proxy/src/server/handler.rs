//! Takes one request through its rule's filters to a backend, and its response back through them.

use std::convert::Infallible;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Extensions, Method, Request, Response, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::connection::Connection;
use super::record::RequestRecord;
use super::response_body::ResponseBody;
use super::routing::{Routed, bad, not_found};
use super::streams::{WaitingFor, set_waiting_for};
use crate::backend::Protocol;
use crate::exchange::{Exchange, StreamInfo};
use crate::filter::{Filter, Step};
use crate::headers;
use crate::reply::LocalReply;
use crate::request::RequestInfo;
use crate::table::{BackendOptions, Rule, RuleKind};
use crate::upstream::{
    self, Destination, LingeringBody, RequestBody, ResponseContent, UpstreamBody,
    UpstreamConnection, UpstreamRequest, UpstreamResponse, Verification,
};

/// The two ends of a connection that has switched protocols.
struct Tunnel {
    client: OnUpgrade,
    backend: Box<UpstreamConnection>,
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
struct Selected<'a> {
    rule: &'a Rule,
    options: Option<&'a BackendOptions>,
}

impl<'a> Selected<'a> {
    fn filters(self) -> impl Iterator<Item = &'a Arc<dyn Filter>> {
        self.rule.filters.iter().chain(self.options.map_or(&[][..], |options| &options.filters))
    }
}

/// Checks and routes a request, and selects its backend. The rule is left in `matched`.
fn begin<'a>(
    request: Request<Incoming>,
    connection: &'a Connection,
    matched: &'a mut Option<Arc<Rule>>,
    stream: &'a mut StreamInfo,
) -> Result<(Selected<'a>, Exchange<'a>), LocalReply> {
    let (mut head, body) = request.into_parts();
    let body = LingeringBody::new(body, &head);
    let downstream = &connection.downstream;
    let is_ambiguous = || connection.activity.lock().framing.is_ambiguous;
    let mut info = RequestInfo::read(&mut head, downstream.is_tls, is_ambiguous)?;
    let Routed { rule, host_has_tls, decoded_path, original_uri } =
        connection.routes.route(downstream, &mut info, &mut head)?;
    let rule = &**matched.insert(rule);
    let weighted = rule.backends.select(&head.headers);
    let backend = weighted.and_then(|weighted| weighted.backend.as_deref());
    let selected =
        Selected { rule, options: weighted.and_then(|weighted| weighted.options.as_deref()) };
    let preferred_endpoint =
        backend.and_then(|backend| rule.backends.preferred_endpoint(backend, &head.headers));
    let options = &rule.route.upstream;
    let mut protocol = options.protocol.or_else(|| backend?.protocol()).unwrap_or(Protocol::HTTP);
    protocol.is_tls |= options.follows_scheme && downstream.is_tls;
    protocol.is_tls |= selected.options.is_some_and(|options| options.tls.is_some());
    let exchange = Exchange {
        request: UpstreamRequest { head, body: RequestBody::new(body) },
        info,
        stream,
        downstream,
        worker: &connection.worker,
        route: &rule.route,
        path_match: &rule.matches.path,
        decoded_path,
        original_uri,
        rewritten_target: None,
        host_has_tls,
        backend,
        protocol,
        preferred_endpoint,
        has_backend_answered: false,
        is_sanitized: false,
        state: Extensions::new(),
    };
    Ok((selected, exchange))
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
async fn respond(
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
    let backend = exchange.backend.ok_or_else(|| match rule.kind {
        RuleKind::NotFound => not_found(),
        _ => LocalReply::new(StatusCode::SERVICE_UNAVAILABLE, "the backend is no Service"),
    })?;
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

fn local_response(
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

pub(super) async fn handle(
    connection: Arc<Connection>,
    mut request: Request<Incoming>,
) -> Result<Response<ResponseBody>, Infallible> {
    let mut record = RequestRecord::begin(connection, &mut request);
    let is_head = request.method() == Method::HEAD;
    let mut tunnel = None;
    let RequestRecord { connection, rule, stream, cause, .. } = &mut *record;
    let response = match begin(request, connection, rule, stream) {
        Ok((selected, ref mut exchange)) => {
            let mut response = respond(selected, exchange, &mut tunnel)
                .await
                .unwrap_or_else(|reply| local_response(reply, is_head, cause));
            for filter in selected.filters() {
                if let Some(waiting) = filter.on_response(exchange, &mut response) {
                    waiting.await;
                }
            }
            response
        }
        Err(reply) => local_response(reply, is_head, cause),
    };
    record.answer(response.status());
    let record = match tunnel {
        Some(Tunnel { client, backend }) => {
            record.connection.activity.lock().framing.abandon();
            tokio::spawn(async move {
                record.bytes = upstream::splice(client, backend).await;
                // The request is logged when its record is dropped.
                drop(record);
            });
            None
        }
        None => Some(record),
    };
    set_waiting_for(WaitingFor::Client);
    Ok(response.map(|content| ResponseBody { content, record }))
}
