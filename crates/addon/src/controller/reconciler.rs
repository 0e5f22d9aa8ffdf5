//! Reconciling one addon: apply, watch, and apply again.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use towline_api::link::addon::{AddonState, DeletionPolicy, DesiredAddon, DriftPolicy};
use towline_ready::{ReadinessRules, RuleSource};
use towline_runtime::Backoff;

use super::drift::{Observations, watch_until_stale};
use super::event::record_drift_events;
use super::report::{Reporter, describe_failed_apply};
use super::{Claims, Controller, DesiredSlot};
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::apply::preflight::Initiator;
use crate::change::{Action, ApplyEvent, Change};
use crate::error::{Error, InventoryError};
use crate::hint::Audience;
use crate::inventory::head::HubOwner;
use crate::inventory::store::{InventoryRecord, InventoryStore};
use crate::manifest::Manifest;
use crate::plan::options::{ApplyOptions, ApplyPhase};
use crate::release::{Release, Trigger};

/// The number of passes that may run with no delay. After that, as when a controller keeps changing a field,
/// one pass runs in each [`RATE_LIMIT_INTERVAL`].
const RATE_LIMIT_BURST: u32 = 30;
const RATE_LIMIT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Reconciler<'a> {
    reporter: Reporter<'a>,
    claims: &'a Claims,
    addon: Addon,
    /// The version and the sync policy that the hub desires, in the form in which the head stores them.
    owner: HubOwner,
    /// The desired objects, until the cluster has stored them as a revision.
    pending_release: Option<Rc<Release>>,
    /// The head's hub owner when it was last read. It is `None` if the hub has sent a change since.
    seen_owner: Option<Option<HubOwner>>,
    /// What the watch after the last pass observed of this version.
    observed: Observations,
    backoff: Backoff,
    /// The time at which the passes so far would have ended, had they run one in each interval.
    rate_limit_until: Instant,
}

/// What comes after a pass.
enum PassOutcome {
    Requeue,
    Stop,
}

impl<'a> Reconciler<'a> {
    pub(super) fn new(
        controller: &'a Controller,
        claims: &'a Claims,
        addon: Addon,
        owner: HubOwner,
    ) -> Self {
        Self {
            reporter: Reporter::new(controller, addon.name.clone()),
            claims,
            addon,
            seen_owner: Some(Some(owner.clone())),
            owner: HubOwner { was_ready: false, ..owner },
            pending_release: None,
            observed: Observations::default(),
            backoff: Backoff::new(Duration::from_secs(2), Duration::from_secs(60)),
            rate_limit_until: Instant::now(),
        }
    }

    /// Whether `desired` differs from the current state. A hub repeats its desired state on every new link.
    fn is_change(current: &HubOwner, desired: &DesiredAddon) -> bool {
        desired.is_unselected != current.has_left
            || desired.sync_policy.as_ref().is_some_and(|policy| *policy != current.sync_policy)
            || desired.content.as_ref().is_some_and(|content| content.version != current.version)
    }

    fn take(&mut self, DesiredAddon { sync_policy, content, is_unselected, .. }: DesiredAddon) {
        if let Some(sync_policy) = sync_policy {
            self.addon.timeout = sync_policy.timeout;
            self.owner.sync_policy = sync_policy;
        }
        if let Some(content) = content {
            if content.version != self.owner.version {
                self.observed = Observations::default();
            }
            let release = Release {
                manifests: content.objects.into_iter().map(Manifest::from).collect(),
                namespace: content.namespace,
                trigger: Trigger::Hub(content.version.revision),
                chart: content.chart,
            };
            self.owner.version = content.version;
            self.pending_release = Some(release.into());
        }
        self.owner.has_left = is_unselected;
        self.seen_owner = None;
        self.reporter.forget_unless_ready();
        self.backoff.reset();
    }

    pub(super) async fn run(mut self, slot: &DesiredSlot) {
        slot.desired.take().into_iter().for_each(|first| self.take(first));
        loop {
            let current = self.owner.clone();
            let next_change = async {
                loop {
                    let desired = slot.next().await;
                    if Self::is_change(&current, &desired) {
                        return desired;
                    }
                }
            };
            // Cancelling a pass is safe: the next pass recovers as it would from a crash.
            tokio::select! {
                biased;
                desired = next_change => self.take(desired),
                next = self.pass_or_back_off() => if matches!(next, PassOutcome::Stop) { return },
            }
        }
    }

