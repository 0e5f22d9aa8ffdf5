//! `towline agent`

use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use towline_agent::{IdentityLocation, Options};
use towline_api::{Group, HubUrl, JoinToken, ObjectName, Period};
use towline_kube::ConfigSource;
use towline_runtime::{Failure, files};

use crate::flag_value::FlagError;
use crate::server::{self, Logging};

const DEFAULT_SECRET: &str = "towline-agent";

const HELP: &str = "\
Examples:
  # The first start, with a token from `towline cluster add`
  TOWLINE_JOIN=TOKEN towline agent --data-dir agent --kubeconfig admin.conf

  # Later starts
  towline agent --data-dir agent --kubeconfig admin.conf

  # Serve only one group, whatever the hub's administrator allows
  TOWLINE_JOIN=TOKEN towline agent --data-dir agent --allow-groups deployers

Environment:
  TOWLINE_JOIN            the join token; it has no flag, which would show it in process lists
  HTTPS_PROXY, NO_PROXY   the proxy through which to reach the hub";

/// Run the agent, which dials out to a hub and forwards its requests to one cluster
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The directory that holds the agent's key and certificate; it is created if it is missing, and
    /// required outside a pod
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep the agent's key and certificate in this Secret, instead of in --data-dir [default in a pod:
    /// towline-agent]
    #[arg(long, env = "TOWLINE_SECRET", value_name = "NAME", conflicts_with = "data_dir")]
    secret: Option<ObjectName>,
    /// The namespace of --secret [default: the pod's namespace, or the context's]
    #[arg(short, long, env = "TOWLINE_NAMESPACE", conflicts_with = "data_dir")]
    namespace: Option<ObjectName>,
    /// The kubeconfig of the cluster [default: $KUBECONFIG or ~/.kube/config, or else the pod's service
    /// account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Read the join token from this file, instead of from TOWLINE_JOIN
    #[arg(long, env = "TOWLINE_JOIN_FILE", value_name = "FILE")]
    join_file: Option<PathBuf>,
    /// The URL at which to dial the hub [default: the URL in the join token]
    #[arg(long, env = "TOWLINE_HUB", value_name = "URL")]
    hub: Option<HubUrl>,
    /// A PEM file with the private CA of the certificate at the hub's URL: that of a load balancer, or of
    /// the hub's --tls-cert
    #[arg(long, env = "TOWLINE_OUTER_CA", value_name = "FILE")]
    outer_ca: Option<PathBuf>,
    /// Serve only callers in one of these groups, and pass no other group on to the cluster [default: all
    /// groups]
    #[arg(long, env = "TOWLINE_ALLOW_GROUPS", value_name = "GROUP,...", value_delimiter = ',', value_parser = allowed_group)]
    allow_groups: Option<Vec<Group>>,
    /// The cluster's DNS domain, for the templates of addons [default: detected in the cluster]
    #[arg(long, env = "TOWLINE_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    cluster_domain: Option<towline_api::Domain>,
    /// Do not bind the groups towline:admins and towline:addons to cluster-admin when the agent enrols
    #[arg(long, env = "TOWLINE_NO_ADMIN_BINDING", value_parser = BoolishValueParser::new())]
    no_admin_binding: bool,
    /// Serve /readyz and /livez at this address, over plain HTTP, for a pod's probes [default: not served]
    #[arg(long, env = "TOWLINE_HEALTH_LISTEN", value_name = "ADDR", value_parser = server::listen_address)]
    health_listen: Option<std::net::SocketAddr>,
    /// How long open requests may continue after SIGTERM
    #[arg(long, env = "TOWLINE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "25s")]
    drain_timeout: Period,
    #[command(flatten)]
    logging: Logging,
}

pub(crate) fn allowed_group(text: &str) -> Result<Group, FlagError> {
    match text.trim() {
        "" => Err(FlagError::EmptyGroup),
        name => Ok(Group::from_short(name)?),
    }
}

pub(crate) fn join_token(file: Option<&Path>) -> Result<Option<JoinToken>, Failure> {
    let (origin, text) = match file {
        Some(path) => (path.display().to_string(), files::read_text(path)?),
        None => (
            "TOWLINE_JOIN".to_owned(),
            std::env::var_os("TOWLINE_JOIN").unwrap_or_default().to_string_lossy().into_owned(),
        ),
    };
    let given = Some(text).filter(|text| !text.trim().is_empty());
    given
        .map(|text| text.parse().map_err(|problem| Failure::input(format!("{origin}: {problem}"))))
        .transpose()
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let join = join_token(args.join_file.as_deref())?;
    let cluster = ConfigSource::find(args.kubeconfig, args.context).map_err(Failure::input)?;
    let identity_location = match (args.data_dir, args.secret, &cluster) {
        (Some(folder), ..) => IdentityLocation::Folder(folder),
        (None, Some(name), _) => IdentityLocation::Secret { namespace: args.namespace, name },
        (None, None, ConfigSource::Pod) => IdentityLocation::Secret {
            namespace: args.namespace,
            name: DEFAULT_SECRET.parse().map_err(Failure::failed)?,
        },
        (None, None, _) => {
            return Err(Failure::input(
                "outside a pod, the agent needs --data-dir to keep its identity in",
            ));
        }
    };
    let options = Options {
        cluster,
        identity_location,
        join,
        hub: args.hub,
        outer_ca: args.outer_ca,
        allow_groups: args.allow_groups,
        admin_binding: !args.no_admin_binding,
        cluster_domain: args.cluster_domain,
        health_listen: args.health_listen,
        drain_timeout: args.drain_timeout,
        plane: None,
    };
    // One link is one ordered stream of bytes, so more threads would add memory and little speed.
    server::run(&args.logging, tokio::runtime::Builder::new_current_thread(), async |stop| {
        towline_agent::run(options, stop).await
    })
}
