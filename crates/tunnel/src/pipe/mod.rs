//! A byte stream that continues across a series of WebSockets. The layers above never see a socket.

mod control;
mod estimate;
mod line;
mod replay_buffer;
mod resume;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use tokio_websockets::Message;
use towline_api::LinkId;

pub use self::control::PipeControl;
use self::line::Line;
pub use self::replay_buffer::REPLAY_BYTES;
use self::replay_buffer::{Outgoing, ReplayBuffer, SILENT_TICKS};
pub use self::resume::{ResumeError, Resumer};
use crate::websocket::WebSocket;
use crate::{LinkError, Pacer};

/// The interval between heartbeats. A connection that drops all packets is detected after 6 to 8 s.
const TICK: Duration = Duration::from_secs(2);
/// A reader gets this many bytes before it yields to other tasks. Those tasks then pass the bytes on while
/// they are in the processor's cache, and before a backlog has to be copied.
const TURN_BYTES: usize = 192 << 10;
/// Each ping queues a pong, so a peer that pings and never reads must be stopped.
const MAX_PINGS_A_TICK: u32 = 1000;

/// A byte stream over a WebSocket that can be replaced.
///
/// The pipe works while one task polls it, for both reading and writing. When its socket fails, the pipe
/// waits for its [`Resumer`] if it has one, and otherwise fails too.
pub struct Pipe(Arc<Mutex<Shared>>);

struct Shared {
    buffer: ReplayBuffer,
    line: Line,
    pacer: Arc<Pacer>,
    socket: SocketState,
    /// Whether the socket holds messages that have not been flushed.
    unflushed: bool,
    closing: bool,
    /// Whether the pipe has no TLS above it, and so must only use sockets whose own TLS reaches the peer.
    is_bound: bool,
    has_peer_ended: bool,
    clock: Interval,
    pings: u32,
    read_this_turn: usize,
    /// The waker of the task that polls the pipe, which is woken when a new socket is attached.
    task: Option<Waker>,
    /// Tells the resumer why there is no socket.
    disconnects: Option<watch::Sender<Option<LinkError>>>,
}

enum SocketState {
    Open(WebSocket),
    Disconnected,
    Ended(LinkError),
}

impl Pipe {
    /// Starts a pipe on `socket`. It cannot resume until [`Self::resumer`] is called.
    pub fn new(socket: WebSocket) -> Self {
        let mut clock = tokio::time::interval_at(Instant::now() + TICK, TICK);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self(Arc::new(Mutex::new(Shared {
            buffer: ReplayBuffer::default(),
            line: Line::new(0),
            pacer: Arc::default(),
            socket: SocketState::Open(socket),
            unflushed: false,
            closing: false,
            is_bound: false,
            has_peer_ended: false,
            clock,
            pings: 0,
            read_this_turn: 0,
            task: None,
            disconnects: None,
        })))
    }

    /// Makes the pipe wait for a new socket after a cut, and returns the resumer that attaches one. Both ends
    /// pass the same `secret`.
    pub fn resumer(&self, link: LinkId, secret: &[u8; 32]) -> Resumer {
        Resumer::new(self.0.clone(), link, secret)
    }

    /// Marks the pipe as carrying plain text from now on.
    pub(crate) fn bind(&self) {
        self.0.lock().is_bound = true;
    }

    /// Returns the pacer for the streams on this pipe.
    pub fn pacer(&self) -> Arc<Pacer> {
        self.0.lock().pacer.clone()
    }

    /// Stops keeping bytes for a replay. Replicas use this between each other, because they dial a lost hop
    /// again.
    pub fn never_resume(&self) {
        self.0.lock().buffer.disable_replay();
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        shared.socket = SocketState::Ended(LinkError::Closed);
        shared.buffer = ReplayBuffer::default();
    }
}

impl Shared {
    fn attach(&mut self, socket: WebSocket) {
        self.socket = SocketState::Open(socket);
        // The new socket may take another path. The pacer keeps its limit until the first echo on that.
        self.line = Line::new(self.buffer.sent());
        self.unflushed = true;
        self.disconnects.iter().for_each(|disconnects| drop(disconnects.send_replace(None)));
        self.task.iter().for_each(Waker::wake_by_ref);
    }

