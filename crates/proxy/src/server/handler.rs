//! Takes one request from its head to its response.

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, header};
use towline_runtime::LingeringBody;

use super::connection::Connection;
use super::record::RequestRecord;
use super::response_body::ResponseBody;
use super::scripted;
use super::serving::{Context, Tunnel, local_response, respond};
use super::streams::{WaitingFor, set_waiting_for};
use crate::headers::value_of;
use crate::request::split_authority;
use crate::upstream::{self, ClientBody, RequestBody, UpstreamRequest};

/// The status by which a script, as in nginx, closes the connection without a response.
const NO_RESPONSE: u16 = 444;

/// The request gets no response. Its HTTP/1 connection is closed, or its stream is reset.
#[derive(Debug, thiserror::Error)]
#[error("the request is dropped")]
pub(super) struct Dropped;

/// Returns the port that the client has named, which a load balancer may map to another.
fn named_port(request: &Request<ClientBody>) -> u16 {
    let of_host = || split_authority(request.headers().get(header::HOST)?.as_bytes())?.1;
    request.uri().port_u16().or_else(of_host).unwrap_or(443)
}

fn alt_svc(port: u16) -> HeaderValue {
    match port {
        443 => const { HeaderValue::from_static("h3=\":443\"; ma=86400") },
        _ => value_of(format!("h3=\":{port}\"; ma=86400")),
    }
}

pub(super) async fn handle(
    connection: Arc<Connection>,
    mut request: Request<ClientBody>,
) -> Result<Response<ResponseBody>, Dropped> {
    let http3_port = connection.offers_http3.then(|| named_port(&request));
    let mut record = RequestRecord::begin(connection, &mut request);
    let is_head = request.method() == Method::HEAD;
    let mut tunnel = None;
    let mut scripted_rule = None;
    let RequestRecord { connection, rule, stream, cause, .. } = &mut *record;
    let mut begun = {
        let (head, body) = request.into_parts();
        let body = RequestBody::new(LingeringBody::new(body, &head));
        let context = Context { downstream: &connection.downstream, worker: &connection.worker };
        let is_ambiguous = || connection.activity.lock().framing.is_ambiguous;
        context.begin(
            &connection.routes,
            UpstreamRequest { head, body },
            is_ambiguous,
            rule,
            stream,
        )
    };
    let mut response = match begun {
        Ok((selected, ref mut exchange)) if selected.rule.script.is_some() => {
            // The future is boxed, or its state would be copied with every request's.
            let serving =
                scripted::serve(&connection.routes, selected.rule, exchange, &mut tunnel, cause);
            let (response, rule) = Box::pin(serving).await;
            scripted_rule = Some(rule);
            response
        }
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
    if scripted_rule.is_some() {
        record.rule = scripted_rule;
        if response.status() == NO_RESPONSE && record.cause.is_some() {
            return Err(Dropped);
        }
    }
    if let Some(port) = http3_port {
        response.headers_mut().entry(header::ALT_SVC).or_insert_with(|| alt_svc(port));
    }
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
