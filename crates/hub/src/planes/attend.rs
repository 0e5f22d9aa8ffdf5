//! A caller's request to a plane: it counts as use, and it wakes one that sleeps.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use towline_api::Status;
use towline_plane::Stage;

use super::Tended;
use crate::access::Seat;
use crate::carrier::OpenStream;
use crate::cluster::Cluster;
use crate::{Hub, limits};

/// Keeps its plane from being idle.
pub(crate) struct Visit(
    Arc<Tended>,
    #[expect(dead_code, reason = "it counts until it is dropped")] Option<OpenStream>,
);

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.used.lock() = Timestamp::now();
    }
}

/// Returns once the request may go on. None for a cluster that is no plane, and for the hub's own requests.
pub(crate) async fn attend(
    hub: &Hub,
    cluster: &Cluster,
    seat: &Seat,
) -> Result<Option<Visit>, Status> {
    let Some(tended) = hub.planes.get(cluster.record.id).filter(|_| !seat.standing.is_the_hubs())
    else {
        return Ok(None);
    };
    let visit = Visit(tended.clone(), tended.callers.open(u32::MAX));
    if tended.plane().holds_requests() || cluster.route().is_none() {
        Box::pin(wait(hub, cluster, &tended, seat)).await?;
    }
    Ok(Some(visit))
}

async fn wait(hub: &Hub, cluster: &Cluster, tended: &Tended, seat: &Seat) -> Result<(), Status> {
    let deadline = Instant::now() + limits::WAKE_TIME;
    let _ = tokio::time::timeout(limits::FRESH_READ, hub.catch_up()).await;
    loop {
        let (changed, linked, plane) =
            (hub.planes.changed.notified(), cluster.changed.notified(), tended.plane());
        let (name, status) = (&plane.name, &plane.status);
        let refuse = |why: String| Err(Status::unavailable(format!("plane \"{name}\" {why}")));
        if cluster.route().is_some() && !plane.holds_requests() {
            return Ok(());
        }
        if plane.wishes.deleted {
            return refuse("is being deleted".to_owned());
        }
        if plane.wishes.asleep && (status.stage == Stage::Asleep || status.is_stopping()) {
            if !plane.spec.hibernation.wake_on_request {
                return refuse(format!(
                    "is hibernated, and does not wake on request; run: towline plane wake {name}"
                ));
            }
            let wake = |wishes: &mut towline_plane::Wishes| {
                if wishes.asleep {
                    tracing::info!(
                        "a request by {} wakes plane \"{name}\"",
                        seat.standing.identity.user
                    );
                    wishes.ask(|wishes| wishes.asleep = false);
                }
                Ok(())
            };
            hub.wish(&plane, wake)
                .await
                .or_else(|refusal| refuse(format!("cannot wake: {refusal}")))?;
            continue;
        }
        if plane.is_settled() && plane.next_flow(hub.planes.is_sound(&plane), false).is_none() {
            // Otherwise it is an outage like any cluster's.
            let failure = status.failed().and_then(|flow| flow.failure());
            return failure.map_or(Ok(()), |why| {
                let verb = if status.is_unrestored() { "restore" } else { "reconcile" };
                refuse(format!(
                    "does not run: {why}; to try again, run: towline plane {verb} {name}"
                ))
            });
        }
        tokio::select! {
            () = changed => {}
            () = linked => {}
            () = seat.ended.cancelled() => return Err(Status::unauthorized(crate::relay::REVOKED)),
            () = hub.drain.started() => return refuse("is not ready, and the hub is stopping".to_owned()),
            () = sleep_until(deadline) => return refuse(format!("is still {}; see: towline plane show {name}", plane.state())),
        }
    }
}
