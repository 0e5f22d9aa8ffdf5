//! Runs the rules once with no request, to find those that the constants switch off.
//!
//! CRS sets its options in `TX`, and tests them before each group of rules. What is known of `TX`
//! is carried down each phase, and where two ways meet, only what they agree on stays known.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::budget::Budget;
use crate::firewall::Step;
use crate::operator::{Captured, Operator, integer};
use crate::pattern::Detail;
use crate::problem::Problems;
use crate::rule::{Link, Phase, Rule, RuleId};
use crate::syntax::{Change, Disruption, Effect, Key, Piece, Target, Template, Variable};

/// The rule with which CRS refuses every request if its setup has not run.
const CRS_SETUP_CHECK: RuleId = RuleId(901_001);
/// These keep folding quick. What is beyond them is left to each request.
const MAX_NAMES: usize = 500;
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, PartialEq, Eq)]
enum Value {
    Unset,
    Is(Arc<[u8]>),
    Unknown,
}

#[derive(Clone, Default)]
struct Known {
    values: BTreeMap<Arc<[u8]>, Value>,
    /// A name that is not in `values` is unset, unless it begins with one of these.
    open: BTreeSet<Arc<[u8]>>,
}

impl Known {
    fn get(&self, name: &[u8]) -> Value {
        let other = || {
            if self.open.iter().any(|start| name.starts_with(start)) {
                Value::Unknown
            } else {
                Value::Unset
            }
        };
        self.values.get(name).cloned().unwrap_or_else(other)
    }

    fn forget(&mut self, start: &[u8]) {
        self.values.retain(|name, _| !name.starts_with(start));
        self.open.insert(start.into());
    }

    fn bound(&mut self) {
        if self.values.len() + self.open.len() > MAX_NAMES {
            *self = Self::default();
            self.forget(b"");
        }
    }

    fn meet(&mut self, other: &Self) {
        let names: Vec<_> = self.values.keys().chain(other.values.keys()).cloned().collect();
        for name in names {
            let own = self.get(&name);
            self.values
                .insert(name.clone(), if own == other.get(&name) { own } else { Value::Unknown });
        }
        self.open.extend(other.open.iter().cloned());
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

    fn expand(&self, template: &Template) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for piece in &template.0 {
            match piece {
                Piece::Text(part) => text.extend(part),
                Piece::Value(target) => match self.of(target) {
                    Value::Unset => {}
                    Value::Is(part) => text.extend(&*part),
                    Value::Unknown => return None,
                },
                Piece::Rule(_) => return None,
            }
        }
        (text.len() <= MAX_VALUE_BYTES).then_some(text)
    }

    /// Whether the link matches. If so, it matches once.
    fn decide(&self, link: &Link, budget: &mut Budget) -> Option<bool> {
        let Some(test) = &link.test else { return Some(true) };
        let values: Vec<_> = link.targets.wanted.iter().map(|target| self.of(target)).collect();
        if values.iter().all(|value| *value == Value::Unset) {
            return Some(false);
        }
        let [Value::Is(value)] = values.as_slice() else { return None };
        let is_excluded =
            link.targets.excluded.iter().any(|target| target.variable == Variable::Tx);
        if is_excluded
            || !link.transforms.is_empty()
            || matches!(*test.operator, Operator::Lookup(_))
        {
            return None;
        }
        let argument =
            test.operator.argument().map_or(Some(Vec::new()), |argument| self.expand(argument))?;
        let matches = test.operator.matches(
            value,
            &argument,
            Detail::Nothing,
            &mut Captured::default(),
            budget,
        );
        Some(matches.ok()? != test.is_negated)
    }

