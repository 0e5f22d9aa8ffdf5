//! The kind Addon: objects for many clusters, and how they get there.

mod redaction;
mod resource;
mod status;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::redaction::REDACTED;
pub use self::status::{ClusterRollout, Rollout};
use crate::link::addon::{DeletionPolicy, DriftPolicy, ProtectedKind, SyncPolicy};
use crate::objects::{Object, Selector, is_default, or_empty};
use crate::{AddonName, Fingerprint, Namespace, Period};

const DEFAULT_TIMEOUT: Period = Period::from_secs(300);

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
    pub drift: DriftPolicy,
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
    pub also_delete: Vec<ProtectedKind>,
    /// What becomes of its objects when a cluster stops matching, or the Addon is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_unselected: DeletionPolicy,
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
    pub fn sync_policy(&self) -> SyncPolicy {
        SyncPolicy {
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
}

impl Object {
    /// Returns an Addon's name and spec.
    pub fn as_addon(&self) -> Option<(AddonName, &Addon)> {
        let addon = self.spec_as()?;
        Some((self.name().as_str().parse().ok()?, addon))
    }
}
