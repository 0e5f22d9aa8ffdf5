//! The addon controller: Addons' encrypted sources, their rollouts, and the desired state of each agent.
//!
//! There is no leader. Each replica computes the same waves from the same reports, and sends the desired
//! state to the clusters whose links it holds.

mod admission;
mod diff;
mod handler;
mod history;
mod masked;
mod moves;
mod refresh;
mod render;
mod reports;
mod rollout;
mod sandbox;
mod session;
mod stream;
mod sync;
mod target;
mod values_from;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use towline_api::link::addon::{AddonStatus, SyncPolicy};
use towline_api::objects::{Addon, Kind, Object, ObjectReference};
use towline_api::v1::Rollout;
use towline_api::{AddonName, ClusterId, Fingerprint, Labels, ObjectName, Status};
use towline_pki::DataCipher;
use towline_runtime::Drain;
use towline_store::{Store, StoredAddonSource};

use self::history::DueOutcome;
pub(crate) use self::reports::ReportCache;
use self::rollout::{PlanInput, RolloutPlan};
use self::sandbox::Sandbox;
pub use self::sandbox::render_for_hub;
use self::target::TargetCluster;
use super::loopback::Loopback;
use crate::audit::AuditLog;
use crate::database::store_call;
use crate::error::internal_error;
use crate::fleet::{Cluster, Fleet};
use crate::limits;
use crate::mirror::Mirror;
use crate::registry::ObjectCache;

/// How often rollouts are planned again, to notice links that come and go without a change in the store.
const TICK: Duration = Duration::from_millis(500);

/// The planned rollouts, which every agent's session follows.
#[derive(Default, PartialEq)]
struct RolloutState {
    addons: BTreeMap<AddonName, AddonRollout>,
    labels: HashMap<ClusterId, Labels>,
}

#[derive(PartialEq)]
struct AddonRollout {
    revision: Option<Fingerprint>,
    sync_policy: SyncPolicy,
    /// The clusters that the Addon selects, each with whether it may have this revision.
    clusters: HashMap<ClusterId, bool>,
    due: Option<DueOutcome>,
    /// The number of the history's entry, and a wave that has begun to wait for its approval.
    awaited: Option<(u64, usize)>,
}

/// The parts of the hub that the addon controller uses.
pub(crate) struct AddonParts {
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) objects: Arc<ObjectCache>,
    pub(crate) reports: Arc<ReportCache>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) loopback: Arc<Loopback>,
    pub(crate) drain: Drain,
}

pub(crate) struct AddonController {
    parts: AddonParts,
    cipher: DataCipher,
    /// The complete specs, as they were last decrypted.
    decrypted: Mutex<HashMap<AddonName, Arc<Addon>>>,
    rollouts: watch::Sender<Arc<RolloutState>>,
    sandbox: Arc<Sandbox>,
    /// The key for the stand-ins of the renders that are only compared with each other.
    move_key: values_from::MaskKey,
    /// Limits how many agents are sent addons at once.
    send_permits: Semaphore,
}

impl AddonController {
    pub(crate) fn new(parts: AddonParts, cipher: DataCipher) -> Self {
        Self {
            parts,
            cipher,
            decrypted: Mutex::default(),
            rollouts: watch::Sender::default(),
            sandbox: Sandbox::new().into(),
            move_key: towline_pki::random(),
            send_permits: Semaphore::new(limits::ADDON_SENDS),
        }
    }

    pub(crate) fn reports_of(&self, cluster: ClusterId) -> Arc<[AddonStatus]> {
        self.parts.reports.reports_of(cluster)
    }

    fn seal(&self, name: &AddonName, addon: &Addon) -> String {
        BASE64.encode(
            self.cipher.encrypt(name.as_str(), serde_json::json!(addon).to_string().into_bytes()),
        )
    }

    fn unseal(&self, name: &AddonName, sealed: &str) -> Result<Addon, Status> {
        let plain = self.cipher.decrypt(name.as_str(), &BASE64.decode(sealed).unwrap_or_default());
        let plain = plain.map_err(|problem| {
            internal_error(format_args!("cannot open the source of addon \"{name}\": {problem}"))
        })?;
        serde_json::from_slice(&plain)
            .map_err(|_| internal_error(format_args!("a newer hub has stored addon \"{name}\"")))
    }

    /// Returns an Addon with its redacted values restored. The cached copy is used if it has this `revision`.
    async fn decrypt_addon(
        &self,
        name: &AddonName,
        revision: Option<Fingerprint>,
    ) -> Result<Option<Arc<Addon>>, Status> {
        let known = self.decrypted.lock().get(name).cloned();
        if let Some(known) =
            known.filter(|known| revision.is_some() && known.source.revision == revision)
        {
            return Ok(Some(known));
        }
        let StoredAddonSource::Sealed(sealed) =
            store_call(self.parts.store.addon_source(name)).await?
        else {
            return Ok(None);
        };
        let addon = Arc::new(self.unseal(name, &sealed)?);
        self.decrypted.lock().insert(name.clone(), addon.clone());
        Ok(Some(addon))
    }

