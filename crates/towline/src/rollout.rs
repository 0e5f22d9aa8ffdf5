//! The commands `history`, `rollback` and `approve`, which steer the rollout of an Addon on the hub.

use std::collections::HashSet;

use towline_api::v1::{
    Approval, ApprovalRequest, Change, HistoryEntry, RollbackRequest, Rollout, RolloutOutcome,
};
use towline_api::{Fingerprint, ObjectName, Period};
use towline_client::Client;
use towline_runtime::Failure;

use crate::output::{self, Format};

const HISTORY_EXAMPLE: &str = "Example:\n  towline history addon dashboard";
const ROLLBACK_EXAMPLES: &str = "Examples:\n  towline rollback addon dashboard --wait\n  towline rollback addon dashboard 5f0c3a9e71b2d486";
const APPROVE_EXAMPLES: &str = "Examples:\n  towline approve addon dashboard\n  towline approve addon dashboard --revision 5f0c3a9e71b2d486 --wave 2";

/// List the earlier revisions of an object on the hub
#[derive(clap::Subcommand)]
#[command(after_help = HISTORY_EXAMPLE)]
pub(crate) enum HistoryCommand {
    /// List an Addon's last ten revisions, with their commits, their authors and what became of each
    #[command(after_help = HISTORY_EXAMPLE)]
    Addon {
        /// The Addon's name
        name: ObjectName,
        #[command(flatten)]
        format: Format,
    },
}

/// Return an object on the hub to an earlier revision
#[derive(clap::Subcommand)]
#[command(after_help = ROLLBACK_EXAMPLES)]
pub(crate) enum RollbackCommand {
    /// Return an Addon to an earlier revision, on all its clusters at once
    #[command(after_help = ROLLBACK_EXAMPLES)]
    Addon {
        /// The Addon's name
        name: ObjectName,
        /// A revision that `towline history` lists [default: the last other one that was rolled out]
        revision: Option<Fingerprint>,
        /// Wait until the Addon is ready on its clusters, or has failed on one
        #[arg(long)]
        wait: bool,
        /// How long --wait waits
        #[arg(long, value_name = "DURATION", default_value = "30m", requires = "wait")]
        timeout: Period,
    },
}

/// Let a rollout that waits for an approval go on
#[derive(clap::Subcommand)]
#[command(after_help = APPROVE_EXAMPLES)]
pub(crate) enum ApproveCommand {
    /// Approve the wave of an Addon that waits for it
    #[command(after_help = APPROVE_EXAMPLES)]
    Addon {
        /// The Addon's name
        name: ObjectName,
        /// Fail unless this is the Addon's revision, so that you approve only what you have reviewed
        #[arg(long, value_name = "REVISION")]
        revision: Option<Fingerprint>,
        /// Fail unless this is the wave that waits
        #[arg(long, value_name = "NUMBER")]
        wave: Option<usize>,
    },
}

/// Waits for a rollout, and prints each cluster's state as it changes.
pub(crate) async fn follow(hub: &Client, change: &Change, timeout: Period) -> Result<(), Failure> {
    let name = &change.name;
    let mut shown = HashSet::new();
    let show = |rollout: &Rollout| {
        let clusters = rollout.clusters.iter();
        let lines =
            Vec::from_iter(clusters.map(|one| {
                format!("addon/{name} on {}: {}: {}", one.name, one.state, one.message)
            }));
        lines.iter().filter(|line| !shown.contains(*line)).for_each(output::note);
        shown = lines.into_iter().collect();
    };
    Ok(hub.wait_for_rollout(change, timeout, show).await?)
}

fn history_row(entry: &HistoryEntry) -> [String; 6] {
    let mut notes = Vec::from_iter(entry.rollback_from.map(|from| format!("rollback from {from}")));
    notes
        .extend(entry.approvals.iter().map(|one| format!("{} approved wave {}", one.by, one.wave)));
    let outcome = match &entry.outcome {
        Some(RolloutOutcome::RolledOut) => "rolled out",
        Some(RolloutOutcome::Failed { message }) => {
            notes.push(message.clone());
            "failed"
        }
        None => "unfinished",
    };
    let origin = entry.origin.as_ref();
    notes.extend(origin.and_then(|origin| origin.subject.clone()));
    let committer = origin
        .filter(|_| entry.rollback_from.is_none())
        .and_then(|origin| origin.author.as_deref());
    let author = committer.or(entry.author.as_deref()).or(entry.time.map(|_| "the hub"));
    let time = entry.time.map(|time| format!("{time:.0}"));
    [
        entry.revision.to_string(),
        time.unwrap_or_default(),
        author.unwrap_or_default().to_owned(),
        outcome.to_owned(),
        origin.map(ToString::to_string).unwrap_or_default(),
        notes.join("; "),
    ]
}

pub(crate) async fn history(
    hub: &Client,
    HistoryCommand::Addon { name, format }: HistoryCommand,
) -> Result<(), Failure> {
    let history = hub.addon_history(&name).await?;
    let titles = ["REVISION", "TIME", "AUTHOR", "OUTCOME", "SOURCE", "NOTES"];
    format.list(history.entries(), titles, history_row)
}

pub(crate) async fn roll_back(
    hub: &Client,
    RollbackCommand::Addon { name, revision, wait, timeout }: RollbackCommand,
) -> Result<(), Failure> {
    let changed = hub.roll_back(&name, &RollbackRequest { revision }).await?;
    changed.warnings.iter().for_each(output::warning);
    for change in &changed.changes {
        output::lines(
            change.revision.iter().map(|revision| format!("{change}, at revision {revision}")),
        )?;
        if wait {
            follow(hub, change, timeout).await?;
        }
    }
    Ok(())
}

pub(crate) async fn approve(
    hub: &Client,
    ApproveCommand::Addon { name, revision, wave }: ApproveCommand,
) -> Result<(), Failure> {
    let Approval { wave, revision, .. } =
        hub.approve(&name, &ApprovalRequest { revision, wave }).await?;
    output::result(&format!("addon/{name}: wave {wave} is approved for revision {revision}\n"))
}
