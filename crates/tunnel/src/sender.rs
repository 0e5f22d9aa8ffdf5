//! The sending half of a stream.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::Body;

use crate::compression::{BLOCK_BYTES, Encoder};
use crate::pacer::Allowance;
use crate::{Pacer, StreamError, StreamReceiver};

/// A compressed stream that is quiet for this long frees its history, at both ends.
const HISTORY_LIFETIME: Duration = Duration::from_secs(30);

/// The sending half of a stream. Dropping both halves of an unfinished stream resets the stream.
pub struct StreamSender {
    stream: SendStream<Bytes>,
    pacer: Arc<Pacer>,
    allowance: Allowance,
    encoder: Option<Box<Encoder>>,
}

fn poll_abandoned(stream: &mut SendStream<Bytes>, cx: &mut Context<'_>) -> Poll<StreamError> {
    stream.poll_reset(cx).map(|reset| reset.map_or_else(StreamError::from, |_| StreamError::Reset))
}

impl StreamSender {
    pub(crate) fn new(
        stream: SendStream<Bytes>,
        pacer: Arc<Pacer>,
        encoder: Option<Box<Encoder>>,
    ) -> Self {
        Self { stream, pacer, allowance: Allowance::FULL, encoder }
    }

    /// Sends `data`, and ends the stream if `last` is true. It waits for the peer's window and for the line, so
    /// nothing piles up here behind a stalled reader.
    pub async fn send(&mut self, mut data: Bytes, last: bool) -> Result<(), StreamError> {
        loop {
            let part = match &mut self.encoder {
                Some(encoder) if !data.is_empty() => encoder
                    .encode(&data.split_to(data.len().min(BLOCK_BYTES)), self.pacer.is_fast()),
                _ => std::mem::take(&mut data),
            };
            self.send_as_it_is(part, last && data.is_empty()).await?;
            if data.is_empty() {
                return Ok(());
            }
        }
    }

    async fn send_as_it_is(&mut self, mut data: Bytes, last: bool) -> Result<(), StreamError> {
        let Self { stream, pacer, allowance, .. } = self;
        // h2 ends a connection after a hundred empty frames, unless each ends its stream.
        if data.is_empty() && last {
            return Ok(stream.send_data(data, true)?);
        }
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            let room = match stream.capacity() {
                0 => poll_fn(|cx| stream.poll_capacity(cx)).await.ok_or(StreamError::Reset)??,
                room => room,
            };
            let count = tokio::select! {
                biased;
                count = allowance.take(pacer, room.min(data.len())) => count,
                why = poll_fn(|cx| poll_abandoned(stream, cx)) => return Err(why),
            };
            let part = data.split_to(count);
            stream.send_data(part, last && data.is_empty())?;
        }
        Ok(())
    }

    /// Ends the stream cleanly.
    pub async fn finish(&mut self) -> Result<(), StreamError> {
        self.send(Bytes::new(), true).await
    }

    /// Is ready once the peer has reset the stream, or the link is gone.
    pub fn poll_abandoned(&mut self, cx: &mut Context<'_>) -> Poll<StreamError> {
        poll_abandoned(&mut self.stream, cx)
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
        self.stream.send_reset(reason);
        false
    }

    /// Streams `body`. If the body fails, the peer sees an error and not a clean end. It returns as soon as
    /// the peer resets the stream, however quiet the body is.
    pub async fn send_body<B>(mut self, mut body: B) -> Result<(), StreamError>
    where
        B: Body<Data = Bytes, Error: Display> + Unpin,
    {
        loop {
            let has_history = self.encoder.as_ref().is_some_and(|it| it.has_history());
            let next = poll_fn(|cx| match Pin::new(&mut body).poll_frame(cx) {
                Poll::Ready(frame) => Poll::Ready(
                    frame.transpose().map_err(|error| StreamError::Source(error.to_string())),
                ),
                Poll::Pending => self.poll_abandoned(cx).map(Err),
            });
            let next = match has_history {
                true => Box::pin(tokio::time::timeout(HISTORY_LIFETIME, next)).await,
                false => Ok(next.await),
            };
            let Ok(next) = next else {
                let block = self.encoder.as_mut().map(|it| it.forget());
                self.send_as_it_is(block.unwrap_or_default(), false).await?;
                continue;
            };
            let frame = next.inspect_err(|_| self.stream.send_reset(Reason::INTERNAL_ERROR))?;
            let last = frame.is_none() || body.is_end_stream();
            self.send(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default(), last)
                .await?;
            if last {
                return Ok(());
            }
        }
    }
}
