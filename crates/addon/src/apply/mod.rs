//! Applying, rolling back and deleting: take the lock, store the intents, carry out the plan, store the
//! outcome.

mod adopt;
pub(crate) mod compare;
pub(crate) mod diff;
pub(crate) mod outcome;
pub(crate) mod preflight;
mod prune;
mod recreate;
mod repair;
mod revision;
mod run;
mod stages;
mod wait;
mod write;

use std::cell::RefCell;

use futures_util::future::LocalBoxFuture;
use towline_runtime::Failure;

use self::outcome::ApplyOutcome;
use self::preflight::{Initiator, check_move, check_plan};
use self::revision::{forget_oldest, record_result, store_revision};
use self::run::ApplyRun;
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::change::{Action, ApplyEvent, EventSink};
use crate::cluster_render::ClusterRender;
use crate::error::Error;
use crate::inventory::head::{Revision, RevisionState, StoredRevision};
use crate::inventory::store::{InventoryRecord, InventoryStore};
use crate::manifest::hook::{Hook, HookEvent, HookEvents};
use crate::plan::options::{ApplyOptions, ApplyPhase};
use crate::plan::prune::PruneDecision;
use crate::prepare::PreparedApply;
use crate::release::{Release, Trigger};

const DELETION: HookEvents =
    HookEvents { pre: Some(HookEvent::Delete), post: Some(HookEvent::Delete) };

fn warn_of_skipped_hooks(prepared: &PreparedApply, options: &ApplyOptions, emit: EventSink<'_>) {
    let is_skipping = options.no_hooks && prepared.is_unfinished;
    for desired in
        prepared.desired_objects.iter().filter(|desired| is_skipping && desired.hook.is_some())
    {
        emit(ApplyEvent::Warning(format!(
            "the hook {} is not run: --no-hooks was given",
            desired.key
        )));
    }
}

