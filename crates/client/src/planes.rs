//! Planes, and waiting for their flows.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use towline_api::v1::{
    Call, ExtensionOrder, ExtensionReport, FlowKind, NewPlane, NewWorker, Phase, PlaneAction,
    PlaneBackup, PlaneStatus, RestoreRequest, RestoreWindow, WatchPlane, WorkerBootstrap,
};
use towline_api::{ClusterName, NodeName, ObjectName, Period};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::{Client, Error};

/// What a wait for a plane waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlaneGoal {
    /// Everything that was asked of the plane is done. A backup that fails does not count.
    Settled,
    /// The backup that was asked for is done, whatever else is still running.
    BackedUp,
}

/// Says what a plane was still doing when a wait timed out.
fn describe_pending(plane: &PlaneStatus) -> String {
    let step = plane
        .flows
        .last()
        .and_then(|flow| flow.steps.iter().find(|step| step.state == Phase::Running));
    let at = step.map(|step| {
        format!(
            ", at \"{}\"{}",
            step.name,
            step.message.as_ref().map(|why| format!(": {why}")).unwrap_or_default()
        )
    });
    format!(
        "plane \"{}\" is {}{}; the hub goes on with it",
        plane.name,
        plane.state,
        at.unwrap_or_default()
    )
}

impl Client {
    /// Lists the planes that the caller may see.
    pub async fn planes(&self) -> Result<Vec<PlaneStatus>, Error> {
        self.without_body(Call::Planes, &[]).await
    }

    /// Returns the status of one plane.
    pub async fn plane(&self, name: &ClusterName) -> Result<PlaneStatus, Error> {
        self.without_body(Call::Plane, &[name.as_str()]).await
    }

    /// Starts creating a plane. [`Self::wait_for_plane`] waits for the result.
    pub async fn create_plane(&self, plane: &NewPlane) -> Result<PlaneStatus, Error> {
        self.call(Call::CreatePlane, &[], Some(plane)).await
    }

    /// Starts an operation on a plane. [`Self::wait_for_plane`] waits for the result.
    pub async fn start_plane_action(
        &self,
        name: &ClusterName,
        action: PlaneAction,
    ) -> Result<PlaneStatus, Error> {
        self.call(Call::OrderPlane, &[name.as_str()], Some(&action)).await
    }

    /// Lists a plane's backups, which outlast the plane.
    pub async fn plane_backups(&self, name: &ClusterName) -> Result<Vec<PlaneBackup>, Error> {
        self.without_body(Call::PlaneBackups, &[name.as_str()]).await
    }

    /// Lists the periods in which a plane can be restored to any second.
    pub async fn plane_history(&self, name: &ClusterName) -> Result<Vec<RestoreWindow>, Error> {
        self.without_body(Call::PlaneHistory, &[name.as_str()]).await
    }

    /// Has the hub check a backup, and start restoring it into the plane `name`.
    pub async fn restore_plane(
        &self,
        name: &ClusterName,
        request: &RestoreRequest,
    ) -> Result<PlaneStatus, Error> {
        self.call(Call::RestorePlane, &[name.as_str()], Some(request)).await
    }

    /// Returns what a machine needs to join a plane as `node`.
    pub async fn add_worker(
        &self,
        plane: &ClusterName,
        node: &NodeName,
    ) -> Result<WorkerBootstrap, Error> {
        self.call(Call::AddWorker, &[plane.as_str()], Some(&NewWorker { node: node.clone() })).await
    }

    /// Revokes a worker, and deletes its Node.
    pub async fn remove_worker(&self, plane: &ClusterName, node: &NodeName) -> Result<(), Error> {
        self.without_body::<PlaneStatus>(Call::RemoveWorker, &[plane.as_str(), node.as_str()])
            .await
            .map(drop)
    }

    /// Sends an extension's report, and returns the extension's orders. The hub may hold the call for 10 s.
    pub async fn report_extension(
        &self,
        extension: &ObjectName,
        report: &ExtensionReport,
    ) -> Result<Vec<ExtensionOrder>, Error> {
        self.call(Call::ReportExtension, &[extension.as_str()], Some(report)).await
    }

    /// Waits until `plane` reaches `goal`, and returns its status then, or `None` if it is gone.
    /// `show` is called on each change. The wait outlasts an outage of the hub.
    pub async fn wait_for_plane(
        &self,
        mut plane: PlaneStatus,
        timeout: Period,
        goal: PlaneGoal,
        mut show: impl FnMut(&PlaneStatus),
    ) -> Result<Option<PlaneStatus>, Error> {
        let is_for_backup = goal == PlaneGoal::BackedUp;
        let deadline = Instant::now() + timeout.duration();
        let generation = plane.generation;
        let id = plane.id;
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        let mut outage = None;
        loop {
            show(&plane);
            let has_done = |kind| {
                plane.flows.iter().any(|flow| {
                    flow.generation >= generation && (flow.kind, flow.state) == (kind, Phase::Done)
                })
            };
            if is_for_backup && has_done(FlowKind::Backup) {
                return Ok(Some(plane));
            }
            let separator = if has_done(FlowKind::Restore) { " is restored, but" } else { ":" };
            let mut own = plane.flows.iter().filter(|flow| {
                flow.generation >= generation && (is_for_backup || flow.kind != FlowKind::Backup)
            });
            if let Some((failure, step)) =
                own.find_map(|flow| flow.failure().zip(flow.failed_step()))
            {
                return Err(Failure {
                    excerpt: step.details.clone(),
                    ..Failure::failed(format!("plane \"{}\"{separator} {failure}", plane.name))
                }
                .into());
            }
            if plane.observed_generation >= generation {
                return Ok(Some(plane));
            }
            let watch = async {
                if outage.is_some() {
                    backoff.wait().await;
                }
                self.call::<PlaneStatus>(
                    Call::WatchPlane,
                    &[plane.name.as_str()],
                    Some(&WatchPlane { revision: plane.revision }),
                )
                .await
            };
            match timeout_at(deadline, watch).await {
                Ok(Ok(now)) if now.id == id => {
                    plane = now;
                    outage = None;
                }
                Ok(Ok(_)) => return Ok(None),
                Ok(Err(Error::Refused(status))) if status.code == 404 => return Ok(None),
                Ok(Err(error)) if error.is_transient() => outage = Some(error.to_string()),
                Ok(Err(error)) => return Err(error),
                Err(_) => {
                    let message = format!(
                        "timed out after {timeout}: {}",
                        outage.unwrap_or_else(|| describe_pending(&plane))
                    );
                    return Err(Failure::new(FailureKind::TimedOut, message).into());
                }
            }
        }
    }
}
