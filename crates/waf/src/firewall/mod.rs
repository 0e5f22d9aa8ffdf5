//! Joins rule sets into the firewall that one host runs.

mod error;
mod fold;
mod step;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use self::error::FirewallError;
use self::fold::fold;
pub(crate) use self::step::PhaseStep;
use self::step::{Markers, next_step, with_defaults};
use crate::collection_store::CollectionStore;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::phase::Phase;
use crate::prefilter::Prefilter;
use crate::rule::Rule;
use crate::rule_id::RuleId;
use crate::rule_set::{RuleSet, RuleSetItem, RuleSetScope};
use crate::source::RuleSources;
use crate::syntax::{Config, EngineMode, RuleUpdate};

const MAX_TARGETS: usize = 2000;

static BUILT_IN: LazyLock<Result<RuleSet, Diagnostics>> = LazyLock::new(|| {
    let mut sources = RuleSources::default();
    sources.add("built-in", include_str!("built-in.conf"), &|_| None);
    RuleSet::compile(&sources, RuleSetScope::Custom)
});

/// The rule sets of a firewall, in the order in which their rules run.
#[derive(Clone, Default)]
pub struct Layers {
    /// The rule set whose settings every other layer overrides.
    pub base: Option<Arc<RuleSet>>,
    /// The custom rule sets that run before the installed rules, such as exclusions.
    pub before: Vec<Arc<RuleSet>>,
    /// The rule set that many firewalls share, such as CRS. It provides the prefilter.
    pub installed: Option<Arc<RuleSet>>,
    /// The custom rule sets that run after the installed rules.
    pub after: Vec<Arc<RuleSet>>,
}

impl Layers {
    pub(crate) fn in_order(&self) -> impl Iterator<Item = &RuleSet> {
        let all = self.base.iter().chain(&self.before).chain(&self.installed).chain(&self.after);
        all.map(Arc::as_ref)
    }

    /// Returns the rule sets by rising precedence: a later set's settings and defaults win.
    fn by_precedence(&self) -> impl Iterator<Item = &RuleSet> {
        let all = self.base.iter().chain(&self.installed).chain(&self.before).chain(&self.after);
        all.map(Arc::as_ref)
    }
}

/// The rules and settings of one host, ready to run. Each request runs in a
/// [`Transaction`](crate::Transaction).
pub struct Firewall {
    pub(crate) layers: Layers,
    pub(crate) phases: [Vec<PhaseStep>; 5],
    /// The rules that folding assumes will run. A request that removes one of them continues without
    /// folding.
    pub(crate) assumed_rules: Vec<Arc<Rule>>,
    pub(crate) config: Config,
    pub(crate) prefilter: Option<Arc<Prefilter>>,
    pub(crate) store: CollectionStore,
    /// Whether a rule in phase 5 reads the response.
    pub(crate) logs_responses: bool,
    notes: Vec<Diagnostic>,
    /// How many of the first notes are about the base and the installed rules.
    shared_notes: usize,
    active: usize,
}

/// Returns the notes of each layer, in the order of precedence. `used` says for each update whether it
/// matched a rule.
fn notes(layers: &Layers, used: Vec<bool>) -> Vec<Vec<Diagnostic>> {
    let mut used = used.into_iter();
    let of_layer = |rules: &RuleSet| {
        let unused = rules.updates.iter().zip(&mut used).filter(|(_, used)| !used);
        let unused = unused.map(|(update, _)| update.0.diagnostic("this matches no rule"));
        rules.notes.iter().cloned().chain(unused).collect()
    };
    layers.by_precedence().map(of_layer).collect()
}

/// Applies the layers' updates to a rule, and marks in `used` those that match it. Returns `None` if the
/// rule is removed.
fn updated(
    rule: &Arc<Rule>,
    layers: &Layers,
    used: &mut [bool],
) -> Result<Option<Arc<Rule>>, Diagnostic> {
    let mut rule = rule.clone();
    let mut is_removed = false;
    for ((location, selector, update), used) in
        layers.by_precedence().flat_map(|rules| &rules.updates).zip(used)
    {
        if !selector.covers(&rule) {
            continue;
        }
        *used = true;
        match update {
            RuleUpdate::Remove => is_removed = true,
            RuleUpdate::Targets(more) => {
                let targets = &mut Arc::make_mut(&mut rule).chain[0].targets;
                targets.included.extend_from_slice(&more.included);
                targets.excluded.extend_from_slice(&more.excluded);
                if targets.included.len() + targets.excluded.len() > MAX_TARGETS {
                    return Err(location.diagnostic(FirewallError::TooManyVariables {
                        id: rule.id,
                        max: MAX_TARGETS,
                    }));
                }
            }
            RuleUpdate::Actions(actions) => {
                let rule = Arc::make_mut(&mut rule);
                actions
                    .iter()
                    .try_for_each(|it| rule.add_action(0, it.clone()))
                    .map_err(|cause| location.diagnostic(cause))?;
            }
        }
    }
    Ok((!is_removed).then_some(rule))
}

