//! `towline kubeconfig`, and `towline credential`, which kubectl runs

use std::path::PathBuf;

use towline_api::v1::ExplainRequest;
use towline_api::{ClusterName, Group, HubUrl};
use towline_client::{Client, EmbeddedToken, Error, KubeconfigRequest, Settings};
use towline_runtime::{Failure, yaml};

use crate::token::{Ttl, ttl};
use crate::{explain, output};

const HELP: &str = "\
Without --exec, the kubeconfig holds a token for its clusters. A new token cannot manage the hub.

Examples:
  # In a CI job that has TOWLINE_URL: every cluster that it is granted, into ~/.kube/config
  towline kubeconfig --write

  # After towline login: contexts that keep working with each later login
  towline kubeconfig --write --exec

  # As the administrator: every cluster
  towline kubeconfig > all.yaml

  # One cluster, for a day, with the rights that it gives the group towline:deployers
  towline kubeconfig prod-eu --group deployers --ttl 1d > deploy.yaml";

/// Print a kubeconfig with one context for each cluster
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The clusters to include; the first becomes the current context [default: every cluster that you can
    /// access]
    #[arg(value_name = "CLUSTER")]
    clusters: Vec<ClusterName>,
    /// For an administrator: a group for the new token, which clusters see as towline:GROUP; may be
    /// repeated [default: admins]
    #[arg(long = "group", value_name = "GROUP", value_delimiter = ',', value_parser = Group::from_short)]
    groups: Vec<Group>,
    /// How long the token is valid, or "never" [default: 90d; for a CI job or a login, at most as long as
    /// a session]
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Ttl>,
    /// Include no token; kubectl then runs `towline credential` to get your own token
    #[arg(long, conflicts_with_all = ["groups", "ttl"])]
    exec: bool,
    /// Add the contexts to $KUBECONFIG or ~/.kube/config, instead of printing them
    #[arg(long)]
    write: bool,
}

/// Print a token for kubectl, which runs this for a kubeconfig that was made with --exec
#[derive(clap::Args)]
#[command(after_help = "Example:\n  towline credential https://hub.example.com prod-eu")]
pub(crate) struct CredentialArgs {
    /// The URL of the hub that the kubeconfig points at
    hub: HubUrl,
    /// The cluster that kubectl is about to call
    cluster: ClusterName,
    /// Use only a CI job's token or TOWLINE_TOKEN, and never the token in a config
    #[arg(long)]
    no_config: bool,
}

pub(crate) async fn credential(args: CredentialArgs) -> Result<(), Failure> {
    let hub = Client::new(if args.no_config {
        Settings::from_variables()?
    } else {
        Settings::from_env()?
    });
    output::secret(&format!("{}\n", hub.exec_credential(&args.hub, &args.cluster).await?))
}

/// Returns the kubeconfig file from which kubectl takes its current context.
pub(crate) fn default_path() -> Result<PathBuf, Failure> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let first = std::env::split_paths(&listed).find(|path| *path != *"");
    first
        .or_else(|| Some(std::env::home_dir()?.join(".kube/config")))
        .ok_or_else(|| Failure::input("there is no home folder; set KUBECONFIG"))
}

fn describe_token(embedded: &EmbeddedToken) -> String {
    let expiry =
        embedded.expires.map_or("never expires".to_owned(), |at| format!("expires at {at:.0}"));
    let sooner = embedded
        .id()
        .map(|id| {
            if embedded.is_session {
                format!(" It is session {id}, which towline logout ends.")
            } else {
                format!(" To end it sooner: towline token revoke {id}")
            }
        })
        .unwrap_or_default();
    format!("Its token {expiry}.{sooner}")
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let program = args.exec.then(std::env::current_exe).transpose().map_err(Failure::failed)?;
    let keeps_current = args.clusters.is_empty();
    let request = KubeconfigRequest {
        on_wait: crate::environment::report_wait,
        clusters: args.clusters,
        groups: args.groups,
        ttl: args.ttl.map(|Ttl(ttl)| ttl),
        plugin: program.map(|path| path.to_string_lossy().into_owned()),
    };
    let issued = hub.kubeconfig(request).await;
    // Explain the refusal right away. By the time that anyone reads a job's log, the job's token is gone.
    if let Err(Error::NotGranted { cluster, .. }) = &issued {
        explain::print_grant_mismatches(
            hub,
            ExplainRequest { cluster: cluster.clone(), ..ExplainRequest::default() },
        )
        .await;
    }
    let issued = issued?;
    issued.warnings.iter().for_each(output::warning);
    let description = issued.embedded.as_ref().map(describe_token);
    if !args.write {
        let comment = description.map(|text| format!("# {text}\n")).unwrap_or_default();
        return output::secret(&(comment + &yaml::write_for_kubectl(&issued.kubeconfig)));
    }
    let path = default_path()?;
    let current = issued.write_into(&path, keeps_current)?;
    let contexts = output::commas(&issued.contexts);
    output::note(
        format!(
            "Wrote the contexts [{contexts}] to {}, where the current one is now {current}. {}",
            path.display(),
            description.unwrap_or_default()
        )
        .trim_end(),
    );
    Ok(())
}
