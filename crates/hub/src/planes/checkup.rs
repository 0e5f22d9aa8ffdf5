//! Examining an awake plane between its flows, and storing what is found.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use towline_plane::{Checkups, Plane, Setback, Stage, Status};

use super::Tended;
use super::site::Site;
use crate::Hub;
use crate::cluster::Route;

pub(super) const INTERVAL: Duration = Duration::from_secs(10);

/// Only the replica that holds the plane's link examines it.
pub(super) fn is_for_this_replica(hub: &Hub, plane: &Plane) -> bool {
    let route = hub.fleet.by_id(plane.id).and_then(|cluster| cluster.route());
    plane.status.stage == Stage::Awake && matches!(route, Some(Route::Local(_)))
}

/// It gives way as soon as anything is asked of the plane.
pub(super) async fn run(hub: &Arc<Hub>, tended: &Tended, plane: &Plane) {
    let is_asked = async {
        loop {
            let changed = hub.planes.changed.notified();
            if tended.plane().revision() != plane.revision() {
                return;
            }
            changed.await;
        }
    };
    let found = tokio::select! {
        found = examine(hub, tended, plane) => found,
        () = is_asked => return,
    };
    match found {
        Ok(status) if status == plane.status => {}
        Ok(status) => store(hub, plane, status).await,
        Err(setback) => tracing::debug!("cannot examine plane \"{}\": {setback}", plane.name),
    }
}

async fn examine(hub: &Arc<Hub>, tended: &Tended, plane: &Plane) -> Result<Status, Setback> {
    let site = Site::new(hub, plane).map_err(Setback::passing)?;
    let keys = tended.secrets(hub).map_err(Setback::stop)?.keys;
    let keys = keys.ok_or_else(|| Setback::stop("it has no keys"))?;
    let health = tended.checkups.lock().await.examine(&site, plane, &keys).await?;
    let has_moved = Checkups::has_moved(&site, &hub.planes.yard, plane).await == Ok(true);
    Ok(Status { health, is_whole: plane.status.is_whole && !has_moved, ..plane.status.clone() })
}

async fn store(hub: &Arc<Hub>, plane: &Plane, mut status: Status) {
    let known = &plane.status.health.problems;
    for problem in status.health.problems.iter().filter(|problem| !known.contains(problem)) {
        tracing::warn!("plane \"{}\": {problem}", plane.name);
    }
    status.revision += 1;
    let Ok(site) = Site::new(hub, plane) else { return };
    // If a flow has begun meanwhile, this is refused, and the next checkup finds the same.
    if site.write(|record| (record.status, record.runner) = (json!(status), None)).await.is_ok() {
        let _ = hub.catch_up().await;
    }
}
