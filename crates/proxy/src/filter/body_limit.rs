//! Limits the size of a request's body, and how slowly it may come.

use std::time::Duration;

use http_body::Body;

use super::{Exchange, Filter, Step};
use crate::request::is_grpc;
use crate::upstream::BodyError;

const DEFAULT_MAX_BYTES: u64 = 100 << 20;

/// Answers 413 to a body that is too large, and 408 to one that is too slow.
pub struct BodyLimit {
    /// The largest body that is accepted. Zero means no limit. If this is unset, gRPC has no limit and
    /// other requests have 100 MiB.
    pub max_bytes: Option<u64>,
    /// How long the client may keep the proxy waiting. It does not apply to gRPC.
    pub timeout: Duration,
}

impl Filter for BodyLimit {
    fn describe(&self) -> Option<String> {
        Some("the limit on the request's body".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let request = &mut exchange.request;
        if request.body.is_end_stream() {
            return Step::Continue;
        }
        // A gRPC call may stream for days, and be quiet for hours.
        let is_grpc = is_grpc(&request.head);
        let max_bytes = match self.max_bytes {
            None if !is_grpc => DEFAULT_MAX_BYTES,
            None | Some(0) => u64::MAX,
            Some(max_bytes) => max_bytes,
        };
        if request.body.size_hint().lower() > max_bytes {
            return Step::Respond(BodyError::TooLarge.into());
        }
        request.body.limit(max_bytes, (!is_grpc).then_some(self.timeout));
        Step::Continue
    }
}
