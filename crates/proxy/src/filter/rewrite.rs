//! Gives the backend another path than the client has asked for.

use http::StatusCode;

use super::{Exchange, Filter, LocalReply, Step};
use crate::matcher::PathMatch;
use crate::path::{self, Path};

/// Replaces the path. Later filters still see the client's, since the change is made on sending.
pub struct Rewrite {
    /// The new path, in which `$1` to `$9` stand for the groups of the rule's regular expression.
    pub template: String,
    /// Whether the client's query is added to the new path.
    pub keeps_query: bool,
}

impl Rewrite {
    fn fill(&self, path_match: &PathMatch, path: &[u8]) -> String {
        let captures = path_match.captures(path);
        let mut pieces = self.template.split('$');
        let mut target = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (digit, rest) = piece.split_at_checked(1).unwrap_or_default();
            let group = digit.parse().ok().and_then(|number| captures.as_ref()?.get(number));
            target.extend(path::encode(
                group.map_or(&[], |group| group.as_bytes()),
                target.contains('?'),
            ));
            target += rest;
        }
        if target.starts_with('/') { target } else { format!("/{target}") }
    }
}

impl Filter for Rewrite {
    fn describe(&self) -> Option<String> {
        Some(format!("rewrites the path to {}", self.template))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let mut target = self.fill(exchange.path_match, exchange.path());
        // A captured group may form a dot segment in the new path.
        let new_path = Path::read(target.split('?').next().unwrap_or_default());
        if new_path.map_or(true, |path| path.resolved.is_some()) {
            let cause = "the path would leave the one that it is rewritten to";
            return Step::Respond(LocalReply::new(StatusCode::BAD_REQUEST, cause));
        }
        if self.keeps_query {
            target = path::with_query(target, &exchange.request.head.uri);
        }
        exchange.rewritten_target = Some(target);
        Step::Continue
    }
}
