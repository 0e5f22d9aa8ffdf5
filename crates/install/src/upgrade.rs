//! Upgrades a fleet's agents in waves, each through its own tunnel.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::iter;
use serde::Serialize;
use serde_json::json;
use towline_api::{ClusterName, Image, Labels, Period, v1};
use towline_client::{Client, KubeconfigRequest};
use towline_kube::ConfigSource;
use towline_runtime::Failure;

use crate::agent::{self, belongs_to_hub};
use crate::installation::{Installation, Target};
use crate::options::{AgentOptions, OptionChanges};
use crate::part::Part;
use crate::{manifests, permissions};

/// How many clusters of one wave are upgraded at a time.
const MAX_CONCURRENT_UPGRADES: usize = 25;
const TOKEN_TTL: Period = Period::from_secs(86_400);

/// The image to which agents are upgraded.
pub enum TargetImage {
    /// Every agent gets this image.
    Image(Image),
    /// Each agent keeps its image's repository, and gets this tag.
    Tag(String),
}

/// An upgrade of the agents of some or all of a hub's clusters.
pub struct FleetUpgrade {
    /// The image that the agents should run.
    pub release: TargetImage,
    /// The clusters to upgrade, in order. If this is empty, all that match `labels` are upgraded, by name.
    pub clusters: Vec<ClusterName>,
    /// The labels that a cluster must have to be upgraded.
    pub labels: Labels,
    /// How many clusters each wave has. The last size repeats.
    pub waves: Vec<usize>,
    /// The time limit for each cluster's rollout.
    pub timeout: Period,
}

/// What happened to one cluster's agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum UpgradeOutcome {
    /// The agent runs the new image.
    Upgraded,
    /// The agent already had the image.
    Unchanged,
    /// The hub cannot upgrade the agent, which is disconnected, limited, or not from `towline install`.
    Skipped,
    /// The upgrade failed, so no later wave starts.
    Failed,
    /// The cluster was not tried, because an earlier wave failed.
    Untouched,
}

/// The result of upgrading one cluster.
#[derive(Serialize)]
pub struct ClusterUpgrade {
    /// The cluster's name.
    pub cluster: ClusterName,
    /// The cluster's wave, counted from 1. `None` if the cluster was skipped or untouched.
    pub wave: Option<usize>,
    /// What happened to the agent.
    pub result: UpgradeOutcome,
    /// The explanation of `result`, for users.
    pub reason: String,
}

/// Says why the hub cannot upgrade a cluster's agent.
#[derive(Debug, thiserror::Error)]
enum SkipReason {
    #[error("it has no agent just now")]
    Disconnected,
    #[error(
        "its agent is limited, so only the cluster's owner can upgrade it, with towline install agent"
    )]
    Limited,
    #[error("its agent is not from towline install; upgrade it as it was put there")]
    NotFromInstall,
}

/// Finds the cluster's agent for this hub.
async fn locate(
    target: &Target,
    hub: &v1::HubInfo,
    name: &ClusterName,
) -> Result<Result<Installation, SkipReason>, Failure> {
    let namespace = Part::Agent.default_namespace();
    let needs = permissions::required_to_apply(
        &manifests::agent::build(&namespace, &AgentOptions::default(), None),
        &namespace,
    );
    match permissions::missing(&target.client, permissions::Subject::Caller, needs).await {
        Ok(Some(_)) => return Ok(Err(SkipReason::Limited)),
        Err(error) if error.is_status(http::StatusCode::FORBIDDEN) => {
            return Ok(Err(SkipReason::Limited));
        }
        other => drop(other?),
    }
    for installation in target.all(Part::Agent).await? {
        let is_match = installation
            .enrolment()
            .await?
            .is_some_and(|enrolment| enrolment.cluster == *name && belongs_to_hub(&enrolment, hub));
        if is_match && !installation.addon().history(&drop).await?.is_empty() {
            return Ok(Ok(installation));
        }
    }
    Ok(Err(SkipReason::NotFromInstall))
}

impl FleetUpgrade {
    async fn upgrade_cluster(
        &self,
        hub: &Client,
        info: &v1::HubInfo,
        source: ConfigSource,
        name: &ClusterName,
    ) -> Result<(UpgradeOutcome, String), Failure> {
        if !hub.cluster(name).await?.is_some_and(|cluster| cluster.connected) {
            return Ok((UpgradeOutcome::Skipped, SkipReason::Disconnected.to_string()));
        }
        let target = Target {
            client: Arc::new(towline_kube::Client::as_kubeconfig_user(source).await?),
            namespace: None,
            timeout: self.timeout,
        };
        let installation = match locate(&target, info, name).await? {
            Ok(installation) => installation,
            Err(reason) => return Ok((UpgradeOutcome::Skipped, reason.to_string())),
        };
        let before = installation.workload().await?.unwrap_or_default();
        let current_image: Image =
            before.image().unwrap_or_default().parse().map_err(Failure::failed)?;
        let image = match &self.release {
            TargetImage::Image(image) => image.clone(),
            TargetImage::Tag(tag) => current_image.with_tag(tag).map_err(Failure::input)?,
        };
        let changes = OptionChanges {
            set: [("image".to_owned(), json!(image))].into_iter().collect(),
            unset: Vec::new(),
        };
        agent::AgentInstaller { changes, ..agent::AgentInstaller::default() }
            .install_at(&installation, Some(hub), &drop)
            .await?;
        Ok(if image == current_image {
            (UpgradeOutcome::Unchanged, format!("it has {image}"))
        } else {
            (UpgradeOutcome::Upgraded, format!("from {current_image} to {image}"))
        })
    }

