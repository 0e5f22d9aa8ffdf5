//! Turns the filters, timeouts and retries of a route's rule into the proxy's.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, header};
use jiff::SignedDuration;
use towline_kube::ObjectKey;
use towline_proxy::filter::Filter;
use towline_proxy::filter::cors::{Cors, Origin, Preflight};
use towline_proxy::filter::header_modifier::HeaderChanges;
use towline_proxy::filter::session_affinity::SessionAffinity;
use towline_proxy::filter::url_change::{PathChange, UrlRedirect, UrlRewrite};
use towline_proxy::{CallPolicy, Host, RetryPolicy, path};

use super::objects::{
    CorsFilter, Fraction, Header, HeaderModifier, PathModifier, RequestMirror, RouteFilter,
    RouteRule, SessionPersistence, UrlChange,
};
use super::policy;
use crate::settings::pattern;

const MAX_RETRIES: u32 = 10;
const DEFAULT_RETRIES: u64 = 2;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);
const DEFAULT_CORS_SECONDS: u32 = 5;

/// Why a rule cannot be served as it is written.
#[derive(Debug, thiserror::Error)]
pub(super) enum RuleError {
    #[error("the filter {0} is not supported, or lacks its settings")]
    Filter(Box<str>),
    #[error("the filter {0} is not supported in a backendRef")]
    BackendFilter(Box<str>),
    #[error("{0:?} is not a valid {1}")]
    Invalid(String, &'static str),
    /// The value is not quoted, since it may be a credential.
    #[error("the value of the header {0} has a character that no header may have")]
    HeaderValue(HeaderName),
    #[error("the header {0} cannot be changed")]
    ReservedHeader(HeaderName),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("retry.attempts is over the limit of {MAX_RETRIES}")]
    TooManyRetries,
    #[error(
        "only the EdgePolicy {0} may say which origins are allowed; remove the filter that does so here"
    )]
    Origins(ObjectKey),
}

/// Returns whether a filter of the rule, or of one of its backends, lets origins read its responses.
pub(super) fn allows_origins(rule: &RouteRule) -> bool {
    let mut filters =
        rule.filters.iter().chain(rule.backend_refs.iter().flat_map(|backend| &backend.filters));
    filters.any(|filter| {
        let mut headers = filter
            .response_header_modifier
            .iter()
            .flat_map(|change| change.set.iter().chain(&change.add));
        filter.cors.is_some() || headers.any(|header| policy::allows_origins(&header.name))
    })
}

type Parsed<T> = Result<T, RuleError>;

fn invalid(text: &impl ToString, what: &'static str) -> RuleError {
    RuleError::Invalid(text.to_string(), what)
}

fn header_changes(spec: &HeaderModifier, is_for_response: bool) -> Parsed<HeaderChanges> {
    let name = |text: &str, is_set: bool| {
        let name: HeaderName = text.parse().map_err(|_| invalid(&text, "header name"))?;
        let is_host = is_set && !is_for_response && name == header::HOST;
        match towline_http1::frames_the_message(&name) && !is_host {
            true => Err(RuleError::ReservedHeader(name)),
            false => Ok(name),
        }
    };
    let pair = |header: &Header, is_set: bool| {
        let name = name(&header.name, is_set)?;
        let value: HeaderValue =
            header.value.parse().map_err(|_| RuleError::HeaderValue(name.clone()))?;
        Ok((name, value))
    };
    let removals = spec.remove.iter().map(|text| Ok((name(text, false)?, None)));
    let sets =
        spec.set.iter().map(|header| pair(header, true).map(|(name, value)| (name, Some(value))));
    Ok(HeaderChanges {
        is_for_response,
        edits: removals.chain(sets).collect::<Parsed<_>>()?,
        additions: spec.add.iter().map(|header| pair(header, false)).collect::<Parsed<_>>()?,
    })
}

