//! The threads and the memory that all inspections share.

use std::num::NonZeroU16;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::memory::BodyMemory;

/// More than this is inspected on another thread, so that other requests go on meanwhile.
const MAX_INLINE_BYTES: usize = 16 << 10;

pub(crate) struct Inspectors {
    pub(crate) memory: Arc<BodyMemory>,
    threads: Arc<Semaphore>,
    /// The current second, and how many requests have been logged in it.
    pub(crate) logged: Mutex<(u64, u32)>,
}

impl Inspectors {
    pub(crate) fn new(threads: NonZeroU16) -> Self {
        Self {
            memory: Arc::default(),
            threads: Arc::new(Semaphore::new(threads.get().into())),
            logged: Mutex::default(),
        }
    }

    /// Runs a step that reads or writes about `bytes` bytes. Returns `None` if its thread fails.
    pub(crate) fn run<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
        &self,
        bytes: usize,
        step: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let threads = (bytes > MAX_INLINE_BYTES).then(|| self.threads.clone());
        async move {
            let Some(threads) = threads else { return Some(step()) };
            let permit = threads.acquire_owned().await.ok()?;
            let work = move || {
                let _permit = permit;
                step()
            };
            tokio::task::spawn_blocking(work).await.ok()
        }
    }
}
