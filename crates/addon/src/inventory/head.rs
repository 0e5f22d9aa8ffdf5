//! The head of an addon's record, as it is stored.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use towline_api::link::addon::{ContentVersion, SyncPolicy};
use towline_api::{Fingerprint, Namespace, Nonce};

use super::holder::LockHolder;
use crate::error::InventoryError;

const FORMAT: u32 = 1;
pub(super) const HEAD_KEY: &str = "head";

/// Names a value that is stored in Secrets of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(super) id: Nonce,
    pub(super) parts: u8,
}

/// How far the apply of a revision has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RevisionState {
    /// The revision is being applied, waits for its objects to be ready, or its run was killed.
    Pending,
    /// All objects were applied, and the hooks and the prune have finished.
    Applied,
    /// The last attempt to apply the revision failed.
    Failed,
}

/// One set of objects that an addon was given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The revision's number. Numbers start at 1, or continue those of an adopted Helm release.
    #[serde(rename = "revision")]
    pub number: u32,
    /// When the revision was stored, in whole seconds.
    pub time: Timestamp,
    /// How far its apply has come.
    pub state: RevisionState,
    /// The namespace for objects whose manifests name none.
    pub namespace: Namespace,
    /// The number of manifests, including hooks.
    pub objects: usize,
    /// What caused the revision, such as `apply` or `rollback to 3`.
    pub origin: String,
    /// Why the revision failed, or what it still waits for.
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredRevision {
    #[serde(flatten)]
    pub(crate) revision: Revision,
    pub(crate) digest: Fingerprint,
    pub(crate) manifests: Blob,
    /// Whether the revision's charts were rendered as an upgrade.
    #[serde(rename = "isUpgrade", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_upgrade: bool,
    /// Whether the `pre-` hooks have run and the objects are applied, while the `post-` hooks and the
    /// prune remain.
    #[serde(rename = "awaitsReadiness", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_readiness: bool,
}

/// The hub that owns an addon, with the version and the sync policy that it desires.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HubOwner {
    /// Identifies the hub and this cluster's name on it.
    pub(crate) id: Fingerprint,
    #[serde(rename = "edition")]
    pub(crate) version: ContentVersion,
    #[serde(rename = "conduct")]
    pub(crate) sync_policy: SyncPolicy,
    /// Whether the Addon no longer selects this cluster, and has left its objects there.
    pub(crate) has_left: bool,
    /// An earlier release set this once all of a version's Jobs had completed. Reading the record
    /// carries it over to the Jobs' entries, and the next commit clears it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) was_ready: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Head {
    format: u32,
    pub(crate) salt: Nonce,
    pub(super) inventory: Option<Blob>,
    /// The history, oldest first. If it is empty, the addon was deleted, and the inventory lists only
    /// kept objects.
    pub(crate) revisions: Vec<StoredRevision>,
    /// Whether a revision has ever been fully applied, so that the next one is an upgrade.
    pub(crate) is_installed: bool,
    #[serde(rename = "steward")]
    pub(crate) hub_owner: Option<HubOwner>,
    pub(super) holder: Option<LockHolder>,
    /// The run that last wrote this head.
    pub(super) writer: Option<Nonce>,
}

impl Head {
    pub(super) fn new() -> Self {
        Self {
            format: FORMAT,
            salt: towline_pki::random(),
            inventory: None,
            revisions: Vec::new(),
            is_installed: false,
            hub_owner: None,
            holder: None,
            writer: None,
        }
    }

    pub(super) fn read(secret: &Secret) -> Result<Self, InventoryError> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let name = || {
            let ObjectMeta { namespace, name, .. } = &secret.metadata;
            format!(
                "{}/{}",
                namespace.as_deref().unwrap_or_default(),
                name.as_deref().unwrap_or_default()
            )
        };
        let json = secret
            .data
            .as_ref()
            .and_then(|data| data.get(HEAD_KEY))
            .map_or(&[][..], |bytes| &bytes.0);
        match serde_json::from_slice(json) {
            Ok(Header { format }) if format > FORMAT.into() => {
                Err(InventoryError::NewerFormat { secret: name(), format })
            }
            _ => serde_json::from_slice(json)
                .map_err(|_| InventoryError::DamagedHead { secret: name() }),
        }
    }

    pub(crate) fn latest(&self) -> Option<&StoredRevision> {
        self.revisions.last()
    }

    /// Whether some revision's objects were all applied, so that pods may have used its secrets.
    pub(crate) fn was_deployed(&self) -> bool {
        self.is_installed || self.revisions.iter().any(|stored| stored.awaits_readiness)
    }

    /// Returns the namespace of the last fully applied revision, so that a mistake does not become the default.
    /// If there is no such revision, the latest one counts.
    pub(crate) fn namespace(&self) -> Option<&Namespace> {
        let applied =
            self.revisions.iter().rfind(|stored| stored.revision.state == RevisionState::Applied);
        applied.or(self.latest()).map(|stored| &stored.revision.namespace)
    }

    /// Returns the hub owner, unless its Addon no longer selects this cluster.
    pub(crate) fn active_hub_owner(&self) -> Option<&HubOwner> {
        self.hub_owner.as_ref().filter(|hub_owner| !hub_owner.has_left)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::inventory::Entry;
    use crate::manifest::ObjectId;

    fn read(head: &str) -> Result<Head, InventoryError> {
        let data = [("head".to_owned(), k8s_openapi::ByteString(head.into()))];
        Head::read(&Secret { data: Some(data.into()), ..Secret::default() })
    }

    #[test]
    fn format_one_stays_readable() {
        let head = r#"{"format": 1, "salt": "0101010101010101", "inventory": {"id": "0202020202020202", "parts": 1}, "isInstalled": true,
            "revisions": [{"revision": 4, "time": "2030-01-01T00:00:00Z", "state": "applied", "namespace": "shop", "objects": 2, "origin": "apply",
                "message": null, "digest": "0303030303030303", "manifests": {"id": "0404040404040404", "parts": 2}}],
            "steward": {"id": "0505050505050505", "edition": {"revision": "0606060606060606", "input": "0707070707070707"}, "hasLeft": false,
                "conduct": {"adopt": false, "recreate": false, "alsoDelete": ["crds"], "drift": "mend", "suspend": false, "whenUnselected": "keep", "timeout": "5m"}},
            "holder": {"run": "0808080808080808", "who": "a", "process": null, "beat": 1}, "writer": null}"#;
        let stored: Value = head.parse().unwrap();
        let head = read(head).unwrap();
        assert_eq!(json!(head)["steward"]["id"], stored["steward"]["id"]);
        assert!(head.latest().unwrap().revision.number == 4 && head.active_hub_owner().is_some());
        let entries = r#"[[{"group": "", "kind": "Pod", "namespace": "a", "name": "b"},
            {"resource": {"group": "", "version": "v1", "kind": "Pod", "plural": "pods", "isNamespaced": true}, "uid": "u",
             "intent": "0101010101010101", "settled": {"digest": "0202020202020202", "fields": "0303030303030303"}, "left": true}]]"#;
        let read: Vec<(ObjectId, Entry)> = serde_json::from_str(entries).unwrap();
        assert_eq!(json!(read), entries.parse::<Value>().unwrap());
    }

    #[test]
    fn a_newer_or_damaged_head_is_refused() {
        assert!(read(r#"{"format": 2}"#).unwrap_err().to_string().contains("newer towline"));
        assert!(read("{").unwrap_err().to_string().contains("damaged"));
    }
}
