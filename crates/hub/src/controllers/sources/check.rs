//! Checking one source, and bringing the objects that follow it up to date.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use tokio::time::Instant;
use towline_addon::source::Loader;
use towline_api::objects::{Kind, Object, ObjectReference, Origin, SourceStatus, Spec};
use towline_api::v1::{Call, Change, CheckedSource, Effect, SyncResult};
use towline_api::{Fingerprint, Status};
use towline_fetch::Remote;
use towline_runtime::{Failure, FailureKind};
use towline_store::{ObjectEdit, SourceState};

use super::expand::with_problem;
use super::{SourceController, blocking};
use crate::audit::AuditEntry;
use crate::limits;
use crate::registry::{ApplyError, ObjectSet, Purpose, StoredState, transact};

/// How often a check starts again after another writer was quicker.
const TRIES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CheckMode {
    /// A version that was refused for good is not fetched again for a while.
    Routine,
    /// Someone waits for the result, so a refused version is tried again.
    Requested,
    /// As `Requested`, and the history may have been rewritten.
    AllowRewrite,
}

/// A version that was refused, and the circumstances under which it would be refused again.
pub(super) struct Refused {
    version: Origin,
    settings: Option<Fingerprint>,
    logins: Fingerprint,
    until: Instant,
}

/// An object as a check has found it.
pub(super) struct Follower {
    pub(super) reference: ObjectReference,
    pub(super) object: Object,
    pub(super) state: SourceState,
    /// The version whose history the new one must continue.
    pub(super) ancestor: Option<Origin>,
}

/// Why an update was not stored.
pub(super) enum UpdateError {
    /// The version is refused, or could not be fetched.
    Source(Failure),
    /// The hub has failed, or another writer was quicker.
    Hub(Status),
}

impl From<Failure> for UpdateError {
    fn from(failure: Failure) -> Self {
        Self::Source(failure)
    }
}

impl From<Status> for UpdateError {
    fn from(status: Status) -> Self {
        Self::Hub(status)
    }
}

impl UpdateError {
    /// `place` gives the text to put before the mistake at some keys of the object at some index.
    pub(super) fn of(error: ApplyError, place: impl Fn(usize, &[String]) -> String) -> Self {
        match error {
            ApplyError::Failed(status) => Self::Hub(status),
            ApplyError::Invalid(causes) => {
                let each = causes.iter().map(|cause| {
                    format!("{}{}", place(cause.index, &cause.path), cause.to_error())
                });
                Failure::input(Vec::from_iter(each).join("; ")).into()
            }
        }
    }
}

pub(super) fn overtaken() -> Status {
    Status::conflict("its objects were changed during the check")
}

impl Follower {
    /// Fails unless the store has the object and its state as the check has found them.
    pub(super) fn check_unchanged(&self, stored: &StoredState) -> Result<(), Status> {
        let is_same = stored.get(self.reference.kind, &self.reference.name) == Some(&self.object)
            && stored.state(&self.reference).source == self.state;
        is_same.then_some(()).ok_or_else(overtaken)
    }
}

/// Returns the source that an object follows, unless it is suspended.
pub(super) fn remote_of(object: &Object) -> Option<Remote> {
    Remote::of(object.subscription().filter(|_| !object.is_suspended())?).ok()
}

/// Groups objects by the key of the source that they follow.
pub(super) fn by_source<'a>(
    objects: impl Iterator<Item = &'a Object>,
) -> BTreeMap<String, Vec<&'a Object>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (remote, object) in objects.filter_map(|object| Some((remote_of(object)?, object))) {
        groups.entry(remote.key()).or_default().push(object);
    }
    groups
}

/// Lists the Addons that `source` is or manages, as changes that have left them unchanged.
fn addons_of<'a>(
    objects: &'a ObjectSet,
    source: &'a ObjectReference,
) -> impl Iterator<Item = Change> + 'a {
    objects.iter().filter_map(move |object| {
        let reference = ObjectReference::to(object);
        let owner =
            objects.state(&reference).owner.as_ref().filter(|_| source.kind == Kind::Repository);
        let is_own =
            reference == *source || owner.is_some_and(|owner| owner.repository == source.name);
        let (_, addon) = object.as_addon().filter(|(_, addon)| is_own && !addon.suspend)?;
        Some(Change {
            kind: Kind::Addon,
            name: reference.name,
            effect: Effect::Unchanged,
            revision: addon.source.revision,
        })
    })
}

impl SourceController {
    async fn store_state(&self, follower: &Follower, state: SourceState) -> Result<(), Status> {
        if state == follower.state {
            return Ok(());
        }
        transact(&self.parts.store, |stored| {
            follower.check_unchanged(stored)?;
            let mut edit = ObjectEdit::default();
            stored.edit_state(&mut edit, &follower.reference).source = state;
            Ok((edit, ()))
        })
        .await?
    }

