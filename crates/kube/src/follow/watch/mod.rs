//! A watch that goes on from its last version whenever its stream breaks.

mod bridge;
mod request;
#[cfg(test)]
mod simulation;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};

use self::bridge::{Bridge, Search};
use self::request::Request;
use super::wire::{Change, Event, Format, Frames, Kind, Page};
use super::{Cause, Machine, Need, Paged};

const PAGE_ITEMS: u32 = 500;
/// How much of a streaming list is held back, so that it can begin again unseen.
const MAX_HELD_BYTES: usize = 16 << 20;
const LOST_PLACE: &str = "the watch broke before it had a version to resume from; list again";

#[derive(Debug)]
enum Phase {
    /// A watch with no version begins with ADDED events in no order, and nothing marks their end.
    /// So those come from a list, whose version is a safe place.
    Listing {
        limit: u32,
        next: String,
    },
    /// Learning the objects' kind, which a protobuf bookmark needs.
    Naming,
    /// The API server's own first events, during which there is no safe place. They are held back
    /// if a bookmark will end them. Once any is `shown`, the watch cannot begin again.
    Initial {
        held: Option<Vec<u8>>,
        shown: bool,
    },
    Steady,
    /// With the API server's refusal, to pass on if this fails.
    Bridging(Box<Bridge>, Bytes),
    /// Past an event that could not be read, there is no knowing where to resume.
    Adrift,
    Over,
}

/// A Table's column definitions go in the first event that the caller sees, and in no other.
#[derive(Debug)]
enum Columns {
    Owed(Option<Bytes>),
    Shown,
}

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
    /// What has gone wrong since the last stream that worked.
    server_was_away: bool,
    path_was_lost: bool,
    may_bridge: bool,
}

impl Watch {
    /// For a request that [is a watch](towline_api::request::is_watch). It changes `headers` to
    /// those that must be sent. None if it asks for a format that cannot be resumed.
    pub fn new(uri: &Uri, headers: &mut HeaderMap) -> Option<Self> {
        let request = Request::new(uri, headers)?;
        let version = request.version().filter(|_| request.initial_events() != Some(true));
        let needs_kind = request.wants_protobuf && request.wants_bookmarks;
        let phase = match (&version, request.initial_events()) {
            (Some(_), _) if needs_kind => Phase::Naming,
            (Some(_), _) => Phase::Steady,
            (None, None) if !request.has_version_match() => {
                Phase::Listing { limit: PAGE_ITEMS, next: String::new() }
            }
            (None, initial) => {
                Phase::Initial { held: (initial == Some(true)).then(Vec::new), shown: false }
            }
        };
        Some(Self {
            request,
            phase,
            version,
            format: None,
            kind: None,
            columns: Columns::Owed(None),
            frames: Frames::default(),
            ready: Vec::new(),
            is_open: false,
            has_opened: false,
            is_fresh: false,
            server_was_away: false,
            path_was_lost: false,
            may_bridge: true,
        })
    }

    /// For a caller that wants only the present, which one list gives it sooner.
    #[must_use]
    pub fn without_bridges(self) -> Self {
        Self { may_bridge: false, ..self }
    }

    /// The caller's `timeoutSeconds`.
    pub fn timeout(&self) -> Option<Duration> {
        self.request.timeout
    }

    fn end_with(&mut self, last: &[u8]) {
        self.ready.extend_from_slice(last);
        (self.phase, self.frames) = (Phase::Over, Frames::default());
    }

    fn expire(&mut self, message: &str) {
        self.end_with(&self.format.map(|format| format.expiry(message)).unwrap_or_default());
    }

    fn hang_up(&mut self) {
        (self.is_open, self.frames) = (false, Frames::default());
    }

