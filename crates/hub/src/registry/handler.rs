//! What a kind may add to the registry's rules.
//!
//! A kind that the hub only stores needs nothing here. A kind with a controller, a status or checks
//! that need the hub implements [`KindHandler`], and is listed in `startup::assemble`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use async_trait::async_trait;
use serde_json::Value;
use towline_api::objects::{Kind, Object, ObjectReference, ValidationError};
use towline_api::v1::History;
use towline_api::{Fingerprint, ObjectName, Status};
use towline_store::{ObjectEdit, ObjectRecord, ObjectState, PlaneEdit, SealedObject};

/// Why an object is not admitted.
pub(crate) enum AdmissionError {
    /// The object is invalid. The caller gets the errors of all invalid objects together.
    Invalid(ValidationError),
    /// The hub could not check the object.
    Unchecked(Status),
}

impl From<ValidationError> for AdmissionError {
    fn from(error: ValidationError) -> Self {
        Self::Invalid(error)
    }
}

impl From<Status> for AdmissionError {
    fn from(status: Status) -> Self {
        Self::Unchecked(status)
    }
}

/// What admission yields beside the object.
#[derive(Default)]
pub(crate) struct Admission {
    /// The whole spec, encrypted, for a kind whose secrets are redacted from the stored object.
    pub(crate) sealed_spec: Option<String>,
    /// The same, for a kind that has no revisions.
    pub(crate) sealed_object: Option<SealedObject>,
    pub(crate) warnings: Vec<String>,
}

/// What an object is admitted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// A diff, whose caller must learn nothing about the secrets.
    Preview,
}

/// The state of an object that has none stored.
pub(super) static NO_STATE: LazyLock<ObjectState> = LazyLock::new(ObjectState::default);

/// What the store holds, as the transaction that changes it sees it.
#[derive(Clone, Default)]
pub(crate) struct StoredState {
    /// The ids of all objects. One that this release cannot read can still be deleted.
    ids: HashSet<String>,
    pub(crate) states: BTreeMap<ObjectReference, ObjectState>,
    /// The objects, without those that this release cannot read.
    pub(crate) objects: Vec<Object>,
    /// The Addons' histories, by the Addons' names.
    pub(crate) histories: HashMap<ObjectName, History>,
    pub(crate) planes: Vec<PlaneEdit>,
}

impl StoredState {
    pub(crate) fn new(records: Vec<ObjectRecord>, planes: Vec<PlaneEdit>) -> Self {
        let mut state = Self { planes, ..Self::default() };
        for ObjectRecord { id, object, history, state: own } in records {
            state.ids.insert(id);
            let Ok(object) = object else { continue };
            state.states.insert(ObjectReference::to(&object), own);
            if object.kind() == Kind::Addon {
                state.histories.insert(object.name().clone(), history);
            }
            state.objects.push(object);
        }
        state
    }

    pub(crate) fn has(&self, object: &ObjectReference) -> bool {
        self.ids.contains(&ObjectRecord::id_of(object))
    }

    pub(crate) fn state(&self, object: &ObjectReference) -> &ObjectState {
        self.states.get(object).unwrap_or(&NO_STATE)
    }

    /// Returns the state that `edit` will leave the object with, for a change.
    pub(crate) fn edit_state<'e>(
        &self,
        edit: &'e mut ObjectEdit,
        object: &ObjectReference,
    ) -> &'e mut ObjectState {
        edit.states.entry(object.clone()).or_insert_with(|| self.state(object).clone())
    }

    pub(crate) fn get(&self, kind: Kind, name: &ObjectName) -> Option<&Object> {
        self.objects.iter().find(|object| object.kind() == kind && object.name() == name)
    }
}

/// The hub's own logic for one kind. Every method's default just stores and shows the object.
#[async_trait]
pub(crate) trait KindHandler: Send + Sync {
    fn kind(&self) -> Kind;

    /// Checks and completes an object before the transaction begins, so it may take its time.
    async fn admit(
        &self,
        _object: &mut Object,
        _purpose: Purpose,
    ) -> Result<Admission, AdmissionError> {
        Ok(Admission::default())
    }

    /// Adds to the transaction what must be stored with this kind's objects in `edit.put`, which `author` applies.
    fn on_put(
        &self,
        _stored: &StoredState,
        _edit: &mut ObjectEdit,
        _author: Option<&str>,
    ) -> Result<(), ValidationError> {
        Ok(())
    }

    /// Returns the revision that an apply reports, for a kind that has revisions.
    fn revision(&self, _object: &Object) -> Option<Fingerprint> {
        None
    }

    /// Begins the deletion of an object whose kind has a finalizer. The controller removes it later.
    fn begin_deletion(&self, _name: &ObjectName, _stored: &StoredState, _edit: &mut ObjectEdit) {}

    /// Waits briefly for applied objects to take effect, and returns a warning for each that did not.
    async fn verify(&self, _applied: &[&Object]) -> Vec<String> {
        Vec::new()
    }

    /// Lists what the author of `object` probably did not intend. `applied` holds all objects of the same
    /// request.
    fn warnings(&self, _object: &Object, _applied: &[Object]) -> Vec<String> {
        Vec::new()
    }

    /// Returns each object as JSON, with its status.
    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        Ok(objects.iter().map(|object| object.to_json()).collect())
    }
}

/// Handles any kind that has no handler of its own.
pub(super) struct StoreOnly(pub(super) Kind);

impl KindHandler for StoreOnly {
    fn kind(&self) -> Kind {
        self.0
    }
}
