//! The kinds of value that settings have. An error completes "the value is wrong:".

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode, Uri};
use ipnet::IpNet;
use regex::bytes::{Regex, RegexBuilder};
use towline_api::Period;

use super::Protocol;

type Parsed<T> = Result<T, String>;

const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_TIME: Duration = Duration::from_secs(400 * 86_400);

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("write true or false (or yes or no), not {text:?}")),
    }
}

pub(super) fn number(text: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    let (least, most) = (range.start(), range.end());
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("write a whole number from {least} to {most}, not {text:?}"))
}

/// A bare number is seconds.
pub(super) fn time(text: &str) -> Parsed<Duration> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| text.parse().map(Period::duration));
    time.ok().filter(|time| !time.is_zero() && *time <= MAX_TIME).ok_or_else(|| {
        format!("write seconds, or a time such as 500ms or 2m, from 1ms to 400d, not {text:?}")
    })
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().trim_end_matches('b').trim_end_matches('i') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift))
        .ok_or_else(|| format!("write a size such as 512k, 10m or 1g, not {text:?}"))
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn list<T>(text: &str, one: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    items(text).map(one).collect()
}

/// An empty value unsets it.
pub(super) fn optional<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

/// The error does not quote it: it may be a credential.
pub(super) fn header_value(text: &str) -> Parsed<HeaderValue> {
    text.parse().map_err(|_| "a header's value is one line, with no control character".to_owned())
}

pub(super) fn header_name(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| format!("{text:?} is not a header's name"))
}

/// One that a setting may write or remove.
pub(super) fn free_header(text: &str) -> Parsed<HeaderName> {
    let name = header_name(text)?;
    match towline_http1::frames_the_message(&name) {
        true => Err(format!("the edge sets {name} itself")),
        false => Ok(name),
    }
}

pub(super) fn token(text: &str) -> Parsed<String> {
    header_name(text)
        .map(|_| text.to_owned())
        .map_err(|_| format!("{text:?} is not a cookie's name"))
}

pub(super) fn method(text: &str) -> Parsed<Method> {
    text.to_ascii_uppercase().parse().map_err(|_| format!("{text:?} is not a method"))
}

pub(super) fn status(text: &str, range: RangeInclusive<u32>) -> Parsed<StatusCode> {
    number(text, range)?;
    text.parse().map_err(|_| format!("{text:?} is not a status code"))
}

pub(super) fn path(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\\\"<>`".contains(&byte));
    match text.starts_with('/') && !text.starts_with("//") && is_plain {
        true => Ok(text.to_owned()),
        false => Err(format!("write a path that starts with one /, with no space, not {text:?}")),
    }
}

/// A path in which `$1` to `$9` stand for what the pattern has caught.
pub(super) fn rewrite(text: &str) -> Parsed<String> {
    if text.split('$').skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err("only $1 to $9 can stand in it".to_owned());
    }
    path(&if text.starts_with('$') { format!("/{text}") } else { text.to_owned() })?;
    Ok(text.to_owned())
}

pub(super) fn protocol(text: &str) -> Parsed<Protocol> {
    let (is_http2, is_tls) = match &*text.to_ascii_lowercase() {
        "http" | "auto_http" => (false, false),
        "https" => (false, true),
        "grpc" | "h2c" => (true, false),
        "grpcs" | "h2" => (true, true),
        _ => return Err(format!("write http, https, h2c, h2, grpc or grpcs, not {text:?}")),
    };
    Ok(Protocol { is_http2, is_tls })
}

pub fn email(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b",?<>".contains(&byte));
    match text.split_once('@') {
        Some((user, domain)) if is_plain && !user.is_empty() && domain.contains('.') => {
            Ok(text.to_owned())
        }
        _ => Err(format!("{text:?} is not one e-mail address")),
    }
}

