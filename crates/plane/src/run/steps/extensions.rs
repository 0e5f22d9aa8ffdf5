//! Waiting for a plane's extensions, and giving them orders.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::objects::Capability;
use towline_api::v1::{
    DesiredPresence, ExtensionOrder, ExtensionReport, FlowKind, OrderReport, OrderState,
};
use towline_api::{ObjectName, Period};

use crate::error::StepError;
use crate::flow::{Reporter, StepRunner};
use crate::run::FlowRun;
use crate::state::Plane;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Why an extension that exists is not ready, from its last report.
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
            let why = match self.hub.extension(name) {
                None => Some("is not installed".to_owned()),
                Some(_) => {
                    extension_problem(self.hub.report(name).await?.as_ref(), Timestamp::now())
                }
            };
            unready.extend(why.map(|why| format!("extension \"{name}\" {why}")));
        }
        if unready.is_empty() { Ok(()) } else { Err(StepError::Transient(unready.join("; "))) }
    }

    async fn outcome(
        &self,
        name: &ObjectName,
        order: &ExtensionOrder,
        reporter: Reporter<'_>,
    ) -> Result<OrderReport, StepError> {
        loop {
            let report = self.hub.report(name).await?;
            let own = report
                .iter()
                .flat_map(|(report, _)| &report.orders)
                .find(|own| (own.id, own.revision) == (order.id, order.revision));
            let doing = match own {
                Some(own) if own.state == OrderState::Done => return Ok(own.clone()),
                Some(own) if own.state == OrderState::Failed => {
                    return Err(StepError::permanent(format!(
                        "extension \"{name}\" failed: {}",
                        own.message
                    )));
                }
                // Whoever deleted it has given up what it made.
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
                    });
                }
                Some(own) => format!("is at work: {}", own.message),
                None => "has not taken the order".to_owned(),
            };
            reporter(format!(
                "extension \"{name}\" {}",
                extension_problem(report.as_ref(), Timestamp::now()).unwrap_or(doing)
            ));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Those that the plane no longer requires are told to remove what they made, as all are unless `is_wanted`.
    pub(crate) async fn order(
        &self,
        provision: Capability,
        is_wanted: bool,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let Plane { name: plane, id, spec, status, .. } = self.plane();
        let addresses = match provision {
            Capability::Dns | Capability::Workers if !status.load_balancer_addresses.is_empty() => {
                status.load_balancer_addresses.iter().map(ToString::to_string).collect()
            }
            _ => status.addresses.clone(),
        };
        let blank = ExtensionOrder {
            plane,
            id,
            revision: status.revision + 1,
            wanted: DesiredPresence::Absent,
            config: Default::default(),
            addresses,
            port: status.ports.map_or(0, |ports| ports.api),
            dns_name: spec.dns_name.clone(),
            networks: spec.networks,
        };
        let earlier = status.orders.iter().filter(|(_, (its, _))| *its == provision);
        let mut orders: std::collections::BTreeMap<_, _> = earlier
            .map(|(name, (_, order))| {
                (
                    name.clone(),
                    ExtensionOrder {
                        revision: blank.revision,
                        wanted: DesiredPresence::Absent,
                        ..order.clone()
                    },
                )
            })
            .collect();
        for required in spec.extensions.iter().filter(|one| {
            is_wanted && self.hub.extension(&one.name).is_some_and(|its| its.provides == provision)
        }) {
            if blank.addresses.is_empty() {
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
                    ..blank.clone()
                },
            );
        }
        self.update(|status| {
            status.orders.extend(
                orders.iter().map(|(name, order)| (name.clone(), (provision, order.clone()))),
            )
        });
        self.save().await?;
        let mut given = Vec::new();
        for (name, order) in &orders {
            let OrderReport { addresses, nodes, .. } = self.outcome(name, order, reporter).await?;
            if order.wanted == DesiredPresence::Present && !nodes.is_empty() {
                self.wait_for_nodes(&nodes, reporter).await?;
            }
            if provision == Capability::LoadBalancer && order.wanted == DesiredPresence::Present {
                if addresses.is_empty() {
                    return Err(StepError::permanent(format!(
                        "extension \"{name}\" is done, but has given no address"
                    )));
                }
                given.extend(addresses);
            }
        }
        self.update(|status| {
            // A flow's graph goes by these, so those of a hibernation or a deletion stay.
            if !matches!(self.kind, FlowKind::Hibernate | FlowKind::Delete) {
                status.orders.retain(|_, (its, order)| {
                    *its != provision || order.wanted == DesiredPresence::Present
                });
            }
            if provision == Capability::LoadBalancer {
                status.load_balancer_addresses = given;
            }
        });
        Ok(())
    }
}
