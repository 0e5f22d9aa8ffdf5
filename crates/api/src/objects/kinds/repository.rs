//! The kind Repository: a directory of the hub's own objects, which the hub follows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::validation::require_unit;
use crate::objects::{
    GitSource, Kind, Location, Metadata, ObjectReference, OciSource, Resource, SourceStatus,
    Subscription, Table, ValidationError, cell, is_default,
};
use crate::{Period, printable};

const MAX_LINE_CHARS: usize = 4000;

/// Makes the hub follow a directory of Addons and other objects. The hub applies each commit whole or not at
/// all, and deletes the objects that it made from the directory once they leave it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Repository {
    /// Where the directory is. Give either `git` or `oci`.
    pub source: RepositorySource,
    /// The kinds that the directory may hold. Whoever can push a Grant can make themselves an administrator.
    /// The default is `[Addon]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kinds: Option<Vec<Kind>>,
    /// Takes over objects that already exist and belong to no other Repository. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// While this is `true`, the hub takes no commit, and the objects can be changed by hand. The default is
    /// `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

/// Where a Repository's directory is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RepositorySource {
    /// A Git repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// An artifact in an OCI registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// How often the hub checks for a new version. The default is `1m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Period>,
    /// How long one request to the source may take. The default is `1m`, and the limit is `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Period>,
}

/// How far the hub has followed a Repository.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepositoryStatus {
    /// The version that was last applied, and why no later one was.
    #[serde(flatten)]
    pub source: SourceStatus,
    /// The objects that the Repository manages.
    pub objects: Vec<ObjectReference>,
    /// What its authors probably did not intend, and the Planes that have left the directory.
    pub warnings: Vec<String>,
}

impl Repository {
    /// Returns what the Repository follows.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        let RepositorySource { git, oci, interval, timeout } = &self.source;
        let location = git.as_ref().map(Location::Git).xor(oci.as_ref().map(Location::Oci))?;
        Some(Subscription::new(location, *interval, *timeout))
    }

    /// Returns whether the directory may hold objects of this kind.
    pub fn may_manage(&self, kind: Kind) -> bool {
        self.kinds.as_deref().unwrap_or(&[Kind::Addon]).contains(&kind)
    }
}

impl Resource for Repository {
    type Status = RepositoryStatus;

    const NAME: &str = "repository";
    const PLURAL: &str = "repositories";
    const MAX_OBJECTS: usize = 200;

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        require_unit(object, &["spec", "source", "interval"])?;
        require_unit(object, &["spec", "source", "timeout"])
    }

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        if self.may_manage(Kind::Repository) {
            let problem =
                "a Repository cannot manage Repositories, since those could manage any kind";
            return Err(ValidationError::at(&["spec", "kinds"], problem));
        }
        let missing = || ValidationError::at(&["spec", "source"], "give either git or oci");
        self.subscription().ok_or_else(missing)?.check()
    }

    fn table(objects: &[Value]) -> Table {
        let row = |object: &Value| {
            let status = RepositoryStatus::deserialize(&object["status"]).ok();
            let count = status.as_ref().map_or(0, |status| status.objects.len());
            let source = status.map(|status| status.source).unwrap_or_default();
            let suspended =
                (object["spec"]["suspend"] == true).then(|| "it is suspended".to_owned());
            [
                cell(object, "/metadata/name"),
                cell(object, "/spec/source/git/url") + &cell(object, "/spec/source/oci/url"),
                source.accepted.map(|origin| origin.to_string()).unwrap_or_default(),
                count.to_string(),
                suspended.or(source.problem.map(|problem| problem.to_string())).unwrap_or_default(),
            ]
        };
        Table::new(["NAME", "URL", "VERSION", "OBJECTS", "PROBLEM"], objects.iter().map(row))
    }

    fn describe(object: &Value) -> Result<String, serde_json::Error> {
        let status = RepositoryStatus::deserialize(&object["status"])?;
        let name = cell(object, "/metadata/name");
        let state = if object["spec"]["suspend"] == true { " is suspended, and" } else { "" };
        let mut lines =
            vec![format!("repository {name}{state} manages {} objects", status.objects.len())];
        lines.extend(status.source.lines());
        lines.extend(status.warnings.iter().map(|warning| format!("warning: {warning}")));
        lines.extend(status.objects.iter().map(ToString::to_string));
        Ok(lines.iter().map(|line| printable(line, MAX_LINE_CHARS) + "\n").collect())
    }
}
