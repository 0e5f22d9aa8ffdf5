//! Follows every change in etcd.

use std::pin::Pin;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{Request, header};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::messages::{Event, WatchCreateRequest, WatchLine, WatchRequest};
use super::{Error, Etcd, MAX_RESPONSE_BYTES, unanswered};

/// One key's change.
pub(crate) struct Change {
    pub(crate) revision: i64,
    pub(crate) key: String,
    /// The new value, which is empty for a deletion.
    pub(crate) value: Vec<u8>,
    /// Whether the key expires by itself, as an Event does.
    pub(crate) has_lease: bool,
}

impl Change {
    fn of(Event { kv }: Event) -> Option<Self> {
        Some(Self {
            revision: kv.mod_revision?.parse().ok()?,
            key: String::from_utf8(BASE64.decode(kv.key).ok()?).ok()?,
            value: BASE64.decode(kv.value).ok()?,
            has_lease: kv.lease.is_some(),
        })
    }
}

pub(crate) struct Watch(Pin<Box<dyn AsyncBufRead>>);

impl Etcd<'_> {
    /// Watches all keys, so that every revision after `revision` has at least one change.
    pub(crate) async fn watch_after(&self, revision: i64) -> Result<Watch, Error> {
        let all = BASE64.encode([0]);
        let create_request = WatchCreateRequest {
            key: all.clone(),
            range_end: all,
            start_revision: (revision + 1).to_string(),
        };
        let body = serde_json::to_vec(&WatchRequest { create_request }).map_err(unanswered)?;
        let request =
            Request::post("/v3/watch").header(header::HOST, "localhost").body(body.into());
        let chunks =
            self.connect().await?.stream(request.map_err(unanswered)?).await.map_err(unanswered)?;
        Ok(Watch(Box::pin(StreamReader::new(chunks))))
    }
}

impl Watch {
    /// Returns the changes of the next revisions, each revision whole. After [`Error::ChangesLost`], a new
    /// watch would fail in the same way.
    pub(crate) async fn next(&mut self) -> Result<Vec<Change>, Error> {
        let mut line = Vec::new();
        let mut limited = (&mut self.0).take(MAX_RESPONSE_BYTES as u64);
        limited.read_until(b'\n', &mut line).await.map_err(unanswered)?;
        // An older etcd's gateway relays no message over 4 MiB.
        let is_too_large = |line: &[u8]| {
            line.len() == MAX_RESPONSE_BYTES
                || memchr::memmem::find(line, b"larger than max").is_some()
        };
        match serde_json::from_slice(&line) {
            Ok(WatchLine { result: Some(response) }) if !response.canceled => response
                .events
                .into_iter()
                .map(Change::of)
                .collect::<Option<_>>()
                .ok_or(Error::ChangesLost),
            Ok(WatchLine { result: Some(_) }) => Err(Error::ChangesLost),
            _ if is_too_large(&line) => Err(Error::ChangesLost),
            _ => Err(unanswered("the watch has ended")),
        }
    }
}
