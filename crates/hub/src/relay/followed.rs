//! The body of a watch or a followed log, which stays open while its cluster is unreachable.
//!
//! Proxies such as nginx hold a response's headers until its first byte, and cut a response that is quiet. So
//! a watch opens with a keepalive, and gets another whenever it has been quiet.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body::Frame;
use tokio::time::{Instant, Sleep};
use towline_kube::follow::Chunk;
use towline_tunnel::StreamError;

use crate::in_flight::InFlightGuard;

pub(crate) struct Followed {
    /// The chunks from upstream. This is `None` once the response is over.
    pub(super) chunks: Option<BoxStream<'static, Result<Chunk, StreamError>>>,
    /// The latest chunk, without the data that has been sent.
    pub(super) chunk: Chunk,
    pub(super) stop: Pin<Box<dyn Future<Output = Result<(), StreamError>> + Send>>,
    pub(super) keepalive: Option<(Duration, Pin<Box<Sleep>>)>,
    pub(super) _counted: InFlightGuard,
}

impl Followed {
    pub(crate) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        while self.chunk.data.is_empty() {
            let Some(chunks) = &mut self.chunks else { return Poll::Ready(None) };
            if let Poll::Ready(stopped) = self.stop.as_mut().poll(cx) {
                self.chunks = None;
                stopped?;
                self.chunk.data = std::mem::take(&mut self.chunk.closing_bytes);
                continue;
            }
            match chunks.poll_next_unpin(cx) {
                Poll::Ready(Some(chunk)) => self.chunk = chunk?,
                Poll::Ready(None) => self.chunks = None,
                Poll::Pending => match &mut self.keepalive {
                    Some((_, timer)) if !self.chunk.keepalive.is_empty() => {
                        std::task::ready!(timer.as_mut().poll(cx));
                        self.chunk.data = self.chunk.keepalive.clone();
                    }
                    _ => return Poll::Pending,
                },
            }
        }
        if let Some((every, timer)) = &mut self.keepalive {
            timer.as_mut().reset(Instant::now() + *every);
        }
        Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.chunk.data)))))
    }
}
