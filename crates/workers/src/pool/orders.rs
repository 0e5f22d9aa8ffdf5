//! Brings the machines of one plane to that plane's order, one pass at a time.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout};
use towline_api::v1::{AbsenceReason, DesiredPresence, ExtensionOrder, OrderReport, OrderState};
use towline_api::{ClusterId, NodeName};
use towline_runtime::files;

use super::cluster::{Snapshot, Timers};
use super::config::PoolConfig;
use super::ledger::{Loan, Loans, Phase};
use super::plan::{Member, Plan, plan};
use super::{Fault, Pool};

const PASS_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a pass has not finished.
#[derive(Debug, thiserror::Error)]
enum PassError {
    #[error("{0}")]
    Plane(#[from] towline_kube::Error),
    #[error("{0}")]
    Hub(#[from] towline_client::Error),
    #[error("{0}")]
    Ledger(#[from] files::Error),
    #[error("the plane has not answered within {PASS_TIMEOUT:?}")]
    TimedOut,
}

/// How far an order has got.
enum Outcome {
    Done(Vec<NodeName>),
    Working(String),
    Failed(String),
}

/// What the pool remembers of a plane between the passes for one order.
#[derive(Default)]
pub(super) struct PlaneMemory {
    client: Option<towline_kube::Client>,
    timers: Timers,
    /// How many nodes serve with the plane's version.
    progress: u32,
}

/// Returns the report for an order that no pass has looked at yet.
pub(super) fn first_report(order: &ExtensionOrder) -> OrderReport {
    OrderReport {
        id: order.id,
        revision: order.revision,
        state: OrderState::Working,
        message: "it is looking at the plane".to_owned(),
        addresses: Vec::new(),
        nodes: Vec::new(),
        progress: 0,
    }
}

impl Pool<'_> {
    fn loans_of(&self, plane: ClusterId) -> Loans {
        self.ledger.loans().into_iter().filter(|(_, loan)| loan.plane_id == plane).collect()
    }

    async fn connect<'m>(
        &self,
        order: &ExtensionOrder,
        known: &'m mut Option<towline_kube::Client>,
    ) -> Result<&'m towline_kube::Client, PassError> {
        let client = match known.take() {
            Some(client) => client,
            None => self.hub.cluster_client(&order.plane).await?,
        };
        Ok(known.insert(client))
    }

    /// Says what a machine is doing, and what holds it up.
    fn describe(&self, name: &NodeName, phase: Phase, obstacle: Option<String>) -> String {
        let fault = self.faults.borrow().get(name).map(|fault| fault.message.clone());
        let cause = obstacle.or(fault).map(|cause| format!(": {cause}"));
        format!("machine {name} {}{}", phase.activity(), cause.unwrap_or_default())
    }

    /// Reserves up to `count` free machines, those without a fault first. Returns how many are missing.
    fn lend(
        &self,
        order: &ExtensionOrder,
        snapshot: &Snapshot,
        count: usize,
    ) -> Result<usize, PassError> {
        let faults = self.faults.borrow();
        // A Node of the same name belongs to another machine, whose worker a join would revoke.
        let mut free: Vec<_> = (self.inventory.keys())
            .filter(|name| self.ledger.loan(name).is_none() && snapshot.node(name).is_none())
            .filter(|name| faults.get(*name).is_none_or(|fault| fault.retry_at <= Instant::now()))
            .collect();
        free.sort_by_key(|name| faults.get(*name).map(|fault| fault.retry_at));
        for name in free.iter().take(count) {
            let loan =
                Loan { plane: order.plane.clone(), plane_id: order.id, phase: Phase::Reserved };
            self.ledger.set(name, Some(loan))?;
        }
        Ok(count.saturating_sub(free.len()))
    }

    /// Deletes the pool's Nodes whose machines the plane no longer has, as a restore brings them back.
    /// Returns whether there were any.
    async fn remove_stale_nodes(
        &self,
        order: &ExtensionOrder,
        snapshot: &Snapshot,
        loans: &Loans,
    ) -> Result<bool, PassError> {
        let is_stale = |name: &&NodeName| {
            !loans.contains_key(*name)
                && snapshot.node(name).is_some_and(|node| node.is_from(self.name.as_str()))
        };
        let stale = Vec::from_iter(self.inventory.keys().filter(is_stale));
        for name in &stale {
            self.hub.remove_worker(&order.plane, name).await?;
        }
        Ok(!stale.is_empty())
    }

    /// A shortage fails the order if a machine could not join. Otherwise the order waits for a free machine.
    fn shortage(&self, missing: usize) -> Outcome {
        let faults = self.faults.borrow();
        let failed = faults.iter().find(|(_, fault)| fault.is_in_joining());
        let is_coming_back =
            |(name, loan): (&NodeName, &Loan)| loan.phase.is_wiping() && !faults.contains_key(name);
        let lack = format!("the pool has no free machine for {missing} of the plane's nodes");
        match failed.filter(|_| !self.ledger.loans().iter().any(is_coming_back)) {
            Some((name, Fault { message, .. })) => {
                Outcome::Failed(format!("{lack}; machine {name} could not join: {message}"))
            }
            None => Outcome::Working(lack),
        }
    }

