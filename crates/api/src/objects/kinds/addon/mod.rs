//! The kind Addon: a set of Kubernetes objects, and how it is rolled out to many clusters.

mod history;
mod redaction;
mod resource;
mod source;
mod status;
mod values_source;
mod wave;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::history::{Approval, History, HistoryEntry, RolloutOutcome};
pub use self::redaction::REDACTED;
pub use self::source::{AddonSource, DecryptedParts, is_chart, is_template, is_values_file};
pub use self::status::{ClusterRollout, Rollout};
pub use self::values_source::{ValuesKind, ValuesSource};
pub use self::wave::{FailurePolicy, Wave, Window};
use crate::link::addon::{DeletionPolicy, DriftPolicy, ProtectedKind, SyncPolicy};
use crate::objects::{Object, Selector, is_default, or_empty};
use crate::{AddonName, Namespace, Period};

const DEFAULT_TIMEOUT: Period = Period::from_secs(300);

/// The values that templates and charts read.
pub type Values = Map<String, Value>;

/// A set of Kubernetes objects that the hub rolls out, in waves, to the clusters that it selects.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Addon {
    /// The manifests, templates or chart that the objects are rendered from. Give one of `path`, `git`, `oci`,
    /// `chart` and `files`.
    pub source: AddonSource,
    /// The clusters that get the addon. `{}` selects every cluster except the planes that were created under a
    /// Grant.
    pub clusters: Selector,
    /// The namespace of objects that specify none. The default is `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// Values for the templates or the chart. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values: Values,
    /// Values that are merged over `values`. The hub stores them encrypted, and never shows them. By default
    /// there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub secret_values: Values,
    /// Up to 20 Secrets and ConfigMaps in each cluster that hold more values. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values_from: Vec<ValuesSource>,
    /// Patches for the rendered objects. Each patch names its object by `kind` and `metadata.name`. By default
    /// there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub patches: Vec<Value>,
    /// Values and patches for some of the clusters. Later entries win. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub overrides: Vec<Override>,
    /// The names of other Addons that must be ready or suspended on a cluster before this Addon is applied
    /// there. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub depends_on: Vec<AddonName>,
    /// The order of the rollout. The clusters that no wave takes form a final wave, so `[]` updates every
    /// cluster at once. The default is `[{size: 1}]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<Vec<Wave>>,
    /// What happens when a rollout stops because a cluster has failed: `stop` leaves each cluster as it is, and
    /// `rollback` returns all to the last revision that was rolled out. The default is `stop`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: FailurePolicy,
    /// How long one cluster may take to apply the addon, and separately, to become ready. The default is `5m`,
    /// and the limit is `1d`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// Custom rules that say when a kind is ready, written like the `rules` of a ReadinessRules file. The
    /// limit is 16 KiB. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub readiness_rules: Vec<Value>,
    /// Runs `post-` hooks and prunes as soon as the objects are applied, without waiting for them to be ready.
    /// The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finish_at_once: bool,
    /// What an agent does when someone else changes or deletes an object: `mend` restores the object, and
    /// `report` only reports it. The default is `mend`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: DriftPolicy,
    /// While this is `true`, agents apply, correct and delete nothing. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Takes over objects that already exist and do not belong to the addon. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Deletes and recreates an object whose immutable fields change, where the apply would otherwise fail.
    /// The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// The protected kinds to prune as well: `namespaces`, `crds` or `claims`. By default, objects of these
    /// kinds are kept when they leave the addon.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub also_delete: Vec<ProtectedKind>,
    /// Whether to `keep` or `delete` the objects when a cluster stops matching, or the Addon is deleted. The
    /// default is `keep`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_unselected: DeletionPolicy,
}

/// Values and patches that apply to only some of an Addon's clusters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Override {
    /// The clusters that this override applies to.
    pub clusters: Selector,
    /// Values that are merged over the Addon's values on these clusters. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values: Values,
    /// Like `values`, but the hub stores them encrypted, and never shows them. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub secret_values: Values,
    /// More patches for these clusters. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub patches: Vec<Value>,
}

impl Addon {
    /// Returns the settings that reach agents without waiting for a wave, with defaults filled in.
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
            defers_pruning: false,
        }
    }

    /// Returns this Addon with all that makes up the revision of `earlier`. Its other settings stay, and it
    /// goes on following the same source.
    #[must_use]
    pub fn with_revision_of(mut self, earlier: Self) -> Self {
        let Self {
            source, namespace, values, secret_values, values_from, patches, overrides, ..
        } = earlier;
        self.source.take_files_of(source);
        Self { namespace, values, secret_values, values_from, patches, overrides, ..self }
    }

    /// Whether the Addon has secret values, patches of Secrets or decrypted files, or reads values from a Secret.
    pub fn has_secrets(&self) -> bool {
        let patches = self.overrides.iter().flat_map(|one| &one.patches);
        !self.secret_values.is_empty()
            || patches.chain(&self.patches).any(|patch| patch["kind"] == "Secret")
            || !self.source.decrypted.values.is_empty()
            || self.overrides.iter().any(|one| !one.secret_values.is_empty())
            || self.values_from.iter().any(|source| source.kind == ValuesKind::Secret)
    }

    /// Returns the namespace of objects that specify none.
    pub fn default_namespace(&self) -> Namespace {
        self.namespace.clone().unwrap_or_else(|| "default".parse().expect("it is a namespace"))
    }

    /// Whether any file of the source is a template.
    pub fn has_templates(&self) -> bool {
        self.source.files.keys().any(|file| is_template(file))
    }

    /// Whether any file of the source is a chart.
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
