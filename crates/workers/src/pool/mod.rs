//! An Extension that lends the machines of a list to planes, and installs their nodes over SSH.
//!
//! The ledger gives each lent machine a phase. One loop for each plane decides on the phases from what it
//! sees in the plane, and one loop for each machine does the work of a phase. Every step can be repeated, so
//! the pool may be killed at any time. Its nodes keep running without it.

mod cluster;
mod config;
mod inventory;
mod ledger;
mod machines;
mod orders;
mod plan;
mod session;
mod views;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::Instant;
use towline_api::v1::{ExtensionOrder, ExtensionReport, OrderReport, OrderState, Role};
use towline_api::{ClusterId, NodeName, ObjectName};
use towline_client::{Client, Error};
use towline_runtime::files::DataDir;
use towline_runtime::{Backoff, Failure};

use self::inventory::Inventory;
use self::ledger::{Ledger, Phase};
use self::orders::{PlaneMemory, first_report};

/// The time between passes over a plane that has what it asked for, and over any other plane.
const SETTLED_INTERVAL: Duration = Duration::from_secs(10);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// A machine that could not join is passed over for this long, or until a plane sends a new order.
const JOIN_RETRY: Duration = Duration::from_secs(300);

/// The settings that [`run`] takes.
pub struct Options {
    /// The name of the Extension on the hub.
    pub name: ObjectName,
    /// The file that lists the machines.
    pub machines: PathBuf,
    /// The directory that holds the ledger.
    pub data_dir: PathBuf,
}

/// The last failure of a machine.
struct Fault {
    /// The phase that has failed.
    phase: Phase,
    message: String,
    retry_at: Instant,
}

impl Fault {
    fn new(phase: Phase, error: &dyn std::error::Error) -> Self {
        Self { phase, message: error.to_string(), retry_at: Instant::now() + JOIN_RETRY }
    }

    fn is_in_joining(&self) -> bool {
        matches!(self.phase, Phase::Reserved | Phase::Joining)
    }
}

struct Pool<'a> {
    hub: &'a Client,
    name: ObjectName,
    inventory: Inventory,
    ledger: Ledger,
    /// The hub's latest answer.
    orders: watch::Sender<Vec<ExtensionOrder>>,
    reports: watch::Sender<BTreeMap<ClusterId, OrderReport>>,
    faults: RefCell<BTreeMap<NodeName, Fault>>,
    /// The machines that have refused to be wiped, because they hold the data of claims.
    with_data: RefCell<BTreeSet<NodeName>>,
}

