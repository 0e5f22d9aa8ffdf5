//! `towline addon`

mod change;
mod flags;
mod inspect;
mod note;
mod source;

use std::path::PathBuf;

use towline_addon::{ApplyEvent, ApplyOptions};
use towline_api::link::addon::ProtectedKind;
use towline_api::{AddonName, Namespace};
use towline_runtime::Failure;

use self::change::DeleteOptions;
use self::flags::{ClusterArgs, PolicyArgs, WaitArgs};
pub(crate) use self::note::print_note;
use self::source::SourceArgs;
use crate::executor;

/// Apply sets of objects, and prune only what is provably theirs; it needs no hub
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline addon diff web -f k8s/\n  towline addon apply web -f k8s/ --wait\n  towline addon list"
)]
pub(crate) enum Command {
    /// Print an addon's objects; it needs no cluster
    #[command(
        after_help = "Examples:\n  towline addon render web -f k8s/ --set replicas=3\n  towline addon render web -f chart/ --values prod.yaml -o json"
    )]
    Render {
        name: AddonName,
        #[command(flatten)]
        source: SourceArgs,
        /// What templates and charts are told [default: default]
        #[arg(short, long)]
        namespace: Option<Namespace>,
        /// The form of the output
        #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
        output: String,
    },
    /// Show what an apply would create, change and delete; exit 1 if there is anything
    #[command(after_help = "Example:\n  towline addon diff web -f k8s/")]
    Diff {
        name: AddonName,
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Create and update an addon's objects, and then delete those that it has dropped
    #[command(
        after_help = "Examples:\n  towline addon apply web -f k8s/ -n shop --wait\n  towline addon apply web -f chart/ --set image.tag=1.10 --patch prod.yaml"
    )]
    Apply {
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
    /// Show whether each object is as it was applied, and ready
    #[command(after_help = "Example:\n  towline addon status web")]
    Status {
        name: AddonName,
        /// A file of ReadinessRules, or a folder of them; may be repeated
        #[arg(long, value_name = "PATH")]
        rules: Vec<PathBuf>,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// List an addon's last revisions
    #[command(after_help = "Example:\n  towline addon history web")]
    History {
        name: AddonName,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Apply an earlier revision again, as a new one
    #[command(
        after_help = "Examples:\n  towline addon rollback web --wait\n  towline addon rollback web 3"
    )]
    Rollback {
        name: AddonName,
        /// [default: the last one before the latest that was applied whole]
        revision: Option<u32>,
        #[command(flatten)]
        policy: PolicyArgs,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Delete an addon's objects, by the rules of a prune
    #[command(
        after_help = "Examples:\n  towline addon delete web --dry-run\n  towline addon delete web --also-delete namespaces,claims"
    )]
    Delete {
        name: AddonName,
        /// Kinds that are otherwise kept: namespaces, crds, claims
        #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
        also_delete: Vec<ProtectedKind>,
        /// Run none of a chart's hooks
        #[arg(long)]
        no_hooks: bool,
        /// Delete it even if it comes from a hub
        #[arg(long)]
        adopt: bool,
        /// Say what would be deleted, and delete nothing
        #[arg(long)]
        dry_run: bool,
        /// Succeed if there is no such addon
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
                let release = rendering.for_cluster(&addon, &print_note).await?;
                change::diff(&addon, &release, &policy.into(), &cluster).await
            }
            Command::Apply { dry_run: true, .. } => {
                Err(Failure::input("for a dry run, use: towline addon diff"))
            }
            Command::Apply { name, source, policy, wait, cluster, dry_run: false } => {
                let readiness = wait.goal()?;
                let (addon, rendering) = source.read()?.rendering(name, &cluster).await?;
                let start = async |rules: &ApplyOptions, report: &dyn Fn(ApplyEvent)| {
                    addon.render_and_apply(&rendering, rules, report).await
                };
                change::apply(&addon, start, policy.into(), readiness, &cluster).await
            }
            Command::Rollback { name, revision, policy, wait, cluster } => {
                let readiness = wait.goal()?;
                let addon = cluster.existing(name).await?;
                let release = addon.rollback_release(revision, &print_note).await?;
                let start = async |rules: &ApplyOptions, report: &dyn Fn(ApplyEvent)| {
                    let applied = addon.apply(&release, rules, report).await?;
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
                let rules = ApplyOptions { also_delete, no_hooks, adopt, ..Default::default() };
                change::delete(
                    &cluster.existing(name).await?,
                    &rules,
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
