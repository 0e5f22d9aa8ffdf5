//! Lets a [`Follower`](crate::follow::Follower) resume a watch through a reader.

use std::time::Duration;

use http::{HeaderValue, Response};
use tokio::time::Instant;

use crate::error::Error;
use crate::follow::{BreakCause, Upstream, UpstreamError, UpstreamRequest};
use crate::reader::{IdleTimeoutBody, RetryingReader};

/// Opens the streams of one watch.
pub(super) struct WatchUpstream {
    pub(super) reader: RetryingReader,
    pub(super) accept: Option<HeaderValue>,
}

impl Upstream for WatchUpstream {
    type Body = IdleTimeoutBody;

    async fn get(
        &mut self,
        request: UpstreamRequest,
        _: Instant,
        _: Duration,
    ) -> Result<Response<IdleTimeoutBody>, UpstreamError> {
        let result = self.reader.open_watch(&request.path, self.accept.as_ref()).await;
        let is_final = !self.reader.should_retry(result.as_ref().err());
        result.map_err(|error| UpstreamError {
            cause: BreakCause::Network,
            status: error.into_status(),
            is_final,
        })
    }

    fn cause(_: &Error) -> BreakCause {
        BreakCause::Network
    }

    fn reserve_buffer(&mut self, _: usize) -> bool {
        true
    }

    fn on_resumed(&mut self, _: Duration) {}

    fn on_abandoned(&mut self, _: &str) {}
}
