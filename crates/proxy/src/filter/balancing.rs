//! Chooses an endpoint in other ways than in turn. A failed endpoint is still skipped.

use std::time::Instant;

use futures_util::future::BoxFuture;
use http::Response;

use super::{Exchange, Filter, ResponseContent, Step};
use crate::script::Template;

/// Sends requests with equal keys to the same endpoint, on every replica.
///
/// When an endpoint comes or goes, only the keys of that endpoint move.
pub struct HashBalancing {
    /// The key.
    pub key: Template,
    /// Among how many endpoints the requests of one key are spread.
    pub subset: usize,
}

impl Filter for HashBalancing {
    fn describe(&self) -> Option<String> {
        Some(format!("chooses the endpoint by a hash of {}", self.key.as_str()))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let key = self.key.fill(exchange.variables());
        exchange.preferred_endpoint =
            exchange.backend.and_then(|backend| backend.by_hash(&key, self.subset));
        Step::Continue
    }
}

/// Sends each request to the faster of two random endpoints, by a moving average of their response times.
pub struct LatencyBalancing;

#[derive(Clone)]
struct SentAt(Instant);

impl Filter for LatencyBalancing {
    fn describe(&self) -> Option<String> {
        Some("chooses the endpoint by its response times".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        exchange.preferred_endpoint = exchange.backend.and_then(|backend| backend.faster_of_two());
        exchange.state.insert(SentAt(Instant::now()));
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        _: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let SentAt(sent) = exchange.state.remove()?;
        exchange.stream.endpoint.as_ref()?.observe(sent.elapsed());
        None
    }
}
