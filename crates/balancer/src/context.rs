//! What the allocator, the announcer and the probes of one replica share.

use towline_api::Namespace;
use towline_kube::{Mirror, RetryingReader};
use towline_runtime::HealthSource;

use crate::class::ClassFilter;
use crate::cluster::SliceSummaries;
use crate::events::EventQueue;
use crate::metrics::Metrics;
use crate::pool::Pools;
use crate::service::Services;

pub(crate) struct Context {
    pub(crate) reader: RetryingReader,
    pub(crate) namespace: Namespace,
    pub(crate) pools: Pools,
    pub(crate) classes: ClassFilter,
    pub(crate) services: Mirror<Services>,
    pub(crate) endpoints: Mirror<SliceSummaries>,
    pub(crate) events: EventQueue,
    pub(crate) metrics: Metrics,
}

impl HealthSource for Context {
    fn unready_reason(&self) -> Option<String> {
        let is_synced = self.services.is_synced() && self.endpoints.is_synced();
        let cause = self.reader.outage().map(|outage| format!(": {}", outage.cause));
        (!is_synced)
            .then(|| format!("it has not read the Services yet{}", cause.unwrap_or_default()))
    }

    fn metrics(&self) -> Option<String> {
        let services = &self.services.lock();
        let ours = services.values().filter(|service| self.classes.serves(service));
        let waiting =
            ours.filter(|one| one.addresses().next().is_none() && one.hostname().is_none());
        self.metrics.waiting.set(waiting.count() as u64);
        self.metrics.api_server_up.set(self.reader.outage().is_none().into());
        self.metrics.text(&self.pools, services)
    }
}
