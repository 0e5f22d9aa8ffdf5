//! The steps of a rollout, and what holds each of them back.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Period;
use crate::objects::{Cron, Selector, TimeZoneName, ValidationError, is_default};

const MAX_SOAK: Period = Period::from_secs(30 * 86_400);
const MIN_WINDOW: Period = Period::from_secs(60);

/// One step of a rollout. A wave picks from the clusters that earlier waves have not taken, and needs
/// `clusters`, `size` or both.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wave {
    /// Limits the wave to the clusters that match. By default, the wave picks from all remaining clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Selector>,
    /// The most clusters that the wave takes. It picks connected clusters in the order of their names. By
    /// default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<usize>,
    /// Holds the wave back until an administrator runs `towline approve addon NAME`. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: bool,
    /// The times at which the wave's clusters may get a new revision. By default they always may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// How long the wave's clusters must stay ready before the rollout goes on. By default it goes on at once,
    /// and the limit is `30d`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Period>,
    /// How many of the wave's clusters may fail without stopping the rollout. The default is 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_failures: usize,
}

/// A span of time that recurs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// When the window opens, as a cron expression such as `0 9 * * 1-4`.
    pub schedule: Cron,
    /// How long it stays open, which is at least `1m`.
    pub duration: Period,
    /// The time zone of `schedule`, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<TimeZoneName>,
}

/// What the hub does when a rollout stops because a cluster has failed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FailurePolicy {
    /// Each cluster keeps the revision that it has.
    #[default]
    Stop,
    /// All clusters return to the last revision that was rolled out.
    Rollback,
}

impl Wave {
    /// The wave that takes every remaining cluster, and holds none back.
    pub const REST: Self = Self {
        clusters: None,
        size: None,
        approval: false,
        window: None,
        soak: None,
        max_failures: 0,
    };

    pub(super) fn check(&self, index: &str) -> Result<(), ValidationError> {
        let invalid = |field: &[&str], problem: &str| {
            Err(ValidationError::at(&[&["spec", "waves", index], field].concat(), problem))
        };
        match self {
            Self { size: Some(0), .. } | Self { size: None, clusters: None, .. } => invalid(
                &[],
                "give it clusters, or a size of 1 or more; clusters: {} takes all that remain",
            ),
            Self { soak: Some(soak), .. } if *soak > MAX_SOAK => {
                invalid(&["soak"], &format!("it must be at most {MAX_SOAK}"))
            }
            Self { window: Some(window), .. } if window.duration < MIN_WINDOW => {
                invalid(&["window", "duration"], &format!("it must be at least {MIN_WINDOW}"))
            }
            Self { clusters, .. } => clusters
                .iter()
                .try_for_each(|selector| selector.check(&["waves", index, "clusters"])),
        }
    }
}

impl Window {
    /// Returns when the window next opens, or `None` if it is open.
    pub fn closed_until(&self, now: Timestamp) -> Option<Timestamp> {
        let earliest = now.checked_sub(self.duration.duration()).unwrap_or(Timestamp::UNIX_EPOCH);
        let opening =
            self.schedule.next_after(self.time_zone.as_ref(), earliest).unwrap_or(Timestamp::MAX);
        (opening > now).then_some(opening)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_open_from_its_start_until_just_before_its_end() {
        let window = serde_json::json!({"schedule": "0 23 * * 4", "duration": "2h", "timeZone": "Europe/Berlin"});
        let window: Window = serde_json::from_value(window).unwrap();
        let at = |time: &str| format!("2026-07-{time}Z").parse::<Timestamp>().unwrap();
        for (now, expected) in [
            ("02T20:59:59", Some("02T21:00:00")),
            ("02T21:00:00", None),
            ("02T22:59:59", None),
            ("02T23:00:00", Some("09T21:00:00")),
        ] {
            assert_eq!(window.closed_until(at(now)), expected.map(at), "{now}");
        }
    }
}
