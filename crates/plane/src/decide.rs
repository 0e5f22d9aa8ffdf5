//! Decides which flow a plane needs, and what its schedules request. This module does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::Period;
use towline_api::objects::{self, Cron, KubernetesVersion, TimeZoneName};
use towline_api::v1::FlowKind;

use crate::state::{DesiredState, Operation, Plane, PlanePhase};

/// How long a scheduled time that the hub has missed is still acted on.
const CATCH_UP: Duration = Duration::from_secs(2 * 3600);

const DEFAULT_HISTORY: Period = Period::from_secs(7 * 86_400);

/// Returns the spec without its hibernation, lifetime and backup settings, which affect no component.
pub(crate) fn component_spec(spec: &objects::Plane) -> objects::Plane {
    objects::Plane {
        hibernation: Default::default(),
        lifetime: None,
        backup: Default::default(),
        ..spec.clone()
    }
}

impl Plane {
    /// Returns the version that the plane last ran. A local plane's patch number is dropped, because it may
    /// run any patch release that the hub's machine has.
    pub(crate) fn same_version(&self) -> Option<KubernetesVersion> {
        let loosen = |version: KubernetesVersion| KubernetesVersion {
            patch: version.patch.filter(|_| self.spec.hosted.is_some()),
            ..version
        };
        self.status.version.map(loosen)
    }

    /// Returns the version in the spec or, failing that, the version that the plane last ran.
    pub fn wanted_version(&self) -> Option<KubernetesVersion> {
        self.spec.version.or(self.same_version())
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.status.applied.as_ref() != Some(&component_spec(&self.spec))
    }

    /// Whether the spec's settings must pass a trial before a flow of this kind gives them to the components.
    pub(crate) fn needs_trial(&self, kind: FlowKind) -> bool {
        let wanted = &self.spec.kubernetes;
        *wanted != Default::default()
            && (*wanted != self.status.settings || kind == FlowKind::Upgrade)
    }

    /// Returns how long the plane's changes are kept, or `None` if they are not recorded.
    pub fn history(&self) -> Option<Period> {
        let backup = &self.spec.backup;
        let is_backed_up = backup.schedule.is_some() || self.status.last_backup.is_some();
        let history = backup.history.or(is_backed_up.then_some(DEFAULT_HISTORY));
        history.filter(|history| !history.duration().is_zero())
    }

    /// Returns the flow to run next, if the plane needs one.
    ///
    /// `is_healthy` means that the plane's processes exist and its certificates are not due for renewal. A
    /// failed flow is retried only if `has_new_request` is set.
    pub fn next_flow(&self, is_healthy: bool, has_new_request: bool) -> Option<FlowKind> {
        let desired = &self.desired;
        let status = &self.status;
        if let Some(flow) =
            status.running().filter(|flow| !desired.deleted || flow.kind == FlowKind::Delete)
        {
            return Some(flow.kind);
        }
        if status.failed().is_some() && !has_new_request {
            return None;
        }
        let is_upgrade = self
            .spec
            .version
            .zip(status.version)
            .is_some_and(|(wanted, last)| !wanted.matches(last));
        match (self.pending_operation(), status.phase) {
            _ if desired.deleted => Some(FlowKind::Delete),
            (Some(Operation::Restore { .. }), _) => Some(FlowKind::Restore),
            // Do not create an empty plane in place of the one that was to be restored.
            _ if status.is_unrestored() => None,
            (_, PlanePhase::New) => Some(FlowKind::Create),
            (Some(Operation::Backup), _) => Some(FlowKind::Backup),
            (Some(Operation::Rotate { .. }), _) => Some(FlowKind::Rotate),
            (_, PlanePhase::Hibernated) if desired.hibernated => None,
            (_, PlanePhase::Running) if desired.hibernated => Some(FlowKind::Hibernate),
            _ if is_upgrade => Some(FlowKind::Upgrade),
            (_, PlanePhase::Hibernated) => Some(FlowKind::Wake),
            (operation, PlanePhase::Running) => (operation.is_some()
                || !is_healthy
                || !status.is_reconciled
                || !status.is_encrypted
                || self.is_changed())
            .then_some(FlowKind::Reconcile),
        }
    }

