//! The [`ResumableResponse`] of a [`Watch`]: its next step, and how it handles each outcome.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};

use super::{Columns, NO_RESUME_VERSION, Phase, Watch};
use crate::follow::machine::{BreakCause, NextStep, PageOutcome, ResumableResponse};
use crate::follow::wire::Format;

impl ResumableResponse for Watch {
    fn next_step(&self, elapsed: Duration) -> NextStep {
        let watch = |version: Option<&String>| {
            NextStep::OpenStream(self.request.watch(version.map(String::as_str), elapsed))
        };
        match &self.phase {
            Phase::Finished => NextStep::Finish(Ok(())),
            // The caller's response head is the watch's own, so the watch is opened before the list's other
            // pages.
            Phase::Listing { .. } if self.version.is_some() && !self.has_opened => {
                watch(self.version.as_ref())
            }
            Phase::Listing { limit, next } => NextStep::FetchPage(self.request.page(*limit, next)),
            Phase::LearningKind => NextStep::FetchPage(self.request.page(1, "")),
            Phase::Backfilling(backfill, _) => {
                NextStep::FetchPage(self.request.snapshot(backfill.wanted()))
            }
            _ if self.is_open => NextStep::ReadStream,
            _ if self.has_opened
                && self.request.timeout.is_some_and(|timeout| elapsed >= timeout) =>
            {
                NextStep::Finish(Ok(()))
            }
            _ if !self.has_opened && self.request.version().is_some() => watch(None),
            _ => watch(self.version.as_ref()),
        }
    }

    fn on_opened(&mut self, headers: &HeaderMap) -> bool {
        let Some(format) = Format::of(headers) else { return false };
        self.is_open = true;
        self.has_opened = true;
        self.is_fresh = true;
        *self.format.get_or_insert(format) == format
            && !headers.contains_key(header::CONTENT_LENGTH)
    }

    /// Tells the caller to list again. Events may have been missed, as when the kind was deleted with its
    /// objects.
    fn on_refused(&mut self, status: StatusCode) {
        self.expire(&format!("the watch broke, and was then refused with {status}; list again"));
    }

    fn on_page(&mut self, outcome: PageOutcome<'_>) {
        let (page, bytes) = match (&outcome, &mut self.phase) {
            (PageOutcome::TooLarge, Phase::Listing { limit: limit @ 2.., .. }) => {
                return *limit = limit.div_ceil(8);
            }
            (PageOutcome::Complete(headers, body), _) => {
                (Format::of(headers).and_then(|format| format.page(body)), body.len())
            }
            _ => (None, 0),
        };
        let page = page.filter(|page| self.format.is_none_or(|format| format == page.format));
        match self.phase {
            Phase::LearningKind => {
                self.phase = Phase::Streaming;
                self.kind = page.map(|page| page.kind);
            }
            Phase::Listing { .. } => self.on_listed(page),
            _ => self.on_snapshot(page, bytes),
        }
    }

    fn on_data(&mut self, data: &[u8]) {
        let Some(format) = self.format else { return };
        self.frames.push(data);
        while let Some(frame) = self.frames.next(format) {
            self.on_event(frame, format);
        }
        if self.frames.is_overlong() {
            self.give_up();
        }
    }

    fn on_break(&mut self, cause: BreakCause, was_steady: bool) {
        self.close_stream();
        self.server_was_down = self.server_was_down && !was_steady || cause == BreakCause::Server;
        self.network_was_down =
            self.network_was_down && !was_steady || cause == BreakCause::Network;
        let begins_at_present = self.has_opened && self.request.initial_events() == Some(false);
        match &mut self.phase {
            Phase::Initial { held: Some(held), .. } => {
                *held = Vec::new();
                self.columns = Columns::Pending(None);
            }
            Phase::Initial { has_emitted: false, .. } if !begins_at_present => {}
            Phase::Initial { .. } | Phase::Unresumable if cause == BreakCause::Ended => {
                self.give_up()
            }
            Phase::Initial { .. } | Phase::Unresumable => self.expire(NO_RESUME_VERSION),
            _ => {}
        }
    }

    /// Ends the watch cleanly, which makes clients watch again from the last version that they saw.
    fn give_up(&mut self) {
        self.end_with(&self.closing_bytes());
    }

    fn take_output(&mut self) -> Bytes {
        std::mem::take(&mut self.ready).into()
    }

    fn buffered_bytes(&self) -> usize {
        self.frames.held()
            + match &self.phase {
                Phase::Initial { held: Some(held), .. } => held.len(),
                Phase::Backfilling(backfill, _) => backfill.held(),
                _ => 0,
            }
    }

    fn shed_buffer(&mut self) {
        match self.phase {
            Phase::Initial { held: Some(_), .. } => self.release(),
            _ => self.give_up(),
        }
    }

    fn keepalive(&self) -> Bytes {
        let may_bookmark = self.request.wants_bookmarks
            && matches!(self.phase, Phase::Streaming | Phase::Backfilling(..));
        let bookmark = self.kind.as_ref().zip(self.version.as_deref()).filter(|_| may_bookmark);
        self.format.map(|format| format.keepalive(bookmark)).unwrap_or_default()
    }

    /// Returns an expiry event during a list, because the last version that the caller saw is then not safe
    /// to watch from.
    fn closing_bytes(&self) -> Bytes {
        let format = self.format.filter(|_| matches!(self.phase, Phase::Listing { .. }));
        format.map(|format| format.expiry(NO_RESUME_VERSION).into()).unwrap_or_default()
    }
}
