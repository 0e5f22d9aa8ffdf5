//! Watching an addon that has been applied: for edits, for changes to what its workloads read, and for
//! readiness.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures_util::stream;
use futures_util::stream::StreamExt;
use tokio::sync::Notify;
use towline_api::link::addon::AddonState;
use towline_kube::{Collection, Reflector, Resource, RetryingReader, WatchEvent};
use towline_ready::ReadinessRules;

use crate::addon::Addon;
use crate::apply::outcome::ApplyOutcome;
use crate::change::Change;
use crate::manifest::ObjectId;
use crate::manifest::live::{LiveObject, MetadataOnly};
use crate::manifest::ownership::{AddonId, LABEL};
use crate::plan::desired::DesiredObject;

/// The longest time between two passes. They catch changes that no watch shows, such as a deleted autoscaler.
const RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// If a kind has objects in more namespaces than this, one watch of all namespaces covers them.
const NAMESPACES_WATCHED: usize = 4;

/// What the watch saw that the next pass acts on.
#[derive(Default)]
pub(super) struct Observations {
    /// The objects were ready, so the `post-` hooks and the prune that wait for them can follow.
    pub(super) was_ready: bool,
    /// The expiring Jobs that completed. The cluster forgets the outcome of such a Job.
    pub(super) completed_jobs: HashSet<ObjectId>,
    /// The expiring Jobs that failed.
    pub(super) failed_jobs: HashSet<ObjectId>,
}

pub(super) struct DriftWatcher<'a> {
    pub(super) addon: &'a Addon,
    addon_id: AddonId,
    pub(super) applied: &'a ApplyOutcome,
    pub(super) desired_objects: HashMap<&'a ObjectId, &'a DesiredObject>,
    drifted: HashSet<&'a ObjectId>,
    /// The objects that have changed since their readiness was last checked.
    pub(super) changed: RefCell<BTreeSet<&'a ObjectId>>,
    pub(super) change_seen: Notify,
    pub(super) rules: ReadinessRules,
    pub(super) observed: RefCell<Observations>,
}

impl<'a> DriftWatcher<'a> {
    /// Returns the collections to watch, each with the objects that it covers.
    fn collections(&self) -> Vec<(Collection, Vec<&'a ObjectId>)> {
        let mut kinds: BTreeMap<&Resource, BTreeMap<Option<&str>, Vec<&ObjectId>>> =
            BTreeMap::new();
        for desired in self.desired_objects.values() {
            kinds
                .entry(&desired.resource)
                .or_default()
                .entry(desired.key.namespace.as_deref())
                .or_default()
                .push(&desired.key);
        }
        let mut all = Vec::new();
        for (resource, mut namespaces) in kinds {
            if namespaces.len() > NAMESPACES_WATCHED {
                namespaces = [(None, namespaces.into_values().flatten().collect())].into();
            }
            for (namespace, keys) in namespaces {
                let labels = Some(format!("{LABEL}={}", self.addon.name));
                all.push((
                    Collection {
                        labels,
                        only_metadata: true,
                        ..Collection::of(resource.clone(), namespace)
                    },
                    keys,
                ));
            }
        }
        for key in self.applied.inputs.keys() {
            let resource =
                Resource::built_in(if key.kind == "Secret" { "Secret" } else { "ConfigMap" });
            let named = Collection::of(resource, key.namespace.as_deref())
                .with_field("metadata.name", &key.name);
            all.push((Collection { only_metadata: true, ..named }, vec![key]));
        }
        all
    }

