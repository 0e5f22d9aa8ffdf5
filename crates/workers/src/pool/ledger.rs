//! Which machine is lent to which plane. Each change is on disk before anything acts on it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use towline_api::objects::KubernetesVersion;
use towline_api::{ClusterId, ClusterName, NodeName};
use towline_runtime::files;

const FORMAT: u32 = 1;

/// Where a lent machine is in its lifecycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Phase {
    /// The machine is chosen, and nothing has been done to it yet.
    Reserved,
    Joining,
    Active,
    /// The plane hibernates, and the machine keeps its volumes.
    Parked,
    /// An upgrade downloads the kubelet, drains the node, restarts it, and waits until it is ready.
    Downloading(KubernetesVersion),
    Draining(KubernetesVersion),
    Restarting(KubernetesVersion),
    Verifying(KubernetesVersion),
    /// The node is drained, and will then be returned.
    Leaving,
    /// The machine is wiped, unless it holds volumes.
    Returning,
    /// The plane is deleted, so the machine is wiped with its volumes.
    Erasing,
}

impl Phase {
    pub(super) fn is_upgrading(self) -> bool {
        matches!(
            self,
            Self::Downloading(_) | Self::Draining(_) | Self::Restarting(_) | Self::Verifying(_)
        )
    }

    /// Whether new pods must stay away from the node.
    pub(super) fn repels_pods(self) -> bool {
        matches!(self, Self::Draining(_) | Self::Restarting(_) | Self::Verifying(_) | Self::Leaving)
    }

    pub(super) fn is_wiping(self) -> bool {
        matches!(self, Self::Returning | Self::Erasing)
    }

    /// Completes a sentence whose subject is the machine.
    pub(super) fn activity(self) -> String {
        match self {
            Self::Reserved => "is reserved".to_owned(),
            Self::Joining => "is joining".to_owned(),
            Self::Active => "is a node".to_owned(),
            Self::Parked => "keeps its volumes while the plane hibernates".to_owned(),
            Self::Downloading(version) => format!("is downloading kubelet {version}"),
            Self::Draining(version) => format!("is being drained for kubelet {version}"),
            Self::Restarting(version) => format!("is starting kubelet {version}"),
            Self::Verifying(version) => format!("has yet to be ready with kubelet {version}"),
            Self::Leaving => "is being drained, to be returned".to_owned(),
            Self::Returning | Self::Erasing => "is being wiped".to_owned(),
        }
    }
}

/// One machine's loan to one plane.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Loan {
    pub(super) plane: ClusterName,
    pub(super) plane_id: ClusterId,
    pub(super) phase: Phase,
}

pub(super) type Loans = BTreeMap<NodeName, Loan>;

#[derive(Serialize, Deserialize)]
struct LedgerFile {
    format: u32,
    loans: Loans,
}

pub(super) struct Ledger {
    file: PathBuf,
    loans: watch::Sender<Loans>,
}

impl Ledger {
    pub(super) fn open(file: PathBuf) -> Result<Self, files::Error> {
        let stored = files::read_optional(&file)?.map(|text| serde_json::from_str(&text));
        let loans = match stored.transpose().map_err(|error| files::Error::content(&file, error))? {
            None => Loans::new(),
            Some(LedgerFile { format: FORMAT, loans }) => loans,
            Some(_) => return Err(files::Error::content(&file, "a newer towline has written it")),
        };
        Ok(Self { file, loans: watch::Sender::new(loans) })
    }

    pub(super) fn loans(&self) -> Loans {
        self.loans.borrow().clone()
    }

    pub(super) fn loan(&self, machine: &NodeName) -> Option<Loan> {
        self.loans.borrow().get(machine).cloned()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Loans> {
        self.loans.subscribe()
    }

    /// Lends a machine, changes its loan, or with `None` frees it.
    pub(super) fn set(&self, machine: &NodeName, loan: Option<Loan>) -> Result<(), files::Error> {
        let mut loans = self.loans();
        match &loan {
            Some(loan) => loans.insert(machine.clone(), loan.clone()),
            None => loans.remove(machine),
        };
        let stored = LedgerFile { format: FORMAT, loans };
        files::write_private(&self.file, format!("{:#}\n", serde_json::json!(stored)))?;
        self.loans.send_replace(stored.loans);
        match loan {
            Some(Loan { plane, phase, .. }) => {
                tracing::info!("machine {machine} of plane \"{plane}\" {}", phase.activity())
            }
            None => tracing::info!("machine {machine} is free"),
        }
        Ok(())
    }

    /// Moves a loan to the phase `next`, or ends it, unless the loan is no longer `expected`.
    pub(super) fn advance(
        &self,
        machine: &NodeName,
        expected: &Loan,
        next: Option<Phase>,
    ) -> Result<(), files::Error> {
        if self.loan(machine).as_ref() != Some(expected) || next == Some(expected.phase) {
            return Ok(());
        }
        self.set(machine, next.map(|phase| Loan { phase, ..expected.clone() }))
    }
}
