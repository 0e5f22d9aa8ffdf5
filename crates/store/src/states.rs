//! What the hub keeps beside an object, which no apply can set.

use serde::{Deserialize, Serialize};
use towline_api::objects::SourceStatus;
use towline_api::v1::AccessRequest;
use towline_api::{Fingerprint, ObjectName};

use crate::database::query;
use crate::transaction::{RecordKind, WriteTransaction};
use crate::{Error, rows};

/// The hub's own notes on one object. They are deleted with it, so a later object of the same name has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectState {
    /// The Repository that has made or adopted the object.
    pub owner: Option<Owner>,
    /// How far the object's source has been followed.
    pub source: SourceState,
    /// The whole object, encrypted, if its secrets are redacted from the stored one.
    pub sealed: Option<SealedObject>,
    /// Why a Notifier's last delivery has failed.
    pub delivery_problem: Option<String>,
    /// The requests for a Grant that needs approval, with the earliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<AccessRequest>,
}

/// A Repository's claim on an object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// The Repository's name.
    pub repository: ObjectName,
    /// The fingerprint of the manifest that was last applied. It is `None` once someone has applied the object
    /// by hand, and for a Plane that has left the Repository.
    pub manifest: Option<Fingerprint>,
    /// Whether an administrator has suspended the object, which no commit undoes.
    #[serde(default)]
    pub is_suspended_by_hand: bool,
}

/// How far a source has been followed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceState {
    /// What users are shown.
    pub status: SourceStatus,
    /// The fingerprint of the settings under which the accepted version was read. While it is `None`, that
    /// version has to be read again.
    pub settings: Option<Fingerprint>,
    /// The fingerprint of the files that the accepted version gave an Addon. After a rollback, the Addon has
    /// others.
    pub files: Option<Fingerprint>,
    /// The warnings about a Repository's accepted version.
    pub warnings: Vec<String>,
}

/// An object with its secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedObject {
    /// The object as JSON, encrypted and in base64.
    pub text: String,
    /// A keyed fingerprint of its spec, which tells whether an apply changes a secret.
    pub fingerprint: Fingerprint,
}

impl WriteTransaction {
    pub(crate) async fn put_state(&mut self, id: String, state: &ObjectState) -> Result<(), Error> {
        let delete = query("DELETE FROM object_states WHERE id = $1").bind(id.as_str());
        delete.execute(&mut self.transaction).await?;
        if *state != ObjectState::default() {
            let insert = query("INSERT INTO object_states VALUES ($1, $2)");
            insert
                .bind(id.as_str())
                .bind(rows::to_json(state))
                .execute(&mut self.transaction)
                .await?;
        }
        self.record_change(RecordKind::Object, id).await
    }
}
