//! The hub's state for syncing one agent's addons.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;
use towline_addon::SecretTexts;
use towline_api::link::addon::{AddonState, AddonStatus, ContentVersion, SyncPolicy};
use towline_api::{AddonName, Fingerprint};

use super::AddonController;
use super::values_from::{ClusterValues, ReadError};
use crate::fleet::Cluster;

/// How long the hub waits before it retries after a failure.
pub(super) const RETRY: Duration = Duration::from_secs(5);

/// A chart is rendered again after this time while its cluster applies an earlier revision.
pub(super) const BUSY_RETRY: Duration = Duration::from_millis(250);

/// The instructions that an agent was last sent for one addon.
#[derive(Clone, Default, PartialEq)]
pub(super) struct SentState {
    pub(super) sync_policy: Option<SyncPolicy>,
    /// Whether the agent was told to give up the addon, since it is deleted or does not select the cluster.
    pub(super) is_unselected: bool,
    /// Whether the Addon was among the rollouts.
    pub(super) is_known_addon: bool,
}

/// The last reading of one addon's values.
pub(super) struct Reading {
    pub(super) revision: Option<Fingerprint>,
    pub(super) next: Instant,
    pub(super) values: Result<ClusterValues, ReadError>,
}

pub(super) struct AgentSession<'a> {
    pub(super) controller: &'a AddonController,
    pub(super) cluster: &'a Cluster,
    pub(super) last_sent: HashMap<AddonName, SentState>,
    /// The versions that were sent and that the agent has yet to report, each with the time of sending.
    pub(super) sent: HashMap<AddonName, (ContentVersion, Instant)>,
    /// The failures that the hub reports itself, since the addon never reached the agent.
    pub(super) render_failures: BTreeMap<AddonName, AddonStatus>,
    /// The charts that could not be rendered, each with the time of its next try.
    pub(super) retries: HashMap<AddonName, Instant>,
    /// What each addon's `valuesFrom` has given in this cluster.
    pub(super) readings: HashMap<AddonName, Reading>,
    /// Each addon's last revision, and the secret values that the addon has had during this session.
    pub(super) secrets: HashMap<AddonName, (Option<Fingerprint>, SecretTexts)>,
    /// The failed version of each addon for which `secrets` also has the values that come from its secrets.
    pub(super) derived: HashMap<AddonName, ContentVersion>,
    /// The reports that this session last stored, and when it stored them.
    pub(super) written: Option<(Vec<AddonStatus>, Instant)>,
}

impl<'a> AgentSession<'a> {
    pub(super) fn new(controller: &'a AddonController, cluster: &'a Cluster) -> Self {
        Self {
            controller,
            cluster,
            last_sent: HashMap::new(),
            sent: HashMap::new(),
            render_failures: BTreeMap::new(),
            retries: HashMap::new(),
            readings: HashMap::new(),
            secrets: HashMap::new(),
            derived: HashMap::new(),
            written: None,
        }
    }

    pub(super) fn without_secrets(&self, addon: &AddonName, message: &str) -> String {
        self.secrets
            .get(addon)
            .map_or_else(|| message.to_owned(), |(_, secrets)| secrets.hide_in(message))
    }
}

pub(super) fn failure_report(
    addon: &AddonName,
    version: ContentVersion,
    message: String,
) -> AddonStatus {
    AddonStatus {
        addon: addon.clone(),
        version,
        sync_policy: None,
        state: AddonState::Failed,
        message,
        drifted: Vec::new(),
        times: None,
    }
    .truncated()
}
