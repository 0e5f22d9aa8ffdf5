//! Describes each object of a wait, for its progress and its outcome.

use towline_kube::{Discovered, KindName, Resource};

use super::{Role, WaitState, suggestion};
use crate::judge::ReadinessState;
use crate::report::ObjectReport;
use crate::wait::pods::UnreadyPod;
use crate::wait::target::ObjectSelection;
use crate::wait::verdict::{TrackedObject, Verdict};

/// Under one workload, while it is waited for.
const SHOWN_PODS: usize = 5;

impl WaitState<'_> {
    fn finding(&self, item: &TrackedObject) -> (Verdict, ObjectReport) {
        let mut pods: Vec<&UnreadyPod> = self.pods_of(item).collect();
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.severity));
        let finding = ObjectReport {
            causes: pods.iter().take(SHOWN_PODS).map(|pod| pod.finding.clone()).collect(),
            ..item.finding.clone()
        };
        match self.fatal_pod(item) {
            Some(UnreadyPod { finding: pod, .. }) => (
                Verdict::Failed,
                ObjectReport {
                    state: Some(ReadinessState::Failed),
                    reason: format!("in pod {}, {}", pod.name, pod.reason),
                    ..finding
                },
            ),
            None => (item.verdict, finding),
        }
    }

    /// The failed first and the met last. Each has its kind, if it is one object that exists.
    pub(in crate::wait) fn findings(&self) -> Vec<(ObjectReport, Option<&Resource>)> {
        let by_met = |finding: ObjectReport| {
            (if finding.met == Some(true) { Verdict::Met } else { Verdict::Waiting }, finding, None)
        };
        let unresolved = self.unresolved.iter().map(|one @ (target, found)| {
            let reason = match found {
                Some(Discovered::Unknown { .. }) if self.is_gone(one) => {
                    "its kind does not exist".to_owned()
                }
                Some(Discovered::Unknown { suggestion: near, .. }) => {
                    format!("the cluster has no kind {} yet{}", target.kind, suggestion(near))
                }
                _ => "its kind has not been found yet".to_owned(),
            };
            let (KindName::Typed(kind) | KindName::Exact { kind, .. }) = target.kind.clone();
            let name = if let ObjectSelection::Named(name) = &target.selection {
                name.clone()
            } else {
                String::new()
            };
            ObjectReport {
                kind,
                name,
                namespace: target.namespace.as_ref().map(ToString::to_string),
                reason,
                met: Some(self.is_gone(one)),
                ..ObjectReport::default()
            }
        });
        let remaining = self.remaining.iter().enumerate().map(|(index, remaining)| {
            let mut its = self
                .watches
                .iter()
                .filter(|watch| matches!(watch.role, Role::Absence(own) if own == index));
            remaining.finding(its.all(|watch| watch.tracker.was_listed))
        });
        let shortages =
            self.objects().filter_map(|(_, objects)| objects.too_few_matches(self.goal));
        let mut all: Vec<_> = unresolved.chain(remaining).chain(shortages).map(by_met).collect();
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
