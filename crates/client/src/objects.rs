//! Applying and deleting the objects in files, with each mistake traced back to its line.

use serde_json::Value;
use towline_api::ObjectName;
use towline_api::objects::{Kind, Object, ValidationError};
use towline_api::v1::{ApplyRequest, Call, ChangeSet, DeleteRequest, ObjectReference};
use towline_kube::manifest::Document;
use towline_runtime::Failure;

use crate::{Client, Error, ManifestError};

fn located(document: &Document, error: ValidationError) -> ManifestError {
    ManifestError::Invalid { place: document.location(&error.path), error }
}

/// Checks what only the file can show. The hub judges the rest, since it may be newer.
fn check(document: &Document) -> Result<(), ManifestError> {
    // A Secret that was given by mistake does not leave this machine.
    let api_version = document.value["apiVersion"].as_str();
    if !api_version.is_some_and(|version| version.starts_with("towline.dev/")) {
        Object::read(&document.value).map_err(|error| located(document, error))?;
    }
    // Each of these mistakes could change who is let in, unseen.
    if let Some((place, key)) = document.repeated_key() {
        return Err(ManifestError::RepeatedKey { place, key: key.to_owned() });
    }
    document.check_tags()?;
    match document.coerced_scalar(&["spec", "claims"]) {
        Some((place, spelling, value)) => Err(ManifestError::Unquoted {
            place,
            spelling: spelling.to_owned(),
            value: value.clone(),
        }),
        None => Ok(()),
    }
}

fn read_all<T>(
    documents: &[Document],
    read: impl Fn(&Document) -> Result<T, ManifestError>,
) -> Result<Vec<T>, Error> {
    if documents.is_empty() {
        return Err(Failure::input("there is no object in what -f names").into());
    }
    let mut all = Vec::new();
    let mut errors = Vec::new();
    for document in documents {
        match read(document) {
            Ok(one) => all.push(one),
            Err(error) => errors.push(error),
        }
    }
    if errors.is_empty() { Ok(all) } else { Err(Error::InvalidManifests(errors)) }
}

/// Returns the kind and the name of each document's object.
pub fn references(documents: &[Document]) -> Result<Vec<ObjectReference>, Error> {
    read_all(documents, |document| match Object::read(&document.value) {
        Ok(object) => Ok(ObjectReference::to(&object)),
        // Its spec does not matter here.
        Err(flaw) => {
            let named = serde_json::json!({"kind": document.value["kind"], "name": document.value["metadata"]["name"]});
            let is_ours = flaw.path.first().is_none_or(|field| field != "apiVersion");
            serde_json::from_value(named)
                .ok()
                .filter(|_| is_ours)
                .ok_or_else(|| located(document, flaw))
        }
    })
}

impl Client {
    pub async fn apply(&self, documents: &[Document], dry_run: bool) -> Result<ChangeSet, Error> {
        let objects =
            read_all(documents, |document| check(document).map(|()| document.value.clone()))?;
        let wanted = ApplyRequest { objects, dry_run };
        if serde_json::to_vec(&wanted).is_ok_and(|body| body.len() > ApplyRequest::MAX_BYTES) {
            return Err(Failure::input(format!(
                "one apply takes up to {} MiB; give it fewer files",
                ApplyRequest::MAX_BYTES >> 20
            ))
            .into());
        }
        self.call(Call::Apply, &[], Some(&wanted)).await.map_err(|error| match error {
            Error::Invalid(causes) => Error::InvalidManifests(
                causes
                    .iter()
                    .filter_map(|cause| {
                        Some(located(documents.get(cause.index)?, cause.to_error()))
                    })
                    .collect(),
            ),
            other => other,
        })
    }

    pub async fn delete(&self, wanted: &DeleteRequest) -> Result<ChangeSet, Error> {
        self.call(Call::Delete, &[], Some(wanted)).await
    }

    /// As JSON, with whatever fields a newer hub has.
    pub async fn objects(&self, kind: Kind) -> Result<Vec<Value>, Error> {
        self.without_body(Call::Objects, &[kind.name()]).await
    }

    pub async fn object(&self, kind: Kind, name: &ObjectName) -> Result<Value, Error> {
        self.without_body(Call::Object, &[kind.name(), name.as_str()]).await
    }
}
