//! EdgePolicy, which gives a Gateway or a route the settings that an Ingress takes from annotations.

mod definition;
pub(crate) mod field;
pub(crate) mod fields;
mod guards;
mod protection_fields;

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};
use towline_api::closest_match;
use towline_kube::ObjectKey;

pub use self::definition::{DEFINITION_NAME, definition};
use self::field::{Field, Group};
use self::fields::{DIALECT, DIALECTS, FIELDS};
pub(super) use self::guards::{Guards, KnownFirewall, Subject, report_about};
use super::kinds::{Kind, KindKey};
use super::objects::Reference;
use crate::finding::{Finding, Reason};
use crate::settings::{self, Impact};

const TARGETS: &str = "targetRefs";

/// The spec is read field by field, so that one bad field does not hide the policy's guards.
pub(super) type PolicySpec = Map<String, Value>;

/// The value of one setting.
pub(super) struct Assignment {
    field: &'static Field,
    /// The setting's name. It is the field's, unless the field is a map of headers.
    name: String,
    value: String,
}

/// Returns whether a response header of this name says which origins may read the response.
pub(super) fn allows_origins(header: &str) -> bool {
    ["access-control-allow-origin", "access-control-allow-credentials"]
        .iter()
        .any(|name| header.eq_ignore_ascii_case(name))
}

impl Assignment {
    fn group(&self) -> Group {
        if self.name.starts_with("exempt-") {
            return Group::Exemption;
        }
        // This field also lets clients past challengeOnlyCountries.
        if self.name == "country-exempt-private" {
            return Group::Challenge;
        }
        let header = self.name.strip_prefix("response-header.");
        if header.is_some_and(allows_origins) { Group::Origins } else { self.field.group }
    }

    fn limits_access(&self) -> bool {
        self.field.impact() == Impact::Access
    }
}

pub(crate) struct Policy {
    pub(super) key: ObjectKey,
    pub(super) created: Timestamp,
    targets: Vec<(Kind, Reference)>,
    /// The valid values, in the order in which they are applied.
    assignments: Vec<Assignment>,
    /// What is wrong with the policy itself.
    pub(super) findings: Vec<Finding>,
}

impl Policy {
    fn read_targets(&mut self, list: &Value) -> Result<(), String> {
        let targets = Vec::<Reference>::deserialize(list).map_err(|cause| cause.to_string())?;
        let mut outcome = Ok(());
        for target in targets {
            let is_target =
                |kind: &Kind| kind.is_route() || matches!(kind, Kind::Gateway | Kind::ListenerSet);
            match target.gateway_kind().filter(is_target) {
                _ if target.namespace.is_some() => {
                    outcome =
                        Err("a target is in the policy's namespace, and names none".to_owned())
                }
                Some(kind) => self.targets.push((kind, target)),
                None => {
                    outcome = Err(format!(
                        "a {} cannot be a target; name a Gateway, a ListenerSet or a route",
                        target.shown_kind()
                    ))
                }
            }
        }
        outcome
    }

    fn read_field(&mut self, field: &'static Field, value: &Value) -> Result<(), String> {
        // An empty allow list would allow everyone.
        if field.group == Group::Allow && value.as_array().is_some_and(Vec::is_empty) {
            return Err("it must be a list that is not empty".to_owned());
        }
        for (name, value) in field.settings(value)? {
            let value = match field.setting {
                DIALECT if DIALECTS.iter().any(|(known, _)| *known == value) => value,
                DIALECT => {
                    return Err(format!(
                        "it must be {}",
                        DIALECTS.map(|(name, _)| name).join(" or ")
                    ));
                }
                _ => settings::check(&name, value, &self.key.namespace)
                    .map_err(|cause| cause.to_string())?,
            };
            settings::check_count(&name, self.assignments.iter().map(|earlier| &*earlier.name))
                .map_err(|cause| cause.to_string())?;
            self.assignments.push(Assignment { field, name, value });
        }
        Ok(())
    }

    pub(super) fn read(key: &ObjectKey, created: Timestamp, spec: &PolicySpec) -> Self {
        let mut policy = Self {
            key: key.clone(),
            created,
            targets: Vec::new(),
            assignments: Vec::new(),
            findings: Vec::new(),
        };
        for (name, value) in spec.iter().filter(|(_, value)| !value.is_null()) {
            let field = FIELDS.iter().find(|field| field.name() == *name);
            let (outcome, reason, closes) = match field {
                Some(field) => (
                    policy.read_field(field, value),
                    Reason::InvalidSetting,
                    field.impact() == Impact::Access,
                ),
                None if name == TARGETS => {
                    (policy.read_targets(value), Reason::InvalidSetting, false)
                }
                None => {
                    let names = Vec::from_iter(FIELDS.iter().map(Field::name));
                    let near =
                        closest_match(name, names.iter().map(String::as_str).chain([TARGETS]));
                    let advice =
                        near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
                    // A newer edge may know the field as a guard.
                    (Err(format!("there is no such field{advice}")), Reason::UnknownSetting, true)
                }
            };
            policy.findings.extend(outcome.err().map(|cause| {
                Finding::new(reason, format!("spec.{name}: {cause}")).closing(closes)
            }));
        }
        policy
            .assignments
            .sort_by_cached_key(|one| settings::find(&one.name).map(|(position, _)| position));
        policy
    }

    /// Returns each target, with the section of it that is named.
    pub(super) fn targets(&self) -> impl Iterator<Item = (KindKey, Option<&str>)> {
        self.targets.iter().map(|(kind, target)| {
            ((*kind, target.key(&self.key.namespace)), target.section_name.as_deref())
        })
    }

    fn limits_access(&self) -> bool {
        self.assignments.iter().any(Assignment::limits_access)
            || self.findings.iter().any(|finding| finding.closes)
    }
}

/// A policy as it applies to one listener or rule. Later layers override earlier ones.
#[derive(Clone)]
pub(super) struct Layer {
    policy: Arc<Policy>,
    /// The kind of the target, and whether a section of it is named. Layers of one level must not disagree.
    level: (Kind, bool),
    /// Set if the section that the policy names does not exist. It then applies to nothing, or closes all.
    dangling: Option<String>,
}

impl PartialEq for Layer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.policy, &other.policy)
            && (self.level, &self.dangling) == (other.level, &other.dangling)
    }
}

impl Layer {
    /// Returns the layer of a policy that a rule names in an `ExtensionRef` filter.
    pub(super) fn of_filter(policy: &Arc<Policy>) -> Self {
        Self { policy: policy.clone(), level: (Kind::EdgePolicy, true), dangling: None }
    }
}

/// Returns the layers for one section of `target`, or with `None` those for all of it.
pub(super) fn layers(
    policies: &[(&Arc<Policy>, Option<&str>)],
    (kind, key): &KindKey,
    section: Option<&str>,
    has_section: impl Fn(&str) -> bool,
) -> Vec<Layer> {
    let layer = |(policy, named): &(&Arc<Policy>, Option<&str>)| {
        let missing = named.filter(|name| !has_section(name));
        let dangling = missing.map(|name| format!("the {kind} {key} has no section named {name}"));
        let applies = named.filter(|_| missing.is_none()) == section;
        applies.then(|| Layer {
            policy: Arc::clone(policy),
            level: (*kind, section.is_some()),
            dangling,
        })
    };
    policies.iter().filter_map(layer).collect()
}
