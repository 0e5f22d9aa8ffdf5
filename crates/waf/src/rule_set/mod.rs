//! Compiles statements into rules, which any number of firewalls can then share.

mod error;

use std::collections::HashMap;
use std::sync::Arc;

use self::error::CompileError;
use crate::diagnostic::{Diagnostic, Diagnostics, Location, MAX_DIAGNOSTICS};
use crate::phase::Phase;
use crate::prefilter::{Prefilter, PrefilterBuilder};
use crate::rule::{ChainLink, Rule};
use crate::rule_id::RuleId;
use crate::source::RuleSources;
use crate::syntax::{Action, Directive, DisruptiveAction, RuleSelector, RuleUpdate, Setting};

const MAX_RULES: usize = 20_000;
const MAX_UPDATES: usize = 5000;
const MAX_LINKS: usize = 50;

/// How a rule set is used, which decides its memory limit and whether it gets a prefilter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleSetScope {
    /// The set that many firewalls share. It gets the prefilter.
    Installed,
    /// A set that one firewall adds to the installed rules.
    Custom,
}

impl RuleSetScope {
    fn max_bytes(self) -> usize {
        if self == Self::Installed { 256 << 20 } else { 32 << 20 }
    }
}

pub(crate) enum RuleSetItem {
    Rule(Arc<Rule>),
    Marker(String),
}

/// Compiled rules, updates and settings, which any number of firewalls can share.
#[derive(Default)]
pub struct RuleSet {
    pub(crate) items: Vec<RuleSetItem>,
    /// Each `SecDefaultAction`, as a rule without an operator.
    pub(crate) defaults: Vec<Rule>,
    pub(crate) updates: Vec<(Location, RuleSelector, RuleUpdate)>,
    pub(crate) settings: Vec<Setting>,
    pub(crate) prefilter: Option<Arc<Prefilter>>,
    pub(crate) notes: Vec<Diagnostic>,
}

fn defaults(location: &Location, actions: Vec<Action>) -> Result<Rule, CompileError> {
    let mut rule = Rule::new(location.clone());
    rule.chain.push(ChainLink::default());
    for action in actions {
        match action {
            Action::Disruptive(DisruptiveAction::Block) => {
                return Err(CompileError::BlockAsDefault);
            }
            Action::Phase(_) | Action::Disruptive(_) | Action::Status(_) | Action::Log(_) => {
                rule.add_action(0, action)?
            }
            Action::Transformation(_) | Action::Tag(_) | Action::Metadata => {
                rule.add_action(0, action)?
            }
            _ => {
                return Err(CompileError::InvalidDefaultAction);
            }
        }
    }
    Ok(rule)
}

/// Reports the ids that occur twice in one set. Two sets of one firewall may share an id, because their
/// authors do not know of each other.
fn repeated_ids(rules: &RuleSet) -> Vec<Diagnostic> {
    let mut known = HashMap::new();
    let repeated = rules.rules().filter_map(|rule| {
        let first = *known.entry(rule.id).or_insert(rule);
        let cause = || CompileError::DuplicateId { id: rule.id, first: first.location.clone() };
        (!Arc::ptr_eq(first, rule)).then(|| rule.location.diagnostic(cause()))
    });
    repeated.collect()
}

#[derive(Default)]
struct Compiler {
    rules: RuleSet,
    prefilter: Option<PrefilterBuilder>,
    /// A rule whose last link says `chain`.
    open_chain: Option<Rule>,
}

impl Compiler {
    fn add_link(
        &mut self,
        location: &Location,
        link: ChainLink,
        actions: Vec<Action>,
    ) -> Result<(), CompileError> {
        let mut rule = self.open_chain.take().unwrap_or_else(|| Rule::new(location.clone()));
        let index = rule.chain.len();
        let is_chained = actions.iter().any(|action| matches!(action, Action::Chain));
        if link.call.is_some() && link.targets.included.is_empty() {
            return Err(CompileError::OnlyExclusions);
        } else if index == MAX_LINKS {
            return Err(CompileError::LongChain { max: MAX_LINKS });
        }
        rule.chain.push(link);
        actions.into_iter().try_for_each(|action| rule.add_action(index, action))?;
        if rule.id == RuleId(0) {
            return Err(CompileError::MissingId);
        }
        if let Some(call) = &mut rule.chain[index].call {
            let clauses = std::mem::take(&mut call.clauses);
            // Rules for responses skip the prefilter. A response is one long text, which the rule's own
            // search reads just as fast.
            let prefilter = self
                .prefilter
                .as_mut()
                .filter(|_| rule.phase <= Phase::RequestBody && !call.is_negated);
            call.id = prefilter.and_then(|prefilter| prefilter.add(&clauses));
        }
        match is_chained {
            true => self.open_chain = Some(rule),
            false => self.rules.items.push(RuleSetItem::Rule(Arc::new(rule))),
        }
        Ok(())
    }

