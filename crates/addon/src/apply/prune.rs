//! Deleting what has left the addon. Nothing else in towline deletes an addon's object.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::json;
use towline_kube::Resource;
use towline_runtime::Failure;

use super::run::{Failures, Run};
use crate::api::{Api, Verb, WIDTH};
use crate::marks::{self, Live};
use crate::plan::{Fate, Judge, Sighting};
use crate::stage::{Stage, is_custom};
use crate::survey::{look, survey};
use crate::want::Want;
use crate::{Action, Key};

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dependents {
    Go,
    Stay,
}

impl<'a> Run<'a> {
    /// Only if it is still exactly what was judged. Returns whether it was.
    pub(super) async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        live: &Live,
        dependents: Dependents,
    ) -> Result<bool, Failure> {
        let policy = if dependents == Dependents::Stay { "Orphan" } else { "Background" };
        let options = json!({"preconditions": {"uid": live.uid, "resourceVersion": live.version}, "propagationPolicy": policy});
        match self
            .api
            .call(
                Verb::Delete,
                &resource.path_of(key.namespace.as_deref(), &key.name),
                Some(&options),
            )
            .await?
        {
            reply if reply.is_absence() => Ok(true),
            reply if matches!(reply.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => {
                Ok(false)
            }
            reply => reply.ok().map(|_| true),
        }
    }

    async fn release(&self, resource: &Resource, key: &Key, live: &Live) -> Result<bool, Failure> {
        let annotations = json!({marks::OWNER: null, marks::NONCE: null, marks::DIGEST: null});
        let patch = json!({"metadata": {"resourceVersion": live.version, "labels": {marks::LABEL: null}, "annotations": annotations}});
        match self
            .api
            .metadata()
            .call(Verb::Merge, &resource.path_of(key.namespace.as_deref(), &key.name), Some(&patch))
            .await?
        {
            reply if matches!(reply.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => {
                Ok(false)
            }
            reply => reply.ok().map(|_| true),
        }
    }

    /// An object that has changed since it was judged is judged again. Returns what was done in the end.
    async fn carry_out(
        &self,
        key: &Key,
        mut fate: Fate,
        mut sighting: Sighting,
    ) -> Result<Fate, Failure> {
        let (mut entry, mut backoff) = (self.inventory.borrow()[key].clone(), Api::backoff());
        loop {
            let is_done = match (&fate, sighting.live()) {
                (Fate::Delete, Some(live)) => {
                    self.delete(&entry.resource, key, live, Dependents::Go).await?
                }
                (Fate::Release, Some(live)) => self.release(&entry.resource, key, live).await?,
                _ => true,
            };
            if is_done {
                return Ok(fate);
            }
            self.api.pause(&mut backoff, "it keeps changing").await?;
            // This very apply may have changed the versions that its kind is served in.
            let (mut seen, mut moved) = survey(self.api, &[(key, &entry.resource)]).await?;
            sighting = seen.remove(key).expect("it was looked for");
            if let Some(served) = moved.remove(&entry.resource) {
                entry.resource = served;
                self.inventory.borrow_mut().insert(key.clone(), entry.clone());
            }
            fate = match Judge::new(&self.prospect.me, self.rules, &[], &self.prospect.sightings)
                .one(key, &entry, &sighting)
            {
                // An earlier try has arrived, with no answer.
                Fate::Gone if fate == Fate::Delete => return Ok(fate),
                now => now,
            };
        }
    }

    /// Deletes a hook that has served.
    pub(super) async fn discard(&self, hook: &Want, why: &str) -> Result<(), Failure> {
        let Some(entry) = self.inventory.borrow().get(&hook.key).cloned() else { return Ok(()) };
        let sighting = look(self.api, &hook.resource, &hook.key).await?;
        let fate = Judge::new(&self.prospect.me, self.rules, &[], &self.prospect.sightings)
            .one(&hook.key, &entry, &sighting);
        if fate == Fate::Delete && self.carry_out(&hook.key, fate, sighting).await? == Fate::Delete
        {
            self.inventory.borrow_mut().remove(&hook.key);
            self.tell(Action::Deleted.of(&hook.key).because(why));
        }
        Ok(())
    }

    /// Its finalizer may need an operator that is about to be deleted.
    async fn until_gone(&self, key: &Key, resource: &Resource) -> Result<(), Failure> {
        let mut backoff = Api::backoff();
        while look(self.api, resource, key).await?.live().is_some_and(|live| live.is_deleting) {
            self.api.pause(&mut backoff, &format!("{key} waits for its finalizers")).await?;
        }
        Ok(())
    }

    pub(super) async fn prune(&self) -> Result<(), Failure> {
        let mut stages: BTreeMap<Stage, Vec<&(Key, Fate)>> = BTreeMap::new();
        for pair @ (key, _) in &self.prospect.plan.fates {
            let stage = if is_custom(&key.group) {
                Stage::Served
            } else {
                Stage::of(key, &Default::default())
            };
            stages.entry(stage).or_default().push(pair);
        }
        let may_hold_up = stages
            .range(..Stage::Served)
            .flat_map(|(_, fates)| fates)
            .any(|(_, fate)| *fate == Fate::Delete);
        for (stage, fates) in stages.into_iter().rev() {
            let one = async |(key, fate): &'a (Key, Fate)| {
                (key, self.carry_out(key, fate.clone(), self.prospect.sightings[key].clone()).await)
            };
            let (mut outcomes, mut failures, mut done) =
                (stream::iter(fates).map(one).buffered(WIDTH), Failures::default(), Vec::new());
            while let Some((key, outcome)) = outcomes.next().await {
                match outcome {
                    Ok(fate) => {
                        fate.change(key, self.occasion.reason())
                            .into_iter()
                            .for_each(|change| self.tell(change));
                        done.push((key, fate));
                    }
                    Err(failure) => {
                        self.tell(Action::Failed.of(key).because(&failure));
                        failures.add(Failure {
                            message: format!("cannot delete {key}: {failure}"),
                            ..failure
                        });
                    }
                }
            }
            for (key, fate) in done {
                if stage == Stage::Served
                    && may_hold_up
                    && matches!(fate, Fate::Delete | Fate::Gone)
                {
                    let resource = self.inventory.borrow()[key].resource.clone();
                    self.until_gone(key, &resource).await?;
                }
                fate.record(key, &mut self.inventory.borrow_mut());
            }
            failures.into_result()?;
        }
        Ok(())
    }
}
