//! A rule: a chain of links, and what happens when they all match.

use std::fmt;
use std::sync::Arc;

use http::StatusCode;
use serde::Serialize;

use crate::operator::Test;
use crate::problem::{Place, one_of, quoted};
use crate::syntax::{Action, Control, Disruption, Effect, Skip, Targets, Template};
use crate::transform::{Transform, Transforms};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RuleId(pub u64);

impl RuleId {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| format!("{} is not a rule's id, which is a number", quoted(text)))
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    RequestHeaders,
    RequestBody,
    ResponseHeaders,
    ResponseBody,
    Logging,
}

impl Phase {
    pub(crate) const ALL: [Self; 5] = [
        Self::RequestHeaders,
        Self::RequestBody,
        Self::ResponseHeaders,
        Self::ResponseBody,
        Self::Logging,
    ];

    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let numbers = ["1", "2", "3", "4", "5"].into_iter().zip(Self::ALL);
        let names = [
            ("request", Self::RequestBody),
            ("response", Self::ResponseBody),
            ("logging", Self::Logging),
        ];
        one_of(text, &numbers.chain(names).collect::<Vec<_>>())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Link {
    pub(crate) targets: Targets,
    /// None for a `SecAction`, which always matches.
    pub(crate) test: Option<Test>,
    pub(crate) transforms: Vec<Transform>,
    pub(crate) transform_set: Transforms,
    /// It has `t:none`, and so takes none of the default transformations.
    pub(crate) is_plain: bool,
    pub(crate) captures: bool,
    pub(crate) tests_each_step: bool,
    /// They happen for each value that matches, even if a later link does not.
    pub(crate) effects: Vec<Effect>,
}

impl Link {
    pub(crate) fn transform(&mut self, transform: Option<Transform>) {
        match transform {
            Some(transform) => {
                self.transforms.push(transform);
                self.transform_set.set(transform, true);
            }
            None => {
                (self.transforms, self.transform_set, self.is_plain) =
                    (Vec::new(), Transforms::default(), true)
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Rule {
    pub(crate) id: RuleId,
    pub(crate) place: Place,
    pub(crate) phase: Phase,
    /// At least one.
    pub(crate) links: Vec<Link>,
    pub(crate) disruption: Option<Disruption>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) logs: Option<bool>,
    pub(crate) skip: Option<Skip>,
    pub(crate) controls: Vec<Arc<Control>>,
    pub(crate) message: Template,
    pub(crate) data: Template,
    pub(crate) severity: Option<&'static str>,
    pub(crate) tags: Vec<String>,
}

impl Rule {
    /// Its id is 0 until an action gives one.
    pub(crate) fn new(place: Place) -> Self {
        Self {
            id: RuleId(0),
            place,
            phase: Phase::RequestBody,
            links: Vec::new(),
            disruption: None,
            status: None,
            logs: None,
            skip: None,
            controls: Vec::new(),
            message: Template::default(),
            data: Template::default(),
            severity: None,
            tags: Vec::new(),
        }
    }

    /// It begins with `MATCHED_VAR` or its kin, and so means what the rule before it matched.
    pub(crate) fn looks_back(&self) -> bool {
        self.links[0].targets.wanted.iter().any(|target| target.variable.is_of_a_match())
    }

    pub(crate) fn reads_response(&self) -> bool {
        let mut targets = self.links.iter().flat_map(|link| &link.targets.wanted);
        targets.any(|target| target.variable.name().starts_with("RESPONSE_"))
    }

    /// Takes an action that is written at the link with this index.
    pub(crate) fn take(&mut self, index: usize, action: Action) -> Result<(), String> {
        let link = &mut self.links[index];
        match action {
            Action::Id(_) | Action::Phase(_) | Action::Disrupt(_) | Action::Skip(_)
                if index > 0 =>
            {
                return Err(format!(
                    "this continues the chain of rule {}, and only a chain's first rule has an id, \
                     a phase, a skip, or an action such as deny",
                    self.id
                ));
            }
            Action::Id(id) => self.id = id,
            Action::Phase(phase) => self.phase = phase,
            Action::Disrupt(disruption) => self.disruption = Some(disruption),
            Action::Status(status) => self.status = Some(status),
            Action::Log(logs) => self.logs = Some(logs),
            Action::Message(message) => self.message = message,
            Action::Data(data) => self.data = data,
            Action::Tag(tag) => self.tags.push(tag),
            Action::Severity(severity) => self.severity = Some(severity),
            Action::Skip(skip) => self.skip = Some(skip),
            Action::Control(control) => self.controls.push(control),
            Action::Transform(transform) => link.transform(transform),
            Action::Capture => link.captures = true,
            Action::MultiMatch => link.tests_each_step = true,
            Action::Effect(effect) => link.effects.push(effect),
            Action::Chain | Action::Remark => {}
        }
        Ok(())
    }
}
