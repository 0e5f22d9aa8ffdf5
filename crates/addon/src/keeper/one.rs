//! Keeping one addon: apply, watch, and apply again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use towline_api::addon::{AddonState, Drift, Leaving, Order, Report};
use towline_runtime::{Backoff, Failure};

use super::{Charge, Claims, Inbox, event, vigil};
use crate::api::Api;
use crate::apply::Hand;
use crate::shelf::{Record, Shelf, Steward};
use crate::{Action, Addon, Change, Manifest, Note, Occasion, Phase, Release, Rules};

/// A controller that fights over a field gets this many passes at once, and then one in each interval.
const BURST: u32 = 30;
const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Keeper<'a> {
    charge: &'a Charge,
    claims: &'a Claims,
    addon: Addon,
    order: Steward,
    /// The objects of `order`, until the cluster has them on record.
    fresh: Option<Rc<Release>>,
    /// The order on record when this last looked. None if a word from the hub has come since.
    seen: Option<Option<Steward>>,
    /// What the watch after the last pass saw of this edition.
    observed: vigil::Observed,
    /// What was last reported.
    told: RefCell<Option<Report>>,
    backoff: Backoff,
    /// When the passes so far would have been over, had they come at the interval.
    debt: Cell<Instant>,
}

/// What comes after a pass.
enum Next {
    Again,
    Stop,
}