    async fn selected_clusters(&self, hub: &Client) -> Result<Vec<ClusterName>, Failure> {
        let all = hub.clusters().await?;
        if let Some(unknown) =
            self.clusters.iter().find(|name| !all.iter().any(|cluster| cluster.name == **name))
        {
            return Err(Failure::input(format!(
                "there is no cluster \"{unknown}\"; see: towline cluster list"
            )));
        }
        let position = |name: &ClusterName| self.clusters.iter().position(|named| named == name);
        let is_chosen = |cluster: &v1::Cluster| {
            (self.clusters.is_empty() || position(&cluster.name).is_some())
                && self.labels.iter().all(|(key, value)| cluster.labels.get(key) == Some(value))
        };
        let mut names: Vec<_> =
            all.into_iter().filter(is_chosen).map(|cluster| cluster.name).collect();
        names.sort_by_key(position);
        if names.is_empty() {
            Err(Failure::failed("no cluster matches; see: towline cluster list"))
        } else {
            Ok(names)
        }
    }

    /// Upgrades the clusters wave by wave, and stops after a wave with a failure. `report` is called with
    /// each cluster as it finishes.
    pub fn run<'a>(
        &'a self,
        hub: &'a Client,
        report: &'a dyn Fn(&ClusterUpgrade),
    ) -> LocalBoxFuture<'a, Result<Vec<ClusterUpgrade>, Failure>> {
        Box::pin(async move {
            if let TargetImage::Tag(tag) = &self.release {
                let whole = |_| {
                    Failure::input(
                        "--tag takes only what follows the colon; a whole name goes in --image",
                    )
                };
                Image::of_this_release().with_tag(tag).map_err(whole)?;
            }
            let info = hub.hub().await?;
            let mut remaining = VecDeque::from(self.selected_clusters(hub).await?);
            let ttl = hub
                .whoami()
                .await?
                .role
                .filter(|role| *role == v1::Role::Administrator)
                .map(|_| Some(TOKEN_TTL));
            let issued = hub
                .kubeconfig(KubeconfigRequest {
                    on_wait: |_| {},
                    clusters: Vec::new(),
                    groups: Vec::new(),
                    ttl,
                    plugin: None,
                })
                .await?;
            let kubeconfig = ConfigSource::in_memory(&issued.kubeconfig)?;
            let mut upgrades = Vec::<ClusterUpgrade>::new();
            let mut wave = 1;
            while !remaining.is_empty()
                && upgrades.iter().all(|upgrade| upgrade.result != UpgradeOutcome::Failed)
            {
                // A skipped cluster proves nothing about the image, so another takes its place in the wave.
                let size = self.waves.get(wave - 1).or(self.waves.last()).copied().unwrap_or(1);
                let free_slots =
                    size - upgrades.iter().filter(|upgrade| upgrade.wave == Some(wave)).count();
                if free_slots == 0 {
                    wave += 1;
                    continue;
                }
                let upgrade_one = async |cluster: ClusterName| {
                    let done = self
                        .upgrade_cluster(
                            hub,
                            &info,
                            kubeconfig.with_context(cluster.as_str()),
                            &cluster,
                        )
                        .await;
                    let (result, reason) =
                        done.unwrap_or_else(|failure| (UpgradeOutcome::Failed, failure.message));
                    let upgrade = ClusterUpgrade {
                        cluster,
                        wave: (result != UpgradeOutcome::Skipped).then_some(wave),
                        result,
                        reason,
                    };
                    report(&upgrade);
                    upgrade
                };
                let next: Vec<_> = remaining.drain(..free_slots.min(remaining.len())).collect();
                upgrades.extend(
                    iter(next)
                        .map(upgrade_one)
                        .buffered(MAX_CONCURRENT_UPGRADES)
                        .collect::<Vec<_>>()
                        .await,
                );
            }
            let reason = format!("wave {wave} failed");
            upgrades.extend(remaining.into_iter().map(|cluster| ClusterUpgrade {
                cluster,
                wave: None,
                result: UpgradeOutcome::Untouched,
                reason: reason.clone(),
            }));
            if let Some(id) =
                issued.embedded.filter(|_| ttl.is_some()).and_then(|embedded| embedded.id())
            {
                let _ = hub.revoke_token(id).await;
            }
            Ok(upgrades)
        })
    }
}
