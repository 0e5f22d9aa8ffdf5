//! One HTTP/1.1 connection to a server, driven by the request that uses it.
//!
//! hyper's client passes each request and each piece of a body through a channel, and keeps the request,
//! so that it must be copied for a retry. That costs a third of the edge's own work.

mod head;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io::{self, ErrorKind, Write};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::{Body, Frame};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;
use towline_runtime::Io;

use self::head::Length;
use crate::MAX_HEAD_BYTES;

/// The size of one read. A long body is read in pieces of [`LARGE_BYTES`].
const SMALL_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 64 << 10;
/// The limit on interim responses, such as 103, before the final response.
const MAX_INTERIM_RESPONSES: u8 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ResponseState {
    Head { interim: u8 },
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
    UntilClosed,
    Done,
}

/// Why there is no response.
#[derive(Debug, PartialEq, Eq)]
pub enum ExchangeError {
    /// No byte of the request has been sent, so a retry is safe.
    Unsent,
    /// The request was sent at least in part, and the connection or the request's body failed before any
    /// answer.
    Unanswered,
    /// The backend's answer is not a valid HTTP/1 head, or is over a limit.
    Malformed,
}

/// One HTTP/1 connection to a backend, which carries one request at a time.
pub struct Http1Connection<B> {
    io: Box<dyn Io>,
    out: Vec<u8>,
    /// How much of `out` has been written.
    written: usize,
    has_sent: bool,
    needs_flush: bool,
    /// The request's body until it has been sent, and whether it is sent in chunks.
    upload: Option<(B, bool)>,
    input: BytesMut,
    /// How many bytes of `input` have already been searched for the end of a line or of a head.
    searched: usize,
    state: ResponseState,
    keeps_open: bool,
    cause: Option<io::Error>,
}

fn malformed() -> io::Error {
    ErrorKind::InvalidData.into()
}

impl<B: Body<Data = Bytes, Error = io::Error> + Unpin> Http1Connection<B> {
    /// Wraps an open connection, on which any TLS handshake is complete.
    pub fn new(io: Box<dyn Io>) -> Self {
        Self {
            io,
            out: Vec::new(),
            written: 0,
            has_sent: false,
            needs_flush: false,
            upload: None,
            input: BytesMut::new(),
            searched: 0,
            state: ResponseState::Done,
            keeps_open: true,
            cause: None,
        }
    }

    /// Queues a request. Nothing is written until [`Self::poll_head`] is called.
    pub fn begin(&mut self, head: &Parts, body: B) {
        let length = body.size_hint().exact();
        head::write_request(head, length, &mut self.out);
        self.upload = (length != Some(0)).then_some((body, length.is_none()));
        self.state = ResponseState::Head { interim: 0 };
        self.has_sent = false;
    }

    /// Takes the request's body back for a retry, after [`ExchangeError::Unsent`].
    pub fn take_body(&mut self) -> Option<B> {
        self.upload.take().map(|(body, _)| body)
    }

    /// Takes the error of the socket or of the request's body, if one has caused the last [`ExchangeError`].
    pub fn take_cause(&mut self) -> Option<io::Error> {
        self.cause.take()
    }

