//! Runs a host's scripts until a request has its rule. It does no I/O.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};
use percent_encoding::percent_decode;

use super::locate::{self, Found, LocationMatch, Rival};
use super::state::{Answer, ScriptState};
use super::statement::Statement;
use super::{ErrorPage, ErrorSource, ErrorStatus, ServerScript, escape};
use crate::matcher::PathMatch;
use crate::path::Path;
use crate::table::{HostRules, RouteTable, Rule, RuleKind};

/// How often a request may be led to another location, as in nginx.
const MAX_RELOCATIONS: usize = 10;

/// The rule that serves a request.
pub(crate) struct Resolved {
    pub(crate) rule: Arc<Rule>,
    /// The rule whose backends get the request. A block with no backend of its own uses its location's.
    pub(crate) backends_of: Arc<Rule>,
}

impl Resolved {
    fn of(rule: &Arc<Rule>) -> Self {
        Self { rule: rule.clone(), backends_of: rule.clone() }
    }

    fn enter(self, rule: &Arc<Rule>) -> Self {
        match rule.kind == RuleKind::Regular && rule.backends.weighted.is_empty() {
            true => Self { rule: rule.clone(), ..self },
            false => Self::of(rule),
        }
    }
}

pub(crate) struct Resolver<'a> {
    pub(crate) table: &'a RouteTable,
    pub(crate) head: &'a Parts,
    /// The rule that the client's own path has matched.
    pub(crate) first: &'a Arc<Rule>,
}

fn bad(cause: &'static str) -> Answer {
    Answer::Page(StatusCode::BAD_REQUEST, cause)
}

