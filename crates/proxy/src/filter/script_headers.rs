//! Edits a response's headers as nginx's headers module and the headers-more module do.

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

use super::template_headers::HeaderEdit;
use super::{Exchange, Filter, ResponseContent};
use crate::headers::{http_date, media_type, value_of};

/// The statuses on which nginx adds a header that is not marked `always`.
pub const SUCCESSFUL: [u16; 10] = [200, 201, 204, 206, 301, 302, 303, 304, 307, 308];
/// The media types to which nginx adds a character set.
const TEXT_TYPES: [&str; 6] = [
    "text/html",
    "text/xml",
    "text/plain",
    "text/vnd.wap.wml",
    "application/javascript",
    "application/rss+xml",
];

/// An edit of some responses.
#[derive(Debug, Clone)]
pub struct ResponseEdit {
    /// The edit.
    pub edit: HeaderEdit,
    /// The statuses that it is for. An empty list means all.
    pub statuses: Vec<u16>,
    /// The media types that it is for. An empty list means all.
    pub types: Vec<String>,
}

/// How long a response may be cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    /// Not at all.
    Epoch,
    /// For ten years.
    Max,
    /// For this many seconds from now.
    FromNow(i64),
    /// For this many seconds from its `Last-Modified`.
    FromModification(i64),
}

impl Expiry {
    fn apply(self, headers: &mut HeaderMap) {
        let now = Timestamp::now();
        let modified =
            || DateTimeParser::new().parse_timestamp(headers.get(header::LAST_MODIFIED)?).ok();
        let after = |start: Timestamp, seconds: i64| {
            let end = start.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(start);
            (http_date(end), if seconds < 0 { -1 } else { end.as_second() - now.as_second() })
        };
        let (date, max_age) = match self {
            Self::Epoch => (HeaderValue::from_static("Thu, 01 Jan 1970 00:00:01 GMT"), -1),
            Self::Max => (HeaderValue::from_static("Thu, 31 Dec 2037 23:55:55 GMT"), 315_360_000),
            Self::FromNow(seconds) => after(now, seconds),
            Self::FromModification(seconds) => after(modified().unwrap_or(now), seconds),
        };
        let control =
            if max_age < 0 { "no-cache".to_owned() } else { format!("max-age={max_age}") };
        headers.insert(header::EXPIRES, date);
        headers.insert(header::CACHE_CONTROL, value_of(control));
    }
}

/// Removes headers from the backend's responses, and from no other.
pub struct HiddenHeaders(pub Vec<HeaderName>);

impl Filter for HiddenHeaders {
    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        for name in self.0.iter().filter(|_| exchange.has_backend_answered) {
            response.headers_mut().remove(name);
        }
        None
    }
}

/// Edits the headers that the client gets, in the order of these fields.
#[derive(Default)]
pub struct ScriptHeaders {
    /// The edits of the headers-more module.
    pub early: Vec<ResponseEdit>,
    /// How long a successful response may be cached.
    pub expiry: Option<Expiry>,
    /// The edits of `add_header`.
    pub late: Vec<ResponseEdit>,
    /// The character set of a text that names none.
    pub charset: Option<String>,
}

impl ResponseEdit {
    fn is_for(&self, status: StatusCode, headers: &HeaderMap) -> bool {
        (self.statuses.is_empty() || self.statuses.contains(&status.as_u16()))
            && (self.types.is_empty() || self.types.contains(&media_type(headers)))
    }
}

impl Filter for ScriptHeaders {
    fn describe(&self) -> Option<String> {
        let names = self.early.iter().chain(&self.late).filter_map(|one| one.edit.name());
        let cached = self.expiry.map(|_| "cache-control");
        let names = Vec::from_iter(names.map(HeaderName::as_str).chain(cached));
        (!names.is_empty()).then(|| format!("edits the response's headers {}", names.join(", ")))
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let status = response.status();
        let headers = response.headers_mut();
        let state = exchange.variables();
        state.status = Some(status);
        let mut apply = |edits: &[ResponseEdit], headers: &mut HeaderMap| {
            for one in edits {
                if one.is_for(status, headers) {
                    one.edit.apply(headers, state);
                }
            }
        };
        apply(&self.early, headers);
        if let Some(expiry) = self.expiry.filter(|_| SUCCESSFUL.contains(&status.as_u16())) {
            expiry.apply(headers);
        }
        apply(&self.late, headers);
        let charset = self.charset.as_ref()?;
        let bare = headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
        if TEXT_TYPES.contains(&bare) {
            headers.insert(header::CONTENT_TYPE, value_of(format!("{bare}; charset={charset}")));
        }
        None
    }
}
