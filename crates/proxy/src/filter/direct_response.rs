//! Answers without asking a backend.

use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};

/// Answers every request that reaches it.
pub struct DirectResponse {
    /// The status of the reply.
    pub status: StatusCode,
    /// The reason that the client and the access log are given.
    pub cause: &'static str,
}

impl Filter for DirectResponse {
    fn describe(&self) -> Option<String> {
        Some("the route is closed".to_owned())
    }

    fn on_request<'a>(&'a self, _exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Respond(LocalReply::new(self.status, self.cause))
    }
}
