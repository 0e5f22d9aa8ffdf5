//! `towline rolebinding`

use towline_api::{Namespace, ObjectName, RoleName};
use towline_client::{Binding, BindingScope, BoundRole, Client};
use towline_runtime::{Failure, yaml};

use crate::output;

const HELP: &str = "\
Examples:
  # The role \"edit\", in the Grant's namespace
  towline rolebinding shop-deploys | kubectl apply -f -

  towline rolebinding support --clusterrole view --cluster-wide";

/// Print a RoleBinding that gives a Grant's groups their permissions in a cluster
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The Grant's name
    grant: ObjectName,
    /// The ClusterRole to bind
    #[arg(long, value_name = "NAME", default_value = "edit")]
    clusterrole: RoleName,
    /// Bind this Role of the namespace, instead of a ClusterRole
    #[arg(long, value_name = "NAME", conflicts_with_all = ["clusterrole", "cluster_wide"])]
    role: Option<RoleName>,
    /// The namespace of the RoleBinding [default: the Grant's namespace]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Print a ClusterRoleBinding, which applies to every namespace
    #[arg(long, conflicts_with = "namespace")]
    cluster_wide: bool,
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let scope = if args.cluster_wide {
        BindingScope::Cluster
    } else {
        BindingScope::Namespace(args.namespace)
    };
    let role = args.role.map_or(BoundRole::ClusterRole(args.clusterrole), BoundRole::Role);
    let Binding { manifest, shared_with } = hub.binding(&args.grant, scope, role).await?;
    if !shared_with.is_empty() {
        output::warning(format_args!(
            "these grants give one of the same groups, and get these rights too: {}",
            output::commas(shared_with)
        ));
    }
    output::result(&yaml::write_for_kubectl(&manifest))
}
