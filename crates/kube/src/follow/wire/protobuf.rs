//! Events and lists in Kubernetes' protobuf, by field number, for objects of any kind.
//!
//! An object is a magic number and `{1: {1: apiVersion, 2: kind}, 2: body}`. Every body has its
//! metadata in field 1, and a list its items in field 2. An event is `{1: type, 2: {1: object}}`.

use bytes::Bytes;

use super::{Event, EventType, Format, Item, Kind, Page};
use crate::protobuf::{Field, MAGIC, Message, message, put_varint};

const OBJECT_UID: u64 = 5;
const OBJECT_VERSION: u64 = 6;
const LIST_VERSION: u64 = 2;
const LIST_CONTINUE: u64 = 3;
const STATUS_MESSAGE: u64 = 3;
const STATUS_CODE: u64 = 6;

fn unwrap(object: &[u8]) -> Option<(Kind, Message<'_>)> {
    let envelope = Message::read(object.strip_prefix(MAGIC)?)?;
    let kind = envelope.inner(1)?;
    Some((Kind { api_version: kind.text(1), name: kind.text(2) }, envelope.inner(2)?))
}

pub(super) fn event(bytes: &[u8]) -> Option<Event> {
    let event = Message::read(bytes)?;
    let change = EventType::named(&event.text(1))?;
    let (kind, body) = unwrap(event.inner(2)?.bytes(1))?;
    let code = body.clone().find_map(|field| match field {
        (STATUS_CODE, Field::Number(code)) => Some(code),
        _ => None,
    });
    Some(Event {
        change,
        kind,
        version: body.inner(1)?.text(OBJECT_VERSION),
        status: (change == EventType::Error)
            .then(|| (code.unwrap_or(0), body.text(STATUS_MESSAGE))),
        columns: None,
    })
}

pub(super) fn page(bytes: &Bytes) -> Option<Page> {
    let (kind, list) = unwrap(bytes)?;
    let item = |body| {
        let metadata = Message::read(body)?.inner(1)?;
        let uid = metadata.text(OBJECT_UID);
        let version = metadata.text(OBJECT_VERSION);
        Some(Item { uid, version, body: bytes.slice_ref(body) })
    };
    Some(Page {
        format: Format::Protobuf,
        kind: kind.of_items(),
        version: list.inner(1)?.text(LIST_VERSION),
        next: list.inner(1)?.text(LIST_CONTINUE),
        columns: None,
        items: list.all(2).map(item).collect::<Option<_>>()?,
    })
}

fn frame(change: EventType, kind: &Kind, body: &[u8]) -> Vec<u8> {
    let kind = message(&[(1, kind.api_version.as_bytes()), (2, kind.name.as_bytes())]);
    let object = [MAGIC, &message(&[(1, &kind), (2, body), (3, b""), (4, b"")])].concat();
    let event = message(&[(1, change.name().as_bytes()), (2, &message(&[(1, &object)]))]);
    [&u32::try_from(event.len()).unwrap_or(u32::MAX).to_be_bytes(), &event[..]].concat()
}

/// Encodes an item as an event. `new_version` replaces the item's version by being appended: protobuf merges
/// a message that comes twice, and the later value wins.
pub(super) fn item_event(
    change: EventType,
    kind: &Kind,
    body: &[u8],
    new_version: Option<&str>,
) -> Vec<u8> {
    let later = new_version.map(|to| message(&[(1, &message(&[(OBJECT_VERSION, to.as_bytes())]))]));
    frame(change, kind, &[body, &later.unwrap_or_default()].concat())
}

pub(super) fn expiry(text: &str) -> Vec<u8> {
    let mut status =
        message(&[(2, b"Failure"), (STATUS_MESSAGE, text.as_bytes()), (4, b"Expired")]);
    put_varint(&mut status, STATUS_CODE << 3);
    put_varint(&mut status, 410);
    frame(EventType::Error, &Kind { api_version: "v1".into(), name: "Status".into() }, &status)
}

/// Encodes a list as an API server would send it, of objects with these uids and versions.
#[cfg(test)]
pub(in crate::follow) fn list(version: &str, next: &str, items: &[(String, String)]) -> Vec<u8> {
    let metadata = message(&[(LIST_VERSION, version.as_bytes()), (LIST_CONTINUE, next.as_bytes())]);
    let mut body = message(&[(1, &metadata)]);
    for (uid, version) in items {
        let metadata =
            message(&[(OBJECT_UID, uid.as_bytes()), (OBJECT_VERSION, version.as_bytes())]);
        body.extend(message(&[(2, &message(&[(1, &metadata)]))]));
    }
    [MAGIC, &message(&[(1, &message(&[(1, b"v1"), (2, b"PodList")])), (2, &body)])].concat()
}