    fn add_directive(
        &mut self,
        location: &Location,
        directive: Directive,
    ) -> Result<(), CompileError> {
        match directive {
            Directive::ChainLink(targets, call, actions) => {
                return self.add_link(
                    location,
                    ChainLink { targets, call, ..ChainLink::default() },
                    actions,
                );
            }
            _ if let Some(rule) = self.open_chain.take() => {
                return Err(CompileError::BrokenChain { id: rule.id });
            }
            Directive::Marker(name) => self.rules.items.push(RuleSetItem::Marker(name)),
            Directive::Defaults(actions) => self.rules.defaults.push(defaults(location, actions)?),
            Directive::RuleUpdate(_, RuleUpdate::Actions(actions))
                if actions
                    .iter()
                    .any(|action| matches!(action, Action::Id(_) | Action::Phase(_))) =>
            {
                return Err(CompileError::UpdatesIdOrPhase);
            }
            Directive::RuleUpdate(selector, update) => {
                self.rules.updates.push((location.clone(), selector, update))
            }
            Directive::Set(setting) => {
                self.rules.notes.extend(setting.note.iter().map(|note| location.diagnostic(note)));
                self.rules.settings.push(setting);
            }
        }
        Ok(())
    }

    fn exceeded_limit(&self, bytes: usize, scope: RuleSetScope) -> Option<CompileError> {
        let rules = &self.rules;
        if bytes > scope.max_bytes() {
            Some(CompileError::LargePatterns { max_mib: scope.max_bytes() >> 20 })
        } else if rules.items.len() > MAX_RULES {
            Some(CompileError::TooManyRules { max: MAX_RULES })
        } else {
            (rules.updates.len() > MAX_UPDATES)
                .then_some(CompileError::TooManyUpdates { max: MAX_UPDATES })
        }
    }
}

impl RuleSet {
    /// Compiles the sources. The error lists the first problems in reading or compiling them, by file and
    /// line.
    pub fn compile(sources: &RuleSources, scope: RuleSetScope) -> Result<Self, Diagnostics> {
        let prefilter = (scope == RuleSetScope::Installed).then(PrefilterBuilder::default);
        let mut compiler = Compiler { prefilter, ..Compiler::default() };
        let mut diagnostics = sources.diagnostics.clone();
        let mut bytes = 0;
        // After an error, later statements are only parsed, because they may be the rest of a broken
        // chain.
        let mut has_failed = !diagnostics.is_empty();
        for entry in &sources.entries {
            let location = &entry.statement.location;
            if let Some(rule) = compiler
                .open_chain
                .take_if(|rule| rule.location.file != location.file && !has_failed)
            {
                diagnostics.push(rule.location.diagnostic(CompileError::ChainAtEndOfFile));
            }
            let taken = entry
                .statement
                .parse(&entry.data.join("\n"))
                .map_err(CompileError::from)
                .and_then(|directive| {
                    bytes += directive.bytes();
                    if has_failed { Ok(()) } else { compiler.add_directive(location, directive) }
                });
            has_failed |= taken.is_err();
            let exceeded_limit = compiler.exceeded_limit(bytes, scope);
            let is_over_limit = exceeded_limit.is_some();
            diagnostics.extend(
                taken
                    .err()
                    .into_iter()
                    .chain(exceeded_limit)
                    .map(|cause| location.diagnostic(cause)),
            );
            if is_over_limit || diagnostics.len() >= MAX_DIAGNOSTICS {
                has_failed = true;
                break;
            }
        }
        let open_chain = compiler.open_chain.filter(|_| !has_failed);
        diagnostics.extend(
            open_chain.map(|rule| rule.location.diagnostic(CompileError::ChainAtEndOfFile)),
        );
        // The errors from reading the files came first, so sort by line. The files keep their order.
        let files =
            Vec::from_iter(diagnostics.iter().map(|diagnostic| diagnostic.location.file.clone()));
        diagnostics.sort_by_key(|Diagnostic { location, .. }| {
            (files.iter().position(|file| *file == location.file), location.line)
        });
        Diagnostics::unless_empty(diagnostics)?;
        Diagnostics::unless_empty(repeated_ids(&compiler.rules))?;
        let whole = Location { file: "the rules".into(), line: 0 };
        let prefilter = compiler.prefilter.map(PrefilterBuilder::build).transpose();
        let prefilter = prefilter.map_err(|cause| Diagnostics(vec![whole.diagnostic(cause)]))?;
        Ok(Self { prefilter: prefilter.map(Arc::new), ..compiler.rules })
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.items
            .iter()
            .filter_map(|item| if let RuleSetItem::Rule(rule) = item { Some(rule) } else { None })
    }
}
