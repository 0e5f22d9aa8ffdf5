//! Rates and bans for each client: in memory, or shared between replicas through Redis.

mod bans;
mod memory;
mod redis;

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use towline_api::Fingerprint;

pub(crate) use self::bans::query_bans;
pub use self::bans::{Ban, BanQuery, SharedBansError};
pub(crate) use self::memory::{ConcurrencyPermit, LocalCounters};
use self::redis::RedisSession;
pub use self::redis::{InvalidRedisUrl, RedisUrl};
use crate::clock;
use crate::metrics::Metrics;

/// The key under which a client is counted. It is the same on every replica.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LimitScope {
    /// The proxy's limits on connections, whichever route they are for.
    Connections,
    /// A scope that a translator has named, by the fingerprint of that name.
    Named(Fingerprint),
}

impl LimitScope {
    /// Returns the scope that has this name.
    pub fn of(name: &str) -> Self {
        Self::Named(towline_pki::fingerprint(name.as_bytes()))
    }
}

/// A limit of `count` requests in each `window`.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    /// The number of requests that is allowed in one window.
    pub count: u32,
    /// The length of the window.
    pub window: Duration,
    /// How many windows' worth of requests may come at once.
    pub burst: u32,
}

/// A client that gets `threshold` responses with these statuses within `window` is banned for `time`.
#[derive(Debug, Clone)]
pub struct BanPolicy {
    /// The statuses that count as bad responses. A block by the firewall always counts.
    pub statuses: Vec<StatusCode>,
    /// The number of bad responses that begins a ban.
    pub threshold: u32,
    /// How long bad responses are counted, from the first.
    pub window: Duration,
    /// How long a ban lasts.
    pub time: Duration,
}

impl Rate {
    pub(crate) fn per_second(count: u32) -> Self {
        Self { count, window: Duration::from_secs(1), burst: 1 }
    }

    /// Returns what each request costs and how far a client may be in debt, both in microseconds.
    fn cost_and_debt_limit(self) -> (u64, u64) {
        let cost = clock::in_micros(self.window / self.count.max(1)).max(1);
        (cost, cost * u64::from(self.count) * u64::from(self.burst))
    }
}

/// Why a request is refused. Each variant has the time that the client must wait.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refused {
    Banned(Duration),
    TooFast(Duration),
}

/// Returns the address that limits count by. For IPv6 that is the /64, since one subscriber has all of
/// it.
pub(crate) fn client_network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}

/// One worker's access to the counters. While Redis is unreachable, the local counters are used.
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

    /// Counts a bad response, and returns whether that begins a ban. `site` names the scope in lists of bans.
    pub(crate) async fn strike(
        &self,
        client: IpAddr,
        scope: LimitScope,
        bans: &BanPolicy,
        site: &str,
    ) -> bool {
        let client = client_network(client);
        if let Some(redis) = &self.redis
            && let Some(is_ban) = redis.strike(client, scope, bans, site).await
        {
            return is_ban;
        }
        let is_ban = self.memory.strike(clock::micros(), client, scope, bans);
        if is_ban {
            self.memory.name_site(scope, site);
        }
        is_ban
    }
}
