//! Holding bulk data back before it enters a link.
//!
//! Nothing overtakes a byte once it is in the link's one byte stream. So a stream that sends much waits here until
//! the line has room, and a keystroke or a small response goes ahead of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

/// A stream sends this much without waiting, at its start and after each pause.
const ALLOWANCE_BYTES: usize = 16 << 10;
const PAUSE: Duration = Duration::from_millis(100);

/// What a link's streams know of the line under its [`Pipe`](crate::Pipe). The default holds nothing back.
#[derive(Debug)]
pub struct Pacer {
    /// The pipe's offset after all that has been admitted.
    position: AtomicU64,
    /// The offset at which bulk data waits.
    limit: AtomicU64,
    /// The most bytes that are admitted at once.
    step: AtomicU64,
    incoming_capacity: AtomicU64,
    is_fast: AtomicBool,
    /// Waiting streams take turns by this lock, which is fair.
    turn: Mutex<()>,
    has_room: Notify,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            position: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
            step: AtomicU64::new(u64::MAX),
            incoming_capacity: AtomicU64::new(0),
            is_fast: AtomicBool::new(false),
            turn: Mutex::default(),
            has_room: Notify::new(),
        }
    }
}

impl Pacer {
    /// Returns whether the line is so near or so fast that compression would only cost time.
    pub fn is_fast(&self) -> bool {
        self.is_fast.load(Relaxed)
    }

    /// Returns the bytes that the line holds toward this end, as the peer has measured them.
    pub(crate) fn incoming_capacity(&self) -> u64 {
        self.incoming_capacity.load(Relaxed)
    }

    pub(crate) fn set_incoming_capacity(&self, bytes: u64) {
        self.incoming_capacity.store(bytes, Relaxed);
    }

    /// Sets how far bulk data may go, and in what steps. With no limit, nothing waits.
    pub(crate) fn set_line(&self, limit: Option<u64>, step: u64, is_fast: bool) {
        self.limit.store(limit.unwrap_or(u64::MAX), Relaxed);
        self.step.store(limit.map_or(u64::MAX, |_| step), Relaxed);
        self.is_fast.store(is_fast, Relaxed);
        self.has_room.notify_one();
    }

    /// Corrects the position once everything has reached the pipe, where it has grown by its framing.
    pub(crate) fn flushed(&self, written: u64) {
        if self.position.swap(written, Relaxed) > written {
            self.has_room.notify_one();
        }
    }

    /// Waits until the line has room, and returns how many of the `wanted` bytes to send now.
    async fn admit(&self, wanted: usize) -> usize {
        let _turn = self.turn.lock().await;
        while self.position.load(Relaxed) >= self.limit.load(Relaxed) {
            self.has_room.notified().await;
        }
        let count = wanted.min(self.step.load(Relaxed).try_into().unwrap_or(usize::MAX));
        self.position.fetch_add(count as u64, Relaxed);
        count
    }
}

/// What one stream may still send without waiting.
pub(crate) struct Allowance {
    bytes: usize,
    last_sent: Option<Instant>,
}

impl Allowance {
    pub(crate) const FULL: Self = Self { bytes: ALLOWANCE_BYTES, last_sent: None };

    /// Returns how many of the `wanted` bytes to send, once it is their turn.
    pub(crate) async fn take(&mut self, pacer: &Pacer, wanted: usize) -> usize {
        if wanted > self.bytes && self.last_sent.is_some_and(|at| at.elapsed() >= PAUSE) {
            self.bytes = ALLOWANCE_BYTES;
        }
        let count = match self.bytes.checked_sub(wanted) {
            Some(_) => {
                pacer.position.fetch_add(wanted as u64, Relaxed);
                wanted
            }
            None => pacer.admit(wanted).await,
        };
        self.bytes = self.bytes.saturating_sub(count);
        self.last_sent = Some(Instant::now());
        count
    }
}
