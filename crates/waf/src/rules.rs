//! Compiles statements into rules, which any number of firewalls can then share.

use std::collections::HashMap;
use std::sync::Arc;

use crate::prefilter::{Builder, Prefilter};
use crate::problem::{MAX_PROBLEMS, Place, Problem, Problems};
use crate::rule::{Link, Phase, Rule, RuleId};
use crate::source::Sources;
use crate::syntax::{Action, Directive, Disruption, Edit, Selector, Setting};

const MAX_RULES: usize = 20_000;
const MAX_EDITS: usize = 5000;
const MAX_LINKS: usize = 50;

/// Whose rules they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The set that many firewalls share. It gets the prefilter.
    Installed,
    /// Those that one firewall adds.
    Custom,
}

impl Scope {
    fn most_bytes(self) -> usize {
        if self == Self::Installed { 256 << 20 } else { 32 << 20 }
    }
}

pub(crate) enum Item {
    Rule(Arc<Rule>),
    Marker(String),
}

#[derive(Default)]
pub struct Rules {
    pub(crate) items: Vec<Item>,
    /// Each `SecDefaultAction`, as a rule without a test.
    pub(crate) defaults: Vec<Rule>,
    pub(crate) edits: Vec<(Place, Selector, Edit)>,
    pub(crate) settings: Vec<Setting>,
    pub(crate) prefilter: Option<Arc<Prefilter>>,
    pub(crate) notes: Vec<Problem>,
}

fn defaults(place: &Place, actions: Vec<Action>) -> Result<Rule, String> {
    let mut rule = Rule::new(place.clone());
    rule.links.push(Link::default());
    for action in actions {
        match action {
            Action::Disrupt(Disruption::Block) => {
                return Err("block means the default, and cannot be it".to_owned());
            }
            Action::Phase(_) | Action::Disrupt(_) | Action::Status(_) | Action::Log(_) => {
                rule.take(0, action)?
            }
            Action::Transform(_) | Action::Tag(_) | Action::Remark => rule.take(0, action)?,
            _ => {
                return Err(
                    "a default is a phase, an action such as deny, a status, log, tag or t"
                        .to_owned(),
                );
            }
        }
    }
    Ok(rule)
}

/// Two sets of one firewall may share an id, since their authors do not know of each other.
fn repeated_ids(rules: &Rules) -> Vec<Problem> {
    let mut known = HashMap::new();
    let repeated = rules.rules().filter_map(|rule| {
        let first = *known.entry(rule.id).or_insert(rule);
        let text = || format!("the id {} is taken by the rule at {}", rule.id, first.place);
        (!Arc::ptr_eq(first, rule)).then(|| rule.place.problem(text()))
    });
    repeated.collect()
}

#[derive(Default)]
struct Compiler {
    rules: Rules,
    prefilter: Option<Builder>,
    /// A rule whose last link says `chain`.
    open: Option<Rule>,
}

impl Compiler {
    fn link(&mut self, place: &Place, link: Link, actions: Vec<Action>) -> Result<(), String> {
        let mut rule = self.open.take().unwrap_or_else(|| Rule::new(place.clone()));
        let (index, is_open) =
            (rule.links.len(), actions.iter().any(|action| matches!(action, Action::Chain)));
        if link.test.is_some() && link.targets.wanted.is_empty() {
            return Err("the rule excludes variables, but looks at none".to_owned());
        } else if index == MAX_LINKS {
            return Err(format!("the chain has over {MAX_LINKS} rules"));
        }
        rule.links.push(link);
        actions.into_iter().try_for_each(|action| rule.take(index, action))?;
        if rule.id == RuleId(0) {
            return Err(
                "the rule has no id; add one that no other has, such as id:10001".to_owned()
            );
        }
        if let Some(test) = &mut rule.links[index].test {
            let clauses = std::mem::take(&mut test.clauses);
            // A response is one long text, which a rule's own search reads as fast.
            let prefilter = self
                .prefilter
                .as_mut()
                .filter(|_| rule.phase <= Phase::RequestBody && !test.is_negated);
            test.id = prefilter.and_then(|prefilter| prefilter.add(&clauses));
        }
        match is_open {
            true => self.open = Some(rule),
            false => self.rules.items.push(Item::Rule(Arc::new(rule))),
        }
        Ok(())
    }