impl Firewall {
    /// Joins the layers with the built-in rules, applies removals, updates and defaults, and folds
    /// constants.
    ///
    /// Fails if the rules are invalid in combination, as when a `skipAfter` has no marker.
    pub fn new(layers: Layers) -> Result<Self, Diagnostics> {
        let known: HashSet<RuleId> =
            layers.by_precedence().flat_map(RuleSet::rules).map(|rule| rule.id).collect();
        let built_in = BUILT_IN.as_ref().map_err(Diagnostics::clone)?.items.iter();
        let built_in = built_in
            .filter(|item| !matches!(item, RuleSetItem::Rule(rule) if known.contains(&rule.id)));
        let defaults = Phase::ALL.map(|phase| {
            layers
                .by_precedence()
                .flat_map(|rules| &rules.defaults)
                .filter(|it| it.phase == phase)
                .last()
        });
        let updates = layers.by_precedence().map(|rules| rules.updates.len()).sum();

        let mut phases = <[Vec<PhaseStep>; 5]>::default();
        let mut used = vec![false; updates];
        let mut markers = Markers::new();
        let mut placed = Vec::new();
        for (position, item) in
            built_in.chain(layers.in_order().flat_map(|rules| &rules.items)).enumerate()
        {
            match item {
                RuleSetItem::Marker(name) => markers
                    .entry(name)
                    .or_default()
                    .push((position, phases.each_ref().map(Vec::len))),
                RuleSetItem::Rule(rule) => match updated(rule, &layers, &mut used) {
                    Ok(Some(rule)) => {
                        let phase = rule.phase as usize;
                        placed.push((phase, phases[phase].len(), position));
                        phases[phase].push(with_defaults(rule, defaults[phase]));
                    }
                    Ok(None) => {}
                    Err(diagnostic) => return Err(Diagnostics(vec![diagnostic])),
                },
            }
        }
        let mut diagnostics = Vec::new();
        for (phase, index, position) in placed {
            match next_step(&phases[phase][index], index, position, &markers) {
                Ok(next) => phases[phase][index].next = next.min(phases[phase].len()),
                Err(diagnostic) => diagnostics.push(diagnostic),
            }
        }
        Diagnostics::unless_empty(diagnostics)?;

        let mut config = Config::default();
        layers
            .by_precedence()
            .flat_map(|rules| &rules.settings)
            .for_each(|setting| (setting.apply)(&mut config));
        let folded = fold(&mut phases)?;
        let notes = notes(&layers, used);
        let shared = layers.base.iter().chain(&layers.installed).count();
        Ok(Self {
            prefilter: layers.installed.as_ref().and_then(|rules| rules.prefilter.clone()),
            store: CollectionStore::new(Duration::from_secs(
                config.collection_timeout_seconds.into(),
            )),
            logs_responses: phases[Phase::Logging as usize]
                .iter()
                .any(|step| step.rule.reads_response()),
            assumed_rules: folded.assumed_rules,
            active: folded.active,
            phases,
            config,
            shared_notes: notes[..shared].iter().map(Vec::len).sum(),
            notes: notes.concat(),
            layers,
        })
    }

    /// Returns the mode that `SecRuleEngine` sets, which is [`EngineMode::Block`] by default.
    pub fn mode(&self) -> EngineMode {
        self.config.mode
    }

    /// Returns notes about directives that load, but may not do what their author expects.
    pub fn notes(&self) -> &[Diagnostic] {
        &self.notes
    }

    /// Returns only the notes about [`Layers::before`] and [`Layers::after`].
    pub fn custom_notes(&self) -> &[Diagnostic] {
        &self.notes[self.shared_notes..]
    }

    /// Returns the number of rules that are not removed. A chain counts as one rule.
    pub fn rules(&self) -> usize {
        self.phases.iter().map(Vec::len).sum()
    }

    /// Returns the number of rules that constants, such as the paranoia level, do not switch off.
    pub fn active_rules(&self) -> usize {
        self.active
    }
}
