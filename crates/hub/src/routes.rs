//! Which part of the hub answers a request.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use towline_api::Status;
use towline_api::link::CONNECT_PATH;

use crate::listener::Peer;
use crate::relayed::Relayed;
use crate::{Hub, address, admin, connect, relay};

pub(crate) type Body = Either<Full<Bytes>, Relayed>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

pub(crate) async fn route(
    hub: &Arc<Hub>,
    peer: &Peer,
    request: Request<Incoming>,
) -> Response<Body> {
    let uri = request.uri().clone();
    let answer = match uri.path() {
        "/towline/readyz" if hub.drain.has_started() => {
            Err(Status::unavailable("the hub is stopping"))
        }
        "/towline/readyz" => Ok(Response::new(whole("ok\n"))),
        CONNECT_PATH => {
            connect::accept(hub, peer.address, request).map(|head| head.map(|()| whole("")))
        }
        path if path.starts_with(admin::PREFIX) => {
            Box::pin(admin::serve(hub, request)).await.map(|response| response.map(whole))
        }
        path if path == "/towline" || path.starts_with("/towline/") => Err(admin::no_route(path)),
        _ => relay::relay(hub, peer, request).await,
    };
    let mut response = answer.unwrap_or_else(|status| {
        tracing::debug!(
            "answered {} from {} with {}: {status}",
            uri.path(),
            peer.address,
            status.code
        );
        let mut response = status.to_response_for(address::split_path(uri.path()).1).map(whole);
        if status.code == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    });
    // Whatever a cluster sends, a browser must not run it as part of the hub's origin.
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
