//! Joins rule sets into what one host runs.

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

/// The parts of a firewall, in the order in which their rules run.
#[derive(Clone, Default)]
pub struct Layers {
    /// What any other part overrides.
    pub base: Option<Arc<RuleSet>>,
    pub before: Vec<Arc<RuleSet>>,
    pub installed: Option<Arc<RuleSet>>,
    pub after: Vec<Arc<RuleSet>>,
}

impl Layers {
    pub(crate) fn in_order(&self) -> impl Iterator<Item = &RuleSet> {
        let all = self.base.iter().chain(&self.before).chain(&self.installed).chain(&self.after);
        all.map(Arc::as_ref)
    }

    /// A later one's settings and defaults win.
    fn by_precedence(&self) -> impl Iterator<Item = &RuleSet> {
        let all = self.base.iter().chain(&self.installed).chain(&self.before).chain(&self.after);
        all.map(Arc::as_ref)
    }
}

pub struct Firewall {
    pub(crate) layers: Layers,
    pub(crate) phases: [Vec<PhaseStep>; 5],
    /// The rules that folding takes to run. A request that removes one goes on unfolded.
    pub(crate) assumed_rules: Vec<Arc<Rule>>,
    pub(crate) config: Config,
    pub(crate) prefilter: Option<Arc<Prefilter>>,
    pub(crate) store: CollectionStore,
    /// A rule of phase 5 looks at the response.
    pub(crate) logs_responses: bool,
    notes: Vec<Diagnostic>,
    /// How many of the first notes are about the base and the installed rules.
    shared_notes: usize,
    active: usize,
}

/// Those of each part, by weight. `used` has a mark for each edit.
fn notes(layers: &Layers, used: Vec<bool>) -> Vec<Vec<Diagnostic>> {
    let mut used = used.into_iter();
    let of_part = |rules: &RuleSet| {
        let idle = rules.updates.iter().zip(&mut used).filter(|(_, used)| !used);
        let idle = idle.map(|(edit, _)| edit.0.diagnostic("this matches no rule"));
        rules.notes.iter().cloned().chain(idle).collect()
    };
    layers.by_precedence().map(of_part).collect()
}

/// None if it is removed. Marks the edits that it has met in `used`.
fn updated(
    rule: &Arc<Rule>,
    layers: &Layers,
    used: &mut [bool],
) -> Result<Option<Arc<Rule>>, Diagnostic> {
    let mut rule = rule.clone();
    let mut is_removed = false;
    for ((location, selector, edit), used) in
        layers.by_precedence().flat_map(|rules| &rules.updates).zip(used)
    {
        if !selector.covers(&rule) {
            continue;
        }
        *used = true;
        match edit {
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
        let mut problems = Vec::new();
        for (phase, index, position) in placed {
            match next_step(&phases[phase][index], index, position, &markers) {
                Ok(next) => phases[phase][index].next = next.min(phases[phase].len()),
                Err(diagnostic) => problems.push(diagnostic),
            }
        }
        Diagnostics::unless_empty(problems)?;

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

    /// What `SecRuleEngine` says.
    pub fn mode(&self) -> EngineMode {
        self.config.mode
    }

    /// What loads, but does not do what its author may expect.
    pub fn notes(&self) -> &[Diagnostic] {
        &self.notes
    }

    /// Those of them that are about the parts before and after the installed rules.
    pub fn custom_notes(&self) -> &[Diagnostic] {
        &self.notes[self.shared_notes..]
    }

    /// The rules that are not removed. A chain counts once.
    pub fn rules(&self) -> usize {
        self.phases.iter().map(Vec::len).sum()
    }

    /// Those of them that the constants, such as the paranoia level, leave to run.
    pub fn active_rules(&self) -> usize {
        self.active
    }
}
