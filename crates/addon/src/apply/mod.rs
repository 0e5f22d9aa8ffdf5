//! Applying, rolling back and deleting: take the lock, store the intents, carry out the plan, store the outcome.

mod adopt;
mod consent;
mod gates;
pub(crate) mod mend;
mod outcome;
mod prune;
pub(crate) mod put;
pub(crate) mod recreate;
mod run;

use std::cell::RefCell;

use jiff::Timestamp;
use towline_api::printable;
use towline_runtime::Failure;

pub(crate) use self::adopt::is_former;
use self::consent::check;
pub(crate) use self::consent::{Hand, check_move};
pub use self::outcome::Applied;
pub(crate) use self::outcome::{target, wanted};
use self::run::Run;
use crate::api::{Api, Tell};
use crate::hook::Hook;
use crate::plan::{Fate, Phase};
use crate::prospect::Prospect;
use crate::shelf::{Head, MAX_REVISIONS, Record, Shelf, Stored};
use crate::{
    Action, Addon, Note, Occasion, Release, Renderer, Rendering, Revision, RevisionState, Rules,
};

fn tell_of_hooks(prospect: &Prospect, rules: &Rules, tell: Tell<'_>) {
    let is_skipping = rules.no_hooks && prospect.is_unfinished;
    for want in prospect.wants.iter().filter(|want| is_skipping && want.hook.is_some()) {
        tell(Note::Warning(format!("the hook {} is not run: --no-hooks was given", want.key)));
    }
}

impl Addon {
    /// Each object's fate is told as it is known, also if the whole fails.
    pub async fn apply(
        &self,
        release: &Release,
        rules: &Rules,
        tell: Tell<'_>,
    ) -> Result<Applied, Failure> {
        self.converge(release, rules, Hand::User, tell).await
    }

    /// Renders and applies. If another run comes in between, it renders again, so a chart sees that run's objects.
    pub async fn render_and_apply(
        &self,
        rendering: &Rendering<impl Renderer>,
        rules: &Rules,
        tell: Tell<'_>,
    ) -> Result<(Release, Applied), Failure> {
        let api = Api::of(self, tell);
        loop {
            let record = Shelf::new(&api, self).read_when_free().await?;
            Hand::User.check(self, &record.head, rules.adopt)?;
            let release = rendering.after(&api, self, &record).await?;
            if let Some(applied) =
                self.converge_from(&api, record, &release, rules, Hand::User).await?
            {
                return Ok((release, applied));
            }
        }
    }

    /// The objects of an earlier revision: by default, the last that was applied whole before the latest.
    pub async fn earlier(&self, number: Option<u32>, tell: Tell<'_>) -> Result<Release, Failure> {
        let shelf = Shelf::new(&Api::of(self, tell), self);
        let (record, latest) = shelf.read_installed().await?;
        let is_it = |stored: &&Stored| match number {
            Some(number) => stored.revision.number == number,
            None => {
                stored.revision.state == RevisionState::Applied
                    && stored.revision.number < latest.revision.number
            }
        };
        let Some(stored) = record.head.revisions.iter().rfind(is_it) else {
            let which = number.map_or("earlier revision that was applied".to_owned(), |number| {
                format!("revision {number}")
            });
            return Err(Failure::failed(format!(
                "the addon has no {which}; see: towline addon history {}",
                self.name
            )));
        };
        let Revision { number, namespace, .. } = stored.revision.clone();
        Ok(Release::new(shelf.manifests(stored).await?, namespace, Occasion::Rollback(number)))
    }

    /// Returns whether there was one.
    pub async fn delete(&self, rules: &Rules, tell: Tell<'_>) -> Result<bool, Failure> {
        self.remove(rules, Hand::User, tell).await
    }

