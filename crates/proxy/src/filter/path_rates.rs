//! Gives some paths a rate limit of their own.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;

use super::rate_limit::RateLimit;
use super::{Exchange, Filter, LocalReply, ResponseContent, Step};
use crate::reputation::{Client, List, Purpose};

/// Applies the first limit whose list has the request's path, or else the general limit.
pub struct PathRates {
    /// Each list of paths, with its limit. All limits have the bans of `general`.
    pub by_path: Vec<(Arc<List>, RateLimit)>,
    /// The limit for all other paths.
    pub general: RateLimit,
}

impl PathRates {
    async fn admit(&self, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
        let client = Client::of(exchange);
        let mut chosen = &self.general;
        for (paths, limit) in &self.by_path {
            if client.is_on(paths, Purpose::Refuse).await == Some(true) {
                chosen = limit;
                break;
            }
        }
        chosen.admit(exchange).await
    }
}

impl Filter for PathRates {
    fn describe(&self) -> Option<String> {
        Some("the rate limits of single paths".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Wait(Box::pin(self.admit(exchange)))
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        self.general.on_response(exchange, response)
    }
}
