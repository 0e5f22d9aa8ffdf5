//! How an addon's objects stand against its latest revision.

use std::sync::Arc;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SyncState {
    Current,
    /// The latest revision has not reached it.
    Behind,
    Drifted,
    Missing,
    /// One of that name is there, but is not the addon's.
    Foreign,
    /// It has left the addon, and is still in the cluster.
    Dropped,
}

#[derive(Debug, Serialize)]
pub struct ObjectStatus {
    #[serde(flatten)]
    pub object: ObjectId,
    pub sync: SyncState,
    pub state: Option<ReadinessState>,
    pub reason: String,
}

impl Addon {
    pub async fn status(
        &self,
        readiness: towline_ready::ReadinessRules,
        emit: EventSink<'_>,
    ) -> Result<(AddonSummary, Vec<ObjectStatus>), Failure> {
        let api = ApiSession::of(self, emit);
        let store = InventoryStore::new(&api, self);
        let (record, latest) = store.read_installed().await?;
        let manifests = store.manifests(&latest).await?;
        let release = Release::new(manifests, latest.revision.namespace.clone(), Trigger::Apply);
        let summary = AddonSummary {
            name: self.name.clone(),
            from_hub: record.head.active_hub_owner().is_some(),
            latest: latest.revision,
        };
        let let_expire = summary.from_hub;
        let ordered =
            record.head.active_hub_owner().map(|order| &order.conduct.readiness_rules[..]);
        let readiness = towline_ready::ReadinessRules::from_list(ordered.unwrap_or_default())?
            .overridden_by(readiness);
        let PreparedApply { desired_objects, plan, live_states, .. } = PreparedApply::of(
            &api,
            self,
            record,
            &release,
            &ApplyOptions {
                audience: Audience::StatusCommand,
                no_hooks: true,
                let_jobs_expire: let_expire,
                ..ApplyOptions::default()
            },
        )
        .await?;

        let targets: Vec<_> = desired_objects
            .iter()
            .filter(|desired| desired.hook.is_none() && live_states[&desired.key].live().is_some())
            .map(|desired| readiness_target(desired, &plan.inventory))
            .collect();
        let goal = WaitCriteria { keep_waiting: true, rules: readiness, ..WaitCriteria::default() };
        let wanted = WaitSpec {
            targets,
            criteria: goal,
            absences: Vec::new(),
            stable_for: None,
            timeout: Period::from_secs(0),
        };
        let findings = match wanted.targets.is_empty() {
            true => Vec::new(),
            false => {
                towline_ready::wait(Arc::clone(&self.client), &wanted, drop).await?.progress.objects
            }
        };
        let findings: std::collections::HashMap<_, _> = findings
            .iter()
            .map(|finding| ((&finding.kind, &finding.namespace, &finding.name), finding))
            .collect();

        let mut all = Vec::new();
        for step in plan.steps {
            let Some(change) = step.change(Audience::StatusCommand) else { continue };
            let object = &change.object;
            let finding =
                findings.get(&(&change.object.kind, &change.object.namespace, &change.object.name));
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
                .or(finding.map(|finding| finding.reason.clone()))
                .unwrap_or_default();
            all.push(ObjectStatus {
                sync,
                state: finding.and_then(|finding| finding.state),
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
    }
}
