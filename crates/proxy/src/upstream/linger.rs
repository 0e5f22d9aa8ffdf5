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

use super::client_body::{BrokenBody, ClientBody};

const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct LingeringBody {
    /// The body, or `None` once nothing more will arrive.
    body: Option<ClientBody>,
    /// Whether the client waits for `100 Continue`. If it gets none, its next bytes are another request.
    is_withheld: bool,
}

impl LingeringBody {
    pub(crate) fn new(body: ClientBody, head: &Parts) -> Self {
        let body = Some(body).filter(|body| !body.is_end_stream());
        let is_withheld = body.is_some()
            && head.version < Version::HTTP_2
            && head.headers.contains_key(header::EXPECT);
        Self { body, is_withheld }
    }

    pub(crate) fn abandon(&mut self) {
        self.body = None;
    }
}

impl Body for LingeringBody {
    type Data = Bytes;
    type Error = BrokenBody;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BrokenBody>>> {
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

async fn discard(mut body: ClientBody) {
    let mut bytes = 0;
    while bytes <= MAX_BYTES
        && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
    {
        bytes += frame.data_ref().map_or(0, Bytes::len);
    }
}

impl Drop for LingeringBody {
    fn drop(&mut self) {
        if let Some(body) = self.body.take_if(|body| !self.is_withheld && !body.is_end_stream())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(MAX_TIME, discard(body)));
        }
    }
}
