//! A pipe of bytes over a WebSocket. The layers above see only this type, never the socket.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_websockets::{Message, WebSocketStream};

/// The largest message that is accepted.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 10;
/// Writes are gathered into messages of up to this size.
const MESSAGE_BYTES: usize = 64 << 10;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// After this many intervals in a row with nothing heard, the peer is taken for dead.
const SILENT_INTERVALS: u32 = 3;
/// Each ping queues a pong, so a peer that pings and never reads must be stopped.
const MAX_PINGS_AN_INTERVAL: u32 = 1000;

/// It pings its peer, and fails if the peer falls silent, for as long as it is being read.
pub struct Pipe<I> {
    socket: WebSocketStream<I>,
    unread: Bytes,
    unsent: BytesMut,
    clock: Interval,
    silent_intervals: u32,
    pings: u32,
}

impl<I: AsyncRead + AsyncWrite + Unpin> Pipe<I> {
    pub(crate) fn new(socket: WebSocketStream<I>) -> Self {
        let mut clock = tokio::time::interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            socket,
            unread: Bytes::new(),
            unsent: BytesMut::new(),
            clock,
            silent_intervals: 0,
            pings: 0,
        }
    }

    fn check_peer(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.clock.poll_tick(cx).is_ready() {
            if self.silent_intervals == SILENT_INTERVALS {
                let message =
                    format!("nothing was heard for {:?}", PING_INTERVAL * SILENT_INTERVALS);
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            self.silent_intervals += 1;
            self.pings = 0;
            // A socket too busy to take a ping is carrying data, which serves as well.
            if self.socket.poll_ready_unpin(cx).map_err(into_io)?.is_ready() {
                self.socket.start_send_unpin(Message::ping(Bytes::new())).map_err(into_io)?;
                let _ = self.socket.poll_flush_unpin(cx).map_err(into_io)?;
            }
        }
        Ok(())
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unsent.is_empty() {
            ready!(self.socket.poll_ready_unpin(cx)).map_err(into_io)?;
            self.socket
                .start_send_unpin(Message::binary(std::mem::take(&mut self.unsent)))
                .map_err(into_io)?;
        }
        Poll::Ready(Ok(()))
    }
}

fn into_io(error: tokio_websockets::Error) -> io::Error {
    match error {
        tokio_websockets::Error::Io(error) => error,
        other => io::Error::other(other),
    }
}

impl<I: AsyncRead + AsyncWrite + Unpin> AsyncRead for Pipe<I> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let message = match self.socket.poll_next_unpin(cx) {
                Poll::Ready(Some(message)) => message.map_err(into_io)?,
                Poll::Ready(None) => return Poll::Ready(Ok(())),
                Poll::Pending => {
                    self.check_peer(cx)?;
                    return Poll::Pending;
                }
            };
            self.silent_intervals = 0;
            if message.is_binary() {
                self.unread = message.into_payload().into();
            } else if message.is_ping() {
                self.pings += 1;
                if self.pings > MAX_PINGS_AN_INTERVAL {
                    return Poll::Ready(Err(io::Error::other("the peer sent too many pings")));
                }
            }
        }
        let count = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Pipe<I> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() == MESSAGE_BYTES {
            ready!(self.poll_send(cx))?;
        }
        let before = self.unsent.len();
        let count = bufs.iter().map(|buf| buf.len()).sum::<usize>().min(MESSAGE_BYTES - before);
        self.unsent.reserve(count);
        for buf in bufs {
            let room = before + count - self.unsent.len();
            self.unsent.extend_from_slice(&buf[..buf.len().min(room)]);
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        self.socket.poll_flush_unpin(cx).map_err(into_io)
    }

    /// Sends no Close frame: that would wait for the peer, and the TLS above has said goodbye.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        Pin::new(self.socket.get_mut()).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;
    use crate::websocket::{client_pipe, server_pipe};

    #[tokio::test]
    async fn bytes_arrive_whole_however_they_are_cut() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (near, far) = duplex(random.usize(100..100_000));
            let (mut writer, mut reader) = (client_pipe(near), server_pipe(far));
            let sent: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
            let write = async {
                for chunk in sent.chunks(random.usize(50..200_000)) {
                    writer.write_all(chunk).await.unwrap();
                }
                writer.shutdown().await.unwrap();
            };
            let mut received = Vec::new();
            tokio::join!(write, reader.read_to_end(&mut received)).1.unwrap();
            assert!(received == sent, "seed {seed}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_is_found_and_a_quiet_one_is_kept() {
        let (near, far) = duplex(1024);
        let (mut one, mut other) = (client_pipe(near), server_pipe(far));
        tokio::select! {
            _ = one.read_u8() => panic!("a quiet pipe failed"),
            _ = other.read_u8() => panic!("a quiet pipe failed"),
            () = tokio::time::sleep(Duration::from_secs(601)) => {}
        }
        let start = Instant::now();
        assert_eq!(one.read_u8().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!((14..=20).contains(&start.elapsed().as_secs()));
    }

    #[tokio::test]
    async fn a_flood_of_pings_ends_the_pipe() {
        let (near, far) = duplex(1 << 20);
        let mut flood = client_pipe(near);
        for _ in 0..=MAX_PINGS_AN_INTERVAL {
            flood.socket.send(Message::ping(Bytes::new())).await.unwrap();
        }
        assert!(
            server_pipe(far).read_u8().await.unwrap_err().to_string().contains("too many pings")
        );
    }
}
