//! All that a wait knows, and what follows from it. It has no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use towline_kube::{Collection, Found, KindName, Resource, Sight};
use towline_runtime::Failure;

use super::absence::Remains;
use super::lookup::{Answer, Lookup};
use super::objects::Objects;
use super::pods::{Ailing, Pods};
use super::tracker::Tracker;
use super::verdict::{Item, Verdict};
use super::{Goal, Target, Wanted, Which};
use crate::judge::workload::Revision;
use crate::{Finding, State};

/// Each is a connection.
const MAX_WATCHES: usize = 500;
/// Under one workload, while it is waited for.
const SHOWN_PODS: usize = 5;

enum Role {
    Objects(Box<Objects>),
    /// For the absence at this index.
    Remains(usize),
    /// These two only explain, so a wait goes on without them.
    Pods,
    ReplicaSets,
}

struct Watch {
    tracker: Tracker,
    role: Role,
}

impl Watch {
    fn is_needed(&self) -> bool {
        matches!(self.role, Role::Objects(_) | Role::Remains(_))
    }
}

pub(super) struct Board<'a> {
    goal: &'a Goal,
    /// Those whose kind is not served, each with what is known of that.
    unplaced: Vec<(&'a Target, Option<Found>)>,
    watches: Vec<Watch>,
    remains: Vec<Remains>,
    pods: Pods,
    /// Whether one workload is all that is waited for, so that only its own pods need be watched.
    is_single: bool,
}

impl<'a> Board<'a> {
    pub(super) fn new(wanted: &'a Wanted) -> Self {
        let unplaced = wanted.targets.iter().map(|target| (target, None)).collect();
        let is_single = matches!(wanted.targets[..], [Target { which: Which::Named(_), .. }]);
        let mut board = Self {
            goal: &wanted.goal,
            unplaced,
            watches: Vec::new(),
            remains: Vec::new(),
            pods: Pods::default(),
            is_single,
        };
        for (index, (absence, namespace, labels)) in wanted.absences.iter().enumerate() {
            let (remains, collections) = Remains::new(
                absence.clone(),
                namespace.as_ref().map(|name| name.as_str()),
                labels.as_ref(),
            );
            board.remains.push(remains);
            board.watches.extend(collections.into_iter().map(|collection| Watch {
                tracker: Tracker::new(collection, None),
                role: Role::Remains(index),
            }));
        }
        board
    }

    /// What must be watched. The list only grows.
    pub(super) fn collections(&self) -> impl Iterator<Item = &Collection> {
        self.watches.iter().map(|watch| &watch.tracker.collection)
    }

    pub(super) fn is_needed(&self, watch: usize) -> bool {
        self.watches[watch].is_needed()
    }

    /// A kind that is not served has no object left to be deleted. [`Self::place`] refuses a wrong name.
    fn is_gone(&self, (_, found): &(&Target, Option<Found>)) -> bool {
        self.goal.wants_deletion() && found.is_some()
    }

    pub(super) fn kinds_to_find(&self) -> Vec<KindName> {
        let kinds: BTreeSet<_> = self
            .unplaced
            .iter()
            .filter(|one| !self.is_gone(one))
            .map(|(target, _)| target.kind.clone())
            .collect();
        kinds.into_iter().collect()
    }

