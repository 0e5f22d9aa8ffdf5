//! A cluster as the upstream of a watch or a followed log, which is requested again after each break.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, header};
use http_body::{Body, Frame};
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::WaitForCancellationFutureOwned;
use towline_api::link::StreamType;
use towline_api::{LinkId, Status};
use towline_kube::follow::{BreakCause, Upstream, UpstreamError, UpstreamRequest};
use towline_tunnel::{Reservation, StreamError, StreamReceiver};

use super::admitted::Admitted;
use crate::fleet::{BufferBudget, RetryClass, evacuated, stream_head};
use crate::limits;
use crate::links::StreamHandle;
use crate::metrics::Fault;

pub(super) struct ClusterUpstream {
    admitted: Arc<Admitted>,
    headers: HeaderMap,
    reservation: Reservation,
    /// The link of the last request.
    link: Option<LinkId>,
    /// Which party caused the last failure.
    pub(super) fault: Fault,
}

impl ClusterUpstream {
    pub(super) fn new(admitted: Arc<Admitted>, headers: &HeaderMap, budget: &BufferBudget) -> Self {
        // A received header value is a slice of its connection's buffer, and would keep that whole buffer
        // alive.
        let own = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            Some((name.clone(), http::HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let reservation = admitted.cluster_request.cluster.reservation(budget);
        Self {
            admitted,
            headers: headers.iter().filter_map(own).collect(),
            reservation,
            link: None,
            fault: Fault::Link,
        }
    }
}

/// A response's body, which fails when the response should continue over another link.
pub(super) struct UpstreamBody {
    pub(super) receiver: StreamReceiver,
    pub(super) handle: StreamHandle,
    leaving: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        if self.leaving.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(evacuated())));
        }
        self.receiver.poll_chunk(cx).map_ok(Frame::data)
    }
}

impl Upstream for ClusterUpstream {
    type Body = UpstreamBody;

    async fn get(
        &mut self,
        request: UpstreamRequest,
        since: Instant,
        max_wait: Duration,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        let Admitted { cluster_request, caller, .. } = &*self.admitted;
        let final_error =
            |status| UpstreamError { cause: BreakCause::Network, status, is_final: true };
        if let Err(expired) = caller.check_expiry(Timestamp::now() - limits::PAST_EXPIRY) {
            self.fault = Fault::Caller;
            return Err(final_error(expired));
        }
        let route = match cluster_request.cluster.route() {
            Some(route) => route,
            None => {
                self.fault = Fault::Link;
                cluster_request
                    .wait_for_route(since, max_wait)
                    .await
                    .map_err(|refusal| final_error(refusal.status))?
            }
        };
        // A new link implies a time with no link, during which the cluster may have changed. So this counts
        // as a break.
        if self.link.replace(route.link()).is_some_and(|earlier| earlier != route.link()) {
            return Err(UpstreamError {
                is_final: false,
                ..final_error(cluster_request.cluster.unavailable_error())
            });
        }
        let path = request.path.parse().map_err(|error| final_error(Status::bad_request(error)))?;
        let mut headers = self.headers.clone();
        if let Some(accept) = request.accept {
            headers.insert(header::ACCEPT, accept);
        }
        match cluster_request
            .try_once(
                route,
                stream_head(StreamType::Kubernetes, path, headers),
                RetryClass::Followed,
            )
            .await
        {
            Ok((response, handle)) => {
                self.fault = Fault::Cluster;
                Ok(response.map(|receiver| UpstreamBody {
                    receiver,
                    leaving: Box::pin(handle.permit.leaving()),
                    handle,
                }))
            }
            Err(failure) => {
                self.fault = failure.refusal.fault;
                let cause = if self.fault == Fault::Cluster {
                    BreakCause::Server
                } else {
                    BreakCause::Network
                };
                Err(UpstreamError {
                    cause,
                    status: failure.refusal.status,
                    is_final: failure.outage >= max_wait,
                })
            }
        }
    }

    fn cause(error: &StreamError) -> BreakCause {
        if *error == StreamError::Reset { BreakCause::Server } else { BreakCause::Network }
    }

    fn reserve_buffer(&mut self, bytes: usize) -> bool {
        self.reservation.resize(bytes)
    }

    fn on_resumed(&mut self, outage: Duration) {
        let cluster_request = &self.admitted.cluster_request;
        cluster_request.forwarder.metrics.stream_resumes.inc();
        tracing::debug!(request = %cluster_request.id, "resumed after {} ms", outage.as_millis());
    }

    fn on_abandoned(&mut self, why: &str) {
        self.admitted.cluster_request.forwarder.metrics.streams_given_up.inc();
        self.admitted.report_cut(self.fault, &why);
    }
}
