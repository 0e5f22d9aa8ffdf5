//! Scripts: what nginx's rewrite module and its `location` blocks do, as data.
//!
//! A rule that has a [`Script`] is not served at once. The proxy first runs the host's statements, finds the
//! location, and runs that location's statements. This ends in a rule, whose filters then run as usual.
//! So a script can choose among the rules of its own namespace, and can never leave out a rule's filters.

mod escape;
mod locate;
mod resolve;
mod state;
mod statement;
mod template;
mod variable;

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
pub use towline_waf::{InvalidPattern, Pcre};

pub use self::locate::{Location, LocationMatch};
pub(crate) use self::resolve::{Resolved, Resolver};
pub(crate) use self::state::ScriptState;
pub use self::statement::{Condition, Flow, RewriteRule, Statement, Test};
pub use self::template::{InvalidTemplate, Template};
use crate::table::Rule;

/// What the rules of one namespace on one host share.
pub struct ServerScript {
    /// The statements that run before a location is chosen.
    pub statements: Box<[Statement]>,
    /// The locations that compete with the host's own rules. They come first among patterns.
    pub locations: Box<[Location]>,
    /// The rule whose filters apply to a request that is answered before it has a location.
    pub rule: Arc<Rule>,
}

/// The script of one rule.
#[derive(Default)]
pub struct Script {
    /// The host's script. The rules of locations and of `if` blocks have none.
    pub server: Option<Arc<ServerScript>>,
    /// The statements that run once the rule has been chosen.
    pub statements: Box<[Statement]>,
    /// The locations inside this one.
    pub nested: Box<[Location]>,
    /// Whether the rule ranks as a pattern among locations, whatever its path is.
    pub is_pattern: bool,
    /// The length of the plain text with which the rule's path begins.
    pub literal_bytes: usize,
    /// Whether only a rewrite or an error page may lead here.
    pub is_internal: bool,
    /// How the backend's target differs from the request's.
    pub target: Option<TargetChange>,
    /// What is served in place of responses with some statuses.
    pub error_pages: Arc<[ErrorPage]>,
    /// Whether the error pages also replace the backend's responses.
    pub intercepts_errors: bool,
    /// Whether a redirect to a path names no scheme and no host.
    pub has_relative_redirects: bool,
    /// The media type of a returned text whose path has no known extension. The default is HTML.
    pub default_type: Option<HeaderValue>,
}

/// The part of `proxy_pass` that follows the host.
#[derive(Clone)]
pub enum TargetChange {
    /// The first bytes of the path, which the location has matched, are replaced.
    Prefix {
        /// How many bytes are replaced.
        length: usize,
        /// The text that replaces them, as it is sent.
        replacement: String,
    },
    /// The path and the query are replaced.
    Whole(Template),
}

/// What is served in place of responses with some statuses.
#[derive(Clone)]
pub struct ErrorPage {
    /// The statuses that are replaced.
    pub statuses: Vec<StatusCode>,
    /// The status that the client gets.
    pub status: ErrorStatus,
    /// Where the page comes from.
    pub source: ErrorSource,
}

/// The status of an error page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorStatus {
    /// The page has the status of the response that it replaces.
    Original,
    /// The page has its own status.
    OfPage,
    /// The page has this status.
    Fixed(StatusCode),
}

/// Where an error page comes from.
#[derive(Clone)]
pub enum ErrorSource {
    /// A path of the same host, the `@name` of a location, or a URL to redirect to.
    Target(Template),
    /// This rule.
    Rule(Arc<Rule>),
}
