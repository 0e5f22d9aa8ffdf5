//! Shows what the proxy would do with one request, by running the real routing and filters on it.
//!
//! A filter that must wait, as for an auth server, is named and not run. So nothing is sent anywhere.

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::request::Parts;
use http::{StatusCode, header};

use super::routing::Routes;
use super::scripted;
use super::serving::{Context, Selected, conclude_script, no_backend};
use crate::backend::Backend;
use crate::exchange::{Downstream, Exchange, StreamInfo};
use crate::filter::Step;
use crate::filter::client_certificate::ShownChain;
use crate::filter::mirror::Mirror;
use crate::path::target_of;
use crate::reply::LocalReply;
use crate::script::Resolver;
use crate::table::{RouteTable, Rule};
use crate::upstream::{RequestBody, UpstreamRequest};
use crate::worker::{ProxyOptions, SharedState, Worker};

/// A request with no body and no client certificate.
pub struct ExplainedRequest {
    /// The request's head, whose URI is absolute.
    pub head: Parts,
    /// The client's address.
    pub client: IpAddr,
}

/// One step that a request meets.
pub struct ExplainedStep {
    /// What the step is or does.
    pub text: String,
    /// The status with which the step would answer the request.
    pub answer: Option<StatusCode>,
    /// Whether the outcome depends on a server or a counter, and so is not known.
    pub is_undecided: bool,
}

/// How a request would end.
pub enum Served {
    /// The proxy answers it.
    Locally {
        /// The status.
        status: StatusCode,
        /// The reason, as the access log would give it.
        cause: &'static str,
        /// The URL of a redirect.
        location: Option<String>,
    },
    /// A backend gets it, if the undecided steps let it pass.
    ByBackend {
        /// The backends that share the requests.
        backends: Vec<Arc<Backend>>,
        /// The `Host` header that the backend gets.
        host: String,
        /// The path and the query that the backend gets.
        target: String,
    },
    /// A backend gets the whole TLS connection.
    ByPassthrough(Vec<Arc<Backend>>),
}

/// What would become of a request.
pub struct Explanation {
    /// The rule that the request's own path matches.
    pub rule: Option<Arc<Rule>>,
    /// The steps, in order. Those after the first that answers would not be reached.
    pub steps: Vec<ExplainedStep>,
    /// How the request would end.
    pub served: Served,
}

impl From<LocalReply> for Served {
    fn from(reply: LocalReply) -> Self {
        let (response, cause) = reply.into_parts();
        let location = response.headers().get(header::LOCATION);
        let location = location.map(|url| String::from_utf8_lossy(url.as_bytes()).into_owned());
        Self::Locally { status: response.status(), cause, location }
    }
}

fn backends(all: &crate::table::Backends) -> Vec<Arc<Backend>> {
    let is_fallback =
        |it: &crate::table::WeightedBackend| it.options.as_ref().is_some_and(|it| it.is_fallback);
    all.weighted
        .iter()
        .filter(|weighted| !is_fallback(weighted))
        .filter_map(|weighted| weighted.backend.clone())
        .collect()
}

fn run(
    selected: Selected<'_>,
    exchange: &mut Exchange<'_>,
    backends: Vec<Arc<Backend>>,
    steps: &mut Vec<ExplainedStep>,
) -> Result<Served, LocalReply> {
    let mut first_reply = None;
    for filter in selected.filters() {
        let is_mirror = (&**filter as &dyn Any).is::<Mirror>();
        let step = if is_mirror { Step::Continue } else { filter.on_request(exchange) };
        let is_undecided = matches!(step, Step::Wait(_));
        let reply = if let Step::Respond(reply) = step { Some(reply) } else { None };
        let answer = reply.as_ref().map(LocalReply::status);
        steps.extend(filter.describe().map(|text| ExplainedStep { text, answer, is_undecided }));
        first_reply = first_reply.or(reply);
    }
    first_reply.map_or(Ok(()), Err)?;
    conclude_script(selected.rule, exchange)?;
    exchange.backend.ok_or_else(|| no_backend(selected.rule, &exchange.request.head.method))?;
    let head = &exchange.request.head;
    let host = exchange.route.upstream.host.as_ref().or(head.headers.get(header::HOST));
    let host = host.map(|host| String::from_utf8_lossy(host.as_bytes()).into_owned());
    let target = exchange.rewritten_target.as_deref().unwrap_or(target_of(&head.uri)).to_owned();
    Ok(Served::ByBackend { backends, host: host.unwrap_or_default(), target })
}

fn follow(
    table: &RouteTable,
    selected: Selected<'_>,
    exchange: &mut Exchange<'_>,
    steps: &mut Vec<ExplainedStep>,
) -> Result<Served, LocalReply> {
    let first = selected.rule;
    if first.script.is_none() {
        return run(selected, exchange, backends(&first.backends), steps);
    }
    let mut state = scripted::variables(first, exchange);
    state.trace = Some(Vec::new());
    let resolved = Resolver { table, head: &exchange.request.head, first }.resolve(&mut state);
    let mut trace = state.trace.take().unwrap_or_default();
    let id = &resolved.rule.route.id;
    trace.extend((id.name != first.route.id.name).then(|| format!("goes on to the {id}")));
    let step = |text| ExplainedStep {
        text: format!("snippet: {text}"),
        answer: None,
        is_undecided: false,
    };
    steps.extend(trace.into_iter().map(step));
    let (selected, mut exchange) = scripted::enter(&resolved, exchange, state);
    run(selected, &mut exchange, backends(&resolved.backends_of.backends), steps)
}

/// Explains a request to a proxy that serves `table` with these options.
pub fn explain(
    table: Arc<RouteTable>,
    options: ProxyOptions,
    request: ExplainedRequest,
) -> Explanation {
    let ExplainedRequest { head, client } = request;
    let is_tls = head.uri.scheme_str() == Some("https");
    let name = head.uri.host().unwrap_or_default().to_ascii_lowercase();
    let host = table.hosts_for(&name).next().filter(|_| is_tls);
    if let Some(rule) = host.and_then(|host| host.passthrough.as_ref()) {
        let is_refused = rule.access.iter().any(|access| !access.admits(client));
        let text =
            format!("the {} passes TLS through, for the addresses that it allows", rule.route.id);
        let step = ExplainedStep { text, answer: None, is_undecided: false };
        let served =
            Served::ByPassthrough(if is_refused { Vec::new() } else { backends(&rule.backends) });
        return Explanation { rule: None, steps: vec![step], served };
    }
    let is_asked = host.is_some_and(|host| host.client_cas.is_some());
    let shown_chain = is_asked.then(|| Box::new(ShownChain::new(Vec::new())));
    let downstream = Downstream { shown_chain, ..Downstream::new(client, is_tls, None) };
    let worker = Arc::new(Worker::new(Arc::new(SharedState::new(options, Arc::default(), None))));
    let routes = Routes::Hosts(Arc::new(ArcSwap::new(table.clone())));
    let request = UpstreamRequest { head, body: RequestBody::default() };
    let mut rule = None;
    let mut stream = StreamInfo::new(client);
    let mut steps = Vec::new();
    let served = Context { downstream: &downstream, worker: &worker }
        .begin(&routes, request, || false, &mut rule, &mut stream)
        .and_then(|(selected, mut exchange)| follow(&table, selected, &mut exchange, &mut steps));
    Explanation { served: served.unwrap_or_else(Served::from), rule, steps }
}
