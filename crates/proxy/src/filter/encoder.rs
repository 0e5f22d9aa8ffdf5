//! The content codings that responses are compressed with.

use std::io::{self, Write};

use brotli::CompressorWriter;
use flate2::write::GzEncoder;

/// Above this level, brotli is too slow for a thread that serves other requests too.
const MAX_BROTLI_LEVEL: u32 = 9;
/// A window of 512 KiB, which bounds the memory of each response.
const BROTLI_WINDOW_BITS: u32 = 19;
const BROTLI_BUFFER_BYTES: usize = 8192;

/// A content coding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    /// gzip, whose levels go from 1 to 9.
    Gzip,
    /// Brotli, whose levels go from 0 to 11. The last two are treated as 9.
    Brotli,
}

impl Coding {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
        }
    }
}

/// Compresses one body into a buffer.
pub(super) enum Encoder {
    Gzip(Box<GzEncoder<Vec<u8>>>),
    Brotli(Box<CompressorWriter<Vec<u8>>>),
}

impl Encoder {
    pub(super) fn new(coding: Coding, level: u32) -> Self {
        match coding {
            Coding::Gzip => {
                Self::Gzip(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::new(level))))
            }
            Coding::Brotli => Self::Brotli(Box::new(CompressorWriter::new(
                Vec::new(),
                BROTLI_BUFFER_BYTES,
                level.min(MAX_BROTLI_LEVEL),
                BROTLI_WINDOW_BITS,
            ))),
        }
    }

    pub(super) fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
        }
    }

    /// Takes what has been compressed so far.
    pub(super) fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
        })
    }

    /// Ends the stream, and returns the rest of the output.
    pub(super) fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Brotli(encoder) => encoder.finish(),
        }
    }
}
