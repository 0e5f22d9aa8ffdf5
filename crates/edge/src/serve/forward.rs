//! Sending a request to a backend. It is sent again only if it never left, or if twice is as good as once.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response, StatusCode, Uri, Version, header};
use http_body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use towline_http1::Loss;

use super::Worker;
use super::download::Patience;
use super::pool::{Link, Way, Wire};
use super::record::Record;
use super::reply::Reply;
use super::upload::{Progress, Upload};
use crate::backend::{Backend, Endpoint, Pick};
use crate::settings::{Protocol, Upstream};

/// Pooled connections that turn out to be closed cost no try, up to this many.
const MAX_STALE: u32 = 4;
const DEFAULT_TRIES: u32 = 3;

pub(super) struct Outgoing {
    pub(super) head: Parts,
    pub(super) body: Upload,
}

pub(super) struct Answer {
    pub(super) response: Response<()>,
    /// It has the body.
    pub(super) link: Box<Link>,
    pub(super) patience: Patience,
}

/// What may follow a try that has failed.
#[derive(PartialEq, Eq)]
enum Then {
    Nothing,
    /// It was the pooled connection's fault, and not the endpoint's.
    AnotherConnection,
    AnotherEndpoint,
    /// The endpoint took no connection, so trying it has cost the backend nothing.
    AnyOtherEndpoint,
}

/// HTTP/2 has the host in the URI.
fn for_http2(head: &Parts, protocol: Protocol) -> Option<Parts> {
    let (mut head, scheme) = (head.clone(), if protocol.is_tls { "https" } else { "http" });
    let (host, target) = (head.headers.remove(header::HOST)?, head.uri.path_and_query()?.clone());
    head.uri = Uri::builder()
        .scheme(scheme)
        .authority(host.as_bytes())
        .path_and_query(target)
        .build()
        .ok()?;
    head.version = Version::HTTP_2;
    Some(head)
}

/// None if its time is up. A request that never left gets its body back.
async fn exchange(
    link: &mut Link,
    protocol: Protocol,
    patience: &Patience,
    request: &mut Outgoing,
) -> Option<Result<Response<()>, Loss>> {
    patience.start(link);
    let (body, spent) =
        (std::mem::take(&mut request.body), |link: &mut Link, cx: &mut Context<'_>| {
            patience.poll_spent(link, cx)
        });
    let sending = match &mut link.wire {
        Wire::One(connection) => {
            connection.begin(&request.head, body);
            None
        }
        Wire::Two { sender, .. } => {
            let Some(head) = for_http2(&request.head, protocol) else {
                return Some(Err(Loss::Malformed));
            };
            Some(Box::pin(sender.try_send_request(Request::from_parts(head, body))))
        }
    };
    let mut sending = pin!(sending);
    poll_fn(|cx| {
        let answer = match (&mut link.wire, sending.as_mut().as_pin_mut()) {
            (Wire::One(connection), _) => {
                connection.poll_head(&mut request.head, cx).map_err(|loss| {
                    request.body =
                        connection.take_body().filter(|_| loss == Loss::Unsent).unwrap_or_default();
                    loss
                })
            }
            (Wire::Two { body, .. }, Some(sending)) => {
                sending.poll(cx).map(|answer| match answer {
                    Ok(mut response) => {
                        *response.version_mut() = Version::HTTP_11;
                        Ok(response.map(|its| *body = Some(its)))
                    }
                    Err(mut error) => {
                        Err(error.take_message().map_or(Loss::Unanswered, |unsent| {
                            request.body = unsent.into_body();
                            Loss::Unsent
                        }))
                    }
                })
            }
            (Wire::Two { .. }, None) => Poll::Pending,
        };
        if answer.is_ready() { answer.map(Some) } else { spent(link, cx).map(|()| None) }
    })
    .await
}

