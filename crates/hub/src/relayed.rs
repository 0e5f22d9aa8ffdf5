//! The body of a cluster's response, on its way to the caller.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::Frame;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tokio_util::task::AbortOnDropHandle;
use towline_tunnel::{Inbox, StreamError};

use crate::relay::Passage;
use crate::watch::{self, Framing};

pub(crate) type Upload = AbortOnDropHandle<Result<(), StreamError>>;

/// Dropping it resets the stream, which frees the request upstream.
pub(crate) struct Relayed {
    inbox: Inbox,
    watch: Option<Watch>,
    /// Set up only once the body has to wait, which most never do.
    revoked: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    passage: Passage,
    _upload: Option<Upload>,
}

struct Watch {
    framing: Framing,
    filler_due: bool,
    draining: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Relayed {
    /// `framing` is there for a watch.
    pub(crate) fn new(
        inbox: Inbox,
        framing: Option<Framing>,
        passage: Passage,
        upload: Option<Upload>,
    ) -> Self {
        let watch = framing.map(|framing| Watch {
            filler_due: framing.takes_filler(),
            framing,
            draining: Box::pin(passage.link.draining.clone().cancelled_owned()),
        });
        Self { inbox, watch, revoked: None, passage, _upload: upload }
    }
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        let Self { inbox, watch, revoked, passage, .. } = self.get_mut();
        let cut_off =
            || Poll::Ready(Some(Err(StreamError::Source("the token was revoked".to_owned()))));
        if passage.caller.revoked.is_cancelled() {
            return cut_off();
        }
        if let Some(watch) = watch {
            if std::mem::take(&mut watch.filler_due) {
                return Poll::Ready(Some(Ok(Frame::data(watch::FILLER))));
            }
            // A clean end, which clients take as the cue to watch again.
            if watch.framing.is_between_events() && watch.draining.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
        }
        let polled = inbox.poll_chunk(cx);
        match (&polled, watch) {
            (Poll::Ready(Some(Ok(data))), Some(watch)) => watch.framing.follow(data),
            (Poll::Ready(Some(Err(error @ StreamError::Evicted))), _) => {
                tracing::warn!(
                    "a response from cluster \"{}\" to {}: {error}",
                    passage.cluster.record.name,
                    passage.caller.token.user
                );
            }
            (Poll::Pending, _) => {
                let revoked = revoked.get_or_insert_with(|| {
                    Box::pin(passage.caller.revoked.clone().cancelled_owned())
                });
                if revoked.as_mut().poll(cx).is_ready() {
                    return cut_off();
                }
            }
            _ => {}
        }
        polled.map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.inbox.is_end_stream()
    }
}
