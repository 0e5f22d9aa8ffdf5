//! The state of a wait, and the decisions that follow from it. This module has no I/O and no clock.

mod report;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use towline_kube::{Collection, Discovered, KindName, Resource, WatchEvent};
use towline_runtime::Failure;

use super::absence::RemainingObjects;
use super::lookup::{Answer, Lookup};
use super::objects::WatchedObjects;
use super::pods::{UnreadyPod, UnreadyPods};
use super::tracker::ChangeTracker;
use super::verdict::{TrackedObject, Verdict};
use super::{ObjectSelection, ScopedAbsence, WaitCriteria, WaitSpec, WaitTarget};
use crate::judge::revision::Revision;

/// The most watches of target objects in one wait. Each watch takes a connection of its own.
const MAX_WATCHES: usize = 500;

enum Role {
    Objects(Box<WatchedObjects>),
    /// The watch serves the absence at this index.
    Absence(usize),
    /// Pods and ReplicaSets are watched only to explain workloads, so a wait continues without them.
    Pods,
    ReplicaSets,
}

struct Watch {
    tracker: ChangeTracker,
    role: Role,
}

impl Watch {
    fn is_required(&self) -> bool {
        matches!(self.role, Role::Objects(_) | Role::Absence(_))
    }
}

pub(super) struct WaitState<'a> {
    criteria: &'a WaitCriteria,
    /// The targets whose kind is not known to be served, each with the result of discovery if there is one.
    unresolved: Vec<(&'a WaitTarget, Option<Discovered>)>,
    watches: Vec<Watch>,
    remaining: Vec<RemainingObjects>,
    pods: UnreadyPods,
    /// Whether one workload is all that is waited for, so that only its own pods need be watched.
    is_single: bool,
}

impl<'a> WaitState<'a> {
    pub(super) fn new(spec: &'a WaitSpec) -> Self {
        let unresolved = spec.targets.iter().map(|target| (target, None)).collect();
        let is_single =
            matches!(spec.targets[..], [WaitTarget { selection: ObjectSelection::Named(_), .. }]);
        let mut state = Self {
            criteria: &spec.criteria,
            unresolved,
            watches: Vec::new(),
            remaining: Vec::new(),
            pods: UnreadyPods::default(),
            is_single,
        };
        for (index, ScopedAbsence { absence, namespace, labels }) in
            spec.absences.iter().enumerate()
        {
            let (remaining, collections) = RemainingObjects::new(
                absence.clone(),
                namespace.as_ref().map(|name| name.as_str()),
                labels.as_ref(),
            );
            state.remaining.push(remaining);
            state.watches.extend(collections.into_iter().map(|collection| Watch {
                tracker: ChangeTracker::new(collection, None),
                role: Role::Absence(index),
            }));
        }
        state
    }

    /// Returns the collections that must be watched. The list only grows.
    pub(super) fn collections(&self) -> impl Iterator<Item = &Collection> {
        self.watches.iter().map(|watch| &watch.tracker.collection)
    }

    pub(super) fn is_required(&self, watch: usize) -> bool {
        self.watches[watch].is_required()
    }

    /// Whether an unresolved target counts as deleted, since a kind that is not served has no objects.
    /// [`Self::resolve_kinds`] refuses a misspelt kind.
    fn is_gone(&self, found: Option<&Discovered>) -> bool {
        self.criteria.wants_deletion() && found.is_some()
    }

    pub(super) fn kinds_to_find(&self) -> Vec<KindName> {
        let kinds: BTreeSet<_> = self
            .unresolved
            .iter()
            .filter(|(_, found)| !self.is_gone(found.as_ref()))
            .map(|(target, _)| target.kind.clone())
            .collect();
        kinds.into_iter().collect()
    }

