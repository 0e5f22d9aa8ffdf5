//! Finds the client that holds a connection and does not use it. A request sets no timer for this.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::framing::Framing;

pub(super) const TICK: Duration = Duration::from_secs(2);
/// For a request's head, from its first byte.
pub(super) const HEAD_TIME: Duration = Duration::from_secs(10);
/// Longer than the 60 s of most load balancers, so that they close first.
const IDLE_TIME: Duration = Duration::from_secs(76);
/// For a client that takes nothing of its response.
const STALL_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Fine,
    Idle,
    Slow,
}

pub(super) struct Activity {
    pub(super) framing: Framing,
    in_flight: u32,
    /// For how long each has been so, in whole ticks.
    idle: Duration,
    in_head: Duration,
    stalled: Option<Duration>,
}

impl Activity {
    pub(super) fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            framing: Framing::new(),
            in_flight: 0,
            idle: Duration::ZERO,
            in_head: Duration::ZERO,
            stalled: None,
        }))
    }

    pub(super) fn begin(&mut self) {
        (self.in_flight, self.idle, self.in_head) =
            (self.in_flight + 1, Duration::ZERO, Duration::ZERO);
    }

    pub(super) fn end(&mut self) {
        self.in_flight -= 1;
    }

    pub(super) fn tick(&mut self) -> Verdict {
        if self.in_flight == 0 && self.stalled.is_none() {
            *if self.framing.is_in_a_head() { &mut self.in_head } else { &mut self.idle } += TICK;
        }
        self.stalled = self.stalled.map(|time| time + TICK);
        // HTTP/2 is asked to close first, and the client may ignore that.
        if self.in_head >= HEAD_TIME
            || self.stalled >= Some(STALL_TIME)
            || self.idle >= IDLE_TIME + HEAD_TIME
        {
            return Verdict::Slow;
        }
        if self.idle >= IDLE_TIME { Verdict::Idle } else { Verdict::Fine }
    }
}

/// A client's connection, inside any TLS.
pub(super) struct Watched<T> {
    io: T,
    activity: Arc<Mutex<Activity>>,
    is_stalled: bool,
}

impl<T> Watched<T> {
    pub(super) fn new(io: T, activity: Arc<Mutex<Activity>>) -> Self {
        Self { io, activity, is_stalled: false }
    }

    fn noting<R>(&mut self, write: Poll<R>) -> Poll<R> {
        if std::mem::replace(&mut self.is_stalled, write.is_pending()) != self.is_stalled {
            self.activity.lock().stalled = self.is_stalled.then_some(Duration::ZERO);
        }
        write
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        self.activity.lock().framing.follow(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write(cx, buf);
        self.noting(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.noting(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.io).poll_flush(cx);
        self.noting(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shutdown = Pin::new(&mut self.io).poll_shutdown(cx);
        self.noting(shutdown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_verdict(
        activity: &mut Activity,
        mut meanwhile: impl FnMut(&mut Activity),
    ) -> Option<(u32, Verdict)> {
        let mut tick = |count: u32| {
            meanwhile(activity);
            (count * 2, activity.tick())
        };
        (1..100).map(&mut tick).find(|(_, verdict)| *verdict != Verdict::Fine)
    }

    #[test]
    fn each_way_to_hold_a_connection_has_its_time_and_a_long_request_has_none() {
        let after =
            |meanwhile: fn(&mut Activity)| first_verdict(&mut Activity::new().lock(), meanwhile);
        assert_eq!(after(|_| ()), Some((76, Verdict::Idle)));
        assert_eq!(
            after(|activity| activity.framing.follow(b"x: y\r\n")),
            Some((10, Verdict::Slow))
        );
        assert_eq!(
            after(|activity| _ = activity.stalled.get_or_insert_default()),
            Some((60, Verdict::Slow))
        );
        assert_eq!(after(Activity::begin), None);
    }
}
