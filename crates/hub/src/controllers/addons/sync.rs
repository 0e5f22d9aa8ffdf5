//! Computing an agent's desired state, and sending the parts that the agent lacks.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout};
use towline_addon::Release;
use towline_api::link::addon::{
    AddonState, AddonStatus, ClusterFacts, ContentVersion, DeletionPolicy, DesiredAddon,
    MAX_DESIRED_STATE_BYTES, RenderedAddon, StatusReport, SyncPolicy,
};
use towline_api::objects::Addon;
use towline_api::{AddonName, Status};
use towline_runtime::FailureKind;
use towline_store::StoredAddonSource;
use towline_tunnel::{StreamSender, message};

use super::masked::{RenderInputs, masked};
use super::render::{matching_overrides, relevant_facts, render_input};
use super::session::{AgentSession, BUSY_RETRY, RETRY, SentState, failure_report};
use super::values_from::ReadError;
use super::{AddonRollout, RolloutState};
use crate::database::store_call;
use crate::limits;

/// How long until a failed chart is rendered again. The chart may have looked for something that exists by
/// then.
const CHART_RETRY: Duration = Duration::from_secs(30);

impl AgentSession<'_> {
    /// Returns the rendered addon to send, if the cluster may have it and the agent lacks it.
    async fn content(
        &mut self,
        rollouts: &RolloutState,
        name: &AddonName,
        rollout: &AddonRollout,
        facts: &ClusterFacts,
        reported: Option<&AddonStatus>,
    ) -> Result<Option<RenderedAddon>, Status> {
        let decrypted = self.controller.decrypt_addon(name, rollout.revision).await?;
        // The rollout state may be behind the store.
        let (Some(addon), Some(revision)) = (
            decrypted.filter(|decrypted| decrypted.source.revision == rollout.revision),
            rollout.revision,
        ) else {
            return Ok(None);
        };
        // A cluster that must wait still reports on its earlier revision, whose secrets are mostly the same.
        self.refresh_values(name, &addon).await;
        if rollout.clusters.get(&self.cluster.record.id) != Some(&true) {
            return Ok(None);
        }
        let cluster_values = match self.readings.get(name).map(|reading| &reading.values) {
            Some(Err(ReadError::Unanswered(_)))
                if reported.is_some_and(|report| report.version.revision == revision) =>
            {
                return Ok(None);
            }
            Some(Err(error)) => {
                let version = ContentVersion { revision, input: revision };
                self.render_failures
                    .insert(name.clone(), failure_report(name, version, error.to_string()));
                return Ok(None);
            }
            Some(Ok(values)) => Some(values),
            None => None,
        };
        let cluster = &self.cluster.record.name;
        let labels = rollouts.labels.get(&self.cluster.record.id).cloned().unwrap_or_default();
        let overrides = matching_overrides(&addon, cluster, &labels);
        let facts = relevant_facts(&addon, cluster, labels, facts);
        let mut made_from = vec![json!(revision), json!(overrides), json!(facts)];
        made_from.extend(cluster_values.map(|values| json!(values.merged(None))));
        let input = self.controller.cipher.fingerprint(json!(made_from).to_string().as_bytes());
        let version = ContentVersion { revision, input };
        let inputs = || {
            let one = |addon: &Addon, mask_key| {
                let mut input = render_input(name, addon, &overrides, facts.clone());
                cluster_values.iter().for_each(|values| values.merge_into(&mut input, mask_key));
                input
            };
            let key = towline_pki::random();
            RenderInputs {
                real: one(&addon, None),
                masked: addon.has_secrets().then(|| one(&masked(&addon, &key), Some(&key))),
            }
        };
        let has_failed = reported
            .is_some_and(|report| report.version == version && report.state == AddonState::Failed);
        if has_failed && addon.has_secrets() && self.derived.get(name) != Some(&version) {
            let inputs = inputs();
            if self.note_derived_secrets(name, inputs, version).await {
                self.derived.insert(name.clone(), version);
            } else {
                let message =
                    "it has failed, and the hub is checking the cause for secrets".to_owned();
                self.render_failures.insert(name.clone(), failure_report(name, version, message));
                self.retries.insert(name.clone(), Instant::now() + RETRY);
                return Ok(None);
            }
            self.render_failures.remove(name);
            return Ok(None);
        }
        let is_due = self.retries.get(name).is_some_and(|due| *due <= Instant::now());
        if self.render_failures.get(name).is_some_and(|failure| failure.version == version)
            && !is_due
        {
            return Ok(None);
        }
        self.render_failures.remove(name);
        self.retries.remove(name);
        let sent = self.sent.get(name).copied();
        if sent.is_some_and(|(sent, at)| sent == version && at.elapsed() < RETRY) {
            return Ok(None);
        }
        if reported.is_some_and(|report| report.version == version)
            && sent.is_none_or(|(sent, _)| sent == version)
        {
            self.sent.remove(name);
            return Ok(None);
        }
        let RenderInputs { real, masked } = inputs();
        match self.controller.render_for(cluster, real, revision, true).await {
            Ok(Some(Release { manifests, namespace, chart, .. })) => {
                self.sent.insert(name.clone(), (version, Instant::now()));
                let objects = manifests.into_iter().map(|manifest| manifest.value).collect();
                return Ok(Some(RenderedAddon { version, namespace, objects, chart }));
            }
            Ok(None) => drop(self.retries.insert(name.clone(), Instant::now() + BUSY_RETRY)),
            Err(failure) => {
                if addon.has_chart() || failure.kind != FailureKind::Input {
                    self.retries.insert(name.clone(), Instant::now() + CHART_RETRY);
                }
                let failure = self.explain_failure(failure, masked, revision).await;
                let message = self.without_secrets(name, &failure.message);
                self.render_failures.insert(name.clone(), failure_report(name, version, message));
            }
        }
        Ok(None)
    }

    pub(super) async fn sync(
        &mut self,
        rollouts: &RolloutState,
        status_report: &StatusReport,
        sender: &mut StreamSender,
    ) -> Result<(), Status> {
        let id = self.cluster.record.id;
        let mut desired = Vec::new();
        let _permit = self.controller.send_permits.acquire().await;
        let reported =
            |name: &AddonName| status_report.addons.iter().find(|report| report.addon == *name);
        let is_selected = |name: &AddonName| {
            rollouts.addons.get(name).is_some_and(|rollout| rollout.clusters.contains_key(&id))
        };
        self.render_failures.retain(|name, _| is_selected(name));
        self.derived.retain(|name, _| is_selected(name));
        self.readings.retain(|name, _| is_selected(name));
        self.secrets.retain(|name, _| is_selected(name) || reported(name).is_some());
        self.retries.retain(|name, _| {
            rollouts
                .addons
                .get(name)
                .is_some_and(|rollout| rollout.clusters.get(&id) == Some(&true))
        });
        self.last_sent.retain(|name, _| reported(name).is_some());
        // An object may be on its way to one of these, and must not be deleted before that addon arrives.
        let adopters = Vec::from_iter(rollouts.addons.iter().filter_map(|(name, rollout)| {
            let has_arrived = reported(name)
                .is_some_and(|report| Some(report.version.revision) == rollout.revision);
            (rollout.sync_policy.adopt && is_selected(name) && !has_arrived).then_some(name)
        }));
        let awaits_adopter = |name: &AddonName| adopters.iter().any(|adopter| *adopter != name);
        let must_stay = |name: &AddonName, policy: &SyncPolicy| {
            policy.when_unselected == DeletionPolicy::Delete && awaits_adopter(name)
        };
        let mut add = |last_sent: &mut HashMap<AddonName, SentState>,
                       name: &AddonName,
                       now: SentState,
                       content: Option<RenderedAddon>| {
            if content.is_some() || reported(name).is_some() && last_sent.get(name) != Some(&now) {
                desired.push(DesiredAddon {
                    addon: name.clone(),
                    sync_policy: now.sync_policy.clone(),
                    content,
                    is_unselected: now.is_unselected,
                });
                last_sent.insert(name.clone(), now);
            }
        };
        for (name, rollout) in &rollouts.addons {
            let is_open = rollout.clusters.get(&id);
            let content = if is_open.is_some() {
                self.content(rollouts, name, rollout, &status_report.facts, reported(name)).await?
            } else {
                None
            };
            add(
                &mut self.last_sent,
                name,
                SentState {
                    sync_policy: Some(SyncPolicy {
                        defers_pruning: awaits_adopter(name),
                        ..rollout.sync_policy.clone()
                    }),
                    is_unselected: is_open.is_none()
                        && !rollout.sync_policy.suspend
                        && !must_stay(name, &rollout.sync_policy),
                    is_known_addon: true,
                },
                content,
            );
        }
        for name in status_report
            .addons
            .iter()
            .map(|report| &report.addon)
            .filter(|name| !rollouts.addons.contains_key(name))
        {
            // A missing Addon was not necessarily deleted: this hub may have been restored, or be too old to
            // read the Addon.
            if self.last_sent.get(name).is_none_or(|last_sent| last_sent.is_known_addon) {
                match store_call(self.controller.parts.store.addon_source(name)).await? {
                    StoredAddonSource::Deleted(Some(sync_policy))
                        if must_stay(name, &sync_policy) => {}
                    StoredAddonSource::Deleted(sync_policy) => add(
                        &mut self.last_sent,
                        name,
                        SentState { sync_policy, is_unselected: true, is_known_addon: false },
                        None,
                    ),
                    StoredAddonSource::Unknown => {
                        drop(self.last_sent.insert(name.clone(), SentState::default()))
                    }
                    StoredAddonSource::Sealed(_) => {}
                }
            }
        }
        // All addons go in one message if they fit, so that the agent sees an object move from one addon to
        // another.
        let encode =
            |desired: &[DesiredAddon]| message::encode_up_to(&desired, MAX_DESIRED_STATE_BYTES);
        let messages = encode(&desired)
            .map(|all| vec![all])
            .or_else(|_| desired.chunks(1).map(encode).collect())
            .map_err(Status::bad_gateway)?;
        for bytes in messages.into_iter().filter(|_| !desired.is_empty()) {
            timeout(limits::ADDON_SEND_TIME, sender.send(bytes, false))
                .await
                .map_err(Status::bad_gateway)?
                .map_err(Status::bad_gateway)?;
        }
        Ok(())
    }
}
