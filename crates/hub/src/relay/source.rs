//! A cluster, as the place that a watch or a followed log is fetched from again and again.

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
use towline_kube::follow::{Ask, Cause, Miss, Upstream};
use towline_tunnel::{Hold, Inbox, StreamError};

use super::Admitted;
use super::passage::Tail;
use crate::carrier::{Nature, left_behind, stream_head};
use crate::limits;
use crate::metrics::Fault;

pub(super) struct Source {
    admitted: Arc<Admitted>,
    headers: HeaderMap,
    hold: Hold,
    /// The link that was last asked.
    link: Option<LinkId>,
    /// Whose doing the last failure was.
    pub(super) fault: Fault,
}

impl Source {
    pub(super) fn new(admitted: Arc<Admitted>, headers: &HeaderMap) -> Self {
        // A received value is a slice of its connection's buffer, and would keep all of that alive.
        let own = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            Some((name.clone(), http::HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let hold = admitted.passage.cluster.hold(&admitted.passage.hub);
        Self {
            admitted,
            headers: headers.iter().filter_map(own).collect(),
            hold,
            link: None,
            fault: Fault::Link,
        }
    }
}

/// A response's body, which fails when it should go on over another link.
pub(super) struct Leg {
    pub(super) inbox: Inbox,
    pub(super) tail: Tail,
    leaving: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Body for Leg {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        if self.leaving.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(left_behind())));
        }
        self.inbox.poll_chunk(cx).map_ok(Frame::data)
    }
}

impl Upstream for Source {
    type Body = Leg;

    async fn get(
        &mut self,
        ask: Ask,
        since: Instant,
        patience: Duration,
    ) -> Result<Response<Leg>, Miss> {
        let Admitted { passage, caller, .. } = &*self.admitted;
        let for_good = |status| Miss { cause: Cause::Path, status, is_final: true };
        if let Err(expired) = caller.check_expiry(Timestamp::now() - limits::PAST_EXPIRY) {
            self.fault = Fault::Caller;
            return Err(for_good(expired));
        }
        let route = match passage.cluster.route() {
            Some(route) => route,
            None => {
                self.fault = Fault::Link;
                passage
                    .wait_for_route(since, patience)
                    .await
                    .map_err(|refusal| for_good(refusal.status))?
            }
        };
        // Between two links there was a time with none, in which the cluster may have been changing.
        if self.link.replace(route.link()).is_some_and(|earlier| earlier != route.link()) {
            return Err(Miss { is_final: false, ..for_good(passage.cluster.absence()) });
        }
        let path = ask.path.parse().map_err(|error| for_good(Status::bad_request(error)))?;
        let mut headers = self.headers.clone();
        if let Some(accept) = ask.accept {
            headers.insert(header::ACCEPT, accept);
        }
        match passage
            .try_once(route, stream_head(StreamType::Kubernetes, path, headers), Nature::Followed)
            .await
        {
            Ok((response, tail)) => {
                self.fault = Fault::Cluster;
                Ok(response.map(|inbox| Leg {
                    inbox,
                    leaving: Box::pin(tail.lane.leaving()),
                    tail,
                }))
            }
            Err(setback) => {
                self.fault = setback.refusal.fault;
                let cause = if self.fault == Fault::Cluster { Cause::Server } else { Cause::Path };
                Err(Miss {
                    cause,
                    status: setback.refusal.status,
                    is_final: setback.outage >= patience,
                })
            }
        }
    }

    fn cause(error: &StreamError) -> Cause {
        if *error == StreamError::Reset { Cause::Server } else { Cause::Path }
    }

    fn hold(&mut self, bytes: usize) -> bool {
        self.hold.resize(bytes)
    }

    fn resumed(&mut self, outage: Duration) {
        let passage = &self.admitted.passage;
        passage.hub.metrics.stream_resumes.inc();
        tracing::debug!(request = %passage.id, "resumed after {} ms", outage.as_millis());
    }

    fn abandoned(&mut self, why: &str) {
        self.admitted.passage.hub.metrics.streams_given_up.inc();
        self.admitted.report_cut(self.fault, &why);
    }
}
