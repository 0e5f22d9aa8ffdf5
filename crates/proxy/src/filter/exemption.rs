//! Lets the clients on some lists skip other filters. The lists are checked once for each request.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;

use super::{Exchange, Filter, ResponseContent, Step};
use crate::reputation::{Client, List, Purpose};

/// Marks an exchange whose client is exempt.
#[derive(Clone)]
struct IsExempt;

/// Exempts a client that is on one of these lists from each later [`UnlessExempt`].
pub struct Exemption(pub Vec<Arc<List>>);

impl Exemption {
    async fn mark(&self, exchange: &mut Exchange<'_>) {
        let client = Client::of(exchange);
        if client.is_on_any(&self.0, Purpose::Admit).await {
            exchange.state.insert(IsExempt);
        }
    }
}

impl Filter for Exemption {
    fn describe(&self) -> Option<String> {
        Some("the lists of exempt clients".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let is_known = self.0.iter().all(|list| Client::knows(list));
        if is_known && self.mark(exchange).now_or_never().is_some() {
            return Step::Continue;
        }
        Step::Wait(Box::pin(self.mark(exchange).map(Ok)))
    }
}

/// Runs a filter for all clients but those that an [`Exemption`] has found.
pub struct UnlessExempt(pub Arc<dyn Filter>);

impl Filter for UnlessExempt {
    fn describe(&self) -> Option<String> {
        Some(self.0.describe()? + ", unless the client is exempt")
    }

    fn parts(&self) -> &[Arc<dyn Filter>] {
        std::slice::from_ref(&self.0)
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        match exchange.state.get() {
            Some(IsExempt) => Step::Continue,
            None => self.0.on_request(exchange),
        }
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        match exchange.state.get() {
            Some(IsExempt) => None,
            None => self.0.on_response(exchange, response),
        }
    }
}
