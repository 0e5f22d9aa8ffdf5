//! The flags that several subcommands of `towline addon` share.

use std::path::PathBuf;
use std::sync::Arc;

use towline_addon::{Addon, ApplyOptions, INVENTORY_NAMESPACE};
use towline_api::link::addon::ProtectedKind;
use towline_api::{AddonName, Namespace, Period};
use towline_ready::WaitCriteria;
use towline_runtime::Failure;

use super::note::print_note;
use crate::connection::Connection;
use crate::output::Format;

/// What every command that talks to a cluster takes.
#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// For objects that name none [default: the addon's last, or else the context's]
    #[arg(short, long)]
    pub(super) namespace: Option<Namespace>,
    /// Where inventories are kept; tenants must not be able to write Secrets there
    #[arg(long, env = "TOWLINE_INVENTORY_NAMESPACE", value_name = "NAMESPACE", default_value = INVENTORY_NAMESPACE)]
    pub(super) inventory_namespace: Namespace,
    /// For the change, again for --wait, and again for the hooks and the prune after that
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub(super) timeout: Period,
    #[command(flatten)]
    pub(super) connection: Connection,
    #[command(flatten)]
    pub(super) format: Format,
}

impl ClusterArgs {
    pub(super) async fn addon(&self, name: AddonName) -> Result<Addon, Failure> {
        if self.timeout.duration().is_zero() {
            return Err(Failure::input("--timeout must be over 0"));
        }
        let client = Arc::new(self.connection.client().await?);
        Ok(Addon {
            client,
            name,
            inventory_namespace: self.inventory_namespace.clone(),
            timeout: self.timeout,
        })
    }

    /// For a command that has no use for `-n`.
    pub(super) async fn existing(&self, name: AddonName) -> Result<Addon, Failure> {
        let addon = self.addon(name).await?;
        if let Some(given) = &self.namespace {
            addon.check_namespace(given, &print_note).await?;
        }
        Ok(addon)
    }
}

#[derive(clap::Args)]
pub(crate) struct PolicyArgs {
    /// Take over objects that exist, and are not this addon's
    #[arg(long)]
    adopt: bool,
    /// Delete and create again an object whose immutable fields change
    #[arg(long)]
    recreate: bool,
    /// Kinds that are otherwise kept: namespaces, crds, claims
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    also_delete: Vec<ProtectedKind>,
    /// Let a new -n delete what the addon has in its old namespace
    #[arg(long = "move")]
    may_move: bool,
    /// Keep what the addon has dropped, for a later apply to delete
    #[arg(long)]
    no_prune: bool,
    /// Apply nothing if more objects than this would be pruned
    #[arg(long, value_name = "N")]
    max_deletions: Option<usize>,
    /// Run none of a chart's hooks
    #[arg(long)]
    no_hooks: bool,
}

impl From<PolicyArgs> for ApplyOptions {
    fn from(
        PolicyArgs { adopt, recreate, also_delete, may_move, no_prune, max_deletions, no_hooks }: PolicyArgs,
    ) -> Self {
        Self {
            adopt,
            recreate,
            also_delete,
            may_move,
            no_prune,
            max_deletions,
            no_hooks,
            ..Self::default()
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct WaitArgs {
    /// Wait until its objects are ready, before its post- hooks and its prune
    #[arg(long)]
    wait: bool,
    /// Also fail on a crash loop or an image that cannot be pulled
    #[arg(long, requires = "wait")]
    fail_fast: bool,
    /// A file of ReadinessRules, or a folder of them; may be repeated
    #[arg(long, value_name = "PATH", requires = "wait")]
    rules: Vec<PathBuf>,
}

impl WaitArgs {
    pub(super) fn goal(&self) -> Result<Option<WaitCriteria>, Failure> {
        let rules = towline_ready::ReadinessRules::read(&self.rules)?;
        Ok(self.wait.then(|| WaitCriteria {
            fail_fast: self.fail_fast,
            rules,
            ..WaitCriteria::default()
        }))
    }
}
