//! `towline install` and `towline uninstall`

mod balancer;
mod edge;
mod flags;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use towline_addon::{Action, Note};
use towline_api::{Namespace, Period};
use towline_client::{Client, Settings};
use towline_install::hub::Written;
use towline_install::{Installation, Part, Recipe, Target, agent, hub};
use towline_runtime::{Failure, yaml};

use self::flags::{AgentArgs, Common, HubArgs};
use crate::addon::aside;
use crate::connection::Connection;
use crate::output;

/// How long a dry run tries to read the options of an earlier run.
const DRY_RUN_LOOK: Duration = Duration::from_secs(5);
/// kubectl copies an object into an annotation, which holds 256 KiB. JSON's escapes need some of that.
const MAX_CLIENT_SIDE_BYTES: usize = 200 << 10;

const HUB_HELP: &str = "\
Examples:
  # Behind a Service of type LoadBalancer, on a volume
  towline install hub --image IMAGE

  # Behind an Ingress
  towline install hub --image IMAGE --ingress-host hub.example.com --tls-secret hub-tls

  # Three replicas on PostgreSQL
  TOWLINE_DATABASE=postgres://towline:PASSWORD@db.data.svc/towline \\
    towline install hub --image IMAGE --replicas 3 --url https://hub.example.com

  # An upgrade: every other option stays
  towline install hub --image NEWER_IMAGE

Environment:
  TOWLINE_CONFIG       the config to write [default: ~/.config/towline/config.yaml]
  TOWLINE_HUB_SECRET   with --database, the secret of the hub whose data is in it";

const AGENT_HELP: &str = "\
Examples:
  # With the hub's config at hand
  towline install agent --name prod --label env=prod --image IMAGE

  # With a token from `towline cluster add`, and no config
  TOWLINE_JOIN=TOKEN towline install agent --image IMAGE

  # The hub's callers get only what this cluster binds to one group
  towline install agent --name prod --image IMAGE --no-admin-binding --allow-groups deployers";

/// Put a part of towline into a cluster, or upgrade the one that is there
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline install hub --image IMAGE\n  towline install agent --name prod --image IMAGE\n  towline install edge --image IMAGE\n  towline install balancer --pool 192.168.1.240/28 --image IMAGE"
)]
pub(crate) enum Command {
    /// Install a hub, wait for its address, and write your config for it
    #[command(after_help = HUB_HELP)]
    Hub(HubArgs),
    /// Install an agent, register its cluster, and wait until a request passes
    #[command(after_help = AGENT_HELP)]
    Agent(AgentArgs),
    Edge(edge::Args),
    Balancer(balancer::Args),
}

/// Which cluster, and where in it.
#[derive(clap::Args)]
pub(crate) struct Place {
    #[command(flatten)]
    pub(crate) connection: Connection,
    /// [default: where it is installed, or else towline; for a balancer, towline-balancer]
    #[arg(short, long)]
    pub(crate) namespace: Option<Namespace>,
}

impl Place {
    pub(crate) async fn target(&self, timeout: Period) -> Result<Target, Failure> {
        Ok(Target {
            client: Arc::new(self.connection.client().await?),
            namespace: self.namespace.clone(),
            timeout,
        })
    }

    /// For a dry run, which works without a cluster too.
    async fn look(&self, part: Part) -> Result<Option<Installation>, Failure> {
        let look = async {
            let found = self.target(DRY_RUN_LOOK.into()).await?.find(part).await?;
            found.check_readable().await.map(|()| found)
        };
        match tokio::time::timeout(DRY_RUN_LOOK, look)
            .await
            .unwrap_or_else(|_| Err(Failure::access("the cluster does not answer")))
        {
            Ok(found) => return Ok(Some(found)),
            Err(failure) if self.connection.source().is_ok() => output::warning(format_args!(
                "the options of any earlier run are left out: {failure}"
            )),
            Err(_) => {}
        }
        Ok(None)
    }
}

/// Remove what towline install made; a hub's data stays unless you ask
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline uninstall agent\n  towline uninstall hub --delete-data\n  towline uninstall    # the hub and the agent"
)]
pub(crate) struct UninstallArgs {
    /// [default: the hub and the agent]
    #[arg(value_parser = ["hub", "agent", "edge", "balancer"])]
    part: Option<String>,
    /// Also delete the hub's volume and secrets, which locks its agents out for good
    #[arg(long)]
    delete_data: bool,
    #[command(flatten)]
    place: Place,
    /// For each part
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
}

/// Changes are the result, and all else goes aside.
fn tell(note: Note) {
    match note {
        Note::Change(change) if change.action == Action::Unchanged => {}
        Note::Change(change) => {
            let line = match change.action {
                Action::Kept => format!(
                    "{} kept: it is data, which goes only with --delete-data",
                    change.object
                ),
                Action::Deleted => format!("{} deleted", change.object),
                _ => change.to_string(),
            };
            // A reader that has gone must not stop it half way.
            let _ = output::lines([line].into_iter());
        }
        other => aside(other),
    }
}

