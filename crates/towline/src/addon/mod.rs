//! `towline addon`

mod change;
mod look;
mod source;

use std::path::PathBuf;
use std::sync::Arc;

use towline_addon::{Addon, INVENTORY_NAMESPACE, Note, Rules};
use towline_api::addon::Guarded;
use towline_api::{AddonName, Namespace, Period};
use towline_runtime::Failure;

pub(crate) use self::change::aside;
use self::change::{Limits, Waiting};
use self::source::SourceArgs;
use crate::connection::Connection;
use crate::output::Format;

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
        limits: Limits,
        #[command(flatten)]
        place: Place,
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
        limits: Limits,
        #[command(flatten)]
        waiting: Waiting,
        #[arg(long, hide = true)]
        dry_run: bool,
        #[command(flatten)]
        place: Place,
    },
    /// List the cluster's addons
    #[command(after_help = "Example:\n  towline addon list -o json")]
    List {
        #[command(flatten)]
        place: Place,
    },
    /// Show whether each object is as it was applied, and ready
    #[command(after_help = "Example:\n  towline addon status web")]
    Status {
        name: AddonName,
        /// A file of ReadinessRules, or a folder of them; may be repeated
        #[arg(long, value_name = "PATH")]
        rules: Vec<PathBuf>,
        #[command(flatten)]
        place: Place,
    },
    /// List an addon's last revisions
    #[command(after_help = "Example:\n  towline addon history web")]
    History {
        name: AddonName,
        #[command(flatten)]
        place: Place,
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
        limits: Limits,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        place: Place,
    },
    /// Delete an addon's objects, by the rules of a prune
    #[command(
        after_help = "Examples:\n  towline addon delete web --dry-run\n  towline addon delete web --also-delete namespaces,claims"
    )]
    Delete {
        name: AddonName,
        /// Kinds that are otherwise kept: namespaces, crds, claims
        #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
        also_delete: Vec<Guarded>,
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
        place: Place,
    },
    #[command(hide = true, after_help = "Example: none, since only a hub runs this")]
    RenderForHub,
}

/// What every command that talks to a cluster takes.
#[derive(clap::Args)]
pub(crate) struct Place {
    /// For objects that name none [default: the addon's last, or else the context's]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Where inventories are kept; tenants must not be able to write Secrets there
    #[arg(long, env = "TOWLINE_INVENTORY_NAMESPACE", value_name = "NAMESPACE", default_value = INVENTORY_NAMESPACE)]
    inventory_namespace: Namespace,
    /// For the change, again for --wait, and again for the hooks and the prune after that
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

impl Place {
    async fn addon(&self, name: AddonName) -> Result<Addon, Failure> {
        if self.timeout.duration().is_zero() {
            return Err(Failure::input("--timeout must be over 0"));
        }
        let client = Arc::new(self.connection.client().await?);
        Ok(Addon { client, name, home: self.inventory_namespace.clone(), timeout: self.timeout })
    }

    /// For a command that has no use for `-n`.
    async fn existing(&self, name: AddonName) -> Result<Addon, Failure> {
        let addon = self.addon(name).await?;
        if let Some(given) = &self.namespace {
            addon.check_is_in(given, &aside).await?;
        }
        Ok(addon)
    }
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    let work = async {
        match command {
            Command::Render { name, source, namespace, output } => {
                source::render(name, source, namespace, output == "json")
            }
            Command::Diff { name, source, limits, place } => {
                let (addon, rendering) = source.read()?.rendering(name, &place).await?;
                let release = rendering.for_cluster(&addon, &aside).await?;
                change::diff(&addon, &release, &limits.into(), &place).await
            }
            Command::Apply { dry_run: true, .. } => {
                Err(Failure::input("for a dry run, use: towline addon diff"))
            }
            Command::Apply { name, source, limits, waiting, place, dry_run: false } => {
                let readiness = waiting.rules()?;
                let (addon, rendering) = source.read()?.rendering(name, &place).await?;
                let start = async |rules: &Rules, tell: &dyn Fn(Note)| {
                    addon.render_and_apply(&rendering, rules, tell).await
                };
                change::apply(&addon, start, limits.into(), readiness, &place).await
            }
            Command::Rollback { name, revision, limits, waiting, place } => {
                let (readiness, addon) = (waiting.rules()?, place.existing(name).await?);
                let release = addon.earlier(revision, &aside).await?;
                let start = async |rules: &Rules, tell: &dyn Fn(Note)| {
                    let applied = addon.apply(&release, rules, tell).await?;
                    Ok((release, applied))
                };
                change::apply(&addon, start, limits.into(), readiness, &place).await
            }
            Command::Delete {
                name,
                also_delete,
                no_hooks,
                adopt,
                dry_run,
                ignore_not_found,
                place,
            } => {
                let rules = Rules { also_delete, no_hooks, adopt, ..Default::default() };
                change::delete(
                    &place.existing(name).await?,
                    &rules,
                    (dry_run, ignore_not_found),
                    &place,
                )
                .await
            }
            Command::List { place } => look::list(&place).await,
            Command::Status { name, rules, place } => {
                look::status(&place.existing(name).await?, &rules, &place).await
            }
            Command::History { name, place } => {
                look::history(&place.existing(name).await?, &place).await
            }
            Command::RenderForHub => towline_hub::render_for_hub(),
        }
    };
    crate::on_one_thread(work)
}
