//! Says which other sites' pages may read a response.
//!
//! [`Cors`] judges the request's origin and marks the response. [`Preflight`] and [`OriginCheck`]
//! act on that judgement, so they come after it, at whichever place among the guards they belong.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::{self, HeaderValue};
use http::{Method, Response, StatusCode};
use regex::bytes::Regex;

use super::{Exchange, Filter, LocalReply, ResponseContent, Step};

/// A set of origins that are allowed.
#[derive(Debug, Clone)]
pub enum Origin {
    /// Every origin.
    Any,
    /// The origin of the request's own host.
    Own,
    /// One origin, compared without regard to case.
    Exact(String),
    /// A wildcard such as `https://*.example.com`, stored as the text before and after the one label.
    Wildcard(String, String),
    /// The origins that a regular expression matches.
    Pattern(Regex),
}

impl Origin {
    /// Returns whether `origin` is in the set, for a request with this scheme and authority.
    pub fn admits(&self, origin: &str, own_scheme: &str, own_authority: &[u8]) -> bool {
        match self {
            Self::Any => true,
            // A proxy in front may have ended TLS without saying so.
            Self::Own => origin.split_once("://").is_some_and(|(scheme, authority)| {
                [own_scheme, "https"].contains(&scheme)
                    && own_authority.eq_ignore_ascii_case(authority.as_bytes())
            }),
            Self::Exact(known) => known.eq_ignore_ascii_case(origin),
            Self::Wildcard(before, after) => {
                let label = origin.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
                label.is_some_and(|label| {
                    !label.is_empty()
                        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
                })
            }
            Self::Pattern(pattern) => pattern.is_match(origin.as_bytes()),
        }
    }
}

/// Puts the CORS headers on every response, in place of the backend's.
pub struct Cors {
    /// The allowed origins. The first entry that matches decides.
    pub origins: Vec<Origin>,
    /// Whether a request with no `Origin` counts as allowed when every origin is.
    pub allows_missing_origin: bool,
    /// Whether an allowed origin gets `Access-Control-Allow-Credentials: true`.
    pub allows_credentials: bool,
    /// The value of `Access-Control-Expose-Headers`, if the proxy sets it.
    pub exposed_headers: Option<HeaderValue>,
}

/// The value of `Access-Control-Allow-Origin`, in an exchange whose origin is allowed.
#[derive(Clone)]
struct AllowedOrigin(HeaderValue);

fn is_allowed(exchange: &Exchange<'_>) -> bool {
    exchange.state.get::<AllowedOrigin>().is_some()
}

impl Cors {
    /// Returns the value for `Access-Control-Allow-Origin`. `*` is never turned into the caller's
    /// origin, which would let any site use credentials.
    fn allowed_origin(&self, exchange: &Exchange<'_>) -> Option<HeaderValue> {
        let any = || HeaderValue::from_static("*");
        let Some(origin) = exchange.request.head.headers.get(header::ORIGIN) else {
            return (self.allows_missing_origin && matches!(self.origins[..], [Origin::Any]))
                .then(any);
        };
        let info = &exchange.info;
        let text = origin.to_str().ok()?;
        let admits = |known: &&Origin| known.admits(text, info.scheme(), info.authority.as_bytes());
        match self.origins.iter().find(admits)? {
            Origin::Any => Some(any()),
            _ => Some(origin.clone()),
        }
    }
}

impl Filter for Cors {
    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if let Some(origin) = self.allowed_origin(exchange) {
            exchange.state.insert(AllowedOrigin(origin));
        }
        Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let headers = response.headers_mut();
        headers.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
        headers.append(header::VARY, HeaderValue::from_static("Origin"));
        let AllowedOrigin(origin) = exchange.state.remove()?;
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.allows_credentials {
            headers
                .insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
        if let Some(exposed) = &self.exposed_headers {
            headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
        }
        None
    }
}

/// Answers 403 to a request from an origin that is not allowed.
pub struct OriginCheck;

impl Filter for OriginCheck {
    fn describe(&self) -> Option<String> {
        Some("the allowed origins".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if !is_allowed(exchange) && exchange.request.head.headers.contains_key(header::ORIGIN) {
            return Step::Respond(LocalReply::new(
                StatusCode::FORBIDDEN,
                "this origin is not allowed",
            ));
        }
        Step::Continue
    }
}

/// Answers preflight requests.
pub struct Preflight {
    /// The value of `Access-Control-Allow-Methods`. If this is unset, the requested method is allowed.
    pub methods: Option<HeaderValue>,
    /// The value of `Access-Control-Allow-Headers`. If this is unset, the requested headers are allowed.
    pub headers: Option<HeaderValue>,
    /// How long a browser may cache the answer.
    pub max_age: Duration,
    /// Whether every `OPTIONS` from an allowed origin counts as a preflight, and no other request.
    pub answers_all_options: bool,
}

impl Filter for Preflight {
    fn describe(&self) -> Option<String> {
        Some("answers CORS preflights".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let head = &exchange.request.head;
        let is_preflight = || match self.answers_all_options {
            true => is_allowed(exchange),
            false => head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD),
        };
        if head.method != Method::OPTIONS || !is_preflight() {
            return Step::Continue;
        }
        let reply =
            LocalReply::with_text(StatusCode::NO_CONTENT, "a CORS preflight", String::new());
        if !is_allowed(exchange) {
            return Step::Respond(reply);
        }
        let mut reply = reply.with(header::ACCESS_CONTROL_MAX_AGE, self.max_age.as_secs().into());
        for (name, allowed, asked) in [
            (
                header::ACCESS_CONTROL_ALLOW_METHODS,
                &self.methods,
                header::ACCESS_CONTROL_REQUEST_METHOD,
            ),
            (
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                &self.headers,
                header::ACCESS_CONTROL_REQUEST_HEADERS,
            ),
        ] {
            let value = allowed.as_ref().or(head.headers.get(asked));
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                reply = reply.with(name, value.clone());
            }
        }
        Step::Respond(reply)
    }
}
