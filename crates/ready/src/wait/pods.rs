//! The pods that are not ready, under the workloads that are waited for.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::tracker::{Key, Update};
use crate::judge::pod::{Fault, worst_ailment};
use crate::judge::workload::Revision;
use crate::object::Fields;
use crate::{Finding, Rules, State};

pub(super) struct Ailing {
    pub(super) finding: Finding,
    pub(super) fault: Option<Fault>,
    revision: Revision,
}

/// Each map by owner goes by its UID.
#[derive(Default)]
pub(super) struct Pods {
    by_owner: HashMap<String, BTreeMap<Key, Ailing>>,
    owners: HashMap<Key, String>,
    /// Each with its own UID.
    sets_by_owner: HashMap<String, BTreeMap<Key, (String, Revision)>>,
    owners_of_sets: HashMap<Key, String>,
    /// Those with a likely or final fault. Mostly there is none, and then nothing need be looked up.
    faulty: BTreeSet<Key>,
}

fn take<T>(
    key: &Key,
    owners: &mut HashMap<Key, String>,
    by_owner: &mut HashMap<String, BTreeMap<Key, T>>,
) {
    let Some(owner) = owners.remove(key) else { return };
    if by_owner.get_mut(&owner).is_some_and(|owned| owned.remove(key).is_some() && owned.is_empty())
    {
        by_owner.remove(&owner);
    }
}

impl Pods {
    pub(super) fn apply_to_pods(&mut self, rules: &Rules, update: Update) {
        let (Update::Put(key, _) | Update::Remove(key)) = &update else { return };
        take(key, &mut self.owners, &mut self.by_owner);
        self.faulty.remove(key);
        let Update::Put(key, pod) = update else { return };
        let readiness = rules.judge(&pod);
        let Some((owner, revision)) = Revision::of_part(&pod)
            .filter(|_| !matches!(readiness.state, State::Ready | State::Terminating))
        else {
            return;
        };
        // One that has ended is replaced, and its workload says when that has happened too often.
        let fault = worst_ailment(&pod)
            .map(|(fault, _)| fault)
            .filter(|_| pod["status"]["phase"] != "Failed");
        self.faulty.extend((fault >= Some(Fault::Likely)).then(|| key.clone()));
        self.owners.insert(key.clone(), owner.clone());
        self.by_owner
            .entry(owner)
            .or_default()
            .insert(key, Ailing { finding: Finding::of(&pod, readiness), fault, revision });
    }

    pub(super) fn apply_to_sets(&mut self, update: Update) {
        let (Update::Put(key, _) | Update::Remove(key)) = &update else { return };
        take(key, &mut self.owners_of_sets, &mut self.sets_by_owner);
        if let Update::Put(key, set) = update
            && let Some((owner, revision)) = Revision::of_part(&set)
        {
            self.owners_of_sets.insert(key.clone(), owner.clone());
            self.sets_by_owner
                .entry(owner)
                .or_default()
                .insert(key, (set["metadata"]["uid"].text().to_owned(), revision));
        }
    }

    pub(super) fn has_faults(&self) -> bool {
        !self.faulty.is_empty()
    }

    /// Of the workload with this UID, at this revision.
    pub(super) fn of<'a>(
        &'a self,
        uid: &'a str,
        revision: &'a Revision,
    ) -> impl Iterator<Item = &'a Ailing> {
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
