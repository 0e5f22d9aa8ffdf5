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
    /// The cookie's `Domain` attribute, if it has one.
    pub domain: Option<String>,
    /// Whether `SameSite=None` is left out for the old browsers that misread it.
    pub spares_old_browsers: bool,
}

/// The endpoints of other backends in the client's cookie, which a new cookie must keep.
#[derive(Clone)]
struct OtherEndpoints(Vec<u64>);

/// Marks an exchange whose client would drop a cookie with `SameSite=None`, or read it as `Strict`.
#[derive(Clone)]
struct OldBrowser;

/// Recognises Chrome 51 to 66, iOS 12, and Safari on macOS 10.14.
fn misreads_same_site_none(request: &HeaderMap) -> bool {
    let agent = request.get(header::USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let chrome =
        agent.split_once("Chrome/").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
    match chrome {
        Some(version) => (51..=66_u32).contains(&version),
        None => {
            agent.contains(" OS 12_")
                || agent.contains("Mac OS X 10_14") && agent.contains("Safari")
        }
    }
}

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
    fn set_cookie(&self, id: u64, others: &[u64], exchange: &Exchange<'_>) -> HeaderValue {
        let Self { cookie, path, max_age, same_site, is_always_secure, domain, .. } = self;
        let is_https = exchange.info.is_https;
        let is_spared = *same_site == Some("None") && exchange.state.get::<OldBrowser>().is_some();
        let value =
            Vec::from_iter([id].iter().chain(others).map(|id| format!("{id:016x}"))).join(".");
        let is_secure = is_https || *is_always_secure || *same_site == Some("None");
        let parts = [
            Some(format!("{cookie}={value}")),
            Some(format!("Path={path}")),
            max_age.map(|age| format!("Max-Age={}", age.as_secs())),
            Some("HttpOnly".to_owned()),
            domain.as_ref().map(|domain| format!("Domain={domain}")),
            same_site.filter(|_| !is_spared).map(|mode| format!("SameSite={mode}")),
            is_secure.then(|| "Secure".to_owned()),
        ];
        value_of(Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

impl Filter for SessionAffinity {
    fn describe(&self) -> Option<String> {
        Some("keeps the client on one endpoint, by a cookie".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let Some(backend) = exchange.backend else { return Step::Continue };
        if self.spares_old_browsers && misreads_same_site_none(&exchange.request.head.headers) {
            exchange.state.insert(OldBrowser);
        }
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
            let cookie = self.set_cookie(id, others, exchange);
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
        None
    }
}
