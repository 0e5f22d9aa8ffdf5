//! Sets and removes headers.

use futures_util::future::BoxFuture;
use http::Response;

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