    /// Makes one watch for each kind and namespace.
    pub(super) fn place(&mut self, found: &HashMap<KindName, Found>) -> Result<(), Failure> {
        let mut named: BTreeMap<(Resource, Option<String>), Vec<&Target>> = BTreeMap::new();
        for (target, _) in std::mem::take(&mut self.unplaced) {
            match (found.get(&target.kind), &target.which) {
                (Some(Found::Served(resource)), which) => {
                    let all = Collection::of(
                        resource.clone(),
                        target.namespace.as_ref().map(|name| name.as_str()),
                    );
                    match which {
                        Which::Named(_) => {
                            named.entry((all.resource, all.namespace)).or_default().push(target)
                        }
                        Which::Selected { labels, fields, .. } => self.follow(
                            Collection { labels: labels.clone(), fields: fields.clone(), ..all },
                            None,
                            &[target],
                        ),
                    }
                }
                // A slip of the hand must not pass for a deletion.
                (Some(Found::Unknown { near, may_be_undefined: false }), _)
                    if self.goal.wants_deletion() =>
                {
                    return Err(Failure::input(format!(
                        "the cluster has no kind {}{}",
                        target.kind,
                        suggestion(near)
                    )));
                }
                (found, _) => self.unplaced.push((target, found.cloned())),
            }
        }
        for ((resource, namespace), targets) in named {
            let name = |target: &&Target| match &target.which {
                Which::Named(name) => Some(name.clone()),
                Which::Selected { .. } => None,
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
        targets: &[&Target],
    ) {
        let collection =
            Collection { only_metadata: self.goal.needs_only_metadata(), ..collection };
        self.watches.push(Watch {
            role: Role::Objects(Box::new(Objects::new(&collection, targets))),
            tracker: Tracker::new(collection, names),
        });
    }

    pub(super) fn take(&mut self, watch: usize, sight: Sight) {
        let Self { goal, watches, remains, pods, .. } = self;
        let Watch { tracker, role } = &mut watches[watch];
        let kind = tracker.collection.resource.kind.clone();
        tracker.take(sight, |update| match role {
            Role::Objects(objects) => objects.apply(goal, update),
            Role::Remains(index) => remains[*index].apply(&kind, update),
            Role::Pods => pods.apply_to_pods(&goal.rules, update),
            Role::ReplicaSets => pods.apply_to_sets(update),
        });
    }

    /// The lookups that this watch's objects have come to need since this was last called.
    pub(super) fn take_lookups(&mut self, watch: usize) -> Vec<Lookup> {
        match &mut self.watches[watch].role {
            Role::Objects(objects) => std::mem::take(&mut objects.unasked),
            _ => Vec::new(),
        }
    }

    pub(super) fn answer(&mut self, watch: usize, lookup: Lookup, answer: Answer) {
        if let Role::Objects(objects) = &mut self.watches[watch].role {
            objects.answer(self.goal, lookup, answer);
        }
    }

    /// What leaves a selection looks deleted. So once a deletion's objects are known they are followed
    /// by name, and this returns true: the collections have changed.
    pub(super) fn pin_selection(&mut self, watch: usize) -> bool {
        let Watch { tracker, role: Role::Objects(objects) } = &mut self.watches[watch] else {
            return false;
        };
        self.goal.wants_deletion()
            && objects.is_selection()
            && !objects.unmet.is_empty()
            && tracker.pin()
    }

    /// For one that is not needed, and cannot be read.
    pub(super) fn give_up(&mut self, watch: usize) {
        self.watches[watch].tracker.was_listed = true;
    }

    /// As [`Self::has_looked`], and at the pods of workloads too, with every lookup answered.
    pub(super) fn has_looked_closely(&self) -> bool {
        self.has_looked()
            && self.watches.iter().all(|watch| watch.tracker.was_listed)
            && !self.objects().any(|(_, objects)| objects.has_pending())
    }

    /// Adds watches for the pods of those workloads of `watch` that are not ready.
    pub(super) fn look_closer(&mut self, watch: usize) {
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
            let is_there = self
                .watches
                .iter()
                .any(|watch| !watch.is_needed() && watch.tracker.collection == collection);
            if !is_there && self.watches.len() < 2 * MAX_WATCHES {
                self.watches.push(Watch { tracker: Tracker::new(collection, None), role });
            }
        }
    }

    fn needed(&self) -> impl Iterator<Item = &Tracker> {
        self.watches.iter().filter(|watch| watch.is_needed()).map(|watch| &watch.tracker)
    }

    fn objects(&self) -> impl Iterator<Item = (&Resource, &Objects)> {
        self.watches.iter().filter_map(|watch| match &watch.role {
            Role::Objects(objects) => Some((&watch.tracker.collection.resource, &**objects)),
            _ => None,
        })
    }

    /// Whether everything has been looked at once.
    pub(super) fn has_looked(&self) -> bool {
        self.unplaced.iter().all(|(_, found)| found.is_some())
            && self.needed().all(|tracker| tracker.was_listed)
    }

    /// Whether no list is under way.
    pub(super) fn is_current(&self) -> bool {
        self.needed().all(|tracker| tracker.is_current)
    }

    /// As far as it knows. See [`Self::is_current`].
    pub(super) fn is_met(&self) -> bool {
        self.has_looked()
            && self.unplaced.iter().all(|one| self.is_gone(one))
            && self.objects().all(|(_, objects)| {
                objects.unmet.is_empty() && objects.shortage(self.goal).is_none()
            })
            && self.remains.iter().all(Remains::is_empty)
    }

    /// Nothing is current until it has been listed again.
    pub(super) fn doubt(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.tracker.is_current = false);
    }

