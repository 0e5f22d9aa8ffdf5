//! What the worker threads share, and what each has for itself.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use tokio::sync::Semaphore;
use towline_runtime::Drain;

use crate::access_log::AccessLog;
use crate::awaited::Awaited;
use crate::filter::challenge::ChallengeKey;
use crate::limits::{Limiter, LocalCounters, RedisUrl};
use crate::metrics::Metrics;
use crate::networks::Networks;
use crate::reputation::Reputation;
use crate::span::SpanQueue;
use crate::upstream::Pool;
use crate::waf::Inspectors;

/// The limit on mirrored requests that are under way, for the whole proxy.
const MAX_MIRRORS: usize = 1024;

/// How connections are taken, whichever route they are for.
pub struct ProxyOptions {
    /// The number of worker threads. As many more may inspect large bodies for the firewall.
    pub threads: NonZeroU16,
    /// The limit on open client connections. Further connections are closed at once.
    pub max_connections: u32,
    /// The limit on open connections from one address, if there is one. Trusted proxies are exempt.
    pub connections_per_address: Option<NonZeroU32>,
    /// The limit on new connections per second from one address, if there is one. Trusted proxies are
    /// exempt.
    pub connection_rate: Option<NonZeroU32>,
    /// The proxies whose forwarding headers are trusted, unless a rule names others.
    pub trusted_proxies: Networks,
    /// Whether trusted proxies start each connection with a PROXY header.
    pub proxy_protocol: bool,
    /// The server in which replicas share rates and bans. With `None`, each replica counts for itself.
    pub redis: Option<RedisUrl>,
    /// Whether logs hold the values that the firewall's rules have matched.
    pub logs_matched_values: bool,
}

/// What all workers have in common.
pub(crate) struct SharedState {
    pub(crate) options: ProxyOptions,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) counters: Arc<LocalCounters>,
    pub(crate) reputation: Reputation,
    pub(crate) challenge_key: Awaited<ChallengeKey>,
    pub(crate) spans: Arc<SpanQueue>,
    pub(crate) inspectors: Inspectors,
    pub(crate) log: Option<AccessLog>,
    pub(crate) drain: Drain,
    /// Has a permit for each further mirrored request that may be under way.
    pub(crate) mirrors: Arc<Semaphore>,
}

impl SharedState {
    pub(crate) fn new(
        options: ProxyOptions,
        metrics: Arc<Metrics>,
        log: Option<AccessLog>,
    ) -> Self {
        Self {
            inspectors: Inspectors::new(options.threads),
            options,
            metrics,
            counters: Arc::default(),
            reputation: Default::default(),
            challenge_key: Default::default(),
            spans: Arc::default(),
            log,
            drain: Drain::default(),
            mirrors: Arc::new(Semaphore::new(MAX_MIRRORS)),
        }
    }
}

/// The state of one worker thread, which has its own connections to backends and to Redis.
pub(crate) struct Worker {
    pub(crate) shared: Arc<SharedState>,
    pub(crate) pool: Pool,
    pub(crate) limiter: Limiter,
}

impl Worker {
    pub(crate) fn new(shared: Arc<SharedState>) -> Self {
        let redis = shared.options.redis.clone();
        let limiter = Limiter::new(shared.counters.clone(), redis, shared.metrics.clone());
        Self { pool: Pool::new(shared.metrics.failed_tries.clone()), limiter, shared }
    }
}
