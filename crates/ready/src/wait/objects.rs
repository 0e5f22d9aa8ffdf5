//! The objects of one watch, each with its verdict under the wait's criteria.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use towline_kube::{Collection, Resource};

use super::lookup::{Answer, Lookup};
use super::tracker::{Change, ObjectKey};
use super::verdict::{TrackedObject, Verdict};
use super::{ManifestHints, ObjectSelection, WaitCriteria, WaitTarget};
use crate::condition::WaitCondition;
use crate::judge::ReadinessState;
use crate::report::ObjectReport;
use crate::view::Object;

/// An item whose verdict waits for a lookup.
enum Pending {
    /// The object is not kept, so both of its verdicts are worked out at once.
    Object {
        if_yes: Box<TrackedObject>,
        if_no: Box<TrackedObject>,
    },
    GoneJob,
}

pub(super) struct WatchedObjects {
    resource: Resource,
    /// The report that other reports start from. It has the kind and the namespace, but no name.
    template: ObjectReport,
    /// For a selector, its text and the number of objects that must match.
    selection: Option<(String, usize)>,
    /// The hints of the manifests, by the names of their objects.
    hints: HashMap<String, ManifestHints>,
    pub(super) items: BTreeMap<ObjectKey, TrackedObject>,
    /// The items that are not met. This index keeps a check cheap however many objects there are.
    pub(super) unmet: BTreeSet<(Verdict, ObjectKey)>,
    pending: BTreeMap<ObjectKey, (Lookup, Pending)>,
    /// The lookups that were asked for, each with its answer once that has come.
    answers: BTreeMap<Lookup, Option<Answer>>,
    /// The lookups that the wait has yet to start.
    pub(super) unstarted_lookups: Vec<Lookup>,
    was_listed: bool,
}

impl WatchedObjects {
    /// Starts with no object read. `targets` are either names, or one selection.
    pub(super) fn new(collection: &Collection, targets: &[&WaitTarget]) -> Self {
        let template = ObjectReport {
            kind: collection.resource.kind.clone(),
            namespace: collection.namespace.clone(),
            met: Some(false),
            ..ObjectReport::default()
        };
        let mut objects = Self {
            resource: collection.resource.clone(),
            template,
            selection: None,
            hints: HashMap::new(),
            items: BTreeMap::new(),
            unmet: BTreeSet::new(),
            pending: BTreeMap::new(),
            answers: BTreeMap::new(),
            unstarted_lookups: Vec::new(),
            was_listed: false,
        };
        for target in targets {
            match &target.selection {
                ObjectSelection::Named(name) => {
                    objects.hints.extend(target.hints.clone().map(|hints| (name.clone(), hints)));
                    let key =
                        ObjectKey { namespace: collection.namespace.clone(), name: name.clone() };
                    objects.mark(key, Verdict::Waiting, "it has not been read yet");
                }
                ObjectSelection::Selected { labels, fields, min_count } => {
                    let terms: Vec<&str> =
                        labels.iter().chain(fields).map(String::as_str).collect();
                    objects.selection = Some((
                        if terms.is_empty() { "--all".to_owned() } else { terms.join(",") },
                        *min_count,
                    ));
                }
            }
        }
        objects
    }

    pub(super) fn is_selection(&self) -> bool {
        self.selection.is_some()
    }

    fn set(&mut self, key: ObjectKey, item: Option<TrackedObject>) {
        self.pending.remove(&key);
        if let Some(earlier) = self.items.remove(&key) {
            self.unmet.remove(&(earlier.verdict, key.clone()));
        }
        if let Some(item) = item {
            self.unmet.extend((item.verdict != Verdict::Met).then(|| (item.verdict, key.clone())));
            self.items.insert(key, item);
        }
    }

    /// Sets the verdict for a name that has no object.
    fn mark(&mut self, key: ObjectKey, verdict: Verdict, reason: &str) {
        let namespace = key.namespace.clone();
        let name = key.name.clone();
        let state = (verdict == Verdict::Failed).then_some(ReadinessState::Failed);
        let report = ObjectReport {
            namespace,
            name,
            state,
            reason: reason.to_owned(),
            met: Some(verdict == Verdict::Met),
            ..self.template.clone()
        };
        self.set(
            key,
            Some(TrackedObject { verdict, report, uid: None, pods: None, has_finished: false }),
        );
    }

    fn remove(&mut self, criteria: &WaitCriteria, key: ObjectKey) {
        let Some(item) = self.items.get_mut(&key) else { return };
        let Some(uid) = item.uid.take() else { return };
        let is_settled = item.verdict == Verdict::Failed
            || item.verdict == Verdict::Met && item.has_finished && !criteria.wants_deletion();
        if criteria.fail_on.iter().any(WaitCondition::is_deletion) {
            let reason = match self.is_selection() {
                true => "it was deleted, or no longer matches",
                false => "it was deleted",
            };
            self.mark(key, Verdict::Failed, reason);
        } else if is_settled {
            // An outcome that was seen stands, although its object is gone.
        } else if criteria.wants_deletion() {
            self.mark(key, Verdict::Met, "it is deleted");
        } else if self.is_selection() {
            self.set(key, None);
        } else {
            self.mark(
                key.clone(),
                Verdict::Waiting,
                "it was deleted, and does not exist again yet",
            );
            self.ask_for_outcome(criteria, key, Some(uid));
        }
    }

