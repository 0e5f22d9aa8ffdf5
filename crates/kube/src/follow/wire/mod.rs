//! Events and lists as they are on the wire, read only as far as resuming needs.

mod json;
pub(super) mod protobuf;

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};

pub(super) const JSON: &str = "application/json";
pub(super) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
/// The size limit of an event, which is several times what etcd accepts for an object.
const MAX_EVENT_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// An event is a line.
    Json,
    /// An event is prefixed with its length in four bytes.
    Protobuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl EventType {
    fn name(self) -> &'static str {
        match self {
            Self::Added => "ADDED",
            Self::Modified => "MODIFIED",
            Self::Deleted => "DELETED",
            Self::Bookmark => "BOOKMARK",
            Self::Error => "ERROR",
        }
    }

    fn named(name: &str) -> Option<Self> {
        [Self::Added, Self::Modified, Self::Deleted, Self::Bookmark, Self::Error]
            .into_iter()
            .find(|known| known.name() == name)
    }
}

/// The type of a watch's objects.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Kind {
    api_version: String,
    name: String,
}

impl Kind {
    fn is_table(&self) -> bool {
        self.name == "Table" && self.api_version.starts_with("meta.k8s.io/")
    }

    fn of_items(mut self) -> Self {
        self.name.truncate(self.name.strip_suffix("List").unwrap_or(&self.name).len());
        self
    }
}

#[derive(Debug)]
pub(super) struct Event {
    pub(super) change: EventType,
    pub(super) kind: Kind,
    /// The object's `resourceVersion`, which is empty if the object has none.
    pub(super) version: String,
    /// The code and message of an error.
    pub(super) status: Option<(u64, String)>,
    /// The position in the frame of a Table's column definitions, or of the `null` in their place.
    pub(super) columns: Option<Range<usize>>,
}

#[derive(Debug)]
pub(super) struct Page {
    pub(super) format: Format,
    /// The kind of the page's items.
    pub(super) kind: Kind,
    pub(super) version: String,
    /// The `continue` token, which is empty on the last page.
    pub(super) next: String,
    pub(super) columns: Option<Bytes>,
    pub(super) items: Vec<Item>,
}

/// An object of a list, or a row of a Table. A row may come without its uid and version.
#[derive(Debug, Clone)]
pub(super) struct Item {
    pub(super) uid: String,
    pub(super) version: String,
    body: Bytes,
}

pub(super) fn media_type(item: &str) -> &str {
    item.split(';').next().unwrap_or(item).trim()
}

impl Format {
    pub(super) fn of(response: &HeaderMap) -> Option<Self> {
        match media_type(response.get(header::CONTENT_TYPE)?.to_str().ok()?) {
            _ if response.contains_key(header::CONTENT_ENCODING) => None,
            JSON => Some(Self::Json),
            PROTOBUF => Some(Self::Protobuf),
            _ => None,
        }
    }

    /// Decodes `frame`, which is one whole event with its framing.
    pub(super) fn event(self, frame: &[u8]) -> Option<Event> {
        match self {
            Self::Json => json::event(frame),
            Self::Protobuf => protobuf::event(frame.get(4..)?),
        }
    }

    pub(super) fn page(self, body: &Bytes) -> Option<Page> {
        let page = match self {
            Self::Json => json::page(body),
            Self::Protobuf => protobuf::page(body),
        };
        page.filter(|page| !page.version.is_empty() && !page.kind.name.is_empty())
    }

    /// Encodes the event that tells a client to list again.
    pub(super) fn expiry(self, message: &str) -> Vec<u8> {
        match self {
            Self::Json => json::expiry(message),
            Self::Protobuf => protobuf::expiry(message),
        }
    }

    /// Returns bytes that a client ignores. Every JSON client skips a space with no newline. Protobuf has
    /// only bookmarks.
    pub(super) fn keepalive(self, bookmark: Option<(&Kind, &str)>) -> Bytes {
        match (self, bookmark) {
            (Self::Json, _) => Bytes::from_static(b" "),
            (Self::Protobuf, Some((kind, at))) => {
                protobuf::item_event(EventType::Bookmark, kind, &[], Some(at)).into()
            }
            (Self::Protobuf, None) => Bytes::new(),
        }
    }
}

impl Page {
    /// Encodes the event that a watch would carry for `item`. A deleted object has the version of its
    /// deletion.
    pub(super) fn event(&self, change: EventType, item: &Item) -> Vec<u8> {
        let new_version =
            (change == EventType::Deleted || item.version.is_empty()).then_some(&*self.version);
        match self.format {
            Format::Json => json::item_event(change, &self.kind, item, new_version),
            Format::Protobuf => protobuf::item_event(change, &self.kind, &item.body, new_version),
        }
    }
}

/// Cuts a stream into whole events, wherever its chunks end.
#[derive(Debug, Default)]
pub(super) struct Frames {
    bytes: BytesMut,
    /// The number of leading bytes that are known to hold no newline.
    searched: usize,
}

impl Frames {
    pub(super) fn push(&mut self, data: &[u8]) {
        self.bytes.extend_from_slice(data);
    }

    pub(super) fn held(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_overlong(&self) -> bool {
        self.bytes.len() > MAX_EVENT_BYTES
    }

    pub(super) fn next(&mut self, format: Format) -> Option<Bytes> {
        let length = match format {
            Format::Json => {
                let from = std::mem::replace(&mut self.searched, self.bytes.len());
                from + memchr::memchr(b'\n', &self.bytes[from..])? + 1
            }
            Format::Protobuf => {
                (u32::from_be_bytes(*self.bytes.first_chunk()?) as usize).saturating_add(4)
            }
        };
        self.searched = 0;
        if length == self.bytes.len() {
            // A quiet watch holds no buffer.
            return Some(std::mem::take(&mut self.bytes).freeze());
        }
        (length < self.bytes.len()).then(|| self.bytes.split_to(length).freeze())
    }
}