    /// Whether the object's state differs from the state in which the last pass left it.
    fn is_change(&self, key: &ObjectId, live: Option<&LiveObject>, is_input: bool) -> bool {
        if is_input {
            return self
                .applied
                .inputs
                .get(key)
                .is_some_and(|version| version.as_ref() != live.map(|live| &live.version));
        }
        let (Some(desired), Some(entry)) =
            (self.desired_objects.get(key), self.applied.inventory.get(key))
        else {
            return false;
        };
        let is_intact = match live.filter(|live| !live.is_deleting) {
            Some(live) => {
                entry.uid.as_ref() == Some(&live.uid)
                    && live.owner == Some(self.addon_id.annotation_for(key))
                    && desired.is_up_to_date(entry.last_applied, live)
            }
            None => desired.expires(),
        };
        is_intact == self.drifted.contains(key)
    }

    /// Returns once the addon should be applied again.
    async fn watch(&self, reader: RetryingReader, collection: Collection, keys: Vec<&'a ObjectId>) {
        let resource = collection.resource.clone();
        let is_input = collection.fields.is_some();
        let mut reflector = Reflector::new(reader, collection);
        let mut unseen: Option<HashSet<&ObjectId>> = None;
        loop {
            let events = match reflector.next_events().await {
                Ok(events) => events,
                Err(error) => {
                    tracing::warn!(
                        "addon \"{}\": edits to {} are found only every {RESYNC_INTERVAL:?}: {error}",
                        self.addon.name,
                        resource.plural
                    );
                    return std::future::pending().await;
                }
            };
            for event in events {
                let (object, exists) = match &event {
                    WatchEvent::ListStarted => {
                        unseen = Some(keys.iter().copied().collect());
                        continue;
                    }
                    WatchEvent::ListDone
                        if unseen
                            .take()
                            .into_iter()
                            .flatten()
                            .any(|key| self.is_change(key, None, is_input)) =>
                    {
                        return;
                    }
                    WatchEvent::ListDone => continue,
                    WatchEvent::Applied(object) => (object, true),
                    WatchEvent::Deleted(object) => (object, false),
                };
                let object: MetadataOnly = serde_json::from_str(object.get()).unwrap_or_default();
                let key = ObjectId {
                    group: resource.group.clone(),
                    kind: resource.kind.clone(),
                    namespace: object.metadata.namespace.clone(),
                    name: object.metadata.name.clone().unwrap_or_default(),
                };
                if self.is_change(&key, exists.then(|| LiveObject::from(object)).as_ref(), is_input)
                {
                    return;
                }
                unseen.as_mut().map(|unseen| unseen.remove(&key));
                if let Some((key, _)) = self.desired_objects.get_key_value(&key).filter(|_| exists)
                {
                    self.changed.borrow_mut().insert(key);
                    self.change_seen.notify_one();
                }
            }
        }
    }
}

/// Returns once the addon should be applied again. `drifted` lists the drift that the last pass only reported.
pub(super) async fn watch_until_stale(
    addon: &Addon,
    mut applied: ApplyOutcome,
    drifted: &[Change],
    rules: ReadinessRules,
    emit: &dyn Fn(AddonState, &str),
) -> Observations {
    applied.desired_objects.iter_mut().for_each(DesiredObject::drop_manifest);
    let watcher = DriftWatcher {
        addon,
        addon_id: AddonId::new(&addon.inventory_namespace, &addon.name),
        applied: &applied,
        desired_objects: applied
            .desired_objects
            .iter()
            .filter(|desired| desired.hook.is_none())
            .map(|desired| (&desired.key, desired))
            .collect(),
        drifted: drifted.iter().map(|change| &change.object).collect(),
        changed: RefCell::default(),
        change_seen: Notify::new(),
        rules,
        observed: RefCell::default(),
    };
    let reader = RetryingReader::new(addon.client.clone());
    let mut watches = stream::iter(watcher.collections())
        .map(|(collection, keys)| watcher.watch(reader.clone(), collection, keys))
        .buffer_unordered(usize::MAX);
    tokio::select! {
        Some(()) = watches.next() => {}
        () = watcher.watch_readiness(emit) => {}
        () = tokio::time::sleep(RESYNC_INTERVAL) => {}
    }
    watcher.observed.take()
}
