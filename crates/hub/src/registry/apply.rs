//! Creating and replacing objects: all of a request, or none.

use std::collections::HashMap;

use serde_json::Value;
use towline_api::Status;
use towline_api::objects::{Object, review};
use towline_api::v1::{Change, Effect, StatusCause};
use towline_store::ObjectEdit;

use super::handler::{Admission, AdmissionError, StoredState};
use super::{Registry, transact};

/// What an apply did or, in a dry run, would do.
#[derive(Debug)]
pub(crate) struct Applied {
    /// The objects, redacted. They are in the request's order, as `changes` are.
    pub(crate) objects: Vec<Object>,
    pub(crate) changes: Vec<Change>,
    /// The warnings from admission. [`Registry::warnings`] gives the rest.
    pub(crate) warnings: Vec<String>,
}

/// Why an apply failed.
#[derive(Debug)]
pub(crate) enum ApplyError {
    /// Some objects are wrong, so none was stored.
    Invalid(Vec<StatusCause>),
    Failed(Status),
}

impl Registry {
    pub(crate) async fn apply(
        &self,
        sent: &[Value],
        is_dry_run: bool,
        author: &str,
    ) -> Result<Applied, ApplyError> {
        let mut objects = Vec::new();
        let mut admissions = Vec::new();
        let mut causes = Vec::new();
        for (index, value) in sent.iter().enumerate() {
            match self.admit(value).await {
                Ok((object, admission)) => {
                    objects.push(object);
                    admissions.push(admission);
                }
                Err(AdmissionError::Invalid(error)) => causes.push(StatusCause::new(index, error)),
                Err(AdmissionError::Unchecked(status)) => return Err(ApplyError::Failed(status)),
            }
        }
        if !causes.is_empty() {
            return Err(ApplyError::Invalid(causes));
        }
        let outcome = transact(&self.store, |records, planes| {
            let (edit, changes) =
                self.plan_apply(&StoredState::new(records, planes), &objects, &admissions, author)?;
            Ok((if is_dry_run { ObjectEdit::default() } else { edit }, changes))
        });
        let changes = outcome.await.map_err(ApplyError::Failed)?.map_err(ApplyError::Invalid)?;
        let warnings = admissions.into_iter().flat_map(|admission| admission.warnings).collect();
        Ok(Applied { objects, changes, warnings })
    }

    async fn admit(&self, value: &Value) -> Result<(Object, Admission), AdmissionError> {
        let mut object = Object::read(value)?;
        let admission = self.handler(object.kind()).admit(&mut object).await?;
        Ok((object.redacted(), admission))
    }

    fn plan_apply(
        &self,
        stored: &StoredState,
        applied: &[Object],
        admissions: &[Admission],
        author: &str,
    ) -> Result<(ObjectEdit, Vec<Change>), Vec<StatusCause>> {
        let causes = review(&stored.objects, applied);
        if !causes.is_empty() {
            return Err(causes);
        }
        let existing: HashMap<_, _> =
            stored.objects.iter().map(|object| ((object.kind(), object.name()), object)).collect();
        let mut edit = ObjectEdit::default();
        let mut changes = Vec::new();
        for (object, admission) in applied.iter().zip(admissions) {
            let effect = match existing.get(&(object.kind(), object.name())) {
                None => Effect::Created,
                Some(old) if *old == object => Effect::Unchanged,
                Some(_) => Effect::Configured,
            };
            if effect != Effect::Unchanged {
                edit.put.push(object.clone());
                edit.sources.extend(
                    admission.sealed_spec.clone().map(|sealed| (object.name().clone(), sealed)),
                );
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
                    .map_err(|error| vec![StatusCause::new(last, error)])?;
            }
        }
        Ok((edit, changes))
    }
}