    async fn pass_or_back_off(&mut self) -> PassOutcome {
        let mut failed = Vec::new();
        match self.pass(&mut failed).await {
            Ok(next) => next,
            Err(error) => {
                self.reporter.report(
                    &self.owner,
                    AddonState::Failed,
                    &describe_failed_apply(&error, &failed),
                    &[],
                );
                sleep(self.backoff.next_wait()).await;
                PassOutcome::Requeue
            }
        }
    }

    /// Switches to the desired state that another agent has stored since the last read, if there is one.
    /// Returns the stored hub owner, if it is this hub.
    fn sync_with_record(&mut self, record: &InventoryRecord) -> Option<HubOwner> {
        let stored = &record.head.hub_owner;
        let stored_owner = stored.clone().filter(|stored| stored.id == self.owner.id);
        if self.seen_owner.replace(stored.clone()).is_some_and(|seen| seen != *stored)
            && let Some(newer) = &stored_owner
        {
            self.owner = HubOwner { was_ready: false, ..newer.clone() };
            self.observed = Observations::default();
        }
        if stored_owner
            .as_ref()
            .is_some_and(|stored_owner| stored_owner.version == self.owner.version)
        {
            self.pending_release = None;
        }
        stored_owner
    }

    /// Returns the options for a pass. `recorded` is the hub owner that the cluster has stored.
    fn apply_options(&self, recorded: Option<&HubOwner>) -> ApplyOptions {
        let sync_policy = &self.owner.sync_policy;
        let claims = self.claims.borrow();
        let others = claims
            .iter()
            .filter(|(name, _)| **name != self.addon.name)
            .flat_map(|(_, keys)| keys.iter().cloned());
        ApplyOptions {
            audience: Audience::AddonObject,
            adopt: sync_policy.adopt,
            recreate: sync_policy.recreate,
            no_prune: sync_policy.defers_pruning,
            also_delete: sync_policy.also_delete.clone(),
            report_drift_only: sync_policy.drift == DriftPolicy::Report,
            phase: match () {
                () if sync_policy.finish_at_once => ApplyPhase::Whole,
                () if self.observed.was_ready => ApplyPhase::AfterReady,
                () => ApplyPhase::BeforeReady,
            },
            // Only a new revision of the Addon runs an unchanged Job again. A change in the cluster does not.
            let_jobs_expire: recorded
                .is_some_and(|recorded| recorded.version.revision == self.owner.version.revision),
            failed_jobs: self.observed.failed_jobs.clone(),
            completed_jobs: self.observed.completed_jobs.clone(),
            claimed_elsewhere: others.collect(),
            ..ApplyOptions::default()
        }
    }

    /// Stores the sync policy and whether the Addon still selects this cluster, and touches no object.
    async fn store_sync_policy(&mut self, stored_owner: HubOwner) -> Result<(), Error> {
        let api = ApiSession::of(&self.addon, &drop);
        let updated = HubOwner {
            version: stored_owner.version,
            was_ready: stored_owner.was_ready,
            ..self.owner.clone()
        };
        let store = InventoryStore::new(&api, &self.addon);
        let mut is_stored = updated == stored_owner;
        while !is_stored {
            let record = store.read_when_free().await?;
            if record.head.hub_owner.as_ref() != Some(&stored_owner) {
                return Err(InventoryError::Changed.into());
            }
            if let Some(lock) = store.lock(&api, &record, towline_pki::random()).await? {
                lock.finish(&record.inventory, |head| head.hub_owner = Some(updated.clone()))
                    .await?;
                is_stored = true;
            }
        }
        self.seen_owner = Some(Some(updated));
        Ok(())
    }

