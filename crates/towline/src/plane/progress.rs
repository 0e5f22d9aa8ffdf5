//! Prints planes, and the steps of their flows as they run.

use std::collections::HashSet;

use jiff::Timestamp;
use towline_api::Period;
use towline_api::v1::{Flow, Phase, PlaneStatus, RotationPhase, Step};
use towline_client::{Client, PlaneGoal};
use towline_runtime::Failure;

use crate::output::{self, Format};

fn seconds(started: Option<Timestamp>, finished: Option<Timestamp>) -> String {
    let time =
        started.map(|started| finished.unwrap_or_else(Timestamp::now).duration_since(started));
    time.map(|time| format!("{:.1} s", time.as_secs_f64().max(0.0))).unwrap_or_default()
}

fn step_line(Step { name, state, started, finished, message, .. }: &Step) -> String {
    let why = message.as_ref().map(|why| format!("  {why}")).unwrap_or_default();
    format!("  {name:<27} {:<9} {:>7}{why}", output::json_name(state), seconds(*started, *finished))
        .trim_end()
        .to_owned()
}

/// Waits until the plane reaches `goal`. Returns `None` if the plane has been deleted.
///
/// Each step is printed on stderr when it finishes, and whenever it waits for something new.
pub(crate) async fn follow(
    hub: &Client,
    plane: PlaneStatus,
    timeout: Period,
    goal: PlaneGoal,
) -> Result<Option<PlaneStatus>, Failure> {
    let generation = plane.generation;
    let mut shown = HashSet::new();
    let show = |plane: &PlaneStatus| {
        for flow in plane
            .flows
            .iter()
            .filter(|flow| flow.generation >= generation || flow.state == Phase::Running)
        {
            if shown.insert((flow.started, String::new(), None)) {
                output::note(format_args!("{} plane \"{}\"", flow.kind.plane_state(), plane.name));
            }
            let is_reportable = |step: &&Step| {
                step.state == Phase::Done || step.state == Phase::Running && step.message.is_some()
            };
            let new = flow.steps.iter().filter(is_reportable).filter(|step| {
                shown.insert((flow.started, step.name.clone(), step.message.clone()))
            });
            new.map(step_line).for_each(output::note);
            let details = flow.failed_step().into_iter().flat_map(|step| &step.details);
            let new = details
                .filter(|line| shown.insert((flow.started, String::new(), Some((*line).clone()))));
            new.for_each(|line| output::note(format_args!("    {line}")));
        }
    };
    Ok(hub.wait_for_plane(plane, timeout, goal, show).await?)
}

pub(crate) fn table(planes: &[PlaneStatus]) -> Result<(), Failure> {
    output::result(&PlaneStatus::table(planes).to_string())
}

pub(super) fn list(planes: &[PlaneStatus], format: &Format) -> Result<(), Failure> {
    if format.is_json() { output::json(planes) } else { table(planes) }
}

fn flow_lines(flow: &Flow) -> impl Iterator<Item = String> {
    let title = format!(
        "{} at {:.0}: {}, {}",
        flow.kind.plane_state(),
        flow.started,
        output::json_name(&flow.state),
        seconds(Some(flow.started), flow.finished)
    );
    let steps = flow.steps.iter().flat_map(|step| {
        [step_line(step)].into_iter().chain(step.details.iter().map(|line| format!("    {line}")))
    });
    [String::new(), title].into_iter().chain(steps)
}

pub(super) fn show(plane: &PlaneStatus, format: &Format) -> Result<(), Failure> {
    if format.is_json() {
        return output::json(plane);
    }
    table(std::slice::from_ref(plane))?;
    let server = plane.server.iter().map(|server| format!("Workers reach it at {server}."));
    let rotation = plane.rotation.iter().map(|phase| {
        let (state, flag) = match phase {
            RotationPhase::Preparing => ("has not completed its first step", ""),
            RotationPhase::Prepared => ("has completed its first step", " --finish"),
            RotationPhase::Finishing => ("has not completed its second step", " --finish"),
        };
        format!(
            "The rotation of its keys {state}. Continue with: towline plane rotate {}{flag}",
            plane.name
        )
    });
    output::lines(server.chain(rotation).chain(plane.flows.iter().flat_map(flow_lines)))
}