impl Addon {
    /// Applies a release. Each object's outcome is emitted as soon as it is known, even if the apply fails.
    pub fn apply<'a>(
        &'a self,
        release: &'a Release,
        options: &'a ApplyOptions,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<ApplyOutcome, Failure>> {
        Box::pin(async move {
            let applied = self.reconcile(release, options, Initiator::User, emit).await;
            applied.map_err(|error| error.into_failure(options.audience))
        })
    }

    /// Renders and applies. If another run changes the addon in between, this renders again, so that a chart
    /// sees that run's objects.
    pub fn render_and_apply<'a>(
        &'a self,
        render: &'a ClusterRender,
        options: &'a ApplyOptions,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<(Release, ApplyOutcome), Failure>> {
        Box::pin(async move {
            let api = ApiSession::of(self, emit);
            let attempt = async || {
                let record = InventoryStore::new(&api, self).read_when_free().await?;
                Initiator::User.check(self, &record.head, options.adopt)?;
                let release = render.after(&api, self, &record).await?;
                let applied =
                    self.reconcile_from(&api, record, &release, options, Initiator::User).await?;
                Ok::<_, Error>(applied.map(|applied| (release, applied)))
            };
            loop {
                if let Some(done) =
                    attempt().await.map_err(|error| error.into_failure(options.audience))?
                {
                    return Ok(done);
                }
            }
        })
    }

    /// Returns the release of revision `number`. The default is the last fully applied revision before
    /// the latest.
    pub fn rollback_release<'a>(
        &'a self,
        number: Option<u32>,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<Release, Failure>> {
        Box::pin(async move {
            let store = InventoryStore::new(&ApiSession::of(self, emit), self);
            let (record, latest) = store.read_installed().await?;
            let is_match = |stored: &&StoredRevision| match number {
                Some(number) => stored.revision.number == number,
                None => {
                    stored.revision.state == RevisionState::Applied
                        && stored.revision.number < latest.revision.number
                }
            };
            let Some(stored) = record.head.revisions.iter().rfind(is_match) else {
                let which = number
                    .map_or("earlier revision that was applied".to_owned(), |number| {
                        format!("revision {number}")
                    });
                return Err(Failure::failed(format!(
                    "the addon has no {which}; see: towline addon history {}",
                    self.name
                )));
            };
            let Revision { number, namespace, .. } = stored.revision.clone();
            Ok(Release::new(store.manifests(stored).await?, namespace, Trigger::Rollback(number)))
        })
    }

    /// Runs the addon's delete hooks and prunes all its objects. Returns whether the addon existed.
    pub fn delete<'a>(
        &'a self,
        options: &'a ApplyOptions,
        emit: EventSink<'a>,
    ) -> LocalBoxFuture<'a, Result<bool, Failure>> {
        Box::pin(async move {
            let existed = self.remove(options, Initiator::User, emit).await;
            existed.map_err(|error| error.into_failure(options.audience))
        })
    }

    pub(crate) async fn remove(
        &self,
        options: &ApplyOptions,
        initiator: Initiator<'_>,
        emit: EventSink<'_>,
    ) -> Result<bool, Error> {
        let store = InventoryStore::new(&ApiSession::of(self, emit), self);
        let record = store.read().await?;
        if !record.exists() {
            return Ok(false);
        }
        let mut release =
            Release::new(Vec::new(), self.inventory_namespace.clone(), Trigger::Delete);
        let options =
            &ApplyOptions { is_removal: true, phase: ApplyPhase::Whole, ..options.clone() };
        if let Some(latest) = record.head.latest().filter(|_| !options.no_hooks) {
            release.namespace = latest.revision.namespace.clone();
            release.manifests = store.manifests(latest).await?;
            release.manifests.retain(|manifest| {
                Hook::of(manifest).ok().flatten().is_some_and(|hook| hook.is_due(DELETION))
            });
        }
        let has_hooks = !release.manifests.is_empty();
        if has_hooks {
            // The second pass reports the objects that are kept, so this pass does not.
            let unless_kept = |event| match event {
                ApplyEvent::Change(change) if change.action == Action::Kept => {}
                other => emit(other),
            };
            self.reconcile(&release, options, initiator, &unless_kept).await?;
            release.manifests.clear();
        }
        self.reconcile(&release, options, if has_hooks { Initiator::User } else { initiator }, emit)
            .await
            .map(|_| true)
    }

    fn is_up_to_date(prepared: &PreparedApply, initiator: Initiator<'_>) -> bool {
        let InventoryRecord { head, inventory, .. } = &prepared.record;
        !prepared.is_unfinished
            && prepared.plan.is_idle(inventory)
            && head.hub_owner == initiator.hub_owner()
            && !prepared.record.is_locked()
    }

    pub(crate) async fn reconcile(
        &self,
        release: &Release,
        options: &ApplyOptions,
        initiator: Initiator<'_>,
        emit: EventSink<'_>,
    ) -> Result<ApplyOutcome, Error> {
        let api = ApiSession::of(self, emit);
        loop {
            let record = InventoryStore::new(&api, self).read_when_free().await?;
            if let Some(applied) =
                self.reconcile_from(&api, record, release, options, initiator).await?
            {
                return Ok(applied);
            }
        }
    }

    /// Returns `None`, having written nothing, if another run has changed the addon since `record` was read.
    async fn reconcile_from<'a>(
        &'a self,
        api: &ApiSession<'a>,
        record: InventoryRecord,
        release: &Release,
        options: &ApplyOptions,
        initiator: Initiator<'_>,
    ) -> Result<Option<ApplyOutcome>, Error> {
        let store = InventoryStore::new(api, self);
        initiator.check(self, &record.head, options.adopt)?;
        let prepared = PreparedApply::of(api, self, record, release, options).await?;
        // An object that looks foreign may have just been created by another run of this addon.
        if prepared.plan.refusals().next().is_some()
            && !store.is_unchanged(&prepared.record).await?
        {
            return Ok(None);
        }
        let latest = prepared.record.head.latest();
        let is_deletion = release.trigger == Trigger::Delete;
        let is_new = !is_deletion && latest.is_none_or(|latest| latest.digest != prepared.digest);
        if is_new && options.phase == ApplyPhase::AfterReady {
            return Err(Error::Superseded);
        }
        check_move(&prepared, release, options)?;
        check_plan(&prepared, options, api.emit)?;
        let mut lock = None;
        if !Self::is_up_to_date(&prepared, initiator) {
            lock = store.lock(api, &prepared.record, prepared.nonce).await?;
            if lock.is_none() {
                return Ok(None);
            }
        }
        warn_of_skipped_hooks(&prepared, options, api.emit);
        let number = match latest {
            Some(latest) => latest.revision.number + u32::from(is_new),
            // An addon that takes over a Helm release continues Helm's revision numbers.
            None => release.chart.map_or(u32::from(is_new), |chart| chart.number),
        };
        let inventory = RefCell::new(prepared.plan.inventory.clone());
        let run = ApplyRun {
            api,
            addon: self,
            prepared: &prepared,
            options,
            trigger: release.trigger,
            inventory: &inventory,
        };
        match lock {
            None => run.execute_plan().await?,
            Some(lock) => {
                let work = async {
                    let new = match is_new {
                        true => Some(store_revision(&store, release, &prepared, number).await?),
                        false => None,
                    };
                    lock.commit(&prepared.plan.inventory, |head| {
                        head.is_installed |= release.adopts_helm_release(head);
                        head.revisions.extend(new);
                        forget_oldest(&mut head.revisions);
                        head.hub_owner =
                            if is_deletion { head.hub_owner.take() } else { initiator.hub_owner() };
                    })
                    .await?;
                    run.execute_plan().await
                };
                let mut result = lock.hold(work).await;
                let unseen = prepared
                    .plan
                    .decisions
                    .iter()
                    .find(|(_, decision)| matches!(decision, PruneDecision::Unknown(_)));
                if let Some((key, _)) = unseen.filter(|_| is_deletion && result.is_ok()) {
                    result = Err(Error::DeletionIncomplete(key.clone().into()));
                }
                let mut outcome = inventory.take();
                outcome.retain(|_, entry| entry.uid.is_some() || !is_deletion || result.is_err());
                let stored = lock
                    .finish(&outcome, |head| {
                        record_result(head, &prepared, number, is_deletion, &result)
                    })
                    .await;
                result.and(stored)?;
                inventory.replace(outcome);
            }
        }
        Ok(Some(ApplyOutcome {
            revision: number,
            is_deferred: prepared.is_deferred,
            inventory: inventory.take(),
            desired_objects: prepared.desired_objects,
            inputs: prepared.inputs,
        }))
    }
}
