//! Sets the cookie that keeps a client on one endpoint.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Response, header};

use super::{Exchange, Filter, ResponseContent, Step};
use crate::headers::{cookies, value_of};

/// The routes of a host may share one cookie, so it names an endpoint for each of this many backends.
const MAX_REMEMBERED: usize = 8;

/// Names the endpoint that has answered in a cookie. The rule's backends read the same cookie.
pub struct SessionAffinity {
    /// The cookie's name.
    pub cookie: Arc<str>,
    /// The cookie's `Path` attribute.
    pub path: String,
    /// The cookie's `Max-Age` attribute. With `None`, it is a session cookie.
    pub max_age: Option<Duration>,
    /// The cookie's `SameSite` attribute: `Lax`, `Strict` or `None`. If this is unset, it is left out.
    pub same_site: Option<&'static str>,
    /// Whether the cookie is `Secure` over plain HTTP too.
    pub is_always_secure: bool,
}

/// The endpoints of other backends in the client's cookie, which a new cookie must keep.
#[derive(Clone)]
struct OtherEndpoints(Vec<u64>);

/// Returns the ids of the endpoints that the request's cookies of this name list.
pub(crate) fn endpoints_in<'a>(
    request: &'a HeaderMap,
    cookie: &'a str,
) -> impl Iterator<Item = u64> {
    let ids = cookies(request, cookie).flat_map(|value| value.split(|byte| *byte == b'.'));
    ids.take(4 * MAX_REMEMBERED)
        .filter_map(|id| u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok())
}

impl SessionAffinity {
    fn set_cookie(&self, id: u64, others: &[u64], is_https: bool) -> HeaderValue {
        let Self { cookie, path, max_age, same_site, is_always_secure } = self;
        let value =
            Vec::from_iter([id].iter().chain(others).map(|id| format!("{id:016x}"))).join(".");
        let is_secure = is_https || *is_always_secure || *same_site == Some("None");
        let parts = [
            Some(format!("{cookie}={value}")),
            Some(format!("Path={path}")),
            max_age.map(|age| format!("Max-Age={}", age.as_secs())),
            Some("HttpOnly".to_owned()),
            same_site.map(|mode| format!("SameSite={mode}")),
            is_secure.then(|| "Secure".to_owned()),
        ];
        value_of(Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

impl Filter for SessionAffinity {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let Some(backend) = exchange.backend else { return Step::Continue };
        let named = endpoints_in(&exchange.request.head.headers, &self.cookie);
        let others = Vec::from_iter(named.filter(|id| !backend.has(*id)).take(MAX_REMEMBERED - 1));
        if !others.is_empty() {
            exchange.state.insert(OtherEndpoints(others));
        }
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let id = exchange.stream.endpoint.as_ref().filter(|_| exchange.has_backend_answered)?.id;
        if exchange.preferred_endpoint != Some(id) {
            let others = exchange.state.get().map_or(&[][..], |OtherEndpoints(ids)| ids);
            let cookie = self.set_cookie(id, others, exchange.info.is_https);
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
        None
    }
}
