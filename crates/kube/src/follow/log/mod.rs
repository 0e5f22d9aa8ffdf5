//! A followed log that resumes after its last line whenever its stream breaks.
//!
//! Lines are always fetched with their timestamps. A log can be requested only from a whole second on, so a
//! resumed stream starts a little early, and is skipped up to the last line that was shown.

mod container;
#[cfg(test)]
mod tests;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use jiff::Timestamp;

use self::container::Container;
use super::machine::{
    BreakCause, Interrupted, NextStep, PageOutcome, ResumableResponse, UpstreamRequest,
};
use super::query::Query;

/// A longer line is passed on in fragments of this size.
const FRAGMENT_BYTES: usize = 64 << 10;
const MAX_TIMESTAMP_BYTES: usize = 40;

/// Identifies the last fragment that was shown.
#[derive(Debug, Clone, Copy)]
struct Cursor {
    time: Timestamp,
    /// The number of fragments with this time that were shown. Some runtimes give several lines the same
    /// timestamp.
    count: u64,
    digest: u64,
    /// The latest time that was shown. stdout and stderr are stamped separately, so times can step back.
    latest: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Phase {
    /// The pod is being read. A log is requested by name, and that name may belong to another container by
    /// now.
    Checking,
    /// The container's previous log is being read. If the cursor is in that log, the response ends with it.
    Previous(Container),
    Current,
    Finished(Result<(), Interrupted>),
}

impl Phase {
    fn without_previous(container: Container) -> Self {
        match container {
            Container::Replaced => Self::Finished(Err(Interrupted::ContainerReplaced)),
            _ => Self::Current,
        }
    }
}

/// The state of a followed log, as a [`ResumableResponse`].
#[derive(Debug)]
pub struct Log {
    query: Query,
    wants_timestamps: bool,
    phase: Phase,
    cursor: Option<Cursor>,
    /// When the first stream was opened, by the API server's clock.
    began: Option<Timestamp>,
    stream: Option<Stream>,
    ready: Vec<u8>,
}

#[derive(Debug, Default)]
struct Stream {
    bytes: BytesMut,
    /// The time of the line that the next fragment continues. It is `None` at the start of a line.
    within: Option<Option<Timestamp>>,
    /// While the stream is skipped up to the cursor, the number of fragments with the cursor's time that
    /// have passed.
    skipping: Option<u64>,
}

fn leading_timestamp(line: &[u8]) -> Option<(Timestamp, usize)> {
    let length = line.iter().take(MAX_TIMESTAMP_BYTES).position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..length]).ok()?.parse().ok()?, length + 1))
}

impl Log {
    /// Returns `None` unless the request follows a pod's log. It changes `headers` to those that must be
    /// sent.
    pub fn new(method: &Method, uri: &Uri, headers: &mut HeaderMap) -> Option<Self> {
        let pod = uri.path().strip_suffix("/log")?.strip_prefix("/api/v1/namespaces/")?;
        let query = Query::of(uri);
        let is_followed = method == Method::GET
            && matches!(pod.split('/').collect::<Vec<_>>()[..], [_, "pods", _])
            && query.flag("follow") == Some(true);
        // `limitBytes` would count the timestamps, and a previous log does not grow.
        if !is_followed || query.get("limitBytes").is_some() || query.flag("previous") == Some(true)
        {
            return None;
        }
        headers.remove(header::ACCEPT_ENCODING);
        Some(Self {
            wants_timestamps: query.flag("timestamps") == Some(true),
            query: query.with("timestamps", true),
            phase: Phase::Current,
            cursor: None,
            began: None,
            stream: None,
            ready: Vec::new(),
        })
    }

    fn since(&self, second: i64) -> Query {
        let time = Timestamp::from_second(second).unwrap_or(Timestamp::UNIX_EPOCH);
        self.query.without(&["tailLines", "sinceSeconds"]).with("sinceTime", time)
    }

    fn resumed(&self) -> Query {
        let back = self.query.get("sinceSeconds").and_then(|text| text.parse::<u32>().ok());
        match (self.cursor, self.began) {
            (Some(cursor), _) => self.since(cursor.time.as_second() - 1),
            // Nothing was shown, so nothing is wanted from before the first stream.
            (None, Some(began)) if self.query.get("tailLines").is_some() => {
                self.since(began.as_second())
            }
            (None, Some(began)) if back.is_some() => {
                self.since(began.as_second() - i64::from(back.unwrap_or(0)))
            }
            (None, _) => self.query.clone(),
        }
    }

