//! The endpoints of one backend. They change without the route table being built again.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::clock;

/// A failed endpoint is tried last for this long. After that, one request probes it again.
const EJECTION_TIME: Duration = Duration::from_secs(5);

/// The time in which an endpoint's average response time fades to about a third.
const LATENCY_DECAY: Duration = Duration::from_secs(10);

/// The protocol that is spoken to a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Protocol {
    /// Whether the backend speaks HTTP/2, and not HTTP/1.1.
    pub is_http2: bool,
    /// Whether the connection uses TLS.
    pub is_tls: bool,
}

impl Protocol {
    pub(crate) const HTTP: Self = Self { is_http2: false, is_tls: false };
}

/// Where an endpoint listens.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// An IP address and a port.
    Address(SocketAddr),
    /// A host name and a port. The name is resolved for each new connection.
    Name(Arc<str>, u16),
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) target: Target,
    /// The id by which an affinity cookie names the endpoint. It is the same on every replica.
    pub(crate) id: u64,
    /// The end of the ejection in [`clock::micros`], or zero while the endpoint is healthy.
    ejected_until: AtomicU64,
    /// How many tries have failed since the endpoint last answered.
    failures: AtomicU32,
    /// The moving average of its response times, and when that was last updated, both in microseconds.
    latency: AtomicU64,
    observed_at: AtomicU64,
}

fn hash(bytes: &[u8]) -> u64 {
    u64::from_str_radix(&towline_pki::fingerprint(bytes).to_string(), 16).unwrap_or_default()
}

impl Endpoint {
    fn new(target: Target) -> Arc<Self> {
        Arc::new(Self {
            id: hash(target.to_string().as_bytes()),
            target,
            ejected_until: AtomicU64::new(0),
            failures: AtomicU32::new(0),
            latency: AtomicU64::new(0),
            observed_at: AtomicU64::new(0),
        })
    }

    /// Returns the average response time. It fades while the endpoint is unused, so that a slow one is
    /// tried again.
    fn latency(&self) -> f64 {
        let age =
            Duration::from_micros(clock::micros().saturating_sub(self.observed_at.load(Relaxed)));
        self.latency.load(Relaxed) as f64 * (-age.div_duration_f64(LATENCY_DECAY)).exp()
    }

    /// Adds a response time to the average. A slower response counts in full at once.
    pub(crate) fn observe(&self, time: Duration) {
        let time = clock::in_micros(time) as f64;
        let average = self.latency();
        let updated = if time > average { time } else { average + (time - average) / 8.0 };
        self.latency.store(clock::in_micros(Duration::from_secs_f64(updated / 1e6)), Relaxed);
        self.observed_at.store(clock::micros(), Relaxed);
    }

    fn is_ejected(&self) -> bool {
        self.ejected_until.load(Relaxed) > clock::micros()
    }

    pub(crate) fn eject(&self) {
        self.ejected_until.store(clock::micros_after(EJECTION_TIME), Relaxed);
        self.failures.fetch_add(1, Relaxed);
    }

    pub(crate) fn mark_healthy(&self) {
        if self.ejected_until.load(Relaxed) != 0 {
            self.ejected_until.store(0, Relaxed);
            self.failures.store(0, Relaxed);
        }
    }

    /// Returns true if the endpoint is healthy, or if the caller has won the one probe after an
    /// ejection.
    fn is_available(&self) -> bool {
        let until = self.ejected_until.load(Relaxed);
        let renew = || {
            self.ejected_until.compare_exchange(
                until,
                clock::micros_after(EJECTION_TIME),
                Relaxed,
                Relaxed,
            )
        };
        until == 0 || clock::micros() >= until && renew().is_ok()
    }
}

pub(crate) struct SelectedEndpoint {
    pub(crate) endpoint: Arc<Endpoint>,
    /// Every endpoint that is left to try has just failed.
    pub(crate) is_last_resort: bool,
}

#[derive(Debug, Default)]
struct EndpointSet {
    protocol: Option<Protocol>,
    endpoints: Vec<Arc<Endpoint>>,
}