    /// Whether, since this was last asked, a list has shown a change that no event had.
    pub(super) fn take_missed(&mut self) -> bool {
        let missed = self.needed().any(|tracker| tracker.has_missed);
        self.watches.iter_mut().for_each(|watch| watch.tracker.has_missed = false);
        missed
    }

    fn pods_of<'b>(&'b self, item: &'b Item) -> impl Iterator<Item = &'b Ailing> {
        item.uid.iter().zip(&item.pods).flat_map(|(uid, (revision, _))| self.pods.of(uid, revision))
    }

    fn fatal_pod<'b>(&'b self, item: &'b Item) -> Option<&'b Ailing> {
        let fatal = self.goal.fatal_fault().filter(|_| self.pods.has_faults())?;
        self.pods_of(item).find(|pod| pod.fault >= Some(fatal))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.objects().any(|(_, objects)| {
            let mut unmet = objects.unmet.iter().filter_map(|(_, key)| objects.items.get(key));
            objects.unmet.first().is_some_and(|(verdict, _)| *verdict == Verdict::Failed)
                || (self.pods.has_faults() && unmet.any(|item| self.fatal_pod(item).is_some()))
        })
    }

    fn finding(&self, item: &Item) -> (Verdict, Finding) {
        let mut pods: Vec<&Ailing> = self.pods_of(item).collect();
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.fault));
        let finding = Finding {
            causes: pods.iter().take(SHOWN_PODS).map(|pod| pod.finding.clone()).collect(),
            ..item.finding.clone()
        };
        match self.fatal_pod(item) {
            Some(Ailing { finding: pod, .. }) => (
                Verdict::Failed,
                Finding {
                    state: Some(State::Failed),
                    reason: format!("in pod {}, {}", pod.name, pod.reason),
                    ..finding
                },
            ),
            None => (item.verdict, finding),
        }
    }

    /// The failed first and the met last. Each has its kind, if it is one object that exists.
    pub(super) fn findings(&self) -> Vec<(Finding, Option<&Resource>)> {
        let by_met = |finding: Finding| {
            (if finding.met == Some(true) { Verdict::Met } else { Verdict::Waiting }, finding, None)
        };
        let unplaced = self.unplaced.iter().map(|one @ (target, found)| {
            let reason = match found {
                Some(Found::Unknown { .. }) if self.is_gone(one) => {
                    "its kind does not exist".to_owned()
                }
                Some(Found::Unknown { near, .. }) => {
                    format!("the cluster has no kind {} yet{}", target.kind, suggestion(near))
                }
                _ => "its kind has not been found yet".to_owned(),
            };
            let (KindName::Typed(kind) | KindName::Exact { kind, .. }) = target.kind.clone();
            let name =
                if let Which::Named(name) = &target.which { name.clone() } else { String::new() };
            Finding {
                kind,
                name,
                namespace: target.namespace.as_ref().map(ToString::to_string),
                reason,
                met: Some(self.is_gone(one)),
                ..Finding::default()
            }
        });
        let remains = self.remains.iter().enumerate().map(|(index, remains)| {
            let mut its = self
                .watches
                .iter()
                .filter(|watch| matches!(watch.role, Role::Remains(own) if own == index));
            remains.finding(its.all(|watch| watch.tracker.was_listed))
        });
        let shortages = self.objects().filter_map(|(_, objects)| objects.shortage(self.goal));
        let mut all: Vec<_> = unplaced.chain(remains).chain(shortages).map(by_met).collect();
        for (resource, objects) in self.objects() {
            all.extend(objects.items.values().map(|item| {
                let (verdict, finding) = self.finding(item);
                (verdict, finding, item.uid.as_ref().map(|_| resource))
            }));
        }
        all.sort_by_key(|(verdict, ..)| *verdict);
        all.into_iter().map(|(_, finding, resource)| (finding, resource)).collect()
    }
}

fn suggestion(near: &Option<String>) -> String {
    near.as_ref().map(|near| format!("; did you mean {near}?")).unwrap_or_default()
}
