//! Joins rule sets into what one host runs.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::fold::fold;
use crate::prefilter::Prefilter;
use crate::problem::{Problem, Problems, quoted};
use crate::rule::{Phase, Rule, RuleId};
use crate::rules::{Item, Rules, Scope};
use crate::source::Sources;
use crate::store::Store;
use crate::syntax::{Config, Disruption, Edit, Mode, Skip};

const MAX_TARGETS: usize = 2000;

static BUILT_IN: LazyLock<Result<Rules, Problems>> = LazyLock::new(|| {
    let mut sources = Sources::default();
    sources.add("built-in", include_str!("built-in.conf"), &|_| None);
    Rules::compile(&sources, Scope::Custom)
});

/// A rule in its phase, with the defaults filled in.
pub(crate) struct Step {
    pub(crate) rule: Arc<Rule>,
    /// Never `Block`.
    pub(crate) disruption: Disruption,
    pub(crate) status: Option<http::StatusCode>,
    pub(crate) logs: bool,
    /// The step that follows a match.
    pub(crate) next: usize,
    /// The first step from here on that the constants leave anything to do.
    pub(crate) resume: usize,
}

/// The parts of a firewall, in the order in which their rules run.
#[derive(Clone, Default)]
pub struct Layers {
    /// What any other part overrides.
    pub base: Option<Arc<Rules>>,
    pub before: Vec<Arc<Rules>>,
    pub installed: Option<Arc<Rules>>,
    pub after: Vec<Arc<Rules>>,
}

impl Layers {
    pub(crate) fn in_order(&self) -> impl Iterator<Item = &Rules> {
        let all = self.base.iter().chain(&self.before).chain(&self.installed).chain(&self.after);
        all.map(Arc::as_ref)
    }

    /// A later one's settings and defaults win.
    fn by_weight(&self) -> impl Iterator<Item = &Rules> {
        let all = self.base.iter().chain(&self.installed).chain(&self.before).chain(&self.after);
        all.map(Arc::as_ref)
    }
}

pub struct Firewall {
    pub(crate) layers: Layers,
    pub(crate) phases: [Vec<Step>; 5],
    /// The rules that folding takes to run. A request that removes one goes on unfolded.
    pub(crate) assumed: Vec<Arc<Rule>>,
    pub(crate) config: Config,
    pub(crate) prefilter: Option<Arc<Prefilter>>,
    pub(crate) store: Store,
    /// A rule of phase 5 looks at the response.
    pub(crate) logs_responses: bool,
    notes: Vec<Problem>,
    /// How many of the first notes are about the base and the installed rules.
    shared_notes: usize,
    active: usize,
}

/// Those of each part, by weight. `used` has a mark for each edit.
fn notes(layers: &Layers, used: Vec<bool>) -> Vec<Vec<Problem>> {
    let mut used = used.into_iter();
    let of_part = |rules: &Rules| {
        let idle = rules.edits.iter().zip(&mut used).filter(|(_, used)| !used);
        let idle = idle.map(|(edit, _)| edit.0.problem("this matches no rule"));
        rules.notes.iter().cloned().chain(idle).collect()
    };
    layers.by_weight().map(of_part).collect()
}

/// None if it is removed. Marks the edits that it has met in `used`.
fn edited(
    rule: &Arc<Rule>,
    layers: &Layers,
    used: &mut [bool],
) -> Result<Option<Arc<Rule>>, Problem> {
    let (mut rule, mut is_removed) = (rule.clone(), false);
    for ((place, selector, edit), used) in
        layers.by_weight().flat_map(|rules| &rules.edits).zip(used)
    {
        if !selector.covers(&rule) {
            continue;
        }
        *used = true;
        match edit {
            Edit::Remove => is_removed = true,
            Edit::Targets(more) => {
                let targets = &mut Arc::make_mut(&mut rule).links[0].targets;
                targets.wanted.extend_from_slice(&more.wanted);
                targets.excluded.extend_from_slice(&more.excluded);
                if targets.wanted.len() + targets.excluded.len() > MAX_TARGETS {
                    return Err(place.problem(format!(
                        "this gives rule {} over {MAX_TARGETS} variables",
                        rule.id
                    )));
                }
            }
            Edit::Actions(actions) => {
                let rule = Arc::make_mut(&mut rule);
                actions
                    .iter()
                    .try_for_each(|it| rule.take(0, it.clone()))
                    .map_err(|cause| place.problem(cause))?;
            }
        }
    }
    Ok((!is_removed).then_some(rule))
}