/// A set of endpoints, which get requests in turn.
#[derive(Debug, Default)]
pub struct Backend {
    endpoint_set: ArcSwap<EndpointSet>,
    turn: AtomicUsize,
}

impl Backend {
    /// Creates a backend with one endpoint.
    pub fn of(target: Target) -> Self {
        let endpoint_set = EndpointSet { protocol: None, endpoints: vec![Endpoint::new(target)] };
        Self { endpoint_set: ArcSwap::from_pointee(endpoint_set), turn: AtomicUsize::new(0) }
    }

    /// Replaces the endpoints. An endpoint that stays keeps its health.
    ///
    /// `protocol` is what the endpoints speak, unless a route says otherwise.
    pub fn set_endpoints(&self, targets: Vec<Target>, protocol: Option<Protocol>) {
        let earlier = self.endpoint_set.load();
        let known: HashMap<&Target, &Arc<Endpoint>> =
            earlier.endpoints.iter().map(|endpoint| (&endpoint.target, endpoint)).collect();
        let endpoint = |target: Target| match known.get(&target) {
            Some(known) => Arc::clone(known),
            None => Endpoint::new(target),
        };
        self.endpoint_set.store(Arc::new(EndpointSet {
            protocol,
            endpoints: targets.into_iter().map(endpoint).collect(),
        }));
    }

    pub(crate) fn protocol(&self) -> Option<Protocol> {
        self.endpoint_set.load().protocol
    }

    pub(crate) fn has(&self, id: u64) -> bool {
        self.endpoint_set.load().endpoints.iter().any(|endpoint| endpoint.id == id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.endpoint_set.load().endpoints.is_empty()
    }

    /// Returns one of the `subset` endpoints that rank first for this key, by rendezvous hashing.
    pub(crate) fn by_hash(&self, key: &[u8], subset: usize) -> Option<u64> {
        let key = hash(key);
        let rank = |id: u64| {
            let mixed = (id ^ key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
        };
        let endpoint_set = self.endpoint_set.load();
        let healthy = endpoint_set.endpoints.iter().filter(|endpoint| !endpoint.is_ejected());
        let mut ids = Vec::from_iter(healthy.map(|endpoint| endpoint.id));
        let place = fastrand::choice(0..subset.min(ids.len()))?;
        Some(*ids.select_nth_unstable_by_key(place, |id| rank(*id)).1)
    }

    /// Returns the faster of two different endpoints, which are chosen at random.
    pub(crate) fn faster_of_two(&self) -> Option<u64> {
        let endpoint_set = self.endpoint_set.load();
        let all = &endpoint_set.endpoints;
        let first = fastrand::choice(0..all.len())?;
        let second = (first + fastrand::choice(1..all.len())?) % all.len();
        let pair = [&all[first], &all[second]];
        pair.into_iter().min_by(|a, b| a.latency().total_cmp(&b.latency())).map(|it| it.id)
    }

    /// Picks the `wanted` endpoint, or else the next in round-robin order. It skips those in `tried`.
    pub(crate) fn pick(&self, wanted: Option<u64>, tried: &[u64]) -> Option<SelectedEndpoint> {
        let endpoint_set = self.endpoint_set.load();
        let all = &endpoint_set.endpoints;
        let wanted = wanted.and_then(|id| all.iter().find(|endpoint| endpoint.id == id));
        // An ejected endpoint still uses up its turn, so that its neighbour does not get its share.
        let turn = || if all.len() < 2 { 0 } else { self.turn.fetch_add(1, Relaxed) % all.len() };
        let in_turn = std::iter::repeat_with(|| &all[turn()]).take(all.len());
        // Other threads advance the counter too, so `in_turn` may miss an endpoint.
        let healthy = (wanted.into_iter().chain(in_turn).chain(all))
            .find(|endpoint| endpoint.is_available() && !tried.contains(&endpoint.id));
        let least_failed = || {
            let untried = all.iter().filter(|endpoint| !tried.contains(&endpoint.id));
            untried.min_by_key(|endpoint| endpoint.failures.load(Relaxed))
        };
        let endpoint = healthy.or_else(least_failed)?.clone();
        Some(SelectedEndpoint { endpoint, is_last_resort: healthy.is_none() })
    }
}
