//! The controller's metrics, and the page that shows them together with the proxy's.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::exemplar::Exemplar;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use towline_proxy::RouteStats;

use crate::gateway::{KindKey, Translator};
use crate::ingress::Translation;

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    pub(crate) proxy: Arc<towline_proxy::Metrics>,
    pub(crate) tables: Counter,
    pub(crate) issued: Counter,
    pub(crate) failed_orders: Counter,
    pub(crate) is_api_server_away: Gauge,
    pub(crate) has_bad_rules: Gauge,
    pub(crate) has_bad_geoip: Gauge,
    pub(crate) failing_lists: Gauge,
    pub(crate) is_crowdsec_away: Gauge,
    pub(crate) crowdsec_decisions: Gauge,
}

impl Metrics {
    pub(crate) fn text(&self, table: Arc<Translation>, gateways: GatewayCounts) -> String {
        let mut registry = Registry::with_prefix("towline_edge");
        self.proxy.register(&mut registry);
        for (name, help, counter) in [
            ("tables", "Route tables built", &self.tables),
            ("certificates_issued", "Certificates got by ACME", &self.issued),
            ("failed_orders", "ACME orders that failed", &self.failed_orders),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "api_server_away",
            "1 while the API server cannot be read",
            self.is_api_server_away.clone(),
        );
        registry.register(
            "bad_rules",
            "1 while the files of --rules cannot be loaded",
            self.has_bad_rules.clone(),
        );
        for (name, help, gauge) in [
            ("bad_geoip", "1 while the files of --geoip cannot be loaded", &self.has_bad_geoip),
            ("failing_lists", "Lists whose last fetch has failed", &self.failing_lists),
            ("crowdsec_away", "1 while CrowdSec cannot be read", &self.is_crowdsec_away),
            ("crowdsec_decisions", "Networks that CrowdSec has banned", &self.crowdsec_decisions),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register_collector(Box::new(ByIngress(self.proxy.clone(), table)));
        registry.register_collector(Box::new(gateways));
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

const NO_EXEMPLAR: Option<&Exemplar<Vec<(String, String)>, u64>> = None;

/// Returns the number of responses in each status class that has any.
fn responses(stats: &RouteStats) -> impl Iterator<Item = (u64, &'static str)> {
    let counts = stats.responses().into_iter().zip(["1xx", "2xx", "3xx", "4xx", "5xx"]);
    counts.filter(|(count, _)| *count > 0)
}

/// The number of Gateways, and the counters of their routes.
#[derive(Debug)]
pub(crate) struct GatewayCounts {
    gateways: usize,
    routes: Vec<(KindKey, Arc<RouteStats>)>,
}

impl GatewayCounts {
    pub(crate) fn of(translator: &Translator) -> Self {
        Self { gateways: translator.served.len(), routes: translator.stats() }
    }
}

impl Collector for GatewayCounts {
    fn encode(&self, mut to: DescriptorEncoder<'_>) -> fmt::Result {
        let routes = self.routes.iter().map(|((kind, key), stats)| {
            (
                [("kind", kind.name()), ("namespace", &*key.namespace), ("route", &*key.name)],
                &**stats,
            )
        });
        let help = "Requests of HTTPRoutes and GRPCRoutes that have ended";
        let mut requests =
            to.encode_descriptor("route_requests", help, None, MetricType::Counter)?;
        for ([kind, namespace, name], stats) in routes.clone() {
            for (count, code) in responses(stats) {
                requests
                    .encode_family(&[kind, namespace, name, ("code", code)])?
                    .encode_counter(&count, NO_EXEMPLAR)?;
            }
        }
        for (name, help, read) in [
            (
                "route_streams",
                "Connections and UDP sessions of TCP, TLS and UDP routes that have ended",
                RouteStats::streams as fn(_) -> _,
            ),
            ("route_response_bytes", "Bytes that routes have sent to clients", RouteStats::bytes),
        ] {
            let mut counters = to.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, stats) in routes.clone().filter(|(_, stats)| read(stats) > 0) {
                counters.encode_family(&labels)?.encode_counter(&read(stats), NO_EXEMPLAR)?;
            }
        }
        for (name, help, count) in [
            ("gateways", "Gateways served", self.gateways),
            ("routes", "Routes attached to them", self.routes.len()),
        ] {
            to.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(count as u64))?;
        }
        Ok(())
    }
}

struct ByIngress(Arc<towline_proxy::Metrics>, Arc<Translation>);

impl fmt::Debug for ByIngress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ByIngress")
    }
}

impl Collector for ByIngress {
    fn encode(&self, mut to: DescriptorEncoder<'_>) -> fmt::Result {
        let Self(metrics, table) = self;
        let named = table.stats.iter().map(|(key, stats)| (&*key.namespace, &*key.name, &**stats));
        let all = named.chain([("", "", &metrics.unrouted)]);
        let mut requests = to.encode_descriptor(
            "requests",
            "Requests that have ended",
            None,
            MetricType::Counter,
        )?;
        for (namespace, ingress, stats) in all.clone() {
            for (count, code) in responses(stats) {
                requests
                    .encode_family(&[
                        ("namespace", namespace),
                        ("ingress", ingress),
                        ("code", code),
                    ])?
                    .encode_counter(&count, NO_EXEMPLAR)?;
            }
        }
        let mut bytes = to.encode_descriptor(
            "response_bytes",
            "Bytes in the bodies of responses",
            None,
            MetricType::Counter,
        )?;
        for (namespace, ingress, stats) in all.filter(|(.., stats)| stats.bytes() > 0) {
            bytes
                .encode_family(&[("namespace", namespace), ("ingress", ingress)])?
                .encode_counter(&stats.bytes(), NO_EXEMPLAR)?;
        }
        for (name, help, count) in [
            ("ingresses", "Ingresses served", table.stats.len()),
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