    pub(crate) async fn remove(
        &self,
        rules: &Rules,
        hand: Hand<'_>,
        tell: Tell<'_>,
    ) -> Result<bool, Failure> {
        let shelf = Shelf::new(&Api::of(self, tell), self);
        let record = shelf.read().await?;
        if !record.exists() {
            return Ok(false);
        }
        let mut release = Release::new(Vec::new(), self.home.clone(), Occasion::Delete);
        let rules = &Rules { is_removal: true, phase: Phase::Whole, ..rules.clone() };
        if let Some(latest) = record.head.latest().filter(|_| !rules.no_hooks) {
            release.namespace = latest.revision.namespace.clone();
            release.manifests = shelf.manifests(latest).await?;
            release.manifests.retain(|manifest| {
                Hook::of(manifest)
                    .ok()
                    .flatten()
                    .is_some_and(|hook| hook.runs("pre", "delete") || hook.runs("post", "delete"))
            });
        }
        let has_hooks = !release.manifests.is_empty();
        if has_hooks {
            // What it keeps is told by the pass that follows.
            let unless_kept = |note| match note {
                Note::Change(change) if change.action == Action::Kept => {}
                other => tell(other),
            };
            self.converge(&release, rules, hand, &unless_kept).await?;
            release.manifests.clear();
        }
        self.converge(&release, rules, if has_hooks { Hand::User } else { hand }, tell)
            .await
            .map(|_| true)
    }

    fn is_settled(prospect: &Prospect, hand: Hand<'_>) -> bool {
        let Record { head, inventory, .. } = &prospect.record;
        !prospect.is_unfinished
            && prospect.plan.is_idle(inventory)
            && head.steward == hand.steward()
            && !prospect.record.is_locked()
    }

    pub(crate) async fn converge(
        &self,
        release: &Release,
        rules: &Rules,
        hand: Hand<'_>,
        tell: Tell<'_>,
    ) -> Result<Applied, Failure> {
        let api = Api::of(self, tell);
        loop {
            let record = Shelf::new(&api, self).read_when_free().await?;
            if let Some(applied) = self.converge_from(&api, record, release, rules, hand).await? {
                return Ok(applied);
            }
        }
    }