    async fn provide(
        &self,
        order: &ExtensionOrder,
        memory: &mut PlaneMemory,
    ) -> Result<Outcome, PassError> {
        let config = match PoolConfig::read(&json!(order.config), self.inventory.len()) {
            Ok(config) => config,
            Err(error) => return Ok(Outcome::Failed(format!("config: {error}"))),
        };
        let client = self.connect(order, &mut memory.client).await?;
        let loans = self.loans_of(order.id);
        let needs_pods = config.min < config.max
            || loans.len() > config.min
            || loans.values().any(|loan| loan.phase.repels_pods());
        let snapshot = Snapshot::take(client, needs_pods).await?;
        if self.remove_stale_nodes(order, &snapshot, &loans).await? {
            return Ok(Outcome::Working("it is deleting Nodes that have no machine".to_owned()));
        }
        let members = snapshot.members(&loans, &self.with_data.borrow(), &mut memory.timers);
        let Plan { lend, changes } =
            plan(&config, order.version, &members, snapshot.has_pending_pods(&config));
        for (name, phase) in &changes {
            self.ledger.advance(name, &loans[name], Some(*phase))?;
        }
        let missing = self.lend(order, &snapshot, lend)?;
        let mut unfinished = Vec::new();
        for member in &members {
            let Member { name, phase, unready_for, .. } = member;
            let obstacle = snapshot.adjust(client, self.name.as_str(), &config, member).await?;
            let is_late =
                *phase == Phase::Active && unready_for.is_some() && member.counts(&config);
            let obstacle = obstacle.or(is_late.then(|| snapshot.why_unready(name)));
            if obstacle.is_some() || *phase != Phase::Active && !phase.is_wiping() {
                unfinished.push(self.describe(name, *phase, obstacle));
            }
        }
        let counted: Vec<_> = members.iter().filter(|member| member.counts(&config)).collect();
        let current = counted.iter().filter(|member| member.version == order.version);
        memory.progress = u32::try_from(current.count()).unwrap_or(u32::MAX);
        Ok(if missing > 0 && counted.len() < config.min {
            self.shortage(missing)
        } else if !unfinished.is_empty() {
            Outcome::Working(unfinished[..unfinished.len().min(3)].join("; "))
        } else if !changes.is_empty() || lend > missing {
            Outcome::Working("it is choosing machines".to_owned())
        } else if counted.len() > config.max {
            Outcome::Failed(format!(
                "it cannot return any of the {} nodes, since each holds volumes; delete those, or ask for more nodes",
                counted.len()
            ))
        } else {
            Outcome::Done(counted.iter().map(|member| member.name.clone()).collect())
        })
    }

    /// Returns the plane's machines. Unless the plane is deleted, those with volumes stay.
    async fn withdraw(
        &self,
        order: &ExtensionOrder,
        memory: &mut PlaneMemory,
    ) -> Result<Outcome, PassError> {
        let loans = self.loans_of(order.id);
        let is_in_use = |loan: &Loan| !loan.phase.is_wiping() && loan.phase != Phase::Parked;
        if order.reason == Some(AbsenceReason::Deletion) {
            for (name, loan) in &loans {
                self.ledger.advance(
                    name,
                    loan,
                    (loan.phase != Phase::Reserved).then_some(Phase::Erasing),
                )?;
            }
        } else if loans.values().any(is_in_use) {
            let snapshot =
                Snapshot::take(self.connect(order, &mut memory.client).await?, false).await?;
            let kept = Vec::from_iter(loans.keys().filter(|name| {
                snapshot.has_volumes(name) || self.with_data.borrow().contains(*name)
            }));
            if let Some(name) =
                kept.first().filter(|_| order.reason != Some(AbsenceReason::Hibernation))
            {
                return Ok(Outcome::Failed(format!(
                    "node {name} holds volumes; delete those, or put the extension back into the plane's spec"
                )));
            }
            for (name, loan) in loans.iter().filter(|(_, loan)| is_in_use(loan)) {
                let next = if kept.contains(&name) { Phase::Parked } else { Phase::Returning };
                self.ledger.advance(name, loan, (loan.phase != Phase::Reserved).then_some(next))?;
            }
        }
        // A machine that cannot be wiped now stays out of use, and does not hold up its plane.
        let is_stuck =
            |name| self.faults.borrow().get(name).is_some_and(|fault| fault.phase.is_wiping());
        let loans = self.loans_of(order.id);
        let left =
            loans.iter().find(|(name, loan)| loan.phase != Phase::Parked && !is_stuck(*name));
        Ok(match left {
            Some((name, loan)) => Outcome::Working(self.describe(name, loan.phase, None)),
            None => Outcome::Done(Vec::new()),
        })
    }

    /// Makes one pass for an order, and returns its report.
    pub(super) async fn pass(
        &self,
        order: &ExtensionOrder,
        memory: &mut PlaneMemory,
    ) -> OrderReport {
        let work = async {
            match order.wanted {
                DesiredPresence::Present => self.provide(order, memory).await,
                DesiredPresence::Absent => self.withdraw(order, memory).await,
            }
        };
        let outcome = timeout(PASS_TIMEOUT, work).await.unwrap_or(Err(PassError::TimedOut));
        let outcome = outcome.unwrap_or_else(|error| {
            // While the plane cannot be seen, no node's time runs out.
            *memory = PlaneMemory { progress: memory.progress, ..PlaneMemory::default() };
            Outcome::Working(error.to_string())
        });
        let (state, message, nodes) = match outcome {
            Outcome::Done(nodes) => (OrderState::Done, String::new(), nodes),
            Outcome::Working(message) => (OrderState::Working, message, Vec::new()),
            Outcome::Failed(message) => (OrderState::Failed, message, Vec::new()),
        };
        OrderReport { state, message, nodes, progress: memory.progress, ..first_report(order) }
    }
}
