//! Creating and replacing objects: all of a request, or none.
//!
//! Objects are first admitted, which may take its time. The caller then plans the edit in a transaction.

use std::collections::HashMap;

use serde_json::Value;
use towline_api::Status;
use towline_api::objects::{Object, ObjectReference, review};
use towline_api::v1::{Change, Effect, StatusCause};
use towline_store::ObjectEdit;

use super::Registry;
use super::handler::{Admission, AdmissionError, Purpose, StoredState};

/// Objects that are each valid by themselves, in the request's order.
#[derive(Default)]
pub(crate) struct Admitted {
    /// The objects, redacted.
    pub(crate) objects: Vec<Object>,
    pub(crate) admissions: Vec<Admission>,
}

impl Admitted {
    /// Returns the warnings from admission. [`Registry::warnings`] gives the rest.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.admissions.iter().flat_map(|admission| admission.warnings.clone())
    }
}

/// Why an apply failed.
#[derive(Debug)]
pub(crate) enum ApplyError {
    /// Some objects are wrong, so none was stored.
    Invalid(Vec<StatusCause>),
    Failed(Status),
}

impl From<Status> for ApplyError {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

impl Registry {
    pub(crate) async fn admit_all(
        &self,
        sent: &[Value],
        purpose: Purpose,
    ) -> Result<Admitted, ApplyError> {
        let mut admitted = Admitted::default();
        let mut causes = Vec::new();
        for (index, value) in sent.iter().enumerate() {
            match self.admit(value, purpose).await {
                Ok((object, admission)) => {
                    admitted.objects.push(object);
                    admitted.admissions.push(admission);
                }
                Err(AdmissionError::Invalid(error)) => causes.push(StatusCause::new(index, error)),
                Err(AdmissionError::Unchecked(status)) => return Err(ApplyError::Failed(status)),
            }
        }
        if causes.is_empty() { Ok(admitted) } else { Err(ApplyError::Invalid(causes)) }
    }

    async fn admit(
        &self,
        value: &Value,
        purpose: Purpose,
    ) -> Result<(Object, Admission), AdmissionError> {
        let mut object = Object::read(value)?;
        let admission = self.handler(object.kind()).admit(&mut object, purpose).await?;
        Ok((object.redacted(), admission))
    }

    /// Returns the edit, and one change for each object. `author` is `None` if the hub applies them by itself.
    pub(crate) fn plan_apply(
        &self,
        stored: &StoredState,
        Admitted { objects: applied, admissions }: &Admitted,
        author: Option<&str>,
    ) -> Result<(ObjectEdit, Vec<Change>), ApplyError> {
        let causes = review(&stored.objects, applied);
        if !causes.is_empty() {
            return Err(ApplyError::Invalid(causes));
        }
        let existing: HashMap<_, _> =
            stored.objects.iter().map(|object| ((object.kind(), object.name()), object)).collect();
        let mut edit = ObjectEdit::default();
        let mut changes = Vec::new();
        for (object, admission) in applied.iter().zip(admissions) {
            let reference = ObjectReference::to(object);
            let [old_secrets, new_secrets] =
                [&stored.state(&reference).sealed, &admission.sealed_object]
                    .map(|sealed| sealed.as_ref().map(|sealed| sealed.fingerprint));
            let effect = match existing.get(&(object.kind(), object.name())) {
                None => Effect::Created,
                Some(old) if *old == object && old_secrets == new_secrets => Effect::Unchanged,
                Some(_) => Effect::Configured,
            };
            if effect != Effect::Unchanged {
                edit.put.push(object.clone());
                edit.sources.extend(
                    admission.sealed_spec.clone().map(|sealed| (object.name().clone(), sealed)),
                );
                stored
                    .edit_state(&mut edit, &reference)
                    .sealed
                    .clone_from(&admission.sealed_object);
            }
            changes.push(Change {
                kind: object.kind(),
                name: object.name().clone(),
                effect,
                revision: self.handler(object.kind()).revision(object),
            });
        }
        for (kind, handler) in &self.handlers {
            // A limit that the objects exceed together is blamed on the last of them.
            if let Some(last) = applied.iter().rposition(|object| object.kind() == *kind) {
                handler
                    .on_put(stored, &mut edit, author)
                    .map_err(|error| ApplyError::Invalid(vec![StatusCause::new(last, error)]))?;
            }
        }
        Ok((edit, changes))
    }
}