    /// Returns none, and has written nothing, if another run has changed the addon since `record`.
    async fn converge_from<'a>(
        &'a self,
        api: &Api<'a>,
        record: Record,
        release: &Release,
        rules: &Rules,
        hand: Hand<'_>,
    ) -> Result<Option<Applied>, Failure> {
        let shelf = Shelf::new(api, self);
        hand.check(self, &record.head, rules.adopt)?;
        let prospect = Prospect::of(api, self, record, release, rules).await?;
        // Another run may have made what looks like someone else's.
        if prospect.plan.refusals().next().is_some()
            && !shelf.is_unchanged(&prospect.record).await?
        {
            return Ok(None);
        }
        let latest = prospect.record.head.latest();
        let is_deletion = release.occasion == Occasion::Delete;
        let is_new = !is_deletion && latest.is_none_or(|latest| latest.digest != prospect.digest);
        if is_new && rules.phase == Phase::AfterReady {
            return Err(Failure::failed(
                "another run has replaced or deleted this revision while it was waited for",
            ));
        }
        check_move(&prospect, release, rules)?;
        check(&prospect, rules, api.tell)?;
        let mut lock = None;
        if !Self::is_settled(&prospect, hand) {
            lock = shelf.lock(api, &prospect.record, prospect.nonce).await?;
            if lock.is_none() {
                return Ok(None);
            }
        }
        tell_of_hooks(&prospect, rules, api.tell);
        let number = match latest {
            Some(latest) => latest.revision.number + u32::from(is_new),
            // An addon that moves in from Helm goes on with Helm's numbers.
            None => release.chart.map_or(u32::from(is_new), |chart| chart.number),
        };
        let inventory = RefCell::new(prospect.plan.inventory.clone());
        let run = Run {
            api,
            addon: self,
            prospect: &prospect,
            rules,
            occasion: release.occasion,
            inventory: &inventory,
        };
        match lock {
            None => run.all().await?,
            Some(lock) => {
                let work = async {
                    let new = match is_new {
                        true => {
                            Some(Self::store_revision(&shelf, release, &prospect, number).await?)
                        }
                        false => None,
                    };
                    lock.commit(&prospect.plan.inventory, |head| {
                        head.is_installed |= release.moves_in(head);
                        head.revisions.extend(new);
                        forget_oldest(&mut head.revisions);
                        head.steward =
                            if is_deletion { head.steward.take() } else { hand.steward() };
                    })
                    .await?;
                    run.all().await
                };
                let mut result = lock.hold(work).await;
                let unseen =
                    prospect.plan.fates.iter().find(|(_, fate)| matches!(fate, Fate::Unknown(_)));
                if let Some((key, _)) = unseen.filter(|_| is_deletion && result.is_ok()) {
                    result = Err(Failure::failed(format!(
                        "{key} cannot be seen, so the addon stays on record; delete it again later"
                    )));
                }
                let mut outcome = inventory.take();
                outcome.retain(|_, entry| entry.uid.is_some() || !is_deletion || result.is_err());
                let stored = lock
                    .finish(&outcome, |head| {
                        conclude(head, &prospect, number, is_deletion, &result)
                    })
                    .await;
                result.and(stored)?;
                inventory.replace(outcome);
            }
        }
        Ok(Some(Applied {
            revision: number,
            is_deferred: prospect.defers,
            inventory: inventory.take(),
            wants: prospect.wants,
            inputs: prospect.inputs,
        }))
    }

    async fn store_revision(
        shelf: &Shelf<'_>,
        release: &Release,
        prospect: &Prospect,
        number: u32,
    ) -> Result<Stored, Failure> {
        let values: Vec<_> = release.manifests.iter().map(|manifest| &manifest.value).collect();
        let revision = Revision {
            number,
            time: Timestamp::from_second(Timestamp::now().as_second()).map_err(Failure::failed)?,
            state: RevisionState::Pending,
            namespace: release.namespace.clone(),
            objects: values.len(),
            origin: release.occasion.origin(),
            message: None,
        };
        Ok(Stored {
            revision,
            digest: prospect.digest,
            manifests: shelf.store(&values).await?,
            is_upgrade: release.chart.is_some_and(|chart| chart.is_upgrade),
            awaits_readiness: false,
        })
    }
}

/// However many have failed since, the last that was applied stays, to roll back to.
fn forget_oldest(revisions: &mut Vec<Stored>) {
    if revisions.len() > MAX_REVISIONS {
        let last_good =
            revisions.iter().rposition(|stored| stored.revision.state == RevisionState::Applied);
        revisions.remove(usize::from(last_good == Some(0)));
    }
}

fn conclude(
    head: &mut Head,
    prospect: &Prospect,
    number: u32,
    is_deletion: bool,
    result: &Result<(), Failure>,
) {
    if is_deletion {
        if result.is_ok() {
            (head.revisions, head.steward, head.is_installed) = (Vec::new(), None, false);
        }
        return;
    }
    let Some(own) = head.revisions.last_mut().filter(|own| own.revision.number == number) else {
        return;
    };
    match result {
        Ok(()) if prospect.defers => {
            own.awaits_readiness = true;
            own.revision.state = RevisionState::Pending;
            own.revision.message =
                Some("its post- hooks and its prune wait until it is ready".into());
        }
        Ok(()) => {
            own.awaits_readiness = false;
            own.revision.state = RevisionState::Applied;
            own.revision.message = None;
            head.is_installed = true;
        }
        Err(failure) if prospect.is_unfinished => {
            own.revision.state = RevisionState::Failed;
            own.revision.message = Some(printable(&failure.message, 1000));
        }
        // A mending that fails does not make its hooks due again.
        Err(_) => {}
    }
}
