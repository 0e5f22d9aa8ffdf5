//! Checking the health of a running plane between its flows, and storing the result.

use std::time::Duration;

use towline_plane::{HealthChecker, Plane, PlanePhase, PlaneStatus, StepError};

use super::PlaneController;
use super::cache::PlaneHandle;
use super::flow_host::{FlowHost, release};

pub(super) const INTERVAL: Duration = Duration::from_secs(10);

/// Returns whether this replica checks the plane. Only one of the replicas that hold its links does.
pub(super) fn is_for_this_replica(planes: &PlaneController, plane: &Plane) -> bool {
    plane.status.phase == PlanePhase::Running
        && planes.fleet.by_id(plane.id).is_some_and(|cluster| cluster.is_led_here())
}

/// Runs one health check, which is abandoned as soon as the plane's revision changes.
pub(super) async fn run(planes: &PlaneController, handle: &PlaneHandle, plane: &Plane) {
    let superseded = async {
        loop {
            let changed = planes.cache.changed.notified();
            if handle.plane().revision() != plane.revision() {
                return;
            }
            changed.await;
        }
    };
    let found = tokio::select! {
        found = check_health(planes, handle, plane) => found,
        () = superseded => return,
    };
    match found {
        Ok(status) if status == plane.status => {}
        Ok(status) => store(planes, plane, status).await,
        Err(error) => tracing::debug!("cannot examine plane \"{}\": {error}", plane.name),
    }
}

async fn check_health(
    planes: &PlaneController,
    handle: &PlaneHandle,
    plane: &Plane,
) -> Result<PlaneStatus, StepError> {
    let host = FlowHost::new(planes, plane).map_err(StepError::transient)?;
    let keys = planes.secrets(handle).map_err(StepError::permanent)?.keys;
    let keys = keys.ok_or_else(|| StepError::permanent("it has no keys"))?;
    let mut health = handle.health_checker.lock().await.check(&host, plane, &keys).await?;
    let members = HealthChecker::check_members(&host, &planes.context, plane).await;
    let (member_problems, has_lost_member) = members.unwrap_or_else(|error| {
        (vec![format!("the members of etcd cannot be checked: {error}")], false)
    });
    health.problems.extend(member_problems);
    health
        .problems
        .extend(handle.recording_problem.lock().clone().filter(|_| plane.history().is_some()));
    let has_address_changed =
        matches!(HealthChecker::has_address_changed(&host, &planes.context, plane).await, Ok(true));
    Ok(PlaneStatus {
        health,
        is_reconciled: plane.status.is_reconciled && !has_address_changed && !has_lost_member,
        ..plane.status.clone()
    })
}

async fn store(planes: &PlaneController, plane: &Plane, mut status: PlaneStatus) {
    let known = &plane.status.health.problems;
    for problem in status.health.problems.iter().filter(|problem| !known.contains(problem)) {
        tracing::warn!("plane \"{}\": {problem}", plane.name);
    }
    status.revision += 1;
    let Ok(host) = FlowHost::new(planes, plane) else { return };
    // If a flow has begun meanwhile, this write is rejected, and the next health check finds the same
    // problems.
    if host.write(|record| release(record, &status)).await.is_ok() {
        let _ = planes.mirror.sync().await;
    }
}
