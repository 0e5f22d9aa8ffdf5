//! The inventory, which records the objects of an addon, the rule that decides ownership, and their storage.

pub(crate) mod blob;
pub(crate) mod head;
mod holder;
pub(crate) mod listing;
pub(crate) mod lock;
pub(crate) mod store;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_api::{Fingerprint, Nonce};
use towline_kube::Resource;

use crate::manifest::ObjectId;
use crate::manifest::live::LiveObject;
use crate::manifest::ownership::{AddonId, Uid};
use crate::reason::Refusal;

pub(crate) type Inventory = BTreeMap<ObjectId, Entry>;

/// How an apply left an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LastApplied {
    pub(crate) digest: Fingerprint,
    pub(crate) fields: Fingerprint,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) resource: Resource,
    pub(crate) uid: Option<Uid>,
    /// A nonce that is stored before the object may be created, and is then annotated on the object.
    /// After a crash it shows which UID to record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) intent: Option<Nonce>,
    #[serde(rename = "settled", skip_serializing_if = "Option::is_none")]
    pub(crate) last_applied: Option<LastApplied>,
    /// Whether the object has left the addon without being deleted. For an entry with an intent, it means that
    /// one lookup has already failed to find the object.
    #[serde(rename = "left", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_dropped: bool,
    /// The object is a Job that expires, and an agent saw it complete.
    #[serde(rename = "isComplete", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_complete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership<'a> {
    /// The inventory holds the UID, and the owner annotation names this addon and this object.
    /// Only this state allows a deletion.
    Ours,
    /// The inventory holds the UID, but the owner annotation was removed or changed.
    Unmarked,
    /// The owner annotation names this other addon.
    Other(&'a str),
    Foreign,
}

pub(crate) fn ownership_of<'a>(
    addon_id: &AddonId,
    key: &ObjectId,
    entry: Option<&Entry>,
    live: &'a LiveObject,
) -> Ownership<'a> {
    let is_marked = live.owner.as_ref() == Some(&addon_id.annotation_for(key));
    let has_uid = entry.is_some_and(|entry| entry.uid.as_ref() == Some(&live.uid));
    let was_intended =
        live.nonce.is_some() && entry.is_some_and(|entry| entry.intent == live.nonce);
    match live.owner.as_deref().and_then(|annotation| addon_id.addon_named_in(annotation, key)) {
        _ if is_marked && (has_uid || was_intended) => Ownership::Ours,
        Some(other) if !is_marked => Ownership::Other(other),
        _ if has_uid => Ownership::Unmarked,
        _ => Ownership::Foreign,
    }
}

impl Ownership<'_> {
    /// Says why an object with this ownership is not written.
    pub(crate) fn refusal(self) -> Refusal {
        match self {
            Self::Other(addon) => Refusal::OwnedByAddon(addon.to_owned()),
            _ => Refusal::Unmanaged,
        }
    }
}

impl Entry {
    pub(crate) fn record_applied(&mut self, digest: Fingerprint, live: &LiveObject) {
        self.is_complete &= self.uid.as_ref() == Some(&live.uid);
        self.uid = Some(live.uid.clone());
        self.intent = None;
        self.last_applied = Some(LastApplied { digest, fields: live.fields });
    }
}
