//! Sending a request to a backend. It is sent again only if it never left, or if twice is as good as once.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use http::{Request, Response, StatusCode, Uri, Version, header};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::Worker;
use super::download::Patience;
use super::pool::{Link, Sender, Way};
use super::record::Record;
use super::reply::Reply;
use super::upload::{Progress, Upload};
use crate::backend::{Backend, Endpoint};
use crate::settings::{Protocol, Upstream};

/// Pooled connections that turn out to be closed cost no try, up to this many.
const MAX_STALE: u32 = 4;

pub(super) struct Answer {
    pub(super) response: Response<Incoming>,
    pub(super) link: Box<Link>,
    pub(super) patience: Patience,
}

struct Miss {
    reply: Reply,
    /// The request, if it may be sent again.
    again: Option<Box<Request<Upload>>>,
    /// It was the pooled connection's fault, and not the endpoint's.
    is_stale: bool,
}

fn can_be_sent_twice(request: &Request<Upload>) -> bool {
    request.method().is_idempotent() && request.body().is_end_stream()
}

async fn exchange(
    link: &mut Link,
    patience: &Patience,
    request: Request<Upload>,
) -> Option<Result<Response<Incoming>, TrySendError<Request<Upload>>>> {
    use futures_util::future::Either;
    patience.start(link);
    let mut answer = pin!(match &mut link.sender {
        Sender::One(sender) => Either::Left(sender.try_send_request(request)),
        Sender::Two(sender, _) => Either::Right(Box::pin(sender.try_send_request(request))),
    });
    std::future::poll_fn(|cx| {
        link.drive(cx);
        if let Poll::Ready(answer) = answer.as_mut().poll(cx) {
            return Poll::Ready(Some(answer));
        }
        ready!(patience.poll_spent(link, cx));
        Poll::Ready(None)
    })
    .await
}

/// HTTP/2 has the host in the URI, and HTTP/1 must not.
fn address(request: &mut Request<Upload>, protocol: Protocol) -> Option<()> {
    *request.version_mut() = if protocol.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    if let Some(host) =
        protocol.is_http2.then(|| request.headers_mut().remove(header::HOST)).flatten()
    {
        let scheme = if protocol.is_tls { "https" } else { "http" };
        let target = request.uri().path_and_query()?.clone();
        *request.uri_mut() = Uri::builder()
            .scheme(scheme)
            .authority(host.as_bytes())
            .path_and_query(target)
            .build()
            .ok()?;
    }
    Some(())
}

/// One try, at one target.
async fn attempt(
    worker: &Worker,
    way: &Way,
    settings: &Upstream,
    mut request: Request<Upload>,
) -> Result<Answer, Miss> {
    let miss = |status, cause, again: Option<Request<Upload>>, is_stale| Miss {
        reply: Reply::new(status, cause),
        again: again.map(Box::new),
        is_stale,
    };
    let is_repeatable = can_be_sent_twice(&request);
    let mut link = match worker.pool.take(way, is_repeatable) {
        Some(link) => link,
        None => match Box::pin(timeout(settings.connect_timeout, worker.pool.connect(way))).await {
            Ok(Ok(link)) => link,
            Ok(Err(error)) => {
                tracing::debug!("cannot connect to {}: {error}", way.target);
                return Err(miss(
                    StatusCode::BAD_GATEWAY,
                    "the backend takes no connection",
                    Some(request),
                    false,
                ));
            }
            Err(_) => {
                return Err(miss(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the backend took no connection in time",
                    Some(request),
                    false,
                ));
            }
        },
    };
    address(&mut request, way.protocol)
        .ok_or_else(|| miss(StatusCode::BAD_REQUEST, "the request names no host", None, false))?;
    let spare = is_repeatable
        .then(|| (request.method().clone(), request.uri().clone(), request.headers().clone()));
    let patience = Patience::new(request.body().watch(), settings);
    let answer = exchange(&mut link, &patience, request).await;
    if let (None | Some(Err(_)), Some(Progress::Failed(fault))) =
        (&answer, patience.upload.as_ref().map(|watch| *watch.lock()))
    {
        return Err(Miss { reply: fault.into(), again: None, is_stale: false });
    }
    match answer {
        Some(Ok(response)) => Ok(Answer { response, link, patience }),
        None => Err(miss(
            StatusCode::GATEWAY_TIMEOUT,
            "the backend did not answer in time",
            None,
            false,
        )),
        Some(Err(mut error)) if !error.error().is_parse() => {
            let copy = spare.map(|(method, uri, headers)| {
                let mut copy = Request::default();
                (*copy.method_mut(), *copy.uri_mut(), *copy.headers_mut()) = (method, uri, headers);
                copy
            });
            Err(miss(
                StatusCode::BAD_GATEWAY,
                "the backend closed the connection without an answer",
                error.take_message().or(copy),
                link.is_reused,
            ))
        }
        Some(Err(_)) => Err(miss(
            StatusCode::BAD_GATEWAY,
            "the backend's answer is not valid HTTP",
            None,
            false,
        )),
    }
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
    mut request: Request<Upload>,
    used: &mut Option<Arc<Endpoint>>,
) -> Result<Answer, Reply> {
    let Destination { backend, settings, protocol, wanted, is_checked } = to;
    let name = settings
        .host
        .as_ref()
        .filter(|_| protocol.is_tls && !is_checked)
        .and_then(|host| host.to_str().ok()?.split(':').next());
    let (mut tried, mut stale, mut last) = (Vec::new(), 0, None);
    // The endpoints are read again for each try, since they may just have changed.
    while let Some(endpoint) =
        backend.pick(wanted, &tried).filter(|_| tried.len() < settings.tries as usize)
    {
        let way = Way {
            target: endpoint.target.clone(),
            protocol,
            tls_name: name.map(Arc::from),
            is_checked,
        };
        let endpoint = used.insert(endpoint);
        let Miss { reply, again, is_stale } = match attempt(worker, &way, settings, request).await {
            Ok(answer) => return Ok(answer),
            Err(miss) => miss,
        };
        let Some(again) = again else { return Err(reply) };
        if is_stale && stale < MAX_STALE {
            stale += 1;
        } else {
            endpoint.shun();
            tried.push(endpoint.id);
        }
        worker.shared.metrics.failed_tries.inc();
        (request, last) = (*again, Some(reply));
    }
    Err(last.unwrap_or_else(|| {
        Reply::new(StatusCode::SERVICE_UNAVAILABLE, "the backend has no endpoint that is ready")
    }))
}

/// Joins the two connections until either ends.
pub(super) async fn splice(
    client: OnUpgrade,
    backend: OnUpgrade,
    mut link: Box<Link>,
    mut record: Box<Record>,
) {
    let mut backend = pin!(backend);
    let backend = std::future::poll_fn(|cx| {
        link.drive(cx);
        backend.as_mut().poll(cx)
    });
    let (Ok(backend), Ok(client)) = (backend.await, client.await) else { return };
    drop(link);
    let copied =
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await;
    record.bytes = copied.map_or(0, |(_, to_client)| to_client);
}
