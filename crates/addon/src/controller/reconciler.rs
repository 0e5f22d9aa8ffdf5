//! Reconciling one addon: apply, watch, and apply again.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use towline_api::link::addon::{AddonState, DeletionPolicy, DesiredAddon, DriftPolicy};
use towline_runtime::Backoff;

use super::drift::{Observations, watch_until_stale};
use super::event::record_drift_events;
use super::report::{Reporter, describe_failed_apply};
use super::{Claims, Controller, OrderSlot};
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

/// A controller that fights over a field gets this many passes at once, and then one in each interval.
const RATE_LIMIT_BURST: u32 = 30;
const RATE_LIMIT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Reconciler<'a> {
    reporter: Reporter<'a>,
    claims: &'a Claims,
    addon: Addon,
    order: HubOwner,
    /// The objects of `order`, until the cluster has them on record.
    pending_release: Option<Rc<Release>>,
    /// The order on record when this last looked. None if a word from the hub has come since.
    seen_owner: Option<Option<HubOwner>>,
    /// What the watch after the last pass saw of this edition.
    observed: Observations,
    backoff: Backoff,
    /// When the passes so far would have been over, had they come at the interval.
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
        order: HubOwner,
    ) -> Self {
        Self {
            reporter: Reporter::new(controller, addon.name.clone()),
            claims,
            addon,
            seen_owner: Some(Some(order.clone())),
            order: HubOwner { was_ready: false, ..order },
            pending_release: None,
            observed: Observations::default(),
            backoff: Backoff::new(Duration::from_secs(2), Duration::from_secs(60)),
            rate_limit_until: Instant::now(),
        }
    }

    /// Whether it says anything new. A hub repeats its orders on every new link.
    fn is_change(current: &HubOwner, order: &DesiredAddon) -> bool {
        order.is_unselected != current.has_left
            || order.sync_policy.as_ref().is_some_and(|conduct| *conduct != current.conduct)
            || order.content.as_ref().is_some_and(|content| content.version != current.edition)
    }

    fn take(
        &mut self,
        DesiredAddon { sync_policy: conduct, content, is_unselected: leave, .. }: DesiredAddon,
    ) {
        if let Some(conduct) = conduct {
            self.addon.timeout = conduct.timeout;
            self.order.conduct = conduct;
        }
        if let Some(content) = content {
            if content.version != self.order.edition {
                self.observed = Observations::default();
            }
            let release = Release {
                manifests: content.objects.into_iter().map(Manifest::from).collect(),
                namespace: content.namespace,
                trigger: Trigger::Hub(content.version.revision),
                chart: content.chart,
            };
            self.order.edition = content.version;
            self.pending_release = Some(release.into());
        }
        self.order.has_left = leave;
        self.seen_owner = None;
        self.reporter.forget_unless_ready();
        self.backoff.reset();
    }

    pub(super) async fn run(mut self, slot: &OrderSlot) {
        slot.order.take().into_iter().for_each(|first| self.take(first));
        loop {
            let current = self.order.clone();
            let next_change = async {
                loop {
                    let order = slot.next().await;
                    if Self::is_change(&current, &order) {
                        return order;
                    }
                }
            };
            // A pass that is cut short is a crash like any other.
            tokio::select! {
                biased;
                order = next_change => self.take(order),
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
                    &self.order,
                    AddonState::Failed,
                    &describe_failed_apply(&error, &failed),
                    &[],
                );
                sleep(self.backoff.next_wait()).await;
                PassOutcome::Requeue
            }
        }
    }

    /// Goes by an order that another agent has recorded since. Returns the one on record, if it is this hub's.
    fn sync_with_record(&mut self, record: &InventoryRecord) -> Option<HubOwner> {
        let stored = &record.head.hub_owner;
        let own = stored.clone().filter(|stored| stored.id == self.order.id);
        if self.seen_owner.replace(stored.clone()).is_some_and(|seen| seen != *stored)
            && let Some(newer) = &own
        {
            self.order = HubOwner { was_ready: false, ..newer.clone() };
            self.observed = Observations::default();
        }
        if own.as_ref().is_some_and(|own| own.edition == self.order.edition) {
            self.pending_release = None;
        }
        own
    }

    /// `recorded` is the order that the cluster has on record.
    fn rules(&self, recorded: Option<&HubOwner>) -> ApplyOptions {
        let conduct = &self.order.conduct;
        let claims = self.claims.borrow();
        let others = claims
            .iter()
            .filter(|(name, _)| **name != self.addon.name)
            .flat_map(|(_, keys)| keys.iter().cloned());
        ApplyOptions {
            audience: Audience::AddonObject,
            adopt: conduct.adopt,
            recreate: conduct.recreate,
            also_delete: conduct.also_delete.clone(),
            report_drift_only: conduct.drift == DriftPolicy::Report,
            phase: match () {
                () if conduct.finish_at_once => ApplyPhase::Whole,
                () if self.observed.was_ready => ApplyPhase::AfterReady,
                () => ApplyPhase::BeforeReady,
            },
            // Only a new revision of the Addon runs an unchanged Job again, and no change in the cluster does.
            let_jobs_expire: recorded
                .is_some_and(|recorded| recorded.edition.revision == self.order.edition.revision),
            failed_jobs: self.observed.failed_jobs.clone(),
            completed_jobs: self.observed.completed_jobs.clone(),
            claimed_elsewhere: others.collect(),
            ..ApplyOptions::default()
        }
    }

    /// Stores how the addon is to be kept, and touches none of its objects.
    async fn store_sync_policy(&mut self, own: HubOwner) -> Result<(), Error> {
        let api = ApiSession::of(&self.addon, &drop);
        let noted =
            HubOwner { edition: own.edition, was_ready: own.was_ready, ..self.order.clone() };
        let store = InventoryStore::new(&api, &self.addon);
        let mut is_stored = noted == own;
        while !is_stored {
            let record = store.read_when_free().await?;
            if record.head.hub_owner.as_ref() != Some(&own) {
                return Err(InventoryError::Changed.into());
            }
            if let Some(lock) = store.lock(&api, &record, towline_pki::random()).await? {
                lock.finish(&record.inventory, |head| head.hub_owner = Some(noted.clone())).await?;
                is_stored = true;
            }
        }
        self.seen_owner = Some(Some(noted));
        Ok(())
    }

    /// If the apply fails, `failed` gets the objects that it could not write.
    async fn pass(&mut self, failed: &mut Vec<Change>) -> Result<PassOutcome, Error> {
        let record =
            InventoryStore::new(&ApiSession::of(&self.addon, &drop), &self.addon).read().await?;
        let own = self.sync_with_record(&record);
        let conduct = self.order.conduct.clone();
        let order = self.order.clone();
        let seen = record.head.hub_owner.clone();
        let initiator = Initiator::Agent { order: &order, seen: seen.as_ref() };
        let rules = self.rules(own.as_ref());
        match own {
            Some(_)
                if order.has_left
                    && conduct.when_unselected == DeletionPolicy::Delete
                    && !conduct.suspend =>
            {
                self.reporter.report(
                    &self.order,
                    AddonState::Progressing,
                    "its objects are being deleted",
                    &[],
                );
                return self
                    .addon
                    .remove(&rules, initiator, &|note| self.reporter.log(&self.order, &note))
                    .await
                    .map(|_| PassOutcome::Stop);
            }
            Some(own) if order.has_left || conduct.suspend => self.store_sync_policy(own).await?,
            // Someone has deleted it, or taken it over. The hub then sends it again.
            None if self.pending_release.is_none() => return Ok(PassOutcome::Stop),
            _ => {}
        }
        if order.has_left {
            tracing::info!(
                "addon \"{}\" is no longer for this cluster, and its objects stay",
                self.addon.name
            );
            return Ok(PassOutcome::Stop);
        }
        if conduct.suspend {
            self.reporter.report(
                &self.order,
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
                Rc::new(Release::new(manifests, namespace, Trigger::Hub(order.edition.revision)))
            }
            (fresh, _) => fresh.clone().ok_or(InventoryError::NoHistory)?,
        };
        drop(record);
        if !self.reporter.has_reported(&order) {
            self.reporter.report(&self.order, AddonState::Progressing, "it is being applied", &[]);
        }
        let edits = RefCell::new(Vec::new());
        let refusals = RefCell::new(Vec::new());
        let emit = |note| {
            self.reporter.log(&self.order, &note);
            match note {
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
        let applied = self.addon.reconcile(&release, &rules, initiator, &emit).await;
        let applied = applied.inspect_err(|_| *failed = refusals.take())?;
        drop(release);
        self.seen_owner = Some(Some(order));
        self.pending_release = None;
        self.backoff.reset();
        self.observed = Observations::default();
        let readiness = towline_ready::ReadinessRules::from_list(&conduct.readiness_rules)?;
        let (mended, drifted): (Vec<_>, Vec<_>) =
            edits.take().into_iter().partition(|change| change.action == Action::Mended);
        record_drift_events(&self.addon, &applied, &mended).await;
        let emit = |state, message: &str| match state {
            AddonState::Progressing => {
                self.reporter.report_progress(&self.order, message, &drifted)
            }
            _ => self.reporter.report(&self.order, state, message, &drifted),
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
