//! An apply that succeeded, and the wait for its objects.

use towline_api::Period;
use towline_kube::KindName;
use towline_ready::{Declared, Goal, Target, Wanted, Which};

use crate::inventory::Inventory;
use crate::prepare::Inputs;
use crate::want::Want;

pub struct Applied {
    pub revision: u32,
    /// The `post-` hooks and the prune are left for a run in [`Phase::AfterReady`](crate::Phase).
    pub is_deferred: bool,
    pub(crate) wants: Vec<Want>,
    pub(crate) inputs: Inputs,
    pub(crate) inventory: Inventory,
}

pub(crate) fn target(want: &Want, inventory: &Inventory) -> Target {
    let job = inventory.get(&want.key).filter(|_| want.key.is("batch", "Job"));
    let job_uid = job.and_then(|entry| entry.uid.clone()).map(|uid| uid.0);
    Target {
        kind: KindName::Exact {
            api_version: want.resource.api_version(),
            kind: want.key.kind.clone(),
        },
        namespace: want.key.namespace.as_ref().and_then(|namespace| namespace.parse().ok()),
        which: Which::Named(want.key.name.clone()),
        declared: Some(Declared { job_uid, ..want.declared.clone() }),
    }
}

/// None if there is nothing to wait for.
pub(crate) fn wanted<'a>(
    wants: impl Iterator<Item = &'a Want>,
    inventory: &Inventory,
    goal: Goal,
    timeout: Period,
) -> Option<Wanted> {
    let targets: Vec<Target> = wants.map(|want| target(want, inventory)).collect();
    let absences = Vec::new();
    (!targets.is_empty()).then_some(Wanted { targets, goal, absences, stable_for: None, timeout })
}

impl Applied {
    /// Whether the addon's readiness depends on this object.
    pub(crate) fn waits_for(&self, want: &Want) -> bool {
        let is_complete = self.inventory.get(&want.key).is_some_and(|entry| entry.is_complete);
        want.hook.is_none() && !want.declared.is_left_out && !is_complete
    }

    /// The wait after which the addon is ready. None if there is nothing to wait for.
    pub fn wait(&self, goal: Goal, timeout: Period) -> Option<Wanted> {
        wanted(
            self.wants.iter().filter(|want| self.waits_for(want)),
            &self.inventory,
            goal,
            timeout,
        )
    }
}
