//! Sends a request to a backend. It is retried only if it was never sent, or is idempotent and has no
//! body.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::request::Parts;
use http::{Request, Response, StatusCode, Uri, Version, header};
use http_body::Body;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use towline_http1::ExchangeError;

use super::UpstreamOptions;
use super::pool::{Pool, PoolKey, Transport, UpstreamConnection};
use super::request_body::{RequestBody, UploadProgress};
use super::response_body::ResponseTimeouts;
use super::tls::Verification;
use crate::backend::{Backend, Endpoint, Protocol, SelectedEndpoint};
use crate::reply::LocalReply;

/// Pooled connections that turn out to be closed cost no try, up to this many.
const MAX_STALE: u32 = 4;
const DEFAULT_TRIES: u32 = 3;

pub(crate) struct UpstreamRequest {
    pub(crate) head: Parts,
    pub(crate) body: RequestBody,
}

pub(crate) struct UpstreamResponse {
    pub(crate) response: Response<()>,
    /// The connection from which the response's body is read.
    pub(crate) upstream: Box<UpstreamConnection>,
    pub(crate) timeouts: ResponseTimeouts,
}

/// What may follow a try that has failed.
#[derive(PartialEq, Eq)]
enum Retry {
    Never,
    /// The pooled connection was at fault, and the endpoint was not.
    AnotherConnection,
    AnotherEndpoint,
    /// The endpoint took no connection, so trying it has cost the backend nothing.
    AnyOtherEndpoint,
}

/// Copies the head for HTTP/2, which has the host in the URI.
fn for_http2(head: &Parts, protocol: Protocol) -> Option<Parts> {
    let mut head = head.clone();
    let scheme = if protocol.is_tls { "https" } else { "http" };
    let host = head.headers.remove(header::HOST)?;
    let target = head.uri.path_and_query()?.clone();
    head.uri = Uri::builder()
        .scheme(scheme)
        .authority(host.as_bytes())
        .path_and_query(target)
        .build()
        .ok()?;
    head.version = Version::HTTP_2;
    Some(head)
}

/// Sends the request and waits for the response's head. Returns `None` on a timeout. A request that was
/// never sent gets its body back.
async fn exchange(
    upstream: &mut UpstreamConnection,
    protocol: Protocol,
    timeouts: &ResponseTimeouts,
    request: &mut UpstreamRequest,
) -> Option<Result<Response<()>, ExchangeError>> {
    timeouts.start(upstream);
    let body = std::mem::take(&mut request.body);
    let sending = match &mut upstream.transport {
        Transport::Http1(connection) => {
            connection.begin(&request.head, body);
            None
        }
        Transport::Http2 { sender, .. } => {
            let Some(head) = for_http2(&request.head, protocol) else {
                return Some(Err(ExchangeError::Malformed));
            };
            Some(Box::pin(sender.try_send_request(Request::from_parts(head, body))))
        }
    };
    let mut sending = pin!(sending);
    poll_fn(|cx| {
        let answer = match (&mut upstream.transport, sending.as_mut().as_pin_mut()) {
            (Transport::Http1(connection), _) => connection
                .poll_head(&request.head.method, &mut request.head.headers, cx)
                .map_err(|failure| {
                    request.body = connection
                        .take_body()
                        .filter(|_| failure == ExchangeError::Unsent)
                        .unwrap_or_default();
                    failure
                }),
            (Transport::Http2 { body, .. }, Some(sending)) => {
                sending.poll(cx).map(|answer| match answer {
                    Ok(mut response) => {
                        *response.version_mut() = Version::HTTP_11;
                        Ok(response.map(|incoming| *body = Some(incoming)))
                    }
                    Err(mut error) => {
                        Err(error.take_message().map_or(ExchangeError::Unanswered, |unsent| {
                            request.body = unsent.into_body();
                            ExchangeError::Unsent
                        }))
                    }
                })
            }
            (Transport::Http2 { .. }, None) => Poll::Pending,
        };
        if answer.is_ready() {
            answer.map(Some)
        } else {
            timeouts.poll_expired(upstream, cx).map(|()| None)
        }
    })
    .await
}

