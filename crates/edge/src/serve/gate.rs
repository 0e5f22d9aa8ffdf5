//! What may end a request before any credentials are looked at, in the order in which it does.

use http::request::Parts;
use http::{HeaderValue, StatusCode, Version, header};

use super::headers::value_of;
use super::record::Record;
use super::reply::Reply;
use super::visit::Visit;
use crate::limits::{Rate, Refused};
use crate::metrics::Refusal;
use crate::settings::{Guards, Limits, Settings, is_exempt};
use crate::table::{Route, Server, Site, Table};

const CHALLENGES: &[u8] = b"/.well-known/acme-challenge/";

/// The answer follows from the token and the account's key alone, so every replica knows it.
pub(super) fn challenge(table: &Table, name: &str, path: &[u8]) -> Option<Reply> {
    let token = str::from_utf8(path.strip_prefix(CHALLENGES)?).ok()?;
    let is_token = (1..=256).contains(&token.len())
        && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let thumbprint = table.thumbprint.as_ref().filter(|_| {
        is_token && table.server(name).is_some_and(|server| server.answers_challenges)
    })?;
    Some(Reply::with_text(StatusCode::OK, "an ACME challenge", format!("{token}.{thumbprint}")))
}

pub(super) fn by_closure(route: &Route) -> Result<(), Reply> {
    if route.site.is_closed || route.is_closed {
        return Err(Reply::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "this route is closed; the Events of its Ingress say why",
        ));
    }
    Ok(())
}

/// The guards that this client need not meet.
pub(super) fn passed_by_whitelist(settings: &Settings, record: &Record) -> Guards {
    let list = &settings.limits.exempt;
    match list.is_on && list.networks.contains(record.client) {
        true => settings.access.whitelist_passes,
        false => Guards::default(),
    }
}

pub(super) fn by_address(site: &Site, record: &Record) -> Result<(), Reply> {
    let access = &site.settings.access;
    let is_denied = access.deny.is_on && access.deny.networks.contains(record.client);
    if is_denied || access.allow.is_on && !access.allow.networks.contains(record.client) {
        return Err(Reply::new(StatusCode::FORBIDDEN, "this address is not allowed"));
    }
    Ok(())
}

pub(super) fn is_limited(limits: &Limits, record: &Record) -> bool {
    (limits.has_rates || limits.has_concurrency || limits.bans.is_on)
        && !(limits.exempt.is_on && limits.exempt.networks.contains(record.client))
}

pub(super) const BANNED: &str = "this address is banned for a time";

pub(super) async fn by_limits(
    site: &Site,
    version: Version,
    record: &mut Record,
) -> Result<(), Reply> {
    let (limits, worker) = (&site.settings.limits, &record.connection.worker);
    let rates = limits
        .rates
        .into_iter()
        .zip(Limits::WINDOWS)
        .filter(|(count, _)| limits.has_rates && *count > 0);
    let rates =
        Vec::from_iter(rates.map(|(count, window)| Rate { count, window, burst: limits.burst }));
    let refuse = |refusal, status, cause| {
        worker.shared.metrics.refuse(refusal);
        Reply::new(status, cause)
    };
    match worker
        .limiter
        .admit(record.client, limits.bans.is_on.then_some(site.ban_scope), site.rate_scope, &rates)
        .await
    {
        Err(Refused::Banned(time)) => {
            return Err(refuse(Refusal::Banned, StatusCode::FORBIDDEN, BANNED).retry_after(time));
        }
        Err(Refused::TooFast(time)) => {
            return Err(refuse(
                Refusal::RequestRate,
                StatusCode::TOO_MANY_REQUESTS,
                "this address sends too many requests",
            )
            .retry_after(time));
        }
        Ok(()) => {}
    }
    let most = limits.concurrency[usize::from(version == Version::HTTP_2)];
    if limits.has_concurrency && most > 0 {
        let place = worker.shared.counts.take_place(site.rate_scope, record.client, most);
        record.place = Some(place.ok_or_else(|| {
            refuse(
                Refusal::Concurrency,
                StatusCode::TOO_MANY_REQUESTS,
                "this address has too many requests open",
            )
        })?);
    }
    Ok(())
}

pub(super) fn by_redirects(
    settings: &Settings,
    server: &Server,
    visit: &Visit,
    (head, path): (&Parts, &[u8]),
    record: &Record,
) -> Result<(), Reply> {
    let redirects = &settings.redirects;
    let target = || head.uri.path_and_query().map_or("/", |target| target.as_str());
    // nginx sends a client that has somewhere else to go straight there.
    let goes_elsewhere = settings.is_for_nginx() && redirects.target.is_some();
    // Another issuer, such as cert-manager, answers its challenges from a backend.
    if !visit.is_https && !is_exempt(redirects.https_exempt_paths.as_deref(), path) {
        if !redirects.allow_http {
            return Err(Reply::new(StatusCode::NOT_FOUND, "this route is served only over HTTPS"));
        }
        if (redirects.force_https || redirects.to_https && server.has_tls)
            && !visit.name().is_empty()
            && !goes_elsewhere
        {
            let location = visit.https_origin(&record.connection) + target();
            return Err(Reply::redirect(
                StatusCode::PERMANENT_REDIRECT,
                "it is served over HTTPS",
                location,
            ));
        }
    }
    if let Some(template) = &redirects.target {
        let mut location = template.fill(&head.method, visit.scheme(), visit.name(), target());
        if redirects.keeps_path {
            location = format!("{}{}", location.trim_end_matches('/'), target());
        }
        // Or a request's own path could lead to another host.
        if location.starts_with('/') {
            location = format!("/{}", location.trim_start_matches(['/', '\\']));
        }
        return Err(Reply::redirect(redirects.code, "it has moved", location));
    }
    match redirects.app_root.as_ref().filter(|_| path == b"/") {
        Some(root) => Err(to_app_root(root)),
        None => Ok(()),
    }
}

pub(super) fn to_app_root(root: &HeaderValue) -> Reply {
    Reply::new(StatusCode::FOUND, "the application starts elsewhere")
        .with(header::LOCATION, root.clone())
}

pub(super) fn by_method(settings: &Settings, head: &Parts) -> Result<(), Reply> {
    let methods = &settings.access.methods;
    if methods.is_empty() || methods.contains(&head.method) {
        return Ok(());
    }
    let allowed = Vec::from_iter(methods.iter().map(http::Method::as_str)).join(", ");
    Err(Reply::new(StatusCode::METHOD_NOT_ALLOWED, "this method is not allowed")
        .with(header::ALLOW, value_of(allowed)))
}
