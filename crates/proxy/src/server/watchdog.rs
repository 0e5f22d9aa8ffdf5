//! Detects clients that hold a connection without using it. A periodic tick does this, so that a request
//! sets no timer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use towline_http1::Framing;

pub(super) const TICK: Duration = Duration::from_secs(2);
/// The time limit for a request's head, from its first byte.
pub(super) const HEAD_TIME: Duration = Duration::from_secs(10);
/// The idle timeout. It is longer than the 60 s of most load balancers, so that they close first.
const IDLE_TIME: Duration = Duration::from_secs(76);
/// The time limit for a client that reads nothing of its response.
pub(super) const STALL_TIME: Duration = Duration::from_secs(60);
/// Each HTTP/2 stream holds a backend's connection. If more than this many wait for their windows,
/// the client must take [`MIN_PROGRESS_BYTES`] in every [`CROWDED_TIME`].
const MAX_WAITING_STREAMS: u32 = 8;
const CROWDED_TIME: Duration = Duration::from_secs(10);
const MIN_PROGRESS_BYTES: usize = 16 << 10;
/// Written bytes are counted in steps, so that a small response takes no lock.
const COUNTING_STEP_BYTES: usize = 4 << 10;

/// A head and a body that together are no longer than this are copied into one write.
const JOINED_BYTES: usize = 2 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ConnectionState {
    Active,
    Idle,
    Slow,
}

#[derive(Default)]
pub(super) struct Activity {
    pub(super) framing: Framing,
    /// The HTTP/2 streams that have more to send than the client has room for.
    pub(super) waiting_streams: u32,
    /// What has been written since `crowded` was last zero.
    written_bytes: usize,
    in_flight: u32,
    /// How long the connection has been in this state and in each of those below, in whole ticks.
    idle: Duration,
    in_head: Duration,
    crowded: Duration,
    stalled: Option<Duration>,
}

impl Activity {
    pub(super) fn new() -> Arc<Mutex<Self>> {
        Arc::default()
    }

    pub(super) fn begin(&mut self) {
        self.in_flight += 1;
        self.idle = Duration::ZERO;
        self.in_head = Duration::ZERO;
    }

    pub(super) fn end(&mut self) {
        self.in_flight -= 1;
    }

    pub(super) fn tick(&mut self) -> ConnectionState {
        if self.in_flight == 0 && self.stalled.is_none() {
            *if self.framing.is_in_a_head() { &mut self.in_head } else { &mut self.idle } += TICK;
        }
        self.stalled = self.stalled.map(|time| time + TICK);
        self.crowded += TICK;
        if self.waiting_streams <= MAX_WAITING_STREAMS || self.written_bytes >= MIN_PROGRESS_BYTES {
            self.crowded = Duration::ZERO;
            self.written_bytes = 0;
        }
        // An idle HTTP/2 connection is first asked to close, and the client may ignore that.
        if self.in_head >= HEAD_TIME
            || self.stalled >= Some(STALL_TIME)
            || self.crowded >= CROWDED_TIME
            || self.idle >= IDLE_TIME + HEAD_TIME
        {
            return ConnectionState::Slow;
        }
        if self.idle >= IDLE_TIME { ConnectionState::Idle } else { ConnectionState::Active }
    }
}

/// A client's connection, inside any TLS.
pub(super) struct MonitoredIo<T> {
    io: T,
    activity: Arc<Mutex<Activity>>,
    is_stalled: bool,
    uncounted_bytes: usize,
    /// Bytes that have been read and escaped, and that hyper has not yet taken.
    escaped: Bytes,
    /// Whether the framing may hold more for hyper, with nothing more read.
    may_have_backlog: bool,
}

impl<T> MonitoredIo<T> {
    pub(super) fn new(io: T, activity: Arc<Mutex<Activity>>) -> Self {
        Self {
            io,
            activity,
            is_stalled: false,
            uncounted_bytes: 0,
            escaped: Bytes::new(),
            may_have_backlog: false,
        }
    }

    fn count_written(&mut self, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = write {
            self.uncounted_bytes += count;
            if self.uncounted_bytes >= COUNTING_STEP_BYTES {
                self.activity.lock().written_bytes += std::mem::take(&mut self.uncounted_bytes);
            }
        }
        self.track_stall(write)
    }

    fn track_stall<R>(&mut self, write: Poll<R>) -> Poll<R> {
        if std::mem::replace(&mut self.is_stalled, write.is_pending()) != self.is_stalled {
            self.activity.lock().stalled = self.is_stalled.then_some(Duration::ZERO);
        }
        write
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for MonitoredIo<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.escaped.is_empty() {
            let before = buf.filled().len();
            let is_reading = !std::mem::take(&mut self.may_have_backlog);
            if is_reading {
                ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
                if buf.filled().len() == before {
                    return Poll::Ready(Ok(()));
                }
            }
            let escaped = self.activity.lock().framing.follow(&buf.filled()[before..]);
            if is_reading && escaped.is_none() {
                return Poll::Ready(Ok(()));
            }
            buf.set_filled(before);
            self.escaped = escaped.unwrap_or_default().into();
            self.may_have_backlog = !self.escaped.is_empty();
        }
        let count = self.escaped.len().min(buf.remaining());
        buf.put_slice(&self.escaped.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for MonitoredIo<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.io).poll_write(cx, buf);
        self.count_written(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A copy costs less than the kernel's slower code path for `writev`.
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= JOINED_BYTES {
            let mut joined = [0; JOINED_BYTES];
            let mut length = 0;
            for buf in bufs {
                joined[length..][..buf.len()].copy_from_slice(buf);
                length += buf.len();
            }
            return self.poll_write(cx, &joined[..length]);
        }
        let write = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.count_written(write)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.io).poll_flush(cx);
        self.track_stall(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shutdown = Pin::new(&mut self.io).poll_shutdown(cx);
        self.track_stall(shutdown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_change(
        activity: &mut Activity,
        mut meanwhile: impl FnMut(&mut Activity),
    ) -> Option<(u32, ConnectionState)> {
        let mut tick = |count: u32| {
            meanwhile(activity);
            (count * 2, activity.tick())
        };
        (1..100).map(&mut tick).find(|(_, verdict)| *verdict != ConnectionState::Active)
    }

    #[test]
    fn each_kind_of_stall_has_its_timeout_and_a_long_request_has_none() {
        let after =
            |meanwhile: fn(&mut Activity)| first_change(&mut Activity::new().lock(), meanwhile);
        assert_eq!(after(|_| ()), Some((76, ConnectionState::Idle)));
        assert_eq!(
            after(|activity| _ = activity.framing.follow(b"x: y\r\n")),
            Some((10, ConnectionState::Slow))
        );
        assert_eq!(
            after(|activity| _ = activity.stalled.get_or_insert_default()),
            Some((60, ConnectionState::Slow))
        );
        assert_eq!(
            after(|activity| activity.waiting_streams = 9),
            Some((10, ConnectionState::Slow))
        );
        let reading_slowly = |activity: &mut Activity| {
            activity.begin();
            activity.waiting_streams = 100;
            activity.written_bytes += 4 << 10;
        };
        assert_eq!([after(Activity::begin), after(reading_slowly)], [None, None]);
    }
}
