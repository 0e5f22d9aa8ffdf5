//! A caller's request to a cluster, and its response, streamed over a link.

mod admitted;
mod body;
mod documents;
mod followed;
mod redirect;
mod relayed;
mod resumable;
mod session;
mod upgrade;
mod upstream;

use std::sync::Arc;

use bytes::Bytes;
use http::header::HeaderValue;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use towline_api::headers::{NO_WAIT, scrub_request};
use towline_api::link::{IDENTITY_HEADER, IMPERSONATION_HEADER, REQUEST_ID_HEADER, StreamType};
use towline_api::request::Upgrade;
use towline_api::{Impersonation, Period, RequestId, Status};

use self::admitted::Admitted;
pub(crate) use self::body::RelayBody;
pub(crate) use self::documents::DocumentCache;
use self::resumable::ResumableRequest;
use self::session::{Session, SessionRequest, check_recordable};
use crate::audit::{AuditEntry, AuditLog};
use crate::auth::{Authenticator, ClusterAccess};
use crate::fleet::{BufferBudget, Cluster, Fleet, RetryClass, stream_head, too_many_open};
use crate::in_flight::ActivityGuard;
use crate::inbound::{Bearer, Peer};
use crate::limits;
use crate::links::{CallerBody, ClusterRequest, Forwarder, RelayError, RequestBody, Upload};
use crate::mirror::Mirror;
use crate::recordings::Recordings;

/// Holds a request until its cluster can take it. A hibernated plane is woken here.
pub(crate) trait ClusterGate {
    /// Waits for the cluster. The returned guard, if there is one, is kept until the response ends.
    fn enter(
        &self,
        cluster: &Cluster,
        access: &ClusterAccess,
    ) -> impl Future<Output = Result<Option<ActivityGuard>, Status>> + Send;
}

/// The flags that govern callers' requests.
#[derive(Clone, Copy)]
pub(crate) struct RelayOptions {
    pub(crate) streams_per_caller: u32,
    pub(crate) keepalive: Period,
    pub(crate) watch_max_time: Option<Period>,
    pub(crate) watch_outage: Period,
}

pub(crate) struct Relay {
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) recordings: Arc<Recordings>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) forwarder: Arc<Forwarder>,
    pub(crate) budget: BufferBudget,
    pub(crate) documents: Arc<DocumentCache>,
    pub(crate) options: RelayOptions,
}

impl Relay {
    /// Relays one request. `id_header` is `id`, already encoded as a header value.
    pub(crate) async fn serve(
        &self,
        gate: &impl ClusterGate,
        peer: &Peer,
        id: RequestId,
        id_header: &HeaderValue,
        mut request: Request<CallerBody>,
        entry: &mut AuditEntry,
    ) -> Result<Response<RelayBody>, RelayError> {
        let mut seen = Some(self.mirror.generation());
        let admitted = loop {
            match self.admit(gate, peer, id, &request, entry).await {
                Ok(admitted) => break admitted,
                Err(refusal) => Box::pin(self.mirror.recheck_refusal(refusal, seen.take())).await?,
            }
        };
        let target = Impersonation::from_request(request.headers()).map_err(Status::bad_request)?;
        let upgrade = Upgrade::from_headers(request.headers())
            .map(|protocol| (protocol, hyper::upgrade::on(&mut request)));
        let (parts, mut body) = request.into_parts();
        let options = match entry.needs_body() {
            true => Box::pin(read_options(&parts.headers, &mut body, entry)).await?,
            false => None,
        };

        let mut headers = parts.headers;
        scrub_request(&mut headers);
        peer.add_forwarded_for(&mut headers);
        headers.insert(IDENTITY_HEADER, admitted.access.identity.clone());
        headers.insert(REQUEST_ID_HEADER, id_header.clone());
        headers.extend(target.as_ref().map(|target| (IMPERSONATION_HEADER, target.to_header())));
        let mut head = stream_head(StreamType::Kubernetes, admitted.path.clone(), headers);
        *head.method_mut() = parts.method;

        let retry_class =
            if head.method().is_safe() { RetryClass::Read } else { RetryClass::Write };
        let request_body = match (upgrade, body.is_end_stream() && options.is_none()) {
            (Some(_), false) => {
                return Err(Status::bad_request("a request to upgrade cannot have a body").into());
            }
            (Some((protocol, socket)), true) => {
                let upgrading = async {
                    let session = match SessionRequest::of(&admitted.path) {
                        Some(request) => {
                            let Admitted { cluster_request, access, .. } = &admitted;
                            let acting_as = target.as_ref().map(|target| target.user.as_str());
                            let headers = head.headers_mut();
                            Some(
                                Session::prepare(
                                    request,
                                    &self.recordings,
                                    cluster_request,
                                    access,
                                    headers,
                                    acting_as,
                                    entry,
                                )
                                .await?,
                            )
                        }
                        None => None,
                    };
                    admitted.upgrade(head, protocol, socket, session, entry).await
                };
                return Box::pin(upgrading).await;
            }
            (None, false) => {
                let reservation = admitted.cluster_request.cluster.reservation(&self.budget);
                RequestBody::Body(match options {
                    Some(options) => Upload::of_whole(&options, body, reservation),
                    None => Upload::new(body, reservation),
                })
            }
            (None, true) => match ResumableRequest::of(&mut head) {
                Some(resumable) => {
                    return Box::pin(resumable.start(self, admitted, head.into_parts().0.headers))
                        .await;
                }
                None => RequestBody::Nothing,
            },
        };
        let cluster = &admitted.cluster_request.cluster;
        let document = self.documents.prepare(cluster.record.id, &mut head);
        let (response, handle) = admitted.send(head, request_body, retry_class).await?;
        let Some(document) = document else {
            return admitted.into_response(response, handle, None);
        };
        let (mut head, receiver) = response.into_parts();
        if let Some(body) = document.confirmed(&mut head) {
            self.forwarder.metrics.documents_kept.inc();
            return Ok(admitted.head_for_caller(head)?.map(|()| RelayBody::Whole(body)));
        }
        let copy = document.copy(&head, cluster.reservation(&self.budget));
        self.forwarder.metrics.documents_fetched.inc_by(copy.is_some().into());
        admitted.into_response(Response::from_parts(head, receiver), handle, copy)
    }

