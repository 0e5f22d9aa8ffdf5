//! Which flow a plane needs, and what its schedules ask for. It does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use towline_api::objects::{self, Cron, KubernetesVersion, Zone};
use towline_api::v1::FlowKind;

use crate::{Errand, Plane, Stage, Wishes};

/// A time on a schedule that the hub has missed counts for this long.
const CATCH_UP: Duration = Duration::from_secs(2 * 3600);

/// Without what only the hub's own clock goes by.
pub(crate) fn for_parts(spec: &objects::Plane) -> objects::Plane {
    let (hibernation, lifetime, backup) = Default::default();
    objects::Plane { hibernation, lifetime, backup, ..spec.clone() }
}

impl Plane {
    /// The version that it last ran, as loosely as its provider allows.
    pub(crate) fn same_version(&self) -> Option<KubernetesVersion> {
        let loosen = |version: KubernetesVersion| KubernetesVersion {
            patch: version.patch.filter(|_| self.spec.hosted.is_some()),
            ..version
        };
        self.status.version.map(loosen)
    }

    pub fn wanted_version(&self) -> Option<KubernetesVersion> {
        self.spec.version.or(self.same_version())
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.status.applied.as_ref() != Some(&for_parts(&self.spec))
    }

    /// `is_sound` says that its processes are there and its certificates young. A flow that has
    /// failed is tried again only on `is_news`.
    pub fn next_flow(&self, is_sound: bool, is_news: bool) -> Option<FlowKind> {
        let (wishes, status) = (&self.wishes, &self.status);
        if let Some(flow) =
            status.running().filter(|flow| !wishes.deleted || flow.kind == FlowKind::Delete)
        {
            return Some(flow.kind);
        }
        if status.failed().is_some() && !is_news {
            return None;
        }
        let is_upgrade = self
            .spec
            .version
            .zip(status.version)
            .is_some_and(|(wanted, last)| !wanted.admits(last));
        match (self.pending_errand(), status.stage) {
            _ if wishes.deleted => Some(FlowKind::Delete),
            (Some(Errand::Restore { .. }), _) => Some(FlowKind::Restore),
            // An empty plane must not take the place of the one that was to be restored.
            _ if status.is_unrestored() => None,
            (_, Stage::New) => Some(FlowKind::Create),
            (Some(Errand::Backup), _) => Some(FlowKind::Backup),
            (_, Stage::Asleep) if wishes.asleep => None,
            (_, Stage::Awake) if wishes.asleep => Some(FlowKind::Hibernate),
            _ if is_upgrade => Some(FlowKind::Upgrade),
            (_, Stage::Asleep) => Some(FlowKind::Wake),
            (errand, Stage::Awake) => (errand.is_some()
                || !is_sound
                || !status.is_whole
                || !status.is_encrypted
                || self.is_changed())
            .then_some(FlowKind::Reconcile),
        }
    }

    /// Whether a flow of this kind, begun for `self`, should give way to what is asked `now`.
    pub fn is_superseded(&self, kind: FlowKind, now: &Self) -> bool {
        match kind {
            FlowKind::Delete => self.wishes.force != now.wishes.force,
            _ if now.wishes.deleted => true,
            FlowKind::Backup | FlowKind::Restore => false,
            FlowKind::Hibernate => !now.wishes.asleep || self.wishes.force != now.wishes.force,
            _ => for_parts(&self.spec) != for_parts(&now.spec),
        }
    }

