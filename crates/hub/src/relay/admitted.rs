//! An admitted request: sending it, and preparing its response's head for the caller.

use std::sync::Arc;

use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts;
use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode};
use towline_api::headers::{scrub_response, warning};
use towline_api::{Status, printable};
use towline_tunnel::StreamReceiver;

use super::redirect;
use crate::auth::{Caller, ClusterAccess, REVOKED};
use crate::fleet::RetryClass;
use crate::in_flight::{ActivityGuard, InFlightGuard};
use crate::links::{ClusterRequest, RelayError, RequestBody, StreamHandle};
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
