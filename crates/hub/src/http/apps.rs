//! The route of every request to an App's host. Nothing of the hub's own is served there.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use towline_api::RequestId;

use super::response::{AuditedBody, Body, whole};
use crate::apps::PublishedApp;
use crate::audit::AuditEntry;
use crate::hub::Hub;
use crate::inbound::{Origin, Peer};

pub(super) async fn route(
    hub: &Hub,
    peer: &Peer,
    app: Arc<PublishedApp>,
    id: RequestId,
    request: Request<Incoming>,
) -> Response<AuditedBody> {
    let mut entry = AuditEntry::begin(&hub.audit, id, peer.address.ip(), &request);
    entry.set_app(&app.name, &app.spec, request.method(), request.uri().path());
    entry.pending = (!peer.pending.is_admitted()).then(|| peer.pending.clone());
    let origin = Origin::of(peer.address.ip(), request.headers());
    let failed_logins = &hub.anonymous.failed_logins;
    let answer = hub
        .apps
        .serve(app, peer, id, request, !failed_logins.is_throttled(origin), &mut entry)
        .await;
    entry.pending = None;
    let response = match answer {
        Ok(response) => response.map(|body| body.map_or_else(|| whole(""), Body::Streamed)),
        Err(status) => {
            if status.code == StatusCode::UNAUTHORIZED {
                failed_logins.count(origin);
            }
            entry.add_detail(&status);
            let mut response = Response::new(whole(format!("towline: {status}\n")));
            *response.status_mut() = status.code;
            for (name, value) in [
                (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CACHE_CONTROL, "no-store"),
            ] {
                response.headers_mut().insert(name, HeaderValue::from_static(value));
            }
            response
        }
    };
    entry.answered(response.status());
    response.map(|body| AuditedBody { body, entry })
}
