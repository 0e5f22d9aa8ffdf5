//! Applying one commit of a Repository: all of it, or none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use towline_addon::source::Loader;
use towline_api::objects::{
    Kind, Object, ObjectReference, Repository, SourceStatus, ValidationError,
};
use towline_api::v1::{Change, DeleteRequest, StatusCause};
use towline_api::{Fingerprint, ObjectName};
use towline_fetch::Remote;
use towline_runtime::Failure;
use towline_store::{ObjectEdit, Owner, SourceState};

use super::check::{Follower, UpdateError, overtaken};
use super::expand::{check_history, take_values};
use super::{SourceController, blocking};
use crate::registry::{Admitted, ApplyError, ObjectSet, Purpose, StoredState, transact};

const MAX_WARNINGS: usize = 100;

/// What a Repository's directory holds.
pub(super) struct Content<'a> {
    pub(super) name: &'a ObjectName,
    pub(super) spec: &'a Repository,
    /// The objects, in the order of their manifests.
    pub(super) objects: Vec<ObjectReference>,
}

/// Keeps an Addon suspended if an administrator has suspended it.
pub(super) fn keep_suspension(
    objects: &ObjectSet,
    reference: &ObjectReference,
    manifest: &mut Value,
) {
    if objects.state(reference).owner.as_ref().is_some_and(|owner| owner.is_suspended_by_hand) {
        manifest["spec"]["suspend"] = true.into();
    }
}

impl<'a> Content<'a> {
    /// Checks that the Repository may manage each object, and that there is any.
    pub(super) fn read<'v>(
        name: &'a ObjectName,
        spec: &'a Repository,
        manifests: impl Iterator<Item = &'v Value>,
        known: &ObjectSet,
    ) -> Result<Self, ApplyError> {
        let mut seen = BTreeSet::new();
        let mut one = |manifest: &Value| {
            let object = ObjectReference::to(&Object::read(manifest)?);
            let exists = known.get(object.kind, object.name.as_str()).is_some();
            let problem = match known.state(&object).owner.as_ref().map(|owner| &owner.repository) {
                _ if !spec.may_manage(object.kind) => format!(
                    "repository \"{name}\" may not manage {}; an administrator can add {:?} to its kinds",
                    object.kind.plural(),
                    object.kind
                ),
                _ if !seen.insert(object.clone()) => format!("{object} is given twice"),
                Some(other) if other != name => {
                    format!("repository \"{other}\" manages {object}; remove it there first")
                }
                None if exists && !spec.adopt => format!(
                    "{object} exists, and repository \"{name}\" has not made it; to take it over, set adopt: true in the Repository"
                ),
                _ => return Ok(object),
            };
            Err(ValidationError::at(&[], problem))
        };
        let mut objects = Vec::new();
        let mut causes = Vec::new();
        for (index, manifest) in manifests.enumerate() {
            match one(manifest) {
                Ok(object) => objects.push(object),
                Err(error) => causes.push(StatusCause::new(index, error)),
            }
        }
        if causes.is_empty() {
            Ok(Self { name, spec, objects })
        } else {
            Err(ApplyError::Invalid(causes))
        }
    }

    /// Returns the Addons that have left the directory.
    pub(super) fn departed_addons(&self, known: &ObjectSet) -> Vec<ObjectReference> {
        let is_departed = |object: &ObjectReference| {
            known.state(object).owner.as_ref().is_some_and(|owner| owner.repository == *self.name)
                && !self.objects.contains(object)
        };
        known.of_kind(Kind::Addon).map(ObjectReference::to).filter(is_departed).collect()
    }

    /// Returns the objects that have left the directory: those to delete, and those to keep.
    fn departed(&self, stored: &StoredState) -> (Vec<ObjectReference>, Vec<ObjectReference>) {
        let present = BTreeSet::from_iter(&self.objects);
        let own = stored.states.iter().filter(|(_, state)| {
            state.owner.as_ref().is_some_and(|owner| owner.repository == *self.name)
        });
        let left =
            own.map(|(object, _)| object).filter(|object| !present.contains(object)).cloned();
        left.partition(|object| object.kind != Kind::Plane && self.spec.may_manage(object.kind))
    }
}

impl SourceController {
    /// Plans the apply of `admitted`, and the deletion of what has left the directory. Also returns warnings.
    pub(super) fn plan_content(
        &self,
        stored: &StoredState,
        content: &Content<'_>,
        admitted: &Admitted,
    ) -> Result<(ObjectEdit, Vec<Change>, Vec<String>), ApplyError> {
        let (deleted, kept) = content.departed(stored);
        let mut remaining = stored.clone();
        remaining.objects.retain(|object| !deleted.contains(&ObjectReference::to(object)));
        let (mut edit, mut changes) = self.parts.registry.plan_apply(&remaining, admitted, None)?;
        let mut applied = stored.clone();
        let replaced = BTreeSet::from_iter(edit.put.iter().map(ObjectReference::to));
        applied.objects.retain(|object| !replaced.contains(&ObjectReference::to(object)));
        applied.objects.extend(edit.put.clone());
        let request = DeleteRequest { objects: deleted, ignore_not_found: true };
        let refused = |status: towline_api::Status| {
            towline_api::Status::new(http::StatusCode::UNPROCESSABLE_ENTITY, status.message)
        };
        changes.extend(
            self.parts.registry.plan_delete(&applied, &request, &mut edit).map_err(refused)?,
        );
        for object in &kept {
            stored
                .edit_state(&mut edit, object)
                .owner
                .iter_mut()
                .for_each(|owner| owner.manifest = None);
        }
        let warning = |object: &ObjectReference| {
            format!(
                "{object} has left the directory, and is kept; to delete it, run: towline delete {object}"
            )
        };
        Ok((edit, changes, kept.iter().map(warning).collect()))
    }

