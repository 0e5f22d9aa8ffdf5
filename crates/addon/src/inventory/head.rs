//! The head of an addon's record, as it is stored.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use towline_api::link::addon::{ContentVersion, SyncPolicy};
use towline_api::{Fingerprint, Namespace, Nonce};

use super::blob::Blob;
use super::lock::LockHolder;
use crate::error::InventoryError;

const FORMAT: u32 = 1;
pub(super) const HEAD_KEY: &str = "head";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RevisionState {
    /// It is being applied, waits for its objects to be ready, or its run was killed.
    Pending,
    Applied,
    Failed,
}

/// One set of objects that an addon was given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    #[serde(rename = "revision")]
    pub number: u32,
    pub time: Timestamp,
    pub state: RevisionState,
    pub namespace: Namespace,
    pub objects: usize,
    /// Where it came from.
    pub origin: String,
    /// Why it failed.
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredRevision {
    #[serde(flatten)]
    pub(crate) revision: Revision,
    pub(crate) digest: Fingerprint,
    pub(crate) manifests: Blob,
    /// Its charts were rendered as an upgrade.
    #[serde(rename = "isUpgrade", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_upgrade: bool,
    /// Its `pre-` hooks have run and its objects are applied. Its `post-` hooks and its prune are left.
    #[serde(rename = "awaitsReadiness", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_readiness: bool,
}

/// The hub that has ordered an addon, and how.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HubOwner {
    /// It stands for the hub and this cluster's name there.
    pub(crate) id: Fingerprint,
    pub(crate) edition: ContentVersion,
    pub(crate) conduct: SyncPolicy,
    /// The Addon is no longer for this cluster, and left its objects.
    pub(crate) has_left: bool,
    /// An earlier release set this once all of an edition's Jobs had completed. Reading the record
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
    /// The oldest first. With none, the addon was deleted, and only what it kept is on record.
    pub(crate) revisions: Vec<StoredRevision>,
    /// Whether a revision has ever been applied whole, so that the next one is an upgrade.
    pub(crate) is_installed: bool,
    #[serde(rename = "steward")]
    pub(crate) hub_owner: Option<HubOwner>,
    pub(super) holder: Option<LockHolder>,
    /// The run that wrote this.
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

    /// That of the last revision that was applied whole, so that a slip does not become the default.
    pub(crate) fn namespace(&self) -> Option<&Namespace> {
        let applied =
            self.revisions.iter().rfind(|stored| stored.revision.state == RevisionState::Applied);
        applied.or(self.latest()).map(|stored| &stored.revision.namespace)
    }

    /// The hub's orders, while they hold.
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
