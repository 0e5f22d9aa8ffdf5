//! `towline access`

use towline_api::v1::{
    AccessRequestStatus, NewAccessRequest, NewReview, RequestState, RequestableGrant,
};
use towline_api::{AccessRequestId, ClusterName, Group, ObjectName, Period};
use towline_client::Client;
use towline_runtime::{Failure, FailureKind};

use crate::flag_value::a_second_or_more;
use crate::output::{self, Format};

const REQUEST_HELP: &str = "\
It prints the request's id.

Examples:
  towline access request prod-shell --reason 'INC-4711: checkout fails' --for 30m --wait
  towline access request prod-shell --reason 'the database is down' --cluster prod-eu --emergency

Exit codes: 0 asked or approved, 2 bad input, 3 timed out, 4 denied or not allowed";

/// Ask for a Grant that needs approval, and decide on the requests of others
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline access list\n  towline access request prod-shell --reason INC-4711\n  towline access approve 3f9a1c0e5b7d2468"
)]
pub(crate) enum Command {
    /// Ask for a Grant, for a limited time
    #[command(after_help = REQUEST_HELP)]
    Request(RequestArgs),
    /// Approve someone else's request
    #[command(after_help = "Example:\n  towline access approve 3f9a1c0e5b7d2468")]
    Approve(ReviewArgs),
    /// Deny a request, withdraw your own, or end approved access early
    #[command(
        after_help = "Example:\n  towline access deny 3f9a1c0e5b7d2468 --comment 'use staging'"
    )]
    Deny(ReviewArgs),
    /// List your requests, those that you review, and the Grants that you may ask for
    #[command(after_help = "Example:\n  towline access list --all")]
    List {
        /// Also list the requests that are over
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(crate) struct RequestArgs {
    /// The Grant to ask for
    grant: ObjectName,
    /// Why you need the access; reviewers and the audit log see it
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// How long the access lasts from its approval [default: 1h, or the Grant's limit if that is less]
    #[arg(long = "for", value_name = "DURATION", value_parser = a_second_or_more)]
    duration: Option<Period>,
    /// A cluster to ask for; may be repeated [default: all that the Grant selects]
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',')]
    clusters: Vec<ClusterName>,
    /// Get the access at once, and alert the reviewers; the Grant must allow it
    #[arg(long)]
    emergency: bool,
    /// Wait for the decision
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the request stays open after that
    #[arg(long, value_name = "DURATION", default_value = "1h", requires = "wait")]
    timeout: Period,
}

#[derive(clap::Args)]
pub(crate) struct ReviewArgs {
    /// The request's id, from `towline access list`
    id: AccessRequestId,
    /// A note for the requester and the audit log
    #[arg(long, value_name = "TEXT")]
    comment: Option<String>,
}

fn sentence(
    AccessRequestStatus { request, state, required_approvals, .. }: &AccessRequestStatus,
) -> String {
    let standing = match (state, request.ends, &request.denial) {
        (RequestState::Pending, ..) => {
            format!("waits, with {} of {required_approvals} approvals", request.approvals.len())
        }
        (RequestState::Active, Some(ends), _) => format!("is approved until {ends:.0}"),
        (_, ends, Some(denial)) => format!(
            "was {} by {}{}",
            match ends {
                Some(_) => "ended",
                None if denial.by == request.by => "withdrawn",
                None => "denied",
            },
            denial.by,
            denial.comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default()
        ),
        (other, ..) => format!("has {other}"),
    };
    format!("request {} of {} for grant \"{}\" {standing}", request.id, request.by, request.grant)
}

async fn request(hub: &Client, args: RequestArgs) -> Result<(), Failure> {
    let RequestArgs { grant, reason, duration, clusters, emergency, wait, timeout } = args;
    let status = hub
        .request_access(&NewAccessRequest { grant, reason, duration, clusters, emergency })
        .await?;
    let id = status.request.id;
    output::result(&format!("{id}\n"))?;
    output::note(sentence(&status));
    if status.state != RequestState::Pending {
        return Ok(());
    }
    output::note(format_args!(
        "A reviewer approves it at {}/towline/#access, or with: towline access approve {id}",
        hub.settings().url()
    ));
    if !wait {
        return Ok(());
    }
    let late = |_| {
        Failure::new(FailureKind::TimedOut, format!("request {id} still waits after {timeout}"))
    };
    let decided = tokio::time::timeout(timeout.duration(), hub.wait_for_decision(id))
        .await
        .map_err(late)??;
    if decided.state != RequestState::Active {
        return Err(Failure::access(sentence(&decided)));
    }
    output::note(sentence(&decided));
    Ok(())
}

async fn review(
    hub: &Client,
    ReviewArgs { id, comment }: ReviewArgs,
    approve: bool,
) -> Result<(), Failure> {
    let status = hub.review_access(id, &NewReview { approve, comment }).await?;
    output::lines([sentence(&status)].into_iter())
}

fn gives(groups: &[Group], other_rights: &[String]) -> String {
    Vec::from_iter(groups.iter().map(Group::to_string).chain(other_rights.iter().cloned()))
        .join(", ")
}

fn request_row(
    AccessRequestStatus {
        request, state, required_approvals, selector, groups, other_rights, ..
    }: &AccessRequestStatus,
) -> [String; 10] {
    [
        request.id.to_string(),
        request.grant.to_string(),
        request.by.to_string(),
        if request.clusters.is_empty() {
            output::commas(selector)
        } else {
            output::commas(&request.clusters)
        },
        gives(groups, other_rights),
        request.duration.to_string(),
        match state {
            RequestState::Pending => {
                format!("pending ({} of {required_approvals})", request.approvals.len())
            }
            other => other.to_string(),
        },
        if request.emergency {
            "emergency".to_owned()
        } else {
            output::commas(request.approvals.iter().map(|it| &it.by))
        },
        output::commas(request.ends.map(|ends| format!("{ends:.0}"))),
        request.reason.clone(),
    ]
}

fn grant_row(grant: &RequestableGrant) -> [String; 5] {
    [
        grant.name.to_string(),
        output::commas(&grant.selector),
        gives(&grant.groups, &grant.other_rights),
        grant.max_duration.to_string(),
        if grant.emergency { "allowed" } else { "no" }.to_owned(),
    ]
}

async fn list(hub: &Client, all: bool, format: Format) -> Result<(), Failure> {
    let mut overview = hub.access_overview().await?;
    overview
        .requests
        .retain(|it| all || matches!(it.state, RequestState::Pending | RequestState::Active));
    if format.is_json() {
        return output::json(&overview);
    }
    let titles =
        ["ID", "GRANT", "BY", "CLUSTERS", "GIVES", "FOR", "STATE", "APPROVED BY", "ENDS", "REASON"];
    output::table(&overview.requests, titles, request_row)?;
    if overview.grants.is_empty() {
        return Ok(());
    }
    output::result("\nYou may ask for:\n")?;
    output::table(
        &overview.grants,
        ["GRANT", "CLUSTERS", "GIVES", "LONGEST", "EMERGENCY"],
        grant_row,
    )
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Request(args) => request(hub, args).await,
        Command::Approve(args) => review(hub, args, true).await,
        Command::Deny(args) => review(hub, args, false).await,
        Command::List { all, format } => list(hub, all, format).await,
    }
}
