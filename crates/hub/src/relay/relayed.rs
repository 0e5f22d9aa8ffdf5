//! The body of a cluster's response, passed to the caller unchanged.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use tokio_util::sync::WaitForCancellationFutureOwned;
use towline_tunnel::{StreamError, StreamReceiver};

use super::admitted::Admitted;
use super::documents::DocumentCopy;
use crate::auth::REVOKED;
use crate::links::StreamHandle;
use crate::metrics::Fault;

/// A response's body. Dropping it resets the stream, which frees the request upstream.
pub(crate) struct Relayed {
    receiver: StreamReceiver,
    /// Resolves when the caller loses access. It is created only once the body has to wait, which most bodies
    /// never do.
    revoked: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    admitted: Admitted,
    copy: Option<Box<DocumentCopy>>,
    _handle: StreamHandle,
}

impl Relayed {
    pub(super) fn new(
        receiver: StreamReceiver,
        admitted: Admitted,
        _handle: StreamHandle,
        copy: Option<Box<DocumentCopy>>,
    ) -> Self {
        Self { receiver, revoked: None, admitted, copy, _handle }
    }
}

pub(super) fn revoked() -> StreamError {
    StreamError::Source(REVOKED.to_owned())
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        let Self { receiver, revoked: waiting, admitted, copy, .. } = self.get_mut();
        if admitted.access.ended.is_cancelled() {
            return Poll::Ready(Some(Err(revoked())));
        }
        let polled = receiver.poll_chunk(cx);
        if let (Poll::Ready(Some(Ok(data))), Some(document)) = (&polled, &mut *copy)
            && !document.add(data)
        {
            *copy = None;
        }
        match &polled {
            Poll::Ready(Some(Err(error))) => {
                let fault = match error {
                    StreamError::Evicted => Fault::Caller,
                    StreamError::Reset => Fault::Cluster,
                    _ => Fault::Link,
                };
                admitted.report_cut(fault, error);
            }
            Poll::Pending => {
                let waiting = waiting.get_or_insert_with(|| {
                    Box::pin(admitted.access.ended.clone().cancelled_owned())
                });
                if waiting.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Some(Err(revoked())));
                }
            }
            _ => {}
        }
        polled.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.receiver.is_end_stream()
    }
}

/// A body of known length is not polled past its last byte, so the copy is kept here.
impl Drop for Relayed {
    fn drop(&mut self) {
        if let Some(copy) =
            self.copy.take().filter(|_| http_body::Body::is_end_stream(&self.receiver))
        {
            copy.finish();
        }
    }
}
