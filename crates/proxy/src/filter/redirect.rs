//! Sends clients to another URL.

use http::{HeaderValue, StatusCode, header};

use super::{Exchange, Filter, LocalReply, Step};
use crate::template::UrlTemplate;

/// Redirects every request.
pub struct Redirect {
    /// The URL or path to redirect to, which is filled in for each request.
    pub location: UrlTemplate,
    /// The status of the redirect.
    pub status: StatusCode,
    /// Whether the request's path and query are added to the location.
    pub keeps_path: bool,
}

impl Filter for Redirect {
    fn describe(&self) -> Option<String> {
        Some(format!("redirects to {}", self.location.as_str()))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let Exchange { info, request, .. } = &*exchange;
        let target = exchange.original_target();
        let mut location =
            self.location.fill(&request.head.method, info.scheme(), info.name(), target);
        if self.keeps_path {
            location = format!("{}{target}", location.trim_end_matches('/'));
        }
        // Otherwise a request's own path could lead to another host.
        if location.starts_with('/') {
            location = format!("/{}", location.trim_start_matches(['/', '\\']));
        }
        Step::Respond(LocalReply::redirect(self.status, "it has moved", location))
    }
}

/// Redirects requests for `/` to this location.
pub struct RootRedirect(pub HeaderValue);

impl RootRedirect {
    pub(crate) fn reply(&self) -> LocalReply {
        LocalReply::new(StatusCode::FOUND, "the application starts elsewhere")
            .with(header::LOCATION, self.0.clone())
    }
}

impl Filter for RootRedirect {
    fn describe(&self) -> Option<String> {
        Some("redirects /".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        if exchange.path() == b"/" { Step::Respond(self.reply()) } else { Step::Continue }
    }
}
