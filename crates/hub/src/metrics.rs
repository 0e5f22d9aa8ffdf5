//! The hub's Prometheus metrics. No label holds a name, so a scrape has the same size for any fleet.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Response, StatusCode};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::in_flight::InFlight;

/// Which party caused an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Caller,
    /// The hub, its database, or the hop between replicas.
    Hub,
    /// The agent, or the network to it.
    Link,
    /// The API server.
    Cluster,
}

impl Fault {
    const NAMES: [&str; 4] = ["caller", "hub", "link", "cluster"];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) links_made: Counter,
    pub(crate) link_cuts: Counter,
    pub(crate) link_resumes: Counter,
    pub(crate) link_resumes_refused: Counter,
    pub(crate) stream_resumes: Counter,
    pub(crate) streams_given_up: Counter,
    pub(crate) retries: Counter,
    pub(crate) forwarded: Counter,
    pub(crate) documents_kept: Counter,
    pub(crate) documents_fetched: Counter,
    pub(crate) recordings_whole: Counter,
    pub(crate) recordings_failed: Counter,
    pub(crate) open_requests: InFlight,
    pub(crate) open_followed: InFlight,
    responses: [Counter; 5],
    errors: [Counter; 4],
    latency: Histogram,
    /// The metrics from here on are set at each scrape.
    clusters: [Gauge; 2],
    links: [Gauge; 2],
    streams: [Gauge; 2],
    buffered: Gauge,
    database_up: Gauge,
    audit_waiting: Gauge,
    audit_lost: Counter,
    issuers: [Gauge; 2],
}

fn single<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

/// Registers a family, and returns the metric for each label value, so that no request has to look one up.
fn labelled<M: Default + Clone, const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&'static str; N],
) -> [M; N]
where
    Family<[(&'static str, &'static str); 1], M>: Metric,
{
    let family: Family<_, M> = single(registry, name, help);
    values.map(|value| family.get_or_create(&[(label, value)]).clone())
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("towline");
        let to = &mut registry;
        let latency = Histogram::new(exponential_buckets(0.0005, 2.0, 17));
        to.register(
            "request_duration_seconds",
            "From a request to a cluster until its response's headers",
            latency.clone(),
        );
        let [link_resumes, link_resumes_refused] = labelled(
            to,
            "link_resumes",
            "Attempts to resume a link",
            "result",
            ["resumed", "refused"],
        );
        let [stream_resumes, streams_given_up] = labelled(
            to,
            "stream_resumes",
            "Watches and followed logs that broke",
            "result",
            ["resumed", "given_up"],
        );
        let [recordings_whole, recordings_failed] = labelled(
            to,
            "recordings",
            "Sessions that were to be recorded, by whether all of that was stored",
            "result",
            ["whole", "failed"],
        );
        let [documents_kept, documents_fetched] = labelled(
            to,
            "documents",
            "Discovery and OpenAPI documents that callers got, by where they came from",
            "source",
            ["hub", "cluster"],
        );
        Self {
            documents_kept,
            documents_fetched,
            recordings_whole,
            recordings_failed,
            links_made: single(to, "links_made", "Links that agents have made to this replica"),
            link_cuts: single(to, "link_cuts", "Sockets of links that failed or fell silent"),
            link_resumes,
            link_resumes_refused,
            stream_resumes,
            streams_given_up,
            retries: single(to, "request_retries", "Requests that were tried again"),
            forwarded: single(
                to,
                "requests_forwarded",
                "Requests that were sent to another replica",
            ),
            open_requests: InFlight::default(),
            open_followed: InFlight::default(),
            responses: labelled(
                to,
                "requests",
                "Requests to clusters, by status",
                "code",
                ["1xx", "2xx", "3xx", "4xx", "5xx"],
            ),
            errors: labelled(
                to,
                "errors",
                "Requests that towline refused, or that failed, by whose fault",
                "fault",
                Fault::NAMES,
            ),
            latency,
            clusters: labelled(
                to,
                "clusters",
                "Clusters in the fleet",
                "state",
                ["connected", "disconnected"],
            ),
            links: labelled(
                to,
                "links",
                "Links that this replica holds",
                "state",
                ["whole", "cut"],
            ),
            streams: labelled(
                to,
                "streams",
                "Callers' open requests",
                "kind",
                ["followed", "other"],
            ),
            buffered: single(to, "buffered_bytes", "Bytes that count against --hub-buffer-mib"),
            database_up: single(
                to,
                "database_up",
                "Whether the last read of the database succeeded",
            ),
            audit_waiting: single(
                to,
                "audit_queued_bytes",
                "Audit events that wait for the database",
            ),
            audit_lost: single(to, "audit_lost", "Audit events that found the queue full"),
            issuers: labelled(
                to,
                "issuers",
                "Issuers, by whether the last fetch of their keys worked",
                "keys",
                ["failing", "current"],
            ),
            registry,
        }
    }

    pub(crate) fn answered(&self, status: StatusCode, took: Duration) {
        self.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1].inc();
        self.latency.observe(took.as_secs_f64());
    }

    pub(crate) fn failed(&self, fault: Fault) {
        self.errors[fault as usize].inc();
    }
}

fn set(gauge: &Gauge, value: usize) {
    gauge.set(i64::try_from(value).unwrap_or(i64::MAX));
}

/// Sets the first gauge to `some`, and the second to the rest of `all`.
fn split([first, second]: &[Gauge; 2], Portion { some, all }: Portion) {
    set(first, some);
    set(second, all.saturating_sub(some));
}

/// How many of some things are in one state, and how many there are in all.
pub(crate) struct Portion {
    some: usize,
    all: usize,
}

impl Portion {
    pub(crate) fn of<T>(items: impl IntoIterator<Item = T>, counts: impl Fn(&T) -> bool) -> Self {
        items.into_iter().fold(Self { some: 0, all: 0 }, |sum, item| Self {
            some: sum.some + usize::from(counts(&item)),
            all: sum.all + 1,
        })
    }
}

/// The values that are read from the hub's other parts for each scrape.
pub(crate) struct Readings {
    pub(crate) connected_clusters: Portion,
    pub(crate) intact_links: Portion,
    pub(crate) failing_issuers: Portion,
    pub(crate) buffered_bytes: usize,
    pub(crate) is_database_up: bool,
    pub(crate) audit_queued_bytes: usize,
    pub(crate) audit_lost_events: u64,
}

pub(crate) fn exposition(metrics: &Metrics, readings: Readings) -> Response<Bytes> {
    split(&metrics.clusters, readings.connected_clusters);
    split(&metrics.links, readings.intact_links);
    split(&metrics.issuers, readings.failing_issuers);
    split(
        &metrics.streams,
        Portion {
            some: metrics.open_followed.count() as usize,
            all: metrics.open_requests.count() as usize,
        },
    );
    set(&metrics.buffered, readings.buffered_bytes);
    set(&metrics.database_up, usize::from(readings.is_database_up));
    set(&metrics.audit_waiting, readings.audit_queued_bytes);
    metrics.audit_lost.inner().store(readings.audit_lost_events, Ordering::Relaxed);

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &metrics.registry);
    let mut response = Response::new(text.into());
    let media =
        HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, media);
    response
}
