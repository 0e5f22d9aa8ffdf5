//! Sends clients from plain HTTP on to HTTPS, or refuses them.

use std::sync::Arc;

use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};
use crate::request::split_authority;

/// What becomes of a request over plain HTTP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlainHttp {
    /// The request is answered with 404.
    Refuse,
    /// The request is always redirected to HTTPS.
    Redirect,
    /// The request is redirected if its virtual host is served over TLS.
    RedirectIfHostHasTls,
}

/// Keeps a rule's requests off plain HTTP.
pub struct HttpsRedirect {
    /// What is done with a request over plain HTTP.
    pub action: PlainHttp,
    /// A request whose path starts with one of these stays on plain HTTP.
    pub exempt_paths: Arc<[String]>,
    /// The port at which clients reach HTTPS, if it is known and is not 443.
    pub port: Option<u16>,
}

/// Returns the origin to redirect to. A client that has named the proxy's own HTTP port reaches the
/// proxy directly, so it is sent to the proxy's HTTPS port.
fn https_origin(exchange: &Exchange<'_>, port: Option<u16>) -> String {
    let info = &exchange.info;
    if let Some(authority) = &info.forwarded_authority {
        let name_bytes = split_authority(authority.as_bytes()).map_or(0, |(bytes, _)| bytes);
        return format!("https://{}", &authority.to_str().unwrap_or_default()[..name_bytes]);
    }
    let own = exchange
        .downstream
        .ports
        .filter(|ports| info.port == Some(ports.http))
        .map(|ports| ports.https);
    // A client that has named no port has come through something that maps ports.
    match port.filter(|_| info.port.is_some()).or(own) {
        Some(port) if port != 443 => format!("https://{}:{port}", info.name()),
        _ => format!("https://{}", info.name()),
    }
}

impl Filter for HttpsRedirect {
    fn describe(&self) -> Option<String> {
        let text = match self.action {
            PlainHttp::Refuse => "the refusal of plain HTTP",
            PlainHttp::Redirect => "the redirect to HTTPS",
            PlainHttp::RedirectIfHostHasTls => "the redirect to HTTPS, if the host has TLS",
        };
        Some(text.to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if exchange.info.is_https
            || self.action == PlainHttp::RedirectIfHostHasTls && !exchange.host_has_tls
            || self.exempt_paths.iter().any(|start| exchange.path().starts_with(start.as_bytes()))
        {
            return Step::Continue;
        }
        if self.action == PlainHttp::Refuse {
            return Step::Respond(LocalReply::new(
                StatusCode::NOT_FOUND,
                "this route is served only over HTTPS",
            ));
        }
        if exchange.info.name().is_empty() {
            return Step::Continue;
        }
        let location = https_origin(exchange, self.port) + exchange.original_target();
        Step::Respond(LocalReply::redirect(
            StatusCode::PERMANENT_REDIRECT,
            "it is served over HTTPS",
            location,
        ))
    }
}
