//! Adds headers such as `Strict-Transport-Security` to responses.

use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Response, header};

use super::{Exchange, Filter, ResponseContent};

/// Adds each header to a response that lacks it. HSTS is added only over HTTPS.
pub struct SecurityHeaders {
    /// The headers to add.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The names in `headers` whose values replace the backend's.
    pub enforced: Vec<HeaderName>,
}

impl Filter for SecurityHeaders {
    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let headers = response.headers_mut();
        for (name, value) in &self.headers {
            if self.enforced.contains(name) {
                headers.remove(name);
            }
            if exchange.info.is_https || name != header::STRICT_TRANSPORT_SECURITY {
                headers.entry(name).or_insert_with(|| value.clone());
            }
        }
        None
    }
}
