//! A limit on the bytes that streams buffer for their readers.
//!
//! A wide window makes a stream fast, but lets a stalled stream buffer that much. So windows stay wide, and
//! only when a budget is spent is the stream that has been stalled longest reset.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A buffer of unread bytes, which a budget can evict.
pub(crate) trait Evictable: Send + Sync {
    /// Returns the time since which the reader has taken nothing, or `None` if the buffer is empty.
    fn unread_since(&self) -> Option<Instant>;

    /// Drops the bytes, and resets their stream.
    fn evict(&self);
    /// Gives the sender any credit that is due to it.
    fn reopen_window(&self);
}

/// A limit on the unread bytes of a set of streams. Past the limit, the streams stalled longest are reset.
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
    parent: Option<Arc<MemoryBudget>>,
    /// The buffers that can be evicted, keyed by address. An address is unique while its buffer is listed.
    holders: Mutex<HashMap<usize, Weak<dyn Evictable>>>,
}

impl MemoryBudget {
    /// Creates a budget of `limit` bytes that has no parent.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), parent: None, holders: Mutex::default() })
    }

    /// Creates a budget of `limit` bytes whose bytes also count against this budget.
    pub fn child(self: &Arc<Self>, limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            parent: Some(self.clone()),
            holders: Mutex::default(),
        })
    }

    /// Returns the bytes that are charged to this budget, including those of its children.
    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Returns whether more than one part in `parts` is used, of this budget or of an ancestor.
    pub(crate) fn is_used_past(&self, parts: usize) -> bool {
        self.ancestors().any(|budget| budget.used() > budget.limit / parts)
    }

    fn holders(&self) -> Vec<Arc<dyn Evictable>> {
        self.holders.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn reopen_windows(&self) {
        self.holders().iter().for_each(|holder| holder.reopen_window());
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |budget| budget.parent.as_deref())
    }

    pub(crate) fn register(&self, holder: &Arc<impl Evictable + 'static>) {
        for budget in self.ancestors() {
            let weak = Arc::downgrade(holder);
            budget.holders.lock().insert(Arc::as_ptr(holder).addr(), weak);
        }
    }

    pub(crate) fn unregister(&self, holder: &Arc<impl Evictable>) {
        for budget in self.ancestors() {
            budget.holders.lock().remove(&Arc::as_ptr(holder).addr());
        }
    }

    pub(crate) fn charge(&self, bytes: usize) {
        for budget in self.ancestors() {
            budget.used.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    pub(crate) fn refund(&self, bytes: usize) {
        for budget in self.ancestors() {
            budget.used.fetch_sub(bytes, Ordering::Relaxed);
        }
    }

    /// Evicts stalled streams until every limit holds again. The caller must not hold any backlog's lock.
    pub(crate) fn enforce(&self) {
        for budget in self.ancestors().filter(|budget| budget.used() > budget.limit) {
            let holders = budget.holders();
            let mut stalled: Vec<_> =
                holders.iter().filter_map(|held| Some((held.unread_since()?, held))).collect();
            stalled.sort_by_key(|(since, _)| *since);
            for (_, backlog) in stalled.into_iter().take_while(|_| budget.used() > budget.limit) {
                backlog.evict();
            }
        }
    }
}

/// Bytes that are kept outside any stream. They count against a budget until the reservation is dropped.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

impl Reservation {
    /// Creates an empty reservation against `budget`.
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        Self { budget, bytes: 0 }
    }

    /// Sets the reservation to `bytes`. Returns false if it grew past a limit even after stalled streams
    /// were reset; the owner must then free its bytes.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes <= before {
            self.budget.refund(before - bytes);
            return true;
        }
        self.budget.charge(bytes - before);
        self.budget.enforce();
        self.budget.ancestors().all(|budget| budget.used() <= budget.limit)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.refund(self.bytes);
    }
}
