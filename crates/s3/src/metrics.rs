//! What the service counts, for Prometheus. No label names a bucket or an object.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

type Level = Gauge<u64, AtomicU64>;
type Labels<const N: usize> = [(&'static str, String); N];
type ByStore<M> = Family<Labels<1>, M>;

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) requests: Family<Labels<2>, Counter>,
    pub(crate) request_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    pub(crate) bad_copies: ByStore<Counter>,
    pub(crate) repaired_blobs: Counter,
    /// This gauge and those below it are set from the service's status, every few seconds.
    pub(crate) store_up: ByStore<Level>,
    pub(crate) store_bytes: ByStore<Level>,
    pub(crate) store_free_bytes: ByStore<Level>,
    pub(crate) damaged_blobs: Level,
    pub(crate) lost_blobs: Level,
    pub(crate) last_scrub: Level,
    pub(crate) problems: Level,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        fn add<M: Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            to.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("towline_s3");
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let request_seconds = Family::new_with_constructor(histogram);
        registry.register(
            "request_seconds",
            "Time until a response ended",
            request_seconds.clone(),
        );
        let to = &mut registry;
        Self {
            requests: add(to, "requests", "Requests, by operation and status code"),
            request_seconds,
            received_bytes: add(to, "received_bytes", "Bytes in the bodies of requests"),
            sent_bytes: add(to, "sent_bytes", "Bytes in the bodies of responses"),
            bad_copies: add(to, "bad_copies", "Reads that found a missing or corrupt copy"),
            repaired_blobs: add(to, "repaired_blobs", "Blobs of which a bad copy was replaced"),
            store_up: add(to, "store_up", "Whether a store can be written"),
            store_bytes: add(to, "store_bytes", "Bytes of data that a store holds"),
            store_free_bytes: add(to, "store_free_bytes", "Bytes that a folder has room for"),
            damaged_blobs: add(to, "damaged_blobs", "Blobs that wait for a repair"),
            lost_blobs: add(to, "lost_blobs", "Blobs of which no good copy is left"),
            last_scrub: add(to, "last_scrub_timestamp_seconds", "When the last scrub ended"),
            problems: add(to, "problems", "Problems that `towline s3 status` lists"),
            registry,
        }
    }

    pub(crate) fn text(&self) -> Option<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok().map(|()| text)
    }
}
