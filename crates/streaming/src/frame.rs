//! Splitting bytes into frames as they arrive. No payload is buffered.

/// A frame that breaks its protocol. The message completes "the frame …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a frame {0}")]
pub struct MalformedFrame(pub(crate) &'static str);

/// The head of one protocol's frames.
pub(crate) trait Head: Copy {
    /// Returns the head and the length of its payload, or `None` if `bytes` are only the start of a head.
    fn parse(bytes: &[u8]) -> Result<Option<(Self, u64)>, MalformedFrame>;
}

/// The next bytes of one frame's payload.
pub(crate) struct Piece<'a, H> {
    pub(crate) head: H,
    pub(crate) data: &'a [u8],
    /// How much of the payload came before `data`.
    pub(crate) offset: u64,
    pub(crate) is_last: bool,
}

pub(crate) struct FrameReader<H> {
    partial_head: Vec<u8>,
    current: Option<OpenFrame<H>>,
}

struct OpenFrame<H> {
    head: H,
    length: u64,
    offset: u64,
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

impl<H: Head> FrameReader<H> {
    pub(crate) fn new() -> Self {
        Self { partial_head: Vec::new(), current: None }
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.partial_head.is_empty() && self.current.is_none()
    }

    /// Takes bytes from `input`, up to the end of one frame. Returns `None` if they held no payload and ended
    /// no frame.
    pub(crate) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Piece<'a, H>>, MalformedFrame> {
        let frame = loop {
            if let Some(frame) = &mut self.current {
                break frame;
            }
            let Some(byte) = input.split_off_first() else { return Ok(None) };
            self.partial_head.push(*byte);
            if let Some((head, length)) = H::parse(&self.partial_head)? {
                self.partial_head.clear();
                self.current = Some(OpenFrame { head, length, offset: 0 });
            }
        };
        let left = usize::try_from(frame.length - frame.offset).unwrap_or(usize::MAX);
        let (data, rest) = input.split_at(left.min(input.len()));
        *input = rest;
        let is_last = data.len() == left;
        let piece = Piece { head: frame.head, data, offset: frame.offset, is_last };
        frame.offset += data.len() as u64;
        if is_last {
            self.current = None;
        }
        Ok((is_last || !data.is_empty()).then_some(piece))
    }
}
