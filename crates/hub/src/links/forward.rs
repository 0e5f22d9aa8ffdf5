//! Sending a request to its cluster: choosing the link, and deciding whether to retry.

use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use towline_api::link::{Delivery, OUTAGE_HEADER, StreamType};
use towline_api::{Period, RequestId, Status, printable};
use towline_runtime::Backoff;
use towline_tunnel::{StreamError, StreamReceiver, StreamSender};

use super::failure::{AttemptError, RelayError};
use super::upload::Upload;
use crate::auth::REVOKED;
use crate::fleet::{Cluster, LinkRoute, Payload, RetryClass, StreamPermit, stream_head};
use crate::limits;
use crate::metrics::{Fault, Metrics};
use crate::mirror::Mirror;
use crate::replicas::Replicas;
use crate::shutdown::Shutdown;

/// A read that has broken off this often while its cluster was connected is likely to do so again, and is
/// given up.
const MAX_BROKEN_READS: u32 = 5;

/// Sends requests to clusters, over a link of this replica or by way of another replica.
pub(crate) struct Forwarder {
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) shutdown: Shutdown,
    /// The longest outage that a new request waits out.
    pub(crate) request_wait: Period,
}

impl Forwarder {
    /// Begins a request of the hub's own.
    pub(crate) fn request_to(self: &Arc<Self>, cluster: &Arc<Cluster>) -> ClusterRequest {
        ClusterRequest {
            forwarder: self.clone(),
            cluster: cluster.clone(),
            id: towline_pki::random(),
            may_wait: true,
        }
    }
}

/// A request for one cluster.
pub(crate) struct ClusterRequest {
    pub(crate) forwarder: Arc<Forwarder>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) id: RequestId,
    /// Whether the request waits out an outage of its cluster.
    pub(crate) may_wait: bool,
}

/// The resources that an answered request holds on its link.
pub(crate) struct StreamHandle {
    pub(crate) permit: StreamPermit,
    /// The sending half of an upgraded stream.
    pub(crate) sender: Option<Box<StreamSender>>,
    _upload: Option<AbortOnDropHandle<Result<(), StreamError>>>,
}

impl StreamHandle {
    /// Resolves when the request should move to another link.
    pub(crate) async fn leaving(&self) {
        self.permit.leaving().await;
    }
}

pub(crate) enum RequestBody {
    Nothing,
    Body(Upload),
    Upgrade(towline_api::request::Upgrade),
}

impl ClusterRequest {
    /// Returns the longest outage that the request waits out before its answer.
    pub(crate) fn max_wait(&self) -> Duration {
        if self.may_wait { self.forwarder.request_wait.duration() } else { Duration::ZERO }
    }

