//! The controller's work for Gateways. Every replica opens their ports, and the leader also writes.

mod definitions;
mod manifests;
mod ports;
mod provision;
mod sockets;
mod status;

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;
use towline_kube::ObjectKey;

use super::Controller;
use crate::gateway::Exposures;

/// What the loops for Gateways share.
pub(crate) struct Gateways {
    /// The edge's own Deployment and Service. With `None`, listeners are bound at their Gateways' addresses.
    own_pods: Option<ObjectKey>,
    /// Whether the first translation is being served, or there is nothing to translate.
    is_served: AtomicBool,
    /// What this replica's sockets give each Gateway, and what the leader's Services do.
    by_sockets: Mutex<Exposures>,
    by_services: Mutex<Exposures>,
    /// Signals that a status may have to be written.
    status_due: watch::Sender<()>,
    /// Signals that the Gateways, their classes or their ports have changed.
    resolved: watch::Sender<()>,
}

impl Gateways {
    pub(crate) fn new(own_pods: Option<ObjectKey>) -> Self {
        Self {
            own_pods,
            is_served: AtomicBool::new(false),
            by_sockets: Mutex::default(),
            by_services: Mutex::default(),
            status_due: watch::Sender::new(()),
            resolved: watch::Sender::new(()),
        }
    }

    pub(crate) fn is_served(&self) -> bool {
        self.is_served.load(Relaxed)
    }
}

pub(super) async fn lead(controller: &Controller) -> Infallible {
    let gateways = &controller.gateways;
    // What an earlier term as leader has found may be out of date.
    gateways.by_services.lock().clear();
    let provide = async {
        match &gateways.own_pods {
            Some(own_pods) => provision::provide_services(controller, own_pods).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        never = provide => never,
        never = definitions::ensure(controller) => never,
        never = status::write_statuses(controller) => never,
    }
}