    fn on_fragment(&mut self, fragment: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        let (time, start) = match (stream.within, leading_timestamp(fragment)) {
            (Some(time), _) => (time, 0),
            (None, Some((time, length))) => (Some(time), length),
            // The kubelet's own error messages have no timestamp.
            (None, None) => (None, 0),
        };
        stream.within = (!fragment.ends_with(b"\n")).then_some(time);
        let mut hasher = DefaultHasher::new();
        fragment.hash(&mut hasher);
        let digest = hasher.finish();

        if let (Some(passed), Some(cursor)) = (&mut stream.skipping, self.cursor) {
            // A later line before the cursor means that the node has rotated the cursor's line away.
            if matches!(self.phase, Phase::Previous(_))
                || time.is_none_or(|time| time <= cursor.latest)
            {
                *passed += u64::from(time == Some(cursor.time));
                if time == Some(cursor.time) && *passed >= cursor.count && digest == cursor.digest {
                    self.cursor = Some(Cursor { count: *passed, ..cursor });
                    stream.skipping = None;
                }
                return;
            }
            stream.skipping = None;
        }
        self.ready.extend_from_slice(if self.wants_timestamps {
            fragment
        } else {
            &fragment[start..]
        });
        if let Some(time) = time {
            let count = self
                .cursor
                .filter(|cursor| cursor.time == time)
                .map_or(1, |cursor| cursor.count + 1);
            let latest = self.cursor.map_or(time, |cursor| cursor.latest.max(time));
            self.cursor = Some(Cursor { time, count, digest, latest });
        }
    }
}

impl ResumableResponse for Log {
    fn next_step(&self, _: Duration) -> NextStep {
        match &self.phase {
            Phase::Finished(end) => NextStep::Finish(*end),
            _ if self.stream.is_some() => NextStep::ReadStream,
            Phase::Checking => NextStep::FetchPage(UpstreamRequest {
                path: self.query.path().strip_suffix("/log").unwrap_or_default().to_owned(),
                accept: Some(HeaderValue::from_static("application/json")),
            }),
            Phase::Previous(_) => NextStep::OpenStream(
                self.resumed().without(&["follow"]).with("previous", true).into_request(),
            ),
            Phase::Current => NextStep::OpenStream(self.resumed().into_request()),
        }
    }

    fn on_opened(&mut self, headers: &HeaderMap) -> bool {
        let date = headers.get(header::DATE).and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()
        });
        self.began = self.began.or(date);
        self.stream = Some(Stream { skipping: self.cursor.map(|_| 0), ..Stream::default() });
        !headers.contains_key(header::CONTENT_ENCODING)
    }

    fn on_refused(&mut self, status: StatusCode) {
        self.stream = None;
        self.phase = match self.phase {
            Phase::Previous(container) => Phase::without_previous(container),
            _ => Phase::Finished(Err(Interrupted::Refused(status))),
        };
    }

    fn on_page(&mut self, page: PageOutcome<'_>) {
        let pod = if let PageOutcome::Complete(_, pod) = page { pod } else { Bytes::new() };
        let name = self.query.get("container").filter(|name| !name.is_empty());
        self.phase = match container::compare(
            &pod,
            name.as_deref(),
            self.began,
            self.cursor.map(|cursor| cursor.latest),
        ) {
            Container::Same => Phase::Current,
            container if self.cursor.is_some() => Phase::Previous(container),
            container => Phase::without_previous(container),
        };
    }

    fn on_data(&mut self, data: &[u8]) {
        let Some(stream) = &mut self.stream else { return };
        let mut bytes = std::mem::take(&mut stream.bytes);
        bytes.extend_from_slice(data);
        loop {
            let length = match memchr::memchr(b'\n', &bytes[..bytes.len().min(FRAGMENT_BYTES)]) {
                Some(end) => end + 1,
                None if bytes.len() >= FRAGMENT_BYTES => FRAGMENT_BYTES,
                None => break,
            };
            self.on_fragment(&bytes[..length]);
            bytes.advance(length);
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| !bytes.is_empty()) {
            stream.bytes = bytes;
        }
    }

    fn on_break(&mut self, cause: BreakCause, _: bool) {
        let rest = self.stream.as_mut().map(|stream| std::mem::take(&mut stream.bytes));
        if let Some(rest) = rest.filter(|rest| cause == BreakCause::Ended && !rest.is_empty()) {
            self.on_fragment(&rest);
        }
        let missed_cursor = self.stream.take().is_some_and(|stream| stream.skipping.is_some());
        self.phase = match (cause, &self.phase) {
            (BreakCause::Ended, Phase::Previous(container)) if missed_cursor => {
                Phase::without_previous(*container)
            }
            (BreakCause::Ended, _) => Phase::Finished(Ok(())),
            _ if self.began.is_some() || self.cursor.is_some() => Phase::Checking,
            _ => Phase::Current,
        };
    }

    /// Ends with an error, because a clean end would say that the container had stopped.
    fn give_up(&mut self) {
        self.phase = Phase::Finished(Err(Interrupted::OutageTooLong));
    }

    fn take_output(&mut self) -> Bytes {
        std::mem::take(&mut self.ready).into()
    }

    fn buffered_bytes(&self) -> usize {
        self.stream.as_ref().map_or(0, |stream| stream.bytes.len())
    }

    /// Does nothing, because a log buffers at most one fragment.
    fn shed_buffer(&mut self) {}
}