    async fn update_addon(
        &self,
        loader: &Arc<Loader>,
        follower: &Follower,
    ) -> Result<Vec<Change>, UpdateError> {
        let mut object = follower.object.clone();
        let Spec::Addon(addon) = &mut object.spec else { return Ok(Vec::new()) };
        let (files, state) = self
            .fetch_files(
                loader,
                &follower.reference,
                addon.source.clone(),
                follower.ancestor.clone(),
            )
            .await?;
        // A commit that leaves the addon's files as they were starts no rollout, and ends no rollback.
        if state.files == follower.state.files {
            self.store_state(follower, state).await?;
            return Ok(Vec::new());
        }
        let whole = self.parts.addons.whole_addon(&follower.reference.name).await?;
        *addon = whole
            .filter(|whole| whole.source.revision == addon.source.revision)
            .ok_or_else(overtaken)?;
        addon.source.take_files_of(files);
        let invalid = |error| UpdateError::of(error, |_, _| String::new());
        let admitted = self
            .parts
            .registry
            .admit_all(&[object.to_json()], Purpose::Apply)
            .await
            .map_err(invalid)?;
        transact(&self.parts.store, |stored| {
            follower.check_unchanged(stored)?;
            let (mut edit, changes) =
                self.parts.registry.plan_apply(stored, &admitted, None).map_err(invalid)?;
            stored.edit_state(&mut edit, &follower.reference).source = state;
            Ok((edit, changes))
        })
        .await?
    }

    fn settings(&self, object: &Object) -> Option<Fingerprint> {
        match &object.spec {
            Spec::Addon(addon) => self.source_settings(&addon.source),
            spec => Some(self.fingerprint(spec)),
        }
    }

    async fn update(
        &self,
        loader: &Arc<Loader>,
        remote: &Remote,
        version: &Origin,
        follower: &Follower,
        mode: CheckMode,
    ) -> Result<Vec<Change>, UpdateError> {
        let Follower { reference, state, .. } = follower;
        let settings = self.settings(&follower.object);
        if state.settings == settings
            && state
                .status
                .accepted
                .as_ref()
                .is_some_and(|accepted| accepted.is_same_version(version))
        {
            let status = SourceStatus { problem: None, ..state.status.clone() };
            self.store_state(follower, SourceState { status, ..state.clone() }).await?;
            return Ok(Vec::new());
        }
        let logins = self.logins();
        let is_known = |refused: &Refused| {
            refused.version == *version
                && refused.settings == settings
                && refused.logins == logins
                && Instant::now() < refused.until
        };
        let is_reported = state
            .status
            .problem
            .as_ref()
            .is_some_and(|problem| problem.origin.as_ref() == Some(version));
        if mode == CheckMode::Routine
            && is_reported
            && self.refused.lock().get(reference).is_some_and(is_known)
        {
            return Ok(Vec::new());
        }
        let updated = match reference.kind {
            Kind::Repository => self.update_repository(loader, remote, follower, settings).await,
            _ => self.update_addon(loader, follower).await,
        };
        let mut refused = self.refused.lock();
        refused.remove(reference);
        if matches!(&updated, Err(UpdateError::Source(failure)) if failure.kind == FailureKind::Input)
        {
            let until = Instant::now() + limits::REFUSAL_MEMORY;
            refused.insert(
                reference.clone(),
                Refused { version: version.clone(), settings, logins, until },
            );
        }
        updated
    }

    /// Checks one object, unless it no longer follows the source with this key.
    async fn check_one(
        &self,
        loader: &Arc<Loader>,
        key: &str,
        reference: &ObjectReference,
        mode: CheckMode,
        objects: &ObjectSet,
    ) -> Result<Vec<Change>, Status> {
        let Some(object) = objects.get(reference.kind, reference.name.as_str()) else {
            return Ok(Vec::new());
        };
        let Some(remote) = remote_of(object).filter(|remote| remote.key() == key) else {
            return Ok(Vec::new());
        };
        let state = objects.state(reference).source.clone();
        let ancestor = state.status.accepted.clone().filter(|_| mode != CheckMode::AllowRewrite);
        let follower =
            Follower { reference: reference.clone(), object: object.clone(), state, ancestor };
        let (asking, asked) = (loader.clone(), remote.clone());
        let (version, updated) = match blocking(move || asking.fetcher.resolve(&asked)).await? {
            Ok(version) => (
                Some(version.clone()),
                self.update(loader, &remote, &version, &follower, mode).await,
            ),
            Err(error) => (None, Err(Failure::from(error).into())),
        };
        match updated {
            Ok(changes) => {
                changes.iter().for_each(|change| self.record(reference, version.as_ref(), change));
                Ok(changes)
            }
            Err(UpdateError::Hub(status)) => Err(status),
            Err(UpdateError::Source(failure)) => {
                let status = with_problem(&follower.state.status, version, &failure);
                let news = status.problem.iter().filter(|_| status != follower.state.status);
                news.for_each(|problem| tracing::warn!("{reference} is left unchanged: {problem}"));
                self.store_state(&follower, SourceState { status, ..follower.state.clone() })
                    .await
                    .map(|()| Vec::new())
            }
        }
    }

