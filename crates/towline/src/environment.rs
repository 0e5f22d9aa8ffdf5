//! `towline environment`

use towline_api::v1::Environment;
use towline_api::{ClusterName, Namespace};
use towline_client::Client;
use towline_runtime::Failure;

use crate::output::{self, Format};

/// Make, list and remove the namespaces of CI environments
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline environment list\n  towline environment delete staging"
)]
pub(crate) enum Command {
    /// Make or renew this job's namespace, and print its name; `towline kubeconfig` does so too
    #[command(after_help = "Example:\n  NAMESPACE=$(towline environment create staging)")]
    Create {
        /// The cluster to make the namespace in
        cluster: ClusterName,
    },
    /// List the namespaces: all with the viewer role, and otherwise this job's own
    #[command(after_help = "Example:\n  towline environment list -o json")]
    List(Format),
    /// Remove a namespace, with everything in it, before its lifetime ends
    #[command(
        after_help = "Examples:\n  towline environment delete staging   # in the environment's stop job\n  towline environment delete staging review-shop-api-fix-login-3f9a1c0e"
    )]
    Delete {
        /// The cluster that has the namespace
        cluster: ClusterName,
        /// For an administrator: the namespace [default: this job's own]
        namespace: Option<Namespace>,
    },
}

pub(crate) fn report_wait(cause: &towline_client::Error) {
    output::note(format_args!("Waiting for the environment's namespace: {cause}"));
}

fn row(environment: &Environment) -> [String; 6] {
    let problem =
        environment.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
    [
        environment.cluster.to_string(),
        environment.namespace.to_string(),
        environment.grant.to_string(),
        output::commas(&environment.claims),
        format!("{:.0}", environment.expires),
        match (environment.removing, &environment.problem) {
            (true, _) => format!("removing{problem}"),
            (_, Some(_)) => format!("failed{problem}"),
            _ => "active".to_owned(),
        },
    ]
}

async fn own_namespace(hub: &Client, cluster: &ClusterName) -> Result<Namespace, Failure> {
    let clusters = hub.whoami().await?.clusters;
    let own = clusters.into_iter().find(|it| it.name == *cluster && it.is_environment);
    own.and_then(|it| it.namespace).ok_or_else(|| {
        Failure::input(format!("no grant gives you an environment in cluster \"{cluster}\"; name the namespace, as `towline environment list` shows it"))
    })
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Create { cluster } => {
            let made = hub.create_environment(&cluster, report_wait).await?;
            output::note(format_args!(
                "It is removed at {:.0}, unless a job asks for it again.",
                made.expires
            ));
            output::result(&format!("{}\n", made.namespace))
        }
        Command::List(format) => format.list(
            &hub.environments().await?,
            ["CLUSTER", "NAMESPACE", "GRANT", "CLAIMS", "EXPIRES", "STATE"],
            row,
        ),
        Command::Delete { cluster, namespace } => {
            let namespace = match namespace {
                Some(namespace) => namespace,
                None => own_namespace(hub, &cluster).await?,
            };
            hub.delete_environment(&cluster, &namespace).await?;
            output::result(&format!(
                "namespace {namespace} is being removed from cluster {cluster}\n"
            ))
        }
    }
}
