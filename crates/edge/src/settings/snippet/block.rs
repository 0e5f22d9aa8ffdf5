//! One block of a snippet, and which directives may stand in which block.

use std::sync::Arc;

use towline_proxy::Protocol;
use towline_proxy::script::{Condition, LocationMatch, Statement, Template};

use super::SnippetPlace;
use super::directives::Directives;

/// A statement, or an `if` whose block may have more than statements.
#[derive(Clone)]
pub(crate) enum Step {
    Plain(Statement),
    If(Condition, Box<Block>),
}

/// A backend that a snippet names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Pass {
    /// The host and port of `proxy_pass`, or the value of `$proxy_upstream_name`.
    pub(crate) name: String,
    /// The protocol of `proxy_pass`. It is `None` for `$proxy_upstream_name`.
    pub(crate) protocol: Option<Protocol>,
    pub(crate) line: usize,
}

#[derive(Clone)]
pub(crate) struct LocationBlock {
    pub(crate) matches: LocationMatch,
    pub(crate) shown: Arc<str>,
    pub(crate) block: Block,
}

#[derive(Clone, Default)]
pub(crate) struct Block {
    pub(crate) steps: Vec<Step>,
    pub(crate) locations: Vec<LocationBlock>,
    pub(crate) directives: Directives,
    pub(crate) is_internal: bool,
    /// Whether the block has a `proxy_pass`.
    pub(crate) proxies: bool,
    /// The backend, unless that is the Ingress's own.
    pub(crate) pass: Option<Pass>,
    /// What follows the host in `proxy_pass`.
    pub(crate) pass_target: Option<Template>,
}

impl Block {
    /// Returns whether the block may refuse a request, or lead it elsewhere.
    pub(crate) fn may_guard(&self) -> bool {
        let decides = |step: &Step| match step {
            Step::Plain(statement) => !matches!(statement, Statement::Set(..)),
            Step::If(_, block) => block.may_guard(),
        };
        self.is_internal
            || self.pass.is_some()
            || self.directives.addresses.is_some()
            || !self.locations.is_empty()
            || self.steps.iter().any(decides)
    }

    /// Returns whether the block, or one inside it, turns some requests away.
    pub(crate) fn may_refuse(&self) -> bool {
        let refuses = |step: &Step| match step {
            Step::Plain(Statement::Return(status, _)) => status.as_u16() >= 400,
            Step::Plain(statement) => matches!(statement, Statement::LimitExcept(..)),
            Step::If(_, block) => block.may_refuse(),
        };
        self.is_internal
            || self.directives.addresses.is_some()
            || self.steps.iter().any(refuses)
            || self.locations.iter().any(|inner| inner.block.may_refuse())
    }

    /// Returns the statements, for a block whose `if`s have nothing else.
    pub(crate) fn statements(&self) -> Vec<Statement> {
        let statement = |step: &Step| match step {
            Step::Plain(statement) => statement.clone(),
            Step::If(condition, block) => Statement::If {
                condition: condition.clone(),
                body: block.statements().into(),
                rule: None,
            },
        };
        self.steps.iter().map(statement).collect()
    }
}

/// The kind of block that a directive stands in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Server,
    /// The location that ingress-nginx makes for a path, which has its own `proxy_pass`.
    Path,
    Location,
    IfInLocation,
    /// An `if` of the server or of the auth snippet, which may have only statements.
    BareIf,
    Auth,
}

impl From<SnippetPlace> for Context {
    fn from(place: SnippetPlace) -> Self {
        match place {
            SnippetPlace::Server => Self::Server,
            SnippetPlace::Location => Self::Path,
            SnippetPlace::Auth => Self::Auth,
        }
    }
}

impl Context {
    /// Returns where a directive stands, as an error says it, if it may not stand there.
    pub(super) fn refusal(self, name: &str) -> Option<&'static str> {
        let is_statement = ["set", "return", "rewrite", "break"].contains(&name);
        let is_pass = ["proxy_pass", "grpc_pass"].contains(&name);
        match self {
            Self::Server if is_pass || ["internal", "limit_except"].contains(&name) => {
                Some("outside a location")
            }
            Self::Path if is_pass => Some("here, since the Ingress's path has its own backend"),
            Self::BareIf if !is_statement => Some("in this if"),
            Self::IfInLocation
                if ["if", "location", "limit_except", "internal"].contains(&name) =>
            {
                Some("in an if")
            }
            Self::Auth if !["if", "set", "return", "proxy_set_header"].contains(&name) => {
                Some("in an auth snippet")
            }
            _ => None,
        }
    }
}
