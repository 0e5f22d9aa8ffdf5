//! A caller's request to a plane, which counts as activity and wakes a hibernated plane.

use tokio::time::{Instant, sleep_until};
use towline_api::Status;
use towline_api::objects::Extension;
use towline_plane::PlanePhase;

use super::PlaneController;
use super::cache::PlaneHandle;
use crate::auth::{ClusterAccess, REVOKED};
use crate::fleet::Cluster;
use crate::in_flight::ActivityGuard;
use crate::limits;

impl PlaneController {
    /// Waits until the request may proceed, and returns a guard that keeps the plane from being idle. Returns
    /// `None` for a cluster that is not a plane, and for the requests of the hub itself and of the plane's
    /// extensions.
    pub(crate) async fn wake_for_request(
        &self,
        cluster: &Cluster,
        access: &ClusterAccess,
    ) -> Result<Option<ActivityGuard>, Status> {
        let Some(handle) =
            self.cache.get(cluster.record.id).filter(|_| !access.permissions.is_system_user())
        else {
            return Ok(None);
        };
        let groups = &access.permissions.identity.groups;
        let is_caller = |name| Extension::group(name).is_some_and(|group| groups.contains(&group));
        if handle.plane().status.orders.keys().any(is_caller) {
            return Ok(None);
        }
        let in_use = handle.activity.begin();
        if handle.plane().holds_requests() || cluster.route().is_none() {
            Box::pin(self.wait_until_awake(cluster, &handle, access)).await?;
        }
        Ok(Some(in_use))
    }

    async fn wait_until_awake(
        &self,
        cluster: &Cluster,
        handle: &PlaneHandle,
        access: &ClusterAccess,
    ) -> Result<(), Status> {
        let deadline = Instant::now() + limits::WAKE_TIME;
        self.mirror.try_sync().await;
        loop {
            let changed = self.cache.changed.notified();
            let linked = cluster.changed.notified();
            let plane = handle.plane();
            let name = &plane.name;
            let status = &plane.status;
            let refuse = |why: String| Err(Status::unavailable(format!("plane \"{name}\" {why}")));
            if cluster.route().is_some() && !plane.holds_requests() {
                return Ok(());
            }
            if plane.desired.deleted {
                return refuse("is being deleted".to_owned());
            }
            if plane.desired.hibernated
                && (status.phase == PlanePhase::Hibernated || status.is_stopping())
            {
                if !plane.spec.hibernation.wake_on_request {
                    return refuse(format!(
                        "is hibernated, and does not wake on request; run: towline plane wake {name}"
                    ));
                }
                let wake = |desired: &mut towline_plane::DesiredState| {
                    if desired.hibernated {
                        tracing::info!(
                            "a request by {} wakes plane \"{name}\"",
                            access.permissions.identity.user
                        );
                        desired.request(|desired| desired.hibernated = false);
                    }
                    Ok(())
                };
                self.update_desired_state(&plane, wake)
                    .await
                    .or_else(|refusal| refuse(format!("cannot wake: {refusal}")))?;
                continue;
            }
            if plane.has_converged() && plane.next_flow(self.is_intact(&plane), false).is_none() {
                // If no flow has failed, the request treats this like any cluster's outage.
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
                () = access.ended.cancelled() => return Err(Status::unauthorized(REVOKED)),
                () = self.shutdown.drain.started() => return refuse("is not ready, and the hub is stopping".to_owned()),
                () = sleep_until(deadline) => return refuse(format!("is still {}; see: towline plane show {name}", plane.state())),
            }
        }
    }
}