    /// Makes one watch for each kind and namespace.
    pub(super) fn resolve_kinds(
        &mut self,
        found: &HashMap<KindName, Discovered>,
    ) -> Result<(), Failure> {
        let mut named: BTreeMap<(Resource, Option<String>), Vec<&WaitTarget>> = BTreeMap::new();
        for (target, _) in std::mem::take(&mut self.unresolved) {
            match (found.get(&target.kind), &target.selection) {
                (Some(Discovered::Served(resource)), selection) => {
                    let all = Collection::of(
                        resource.clone(),
                        target.namespace.as_ref().map(|name| name.as_str()),
                    );
                    match selection {
                        ObjectSelection::Named(_) => {
                            named.entry((all.resource, all.namespace)).or_default().push(target)
                        }
                        ObjectSelection::Selected { labels, fields, .. } => self.follow(
                            Collection { labels: labels.clone(), fields: fields.clone(), ..all },
                            None,
                            &[target],
                        ),
                    }
                }
                // A misspelt kind must not count as a completed deletion.
                (Some(Discovered::Unknown { suggestion: closest, may_be_undefined: false }), _)
                    if self.criteria.wants_deletion() =>
                {
                    return Err(Failure::input(format!(
                        "the cluster has no kind {}{}",
                        target.kind,
                        suggestion(closest)
                    )));
                }
                (found, _) => self.unresolved.push((target, found.cloned())),
            }
        }
        for ((resource, namespace), targets) in named {
            let name = |target: &&WaitTarget| match &target.selection {
                ObjectSelection::Named(name) => Some(name.clone()),
                ObjectSelection::Selected { .. } => None,
            };
            let names: BTreeSet<String> = targets.iter().filter_map(name).collect();
            let all = Collection::of(resource, namespace.as_deref());
            let collection = names
                .first()
                .filter(|_| names.len() == 1)
                .map_or(all.clone(), |only| all.with_field("metadata.name", only));
            self.follow(collection, Some(names), &targets);
        }
        match self.watches.iter().filter(|watch| matches!(watch.role, Role::Objects(_))).count() {
            ..=MAX_WATCHES => Ok(()),
            count => Err(Failure::input(format!(
                "these are {count} pairs of kind and namespace, and one wait takes up to {MAX_WATCHES}"
            ))),
        }
    }

    fn follow(
        &mut self,
        collection: Collection,
        names: Option<BTreeSet<String>>,
        targets: &[&WaitTarget],
    ) {
        let collection =
            Collection { only_metadata: self.criteria.needs_only_metadata(), ..collection };
        self.watches.push(Watch {
            role: Role::Objects(Box::new(WatchedObjects::new(&collection, targets))),
            tracker: ChangeTracker::new(collection, names),
        });
    }

    pub(super) fn apply(&mut self, watch: usize, event: WatchEvent) {
        let Self { criteria, watches, remaining, pods, .. } = self;
        let Watch { tracker, role } = &mut watches[watch];
        let kind = tracker.collection.resource.kind.clone();
        tracker.apply(event, |change| match role {
            Role::Objects(objects) => objects.apply(criteria, change),
            Role::Absence(index) => remaining[*index].apply(&kind, change),
            Role::Pods => pods.apply_to_pods(&criteria.rules, change),
            Role::ReplicaSets => pods.apply_to_sets(change),
        });
    }

    /// Returns the lookups that this watch's objects have needed since the last call.
    pub(super) fn take_lookups(&mut self, watch: usize) -> Vec<Lookup> {
        match &mut self.watches[watch].role {
            Role::Objects(objects) => std::mem::take(&mut objects.unstarted_lookups),
            _ => Vec::new(),
        }
    }

    pub(super) fn answer(&mut self, watch: usize, lookup: Lookup, answer: Answer) {
        if let Role::Objects(objects) = &mut self.watches[watch].role {
            objects.answer(self.criteria, lookup, answer);
        }
    }

    /// Switches a wait for deletion from a selector to the names that it matched, because an object that stops
    /// matching would look deleted. Returns whether the collections have changed.
    pub(super) fn pin_selection(&mut self, watch: usize) -> bool {
        let Watch { tracker, role: Role::Objects(objects) } = &mut self.watches[watch] else {
            return false;
        };
        self.criteria.wants_deletion()
            && objects.is_selection()
            && !objects.unmet.is_empty()
            && tracker.pin()
    }

    /// Stops waiting for an optional watch that cannot be read.
    pub(super) fn abandon_watch(&mut self, watch: usize) {
        self.watches[watch].tracker.was_listed = true;
    }

    /// Like [`Self::has_synced`], but the pods of workloads must be listed too, and every lookup answered.
    pub(super) fn has_fully_synced(&self) -> bool {
        self.has_synced()
            && self.watches.iter().all(|watch| watch.tracker.was_listed)
            && !self.objects().any(|(_, objects)| objects.has_pending())
    }

