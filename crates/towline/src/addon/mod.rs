//! `towline addon`

mod change;
mod event;
mod flags;
mod inspect;
mod source;

use std::path::PathBuf;

use towline_addon::{ApplyEvent, ApplyOptions};
use towline_api::link::addon::ProtectedKind;
use towline_api::{AddonName, Namespace};
use towline_runtime::Failure;

use self::change::DeleteOptions;
pub(crate) use self::event::print_event;
use self::flags::{ClusterArgs, PolicyArgs, WaitArgs};
use self::source::SourceArgs;
use crate::executor;

/// Apply and prune addons, which are named sets of Kubernetes objects; no hub is needed
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline addon diff web -f k8s/\n  towline addon apply web -f k8s/ --wait\n  towline addon list"
)]
pub(crate) enum Command {
    /// Print an addon's objects, without contacting a cluster
    #[command(
        after_help = "Examples:\n  towline addon render web -f k8s/ --set replicas=3\n  towline addon render web -f chart/ --values prod.yaml -o json"
    )]
    Render {
        /// The addon's name
        name: AddonName,
        #[command(flatten)]
        source: SourceArgs,
        /// The namespace that templates and charts are rendered for [default: default]
        #[arg(short, long)]
        namespace: Option<Namespace>,
        /// The output format
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
        output: String,
    },
    /// Show what an apply would create, change and delete; exit with 1 if it would change anything
    #[command(after_help = "Example:\n  towline addon diff web -f k8s/")]
    Diff {
        /// The addon's name
        name: AddonName,
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Create and update an addon's objects, and then prune the objects that were removed from the addon
    #[command(
        after_help = "Examples:\n  towline addon apply web -f k8s/ -n shop --wait\n  towline addon apply web -f chart/ --set image.tag=1.10 --patch prod.yaml"
    )]
    Apply {
        /// The addon's name
        name: AddonName,
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        wait: WaitArgs,
        #[arg(long, hide = true)]
        dry_run: bool,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// List the cluster's addons
    #[command(after_help = "Example:\n  towline addon list -o json")]
    List {
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Show whether each of an addon's objects is ready, and whether it has drifted
    #[command(after_help = "Example:\n  towline addon status web")]
    Status {
        /// The addon's name
        name: AddonName,
        /// A file or a directory of ReadinessRules, which define when a kind of object is ready; may be
        /// repeated
        #[arg(long, value_name = "PATH")]
        rules: Vec<PathBuf>,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// List an addon's recent revisions
    #[command(after_help = "Example:\n  towline addon history web")]
    History {
        /// The addon's name
        name: AddonName,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Apply an earlier revision of an addon again, as a new revision
    #[command(
        after_help = "Examples:\n  towline addon rollback web --wait\n  towline addon rollback web 3"
    )]
    Rollback {
        /// The addon's name
        name: AddonName,
        /// The revision to return to, from `towline addon history` [default: the last fully applied
        /// revision before the latest]
        revision: Option<u32>,
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Delete an addon's objects, with the same safeguards as a prune
    #[command(
        after_help = "Examples:\n  towline addon delete web --dry-run\n  towline addon delete web --also-delete namespaces,claims"
    )]
    Delete {
        /// The addon's name
        name: AddonName,
        /// Also delete these kinds, which are otherwise kept: namespaces, crds, claims
        /// (PersistentVolumeClaims and PersistentVolumes)
        #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
        also_delete: Vec<ProtectedKind>,
        /// Do not run the chart's hooks
        #[arg(long)]
        no_hooks: bool,
        /// Delete the addon even if a hub manages it
        #[arg(long)]
        adopt: bool,
        /// Show what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Succeed if the addon does not exist
        #[arg(long)]
        ignore_not_found: bool,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    #[command(hide = true, after_help = "Example: none, since only a hub runs this")]
    RenderForHub,
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    let work = async {
        match command {
            Command::Render { name, source, namespace, output } => {
                source::render(name, source, namespace, output == "json")
            }
            Command::Diff { name, source, policy, cluster } => {
                let (addon, rendering) = source.read()?.rendering(name, &cluster).await?;
                let release = rendering.for_cluster(&addon, &print_event).await?;
                change::diff(&addon, &release, &policy.into(), &cluster).await
            }
            Command::Apply { dry_run: true, .. } => {
                Err(Failure::input("for a dry run, use: towline addon diff"))
            }
            Command::Apply { name, source, policy, wait, cluster, dry_run: false } => {
                let readiness = wait.criteria()?;
                let (addon, rendering) = source.read()?.rendering(name, &cluster).await?;
                let start = async |options: &ApplyOptions, report: &dyn Fn(ApplyEvent)| {
                    addon.render_and_apply(&rendering, options, report).await
                };
                change::apply(&addon, start, policy.into(), readiness, &cluster).await
            }
            Command::Rollback { name, revision, policy, wait, cluster } => {
                let readiness = wait.criteria()?;
                let addon = cluster.existing(name).await?;
                let release = addon.rollback_release(revision, &print_event).await?;
                let start = async |options: &ApplyOptions, report: &dyn Fn(ApplyEvent)| {
                    let applied = addon.apply(&release, options, report).await?;
                    Ok((release, applied))
                };
                change::apply(&addon, start, policy.into(), readiness, &cluster).await
            }
            Command::Delete {
                name,
                also_delete,
                no_hooks,
                adopt,
                dry_run,
                ignore_not_found,
                cluster,
            } => {
                let options = ApplyOptions { also_delete, no_hooks, adopt, ..Default::default() };
                change::delete(
                    &cluster.existing(name).await?,
                    &options,
                    DeleteOptions { dry_run, ignore_not_found },
                    &cluster,
                )
                .await
            }
            Command::List { cluster } => inspect::list(&cluster).await,
            Command::Status { name, rules, cluster } => {
                inspect::status(&cluster.existing(name).await?, &rules, &cluster).await
            }
            Command::History { name, cluster } => {
                inspect::history(&cluster.existing(name).await?, &cluster).await
            }
            Command::RenderForHub => towline_hub::render_for_hub(),
        }
    };
    executor::on_one_thread(work)
}
