//! A rule: a chain of links, and what happens when they all match.

use std::sync::Arc;

use http::StatusCode;

use crate::diagnostic::Location;
use crate::macro_string::MacroString;
use crate::operator::OperatorCall;
use crate::phase::Phase;
use crate::rule_id::RuleId;
use crate::syntax::{Action, CtlAction, DisruptiveAction, RuleSelector, SetVar, Skip};
use crate::target::Targets;
use crate::transformation::{Transformation, TransformationSet};

/// A chained rule has an action that only the first rule of a chain may have.
#[derive(Debug, thiserror::Error)]
#[error(
    "this continues the chain of rule {id}, and only a chain's first rule has an id, \
     a phase, a skip, or an action such as deny"
)]
pub(crate) struct MisplacedAction {
    id: RuleId,
}

#[derive(Clone, Default)]
pub(crate) struct ChainLink {
    pub(crate) targets: Targets,
    /// The operator. It is `None` for a `SecAction`, which always matches.
    pub(crate) call: Option<OperatorCall>,
    pub(crate) transformations: Vec<Transformation>,
    pub(crate) transformation_set: TransformationSet,
    /// Whether the link has `t:none`, and so takes none of the default transformations.
    pub(crate) ignores_default_transformations: bool,
    pub(crate) captures: bool,
    pub(crate) is_multi_match: bool,
    /// The assignments, which run for each value that matches, even if a later link does not match.
    pub(crate) set_vars: Vec<SetVar>,
}

impl ChainLink {
    pub(crate) fn add_transformation(&mut self, transformation: Option<Transformation>) {
        match transformation {
            Some(transformation) => {
                self.transformations.push(transformation);
                self.transformation_set.set(transformation, true);
            }
            None => {
                self.transformations = Vec::new();
                self.transformation_set = TransformationSet::default();
                self.ignores_default_transformations = true;
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) id: RuleId,
    pub(crate) location: Location,
    pub(crate) phase: Phase,
    /// The rule's links. A compiled rule has at least one.
    pub(crate) chain: Vec<ChainLink>,
    pub(crate) disruptive_action: Option<DisruptiveAction>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) logs: Option<bool>,
    pub(crate) skip: Option<Skip>,
    pub(crate) ctl_actions: Vec<Arc<CtlAction>>,
    pub(crate) message: MacroString,
    pub(crate) data: MacroString,
    pub(crate) severity: Option<&'static str>,
    pub(crate) tags: Vec<String>,
}

impl Rule {
    /// Creates an empty rule. Its id is 0 until an `id` action sets it.
    pub(crate) fn new(location: Location) -> Self {
        Self {
            id: RuleId(0),
            location,
            phase: Phase::RequestBody,
            chain: Vec::new(),
            disruptive_action: None,
            status: None,
            logs: None,
            skip: None,
            ctl_actions: Vec::new(),
            message: MacroString::default(),
            data: MacroString::default(),
            severity: None,
            tags: Vec::new(),
        }
    }

    /// Returns whether the first link reads a `MATCHED_VAR*` variable, and so refers to what the previous
    /// rule matched.
    pub(crate) fn reads_previous_match(&self) -> bool {
        self.chain[0].targets.included.iter().any(|target| target.variable.is_matched_var())
    }

    pub(crate) fn reads_response(&self) -> bool {
        let mut targets = self.chain.iter().flat_map(|link| &link.targets.included);
        targets.any(|target| target.variable.name().starts_with("RESPONSE_"))
    }

    /// Adds an action that is written at the link with this index.
    pub(crate) fn add_action(
        &mut self,
        index: usize,
        action: Action,
    ) -> Result<(), MisplacedAction> {
        let link = &mut self.chain[index];
        match action {
            Action::Id(_) | Action::Phase(_) | Action::Disruptive(_) | Action::Skip(_)
                if index > 0 =>
            {
                return Err(MisplacedAction { id: self.id });
            }
            Action::Id(id) => self.id = id,
            Action::Phase(phase) => self.phase = phase,
            Action::Disruptive(disruptive_action) => {
                self.disruptive_action = Some(disruptive_action)
            }
            Action::Status(status) => self.status = Some(status),
            Action::Log(logs) => self.logs = Some(logs),
            Action::Message(message) => self.message = message,
            Action::Data(data) => self.data = data,
            Action::Tag(tag) => self.tags.push(tag),
            Action::Severity(severity) => self.severity = Some(severity),
            Action::Skip(skip) => self.skip = Some(skip),
            Action::Ctl(ctl) => self.ctl_actions.push(ctl),
            Action::Transformation(transformation) => link.add_transformation(transformation),
            Action::Capture => link.captures = true,
            Action::MultiMatch => link.is_multi_match = true,
            Action::SetVar(set_var) => link.set_vars.push(set_var),
            Action::Chain | Action::Metadata => {}
        }
        Ok(())
    }
}

impl RuleSelector {
    pub(crate) fn covers(&self, rule: &Rule) -> bool {
        match self {
            Self::Ids(ranges) => ranges.iter().any(|range| range.contains(&rule.id)),
            Self::Tag(tag) => rule.tags.contains(tag),
            Self::Message(text) => rule.message.constant() == Some(text.as_bytes()),
        }
    }
}
