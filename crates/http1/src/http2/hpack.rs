//! Reads a client's header blocks (RFC 7541) far enough to find `:path` and to write them again.
//!
//! Only a path is decoded. Every other string is kept and written as the client has encoded it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use super::huffman;

const STATIC_ENTRIES: usize = 61;
const STATIC_PATH_INDEXES: [usize; 2] = [4, 5];
/// The size of the dynamic table, which the server leaves at the protocol's default.
const TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD_BYTES: usize = 32;

/// A string literal as it was sent.
struct Literal<'a> {
    is_huffman: bool,
    bytes: Cow<'a, [u8]>,
}

impl Literal<'_> {
    fn decode(&self) -> Option<Cow<'_, [u8]>> {
        match self.is_huffman {
            true => huffman::decode(&self.bytes).map(Cow::Owned),
            false => Some(Cow::Borrowed(&self.bytes)),
        }
    }

    fn into_owned(self) -> Literal<'static> {
        Literal { is_huffman: self.is_huffman, bytes: Cow::Owned(self.bytes.into_owned()) }
    }

    fn write(&self, out: &mut Vec<u8>) {
        write_integer(u8::from(self.is_huffman) << 7, 7, self.bytes.len(), out);
        out.extend_from_slice(&self.bytes);
    }
}

#[derive(Clone)]
enum Name {
    Static(usize),
    /// Many entries of the table may share one name.
    Literal(Arc<Literal<'static>>),
}

/// A header field that is not whole in the static table.
pub(super) struct Header<'a> {
    name: Name,
    value: Literal<'a>,
}

impl Header<'_> {
    /// Returns the decoded value if this header is `:path`.
    pub(super) fn path(&self) -> Option<Cow<'_, [u8]>> {
        let is_path = match &self.name {
            Name::Static(index) => STATIC_PATH_INDEXES.contains(index),
            Name::Literal(name) => name.bytes.len() <= 5 && *name.decode()? == *b":path",
        };
        is_path.then(|| self.value.decode())?
    }

    fn encoded_bytes(&self) -> usize {
        let name_bytes = match &self.name {
            Name::Static(_) => 0,
            Name::Literal(name) => name.bytes.len(),
        };
        name_bytes + self.value.bytes.len()
    }

    /// Returns the least that the header can count in the client's table. No code is over four bytes.
    fn least_size(&self) -> usize {
        ENTRY_OVERHEAD_BYTES + self.encoded_bytes() / 4
    }
}

/// One instruction of a header block.
pub(super) enum Field<'a> {
    Static(usize),
    Header { header: &'a Header<'a>, is_sensitive: bool },
    TableSize(usize),
}

impl Field<'_> {
    /// Returns the length of the field's encoded strings.
    pub(super) fn encoded_bytes(&self) -> usize {
        match self {
            Self::Header { header, .. } => header.encoded_bytes(),
            Self::Static(_) | Self::TableSize(_) => 0,
        }
    }

    /// Writes the field so that it neither reads nor fills the dynamic table.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Static(index) => write_integer(0x80, 7, *index, out),
            Self::TableSize(size) => write_integer(0x20, 5, *size, out),
            Self::Header { header, is_sensitive } => {
                let flags = u8::from(*is_sensitive) << 4;
                match &header.name {
                    Name::Static(index) => write_integer(flags, 4, *index, out),
                    Name::Literal(name) => {
                        out.push(flags);
                        name.write(out);
                    }
                }
                header.value.write(out);
            }
        }
    }
}

/// Writes a `:path` header that does not enter the dynamic table.
pub(super) fn write_path(path: &str, out: &mut Vec<u8>) {
    write_integer(0, 4, STATIC_PATH_INDEXES[0], out);
    Literal { is_huffman: false, bytes: path.as_bytes().into() }.write(out);
}

fn write_integer(flags: u8, prefix_bits: u32, value: usize, out: &mut Vec<u8>) {
    let mask = u8::MAX >> (8 - prefix_bits);
    let Some(mut rest) = value.checked_sub(mask.into()) else {
        return out.push(flags | value.to_le_bytes()[0]);
    };
    out.push(flags | mask);
    while rest >= 0x80 {
        out.push(0x80 | rest.to_le_bytes()[0]);
        rest >>= 7;
    }
    out.push(rest.to_le_bytes()[0]);
}

fn read_integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let mask = u8::MAX >> (8 - prefix_bits);
    let mut value = usize::from(block.split_off_first()? & mask);
    if value < mask.into() {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn read_literal<'a>(block: &mut &'a [u8]) -> Option<Literal<'a>> {
    let is_huffman = block.first()? & 0x80 != 0;
    let length = read_integer(block, 7)?;
    Some(Literal { is_huffman, bytes: block.split_off(..length)?.into() })
}

/// A copy of the client's dynamic table, newest entry first.
///
/// It evicts an entry no earlier than the client does, so it holds all that the client may refer to.
#[derive(Default)]
pub(super) struct Table {
    entries: VecDeque<Header<'static>>,
}

impl Table {
    /// Passes each field of `block` to `visit`.
    ///
    /// If the block is malformed or `visit` returns `None`, this returns `None` and changes nothing.
    pub(super) fn read(
        &mut self,
        block: &[u8],
        visit: impl FnMut(Field<'_>) -> Option<()>,
    ) -> Option<()> {
        let before = self.entries.len();
        let outcome = self.read_fields(block, visit);
        let added = self.entries.len() - before;
        if outcome.is_none() {
            self.entries.drain(..added);
        } else if added > 0 {
            let mut size = 0;
            let fitting = self.entries.iter().take_while(|entry| {
                size += entry.least_size();
                size <= TABLE_BYTES
            });
            self.entries.truncate(fitting.count());
        }
        self.entries.shrink_to(2 * TABLE_BYTES / ENTRY_OVERHEAD_BYTES);
        outcome
    }

    fn read_fields(
        &mut self,
        mut block: &[u8],
        mut visit: impl FnMut(Field<'_>) -> Option<()>,
    ) -> Option<()> {
        while let Some(&first) = block.first() {
            match first {
                0x80.. => match read_integer(&mut block, 7)? {
                    index @ 1..=STATIC_ENTRIES => visit(Field::Static(index))?,
                    index => {
                        visit(Field::Header { header: self.entry(index)?, is_sensitive: false })?
                    }
                },
                0x40.. => {
                    let header = self.read_header(&mut block, 6)?;
                    visit(Field::Header { header: &header, is_sensitive: false })?;
                    self.entries
                        .push_front(Header { name: header.name, value: header.value.into_owned() });
                }
                0x20.. => visit(Field::TableSize(read_integer(&mut block, 5)?))?,
                _ => {
                    let header = self.read_header(&mut block, 4)?;
                    visit(Field::Header { header: &header, is_sensitive: first & 0x10 != 0 })?;
                }
            }
        }
        Some(())
    }

    fn entry(&self, index: usize) -> Option<&Header<'static>> {
        self.entries.get(index.checked_sub(STATIC_ENTRIES + 1)?)
    }

    fn read_header<'a>(&self, block: &mut &'a [u8], prefix_bits: u32) -> Option<Header<'a>> {
        let name = match read_integer(block, prefix_bits)? {
            0 => Name::Literal(Arc::new(read_literal(block)?.into_owned())),
            index @ 1..=STATIC_ENTRIES => Name::Static(index),
            index => self.entry(index)?.name.clone(),
        };
        Some(Header { name, value: read_literal(block)? })
    }
}
