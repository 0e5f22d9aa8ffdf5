//! What the balancer counts, for Prometheus. No label names a Service.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family as Labelled;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::pool::{Family, Pools};
use crate::service::{Service, Services};
use crate::status::NodeReport;

type ByPool<M> = Labelled<[(&'static str, String); 2], M>;
type ByPeer<M> = Labelled<[(&'static str, String); 1], M>;

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) is_leader: Gauge,
    pub(crate) failed_passes: Counter,
    pub(crate) takeovers: Counter,
    pub(crate) answers: Counter,
    pub(crate) conflicts: Counter,
    pub(crate) rejected_claims: Counter,
    pub(crate) announced: Gauge<u64, AtomicU64>,
    pub(crate) are_objects_refused: Gauge,
    is_node_fit: Gauge,
    session_up: ByPeer<Gauge>,
    session_failures: ByPeer<Counter>,
    routes: ByPeer<Gauge<u64, AtomicU64>>,
    bfd_up: ByPeer<Gauge>,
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
            rejected_claims: add(
                to,
                "rejected_claims",
                "Layer 2 claims that had another key, or were replayed",
            ),
            are_objects_refused: add(
                to,
                "objects_refused",
                "Whether this replica checks MetalLB's objects and refuses them",
            ),
            is_node_fit: add(to, "node_fit", "Whether this node is fit to announce addresses"),
            session_up: add(
                to,
                "bgp_session_up",
                "Whether the BGP session with a peer is established",
            ),
            session_failures: add(
                to,
                "bgp_session_failures",
                "Times that the BGP session with a peer went down",
            ),
            routes: add(to, "bgp_routes", "Routes that this node advertises to a peer"),
            bfd_up: add(to, "bfd_session_up", "Whether the BFD session with a peer is up"),
            waiting: add(to, "waiting_services", "Services that have no address"),
            api_server_up: add(to, "api_server_up", "Whether the API server can be read"),
            size: add(to, "pool_addresses", "Addresses that a pool offers"),
            used: add(to, "pool_used_addresses", "Addresses of a pool that Services have"),
            registry,
        }
    }

    pub(crate) fn set_report(&self, report: &NodeReport) {
        self.is_node_fit.set(report.unfit.is_none().into());
        self.session_up.clear();
        self.session_failures.clear();
        self.routes.clear();
        self.bfd_up.clear();
        for session in &report.sessions {
            let labels = [("peer", session.peer.clone())];
            self.session_up.get_or_create(&labels).set(session.is_established.into());
            self.session_failures.get_or_create(&labels).inc_by(session.failures);
            self.routes.get_or_create(&labels).set(session.routes as u64);
            if let Some(is_up) = session.is_bfd_up {
                self.bfd_up.get_or_create(&labels).set(is_up.into());
            }
        }
    }

    pub(crate) fn text(&self, pools: &Pools, services: &Services) -> Option<String> {
        let mut used = HashMap::<_, u64>::new();
        for address in
            services.values().flat_map(Service::occupied_addresses).collect::<BTreeSet<_>>()
        {
            if let Some(pool) = pools.holding(address) {
                *used.entry((&pool.name, Family::of(address))).or_default() += 1;
            }
        }
        self.size.clear();
        self.used.clear();
        for pool in pools.all() {
            for family in Family::BOTH.into_iter().filter(|family| pool.has(*family)) {
                let labels = [("pool", pool.name.to_string()), ("family", family.to_string())];
                self.size.get_or_create(&labels).set(pool.size(family) as f64);
                self.used
                    .get_or_create(&labels)
                    .set(used.get(&(&pool.name, family)).copied().unwrap_or(0));
            }
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok().map(|()| text)
    }
}
