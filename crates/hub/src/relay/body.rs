//! The body of any response that the relay gives.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use towline_tunnel::StreamError;
use towline_tunnel::StreamReceiver;

use super::admitted::Admitted;
use super::documents::DocumentCopy;
use super::followed::Followed;
use super::relayed::Relayed;
use crate::links::{RelayError, StreamHandle};

pub(crate) enum RelayBody {
    /// A kept document, or the empty body of the answer to an upgrade.
    Whole(Bytes),
    Relayed(Relayed),
    Followed(Box<Followed>),
}

impl http_body::Body for RelayBody {
    type Data = Bytes;
    type Error = StreamError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, StreamError>>> {
        match self.get_mut() {
            Self::Whole(body) => {
                Poll::Ready((!body.is_empty()).then(|| Ok(Frame::data(std::mem::take(body)))))
            }
            Self::Relayed(body) => Pin::new(body).poll_frame(cx),
            Self::Followed(body) => body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(body) => body.is_empty(),
            Self::Relayed(body) => body.is_end_stream(),
            Self::Followed(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(body) => SizeHint::with_exact(body.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

impl Admitted {
    pub(super) fn into_response(
        self,
        response: Response<StreamReceiver>,
        handle: StreamHandle,
        copy: Option<Box<DocumentCopy>>,
    ) -> Result<Response<RelayBody>, RelayError> {
        let (head, receiver) = response.into_parts();
        Ok(self
            .head_for_caller(head)?
            .map(|()| RelayBody::Relayed(Relayed::new(receiver, self, handle, copy))))
    }
}
