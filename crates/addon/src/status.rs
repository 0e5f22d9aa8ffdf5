//! Comparing an addon's live objects with its latest revision.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use towline_api::Period;
use towline_ready::{ReadinessState, WaitCriteria, WaitSpec};
use towline_runtime::Failure;

use crate::addon::Addon;
use crate::api::ApiSession;
use crate::apply::outcome::readiness_target;
use crate::change::{Action, EventSink};
use crate::hint::Audience;
use crate::inventory::listing::AddonSummary;
use crate::inventory::store::InventoryStore;
use crate::manifest::ObjectId;
use crate::plan::options::ApplyOptions;
use crate::plan::prune::PruneDecision;
use crate::prepare::PreparedApply;
use crate::release::{Release, Trigger};

/// How a live object compares with the addon's latest revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncState {
    /// The object is as the latest revision declares it.
    Current,
    /// The latest revision has not been applied to the object.
    Behind,
    /// Someone has changed a field that the addon sets.
    Drifted,
    /// The object does not exist, or cannot be read.
    Missing,
    /// An object of that name exists, but does not belong to the addon.
    Foreign,
    /// The object has left the addon, and is still in the cluster.
    Dropped,
}

/// The sync state and the readiness of one of an addon's objects.
#[derive(Debug, Serialize)]
pub struct ObjectStatus {
    /// The object's identity.
    #[serde(flatten)]
    pub object: ObjectId,
    /// How the object compares with the latest revision.
    pub sync: SyncState,
    /// The object's readiness, or `None` if it is missing or dropped.
    pub state: Option<ReadinessState>,
    /// The explanation of the sync state or, failing that, of the readiness. It may be empty.
    pub reason: String,
}

impl Addon {
    /// Returns the latest revision and each object's status, without writing or waiting.
    /// The rules in `readiness` override those of the hub's Addon. Fails if the addon does not exist.
    pub fn status<'a>(
        &'a self,
        readiness: towline_ready::ReadinessRules,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<(AddonSummary, Vec<ObjectStatus>), Failure>> {
        Box::pin(async move {
            let api = ApiSession::of(self, emit);
            let store = InventoryStore::new(&api, self);
            let (record, latest) = store.read_installed().await?;
            let manifests = store.manifests(&latest).await?;
            let release =
                Release::new(manifests, latest.revision.namespace.clone(), Trigger::Apply);
            let summary = AddonSummary {
                name: self.name.clone(),
                from_hub: record.head.active_hub_owner().is_some(),
                latest: latest.revision,
            };
            let let_jobs_expire = summary.from_hub;
            let hub_rules =
                record.head.active_hub_owner().map(|owner| &owner.sync_policy.readiness_rules[..]);
            let readiness =
                towline_ready::ReadinessRules::from_list(hub_rules.unwrap_or_default())?
                    .overridden_by(readiness);
            let PreparedApply { desired_objects, plan, live_states, .. } = PreparedApply::of(
                &api,
                self,
                record,
                &release,
                &ApplyOptions {
                    audience: Audience::StatusCommand,
                    no_hooks: true,
                    let_jobs_expire,
                    ..ApplyOptions::default()
                },
            )
            .await?;

            let targets: Vec<_> = desired_objects
                .iter()
                .filter(|desired| {
                    desired.hook.is_none() && live_states[&desired.key].live().is_some()
                })
                .map(|desired| readiness_target(desired, &plan.inventory))
                .collect();
            let criteria =
                WaitCriteria { keep_waiting: true, rules: readiness, ..WaitCriteria::default() };
            let spec = WaitSpec {
                targets,
                criteria,
                absences: Vec::new(),
                stable_for: None,
                timeout: Period::from_secs(0),
            };
            let reports = match spec.targets.is_empty() {
                true => Vec::new(),
                false => {
                    towline_ready::wait(Arc::clone(&self.client), &spec, &mut drop)
                        .await?
                        .progress
                        .objects
                }
            };
            let reports: std::collections::HashMap<_, _> = reports
                .iter()
                .map(|report| ((&report.kind, &report.namespace, &report.name), report))
                .collect();

            let mut all = Vec::new();
            for step in plan.steps {
                let Some(change) = step.change(Audience::StatusCommand) else { continue };
                let object = &change.object;
                let report = reports.get(&(
                    &change.object.kind,
                    &change.object.namespace,
                    &change.object.name,
                ));
                let sync = match change.action {
                    Action::Unchanged => SyncState::Current,
                    _ if live_states[object].live().is_none() => SyncState::Missing,
                    Action::Failed => SyncState::Foreign,
                    Action::Mended => SyncState::Drifted,
                    _ => SyncState::Behind,
                };
                let reason = change
                    .reason
                    .clone()
                    .or(report.map(|report| report.reason.clone()))
                    .unwrap_or_default();
                all.push(ObjectStatus {
                    sync,
                    state: report.and_then(|report| report.state),
                    reason,
                    object: change.object,
                });
            }
            for (object, decision) in plan.decisions {
                let reason = match decision {
                    PruneDecision::Keep(reason) => reason.describe(Audience::StatusCommand),
                    PruneDecision::Unknown(reason) => reason.to_string(),
                    PruneDecision::Delete => "the next apply deletes it".to_owned(),
                    _ => continue,
                };
                all.push(ObjectStatus { object, sync: SyncState::Dropped, state: None, reason });
            }
            Ok((summary, all))
        })
    }
}
