//! `towline edge bans`

use std::net::IpAddr;
use std::time::Duration;

use towline_api::{Namespace, ObjectName, Period};
use towline_edge::{Ban, BanQuery, query_bans};
use towline_install::Part;
use towline_runtime::Failure;

use crate::connection::Connection;
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  towline edge bans list
  towline edge bans lift 203.0.113.7 --host shop.example.com

It asks every replica through a Secret in the edge's namespace, which you must be allowed to get and patch.
It exits with 4 if a replica has not answered, or could not reach Redis.";

/// List or lift the bans of a running edge
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(super) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the clients that are banned
    #[command(after_help = "Example:\n  towline edge bans list --host shop.example.com")]
    List {
        /// List only the bans of this address
        address: Option<IpAddr>,
        #[command(flatten)]
        target: Target,
    },
    /// Lift a client's bans on every replica
    #[command(after_help = "Example:\n  towline edge bans lift 203.0.113.7")]
    Lift {
        /// The client's address; an IPv6 address stands for its /64
        address: IpAddr,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
struct Target {
    /// Take only the bans from this host, as the list shows it [default: all hosts]
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// The namespace in which the edge runs [default: the one that towline install edge uses]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// The edge's class
    #[arg(long, value_name = "NAME", default_value = "towline")]
    class: ObjectName,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

fn row(ban: &Ban) -> [String; 4] {
    let (namespace, host) = ban.site.split_once('/').unwrap_or(("-", "-"));
    let host = if host.is_empty() { "*" } else { host };
    let left = Period::from(Duration::from_secs(ban.seconds));
    [ban.address.to_string(), namespace.to_owned(), host.to_owned(), left.to_string()]
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let (address, target, lifts) = match args.action {
        Action::List { address, target } => (address, target, false),
        Action::Lift { address, target } => (Some(address), target, true),
    };
    let host =
        target.host.map(|host| if host == "*" { String::new() } else { host.to_ascii_lowercase() });
    let client = target.connection.client().await?;
    let namespace = target.namespace.unwrap_or_else(|| Part::Edge.default_namespace());
    let query = BanQuery { address, host, lifts };
    let report = query_bans(&client, namespace.as_str(), target.class.as_str(), &query).await?;
    target.format.list(&report.bans, ["ADDRESS", "NAMESPACE", "HOST", "TIME LEFT"], row)?;
    if report.is_cut {
        output::warning("there are more bans than these; name an address or a --host");
    }
    if !report.problems.is_empty() {
        return Err(Failure::access(report.problems.join("; ")));
    }
    if let Some(address) = address.filter(|_| lifts) {
        output::note(match report.bans.len() {
            0 => format!("{address} has no such ban."),
            _ => "These bans are lifted.".to_owned(),
        });
    }
    Ok(())
}