    /// A Job may end and expire while no watch sees it. Its Events then tell its outcome.
    fn ask_for_outcome(&mut self, criteria: &WaitCriteria, key: ObjectKey, uid: Option<String>) {
        let hints = self.hints.get(&key.name).cloned().unwrap_or_default();
        let uid = uid.or(hints.job_uid);
        let is_job = self.resource.group == "batch" && self.resource.kind == "Job";
        if is_job && criteria.is_readiness() && (hints.expires || uid.is_some()) {
            let ObjectKey { namespace, name } = key.clone();
            self.wait_for(
                criteria,
                key,
                Lookup::JobOutcome { namespace, name, uid },
                Pending::GoneJob,
            );
        }
    }

    fn wait_for(
        &mut self,
        criteria: &WaitCriteria,
        key: ObjectKey,
        lookup: Lookup,
        pending: Pending,
    ) {
        match self.answers.get(&lookup).cloned() {
            Some(Some(answer)) => return self.settle(criteria, key, pending, &answer),
            Some(None) => {}
            None => {
                self.answers.insert(lookup.clone(), None);
                self.unstarted_lookups.push(lookup.clone());
            }
        }
        self.pending.insert(key, (lookup, pending));
    }

    fn settle(
        &mut self,
        criteria: &WaitCriteria,
        key: ObjectKey,
        pending: Pending,
        answer: &Answer,
    ) {
        let was_applied = self.hints.get(&key.name).is_some_and(|hints| hints.job_uid.is_some());
        let failed = if criteria.ends_on_failure() { Verdict::Failed } else { Verdict::Waiting };
        match (pending, answer) {
            (Pending::Object { if_yes, .. }, Answer::Yes) => self.set(key, Some(*if_yes)),
            (Pending::Object { if_no, .. }, _) => self.set(key, Some(*if_no)),
            (Pending::GoneJob, Answer::Yes) => {
                self.mark(key, Verdict::Met, "it completed, and was deleted")
            }
            (Pending::GoneJob, Answer::JobFailed(why)) => {
                self.mark(key, failed, &format!("{why} (it was deleted since)"))
            }
            (Pending::GoneJob, Answer::No) if was_applied => {
                self.mark(key, failed, "it was deleted, and no Event says that it completed")
            }
            (Pending::GoneJob, Answer::No) => {}
        }
    }

    pub(super) fn answer(&mut self, criteria: &WaitCriteria, lookup: Lookup, answer: Answer) {
        let settled: Vec<_> = self.pending.extract_if(.., |_, (own, _)| *own == lookup).collect();
        for (key, (_, pending)) in settled {
            self.settle(criteria, key, pending, &answer);
        }
        self.answers.insert(lookup, Some(answer));
    }

    pub(super) fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    fn judge(&mut self, criteria: &WaitCriteria, key: ObjectKey, object: &Value) {
        let hints = self.hints.get(&key.name);
        let mut judged = criteria.rules.judge(object);
        if judged.state == ReadinessState::Suspended
            && hints.is_some_and(|hints| hints.is_suspended)
        {
            judged = ReadinessState::Ready.because("it is suspended, as its manifest says");
        }
        let lookup = Lookup::for_object(&self.resource, object, &judged, hints.is_some())
            .filter(|_| !criteria.needs_only_metadata() && !criteria.rules.covers(object));
        let Some(lookup) = lookup else {
            return self.set(key, Some(criteria.item(object, judged)));
        };
        let item = |answer| criteria.item(object, lookup.readiness(&judged, answer));
        let pending = Pending::Object {
            if_yes: item(Some(&Answer::Yes)).into(),
            if_no: item(Some(&Answer::No)).into(),
        };
        self.set(key.clone(), Some(item(None)));
        self.wait_for(criteria, key, lookup, pending);
    }

    /// Handles a change. As in kubectl, a wait for deletion covers only the objects that existed at
    /// first, and not later objects with the same names or labels.
    pub(super) fn apply(&mut self, criteria: &WaitCriteria, change: Change) {
        match change {
            Change::Put(key, object) => {
                let known = self.items.get(&key).and_then(|item| item.uid.as_deref());
                let is_new = known != Some(Object(&object).uid());
                if is_new {
                    self.remove(criteria, key.clone());
                }
                let has_failed = self
                    .items
                    .get(&key)
                    .is_some_and(|item| item.verdict == Verdict::Failed && item.uid.is_none());
                if !(has_failed || (is_new && self.was_listed && criteria.wants_deletion())) {
                    self.judge(criteria, key, &object);
                }
            }
            Change::Remove(key) => self.remove(criteria, key),
            Change::Listed if self.was_listed => {}
            Change::Listed => {
                self.was_listed = true;
                let absent: Vec<ObjectKey> = self
                    .items
                    .iter()
                    .filter(|(_, item)| item.uid.is_none() && item.verdict == Verdict::Waiting)
                    .map(|(key, _)| key.clone())
                    .collect();
                let (verdict, reason) = if criteria.wants_deletion() {
                    (Verdict::Met, "it does not exist")
                } else {
                    (Verdict::Waiting, "it does not exist yet")
                };
                for key in absent {
                    self.mark(key.clone(), verdict, reason);
                    self.ask_for_outcome(criteria, key, None);
                }
            }
        }
    }

    /// Returns a report if a selector matches too few objects.
    pub(super) fn too_few_matches(&self, criteria: &WaitCriteria) -> Option<ObjectReport> {
        let (selector, min_count) = self.selection.as_ref()?;
        let reason = match self.items.len() {
            _ if !self.was_listed => "they have not been read yet".to_owned(),
            count if count >= *min_count || criteria.wants_deletion() => return None,
            0 => format!("nothing matches {selector} yet"),
            count => format!("{count} of at least {min_count} match {selector}"),
        };
        Some(ObjectReport { reason, ..self.template.clone() })
    }
}
