//! The memory and the threads that all inspections share.

use std::num::NonZeroU16;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use towline_waf::Inspection;

/// For all the bodies that wait for a verdict, or for their backend after it.
const MAX_HELD_BYTES: usize = 256 << 20;
/// More than this is inspected on another thread, so that other requests go on meanwhile.
const MAX_INLINE_BYTES: usize = 16 << 10;

pub(crate) struct Inspectors {
    bytes: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    /// A second, and how many requests have been logged in it.
    pub(super) logged: Mutex<(u64, u32)>,
}

/// A body in memory. Its room is free again once all its `Bytes` are gone.
#[derive(Default)]
pub(super) struct Held {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Held {
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// None if there is no room. Room is taken as bytes come, not as they are announced.
    pub(super) fn add(&mut self, data: &[u8], inspectors: &Inspectors) -> Option<()> {
        let more =
            inspectors.bytes.clone().try_acquire_many_owned(data.len().try_into().ok()?).ok()?;
        match &mut self.room {
            Some(room) => room.merge(more),
            None => self.room = Some(more),
        }
        self.bytes.extend_from_slice(data);
        Some(())
    }

    pub(super) fn freeze(self) -> Bytes {
        if self.bytes.is_empty() { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl Inspectors {
    pub(crate) fn new(threads: NonZeroU16) -> Self {
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Self {
            bytes: semaphore(MAX_HELD_BYTES),
            threads: semaphore(threads.get().into()),
            logged: Mutex::default(),
        }
    }

    /// Takes a step that reads about `bytes`. None if its thread fails.
    pub(super) fn run<F: FnOnce(&mut Inspection) + Send + 'static>(
        &self,
        mut inspection: Inspection,
        bytes: usize,
        step: F,
    ) -> impl Future<Output = Option<Inspection>> + use<F> {
        let threads = (bytes > MAX_INLINE_BYTES).then(|| self.threads.clone());
        async move {
            let Some(threads) = threads else {
                step(&mut inspection);
                return Some(inspection);
            };
            let turn = threads.acquire_owned().await.ok()?;
            let work = move || {
                step(&mut inspection);
                drop(turn);
                inspection
            };
            tokio::task::spawn_blocking(work).await.ok()
        }
    }
}
