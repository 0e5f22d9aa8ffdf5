//! What is stored of a plane beside its spec. A field that is missing has its default.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::objects::{self, KubernetesVersion, Provision};
use towline_api::v1::{self, ExtensionOrder, Flow, FlowKind, Progress};
use towline_api::{BackupId, ClusterId, ClusterName, JoinToken, ObjectName};

use crate::graphs::Task;
use crate::keys::{Keys, Pair};
use crate::{Part, Ports};

/// What has been asked of it. Any replica may write this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wishes {
    /// Counts the requests.
    pub asked: u64,
    pub asleep: bool,
    pub deleted: bool,
    /// Of the hibernation or the deletion.
    pub force: bool,
    /// With the count at which it was asked for.
    pub errand: Option<(u64, Errand)>,
    /// Schedules have been followed up to here.
    pub scheduled: Timestamp,
    /// When a caller last used it, roughly.
    pub used: Timestamp,
}

/// Something that is done once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Errand {
    Reconcile,
    Backup,
    Restore { from: ClusterName, backup: BackupId },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// It has never served.
    #[default]
    New,
    /// Some of it may be running.
    Awake,
    Asleep,
}

/// How far that has come. Only the replica that runs its flow writes this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub revision: u64,
    /// Nothing that was asked up to this count is still to do.
    pub settled: u64,
    pub stage: Stage,
    /// What its parts and extensions were last brought to.
    pub applied: Option<objects::Plane>,
    /// Whether all of that is there now, which a flow that has begun makes doubtful.
    pub is_whole: bool,
    pub version: Option<KubernetesVersion>,
    pub ports: Option<Ports>,
    /// Its API server's own, and those of a load balancer from an extension. The first is an IP address.
    pub addresses: Vec<String>,
    pub balancer: Vec<Ipv4Addr>,
    /// Which prefix in etcd holds its objects. A restore fills another, and then switches.
    pub generation: u64,
    pub renew_at: Option<Timestamp>,
    pub last_errand: u64,
    pub last_backup: Option<BackupId>,
    /// Whether it has served nobody since that backup.
    pub is_backed_up: bool,
    pub orders: BTreeMap<ObjectName, (Provision, ExtensionOrder)>,
    /// The latest last.
    pub flows: Vec<Flow>,
}

/// The hub stores it encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Secrets {
    pub keys: Option<Keys>,
    /// By their files' names, with the hosts that they were issued for.
    pub(crate) certificates: BTreeMap<String, Pair>,
    pub(crate) hosts: Vec<String>,
    /// Its agent's, with when that was made.
    pub(crate) join: Option<(JoinToken, Timestamp)>,
}

#[derive(Debug, Clone)]
pub struct Plane {
    pub name: ClusterName,
    pub id: ClusterId,
    pub created: Timestamp,
    pub spec: objects::Plane,
    pub wishes: Wishes,
    pub status: Status,
}

impl Wishes {
    pub fn ask(&mut self, change: impl FnOnce(&mut Self)) {
        self.asked += 1;
        change(self);
    }
}

impl Status {
    pub fn running(&self) -> Option<&Flow> {
        self.flows.last().filter(|flow| flow.state == Progress::Running)
    }

    /// Its last flow, if that has left it unable to serve as it should.
    pub fn failed(&self) -> Option<&Flow> {
        let is_harmless = |flow: &Flow| {
            self.stage != Stage::New
                && matches!(flow.kind, FlowKind::Backup | FlowKind::Restore | FlowKind::Hibernate)
        };
        self.flows.last().filter(|flow| flow.state == Progress::Failed && !is_harmless(flow))
    }

    /// Whether its flow has come to where it stops the parts.
    pub fn is_stopping(&self) -> bool {
        let mut steps = self.running().into_iter().flat_map(|flow| &flow.steps);
        steps.any(|step| {
            step.name == Task::Stop(Part::Controllers).name() && step.state != Progress::Pending
        })
    }

    /// Whether a caller's request should wait even if the agent is still linked.
    pub fn holds_requests(&self) -> bool {
        self.stage == Stage::Asleep
            || self.is_stopping()
            || self.running().is_some_and(|flow| flow.kind == FlowKind::Restore)
    }

    /// Where workers and pods reach its API server.
    pub fn advertised(&self) -> Option<Ipv4Addr> {
        self.balancer.first().copied().or_else(|| self.addresses.first()?.parse().ok())
    }

    pub fn server(&self, spec: &objects::Plane) -> Option<String> {
        let address = self.advertised()?.to_string();
        Some(format!(
            "https://{}:{}",
            spec.dns_name.as_ref().map_or(&*address, |name| name.as_str()),
            self.ports?.api
        ))
    }
}

impl Plane {
    /// One that has not been run yet.
    pub fn pending_errand(&self) -> Option<&Errand> {
        self.wishes
            .errand
            .as_ref()
            .filter(|(asked, _)| *asked > self.status.last_errand)
            .map(|(_, errand)| errand)
    }

    /// It rises with every change that is shown.
    pub fn revision(&self) -> u64 {
        self.status.revision + self.wishes.asked
    }

    pub fn is_settled(&self) -> bool {
        self.status.settled >= self.wishes.asked && self.status.running().is_none()
    }

    pub fn state(&self) -> &'static str {
        let is_news = self.status.settled < self.wishes.asked;
        match (self.next_flow(true, is_news), self.status.failed()) {
            (Some(kind), _) => kind.doing(),
            (None, Some(_)) => "failed",
            (None, None) if self.status.stage == Stage::Asleep => "hibernated",
            (None, None) => "ready",
        }
    }

    /// `trouble` is what is wrong with its processes now.
    pub fn describe(&self, trouble: Option<String>) -> v1::Plane {
        let Self { name, id, created, spec, wishes, status } = self;
        v1::Plane {
            name: name.clone(),
            id: *id,
            state: self.state().to_owned(),
            version: status.version,
            host: spec.host().cloned(),
            server: status.server(spec),
            created: *created,
            expires: spec.lifetime.map(|lifetime| lifetime.after(*created)),
            last_backup: status.last_backup.clone(),
            problem: status.flows.last().and_then(Flow::failure).or(trouble),
            asked: wishes.asked,
            settled: status.settled,
            revision: self.revision(),
            flows: status.flows.clone(),
        }
    }
}
