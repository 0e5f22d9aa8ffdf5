//! What the edge answers by itself.

use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};

use super::download::Content;
use super::headers::value_of;

/// Boxed, since it is the rare side of many results.
pub(super) struct Reply(Box<(Response<Bytes>, &'static str)>);

impl Reply {
    /// `cause` is for the client and for the access log.
    pub(super) fn new(status: StatusCode, cause: &'static str) -> Self {
        let text = format!("{status}: {cause}\n");
        Self::with_text(status, cause, text)
    }

    pub(super) fn with_text(status: StatusCode, cause: &'static str, text: String) -> Self {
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

    /// After it, what follows on the connection cannot be trusted to be a request.
    pub(super) fn closing(status: StatusCode, cause: &'static str) -> Self {
        Self::new(status, cause).with(header::CONNECTION, HeaderValue::from_static("close"))
    }

    pub(super) fn redirect(status: StatusCode, cause: &'static str, location: String) -> Self {
        Self::new(status, cause).with(header::LOCATION, value_of(location))
    }

    #[must_use]
    pub(super) fn with(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.0.0.headers_mut().append(name, value);
        self
    }

    #[must_use]
    pub(super) fn retry_after(self, time: Duration) -> Self {
        self.with(
            header::RETRY_AFTER,
            (time.as_secs() + u64::from(time.subsec_nanos() > 0)).max(1).into(),
        )
    }

    pub(super) fn into_parts(self) -> (Response<Content>, &'static str) {
        let (response, cause) = *self.0;
        (response.map(|text| Content::Text(Some(text).filter(|text| !text.is_empty()))), cause)
    }
}
