//! Reuses the buffers of large reads and writes. The allocator would return each to the kernel, which then has to
//! zero new pages for the next.

use std::ops::RangeInclusive;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::crypto::TAG_BYTES;

/// A blob is encrypted in frames of this size, which is part of its stored format.
pub(crate) const FRAME_BYTES: usize = 64 << 10;
/// How many frames one read from a folder fetches.
pub(crate) const FOLDER_FRAMES: u8 = 8;
/// A kept buffer holds the frames of one read from a folder, with their tags.
const CAPACITY: usize = FOLDER_FRAMES as usize * (FRAME_BYTES + TAG_BYTES);
const REUSED: RangeInclusive<usize> = 128 << 10..=CAPACITY;
const MOST_KEPT: usize = 32;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Returns an empty buffer with at least this capacity.
pub(crate) fn take(capacity: usize) -> Vec<u8> {
    if !REUSED.contains(&capacity) {
        return Vec::with_capacity(capacity);
    }
    KEPT.lock().pop().unwrap_or_else(|| Vec::with_capacity(CAPACITY))
}

struct Shared(Vec<u8>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let mut kept = KEPT.lock();
        if kept.len() < MOST_KEPT {
            self.0.clear();
            kept.push(std::mem::take(&mut self.0));
        }
    }
}

/// Shares a buffer, which can be taken again once its last user has dropped it.
pub(crate) fn share(buffer: Vec<u8>) -> Bytes {
    if buffer.capacity() == CAPACITY { Bytes::from_owner(Shared(buffer)) } else { buffer.into() }
}
