//! What the balancer counts, for Prometheus. No label names a Service.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family as Labelled;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::pool::{Family, Pools};
use crate::service::Services;

type ByPool<M> = Labelled<[(&'static str, String); 2], M>;

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) is_leader: Gauge,
    pub(crate) failed_passes: Counter,
    pub(crate) takeovers: Counter,
    pub(crate) answers: Counter,
    pub(crate) conflicts: Counter,
    pub(crate) announced: Gauge<u64, AtomicU64>,
    /// This gauge and those below it are set at each scrape.
    pub(crate) waiting: Gauge<u64, AtomicU64>,
    pub(crate) api_server_up: Gauge,
    size: ByPool<Gauge<f64, AtomicU64>>,
    used: ByPool<Gauge<u64, AtomicU64>>,
}

fn add<M: Metric + Default + Clone>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("towline_balancer");
        let to = &mut registry;
        Self {
            is_leader: add(to, "leader", "Whether this replica assigns the addresses"),
            failed_passes: add(to, "assignment_errors", "Rounds of assignment that failed"),
            takeovers: add(to, "takeovers", "Times that this node began to announce an address"),
            answers: add(to, "answers", "ARP requests and neighbour solicitations answered"),
            conflicts: add(to, "conflicts", "Times that another host was found to use an address"),
            announced: add(to, "announced_addresses", "Addresses that this node answers for"),
            waiting: add(to, "waiting_services", "Services that have no address"),
            api_server_up: add(to, "api_server_up", "Whether the API server can be read"),
            size: add(to, "pool_addresses", "Addresses that a pool offers"),
            used: add(to, "pool_used_addresses", "Addresses of a pool that Services have"),
            registry,
        }
    }

    pub(crate) fn text(&self, pools: &Pools, services: &Services) -> Option<String> {
        for pool in pools.all() {
            for family in [Family::V4, Family::V6].into_iter().filter(|family| pool.has(*family)) {
                let labels = [("pool", pool.name.to_string()), ("family", family.to_string())];
                let used = services.values().flat_map(|service| service.occupied_addresses());
                let used = used.filter(|one| Family::of(*one) == family && pool.contains(*one));
                self.size.get_or_create(&labels).set(pool.size(family) as f64);
                self.used.get_or_create(&labels).set(used.count() as u64);
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok().map(|()| text)
    }
}