fn path_change(spec: &PathModifier, rule: &RouteRule) -> Parsed<PathChange> {
    let encoded = |text: &str| match text {
        _ if !text.is_empty() && (!text.starts_with('/') || path::decode(text).is_none()) => {
            Err(invalid(&text, "path"))
        }
        _ => Ok(path::encode(text.as_bytes(), false).to_string()),
    };
    let has_only_prefixes = rule
        .matches
        .iter()
        .all(|one| one.path.kind.as_deref().is_none_or(|kind| kind == "PathPrefix"));
    match (&*spec.kind, spec.replace_full_path.as_deref(), spec.replace_prefix_match.as_deref()) {
        ("ReplaceFullPath", Some(""), _) => Ok(PathChange::Full("/".to_owned())),
        ("ReplaceFullPath", Some(text), _) => encoded(text).map(PathChange::Full),
        ("ReplacePrefixMatch", _, Some(text)) if has_only_prefixes => {
            encoded(text).map(PathChange::Prefix)
        }
        ("ReplacePrefixMatch", _, Some(_)) => {
            Err(RuleError::Unsupported("ReplacePrefixMatch needs matches of the type PathPrefix"))
        }
        (other, ..) => Err(invalid(&other, "change of a path, or it lacks its value")),
    }
}

fn host_and_path(
    spec: &UrlChange,
    rule: &RouteRule,
) -> Parsed<(Option<String>, Option<PathChange>)> {
    if let Some(host) =
        spec.hostname.as_ref().filter(|host| !host.parse().is_ok_and(|host: Host| host.is_exact()))
    {
        return Err(invalid(host, "host name"));
    }
    Ok((spec.hostname.clone(), spec.path.as_ref().map(|path| path_change(path, rule)).transpose()?))
}

fn redirect(spec: &UrlChange, rule: &RouteRule) -> Parsed<UrlRedirect> {
    let is_https = match spec.scheme.as_deref() {
        None => None,
        Some(scheme @ ("http" | "https")) => Some(scheme == "https"),
        Some(other) => return Err(invalid(&other, "scheme")),
    };
    let code = spec.status_code.unwrap_or(302);
    let status =
        StatusCode::from_u16(code).ok().filter(|_| [301, 302, 303, 307, 308].contains(&code));
    let status = status.ok_or_else(|| invalid(&code, "status of a redirect"))?;
    let (host, path) = host_and_path(spec, rule)?;
    Ok(UrlRedirect { is_https, host, port: spec.port, path, status })
}

fn origin(text: &str, allows_credentials: bool) -> Parsed<Origin> {
    let expression = match text.split_once("://") {
        None if text == "*" && !allows_credentials => return Ok(Origin::Any),
        // Browsers refuse `*` with credentials, so Gateway API has the caller's origin named instead.
        None if text == "*" => "^[a-z][a-z0-9+.-]*://".to_owned(),
        None => return Err(invalid(&text, "origin")),
        Some((scheme, _)) => {
            let bare =
                text.strip_suffix(if scheme == "https" { ":443" } else { ":80" }).unwrap_or(text);
            if !bare.contains('*') {
                return Ok(Origin::Exact(bare.to_owned()));
            }
            format!("^{}$", regex::escape(bare).replace(r"\*", "[a-z0-9.-]+"))
        }
    };
    pattern(&expression).map(Origin::Pattern).map_err(|_| invalid(&text, "origin"))
}

pub(super) fn cors(spec: &CorsFilter) -> Parsed<[Arc<dyn Filter>; 2]> {
    let joined = |items: &[String]| {
        HeaderValue::try_from(items.join(", "))
            .map_err(|_| invalid(&items.join(", "), "list for CORS"))
    };
    // With `*`, what the client asks for is allowed.
    let allowed = |items: &[String]| {
        (!items.iter().any(|item| item == "*")).then(|| joined(items)).transpose()
    };
    let origins = spec.allow_origins.iter().map(|text| origin(text, spec.allow_credentials));
    let marks = Cors {
        origins: origins.collect::<Parsed<_>>()?,
        allows_missing_origin: false,
        allows_credentials: spec.allow_credentials,
        exposed_headers: Some(joined(&spec.expose_headers)?).filter(|value| !value.is_empty()),
    };
    let preflight = Preflight {
        methods: allowed(&spec.allow_methods)?,
        headers: allowed(&spec.allow_headers)?,
        max_age: Duration::from_secs(spec.max_age.unwrap_or(DEFAULT_CORS_SECONDS).into()),
        answers_all_options: false,
    };
    Ok([Arc::new(marks), Arc::new(preflight)])
}

