//! What is stored of a plane beside its spec. A field that is missing has its default.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::objects::{self, Capability, KubernetesVersion};
use towline_api::v1::{self, ExtensionOrder, Flow, FlowKind, Phase};
use towline_api::{BackupId, ClusterId, ClusterName, JoinToken, ObjectName};

use crate::config::{Component, Ports};
use crate::keys::{KeyPair, Keys};
use crate::step::{StepKind, label_of};

/// What has been asked of it. Any replica may write this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DesiredState {
    /// Counts the requests.
    #[serde(rename = "asked")]
    pub generation: u64,
    #[serde(rename = "asleep")]
    pub hibernated: bool,
    pub deleted: bool,
    /// Of the hibernation or the deletion.
    pub force: bool,
    /// With the count at which it was asked for.
    #[serde(rename = "errand")]
    pub operation: Option<(u64, Operation)>,
    /// The count of the last errand that a schedule asked for.
    #[serde(rename = "scheduledErrand")]
    pub scheduled_operation: u64,
    /// Schedules have been followed up to here.
    #[serde(rename = "scheduled")]
    pub schedules_checked_at: Timestamp,
    /// When a caller last used it, roughly.
    #[serde(rename = "used")]
    pub last_used: Timestamp,
}

/// Something that is done once.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Reconcile,
    Backup,
    Restore { from: ClusterName, backup: BackupId },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanePhase {
    /// It has never served.
    #[default]
    New,
    /// Some of it may be running.
    #[serde(rename = "awake")]
    Running,
    #[serde(rename = "asleep")]
    Hibernated,
}

/// How far that has come. Only the replica that runs its flow writes this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlaneStatus {
    pub revision: u64,
    /// Nothing that was asked up to this count is still to do.
    #[serde(rename = "settled")]
    pub observed_generation: u64,
    #[serde(rename = "stage")]
    pub phase: PlanePhase,
    /// What its parts and extensions were last brought to.
    pub applied: Option<objects::Plane>,
    /// Whether all of that is there now, which a flow that has begun makes doubtful.
    #[serde(rename = "isWhole")]
    pub is_reconciled: bool,
    pub version: Option<KubernetesVersion>,
    pub ports: Option<Ports>,
    /// Its API server's own, and those of a load balancer from an extension. The first is an IP address.
    pub addresses: Vec<String>,
    #[serde(rename = "balancer")]
    pub load_balancer_addresses: Vec<Ipv4Addr>,
    /// Which prefix in etcd holds its objects. A restore fills another, and then switches.
    #[serde(rename = "generation")]
    pub etcd_prefix_index: u64,
    /// Whether its API server may still serve the prefix from before a restore.
    pub is_api_stale: bool,
    /// Whether a restore has doubled etcd's quota, to hold both prefixes.
    #[serde(rename = "hasExtraRoom")]
    pub is_quota_doubled: bool,
    /// Whether etcd's files are known to hold no Secret in plain text.
    pub is_encrypted: bool,
    /// What the last checkup found.
    pub health: Health,
    pub renew_at: Option<Timestamp>,
    #[serde(rename = "lastErrand")]
    pub last_operation: u64,
    pub last_backup: Option<BackupId>,
    /// The backups that this plane has made and may delete, the oldest first.
    pub backups: Vec<(BackupId, BackupCause)>,
    /// Whether it has served nobody since that backup.
    pub is_backed_up: bool,
    pub orders: BTreeMap<ObjectName, (Capability, ExtensionOrder)>,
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
pub struct PlaneSecrets {
    pub keys: Option<Keys>,
    /// By their files' names, with the hosts that they were issued for.
    pub(crate) certificates: BTreeMap<String, KeyPair>,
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
    pub desired: DesiredState,
    pub status: PlaneStatus,
}

/// Returns a stored flow as users see it, with each step's label in place of its key.
fn labelled(flow: &Flow) -> Flow {
    let mut flow = flow.clone();
    flow.steps.iter_mut().for_each(|step| step.name = label_of(&step.name).to_owned());
    flow
}

impl DesiredState {
    /// The errand that was asked for after this count, if any.
    pub fn operation_after(&self, count: u64) -> Option<&Operation> {
        self.operation.as_ref().filter(|(asked, _)| *asked > count).map(|(_, operation)| operation)
    }

    pub fn request(&mut self, change: impl FnOnce(&mut Self)) {
        self.generation += 1;
        change(self);
    }
}

impl PlaneStatus {
    pub fn running(&self) -> Option<&Flow> {
        self.flows.last().filter(|flow| flow.state == Phase::Running)
    }

    /// Its last flow, if that has left it unable to serve as it should.
    pub fn failed(&self) -> Option<&Flow> {
        let is_harmless = |flow: &Flow| {
            self.phase != PlanePhase::New
                && matches!(flow.kind, FlowKind::Backup | FlowKind::Restore | FlowKind::Hibernate)
        };
        self.flows.last().filter(|flow| flow.state == Phase::Failed && !is_harmless(flow))
    }

    /// Whether its flow has come to where it stops the parts.
    pub fn is_stopping(&self) -> bool {
        let mut steps = self.running().into_iter().flat_map(|flow| &flow.steps);
        steps.any(|step| {
            StepKind::Stop(Component::Controllers).matches(step) && step.state != Phase::Pending
        })
    }

