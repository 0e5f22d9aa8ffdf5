//! What the proxy counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const SECONDS: [f64; 11] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];

/// Counts the responses of a route. A translator keeps it from one table to the next.
#[derive(Debug, Default)]
pub struct RouteStats {
    /// The number of responses in each status class, from 1xx to 5xx.
    by_class: [AtomicU64; 5],
    bytes: AtomicU64,
    streams: AtomicU64,
}

impl RouteStats {
    /// Returns the number of responses in each status class, from 1xx to 5xx.
    pub fn responses(&self) -> [u64; 5] {
        self.by_class.each_ref().map(|count| count.load(Relaxed))
    }

    /// Returns the total size of all response bodies, in bytes.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Returns how many relayed connections and UDP sessions have ended.
    pub fn streams(&self) -> u64 {
        self.streams.load(Relaxed)
    }

    pub(crate) fn count_stream(&self, bytes: u64) {
        self.streams.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn count(&self, status: u16, bytes: u64) {
        self.by_class[usize::from(status / 100).clamp(1, 5) - 1].fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EncodeLabelValue)]
pub(crate) enum Refusal {
    Full,
    Connections,
    ConnectionRate,
    Handshake,
    Malformed,
    Slow,
    Banned,
    Listed,
    RequestRate,
    Concurrency,
    FirewallMemory,
    NoRoute,
    UdpSessions,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EncodeLabelValue)]
pub(crate) enum Verdict {
    Blocked,
    /// The request would have been blocked, but the firewall only detects.
    Detected,
    /// The request passed, with a match or a note.
    Flagged,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct VerdictLabels {
    verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RefusalLabels {
    reason: Refusal,
}

/// The metrics that belong to no single route.
#[derive(Debug)]
pub struct Metrics {
    /// Counts the requests that matched no rule.
    pub unrouted: RouteStats,
    /// The number of open client connections.
    pub connections: Gauge,
    pub(crate) udp_sessions: Gauge,
    pub(crate) skipped_mirrors: Counter,
    pub(crate) failed_tries: Counter,
    pub(crate) bans: Counter,
    pub(crate) challenges: Counter,
    pub(crate) passes: Counter,
    pub(crate) dns_failures: Counter,
    /// Counts the spans that have not reached the collector.
    pub lost_spans: Counter,
    pub(crate) redis_failures: Counter,
    pub(crate) lost_lines: Counter,
    verdicts: Family<VerdictLabels, Counter>,
    refusals: Family<RefusalLabels, Counter>,
    answer_time: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            unrouted: RouteStats::default(),
            connections: Gauge::default(),
            udp_sessions: Gauge::default(),
            skipped_mirrors: Counter::default(),
            failed_tries: Counter::default(),
            bans: Counter::default(),
            challenges: Counter::default(),
            passes: Counter::default(),
            dns_failures: Counter::default(),
            lost_spans: Counter::default(),
            redis_failures: Counter::default(),
            lost_lines: Counter::default(),
            verdicts: Family::default(),
            refusals: Family::default(),
            answer_time: Histogram::new(SECONDS),
        }
    }
}

impl Metrics {
    pub(crate) fn refuse(&self, reason: Refusal) {
        self.refusals.get_or_create(&RefusalLabels { reason }).inc();
    }

    pub(crate) fn count_verdict(&self, verdict: Verdict) {
        self.verdicts.get_or_create(&VerdictLabels { verdict }).inc();
    }

    pub(crate) fn time_to_answer(&self, time: Duration) {
        self.answer_time.observe(time.as_secs_f64());
    }

    /// Adds all metrics but [`Self::unrouted`] to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counter) in [
            (
                "failed_tries",
                "Tries that an endpoint failed, after which the request could go to another",
                &self.failed_tries,
            ),
            (
                "skipped_mirrors",
                "Requests that a limit kept from their mirror",
                &self.skipped_mirrors,
            ),
            ("bans", "Bans begun", &self.bans),
            ("challenges", "Pages with a bot challenge sent", &self.challenges),
            ("challenge_passes", "Passes given for the bot challenge", &self.passes),
            ("dns_failures", "DNS questions about clients that got no answer", &self.dns_failures),
            ("lost_spans", "Spans that have not reached the collector", &self.lost_spans),
            ("redis_failures", "Times that Redis could not be used", &self.redis_failures),
            ("lost_log_lines", "Lines for which the access log had no room", &self.lost_lines),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("udp_sessions", "Open UDP sessions", self.udp_sessions.clone());
        registry.register("connections", "Open connections of clients", self.connections.clone());
        registry.register(
            "firewall_requests",
            "Requests in which the firewall found something",
            self.verdicts.clone(),
        );
        registry.register(
            "refusals",
            "Connections and requests that a limit refused",
            self.refusals.clone(),
        );
        registry.register(
            "answer_seconds",
            "From a request's head to its response's",
            self.answer_time.clone(),
        );
    }
}