/// One try, at one target.
async fn attempt(
    worker: &Worker,
    way: &Way,
    settings: &Upstream,
    request: &mut Outgoing,
) -> Result<Answer, (Reply, Then)> {
    let miss = |status, cause, then| Err((Reply::new(status, cause), then));
    let is_repeatable = request.head.method.is_idempotent() && request.body.is_end_stream();
    let mut link = match worker.pool.take(way, is_repeatable) {
        Some(link) => link,
        None => match Box::pin(timeout(settings.connect_timeout, worker.pool.connect(way))).await {
            Ok(Ok(link)) => link,
            Ok(Err(error)) => {
                tracing::debug!("cannot connect to {}: {error}", way.target);
                let is_tls = error.get_ref().is_some_and(|cause| {
                    cause.is::<rustls::Error>() || cause.is::<towline_backend_tls::Error>()
                });
                let cause = if is_tls {
                    "the TLS handshake with the backend failed"
                } else {
                    "the backend takes no connection"
                };
                return miss(StatusCode::BAD_GATEWAY, cause, Then::AnyOtherEndpoint);
            }
            Err(_) => {
                return miss(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the backend took no connection in time",
                    Then::AnyOtherEndpoint,
                );
            }
        },
    };
    let patience = Patience::new(request.body.watch(), settings);
    let loss = match exchange(&mut link, way.protocol, &patience, request).await {
        Some(Ok(response)) => return Ok(Answer { response, link, patience }),
        failed => failed.and_then(Result::err),
    };
    if let Some(Progress::Failed(fault)) = patience.upload.as_ref().map(|watch| *watch.lock()) {
        return Err((fault.into(), Then::Nothing));
    }
    let then = match loss {
        None => {
            return miss(
                StatusCode::GATEWAY_TIMEOUT,
                "the backend did not answer in time",
                Then::Nothing,
            );
        }
        Some(Loss::Malformed) => {
            return miss(
                StatusCode::BAD_GATEWAY,
                "the backend's answer is not valid HTTP",
                Then::Nothing,
            );
        }
        Some(Loss::Unanswered) if !is_repeatable => Then::Nothing,
        Some(_) if link.is_reused => Then::AnotherConnection,
        Some(_) => Then::AnotherEndpoint,
    };
    miss(StatusCode::BAD_GATEWAY, "the backend closed the connection without an answer", then)
}

/// Where a request may go.
pub(super) struct Destination<'a> {
    pub(super) backend: &'a Backend,
    pub(super) settings: &'a Upstream,
    pub(super) protocol: Protocol,
    /// The endpoint that a sticky cookie names.
    pub(super) wanted: Option<u64>,
    pub(super) is_checked: bool,
}

/// `used` gets the endpoint that was tried last.
pub(super) async fn forward(
    worker: &Worker,
    to: Destination<'_>,
    request: &mut Outgoing,
    used: &mut Option<Arc<Endpoint>>,
) -> Result<Answer, Reply> {
    let Destination { backend, settings, protocol, wanted, is_checked } = to;
    let name = settings
        .host
        .as_ref()
        .filter(|_| protocol.is_tls && !is_checked)
        .and_then(|host| host.to_str().ok()?.split(':').next());
    let (mut tried, mut stale, mut last) = (Vec::new(), 0, None);
    let (mut tries_left, mut first_failure) = (settings.tries.unwrap_or(DEFAULT_TRIES), None);
    // The endpoints are read again for each try, since they may just have changed.
    while tries_left > 0
        && let Some(Pick { endpoint, is_last_resort }) = backend.pick(wanted, &tried)
    {
        let way = Way {
            target: endpoint.target.clone(),
            protocol,
            tls_name: name.map(Arc::from),
            is_checked,
        };
        let endpoint = used.insert(endpoint);
        let (reply, then) = match attempt(worker, &way, settings, request).await {
            Ok(answer) => {
                endpoint.mark_healthy();
                return Ok(answer);
            }
            Err((reply, Then::Nothing)) => return Err(reply),
            Err(miss) => miss,
        };
        if then == Then::AnotherConnection && stale < MAX_STALE {
            stale += 1;
        } else {
            endpoint.shun();
            tried.push(endpoint.id);
            // Unless the Ingress has set a number, finding that an endpoint is dead costs no try.
            let is_free = then == Then::AnyOtherEndpoint
                && !is_last_resort
                && settings.tries.is_none()
                && first_failure.get_or_insert_with(Instant::now).elapsed() < settings.read_timeout;
            tries_left -= u32::from(!is_free);
        }
        worker.shared.metrics.failed_tries.inc();
        last = Some(reply);
    }
    Err(last.unwrap_or_else(|| {
        Reply::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the Service is missing, or has no endpoint that is ready",
        )
    }))
}

/// Joins the two connections until either ends.
pub(super) async fn splice(client: OnUpgrade, link: Box<Link>, mut record: Box<Record>) {
    let (Wire::One(connection), Ok(client)) = (link.wire, client.await) else { return };
    let ((mut backend, early), mut client) = (connection.into_parts(), TokioIo::new(client));
    if client.write_all(&early).await.and(client.flush().await).is_ok() {
        let copied = tokio::io::copy_bidirectional(&mut client, &mut backend).await;
        record.bytes = copied.map_or(0, |(_, to_client)| to_client) + early.len() as u64;
    }
}
