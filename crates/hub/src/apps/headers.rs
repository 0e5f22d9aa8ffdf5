//! The rules that keep an App apart from the hub and from other Apps. This module does no I/O.

use http::Method;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use towline_api::HubToken;
use towline_api::headers::remove_for_next_hop;

use crate::inbound::{COOKIE_PREFIX, cookies};

/// The header in which a script presents any credential of the hub.
const TOKEN: HeaderName = HeaderName::from_static("towline-token");

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns a bearer token that is the hub's. Any other `Authorization` is for the App.
fn hub_bearer(value: &HeaderValue) -> Option<&str> {
    let (_, token) = value.to_str().ok()?.split_once(' ')?;
    token.trim().rsplit(':').next().filter(|token| token.parse::<HubToken>().is_ok())
}

/// Returns the credential that a script has presented.
pub(super) fn credential(headers: &HeaderMap) -> Option<&str> {
    text(headers, TOKEN.as_str()).or_else(|| hub_bearer(headers.get(header::AUTHORIZATION)?))
}

/// Returns whether a person is opening a page in a tab of its own.
pub(super) fn is_navigation(method: &Method, headers: &HeaderMap) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
        && text(headers, "sec-fetch-dest") == Some("document")
}

/// Returns whether another origin has caused the request. Other Apps are on the same site, so the browser would
/// send the cookie for them.
pub(super) fn is_from_elsewhere(method: &Method, headers: &HeaderMap, origin: &str) -> bool {
    match text(headers, "sec-fetch-site") {
        Some("same-origin" | "none") => false,
        Some(_) => !is_navigation(method, headers),
        // A WebSocket has no such header.
        None => headers.get(header::ORIGIN).is_some_and(|given| given != origin),
    }
}

fn remove_where(headers: &mut HeaderMap, is_private: impl Fn(&str) -> bool) {
    // Many frameworks read an underscore in a header's name as a dash.
    remove_for_next_hop(headers, |name| is_private(&name.replace('_', "-")));
}

fn is_hub_cookie(pair: &[u8]) -> bool {
    let start = pair.trim_ascii_start().get(..COOKIE_PREFIX.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(COOKIE_PREFIX.as_bytes()))
}

/// Removes the hub's credentials, and every header by which the hub speaks to an App.
pub(super) fn scrub_request(headers: &mut HeaderMap) {
    // HTTP/2 may split the cookies over several lines, and HTTP/1.1 has one.
    let own =
        Vec::from_iter(cookies(headers).filter(|pair| !pair.is_empty() && !is_hub_cookie(pair)))
            .join(&b"; "[..]);
    let has_hub_bearer =
        headers.get_all(header::AUTHORIZATION).iter().any(|value| hub_bearer(value).is_some());
    remove_where(headers, |name| {
        matches!(name, "cookie" | "expect" | "forwarded")
            || name.starts_with("towline-")
            || name.starts_with("x-forwarded-") && name != "x-forwarded-for"
            || name == "authorization" && has_hub_bearer
    });
    headers.extend(
        HeaderValue::from_bytes(&own)
            .ok()
            .filter(|_| !own.is_empty())
            .map(|value| (header::COOKIE, value)),
    );
}

/// Keeps an App's cookies on its own host, and keeps it from changing what a browser holds for the whole site.
pub(super) fn scrub_response(headers: &mut HeaderMap) {
    let confined = |line: &HeaderValue| {
        let is_domain = |attribute: &[u8]| {
            attribute
                .split(|byte| *byte == b'=')
                .next()
                .is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(b"domain"))
        };
        let mut parts = line.as_bytes().split(|byte| *byte == b';');
        let pair = parts.next().filter(|pair| !is_hub_cookie(pair))?;
        HeaderValue::from_bytes(
            &Vec::from_iter([pair].into_iter().chain(parts.filter(|part| !is_domain(part))))
                .join(&b';'),
        )
        .ok()
    };
    let own = Vec::from_iter(headers.get_all(header::SET_COOKIE).iter().filter_map(confined));
    remove_where(headers, |name| {
        matches!(name, "set-cookie" | "clear-site-data" | "alt-svc") || name.starts_with("towline-")
    });
    for line in own {
        headers.append(header::SET_COOKIE, line);
    }
    // This keeps two Apps from joining their origins with `document.domain`.
    headers.insert("origin-agent-cluster", HeaderValue::from_static("?1"));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(lines: &[&str]) -> HeaderMap {
        let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn an_app_gets_its_own_credentials_and_none_of_the_hubs() {
        let token = HubToken { id: [1; 8].into(), secret: [2; 32].into() }.expose();
        let mut headers = map(&[
            "cookie: a=1; __Host-towline-app=x",
            "cookie: b=2",
            &format!("authorization: Bearer prod:{token}"),
            "towline-token: x",
            "towline_assertion: forged",
            "x-forwarded-user: admin",
            "accept: */*",
        ]);
        scrub_request(&mut headers);
        assert_eq!(headers, map(&["cookie: a=1; b=2", "accept: */*"]));
        let mut own = map(&["authorization: Bearer of-the-app"]);
        scrub_request(&mut own);
        assert_eq!((own.len(), credential(&own)), (1, None));
    }

    #[test]
    fn an_apps_cookies_stay_on_its_host() {
        let mut headers = map(&[
            "set-cookie: domain=1; Path=/; DOMAIN =example.com; Secure",
            "set-cookie: __host-towline-app=forged; Path=/",
            "clear-site-data: \"cookies\"",
        ]);
        scrub_response(&mut headers);
        assert_eq!(
            headers,
            map(&["set-cookie: domain=1; Path=/; Secure", "origin-agent-cluster: ?1"])
        );
    }

    #[test]
    fn only_a_link_leads_into_an_app_from_elsewhere() {
        for (method, lines, is_refused) in [
            (Method::POST, &["sec-fetch-site: same-origin"][..], false),
            (Method::GET, &["sec-fetch-site: cross-site", "sec-fetch-dest: document"], false),
            (Method::GET, &["origin: https://a.example"], false),
            (Method::POST, &["sec-fetch-site: same-site", "sec-fetch-dest: document"], true),
            (Method::GET, &["sec-fetch-site: same-site", "sec-fetch-dest: iframe"], true),
            (Method::GET, &["sec-fetch-site: same-site", "sec-fetch-dest: script"], true),
            (Method::GET, &["origin: https://b.example"], true),
            (Method::GET, &["origin: null"], true),
        ] {
            assert_eq!(
                is_from_elsewhere(&method, &map(lines), "https://a.example"),
                is_refused,
                "{lines:?}"
            );
        }
    }
}
