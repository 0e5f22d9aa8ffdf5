//! A watch that resumes from its last version whenever its stream breaks.

mod backfill;
mod request;
#[cfg(test)]
mod simulation;
mod steps;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Uri};

use self::backfill::{Backfill, Search};
use self::request::Request;
use super::machine::ResumableResponse;
use super::wire::{Event, EventType, Format, Frames, Kind, Page};

const PAGE_ITEMS: u32 = 500;
/// The most bytes of a streaming list that are held back, so that the list can restart without the caller
/// noticing.
const MAX_HELD_BYTES: usize = 16 << 20;
const NO_RESUME_VERSION: &str =
    "the watch broke before it had a version to resume from; list again";

#[derive(Debug)]
enum Phase {
    /// The initial objects are being listed. A watch with no version begins with ADDED events in no order,
    /// and nothing marks their end. So those events come from a list, whose version is safe to resume from.
    Listing {
        limit: u32,
        next: String,
    },
    /// One object is being listed to learn the kind, which a protobuf bookmark needs.
    LearningKind,
    /// The API server is sending its own initial events, during which no version is safe to resume from.
    /// They are held back if a bookmark will end them. Once any has been emitted, the watch cannot restart.
    Initial {
        held: Option<Vec<u8>>,
        has_emitted: bool,
    },
    Streaming,
    /// A gap is being backfilled. The bytes are the API server's refusal, which is passed on if the backfill
    /// fails.
    Backfilling(Box<Backfill>, Bytes),
    /// An event could not be read, so the version to resume from is unknown.
    Unresumable,
    Finished,
}

/// A Table's column definitions go in the first event that the caller sees, and in no other.
#[derive(Debug)]
enum Columns {
    Pending(Option<Bytes>),
    Sent,
}

/// The state of a watch, as a [`ResumableResponse`].
#[derive(Debug)]
pub struct Watch {
    request: Request,
    phase: Phase,
    version: Option<String>,
    format: Option<Format>,
    kind: Option<Kind>,
    columns: Columns,
    frames: Frames,
    ready: Vec<u8>,
    is_open: bool,
    has_opened: bool,
    /// Whether the open stream has had no event yet.
    is_fresh: bool,
    /// This field and the next say what has failed since the last stream that worked.
    server_was_down: bool,
    network_was_down: bool,
    may_backfill: bool,
}

impl Watch {
    /// Creates the state for a request that [is a watch](towline_api::request::is_watch), and changes
    /// `headers` to those that must be sent. Returns `None` if the request asks for a format that cannot be
    /// resumed.
    pub fn new(uri: &Uri, headers: &mut HeaderMap) -> Option<Self> {
        let request = Request::new(uri, headers)?;
        let version = request.version().filter(|_| request.initial_events() != Some(true));
        let needs_kind = request.wants_protobuf && request.wants_bookmarks;
        let phase = match (&version, request.initial_events()) {
            (Some(_), _) if needs_kind => Phase::LearningKind,
            (Some(_), _) => Phase::Streaming,
            (None, None) if !request.has_version_match() => {
                Phase::Listing { limit: PAGE_ITEMS, next: String::new() }
            }
            (None, initial) => {
                Phase::Initial { held: (initial == Some(true)).then(Vec::new), has_emitted: false }
            }
        };
        Some(Self {
            request,
            phase,
            version,
            format: None,
            kind: None,
            columns: Columns::Pending(None),
            frames: Frames::default(),
            ready: Vec::new(),
            is_open: false,
            has_opened: false,
            is_fresh: false,
            server_was_down: false,
            network_was_down: false,
            may_backfill: true,
        })
    }

    /// Turns backfilling off, for a caller that wants only the current state. One list gives it that sooner.
    #[must_use]
    pub fn without_backfill(self) -> Self {
        Self { may_backfill: false, ..self }
    }

    /// Returns the caller's `timeoutSeconds`.
    pub fn timeout(&self) -> Option<Duration> {
        self.request.timeout
    }

    fn end_with(&mut self, last: &[u8]) {
        self.ready.extend_from_slice(last);
        self.phase = Phase::Finished;
        self.frames = Frames::default();
    }

    fn expire(&mut self, message: &str) {
        self.end_with(&self.format.map(|format| format.expiry(message)).unwrap_or_default());
    }

    fn close_stream(&mut self) {
        self.is_open = false;
        self.frames = Frames::default();
    }