    /// Returns a stored Addon with its secrets and its files.
    pub(crate) async fn whole_addon(&self, name: &ObjectName) -> Result<Option<Addon>, Status> {
        let objects = self.parts.objects.snapshot();
        let Some((name, shown)) =
            objects.get(Kind::Addon, name.as_str()).and_then(Object::as_addon)
        else {
            return Ok(None);
        };
        let decrypted = self.decrypt_addon(&name, shown.source.revision).await?;
        // The cached copy may be from before a change that has left the revision as it was.
        let mut whole =
            decrypted.map(|decrypted| shown.clone().with_revision_of(Addon::clone(&decrypted)));
        whole.iter_mut().for_each(|whole| whole.source.origin.clone_from(&shown.source.origin));
        Ok(whole)
    }

    fn targets(&self) -> Vec<TargetCluster> {
        // The clusters are read first: a plane's object appears before its cluster does, and is also removed
        // before it.
        let clusters = self.parts.fleet.all();
        let objects = self.parts.objects.snapshot();
        let is_owned_by_grant =
            |cluster: &Cluster| match objects.get(Kind::Plane, cluster.record.name.as_str()) {
                Some(object) => object.creating_grant().is_some(),
                None => cluster.plane.lock().is_some(),
            };
        let target = |cluster: Arc<Cluster>| TargetCluster {
            is_owned_by_grant: is_owned_by_grant(&cluster),
            id: cluster.record.id,
            name: cluster.record.name.clone(),
            labels: cluster.labels.read().clone(),
            is_connected: cluster.is_connected(),
            reports: self.reports_of(cluster.record.id),
        };
        clusters.into_iter().map(target).collect()
    }

    /// Describes the rollout of each Addon among `wanted`.
    fn describe_rollouts<'a>(
        &self,
        wanted: impl Iterator<Item = &'a Object>,
    ) -> Vec<(&'a Object, Rollout)> {
        let objects = self.parts.objects.snapshot();
        let targets = std::cell::LazyCell::new(|| self.targets());
        let addons: BTreeMap<_, _> = objects.iter().filter_map(Object::as_addon).collect();
        let describe = |object: &'a Object| {
            let (name, addon) = object.as_addon()?;
            let history = objects.history(name.as_str())?;
            let input = PlanInput {
                name: &name,
                addon,
                history,
                all: &addons,
                targets: &targets,
                now: Timestamp::now(),
            };
            let state = objects.state(&ObjectReference::to(object));
            let source = object.subscription().map(|_| state.source.status.clone());
            let repository = state.owner.as_ref().map(|owner| owner.repository.clone());
            Some((object, Rollout { source, repository, ..RolloutPlan::new(input).describe() }))
        };
        wanted.filter_map(describe).collect()
    }

    /// Returns the name and the rollout of every Addon.
    pub(crate) fn rollouts(&self) -> Vec<(ObjectName, Rollout)> {
        let objects = self.parts.objects.snapshot();
        let described = self.describe_rollouts(objects.iter());
        described.into_iter().map(|(object, rollout)| (object.name().clone(), rollout)).collect()
    }

    fn plan_rollouts(&self) -> RolloutState {
        let objects = self.parts.objects.snapshot();
        let addons: BTreeMap<_, _> = objects.iter().filter_map(Object::as_addon).collect();
        self.decrypted.lock().retain(|name, _| addons.contains_key(name));
        let targets = if addons.is_empty() { Vec::new() } else { self.targets() };
        let now = Timestamp::now();
        let rollout = |(name, addon): (&AddonName, &&Addon)| {
            let history = objects.history(name.as_str())?;
            let plan = RolloutPlan::new(PlanInput {
                name,
                addon,
                history,
                all: &addons,
                targets: &targets,
                now,
            });
            let rollout = AddonRollout {
                revision: addon.source.revision,
                sync_policy: addon.sync_policy(),
                clusters: plan.admissions().collect(),
                due: DueOutcome::of(addon, history, || plan.outcome()),
                awaited: history
                    .current()
                    .zip(plan.awaited_wave())
                    .filter(|(entry, wave)| entry.awaited_wave != Some(*wave))
                    .map(|(entry, wave)| (entry.number, wave)),
            };
            Some((name.clone(), rollout))
        };
        RolloutState {
            addons: addons.iter().filter_map(rollout).collect(),
            labels: targets.into_iter().map(|target| (target.id, target.labels)).collect(),
        }
    }

    pub(crate) async fn run_rollouts(&self) -> Infallible {
        tokio::select! {
            never = self.keep_planning() => never,
            never = self.record_outcomes() => never,
        }
    }

    async fn keep_planning(&self) -> Infallible {
        loop {
            let began = Instant::now();
            let rollouts = self.plan_rollouts();
            let is_idle = rollouts.addons.is_empty();
            self.rollouts.send_if_modified(|known| {
                **known != rollouts && {
                    *known = Arc::new(rollouts);
                    true
                }
            });
            // However large the fleet, this takes a tenth of one thread at most.
            tokio::time::sleep(began.elapsed() * 9 + Duration::from_millis(10)).await;
            tokio::select! {
                () = self.parts.reports.changed.notified() => {}
                () = tokio::time::sleep(TICK), if !is_idle => {}
            }
        }
    }
}