    /// Whether a flow of this kind, started for `self`, should be cancelled given the plane as it is `now`.
    pub fn is_superseded(&self, kind: FlowKind, now: &Self) -> bool {
        match kind {
            FlowKind::Delete => self.desired.force != now.desired.force,
            _ if now.desired.deleted => true,
            FlowKind::Backup | FlowKind::Restore | FlowKind::Rotate => false,
            FlowKind::Hibernate => {
                !now.desired.hibernated || self.desired.force != now.desired.force
            }
            _ => component_spec(&self.spec) != component_spec(&now.spec),
        }
    }

    /// Applies the plane's lifetime, schedules and idle timeout. Returns the new desired state, if it
    /// differs. `last_used` is when this replica last served a request for the plane.
    pub fn apply_schedules(&self, now: Timestamp, last_used: Timestamp) -> Option<DesiredState> {
        let spec = &self.spec;
        let mut desired = self.desired.clone();
        if desired.deleted {
            return None;
        }
        if spec.lifetime.is_some_and(|lifetime| lifetime.after(self.created) <= now) {
            desired.request(|desired| {
                desired.deleted = true;
                desired.force = false;
            });
            return Some(desired);
        }
        let since = desired.schedules_checked_at.max(now - CATCH_UP);
        let last = |line: &Option<Cron>, zone: &Option<TimeZoneName>| {
            line.as_ref()?.last_between(zone.as_ref(), since, now)
        };
        let transitions = spec.hibernation.schedules.iter().flat_map(|schedule| {
            [(&schedule.sleep, true), (&schedule.wake, false)]
                .map(|(line, hibernated)| Some((last(line, &schedule.time_zone)?, hibernated)))
        });
        let transition = transitions.flatten().max();
        let backup = last(&spec.backup.schedule, &spec.backup.time_zone);
        if transition.is_some() || backup.is_some() {
            desired.schedules_checked_at = now;
        }
        if let Some((_, hibernated)) =
            transition.filter(|(_, hibernated)| *hibernated != desired.hibernated)
        {
            desired.request(|desired| {
                desired.hibernated = hibernated;
                desired.force = false;
            });
        }
        if backup.is_some()
            && !self.status.is_backed_up
            && self.pending_operation().is_none()
            && self.status.failed().is_none()
        {
            desired.request(|desired| {
                desired.operation = Some((desired.generation, Operation::Backup))
            });
            desired.scheduled_operation = desired.generation;
        }
        if let Some(idle) =
            spec.hibernation.idle.filter(|_| !desired.hibernated && desired == self.desired)
        {
            // Each replica records its callers from half the idle time on, so before any replica would
            // hibernate the plane.
            if last_used > desired.last_used && now >= desired.last_used + idle.duration() / 2 {
                desired.last_used = last_used;
            }
            let flows = self.status.flows.iter().filter(|flow| flow.kind != FlowKind::Backup);
            let quiet_since =
                flows.filter_map(|flow| flow.finished).fold(desired.last_used, Ord::max);
            if matches!(self.state(), "ready" | "degraded") && idle.after(quiet_since) <= now {
                desired.request(|desired| {
                    desired.hibernated = true;
                    desired.force = false;
                });
            }
        }
        (desired != self.desired).then_some(desired)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2030-01-07T{time}:00Z").parse().unwrap()
    }

    /// Builds a ready plane, and then overrides its status with the fields of `status`.
    fn plane(spec: Value, desired: Value, status: Value) -> Plane {
        let spec: objects::Plane = from_value(spec).unwrap();
        let mut all = json!({"stage": "awake", "isWhole": true, "isEncrypted": true, "version": "1.33.4", "applied": component_spec(&spec)});
        all.as_object_mut().unwrap().extend(status.as_object().unwrap().clone());
        let status = from_value(all).unwrap();
        Plane {
            name: "a".parse().unwrap(),
            id: [1; 8].into(),
            created: at("00:00"),
            spec,
            desired: from_value(desired).unwrap(),
            status,
        }
    }

