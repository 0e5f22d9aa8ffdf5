//! Keeping this node's report up to date, in its Lease and in the metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::{sleep, timeout};
use towline_api::ObjectName;
use towline_kube::Api;

use super::announcer::Plans;
use super::plan::Plan;
use super::report::report;
use crate::context::Context;
use crate::status::{HEARTBEAT_INTERVAL, NodeReport, lease_name};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The shortest time between two writes, so that a flapping session cannot load the API server.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const RETRACT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Publisher<'a> {
    context: &'a Context,
    node: &'a ObjectName,
    leases: Api<'a, Lease>,
    name: String,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(context: &'a Context, node: &'a ObjectName) -> Self {
        let leases = Api::namespaced(context.reader.client(), context.namespace.as_str());
        Self {
            context,
            node,
            leases,
            name: lease_name(&context.classes.record_name(), node.as_str()),
        }
    }

    pub(super) async fn run(&self, plans: Plans) -> Infallible {
        let latest = tokio::sync::watch::Sender::new(None);
        let summarise = async {
            loop {
                sleep(CHECK_INTERVAL).await;
                let plan: Arc<Plan> = plans.0.borrow().clone().unwrap_or_default();
                let report = report(self.node.as_str(), &plan, &self.context.status.lock());
                self.context.metrics.set_report(&report);
                latest.send_if_modified(|latest| latest.replace(report.clone()) != Some(report));
            }
        };
        // The metrics must go on while a write waits for the API server.
        let write = async {
            let mut reports = latest.subscribe();
            let mut has_failed = false;
            loop {
                let _ = timeout(
                    if has_failed { MIN_INTERVAL * 4 } else { HEARTBEAT_INTERVAL },
                    reports.changed(),
                )
                .await;
                let Some(report) = reports.borrow_and_update().clone() else { continue };
                let began = Instant::now();
                let written = self.write(&report).await;
                if let (Err(error), false) = (&written, has_failed) {
                    tracing::warn!(
                        "cannot write this node's report, so towline balancer status will not show it: {error}"
                    );
                }
                has_failed = written.is_err();
                sleep(MIN_INTERVAL.saturating_sub(began.elapsed())).await;
            }
        };
        tokio::select! {
            never = summarise => never,
            never = write => never,
        }
    }

    async fn write(&self, report: &NodeReport) -> Result<(), towline_kube::Error> {
        let node_uid = self.context.node.lock().uid.clone();
        let lease = report.lease(&self.context.classes.record_name(), node_uid);
        self.leases.apply(&self.name, "towline-balancer", &lease).await.map(drop)
    }

    /// Removes the report of a replica that is stopping.
    pub(super) async fn retract(&self) {
        let _ = timeout(RETRACT_TIMEOUT, self.leases.delete(&self.name)).await;
    }
}
