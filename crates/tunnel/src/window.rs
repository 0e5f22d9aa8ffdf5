//! The receive window of a link's streams, which grows with the line and shrinks when memory is short.

use std::sync::Arc;
use std::task::Context;

use crate::{MemoryBudget, Pacer};

/// The bytes that one stream may have in flight or unread in each direction, unless the line needs more.
pub const STREAM_WINDOW: u32 = 3 << 20;
const MAX_STREAM_WINDOW: u32 = 24 << 20;
/// The share of a budget that one grown window may be.
const WINDOW_SHARE: usize = 8;
/// Windows grow while less than the first share of every budget is used, and shrink past the second.
const GROWING_SHARE: usize = 8;
const SHRINKING_SHARE: usize = 4;

pub(crate) struct WindowSizer {
    pacer: Arc<Pacer>,
    budget: Arc<MemoryBudget>,
    size: u32,
    /// Whether the peer has yet to acknowledge a smaller window.
    is_shrinking: bool,
}

impl WindowSizer {
    pub(crate) fn new(pacer: Arc<Pacer>, budget: Arc<MemoryBudget>) -> Self {
        Self { pacer, budget, size: STREAM_WINDOW, is_shrinking: false }
    }

    fn wanted(&self) -> u32 {
        // HTTP/2 reopens a window only after a third of it is read, and a line that is held back looks smaller.
        let is_narrow = self.pacer.incoming_capacity() > u64::from(self.size / 3);
        let doubled = MAX_STREAM_WINDOW.min(self.size * 2);
        if self.size > STREAM_WINDOW && self.budget.is_used_past(SHRINKING_SHARE) {
            STREAM_WINDOW
        } else if is_narrow
            && doubled as usize <= self.budget.limit() / WINDOW_SHARE
            && !self.budget.is_used_past(GROWING_SHARE)
        {
            doubled
        } else {
            self.size
        }
    }

    /// Runs after each poll of the connection. `announce` fails while an earlier change is unacknowledged.
    pub(crate) fn adjust(
        &mut self,
        cx: &Context<'_>,
        announce: impl FnOnce(u32) -> Result<(), h2::Error>,
    ) {
        let wanted = self.wanted();
        if (wanted != self.size || self.is_shrinking) && announce(wanted).is_ok() {
            // The smaller window may have left a stream with nothing unread and no credit. h2 would look at that
            // stream again only when more of it is read.
            if self.is_shrinking {
                self.budget.reopen_windows();
            }
            (self.is_shrinking, self.size) = (wanted < self.size, wanted);
            cx.waker().wake_by_ref();
        }
    }
}
