//! The state that is stored with a plane's spec. A field that is missing from the JSON has its default.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::objects::{self, Capability, KubernetesSettings, KubernetesVersion};
use towline_api::v1::{self, ExtensionOrder, Flow, FlowKind, Phase, RotationPhase};
use towline_api::{BackupId, ClusterId, ClusterName, JoinToken, ObjectName};

use crate::config::{Component, Ports};
use crate::keys::{KeyPair, Keys};
use crate::step::{StepKind, label_of};

/// What users and schedules have requested of a plane. Any replica may write this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DesiredState {
    /// The number of requests so far.
    #[serde(rename = "asked")]
    pub generation: u64,
    /// Whether the plane should be hibernated.
    #[serde(rename = "asleep")]
    pub hibernated: bool,
    /// Whether the plane should be deleted.
    pub deleted: bool,
    /// Whether the hibernation or the deletion is forced.
    pub force: bool,
    /// The latest operation, with the generation at which it was requested.
    #[serde(rename = "errand")]
    pub operation: Option<(u64, Operation)>,
    /// The generation of the latest operation that a schedule requested.
    #[serde(rename = "scheduledErrand")]
    pub scheduled_operation: u64,
    /// The time up to which the schedules have been applied.
    #[serde(rename = "scheduled")]
    pub schedules_checked_at: Timestamp,
    /// The approximate time of a caller's last request to the plane.
    #[serde(rename = "used")]
    pub last_used: Timestamp,
}

/// A request that is carried out once, as opposed to a state that is maintained.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    /// Reapplies the whole spec, even if nothing has changed.
    Reconcile,
    /// Writes a backup.
    Backup,
    /// Replaces the plane's objects with those of a backup.
    Restore {
        /// The plane whose backup is read. Another plane's name makes this plane a clone.
        from: ClusterName,
        /// The backup to read. With `at`, it only names that time.
        backup: BackupId,
        /// The second to restore from the recorded changes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Timestamp>,
    },
    /// Starts a rotation of the plane's keys, or finishes it.
    Rotate {
        /// Whether the old keys are dropped.
        finish: bool,
    },
}

/// Where a plane is in its lifecycle.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanePhase {
    /// The plane has never served.
    #[default]
    New,
    /// Some or all of the plane's components may be running.
    #[serde(rename = "awake")]
    Running,
    /// The components are stopped, and the data is kept.
    #[serde(rename = "asleep")]
    Hibernated,
}

/// The observed state of a plane. Only the replica that runs the plane's flow writes this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlaneStatus {
    /// A counter that rises each time the status is stored.
    pub revision: u64,
    /// Every request up to this [`DesiredState::generation`] has been handled.
    #[serde(rename = "settled")]
    pub observed_generation: u64,
    /// Where the plane is in its lifecycle.
    #[serde(rename = "stage")]
    pub phase: PlanePhase,
    /// The spec that was last applied to the components and extensions.
    pub applied: Option<objects::Plane>,
    /// Whether everything in `applied` is known to be in place. Starting any flow but a backup clears this.
    #[serde(rename = "isWhole")]
    pub is_reconciled: bool,
    /// The version of Kubernetes that the plane last ran, or that its restored backup has.
    pub version: Option<KubernetesVersion>,
    /// The ports that the provider assigned. `None` until the plane is first prepared.
    pub ports: Option<Ports>,
    /// The hosts at which the provider exposes the API server. The first is an IP address.
    pub addresses: Vec<String>,
    /// The addresses of a load balancer that an extension provides.
    #[serde(rename = "balancer")]
    pub load_balancer_addresses: Vec<Ipv4Addr>,
    /// Selects the prefix in etcd that holds the plane's objects. A restore fills another, and then switches.
    #[serde(rename = "generation")]
    pub etcd_prefix_index: u64,
    /// Whether the API server may still serve the prefix from before a restore.
    pub is_api_stale: bool,
    /// Whether a restore has doubled etcd's quota, to hold both prefixes.
    #[serde(rename = "hasExtraRoom")]
    pub is_quota_doubled: bool,
    /// Whether etcd's files are known to hold no Secret in plain text.
    pub is_encrypted: bool,
    /// The settings that the components run with. The spec's settings get here once they have passed a trial.
    pub settings: KubernetesSettings,
    /// Whether the plane has started with earlier settings than its spec's. No caller is served under those.
    pub awaits_settings: bool,
    /// The members that have joined a highly available plane's etcd. It is empty until the first has founded
    /// the cluster.
    pub etcd_members: BTreeSet<usize>,
    /// The member that is joining, or being replaced. It would refuse requests, so its Service takes none.
    pub etcd_learner: Option<usize>,
    /// How far a rotation of the keys has got, if one is under way.
    pub rotation: Option<RotationPhase>,
    /// When the last rotation was finished.
    pub rotated: Option<Timestamp>,
    /// Whether the plane is new, and has yet to get the default addons that its spec does not switch off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_default_addons: bool,
    /// The result of the last health check.
    pub health: Health,
    /// When the components' certificates are due for renewal.
    pub renew_at: Option<Timestamp>,
    /// The generation of the last [`Operation`] whose flow has ended.
    #[serde(rename = "lastErrand")]
    pub last_operation: u64,
    /// The latest backup that a user or a schedule requested.
    pub last_backup: Option<BackupId>,
    /// The backups that this plane has made and may delete, the oldest first.
    pub backups: Vec<(BackupId, BackupCause)>,
    /// Whether the plane has stayed hibernated since `last_backup`, so that another backup would add nothing.
    pub is_backed_up: bool,
    /// The latest order to each extension, by the extension's name.
    pub orders: BTreeMap<ObjectName, (Capability, ExtensionOrder)>,
    /// The most recent flows, oldest first.
    pub flows: Vec<Flow>,
}

