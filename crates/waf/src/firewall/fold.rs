//! Constant folding: runs the rules once without a request, to find the rules that constants switch off.
//!
//! CRS sets its options in `TX`, and tests them before each group of rules. The known values of `TX` are
//! carried through each phase. Where two paths of execution meet, only the values on which they agree stay
//! known.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::FirewallError;
use super::step::{Constant, PhaseStep};
use crate::budget::Budget;
use crate::diagnostic::Diagnostics;
use crate::macro_string::{MacroString, Segment};
use crate::operator::{Captured, Operator, integer};
use crate::pattern::MatchDetail;
use crate::phase::Phase;
use crate::rule::{ChainLink, Rule};
use crate::rule_id::RuleId;
use crate::syntax::{Assignment, DisruptiveAction, SetVar};
use crate::target::{Key, Target};
use crate::variable::Variable;

/// The rule with which CRS refuses every request if its setup has not run.
const CRS_SETUP_CHECK: RuleId = RuleId(901_001);
/// This limit and the next keep folding quick. Variables beyond them are evaluated for each request.
const MAX_NAMES: usize = 500;
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, PartialEq, Eq)]
enum Value {
    Unset,
    Is(Arc<[u8]>),
    Unknown,
}

#[derive(Clone, Default)]
struct Constants {
    values: BTreeMap<Arc<[u8]>, Value>,
    /// The prefixes of unknown names. Any other name that is not in `values` is unset.
    unknown_prefixes: BTreeSet<Arc<[u8]>>,
}

impl Constants {
    fn get(&self, name: &[u8]) -> Value {
        let other = || {
            if self.unknown_prefixes.iter().any(|start| name.starts_with(start)) {
                Value::Unknown
            } else {
                Value::Unset
            }
        };
        self.values.get(name).cloned().unwrap_or_else(other)
    }

    fn forget(&mut self, start: &[u8]) {
        self.values.retain(|name, _| !name.starts_with(start));
        self.unknown_prefixes.insert(start.into());
    }

    fn bound(&mut self) {
        if self.values.len() + self.unknown_prefixes.len() > MAX_NAMES {
            *self = Self::default();
            self.forget(b"");
        }
    }

    fn merge(&mut self, other: &Self) {
        let names: Vec<_> = self.values.keys().chain(other.values.keys()).cloned().collect();
        for name in names {
            let own = self.get(&name);
            self.values
                .insert(name.clone(), if own == other.get(&name) { own } else { Value::Unknown });
        }
        self.unknown_prefixes.extend(other.unknown_prefixes.iter().cloned());
        self.bound();
    }

    fn of(&self, target: &Target) -> Value {
        let (Variable::Tx, Key::Name(name)) = (target.variable, &target.key) else {
            return Value::Unknown;
        };
        match self.get(name) {
            Value::Unset if target.is_count => Value::Is(Arc::from(*b"0")),
            Value::Is(_) if target.is_count => Value::Is(Arc::from(*b"1")),
            value => value,
        }
    }

    fn expand(&self, template: &MacroString) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for segment in &template.0 {
            match segment {
                Segment::Text(part) => text.extend(part),
                Segment::Value(target) => match self.of(target) {
                    Value::Unset => {}
                    Value::Is(part) => text.extend(&*part),
                    Value::Unknown => return None,
                },
                Segment::Rule(_) => return None,
            }
        }
        (text.len() <= MAX_VALUE_BYTES).then_some(text)
    }

    /// Returns whether the link matches, or `None` if that depends on the request. A link that is known to
    /// match matches exactly once.
    fn evaluate(&self, link: &ChainLink, budget: &mut Budget) -> Option<bool> {
        let Some(call) = &link.call else { return Some(true) };
        let values = link.targets.included.iter().map(|target| self.of(target));
        let values: Vec<_> = values.filter(|value| *value != Value::Unset).collect();
        let value = match values.as_slice() {
            [] => return Some(false),
            [Value::Is(value)] => value,
            _ => return None,
        };
        let is_excluded =
            link.targets.excluded.iter().any(|target| target.variable == Variable::Tx);
        if is_excluded
            || !link.transformations.is_empty()
            || matches!(*call.operator, Operator::Lookup(_))
        {
            return None;
        }
        let argument =
            call.operator.argument().map_or(Some(Vec::new()), |argument| self.expand(argument))?;
        let matches = call.operator.matches(
            value,
            &argument,
            MatchDetail::Nothing,
            &mut Captured::default(),
            budget,
        );
        Some(matches.ok()? != call.is_negated)
    }

    fn change(&mut self, set_var: &SetVar, is_certain: bool) {
        let Some(name) = set_var.name.constant() else { return self.forget(set_var.name.start()) };
        let sum = |amount: &MacroString, sign: i64| {
            let old = match self.get(name) {
                Value::Unset => 0,
                Value::Is(old) => integer(&old),
                Value::Unknown => return None,
            };
            Some(
                old.saturating_add(integer(&self.expand(amount)?).saturating_mul(sign))
                    .to_string()
                    .into_bytes(),
            )
        };
        let to_value =
            |text: Option<Vec<u8>>| text.map_or(Value::Unknown, |text| Value::Is(text.into()));
        let value = match &set_var.change {
            Assignment::Expire(_) => return,
            _ if !is_certain => Value::Unknown,
            Assignment::Set(value) => to_value(self.expand(value)),
            Assignment::Add(amount) => to_value(sum(amount, 1)),
            Assignment::Subtract(amount) => to_value(sum(amount, -1)),
            Assignment::Unset => Value::Unset,
        };
        self.values.insert(name.into(), value);
    }
}

