//! `towline audit`

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use towline_api::objects::Table;
use towline_api::v1::{AuditEvent, AuditOutcome, AuditQuery};
use towline_api::{RequestId, escape_controls_in_json};
use towline_client::Client;
use towline_runtime::{Backoff, Failure};

use crate::flag_value::{FlagError, timestamp};
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  # What one job changed
  towline audit --project shop/api --job 302 --writes

  towline audit --follow --writes
  towline audit --cluster prod-eu --outcome denied --since 1d
  towline audit --resource pods/exec --since 2026-03-01 --limit 10000 -o json";

const VERBS: [&str; 15] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
    "apply",
    "post",
    "put",
    "head",
    "options",
    "replay",
    "other",
];

const TITLES: [&str; 9] =
    ["TIME", "CLUSTER", "VERB", "OBJECT", "RESULT", "TOOK", "JOB", "WHO", "DETAIL"];

/// Search the hub's audit log of requests; the latest event is printed last
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// Only events since this time: a duration ago such as 2h, a date in UTC such as 2026-03-01, or an RFC
    /// 3339 time
    #[arg(long, value_name = "WHEN", value_parser = timestamp)]
    since: Option<Timestamp>,
    /// Only events up to this time: a duration ago, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = timestamp)]
    until: Option<Timestamp>,
    /// Only events whose user, email address or token name contains this text, or whose token has this id
    #[arg(long, value_name = "TEXT")]
    user: Option<String>,
    /// Only requests from the CI jobs of this project or repository
    #[arg(long)]
    project: Option<String>,
    /// Only requests from the CI job with this id
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only requests to this cluster
    #[arg(long)]
    cluster: Option<String>,
    /// Only requests in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only requests with this RBAC verb, such as get, list, watch or create; may be repeated
    #[arg(long = "verb", value_name = "VERB", value_delimiter = ',', value_parser = VERBS, hide_possible_values = true)]
    verbs: Vec<String>,
    /// Only requests to change something; dry runs are left out
    #[arg(long, conflicts_with = "verbs")]
    writes: bool,
    /// Only requests for this resource, such as secrets, deployments.apps or pods/exec; short names such
    /// as deploy do not work
    #[arg(long)]
    resource: Option<String>,
    /// Only requests for the object with this name
    #[arg(long)]
    name: Option<String>,
    /// Only events with this outcome: ok, denied, failed, open (a stream has started) or lost (events were
    /// dropped)
    #[arg(long, value_parser = outcome)]
    outcome: Option<AuditOutcome>,
    /// Only the request with this Towline-Request-Id
    #[arg(long)]
    id: Option<RequestId>,
    /// How many of the latest matching events to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Go on to print events as they are stored; with -o json, each event is one line
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

fn outcome(text: &str) -> Result<AuditOutcome, FlagError> {
    serde_json::from_value(text.into()).map_err(|_| FlagError::UnknownOutcome)
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let Args {
        since,
        until,
        user,
        project,
        job,
        cluster,
        namespace,
        resource,
        name,
        outcome,
        id,
        limit,
        ..
    } = args;
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Failure::input("--since is later than --until"));
    }
    let verbs = args.verbs;
    let writes = args.writes;
    let query = AuditQuery {
        since,
        until,
        user,
        project,
        job,
        cluster,
        namespace,
        verbs,
        writes,
        resource,
        name,
        outcome,
        id,
        cursor: None,
    };
    if args.follow {
        return follow(hub, &query, limit as usize, args.format.is_json()).await;
    }
    let found = hub.audit(query, limit as usize).await?;
    args.format.list(&found.events, TITLES, row)?;
    if found.events.is_empty() {
        output::note(
            "No event passes every filter. Names must be whole, and resources not abbreviated.",
        );
    } else if found.is_truncated {
        output::note(format_args!(
            "These are the latest {limit}. For earlier ones, raise --limit or set --until."
        ));
    }
    Ok(())
}

/// Prints the latest events, and then each new one. It outlasts an outage of the hub, and misses nothing.
async fn follow(
    hub: &Client,
    query: &AuditQuery,
    limit: usize,
    is_json: bool,
) -> Result<(), Failure> {
    let print = |events: &[AuditEvent], has_titles: bool| {
        let line =
            |event| format!("{}\n", escape_controls_in_json(&serde_json::json!(event).to_string()));
        let table = || Table::new(TITLES, events.iter().map(row)).to_string();
        output::more(&match is_json {
            true => events.iter().map(line).collect(),
            false => {
                table().split_inclusive('\n').skip(usize::from(!has_titles)).collect::<String>()
            }
        })
    };
    // The position comes first, so an event that is stored between the two calls is in both answers.
    let mut position = hub.follow_audit(query, None).await?.position;
    let latest = hub.audit(query.clone(), limit).await?.events;
    let key =
        |event: &AuditEvent| (event.id, event.outcome == AuditOutcome::Open, event.path.clone());
    let mut printed: HashSet<_> = latest.iter().map(key).collect();
    let mut is_read = print(&latest, true)?;
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut is_away = false;
    while is_read {
        match hub.follow_audit(query, Some(position)).await {
            Ok(mut tail) => {
                (position, is_away) = (tail.position, false);
                backoff.reset();
                tail.events.retain(|event| !printed.remove(&key(event)));
                is_read = print(&tail.events, false)?;
            }
            Err(error) if error.is_transient() => {
                if !std::mem::replace(&mut is_away, true) {
                    output::warning(format_args!("{error}; trying again"));
                }
                backoff.wait().await;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn row(event: &AuditEvent) -> [String; 9] {
    let affixed = |prefix: &str, text: &Option<String>, suffix: &str| {
        text.as_ref().map(|text| format!("{prefix}{text}{suffix}")).unwrap_or_default()
    };
    let object = match &event.resource {
        Some(resource) => format!(
            "{resource}{}{}",
            affixed(" ", &event.name, ""),
            affixed(" in ", &event.namespace, "")
        ),
        None => event.path.clone(),
    };
    let outcome = format!("{:?}", event.outcome).to_lowercase();
    [
        format!("{:.0}", event.time),
        output::commas(&event.cluster),
        format!("{}{}", event.verb, if event.dry_run == Some(true) { " (dry run)" } else { "" }),
        object,
        event.code.map_or(outcome.clone(), |code| format!("{code} {outcome}")),
        if event.duration_ms < 1000.0 {
            format!("{:.1}ms", event.duration_ms)
        } else {
            format!("{:.1}s", event.duration_ms / 1000.0)
        },
        output::commas(&event.actor.job),
        format!(
            "{}{}{}",
            output::commas(&event.actor.user),
            affixed(" (", &event.actor.alias, ")"),
            affixed(" as ", &event.acting_as, "")
        ),
        output::commas(&event.detail)
            + &affixed("ran ", &event.program, "")
            + &affixed(" in container ", &event.container, "")
            + &affixed(", exit code ", &event.exit_code.map(|code| code.to_string()), ""),
    ]
}
