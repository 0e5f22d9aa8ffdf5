//! The addresses that this node should announce, and the Events about them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tokio::sync::watch;
use towline_kube::{EventPacer, ObjectKey};

use crate::cluster::servable;
use crate::context::Context;
use crate::events::{Reason, ServiceEvent};

/// An Event for the Service that has an address.
pub(crate) struct AddressEvent {
    pub(crate) address: IpAddr,
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

/// An announcer's whole view of the cluster.
pub(crate) struct Targets<'a> {
    context: &'a Context,
    /// The receivers that are woken by changes to the Services and to their endpoints.
    changes: [watch::Receiver<()>; 2],
    services: BTreeMap<IpAddr, ObjectKey>,
    warnings: EventPacer<ServiceEvent>,
}

impl<'a> Targets<'a> {
    /// Creates the view, which has no address until the mirrors have synced. Call it before they begin to
    /// sync.
    pub(crate) fn new(context: &'a Context) -> Self {
        Self {
            context,
            changes: [context.services.subscribe(), context.endpoints.subscribe()],
            services: BTreeMap::new(),
            warnings: EventPacer::default(),
        }
    }

    /// Catches up with the cluster, and returns whether the addresses may have changed.
    pub(crate) fn refresh(&mut self) -> bool {
        if !self.changes.iter().any(|changes| changes.has_changed().unwrap_or(false)) {
            return false;
        }
        self.changes.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let Context { pools, classes, services, endpoints, .. } = self.context;
        self.services = servable(pools, classes, &services.lock(), &endpoints.lock());
        true
    }

    /// Returns the addresses to announce, as of the last refresh.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.services.keys().copied()
    }

    /// Records an Event for something that has happened once.
    pub(crate) fn record(&self, event: AddressEvent) {
        if let Some(event) = self.for_service(event) {
            self.context.events.push(event);
        }
    }

    /// Takes all current warnings, and records those that are due.
    pub(crate) fn set_warnings(&mut self, warnings: Vec<AddressEvent>) {
        let warnings = warnings.into_iter().filter_map(|event| self.for_service(event)).collect();
        self.context.events.push_due(&mut self.warnings, warnings);
    }

    fn for_service(&self, event: AddressEvent) -> Option<ServiceEvent> {
        let services = self.context.services.lock();
        let service = services.get(self.services.get(&event.address)?)?;
        Some(ServiceEvent::new(service, event.reason, event.message))
    }
}
