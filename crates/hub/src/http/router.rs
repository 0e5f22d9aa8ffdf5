//! Routing each request to the part of the hub that answers it.

use std::sync::Arc;
use std::time::Instant;

use http::header::{self, HeaderValue};
use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Incoming;
use towline_api::link::{CONNECT_PATH, REQUEST_ID_HEADER};
use towline_api::v1::{PREFIX, RequiredAccess, Role};
use towline_api::{RequestId, Status, link::path_test, printable};

use super::api::{authorise, serve_api};
use super::monitor::{readiness, scrape};
use super::response::{AuditedBody, Body, whole};
use super::{anonymous, apps, connect, page};
use crate::audit::AuditEntry;
use crate::auth::ClusterAccess;
use crate::controllers::planes::PlaneController;
use crate::fleet::Cluster;
use crate::hub::Hub;
use crate::in_flight::ActivityGuard;
use crate::inbound::{Bearer, Origin, Peer, split_path};
use crate::links::{CallerBody, RelayError};
use crate::relay::ClusterGate;

impl ClusterGate for PlaneController {
    fn enter(
        &self,
        cluster: &Cluster,
        access: &ClusterAccess,
    ) -> impl Future<Output = Result<Option<ActivityGuard>, Status>> + Send {
        self.wake_for_request(cluster, access)
    }
}

async fn route_to_hub(
    hub: &Arc<Hub>,
    peer: &Peer,
    request: Request<Incoming>,
    entry: &mut AuditEntry,
) -> Result<Response<Body>, Status> {
    match request.uri().path() {
        "/towline/readyz" => readiness(hub).map(|response| response.map(whole)),
        "/towline/metrics" => {
            authorise(hub, request.headers(), RequiredAccess::Role(Role::Viewer), entry)
                .await
                .map(|_| scrape(hub).map(whole))
        }
        CONNECT_PATH => {
            connect::accept(hub, peer, request).await.map(|head| head.map(|()| whole("")))
        }
        path if path.starts_with(PREFIX) => {
            serve_api(hub, request, entry).await.map(|response| response.map(whole))
        }
        path_test::PATH => {
            anonymous::path_test(hub, peer, request.uri().query().unwrap_or_default())
        }
        path => match path.strip_prefix(anonymous::DOWNLOADS) {
            Some(name) => anonymous::download(hub, peer, name).await,
            None => page::serve(hub, request, entry).await.map(|response| response.map(whole)),
        },
    }
}

/// Checks a throttled caller's credential against memory alone, without asking the database for new tokens.
async fn refusal_from_memory(
    hub: &Hub,
    headers: &HeaderMap,
    entry: &mut AuditEntry,
) -> Option<Status> {
    let bearer = Bearer::of(headers).ok()?;
    hub.auth.authenticate(bearer.credential(), towline_pki::digest, entry).await.err()
}

pub(crate) async fn route(
    hub: &Arc<Hub>,
    peer: &Peer,
    request: Request<Incoming>,
) -> Response<AuditedBody> {
    let id = RequestId::from(fastrand::u64(..).to_be_bytes());
    if let Some(app) = hub.apps.directory.for_request(&request) {
        return Box::pin(apps::route(hub, peer, app, id, request)).await;
    }
    let began = Instant::now();
    let method = request.method().clone();
    let uri = request.uri().clone();
    let mut id_header = HeaderValue::from_bytes(&id.digits()).expect("they are hexadecimal");
    // A request id is never sent twice, so it must not push other headers out of HTTP/2's compression table.
    id_header.set_sensitive(true);

    let is_for_hub = uri.path() == "/towline"
        || uri.path().starts_with(page::HOME)
        || page::is_browser_at_root(&request);
    // Health checks, scrapes and agents' links are not callers' actions, so they are not audited.
    let mut entry = match is_for_hub
        && !uri.path().starts_with(PREFIX)
        && !page::is_audited(&method, uri.path())
    {
        true => AuditEntry::default(),
        false => AuditEntry::begin(&hub.audit, id, peer.address.ip(), &request),
    };
    entry.pending = (!peer.pending.is_admitted()).then(|| peer.pending.clone());
    let origin = Origin::of(peer.address.ip(), request.headers());
    let is_throttled = hub.anonymous.failed_logins.is_throttled(origin);
    let early = match is_throttled {
        true => Box::pin(refusal_from_memory(hub, request.headers(), &mut entry)).await,
        false => None,
    };
    let mut answer = match (early, is_for_hub) {
        (Some(status), _) => Err(status.into()),
        (_, true) => {
            Box::pin(route_to_hub(hub, peer, request, &mut entry)).await.map_err(RelayError::from)
        }
        (_, false) => {
            let (head, body) = request.into_parts();
            let body = CallerBody::new(body, &head);
            let request = Request::from_parts(head, body);
            let relayed = hub.relay.serve(&*hub.planes, peer, id, &id_header, request, &mut entry);
            relayed.await.map(|response| response.map(Body::Relayed))
        }
    };
    entry.pending = None;
    match &mut answer {
        Err(RelayError { status, .. })
            if status.code == StatusCode::UNAUTHORIZED && is_throttled =>
        {
            let message = format!("too many logins have failed from this address; {status}");
            *status = Status::new(StatusCode::TOO_MANY_REQUESTS, message);
        }
        Err(RelayError { status, .. }) if status.code == StatusCode::UNAUTHORIZED => {
            hub.anonymous.failed_logins.count(origin);
        }
        _ => {}
    }
    // Only the path is logged: a query can hold a command, with its secrets.
    let path = || printable(uri.path(), 300);
    let from = peer.address;
    let mut response = match answer {
        Ok(response) => {
            let status = response.status().as_u16();
            let millis = || began.elapsed().as_secs_f64() * 1000.0;
            tracing::debug!(request = %id, %method, path = path(), %from, status, millis = millis(), "answered");
            response
        }
        Err(RelayError { status, fault }) => {
            let code = status.code.as_u16();
            if status.code.is_server_error() && !is_for_hub {
                tracing::warn!(request = %id, %method, path = path(), %from, status = code, fault = fault.name(), "{status}");
            } else {
                tracing::debug!(request = %id, %method, path = path(), %from, status = code, fault = fault.name(), "{status}");
            }
            if !is_for_hub {
                hub.metrics.failed(fault);
            }
            entry.set_detail(&status);
            let mut response = status.to_response_for(split_path(uri.path()).1).map(whole);
            if status.code == StatusCode::UNAUTHORIZED {
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            response
        }
    };
    if !is_for_hub {
        hub.metrics.answered(response.status(), began.elapsed());
    }
    // Whatever a cluster sends, a browser must not run it as part of the hub's origin.
    let headers = response.headers_mut();
    if !is_for_hub || !headers.contains_key(header::CONTENT_SECURITY_POLICY) {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(REQUEST_ID_HEADER, id_header);
    entry.answered(response.status());
    response.map(|body| AuditedBody { body, entry })
}