    /// Adds watches for the pods of those workloads of `watch` that are not ready.
    pub(super) fn watch_pods(&mut self, watch: usize) {
        let Watch { tracker, role: Role::Objects(objects) } = &self.watches[watch] else { return };
        let Some((revision, labels)) =
            objects.unmet.iter().find_map(|(_, key)| objects.items.get(key)?.pods.clone())
        else {
            return;
        };
        let namespace = tracker.collection.namespace.clone();
        let all = |kind| Collection {
            labels: labels.clone().filter(|_| self.is_single),
            ..Collection::of(Resource::built_in(kind), namespace.as_deref())
        };
        let pods = Collection { fields: Some("status.phase!=Succeeded".to_owned()), ..all("Pod") };
        let sets = matches!(revision, Revision::OfReplicaSet(_))
            .then(|| (Collection { only_metadata: true, ..all("ReplicaSet") }, Role::ReplicaSets));
        for (collection, role) in [(pods, Role::Pods)].into_iter().chain(sets) {
            let is_present = self
                .watches
                .iter()
                .any(|watch| !watch.is_required() && watch.tracker.collection == collection);
            if !is_present && self.watches.len() < 2 * MAX_WATCHES {
                self.watches.push(Watch { tracker: ChangeTracker::new(collection, None), role });
            }
        }
    }

    fn required(&self) -> impl Iterator<Item = &ChangeTracker> {
        self.watches.iter().filter(|watch| watch.is_required()).map(|watch| &watch.tracker)
    }

    fn objects(&self) -> impl Iterator<Item = (&Resource, &WatchedObjects)> {
        self.watches.iter().filter_map(|watch| match &watch.role {
            Role::Objects(objects) => Some((&watch.tracker.collection.resource, &**objects)),
            _ => None,
        })
    }

    /// Whether discovery has answered for every kind, and every required watch has been listed once.
    pub(super) fn has_synced(&self) -> bool {
        self.unresolved.iter().all(|(_, found)| found.is_some())
            && self.required().all(|tracker| tracker.was_listed)
    }

    /// Whether no list is under way.
    pub(super) fn is_current(&self) -> bool {
        self.required().all(|tracker| tracker.is_current)
    }

    /// Whether the wait is met according to the known state, which may be stale. See [`Self::is_current`].
    pub(super) fn is_met(&self) -> bool {
        self.has_synced()
            && self.unresolved.iter().all(|(_, found)| self.is_gone(found.as_ref()))
            && self.objects().all(|(_, objects)| {
                objects.unmet.is_empty() && objects.too_few_matches(self.criteria).is_none()
            })
            && self.remaining.iter().all(RemainingObjects::is_empty)
    }

    /// Marks every watch as stale until it has been listed again.
    pub(super) fn mark_stale(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.tracker.is_current = false);
    }

    /// Returns whether a list has shown a change that the watch events missed, since the last call.
    pub(super) fn take_missed(&mut self) -> bool {
        let missed = self.required().any(|tracker| tracker.has_missed);
        self.watches.iter_mut().for_each(|watch| watch.tracker.has_missed = false);
        missed
    }

    fn pods_of<'b>(&'b self, item: &'b TrackedObject) -> impl Iterator<Item = &'b UnreadyPod> {
        item.uid.iter().zip(&item.pods).flat_map(|(uid, (revision, _))| self.pods.of(uid, revision))
    }

    fn fatal_pod<'b>(&'b self, item: &'b TrackedObject) -> Option<&'b UnreadyPod> {
        let fatal = self.criteria.fatal_severity().filter(|_| self.pods.has_problems())?;
        self.pods_of(item).find(|pod| pod.severity >= Some(fatal))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.objects().any(|(_, objects)| {
            let mut unmet = objects.unmet.iter().filter_map(|(_, key)| objects.items.get(key));
            objects.unmet.first().is_some_and(|(verdict, _)| *verdict == Verdict::Failed)
                || (self.pods.has_problems() && unmet.any(|item| self.fatal_pod(item).is_some()))
        })
    }
}

fn suggestion(closest: &Option<String>) -> String {
    closest.as_ref().map(|closest| format!("; did you mean {closest}?")).unwrap_or_default()
}
