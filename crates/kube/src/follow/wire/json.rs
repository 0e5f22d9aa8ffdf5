//! Events, lists and Tables in JSON. Objects are passed on as the bytes that came.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Event, EventType, Format, Item, Kind, Page};

/// The fields that are read from any object. A custom resource may use these names for anything, so the
/// values stay untyped.
#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase", default)]
struct Object<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    api_version: Option<&'a RawValue>,
    metadata: Option<Metadata<'a>>,
    #[serde(deserialize_with = "keep_null")]
    column_definitions: Option<&'a RawValue>,
    code: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
    rows: Option<&'a RawValue>,
    /// The object inside a Table's row.
    object: Option<&'a RawValue>,
}

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(rename_all = "camelCase", default)]
struct Metadata<'a> {
    #[serde(borrow)]
    uid: Option<&'a RawValue>,
    resource_version: Option<&'a RawValue>,
    r#continue: Option<&'a RawValue>,
}

fn keep_null<'de: 'a, 'a, D: Deserializer<'de>>(from: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

fn text(raw: Option<&RawValue>) -> String {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// Returns the position of `part` in `whole`, from which it was borrowed.
fn range_in(whole: &[u8], part: &RawValue) -> Range<usize> {
    let start = part.get().as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.get().len()
}

impl<'a> Object<'a> {
    fn read(bytes: &'a [u8]) -> Option<Self> {
        // serde would also take an array for a struct.
        bytes.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(bytes).ok())?
    }

    fn kind(&self) -> Kind {
        Kind { api_version: text(self.api_version), name: text(self.kind) }
    }

    fn metadata(&self) -> Metadata<'a> {
        self.metadata.unwrap_or_default()
    }

    /// Returns the metadata of an item's object. A Table's row nests its object, or leaves it out.
    fn item_metadata(item: &'a [u8], kind: &Kind) -> Option<Metadata<'a>> {
        let outer = Self::read(item)?;
        match (kind.is_table(), outer.object) {
            (false, _) => Some(outer.metadata()),
            (true, Some(inner)) => Some(Self::read(inner.get().as_bytes())?.metadata()),
            (true, None) => Some(Metadata::default()),
        }
    }
}

pub(super) fn event(line: &[u8]) -> Option<Event> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        r#type: &'a str,
        object: Object<'a>,
    }
    let Envelope { r#type, object } = serde_json::from_slice(line).ok()?;
    let change = EventType::named(r#type)?;
    let kind = object.kind();
    let code = || object.code?.get().parse().ok();
    Some(Event {
        change,
        version: text(object.metadata().resource_version),
        status: (change == EventType::Error).then(|| (code().unwrap_or(0), text(object.message))),
        columns: object
            .column_definitions
            .filter(|_| kind.is_table())
            .map(|raw| range_in(line, raw)),
        kind,
    })
}

pub(super) fn page(body: &Bytes) -> Option<Page> {
    let list = Object::read(body)?;
    let kind = list.kind().of_items();
    let items: Vec<&RawValue> = match if kind.is_table() { list.rows } else { list.items } {
        Some(items) => serde_json::from_str(items.get()).ok()?,
        None => Vec::new(),
    };
    let item = |raw: &RawValue| {
        let metadata = Object::item_metadata(raw.get().as_bytes(), &kind)?;
        let uid = text(metadata.uid);
        let version = text(metadata.resource_version);
        Some(Item { uid, version, body: body.slice(range_in(body, raw)) })
    };
    let columns = list.column_definitions.filter(|_| kind.is_table());
    Some(Page {
        format: Format::Json,
        version: text(list.metadata().resource_version),
        next: text(list.metadata().r#continue),
        columns: columns.map(|raw| on_one_line(raw.get().into()).into()),
        items: items.into_iter().map(item).collect::<Option<_>>()?,
        kind,
    })
}

/// Removes the newlines, which is safe because JSON has raw newlines only between tokens.
fn on_one_line(mut json: Vec<u8>) -> Vec<u8> {
    if memchr::memchr(b'\n', &json).is_some() {
        json.retain(|byte| *byte != b'\n');
    }
    json
}

fn line(change: EventType, object: &[&[u8]]) -> Vec<u8> {
    let start = format!(r#"{{"type":"{}","object":"#, change.name());
    let mut line = on_one_line([start.as_bytes(), &object.concat(), b"}"].concat());
    line.push(b'\n');
    line
}

/// Encodes an item as an event. `new_version` replaces the item's version.
pub(super) fn item_event(
    change: EventType,
    kind: &Kind,
    item: &Item,
    new_version: Option<&str>,
) -> Vec<u8> {
    let version = Value::from(new_version.unwrap_or(&item.version)).to_string();
    let mut body = item.body.to_vec();
    if new_version.is_some()
        && let Some(old) =
            Object::item_metadata(&item.body, kind).and_then(|found| found.resource_version)
    {
        body.splice(range_in(&item.body, old), version.bytes());
    }
    let name = Value::from(&*kind.name);
    let api_version = Value::from(&*kind.api_version);
    let typed = format!(r#"{{"kind":{name},"apiVersion":{api_version}"#);
    if kind.is_table() {
        let rest = format!(
            r#","metadata":{{"resourceVersion":{version}}},"columnDefinitions":null,"rows":["#
        );
        return line(change, &[typed.as_bytes(), rest.as_bytes(), &body, b"]}"]);
    }
    // The items of a built-in list leave out their kind.
    if Object::read(&body).is_some_and(|object| object.kind.is_some()) {
        return line(change, &[&body]);
    }
    let fields = body[1..].trim_ascii_start();
    line(change, &[typed.as_bytes(), if fields.starts_with(b"}") { b"" } else { b"," }, fields])
}

pub(super) fn expiry(message: &str) -> Vec<u8> {
    let status = json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {},
        "status": "Failure", "message": message, "reason": "Expired", "code": 410,
    });
    line(EventType::Error, &[status.to_string().as_bytes()])
}
