//! Looking after a plane between its flows: etcd's space, its system pods, and its load balancer's address.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::printable;

use crate::blueprint::prefix;
use crate::etcd::{Etcd, Space};
use crate::hosted::Hosted;
use crate::provider::Provider;
use crate::steps::nodes::{list, name};
use crate::webhooks::items;
use crate::{Fleet, Health, Keys, Plane, Setback, Yard};

/// From this share of its quota on, etcd is compacted, and reported if that does not help.
const CROWDED: f64 = 0.75;
const FULL: f64 = 0.9;
/// A compaction makes lists that are under way start again, so it is not repeated at once.
const COMPACTION_SPACING: Duration = Duration::from_secs(60);
/// A system pod may take this long to start, unless it has failed outright.
const POD_START_TIME: Duration = Duration::from_secs(120);
const SYSTEM_PODS: &str =
    "/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app+in+(kube-dns,kube-proxy)&";

/// What one plane's checkups remember.
#[derive(Default)]
pub struct Checkups {
    last_compaction: Option<Instant>,
}

impl Checkups {
    /// Makes room in etcd if it needs that, and returns what is still wrong.
    pub async fn examine(
        &mut self,
        fleet: &dyn Fleet,
        plane: &Plane,
        keys: &Keys,
    ) -> Result<Health, Setback> {
        let etcd = Etcd::new(fleet, keys)?;
        let mut space = etcd.space().await?;
        let is_due = self.last_compaction.is_none_or(|at| at.elapsed() >= COMPACTION_SPACING);
        // An alarm that the last checkup could not clear waits its turn too.
        let is_urgent =
            space.has_alarm() && (space.share() < 1.0 || !plane.status.health.is_degraded);
        if is_urgent || is_due && (space.has_alarm() || space.share() >= CROWDED) {
            self.last_compaction = Some(Instant::now());
            space = etcd.make_room().await?;
        }
        let mut problems = Vec::from_iter(lack_of_space(&space));
        // With no node, the pods are rightly pending.
        if etcd.has_keys(&format!("{}/minions", prefix(plane.status.generation))).await? {
            let pods = list(&*fleet.client(&plane.name).await?, SYSTEM_PODS).await?;
            problems.extend(pods.iter().find_map(|pod| failure_to_start(pod, Timestamp::now())));
        }
        Ok(Health { is_degraded: space.has_alarm() || space.share() >= FULL, problems })
    }

    /// Whether the name of its load balancer no longer has the address that its pods are given.
    pub async fn has_moved(fleet: &dyn Fleet, yard: &Yard, plane: &Plane) -> Result<bool, Setback> {
        let place = plane.spec.hosted.as_ref().filter(|_| plane.status.balancer_name().is_some());
        let Some(place) = place else { return Ok(false) };
        Ok(Hosted { fleet, yard, place }.addresses(plane, &drop).await? != plane.status.addresses)
    }
}

fn lack_of_space(space: &Space) -> Option<String> {
    let mib = space.quota / f64::from(1 << 20);
    // The text is stored whenever it changes, so it goes in steps of 5%.
    let percent = (space.share() * 20.0).floor() * 5.0;
    match (space.has_alarm(), space.share() >= CROWDED) {
        (true, _) => Some(format!(
            "etcd is over its quota of {mib:.0} MiB, and refuses writes and deletions; raise spec.quota, or restore a backup"
        )),
        (false, true) => Some(format!(
            "etcd holds over {percent}% of its quota of {mib:.0} MiB; delete objects, or raise spec.quota"
        )),
        (false, false) => None,
    }
}

fn failure_to_start(pod: &Value, now: Timestamp) -> Option<String> {
    let conditions = items(&pod["status"]["conditions"]);
    if conditions.iter().any(|one| one["type"] == "Ready" && one["status"] == "True") {
        return None;
    }
    let mut waiting =
        items(&pod["status"]["containerStatuses"]).iter().map(|one| &one["state"]["waiting"]);
    let has_failed = |state: &&Value| {
        state["reason"].as_str().is_some_and(|reason| reason != "ContainerCreating")
    };
    let created: Timestamp = pod["metadata"]["creationTimestamp"].as_str()?.parse().ok()?;
    let overdue =
        conditions.iter().find(|one| one["status"] == "False" && one["reason"].is_string());
    let cause = waiting.find(has_failed).or(overdue.filter(|_| created + POD_START_TIME < now))?;
    let [reason, message] =
        ["reason", "message"].map(|field| cause[field].as_str().unwrap_or_default());
    Some(printable(
        &format!("the pod kube-system/{} cannot start: {reason}: {message}", name(pod)),
        400,
    ))
}
