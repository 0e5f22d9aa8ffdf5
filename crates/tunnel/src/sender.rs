//! The sending half of a stream.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::Body;

use crate::{StreamError, StreamReceiver};

/// The sending half of a stream. Dropping both halves of an unfinished stream resets the stream.
pub struct StreamSender(pub(crate) SendStream<Bytes>);

impl StreamSender {
    /// Sends `data`, and ends the stream if `last` is true. It waits for the peer's window, so nothing piles
    /// up here behind a stalled reader.
    pub async fn send(&mut self, mut data: Bytes, last: bool) -> Result<(), StreamError> {
        // h2 ends a connection after a hundred empty frames, unless each ends its stream.
        if data.is_empty() && last {
            return Ok(self.0.send_data(data, true)?);
        }
        while !data.is_empty() {
            self.0.reserve_capacity(data.len());
            let room = match self.0.capacity() {
                0 => poll_fn(|cx| self.0.poll_capacity(cx)).await.ok_or(StreamError::Reset)??,
                room => room,
            };
            let part = data.split_to(room.min(data.len()));
            self.0.send_data(part, last && data.is_empty())?;
        }
        Ok(())
    }

    /// Ends the stream cleanly.
    pub async fn finish(&mut self) -> Result<(), StreamError> {
        self.send(Bytes::new(), true).await
    }

    /// Is ready once the peer has reset the stream, or the link is gone.
    pub fn poll_abandoned(&mut self, cx: &mut Context<'_>) -> Poll<StreamError> {
        self.0
            .poll_reset(cx)
            .map(|reset| reset.map_or_else(StreamError::from, |_| StreamError::Reset))
    }

    /// Forwards a stream of another link, until that stream ends or `stop` completes. The reset's reason
    /// lets the peer tell a failure at the stream's source from a failure on the path. Returns whether the
    /// whole stream was forwarded.
    pub async fn relay(
        mut self,
        mut receiver: StreamReceiver,
        stop: impl Future<Output = ()>,
    ) -> bool {
        let evicted = receiver.evicted();
        let copy = async {
            loop {
                let next = poll_fn(|cx| match receiver.poll_chunk(cx) {
                    Poll::Ready(chunk) => Poll::Ready(chunk.transpose()),
                    Poll::Pending => self.poll_abandoned(cx).map(Err),
                });
                let data = next.await?;
                let last = data.is_none() || receiver.is_end_stream();
                self.send(data.unwrap_or_default(), last).await?;
                if last {
                    return Ok(());
                }
            }
        };
        let reason = tokio::select! {
            biased;
            copied = copy => match copied {
                Ok(()) => return true,
                Err(StreamError::Reset) => Reason::INTERNAL_ERROR,
                Err(_) => Reason::CONNECT_ERROR,
            },
            () = stop => Reason::CONNECT_ERROR,
            () = evicted => Reason::CONNECT_ERROR,
        };
        self.0.send_reset(reason);
        false
    }

    /// Streams `body`. If the body fails, the peer sees an error and not a clean end. It returns as soon as
    /// the peer resets the stream, however quiet the body is.
    pub async fn send_body<B>(mut self, mut body: B) -> Result<(), StreamError>
    where
        B: Body<Data = Bytes, Error: Display> + Unpin,
    {
        loop {
            let next = poll_fn(|cx| match Pin::new(&mut body).poll_frame(cx) {
                Poll::Ready(frame) => Poll::Ready(
                    frame.transpose().map_err(|error| StreamError::Source(error.to_string())),
                ),
                Poll::Pending => self.poll_abandoned(cx).map(Err),
            });
            let frame = next.await.inspect_err(|_| self.0.send_reset(Reason::INTERNAL_ERROR))?;
            let last = frame.is_none() || body.is_end_stream();
            self.send(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default(), last)
                .await?;
            if last {
                return Ok(());
            }
        }
    }
}
