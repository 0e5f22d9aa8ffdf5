//! The kinds of value that settings have.

use std::ops::RangeInclusive;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use regex::bytes::{Regex, RegexBuilder};
use towline_api::Period;
use towline_proxy::filter::cors::Origin;
use towline_proxy::script::{InvalidPattern, InvalidTemplate, Template};
use towline_proxy::{
    Host, InvalidHost, InvalidNetwork, Networks, Protocol, TemplateError, UrlTemplate,
};

use super::snippet::SnippetError;

/// Why a setting does not take a value. The text follows the annotation's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    /// The value names an object of another namespace.
    #[error("the {kind} must be in the same namespace")]
    OtherNamespace {
        /// The object's kind.
        kind: &'static str,
    },
    /// The value has the wrong form.
    #[error("write {expected}, not {found:?}")]
    Unexpected {
        /// A description of the valid values.
        expected: &'static str,
        /// The value as it was written.
        found: String,
    },
    /// The value has the wrong form, and is not quoted because it may be a credential.
    #[error("write {expected}")]
    UnexpectedUnquoted {
        /// A description of the valid values.
        expected: &'static str,
    },
    /// The value is not a whole number in the allowed range.
    #[error("write a whole number from {} to {}, not {found:?}", .range.start(), .range.end())]
    OutOfRange {
        /// The allowed numbers.
        range: RangeInclusive<u32>,
        /// The value as it was written.
        found: String,
    },
    /// The value is not a valid name, method, status or address.
    #[error("{found:?} is not {kind}")]
    NotA {
        /// What the value should be, with its article.
        kind: &'static str,
        /// The value as it was written.
        found: String,
    },
    /// The value cannot stand in a header.
    #[error("a header's value is one line, with no control character")]
    HeaderValue,
    /// The header frames the message, so a setting may not change it.
    #[error("the edge sets {0} itself")]
    ReservedHeader(HeaderName),
    /// A rewrite has a variable other than a captured group.
    #[error("only $1 to $9 can stand in it")]
    RewriteVariable,
    /// A header's value has a variable of nginx.
    #[error("towline does not fill nginx's variables into headers")]
    HeaderVariable,
    /// The value is a snippet that cannot be translated.
    #[error(transparent)]
    Snippet(#[from] SnippetError),
    /// The value has a `$` with no variable's name.
    #[error(transparent)]
    Template(#[from] InvalidTemplate),
    /// The value is not a pattern in PCRE's syntax.
    #[error(transparent)]
    Pcre(#[from] InvalidPattern),
    /// The value of `auth-type` is not `basic`.
    #[error("towline has only basic, not {found:?}")]
    AuthType {
        /// The value as it was written.
        found: String,
    },
    /// The value names too many ConfigMaps of firewall rules.
    #[error("name at most {limit} ConfigMaps")]
    TooManyConfigMaps {
        /// The most that one annotation may name.
        limit: usize,
    },
    /// The setting has too many items.
    #[error("name at most {limit} {things}")]
    TooMany {
        /// The most that are allowed.
        limit: usize,
        /// What is counted, in the plural.
        things: &'static str,
    },
    /// An item of a list is malformed, or the list is too large.
    #[error(transparent)]
    Entry(#[from] towline_proxy::reputation::EntryError),
    /// An item of the value is not a URL that the edge fetches.
    #[error(transparent)]
    ListUrl(#[from] crate::endpoint_url::InvalidEndpointUrl),
    /// No setting has this name.
    #[error("there is no setting {name}")]
    UnknownSetting {
        /// The name, without a prefix.
        name: String,
    },
    /// The regular expression is malformed, unsupported or too large.
    #[error("it is no pattern that towline can use: {}", last_line(.0))]
    Pattern(regex::Error),
    /// The value is not a host name.
    #[error(transparent)]
    Host(#[from] InvalidHost),
    /// An item of the value is neither an address nor a CIDR.
    #[error(transparent)]
    Network(#[from] InvalidNetwork),
    /// The value is not a valid URL template.
    #[error(transparent)]
    UrlTemplate(#[from] TemplateError),
}

/// A syntax error draws the pattern over several lines, and names the fault on the last.
fn last_line(error: &regex::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

pub(super) fn expected(expected: &'static str, found: &str) -> ValueError {
    ValueError::Unexpected { expected, found: found.to_owned() }
}

pub(super) fn not_a(kind: &'static str, found: &str) -> ValueError {
    ValueError::NotA { kind, found: found.to_owned() }
}

pub(crate) type Parsed<T> = Result<T, ValueError>;

const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_TIME: Duration = Duration::from_secs(400 * 86_400);

pub(crate) fn switch(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(expected("true or false (or yes or no)", text)),
    }
}

pub(super) fn number(text: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    text.parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| ValueError::OutOfRange { range, found: text.to_owned() })
}

/// Parses a duration. A bare number means seconds.
pub(super) fn time(text: &str) -> Parsed<Duration> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| text.parse().map(Period::duration));
    time.ok()
        .filter(|time| !time.is_zero() && *time <= MAX_TIME)
        .ok_or_else(|| expected("seconds, or a time such as 500ms or 2m, from 1ms to 400d", text))
}

pub(super) fn size(text: &str) -> Parsed<u64> {
    super::snippet::size(text).ok_or_else(|| expected("a size such as 512k, 10m or 1g", text))
}

pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

pub(super) fn list<T>(text: &str, one: impl Fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    items(text).map(one).collect()
}

/// Parses a value that may be empty, which unsets the setting.
pub(super) fn optional<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

/// Parses a header's value. The error does not quote the text, which may be a credential.
pub(super) fn header_value(text: &str) -> Parsed<HeaderValue> {
    text.parse().map_err(|_| ValueError::HeaderValue)
}

pub(super) fn header_name(text: &str) -> Parsed<HeaderName> {
    text.parse().map_err(|_| not_a("a header's name", text))
}

/// Parses the name of a header that a setting may write or remove.
pub(super) fn free_header(text: &str) -> Parsed<HeaderName> {
    let name = header_name(text)?;
    match towline_http1::frames_the_message(&name) {
        true => Err(ValueError::ReservedHeader(name)),
        false => Ok(name),
    }
}

pub(super) fn token(text: &str) -> Parsed<String> {
    header_name(text).map(|_| text.to_owned()).map_err(|_| not_a("a cookie's name", text))
}

pub(super) fn method(text: &str) -> Parsed<Method> {
    text.to_ascii_uppercase().parse().map_err(|_| not_a("a method", text))
}

pub(super) fn status(text: &str, range: RangeInclusive<u32>) -> Parsed<StatusCode> {
    number(text, range)?;
    text.parse().map_err(|_| not_a("a status code", text))
}

pub(super) fn path(text: &str) -> Parsed<String> {
    match towline_proxy::path::is_plain(text) {
        true => Ok(text.to_owned()),
        false => Err(expected("a path that starts with one /, with no space", text)),
    }
}

/// Validates a path in which `$1` to `$9` stand for the pattern's captured groups.
pub(super) fn rewrite(text: &str) -> Parsed<String> {
    if text.split('$').skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit())) {
        return Err(ValueError::RewriteVariable);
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
        _ => return Err(expected("http, https, h2c, h2, grpc or grpcs", text)),
    };
    Ok(Protocol { is_http2, is_tls })
}

/// Validates one e-mail address, for an ACME account's `mailto:` contact.
pub fn email(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && !b",?<>".contains(&byte));
    match text.split_once('@') {
        Some((user, domain)) if is_plain && !user.is_empty() && domain.contains('.') => {
            Ok(text.to_owned())
        }
        _ => Err(not_a("one e-mail address", text)),
    }
}

/// Compiles a case-insensitive regular expression, which matches in linear time.
pub(crate) fn pattern(text: &str) -> Parsed<Regex> {
    let mut builder = RegexBuilder::new(text);
    builder
        .unicode(false)
        .case_insensitive(true)
        .size_limit(MAX_PATTERN_BYTES)
        .dfa_size_limit(MAX_PATTERN_BYTES);
    builder.build().map_err(ValueError::Pattern)
}

/// Parses the origins that CORS allows: `self`, one pattern, or a list.
pub(super) fn origins(text: &str) -> Parsed<Vec<Origin>> {
    match text {
        "self" => Ok(vec![Origin::Own]),
        _ if text.starts_with('^') => Ok(vec![Origin::Pattern(pattern(&format!("^(?:{text})$"))?)]),
        _ => list(text, origin),
    }
}

fn origin(text: &str) -> Parsed<Origin> {
    let lower = text.trim_end_matches('/').to_ascii_lowercase();
    match lower.split_once("://") {
        None if text == "*" => Ok(Origin::Any),
        None if text == "null" => Ok(Origin::Exact(lower)),
        Some((scheme, rest)) if rest.starts_with("*.") => {
            Ok(Origin::Wildcard(format!("{scheme}://"), rest[1..].to_owned()))
        }
        Some((_, rest)) if !rest.contains(['/', '*', '\\', '(']) => Ok(Origin::Exact(lower)),
        _ => Err(expected(
            "*, an origin such as https://example.com, or a pattern that starts with ^",
            text,
        )),
    }
}

pub(super) fn template(text: &str) -> Parsed<UrlTemplate> {
    Ok(UrlTemplate::parse(text)?)
}

/// Parses a text in which the variables of snippets may stand.
pub(super) fn script_template(text: &str) -> Parsed<Template> {
    header_value(text)?;
    Ok(Template::parse(text)?)
}

pub(super) fn networks(text: &str) -> Parsed<Networks> {
    Ok(text.parse()?)
}

pub(super) fn host(text: &str) -> Parsed<Host> {
    Ok(text.parse()?)
}