/// Why a backup was made. Retention counts each cause separately, so that none displaces another's backups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackupCause {
    /// A user requested the backup.
    Request,
    /// The plane's backup schedule requested it.
    Schedule,
    /// A restore made it, before replacing the plane's objects.
    Restore,
}

/// The result of a health check.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Health {
    /// Whether the API server refuses writes, or is about to.
    pub is_degraded: bool,
    /// Whether a pod of the plane's own addons cannot start.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failing_addon: bool,
    /// One message for users about each problem.
    pub problems: Vec<String>,
}

/// A plane's keys, certificates and join token. The hub stores these encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PlaneSecrets {
    /// The CAs and the signing key. `None` until the first certificates are issued.
    pub keys: Option<Keys>,
    /// The components' certificates, by the base names of their files.
    pub(crate) certificates: BTreeMap<String, KeyPair>,
    /// The hosts for which the certificates were issued.
    pub(crate) hosts: Vec<String>,
    /// The agent's join token, and when it was created.
    pub(crate) join: Option<(JoinToken, Timestamp)>,
}

/// A control plane that the hub runs, with everything that is stored of it but its secrets.
#[derive(Debug, Clone)]
pub struct Plane {
    /// The plane's name, which is also its name as a cluster.
    pub name: ClusterName,
    /// The cluster ID, which tells the plane from an earlier one of the same name.
    pub id: ClusterId,
    /// When the plane was created. Its lifetime counts from here.
    pub created: Timestamp,
    /// The spec of the Plane object.
    pub spec: objects::Plane,
    /// What has been requested of the plane.
    pub desired: DesiredState,
    /// What the plane's flows have achieved.
    pub status: PlaneStatus,
}

/// Returns a stored flow as users see it, with each step's label in place of its key.
fn labelled(flow: &Flow) -> Flow {
    let mut flow = flow.clone();
    flow.steps.iter_mut().for_each(|step| step.name = label_of(&step.name).to_owned());
    flow
}

impl DesiredState {
    /// Returns the operation that was requested after this generation, if there is one.
    pub fn operation_after(&self, generation: u64) -> Option<&Operation> {
        self.operation
            .as_ref()
            .filter(|(requested_at, _)| *requested_at > generation)
            .map(|(_, operation)| operation)
    }

    /// Records a request: raises the generation, and then applies `change`.
    pub fn request(&mut self, change: impl FnOnce(&mut Self)) {
        self.generation += 1;
        change(self);
    }
}

impl PlaneStatus {
    /// Returns the flow that has started and not yet ended, if there is one.
    pub fn running(&self) -> Option<&Flow> {
        self.flows.last().filter(|flow| flow.state == Phase::Running)
    }

    /// Returns the last flow, if its failure has left the plane unable to serve properly.
    pub fn failed(&self) -> Option<&Flow> {
        let is_harmless = |flow: &Flow| {
            self.phase != PlanePhase::New
                && matches!(
                    flow.kind,
                    FlowKind::Backup | FlowKind::Restore | FlowKind::Hibernate | FlowKind::Rotate
                )
        };
        self.flows.last().filter(|flow| flow.state == Phase::Failed && !is_harmless(flow))
    }

    /// Whether the running flow has started to stop the components.
    pub fn is_stopping(&self) -> bool {
        let mut steps = self.running().into_iter().flat_map(|flow| &flow.steps);
        steps.any(|step| {
            StepKind::Stop(Component::Controllers).matches(step) && step.state != Phase::Pending
        })
    }

    /// Whether the plane was created for a restore that failed, and so has none of its objects.
    pub fn is_unrestored(&self) -> bool {
        self.phase == PlanePhase::New
            && self.failed().is_some_and(|flow| flow.kind == FlowKind::Restore)
    }

