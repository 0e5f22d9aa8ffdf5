//! Sending the frames of many HTTP/2 streams in one write.
//!
//! The h2 crate flushes after every DATA frame, which costs a TLS record, a system call and a wake-up of the
//! peer. So its flushes only schedule its task again, and the frames leave when that task next reads. By then the
//! other ready streams have added theirs. Nothing waits for a timer.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The most bytes that are held back. rustls takes this many in one write.
const MAX_BYTES: usize = 64 << 10;

/// A server's connection, whose writes are gathered if it speaks HTTP/2.
pub struct Coalesced<I, F> {
    io: I,
    /// Says at the first write whether the connection speaks HTTP/2.
    detect: Option<F>,
    is_http2: bool,
    /// The bytes that are held back. A quiet connection holds no buffer.
    held: Vec<u8>,
    written: usize,
    flush: Flush,
}

#[derive(PartialEq)]
enum Flush {
    Done,
    Needed,
    /// The task will run again, either at once or when the socket has room.
    Scheduled,
}

impl<I: AsyncWrite + Unpin, F: FnOnce() -> bool> Coalesced<I, F> {
    /// Wraps `io`. Any other protocol than HTTP/2 may wait for its peer without reading, and is left alone.
    pub fn new(io: I, is_http2: F) -> Self {
        Self {
            io,
            detect: Some(is_http2),
            is_http2: false,
            held: Vec::new(),
            written: 0,
            flush: Flush::Done,
        }
    }

    fn is_http2(&mut self) -> bool {
        self.is_http2 |= self.detect.take().is_some_and(|detect| detect());
        self.is_http2
    }

    fn poll_write_held(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.held.len() {
            match ready!(Pin::new(&mut self.io).poll_write(cx, &self.held[self.written..]))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.held.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.flush != Flush::Done {
            self.flush = Flush::Scheduled;
            ready!(self.poll_write_held(cx))?;
            self.held = Vec::new();
            ready!(Pin::new(&mut self.io).poll_flush(cx))?;
            self.flush = Flush::Done;
        }
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncRead + AsyncWrite + Unpin, F: FnOnce() -> bool + Unpin> AsyncRead for Coalesced<I, F> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let _ = self.poll_send(cx)?;
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl<I: AsyncWrite + Unpin, F: FnOnce() -> bool + Unpin> AsyncWrite for Coalesced<I, F> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.is_http2() {
            true => self.poll_write_vectored(cx, &[IoSlice::new(buf)]),
            false => Pin::new(&mut self.io).poll_write(cx, buf),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.is_http2() {
            return Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        }
        if self.held.len() == MAX_BYTES {
            ready!(self.poll_write_held(cx))?;
        }
        let before = self.held.len();
        self.held.reserve(bufs.iter().map(|buf| buf.len()).sum::<usize>().min(MAX_BYTES - before));
        for buf in bufs {
            let room = MAX_BYTES - self.held.len();
            self.held.extend_from_slice(&buf[..buf.len().min(room)]);
        }
        self.flush = Flush::Needed;
        Poll::Ready(Ok(self.held.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_http2 {
            return Pin::new(&mut self.io).poll_flush(cx);
        }
        if self.flush == Flush::Needed {
            self.flush = Flush::Scheduled;
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http::{Request, Response};
    use tokio_util::io::InspectWriter;

    use super::*;

    /// Answers `streams` requests at once, over a socket with this much room. Returns the server's writes.
    async fn writes_for(streams: usize, body_bytes: usize, room: usize, is_on: bool) -> usize {
        let (near, far) = tokio::io::duplex(room);
        let mut writes = 0;
        let serve = async {
            let io = Coalesced::new(InspectWriter::new(far, |_| writes += 1), || is_on);
            let mut server = h2::server::handshake(io).await.unwrap();
            let mut waiting = Vec::new();
            while let Some(Ok((_, respond))) = server.accept().await {
                waiting.push(respond);
                if waiting.len() == streams {
                    for mut respond in waiting.drain(..) {
                        let mut body = respond.send_response(Response::new(()), false).unwrap();
                        body.send_data(Bytes::from(vec![7; body_bytes]), true).unwrap();
                    }
                }
            }
        };
        let ask = async {
            let (mut client, connection) = h2::client::handshake(near).await.unwrap();
            tokio::spawn(connection);
            let request = || Request::get("https://a/").body(()).unwrap();
            let sent = (0..streams).map(|_| client.send_request(request(), true).unwrap().0);
            let read = sent.map(async |response| {
                let mut body = response.await.unwrap().into_body();
                let mut all = Vec::new();
                while let Some(data) = body.data().await.transpose().unwrap() {
                    body.flow_control().release_capacity(data.len()).unwrap();
                    all.extend(data);
                }
                assert!(all == vec![7; body_bytes]);
            });
            futures_util::future::join_all(read).await;
        };
        tokio::select! {
            () = serve => panic!("the connection ended"),
            () = tokio::time::sleep(std::time::Duration::from_secs(60)) => panic!("bytes are stuck"),
            () = ask => {}
        }
        writes
    }

    #[tokio::test(start_paused = true)]
    async fn responses_that_are_ready_together_leave_in_one_write() {
        assert!(writes_for(20, 2000, 1 << 20, false).await >= 20);
        assert!(writes_for(20, 2000, 1 << 20, true).await <= 3);
    }

    #[tokio::test(start_paused = true)]
    async fn no_byte_is_left_behind_a_full_socket() {
        for room in [7, 1000, 70_000] {
            for body_bytes in [1, 300, 20_000, 200_000] {
                writes_for(3, body_bytes, room, true).await;
            }
        }
    }
}
