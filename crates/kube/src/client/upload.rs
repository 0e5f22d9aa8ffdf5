//! The body of a request to an API server, held to the length that the request declares.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

/// The body of a request to an API server.
pub type RequestBody = UnsyncBoxBody<Bytes, io::Error>;

/// A body that fails if it is not as long as declared. The server would take any excess for another request.
#[derive(Default)]
pub(super) struct Upload {
    /// The body, or `None` once it has ended.
    body: Option<RequestBody>,
    bytes_left: Option<u64>,
}

impl Upload {
    pub(super) fn new(body: RequestBody, headers: &HeaderMap) -> Self {
        if body.is_end_stream() {
            return Self::default();
        }
        let declared = || headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        Self { bytes_left: body.size_hint().exact().or_else(declared), body: Some(body) }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body: Some(body), bytes_left } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(body).poll_frame(cx)?);
        if let Some(left) = bytes_left {
            let rest = match &frame {
                Some(frame) => left.checked_sub(frame.data_ref().map_or(0, Bytes::len) as u64),
                None => Some(0).filter(|_| *left == 0),
            };
            let wrong = "the request's body is not as long as its Content-Length";
            *left = rest.ok_or_else(|| io::Error::new(ErrorKind::InvalidData, wrong))?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let bytes = if self.body.is_some() { self.bytes_left } else { Some(0) };
        bytes.map(SizeHint::with_exact).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    #[tokio::test]
    async fn a_streamed_body_is_sent_only_at_its_declared_length() {
        for (declared, expected) in
            [(None, Some("abcd")), (Some(4), Some("abcd")), (Some(3), None), (Some(5), None)]
        {
            let frames = ["ab", "cd"].map(|text| Ok(Frame::data(Bytes::from(text))));
            let body = StreamBody::new(futures_util::stream::iter(frames)).boxed_unsync();
            let headers = declared.map(|length: u64| (header::CONTENT_LENGTH, length.into()));
            let upload = Upload::new(body, &HeaderMap::from_iter(headers));
            assert_eq!(upload.size_hint().exact(), declared);
            let sent = upload.collect().await.ok().map(|all| all.to_bytes());
            assert_eq!(sent, expected.map(Bytes::from), "{declared:?}");
        }
    }
}
