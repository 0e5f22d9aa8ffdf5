//! The statements of nginx's rewrite module, and what each does to a request.

use std::sync::Arc;

use http::{Method, StatusCode};
use towline_waf::Pcre;

use super::escape;
use super::state::{Answer, ScriptState};
use super::template::Template;
use crate::filter::address_rules::AddressRules;
use crate::table::Rule;

/// One step of a script.
#[derive(Clone)]
pub enum Statement {
    /// Gives the variable with this name a value.
    Set(Arc<str>, Template),
    /// Runs statements if a condition holds.
    If {
        /// The condition.
        condition: Condition,
        /// The statements.
        body: Box<[Statement]>,
        /// The rule that then serves the request. With `None`, the location's own rule does.
        rule: Option<Arc<Rule>>,
    },
    /// Changes the target, or redirects.
    Rewrite(RewriteRule),
    /// Answers with a status, and with a text or the URL of a redirect.
    Return(StatusCode, Option<Template>),
    /// Ends the statements, and keeps the location.
    Break,
    /// Answers 403 to any other method, from a client that the rules refuse.
    LimitExcept(Vec<Method>, AddressRules),
}

/// A test of one value.
#[derive(Clone)]
pub struct Condition {
    /// The value that is tested.
    pub subject: Template,
    /// The test.
    pub test: Test,
    /// Whether the condition holds if the test fails.
    pub is_negated: bool,
    /// The condition as an explanation shows it.
    pub shown: Arc<str>,
}

/// What a [`Condition`] asks of its value.
#[derive(Clone)]
pub enum Test {
    /// The value is neither empty nor `0`.
    IsSet,
    /// The value equals this one.
    Equals(Template),
    /// The value matches this pattern.
    Matches(Arc<Pcre>),
}

/// What follows a rewrite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// The next statement runs, and after the last one the location is chosen again.
    Continue,
    /// The location is chosen again at once.
    Last,
    /// The statements end, and the location stays.
    Break,
    /// The client is redirected with this status.
    Redirect(StatusCode),
}

/// Replaces a path that matches a pattern.
#[derive(Clone)]
pub struct RewriteRule {
    /// The pattern.
    pub pattern: Arc<Pcre>,
    /// The new path or URL, without its query.
    pub path: Template,
    /// The new query, if there is one.
    pub query: Option<Template>,
    /// Whether the request's present query is added.
    pub keeps_query: bool,
    /// What follows if the pattern matches.
    pub flow: Flow,
}

/// How a list of statements has ended.
#[derive(Default)]
pub(crate) struct Outcome<'a> {
    /// Whether the location must be chosen again.
    pub(super) is_relocated: bool,
    /// The rule of the last `if` whose condition has held, if that has a rule.
    pub(super) rule: Option<&'a Arc<Rule>>,
    has_stopped: bool,
}

fn matches(state: &mut ScriptState, pattern: &Pcre, text: &[u8]) -> bool {
    state.groups.clear();
    state.matches(pattern, text)
}

impl Condition {
    fn holds(&self, state: &mut ScriptState) -> bool {
        let value = self.subject.fill(state);
        self.is_negated
            != match &self.test {
                Test::IsSet => !matches!(&*value, b"" | b"0"),
                Test::Equals(other) => value == other.fill(state),
                Test::Matches(pattern) => matches(state, pattern, &value),
            }
    }
}

impl RewriteRule {
    fn apply(&self, state: &mut ScriptState, outcome: &mut Outcome<'_>) {
        if !matches(state, &self.pattern, &state.uri.clone()) {
            return;
        }
        // nginx encodes groups only if the client's path had something to decode.
        let sent_path = state.request_uri.split('?').next().unwrap_or_default();
        let escapes = sent_path.contains(['%', '+']);
        let new = self.query.as_ref().map(|query| query.fill_with(state, escapes));
        let kept = Some(state.args.clone()).filter(|args| self.keeps_query && !args.is_empty());
        let has_query = new.is_some() || kept.is_some();
        let query = Vec::from_iter(new.into_iter().chain(kept)).join(&b'&');
        if let Flow::Redirect(status) = self.flow {
            let mut url = escape::decode_redirect(&self.path.fill_with(state, escapes));
            url.extend(has_query.then_some(b'?').into_iter().chain(query));
            return state.answer_with(Answer::Redirect(status, url));
        }
        let path = self.path.fill(state);
        if path.is_empty() {
            return state.fail("a snippet has rewritten the path to nothing");
        }
        state.set_uri(path);
        state.args = query;
        state.note(|state| format!("rewrite to {}", state.with_args(escape::path(&state.uri))));
        outcome.is_relocated = self.flow != Flow::Break;
        outcome.has_stopped = self.flow != Flow::Continue;
    }
}

fn returned(status: StatusCode, text: Vec<u8>) -> Answer {
    match status.as_u16() {
        301 | 302 | 303 | 307 | 308 if !text.is_empty() => Answer::Redirect(status, text),
        300.. if text.is_empty() => Answer::Page(status, "a snippet answers it"),
        _ => Answer::Text(status, text),
    }
}

impl Statement {
    /// Runs statements until one ends them, or until the request has an answer.
    pub(crate) fn run_all<'a>(all: &'a [Self], state: &mut ScriptState) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        Self::run_into(all, state, &mut outcome);
        outcome
    }

    fn run_into<'a>(all: &'a [Self], state: &mut ScriptState, outcome: &mut Outcome<'a>) {
        for statement in all {
            if outcome.has_stopped || state.answer.is_some() {
                return;
            }
            statement.run(state, outcome);
        }
    }

    fn run<'a>(&'a self, state: &mut ScriptState, outcome: &mut Outcome<'a>) {
        match self {
            Self::Set(name, value) => {
                let value = value.fill(state);
                state.set(name, value);
            }
            Self::If { condition, body, rule } => {
                if condition.holds(state) {
                    state.note(|_| format!("if ({}) holds", condition.shown));
                    outcome.rule = rule.as_ref();
                    Self::run_into(body, state, outcome);
                }
            }
            Self::Rewrite(rewrite) => rewrite.apply(state, outcome),
            Self::Return(status, text) => {
                let text = text.as_ref().map(|text| text.fill(state)).unwrap_or_default();
                state.answer_with(returned(*status, text));
            }
            Self::Break => {
                outcome.is_relocated = false;
                outcome.has_stopped = true;
            }
            Self::LimitExcept(methods, rules) => {
                if !methods.contains(&state.method) && rules.verdict(state.client) == Some(false) {
                    state.answer_with(Answer::Page(
                        StatusCode::FORBIDDEN,
                        "this method is not allowed",
                    ));
                }
            }
        }
    }
}
