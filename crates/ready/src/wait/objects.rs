//! The objects of one watch, each beside the goal.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use towline_kube::Collection;

use super::tracker::{Key, Update};
use super::{Goal, Which};
use crate::judge::addresses;
use crate::judge::pod::{Fault, worst_ailment};
use crate::judge::workload::{Revision, pod_labels};
use crate::object::Fields;
use crate::{Condition, Finding, Readiness, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Failed,
    Waiting,
    Met,
}

pub(super) struct Item {
    pub(super) verdict: Verdict,
    pub(super) finding: Finding,
    /// None while there is no such object.
    pub(super) uid: Option<String>,
    /// Of a workload that is waited for, with a selector for its pods.
    pub(super) pods: Option<(Revision, Option<String>)>,
}

pub(super) struct Objects {
    /// What stands for an object, with no name yet.
    blank: Finding,
    /// Of a selector: its text, and how many must match.
    selection: Option<(String, usize)>,
    pub(super) items: BTreeMap<Key, Item>,
    /// Those that are not met, so that a check costs little however many there are.
    pub(super) unmet: BTreeSet<(Verdict, Key)>,
    was_listed: bool,
}

impl Goal {
    pub(super) fn wants_deletion(&self) -> bool {
        self.conditions.iter().any(Condition::is_deletion)
    }

    pub(super) fn needs_only_metadata(&self) -> bool {
        !self.conditions.is_empty()
            && self.conditions.iter().chain(&self.fail_on).all(Condition::is_existence)
    }

    /// Whether a failure that towline knows to be final ends the wait.
    pub(super) fn minds_failures(&self) -> bool {
        !self.keep_waiting
            && !self.needs_only_metadata()
            && !self.wants_deletion()
            && !self.conditions.iter().any(Condition::speaks_of_failure)
    }

    /// The least fault of a container that ends the wait.
    pub(super) fn fatal_fault(&self) -> Option<Fault> {
        self.minds_failures().then_some(if self.fail_fast { Fault::Likely } else { Fault::Final })
    }

    fn check(&self, object: &Value, readiness: &Readiness) -> Result<String, String> {
        let ready = [Condition::ready()];
        let conditions = if self.conditions.is_empty() { &ready[..] } else { &self.conditions };
        let (mut met, mut unmet) = (Vec::new(), Vec::new());
        for condition in conditions {
            match condition.check(object, readiness) {
                Ok(()) if condition.is_ready() => met.push(readiness.reason.clone()),
                Ok(()) if condition.is_existence() => met.push("it exists".to_owned()),
                Ok(()) => met.push(format!("{condition} holds")),
                Err(why) => unmet.push(why),
            }
        }
        if unmet.is_empty() || (self.any && !met.is_empty()) {
            Ok(met.join("; "))
        } else {
            Err(unmet.join("; "))
        }
    }

    fn item(&self, object: &Value) -> Item {
        let readiness = self.rules.judge(object);
        let is_built_in = !self.rules.covers(object);
        let fault = worst_ailment(object).filter(|_| {
            is_built_in && object["kind"] == "Pod" && readiness.state == State::Progressing
        });
        let is_doomed = readiness.state == State::Failed
            || fault.zip(self.fatal_fault()).is_some_and(|((fault, _), fatal)| fault >= fatal);
        let mut finding =
            Finding { addresses: addresses(object), ..Finding::of(object, readiness.clone()) };
        let forbidden =
            self.fail_on.iter().find(|condition| condition.check(object, &readiness).is_ok());
        let verdict;
        (verdict, finding.reason) = match (forbidden, self.check(object, &readiness)) {
            (Some(condition), _) => {
                (Verdict::Failed, format!("--fail-on {condition} holds ({})", readiness.reason))
            }
            (None, Ok(why)) => {
                match self.fail_on.iter().find_map(|condition| condition.doubt(object)) {
                    Some(doubt) => (Verdict::Waiting, format!("--fail-on {doubt}")),
                    None => (Verdict::Met, why),
                }
            }
            (None, Err(_)) if is_doomed && self.minds_failures() => {
                (Verdict::Failed, readiness.reason)
            }
            (None, Err(why)) => (Verdict::Waiting, why),
        };
        finding.met = Some(verdict == Verdict::Met);
        finding.state = match verdict {
            Verdict::Failed => Some(State::Failed),
            // Metadata alone says no more.
            _ if self.needs_only_metadata() => {
                finding.state.filter(|state| *state == State::Terminating)
            }
            _ => finding.state,
        };
        let revision = Revision::of_workload(object)
            .filter(|_| verdict == Verdict::Waiting && is_built_in && !self.needs_only_metadata());
        Item {
            verdict,
            finding,
            uid: Some(object["metadata"]["uid"].text().to_owned()),
            pods: revision.map(|revision| (revision, pod_labels(object))),
        }
    }
}

