//! A request's body as it comes from the client, over any version of HTTP.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

/// The body is malformed, or has broken off.
#[derive(Debug)]
pub(crate) struct BrokenBody;

type Polled = Poll<Option<Result<Frame<Bytes>, BrokenBody>>>;

pub(crate) enum ClientBody {
    Hyper(Incoming),
    Http3(Box<Http3Body>),
}

/// A body on a QUIC stream. It is held to its `Content-Length`, which the `h3` crate does not do.
pub(crate) struct Http3Body {
    stream: h3::server::RequestStream<h3_quinn::RecvStream, Bytes>,
    bytes_left: Option<u64>,
    /// A piece that was read to learn whether there is a body.
    ahead: Option<Bytes>,
}

impl Http3Body {
    pub(crate) fn new(
        stream: h3::server::RequestStream<h3_quinn::RecvStream, Bytes>,
        length: Option<u64>,
    ) -> Self {
        Self { stream, bytes_left: length, ahead: None }
    }

    /// Waits for the first piece or for the end. A request's head does not say whether a body follows.
    pub(crate) async fn read_ahead(&mut self) -> Result<(), BrokenBody> {
        let first = std::future::poll_fn(|cx| self.poll_frame(cx)).await.transpose()?;
        self.ahead = first.and_then(|frame| frame.into_data().ok());
        Ok(())
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        if let Some(data) = self.ahead.take() {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        if self.bytes_left == Some(0) {
            return Poll::Ready(None);
        }
        let Some(mut data) = ready!(self.stream.poll_recv_data(cx)).map_err(|_| BrokenBody)? else {
            return Poll::Ready(self.bytes_left.replace(0).map(|_| Err(BrokenBody)));
        };
        let data = data.copy_to_bytes(data.remaining());
        if let Some(left) = &mut self.bytes_left {
            *left = left.checked_sub(data.len() as u64).ok_or(BrokenBody)?;
        }
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.get_mut() {
            Self::Hyper(body) => Pin::new(body).poll_frame(cx).map_err(|_| BrokenBody),
            Self::Http3(body) => body.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Hyper(body) => body.is_end_stream(),
            Self::Http3(body) => body.bytes_left == Some(0) && body.ahead.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Hyper(body) => body.size_hint(),
            Self::Http3(body) => {
                let ahead = body.ahead.as_ref().map_or(0, |data| data.len() as u64);
                body.bytes_left.map(|left| SizeHint::with_exact(left + ahead)).unwrap_or_default()
            }
        }
    }
}