impl Pool<'_> {
    /// Makes passes for one order, until the hub replaces or drops that order.
    async fn follow(&self, order: ExtensionOrder) {
        let passes = async {
            let mut memory = PlaneMemory::default();
            let mut changes = self.ledger.subscribe();
            loop {
                let report = self.pass(&order, &mut memory).await;
                let is_busy = report.state == OrderState::Working;
                self.reports.send_if_modified(|reports| {
                    let is_current = |known: &&mut OrderReport| known.revision == report.revision;
                    let known = reports.get_mut(&order.id).filter(is_current);
                    known.is_some_and(|known| std::mem::replace(known, report) != *known)
                });
                let interval = if is_busy { BUSY_INTERVAL } else { SETTLED_INTERVAL };
                let _ = tokio::time::timeout(interval, changes.changed()).await;
            }
        };
        let mut orders = self.orders.subscribe();
        tokio::select! {
            biased;
            _ = orders.wait_for(|orders| !orders.contains(&order)) => {}
            () = passes => {}
        }
    }

    async fn follow_orders(&self) {
        let mut changes = self.orders.subscribe();
        let mut known = Vec::new();
        let mut running = FuturesUnordered::new();
        loop {
            let orders = changes.borrow_and_update().clone();
            let new = orders.iter().filter(|order| !known.contains(*order));
            running.extend(new.map(|order| self.follow(order.clone())));
            known = orders;
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = running.next() => {}
            }
        }
    }

    fn accept(&self, orders: Vec<ExtensionOrder>) -> Result<(), Failure> {
        // Only an order proves that a plane was deleted, so without one the volumes are kept.
        for (name, loan) in self.ledger.loans() {
            if !loan.phase.is_wiping() && orders.iter().all(|order| order.id != loan.plane_id) {
                self.ledger.advance(&name, &loan, Some(Phase::Returning))?;
            }
        }
        if orders.iter().any(|order| !self.orders.borrow().contains(order)) {
            self.faults.borrow_mut().retain(|_, fault| !fault.is_in_joining());
            self.with_data.borrow_mut().clear();
        }
        self.reports.send_modify(|reports| {
            let report_of = |order: &ExtensionOrder| {
                let known = reports.get(&order.id).filter(|known| known.revision == order.revision);
                (order.id, known.cloned().unwrap_or_else(|| first_report(order)))
            };
            *reports = orders.iter().map(report_of).collect();
        });
        self.orders.send_replace(orders);
        Ok(())
    }

    /// Refuses an administrator's token. The hub would accept it, but the pool's requests would then keep
    /// planes from being idle.
    async fn check_token(&self) -> Result<(), Error> {
        match self.hub.whoami().await?.role != Some(Role::Administrator) {
            true => Ok(()),
            false => Err(Failure::access(format!(
                "set TOWLINE_TOKEN to a token from: towline token create --group extension:{} --ttl never",
                self.name
            ))
            .into()),
        }
    }

    /// Reports to the hub and takes its orders. It fails if the hub refuses the very first report.
    async fn report(&self) -> Result<(), Failure> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        let mut changes = self.reports.subscribe();
        let mut has_served = false;
        loop {
            let orders = changes.borrow_and_update().values().cloned().collect();
            let report = ExtensionReport { problem: None, orders };
            let call = async {
                if !has_served {
                    self.check_token().await?;
                }
                self.hub.report_extension(&self.name, &report).await
            };
            let answer = tokio::select! {
                answer = call => answer,
                _ = changes.changed() => continue,
            };
            match answer {
                Ok(orders) => {
                    has_served = true;
                    backoff.reset();
                    self.accept(orders)?;
                }
                Err(error) if !has_served && !error.is_transient() => return Err(error.into()),
                Err(error) => {
                    tracing::warn!("{error}; trying again");
                    backoff.wait().await;
                }
            }
        }
    }
}

/// Runs the extension until `stop` completes.
pub fn run<'a>(
    hub: &'a Client,
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'a, Result<(), Failure>> {
    Box::pin(async move {
        let inventory = inventory::read(&options.machines)?;
        let folder = DataDir::open(&options.data_dir)?;
        let file = folder.file("loans.json");
        let ledger = Ledger::open(file.clone())?;
        if let Some((name, loan)) =
            ledger.loans().iter().find(|(name, _)| !inventory.contains_key(*name))
        {
            return Err(Failure::input(format!(
                "{} lacks the machine {name}, which plane \"{}\" has; list it again, or if it is gone for good, take it out of {}",
                options.machines.display(),
                loan.plane,
                file.display()
            )));
        }
        tracing::info!(
            "lending {} machines through {} as extension \"{}\"",
            inventory.len(),
            hub.settings().url(),
            options.name
        );
        let pool = Pool {
            hub,
            name: options.name,
            inventory,
            ledger,
            orders: watch::Sender::default(),
            reports: watch::Sender::default(),
            faults: RefCell::default(),
            with_data: RefCell::default(),
        };
        let machines = async {
            // A machine's step depends on whether its plane still has an order.
            let _ = pool.orders.subscribe().changed().await;
            try_join_all(pool.inventory.iter().map(|(name, machine)| pool.tend(name, machine)))
                .await
        };
        tokio::select! {
            biased;
            () = stop => Ok(()),
            ended = machines => ended.map(drop),
            () = pool.follow_orders() => Ok(()),
            ended = pool.report() => ended,
        }
    })
}
