//! What is stored of a plane beside its spec. A field that is missing has its default.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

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
    /// The count of the last errand that a schedule asked for.
    pub scheduled_errand: u64,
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
    /// Whether its API server may still serve the prefix from before a restore.
    pub is_api_stale: bool,
    /// Whether a restore has doubled etcd's quota, to hold both prefixes.
    pub has_extra_room: bool,
    /// Whether etcd's files are known to hold no Secret in plain text.
    pub is_encrypted: bool,
    /// What the last checkup found.
    pub health: Health,
    pub renew_at: Option<Timestamp>,
    pub last_errand: u64,
    pub last_backup: Option<BackupId>,
    /// The backups that this plane has made and may delete, the oldest first.
    pub backups: Vec<(BackupId, BackupCause)>,
    /// Whether it has served nobody since that backup.
    pub is_backed_up: bool,
    pub orders: BTreeMap<ObjectName, (Provision, ExtensionOrder)>,
    /// The latest last.
    pub flows: Vec<Flow>,
}

/// Backups of each cause are counted apart, so that none pushes out those of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackupCause {
    Request,
    Schedule,
    Restore,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// Whether its API server refuses writes, or is about to.
    pub is_degraded: bool,
    pub problems: Vec<String>,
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
    /// The errand that was asked for after this count, if any.
    pub fn errand_after(&self, count: u64) -> Option<&Errand> {
        self.errand.as_ref().filter(|(asked, _)| *asked > count).map(|(_, errand)| errand)
    }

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

    /// Whether it was made for a restore that has failed, and so has none of its objects.
    pub fn is_unrestored(&self) -> bool {
        self.stage == Stage::New && self.failed().is_some_and(|flow| flow.kind == FlowKind::Restore)
    }

    /// Lists the failures that still matter, the latest first. A reconciliation follows a failed
    /// hibernation or restore at once, and must not hide it.
    fn failures(&self) -> impl Iterator<Item = String> {
        let flows = self.flows.iter().enumerate().rev();
        flows.filter_map(|(index, flow)| {
            let overrules = |later: &Flow| match flow.kind {
                FlowKind::Backup => later.kind == flow.kind,
                FlowKind::Hibernate | FlowKind::Restore => later.asked > flow.asked,
                _ => true,
            };
            flow.failure().filter(|_| !self.flows[index + 1..].iter().any(overrules))
        })
    }

    /// Where workers and pods reach its API server.
    pub fn advertised(&self) -> Option<Ipv4Addr> {
        self.balancer.first().copied().or_else(|| self.addresses.first()?.parse().ok())
    }

    /// The host name of its Service's load balancer, whose addresses may change.
    pub(crate) fn balancer_name(&self) -> Option<&str> {
        let name = self.addresses.iter().find(|host| host.parse::<IpAddr>().is_err());
        name.filter(|_| self.balancer.is_empty()).map(String::as_str)
    }

    pub fn server(&self, spec: &objects::Plane) -> Option<String> {
        let address = self.advertised()?.to_string();
        let name = spec.dns_name.as_ref().map(|name| name.as_str()).or(self.balancer_name());
        Some(format!("https://{}:{}", name.unwrap_or(&address), self.ports?.api))
    }
}

impl Plane {
    /// One that has not been run yet.
    pub fn pending_errand(&self) -> Option<&Errand> {
        self.wishes.errand_after(self.status.last_errand)
    }

    /// Whether a caller's request should wait even if the agent is still linked.
    pub fn holds_requests(&self) -> bool {
        let status = &self.status;
        status.stage != Stage::Awake
            || status.is_stopping()
            || status.is_api_stale
            || matches!(self.pending_errand(), Some(Errand::Restore { .. }))
    }

    /// None leaves etcd at its own default.
    pub(crate) fn etcd_quota(&self) -> Option<u64> {
        let (spec, is_doubled) = (&self.spec, self.status.has_extra_room);
        let is_chosen = is_doubled || spec.quota.is_some() || spec.hosted.is_some();
        is_chosen.then(|| spec.quota_bytes() << u8::from(is_doubled))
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
            (None, None) if self.status.health.is_degraded => "degraded",
            (None, None) => "ready",
        }
    }

    /// `trouble` is what is wrong with its processes now.
    pub fn describe(&self, trouble: Option<String>) -> v1::Plane {
        let Self { name, id, created, spec, wishes, status } = self;
        let problems: Vec<_> =
            status.failures().chain(trouble).chain(status.health.problems.clone()).collect();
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
            problem: (!problems.is_empty()).then(|| problems.join("; ")),
            asked: wishes.asked,
            settled: status.settled,
            revision: self.revision(),
            flows: status.flows.clone(),
        }
    }
}