impl<'a> Resolver<'a> {
    fn server(&self) -> Option<&'a ServerScript> {
        self.first.script.as_ref()?.server.as_deref()
    }

    /// Returns the rule for a request that has been answered outside any location.
    fn unlocated(&self) -> Resolved {
        Resolved::of(self.server().map_or(self.first, |server| &server.rule))
    }

    fn own_rule(&self, routed_path: &[u8], host: &str) -> Option<(&'a HostRules, &'a Arc<Rule>)> {
        let (host, rule) = self.table.find(host, routed_path, self.head)?;
        (rule.route.id.namespace == self.first.route.id.namespace).then_some((&host.rules, rule))
    }

    fn find(&self, routed_path: &[u8], state: &mut ScriptState) -> Option<Found<'a>> {
        let rule = self.own_rule(routed_path, &state.host).map(|(_, rule)| rule);
        let rival = rule.map(|rule| Rival { rule, routed_path });
        let locations = self.server().map_or(&[][..], |server| &server.locations);
        let path = Vec::from_iter(percent_decode(routed_path));
        locate::find(locations, rival.as_ref(), &path, state)
    }

    /// Refuses a path that a backend could read as that of a location with other guards.
    fn check_readings(&self, own: &Found<'_>, state: &mut ScriptState) -> Result<(), Answer> {
        let rewritten = state.is_internal.then(|| escape::path(&state.uri));
        let path = Path::read(rewritten.as_deref().unwrap_or(self.head.uri.path()))
            .map_err(|error| bad(error.as_str()))?;
        if path.resolved.is_some() {
            return Err(bad("the path would leave the one that it is rewritten to"));
        }
        let groups = std::mem::take(&mut state.groups);
        let is_ambiguous = path.other_readings.iter().any(|reading| {
            let other = self.find(reading, state);
            other.is_some_and(|other| other.rule.is_protected_from(Some(&own.rule.route)))
        });
        state.groups = groups;
        match is_ambiguous {
            true => Err(bad("the path can be read as that of a route with other access rules")),
            false => Ok(()),
        }
    }

    /// Chooses the location of the present path.
    fn locate(&self, state: &mut ScriptState) -> Result<Resolved, Answer> {
        let path = state.routed_path();
        let own = self.own_rule(&path, &state.host);
        let found = self.find(&path, state);
        let locations = self.server().map_or(&[][..], |server| &server.locations);
        let is_exact = |location: &locate::Location| matches!(&location.matches, LocationMatch::Exact(text) if **text == *state.uri);
        let has_exact = locations.iter().any(is_exact)
            || own.is_some_and(|(_, rule)| match &rule.matches.path {
                PathMatch::Exact(text) | PathMatch::Prefix(text) => **text == *path,
                _ => false,
            });
        let is_folder =
            own.is_some_and(|(host, _)| host.slash_redirects.iter().any(|it| **it == *path));
        if !has_exact && (is_folder || locate::folder(locations, &state.uri).is_some()) {
            let url = state.with_args(escape::path(&state.uri) + "/");
            state.answer_with(Answer::Redirect(StatusCode::MOVED_PERMANENTLY, url.into()));
            // The redirect has the headers of the location that it leads to.
            let folder = [&path[..], b"/"].concat();
            let own =
                self.own_rule(&folder, &state.host).map(|(_, rule)| rule).filter(|_| is_folder);
            let rule = locate::folder(locations, &state.uri).map(|location| &location.rule).or(own);
            return Ok(rule.map_or_else(|| self.unlocated(), Resolved::of));
        }
        let is_hidden = |found: &Found<'_>| {
            !state.is_internal && found.rule.script.as_ref().is_some_and(|it| it.is_internal)
        };
        let found = found.filter(|found| !is_hidden(found));
        let found =
            found.ok_or(Answer::Page(StatusCode::NOT_FOUND, "no location has this path"))?;
        self.check_readings(&found, state)?;
        if let Some(shown) = found.shown {
            state.note(|_| format!("location {shown}"));
        }
        let outer = own.map(|(_, rule)| rule).filter(|_| found.is_in_rival);
        Ok(Resolved::of(outer.unwrap_or(found.rule)).enter(found.rule))
    }

    /// Runs the statements of `located`, and of each location that they lead to.
    fn follow(&self, mut located: Option<Resolved>, state: &mut ScriptState) -> Resolved {
        let mut relocations = 0;
        loop {
            let resolved = match located.take().map_or_else(|| self.locate(state), Ok) {
                Ok(resolved) => resolved,
                Err(answer) => {
                    state.answer_with(answer);
                    return self.unlocated();
                }
            };
            state.is_uri_changed = false;
            let rule = resolved.rule.clone();
            let statements = rule.script.as_ref().map_or(&[][..], |script| &script.statements);
            let outcome = Statement::run_all(statements, state);
            relocations += 1;
            if outcome.is_relocated && relocations > MAX_RELOCATIONS {
                state.fail("a snippet has rewritten the path more than 10 times, so it loops");
            }
            if state.answer.is_some() || !outcome.is_relocated {
                return outcome.rule.into_iter().fold(resolved, Resolved::enter);
            }
        }
    }

    pub(crate) fn resolve(&self, state: &mut ScriptState) -> Resolved {
        if let Some(server) = self.server() {
            Statement::run_all(&server.statements, state);
        }
        let host = self.own_rule(b"/", &state.host).filter(|_| state.uri == b"/");
        if let Some(root) = host.and_then(|(host, _)| host.root_redirect.as_ref()) {
            state.answer_with(Answer::Redirect(StatusCode::FOUND, root.0.as_bytes().to_vec()));
        }
        if state.answer.is_some() { self.unlocated() } else { self.follow(None, state) }
    }

    /// Leads a request that has failed at the rule `failed` to an error page.
    pub(crate) fn resolve_error(
        &self,
        page: &ErrorPage,
        failed: Resolved,
        state: &mut ScriptState,
    ) -> Resolved {
        state.answer = None;
        state.is_internal = true;
        let target = match &page.source {
            ErrorSource::Rule(rule) => return self.follow(Some(Resolved::of(rule)), state),
            ErrorSource::Target(target) => target.fill(state),
        };
        match &target[..] {
            [b'/', ..] => {
                let mut parts = target.splitn(2, |byte| *byte == b'?');
                state.set_uri(parts.next().unwrap_or_default().to_vec());
                state.args = parts.next().unwrap_or_default().to_vec();
                if state.method != Method::HEAD {
                    state.method = Method::GET;
                }
                self.resolve(state)
            }
            [b'@', ..] => {
                let has_name = |one: &&locate::Location| matches!(&one.matches, LocationMatch::Named(name) if name.as_bytes() == target);
                let Some(named) = self.server().and_then(|it| it.locations.iter().find(has_name))
                else {
                    state.fail("an error page names a location that does not exist");
                    return self.unlocated();
                };
                state.note(|_| format!("location {}", named.shown));
                self.follow(Some(failed.enter(&named.rule)), state)
            }
            _ => {
                let status = match page.status {
                    ErrorStatus::Fixed(status) if status.is_redirection() => status,
                    _ => StatusCode::FOUND,
                };
                state.answer_with(Answer::Redirect(status, target));
                failed
            }
        }
    }
}
