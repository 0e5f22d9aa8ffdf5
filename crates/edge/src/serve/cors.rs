//! Which other sites' pages may read a response.

use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

use super::reply::Reply;
use super::visit::Visit;
use crate::settings::{Cors, Origin};

/// What `Access-Control-Allow-Origin` says. `*` is never made into the caller's origin, which would let any site use credentials.
pub(super) fn allowed_origin(
    cors: &Cors,
    visit: &Visit,
    request: &HeaderMap,
) -> Option<HeaderValue> {
    let any = || HeaderValue::from_static("*");
    let Some(origin) = request.get(header::ORIGIN) else {
        return (cors.answers_all_options && matches!(cors.origins[..], [Origin::Any])).then(any);
    };
    let own = (visit.scheme(), visit.authority.as_bytes());
    let admits = |known: &&Origin| origin.to_str().is_ok_and(|origin| known.admits(origin, own));
    match cors.origins.iter().find(admits)? {
        Origin::Any => Some(any()),
        _ => Some(origin.clone()),
    }
}

pub(super) fn by_origin(cors: &Cors, request: &HeaderMap, is_allowed: bool) -> Result<(), Reply> {
    match cors.is_on
        && cors.refuses_other_origins
        && !is_allowed
        && request.contains_key(header::ORIGIN)
    {
        true => Err(Reply::new(StatusCode::FORBIDDEN, "this origin is not allowed")),
        false => Ok(()),
    }
}

/// `is_allowed` says whether the request's origin is.
pub(super) fn preflight(cors: &Cors, request: &Parts, is_allowed: bool) -> Option<Reply> {
    let is_preflight = || match cors.answers_all_options {
        true => is_allowed,
        false => request.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD),
    };
    if !cors.is_on || request.method != Method::OPTIONS || !is_preflight() {
        return None;
    }
    let reply = Reply::with_text(StatusCode::NO_CONTENT, "a CORS preflight", String::new());
    if !is_allowed {
        return Some(reply);
    }
    let reply = reply
        .with(header::ACCESS_CONTROL_ALLOW_METHODS, cors.methods.clone())
        .with(header::ACCESS_CONTROL_MAX_AGE, cors.max_age.as_secs().into());
    Some(
        match cors.headers.as_ref().or(request.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS))
        {
            Some(allowed) => reply.with(header::ACCESS_CONTROL_ALLOW_HEADERS, allowed.clone()),
            None => reply,
        },
    )
}

/// The edge's word replaces the backend's.
pub(super) fn mark(cors: &Cors, origin: Option<HeaderValue>, response: &mut HeaderMap) {
    response.remove(header::ACCESS_CONTROL_ALLOW_ORIGIN);
    response.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
    response.append(header::VARY, HeaderValue::from_static("Origin"));
    let Some(origin) = origin else { return };
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    if cors.credentials {
        response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    if let Some(exposed) = &cors.expose {
        response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone());
    }
}
