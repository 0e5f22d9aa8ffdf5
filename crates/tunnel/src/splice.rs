//! Joining a socket to a stream, after an upgrade.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{StreamError, StreamReceiver, StreamSender};

const READ_BYTES: usize = 32 << 10;
/// How long a socket that has stopped sending is kept while no data moves toward it.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(600);
/// How long the last bytes from a broken socket have to be sent before its stream is reset.
const BROKEN_SOCKET_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a ping may wait for the socket to be drained. kubectl wants its answer within a minute.
const MAX_PING_DELAY: Duration = Duration::from_secs(30);
const EMPTY_SOCKET_DELAY: Duration = Duration::from_millis(500);

/// Copies in both directions until both have ended. An end on one side becomes a half-close on the other.
pub async fn splice(
    socket: impl AsyncRead + AsyncWrite,
    receiver: StreamReceiver,
    sender: StreamSender,
) {
    let (reader, writer) = tokio::io::split(socket);
    let moved = AtomicBool::new(false);
    let (backlog, has_backlog) = watch::channel(false);
    let evicted = receiver.evicted();
    let both_ways = async {
        let mut outward = pin!(socket_to_stream(reader, sender, backlog));
        let mut inward = pin!(stream_to_socket(receiver, writer, &moved, has_backlog));
        let idle_timeout = tokio::select! {
            idle_timeout = &mut outward => idle_timeout,
            ended = &mut inward => {
                if ended.is_ok() {
                    outward.await;
                }
                return;
            }
        };
        while timeout(idle_timeout, &mut inward).await.is_err()
            && moved.swap(false, Ordering::Relaxed)
        {}
    };
    tokio::select! {
        () = both_ways => {}
        () = evicted => {}
    }
}

/// Presents a stream as a socket. The socket works while the returned future is polled.
pub fn as_socket(
    receiver: StreamReceiver,
    sender: StreamSender,
) -> (tokio::io::DuplexStream, impl Future<Output = ()>) {
    let (near, far) = tokio::io::duplex(2 * READ_BYTES);
    (near, splice(far, receiver, sender))
}

/// Copies from the socket to the stream, and returns how long the other direction may then stay idle.
async fn socket_to_stream(
    mut socket: impl AsyncRead + Unpin,
    mut sender: StreamSender,
    backlog: watch::Sender<bool>,
) -> Duration {
    let mut buffer = BytesMut::new();
    let idle_timeout = loop {
        if buffer.capacity() < READ_BYTES / 2 {
            buffer.reserve(READ_BYTES);
        }
        let next = poll_fn(|cx| {
            // The read is exempt from tokio's task budget, so that "pending" means that the socket is empty.
            let read = pin!(tokio::task::unconstrained(socket.read_buf(&mut buffer))).poll(cx);
            backlog.send_if_modified(|known| {
                std::mem::replace(known, read.is_ready()) != read.is_ready()
            });
            read
        });
        let read = tokio::select! {
            biased;
            read = next => read,
            _ = poll_fn(|cx| sender.poll_abandoned(cx)) => break HALF_CLOSED_TIMEOUT,
        };
        match read {
            Ok(0) => break HALF_CLOSED_TIMEOUT,
            Ok(_) if sender.send(buffer.split().freeze(), false).await.is_err() => {
                break HALF_CLOSED_TIMEOUT;
            }
            Ok(_) => {}
            Err(_) => break BROKEN_SOCKET_TIMEOUT,
        }
    };
    // The stream is ended and not reset, even for a broken socket. A command's last output and exit code
    // often come just before the break, and a reset would overtake them.
    let _ = sender.finish().await;
    idle_timeout
}

/// Returns whether `data` seems to hold only a client's pings, in WebSocket or SPDY. A wrong guess only
/// delays the data.
fn is_ping(data: &[u8]) -> bool {
    let all = |size, start: &[u8]| {
        data.chunks(size).all(|frame| frame.len() == size && frame.starts_with(start))
    };
    all(6, &[0x89, 0x80]) || all(12, &[0x80, 3, 0, 6])
}

/// Waits until the socket has stayed empty for a while. A socket is also empty for a moment while its peer's
/// kernel sends the next part of a backlog.
async fn stays_empty(has_backlog: &mut watch::Receiver<bool>) {
    while has_backlog.wait_for(|has| !has).await.is_ok()
        && timeout(EMPTY_SOCKET_DELAY, has_backlog.changed()).await.is_ok()
    {}
}

async fn stream_to_socket(
    mut receiver: StreamReceiver,
    mut socket: impl AsyncWrite + Unpin,
    moved: &AtomicBool,
    mut has_backlog: watch::Receiver<bool>,
) -> Result<(), StreamError> {
    let mut following = None;
    while let Some(mut data) = match following.take() {
        Some(chunk) => chunk,
        None => receiver.chunk().await,
    }
    .transpose()?
    {
        // A server closes as soon as its last bytes are in its kernel. Anything that the server is sent
        // after that resets the connection, and loses the bytes that have not left. So a ping waits until
        // those bytes have passed.
        let deadline = is_ping(&data).then(|| Instant::now() + MAX_PING_DELAY);
        while let Some(deadline) = deadline.filter(|_| following.is_none()) {
            tokio::select! {
                biased;
                _ = timeout_at(deadline, stays_empty(&mut has_backlog)) => break,
                chunk = receiver.chunk() => match chunk {
                    Some(Ok(more)) if is_ping(&more) && data.len() < READ_BYTES => data = [data, more].concat().into(),
                    other => following = Some(other),
                },
            }
        }
        if socket.write_all(&data).await.is_err() || socket.flush().await.is_err() {
            // What the socket sent before it stopped listening must still get through.
            return Ok(());
        }
        moved.store(true, Ordering::Relaxed);
    }
    let _ = socket.shutdown().await;
    Ok(())
}