async fn dry_run<R: Recipe>(recipe: &R, Common { place, .. }: &Common) -> Result<(), Failure> {
    let objects =
        recipe.render(place.namespace.clone(), place.look(R::PART).await?.as_ref()).await?;
    let texts = Vec::from_iter(objects.iter().map(yaml::write_for_kubectl));
    if texts.iter().any(|text| text.len() > MAX_CLIENT_SIDE_BYTES) {
        output::warning("an object is too large for a plain kubectl apply; add --server-side");
    }
    output::protect_secrets_in(&objects);
    output::result(&texts.join("---\n"))
}

fn domain_line(domain: Option<&towline_kube::ClusterDomain>) -> Option<String> {
    domain.map(|domain| format!("The cluster's domain is {domain}."))
}

async fn install_hub(args: HubArgs) -> Result<(), Failure> {
    let (wanted, common) = (args.wanted()?, &args.common);
    if common.dry_run {
        return dry_run(&wanted, common).await;
    }
    let (target, path) =
        (common.place.target(common.timeout).await?, towline_client::config_path()?);
    let hub::Installed { namespace, url, reached_at, domain, config } =
        wanted.install(&target, &path, &tell).await?;
    let way = match &reached_at {
        Some(at) => format!("The fleet page is at {at}/towline/."),
        None => format!(
            "It is out of reach from here. Your config works while this runs: kubectl port-forward -n {namespace} service/towline-hub 8443:443"
        ),
    };
    let config = match config {
        Written::Config { path, earlier: None } => format!("Your config is {}.", path.display()),
        Written::Config { path, earlier: Some(earlier) } => format!(
            "Your config is {}; the one that was there is now {}.",
            path.display(),
            earlier.display()
        ),
        Written::Left(path) => format!("Your login in {} is left as it is.", path.display()),
    };
    let lines = [format!("The hub is ready in {namespace}, at {url}."), way, config];
    output::lines(domain_line(domain.as_ref()).into_iter().chain(lines))
}

async fn install_agent(args: AgentArgs) -> Result<(), Failure> {
    let (wanted, common) = (args.wanted()?, &args.common);
    if common.dry_run {
        if wanted.join.is_none() {
            output::note(
                "No cluster is registered. A new agent needs a token from towline cluster add: in TOWLINE_JOIN now, or as the key \"token\" of a Secret towline-agent-join.",
            );
        }
        return dry_run(&wanted, common).await;
    }
    let (target, hub) =
        (common.place.target(common.timeout).await?, Settings::if_any()?.map(Client::new));
    let agent::Installed { namespace, cluster, hub, domain, is_proven, bound, allowed } =
        wanted.install(&target, hub.as_ref(), &tell).await?;
    let rights = match &bound[..] {
        [] => "It binds no role: the hub's callers have only what you bind to their groups."
            .to_owned(),
        bound => {
            format!("It binds {} to cluster-admin.", output::commas(bound).replace(',', " and "))
        }
    };
    let group =
        allowed.iter().flatten().next().filter(|_| !bound.contains(&towline_api::Group::admins()));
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

pub(crate) async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Hub(args) => install_hub(args).await,
        Command::Agent(args) => install_agent(args).await,
        Command::Edge(args) => edge::install(args).await,
        Command::Balancer(args) => balancer::install(args).await,
    }
}

pub(crate) async fn uninstall(
    UninstallArgs { part, delete_data, place, timeout }: UninstallArgs,
) -> Result<(), Failure> {
    let target = place.target(timeout).await?;
    if target.client.goes_through_a_hub().await? {
        return Err(Failure::input(
            "this kubeconfig leads through a hub, and the way would be cut half way; use the cluster's own",
        ));
    }
    let mut sites = Vec::new();
    let named = Part::ALL.into_iter().find(|each| part == Some(each.to_string()));
    // Every site in the cluster may hang on the other two, so those go only by name.
    for each in named.map_or(vec![Part::Agent, Part::Hub], |part| vec![part]) {
        sites.push(target.find(each).await?);
    }
    let mut has_found = false;
    for site in sites {
        let cluster = site.cluster().await;
        if site.uninstall(delete_data, &tell).await? {
            let rest = cluster
                .map(|name| {
                    format!(" Its hub still lists it, until: towline cluster remove {name}")
                })
                .unwrap_or_default();
            output::lines(
                [format!(
                    "The {} is removed from the namespace {}, which stays.{rest}",
                    site.part, site.namespace
                )]
                .into_iter(),
            )?;
            has_found = true;
        }
    }
    if !has_found {
        output::note(format_args!(
            "No {} is installed there.",
            part.as_deref().unwrap_or("hub or agent")
        ));
    }
    Ok(())
}
