//! An apply that succeeded, and the wait for its objects.

use towline_api::Period;
use towline_kube::KindName;
use towline_ready::{ManifestHints, ObjectSelection, WaitCriteria, WaitSpec, WaitTarget};

use crate::inventory::Inventory;
use crate::plan::desired::DesiredObject;
use crate::prepare::resolve::RestartInputs;

/// The result of a successful apply, from which the caller can build a wait for readiness.
pub struct ApplyOutcome {
    /// The number of the revision that was applied.
    pub revision: u32,
    /// Whether the `post-` hooks and the prune are left for a run in
    /// [`ApplyPhase::AfterReady`](crate::ApplyPhase::AfterReady).
    pub is_deferred: bool,
    pub(crate) desired_objects: Vec<DesiredObject>,
    pub(crate) inputs: RestartInputs,
    pub(crate) inventory: Inventory,
}

pub(crate) fn readiness_target(desired: &DesiredObject, inventory: &Inventory) -> WaitTarget {
    let job = inventory.get(&desired.key).filter(|_| desired.key.is("batch", "Job"));
    let job_uid = job.and_then(|entry| entry.uid.clone()).map(|uid| uid.0);
    WaitTarget {
        kind: KindName::Exact {
            api_version: desired.resource.api_version(),
            kind: desired.key.kind.clone(),
        },
        namespace: desired.key.namespace.as_ref().and_then(|namespace| namespace.parse().ok()),
        selection: ObjectSelection::Named(desired.key.name.clone()),
        hints: Some(ManifestHints { job_uid, ..desired.hints.clone() }),
    }
}

/// Builds a wait for these objects. Returns `None` if there are no objects.
pub(crate) fn readiness_wait<'a>(
    desired_objects: impl Iterator<Item = &'a DesiredObject>,
    inventory: &Inventory,
    criteria: WaitCriteria,
    timeout: Period,
) -> Option<WaitSpec> {
    let targets: Vec<WaitTarget> =
        desired_objects.map(|desired| readiness_target(desired, inventory)).collect();
    let absences = Vec::new();
    (!targets.is_empty()).then_some(WaitSpec {
        targets,
        criteria,
        absences,
        stable_for: None,
        timeout,
    })
}

impl ApplyOutcome {
    /// Whether the addon's readiness depends on this object.
    pub(crate) fn waits_for(&self, desired: &DesiredObject) -> bool {
        let is_complete = self.inventory.get(&desired.key).is_some_and(|entry| entry.is_complete);
        desired.hook.is_none() && !desired.hints.is_excluded && !is_complete
    }

    /// Returns the wait that ends when the addon is ready, or `None` if there is nothing to wait for.
    pub fn wait(&self, criteria: WaitCriteria, timeout: Period) -> Option<WaitSpec> {
        readiness_wait(
            self.desired_objects.iter().filter(|desired| self.waits_for(desired)),
            &self.inventory,
            criteria,
            timeout,
        )
    }
}
