//! Serves a request whose rule has a script: finds the final rule, and serves an error page if one is due.

use std::sync::Arc;

use http::{Method, Response, StatusCode, header};
use http_body::Body;

use super::routing::Routes;
use super::serving::{Context, Selected, Tunnel, local_response, respond};
use crate::exchange::Exchange;
use crate::filter::Filter;
use crate::filter::client_address::ClientAddress;
use crate::filter::client_certificate::ClientCertificate;
use crate::reply::{LocalReply, OwnContent};
use crate::script::{ErrorPage, ErrorStatus, Resolved, Resolver, ScriptState};
use crate::table::Rule;
use crate::upstream::{ResponseContent, UpstreamRequest};

/// Returns the request's variables, with the client as the filters of `first` would see it.
pub(super) fn variables(first: &Rule, original: &mut Exchange<'_>) -> Box<ScriptState> {
    let info = original.info.clone();
    if let Some(filter) = first.filter::<ClientAddress>() {
        filter.on_request(original);
    }
    let mut state = ScriptState::of(original);
    original.info = info;
    let shown = first.filter::<ClientCertificate>().zip(original.downstream.shown_chain.as_ref());
    state.certificate = shown.and_then(|(filter, shown)| filter.judge(shown));
    state
}

/// Starts a pass of the original request through the filters of another rule. The pass takes the body.
pub(super) fn enter<'a>(
    resolved: &'a Resolved,
    original: &'a mut Exchange<'_>,
    state: Box<ScriptState>,
) -> (Selected<'a>, Exchange<'a>) {
    let mut head = original.request.head.clone();
    head.method = state.method.clone();
    let body = std::mem::take(&mut original.request.body);
    if body.is_end_stream() && head.headers.contains_key(header::CONTENT_LENGTH) {
        head.headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    let context = Context { downstream: original.downstream, worker: original.worker };
    original.stream.client = context.downstream.peer;
    original.stream.id = Some(state.id.clone());
    let Resolved { rule, backends_of } = resolved;
    let request = UpstreamRequest { head, body };
    let (selected, exchange) =
        context.enter(rule, &backends_of.backends, request, original.info.clone(), original.stream);
    let exchange = Exchange {
        host_has_tls: original.host_has_tls,
        decoded_path: Some(state.routed_path()),
        original_uri: original.original_uri.clone(),
        script: Some(state),
        ..exchange
    };
    (selected, exchange)
}

/// The response of one pass.
struct Passed {
    response: Response<ResponseContent>,
    /// The cause of a local reply, or `None` if a backend has answered.
    cause: Option<&'static str>,
    state: Box<ScriptState>,
}

/// Which of a request's two passes this is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Request,
    /// The pass fetches an error page, which gets this status if it is served well.
    ErrorPage(Option<StatusCode>),
}

/// Serves the request by one rule.
async fn pass(
    resolved: &Resolved,
    original: &mut Exchange<'_>,
    state: Box<ScriptState>,
    purpose: Purpose,
    tunnel: &mut Option<Tunnel>,
) -> Passed {
    let is_head = state.method == Method::HEAD;
    let (selected, mut exchange) = enter(resolved, original, state);
    let mut cause = None;
    let mut outcome = respond(selected, &mut exchange, tunnel).await;
    if let Ok(response) = &outcome {
        let status = response.status();
        exchange.variables().upstream = Some((status, response.headers().clone()));
        if purpose != Purpose::Request && error_page(&resolved.rule, status, true).is_some() {
            exchange.stream.firewall.iter_mut().for_each(|transaction| transaction.abandon());
            exchange.has_backend_answered = false;
            outcome = Err(LocalReply::new(status, "the error page has failed too"));
        }
    }
    let mut response = outcome.unwrap_or_else(|reply| local_response(reply, is_head, &mut cause));
    let is_page = cause.is_none() || response.extensions().get::<OwnContent>().is_some();
    if let Purpose::ErrorPage(Some(status)) = purpose
        && is_page
        && tunnel.is_none()
    {
        *response.status_mut() = status;
    }
    for filter in selected.filters() {
        if let Some(waiting) = filter.on_response(&mut exchange, &mut response) {
            waiting.await;
        }
    }
    let state = exchange.script.take().unwrap_or_else(|| ScriptState::of(&exchange));
    // A body that no backend has taken is still there for an error page.
    original.request.body = exchange.request.body;
    Passed { response, cause, state }
}

fn error_page(rule: &Rule, status: StatusCode, is_from_backend: bool) -> Option<&ErrorPage> {
    let script =
        rule.script.as_ref().filter(|script| script.intercepts_errors || !is_from_backend)?;
    script.error_pages.iter().find(|page| page.statuses.contains(&status))
}

/// Returns the response, and the rule that the logs name for it.
pub(super) async fn serve(
    routes: &Routes,
    first: &Arc<Rule>,
    original: &mut Exchange<'_>,
    tunnel: &mut Option<Tunnel>,
    cause: &mut Option<&'static str>,
) -> (Response<ResponseContent>, Arc<Rule>) {
    let mut state = variables(first, original);
    let resolved =
        Resolver { table: &routes.table_for_scripts(), head: &original.request.head, first }
            .resolve(&mut state);
    let rule = resolved.rule.clone();
    let passed = pass(&resolved, original, state, Purpose::Request, tunnel).await;
    *cause = passed.cause;
    let is_own_content = passed.response.extensions().get::<OwnContent>().is_some();
    let page = error_page(&rule, passed.response.status(), passed.cause.is_none());
    let Some(page) = page.filter(|_| !is_own_content) else { return (passed.response, rule) };

    let Passed { response, mut state, .. } = passed;
    let (failed, _) = response.into_parts();
    state.status = Some(failed.status);
    let resolved =
        Resolver { table: &routes.table_for_scripts(), head: &original.request.head, first }
            .resolve_error(page, resolved, &mut state);
    let status = match page.status {
        ErrorStatus::Original => Some(failed.status),
        ErrorStatus::OfPage => None,
        ErrorStatus::Fixed(status) => Some(status),
    };
    let mut firewall = original.stream.firewall.take();
    firewall.iter_mut().for_each(|transaction| transaction.abandon());
    original.stream.permit = None;
    let Passed { mut response, cause: of_page, .. } =
        pass(&resolved, original, state, Purpose::ErrorPage(status), tunnel).await;
    original.stream.firewall = original.stream.firewall.take().or(firewall);
    *cause = cause.or(of_page);
    if response.status() == failed.status {
        for name in [header::WWW_AUTHENTICATE, header::RETRY_AFTER, header::ALLOW] {
            if let Some(value) = failed.headers.get(&name) {
                response.headers_mut().insert(name, value.clone());
            }
        }
    }
    (response, rule)
}