    /// Passes an event on, unless it is a bookmark that the caller did not ask for.
    fn emit(&mut self, frame: &[u8], event: Option<&Event>) {
        let range = event.and_then(|event| event.columns.clone());
        let own = range.clone().map(|range| &frame[range]).filter(|columns| *columns != b"null");
        if let (Columns::Pending(kept), Some(own)) = (&mut self.columns, own) {
            *kept = Some(Bytes::copy_from_slice(own));
        }
        if !self.request.wants_bookmarks
            && event.is_some_and(|event| event.change == EventType::Bookmark)
        {
            return;
        }
        let out = match &mut self.phase {
            Phase::Initial { held: Some(held), .. } => held,
            Phase::Initial { has_emitted, .. } => {
                *has_emitted = true;
                &mut self.ready
            }
            _ => &mut self.ready,
        };
        let Some(range) = range else { return out.extend_from_slice(frame) };
        let columns = match std::mem::replace(&mut self.columns, Columns::Sent) {
            Columns::Pending(Some(columns)) => columns,
            _ => Bytes::from_static(b"null"),
        };
        for part in [&frame[..range.start], &columns, &frame[range.end..]] {
            out.extend_from_slice(part);
        }
    }

    fn release(&mut self) {
        if let Phase::Initial { held, has_emitted } = &mut self.phase
            && let Some(held) = held.take()
        {
            *has_emitted = !held.is_empty();
            self.ready.extend(held);
        }
    }

    fn on_event(&mut self, frame: Bytes, format: Format) {
        if format == Format::Json && frame.trim_ascii().is_empty() {
            return;
        }
        let event = format.event(&frame);
        let Some(event) = event.filter(|event| event.status.is_some() || !event.version.is_empty())
        else {
            self.release();
            self.phase = Phase::Unresumable;
            return self.emit(&frame, None);
        };
        if let Some((code, message)) = &event.status {
            return self.on_error(*code, message, frame);
        }
        self.is_fresh = false;
        let is_resumable = match (&self.phase, self.request.initial_events()) {
            (Phase::Initial { .. }, Some(true)) => event.change == EventType::Bookmark,
            (Phase::Initial { .. }, None) => event.change != EventType::Added,
            (Phase::Unresumable, _) => false,
            _ => true,
        };
        self.emit(&frame, Some(&event));
        if is_resumable {
            self.release();
            self.phase = Phase::Streaming;
            self.version = Some(event.version);
            self.kind = Some(event.kind);
        } else if self.buffered_bytes() - self.frames.held() > MAX_HELD_BYTES {
            self.release();
        }
    }

    fn on_error(&mut self, code: u64, message: &str, frame: Bytes) {
        let has_broken = self.is_fresh && (self.server_was_down || self.network_was_down);
        let search = if self.network_was_down { Search::Every } else { Search::Differences };
        let version = self.version.as_deref().filter(|_| has_broken && self.may_backfill);
        match (code, &self.phase) {
            (410, Phase::Streaming) => {
                match version.and_then(|at| Backfill::new(at, message, search)) {
                    Some(backfill) => {
                        self.close_stream();
                        self.phase = Phase::Backfilling(Box::new(backfill), frame);
                    }
                    None => self.end_with(&frame),
                }
            }
            // The API server is still starting.
            (429 | 503 | 504, Phase::Streaming) if has_broken => self.close_stream(),
            _ => {
                self.release();
                self.end_with(&frame);
            }
        }
    }

    fn emit_page(&mut self, page: &Page, events: impl IntoIterator<Item = Vec<u8>>) {
        if let Columns::Pending(kept @ None) = &mut self.columns {
            kept.clone_from(&page.columns);
        }
        for frame in events {
            self.emit(
                &frame,
                page.columns.as_ref().and_then(|_| page.format.event(&frame)).as_ref(),
            );
        }
    }

    fn on_listed(&mut self, page: Option<Page>) {
        let Phase::Listing { next, .. } = &mut self.phase else { return };
        let Some(page) = page else {
            // The caller may have the right to watch and not to list.
            return match self.version {
                None => self.phase = Phase::Initial { held: None, has_emitted: false },
                Some(_) => self.expire(NO_RESUME_VERSION),
            };
        };
        next.clone_from(&page.next);
        self.emit_page(&page, page.items.iter().map(|item| page.event(EventType::Added, item)));
        self.version.get_or_insert(page.version);
        self.format = Some(page.format);
        self.kind = Some(page.kind);
        if page.next.is_empty() {
            self.phase = Phase::Streaming;
        }
    }

    fn on_snapshot(&mut self, page: Option<Page>, bytes: usize) {
        let Phase::Backfilling(backfill, refusal) = &mut self.phase else { return };
        let Some((events, page)) =
            page.and_then(|page| Some((backfill.advance(&page, bytes)?, page)))
        else {
            let refusal = refusal.clone();
            return self.end_with(&refusal);
        };
        self.version = Some(backfill.version().to_string());
        if backfill.is_complete() {
            // Any gap past the backfill is from a time when the API server was up.
            self.phase = Phase::Streaming;
            self.network_was_down = true;
        }
        self.emit_page(&page, events);
    }
}