    /// If the apply fails, `failed` gets the objects that it could not write.
    async fn pass(&mut self, failed: &mut Vec<Change>) -> Result<PassOutcome, Error> {
        let record =
            InventoryStore::new(&ApiSession::of(&self.addon, &drop), &self.addon).read().await?;
        let stored_owner = self.sync_with_record(&record);
        let sync_policy = self.owner.sync_policy.clone();
        let owner = self.owner.clone();
        let seen = record.head.hub_owner.clone();
        let initiator = Initiator::Agent { owner: &owner, seen: seen.as_ref() };
        let options = self.apply_options(stored_owner.as_ref());
        match stored_owner {
            Some(_)
                if owner.has_left
                    && sync_policy.when_unselected == DeletionPolicy::Delete
                    && !sync_policy.suspend =>
            {
                self.reporter.report(
                    &self.owner,
                    AddonState::Progressing,
                    "its objects are being deleted",
                    &[],
                );
                return self
                    .addon
                    .remove(&options, initiator, &|event| self.reporter.log(&self.owner, &event))
                    .await
                    .map(|_| PassOutcome::Stop);
            }
            Some(stored_owner) if owner.has_left || sync_policy.suspend => {
                self.store_sync_policy(stored_owner).await?
            }
            // Someone has deleted the addon, or taken it over. The hub then sends it again.
            None if self.pending_release.is_none() => return Ok(PassOutcome::Stop),
            _ => {}
        }
        if owner.has_left {
            tracing::info!(
                "addon \"{}\" is no longer for this cluster, and its objects stay",
                self.addon.name
            );
            return Ok(PassOutcome::Stop);
        }
        if sync_policy.suspend {
            self.reporter.report(
                &self.owner,
                AddonState::Suspended,
                "nothing is applied, mended or deleted",
                &[],
            );
            return std::future::pending().await;
        }
        let release = match (&self.pending_release, record.head.latest()) {
            (None, Some(latest)) => {
                let manifests =
                    InventoryStore::new(&ApiSession::of(&self.addon, &drop), &self.addon)
                        .manifests(latest)
                        .await?;
                let namespace = latest.revision.namespace.clone();
                Rc::new(Release::new(manifests, namespace, Trigger::Hub(owner.version.revision)))
            }
            (fresh, _) => fresh.clone().ok_or(InventoryError::NoHistory)?,
        };
        drop(record);
        if !self.reporter.has_reported(&owner) {
            self.reporter.report(&self.owner, AddonState::Progressing, "it is being applied", &[]);
        }
        let edits = RefCell::new(Vec::new());
        let refusals = RefCell::new(Vec::new());
        let emit = |event| {
            self.reporter.log(&self.owner, &event);
            match event {
                ApplyEvent::Change(change)
                    if matches!(change.action, Action::Mended | Action::Drifted) =>
                {
                    edits.borrow_mut().push(change)
                }
                ApplyEvent::Change(change) if change.action == Action::Failed => {
                    refusals.borrow_mut().push(change)
                }
                _ => {}
            }
        };
        let applied = self.addon.reconcile(&release, &options, initiator, &emit).await;
        let applied = applied.inspect_err(|_| *failed = refusals.take())?;
        drop(release);
        self.seen_owner = Some(Some(owner));
        self.pending_release = None;
        self.backoff.reset();
        self.observed = Observations::default();
        let readiness = ReadinessRules::from_list(&sync_policy.readiness_rules)?
            .with_source(RuleSource::AddonObject);
        let (mended, drifted): (Vec<_>, Vec<_>) =
            edits.take().into_iter().partition(|change| change.action == Action::Mended);
        record_drift_events(&self.addon, &applied, &mended).await;
        let emit = |state, message: &str| match state {
            AddonState::Progressing => {
                self.reporter.report_progress(&self.owner, message, &drifted)
            }
            _ => self.reporter.report(&self.owner, state, message, &drifted),
        };
        let observed = watch_until_stale(&self.addon, applied, &drifted, readiness, &emit).await;
        self.observed = observed;
        self.rate_limit_until = self.rate_limit_until.max(Instant::now()) + RATE_LIMIT_INTERVAL;
        if let Some(due) = self.rate_limit_until.checked_sub(RATE_LIMIT_INTERVAL * RATE_LIMIT_BURST)
        {
            sleep_until(due).await;
        }
        Ok(PassOutcome::Requeue)
    }
}