impl Objects {
    /// `which` are either names, or one selection.
    pub(super) fn new(collection: &Collection, which: &[&Which]) -> Self {
        let blank = Finding {
            kind: collection.resource.kind.clone(),
            namespace: collection.namespace.clone(),
            met: Some(false),
            ..Finding::default()
        };
        let mut objects = Self {
            blank,
            selection: None,
            items: BTreeMap::new(),
            unmet: BTreeSet::new(),
            was_listed: false,
        };
        for one in which {
            match one {
                Which::Named(name) => objects.mark(
                    Key { namespace: collection.namespace.clone(), name: name.clone() },
                    Verdict::Waiting,
                    "it has not been read yet",
                ),
                Which::Selected { labels, fields, least } => {
                    let terms: Vec<&str> =
                        labels.iter().chain(fields).map(String::as_str).collect();
                    objects.selection = Some((
                        if terms.is_empty() { "--all".to_owned() } else { terms.join(",") },
                        *least,
                    ));
                }
            }
        }
        objects
    }

    pub(super) fn is_selection(&self) -> bool {
        self.selection.is_some()
    }

    fn set(&mut self, key: Key, item: Option<Item>) {
        if let Some(earlier) = self.items.remove(&key) {
            self.unmet.remove(&(earlier.verdict, key.clone()));
        }
        if let Some(item) = item {
            self.unmet.extend((item.verdict != Verdict::Met).then(|| (item.verdict, key.clone())));
            self.items.insert(key, item);
        }
    }

    /// For a name with no object.
    fn mark(&mut self, key: Key, verdict: Verdict, reason: &str) {
        let (namespace, name, state) = (
            key.namespace.clone(),
            key.name.clone(),
            (verdict == Verdict::Failed).then_some(State::Failed),
        );
        let finding = Finding {
            namespace,
            name,
            state,
            reason: reason.to_owned(),
            met: Some(verdict == Verdict::Met),
            ..self.blank.clone()
        };
        self.set(key, Some(Item { verdict, finding, uid: None, pods: None }));
    }

    fn remove(&mut self, goal: &Goal, key: Key) {
        match self.items.get(&key).map(|item| item.uid.is_some()) {
            Some(true) if goal.fail_on.iter().any(Condition::is_deletion) => self.mark(
                key,
                Verdict::Failed,
                if self.is_selection() {
                    "it was deleted, or no longer matches"
                } else {
                    "it was deleted"
                },
            ),
            Some(true) if goal.wants_deletion() => self.mark(key, Verdict::Met, "it is deleted"),
            Some(true) if self.selection.is_some() => self.set(key, None),
            Some(true) => {
                self.mark(key, Verdict::Waiting, "it was deleted, and does not exist again yet")
            }
            _ => {}
        }
    }

    /// As for kubectl, a deletion is of the objects that were there at first, and not of later ones with their names or labels.
    pub(super) fn apply(&mut self, goal: &Goal, update: Update) {
        match update {
            Update::Put(key, object) => {
                let known = self.items.get(&key).and_then(|item| item.uid.as_deref());
                let is_new = known != Some(object["metadata"]["uid"].text());
                if is_new {
                    self.remove(goal, key.clone());
                }
                let has_failed = self
                    .items
                    .get(&key)
                    .is_some_and(|item| item.verdict == Verdict::Failed && item.uid.is_none());
                if !(has_failed || (is_new && self.was_listed && goal.wants_deletion())) {
                    self.set(key, Some(goal.item(&object)));
                }
            }
            Update::Remove(key) => self.remove(goal, key),
            Update::Listed if self.was_listed => {}
            Update::Listed => {
                self.was_listed = true;
                let absent: Vec<Key> = self
                    .items
                    .iter()
                    .filter(|(_, item)| item.uid.is_none() && item.verdict == Verdict::Waiting)
                    .map(|(key, _)| key.clone())
                    .collect();
                let (verdict, reason) = if goal.wants_deletion() {
                    (Verdict::Met, "it does not exist")
                } else {
                    (Verdict::Waiting, "it does not exist yet")
                };
                absent.into_iter().for_each(|key| self.mark(key, verdict, reason));
            }
        }
    }

    /// Of a selector that matches too few.
    pub(super) fn shortage(&self, goal: &Goal) -> Option<Finding> {
        let (selector, least) = self.selection.as_ref()?;
        let reason = match self.items.len() {
            _ if !self.was_listed => "they have not been read yet".to_owned(),
            count if count >= *least || goal.wants_deletion() => return None,
            0 => format!("nothing matches {selector} yet"),
            count => format!("{count} of at least {least} match {selector}"),
        };
        Some(Finding { reason, ..self.blank.clone() })
    }
}
