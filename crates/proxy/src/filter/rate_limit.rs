//! Limits each client's request rate and open requests, and bans clients that keep failing.

use futures_util::future::BoxFuture;
use http::{Response, StatusCode, Version};
use towline_api::Period;

use super::{Exchange, Filter, LocalReply, ResponseContent, Step};
use crate::limits::{BanPolicy, LimitScope, Rate, Refused, client_network};
use crate::metrics::Refusal;
use crate::reply::BlockedByFirewall;

/// Answers 429 to a client that is over a limit, and 403 to one that is banned.
pub struct RateLimit {
    /// The rules of one scope count a client's requests together.
    pub scope: LimitScope,
    /// The rates that a client must all stay within.
    pub rates: Vec<Rate>,
    /// How many requests a client may have open over HTTP/1. Zero means no limit.
    pub max_open_http1: u32,
    /// How many requests a client may have open over HTTP/2. Zero means no limit.
    pub max_open_http2: u32,
    /// When a client is banned. With `None`, bans are neither begun nor enforced.
    pub bans: Option<BanPolicy>,
    /// A ban covers all rules of this scope.
    pub ban_scope: LimitScope,
}

/// Marks an exchange whose response counts towards a ban if it has a listed status or the firewall
/// blocks it.
#[derive(Clone)]
pub(super) struct CountsTowardsBan;

impl RateLimit {
    pub(super) async fn admit(&self, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
        let worker = exchange.worker;
        let client = exchange.stream.client;
        let ban_scope = self.bans.as_ref().map(|_| self.ban_scope);
        let admitted = worker.limiter.admit(client, ban_scope, self.scope, &self.rates).await;
        let refuse = |refusal, status, cause| {
            worker.shared.metrics.refuse(refusal);
            LocalReply::new(status, cause)
        };
        if let Err(Refused::Banned(time)) = admitted {
            let cause = "this address is banned for a time";
            return Err(refuse(Refusal::Banned, StatusCode::FORBIDDEN, cause).retry_after(time));
        }
        if self.bans.is_some() {
            exchange.state.insert(CountsTowardsBan);
        }
        let status = StatusCode::TOO_MANY_REQUESTS;
        if let Err(Refused::TooFast(time)) = admitted {
            let cause = "this address sends too many requests";
            return Err(refuse(Refusal::RequestRate, status, cause).retry_after(time));
        }
        let max_open = match exchange.request.head.version {
            Version::HTTP_2 | Version::HTTP_3 => self.max_open_http2,
            _ => self.max_open_http1,
        };
        if max_open > 0 {
            let permit = worker.shared.counters.acquire_permit(self.scope, client, max_open);
            let cause = "this address has too many requests open";
            exchange.stream.permit =
                Some(permit.ok_or_else(|| refuse(Refusal::Concurrency, status, cause))?);
        }
        Ok(())
    }
}

impl Filter for RateLimit {
    fn describe(&self) -> Option<String> {
        Some("the rate limits and bans".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        Step::Wait(Box::pin(self.admit(exchange)))
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let bans = self.bans.as_ref()?;
        let is_bad = bans.statuses.contains(&response.status())
            || response.extensions().get::<BlockedByFirewall>().is_some();
        exchange.state.get::<CountsTowardsBan>().filter(|_| is_bad)?;
        let Exchange { worker, route, .. } = *exchange;
        let client = client_network(exchange.stream.client);
        Some(Box::pin(async move {
            let site = format!("{}/{}", route.id.namespace, route.host.as_str());
            if worker.limiter.strike(client, self.ban_scope, bans, &site).await {
                worker.shared.metrics.bans.inc();
                let time = Period::from(bans.time);
                tracing::info!(
                    "{client} is banned from {} for {time}, by the {}",
                    route.host,
                    route.id
                );
            }
        }))
    }
}
