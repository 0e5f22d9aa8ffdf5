//! Joining a socket to a stream, after an upgrade.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Inbox, Outbox, StreamError};

const READ_BYTES: usize = 32 << 10;
/// How long a socket that has stopped sending is kept while nothing moves toward it.
const HALF_CLOSED_PATIENCE: Duration = Duration::from_secs(600);
/// How long a broken socket's last bytes get to leave before its stream is reset.
const BROKEN_PATIENCE: Duration = Duration::from_secs(2);

/// Copies both ways until both have ended. An end on one side is a half-close on the other.
pub async fn splice(socket: impl AsyncRead + AsyncWrite, inbox: Inbox, outbox: Outbox) {
    let (reader, writer) = tokio::io::split(socket);
    let moved = AtomicBool::new(false);
    let evicted = inbox.evicted();
    let both_ways = async {
        let mut outward = pin!(socket_to_stream(reader, outbox));
        let mut inward = pin!(stream_to_socket(inbox, writer, &moved));
        let patience = tokio::select! {
            patience = &mut outward => patience,
            ended = &mut inward => {
                if ended.is_ok() {
                    outward.await;
                }
                return;
            }
        };
        while tokio::time::timeout(patience, &mut inward).await.is_err()
            && moved.swap(false, Ordering::Relaxed)
        {}
    };
    tokio::select! {
        () = both_ways => {}
        () = evicted => {}
    }
}

/// Returns how long to wait for the other direction.
async fn socket_to_stream(mut socket: impl AsyncRead + Unpin, mut outbox: Outbox) -> Duration {
    let mut buffer = BytesMut::new();
    let patience = loop {
        if buffer.capacity() < READ_BYTES / 2 {
            buffer.reserve(READ_BYTES);
        }
        let read = tokio::select! {
            biased;
            read = socket.read_buf(&mut buffer) => read,
            _ = poll_fn(|cx| outbox.poll_abandoned(cx)) => break HALF_CLOSED_PATIENCE,
        };
        match read {
            Ok(0) => break HALF_CLOSED_PATIENCE,
            Ok(_) if outbox.send(buffer.split().freeze(), false).await.is_err() => {
                break HALF_CLOSED_PATIENCE;
            }
            Ok(_) => {}
            Err(_) => break BROKEN_PATIENCE,
        }
    };
    // An end and not a reset, even for a broken socket: a command's last output and exit code
    // often come just before the break, and a reset would overtake them.
    let _ = outbox.finish().await;
    patience
}

async fn stream_to_socket(
    mut inbox: Inbox,
    mut socket: impl AsyncWrite + Unpin,
    moved: &AtomicBool,
) -> Result<(), StreamError> {
    while let Some(data) = inbox.chunk().await.transpose()? {
        if socket.write_all(&data).await.is_err() || socket.flush().await.is_err() {
            // What the socket sent before it stopped listening must still get through.
            return Ok(());
        }
        moved.store(true, Ordering::Relaxed);
    }
    let _ = socket.shutdown().await;
    Ok(())
}
