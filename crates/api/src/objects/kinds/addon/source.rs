//! An Addon's `spec.source`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{
    ChartSource, GitSource, Location, OciSource, Origin, Subscription, ValidationError, is_default,
    or_empty,
};
use crate::{Fingerprint, Period};

const MAX_VALUES_FILES: usize = 20;

/// The files that an Addon's objects are rendered from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddonSource {
    /// A file, a directory, a kustomization or a chart, relative to the Addon's file. `towline apply` reads
    /// it, and uploads it as `files`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A Git repository, which the hub follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// An artifact in an OCI registry, which the hub follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// A chart in a Helm repository, which the hub follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartSource>,
    /// How often the hub checks `git`, `oci` or `chart` for a new version. The default is `1m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// How long one request to `git`, `oci` or `chart` may take. The default is `1m`, and the limit is `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
    /// Up to 20 files of values for a chart, relative to the chart's directory. Later files win, and the
    /// Addon's own values win over all. By default there are none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub values_files: Vec<String>,
    /// An alternative to `path`: a map from file names to their text. A name that ends in `.j2` is a template,
    /// and a name that ends in `.tgz` is a chart's archive in base64. The hub stores the files encrypted, and
    /// never shows them.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub files: BTreeMap<String, String>,
    /// What sops had encrypted in `files`. It is stored encrypted, and never shown.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub decrypted: DecryptedParts,
    /// The commit or the artifact that the files came from, which the hub sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The current revision, which the hub sets. It changes whenever the source, the namespace, the values,
    /// the patches or the overrides change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Fingerprint>,
}

/// What is needed to keep the decrypted parts of a source out of errors and diffs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecryptedParts {
    /// Every value that was encrypted.
    pub values: BTreeSet<String>,
    /// The files that hold such values, with a stand-in for each value.
    pub masked_files: BTreeMap<String, String>,
}

/// Whether a source file of this name is a template.
pub fn is_template(file: &str) -> bool {
    file.to_lowercase().ends_with(".j2")
}

/// Whether a source file of this name is a chart. A chart is stored as one file: its archive, in base64.
pub fn is_chart(file: &str) -> bool {
    file.ends_with(".tgz")
}

/// Whether a source file of this name is one of the `valuesFiles`.
pub fn is_values_file(file: &str) -> bool {
    file.starts_with("valuesFiles[")
}

impl AddonSource {
    fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let git = self.git.iter().map(Location::Git);
        git.chain(self.oci.iter().map(Location::Oci)).chain(self.chart.iter().map(Location::Chart))
    }

    /// Returns what the Addon follows. It is `None` if the files were uploaded.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        Some(Subscription::new(self.locations().next()?, self.interval, self.timeout))
    }

    /// Replaces the files, and all that describes them, by those of `other`.
    pub fn take_files_of(&mut self, other: Self) {
        self.files = other.files;
        self.decrypted = other.decrypted;
        self.origin = other.origin;
        self.revision = other.revision;
    }

    pub(super) fn check(&self) -> Result<(), ValidationError> {
        let invalid = |path: &[&str], problem: &str| {
            Err(ValidationError::at(&[&["spec", "source"], path].concat(), problem))
        };
        if self.locations().count() + usize::from(self.path.is_some()) > 1 {
            return invalid(&[], "give only one of path, git, oci and chart");
        }
        if self.path.is_some() {
            return invalid(&["path"], "only towline apply can read a path; send files");
        }
        if self.values_files.len() > MAX_VALUES_FILES {
            return invalid(&["valuesFiles"], &format!("the limit is {MAX_VALUES_FILES} files"));
        }
        match self.subscription() {
            Some(subscription) => subscription.check(),
            None if self.files.is_empty() => {
                invalid(&[], "give it a path, or files, git, oci or chart")
            }
            None if self.interval.or(self.timeout).is_some() => {
                invalid(&[], "interval and timeout are only for git, oci and chart")
            }
            None => Ok(()),
        }
    }
}
