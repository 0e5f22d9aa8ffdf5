//! An admitted request: sending it, splicing its upgrade, and preparing its response for the caller.

use std::sync::Arc;

use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts;
use http::uri::PathAndQuery;
use http::{Method, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use towline_api::headers::{scrub_response, warning};
use towline_api::link::{METHOD_HEADER, SWITCHED_HEADER};
use towline_api::request::Upgrade;
use towline_api::{Status, printable};
use towline_tunnel::{StreamReceiver, splice};

use super::body::RelayBody;
use super::documents::DocumentCopy;
use super::redirect;
use super::relayed::Relayed;
use super::session::Session;
use crate::audit::AuditEntry;
use crate::auth::{Caller, ClusterAccess, REVOKED};
use crate::fleet::RetryClass;
use crate::in_flight::{ActivityGuard, InFlightGuard};
use crate::links::{ClusterRequest, RelayError, RequestBody, StreamHandle, read_refusal};
use crate::metrics::Fault;

const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// A request that has been authorised. It counts against its caller's limit until it is dropped.
pub(super) struct Admitted {
    pub(super) cluster_request: ClusterRequest,
    pub(super) caller: Arc<Caller>,
    pub(super) access: Arc<ClusterAccess>,
    pub(super) path: PathAndQuery,
    pub(super) _counted: [InFlightGuard; 3],
    pub(super) _activity: Option<ActivityGuard>,
}

impl Admitted {
    /// Sends the request. A request that waits for its cluster is not sent if its caller has lost access
    /// meanwhile.
    pub(super) async fn send(
        &self,
        head: Request<()>,
        request_body: RequestBody,
        retry_class: RetryClass,
    ) -> Result<(Response<StreamReceiver>, StreamHandle), RelayError> {
        self.cluster_request.send(head, request_body, retry_class, &self.access.ended).await
    }

    /// Relays an upgrade. An upgrade counts as a write whatever its method, since a GET that upgrades runs a
    /// command.
    pub(super) async fn upgrade(
        self,
        mut head: Request<()>,
        protocol: Upgrade,
        socket: OnUpgrade,
        session: Option<Session>,
        entry: &mut AuditEntry,
    ) -> Result<Response<RelayBody>, RelayError> {
        let method = HeaderValue::from_str(head.method().as_str()).map_err(Status::bad_request)?;
        let is_get = head.method() == Method::GET;
        head.headers_mut().insert(METHOD_HEADER, method);
        head.headers_mut().remove(header::CONTENT_LENGTH);
        let sent = self.send(head, RequestBody::Upgrade(protocol), RetryClass::Write).await;
        let (response, mut handle) = match sent {
            // Only after a 502 may the command have run.
            Err(error) if error.status.code != StatusCode::BAD_GATEWAY => {
                session.into_iter().for_each(Session::refused);
                return Err(error);
            }
            sent => sent?,
        };
        let has_switched =
            response.status() == StatusCode::OK && response.headers().contains_key(SWITCHED_HEADER);
        let Some(sender) = handle.sender.take().filter(|_| has_switched).map(|it| *it) else {
            session.into_iter().for_each(Session::refused);
            // RBAC has refused a `get`. kubectl then tries again with a `create`, which may be allowed.
            if is_get && response.status() == StatusCode::FORBIDDEN {
                entry.set_verb("get");
                entry.set_detail("the cluster refused a WebSocket; kubectl then tries SPDY");
            }
            // kubectl shows no warning of a refused upgrade, so the advice goes in the message.
            if let Some(how) =
                self.access.how_to_ask().filter(|_| response.status() == StatusCode::FORBIDDEN)
            {
                let refusal = Status::from_response(
                    response.status(),
                    &read_refusal(response.into_body()).await,
                );
                return Err(Status::forbidden(format!("{refusal}; {how}")).into());
            }
            return self.into_response(response, handle, None);
        };

        let (parts, receiver) = response.into_parts();
        let mut switching = Response::new(RelayBody::Whole(Default::default()));
        *switching.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *switching.headers_mut() = parts.headers;
        scrub_response(switching.headers_mut());
        protocol.add_to(switching.headers_mut());
        let shutdown = self.cluster_request.forwarder.shutdown.clone();
        let work = shutdown.drain.guard();
        if session.as_ref().is_some_and(Session::is_recorded) {
            entry.add_detail("recorded");
        }
        let mut entry = entry.split();
        let session =
            session.map(|session| (session, Session::decoder(protocol, switching.headers())));
        shutdown.spawn(async move {
            match (socket.await.map(TokioIo::new), session) {
                (Ok(socket), Some((session, decoder))) => {
                    session
                        .carry(socket, decoder, (receiver, sender), &self.access, &mut entry)
                        .await;
                }
                (Ok(socket), None) => {
                    if self
                        .access
                        .ended
                        .run_until_cancelled(splice(socket, receiver, sender))
                        .await
                        .is_none()
                    {
                        entry.cut(REVOKED);
                    }
                }
                (Err(_), _) => {}
            }
            drop((entry, self, handle, work));
        });
        Ok(switching)
    }

    pub(super) fn into_response(
        self,
        response: Response<StreamReceiver>,
        handle: StreamHandle,
        copy: Option<Box<DocumentCopy>>,
    ) -> Result<Response<RelayBody>, RelayError> {
        let (head, receiver) = response.into_parts();
        Ok(self
            .head_for_caller(head)?
            .map(|()| RelayBody::Relayed(Relayed::new(receiver, self, handle, copy))))
    }

    pub(super) fn head_for_caller(
        &self,
        Parts { status, mut headers, .. }: Parts,
    ) -> Result<Response<()>, RelayError> {
        if self.access.ended.is_cancelled() {
            return Err(Status::unauthorized(REVOKED).into());
        }
        scrub_response(&mut headers);
        if status == StatusCode::FORBIDDEN {
            headers.extend(
                self.access
                    .forbidden_warning()
                    .and_then(|text| Some((header::WARNING, warning(&text)?))),
            );
        }
        if let Some(location) = headers.remove(header::LOCATION) {
            let name = self.cluster_request.cluster.record.name.as_str();
            let confined = location
                .to_str()
                .ok()
                .and_then(|to| redirect::confine(name, self.path.path(), to)?.parse().ok());
            if confined.is_none() && status.is_redirection() {
                let to = printable(&String::from_utf8_lossy(location.as_bytes()), 200);
                let status = Status::bad_gateway(format!(
                    "cluster \"{name}\" redirected to {to}, outside its own paths, where your token must not follow"
                ));
                return Err(RelayError { status, fault: Fault::Cluster });
            }
            headers.extend(confined.map(|to| (header::LOCATION, to)));
        }
        if !headers.contains_key(header::CONTENT_LENGTH) {
            headers.insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
        }
        if status.is_server_error() {
            self.cluster_request.forwarder.metrics.failed(Fault::Cluster);
        }
        let mut response = Response::new(());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }

    /// Counts and logs a response that broke off after it had begun.
    pub(super) fn report_cut(&self, fault: Fault, cause: &impl std::fmt::Display) {
        let ClusterRequest { forwarder, cluster, id, .. } = &self.cluster_request;
        forwarder.metrics.failed(fault);
        let cluster = cluster.record.name.as_str();
        let user = &self.access.permissions.identity.user;
        tracing::warn!(request = %id, cluster, %user, fault = fault.name(), "a response ended early: {}", printable(&cause.to_string(), 300));
    }
}
