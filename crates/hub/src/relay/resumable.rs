//! Starting a watch or a followed log, which can be resumed when its cluster comes back.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use tokio::time::{Instant, sleep_until};
use towline_api::request::is_watch;
use towline_kube::follow::{FirstResponse, Follower, Log, OutageLimits, ResumableResponse, Watch};
use towline_tunnel::StreamError;

use super::Relay;
use super::admitted::Admitted;
use super::body::RelayBody;
use super::followed::Followed;
use super::relayed::revoked;
use super::upstream::ClusterUpstream;
use crate::limits;
use crate::links::RelayError;

/// A request that can be resumed.
pub(super) struct ResumableRequest {
    response_state: Box<dyn ResumableResponse>,
    /// Whether the request is a watch. Only a watch can be ended early, since its caller reconnects and loses
    /// nothing.
    is_watch: bool,
    timeout: Option<Duration>,
}

impl ResumableRequest {
    /// Returns `None` unless the request can be resumed. Otherwise this edits `head` to have the headers that
    /// must be sent.
    pub(super) fn of(head: &mut Request<()>) -> Option<Self> {
        let is_plain = head.uri().query().is_none() && !head.uri().path().contains("/watch/");
        let uri = (!is_plain).then(|| head.uri().clone())?;
        if is_watch(head.method(), &uri) {
            let watch = Watch::new(&uri, head.headers_mut())?;
            return Some(Self {
                timeout: watch.timeout(),
                response_state: Box::new(watch),
                is_watch: true,
            });
        }
        let log = Log::new(&head.method().clone(), &uri, head.headers_mut())?;
        Some(Self { response_state: Box::new(log), is_watch: false, timeout: None })
    }

    pub(super) async fn start(
        self,
        relay: &Relay,
        admitted: Admitted,
        headers: HeaderMap,
    ) -> Result<Response<RelayBody>, RelayError> {
        let began = Instant::now();
        let admitted = Arc::new(admitted);
        let Relay { forwarder, options, budget, .. } = relay;
        let max_wait = OutageLimits {
            before_response: admitted.cluster_request.max_wait(),
            after_response: match admitted.cluster_request.may_wait {
                true => options.watch_outage.duration(),
                false => options.watch_outage.duration().min(limits::CUT_GRACE),
            },
        };
        let mut follower = Box::new(Follower::new(
            self.response_state,
            ClusterUpstream::new(admitted.clone(), &headers, budget),
            max_wait,
        ));
        drop(headers);
        let started = follower
            .start()
            .await
            .map_err(|status| RelayError { status, fault: follower.upstream().fault })?;
        let (head, mut chunk) = match started {
            FirstResponse::Following(head, chunk) => (head, chunk),
            FirstResponse::Plain(response) => {
                drop(follower);
                let (head, body) = response.into_parts();
                let admitted =
                    Arc::into_inner(admitted).expect("the follower was its only other owner");
                return admitted.into_response(
                    Response::from_parts(head, body.receiver),
                    body.handle,
                    None,
                );
            }
        };
        if chunk.data.is_empty() {
            chunk.data = chunk.keepalive.clone();
        }
        let limits = [self.timeout, options.watch_max_time.map(|limit| limit.duration())];
        let deadline = limits.into_iter().flatten().min().map(|limit| began + limit);
        let access = admitted.access.clone();
        let drain = forwarder.shutdown.drain.clone();
        let is_watch = self.is_watch;
        let stop = async move {
            tokio::select! {
                biased;
                () = access.ended.cancelled() => Err(revoked()),
                () = drain.started(), if is_watch => Ok(()),
                () = sleep_until(deadline.unwrap_or(began)), if is_watch && deadline.is_some() => Ok(()),
            }
        };
        let keepalive =
            Some(options.keepalive.duration()).filter(|every| is_watch && !every.is_zero());
        let followed = Followed {
            chunks: Some(
                stream::unfold(follower, async |mut follower| {
                    let chunk = follower
                        .next()
                        .await?
                        .map_err(|cause| StreamError::Source(cause.to_string()));
                    Some((chunk, follower))
                })
                .boxed(),
            ),
            chunk,
            stop: Box::pin(stop),
            keepalive: keepalive.map(|every| (every, Box::pin(tokio::time::sleep(every)))),
            _counted: forwarder.metrics.open_followed.enter(),
        };
        Ok(admitted.head_for_caller(head)?.map(|()| RelayBody::Followed(Box::new(followed))))
    }
}