/// Makes one try at one endpoint.
async fn attempt(
    pool: &Pool,
    key: &PoolKey,
    options: &UpstreamOptions,
    request: &mut UpstreamRequest,
) -> Result<UpstreamResponse, (LocalReply, Retry)> {
    let failed_try = |status, cause, retry| Err((LocalReply::new(status, cause), retry));
    let is_repeatable = request.head.method.is_idempotent() && request.body.is_end_stream();
    let mut upstream = match pool.take(key, is_repeatable) {
        Some(upstream) => upstream,
        None => match Box::pin(timeout(options.connect_timeout, pool.connect(key))).await {
            Ok(Ok(upstream)) => upstream,
            Ok(Err(error)) => {
                tracing::debug!("cannot connect to {}: {error}", key.target);
                let is_tls = error.get_ref().is_some_and(|cause| {
                    cause.is::<rustls::Error>() || cause.is::<towline_backend_tls::Error>()
                });
                let cause = if is_tls {
                    "the TLS handshake with the backend failed"
                } else {
                    "the backend takes no connection"
                };
                return failed_try(StatusCode::BAD_GATEWAY, cause, Retry::AnyOtherEndpoint);
            }
            Err(_) => {
                return failed_try(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the backend took no connection in time",
                    Retry::AnyOtherEndpoint,
                );
            }
        },
    };
    let timeouts = ResponseTimeouts::new(request.body.watch(), options);
    let failure = match exchange(&mut upstream, key.protocol, &timeouts, request).await {
        Some(Ok(response)) => return Ok(UpstreamResponse { response, upstream, timeouts }),
        failed => failed.and_then(Result::err),
    };
    if let Some(UploadProgress::Failed(error)) = timeouts.upload.as_ref().map(|watch| *watch.lock())
    {
        return Err((error.into(), Retry::Never));
    }
    let retry = match failure {
        None => {
            return failed_try(
                StatusCode::GATEWAY_TIMEOUT,
                "the backend did not answer in time",
                Retry::Never,
            );
        }
        Some(ExchangeError::Malformed) => {
            return failed_try(
                StatusCode::BAD_GATEWAY,
                "the backend's answer is not valid HTTP",
                Retry::Never,
            );
        }
        Some(ExchangeError::Unanswered) if !is_repeatable => Retry::Never,
        Some(_) if upstream.is_reused => Retry::AnotherConnection,
        Some(_) => Retry::AnotherEndpoint,
    };
    failed_try(
        StatusCode::BAD_GATEWAY,
        "the backend closed the connection without an answer",
        retry,
    )
}

/// Where a request may go.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) backend: &'a Backend,
    pub(crate) options: &'a UpstreamOptions,
    pub(crate) protocol: Protocol,
    /// The endpoint that a sticky cookie names.
    pub(crate) wanted: Option<u64>,
    pub(crate) verification: &'a Verification,
}

/// Sends the request to the backend's endpoints until one answers. `used` gets the endpoint tried last.
pub(crate) async fn forward(
    pool: &Pool,
    to: Destination<'_>,
    request: &mut UpstreamRequest,
    used: &mut Option<Arc<Endpoint>>,
) -> Result<UpstreamResponse, LocalReply> {
    let Destination { backend, options, protocol, wanted, verification } = to;
    let name = (options.tls_name.as_ref().or(options.host.as_ref()))
        .filter(|_| protocol.is_tls && *verification == Verification::None)
        .and_then(|host| host.to_str().ok()?.split(':').next());
    let mut tried = Vec::new();
    let mut stale = 0;
    let mut last = None;
    let mut tries_left = options.tries.unwrap_or(DEFAULT_TRIES);
    let mut first_failure = None;
    // The endpoints are read again for each try, since they may just have changed.
    while tries_left > 0
        && let Some(SelectedEndpoint { endpoint, is_last_resort }) = backend.pick(wanted, &tried)
    {
        let key = PoolKey {
            target: endpoint.target.clone(),
            protocol,
            tls_name: name.map(Arc::from),
            verification: verification.clone(),
        };
        let endpoint = used.insert(endpoint);
        let (reply, retry) = match attempt(pool, &key, options, request).await {
            Ok(answer) => {
                endpoint.mark_healthy();
                return Ok(answer);
            }
            Err((reply, Retry::Never)) => return Err(reply),
            Err(failed_try) => failed_try,
        };
        if retry == Retry::AnotherConnection && stale < MAX_STALE {
            stale += 1;
        } else {
            endpoint.eject();
            tried.push(endpoint.id);
            // Unless the route has set a number of tries, finding that an endpoint is dead costs no try.
            let is_free = retry == Retry::AnyOtherEndpoint
                && !is_last_resort
                && options.tries.is_none()
                && first_failure.get_or_insert_with(Instant::now).elapsed() < options.read_timeout;
            tries_left -= u32::from(!is_free);
        }
        pool.failed_tries.inc();
        last = Some(reply);
    }
    Err(last.unwrap_or_else(|| {
        LocalReply::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the Service is missing, or has no endpoint that is ready",
        )
    }))
}

/// Joins the two connections until either ends, and returns how many bytes the client got.
pub(crate) async fn splice(client: OnUpgrade, upstream: Box<UpstreamConnection>) -> u64 {
    let (Transport::Http1(connection), Ok(client)) = (upstream.transport, client.await) else {
        return 0;
    };
    let (mut backend, early) = connection.into_parts();
    let mut client = TokioIo::new(client);
    if client.write_all(&early).await.and(client.flush().await).is_err() {
        return 0;
    }
    let copied = tokio::io::copy_bidirectional(&mut client, &mut backend).await;
    copied.map_or(0, |(_, to_client)| to_client) + early.len() as u64
}