fn merge_into(slot: &mut Option<Constants>, constants: &Constants) {
    match slot {
        Some(other) => other.merge(constants),
        None => *slot = Some(constants.clone()),
    }
}

struct FoldedRule {
    matches: Option<bool>,
    /// Whether the rule changes no variable.
    is_pure: bool,
    /// Whether folding relies on this rule being run.
    is_assumed: bool,
    /// The rule's assignments, if each sets a known value in `TX`.
    constants: Option<Vec<Constant>>,
}

fn run(
    rule: &Rule,
    constants: &mut Constants,
    budget: &mut Budget,
) -> Result<FoldedRule, FirewallError> {
    let mut outcome = FoldedRule {
        matches: Some(true),
        is_pure: true,
        is_assumed: false,
        constants: Some(Vec::new()),
    };
    for link in &rule.chain {
        if let Some(Operator::Lookup(name)) = link.call.as_ref().map(|call| &*call.operator) {
            return Err(FirewallError::ReachableLookup { name, id: rule.id });
        }
        match constants.evaluate(link, budget) {
            Some(false) => return Ok(FoldedRule { matches: Some(false), ..outcome }),
            Some(true) => outcome.is_assumed |= outcome.matches.is_some(),
            None => outcome.matches = None,
        }
        outcome.is_pure &= !link.captures && link.set_vars.is_empty();
        for digit in (b'0'..=b'9').filter(|_| link.captures) {
            constants.values.insert(Arc::from([digit]), Value::Unknown);
        }
        if link.captures || link.set_vars.iter().any(|set_var| set_var.collection.is_some()) {
            outcome.constants = None;
        }
        for set_var in link.set_vars.iter().filter(|set_var| set_var.collection.is_none()) {
            constants.change(set_var, outcome.matches.is_some());
            constants.bound();
            match (
                set_var.name.constant().map(|name| (name, constants.get(name))),
                &mut outcome.constants,
            ) {
                (Some((name, Value::Is(value))), Some(all)) => {
                    all.push(Constant { name: name.into(), value })
                }
                _ => outcome.constants = None,
            }
        }
    }
    Ok(outcome)
}

#[derive(Default)]
pub(crate) struct Folded {
    pub(crate) assumed_rules: Vec<Arc<Rule>>,
    pub(crate) active: usize,
}

/// Sets each step's `resume`, so that requests skip the steps that have nothing to do.
pub(crate) fn fold(phases: &mut [Vec<PhaseStep>; 5]) -> Result<Folded, Diagnostics> {
    let mut folded = Folded::default();
    let mut diagnostics = Vec::new();
    let mut budget = Budget::default();
    // The constants that hold at the start of each phase.
    let mut entries: [Option<Constants>; 6] =
        [Some(Constants::default()), None, None, None, None, None];
    for (phase, steps) in phases.iter_mut().enumerate() {
        let mut here = entries[phase].take();
        let mut ahead = vec![None; steps.len() + 1];
        // For each step that has nothing to do, the index of the step that follows it.
        let mut passes = vec![None; steps.len()];
        let can_pass = !steps.iter().any(|step| step.rule.reads_previous_match());
        for (index, step) in steps.iter_mut().enumerate() {
            ahead[index].take().inspect(|constants| merge_into(&mut here, constants));
            let (Some(constants), rule) = (&mut here, &step.rule) else { continue };
            let Ok(outcome) = run(rule, constants, &mut budget)
                .map_err(|cause| diagnostics.push(rule.location.diagnostic(cause)))
            else {
                continue;
            };
            folded.assumed_rules.extend(outcome.is_assumed.then(|| rule.clone()));
            let is_passive = matches!(step.disruptive_action, DisruptiveAction::Pass);
            let is_silent = is_passive && !step.logs && rule.ctl_actions.is_empty();
            passes[index] = match outcome.matches.filter(|_| outcome.is_pure && can_pass) {
                Some(false) => Some(index + 1),
                Some(true) if is_silent => Some(step.next),
                _ => None,
            };
            step.constants = outcome
                .constants
                .filter(|_| outcome.matches == Some(true) && is_silent && can_pass);
            folded.active += usize::from(passes[index].is_none());
            if outcome.matches == Some(false) {
                continue;
            } else if outcome.matches.is_some() && rule.id == CRS_SETUP_CHECK {
                diagnostics.push(rule.location.diagnostic(FirewallError::MissingCrsSetup));
            }
            if !is_passive {
                entries[phase + 1..].iter_mut().for_each(|entry| merge_into(entry, constants));
            }
            if step.next > index + 1 {
                merge_into(&mut ahead[step.next], constants);
                here.take_if(|_| outcome.matches.is_some());
            }
        }
        ahead[steps.len()].take().inspect(|constants| merge_into(&mut here, constants));
        if let Some(constants) = &here {
            merge_into(&mut entries[phase + 1], constants);
            // Any phase may be the last one before the logging phase.
            merge_into(&mut entries[Phase::Logging as usize], constants);
        }
        for (index, next) in passes.into_iter().enumerate().rev() {
            steps[index].resume =
                next.map_or(index, |next| steps.get(next).map_or(next, |step| step.resume));
        }
    }
    Diagnostics::unless_empty(diagnostics).map(|()| folded)
}
