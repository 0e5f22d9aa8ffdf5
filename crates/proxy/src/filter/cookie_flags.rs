//! Adds attributes such as `HttpOnly` to the cookies that a backend sets.

use futures_util::future::BoxFuture;
use http::header::Entry;
use http::{HeaderValue, Response, header};

use super::{Exchange, Filter, ResponseContent};

/// The attributes for one cookie, or for all that have no rule of their own.
#[derive(Debug, Clone)]
pub struct CookieRule {
    /// The cookie's name, or `None` for any other cookie.
    pub cookie: Option<String>,
    /// The attributes, as in `Secure` and `SameSite=Lax`.
    pub attributes: Vec<String>,
}

/// Adds the attributes that a cookie lacks. An attribute that the backend has set is kept.
pub struct CookieFlags {
    /// The rules, of which one applies to each cookie.
    pub rules: Vec<CookieRule>,
    /// Whether every cookie gets `Secure` over HTTPS.
    pub adds_secure: bool,
}

fn name_of(pair: &[u8]) -> &[u8] {
    pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii()
}

impl CookieFlags {
    fn flagged(&self, cookie: &[u8], is_https: bool) -> Vec<u8> {
        let is_own = |rule: &&CookieRule| {
            rule.cookie.as_ref().is_some_and(|name| name.as_bytes() == name_of(cookie))
        };
        let own = self.rules.iter().rfind(is_own);
        let rule = own.or_else(|| self.rules.iter().rfind(|rule| rule.cookie.is_none()));
        let wanted = rule.into_iter().flat_map(|rule| &rule.attributes).map(String::as_str);
        let mut flagged = cookie.to_vec();
        for attribute in wanted.chain((self.adds_secure && is_https).then_some("Secure")) {
            let name = name_of(attribute.as_bytes());
            let mut present = flagged.split(|byte| *byte == b';').skip(1).map(name_of);
            if !present.any(|known| known.eq_ignore_ascii_case(name)) {
                flagged.extend_from_slice(b"; ");
                flagged.extend_from_slice(attribute.as_bytes());
            }
        }
        flagged
    }
}

impl Filter for CookieFlags {
    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        if exchange.has_backend_answered
            && let Entry::Occupied(mut cookies) = response.headers_mut().entry(header::SET_COOKIE)
        {
            for cookie in cookies.iter_mut() {
                let flagged = self.flagged(cookie.as_bytes(), exchange.info.is_https);
                if let Ok(flagged) = HeaderValue::from_bytes(&flagged) {
                    *cookie = flagged;
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_gets_only_the_attributes_that_it_lacks() {
        let rule = |cookie: Option<&str>, attributes: &str| CookieRule {
            cookie: cookie.map(str::to_owned),
            attributes: attributes.split(' ').map(str::to_owned).collect(),
        };
        let rules =
            vec![rule(Some("csrf"), "SameSite=Strict"), rule(None, "HttpOnly SameSite=Lax")];
        let flags = CookieFlags { rules, adds_secure: true };
        for (cookie, is_https, expected) in [
            ("a=1", false, "a=1; HttpOnly; SameSite=Lax"),
            ("secure=httponly", true, "secure=httponly; HttpOnly; SameSite=Lax; Secure"),
            ("a=1; samesite=None;secure", true, "a=1; samesite=None;secure; HttpOnly"),
            ("csrf=1", false, "csrf=1; SameSite=Strict"),
        ] {
            assert_eq!(flags.flagged(cookie.as_bytes(), is_https), expected.as_bytes());
        }
    }
}