    /// Lists the failures that still matter, the latest first. A reconciliation follows a failed
    /// hibernation, restore or rotation at once, and must not hide it.
    fn failures(&self) -> impl Iterator<Item = String> {
        let flows = self.flows.iter().enumerate().rev();
        flows.filter_map(|(index, flow)| {
            let overrules = |later: &Flow| match flow.kind {
                FlowKind::Backup => later.kind == flow.kind,
                FlowKind::Hibernate | FlowKind::Restore | FlowKind::Rotate => {
                    later.generation > flow.generation
                }
                _ => true,
            };
            labelled(flow).failure().filter(|_| !self.flows[index + 1..].iter().any(overrules))
        })
    }

    /// Returns the members of etcd that have joined. Until one is recorded, that is the first alone.
    pub(crate) fn joined_members(&self) -> BTreeSet<usize> {
        self.etcd_members.iter().copied().chain([0]).collect()
    }

    /// Returns the members of etcd that serve clients.
    pub(crate) fn voters(&self) -> Vec<usize> {
        self.joined_members()
            .into_iter()
            .filter(|member| self.etcd_learner != Some(*member))
            .collect()
    }

    /// Returns the address at which workers and pods reach the API server.
    pub fn advertised(&self) -> Option<Ipv4Addr> {
        self.load_balancer_addresses
            .first()
            .copied()
            .or_else(|| self.addresses.first()?.parse().ok())
    }

    /// Returns the host name of the load balancer of the plane's Service, whose addresses may change.
    pub(crate) fn balancer_name(&self) -> Option<&str> {
        let name = self.addresses.iter().find(|host| host.parse::<IpAddr>().is_err());
        name.filter(|_| self.load_balancer_addresses.is_empty()).map(String::as_str)
    }

    /// Returns the API server's URL for workers. `None` means that it has no address beyond loopback, or none
    /// yet.
    pub fn server(&self, spec: &objects::Plane) -> Option<String> {
        let address = self.advertised()?.to_string();
        let name = spec.dns_name.as_ref().map(|name| name.as_str()).or(self.balancer_name());
        Some(format!("https://{}:{}", name.unwrap_or(&address), self.ports?.api))
    }
}

impl Plane {
    /// Returns the requested operation, if its flow has not ended yet.
    pub fn pending_operation(&self) -> Option<&Operation> {
        self.desired.operation_after(self.status.last_operation)
    }

    /// Whether a caller's request should wait even if the agent is still linked.
    pub fn holds_requests(&self) -> bool {
        let status = &self.status;
        status.phase != PlanePhase::Running
            || status.is_stopping()
            || status.is_api_stale
            || status.awaits_settings
            || matches!(self.pending_operation(), Some(Operation::Restore { .. }))
    }

    /// Returns etcd's quota in bytes. `None` leaves etcd at its own default.
    pub(crate) fn etcd_quota(&self) -> Option<u64> {
        let spec = &self.spec;
        let is_doubled = self.status.is_quota_doubled;
        let is_chosen = is_doubled || spec.quota.is_some() || spec.hosted.is_some();
        is_chosen.then(|| spec.quota_bytes() << u8::from(is_doubled))
    }

    /// Returns a number that rises with every change that users can see.
    pub fn revision(&self) -> u64 {
        self.status.revision + self.desired.generation
    }

    /// Whether every request has been handled, and no flow is running.
    pub fn has_converged(&self) -> bool {
        self.status.observed_generation >= self.desired.generation
            && self.status.running().is_none()
    }

    /// Returns the state that users see: the next flow's, or else `failed`, `hibernated`, `degraded` or
    /// `ready`.
    pub fn state(&self) -> &'static str {
        let has_new_request = self.status.observed_generation < self.desired.generation;
        match (self.next_flow(true, has_new_request), self.status.failed()) {
            (Some(kind), _) => kind.plane_state(),
            (None, Some(_)) => "failed",
            (None, None) if self.status.phase == PlanePhase::Hibernated => "hibernated",
            (None, None) if self.status.health.is_degraded => "degraded",
            (None, None) if self.status.health.has_failing_addon => "degraded",
            (None, None) => "ready",
        }
    }

    /// Returns the status that the hub's API shows. `process_problem` says what is wrong with the plane's
    /// processes, if anything is.
    pub fn describe(&self, process_problem: Option<String>) -> v1::PlaneStatus {
        let Self { name, id, created, spec, status, .. } = self;
        let problems: Vec<_> = status
            .failures()
            .chain(process_problem)
            .chain(status.health.problems.clone())
            .collect();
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
            rotation: status.rotation,
            rotated: status.rotated,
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
                "settings": {}, "awaitsSettings": true, "etcdMembers": [0, 1], "etcdLearner": 1, "rotation": "prepared", "rotated": time,
            });
            assert_eq!(json!(from_value::<PlaneStatus>(status.clone()).unwrap()), status);
        }
    }
}