    async fn admit(
        &self,
        gate: &impl ClusterGate,
        peer: &Peer,
        id: RequestId,
        request: &Request<CallerBody>,
        entry: &mut AuditEntry,
    ) -> Result<Admitted, Status> {
        let bearer = Bearer::of(request.headers())?;
        bearer.cluster().iter().for_each(|name| entry.set_cluster(name));
        let digest = |token: &[u8]| peer.id_token.lock().of(token);
        let (caller, permissions) =
            self.auth.authenticate(bearer.credential(), digest, entry).await?;
        if request.method() == Method::CONNECT {
            return Err(Status::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "towline does not forward CONNECT",
            ));
        }
        let (name, path) = bearer.address(request.uri())?;
        let (cluster, access) =
            self.auth.cluster_access(&caller, name, self.fleet.by_name(name))?;
        if access.requires_recording {
            check_recordable(
                request.method(),
                &path,
                Upgrade::from_headers(request.headers()).is_some(),
            )?;
        }
        self.audit.check_capacity()?;
        let limit = self.options.streams_per_caller;
        let _counted = [
            caller
                .streams
                .try_enter(limit)
                .ok_or_else(|| too_many_open(&permissions.identity.user, limit))?,
            peer.streams.enter(),
            self.forwarder.metrics.open_requests.enter(),
        ];
        let may_wait = !request.headers().contains_key(NO_WAIT);
        let _activity = if may_wait { gate.enter(&cluster, &access).await? } else { None };
        Ok(Admitted {
            _activity,
            cluster_request: ClusterRequest {
                forwarder: self.forwarder.clone(),
                cluster,
                id,
                may_wait,
            },
            caller,
            access,
            path,
            _counted,
        })
    }
}

/// Reads the short body that says whether a deletion is a dry run. Returns `None` if no bytes were read.
async fn read_options(
    headers: &HeaderMap,
    body: &mut CallerBody,
    entry: &mut AuditEntry,
) -> Result<Option<Bytes>, Status> {
    if body.size_hint().exact().is_none_or(|length| length > limits::BODY_BYTES as u64)
        && !body.is_end_stream()
    {
        entry.read_body(headers, None);
        return Ok(None);
    }
    let whole = tokio::time::timeout(limits::BODY_TIME, body.collect()).await;
    let whole = whole.map_err(Status::bad_request)?.map_err(Status::bad_request)?.to_bytes();
    entry.read_body(headers, Some(&whole));
    Ok(Some(whole).filter(|whole| !whole.is_empty()))
}
