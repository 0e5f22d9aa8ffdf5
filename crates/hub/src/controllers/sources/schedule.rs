//! When each source is checked: at its interval on the leading replica, and after a webhook on any replica.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};
use towline_api::objects::{Object, ObjectReference};

use super::SourceController;
use super::check::{CheckMode, by_source};
use crate::limits;
use crate::replicas::is_leader;

/// How soon a replica notices that it has become the leader.
const TICK: Duration = Duration::from_secs(1);

/// The objects that follow one source.
struct Group {
    followers: Vec<ObjectReference>,
    /// The shortest interval among them.
    interval: Duration,
    has_problem: bool,
}

impl SourceController {
    fn groups(&self) -> HashMap<String, Group> {
        let objects = self.parts.registry.snapshot();
        self.refused
            .lock()
            .retain(|object, _| objects.get(object.kind, object.name.as_str()).is_some());
        let group = |members: Vec<&Object>| {
            let followers =
                Vec::from_iter(members.iter().map(|object| ObjectReference::to(object)));
            let interval = members
                .iter()
                .filter_map(|object| object.subscription())
                .map(|it| it.interval.duration())
                .min();
            let has_problem = followers
                .iter()
                .any(|object| objects.state(object).source.status.problem.is_some());
            Group { followers, interval: interval.unwrap_or(TICK), has_problem }
        };
        by_source(objects.iter()).into_iter().map(|(key, members)| (key, group(members))).collect()
    }

    pub(crate) async fn run(&self) -> Infallible {
        let mut changes = self.parts.sealed.objects.subscribe();
        let mut groups = self.groups();
        let mut logins = self.logins();
        // When the last check of each source began.
        let mut began: HashMap<String, Instant> = HashMap::new();
        let mut running = HashSet::new();
        let mut checks = FuturesUnordered::new();
        loop {
            let now = Instant::now();
            let leads = is_leader(self.parts.replicas.as_deref());
            let due = |began: &HashMap<String, Instant>, key: &String, group: &Group| {
                began.get(key).map_or(now, |last| *last + group.interval)
            };
            let mut idle = Vec::from_iter(groups.iter().filter(|(key, _)| !running.contains(*key)));
            idle.sort_by_key(|(key, group)| due(&began, key, group));
            let mut next = now + TICK;
            for (key, group) in idle {
                // A webhook that comes during a check stays requested, since that check may have missed the push.
                let is_requested = self.requested.lock().remove(key);
                let time = due(&began, key, group);
                if is_requested || leads && time <= now && running.len() < limits::SOURCE_CHECKS {
                    began.insert(key.clone(), now);
                    running.insert(key.clone());
                    let (key, followers) = (key.clone(), group.followers.clone());
                    checks.push(async move {
                        self.check(&key, followers, CheckMode::Routine).await;
                        key
                    });
                } else if time > now {
                    next = next.min(time);
                }
            }
            tokio::select! {
                Some(key) = checks.next() => drop(running.remove(&key)),
                () = self.has_request.notified() => {}
                () = sleep_until(next), if !groups.is_empty() => {}
                _ = changes.changed() => {
                    groups = self.groups();
                    // A new login or key may be just what a failing source lacks.
                    let has_new_logins = std::mem::replace(&mut logins, self.logins()) != logins;
                    began.retain(|key, _| groups.get(key).is_some_and(|group| !(has_new_logins && group.has_problem)));
                }
            }
        }
    }
}