    fn record(&self, source: &ObjectReference, version: Option<&Origin>, change: &Change) {
        let Some((verb, version)) = change.effect.verb().zip(version) else { return };
        let text = format!("{change}, since {source} follows {} to {version}", version.url);
        tracing::info!("{text}");
        let path = Call::Object.route().path_with(&[change.kind.name(), change.name.as_str()]);
        AuditEntry::record_own_change(&self.parts.audit, verb, path, text);
    }

    /// Checks the objects that follow the source with this key, which is asked and fetched once for all.
    pub(super) async fn check(
        &self,
        key: &str,
        mut followers: Vec<ObjectReference>,
        mode: CheckMode,
    ) -> Vec<Change> {
        let lock = self.locks.lock().entry(key.to_owned()).or_default().clone();
        let guard = lock.lock_owned().await;
        let mut changes = Vec::new();
        for _ in 0..TRIES {
            if followers.is_empty() || self.parts.mirror.sync().await.is_err() {
                break;
            }
            // The objects are read before the source is asked, so no version can replace a newer one.
            let objects = self.parts.registry.snapshot();
            let loader = self.loader();
            for reference in std::mem::take(&mut followers) {
                match self.check_one(&loader, key, &reference, mode, &objects).await {
                    Ok(made) => {
                        // Each rollout starts as soon as it is stored, without waiting for the others.
                        if !made.is_empty() {
                            let _ = self.parts.mirror.sync().await;
                        }
                        changes.extend(made);
                    }
                    Err(status) if status.code == StatusCode::CONFLICT => followers.push(reference),
                    Err(status) => {
                        tracing::warn!("cannot check the source of {reference}: {status}")
                    }
                }
            }
            // Deleting a checkout takes a while.
            tokio::task::spawn_blocking(move || drop(loader));
        }
        let _ = self.parts.mirror.sync().await;
        drop(guard);
        self.locks.lock().retain(|_, lock| Arc::strong_count(lock) > 1);
        changes
    }

    pub(super) async fn check_now(
        &self,
        wanted: &[ObjectReference],
        mode: CheckMode,
    ) -> SyncResult {
        let objects = self.parts.registry.snapshot();
        let groups =
            by_source(wanted.iter().filter_map(|one| objects.get(one.kind, one.name.as_str())));
        let checks = Vec::from_iter(groups.iter().map(|(key, group)| {
            self.check(key, group.iter().map(|object| ObjectReference::to(object)).collect(), mode)
        }));
        let mut changes: Vec<Change> =
            stream::iter(checks).buffered(limits::SOURCE_CHECKS).concat().await;
        changes.retain(|change| change.effect != Effect::Unchanged);
        let objects = self.parts.registry.snapshot();
        for other in wanted.iter().flat_map(|source| addons_of(&objects, source)) {
            if !changes.iter().any(|change| change.reference() == other.reference()) {
                changes.push(other);
            }
        }
        let checked = |object: &ObjectReference| CheckedSource {
            object: object.clone(),
            status: objects.state(object).source.status.clone(),
        };
        SyncResult { sources: wanted.iter().map(checked).collect(), changes }
    }

    /// Checks these objects' sources now, or all sources. An Addon that a Repository manages stands for that
    /// Repository too.
    pub(crate) async fn sync(
        &self,
        named: &[ObjectReference],
        allows_rewrite: bool,
    ) -> Result<SyncResult, Status> {
        let objects = self.parts.registry.snapshot();
        let mut wanted = Vec::new();
        for reference in named {
            let object = objects.find(reference.kind, reference.name.as_str())?;
            let owner = objects
                .state(reference)
                .owner
                .as_ref()
                .and_then(|owner| objects.get(Kind::Repository, owner.repository.as_str()));
            let own = Vec::from_iter(
                owner.into_iter().chain([object]).filter(|object| remote_of(object).is_some()),
            );
            if own.is_empty() || object.is_suspended() {
                let why = if object.is_suspended() {
                    "is suspended"
                } else if owner.is_some() {
                    "belongs to a Repository that is suspended"
                } else {
                    "follows no source"
                };
                return Err(Status::conflict(format!("{reference} {why}")));
            }
            wanted.extend(own.into_iter().map(ObjectReference::to));
        }
        if named.is_empty() {
            wanted.extend(
                objects
                    .iter()
                    .filter(|object| remote_of(object).is_some())
                    .map(ObjectReference::to),
            );
        }
        wanted.sort();
        wanted.dedup();
        Ok(self
            .check_now(
                &wanted,
                if allows_rewrite { CheckMode::AllowRewrite } else { CheckMode::Requested },
            )
            .await)
    }
}
