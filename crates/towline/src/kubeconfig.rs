//! `towline kubeconfig`

use towline_api::{ClusterName, Group, Invalid, Period};
use towline_client::Client;
use towline_runtime::{Failure, yaml};

use crate::output;

const HELP: &str = "\
Examples:
  # Every cluster, as the administrator
  towline kubeconfig > all.yaml

  # One cluster, for a day, with the rights that it gives the group towline:deployers
  towline kubeconfig prod-eu --group deployers --ttl 1d > deploy.yaml";

/// Print a kubeconfig with one context for each cluster
///
/// It holds a new token, which reaches those clusters and cannot manage the hub.
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The first becomes the current context [default: every cluster]
    #[arg(value_name = "CLUSTER")]
    clusters: Vec<ClusterName>,
    /// The token's group, which clusters see as towline:GROUP; may be repeated
    #[arg(long = "group", value_name = "GROUP", default_value = "admins", value_delimiter = ',', value_parser = Group::from_short)]
    groups: Vec<Group>,
    /// How long the token lasts, or "never"
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = lifetime)]
    ttl: Lifetime,
}

#[derive(Clone)]
struct Lifetime(Option<Period>);

fn lifetime(text: &str) -> Result<Lifetime, Invalid> {
    match (text != "never").then(|| text.parse::<Period>()).transpose()? {
        Some(ttl) if ttl < Period::from_secs(1) => {
            Err(Invalid::new("it must be at least 1s, or \"never\""))
        }
        ttl => Ok(Lifetime(ttl)),
    }
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let issued = hub.kubeconfig(args.clusters, args.groups, args.ttl.0).await?;
    if let Some(doubt) = &issued.doubt {
        output::note(format_args!("warning: {doubt}"));
    }
    let expiry =
        issued.token.expires.map_or("never expires".to_owned(), |at| format!("expires at {at:.0}"));
    let id = issued.token.token.id;
    output::result(&format!(
        "# Its token {expiry}. To end it sooner: towline token revoke {id}\n{}",
        yaml::write_for_kubectl(&issued.kubeconfig)
    ))
}
