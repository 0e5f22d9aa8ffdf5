//! A value that another task supplies, and for whose first version a request waits briefly.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio_util::sync::CancellationToken;

/// How long a request waits for the first attempt to supply the value.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// A value that is replaced whole.
pub struct Awaited<T> {
    value: ArcSwapOption<T>,
    /// It is cancelled once requests no longer wait for the value.
    settled: CancellationToken,
}

impl<T> Default for Awaited<T> {
    fn default() -> Self {
        Self { value: ArcSwapOption::empty(), settled: CancellationToken::new() }
    }
}

impl<T> Awaited<T> {
    /// Replaces the value.
    pub fn set(&self, value: T) {
        self.value.store(Some(Arc::new(value)));
        self.settle();
    }

    /// Ends the wait for the first value, after an attempt has failed.
    pub fn settle(&self) {
        self.settled.cancel();
    }

    /// Returns the value without waiting.
    pub fn current(&self) -> Option<Arc<T>> {
        self.value.load_full()
    }

    pub(crate) async fn get(&self) -> Option<Arc<T>> {
        if let Some(value) = self.current() {
            return Some(value);
        }
        // Otherwise a source that hangs would delay every request.
        if tokio::time::timeout(MAX_WAIT, self.settled.cancelled()).await.is_err() {
            self.settle();
        }
        self.current()
    }
}