fn step(mut rule: Arc<Rule>, defaults: Option<&Rule>) -> Step {
    let transforms = defaults.map_or(&[][..], |defaults| &defaults.links[0].transforms);
    if !transforms.is_empty() {
        for link in Arc::make_mut(&mut rule).links.iter_mut().filter(|link| !link.is_plain) {
            let own = std::mem::take(&mut link.transforms);
            transforms.iter().chain(&own).for_each(|transform| link.transform(Some(*transform)));
        }
    }
    let (disruption, status) = match (&rule.disruption, defaults) {
        (Some(Disruption::Block), Some(defaults)) => {
            (defaults.disruption.clone(), rule.status.or(defaults.status))
        }
        (Some(Disruption::Block), None) => (None, None),
        (own, _) => (own.clone(), rule.status.or_else(|| defaults?.status)),
    };
    let logs = rule.logs.or_else(|| defaults?.logs).unwrap_or(true);
    Step {
        disruption: disruption.unwrap_or(Disruption::Pass),
        status,
        logs,
        next: 0,
        resume: 0,
        rule,
    }
}

/// For each name, where it stands: its place among all items, and the step that follows it in each phase.
type Markers<'a> = BTreeMap<&'a str, Vec<(usize, [usize; 5])>>;

fn next_step(
    step: &Step,
    index: usize,
    position: usize,
    markers: &Markers,
) -> Result<usize, Problem> {
    match &step.rule.skip {
        None => Ok(index + 1),
        Some(Skip::Rules(count)) => Ok(count.saturating_add(index + 1)),
        Some(Skip::After(name)) => {
            let places = markers.get(name.as_str()).map_or(&[][..], Vec::as_slice);
            let later = places.get(places.partition_point(|marker| marker.0 < position));
            let missing = || {
                step.rule.place.problem(format!("skipAfter: no SecMarker {} follows", quoted(name)))
            };
            later.map(|marker| marker.1[step.rule.phase as usize]).ok_or_else(missing)
        }
    }
}

impl Firewall {
    pub fn new(layers: Layers) -> Result<Self, Problems> {
        let known: HashSet<RuleId> =
            layers.by_weight().flat_map(Rules::rules).map(|rule| rule.id).collect();
        let built_in = BUILT_IN.as_ref().map_err(Problems::clone)?.items.iter();
        let built_in =
            built_in.filter(|item| !matches!(item, Item::Rule(rule) if known.contains(&rule.id)));
        let defaults = Phase::ALL.map(|phase| {
            layers
                .by_weight()
                .flat_map(|rules| &rules.defaults)
                .filter(|it| it.phase == phase)
                .last()
        });
        let edits = layers.by_weight().map(|rules| rules.edits.len()).sum();

        let (mut phases, mut used) = (<[Vec<Step>; 5]>::default(), vec![false; edits]);
        let (mut markers, mut placed) = (Markers::new(), Vec::new());
        for (position, item) in
            built_in.chain(layers.in_order().flat_map(|rules| &rules.items)).enumerate()
        {
            match item {
                Item::Marker(name) => markers
                    .entry(name)
                    .or_default()
                    .push((position, phases.each_ref().map(Vec::len))),
                Item::Rule(rule) => match edited(rule, &layers, &mut used) {
                    Ok(Some(rule)) => {
                        let phase = rule.phase as usize;
                        placed.push((phase, phases[phase].len(), position));
                        phases[phase].push(step(rule, defaults[phase]));
                    }
                    Ok(None) => {}
                    Err(problem) => return Err(Problems(vec![problem])),
                },
            }
        }
        let mut problems = Vec::new();
        for (phase, index, position) in placed {
            match next_step(&phases[phase][index], index, position, &markers) {
                Ok(next) => phases[phase][index].next = next.min(phases[phase].len()),
                Err(problem) => problems.push(problem),
            }
        }
        Problems::unless_empty(problems)?;

        let mut config = Config::default();
        layers
            .by_weight()
            .flat_map(|rules| &rules.settings)
            .for_each(|setting| (setting.apply)(&mut config));
        let folded = fold(&mut phases)?;
        let notes = notes(&layers, used);
        let shared = layers.base.iter().chain(&layers.installed).count();
        Ok(Self {
            prefilter: layers.installed.as_ref().and_then(|rules| rules.prefilter.clone()),
            store: Store::new(Duration::from_secs(config.collection_seconds.into())),
            logs_responses: phases[Phase::Logging as usize]
                .iter()
                .any(|step| step.rule.reads_response()),
            assumed: folded.assumed,
            active: folded.active,
            phases,
            config,
            shared_notes: notes[..shared].iter().map(Vec::len).sum(),
            notes: notes.concat(),
            layers,
        })
    }

    /// What `SecRuleEngine` says.
    pub fn mode(&self) -> Mode {
        self.config.mode
    }

    /// What loads, but does not do what its author may expect.
    pub fn notes(&self) -> &[Problem] {
        &self.notes
    }

    /// Those of them that are about the parts before and after the installed rules.
    pub fn custom_notes(&self) -> &[Problem] {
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
