//! Skips a filter for a request that a script has answered, and that therefore reaches no backend.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;

use super::{Exchange, Filter, ResponseContent, Step};

/// Runs the filter as nginx runs its guards, which is only after `return` has had its turn.
pub struct UnlessAnswered(pub Arc<dyn Filter>);

impl Filter for UnlessAnswered {
    fn describe(&self) -> Option<String> {
        self.0.describe()
    }

    fn parts(&self) -> &[Arc<dyn Filter>] {
        std::slice::from_ref(&self.0)
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if exchange.is_answered() { Step::Continue } else { self.0.on_request(exchange) }
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        self.0.on_response(exchange, response)
    }
}
