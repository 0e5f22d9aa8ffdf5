//! Rates and bans for each client: in memory, or shared between replicas through Redis.

mod memory;
mod redis;

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use towline_api::Fingerprint;

pub(crate) use self::memory::{Memory, Place};
pub use self::redis::RedisUrl;
use self::redis::Session;
use crate::clock;
use crate::metrics::Metrics;
use crate::table::Site;

/// What a client is counted under. It is the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Connections,
    Site(Fingerprint),
}

impl Scope {
    pub(crate) fn of(name: &str) -> Self {
        Self::Site(towline_pki::fingerprint(name.as_bytes()))
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate {
    pub(crate) count: u32,
    pub(crate) window: Duration,
    pub(crate) burst: u32,
}

impl Rate {
    pub(crate) fn per_second(count: u32) -> Self {
        Self { count, window: Duration::from_secs(1), burst: 1 }
    }

    /// In microseconds: what each request costs, and how far a client may be in debt.
    fn terms(self) -> (u64, u64) {
        let cost = clock::in_micros(self.window / self.count.max(1)).max(1);
        (cost, cost * u64::from(self.count) * u64::from(self.burst))
    }
}

/// Each with the time to wait.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    Banned(Duration),
    TooFast(Duration),
}

/// One subscriber has a whole /64.
pub(crate) fn subscriber(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}

/// For one worker. While Redis is away, the memory counts.
pub(crate) struct Limiter {
    memory: Arc<Memory>,
    redis: Option<Session>,
    metrics: Arc<Metrics>,
}

impl Limiter {
    pub(crate) fn new(memory: Arc<Memory>, redis: Option<RedisUrl>, metrics: Arc<Metrics>) -> Self {
        Self { memory, redis: redis.map(|url| Session::new(url, metrics.clone())), metrics }
    }

    /// Counts the request, unless it is refused.
    pub(crate) async fn admit(
        &self,
        client: IpAddr,
        bans: Option<Scope>,
        scope: Scope,
        rates: &[Rate],
    ) -> Result<(), Refused> {
        let client = subscriber(client);
        if let Some(redis) = self.redis.as_ref().filter(|_| bans.is_some() || !rates.is_empty())
            && let Some(verdict) = redis.admit(client, bans, scope, rates).await
        {
            return verdict;
        }
        self.memory.admit(clock::micros(), client, bans, scope, rates)
    }

    /// Counts a bad response.
    pub(crate) async fn strike(&self, client: IpAddr, site: &Site) {
        let (client, bans) = (subscriber(client), &site.settings.limits.bans);
        let shared = match &self.redis {
            Some(redis) => redis.strike(client, site.ban_scope, bans).await,
            None => None,
        };
        if shared
            .unwrap_or_else(|| self.memory.strike(clock::micros(), client, site.ban_scope, bans))
        {
            self.metrics.bans.inc();
            let time = towline_api::Period::from(bans.time);
            tracing::info!(
                "{client} is banned from {} for {time}, by the Ingress {}",
                site.host,
                site.ingress
            );
        }
    }
}