    /// Runs `step` on the socket, and drops the socket if the step fails.
    fn with_socket(
        &mut self,
        cx: &mut Context<'_>,
        step: fn(&mut Self, &mut Context<'_>) -> Poll<Result<(), LinkError>>,
    ) -> Poll<io::Result<()>> {
        // A resumer may replace even an open socket, which would take the task's waker with it.
        if !self.task.as_ref().is_some_and(|task| task.will_wake(cx.waker())) {
            self.task = Some(cx.waker().clone());
        }
        if matches!(self.socket, SocketState::Open(_)) {
            let Err(why) = ready!(step(self, cx)) else { return Poll::Ready(Ok(())) };
            self.socket = match self.disconnects.as_ref().filter(|_| !self.closing) {
                Some(disconnects) => {
                    disconnects.send_replace(Some(why));
                    SocketState::Disconnected
                }
                None => SocketState::Ended(why),
            };
        }
        match &self.socket {
            SocketState::Ended(why) => Poll::Ready(Err(io::Error::other(why.clone()))),
            _ => Poll::Pending,
        }
    }

    /// Sends and flushes all data and acknowledgements that are due.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        let SocketState::Open(WebSocket { messages: socket, .. }) = &mut self.socket else {
            return Poll::Pending;
        };
        while !self.closing {
            let sent = self.buffer.sent();
            let is_control_due = self.line.has_outgoing(sent);
            if !is_control_due && !self.buffer.has_outgoing() {
                break;
            }
            ready!(socket.poll_ready_unpin(cx))?;
            let message = match is_control_due {
                true => Message::text(self.line.next_outgoing(sent, Instant::now()).to_string()),
                false => match self.buffer.next_outgoing() {
                    Some(Outgoing::Data(data)) => Message::binary(data),
                    Some(Outgoing::Ack(offset)) => {
                        Message::text(PipeControl::Ack(offset).to_string())
                    }
                    None => break,
                },
            };
            socket.start_send_unpin(message)?;
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(socket.poll_flush_unpin(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn obey(&mut self, control: PipeControl) -> Result<(), LinkError> {
        let Self { buffer, line, pacer, .. } = self;
        match control {
            PipeControl::Ack(offset) => buffer.acknowledged(offset)?,
            PipeControl::Probe { offset, capacity } => {
                line.probed(offset);
                pacer.set_incoming_capacity(capacity);
            }
            PipeControl::Echo(offset) => {
                line.echoed(offset, Instant::now());
                buffer.set_line_capacity(line.capacity());
                pacer.set_line(line.limit(), line.step(), line.is_fast());
            }
            PipeControl::End => self.has_peer_ended = self.is_bound,
            PipeControl::Challenge(_) | PipeControl::Resume { .. } | PipeControl::Encrypt => {}
        }
        Ok(())
    }

    /// Receives one message. While there is none, it handles the heartbeat clock and sends what is due.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        let SocketState::Open(WebSocket { messages: socket, .. }) = &mut self.socket else {
            return Poll::Pending;
        };
        if self.buffer.has_room_to_receive()
            && let Poll::Ready(message) = socket.poll_next_unpin(cx)
        {
            let message = message.ok_or(LinkError::Disconnected)??;
            self.buffer.reset_silence();
            if message.is_binary() {
                self.buffer.received(message.into_payload().into());
            } else if let Some(control) = message.as_text().and_then(PipeControl::parse) {
                self.obey(control)?;
            } else if message.is_ping() {
                self.pings += 1;
                if self.pings > MAX_PINGS_A_TICK {
                    return Poll::Ready(Err(LinkError::PingFlood));
                }
            }
            return Poll::Ready(Ok(()));
        }
        while self.clock.poll_tick(cx).is_ready() {
            self.pings = 0;
            self.line.tick();
            if !self.buffer.tick() {
                let silence = TICK * (SILENT_TICKS - 1);
                return Poll::Ready(Err(LinkError::Silent(silence)));
            }
        }
        let _ = self.poll_send(cx)?;
        Poll::Pending
    }

    /// Makes progress for a blocked writer. It also receives, because acknowledgements arrive among data
    /// that nobody may be reading.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        if self.buffer.has_outgoing() && self.poll_send(cx)?.is_ready() {
            return Poll::Ready(Ok(()));
        }
        let had_unread = self.buffer.has_unread();
        let received = self.poll_receive(cx);
        if !had_unread && self.buffer.has_unread() {
            cx.waker().wake_by_ref();
        }
        received
    }

    /// Shuts the socket down, and discards input until the peer closes. Closing a socket with unread input
    /// would reset it, and the peer could then lose its last bytes.
    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        if !self.closing {
            ready!(self.poll_send(cx))?;
            self.closing = true;
            if let SocketState::Open(socket) = &mut self.socket
                && self.is_bound
            {
                socket.messages.start_send_unpin(Message::text(PipeControl::End.to_string()))?;
                self.unflushed = true;
            }
        }
        if let SocketState::Open(WebSocket { messages: socket, .. }) = &mut self.socket {
            if std::mem::take(&mut self.unflushed) && socket.poll_flush_unpin(cx)?.is_pending() {
                self.unflushed = true;
                return Poll::Pending;
            }
            ready!(Pin::new(socket.get_mut()).poll_shutdown(cx))
                .map_err(|_| LinkError::Disconnected)?;
        }
        loop {
            ready!(self.poll_receive(cx))?;
            self.buffer.read(usize::MAX, |_| {});
        }
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        let read = std::mem::take(&mut shared.read_this_turn);
        if read >= TURN_BYTES {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        while !shared.buffer.has_unread() && !shared.has_peer_ended {
            ready!(shared.with_socket(cx, Shared::poll_receive))?;
        }
        let room = buf.remaining();
        shared.buffer.read(room, |data| buf.put_slice(data));
        shared.read_this_turn = read + room - buf.remaining();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        loop {
            match shared.buffer.write(bufs) {
                0 if bufs.iter().any(|buf| !buf.is_empty()) => {
                    ready!(shared.with_socket(cx, Shared::poll_room))?;
                }
                count => return Poll::Ready(Ok(count)),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        shared.pacer.flushed(shared.buffer.offsets().written);
        shared.with_socket(cx, Shared::poll_send)
    }

    /// Waits until the peer has closed too. No Close frame is sent, because a proxy may send one for a
    /// mere cut. The peer gets `end`, or the `close_notify` of the TLS above.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        let ended = ready!(shared.with_socket(cx, Shared::poll_close));
        Poll::Ready(if shared.closing { Ok(()) } else { ended })
    }
}
