//! Sets and removes headers.

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use super::{Exchange, Filter, ResponseContent, Step};
use crate::headers::{self, HeaderEdits};

/// Edits the headers that the backend gets.
pub struct RequestHeaders(pub HeaderEdits);

impl Filter for RequestHeaders {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        headers::edit(&mut exchange.request.head.headers, &self.0);
        Step::Continue
    }
}

/// Edits the headers that the client gets.
pub struct ResponseHeaders(pub HeaderEdits);

impl Filter for ResponseHeaders {
    fn on_response<'a>(
        &'a self,
        _exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        headers::edit(response.headers_mut(), &self.0);
        None
    }
}

/// Edits headers, and then adds values beside those that a header already has.
pub struct HeaderChanges {
    /// Whether the changes are for the response, and not for the request.
    pub is_for_response: bool,
    /// The headers to set or remove.
    pub edits: HeaderEdits,
    /// The values to add.
    pub additions: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderChanges {
    fn apply(&self, headers: &mut HeaderMap) {
        headers::edit(headers, &self.edits);
        for (name, value) in &self.additions {
            headers.append(name, value.clone());
        }
    }
}

impl Filter for HeaderChanges {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if !self.is_for_response {
            self.apply(&mut exchange.request.head.headers);
        }
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        _exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        if self.is_for_response {
            self.apply(response.headers_mut());
        }
        None
    }
}