    #[test]
    fn each_state_has_its_next_flow() {
        use FlowKind::*;
        let flow = |kind, state| json!({"flows": [{"kind": kind, "asked": 1, "state": state, "began": at("00:00"), "steps": []}]});
        let none = json!({});
        let hibernated = json!({"stage": "asleep"});
        for (spec, desired, status, expected) in [
            (&none, &none, &none, None),
            (&json!({"version": "1.33", "lifetime": "1h"}), &none, &none, None),
            (&json!({"version": "1.34"}), &none, &none, Some(Upgrade)),
            (&json!({"version": "1.34"}), &json!({"asleep": true}), &hibernated, None),
            (&none, &none, &json!({"applied": {"dnsName": "a.test"}}), Some(Reconcile)),
            (&none, &none, &hibernated, Some(Wake)),
            (&none, &none, &json!({"isEncrypted": false}), Some(Reconcile)),
            (&none, &json!({"asleep": true}), &json!({"stage": "new"}), Some(Create)),
            (&none, &json!({"asleep": true, "errand": [1, "backup"]}), &hibernated, Some(Backup)),
            (&none, &json!({"errand": [1, "backup"]}), &json!({"lastErrand": 1}), None),
            (&none, &json!({"asleep": true}), &flow("upgrade", "running"), Some(Upgrade)),
            (&none, &json!({"deleted": true}), &flow("create", "running"), Some(Delete)),
            (&none, &json!({"deleted": true}), &flow("delete", "failed"), None),
            (&none, &json!({"asleep": true}), &flow("backup", "failed"), Some(Hibernate)),
        ] {
            let plane = plane(spec.clone(), desired.clone(), status.clone());
            assert_eq!(plane.next_flow(true, false), expected, "{spec} {desired} {status}");
        }
    }

    #[test]
    fn workers_dial_a_load_balancer_by_its_name() {
        let status = json!({"addresses": ["192.0.2.1", "lb.test"], "ports": {"api": 6443, "etcd": 1, "etcdPeer": 2}});
        let plane = plane(json!({}), json!({}), status);
        assert_eq!(plane.status.server(&plane.spec).unwrap(), "https://lb.test:6443");
    }

    #[test]
    fn the_last_missed_transition_is_caught_up_for_two_hours() {
        let schedules =
            json!([{"sleep": "0 20 * * *", "wake": "30 20 * * *", "timeZone": "Asia/Tokyo"}]);
        for (hibernated, now, expected) in [
            (false, "10:59", None),
            (false, "11:29", Some(true)),
            (false, "11:31", Some(false)),
            (true, "13:29", Some(false)),
            (true, "13:31", None),
        ] {
            let mut plane = plane(
                json!({"hibernation": {"schedules": schedules}}),
                json!({"asleep": hibernated}),
                json!({}),
            );
            let desired = plane.apply_schedules(at(now), at("00:00"));
            assert_eq!(desired.as_ref().map(|desired| desired.hibernated), expected, "{now}");
            // The schedule does not undo a later manual request.
            plane.desired = DesiredState { hibernated, ..desired.unwrap_or(plane.desired.clone()) };
            assert_eq!(plane.apply_schedules(at(now), at("00:00")), None);
        }
    }

    #[test]
    fn a_caller_on_any_replica_keeps_the_plane_running() {
        let plane =
            plane(json!({"hibernation": {"idle": "1h"}}), json!({"used": at("10:00")}), json!({}));
        let after = |now, last_used| {
            plane
                .apply_schedules(at(now), at(last_used))
                .map(|desired| (desired.hibernated, desired.last_used))
        };
        assert_eq!(after("10:20", "10:10"), None);
        assert_eq!(after("10:30", "10:10"), Some((false, at("10:10"))));
        assert_eq!(after("11:00", "10:10"), Some((false, at("10:10"))));
        assert_eq!(after("11:00", "09:00"), Some((true, at("10:00"))));
    }

    #[test]
    fn a_hibernated_plane_is_not_woken_for_the_same_backup_again() {
        for (is_backed_up, expected) in [(false, Some((1, Operation::Backup))), (true, None)] {
            let status = json!({"stage": "asleep", "isBackedUp": is_backed_up});
            let plane =
                plane(json!({"backup": {"schedule": "@hourly"}}), json!({"asleep": true}), status);
            assert_eq!(
                plane.apply_schedules(at("10:00"), at("00:00")).unwrap().operation,
                expected
            );
        }
    }
}
