//! Cross-origin requests from browsers.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::request::Parts;
use http::{HeaderName, Response};
use s3s::dto::{CORSConfiguration, CORSRule};
use s3s::{Body, S3Result, s3_error};

use super::exchange::Exchange;
use crate::policy::glob_matches;
use crate::records::{Bucket, Records};
use crate::{limits, xml};

const METHODS: [&str; 5] = ["GET", "HEAD", "PUT", "POST", "DELETE"];
/// Caches must keep the responses for different origins apart, including the response for no origin.
pub(super) const VARY: &str =
    "Origin, Access-Control-Request-Headers, Access-Control-Request-Method";

pub(super) fn validate(configuration: &CORSConfiguration) -> S3Result {
    if !(1..=limits::CORS_RULES).contains(&configuration.cors_rules.len()) {
        return Err(s3_error!(
            MalformedXML,
            "A configuration has 1 to {} rules.",
            limits::CORS_RULES
        ));
    }
    for rule in &configuration.cors_rules {
        if let Some(method) =
            rule.allowed_methods.iter().find(|method| !METHODS.contains(&method.as_str()))
        {
            return Err(s3_error!(InvalidRequest, "CORS does not support the method {method}."));
        }
        let mut patterns = rule.allowed_origins.iter().chain(rule.allowed_headers.iter().flatten());
        if let Some(pattern) =
            patterns.find(|pattern| pattern.matches('*').count() > 1 || pattern.contains('?'))
        {
            return Err(s3_error!(
                InvalidRequest,
                "\"{pattern}\" may have only one wildcard, which is *."
            ));
        }
    }
    Ok(())
}

fn header(request: &Parts, name: HeaderName) -> Option<&str> {
    request.headers.get(name)?.to_str().ok()
}

fn allows(rule: &CORSRule, origin: &str, method: &str, headers: &str) -> bool {
    let is_allowed = |name: &str| {
        rule.allowed_headers
            .iter()
            .flatten()
            .any(|one| glob_matches(&one.to_lowercase(), &name.to_lowercase()))
    };
    rule.allowed_origins.iter().any(|one| glob_matches(one, origin))
        && rule.allowed_methods.iter().any(|one| one == method)
        && headers.split(',').map(str::trim).filter(|name| !name.is_empty()).all(is_allowed)
}

/// Sets the headers that let the request's origin see the response. Returns whether a rule allows that.
pub(super) async fn permit(request: &Parts, exchange: &Exchange) -> S3Result<bool> {
    let (name, _) = exchange.context.domains.split(request);
    let bucket =
        exchange.context.storage.index.read(move |view| Ok(view.get(&Bucket::key(&name))?)).await?;
    let (Some(origin), Some(text)) =
        (header(request, ORIGIN), bucket.and_then(|bucket| bucket.cors))
    else {
        return Ok(false);
    };
    exchange.set_header(http::header::VARY, VARY);
    let method = header(request, ACCESS_CONTROL_REQUEST_METHOD).unwrap_or(request.method.as_str());
    let headers = header(request, ACCESS_CONTROL_REQUEST_HEADERS).unwrap_or_default();
    let rules = xml::read::<CORSConfiguration>(&text)?.cors_rules;
    let Some(rule) = rules.iter().find(|rule| allows(rule, origin, method, headers)) else {
        return Ok(false);
    };
    let is_open = rule.allowed_origins.iter().any(|one| one == "*");
    let exposed = rule.expose_headers.as_ref().map(|names| names.join(", "));
    for (name, value) in [
        (ACCESS_CONTROL_ALLOW_ORIGIN, Some(if is_open { "*" } else { origin }.to_owned())),
        (ACCESS_CONTROL_ALLOW_CREDENTIALS, (!is_open).then(|| "true".to_owned())),
        (ACCESS_CONTROL_ALLOW_METHODS, Some(method.to_owned())),
        (ACCESS_CONTROL_ALLOW_HEADERS, (!headers.is_empty()).then(|| headers.to_owned())),
        (ACCESS_CONTROL_EXPOSE_HEADERS, exposed),
        (ACCESS_CONTROL_MAX_AGE, rule.max_age_seconds.map(|seconds| seconds.to_string())),
    ] {
        value.into_iter().for_each(|value| exchange.set_header(&name, value));
    }
    Ok(true)
}

pub(super) async fn preflight(request: &Parts, exchange: &Exchange) -> S3Result<Response<Body>> {
    exchange.state().operation = Some("Preflight");
    if header(request, ORIGIN).and(header(request, ACCESS_CONTROL_REQUEST_METHOD)).is_none() {
        return Err(s3_error!(
            InvalidRequest,
            "OPTIONS needs the headers Origin and Access-Control-Request-Method."
        ));
    }
    match permit(request, exchange).await? {
        true => Ok(Response::new(Body::empty())),
        false => Err(s3_error!(AccessDenied, "The bucket's CORS rules do not allow this request.")),
    }
}
