//! Recording a plane's changes, on the replica that leads the plane's cluster.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use towline_api::Period;
use towline_plane::backup::{Recorder, RecordingInputs};
use towline_plane::{Plane, PlanePhase, StepError};
use towline_runtime::Backoff;

use super::PlaneController;
use super::cache::PlaneHandle;
use super::flow_host::FlowHost;

/// The pauses after failures grow, since each attempt begins with a full backup.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// How long a hub that is stopping waits for its recordings to be written.
const FINISH_TIMEOUT: Duration = Duration::from_secs(8);

/// The recordings that this replica is making.
#[derive(Default)]
pub(crate) struct Recordings(TaskTracker);

impl Recordings {
    /// Has each recording write its last changes and end.
    pub(crate) async fn finish(&self) {
        self.0.close();
        let _ = tokio::time::timeout(FINISH_TIMEOUT, self.0.wait()).await;
    }
}

/// Returns how long the plane's changes are kept, if they should be recorded now.
fn history(plane: &Plane) -> Option<Period> {
    let status = &plane.status;
    let is_serving =
        status.phase == PlanePhase::Running && !status.is_stopping() && !plane.desired.deleted;
    plane.history().filter(|_| is_serving)
}

/// Whether this replica should start to record the plane. A plane that runs only for a backup is left alone.
pub(super) fn is_due(planes: &PlaneController, plane: &Plane) -> bool {
    history(plane).is_some()
        && !plane.desired.hibernated
        && !planes.recordings.0.is_closed()
        && planes.context.backups.is_ok()
        && planes.fleet.by_id(plane.id).is_some_and(|cluster| cluster.is_led_here())
}

pub(super) async fn run(planes: &PlaneController, handle: &PlaneHandle) {
    let report = |problem: Option<String>| {
        *handle.recording_problem.lock() =
            problem.map(|cause| format!("its changes are not being recorded: {cause}"));
    };
    let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
    loop {
        let started = Instant::now();
        let outcome = record(planes, handle, &report).await;
        report(outcome.as_ref().err().map(ToString::to_string));
        if started.elapsed() >= LONGEST_RETRY {
            backoff.reset();
        }
        if outcome.is_err() {
            backoff.wait().await;
        }
        if outcome.is_ok() || !is_due(planes, &handle.plane()) {
            return;
        }
    }
}

async fn record(
    planes: &PlaneController,
    handle: &PlaneHandle,
    report: &dyn Fn(Option<String>),
) -> Result<(), StepError> {
    let host = FlowHost::new(planes, &handle.plane()).map_err(StepError::transient)?;
    let inputs = || {
        let plane = Plane::clone(&handle.plane());
        // A recording outlasts a lost link, and ends when another replica takes the lead.
        let cluster = planes.fleet.by_id(plane.id).filter(|_| !planes.recordings.0.is_closed())?;
        let history =
            history(&plane).filter(|_| cluster.is_led_here() || cluster.routes().is_empty())?;
        Some(RecordingInputs { plane, keys: planes.secrets(handle).ok()?.keys?, history })
    };
    let backups = planes.context.backups.as_ref().map_err(StepError::permanent)?;
    // The recorder would return at once, and be started again with no pause.
    inputs().ok_or_else(|| StepError::transient("its keys cannot be read"))?;
    let _recording = planes.recordings.0.token();
    Recorder { hub: &host, backups, inputs: &inputs, report }.run().await
}
