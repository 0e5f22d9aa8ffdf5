//! `towline s3 status` and `towline s3 scrub`

use towline_api::Period;
use towline_runtime::Failure;
use towline_s3::Size;
use towline_s3::admin::{Call, PassInfo, Status};

use super::{Service, Waiting, class, say, store};
use crate::output::{self, Format};

/// Show what the service holds, the state of its stores, and the progress of its background work
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline s3 status\n  towline s3 status -o json\n\nIt exits with 1 if something needs attention."
)]
pub(crate) struct Args {
    #[command(flatten)]
    service: Service,
    #[command(flatten)]
    format: Format,
}

/// Check every copy of the data now, repair the bad ones, and delete the files that crashes have left
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  towline s3 scrub --wait\n\nWith --wait, it exits with 1 if something could not be checked or repaired."
)]
pub(crate) struct ScrubArgs {
    /// Also read the copies in clouds, which may charge for that [default: check only their sizes]
    #[arg(long)]
    deep: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    service: Service,
}

fn progress(pass: &PassInfo, status: &Status) -> String {
    format!("{} of {} blobs checked", pass.checked.min(status.blobs), status.blobs)
}

/// Describes the copying and moving that is not finished.
pub(super) fn copying(status: &Status) -> Option<String> {
    let waiting = status.damaged_blobs - status.lost_blobs;
    match &status.rebalance {
        Some(pass) => Some(format!(
            "placing data: {}, {} copied or moved",
            progress(pass, status),
            pass.changed
        )),
        None if waiting > 0 => Some(format!("{waiting} blobs wait for a copy or a repair")),
        None => {
            let new =
                status.stores.iter().find(|store| store.lacks_journal && !store.is_draining)?;
            Some(format!("copying the journal to {}", new.name))
        }
    }
}

pub(super) fn scrubbing(status: &Status) -> Option<String> {
    let pass = status.scrub.as_ref().filter(|pass| pass.finished.is_none())?;
    Some(format!("scrubbing: {}, {} repaired", progress(pass, status), pass.changed))
}

fn last_scrub(status: &Status) -> Option<String> {
    let pass = status.scrub.as_ref()?;
    let age = Period::rounded_between(pass.finished?, status.time);
    Some(format!(
        "last scrub: {age} ago, {} blobs checked, {} repaired",
        pass.checked, pass.changed
    ))
}

/// Fails with the service's problems, if it has any.
pub(super) fn check_problems(status: &Status) -> Result<(), Failure> {
    let Some((first, others)) = status.problems.split_first() else { return Ok(()) };
    let others = others.iter().flat_map(|problem| {
        [format!("Also: {}", problem.message), format!("Fix: {}", problem.fix)]
    });
    let lost = status.lost_objects.iter().map(|object| format!("Lost: {object}"));
    Err(Failure {
        excerpt: [format!("Fix: {}", first.fix)].into_iter().chain(others).chain(lost).collect(),
        ..Failure::failed(&first.message)
    })
}

pub(super) async fn run(Args { service, format }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    let status: Status = client.ask(&Call::Status).await?;
    if format.is_json() {
        output::json(&status)?;
        return check_problems(&status);
    }
    let Status { version, replicas, buckets, objects, bytes, .. } = &status;
    let summary = [
        format!("{}: version {version}, replicas: {replicas}", client.environment().endpoint),
        format!("buckets: {buckets}, objects: {objects}, size: {}", Size(*bytes)),
    ];
    let work = [copying(&status), scrubbing(&status).or_else(|| last_scrub(&status))];
    output::lines(summary.into_iter().chain(work.into_iter().flatten()).chain([String::new()]))?;
    output::table(&status.stores, store::TITLES, store::row)?;
    say("")?;
    output::table(&status.classes, class::TITLES, class::row)?;
    check_problems(&status)
}

pub(super) async fn scrub(ScrubArgs { deep, waiting, service }: ScrubArgs) -> Result<(), Failure> {
    let client = service.client()?;
    client.change(&Call::Scrub { is_deep: deep }).await?;
    let Some(status) = waiting.until_done(&client, |status| Ok(scrubbing(status))).await? else {
        return say("The scrub has started. `towline s3 status` shows its progress.");
    };
    let pass = status.scrub.clone().unwrap_or_default();
    say(format_args!("The scrub checked {} blobs, and repaired {}.", pass.checked, pass.changed))?;
    check_problems(&status)
}
