//! One block of a snippet, and which directives may stand in which block.

use std::sync::Arc;

use towline_proxy::Protocol;
use towline_proxy::script::{Condition, LocationMatch, Statement, Template};

use super::arguments::{Read, Reader};
use super::directives::Directives;
use super::error::{Cause, SnippetError};
use super::syntax::Directive;
use super::{SnippetPlace, headers, proxying, statements, tuning};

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
    fn refusal(self, name: &str) -> Option<&'static str> {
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

fn location(reader: &mut Reader, directive: &Directive) -> Read<LocationMatch> {
    let words = directive.words();
    let (modifier, text) = match words[..] {
        [modifier, text] => (modifier, text),
        [text] => {
            let modifier = ["=", "~*", "~"].into_iter().find(|start| text.starts_with(start));
            text.split_at(modifier.map_or(0, str::len))
        }
        _ => ("?", ""),
    };
    Ok(match modifier {
        "" if text.starts_with('@') => LocationMatch::Named(text.into()),
        "" | "^~" => {
            LocationMatch::Prefix { text: text.as_bytes().into(), skips_patterns: modifier == "^~" }
        }
        "=" => LocationMatch::Exact(text.as_bytes().into()),
        "~" | "~*" => LocationMatch::Pattern(reader.pattern(text, modifier == "~*")?),
        _ => return Err(directive.usage("[=|~|~*|^~] PATH { ... }")),
    })
}

impl Block {
    /// Reads a directive that has a block of its own.
    fn read_nested(
        &mut self,
        reader: &mut Reader,
        directive: &Directive,
        inner: &[Directive],
        context: Context,
    ) -> Result<(), SnippetError> {
        let at = |cause: Cause| cause.at(directive.line);
        match &*directive.name {
            "location" => {
                let matches = location(reader, directive).map_err(at)?;
                let block = read(reader, inner, Context::Location)?;
                let has_fixed_target = block.pass_target.as_ref().is_some_and(Template::is_literal);
                if has_fixed_target
                    && matches!(matches, LocationMatch::Pattern(_) | LocationMatch::Named(_))
                {
                    let cause =
                        "proxy_pass can have no fixed path in a location with a pattern or a name";
                    return Err(at(Cause::Syntax(cause)));
                }
                let shown = directive.arguments.join(" ").into();
                self.locations.push(LocationBlock { matches, shown, block });
            }
            "if" => {
                let condition = statements::condition(reader, directive).map_err(at)?;
                let is_bare = matches!(context, Context::Server | Context::Auth);
                let block = read(
                    reader,
                    inner,
                    if is_bare { Context::BareIf } else { Context::IfInLocation },
                )?;
                if block.pass_target.as_ref().is_some_and(Template::is_literal) {
                    return Err(at(Cause::Syntax("proxy_pass can have no fixed path in an if")));
                }
                self.steps.push(Step::If(condition, Box::new(block)));
            }
            // nginx looks at the method before it runs any statement.
            "limit_except" => {
                self.steps.insert(0, Step::Plain(statements::limit_except(directive, inner)?))
            }
            name => return Err(at(tuning::unsupported(name))),
        }
        Ok(())
    }

    fn read_plain(
        &mut self,
        reader: &mut Reader,
        directive: &Directive,
        context: Context,
    ) -> Read<()> {
        if ["location", "if", "limit_except"].contains(&&*directive.name) {
            return Err(directive.usage("with a block in braces"));
        }
        let is_known = proxying::read(self, reader, directive, context)?
            || statements::read(self, reader, directive)?
            || headers::read(&mut self.directives, reader, directive)?;
        if is_known { Ok(()) } else { Err(tuning::unsupported(&directive.name)) }
    }
}

pub(super) fn read(
    reader: &mut Reader,
    all: &[Directive],
    context: Context,
) -> Result<Block, SnippetError> {
    let mut block = Block::default();
    for directive in
        all.iter().filter(|directive| !tuning::has_no_effect(directive, context == Context::Auth))
    {
        let Directive { line, name, .. } = directive;
        reader.line = *line;
        if let Some(place) = context.refusal(name) {
            let name = towline_api::printable(name, 40).to_string();
            return Err(Cause::Misplaced { name, place }.at(*line));
        }
        match &directive.block {
            Some(inner) => block.read_nested(reader, directive, inner, context)?,
            None => {
                block.read_plain(reader, directive, context).map_err(|cause| cause.at(*line))?
            }
        }
    }
    Ok(block)
}
