//! Keeping each Addon's history, and the changes that go by it: rollbacks and approvals.
//!
//! Every replica may try each change. A change names the entry that it is meant for, so only one succeeds.

use std::convert::Infallible;
use std::fmt;

use jiff::Timestamp;
use towline_api::objects::{Addon, FailurePolicy, Kind, Object, Spec};
use towline_api::v1::{Approval, ApprovalRequest, Call, History, HistoryEntry, RolloutOutcome};
use towline_api::{AddonName, Fingerprint, ObjectName, Status};
use towline_store::ObjectEdit;

use super::AddonController;
use super::session::RETRY;
use crate::audit::AuditEntry;
use crate::database::store_call;
use crate::error::internal_error;
use crate::registry::{StoredState, transact};

/// An outcome that a rollout has reached, and that the store does not reflect yet.
#[derive(Clone, PartialEq)]
pub(super) struct DueOutcome {
    /// The number of the history's entry.
    number: u64,
    outcome: RolloutOutcome,
    rollback_to: Option<Fingerprint>,
}

impl DueOutcome {
    /// A revision that was rolled out stays so, whatever fails later. A rollback is never itself rolled back.
    pub(super) fn of(
        addon: &Addon,
        history: &History,
        outcome: impl FnOnce() -> Option<RolloutOutcome>,
    ) -> Option<Self> {
        let current = history.current().filter(|current| !current.is_rolled_out())?;
        let outcome = outcome()?;
        let has_failed = outcome != RolloutOutcome::RolledOut;
        let rolls_back = has_failed
            && addon.on_failure == FailurePolicy::Rollback
            && current.rollback_from.is_none();
        let rollback_to = history.last_good().filter(|_| rolls_back);
        let is_news = !has_failed || current.outcome.is_none() || rollback_to.is_some();
        is_news.then_some(Self { number: current.number, outcome, rollback_to })
    }
}

/// What a rollback has done.
pub(crate) struct Rollback {
    pub(crate) name: ObjectName,
    pub(crate) from: Fingerprint,
    pub(crate) to: Fingerprint,
    pub(crate) is_suspended: bool,
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rolled addon/{} back from revision {} to {}", self.name, self.from, self.to)
    }
}

/// Adds to an apply the history entry of each Addon whose revision it changes.
pub(super) fn add_entries(stored: &StoredState, edit: &mut ObjectEdit, author: Option<&str>) {
    for object in &edit.put {
        let Some(addon) = object.spec_as::<Addon>() else { continue };
        let before = stored.get(Kind::Addon, object.name()).and_then(Object::spec_as::<Addon>);
        let mut history = stored.histories.get(object.name()).cloned().unwrap_or_default();
        let origin = &addon.source.origin;
        // A commit that reverts to what a rollback has restored gets an entry, since it ends that rollback.
        let ends_rollback = |current: &HistoryEntry| {
            current.rollback_from.is_some()
                && origin.is_some()
                && before.is_some_and(|before| before.source.origin != *origin)
        };
        match (history.current_mut(), addon.source.revision) {
            (Some(current), Some(revision))
                if current.revision == revision && !ends_rollback(current) =>
            {
                // An approval is for a wave's number, which may now stand for other clusters.
                if before.is_some_and(|before| before.waves != addon.waves) {
                    current.approvals.clear();
                }
            }
            (_, Some(revision)) => {
                history.push(revision, Some(Timestamp::now()), author).origin.clone_from(origin)
            }
            (_, None) => {}
        }
        edit.histories.push((object.name().clone(), history));
    }
}

/// An Addon as this replica last saw it.
struct Seen {
    name: AddonName,
    object: Object,
    history: History,
    number: u64,
    revision: Fingerprint,
}

impl AddonController {
    fn seen(&self, name: &str) -> Result<Seen, Status> {
        let objects = self.parts.objects.snapshot();
        let object = objects.find(Kind::Addon, name)?.clone();
        let history = objects.history(name).cloned().unwrap_or_default();
        let (name, current) = object
            .as_addon()
            .map(|(name, _)| name)
            .zip(history.current())
            .ok_or_else(|| internal_error("an addon has no revision"))?;
        Ok(Seen { name, number: current.number, revision: current.revision, object, history })
    }

    pub(crate) fn history(&self, name: &str) -> Result<History, Status> {
        Ok(self.seen(name)?.history)
    }

    /// Stores `edit` and the history as `change` leaves it, unless the Addon has changed since it was seen.
    async fn change_history(
        &self,
        seen: &Seen,
        mut edit: ObjectEdit,
        change: impl FnOnce(&mut History),
    ) -> Result<(), Status> {
        let name = seen.object.name();
        transact(&self.parts.store, |stored| {
            let is_same = stored.get(Kind::Addon, name) == Some(&seen.object);
            let history = stored.histories.get(name).cloned().filter(|history| {
                is_same && history.current().is_some_and(|now| now.number == seen.number)
            });
            let mut history = history.ok_or_else(|| {
                Status::conflict(format!("addon \"{name}\" has just changed; look at it again"))
            })?;
            let before = history.clone();
            change(&mut history);
            if history != before {
                edit.histories.push((name.clone(), history));
            }
            Ok((edit, ()))
        })
        .await?
    }

