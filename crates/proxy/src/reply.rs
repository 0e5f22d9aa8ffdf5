//! The responses that the proxy makes itself.

use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};

use crate::headers::value_of;

/// A response that the proxy makes itself, with its cause. It is boxed to keep many `Result`s small.
pub struct LocalReply(Box<(Response<Bytes>, &'static str)>);

/// Marks, in its extensions, a response by which the firewall refuses a request.
#[derive(Clone)]
pub(crate) struct BlockedByFirewall;

/// Marks, in its extensions, a local reply whose body is not the proxy's own page.
#[derive(Clone)]
pub(crate) struct OwnContent;

impl LocalReply {
    /// Creates a plain-text reply. `cause` is shown to the client and in the access log.
    pub(crate) fn new(status: StatusCode, cause: &'static str) -> Self {
        let text = format!("{status}: {cause}\n");
        Self::with_text(status, cause, text)
    }

    pub(crate) fn with_text(status: StatusCode, cause: &'static str, text: String) -> Self {
        let mut response = Response::new(Bytes::from(text));
        *response.status_mut() = status;
        if !response.body().is_empty() {
            response.headers_mut().insert(
                header::CONTENT_TYPE,
                HeaderValue::from_static("text/plain; charset=utf-8"),
            );
        }
        Self(Box::new((response, cause)))
    }

    /// Creates a reply whose body a user has written. No error page replaces it.
    pub(crate) fn content(
        status: StatusCode,
        cause: &'static str,
        media_type: HeaderValue,
        body: Vec<u8>,
    ) -> Self {
        let has_body = ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        let mut response = Response::new(if has_body { body.into() } else { Bytes::new() });
        *response.status_mut() = status;
        response.headers_mut().extend(has_body.then_some((header::CONTENT_TYPE, media_type)));
        response.extensions_mut().insert(OwnContent);
        Self(Box::new((response, cause)))
    }

    /// Creates a reply that closes the connection, for when the next bytes cannot be trusted to be a
    /// request.
    pub(crate) fn closing(status: StatusCode, cause: &'static str) -> Self {
        Self::new(status, cause).with(header::CONNECTION, HeaderValue::from_static("close"))
    }

    pub(crate) fn redirect(status: StatusCode, cause: &'static str, location: String) -> Self {
        Self::new(status, cause).with(header::LOCATION, value_of(location))
    }

    #[must_use]
    pub(crate) fn with(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.0.headers_mut().append(name, value);
        self
    }

    #[must_use]
    pub(crate) fn retry_after(self, time: Duration) -> Self {
        self.with(
            header::RETRY_AFTER,
            (time.as_secs() + u64::from(time.subsec_nanos() > 0)).max(1).into(),
        )
    }

    #[must_use]
    pub(crate) fn blocked_by_firewall(mut self) -> Self {
        self.0.0.extensions_mut().insert(BlockedByFirewall);
        self
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.0.0.status()
    }

    pub(crate) fn into_parts(self) -> (Response<Bytes>, &'static str) {
        *self.0
    }
}
