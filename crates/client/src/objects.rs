//! Applying and deleting the objects in files, with each mistake traced back to its line.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_api::ObjectName;
use towline_api::objects::CommitId;
use towline_api::objects::{Kind, Object, ValidationError};
use towline_api::v1::{
    ApplyRequest, Call, ChangeSet, DeleteRequest, DiffRequest, DiffResult, ObjectReference,
    SuspendRequest, SyncRequest, SyncResult,
};
use towline_kube::manifest::Document;
use towline_runtime::Failure;

use crate::{Client, Error, ManifestError};

fn located(document: &Document, error: ValidationError) -> ManifestError {
    ManifestError::Invalid { location: document.location(&error.path), error }
}

/// Checks for the mistakes that only the file can show. The hub validates the rest, because it may be newer.
fn check(document: &Document) -> Result<(), ManifestError> {
    // Reject other API groups here, so that a Secret that was given by mistake never leaves this machine.
    let api_version = document.value["apiVersion"].as_str();
    if !api_version.is_some_and(|version| version.starts_with("towline.dev/")) {
        Object::read(&document.value).map_err(|error| located(document, error))?;
    }
    Ok(document.check_spelling()?)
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
        // An invalid spec does not matter here, as long as the kind and the name can be read.
        Err(error) => {
            let named = serde_json::json!({"kind": document.value["kind"], "name": document.value["metadata"]["name"]});
            let is_ours = error.path.first().is_none_or(|field| field != "apiVersion");
            serde_json::from_value(named)
                .ok()
                .filter(|_| is_ours)
                .ok_or_else(|| located(document, error))
        }
    })
}

impl Client {
    /// Sends the documents' objects in the request that `wrap` makes. Mistakes come back as
    /// [`Error::InvalidManifests`], each with its file and line.
    async fn send_objects<R: Serialize, T: DeserializeOwned>(
        &self,
        call: Call,
        documents: &[Document],
        wrap: impl FnOnce(Vec<Value>) -> R,
    ) -> Result<T, Error> {
        let request =
            wrap(read_all(documents, |document| check(document).map(|()| document.value.clone()))?);
        if serde_json::to_vec(&request).is_ok_and(|body| body.len() > ApplyRequest::MAX_BYTES) {
            return Err(Failure::input(format!(
                "one apply takes up to {} MiB; give it fewer files",
                ApplyRequest::MAX_BYTES >> 20
            ))
            .into());
        }
        self.call(call, &[], Some(&request)).await.map_err(|error| match error {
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

    /// Applies all of the documents' objects, or none.
    pub async fn apply(&self, documents: &[Document], dry_run: bool) -> Result<ChangeSet, Error> {
        self.send_objects(Call::Apply, documents, |objects| ApplyRequest { objects, dry_run }).await
    }

    /// Returns what an apply of the documents' objects would change, or what a commit of `repository` would.
    pub async fn diff(
        &self,
        documents: &[Document],
        repository: Option<ObjectName>,
    ) -> Result<DiffResult, Error> {
        self.send_objects(Call::Diff, documents, |objects| DiffRequest {
            objects,
            repository,
            commit: None,
        })
        .await
    }

    /// Returns what would change if a Repository were at this commit.
    pub async fn diff_commit(
        &self,
        repository: ObjectName,
        commit: CommitId,
    ) -> Result<DiffResult, Error> {
        let request =
            DiffRequest { objects: Vec::new(), repository: Some(repository), commit: Some(commit) };
        self.call(Call::Diff, &[], Some(&request)).await
    }

    /// Makes the hub check sources now.
    pub async fn sync(&self, request: &SyncRequest) -> Result<SyncResult, Error> {
        self.call(Call::Sync, &[], Some(request)).await
    }

    /// Suspends or resumes an Addon or a Repository.
    pub async fn suspend(
        &self,
        object: &ObjectReference,
        suspend: bool,
    ) -> Result<ChangeSet, Error> {
        self.call(
            Call::Suspend,
            &[object.kind.name(), object.name.as_str()],
            Some(&SuspendRequest { suspend }),
        )
        .await
    }

    /// Deletes all of the named objects, or none.
    pub async fn delete(&self, request: &DeleteRequest) -> Result<ChangeSet, Error> {
        self.call(Call::Delete, &[], Some(request)).await
    }

    /// Lists the objects of a kind. They stay JSON, to keep any fields that a newer hub has.
    pub async fn objects(&self, kind: Kind) -> Result<Vec<Value>, Error> {
        self.without_body(Call::Objects, &[kind.name()]).await
    }

    /// Returns one object as JSON.
    pub async fn object(&self, kind: Kind, name: &ObjectName) -> Result<Value, Error> {
        self.without_body(Call::Object, &[kind.name(), name.as_str()]).await
    }
}
