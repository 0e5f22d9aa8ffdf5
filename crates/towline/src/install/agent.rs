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
  # With your config for the hub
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
    /// A label for the cluster on the hub; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = flag_value::label)]
    #[serde(skip)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// The URL at which the agent dials the hub [default: the hub's own URL]
    #[arg(long, value_name = "URL")]
    hub: Option<HubUrl>,
    /// Do not bind the groups towline:admins and towline:addons to cluster-admin
    #[arg(long)]
    no_admin_binding: bool,
    /// Serve only callers in one of these groups, and pass no other group on to the cluster [default: all
    /// groups]
    #[arg(long, value_name = "GROUP,...", value_delimiter = ',', value_parser = allowed_group)]
    allow_groups: Option<Vec<Group>>,
    /// Enrol again: with another hub, under another name, or as a replacement for the agent that has this
    /// name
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
    fn installer(&self) -> Result<agent::AgentInstaller, Failure> {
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
    let installer = args.installer()?;
    let shared = &args.shared;
    if shared.dry_run {
        if installer.join.is_none() {
            output::note(
                "No cluster is registered. A new agent needs a token from towline cluster add: in TOWLINE_JOIN now, or as the key \"token\" of a Secret towline-agent-join.",
            );
        }
        return dry_run(&installer, shared).await;
    }
    let target = shared.location.target(shared.timeout).await?;
    let hub = Settings::if_any()?.map(Client::new);
    let agent::InstalledAgent {
        namespace,
        cluster,
        hub,
        domain,
        is_tunnel_verified,
        admin_groups,
        allowed_groups,
    } = installer.install(&target, hub.as_ref(), &print_change).await?;
    let rights = match &admin_groups[..] {
        [] => "It binds no role: the hub's callers have only what you bind to their groups."
            .to_owned(),
        admin_groups => {
            format!(
                "It binds {} to cluster-admin.",
                output::commas(admin_groups).replace(',', " and ")
            )
        }
    };
    let group =
        allowed_groups.iter().flatten().next().filter(|_| !admin_groups.contains(&Group::admins()));
    let group = group.map(|group| format!(" --group {group}")).unwrap_or_default();
    let next = match is_tunnel_verified {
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
