//! Lets some clients skip another filter.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;

use super::{Exchange, Filter, ResponseContent, Step};
use crate::networks::Networks;

/// Runs `filter` for all clients but those in `clients`.
pub struct Bypass {
    /// The clients that skip the filter.
    pub clients: Networks,
    /// The filter whose request and response steps are both skipped.
    pub filter: Arc<dyn Filter>,
}

impl Filter for Bypass {
    fn describe(&self) -> Option<String> {
        Some(self.filter.describe()? + ", unless the address is exempt")
    }

    fn parts(&self) -> &[Arc<dyn Filter>] {
        std::slice::from_ref(&self.filter)
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if self.clients.contains(exchange.stream.client) {
            return Step::Continue;
        }
        self.filter.on_request(exchange)
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        if self.clients.contains(exchange.stream.client) {
            return None;
        }
        self.filter.on_response(exchange, response)
    }
}