    /// Passes an event on, unless it is a bookmark that the caller did not ask for.
    fn show(&mut self, frame: &[u8], event: Option<&Event>) {
        let place = event.and_then(|event| event.columns.clone());
        let own = place.clone().map(|place| &frame[place]).filter(|columns| *columns != b"null");
        if let (Columns::Owed(kept), Some(own)) = (&mut self.columns, own) {
            *kept = Some(Bytes::copy_from_slice(own));
        }
        if !self.request.wants_bookmarks
            && event.is_some_and(|event| event.change == Change::Bookmark)
        {
            return;
        }
        let out = match &mut self.phase {
            Phase::Initial { held: Some(held), .. } => held,
            Phase::Initial { shown, .. } => {
                *shown = true;
                &mut self.ready
            }
            _ => &mut self.ready,
        };
        let Some(place) = place else { return out.extend_from_slice(frame) };
        let columns = match std::mem::replace(&mut self.columns, Columns::Shown) {
            Columns::Owed(Some(columns)) => columns,
            _ => Bytes::from_static(b"null"),
        };
        for part in [&frame[..place.start], &columns, &frame[place.end..]] {
            out.extend_from_slice(part);
        }
    }

    fn release(&mut self) {
        if let Phase::Initial { held, shown } = &mut self.phase
            && let Some(held) = held.take()
        {
            *shown = !held.is_empty();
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
            self.phase = Phase::Adrift;
            return self.show(&frame, None);
        };
        if let Some((code, message)) = &event.status {
            return self.on_error(*code, message, frame);
        }
        self.is_fresh = false;
        let is_safe_place = match (&self.phase, self.request.initial_events()) {
            (Phase::Initial { .. }, Some(true)) => event.change == Change::Bookmark,
            (Phase::Initial { .. }, None) => event.change != Change::Added,
            (Phase::Adrift, _) => false,
            _ => true,
        };
        self.show(&frame, Some(&event));
        if is_safe_place {
            self.release();
            (self.phase, self.version, self.kind) =
                (Phase::Steady, Some(event.version), Some(event.kind));
        } else if self.held() - self.frames.held() > MAX_HELD_BYTES {
            self.release();
        }
    }

    fn on_error(&mut self, code: u64, message: &str, frame: Bytes) {
        let has_broken = self.is_fresh && (self.server_was_away || self.path_was_lost);
        let search = if self.path_was_lost { Search::Every } else { Search::Differences };
        let version = self.version.as_deref().filter(|_| has_broken && self.may_bridge);
        match (code, &self.phase) {
            (410, Phase::Steady) => match version.and_then(|at| Bridge::new(at, message, search)) {
                Some(bridge) => {
                    self.hang_up();
                    self.phase = Phase::Bridging(Box::new(bridge), frame);
                }
                None => self.end_with(&frame),
            },
            // The API server is still starting.
            (429 | 503 | 504, Phase::Steady) if has_broken => self.hang_up(),
            _ => {
                self.release();
                self.end_with(&frame);
            }
        }
    }

    fn show_from(&mut self, page: &Page, events: impl IntoIterator<Item = Vec<u8>>) {
        if let Columns::Owed(kept @ None) = &mut self.columns {
            kept.clone_from(&page.columns);
        }
        for frame in events {
            self.show(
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
                None => self.phase = Phase::Initial { held: None, shown: false },
                Some(_) => self.expire(LOST_PLACE),
            };
        };
        next.clone_from(&page.next);
        self.show_from(&page, page.items.iter().map(|item| page.event(Change::Added, item)));
        self.version.get_or_insert(page.version);
        (self.format, self.kind) = (Some(page.format), Some(page.kind));
        if page.next.is_empty() {
            self.phase = Phase::Steady;
        }
    }

    fn on_snapshot(&mut self, page: Option<Page>, bytes: usize) {
        let Phase::Bridging(bridge, refusal) = &mut self.phase else { return };
        let Some((events, page)) =
            page.and_then(|page| Some((bridge.advance(&page, bytes)?, page)))
        else {
            let refusal = refusal.clone();
            return self.end_with(&refusal);
        };
        self.version = Some(bridge.version().to_string());
        if bridge.is_complete() {
            // What lies past the bridge happened while the API server was up.
            (self.phase, self.path_was_lost) = (Phase::Steady, true);
        }
        self.show_from(&page, events);
    }
}

