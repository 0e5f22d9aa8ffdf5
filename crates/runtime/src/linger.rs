//! Discards the rest of an unwanted request body, so that the client can read the response.
//!
//! A body that is dropped resets its stream or connection, and many clients then lose the response.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Version, header};
use http_body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;

const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 16 << 20;

/// The body of a request to a server.
pub trait IncomingBody: Body<Data = Bytes> + Send + Unpin + 'static {}
impl<B: Body<Data = Bytes> + Send + Unpin + 'static> IncomingBody for B {}

/// A request's body, whose rest is read for a short while after it is dropped.
pub struct LingeringBody<B: IncomingBody> {
    /// The body, or `None` once nothing more will arrive.
    body: Option<B>,
    /// Whether the client waits for `100 Continue`. If it gets none, its next bytes are another request.
    is_withheld: bool,
}

impl<B: IncomingBody> Default for LingeringBody<B> {
    fn default() -> Self {
        Self { body: None, is_withheld: false }
    }
}

impl<B: IncomingBody> LingeringBody<B> {
    /// Wraps the body of the request with this head.
    pub fn new(body: B, head: &Parts) -> Self {
        let body = Some(body).filter(|body| !body.is_end_stream());
        let is_withheld = body.is_some()
            && head.version < Version::HTTP_2
            && head.headers.contains_key(header::EXPECT);
        Self { body, is_withheld }
    }

    /// Drops the body at once.
    pub fn abandon(&mut self) {
        self.body = None;
    }
}

impl<B: IncomingBody> Body for LingeringBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.is_withheld = false;
        if !matches!(frame, Some(Ok(_))) {
            self.abandon();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}

async fn discard(mut body: impl IncomingBody) {
    let mut bytes = 0;
    while bytes <= MAX_BYTES
        && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
    {
        bytes += frame.data_ref().map_or(0, Bytes::len);
    }
}

impl<B: IncomingBody> Drop for LingeringBody<B> {
    fn drop(&mut self) {
        if let Some(body) = self.body.take_if(|body| !self.is_withheld && !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(MAX_TIME, discard(body)));
        }
    }
}
