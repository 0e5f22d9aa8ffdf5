//! Counting the requests, streams or connections that are open.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;

/// A count of open things, each of which holds an [`InFlightGuard`].
#[derive(Default)]
pub(crate) struct InFlight(Arc<AtomicU32>);

/// One unit of an [`InFlight`] count, which is released on drop.
pub(crate) struct InFlightGuard(Arc<AtomicU32>);

impl InFlight {
    /// Adds one to the count, or returns `None` if the count has reached `limit`.
    pub(crate) fn try_enter(&self, limit: u32) -> Option<InFlightGuard> {
        let guard = InFlightGuard(self.0.clone());
        (self.0.fetch_add(1, Ordering::Relaxed) < limit).then_some(guard)
    }

    pub(crate) fn enter(&self) -> InFlightGuard {
        self.0.fetch_add(1, Ordering::Relaxed);
        InFlightGuard(self.0.clone())
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Tracks when something was last in use, so that it can be stopped when it is idle.
#[derive(Default)]
pub(crate) struct Activity {
    open: AtomicU32,
    last_ended: Mutex<Timestamp>,
}

/// Keeps an [`Activity`] from being idle until it is dropped.
pub(crate) struct ActivityGuard(Arc<Activity>);

impl Activity {
    pub(crate) fn begin(self: &Arc<Self>) -> ActivityGuard {
        self.open.fetch_add(1, Ordering::Relaxed);
        ActivityGuard(self.clone())
    }

    pub(crate) fn last_used(&self) -> Timestamp {
        if self.open.load(Ordering::Relaxed) > 0 {
            Timestamp::now()
        } else {
            *self.last_ended.lock()
        }
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        *self.0.last_ended.lock() = Timestamp::now();
        self.0.open.fetch_sub(1, Ordering::Relaxed);
    }
}