    /// Sends the request until it is answered, waiting out an outage of up to `--request-wait`. A write is
    /// retried only if it is certain not to have reached the API server.
    pub(crate) async fn send(
        &self,
        head: Request<()>,
        request_body: RequestBody,
        retry_class: RetryClass,
        revoked: &CancellationToken,
    ) -> Result<(Response<StreamReceiver>, StreamHandle), RelayError> {
        let max_wait = self.max_wait();
        let mut outage: Option<(Instant, Backoff)> = None;
        let mut broken = 0;
        let begin = || {
            (Instant::now(), Backoff::new(Duration::from_millis(20), Duration::from_millis(500)))
        };
        loop {
            let route = match self.cluster.route() {
                Some(route) => route,
                None => {
                    Box::pin(self.wait_for_route(outage.get_or_insert_with(begin).0, max_wait))
                        .await?
                }
            };
            if outage.is_some() && revoked.is_cancelled() {
                return Err(Status::unauthorized(REVOKED).into());
            }
            let failure = match self.attempt(route, head.clone(), &request_body, retry_class).await
            {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            broken += u32::from(failure.may_have_arrived);
            let (since, backoff) = outage.get_or_insert_with(begin);
            let is_safe = match &request_body {
                RequestBody::Body(upload) if upload.has_broken_off() => {
                    return Err(Status::bad_request("the request's body broke off").into());
                }
                RequestBody::Body(upload) if !upload.can_repeat() => false,
                _ => retry_class != RetryClass::Write || !failure.may_have_arrived,
            };
            if !is_safe
                || broken == MAX_BROKEN_READS
                || since.elapsed().max(failure.outage) >= max_wait
            {
                return Err(failure.refusal);
            }
            tracing::debug!(request = %self.id, "{}; trying again", failure.refusal.status);
            self.forwarder.metrics.retries.inc();
            Box::pin(backoff.wait()).await;
        }
    }

    pub(crate) async fn wait_for_route(
        &self,
        since: Instant,
        max_wait: Duration,
    ) -> Result<LinkRoute, RelayError> {
        // The cluster's agent may have connected to another replica a moment ago.
        if self.forwarder.replicas.is_some() && !self.cluster.is_connected() {
            self.forwarder.mirror.try_sync().await;
        }
        self.cluster
            .wait_for_route(since, max_wait)
            .await
            .map_err(|status| RelayError { status, fault: Fault::Link })
    }

    pub(crate) async fn try_once(
        &self,
        route: LinkRoute,
        head: Request<()>,
        retry_class: RetryClass,
    ) -> Result<(Response<StreamReceiver>, StreamHandle), AttemptError> {
        self.attempt(route, head, &RequestBody::Nothing, retry_class).await
    }

    /// Opens a stream that carries bytes both ways. Every replica passes it on as it would an upgrade.
    pub(crate) async fn connect(
        &self,
        route: LinkRoute,
        kind: StreamType,
        path: PathAndQuery,
    ) -> Result<(StreamReceiver, StreamSender, StreamHandle), Status> {
        let head = stream_head(kind, path, http::HeaderMap::new());
        let request_body = RequestBody::Upgrade(towline_api::request::Upgrade::WebSocket);
        let (response, mut handle) = self
            .attempt(route, head, &request_body, RetryClass::Followed)
            .await
            .map_err(|failure| failure.refusal.status)?;
        let (head, receiver) = response.into_parts();
        if let Some(sender) = handle.sender.take().filter(|_| head.status.is_success()) {
            return Ok((receiver, *sender, handle));
        }
        Err(Status::from_response(head.status, &read_refusal(receiver).await))
    }

    async fn attempt(
        &self,
        route: LinkRoute,
        mut head: Request<()>,
        request_body: &RequestBody,
        retry_class: RetryClass,
    ) -> Result<(Response<StreamReceiver>, StreamHandle), AttemptError> {
        let permit = match &route {
            LinkRoute::Local(link) => {
                link.connection.reserve_stream().ok_or_else(|| AttemptError {
                    refusal: self.cluster.too_many_requests().into(),
                    may_have_arrived: false,
                    outage: Duration::MAX,
                })?
            }
            LinkRoute::Remote(lease) => {
                let Some(replicas) = &self.forwarder.replicas else {
                    return Err(self.not_sent(Fault::Hub, "this hub is no replica"));
                };
                let permit = Box::pin(replicas.reserve_stream(lease, &mut head, retry_class)).await;
                permit.map_err(|cause| self.not_sent(Fault::Hub, &cause.to_string()))?
            }
        };
        let payload = match request_body {
            RequestBody::Nothing => Payload::Nothing,
            RequestBody::Body(_) => Payload::Body,
            RequestBody::Upgrade(protocol) => Payload::Upgrade(*protocol),
        };
        let (pending, mut sender) = permit
            .open(head, payload)
            .map_err(|error| self.not_sent(Fault::Link, &error.to_string()))?;
        // The upload has its own task, since the response may begin or flow before the upload is over.
        let _upload = match request_body {
            RequestBody::Body(upload) => sender.take().map(|sender| {
                AbortOnDropHandle::new(tokio::spawn(sender.send_body(upload.reader())))
            }),
            _ => None,
        };
        let response = permit.answer(pending, retry_class).await.map_err(|error| match error {
            StreamError::Refused => self.not_sent(Fault::Link, &error.to_string()),
            _ => self.unanswered(retry_class, &error.to_string()),
        })?;
        if let Some(delivery) = Delivery::of(response.headers()) {
            if matches!(delivery, Delivery::NotSent | Delivery::Unknown) {
                self.cluster.record_failure(route.link());
            }
            return Err(Box::pin(self.undelivered(delivery, response, retry_class)).await);
        }
        if let RequestBody::Body(upload) = request_body {
            upload.stop_keeping();
        }
        Ok((response, StreamHandle { permit, sender: sender.map(Box::new), _upload }))
    }

    fn not_sent(&self, fault: Fault, cause: &str) -> AttemptError {
        let name = &self.cluster.record.name;
        let cause = printable(cause, 300);
        let status =
            Status::unavailable(format!("the request was not sent to cluster \"{name}\": {cause}"));
        AttemptError {
            refusal: RelayError { status, fault },
            may_have_arrived: false,
            outage: Duration::ZERO,
        }
    }

    fn unanswered(&self, retry_class: RetryClass, cause: &str) -> AttemptError {
        let outcome = if retry_class == RetryClass::Write {
            ", so the request's outcome is unknown"
        } else {
            ""
        };
        let name = &self.cluster.record.name;
        let cause = printable(cause, 300);
        let status =
            Status::bad_gateway(format!("cluster \"{name}\" did not answer{outcome}: {cause}"));
        AttemptError {
            refusal: RelayError { status, fault: Fault::Link },
            may_have_arrived: true,
            outage: Duration::ZERO,
        }
    }

    /// Converts a delivery failure that the agent, or the replica that holds its link, has reported.
    async fn undelivered(
        &self,
        delivery: Delivery,
        response: Response<StreamReceiver>,
        retry_class: RetryClass,
    ) -> AttemptError {
        let (head, body) = response.into_parts();
        let status = Status::from_response(StatusCode::BAD_GATEWAY, &read_refusal(body).await);
        let outage = head
            .headers
            .get(OUTAGE_HEADER)
            .and_then(|lasted| lasted.to_str().ok()?.parse::<Period>().ok());
        match delivery {
            Delivery::NotForwarded => self.not_sent(Fault::Link, &status.message),
            Delivery::LostOnLink => self.unanswered(retry_class, &status.message),
            Delivery::NotSent | Delivery::Unknown => AttemptError {
                refusal: RelayError { status, fault: Fault::Cluster },
                may_have_arrived: delivery == Delivery::Unknown,
                outage: outage.map_or(Duration::ZERO, Period::duration),
            },
        }
    }
}

pub(crate) async fn read_refusal(body: StreamReceiver) -> bytes::Bytes {
    let all =
        tokio::time::timeout(limits::BODY_TIME, Limited::new(body, limits::BODY_BYTES).collect())
            .await;
    all.ok().and_then(Result::ok).map(|all| all.to_bytes()).unwrap_or_default()
}
