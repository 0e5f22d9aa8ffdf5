//! Planes, and waiting for their flows.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use towline_api::v1::{
    Call, ExtensionOrder, ExtensionReport, FlowKind, Joining, NewPlane, NewWorker, Order, Plane,
    PlaneBackup, Progress, Restore, WatchPlane,
};
use towline_api::{ClusterName, NodeName, ObjectName, Period};
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::{Client, Error};

/// What stands in the way of a wait that has run out.
fn holdup(plane: &Plane) -> String {
    let step = plane
        .flows
        .last()
        .and_then(|flow| flow.steps.iter().find(|step| step.state == Progress::Running));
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
    pub async fn planes(&self) -> Result<Vec<Plane>, Error> {
        self.without_body(Call::Planes, &[]).await
    }

    pub async fn plane(&self, name: &ClusterName) -> Result<Plane, Error> {
        self.without_body(Call::Plane, &[name.as_str()]).await
    }

    pub async fn create_plane(&self, plane: &NewPlane) -> Result<Plane, Error> {
        self.call(Call::CreatePlane, &[], Some(plane)).await
    }

    pub async fn order(&self, name: &ClusterName, order: Order) -> Result<Plane, Error> {
        self.call(Call::OrderPlane, &[name.as_str()], Some(&order)).await
    }

    pub async fn plane_backups(&self, name: &ClusterName) -> Result<Vec<PlaneBackup>, Error> {
        self.without_body(Call::PlaneBackups, &[name.as_str()]).await
    }

    pub async fn restore_plane(
        &self,
        name: &ClusterName,
        wanted: &Restore,
    ) -> Result<Plane, Error> {
        self.call(Call::RestorePlane, &[name.as_str()], Some(wanted)).await
    }

    pub async fn add_worker(&self, plane: &ClusterName, node: &NodeName) -> Result<Joining, Error> {
        self.call(Call::AddWorker, &[plane.as_str()], Some(&NewWorker { node: node.clone() })).await
    }

    pub async fn remove_worker(&self, plane: &ClusterName, node: &NodeName) -> Result<(), Error> {
        self.without_body::<Plane>(Call::RemoveWorker, &[plane.as_str(), node.as_str()])
            .await
            .map(drop)
    }

    pub async fn report(
        &self,
        extension: &ObjectName,
        report: &ExtensionReport,
    ) -> Result<Vec<ExtensionOrder>, Error> {
        self.call(Call::ReportExtension, &[extension.as_str()], Some(report)).await
    }

    /// Waits until all is done that had been asked of `plane`, and returns it as it then is: None if it is gone.
    /// `show` is told of each change. A hub that is away is waited for too. If it `is_for_backup`, it waits for
    /// no more than that; otherwise a backup that fails does not count.
    pub async fn wait_for_plane(
        &self,
        mut plane: Plane,
        (timeout, is_for_backup): (Period, bool),
        mut show: impl FnMut(&Plane),
    ) -> Result<Option<Plane>, Error> {
        let (deadline, asked, id) = (Instant::now() + timeout.duration(), plane.asked, plane.id);
        let (mut backoff, mut outage) =
            (Backoff::new(Duration::from_millis(50), Duration::from_secs(1)), None);
        loop {
            show(&plane);
            let has_done = |kind| {
                plane.flows.iter().any(|flow| {
                    flow.asked >= asked && (flow.kind, flow.state) == (kind, Progress::Done)
                })
            };
            if is_for_backup && has_done(FlowKind::Backup) {
                return Ok(Some(plane));
            }
            let though = if has_done(FlowKind::Restore) { " is restored, but" } else { ":" };
            let mut own = plane.flows.iter().filter(|flow| {
                flow.asked >= asked && (is_for_backup || flow.kind != FlowKind::Backup)
            });
            if let Some((failure, step)) =
                own.find_map(|flow| flow.failure().zip(flow.failed_step()))
            {
                return Err(Failure {
                    excerpt: step.details.clone(),
                    ..Failure::failed(format!("plane \"{}\"{though} {failure}", plane.name))
                }
                .into());
            }
            if plane.settled >= asked {
                return Ok(Some(plane));
            }
            let watch = async {
                if outage.is_some() {
                    backoff.wait().await;
                }
                self.call::<Plane>(
                    Call::WatchPlane,
                    &[plane.name.as_str()],
                    Some(&WatchPlane { revision: plane.revision }),
                )
                .await
            };
            match timeout_at(deadline, watch).await {
                Ok(Ok(now)) if now.id == id => (plane, outage) = (now, None),
                Ok(Ok(_)) => return Ok(None),
                Ok(Err(Error::Refused(status))) if status.code == 404 => return Ok(None),
                Ok(Err(error)) if error.may_pass() => outage = Some(error.to_string()),
                Ok(Err(error)) => return Err(error),
                Err(_) => {
                    let message = format!(
                        "timed out after {timeout}: {}",
                        outage.unwrap_or_else(|| holdup(&plane))
                    );
                    return Err(Failure::new(FailureKind::TimedOut, message).into());
                }
            }
        }
    }
}
