//! Helm's hooks, as its annotations describe them.

use std::fmt;

use towline_api::printable;

use super::Manifest;

const TEST_HOOKS: [&str; 3] = ["test", "test-failure", "test-success"];

/// Says whether a hook runs before the addon's other objects are written, or after.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HookPhase {
    Pre,
    Post,
}

/// What happens to a release, in Helm's terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HookEvent {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

/// One moment at which hooks run, such as `pre-install`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HookPoint(pub(crate) HookPhase, pub(crate) HookEvent);

impl HookPoint {
    fn parse(name: &str) -> Option<Self> {
        let (phase, event) = name.split_once('-')?;
        let phase = match phase {
            "pre" => HookPhase::Pre,
            "post" => HookPhase::Post,
            _ => return None,
        };
        let event = match event {
            "install" => HookEvent::Install,
            "upgrade" => HookEvent::Upgrade,
            "rollback" => HookEvent::Rollback,
            "delete" => HookEvent::Delete,
            _ => return None,
        };
        Some(Self(phase, event))
    }
}

impl fmt::Display for HookPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{:?}-{:?}", self.0, self.1).to_lowercase())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HookError {
    #[error("it is a {} hook, which towline cannot run; take helm.sh/hook off it with a patch", printable(.0, 80))]
    Unsupported(String),
    #[error("its helm.sh/hook-weight is not a whole number")]
    Weight,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hook {
    /// This is empty for a hook that only `helm test` runs.
    points: Vec<HookPoint>,
    pub(crate) weight: i64,
    pub(crate) delete_on_success: bool,
    pub(crate) delete_on_failure: bool,
}

/// The events whose hooks a run starts with and ends with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct HookEvents {
    pub(crate) pre: Option<HookEvent>,
    pub(crate) post: Option<HookEvent>,
}

impl HookEvents {
    pub(crate) fn point(self, phase: HookPhase) -> Option<HookPoint> {
        let event = match phase {
            HookPhase::Pre => self.pre,
            HookPhase::Post => self.post,
        };
        event.map(|event| HookPoint(phase, event))
    }
}

fn words(list: Option<&str>) -> Vec<String> {
    let each = list.unwrap_or_default().split(',').map(|word| word.trim().to_lowercase());
    each.filter(|word| !word.is_empty()).collect()
}

impl Hook {
    pub(crate) fn of(manifest: &Manifest) -> Result<Option<Self>, HookError> {
        let events = words(manifest.annotation("helm.sh/hook"));
        if events.is_empty() {
            return Ok(None);
        }
        let mut points = Vec::new();
        for name in events.into_iter().filter(|name| !TEST_HOOKS.contains(&name.as_str())) {
            points.push(HookPoint::parse(&name).ok_or(HookError::Unsupported(name))?);
        }
        let policies = words(manifest.annotation("helm.sh/hook-delete-policy"));
        let weight = manifest
            .annotation("helm.sh/hook-weight")
            .map_or(Ok(0), |weight| weight.trim().parse());
        Ok(Some(Self {
            points,
            weight: weight.map_err(|_| HookError::Weight)?,
            delete_on_success: policies.iter().any(|policy| policy == "hook-succeeded"),
            delete_on_failure: policies.iter().any(|policy| policy == "hook-failed"),
        }))
    }

    pub(crate) fn runs_at(&self, point: HookPoint) -> bool {
        self.points.contains(&point)
    }

    pub(crate) fn is_due_in(&self, events: HookEvents, phase: HookPhase) -> bool {
        events.point(phase).is_some_and(|point| self.runs_at(point))
    }

    pub(crate) fn is_due(&self, events: HookEvents) -> bool {
        self.is_due_in(events, HookPhase::Pre) || self.is_due_in(events, HookPhase::Post)
    }

    pub(crate) fn is_only_a_test(&self) -> bool {
        self.points.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_point_is_printed_as_helm_spells_it() {
        for name in ["pre-install", "post-upgrade", "pre-rollback", "post-delete"] {
            assert_eq!(HookPoint::parse(name).unwrap().to_string(), name);
        }
        assert_eq!(HookPoint::parse("crd-install"), None);
    }
}
