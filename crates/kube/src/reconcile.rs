//! The parts of a controller: a [`Mirror`] of the kinds that it watches, and a [`ReconcileLoop`].

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use towline_runtime::Backoff;

use crate::collection::Collection;
use crate::error::Error;
use crate::object_key::ObjectKey;
use crate::reader::RetryingReader;
use crate::watch::{InformerEvent, inform};

/// A state `S` that watches keep up to date. While the API server is unreachable, the state stays as last
/// seen.
pub struct Mirror<S> {
    state: Mutex<S>,
    unlisted: AtomicUsize,
    changes: watch::Sender<()>,
}

impl<S> Mirror<S> {
    /// Creates a mirror, which is synced once `collections` calls of [`Self::follow`] have had their first
    /// list.
    pub fn new(state: S, collections: usize) -> Self {
        Self {
            state: Mutex::new(state),
            unlisted: AtomicUsize::new(collections),
            changes: watch::Sender::new(()),
        }
    }

    /// Locks the state. The guard must not be held across an `await`.
    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.state.lock()
    }

    /// Returns whether every collection has been listed.
    pub fn is_synced(&self) -> bool {
        self.unlisted.load(Ordering::Acquire) == 0
    }

    /// Waits until every collection has been listed.
    pub async fn synced(&self) {
        let _ = self.subscribe().wait_for(|()| self.is_synced()).await;
    }

    /// Returns a receiver that is woken when the mirror becomes synced, and by changes after that.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Wakes the subscribers, after a change that did not come from a watch.
    pub fn notify(&self) {
        if self.is_synced() {
            self.changes.send_replace(());
        }
    }

    /// Watches `collection`, and fails only if its first list is refused.
    ///
    /// `store` gets each object, or `None` for a deleted object, and returns whether the state changed.
    pub async fn follow<T: DeserializeOwned>(
        &self,
        reader: &RetryingReader,
        collection: Collection,
        mut store: impl FnMut(&mut S, ObjectKey, Option<T>) -> bool,
    ) -> Result<Infallible, Error> {
        let mut is_listed = false;
        let report = |event| {
            let has_changed = match event {
                InformerEvent::Applied(key, object) => store(&mut self.lock(), key, Some(object)),
                InformerEvent::Deleted(key) => store(&mut self.lock(), key, None),
                InformerEvent::Synced { .. } if is_listed => false,
                InformerEvent::Synced { .. } => {
                    is_listed = true;
                    self.unlisted.fetch_sub(1, Ordering::AcqRel);
                    true
                }
            };
            if has_changed {
                self.notify();
            }
        };
        inform(reader, collection, report).await
    }
}

/// How one pass of a reconcile loop ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reconciled {
    /// Nothing is left to do until something changes.
    Done,
    /// The pass reached its limit of work, so the next follows without waiting for a change.
    Partly,
    /// The next pass follows after a change or a backoff, whichever is first.
    Requeue,
    /// The next pass follows after a backoff, which no change shortens.
    Failed,
}

/// Paces the passes of a controller. All changes during a pass or a wait lead to one further pass.
///
/// The caller runs a pass, and then calls [`Self::wait`] with its outcome.
pub struct ReconcileLoop<T = ()> {
    changes: watch::Receiver<T>,
    resync: Duration,
    debounce: Duration,
    is_throttled: bool,
    backoff: Backoff,
    pass_began: Instant,
}

impl<T> ReconcileLoop<T> {
    /// Creates a loop whose first pass begins with this call, so earlier changes wake nothing.
    pub fn new(mut changes: watch::Receiver<T>) -> Self {
        changes.mark_unchanged();
        Self {
            changes,
            resync: Duration::MAX,
            debounce: Duration::ZERO,
            is_throttled: false,
            backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(5)),
            pass_began: Instant::now(),
        }
    }

    /// Runs a pass after `interval` even if nothing has changed.
    #[must_use]
    pub fn resync_every(self, interval: Duration) -> Self {
        Self { resync: interval, ..self }
    }

    /// Delays each pass by `time`, so that it takes in a whole burst of changes.
    #[must_use]
    pub fn debounce(self, time: Duration) -> Self {
        Self { debounce: time, ..self }
    }

    /// Rests after each pass for as long as it took, so that the loop takes at most half a thread.
    #[must_use]
    pub fn throttled(self) -> Self {
        Self { is_throttled: true, ..self }
    }

    /// Waits until the next pass is due.
    pub async fn wait(&mut self, outcome: Reconciled) {
        if self.is_throttled {
            sleep(self.pass_began.elapsed()).await;
        }
        match outcome {
            Reconciled::Done => {
                self.backoff.reset();
                self.change_within(self.resync).await;
            }
            Reconciled::Partly => self.backoff.reset(),
            Reconciled::Requeue => {
                let wait = self.backoff.next_wait();
                self.change_within(wait).await;
            }
            Reconciled::Failed => self.backoff.wait().await,
        }
        if !self.debounce.is_zero() {
            sleep(self.debounce).await;
        }
        self.changes.mark_unchanged();
        self.pass_began = Instant::now();
    }

    async fn change_within(&mut self, time: Duration) {
        let change = async {
            // With the sender gone, only the timeout is left to wait for.
            if self.changes.changed().await.is_err() {
                std::future::pending().await
            }
        };
        let _ = timeout(time, change).await;
    }
}