/// It matches in linear time, whatever the case.
pub(crate) fn pattern(text: &str) -> Parsed<Regex> {
    let mut builder = RegexBuilder::new(text);
    builder
        .unicode(false)
        .case_insensitive(true)
        .size_limit(MAX_PATTERN_BYTES)
        .dfa_size_limit(MAX_PATTERN_BYTES);
    builder.build().map_err(|error| {
        let text = error.to_string();
        format!(
            "it is no pattern that towline can use: {}",
            text.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}

/// Addresses and CIDRs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Networks {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let one = |item: &str| {
            let network = item
                .parse()
                .or_else(|_| item.parse().map(|address: IpAddr| address.to_canonical().into()));
            network.map_err(|_| format!("{item:?} is neither an address nor a CIDR"))
        };
        list(text, one).map(Self)
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Origin {
    Any,
    /// That of the request's own host.
    Own,
    Exact(String),
    /// `https://*.example.com`, as what stands before and after the one label.
    Wildcard(String, String),
    Pattern(Regex),
}

impl Origin {
    pub(super) fn all(text: &str) -> Parsed<Vec<Self>> {
        match text {
            "self" => Ok(vec![Self::Own]),
            _ if text.starts_with('^') => {
                Ok(vec![Self::Pattern(pattern(&format!("^(?:{text})$"))?)])
            }
            _ => list(text, Self::one),
        }
    }

    fn one(text: &str) -> Parsed<Self> {
        let lower = text.trim_end_matches('/').to_ascii_lowercase();
        match lower.split_once("://") {
            None if text == "*" => Ok(Self::Any),
            None if text == "null" => Ok(Self::Exact(lower)),
            Some((scheme, rest)) if rest.starts_with("*.") => {
                Ok(Self::Wildcard(format!("{scheme}://"), rest[1..].to_owned()))
            }
            Some((_, rest)) if !rest.contains(['/', '*', '\\', '(']) => Ok(Self::Exact(lower)),
            _ => Err(format!(
                "write *, an origin such as https://example.com, or a pattern that starts with ^, not {text:?}"
            )),
        }
    }

    /// `own` is the request's scheme and authority.
    pub(crate) fn admits(&self, origin: &str, own: (&str, &[u8])) -> bool {
        match self {
            Self::Any => true,
            // A proxy in front may have ended TLS without saying so.
            Self::Own => origin.split_once("://").is_some_and(|(scheme, authority)| {
                [own.0, "https"].contains(&scheme)
                    && own.1.eq_ignore_ascii_case(authority.as_bytes())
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

/// A URL in which a few of nginx's variables may stand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Template(String);

impl Template {
    const VARIABLES: [&str; 8] = [
        "scheme",
        "pass_access_scheme",
        "host",
        "http_host",
        "best_http_host",
        "request_uri",
        "escaped_request_uri",
        "request_method",
    ];

    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let unknown = text
            .split('$')
            .skip(1)
            .map(Self::split)
            .find(|(name, _)| !Self::VARIABLES.contains(name));
        if let Some((name, _)) = unknown {
            return Err(format!(
                "${name} is not known; there are ${}",
                Self::VARIABLES.join(", $")
            ));
        }
        let template = Self(text.to_owned());
        let sample = template.fill(&Method::GET, "https", "example.com", "/").parse::<Uri>().ok();
        match sample.as_ref().map(Uri::scheme_str) {
            Some(Some("http" | "https")) => Ok(template),
            Some(None) if path(text).is_ok() => Ok(template),
            _ => Err("write a URL that starts with http:// or https://, on one line".to_owned()),
        }
    }

    /// A variable's name, and what follows it.
    fn split(text: &str) -> (&str, &str) {
        text.split_at(
            text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()),
        )
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Its host and path, for a request to `own_host`. None if it names a port, or is only a path.
    pub(crate) fn destination(&self, own_host: &str) -> Option<(String, String)> {
        let url: Uri = self.fill(&Method::GET, "https", own_host, "").parse().ok()?;
        let host =
            url.host().filter(|_| url.port_u16().is_none_or(|port| [80, 443].contains(&port)))?;
        Some((host.to_ascii_lowercase(), url.path().to_owned()))
    }

    pub(crate) fn fill(&self, method: &Method, scheme: &str, host: &str, target: &str) -> String {
        let mut pieces = self.0.split('$');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.map(Self::split) {
            match name {
                "scheme" | "pass_access_scheme" => filled += scheme,
                "request_method" => {
                    filled.extend(form_urlencoded::byte_serialize(method.as_str().as_bytes()))
                }
                "request_uri" => filled += target,
                "escaped_request_uri" => {
                    filled.extend(form_urlencoded::byte_serialize(target.as_bytes()))
                }
                _ => filled += host,
            }
            filled += rest;
        }
        filled
    }
}
