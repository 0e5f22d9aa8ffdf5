//! The pods that are not ready, under the workloads that are waited for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::tracker::{Change, ObjectKey};
use crate::judge::ReadinessState;
use crate::judge::pod::{Severity, worst_container_problem};
use crate::judge::revision::Revision;
use crate::report::ObjectReport;
use crate::rules::ReadinessRules;
use crate::view::{Object, Pod};

pub(super) struct UnreadyPod {
    pub(super) report: ObjectReport,
    pub(super) severity: Option<Severity>,
    revision: Revision,
}

/// The unready pods and the ReplicaSets, indexed by the UIDs of their owners.
#[derive(Default)]
pub(super) struct UnreadyPods {
    by_owner: HashMap<String, BTreeMap<ObjectKey, UnreadyPod>>,
    owners: HashMap<ObjectKey, String>,
    /// Each owner's ReplicaSets, with their own UIDs and revisions.
    sets_by_owner: HashMap<String, BTreeMap<ObjectKey, (String, Revision)>>,
    owners_of_sets: HashMap<ObjectKey, String>,
    /// The pods with a persistent or fatal problem. This is usually empty, and then no workload needs checking.
    with_problems: BTreeSet<ObjectKey>,
}

fn take<T>(
    key: &ObjectKey,
    owners: &mut HashMap<ObjectKey, String>,
    by_owner: &mut HashMap<String, BTreeMap<ObjectKey, T>>,
) {
    let Some(owner) = owners.remove(key) else { return };
    if by_owner.get_mut(&owner).is_some_and(|owned| owned.remove(key).is_some() && owned.is_empty())
    {
        by_owner.remove(&owner);
    }
}

impl UnreadyPods {
    pub(super) fn apply_to_pods(&mut self, rules: &ReadinessRules, change: Change) {
        let (Change::Put(key, _) | Change::Remove(key)) = &change else { return };
        take(key, &mut self.owners, &mut self.by_owner);
        self.with_problems.remove(key);
        let Change::Put(key, pod) = change else { return };
        let readiness = rules.judge(&pod);
        let Some((owner, revision)) = Revision::of_dependent(&pod).filter(|_| {
            !matches!(readiness.state, ReadinessState::Ready | ReadinessState::Terminating)
        }) else {
            return;
        };
        // A failed pod is replaced, and its workload reports when that has happened too often.
        let severity = worst_container_problem(&pod)
            .map(|(severity, _)| severity)
            .filter(|_| Pod(&pod).phase() != "Failed");
        self.with_problems.extend((severity >= Some(Severity::Persistent)).then(|| key.clone()));
        self.owners.insert(key.clone(), owner.clone());
        self.by_owner.entry(owner).or_default().insert(
            key,
            UnreadyPod { report: ObjectReport::of(&pod, readiness), severity, revision },
        );
    }

    pub(super) fn apply_to_sets(&mut self, change: Change) {
        let (Change::Put(key, _) | Change::Remove(key)) = &change else { return };
        take(key, &mut self.owners_of_sets, &mut self.sets_by_owner);
        if let Change::Put(key, set) = change
            && let Some((owner, revision)) = Revision::of_dependent(&set)
        {
            self.owners_of_sets.insert(key.clone(), owner.clone());
            self.sets_by_owner
                .entry(owner)
                .or_default()
                .insert(key, (Object(&set).uid().to_owned(), revision));
        }
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.with_problems.is_empty()
    }

    /// Returns the unready pods of the workload with this UID, at this revision.
    pub(super) fn of<'a>(
        &'a self,
        uid: &'a str,
        revision: &'a Revision,
    ) -> impl Iterator<Item = &'a UnreadyPod> {
        let owned = |uid: &str| self.by_owner.get(uid).into_iter().flat_map(BTreeMap::values);
        let sets = self.sets_by_owner.get(uid).into_iter().flat_map(BTreeMap::values);
        // After a rollback, the ReplicaSet gets its new number before its Deployment does.
        let is_replaced = sets.clone().any(|(_, other)| other.number() > revision.number());
        let sets = sets.filter(move |(_, its)| its == revision && !is_replaced);
        owned(uid)
            .filter(|pod| revision.includes(&pod.revision))
            .chain(sets.flat_map(move |(set, _)| owned(set)))
    }
}
