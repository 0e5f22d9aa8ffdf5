//! Checks the framing of an `aws-chunked` body before `s3s` decodes it.
//!
//! `s3s` holds each chunk in memory until it has all of it, and some SDKs send a whole object as one unsigned
//! chunk. So unsigned data is framed again, in the pieces in which it arrives. `s3s` also takes a body that
//! stops between two chunks for a whole one.

use bytes::Bytes;
use http::HeaderMap;
use s3s::{S3Error, S3Result, s3_error};

use crate::limits;

const MAX_LINE_BYTES: usize = 256;
const LINE_END: Bytes = Bytes::from_static(b"\r\n");

enum State {
    /// Reading the line with a chunk's size.
    Size,
    /// This many bytes of the chunk are left.
    Data(u64),
    /// Reading the empty line after a chunk's data.
    DataEnd,
    /// The last chunk has been seen, and the rest is trailers.
    Trailers,
}

pub(super) struct Rechunker {
    is_signed: bool,
    state: State,
    line: Vec<u8>,
}

fn malformed() -> S3Error {
    s3_error!(InvalidRequest, "The body is not in the aws-chunked encoding.")
}

/// Returns the part of `x-amz-content-sha256` that says how a body is chunked, if it is.
pub(super) fn streaming_mode(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("x-amz-content-sha256")?.as_bytes().strip_prefix(b"STREAMING-")
}

impl Rechunker {
    pub(super) fn for_request(headers: &HeaderMap) -> Option<Self> {
        let is_signed = !streaming_mode(headers)?.starts_with(b"UNSIGNED");
        Some(Self { is_signed, state: State::Size, line: Vec::new() })
    }

    /// Returns the state that follows a whole line.
    fn after_line(&self) -> S3Result<State> {
        let line = self.line.strip_suffix(b"\r\n").ok_or_else(malformed)?;
        if matches!(self.state, State::DataEnd) {
            return if line.is_empty() { Ok(State::Size) } else { Err(malformed()) };
        }
        let digits =
            line.split(|byte| *byte == b';').next().and_then(|digits| str::from_utf8(digits).ok());
        // `s3s` reads at most eight digits, and must find the same size.
        let digits = digits.filter(|digits| !self.is_signed || digits.len() <= 8);
        match digits
            .and_then(|digits| u64::from_str_radix(digits, 16).ok())
            .ok_or_else(malformed)?
        {
            0 => Ok(State::Trailers),
            size if self.is_signed && size > limits::SIGNED_CHUNK_BYTES => {
                Err(s3_error!(InvalidRequest, "A signed chunk holds at most 16 MiB."))
            }
            size => Ok(State::Data(size)),
        }
    }

    /// Takes the next bytes of the body, and returns what to pass on.
    pub(super) fn push(&mut self, mut input: Bytes) -> S3Result<Vec<Bytes>> {
        let whole = input.clone();
        let mut output = Vec::new();
        while !input.is_empty() {
            match self.state {
                State::Trailers => output.push(std::mem::take(&mut input)),
                State::Data(left) => {
                    let data = input
                        .split_to(usize::try_from(left).unwrap_or(usize::MAX).min(input.len()));
                    self.state = Some(left - data.len() as u64)
                        .filter(|left| *left > 0)
                        .map_or(State::DataEnd, State::Data);
                    output.extend([format!("{:x}\r\n", data.len()).into(), data, LINE_END]);
                }
                State::Size | State::DataEnd => {
                    let end = input.iter().position(|byte| *byte == b'\n');
                    let piece = input.split_to(end.map_or(input.len(), |end| end + 1));
                    if self.line.len() + piece.len() > MAX_LINE_BYTES {
                        return Err(malformed());
                    }
                    self.line.extend_from_slice(&piece);
                    if end.is_some() {
                        self.state = self.after_line()?;
                        self.line.clear();
                        output.extend(
                            matches!(self.state, State::Trailers)
                                .then_some(Bytes::from_static(b"0\r\n")),
                        );
                    }
                }
            }
        }
        Ok(if self.is_signed { vec![whole] } else { output })
    }

    pub(super) fn finish(&self) -> S3Result {
        match self.state {
            State::Trailers => Ok(()),
            _ => Err(s3_error!(IncompleteBody, "The body ended before its last chunk.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(is_signed: bool, pieces: &[&str]) -> S3Result<String> {
        let mut rechunker = Rechunker { is_signed, state: State::Size, line: Vec::new() };
        let mut output = Vec::new();
        for piece in pieces {
            output.extend(rechunker.push(Bytes::copy_from_slice(piece.as_bytes()))?.concat());
        }
        rechunker.finish().map(|()| String::from_utf8(output).unwrap())
    }

    #[test]
    fn an_unsigned_chunk_is_passed_on_as_it_arrives() {
        let output = pass(false, &["a", "\r\n0123", "456789\r", "\n0\r\nsum:1\r\n", "\r\n"]);
        assert_eq!(output.unwrap(), "4\r\n0123\r\n6\r\n456789\r\n0\r\nsum:1\r\n\r\n");
    }

    #[test]
    fn a_signed_body_is_only_checked() {
        let body = "2;chunk-signature=x\r\nab\r\n0;chunk-signature=y\r\n\r\n";
        assert_eq!(pass(true, &[body]).unwrap(), body);
        for (body, code) in [
            ("2;chunk-signature=x\r\nab\r\n", "IncompleteBody"),
            ("2;chunk-signature=x\r\nabc\r\n", "InvalidRequest"),
            ("1000001;chunk-signature=x\r\n", "InvalidRequest"),
        ] {
            assert_eq!(pass(true, &[body]).unwrap_err().code().as_str(), code);
        }
    }
}
