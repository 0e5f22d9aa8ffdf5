//! The flags that several subcommands of `towline addon` share.

use std::path::PathBuf;
use std::sync::Arc;

use towline_addon::{Addon, ApplyOptions, INVENTORY_NAMESPACE};
use towline_api::link::addon::ProtectedKind;
use towline_api::{AddonName, Namespace, Period};
use towline_ready::WaitCriteria;
use towline_runtime::Failure;

use super::event::print_event;
use crate::connection::Connection;
use crate::output::Format;

/// The flags of every subcommand that talks to a cluster.
#[derive(clap::Args)]
pub(crate) struct ClusterArgs {
    /// The namespace for objects that name none; for list, show only the addons in this namespace
    /// [default: the addon's current namespace, or else the context's]
    #[arg(short, long)]
    pub(super) namespace: Option<Namespace>,
    /// The namespace that holds the inventories of addons; tenants must not be able to write Secrets in it
    #[arg(long, env = "TOWLINE_INVENTORY_NAMESPACE", value_name = "NAMESPACE", default_value = INVENTORY_NAMESPACE)]
    pub(super) inventory_namespace: Namespace,
    /// How long the command may take; it applies separately to the change, to --wait, and to the hooks and
    /// the prune after the wait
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

    /// Returns the addon for a command that does not render. There, `-n` is only checked against the
    /// addon's namespace.
    pub(super) async fn existing(&self, name: AddonName) -> Result<Addon, Failure> {
        let addon = self.addon(name).await?;
        if let Some(given) = &self.namespace {
            addon.check_namespace(given, &print_event).await?;
        }
        Ok(addon)
    }
}

#[derive(clap::Args)]
pub(crate) struct PolicyArgs {
    /// Take over existing objects that do not belong to this addon
    #[arg(long)]
    adopt: bool,
    /// Delete and recreate an object if one of its immutable fields changes
    #[arg(long)]
    recreate: bool,
    /// Also delete these kinds, which are otherwise kept: namespaces, crds, claims (PersistentVolumeClaims
    /// and PersistentVolumes)
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    also_delete: Vec<ProtectedKind>,
    /// Allow -n to move the addon to another namespace, which deletes its objects in the old namespace
    #[arg(long = "move")]
    may_move: bool,
    /// Keep the objects that were removed from the addon; a later apply deletes them
    #[arg(long)]
    no_prune: bool,
    /// Apply nothing if more than N objects would be pruned [default: no limit]
    #[arg(long, value_name = "N")]
    max_deletions: Option<usize>,
    /// Do not run the chart's hooks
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
    /// Wait until the addon's objects are ready, and only then run its post- hooks and prune
    #[arg(long)]
    wait: bool,
    /// Also fail as soon as a pod is in a crash loop or cannot pull its image
    #[arg(long, requires = "wait")]
    fail_fast: bool,
    /// A file or a directory of ReadinessRules, which define when a kind of object is ready; may be
    /// repeated
    #[arg(long, value_name = "PATH", requires = "wait")]
    rules: Vec<PathBuf>,
}

impl WaitArgs {
    pub(super) fn criteria(&self) -> Result<Option<WaitCriteria>, Failure> {
        let rules = towline_ready::ReadinessRules::read(&self.rules)?;
        Ok(self.wait.then(|| WaitCriteria {
            fail_fast: self.fail_fast,
            rules,
            ..WaitCriteria::default()
        }))
    }
}