/// The engine's advice is for the command line.
fn for_an_addon(message: &str) -> String {
    [
        ("give --adopt", "set adopt: true in the Addon"),
        ("give --recreate", "set recreate: true in the Addon"),
        ("a readiness rule", "a rule in the Addon's readinessRules"),
        ("give --also-delete", "let the Addon's alsoDelete have"),
        (
            "an addon's inventory is kept",
            "the group towline:addons needs a binding, and an addon's inventory is kept",
        ),
    ]
    .into_iter()
    .fold(message.to_owned(), |message, (flag, field)| message.replace(flag, field))
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        charge: &'a Charge,
        claims: &'a Claims,
        addon: Addon,
        order: Steward,
    ) -> Self {
        let backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
        let (seen, told, debt) =
            (Some(Some(order.clone())), RefCell::default(), Instant::now().into());
        let order = Steward { was_ready: false, ..order };
        let observed = vigil::Observed::default();
        Self { charge, claims, addon, order, fresh: None, seen, observed, told, backoff, debt }
    }

    fn report(&self, state: AddonState, message: &str, drifted: &[Change]) {
        let drifted = drifted
            .iter()
            .map(|change| {
                format!("{}: {}", change.object, change.reason.as_deref().unwrap_or_default())
            })
            .collect();
        let report = Report {
            addon: self.addon.name.clone(),
            edition: self.order.edition,
            conduct: Some(self.order.conduct.clone()),
            state,
            message: for_an_addon(message),
            drifted,
        };
        let before = self.told.replace(Some(report.clone()));
        if before.is_none_or(|before| {
            (before.state, before.edition) != (state, report.edition)
                || state == AddonState::Failed && before.message != report.message
        }) {
            let said = towline_api::printable(&report.message, 2000);
            tracing::info!(
                "addon \"{}\" is {state} at revision {}: {said}",
                report.addon,
                report.edition.revision
            );
        }
        self.charge.report(&self.addon.name, Some(report));
    }

    /// A failure stays on show while it is tried again.
    fn report_progress(&self, message: &str, drifted: &[Change]) {
        if self.told.borrow().as_ref().is_none_or(|told| {
            told.edition != self.order.edition || told.state != AddonState::Failed
        }) {
            self.report(AddonState::Progressing, message, drifted);
        }
    }

    /// Whether it says anything new. A hub repeats its orders on every new link.
    fn is_news(current: &Steward, order: &Order) -> bool {
        order.leave != current.has_left
            || order.conduct.as_ref().is_some_and(|conduct| *conduct != current.conduct)
            || order.content.as_ref().is_some_and(|content| content.edition != current.edition)
    }

    fn take(&mut self, Order { conduct, content, leave, .. }: Order) {
        if let Some(conduct) = conduct {
            (self.addon.timeout, self.order.conduct) = (conduct.timeout, conduct);
        }
        if let Some(content) = content {
            if content.edition != self.order.edition {
                self.observed = vigil::Observed::default();
            }
            let release = Release {
                manifests: content.objects.into_iter().map(Manifest::from).collect(),
                namespace: content.namespace,
                occasion: Occasion::Hub(content.edition.revision),
                chart: content.chart,
            };
            (self.order.edition, self.fresh) = (content.edition, Some(release.into()));
        }
        (self.order.has_left, self.seen) = (leave, None);
        self.told.get_mut().take_if(|told| told.state != AddonState::Ready);
        self.backoff.reset();
    }

    pub(super) async fn run(mut self, inbox: &Inbox) {
        inbox.order.take().into_iter().for_each(|first| self.take(first));
        loop {
            let current = self.order.clone();
            let news = async {
                loop {
                    let order = inbox.next().await;
                    if Self::is_news(&current, &order) {
                        return order;
                    }
                }
            };
            // A pass that is cut short is a crash like any other.
            tokio::select! {
                biased;
                order = news => self.take(order),
                next = self.pass_or_rest() => if matches!(next, Next::Stop) { return },
            }
        }
    }

    async fn pass_or_rest(&mut self) -> Next {
        match self.pass().await {
            Ok(next) => next,
            Err(failure) => {
                self.report(AddonState::Failed, &failure.message, &[]);
                sleep(self.backoff.next_wait()).await;
                Next::Again
            }
        }
    }

    /// Goes by an order that another agent has recorded since. Returns the one on record, if it is this hub's.
    fn catch_up(&mut self, record: &Record) -> Option<Steward> {
        let stored = &record.head.steward;
        let own = stored.clone().filter(|stored| stored.id == self.order.id);
        if self.seen.replace(stored.clone()).is_some_and(|seen| seen != *stored)
            && let Some(newer) = &own
        {
            self.order = Steward { was_ready: false, ..newer.clone() };
            self.observed = vigil::Observed::default();
        }
        if own.as_ref().is_some_and(|own| own.edition == self.order.edition) {
            self.fresh = None;
        }
        own
    }

    /// `recorded` is the order that the cluster has on record.
    fn rules(&self, recorded: Option<&Steward>) -> Rules {
        let (conduct, claims) = (&self.order.conduct, self.claims.borrow());
        let others = claims
            .iter()
            .filter(|(name, _)| **name != self.addon.name)
            .flat_map(|(_, keys)| keys.iter().cloned());
        Rules {
            adopt: conduct.adopt,
            recreate: conduct.recreate,
            also_delete: conduct.also_delete.clone(),
            leave_drift: conduct.drift == Drift::Report,
            phase: match () {
                () if conduct.finish_at_once => Phase::Whole,
                () if self.observed.was_ready => Phase::AfterReady,
                () => Phase::BeforeReady,
            },
            // Only a new revision of the Addon runs an unchanged Job again, and no change in the cluster does.
            let_expire: recorded
                .is_some_and(|recorded| recorded.edition.revision == self.order.edition.revision),
            failed_jobs: self.observed.failed_jobs.clone(),
            completed_jobs: self.observed.completed_jobs.clone(),
            spared: others.collect(),
            ..Rules::default()
        }
    }

    /// Stores how the addon is to be kept, and touches none of its objects.
    async fn note_conduct(&mut self, own: Steward) -> Result<(), Failure> {
        let (api, noted) = (
            Api::of(&self.addon, &drop),
            Steward { edition: own.edition, was_ready: own.was_ready, ..self.order.clone() },
        );
        let shelf = Shelf::new(&api, &self.addon);
        let mut is_stored = noted == own;
        while !is_stored {
            let record = shelf.read_when_free().await?;
            if record.head.steward.as_ref() != Some(&own) {
                return Err(Failure::failed("the addon has just been changed by another"));
            }
            if let Some(lock) = shelf.lock(&api, &record, towline_pki::random()).await? {
                lock.finish(&record.inventory, |head| head.steward = Some(noted.clone())).await?;
                is_stored = true;
            }
        }
        self.seen = Some(Some(noted));
        Ok(())
    }

    fn log(&self, note: &Note) {
        match note {
            Note::Change(change)
                if matches!(
                    change.action,
                    Action::Unchanged | Action::Drifted | Action::Failed
                ) => {}
            Note::Change(change) => tracing::info!(
                "addon \"{}\": {}",
                self.addon.name,
                towline_api::printable(&for_an_addon(&change.to_string()), 2000)
            ),
            Note::Waiting(cause) => self.report_progress(cause, &[]),
            Note::Warning(warning) => tracing::debug!(
                "addon \"{}\": {}",
                self.addon.name,
                towline_api::printable(warning, 2000)
            ),
        }
    }

    async fn pass(&mut self) -> Result<Next, Failure> {
        let record = Shelf::new(&Api::of(&self.addon, &drop), &self.addon).read().await?;
        let (own, conduct) = (self.catch_up(&record), self.order.conduct.clone());
        let (order, seen) = (self.order.clone(), record.head.steward.clone());
        let hand = Hand::Agent { order: &order, seen: seen.as_ref() };
        let rules = self.rules(own.as_ref());
        match own {
            Some(_)
                if order.has_left
                    && conduct.when_unselected == Leaving::Delete
                    && !conduct.suspend =>
            {
                self.report(AddonState::Progressing, "its objects are being deleted", &[]);
                return self
                    .addon
                    .remove(&rules, hand, &|note| self.log(&note))
                    .await
                    .map(|_| Next::Stop);
            }
            Some(own) if order.has_left || conduct.suspend => self.note_conduct(own).await?,
            // Someone has deleted it, or taken it over. The hub then sends it again.
            None if self.fresh.is_none() => return Ok(Next::Stop),
            _ => {}
        }
        if order.has_left {
            tracing::info!(
                "addon \"{}\" is no longer for this cluster, and its objects stay",
                self.addon.name
            );
            return Ok(Next::Stop);
        }
        if conduct.suspend {
            self.report(AddonState::Suspended, "nothing is applied, mended or deleted", &[]);
            return std::future::pending().await;
        }
        let release = match (&self.fresh, record.head.latest()) {
            (None, Some(latest)) => {
                let manifests =
                    Shelf::new(&Api::of(&self.addon, &drop), &self.addon).manifests(latest).await?;
                let namespace = latest.revision.namespace.clone();
                Rc::new(Release::new(manifests, namespace, Occasion::Hub(order.edition.revision)))
            }
            (fresh, _) => fresh.clone().ok_or_else(|| Failure::failed("its history is missing"))?,
        };
        drop(record);
        if self.told.borrow().as_ref().is_none_or(|told| told.edition != order.edition) {
            self.report(AddonState::Progressing, "it is being applied", &[]);
        }
        let (edits, refusals) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let tell = |note| {
            self.log(&note);
            match note {
                Note::Change(change)
                    if matches!(change.action, Action::Mended | Action::Drifted) =>
                {
                    edits.borrow_mut().push(change)
                }
                Note::Change(change) if change.action == Action::Failed => {
                    refusals.borrow_mut().push(change.to_string())
                }
                _ => {}
            }
        };
        let applied = self.addon.converge(&release, &rules, hand, &tell).await;
        let applied = applied.map_err(|mut failure| {
            // The excerpt of a failed hook starts with its pod. The log that follows may hold secrets.
            let pod = failure.excerpt.first().and_then(|line| line.split_once("pod/"));
            failure.message.extend(pod.map(|(_, cause)| format!("; pod/{cause}")));
            failure.message += &super::further_errors(refusals.take().into_iter().skip(1));
            failure
        })?;
        drop(release);
        (self.seen, self.fresh) = (Some(Some(order)), None);
        self.backoff.reset();
        self.observed = vigil::Observed::default();
        let readiness = towline_ready::Rules::from_list(&conduct.readiness_rules)?;
        let (mended, drifted): (Vec<_>, Vec<_>) =
            edits.take().into_iter().partition(|change| change.action == Action::Mended);
        event::raise(&self.addon, &applied, &mended).await;
        let tell = |state, message: &str| match state {
            AddonState::Progressing => self.report_progress(message, &drifted),
            _ => self.report(state, message, &drifted),
        };
        let observed = vigil::until_stale(&self.addon, applied, &drifted, readiness, &tell).await;
        self.observed = observed;
        self.debt.set(self.debt.get().max(Instant::now()) + INTERVAL);
        if let Some(due) = self.debt.get().checked_sub(INTERVAL * BURST) {
            sleep_until(due).await;
        }
        Ok(Next::Again)
    }
}