    fn change(&mut self, effect: &Effect, is_sure: bool) {
        let Some(name) = effect.name.constant() else { return self.forget(effect.name.start()) };
        let sum = |amount: &Template, sign: i64| {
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
        let known =
            |text: Option<Vec<u8>>| text.map_or(Value::Unknown, |text| Value::Is(text.into()));
        let value = match &effect.change {
            Change::Expire(_) => return,
            _ if !is_sure => Value::Unknown,
            Change::Set(value) => known(self.expand(value)),
            Change::Add(amount) => known(sum(amount, 1)),
            Change::Subtract(amount) => known(sum(amount, -1)),
            Change::Unset => Value::Unset,
        };
        self.values.insert(name.into(), value);
    }
}

fn arrive(place: &mut Option<Known>, known: &Known) {
    match place {
        Some(other) => other.meet(known),
        None => *place = Some(known.clone()),
    }
}

struct Outcome {
    matches: Option<bool>,
    /// It changes no variable.
    is_pure: bool,
    /// Something is taken as known because it runs.
    is_assumed: bool,
}

fn run(rule: &Rule, known: &mut Known, budget: &mut Budget) -> Result<Outcome, String> {
    let mut outcome = Outcome { matches: Some(true), is_pure: true, is_assumed: false };
    for link in &rule.links {
        if let Some(Operator::Lookup(name)) = link.test.as_ref().map(|test| &*test.operator) {
            return Err(format!(
                "the operator {name} is not supported, and a request can reach it; remove rule {}, or the option that turns it on",
                rule.id
            ));
        }
        match known.decide(link, budget) {
            Some(false) => return Ok(Outcome { matches: Some(false), ..outcome }),
            Some(true) => outcome.is_assumed |= outcome.matches.is_some(),
            None => outcome.matches = None,
        }
        outcome.is_pure &= !link.captures && link.effects.is_empty();
        for digit in (b'0'..=b'9').filter(|_| link.captures) {
            known.values.insert(Arc::from([digit]), Value::Unknown);
        }
        for effect in link.effects.iter().filter(|effect| effect.collection.is_none()) {
            known.change(effect, outcome.matches.is_some());
            known.bound();
        }
    }
    Ok(outcome)
}

#[derive(Default)]
pub(crate) struct Folded {
    pub(crate) assumed: Vec<Arc<Rule>>,
    pub(crate) active: usize,
}

/// Sets each step's `resume`.
pub(crate) fn fold(phases: &mut [Vec<Step>; 5]) -> Result<Folded, Problems> {
    let (mut folded, mut problems, mut budget) = (Folded::default(), Vec::new(), Budget::default());
    // What holds as each phase begins.
    let mut entries: [Option<Known>; 6] = [Some(Known::default()), None, None, None, None, None];
    for (phase, steps) in phases.iter_mut().enumerate() {
        let (mut here, mut ahead) = (entries[phase].take(), vec![None; steps.len() + 1]);
        // For each step that has nothing to do, the one that follows it.
        let mut passes = vec![None; steps.len()];
        let can_pass = !steps.iter().any(|step| step.rule.looks_back());
        for (index, step) in steps.iter().enumerate() {
            ahead[index].take().inspect(|known| arrive(&mut here, known));
            let (Some(known), rule) = (&mut here, &step.rule) else { continue };
            let Ok(outcome) = run(rule, known, &mut budget)
                .map_err(|cause| problems.push(rule.place.problem(cause)))
            else {
                continue;
            };
            folded.assumed.extend(outcome.is_assumed.then(|| rule.clone()));
            let is_passive = matches!(step.disruption, Disruption::Pass);
            passes[index] = match outcome.matches.filter(|_| outcome.is_pure && can_pass) {
                Some(false) => Some(index + 1),
                Some(true) if is_passive && !step.logs && rule.controls.is_empty() => {
                    Some(step.next)
                }
                _ => None,
            };
            folded.active += usize::from(passes[index].is_none());
            if outcome.matches == Some(false) {
                continue;
            } else if outcome.matches.is_some() && rule.id == CRS_SETUP_CHECK {
                problems.push(rule.place.problem(
                    "CRS would refuse every request, as its setup does not come before it; \
                     copy crs-setup.conf.example to crs-setup.conf, and load that first; \
                     of Debian's package, load owasp-crs.load",
                ));
            }
            if !is_passive {
                entries[phase + 1..].iter_mut().for_each(|entry| arrive(entry, known));
            }
            if step.next > index + 1 {
                arrive(&mut ahead[step.next], known);
                here.take_if(|_| outcome.matches.is_some());
            }
        }
        ahead[steps.len()].take().inspect(|known| arrive(&mut here, known));
        if let Some(known) = &here {
            arrive(&mut entries[phase + 1], known);
            // Any phase may be the last before the logging.
            arrive(&mut entries[Phase::Logging as usize], known);
        }
        for (index, next) in passes.into_iter().enumerate().rev() {
            steps[index].resume =
                next.map_or(index, |next| steps.get(next).map_or(next, |step| step.resume));
        }
    }
    Problems::unless_empty(problems).map(|()| folded)
}
