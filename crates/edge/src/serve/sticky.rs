//! Which backend a request goes to, and which of its endpoints it has been to before.

use http::{HeaderMap, HeaderValue};

use super::headers::{cookies, value_of};
use crate::backend::Backend;
use crate::path;
use crate::settings::{Canary, Settings, Sticky};
use crate::table::{Entry, Route};

/// The routes of a host may share one cookie, so it names an endpoint for each of this many backends.
const MAX_REMEMBERED: usize = 8;

/// The endpoints that the request's cookies name.
fn remembered<'a>(sticky: &'a Sticky, request: &'a HeaderMap) -> impl Iterator<Item = u64> {
    let values = sticky.is_on.then(|| cookies(request, &sticky.cookie)).into_iter().flatten();
    let ids = values.flat_map(|value| value.split(|byte| *byte == b'.')).take(4 * MAX_REMEMBERED);
    ids.filter_map(|id| u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok())
}

/// What a new cookie must keep of the old one.
pub(super) fn of_other_backends(
    settings: &Settings,
    backend: &Backend,
    request: &HeaderMap,
) -> Vec<u64> {
    let others = remembered(&settings.sticky, request).filter(|id| !backend.has(*id));
    others.take(MAX_REMEMBERED - 1).collect()
}

pub(super) fn set_cookie(route: &Route, id: u64, others: &[u64], is_https: bool) -> HeaderValue {
    let settings = &route.site.settings;
    let Sticky { cookie, path, max_age, same_site, is_always_secure, .. } = &settings.sticky;
    // ingress-nginx gives it the rule's path. No browser would send one whose path is a pattern.
    let of_rule = || {
        let (matcher, text) = (&route.matcher, &route.matcher.text);
        let is_fit = !text.is_empty() && !text.contains(&b';') && !matcher.is_pattern();
        (settings.is_for_nginx() && is_fit).then(|| path::encode(text, false).to_string())
    };
    let value = Vec::from_iter([id].iter().chain(others).map(|id| format!("{id:016x}"))).join(".");
    let is_secure = is_https || *is_always_secure || *same_site == Some("None");
    let parts = [
        Some(format!("{cookie}={value}")),
        Some(format!("Path={}", path.clone().or_else(of_rule).as_deref().unwrap_or("/"))),
        max_age.map(|age| format!("Max-Age={}", age.as_secs())),
        Some("HttpOnly".to_owned()),
        same_site.map(|mode| format!("SameSite={mode}")),
        is_secure.then(|| "Secure".to_owned()),
    ];
    value_of(Vec::from_iter(parts.into_iter().flatten()).join("; "))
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
    by_header.or_else(|| word(cookies(request, canary.cookie.as_ref()?).next()?))
}

/// The main route or its canary, with the endpoint of it that a cookie names. A canary with no
/// endpoint gets nothing.
pub(super) fn choose<'a>(entry: &'a Entry, request: &HeaderMap) -> (&'a Route, Option<u64>) {
    let (main, settings) = (&*entry.route, &entry.route.site.settings);
    let endpoint_of = |route: &Route| {
        let backend = route.backend.as_deref()?;
        remembered(&settings.sticky, request).find(|id| backend.has(*id))
    };
    let has_endpoints =
        |route: &&Route| route.backend.as_deref().is_some_and(|its| !its.is_empty());
    let Some(other) = entry.canary.as_deref().filter(has_endpoints) else {
        return (main, endpoint_of(main));
    };
    let canary = &other.site.settings.canary;
    let stuck = remembered(&settings.sticky, request).find_map(|id| {
        let has = |route: &Route| route.backend.as_deref().is_some_and(|backend| backend.has(id));
        (has(other) || has(main)).then(|| has(other))
    });
    let asked = asks_for(canary, request);
    // In ingress-nginx a sticky cookie outweighs the canary's header and cookie.
    let is_canary = if settings.is_for_nginx() { stuck.or(asked) } else { asked.or(stuck) };
    let is_canary = is_canary.unwrap_or_else(|| fastrand::u32(..canary.total) < canary.weight);
    let route = if is_canary { other } else { main };
    (route, endpoint_of(route))
}
