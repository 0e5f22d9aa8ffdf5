//! Redirects some paths.

use super::redirect::Redirect;
use super::{Exchange, Filter, Step};

/// Applies the redirect with the longest prefix that the decoded path starts with, if there is one.
pub struct PathRedirects(pub Vec<(Vec<u8>, Redirect)>);

impl Filter for PathRedirects {
    fn describe(&self) -> Option<String> {
        Some("the redirects of single paths".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let matching = self.0.iter().filter(|(prefix, _)| exchange.path().starts_with(prefix));
        match matching.max_by_key(|(prefix, _)| prefix.len()) {
            Some((_, redirect)) => redirect.on_request(exchange),
            None => Step::Continue,
        }
    }
}