    /// Writes as much of the request as the connection takes. Once a byte has been sent, only an error
    /// in the request's body fails the call, since a backend that no longer reads may still answer.
    fn send(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        loop {
            if self.written < self.out.len() {
                match Pin::new(&mut self.io).poll_write(cx, &self.out[self.written..]) {
                    Poll::Pending => return Ok(()),
                    Poll::Ready(Ok(count @ 1..)) => {
                        self.written += count;
                        self.has_sent = true;
                        self.needs_flush = true;
                    }
                    Poll::Ready(_) => {
                        self.written = self.out.len();
                        self.keeps_open = false;
                        self.upload.take_if(|_| self.has_sent);
                        return if self.has_sent {
                            Ok(())
                        } else {
                            Err(ErrorKind::BrokenPipe.into())
                        };
                    }
                }
                continue;
            }
            self.out.clear();
            self.written = 0;
            let Some((body, is_chunked)) = &mut self.upload else { break };
            let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx)? else { break };
            if let Some(data) =
                frame.as_ref().and_then(Frame::data_ref).filter(|data| !data.is_empty())
            {
                if *is_chunked {
                    write!(self.out, "{:x}\r\n", data.len())?;
                }
                self.out.extend_from_slice(data);
                self.out.extend_from_slice(if *is_chunked { b"\r\n" } else { b"" });
            }
            if frame.is_none() || body.is_end_stream() {
                self.out.extend_from_slice(if *is_chunked { b"0\r\n\r\n" } else { b"" });
                self.upload = None;
            }
        }
        self.needs_flush = self.needs_flush && Pin::new(&mut self.io).poll_flush(cx).is_pending();
        Ok(())
    }

    /// Reads more input. Returns false at the end of the connection.
    fn fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        let wanted = match self.state {
            ResponseState::Body(left) | ResponseState::Chunk(left) if left > SMALL_BYTES as u64 => {
                LARGE_BYTES
            }
            ResponseState::UntilClosed => LARGE_BYTES,
            _ => SMALL_BYTES,
        };
        if self.input.capacity() - self.input.len() < wanted / 2 {
            self.input.reserve(wanted);
        }
        poll_read_buf(Pin::new(&mut self.io), cx, &mut self.input).map_ok(|count| count > 0)
    }

    /// Takes the input up to the end of the next line, or with `to_a_blank` of the next blank line.
    fn take_lines(&mut self, to_a_blank: bool) -> io::Result<Option<Bytes>> {
        let input = &self.input[..self.input.len().min(MAX_HEAD_BYTES as usize)];
        let is_end = |at: &usize| {
            !to_a_blank || matches!(input[..*at], [] | [b'\r'] | [.., b'\n'] | [.., b'\n', b'\r'])
        };
        match memchr::memchr_iter(b'\n', &input[self.searched..])
            .map(|at| self.searched + at)
            .find(is_end)
        {
            Some(end) => {
                self.searched = 0;
                Ok(Some(self.input.split_to(end + 1).freeze()))
            }
            None if input.len() == MAX_HEAD_BYTES as usize => Err(malformed()),
            None => {
                self.searched = input.len();
                Ok(None)
            }
        }
    }

    /// Sends the request and reads the final response's head. The response reuses the allocation of
    /// `spare_headers`, which is left empty.
    pub fn poll_head(
        &mut self,
        method: &Method,
        spare_headers: &mut HeaderMap,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<()>, ExchangeError>> {
        self.send(cx).map_err(|cause| {
            self.cause = Some(cause);
            if self.has_sent { ExchangeError::Unanswered } else { ExchangeError::Unsent }
        })?;
        while let ResponseState::Head { interim: interim @ ..MAX_INTERIM_RESPONSES } = self.state {
            let Some(bytes) = self.take_lines(true).map_err(|_| ExchangeError::Malformed)? else {
                match ready!(self.fill(cx)) {
                    Ok(true) => continue,
                    ended if self.input.is_empty() && interim == 0 => {
                        self.cause = ended.err();
                        return Poll::Ready(Err(ExchangeError::Unanswered));
                    }
                    _ => break,
                }
            };
            let is_interim = |status: StatusCode| {
                status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
            };
            let empty_headers = |status| {
                let mut empty_headers = if is_interim(status) {
                    HeaderMap::new()
                } else {
                    std::mem::take(spare_headers)
                };
                empty_headers.clear();
                empty_headers
            };
            let head = head::read_response(&bytes, method, empty_headers)
                .ok_or(ExchangeError::Malformed)?;
            if is_interim(head.response.status()) {
                self.state = ResponseState::Head { interim: interim + 1 };
                continue;
            }
            self.keeps_open &= head.keeps_open;
            self.state = match head.length {
                Length::Known(0) => ResponseState::Done,
                Length::Known(length) => ResponseState::Body(length),
                Length::Chunked => ResponseState::ChunkSize,
                Length::UntilClosed => ResponseState::UntilClosed,
            };
            return Poll::Ready(Ok(head.response));
        }
        Poll::Ready(Err(ExchangeError::Malformed))
    }

    /// Parses the next frame of the body. Returns `None` if more must be read first, or the body has
    /// ended.
    fn next_frame(&mut self) -> io::Result<Option<Frame<Bytes>>> {
        loop {
            self.state = match self.state {
                ResponseState::Head { .. } | ResponseState::Done => return Ok(None),
                _ if self.input.is_empty() => return Ok(None),
                ResponseState::UntilClosed => {
                    return Ok(Some(Frame::data(self.input.split().freeze())));
                }
                ResponseState::Body(left) | ResponseState::Chunk(left) => {
                    let data = self
                        .input
                        .split_to(usize::try_from(left).unwrap_or(usize::MAX).min(self.input.len()))
                        .freeze();
                    self.state = match (self.state, left - data.len() as u64) {
                        (ResponseState::Body(_), 0) => ResponseState::Done,
                        (ResponseState::Body(_), left) => ResponseState::Body(left),
                        (_, 0) => ResponseState::ChunkEnd,
                        (_, left) => ResponseState::Chunk(left),
                    };
                    return Ok(Some(Frame::data(data)));
                }
                ResponseState::ChunkEnd => match self.input[..] {
                    [b'\r'] => return Ok(None),
                    [b'\r', b'\n', ..] => {
                        self.input.advance(2);
                        ResponseState::ChunkSize
                    }
                    _ => return Err(malformed()),
                },
                ResponseState::ChunkSize => {
                    let Some(line) = self.take_lines(false)? else { return Ok(None) };
                    match httparse::parse_chunk_size(&line)
                        .ok()
                        .filter(|_| line[0].is_ascii_hexdigit())
                    {
                        Some(httparse::Status::Complete((_, 0))) => ResponseState::Trailers,
                        Some(httparse::Status::Complete((_, size))) => ResponseState::Chunk(size),
                        _ => return Err(malformed()),
                    }
                }
                ResponseState::Trailers => {
                    let Some(lines) = self.take_lines(true)? else { return Ok(None) };
                    let trailers = (lines.len() > 2)
                        .then(|| head::read_trailers(&lines).ok_or_else(malformed))
                        .transpose()?;
                    self.state = ResponseState::Done;
                    return Ok(trailers.map(Frame::trailers));
                }
            };
        }
    }

    /// Reads the next frame of the response's body, while it sends any rest of the request's body.
    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.send(cx)?;
        loop {
            match self.next_frame()? {
                None if self.state != ResponseState::Done => {}
                frame => return Poll::Ready(frame.map(Ok)),
            }
            match ready!(self.fill(cx)) {
                Ok(true) => {}
                // Many servers close the connection without sending TLS's `close_notify`.
                Ok(false) if self.state == ResponseState::UntilClosed => {
                    self.state = ResponseState::Done
                }
                Err(error)
                    if self.state == ResponseState::UntilClosed
                        && error.kind() == ErrorKind::UnexpectedEof =>
                {
                    self.state = ResponseState::Done
                }
                ended => {
                    return Poll::Ready(Some(Err(ended
                        .err()
                        .unwrap_or(ErrorKind::UnexpectedEof.into()))));
                }
            }
        }
    }

    /// Returns how many bytes of the response's body remain, if that is known.
    pub fn bytes_left(&self) -> Option<u64> {
        match self.state {
            ResponseState::Done => Some(0),
            ResponseState::Body(left) => Some(left),
            _ => None,
        }
    }

    /// Ends an exchange, and returns whether the connection can be reused: the whole request has been
    /// sent, and exactly one response has been read.
    pub fn finish(&mut self) -> bool {
        let is_sent = self.upload.is_none() && self.out.is_empty() && !self.needs_flush;
        self.out.shrink_to(SMALL_BYTES);
        self.keeps_open && is_sent && self.state == ResponseState::Done && self.input.is_empty()
    }

    /// Returns whether an idle connection is still usable. Any readable byte means that it is not.
    pub fn is_open(&mut self) -> bool {
        // A task that has spent its budget would otherwise find every socket quiet.
        let read = pin!(tokio::task::unconstrained(poll_fn(|cx| self.fill(cx))));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Returns the connection and the bytes that have already been read from it, after a 101 response.
    pub fn into_parts(self) -> (Box<dyn Io>, Bytes) {
        (self.io, self.input.freeze())
    }
}
