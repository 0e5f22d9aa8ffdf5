//! Switching a caller's connection to the protocol of exec, attach or port-forward.

use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use towline_api::Status;
use towline_api::headers::scrub_response;
use towline_api::link::{METHOD_HEADER, SWITCHED_HEADER};
use towline_api::request::Upgrade;
use towline_tunnel::splice;

use super::admitted::Admitted;
use super::body::RelayBody;
use super::session::Session;
use crate::audit::AuditEntry;
use crate::auth::REVOKED;
use crate::fleet::RetryClass;
use crate::links::{RelayError, RequestBody, read_refusal};

impl Admitted {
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
}
