//! The settings and the buffering of every TCP connection, inbound or outbound.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

const READ_AHEAD_BYTES: usize = 64 << 10;

/// Any byte stream that a connection may run over.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A TCP connection that sends small writes at once, and detects a vanished peer within a minute.
///
/// rustls reads 4 KiB at a time, which would cost a system call for every 4 KiB. So a busy socket is read
/// ahead. A quiet socket, as most are, holds no buffer.
pub struct Socket {
    stream: TcpStream,
    /// The read-ahead buffer, which has capacity only while the socket is busy.
    ahead: Vec<u8>,
    consumed: usize,
}

impl Socket {
    /// Wraps `stream`, and turns on `TCP_NODELAY` and TCP keepalive.
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let probes = TcpKeepalive::new()
            .with_time(Duration::from_secs(30))
            .with_interval(Duration::from_secs(10));
        SockRef::from(&stream).set_tcp_keepalive(&probes.with_retries(3))?;
        Ok(Self { stream, ahead: Vec::new(), consumed: 0 })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, ahead, consumed } = self.get_mut();
        if ahead.capacity() == 0 {
            ready!(Pin::new(stream).poll_read(cx, buf))?;
            if buf.remaining() == 0 {
                ahead.reserve_exact(READ_AHEAD_BYTES);
            }
            return Poll::Ready(Ok(()));
        }
        if *consumed == ahead.len() {
            *consumed = 0;
            ahead.clear();
            if poll_read_buf(Pin::new(stream), cx, ahead)?.is_pending() {
                *ahead = Vec::new();
                return Poll::Pending;
            }
        }
        let count = buf.remaining().min(ahead.len() - *consumed);
        buf.put_slice(&ahead[*consumed..][..count]);
        *consumed += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match bufs {
            // The kernel's path for `send` is shorter than that for `writev`, and most TLS writes are one record.
            [only] => Pin::new(&mut self.stream).poll_write(cx, only),
            _ => Pin::new(&mut self.stream).poll_write_vectored(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn bytes_arrive_in_order_through_busy_and_quiet_spells() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut writer =
            Socket::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap()).unwrap();
        let mut reader = Socket::new(listener.accept().await.unwrap().0).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let sent: Vec<u8> = (0..random.usize(1..200_000)).map(|_| random.u8(..)).collect();
            let mut received = vec![0; sent.len()];
            let read = async {
                for chunk in received.chunks_mut(random.usize(1..9000)) {
                    reader.read_exact(chunk).await.unwrap();
                }
            };
            tokio::join!(read, writer.write_all(&sent)).1.unwrap();
            assert!(received == sent);
            assert!(tokio::time::timeout(Duration::ZERO, reader.read_u8()).await.is_err());
            assert_eq!(reader.ahead.capacity(), 0);
        }
        writer.shutdown().await.unwrap();
        assert_eq!(reader.read(&mut [0]).await.unwrap(), 0);
    }
}
