//! What the parts of one replica share.

use std::sync::Arc;

use parking_lot::Mutex;
use towline_api::Namespace;
use towline_kube::{Mirror, RetryingReader};
use towline_runtime::HealthSource;

use crate::class::ClassFilter;
use crate::cluster::NamespaceLabels;
use crate::config::Config;
use crate::endpoints::SliceSummaries;
use crate::events::EventQueue;
use crate::metrics::Metrics;
use crate::node::Node;
use crate::service::Services;
use crate::shared_secret::SharedSecret;
use crate::status::LiveStatus;

pub(crate) struct Context {
    pub(crate) reader: RetryingReader,
    pub(crate) namespace: Namespace,
    pub(crate) classes: ClassFilter,
    /// The part of the configuration that the flags give.
    pub(crate) flags: Config,
    /// The namespace of MetalLB's objects, if they are used.
    pub(crate) metallb_namespace: Option<Namespace>,
    /// Whether the replica announces addresses, and does not only allocate them.
    pub(crate) announces: bool,
    /// The configuration in force. With objects, there is none until a set of them has been accepted.
    pub(crate) config: Mutex<Option<Arc<Config>>>,
    /// Its subscribers are also woken by a new configuration.
    pub(crate) services: Mirror<Services>,
    pub(crate) namespaces: Mirror<NamespaceLabels>,
    pub(crate) endpoints: Mirror<SliceSummaries>,
    pub(crate) node: Mirror<Node>,
    pub(crate) secret: SharedSecret,
    pub(crate) events: EventQueue,
    pub(crate) metrics: Metrics,
    pub(crate) status: LiveStatus,
}

impl Context {
    pub(crate) fn config(&self) -> Option<Arc<Config>> {
        self.config.lock().clone()
    }

    pub(crate) fn set_config(&self, config: Config) {
        match config.pools.all().len() {
            0 => tracing::warn!(
                "there is no pool, so no Service gets an address; check that MetalLB's CRDs exist, and the namespace of the IPAddressPools"
            ),
            _ => tracing::info!(
                "the pools are {}",
                towline_api::printable(&config.pools.to_string(), 2000)
            ),
        }
        *self.config.lock() = Some(Arc::new(config));
        self.services.notify();
    }
}

impl HealthSource for Context {
    fn unready_reason(&self) -> Option<String> {
        if !(self.services.is_synced() && self.endpoints.is_synced() && self.node.is_synced()) {
            let cause = self.reader.outage().map(|outage| format!(": {}", outage.cause));
            return Some(format!("it has not read the Services yet{}", cause.unwrap_or_default()));
        }
        if self.config().is_none() {
            let cause = self.status.lock().problems().first().map(|problem| format!(": {problem}"));
            return Some(format!(
                "no set of MetalLB's objects has been accepted yet{}",
                cause.unwrap_or_default()
            ));
        }
        self.secret.unready_reason()
    }

    fn metrics(&self) -> Option<String> {
        let services = &self.services.lock();
        let ours = services.values().filter(|service| self.classes.serves(service));
        let waiting =
            ours.filter(|one| one.addresses().next().is_none() && one.hostname().is_none());
        self.metrics.waiting.set(waiting.count() as u64);
        self.metrics.api_server_up.set(self.reader.outage().is_none().into());
        self.metrics.text(&self.config().unwrap_or_default().pools, services)
    }
}