    /// Whether it was made for a restore that has failed, and so has none of its objects.
    pub fn is_unrestored(&self) -> bool {
        self.phase == PlanePhase::New
            && self.failed().is_some_and(|flow| flow.kind == FlowKind::Restore)
    }

    /// Lists the failures that still matter, the latest first. A reconciliation follows a failed
    /// hibernation or restore at once, and must not hide it.
    fn failures(&self) -> impl Iterator<Item = String> {
        let flows = self.flows.iter().enumerate().rev();
        flows.filter_map(|(index, flow)| {
            let overrules = |later: &Flow| match flow.kind {
                FlowKind::Backup => later.kind == flow.kind,
                FlowKind::Hibernate | FlowKind::Restore => later.generation > flow.generation,
                _ => true,
            };
            labelled(flow).failure().filter(|_| !self.flows[index + 1..].iter().any(overrules))
        })
    }

    /// Where workers and pods reach its API server.
    pub fn advertised(&self) -> Option<Ipv4Addr> {
        self.load_balancer_addresses
            .first()
            .copied()
            .or_else(|| self.addresses.first()?.parse().ok())
    }

    /// The host name of its Service's load balancer, whose addresses may change.
    pub(crate) fn balancer_name(&self) -> Option<&str> {
        let name = self.addresses.iter().find(|host| host.parse::<IpAddr>().is_err());
        name.filter(|_| self.load_balancer_addresses.is_empty()).map(String::as_str)
    }

    pub fn server(&self, spec: &objects::Plane) -> Option<String> {
        let address = self.advertised()?.to_string();
        let name = spec.dns_name.as_ref().map(|name| name.as_str()).or(self.balancer_name());
        Some(format!("https://{}:{}", name.unwrap_or(&address), self.ports?.api))
    }
}

impl Plane {
    /// One that has not been run yet.
    pub fn pending_operation(&self) -> Option<&Operation> {
        self.desired.operation_after(self.status.last_operation)
    }

    /// Whether a caller's request should wait even if the agent is still linked.
    pub fn holds_requests(&self) -> bool {
        let status = &self.status;
        status.phase != PlanePhase::Running
            || status.is_stopping()
            || status.is_api_stale
            || matches!(self.pending_operation(), Some(Operation::Restore { .. }))
    }

    /// None leaves etcd at its own default.
    pub(crate) fn etcd_quota(&self) -> Option<u64> {
        let spec = &self.spec;
        let is_doubled = self.status.is_quota_doubled;
        let is_chosen = is_doubled || spec.quota.is_some() || spec.hosted.is_some();
        is_chosen.then(|| spec.quota_bytes() << u8::from(is_doubled))
    }

    /// It rises with every change that is shown.
    pub fn revision(&self) -> u64 {
        self.status.revision + self.desired.generation
    }

    pub fn has_converged(&self) -> bool {
        self.status.observed_generation >= self.desired.generation
            && self.status.running().is_none()
    }

    pub fn state(&self) -> &'static str {
        let has_new_request = self.status.observed_generation < self.desired.generation;
        match (self.next_flow(true, has_new_request), self.status.failed()) {
            (Some(kind), _) => kind.plane_state(),
            (None, Some(_)) => "failed",
            (None, None) if self.status.phase == PlanePhase::Hibernated => "hibernated",
            (None, None) if self.status.health.is_degraded => "degraded",
            (None, None) => "ready",
        }
    }

    /// `trouble` is what is wrong with its processes now.
    pub fn describe(&self, trouble: Option<String>) -> v1::PlaneStatus {
        let Self { name, id, created, spec, status, .. } = self;
        let problems: Vec<_> =
            status.failures().chain(trouble).chain(status.health.problems.clone()).collect();
        v1::PlaneStatus {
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
            generation: self.desired.generation,
            observed_generation: status.observed_generation,
            revision: self.revision(),
            flows: status.flows.iter().map(labelled).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_stored_key_is_read_and_written_unchanged() {
        let time = "2030-01-07T10:00:00Z";
        let desired = json!({
            "asked": 3, "asleep": true, "deleted": true, "force": true, "errand": [2, "backup"],
            "scheduledErrand": 2, "scheduled": time, "used": time,
        });
        assert_eq!(json!(from_value::<DesiredState>(desired.clone()).unwrap()), desired);
        for phase in ["new", "awake", "asleep"] {
            let status = json!({
                "revision": 9, "settled": 3, "stage": phase, "applied": null, "isWhole": true, "version": "1.34.3",
                "ports": {"api": 1, "etcd": 2, "etcdPeer": 3}, "addresses": ["192.0.2.1"], "balancer": ["192.0.2.2"],
                "generation": 2, "isApiStale": true, "hasExtraRoom": true, "isEncrypted": true,
                "health": {"isDegraded": true, "problems": ["full"]}, "renewAt": time, "lastErrand": 2,
                "lastBackup": null, "backups": [], "isBackedUp": true, "orders": {}, "flows": [],
            });
            assert_eq!(json!(from_value::<PlaneStatus>(status.clone()).unwrap()), status);
        }
    }
}
