//! What the edge counts.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeLabelValue};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::table::Table;

const SECONDS: [f64; 11] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];

/// The responses of one Ingress. It lasts as long as that does.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// From 1xx to 5xx.
    by_class: [AtomicU64; 5],
    bytes: AtomicU64,
}

impl Tally {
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
    RequestRate,
    Concurrency,
    FirewallMemory,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EncodeLabelValue)]
pub(crate) enum Verdict {
    Blocked,
    /// It would have been blocked.
    Detected,
    /// It passed, with a match or a note.
    Flagged,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Judged {
    verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Why {
    reason: Refusal,
}

#[derive(Debug)]
pub(crate) struct Metrics {
    pub(crate) unrouted: Tally,
    pub(crate) connections: Gauge,
    pub(crate) failed_tries: Counter,
    pub(crate) bans: Counter,
    pub(crate) redis_failures: Counter,
    pub(crate) lost_lines: Counter,
    pub(crate) tables: Counter,
    pub(crate) issued: Counter,
    pub(crate) failed_orders: Counter,
    pub(crate) is_cut_off: Gauge,
    pub(crate) has_bad_rules: Gauge,
    verdicts: Family<Judged, Counter>,
    refusals: Family<Why, Counter>,
    answer_time: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            unrouted: Tally::default(),
            connections: Gauge::default(),
            failed_tries: Counter::default(),
            bans: Counter::default(),
            redis_failures: Counter::default(),
            lost_lines: Counter::default(),
            tables: Counter::default(),
            issued: Counter::default(),
            failed_orders: Counter::default(),
            is_cut_off: Gauge::default(),
            has_bad_rules: Gauge::default(),
            verdicts: Family::default(),
            refusals: Family::default(),
            answer_time: Histogram::new(SECONDS),
        }
    }

    pub(crate) fn refuse(&self, reason: Refusal) {
        self.refusals.get_or_create(&Why { reason }).inc();
    }

    pub(crate) fn judge(&self, verdict: Verdict) {
        self.verdicts.get_or_create(&Judged { verdict }).inc();
    }

    pub(crate) fn time_to_answer(&self, time: Duration) {
        self.answer_time.observe(time.as_secs_f64());
    }

    pub(crate) fn text(self: &Arc<Self>, table: &ArcSwap<Table>) -> String {
        let mut registry = Registry::with_prefix("towline_edge");
        for (name, help, counter) in [
            (
                "failed_tries",
                "Tries that an endpoint failed, after which the request could go to another",
                &self.failed_tries,
            ),
            ("bans", "Bans begun", &self.bans),
            ("redis_failures", "Times that Redis could not be used", &self.redis_failures),
            ("lost_log_lines", "Lines for which the access log had no room", &self.lost_lines),
            ("tables", "Route tables built", &self.tables),
            ("certificates_issued", "Certificates got by ACME", &self.issued),
            ("failed_orders", "ACME orders that failed", &self.failed_orders),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("connections", "Open connections of clients", self.connections.clone());
        registry.register(
            "api_server_away",
            "1 while the API server cannot be read",
            self.is_cut_off.clone(),
        );
        registry.register(
            "bad_rules",
            "1 while the files of --rules cannot be loaded",
            self.has_bad_rules.clone(),
        );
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
        registry.register_collector(Box::new(ByIngress(self.clone(), table.load_full())));
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

struct ByIngress(Arc<Metrics>, Arc<Table>);

impl fmt::Debug for ByIngress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ByIngress")
    }
}

impl Collector for ByIngress {
    fn encode(&self, mut to: DescriptorEncoder<'_>) -> fmt::Result {
        let (Self(metrics, table), none) = (
            self,
            None::<&prometheus_client::metrics::exemplar::Exemplar<Vec<(String, String)>, u64>>,
        );
        let named =
            table.tallies.iter().map(|(key, tally)| (&*key.namespace, &*key.name, &**tally));
        let all = named.chain([("", "", &metrics.unrouted)]);
        let mut requests = to.encode_descriptor(
            "requests",
            "Requests that have ended",
            None,
            MetricType::Counter,
        )?;
        for (namespace, ingress, tally) in all.clone() {
            let counts = tally
                .by_class
                .iter()
                .map(|count| count.load(Relaxed))
                .zip(["1xx", "2xx", "3xx", "4xx", "5xx"]);
            for (count, code) in counts.filter(|(count, _)| *count > 0) {
                requests
                    .encode_family(&[
                        ("namespace", namespace),
                        ("ingress", ingress),
                        ("code", code),
                    ])?
                    .encode_counter(&count, none)?;
            }
        }
        let mut bytes = to.encode_descriptor(
            "response_bytes",
            "Bytes in the bodies of responses",
            None,
            MetricType::Counter,
        )?;
        for (namespace, ingress, tally) in all.filter(|(.., tally)| tally.bytes.load(Relaxed) > 0) {
            bytes
                .encode_family(&[("namespace", namespace), ("ingress", ingress)])?
                .encode_counter(&tally.bytes.load(Relaxed), none)?;
        }
        for (name, help, count) in [
            ("ingresses", "Ingresses served", table.tallies.len()),
            ("closed_routes", "Routes that are closed", table.closed_routes()),
        ] {
            to.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(count as u64))?;
        }
        let mut ends = to.encode_descriptor(
            "certificate_expiry_seconds",
            "When a host's certificate ends, in Unix time",
            None,
            MetricType::Gauge,
        )?;
        table.expiries().try_for_each(|(host, end)| {
            ends.encode_family(&[("host", host.as_str())])?.encode_gauge(&end.as_second())
        })
    }
}
