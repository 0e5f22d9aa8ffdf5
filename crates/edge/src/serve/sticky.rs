//! Which backend a request goes to, and which of its endpoints it has been to before.

use http::{HeaderMap, HeaderValue};

use super::headers::{cookie, value_of};
use crate::backend::Backend;
use crate::settings::{Canary, Sticky};
use crate::table::{Entry, Route};

pub(super) fn remembered(sticky: &Sticky, request: &HeaderMap) -> Option<u64> {
    let value = sticky.is_on.then(|| cookie(request, &sticky.cookie))??;
    u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok()
}

pub(super) fn set_cookie(sticky: &Sticky, id: u64, is_https: bool) -> HeaderValue {
    let Sticky { cookie, path, same_site, .. } = sticky;
    let age = sticky.max_age.map(|age| format!("; Max-Age={}", age.as_secs())).unwrap_or_default();
    let secure =
        if is_https || sticky.is_always_secure || *same_site == "None" { "; Secure" } else { "" };
    value_of(format!(
        "{cookie}={id:016x}; Path={path}{age}; HttpOnly; SameSite={same_site}{secure}"
    ))
}

/// What the request itself says: a header comes before a cookie.
fn asks_for(canary: &Canary, request: &HeaderMap) -> Option<bool> {
    let word = |value: &[u8]| match value {
        b"always" => Some(true),
        b"never" => Some(false),
        _ => None,
    };
    let by_header = canary.header.as_ref().and_then(|name| request.get(name)).and_then(|value| {
        match (&canary.header_value, &canary.header_pattern) {
            (Some(wanted), _) => (value == wanted).then_some(true),
            (None, Some(pattern)) => pattern.is_match(value.as_bytes()).then_some(true),
            (None, None) => word(value.as_bytes()),
        }
    });
    by_header.or_else(|| word(cookie(request, canary.cookie.as_ref()?)?))
}

/// The main route, or its canary. A canary with no endpoint gets nothing.
pub(super) fn choose<'a>(
    entry: &'a Entry,
    request: &HeaderMap,
    remembered: Option<u64>,
) -> &'a Route {
    let passes =
        |route: &Route, test: &dyn Fn(&Backend) -> bool| route.backend.as_deref().is_some_and(test);
    let Some(other) =
        entry.canary.as_deref().filter(|route| passes(route, &|backend| !backend.is_empty()))
    else {
        return &entry.route;
    };
    let canary = &other.site.settings.canary;
    let stuck = || {
        let id = remembered?;
        [(other, true), (&*entry.route, false)]
            .into_iter()
            .find(|(route, _)| passes(route, &|backend| backend.has(id)))
            .map(|(_, is_canary)| is_canary)
    };
    let is_canary = asks_for(canary, request)
        .or_else(stuck)
        .unwrap_or_else(|| fastrand::u32(..canary.total) < canary.weight);
    if is_canary { other } else { &entry.route }
}
