//! Escapes the targets of HTTP/2 requests, which the h2 crate would otherwise refuse.
//!
//! A connection's frames pass unchanged until a `:path` needs escaping. An escaped path is longer,
//! so h2's dynamic table would then drift from the client's. From that header block on, every block
//! is therefore written again without the table.

mod frame;
mod hpack;
mod huffman;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::frame::{Block, FrameHeader, MAX_BLOCK_BYTES, Next, read_next};
use self::hpack::{Field, Table};
use crate::target::{RawTargets, escape_target, needs_escape};

/// What is left of the client's preface after its first line.
const PREFACE_REST: &[u8] = b"\r\nSM\r\n\r\n";
/// A block may be far longer without the table, so rewriting pauses once this much awaits hyper.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// Returns the field's value if it is a path that needs escaping.
fn unescaped_path<'a>(field: &Field<'a>) -> Option<Cow<'a, [u8]>> {
    let Field::Header { header, .. } = field else { return None };
    header.path().filter(|path| path.iter().any(|byte| needs_escape(*byte)))
}

/// The frames that one client sends.
pub(crate) struct Frames {
    /// How many bytes remain of a frame that passes unread.
    passing: usize,
    /// Bytes that hyper has not been given yet: an unfinished header block, or a backlog.
    held: Vec<u8>,
    /// How long `held` must be before it is worth reading again.
    needed: usize,
    table: Table,
    is_rewriting: bool,
}

impl Frames {
    pub(crate) fn new() -> Self {
        Self {
            passing: PREFACE_REST.len(),
            held: Vec::new(),
            needed: 0,
            table: Table::default(),
            is_rewriting: false,
        }
    }

    /// Takes the next bytes, and returns what hyper must get in their place, if that differs.
    pub(crate) fn follow(&mut self, new: &[u8], targets: &mut RawTargets) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        if self.held.is_empty() {
            let unchanged = self.rewrite(new, targets, &mut out);
            if unchanged.len() == new.len() && out.is_empty() {
                return None;
            }
            out.extend_from_slice(unchanged);
        } else {
            self.held.extend_from_slice(new);
            if self.held.len() >= self.needed {
                let all = std::mem::take(&mut self.held);
                let unchanged = self.rewrite(&all, targets, &mut out);
                out.extend_from_slice(unchanged);
            }
        }
        Some(out)
    }

    /// Writes to `out` up to the last change, and returns the bytes that follow it unchanged.
    fn rewrite<'a>(
        &mut self,
        bytes: &'a [u8],
        targets: &mut RawTargets,
        out: &mut Vec<u8>,
    ) -> &'a [u8] {
        let mut written = 0;
        let mut read = 0;
        self.needed = 0;
        while read < bytes.len() && out.len() < MAX_OUTPUT_BYTES {
            if self.passing > 0 {
                let count = self.passing.min(bytes.len() - read);
                self.passing -= count;
                read += count;
                continue;
            }
            match read_next(&bytes[read..]) {
                Next::Other(length) => self.passing = length,
                Next::Incomplete(needed) => {
                    self.needed = needed;
                    break;
                }
                Next::Block(block) if self.passes_unchanged(&block) => read += block.wire_bytes,
                next => {
                    out.extend_from_slice(&bytes[written..read]);
                    if let Next::Block(block) = next
                        && let Some(payload) = self.payload_without_table(&block, targets)
                    {
                        block.write_with(&payload, out);
                        read += block.wire_bytes;
                    } else {
                        FrameHeader::FATAL.write(out);
                        self.passing = usize::MAX;
                    }
                    written = read;
                }
            }
        }
        self.held = bytes[read..].to_vec();
        &bytes[written..read]
    }

    /// Returns whether the block can pass unchanged, and if so enters it in the table. Once one block
    /// has needed rewriting, all later blocks need it too.
    fn passes_unchanged(&mut self, block: &Block<'_>) -> bool {
        let mut bytes = 0;
        let is_plain = |field: Field<'_>| {
            bytes += field.encoded_bytes();
            (bytes <= MAX_BLOCK_BYTES && unescaped_path(&field).is_none()).then_some(())
        };
        self.is_rewriting = self.is_rewriting || self.table.read(&block.fields, is_plain).is_none();
        !self.is_rewriting
    }

    /// Returns `None` if the block is malformed or over the limit.
    fn payload_without_table(
        &mut self,
        block: &Block<'_>,
        targets: &mut RawTargets,
    ) -> Option<Vec<u8>> {
        let mut payload = block.priority.to_vec();
        self.table.read(&block.fields, |field| {
            match unescaped_path(&field) {
                Some(path) => {
                    hpack::write_path(&escape_target(&path), &mut payload);
                    targets.push(path.into_owned());
                }
                None => field.write(&mut payload),
            }
            (payload.len() <= MAX_BLOCK_BYTES).then_some(())
        })?;
        Some(payload)
    }
}
