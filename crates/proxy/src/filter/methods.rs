//! Allows only some methods.

use http::{Method, StatusCode, header};

use super::{Exchange, Filter, LocalReply, Step};
use crate::headers::value_of;

/// Answers 405 to every method but these.
pub struct AllowedMethods(pub Vec<Method>);

impl Filter for AllowedMethods {
    fn describe(&self) -> Option<String> {
        Some("the allowed methods".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if self.0.contains(&exchange.request.head.method) {
            return Step::Continue;
        }
        let allowed = Vec::from_iter(self.0.iter().map(Method::as_str)).join(", ");
        let reply = LocalReply::new(StatusCode::METHOD_NOT_ALLOWED, "this method is not allowed");
        Step::Respond(reply.with(header::ALLOW, value_of(allowed)))
    }
}