    /// Makes an earlier revision the current one. `failure` is recorded for the revision that it replaces.
    async fn return_to(
        &self,
        seen: &Seen,
        revision: Fingerprint,
        author: Option<&str>,
        failure: Option<RolloutOutcome>,
    ) -> Result<Rollback, Status> {
        let Seen { name, object, .. } = seen;
        let is_suspended = object.spec_as::<Addon>().is_some_and(|addon| addon.suspend);
        let done = Rollback {
            name: object.name().clone(),
            from: seen.revision,
            to: revision,
            is_suspended,
        };
        if revision == seen.revision {
            return Ok(done);
        }
        let sealed = store_call(self.parts.store.addon_revision(name, revision)).await?;
        let sealed = sealed.ok_or_else(|| {
            Status::not_found(format!(
                "addon \"{name}\" has no revision {revision}; see: towline history addon {name}"
            ))
        })?;
        let mut restored = object.clone();
        let mut edit = ObjectEdit::default();
        if let Spec::Addon(addon) = &mut restored.spec {
            *addon = addon.clone().with_revision_of(self.unseal(name, &sealed)?);
            edit.sources.push((object.name().clone(), self.seal(name, addon)));
        }
        let origin = restored.spec_as::<Addon>().and_then(|addon| addon.source.origin.clone());
        edit.put.push(restored.redacted());
        self.change_history(seen, edit, |history| {
            if let Some((current, failure)) = history.current_mut().zip(failure) {
                current.outcome = Some(failure);
            }
            let entry = history.push(revision, Some(Timestamp::now()), author);
            entry.rollback_from = Some(seen.revision);
            entry.origin = origin;
        })
        .await
        .map(|()| done)
    }

    pub(crate) async fn roll_back(
        &self,
        name: &str,
        revision: Option<Fingerprint>,
        author: &str,
    ) -> Result<Rollback, Status> {
        let seen = self.seen(name)?;
        let revision = revision.or(seen.history.last_good()).ok_or_else(|| {
            Status::conflict(format!("no other revision of addon \"{name}\" was rolled out to its end; name one from: towline history addon {name}"))
        })?;
        self.return_to(&seen, revision, Some(author), None).await
    }

    pub(crate) async fn approve(
        &self,
        name: &str,
        wanted: &ApprovalRequest,
        by: String,
    ) -> Result<Approval, Status> {
        let seen = self.seen(name)?;
        let refuse = |text: String| {
            Err(Status::conflict(format!("nothing was approved: addon \"{name}\" {text}")))
        };
        let Some((_, rollout)) = self.describe_rollouts([&seen.object].into_iter()).pop() else {
            return refuse("has been deleted".to_owned());
        };
        let wave = match (rollout.awaits_approval, wanted) {
            (_, ApprovalRequest { revision: Some(revision), .. }) if *revision != seen.revision => {
                return refuse(format!("is at revision {}, and not at {revision}", seen.revision));
            }
            (Some(wave), ApprovalRequest { wave: Some(other), .. }) if wave != *other => {
                return refuse(format!("waits at wave {wave}, and not at {other}"));
            }
            (Some(wave), _) => wave,
            (None, _) => {
                return refuse(format!(
                    "is {}, and none of its waves waits for an approval now",
                    rollout.state
                ));
            }
        };
        let approval = Approval { revision: seen.revision, wave, by, time: Timestamp::now() };
        let add = |history: &mut History| {
            if let Some(current) = history.current_mut() {
                current.approvals.push(approval.clone());
            }
        };
        self.change_history(&seen, ObjectEdit::default(), add).await?;
        Ok(approval)
    }

    async fn record_outcome(
        &self,
        name: &AddonName,
        DueOutcome { number, outcome, rollback_to }: DueOutcome,
    ) -> Result<(), Status> {
        let Some(seen) = self.seen(name.as_str()).ok().filter(|seen| seen.number == number) else {
            return Ok(());
        };
        match rollback_to {
            Some(revision) => {
                let done = self.return_to(&seen, revision, None, Some(outcome)).await?;
                let text = format!("the hub {done}, since its rollout has failed");
                tracing::warn!("{text}");
                AuditEntry::record_own_change(
                    &self.parts.audit,
                    "update",
                    Call::RollBackAddon.route().path_with(&[name.as_str()]),
                    text,
                );
            }
            None => {
                let set = |history: &mut History| {
                    let current = history.current_mut().filter(|current| !current.is_rolled_out());
                    if let Some(current) = current {
                        current.outcome = Some(outcome);
                    }
                };
                self.change_history(&seen, ObjectEdit::default(), set).await?;
            }
        }
        self.parts.mirror.sync().await
    }

    async fn record_awaited_wave(
        &self,
        name: &AddonName,
        (number, wave): (u64, usize),
    ) -> Result<(), Status> {
        let Some(seen) = self.seen(name.as_str()).ok().filter(|seen| seen.number == number) else {
            return Ok(());
        };
        let set = |history: &mut History| {
            history.current_mut().into_iter().for_each(|current| current.awaited_wave = Some(wave))
        };
        self.change_history(&seen, ObjectEdit::default(), set).await?;
        self.parts.mirror.sync().await
    }

    /// Records how each rollout ends, and makes the rollbacks that Addons ask for.
    pub(super) async fn record_outcomes(&self) -> Infallible {
        let mut rollouts = self.rollouts.subscribe();
        loop {
            let planned = rollouts.borrow_and_update().clone();
            let mut has_failed = false;
            for (name, rollout) in &planned.addons {
                let recorded = match (rollout.due.clone(), rollout.awaited) {
                    (Some(due), _) => self.record_outcome(name, due).await,
                    (None, Some(awaited)) => self.record_awaited_wave(name, awaited).await,
                    (None, None) => continue,
                };
                if let Err(status) = recorded {
                    has_failed = true;
                    // After a conflict, another replica or a user has been quicker.
                    if status.code != http::StatusCode::CONFLICT {
                        tracing::warn!(
                            "cannot record how the rollout of addon \"{name}\" has ended: {status}"
                        );
                    }
                }
            }
            tokio::select! {
                _ = rollouts.changed() => {}
                () = tokio::time::sleep(RETRY), if has_failed => {}
            }
        }
    }
}
