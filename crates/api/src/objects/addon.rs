//! An Addon: objects for many clusters, and how they get there.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Flaw, Selector, is_default, or_empty};
use crate::addon::{Conduct, Drift, Guarded, Leaving};
use crate::{AddonName, Fingerprint, Namespace, Period};

const MAX_FILES: usize = 2000;
const MAX_WAVES: usize = 100;
const MAX_OVERRIDES: usize = 1000;
/// Each agent repeats the rules in its reports.
const MAX_RULES_BYTES: usize = 16 << 10;
const DEFAULT_TIMEOUT: Period = Period::from_secs(300);
const MAX_TIMEOUT: Period = Period::from_secs(86_400);

pub type Values = Map<String, Value>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Addon {
    pub source: AddonSource,
    pub clusters: Selector,
    /// For objects that name none. By default, `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values: Values,
    /// Merged over `values`. They are stored encrypted, and never shown.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub secret_values: Values,
    /// Parts of objects, each with the kind and the name of the one that it is merged into.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub patches: Vec<Value>,
    /// For some of the clusters. Later ones win.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub overrides: Vec<Override>,
    /// Addons that must be ready on a cluster before this one is applied there.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub depends_on: Vec<AddonName>,
    /// The clusters that none takes are the last wave. By default, one cluster goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<Vec<Wave>>,
    /// For one cluster to apply it, and then to become ready. By default, 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// Rules that say when a kind is ready, written as the `rules` of a ReadinessRules file.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub readiness_rules: Vec<Value>,
    /// Run `post-` hooks and prune as soon as the objects are applied, and not once they are ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish_at_once: bool,
    /// What an agent does about others' edits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Drift,
    /// Agents neither apply, mend nor delete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Take over objects that exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Delete and create again an object whose immutable fields change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// Kinds that are otherwise kept when they are dropped.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub also_delete: Vec<Guarded>,
    /// What becomes of its objects when a cluster stops matching, or the Addon is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_unselected: Leaving,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddonSource {
    /// A file, a folder, a kustomize folder or a chart, beside this file. `towline apply` turns it into `files`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Manifests by name. Those that end in `.j2` are templates, and those that end in `.tgz` are charts in base64. They are stored encrypted, and never shown.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub files: BTreeMap<String, String>,
    /// The hub sets it. It changes with anything that the objects are made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Fingerprint>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Override {
    pub clusters: Selector,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values: Values,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub secret_values: Values,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub patches: Vec<Value>,
}

/// Of the clusters that earlier waves left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wave {
    /// Those that match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Selector>,
    /// At most this many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<usize>,
}

pub fn is_template(file: &str) -> bool {
    file.to_lowercase().ends_with(".j2")
}

/// A chart is one file of a source: its archive, in base64.
pub fn is_chart(file: &str) -> bool {
    file.ends_with(".tgz")
}

impl Addon {
    pub fn conduct(&self) -> Conduct {
        Conduct {
            adopt: self.adopt,
            recreate: self.recreate,
            also_delete: self.also_delete.clone(),
            drift: self.drift,
            suspend: self.suspend,
            when_unselected: self.when_unselected,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            readiness_rules: self.readiness_rules.clone(),
            finish_at_once: self.finish_at_once,
        }
    }

    pub fn has_templates(&self) -> bool {
        self.source.files.keys().any(|file| is_template(file))
    }

    pub fn has_chart(&self) -> bool {
        self.source.files.keys().any(|file| is_chart(file))
    }

    pub(super) fn check(&self) -> Result<(), Flaw> {
        let flaw =
            |path: &[&str], problem: &str| Err(Flaw::at(&[&["spec"], path].concat(), problem));
        if self.source.path.is_some() {
            return flaw(&["source", "path"], "only towline apply can read a path; send files");
        }
        if self.source.files.is_empty() {
            return flaw(&["source"], "give it a path, or files");
        }
        for (field, count, most) in [
            ("source", self.source.files.len(), MAX_FILES),
            ("overrides", self.overrides.len(), MAX_OVERRIDES),
            ("waves", self.waves.as_ref().map_or(0, Vec::len), MAX_WAVES),
        ] {
            if count > most {
                return flaw(&[field], &format!("it has {count} parts, and the limit is {most}"));
            }
        }
        if self.timeout.is_some_and(|time| time.duration().is_zero() || time > MAX_TIMEOUT) {
            return flaw(&["timeout"], &format!("it must be over 0, and at most {MAX_TIMEOUT}"));
        }
        self.clusters.check(&["clusters"])?;
        if Value::from(&self.readiness_rules[..]).to_string().len() > MAX_RULES_BYTES {
            let problem = format!("they are over the limit of {} KiB", MAX_RULES_BYTES >> 10);
            return flaw(&["readinessRules"], &problem);
        }
        let unread = "no template reads values; name one FILE.yaml.j2, or use patches";
        let reads_values = self.has_templates() || self.has_chart();
        if !reads_values && self.values.len() + self.secret_values.len() > 0 {
            return flaw(&[if self.values.is_empty() { "secretValues" } else { "values" }], unread);
        }
        for (index, one) in self.overrides.iter().enumerate() {
            let index = &index.to_string();
            one.clusters.check(&["overrides", index, "clusters"])?;
            if !reads_values && one.values.len() + one.secret_values.len() > 0 {
                return flaw(&["overrides", index], unread);
            }
        }
        for (index, wave) in self.waves.iter().flatten().enumerate() {
            let index = &index.to_string();
            match wave {
                Wave { size: Some(0), .. } | Wave { size: None, clusters: None } => {
                    return flaw(&["waves", index], "give it clusters, or a size of 1 or more");
                }
                Wave { clusters: Some(some), .. } => some.check(&["waves", index, "clusters"])?,
                Wave { clusters: None, .. } => {}
            }
        }
        Ok(())
    }
}
