//! Applying, rolling back and deleting: take the lock, store the intents, carry out the plan, store the outcome.

mod adopt;
mod consent;
mod gates;
mod prune;
pub(crate) mod put;
pub(crate) mod recreate;
mod run;

use std::cell::RefCell;

use jiff::Timestamp;
use towline_api::{Period, printable};
use towline_kube::KindName;
use towline_ready::{Goal, Target, Wanted, Which};
use towline_runtime::Failure;

pub(crate) use self::adopt::is_former;
use self::consent::check;
pub(crate) use self::consent::{Hand, check_move};
use self::run::Run;
use crate::api::{Api, Tell};
use crate::hook::Hook;
use crate::inventory::Inventory;
use crate::plan::Fate;
use crate::prepare::Inputs;
use crate::prospect::Prospect;
use crate::shelf::{Head, MAX_REVISIONS, Record, Shelf, Stored};
use crate::want::Want;
use crate::{Action, Addon, Note, Occasion, Release, Revision, RevisionState, Rules};

/// An apply that succeeded.
pub struct Applied {
    pub revision: u32,
    pub(crate) wants: Vec<Want>,
    pub(crate) inputs: Inputs,
    pub(crate) inventory: Inventory,
}

pub(crate) fn target(want: &Want) -> Target {
    Target {
        kind: KindName::Exact {
            api_version: want.resource.api_version(),
            kind: want.key.kind.clone(),
        },
        namespace: want.key.namespace.as_ref().and_then(|namespace| namespace.parse().ok()),
        which: Which::Named(want.key.name.clone()),
    }
}

/// The waits after which `wants` are ready, in their order. Jobs that expire have one of their own, which
/// their deletion ends too.
pub(crate) fn waits<'a>(
    wants: impl Iterator<Item = &'a Want>,
    goal: Goal,
    timeout: Period,
) -> Vec<Wanted> {
    let (expiring, lasting): (Vec<&Want>, _) = wants.partition(|want| want.expires());
    let condition = |text: &str| text.parse().expect("it is a condition");
    let (conditions, fail_on) =
        (["ready", "delete"].map(condition).into(), vec![condition("condition=Failed")]);
    let done =
        Goal { conditions, any: true, fail_on, fail_fast: goal.fail_fast, ..Goal::default() };
    let wait = |(wants, goal): (Vec<&Want>, Goal)| Wanted {
        targets: wants.into_iter().map(target).collect(),
        goal,
        absences: Vec::new(),
        stable_for: None,
        timeout,
    };
    [(expiring, done), (lasting, goal)]
        .into_iter()
        .filter(|(wants, _)| !wants.is_empty())
        .map(wait)
        .collect()
}

impl Applied {
    /// The waits after which the addon is ready, in their order.
    pub fn waits(&self, goal: Goal, timeout: Period) -> Vec<Wanted> {
        waits(self.wants.iter().filter(|want| want.hook.is_none()), goal, timeout)
    }
}

fn tell_of_hooks(prospect: &Prospect, rules: &Rules, tell: Tell<'_>) {
    for want in prospect.wants.iter().filter(|_| prospect.event.is_some()) {
        let why = match &want.hook {
            Some(hook) if hook.is_only_a_test() => "it is for helm test",
            Some(_) if rules.no_hooks => "--no-hooks was given",
            _ => continue,
        };
        tell(Note::Warning(format!("the hook {} is not run: {why}", want.key)));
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
        Ok(Release {
            manifests: shelf.manifests(stored).await?,
            namespace,
            occasion: Occasion::Rollback(number),
        })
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
        let mut release = Release {
            manifests: Vec::new(),
            namespace: self.home.clone(),
            occasion: Occasion::Delete,
        };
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
        prospect.event.is_none()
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
        let shelf = Shelf::new(&api, self);
        let (prospect, lock) = loop {
            let record = shelf.read_when_free().await?;
            hand.check(self, &record.head, rules.adopt)?;
            let prospect = Prospect::of(&api, self, record, release, rules).await?;
            // Another run may have made what looks like someone else's.
            if prospect.plan.refusals().next().is_some()
                && !shelf.is_unchanged(&prospect.record).await?
            {
                continue;
            }
            check_move(&prospect, release, rules)?;
            check(&prospect, rules, tell)?;
            if Self::is_settled(&prospect, hand) {
                break (prospect, None);
            }
            if let Some(lock) = shelf.lock(&api, &prospect.record, prospect.nonce).await? {
                break (prospect, Some(lock));
            }
        };
        tell_of_hooks(&prospect, rules, tell);
        let (latest, is_deletion) =
            (prospect.record.head.latest(), release.occasion == Occasion::Delete);
        let is_new = !is_deletion && latest.is_none_or(|latest| latest.digest != prospect.digest);
        let number = latest.map_or(0, |latest| latest.revision.number) + u32::from(is_new);
        let inventory = RefCell::new(prospect.plan.inventory.clone());
        let run = Run {
            api: &api,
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
        Ok(Applied {
            revision: number,
            inventory: inventory.take(),
            wants: prospect.wants,
            inputs: prospect.inputs,
        })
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
        Ok(Stored { revision, digest: prospect.digest, manifests: shelf.store(&values).await? })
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
    let own = head
        .revisions
        .last_mut()
        .map(|stored| &mut stored.revision)
        .filter(|latest| latest.number == number);
    match (result, own) {
        (Ok(()), _) if is_deletion => {
            (head.revisions, head.steward, head.is_installed) = (Vec::new(), None, false)
        }
        (Ok(()), Some(latest)) => {
            (latest.state, latest.message, head.is_installed) = (RevisionState::Applied, None, true)
        }
        // A mending that fails does not make its hooks due again.
        (Err(failure), Some(latest)) if prospect.event.is_some() && !is_deletion => {
            (latest.state, latest.message) =
                (RevisionState::Failed, Some(printable(&failure.message, 1000)));
        }
        _ => {}
    }
}
