//! Deleting the objects that have left the addon. Nothing else in towline deletes an addon's object.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde_json::json;
use towline_kube::Resource;

use super::run::{ApplyRun, Errors};
use crate::api::{MAX_CONCURRENT_REQUESTS, Propagation, Verb};
use crate::change::Action;
use crate::error::Error;
use crate::manifest::live::LiveObject;
use crate::manifest::{ObjectId, ownership};
use crate::plan::LiveState;
use crate::plan::desired::DesiredObject;
use crate::plan::prune::{PruneDecision, PrunePlanner};
use crate::plan::stage::{Stage, is_custom_group};
use crate::prepare::lookup::{look_up, look_up_all};

impl<'a> ApplyRun<'a> {
    /// Deletes the object only if it is unchanged since the decision. Returns whether the object is deleted.
    pub(super) async fn delete(
        &self,
        resource: &Resource,
        key: &ObjectId,
        live: &LiveObject,
        propagation: Propagation,
    ) -> Result<bool, Error> {
        let unchanged = Preconditions {
            uid: Some(live.uid.0.clone()),
            resource_version: Some(live.version.clone()),
        };
        let path = resource.path_of(key.namespace.as_deref(), &key.name);
        match self.api.delete(&path, unchanged, Some(propagation)).await? {
            response if response.is_absence() => Ok(true),
            response if matches!(response.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => {
                Ok(false)
            }
            response => Ok(response.check().map(|()| true)?),
        }
    }

    /// Removes towline's label and annotations, if the object is unchanged. Returns whether it was unchanged.
    async fn release(
        &self,
        resource: &Resource,
        key: &ObjectId,
        live: &LiveObject,
    ) -> Result<bool, Error> {
        let annotations =
            json!({ownership::OWNER: null, ownership::NONCE: null, ownership::DIGEST: null});
        let patch = json!({"metadata": {"resourceVersion": live.version, "labels": {ownership::LABEL: null}, "annotations": annotations}});
        match self
            .api
            .metadata()
            .write(Verb::Merge, &resource.path_of(key.namespace.as_deref(), &key.name), &patch)
            .await?
        {
            response if matches!(response.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => {
                Ok(false)
            }
            response => Ok(response.check().map(|()| true)?),
        }
    }

    /// Carries out a decision, and decides again if the object has changed since. Returns the final decision.
    async fn execute(
        &self,
        key: &ObjectId,
        mut decision: PruneDecision,
        mut live_state: LiveState,
    ) -> Result<PruneDecision, Error> {
        let mut entry = self.inventory.borrow()[key].clone();
        let mut attempts = self.api.attempts();
        loop {
            let is_done = match (&decision, live_state.live()) {
                (PruneDecision::Delete, Some(live)) => {
                    self.delete(&entry.resource, key, live, Propagation::Background).await?
                }
                (PruneDecision::Release, Some(live)) => {
                    self.release(&entry.resource, key, live).await?
                }
                _ => true,
            };
            if is_done {
                return Ok(decision);
            }
            self.api.wait_to_retry(&mut attempts, "it keeps changing").await?;
            // This apply may itself have changed the versions in which the object's kind is served.
            let (mut seen, mut moved) = look_up_all(self.api, &[(key, &entry.resource)]).await?;
            live_state = seen.remove(key).expect("it was looked for");
            if let Some(served) = moved.remove(&entry.resource) {
                entry.resource = served;
                self.inventory.borrow_mut().insert(key.clone(), entry.clone());
            }
            decision = match PrunePlanner::new(
                &self.prepared.addon_id,
                self.options,
                &[],
                &self.prepared.live_states,
            )
            .decide(key, &entry, &live_state)
            {
                // An earlier attempt deleted the object, but its response was lost.
                PruneDecision::Gone if decision == PruneDecision::Delete => return Ok(decision),
                now => now,
            };
        }
    }

    /// Deletes a hook that has run.
    pub(super) async fn delete_hook(&self, hook: &DesiredObject, why: &str) -> Result<(), Error> {
        let Some(entry) = self.inventory.borrow().get(&hook.key).cloned() else { return Ok(()) };
        let live_state = look_up(self.api, &hook.resource, &hook.key).await?;
        let decision = PrunePlanner::new(
            &self.prepared.addon_id,
            self.options,
            &[],
            &self.prepared.live_states,
        )
        .decide(&hook.key, &entry, &live_state);
        if decision == PruneDecision::Delete
            && self.execute(&hook.key, decision, live_state).await? == PruneDecision::Delete
        {
            self.inventory.borrow_mut().remove(&hook.key);
            self.emit(Action::Deleted.of(&hook.key).because(why));
        }
        Ok(())
    }

    /// Waits for a deletion to finish. The object's finalizer may need an operator that is deleted next.
    async fn wait_until_gone(&self, key: &ObjectId, resource: &Resource) -> Result<(), Error> {
        let mut attempts = self.api.attempts();
        while look_up(self.api, resource, key).await?.live().is_some_and(|live| live.is_deleting) {
            self.api
                .wait_to_retry(&mut attempts, &format!("{key} waits for its finalizers"))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn prune(&self) -> Result<(), Error> {
        let mut stages: BTreeMap<Stage, Vec<&(ObjectId, PruneDecision)>> = BTreeMap::new();
        for pair @ (key, _) in &self.prepared.plan.decisions {
            let stage = if is_custom_group(&key.group) {
                Stage::CustomResources
            } else {
                Stage::of(key, &Default::default())
            };
            stages.entry(stage).or_default().push(pair);
        }
        let may_hold_up = stages
            .range(..Stage::CustomResources)
            .flat_map(|(_, decisions)| decisions)
            .any(|(_, decision)| *decision == PruneDecision::Delete);
        for (stage, decisions) in stages.into_iter().rev() {
            let one = async |(key, decision): &'a (ObjectId, PruneDecision)| {
                (
                    key,
                    self.execute(key, decision.clone(), self.prepared.live_states[key].clone())
                        .await,
                )
            };
            let mut outcomes = stream::iter(decisions).map(one).buffered(MAX_CONCURRENT_REQUESTS);
            let mut errors = Errors::default();
            let mut done = Vec::new();
            while let Some((key, outcome)) = outcomes.next().await {
                match outcome {
                    Ok(decision) => {
                        decision
                            .change(key, self.trigger.reason(), self.options.audience)
                            .into_iter()
                            .for_each(|change| self.emit(change));
                        done.push((key, decision));
                    }
                    Err(error) => {
                        self.emit_failure(key, &error);
                        errors.add(Error::Delete {
                            object: key.clone().into(),
                            source: error.into(),
                        });
                    }
                }
            }
            for (key, decision) in done {
                if stage == Stage::CustomResources
                    && may_hold_up
                    && matches!(decision, PruneDecision::Delete | PruneDecision::Gone)
                {
                    let resource = self.inventory.borrow()[key].resource.clone();
                    self.wait_until_gone(key, &resource).await?;
                }
                decision.record(key, &mut self.inventory.borrow_mut());
            }
            errors.into_result()?;
        }
        Ok(())
    }
}
