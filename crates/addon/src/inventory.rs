//! The record of which objects are an addon's, and the one rule that decides by it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_api::{Fingerprint, Nonce};
use towline_kube::Resource;

use crate::Key;
use crate::marks::{Live, Owner, Uid};

pub(crate) type Inventory = BTreeMap<Key, Entry>;

/// How an apply left an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settled {
    pub(crate) digest: Fingerprint,
    pub(crate) fields: Fingerprint,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) resource: Resource,
    pub(crate) uid: Option<Uid>,
    /// Written before the object may be created, and stamped on it. After a crash it shows which UID to record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) intent: Option<Nonce>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) settled: Option<Settled>,
    /// It has left the addon, and was not deleted. For an intent: its object was looked for once, in vain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) left: bool,
    /// The object is a Job that expires, and an agent saw it complete.
    #[serde(rename = "isComplete", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_complete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim<'a> {
    /// The inventory holds its UID, and its mark names this addon and this very object. Only this allows a deletion.
    Ours,
    /// The inventory holds its UID, but its mark was taken off or changed.
    Unmarked,
    /// Its mark names it as this other addon's.
    Other(&'a str),
    Foreign,
}

pub(crate) fn claim<'a>(me: &Owner, key: &Key, entry: Option<&Entry>, live: &'a Live) -> Claim<'a> {
    let is_marked = live.owner.as_ref() == Some(&me.mark(key));
    let has_uid = entry.is_some_and(|entry| entry.uid.as_ref() == Some(&live.uid));
    let was_intended =
        live.nonce.is_some() && entry.is_some_and(|entry| entry.intent == live.nonce);
    match live.owner.as_deref().and_then(|mark| me.named_in(mark, key)) {
        _ if is_marked && (has_uid || was_intended) => Claim::Ours,
        Some(other) if !is_marked => Claim::Other(other),
        _ if has_uid => Claim::Unmarked,
        _ => Claim::Foreign,
    }
}

impl Entry {
    pub(crate) fn settle(&mut self, digest: Fingerprint, live: &Live) {
        self.is_complete &= self.uid.as_ref() == Some(&live.uid);
        (self.uid, self.intent) = (Some(live.uid.clone()), None);
        self.settled = Some(Settled { digest, fields: live.fields });
    }
}
