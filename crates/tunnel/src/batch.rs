//! Sending the frames of many streams in one write.
//!
//! h2 flushes after every DATA frame, which would cost a system call, a packet and a wake-up of the
//! peer for each response. So its flushes are ignored, and the link is flushed once h2 has no more
//! to do. Nothing waits for a timer.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::LinkError;

/// A shared handle to a link's I/O. One handle goes to h2 and the other stays with h2's driver. Both are
/// used from the same task.
pub(crate) struct Batched<I>(Arc<Mutex<I>>);

impl<I: AsyncWrite + Unpin> Batched<I> {
    pub(crate) fn pair(io: I) -> (Self, Self) {
        let shared = Arc::new(Mutex::new(io));
        (Self(shared.clone()), Self(shared))
    }

    /// Polls `work`, which writes through the other handle, and flushes whenever `work` is pending.
    pub(crate) async fn drive<T>(
        &self,
        work: impl Future<Output = Result<T, h2::Error>>,
    ) -> Result<T, LinkError> {
        let mut work = pin!(work);
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(result.map_err(LinkError::from)),
            Poll::Pending => match Pin::new(&mut *self.0.lock()).poll_flush(cx) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(LinkError::from(&error))),
                _ => Poll::Pending,
            },
        })
        .await
    }
}

/// Lets the other ready tasks run before each poll of `driver`, so that they add their frames first. With
/// several threads, the scheduler would otherwise run the driver after each of those tasks.
pub(crate) async fn after_others<F: Future>(driver: F) -> F::Output {
    let mut driver = pin!(driver);
    let mut has_waited = false;
    poll_fn(|cx| {
        has_waited = !has_waited;
        if has_waited {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        driver.as_mut().poll(cx)
    })
    .await
}

impl<I: AsyncRead + Unpin> AsyncRead for Batched<I> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(cx, buf)
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Batched<I> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Shuts the I/O down, which also flushes it.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(cx)
    }
}
