//! Which part of the hub answers a request.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::header::{self, HeaderValue};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use towline_api::link::{CONNECT_PATH, REQUEST_ID_HEADER};
use towline_api::v1::{Need, PREFIX, Role};
use towline_api::{RequestId, Status, printable, way};
use towline_tunnel::StreamError;

use crate::audit::Entry;
use crate::listener::Peer;
use crate::relay::{Followed, Refusal, Relayed};
use crate::throttle::Origin;
use crate::{Hub, address, api, connect, metrics, open, page, relay};

pub(crate) enum Body {
    Whole(Bytes),
    Relayed(Relayed),
    Followed(Box<Followed>),
    Streamed(BoxStream<'static, Result<Bytes, StreamError>>),
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Body::Whole(bytes.into())
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        match self.get_mut() {
            Self::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Relayed(body) => Pin::new(body).poll_frame(cx),
            Self::Followed(body) => body.poll_frame(cx),
            Self::Streamed(chunks) => chunks.as_mut().poll_next(cx).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Relayed(body) => body.is_end_stream(),
            Self::Followed(_) | Self::Streamed(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

/// A response's body, with the record of its request, which ends when this is dropped.
pub(crate) struct Audited {
    body: Body,
    entry: Entry,
}

impl http_body::Body for Audited {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Err(error))) = &polled {
            self.entry.cut(error);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(crate) fn readiness(hub: &Hub) -> Result<Response<Body>, Status> {
    match (hub.drain.has_started(), hub.is_stale()) {
        (true, _) => Err(Status::unavailable("the hub is stopping")),
        (_, true) => Err(Status::unavailable("the hub has been without its database for too long")),
        _ => Ok(Response::new(whole("ok\n"))),
    }
}

async fn own_route(
    hub: &Arc<Hub>,
    peer: &Peer,
    request: Request<Incoming>,
    entry: &mut Entry,
) -> Result<Response<Body>, Status> {
    match request.uri().path() {
        "/towline/readyz" => readiness(hub),
        "/towline/metrics" => {
            api::authorise(hub, request.headers(), Need::Role(Role::Viewer), entry)
                .await
                .map(|_| metrics::page(hub).map(whole))
        }
        CONNECT_PATH => {
            connect::accept(hub, peer, request).await.map(|head| head.map(|()| whole("")))
        }
        path if path.starts_with(PREFIX) => {
            api::serve(hub, request, entry).await.map(|response| response.map(whole))
        }
        way::PATH => open::path_test(hub, peer, request.uri().query().unwrap_or_default()),
        path => match path.strip_prefix(open::DOWNLOADS) {
            Some(name) => open::download(hub, peer, name).await,
            None => page::serve(hub, request, entry).await.map(|response| response.map(whole)),
        },
    }
}

/// Judges the credential of a throttled caller without asking the database whether it is new.
async fn refusal_from_memory(hub: &Hub, headers: &HeaderMap, entry: &mut Entry) -> Option<Status> {
    let bearer = address::Bearer::of(headers).ok()?;
    hub.access.authenticate(bearer.credential(), towline_pki::digest, entry).await.err()
}

pub(crate) async fn route(
    hub: &Arc<Hub>,
    peer: &Peer,
    request: Request<Incoming>,
) -> Response<Audited> {
    let (began, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let id = RequestId::from(fastrand::u64(..).to_be_bytes());
    let mut id_header = HeaderValue::from_bytes(&id.digits()).expect("they are hexadecimal");
    // It is never sent twice, so it must not push other headers out of HTTP/2's table.
    id_header.set_sensitive(true);

    let is_own = uri.path() == "/towline"
        || uri.path().starts_with(page::HOME)
        || page::is_looked_for(&request);
    // Health checks, scrapes and agents' links are not callers' doings.
    let mut entry =
        match is_own && !uri.path().starts_with(PREFIX) && !page::is_audited(&method, uri.path()) {
            true => Entry::default(),
            false => Entry::begin(&hub.audit, id, peer.address.ip(), &request),
        };
    entry.newcomer = (!peer.newcomer.is_admitted()).then(|| peer.newcomer.clone());
    let origin = Origin::of(peer.address.ip(), request.headers());
    let is_throttled = hub.failed_logins.is_throttled(origin);
    let early = match is_throttled {
        true => Box::pin(refusal_from_memory(hub, request.headers(), &mut entry)).await,
        false => None,
    };
    let mut answer = match (early, is_own) {
        (Some(status), _) => Err(status.into()),
        (_, true) => {
            Box::pin(own_route(hub, peer, request, &mut entry)).await.map_err(Refusal::from)
        }
        (_, false) => relay::relay(hub, peer, (id, &id_header), request, &mut entry).await,
    };
    entry.newcomer = None;
    match &mut answer {
        Err(Refusal { status, .. }) if status.code == StatusCode::UNAUTHORIZED && is_throttled => {
            let message = format!("too many logins have failed from this address; {status}");
            *status = Status::new(StatusCode::TOO_MANY_REQUESTS, message);
        }
        Err(Refusal { status, .. }) if status.code == StatusCode::UNAUTHORIZED => {
            hub.failed_logins.count(origin);
        }
        _ => {}
    }
    // Only the path is logged: a query can hold a command, with its secrets.
    let (path, from) = (|| printable(uri.path(), 300), peer.address);
    let mut response = match answer {
        Ok(response) => {
            let (status, millis) =
                (response.status().as_u16(), || began.elapsed().as_secs_f64() * 1000.0);
            tracing::debug!(request = %id, %method, path = path(), %from, status, millis = millis(), "answered");
            response
        }
        Err(Refusal { status, fault }) => {
            let code = status.code.as_u16();
            if status.code.is_server_error() && !is_own {
                tracing::warn!(request = %id, %method, path = path(), %from, status = code, fault = fault.name(), "{status}");
            } else {
                tracing::debug!(request = %id, %method, path = path(), %from, status = code, fault = fault.name(), "{status}");
            }
            if !is_own {
                hub.metrics.failed(fault);
            }
            entry.set_detail(&status);
            let mut response = status.to_response_for(address::split_path(uri.path()).1).map(whole);
            if status.code == StatusCode::UNAUTHORIZED {
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            response
        }
    };
    if !is_own {
        hub.metrics.answered(response.status(), began.elapsed());
    }
    // Whatever a cluster sends, a browser must not run it as part of the hub's origin.
    let headers = response.headers_mut();
    if !is_own || !headers.contains_key(header::CONTENT_SECURITY_POLICY) {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REQUEST_ID_HEADER, id_header);
    entry.answered(response.status());
    response.map(|body| Audited { body, entry })
}
