//! `towline cluster`

use jiff::Timestamp;
use towline_api::v1::{Cluster, IssuedJoinToken, NewCluster, NewJoinToken, RelabelRequest};
use towline_api::{ClusterName, LabelKey, LabelValue, Period};
use towline_client::Client;
use towline_runtime::Failure;

use crate::flag_value::{FlagError, label, unique_labels};
use crate::output::{self, Format};

/// Add, label, list and remove the hub's clusters
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline cluster add prod --label env=prod\n  towline cluster wait prod\n  towline cluster list"
)]
pub(crate) enum Command {
    /// Register a cluster, and print a one-time join token for its agent
    #[command(
        after_help = "Example:\n  towline cluster add prod-eu --label env=prod --label region=eu"
    )]
    Add {
        /// The cluster's name on the hub
        name: ClusterName,
        /// A label for the cluster, by which Grants and Addons select it; may be repeated
        #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label)]
        labels: Vec<(LabelKey, LabelValue)>,
        #[command(flatten)]
        join: JoinArgs,
    },
    /// Set or remove a cluster's labels, by which Grants and Addons select it
    #[command(after_help = "Example:\n  towline cluster label prod-eu env=prod trial-")]
    Label {
        /// The cluster's name on the hub
        name: ClusterName,
        /// KEY=VALUE sets a label, and KEY- removes a label
        #[arg(value_name = "CHANGE", required = true, value_parser = label_change)]
        changes: Vec<(LabelKey, Option<LabelValue>)>,
    },
    /// Print a new join token for a cluster that is already registered
    #[command(after_help = "Example:\n  towline cluster token prod-eu --ttl 10m")]
    Token {
        /// The cluster's name on the hub
        name: ClusterName,
        /// The cluster was rebuilt: accept a different Kubernetes cluster under this name, and revoke all
        /// earlier agents
        #[arg(long)]
        rebuilt: bool,
        #[command(flatten)]
        join: JoinArgs,
    },
    /// List the clusters, and whether each has an agent
    #[command(after_help = "Example:\n  towline cluster list -o json")]
    List(Format),
    /// Wait until a request reaches a cluster's API server through the tunnel
    #[command(after_help = "Example:\n  towline cluster wait prod-eu --timeout 2m")]
    Wait {
        /// The cluster's name on the hub
        name: ClusterName,
        /// How long to wait; 0 checks once
        #[arg(long, value_name = "DURATION", default_value = "5m")]
        timeout: Period,
    },
    /// Remove a cluster from the hub, which ends its link and revokes its agents; nothing in the cluster
    /// changes
    #[command(after_help = "Example:\n  towline cluster remove prod-eu")]
    Remove {
        /// The cluster's name on the hub
        name: ClusterName,
    },
}

#[derive(clap::Args)]
pub(crate) struct JoinArgs {
    /// How long the join token is valid, up to 30d
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    ttl: Period,
}

fn label_change(text: &str) -> Result<(LabelKey, Option<LabelValue>), FlagError> {
    match text.strip_suffix('-').filter(|key| !key.contains('=')) {
        Some(key) => Ok((key.parse()?, None)),
        None => label(text).map(|(key, value)| (key, Some(value))),
    }
}

fn labels(cluster: &Cluster) -> String {
    output::commas(cluster.labels.iter().map(|(key, value)| format!("{key}={value}")))
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Add { name, labels: pairs, join } => {
            let labels = unique_labels(pairs)?;
            let issued =
                hub.add_cluster(&NewCluster { name: name.clone(), labels, ttl: join.ttl }).await?;
            print_join_token(&name, &issued)
        }
        Command::Label { name, changes } => {
            let mut request = RelabelRequest::default();
            for (key, value) in unique_labels(changes)? {
                match value {
                    Some(value) => drop(request.set.insert(key, value)),
                    None => request.remove.push(key),
                }
            }
            output::result(&format!(
                "cluster \"{name}\" has the labels [{}]\n",
                labels(&hub.relabel(&name, &request).await?)
            ))
        }
        Command::Token { name, rebuilt, join } => {
            let request = NewJoinToken { ttl: join.ttl, rebuilt };
            print_join_token(&name, &hub.join_token(&name, &request).await?)
        }
        Command::List(format) => format.list(
            &hub.clusters().await?,
            ["NAME", "STATE", "FOR", "AGENT", "LABELS", "LAST ERROR"],
            row,
        ),
        Command::Wait { name, timeout } => {
            hub.wait_for_cluster(&name, timeout, |why| {
                output::note(format_args!("still waiting: {why}"))
            })
            .await?;
            output::result(&format!("cluster \"{name}\" is reachable\n"))
        }
        Command::Remove { name } => {
            hub.remove_cluster(&name).await?;
            output::result(&format!("cluster \"{name}\" is removed\n"))
        }
    }
}

fn print_join_token(name: &ClusterName, issued: &IssuedJoinToken) -> Result<(), Failure> {
    output::note(format_args!(
        "This join token for cluster \"{name}\" works once, until {:.0}. Give it to `towline agent` in TOWLINE_JOIN.",
        issued.expires
    ));
    output::secret(&format!("{}\n", issued.token.expose()))
}

fn row(cluster: &Cluster) -> [String; 6] {
    let state = match (cluster.connected, cluster.since) {
        (true, _) => "connected",
        _ if let Some(plane_state) = cluster.planned_absence() => plane_state,
        (false, Some(_)) => "disconnected",
        (false, None) => "never connected",
    };
    [
        cluster.name.to_string(),
        state.to_owned(),
        Period::rounded_between(cluster.since.unwrap_or(cluster.created), Timestamp::now())
            .to_string(),
        output::commas(&cluster.agent_version),
        labels(cluster),
        cluster.last_error.clone().unwrap_or_default(),
    ]
}
