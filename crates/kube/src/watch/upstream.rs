//! Lets a [`Follower`](crate::follow::Follower) resume a watch through a reader.

use std::time::Duration;

use http::{HeaderValue, Response};
use tokio::time::Instant;

use crate::error::Error;
use crate::follow::{Ask, Cause, Miss, Upstream};
use crate::reader::{Direct, IdleTimeoutBody};

/// Opens the streams of one watch.
pub(super) struct WatchUpstream {
    pub(super) reader: Direct,
    pub(super) accept: Option<HeaderValue>,
}

impl Upstream for WatchUpstream {
    type Body = IdleTimeoutBody;

    async fn get(
        &mut self,
        request: Ask,
        _: Instant,
        _: Duration,
    ) -> Result<Response<IdleTimeoutBody>, Miss> {
        let result = self.reader.open_watch(&request.path, self.accept.as_ref()).await;
        let is_final = !self.reader.should_retry(result.as_ref().err());
        result.map_err(|error| Miss { cause: Cause::Path, status: error.into_status(), is_final })
    }

    fn cause(_: &Error) -> Cause {
        Cause::Path
    }

    fn hold(&mut self, _: usize) -> bool {
        true
    }

    fn resumed(&mut self, _: Duration) {}

    fn abandoned(&mut self, _: &str) {}
}
