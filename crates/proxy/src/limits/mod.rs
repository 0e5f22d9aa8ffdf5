//! Rates and bans for each client: in memory, or shared between replicas through Redis.

mod memory;
mod redis;

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use towline_api::Fingerprint;

pub(crate) use self::memory::{ConcurrencyPermit, LocalCounters};
use self::redis::RedisSession;
pub use self::redis::{InvalidRedisUrl, RedisUrl};
use crate::clock;
use crate::metrics::Metrics;

/// What a client is counted under. It is the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LimitScope {
    Connections,
    Named(Fingerprint),
}

impl LimitScope {
    /// The scope that has this name.
    pub fn of(name: &str) -> Self {
        Self::Named(towline_pki::fingerprint(name.as_bytes()))
    }
}

/// A limit of `count` requests in each `window`.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub count: u32,
    pub window: Duration,
    /// How many windows' worth of requests may come at once.
    pub burst: u32,
}

/// A client that gets `threshold` responses with these statuses within `window` is banned for `time`.
#[derive(Debug, Clone)]
pub struct BanPolicy {
    pub statuses: Vec<StatusCode>,
    pub threshold: u32,
    pub window: Duration,
    pub time: Duration,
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
pub(crate) fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}

/// For one worker. While Redis is away, the memory counts.
pub(crate) struct Limiter {
    memory: Arc<LocalCounters>,
    redis: Option<RedisSession>,
}

impl Limiter {
    pub(crate) fn new(
        memory: Arc<LocalCounters>,
        redis: Option<RedisUrl>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self { memory, redis: redis.map(|url| RedisSession::new(url, metrics)) }
    }

    /// Counts the request, unless it is refused.
    pub(crate) async fn admit(
        &self,
        client: IpAddr,
        bans: Option<LimitScope>,
        scope: LimitScope,
        rates: &[Rate],
    ) -> Result<(), Refused> {
        let client = client_network(client);
        if let Some(redis) = self.redis.as_ref().filter(|_| bans.is_some() || !rates.is_empty())
            && let Some(verdict) = redis.admit(client, bans, scope, rates).await
        {
            return verdict;
        }
        self.memory.admit(clock::micros(), client, bans, scope, rates)
    }

    /// Counts a bad response, and returns whether that begins a ban.
    pub(crate) async fn strike(&self, client: IpAddr, scope: LimitScope, bans: &BanPolicy) -> bool {
        let client = client_network(client);
        let shared = match &self.redis {
            Some(redis) => redis.strike(client, scope, bans).await,
            None => None,
        };
        shared.unwrap_or_else(|| self.memory.strike(clock::micros(), client, scope, bans))
    }
}
