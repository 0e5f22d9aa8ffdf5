//! Waits for a plane's extensions, and gives them orders.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::objects::Capability;
use towline_api::v1::{
    AbsenceReason, DesiredPresence, ExtensionOrder, ExtensionReport, FlowKind, OrderReport,
    OrderState,
};
use towline_api::{ObjectName, Period};

use crate::error::StepError;
use crate::flow::{Reporter, StepRunner};
use crate::run::FlowRun;
use crate::state::Plane;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Says why an installed extension is not ready, judging by its latest report. `None` means that it is ready.
pub fn extension_problem(
    report: Option<&(ExtensionReport, Timestamp)>,
    now: Timestamp,
) -> Option<String> {
    match report {
        None => Some("has never reported".to_owned()),
        Some((_, seen)) if ExtensionReport::TIMEOUT.after(*seen) < now => {
            Some(format!("has not reported for {}", Period::rounded_between(*seen, now)))
        }
        Some((report, _)) => {
            report.problem.as_ref().map(|problem| format!("is not healthy: {problem}"))
        }
    }
}

impl FlowRun<'_> {
    pub(crate) async fn check_extensions(&self) -> Result<(), StepError> {
        let mut unready = Vec::new();
        for name in self.plane().spec.extensions.iter().map(|required| &required.name) {
            let problem = match self.hub.extension(name) {
                None => Some("is not installed".to_owned()),
                Some(_) => {
                    extension_problem(self.hub.report(name).await?.as_ref(), Timestamp::now())
                }
            };
            unready.extend(problem.map(|problem| format!("extension \"{name}\" {problem}")));
        }
        if unready.is_empty() { Ok(()) } else { Err(StepError::Transient(unready.join("; "))) }
    }

    async fn wait_for_order(
        &self,
        name: &ObjectName,
        order: &ExtensionOrder,
        reporter: Reporter<'_>,
    ) -> Result<OrderReport, StepError> {
        loop {
            let report = self.hub.report(name).await?;
            let order_report =
                report.iter().flat_map(|(report, _)| &report.orders).find(|order_report| {
                    (order_report.id, order_report.revision) == (order.id, order.revision)
                });
            let progress = match order_report {
                Some(order_report) if order_report.state == OrderState::Done => {
                    return Ok(order_report.clone());
                }
                Some(order_report) if order_report.state == OrderState::Failed => {
                    return Err(StepError::permanent(format!(
                        "extension \"{name}\" failed: {}",
                        order_report.message
                    )));
                }
                // Whoever deleted the Extension has abandoned the resources that it made.
                _ if order.wanted == DesiredPresence::Absent
                    && self.hub.extension(name).is_none() =>
                {
                    return Ok(OrderReport {
                        id: order.id,
                        revision: order.revision,
                        state: OrderState::Done,
                        message: String::new(),
                        addresses: Vec::new(),
                        nodes: Vec::new(),
                        progress: 0,
                    });
                }
                Some(order_report) => {
                    self.bytes_transferred.set(order_report.progress.into());
                    format!("is at work: {}", order_report.message)
                }
                None => "has not taken the order".to_owned(),
            };
            reporter(format!(
                "extension \"{name}\" {}",
                extension_problem(report.as_ref(), Timestamp::now()).unwrap_or(progress)
            ));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Orders a capability from the extensions, and waits for them. An extension that the plane no longer
    /// requires is told to remove what it made. If `is_wanted` is false, all of them are.
    pub(crate) async fn order(
        &self,
        capability: Capability,
        is_wanted: bool,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let Plane { name: plane, id, spec, status, .. } = self.plane();
        let addresses = match capability {
            Capability::Dns | Capability::Workers if !status.load_balancer_addresses.is_empty() => {
                status.load_balancer_addresses.iter().map(ToString::to_string).collect()
            }
            _ => status.addresses.clone(),
        };
        let template = ExtensionOrder {
            plane,
            id,
            revision: status.revision + 1,
            wanted: DesiredPresence::Absent,
            config: Default::default(),
            addresses,
            port: status.ports.map_or(0, |ports| ports.api),
            dns_name: spec.dns_name.clone(),
            networks: spec.networks,
            version: status.version,
            reason: Some(match self.kind {
                FlowKind::Hibernate => AbsenceReason::Hibernation,
                FlowKind::Delete => AbsenceReason::Deletion,
                _ => AbsenceReason::Removal,
            }),
        };
        let earlier = status.orders.iter().filter(|(_, (other, _))| *other == capability);
        let mut orders: std::collections::BTreeMap<_, _> = earlier
            .map(|(name, (_, order))| {
                (
                    name.clone(),
                    ExtensionOrder {
                        revision: template.revision,
                        wanted: DesiredPresence::Absent,
                        reason: template.reason,
                        ..order.clone()
                    },
                )
            })
            .collect();
        for required in spec.extensions.iter().filter(|one| {
            is_wanted
                && self
                    .hub
                    .extension(&one.name)
                    .is_some_and(|extension| extension.provides == capability)
        }) {
            if template.addresses.is_empty() {
                return Err(StepError::permanent(format!(
                    "its API server listens only on loopback, so extension \"{}\" is of no use; give the hub --plane-address",
                    required.name
                )));
            }
            orders.insert(
                required.name.clone(),
                ExtensionOrder {
                    wanted: DesiredPresence::Present,
                    config: required.config.clone(),
                    reason: None,
                    ..template.clone()
                },
            );
        }
        self.update(|status| {
            status.orders.extend(
                orders.iter().map(|(name, order)| (name.clone(), (capability, order.clone()))),
            )
        });
        self.save().await?;
        let mut load_balancer_addresses = Vec::new();
        for (name, order) in &orders {
            let OrderReport { addresses, nodes, .. } =
                self.wait_for_order(name, order, reporter).await?;
            if order.wanted == DesiredPresence::Present && !nodes.is_empty() {
                self.wait_for_nodes(&nodes, reporter).await?;
            }
            if capability == Capability::LoadBalancer && order.wanted == DesiredPresence::Present {
                if addresses.is_empty() {
                    return Err(StepError::permanent(format!(
                        "extension \"{name}\" is done, but has given no address"
                    )));
                }
                load_balancer_addresses.extend(addresses);
            }
        }
        self.update(|status| {
            // A flow's graph is built from the orders, so a hibernation or a deletion keeps them for
            // resuming.
            if !matches!(self.kind, FlowKind::Hibernate | FlowKind::Delete) {
                status.orders.retain(|_, (other, order)| {
                    *other != capability || order.wanted == DesiredPresence::Present
                });
            }
            if capability == Capability::LoadBalancer {
                status.load_balancer_addresses = load_balancer_addresses;
            }
        });
        Ok(())
    }
}
