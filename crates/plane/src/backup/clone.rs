//! Adapts a backup's objects for a clone, which must not act on the original plane's resources. This module
//! does no I/O.

use serde_json::Value;
use towline_api::ClusterName;
use towline_kube::protobuf::{BODY, MAGIC, Message, message};

use super::Entry;
use crate::error::StepError;

/// A node needs this label, with the original's name as its value, to mount the original's volumes.
const MAY_MOUNT: &str = "towline.dev/volumes-of";

const VOLUME_SPEC: u64 = 2;
const SPEC_RECLAIM_POLICY: u64 = 5;
const SPEC_NODE_AFFINITY: u64 = 9;
/// An affinity's selector, a selector's terms and a term's requirements are each their message's first field.
const FIRST: u64 = 1;

/// Returns the entry as the clone stores it, or `None` if it belongs to the original's machines or keys.
pub(crate) fn adapt(entry: Entry, original: &ClusterName) -> Result<Option<Entry>, StepError> {
    let (key, value) = entry;
    let adapted = match key.split('/').collect::<Vec<_>>()[..] {
        [
            "minions" | "csinodes" | "leases" | "certificatesigningrequests" | "volumeattachments",
            ..,
        ]
        | ["configmaps", "kube-system", "extension-apiserver-authentication"] => return Ok(None),
        ["secrets", ..] if is_a_token(&value) => return Ok(None),
        ["persistentvolumes", _] => guard_volume(&value, original),
        ["snapshot.storage.k8s.io", "volumesnapshotcontents", _]
        | ["groupsnapshot.storage.k8s.io", "volumegroupsnapshotcontents", _] => {
            retain_snapshot(&value)
        }
        _ => Some(value),
    };
    let adapted =
        adapted.ok_or_else(|| StepError::permanent(format!("cannot read {key} in the backup")))?;
    Ok(Some((key, adapted)))
}

fn is_a_token(secret: &[u8]) -> bool {
    memchr::memmem::find(secret, b"kubernetes.io/service-account-token").is_some()
}

/// Retains a PersistentVolume and restricts it to nodes with [`MAY_MOUNT`]. The disk belongs to the original,
/// so the clone must never delete it, or mount it unasked.
fn guard_volume(volume: &[u8], original: &ClusterName) -> Option<Vec<u8>> {
    let requirement =
        message(&[(1, MAY_MOUNT.as_bytes()), (2, b"In"), (3, original.as_str().as_bytes())]);
    let guard = |spec: Message<'_>| {
        let has_terms = spec.inner(SPEC_NODE_AFFINITY)?.inner(FIRST)?.all(FIRST).next().is_some();
        let spec = if has_terms {
            let narrow = |term: Message<'_>| Some(term.with(&[(FIRST, &requirement)]));
            spec.edit(SPEC_NODE_AFFINITY, |affinity| {
                affinity.edit(FIRST, |selector| selector.edit(FIRST, narrow))
            })?
        } else {
            let affinity = (0..3).fold(requirement.clone(), |inner, _| message(&[(FIRST, &inner)]));
            spec.with(&[(SPEC_NODE_AFFINITY, &affinity)])
        };
        // In protobuf, the later of two values for a field wins.
        Some([spec, message(&[(SPEC_RECLAIM_POLICY, b"Retain")])].concat())
    };
    let envelope = Message::read(volume.strip_prefix(MAGIC)?)?;
    Some([MAGIC, &envelope.edit(BODY, |body| body.edit(VOLUME_SPEC, guard))?].concat())
}

fn retain_snapshot(content: &[u8]) -> Option<Vec<u8>> {
    let mut content: Value = serde_json::from_slice(content).ok()?;
    content.get_mut("spec")?.as_object_mut()?.insert("deletionPolicy".to_owned(), "Retain".into());
    Some(content.to_string().into_bytes())
}
