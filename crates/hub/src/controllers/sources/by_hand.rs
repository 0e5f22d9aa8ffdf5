//! What administrators do to objects: applying, deleting, suspending and resuming them.

use serde_json::Value;
use towline_api::objects::{
    Kind, Object, ObjectReference, REDACTED, Repository, Spec, ValidationError,
};
use towline_api::v1::{Change, DeleteRequest, Effect, StatusCause};
use towline_api::{ObjectName, Status};
use towline_store::ObjectEdit;

use super::SourceController;
use super::check::CheckMode;
use super::expand::take_values;
use crate::registry::{Admitted, ApplyError, Purpose, StoredState, no_such_object, transact};

/// What an apply did or, in a dry run, would do.
#[derive(Debug)]
pub(crate) struct Applied {
    /// The objects, redacted. They are in the request's order, as `changes` are.
    pub(crate) objects: Vec<Object>,
    pub(crate) changes: Vec<Change>,
    /// The warnings from fetching and from admission. The registry gives the rest.
    pub(crate) warnings: Vec<String>,
}

/// Returns the Repository that would undo a change to the object.
fn active_owner<'a>(stored: &'a StoredState, object: &ObjectReference) -> Option<&'a ObjectName> {
    let owner = stored.state(object).owner.as_ref().filter(|owner| owner.manifest.is_some())?;
    let repository = stored.get(Kind::Repository, &owner.repository)?.spec_as::<Repository>()?;
    (!repository.suspend && repository.may_manage(object.kind)).then_some(&owner.repository)
}

fn managed(object: &ObjectReference, repository: &ObjectName) -> String {
    format!(
        "repository \"{repository}\" manages {object}; change it there, or first run: towline suspend repository {repository}"
    )
}

/// Drops an Addon's `origin`, unless its files are those that the hub has stored.
fn forget_origin(value: &mut Value) {
    let Some(source) = value.pointer_mut("/spec/source").and_then(Value::as_object_mut) else {
        return;
    };
    let mut files = source.get("files").and_then(Value::as_object).into_iter().flatten();
    if files.any(|(_, text)| text != REDACTED) {
        source.remove("origin");
    }
}

impl SourceController {
    pub(crate) async fn apply(
        &self,
        mut sent: Vec<Value>,
        is_dry_run: bool,
        author: &str,
    ) -> Result<Applied, ApplyError> {
        sent.iter_mut().for_each(forget_origin);
        let loader = self.loader();
        let loader = self.loader_beside(&loader, &sent).unwrap_or(loader);
        let mut expanded = self.expand_all(&loader, sent).await?;
        let admitted =
            self.parts.registry.admit_all(&take_values(&mut expanded), Purpose::Apply).await?;
        self.parts.addons.check_moves(&admitted, &[]).await?;
        let changes = transact(&self.parts.store, |stored| {
            let (mut edit, changes) =
                self.parts.registry.plan_apply(stored, &admitted, Some(author))?;
            let mut causes = Vec::new();
            for (index, (change, expanded)) in changes.iter().zip(&expanded).enumerate() {
                let object = change.reference();
                let state = stored.edit_state(&mut edit, &object);
                expanded.source.iter().for_each(|source| state.source = source.clone());
                if change.effect == Effect::Unchanged {
                    continue;
                }
                state.owner.iter_mut().for_each(|owner| owner.manifest = None);
                state.source.settings.take_if(|_| object.kind == Kind::Repository);
                let problem =
                    active_owner(stored, &object).map(|repository| managed(&object, repository));
                causes.extend(
                    problem
                        .map(|problem| StatusCause::new(index, ValidationError::at(&[], problem))),
                );
            }
            match causes.is_empty() {
                true => Ok((if is_dry_run { ObjectEdit::default() } else { edit }, changes)),
                false => Err(ApplyError::Invalid(causes)),
            }
        })
        .await??;
        let warnings =
            expanded.into_iter().filter_map(|one| one.warning).chain(admitted.warnings()).collect();
        Ok(Applied { objects: admitted.objects, changes, warnings })
    }

    /// Checks the Repositories among some applied objects now, and returns a warning for each that fails.
    pub(crate) async fn check_repositories(&self, applied: &[Object]) -> Vec<String> {
        let repositories = applied
            .iter()
            .filter(|object| object.kind() == Kind::Repository && !object.is_suspended());
        let wanted = Vec::from_iter(repositories.map(ObjectReference::to));
        let checked = self.check_now(&wanted, CheckMode::Requested).await;
        let problems = checked
            .sources
            .iter()
            .filter_map(|source| Some((&source.object.name, source.status.problem.as_ref()?)));
        problems.map(|(name, problem)| format!("repository \"{name}\": {problem}")).collect()
    }

    /// Deletes objects. A Repository's objects stay when it is deleted, and no longer belong to it.
    pub(crate) async fn delete(&self, wanted: &DeleteRequest) -> Result<Vec<Change>, Status> {
        self.parts.addons.check_moves(&Admitted::default(), &wanted.objects).await?;
        let is_deleted = |name: &ObjectName| {
            wanted.objects.iter().any(|one| one.kind == Kind::Repository && one.name == *name)
        };
        transact(&self.parts.store, |stored| {
            let mut edit = ObjectEdit::default();
            for object in &wanted.objects {
                if let Some(repository) =
                    active_owner(stored, object).filter(|name| !is_deleted(name))
                {
                    return Err(Status::conflict(managed(object, repository)));
                }
            }
            for (object, _) in stored.states.iter().filter(|(_, state)| {
                state.owner.as_ref().is_some_and(|owner| is_deleted(&owner.repository))
            }) {
                stored.edit_state(&mut edit, object).owner = None;
            }
            self.parts
                .registry
                .plan_delete(stored, wanted, &mut edit)
                .map(|changes| (edit, changes))
        })
        .await?
    }

    /// Sets `spec.suspend`. That is allowed for a Repository's Addon too, and no commit undoes it.
    pub(crate) async fn suspend(
        &self,
        reference: &ObjectReference,
        suspend: bool,
    ) -> Result<Change, Status> {
        let ObjectReference { kind, name } = reference;
        transact(&self.parts.store, |stored| {
            let before = stored
                .get(*kind, name)
                .ok_or_else(|| no_such_object(*kind, name.as_str(), stored.objects.iter()))?;
            let mut object = before.clone();
            let mut edit = ObjectEdit::default();
            let state = stored.edit_state(&mut edit, reference);
            state.owner.iter_mut().for_each(|owner| owner.is_suspended_by_hand = suspend);
            let mut revision = None;
            match &mut object.spec {
                Spec::Addon(addon) => (addon.suspend, revision) = (suspend, addon.source.revision),
                // Its objects may be changed by hand meanwhile, so its commit is applied again afterwards.
                Spec::Repository(repository) => {
                    (repository.suspend, state.source.settings) = (suspend, None)
                }
                _ => {
                    return Err(Status::bad_request(
                        "only an Addon or a Repository can be suspended",
                    ));
                }
            }
            let effect = if object == *before { Effect::Unchanged } else { Effect::Configured };
            edit.put.extend((effect == Effect::Configured).then_some(object));
            Ok((edit, Change { kind: *kind, name: name.clone(), effect, revision }))
        })
        .await?
    }
}
