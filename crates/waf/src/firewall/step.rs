//! A rule as a step of its phase, with its default actions and the step that follows a match.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::FirewallError;
use crate::diagnostic::{Diagnostic, quoted};
use crate::rule::Rule;
use crate::syntax::{DisruptiveAction, Skip};

/// A variable of `TX`, and the value that a rule gives it in every request.
pub(crate) struct Constant {
    pub(crate) name: Box<[u8]>,
    pub(crate) value: Arc<[u8]>,
}

/// A rule in its phase, with the defaults filled in.
pub(crate) struct PhaseStep {
    pub(crate) rule: Arc<Rule>,
    /// The action to take. It is never `Block`, which is resolved to the default action.
    pub(crate) disruptive_action: DisruptiveAction,
    pub(crate) status: Option<http::StatusCode>,
    pub(crate) logs: bool,
    /// The index of the step that follows a match.
    pub(crate) next: usize,
    /// The index of the first step, from this step on, that folding has not switched off.
    pub(crate) resume: usize,
    /// What the rule sets in `TX`, if folding has found that it always matches and does nothing else.
    pub(crate) constants: Option<Vec<Constant>>,
}

pub(super) fn with_defaults(mut rule: Arc<Rule>, defaults: Option<&Rule>) -> PhaseStep {
    let transformations = defaults.map_or(&[][..], |defaults| &defaults.chain[0].transformations);
    if !transformations.is_empty() {
        for link in Arc::make_mut(&mut rule)
            .chain
            .iter_mut()
            .filter(|link| !link.ignores_default_transformations)
        {
            let own = std::mem::take(&mut link.transformations);
            transformations
                .iter()
                .chain(&own)
                .for_each(|transformation| link.add_transformation(Some(*transformation)));
        }
    }
    let (disruptive_action, status) = match (&rule.disruptive_action, defaults) {
        (Some(DisruptiveAction::Block), Some(defaults)) => {
            (defaults.disruptive_action.clone(), rule.status.or(defaults.status))
        }
        (Some(DisruptiveAction::Block), None) => (None, None),
        (own, _) => (own.clone(), rule.status.or_else(|| defaults?.status)),
    };
    let logs = rule.logs.or_else(|| defaults?.logs).unwrap_or(true);
    PhaseStep {
        disruptive_action: disruptive_action.unwrap_or(DisruptiveAction::Pass),
        status,
        logs,
        next: 0,
        resume: 0,
        constants: None,
        rule,
    }
}

/// The occurrences of each `SecMarker` name. An occurrence is the marker's position among all items, and
/// the index of the step that follows it in each phase.
pub(super) type Markers<'a> = BTreeMap<&'a str, Vec<(usize, [usize; 5])>>;

pub(super) fn next_step(
    step: &PhaseStep,
    index: usize,
    position: usize,
    markers: &Markers,
) -> Result<usize, Diagnostic> {
    match &step.rule.skip {
        None => Ok(index + 1),
        Some(Skip::Rules(count)) => Ok(count.saturating_add(index + 1)),
        Some(Skip::After(name)) => {
            let places = markers.get(name.as_str()).map_or(&[][..], Vec::as_slice);
            let later = places.get(places.partition_point(|marker| marker.0 < position));
            let missing = || {
                step.rule.location.diagnostic(FirewallError::MissingMarker { name: quoted(name) })
            };
            later.map(|marker| marker.1[step.rule.phase as usize]).ok_or_else(missing)
        }
    }
}