    fn take(&mut self, place: &Place, directive: Directive) -> Result<(), String> {
        match directive {
            Directive::Link(targets, test, actions) => {
                return self.link(place, Link { targets, test, ..Link::default() }, actions);
            }
            _ if let Some(rule) = self.open.take() => {
                return Err(format!("rule {} says chain, so a SecRule must stand here", rule.id));
            }
            Directive::Marker(name) => self.rules.items.push(Item::Marker(name)),
            Directive::Defaults(actions) => self.rules.defaults.push(defaults(place, actions)?),
            Directive::Edit(_, Edit::Actions(actions))
                if actions
                    .iter()
                    .any(|action| matches!(action, Action::Id(_) | Action::Phase(_))) =>
            {
                return Err("a rule's id and phase cannot be changed".to_owned());
            }
            Directive::Edit(selector, edit) => {
                self.rules.edits.push((place.clone(), selector, edit))
            }
            Directive::Set(setting) => {
                self.rules.notes.extend(setting.note.iter().map(|note| place.problem(note)));
                self.rules.settings.push(setting);
            }
        }
        Ok(())
    }

    fn excess(&self, bytes: usize, scope: Scope) -> Option<String> {
        let rules = &self.rules;
        if bytes > scope.most_bytes() {
            Some(format!(
                "the patterns up to here compile to over {} MiB",
                scope.most_bytes() >> 20
            ))
        } else if rules.items.len() > MAX_RULES {
            Some(format!("there are over {MAX_RULES} rules"))
        } else {
            (rules.edits.len() > MAX_EDITS)
                .then(|| format!("there are over {MAX_EDITS} removals and updates"))
        }
    }
}

impl Rules {
    pub fn compile(sources: &Sources, scope: Scope) -> Result<Self, Problems> {
        let prefilter = (scope == Scope::Installed).then(Builder::default);
        let mut compiler = Compiler { prefilter, ..Compiler::default() };
        let (mut problems, mut bytes) = (sources.problems.clone(), 0);
        // What follows a broken statement may be the rest of its chain, and is then only parsed.
        let mut is_lost = !problems.is_empty();
        for entry in &sources.entries {
            let place = &entry.statement.place;
            if let Some(rule) =
                compiler.open.take_if(|rule| rule.place.file != place.file && !is_lost)
            {
                problems.push(rule.place.problem("the rule says chain, but its file ends"));
            }
            let taken = entry.statement.parse(&entry.data.join("\n")).and_then(|directive| {
                bytes += directive.bytes();
                if is_lost { Ok(()) } else { compiler.take(place, directive) }
            });
            is_lost |= taken.is_err();
            let excess = compiler.excess(bytes, scope);
            problems.extend(
                taken.err().into_iter().chain(excess.clone()).map(|cause| place.problem(cause)),
            );
            if excess.is_some() || problems.len() >= MAX_PROBLEMS {
                is_lost = true;
                break;
            }
        }
        let open = compiler.open.filter(|_| !is_lost);
        problems
            .extend(open.map(|rule| rule.place.problem("the rule says chain, but its file ends")));
        // Those of reading came first. The files keep their order.
        let files = Vec::from_iter(problems.iter().map(|problem| problem.place.file.clone()));
        problems.sort_by_key(|Problem { place, .. }| {
            (files.iter().position(|file| *file == place.file), place.line)
        });
        Problems::unless_empty(problems)?;
        Problems::unless_empty(repeated_ids(&compiler.rules))?;
        let whole = Place { file: "the rules".into(), line: 0 };
        let prefilter = compiler.prefilter.map(Builder::build).transpose();
        let prefilter = prefilter.map_err(|cause| Problems(vec![whole.problem(cause)]))?;
        Ok(Self { prefilter: prefilter.map(Arc::new), ..compiler.rules })
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Rule(rule) = item { Some(rule) } else { None })
    }
}
