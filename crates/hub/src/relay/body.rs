//! The body of any response that the relay gives.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use towline_tunnel::StreamError;

use super::followed::Followed;
use super::relayed::Relayed;

pub(crate) enum RelayBody {
    /// The answer to an upgrade has no body.
    Empty,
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
            Self::Empty => Poll::Ready(None),
            Self::Relayed(body) => Pin::new(body).poll_frame(cx),
            Self::Followed(body) => body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Relayed(body) => body.is_end_stream(),
            Self::Followed(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            _ => SizeHint::default(),
        }
    }
}