/// Builds a filter that refers to no other object, and that runs after the guards.
pub(super) fn plain_filter(spec: &RouteFilter, rule: &RouteRule) -> Parsed<Arc<dyn Filter>> {
    Ok(match (&*spec.kind, spec) {
        ("RequestHeaderModifier", RouteFilter { request_header_modifier: Some(spec), .. }) => {
            Arc::new(header_changes(spec, false)?)
        }
        ("ResponseHeaderModifier", RouteFilter { response_header_modifier: Some(spec), .. }) => {
            Arc::new(header_changes(spec, true)?)
        }
        ("RequestRedirect", RouteFilter { request_redirect: Some(spec), .. }) => {
            Arc::new(redirect(spec, rule)?)
        }
        ("URLRewrite", RouteFilter { url_rewrite: Some(spec), .. }) => {
            let (host, path) = host_and_path(spec, rule)?;
            Arc::new(UrlRewrite { host: host.and_then(|host| host.parse().ok()), path })
        }
        _ => return Err(RuleError::Filter(spec.kind.clone())),
    })
}

pub(super) fn mirrored_share(spec: &RequestMirror) -> f64 {
    match (spec.percent, &spec.fraction) {
        (Some(percent), _) => f64::from(percent) / 100.0,
        (_, Some(Fraction { numerator, denominator })) => {
            f64::from(*numerator) / f64::from(denominator.unwrap_or(100).max(1))
        }
        _ => 1.0,
    }
}

fn duration(text: Option<&str>) -> Parsed<Option<Duration>> {
    /// Gateway API's format holds nothing longer.
    const LONGEST: SignedDuration = SignedDuration::from_hours(400_000);
    let parse = |text: &str| {
        let time = text.parse::<SignedDuration>().ok().filter(|time| *time <= LONGEST);
        time.and_then(|time| time.try_into().ok()).ok_or_else(|| invalid(&text, "duration"))
    };
    text.map(parse).transpose()
}

/// Returns the rule's deadlines and retries, if it says anything about them.
pub(super) fn call_policy(rule: &RouteRule) -> Parsed<Option<CallPolicy>> {
    let mut retry = None;
    if let Some(spec) = &rule.retry {
        let status = |code: &u16| StatusCode::from_u16(*code).map_err(|_| invalid(code, "status"));
        let retries = u32::try_from(spec.attempts.unwrap_or(DEFAULT_RETRIES)).ok();
        retry = Some(RetryPolicy {
            statuses: spec.codes.iter().map(status).collect::<Parsed<_>>()?,
            retries: retries
                .filter(|count| *count <= MAX_RETRIES)
                .ok_or(RuleError::TooManyRetries)?,
            backoff: duration(spec.backoff.as_deref())?.unwrap_or(DEFAULT_BACKOFF),
        });
    }
    // Zero switches a timeout off.
    let limit =
        |text: &Option<Box<str>>| Ok(duration(text.as_deref())?.filter(|time| !time.is_zero()));
    let policy = CallPolicy {
        timeout: limit(&rule.timeouts.request)?,
        attempt_timeout: limit(&rule.timeouts.backend_request)?,
        retry,
    };
    Ok(Some(policy).filter(|policy| *policy != CallPolicy::default()))
}

pub(super) fn session_affinity(spec: &SessionPersistence) -> Parsed<SessionAffinity> {
    let max_age = duration(spec.absolute_timeout.as_deref())?;
    if spec.kind.as_deref().is_some_and(|kind| kind != "Cookie")
        || spec.idle_timeout.is_some()
        || max_age.is_some() != (spec.cookie_config.lifetime_type == "Permanent")
    {
        return Err(RuleError::Unsupported(
            "sessionPersistence supports only cookies, with no idleTimeout, and an absoluteTimeout only for the lifetimeType Permanent",
        ));
    }
    let name = spec.session_name.as_deref().unwrap_or("towline-session");
    name.parse::<HeaderName>().map_err(|_| invalid(&name, "cookie name"))?;
    Ok(SessionAffinity {
        cookie: name.into(),
        path: "/".to_owned(),
        max_age,
        same_site: Some("Lax"),
        is_always_secure: false,
        domain: None,
        spares_old_browsers: false,
    })
}