impl Machine for Watch {
    fn need(&self, elapsed: Duration) -> Need {
        let watch = |version: Option<&String>| {
            Need::Stream(self.request.watch(version.map(String::as_str), elapsed))
        };
        match &self.phase {
            Phase::Over => Need::Nothing(Ok(())),
            // The caller's answer is the watch's own, so that comes before the list's other pages.
            Phase::Listing { .. } if self.version.is_some() && !self.has_opened => {
                watch(self.version.as_ref())
            }
            Phase::Listing { limit, next } => Need::Page(self.request.page(*limit, next)),
            Phase::Naming => Need::Page(self.request.page(1, "")),
            Phase::Bridging(bridge, _) => Need::Page(self.request.snapshot(bridge.wanted())),
            _ if self.is_open => Need::More,
            _ if self.has_opened
                && self.request.timeout.is_some_and(|timeout| elapsed >= timeout) =>
            {
                Need::Nothing(Ok(()))
            }
            _ if !self.has_opened && self.request.version().is_some() => watch(None),
            _ => watch(self.version.as_ref()),
        }
    }

    fn opened(&mut self, headers: &HeaderMap) -> bool {
        let Some(format) = Format::of(headers) else { return false };
        (self.is_open, self.has_opened, self.is_fresh) = (true, true, true);
        *self.format.get_or_insert(format) == format
            && !headers.contains_key(header::CONTENT_LENGTH)
    }

    /// Events may have been missed, as when the kind was deleted with its objects.
    fn refused(&mut self, status: StatusCode) {
        self.expire(&format!("the watch broke, and was then refused with {status}; list again"));
    }

    fn paged(&mut self, paged: Paged<'_>) {
        let (page, bytes) = match (&paged, &mut self.phase) {
            (Paged::TooLarge, Phase::Listing { limit: limit @ 2.., .. }) => {
                return *limit = limit.div_ceil(8);
            }
            (Paged::Whole(headers, body), _) => {
                (Format::of(headers).and_then(|format| format.page(body)), body.len())
            }
            _ => (None, 0),
        };
        let page = page.filter(|page| self.format.is_none_or(|format| format == page.format));
        match self.phase {
            Phase::Naming => (self.phase, self.kind) = (Phase::Steady, page.map(|page| page.kind)),
            Phase::Listing { .. } => self.on_listed(page),
            _ => self.on_snapshot(page, bytes),
        }
    }

    fn received(&mut self, data: &[u8]) {
        let Some(format) = self.format else { return };
        self.frames.push(data);
        while let Some(frame) = self.frames.next(format) {
            self.on_event(frame, format);
        }
        if self.frames.is_overlong() {
            self.give_up();
        }
    }

    fn broke(&mut self, cause: Cause, was_steady: bool) {
        self.hang_up();
        self.server_was_away = self.server_was_away && !was_steady || cause == Cause::Server;
        self.path_was_lost = self.path_was_lost && !was_steady || cause == Cause::Path;
        let begins_at_present = self.has_opened && self.request.initial_events() == Some(false);
        match &mut self.phase {
            Phase::Initial { held: Some(held), .. } => {
                (*held, self.columns) = (Vec::new(), Columns::Owed(None))
            }
            Phase::Initial { shown: false, .. } if !begins_at_present => {}
            Phase::Initial { .. } | Phase::Adrift if cause == Cause::Ended => self.give_up(),
            Phase::Initial { .. } | Phase::Adrift => self.expire(LOST_PLACE),
            _ => {}
        }
    }

    /// A clean end, which clients take as the cue to watch again from the last version that they saw.
    fn give_up(&mut self) {
        self.end_with(&self.farewell());
    }

    fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.ready).into()
    }

    fn held(&self) -> usize {
        self.frames.held()
            + match &self.phase {
                Phase::Initial { held: Some(held), .. } => held.len(),
                Phase::Bridging(bridge, _) => bridge.held(),
                _ => 0,
            }
    }

    fn shed(&mut self) {
        match self.phase {
            Phase::Initial { held: Some(_), .. } => self.release(),
            _ => self.give_up(),
        }
    }

    fn filler(&self) -> Bytes {
        let may_bookmark = self.request.wants_bookmarks
            && matches!(self.phase, Phase::Steady | Phase::Bridging(..));
        let bookmark = self.kind.as_ref().zip(self.version.as_deref()).filter(|_| may_bookmark);
        self.format.map(|format| format.filler(bookmark)).unwrap_or_default()
    }

    /// Part way through a list, the last version that the caller saw is no place to watch from.
    fn farewell(&self) -> Bytes {
        let format = self.format.filter(|_| matches!(self.phase, Phase::Listing { .. }));
        format.map(|format| format.expiry(LOST_PLACE).into()).unwrap_or_default()
    }
}
