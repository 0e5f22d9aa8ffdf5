//! Writing blobs to stores, and reading them back. The layout of a blob is a stored format.
//!
//! A blob is cut into *frames* of 64 KiB, each of which is encrypted and followed by its tag. 64 frames make a
//! *chunk*, which is one file. A range is read by fetching and verifying only the frames that it touches.

mod read;
mod write;

use std::ops::Range;

pub(crate) use self::read::{Extent, ReadError, fetch_sealed, read, verify_copy};
pub(crate) use self::write::{NewBlob, Written, write};
use crate::buffers::FRAME_BYTES;
use crate::crypto::TAG_BYTES;
use crate::names::BlobId;

const SEALED_FRAME_BYTES: usize = FRAME_BYTES + TAG_BYTES;
const CHUNK_FRAMES: u64 = 64;

pub(crate) fn shard_folder(shard: u8) -> String {
    format!("blobs/{shard:02x}")
}

pub(crate) fn chunk_name(id: BlobId, chunk: u64) -> String {
    format!("{}/{id}.{chunk}", shard_folder(id.shard()))
}

pub(crate) fn chunk_count(size: u64) -> u64 {
    size.div_ceil(CHUNK_FRAMES * FRAME_BYTES as u64)
}

/// Consecutive frames in one chunk of a blob.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Frames {
    /// The size of the whole blob.
    size: u64,
    /// The frames' numbers, counted from the start of the blob.
    numbers: Range<u64>,
}

impl Frames {
    pub(crate) fn of_chunk(size: u64, chunk: u64) -> Self {
        let end = ((chunk + 1) * CHUNK_FRAMES).min(size.div_ceil(FRAME_BYTES as u64));
        Self { size, numbers: chunk * CHUNK_FRAMES..end }
    }

    /// Covers a range of a blob's bytes with runs of up to `step` frames, which must divide a chunk.
    fn covering(size: u64, bytes: &Range<u64>, step: u64) -> impl Iterator<Item = Self> + use<> {
        let first = bytes.start / FRAME_BYTES as u64;
        let end = bytes.end.div_ceil(FRAME_BYTES as u64);
        (first / step..end.div_ceil(step)).map(move |run| Self {
            size,
            numbers: (run * step).max(first)..((run + 1) * step).min(end),
        })
    }

    fn chunk(&self) -> u64 {
        self.numbers.start / CHUNK_FRAMES
    }

    /// Returns where the frames are in their chunk's file.
    pub(crate) fn in_file(&self) -> Range<u64> {
        let start = self.numbers.start % CHUNK_FRAMES * SEALED_FRAME_BYTES as u64;
        let plain_end = (self.numbers.end * FRAME_BYTES as u64).min(self.size);
        let plain = plain_end - self.numbers.start * FRAME_BYTES as u64;
        start..start + plain + (self.numbers.end - self.numbers.start) * TAG_BYTES as u64
    }
}