    /// Returns a manifest's fingerprint, which a commit that leaves the object and its files alone does not change.
    pub(super) fn manifest_fingerprint(&self, manifest: &Value) -> Fingerprint {
        let mut manifest = manifest.clone();
        if let Some(source) = manifest.pointer_mut("/spec/source").and_then(Value::as_object_mut) {
            source.remove("origin");
            // The files with stand-ins change whenever the real ones do, and a preview has only those.
            let masked = source.remove("decrypted").map(|mut parts| parts["masked_files"].take());
            if let (Some(Value::Object(files)), Some(Value::Object(masked))) =
                (source.get_mut("files"), masked)
            {
                files.extend(masked);
            }
        }
        self.fingerprint(&manifest)
    }

    pub(super) async fn update_repository(
        &self,
        loader: &Arc<Loader>,
        remote: &Remote,
        follower: &Follower,
        settings: Option<Fingerprint>,
    ) -> Result<Vec<Change>, UpdateError> {
        let Some(spec) = follower.object.spec_as::<Repository>() else { return Ok(Vec::new()) };
        let name = &follower.reference.name;
        let permit = self.load_permits.acquire().await;
        let (reader, remote, reference, ancestor) =
            (loader.clone(), remote.clone(), follower.reference.clone(), follower.ancestor.clone());
        let read = move || {
            check_history(&reader, &remote, &reference, ancestor.as_ref())?;
            let checkout = reader.fetcher.checkout(&remote)?;
            Ok::<_, Failure>((
                checkout.origin.clone(),
                reader.read_repository(&checkout, &remote.path)?,
            ))
        };
        let (origin, mut documents) = blocking(read).await??;
        drop(permit);
        if documents.is_empty() {
            return Err(Failure::input(
                "its directory holds no object, so nothing is applied or deleted",
            )
            .into());
        }
        let known = self.parts.registry.snapshot();
        let content =
            Content::read(name, spec, documents.iter().map(|document| &document.value), &known);
        let content = content.map_err(|error| {
            UpdateError::of(error, |index, path| format!("{}: ", documents[index].location(path)))
        })?;

        // An object whose manifest is as it was last applied is left alone, so that a rollback holds.
        let mut changed = Vec::new();
        let mut manifests = Vec::new();
        for (index, (document, object)) in documents.iter_mut().zip(&content.objects).enumerate() {
            let fingerprint = self.manifest_fingerprint(&document.value);
            if known
                .state(object)
                .owner
                .as_ref()
                .is_none_or(|owner| owner.manifest != Some(fingerprint))
            {
                keep_suspension(&known, object, &mut document.value);
                changed.push((index, fingerprint));
                manifests.push(document.value.take());
            }
        }
        let invalid = |error| match error {
            ApplyError::Failed(status) if status.code == http::StatusCode::UNPROCESSABLE_ENTITY => {
                Failure::input(status.message).into()
            }
            error => UpdateError::of(error, |index, path| {
                format!("{}: ", documents[changed[index].0].location(path))
            }),
        };
        let loader = self.loader_beside(loader, &manifests).unwrap_or_else(|| loader.clone());
        // What an Addon follows may be away for a moment, so such a commit is tried again at the next check.
        let passing = |error| match invalid(error) {
            UpdateError::Source(failure) => UpdateError::Source(Failure::access(failure.message)),
            other => other,
        };
        let mut expanded = self.expand_all(&loader, manifests).await.map_err(passing)?;
        let sent = take_values(&mut expanded);
        let admitted =
            self.parts.registry.admit_all(&sent, Purpose::Apply).await.map_err(invalid)?;
        let moves =
            self.parts.addons.check_moves(&admitted, &content.departed_addons(&known)).await;
        moves.map_err(|status| invalid(status.into()))?;
        let mut warnings = Vec::from_iter(
            expanded.iter().filter_map(|one| one.warning.clone()).chain(admitted.warnings()),
        );
        warnings.extend(self.parts.registry.warnings(&sent, &admitted.objects, true).await);

        let owners: BTreeMap<_, _> = content
            .objects
            .iter()
            .map(|object| {
                (
                    object,
                    known
                        .get(object.kind, object.name.as_str())
                        .map(|_| &known.state(object).owner),
                )
            })
            .collect();
        transact(&self.parts.store, |stored| {
            follower.check_unchanged(stored)?;
            if owners.iter().any(|(object, owner)| {
                stored.has(object).then(|| &stored.state(object).owner) != *owner
            }) {
                return Err(overtaken().into());
            }
            let (mut edit, changes, kept) =
                self.plan_content(stored, &content, &admitted).map_err(invalid)?;
            for ((index, fingerprint), expanded) in changed.iter().zip(&expanded) {
                let state = stored.edit_state(&mut edit, &content.objects[*index]);
                let is_suspended_by_hand =
                    state.owner.as_ref().is_some_and(|owner| owner.is_suspended_by_hand);
                state.owner = Some(Owner {
                    repository: name.clone(),
                    manifest: Some(*fingerprint),
                    is_suspended_by_hand,
                });
                expanded.source.iter().for_each(|source| state.source = source.clone());
            }
            let status = SourceStatus { accepted: Some(origin), problem: None };
            let warnings = kept.into_iter().chain(warnings).take(MAX_WARNINGS).collect();
            stored.edit_state(&mut edit, &follower.reference).source =
                SourceState { status, settings, files: None, warnings };
            Ok((edit, changes))
        })
        .await?
    }
}
