//! What an apply would do, worked out from the cluster with no write. Apply, diff and status all start here.

mod autoscaler;
pub(crate) mod lookup;
pub(crate) mod resolve;

use std::collections::HashMap;

use towline_api::{Fingerprint, Nonce};

use self::lookup::look_up_all;
use self::resolve::{ResolvedObjects, RestartInputs, resolve_objects};
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::error::Error;
use crate::inventory::store::InventoryRecord;
use crate::manifest::hook::{HookEvents, HookPhase};
use crate::manifest::ownership::AddonId;
use crate::plan::desired::DesiredObject;
use crate::plan::options::{ApplyOptions, ApplyPhase};
use crate::plan::{LiveStates, Plan, Planner};
use crate::release::Release;

pub(crate) struct PreparedApply {
    pub(crate) addon_id: AddonId,
    pub(crate) record: InventoryRecord,
    pub(crate) desired_objects: Vec<DesiredObject>,
    pub(crate) inputs: RestartInputs,
    pub(crate) live_states: LiveStates,
    pub(crate) plan: Plan,
    pub(crate) nonce: Nonce,
    /// The digest of the release.
    pub(crate) digest: Fingerprint,
    /// Whether the release is not the latest revision, or that revision was not fully applied.
    pub(crate) is_unfinished: bool,
    pub(crate) events: HookEvents,
    /// Whether the run ends before the `post-` hooks and the prune, which wait until the objects are ready.
    pub(crate) is_deferred: bool,
}

impl PreparedApply {
    pub(crate) async fn of(
        api: &ApiSession<'_>,
        addon: &Addon,
        mut record: InventoryRecord,
        release: &Release,
        options: &ApplyOptions,
    ) -> Result<Self, Error> {
        let ResolvedObjects { desired_objects, inputs } =
            resolve_objects(api, addon, release, record.head.salt, options).await?;
        // A version that was served before is tried first, since the new one may come with this very apply.
        let recorded = record.inventory.iter().map(|(key, entry)| (key, &entry.resource));
        let targets: HashMap<_, _> = desired_objects
            .iter()
            .map(|desired| (&desired.key, &desired.resource))
            .chain(recorded)
            .collect();
        let (live_states, moved) = look_up_all(api, &Vec::from_iter(targets)).await?;
        for entry in record.inventory.values_mut() {
            moved
                .get(&entry.resource)
                .into_iter()
                .for_each(|served| entry.resource = served.clone());
        }
        let digest = release.digest();
        let events = release.hook_events(&record.head, digest);
        let is_unfinished = events.post.is_some();
        let events = if options.no_hooks { HookEvents::default() } else { events };
        let addon_id = AddonId::new(&addon.inventory_namespace, &addon.name);
        let nonce = towline_pki::random();
        let planner =
            Planner { addon_id: &addon_id, options, live_states: &live_states, nonce, events };
        let plan = planner.plan(&desired_objects, &record.inventory);
        let mut hooks = desired_objects.iter().filter_map(|desired| desired.hook.as_ref());
        let has_post_hooks = hooks.any(|hook| hook.is_due_in(events, HookPhase::Post));
        let is_deferred = options.phase == ApplyPhase::BeforeReady
            && is_unfinished
            && (has_post_hooks || plan.prunes());
        Ok(Self {
            addon_id,
            record,
            desired_objects,
            inputs,
            live_states,
            plan,
            nonce,
            digest,
            is_unfinished,
            events,
            is_deferred,
        })
    }
}