    /// Its wishes as the time changes them, if it does. `used` is when this replica last served it.
    pub fn by_the_clock(&self, now: Timestamp, used: Timestamp) -> Option<Wishes> {
        let (spec, mut wishes) = (&self.spec, self.wishes.clone());
        if wishes.deleted {
            return None;
        }
        if spec.lifetime.is_some_and(|lifetime| lifetime.after(self.created) <= now) {
            wishes.ask(|wishes| (wishes.deleted, wishes.force) = (true, false));
            return Some(wishes);
        }
        let since = wishes.scheduled.max(now - CATCH_UP);
        let last = |line: &Option<Cron>, zone: &Option<Zone>| {
            line.as_ref()?.last_between(zone.as_ref(), since, now)
        };
        let turns = spec.hibernation.schedules.iter().flat_map(|one| {
            [(&one.sleep, true), (&one.wake, false)]
                .map(|(line, asleep)| Some((last(line, &one.time_zone)?, asleep)))
        });
        let (turn, backup) =
            (turns.flatten().max(), last(&spec.backup.schedule, &spec.backup.time_zone));
        if turn.is_some() || backup.is_some() {
            wishes.scheduled = now;
        }
        if let Some((_, asleep)) = turn.filter(|(_, asleep)| *asleep != wishes.asleep) {
            wishes.ask(|wishes| (wishes.asleep, wishes.force) = (asleep, false));
        }
        if backup.is_some()
            && !self.status.is_backed_up
            && self.pending_errand().is_none()
            && self.status.failed().is_none()
        {
            wishes.ask(|wishes| wishes.errand = Some((wishes.asked, Errand::Backup)));
            wishes.scheduled_errand = wishes.asked;
        }
        if let Some(idle) =
            spec.hibernation.idle.filter(|_| !wishes.asleep && wishes == self.wishes)
        {
            // Every replica has told of its own callers by the time that any would act.
            if used > wishes.used && now >= wishes.used + idle.duration() / 2 {
                wishes.used = used;
            }
            let flows = self.status.flows.iter().filter(|flow| flow.kind != FlowKind::Backup);
            let quiet_since = flows.filter_map(|flow| flow.ended).fold(wishes.used, Ord::max);
            if matches!(self.state(), "ready" | "degraded") && idle.after(quiet_since) <= now {
                wishes.ask(|wishes| (wishes.asleep, wishes.force) = (true, false));
            }
        }
        (wishes != self.wishes).then_some(wishes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2030-01-07T{time}:00Z").parse().unwrap()
    }

    /// One that is ready, with `status` on top.
    fn plane(spec: Value, wishes: Value, status: Value) -> Plane {
        let spec: objects::Plane = from_value(spec).unwrap();
        let mut all = json!({"stage": "awake", "isWhole": true, "isEncrypted": true, "version": "1.33.4", "applied": for_parts(&spec)});
        all.as_object_mut().unwrap().extend(status.as_object().unwrap().clone());
        let (wishes, status) = (from_value(wishes).unwrap(), from_value(all).unwrap());
        Plane {
            name: "a".parse().unwrap(),
            id: [1; 8].into(),
            created: at("00:00"),
            spec,
            wishes,
            status,
        }
    }

    #[test]
    fn each_state_has_its_next_flow() {
        use FlowKind::*;
        let flow = |kind, state| json!({"flows": [{"kind": kind, "asked": 1, "state": state, "began": at("00:00"), "steps": []}]});
        let (none, asleep) = (json!({}), json!({"stage": "asleep"}));
        for (spec, wishes, status, expected) in [
            (&none, &none, &none, None),
            (&json!({"version": "1.33", "lifetime": "1h"}), &none, &none, None),
            (&json!({"version": "1.34"}), &none, &none, Some(Upgrade)),
            (&json!({"version": "1.34"}), &json!({"asleep": true}), &asleep, None),
            (&none, &none, &json!({"applied": {"dnsName": "a.test"}}), Some(Reconcile)),
            (&none, &none, &asleep, Some(Wake)),
            (&none, &none, &json!({"isEncrypted": false}), Some(Reconcile)),
            (&none, &json!({"asleep": true}), &json!({"stage": "new"}), Some(Create)),
            (&none, &json!({"asleep": true, "errand": [1, "backup"]}), &asleep, Some(Backup)),
            (&none, &json!({"errand": [1, "backup"]}), &json!({"lastErrand": 1}), None),
            (&none, &json!({"asleep": true}), &flow("upgrade", "running"), Some(Upgrade)),
            (&none, &json!({"deleted": true}), &flow("create", "running"), Some(Delete)),
            (&none, &json!({"deleted": true}), &flow("delete", "failed"), None),
            (&none, &json!({"asleep": true}), &flow("backup", "failed"), Some(Hibernate)),
        ] {
            let plane = plane(spec.clone(), wishes.clone(), status.clone());
            assert_eq!(plane.next_flow(true, false), expected, "{spec} {wishes} {status}");
        }
    }

    #[test]
    fn workers_dial_a_load_balancer_by_its_name() {
        let status = json!({"addresses": ["192.0.2.1", "lb.test"], "ports": {"api": 6443, "etcd": 1, "etcdPeer": 2}});
        let plane = plane(json!({}), json!({}), status);
        assert_eq!(plane.status.server(&plane.spec).unwrap(), "https://lb.test:6443");
    }

    #[test]
    fn the_last_missed_turn_is_caught_up_for_two_hours() {
        let schedules =
            json!([{"sleep": "0 20 * * *", "wake": "30 20 * * *", "timeZone": "Asia/Tokyo"}]);
        for (asleep, now, expected) in [
            (false, "10:59", None),
            (false, "11:29", Some(true)),
            (false, "11:31", Some(false)),
            (true, "13:29", Some(false)),
            (true, "13:31", None),
        ] {
            let mut plane = plane(
                json!({"hibernation": {"schedules": schedules}}),
                json!({"asleep": asleep}),
                json!({}),
            );
            let wishes = plane.by_the_clock(at(now), at("00:00"));
            assert_eq!(wishes.as_ref().map(|wishes| wishes.asleep), expected, "{now}");
            // Whoever then overrules it by hand is left alone.
            plane.wishes = Wishes { asleep, ..wishes.unwrap_or(plane.wishes.clone()) };
            assert_eq!(plane.by_the_clock(at(now), at("00:00")), None);
        }
    }

    #[test]
    fn a_caller_on_any_replica_keeps_it_awake() {
        let plane =
            plane(json!({"hibernation": {"idle": "1h"}}), json!({"used": at("10:00")}), json!({}));
        let after = |now, used| {
            plane.by_the_clock(at(now), at(used)).map(|wishes| (wishes.asleep, wishes.used))
        };
        assert_eq!(after("10:20", "10:10"), None);
        assert_eq!(after("10:30", "10:10"), Some((false, at("10:10"))));
        assert_eq!(after("11:00", "10:10"), Some((false, at("10:10"))));
        assert_eq!(after("11:00", "09:00"), Some((true, at("10:00"))));
    }

    #[test]
    fn a_sleeping_plane_is_not_woken_for_the_same_backup_again() {
        for (is_backed_up, expected) in [(false, Some((1, Errand::Backup))), (true, None)] {
            let status = json!({"stage": "asleep", "isBackedUp": is_backed_up});
            let plane =
                plane(json!({"backup": {"schedule": "@hourly"}}), json!({"asleep": true}), status);
            assert_eq!(plane.by_the_clock(at("10:00"), at("00:00")).unwrap().errand, expected);
        }
    }
}
