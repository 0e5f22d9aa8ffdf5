//! Describes each object of a wait, for its progress and its outcome.

use towline_kube::{Discovered, KindName, Resource};

use super::{Role, WaitState, suggestion};
use crate::judge::ReadinessState;
use crate::report::ObjectReport;
use crate::wait::pods::UnreadyPod;
use crate::wait::target::ObjectSelection;
use crate::wait::verdict::{TrackedObject, Verdict};

/// The most pods that are shown under one workload during the wait.
const SHOWN_PODS: usize = 5;

impl WaitState<'_> {
    fn report(&self, item: &TrackedObject) -> (Verdict, ObjectReport) {
        let mut pods: Vec<&UnreadyPod> = self.pods_of(item).collect();
        pods.sort_by_key(|pod| std::cmp::Reverse(pod.severity));
        let report = ObjectReport {
            causes: pods.iter().take(SHOWN_PODS).map(|pod| pod.report.clone()).collect(),
            ..item.report.clone()
        };
        match self.fatal_pod(item) {
            Some(UnreadyPod { report: pod, .. }) => (
                Verdict::Failed,
                ObjectReport {
                    state: Some(ReadinessState::Failed),
                    reason: format!("in pod {}, {}", pod.name, pod.reason),
                    ..report
                },
            ),
            None => (item.verdict, report),
        }
    }

    /// Returns all reports, with the failed first and the met last. A report on one existing object has
    /// its resource.
    pub(in crate::wait) fn reports(&self) -> Vec<(ObjectReport, Option<&Resource>)> {
        let by_met = |report: ObjectReport| {
            (if report.met == Some(true) { Verdict::Met } else { Verdict::Waiting }, report, None)
        };
        let unresolved = self.unresolved.iter().map(|(target, found)| {
            let is_gone = self.is_gone(found.as_ref());
            let reason = match found {
                Some(Discovered::Unknown { .. }) if is_gone => "its kind does not exist".to_owned(),
                Some(Discovered::Unknown { suggestion: closest, .. }) => {
                    format!("the cluster has no kind {} yet{}", target.kind, suggestion(closest))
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
                met: Some(is_gone),
                ..ObjectReport::default()
            }
        });
        let remaining = self.remaining.iter().enumerate().map(|(index, remaining)| {
            let mut its = self
                .watches
                .iter()
                .filter(|watch| matches!(watch.role, Role::Absence(own) if own == index));
            remaining.report(its.all(|watch| watch.tracker.was_listed))
        });
        let shortages =
            self.objects().filter_map(|(_, objects)| objects.too_few_matches(self.criteria));
        let mut all: Vec<_> = unresolved.chain(remaining).chain(shortages).map(by_met).collect();
        for (resource, objects) in self.objects() {
            all.extend(objects.items.values().map(|item| {
                let (verdict, report) = self.report(item);
                (verdict, report, item.uid.as_ref().map(|_| resource))
            }));
        }
        all.sort_by_key(|(verdict, ..)| *verdict);
        all.into_iter().map(|(_, report, resource)| (report, resource)).collect()
    }
}
