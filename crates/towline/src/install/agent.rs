//! `towline install agent`. Each flag that is an option is serialised under the chart's name for it.

use serde::Serialize;
use towline_api::{ClusterName, Group, HubUrl, LabelKey, LabelValue};
use towline_client::{Client, Settings};
use towline_install::{Part, agent};
use towline_runtime::Failure;

use super::flags::{LinkArgs, SharedArgs};
use super::report::{domain_line, dry_run, print_change};
use crate::agent::{allowed_group, join_token};
use crate::{flag_value, output};

pub(super) const HELP: &str = "\
Examples:
  # With the hub's config at hand
  towline install agent --name prod --label env=prod --image IMAGE

  # With a token from `towline cluster add`, and no config
  TOWLINE_JOIN=TOKEN towline install agent --image IMAGE

  # The hub's callers get only what this cluster binds to one group
  towline install agent --name prod --image IMAGE --no-admin-binding --allow-groups deployers";

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// The cluster's name on the hub
    #[arg(long, value_name = "CLUSTER")]
    name: Option<ClusterName>,
    /// A label for the cluster there; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = flag_value::label)]
    #[serde(skip)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// Dial this URL, in place of the hub's own
    #[arg(long, value_name = "URL")]
    hub: Option<HubUrl>,
    /// Do not bind towline:admins and towline:addons to cluster-admin
    #[arg(long)]
    no_admin_binding: bool,
    /// Serve only callers in these groups, and pass on no other group
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',', value_parser = allowed_group)]
    allow_groups: Option<Vec<Group>>,
    /// Enrol afresh: with another hub, under another name, or in place of that name's agent
    #[arg(long)]
    #[serde(skip)]
    rejoin: bool,
    #[command(flatten)]
    #[serde(flatten)]
    link: LinkArgs,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

impl Args {
    fn wanted(&self) -> Result<agent::AgentInstaller, Failure> {
        Ok(agent::AgentInstaller {
            changes: self.link.with_outer_ca(self.shared.changes(Part::Agent, self)?)?,
            join: join_token(None)?,
            labels: flag_value::unique_labels(self.labels.clone())?,
            rejoin: self.rejoin,
            adopt: self.shared.adopt,
        })
    }
}

pub(super) async fn install(args: Args) -> Result<(), Failure> {
    let wanted = args.wanted()?;
    let shared = &args.shared;
    if shared.dry_run {
        if wanted.join.is_none() {
            output::note(
                "No cluster is registered. A new agent needs a token from towline cluster add: in TOWLINE_JOIN now, or as the key \"token\" of a Secret towline-agent-join.",
            );
        }
        return dry_run(&wanted, shared).await;
    }
    let target = shared.location.target(shared.timeout).await?;
    let hub = Settings::if_any()?.map(Client::new);
    let agent::InstalledAgent {
        namespace,
        cluster,
        hub,
        domain,
        is_tunnel_verified: is_proven,
        admin_groups: bound,
        allowed_groups: allowed,
    } = wanted.install(&target, hub.as_ref(), &print_change).await?;
    let rights = match &bound[..] {
        [] => "It binds no role: the hub's callers have only what you bind to their groups."
            .to_owned(),
        bound => {
            format!("It binds {} to cluster-admin.", output::commas(bound).replace(',', " and "))
        }
    };
    let group = allowed.iter().flatten().next().filter(|_| !bound.contains(&Group::admins()));
    let group = group.map(|group| format!(" --group {group}")).unwrap_or_default();
    let next = match is_proven {
        true => {
            format!(
                "A request has passed through its tunnel. Next: towline kubeconfig {cluster}{group}"
            )
        }
        false => format!(
            "To pass a request through it, with the hub's config: towline cluster wait {cluster}"
        ),
    };
    let lines = [
        format!("The agent is ready in {namespace}, as cluster \"{cluster}\" of {hub}."),
        rights,
        next,
    ];
    output::lines(domain_line(domain.as_ref()).into_iter().chain(lines))
}
