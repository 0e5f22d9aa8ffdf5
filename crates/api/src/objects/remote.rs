//! The places that the hub follows: Git repositories, OCI artifacts and chart repositories.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ValidationError, is_default, or_empty};
use crate::text::checked_text;
use crate::{Period, RemoteUrl, VersionRange};

const DEFAULT_INTERVAL: Period = Period::from_secs(60);
const MIN_INTERVAL: Period = Period::from_secs(1);
const DEFAULT_TIMEOUT: Period = Period::from_secs(60);
const MAX_TIMEOUT: Period = Period::from_secs(300);

checked_text!(
    /// The full id of a Git commit.
    CommitId,
    "commit",
    "give all 40 hexadecimal digits",
    |text| text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
);

checked_text!(
    /// The name of a branch, a tag or a chart.
    RefName,
    "name",
    "use up to 255 characters, with no space, no \"..\" and none of ~^:?*[\\%",
    |text| (1..=255).contains(&text.len())
        && !text.contains("..")
        && !text.contains(|letter: char| letter.is_control() || " ~^:?*[\\%".contains(letter))
);

checked_text!(
    /// The digest of an OCI manifest.
    OciDigest,
    "digest",
    "write it as sha256: and 64 hexadecimal digits",
    |text| text.strip_prefix("sha256:").is_some_and(|digits| {
        digits.len() == 64 && digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    })
);

/// A Git repository. Give at most one of `branch`, `tag`, `semver` and `commit`. With none, the repository's
/// default branch is followed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitSource {
    /// The repository, as `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`.
    pub url: RemoteUrl,
    /// A branch to follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<RefName>,
    /// A tag to follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<RefName>,
    /// A range of versions, such as `1.x`. The highest tag in the range is followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semver: Option<VersionRange>,
    /// The full id of one commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// A file or a directory in the repository. The default is the whole repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// CA certificates, in PEM, to trust beside the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// SSH public keys, one of which must have signed the commit. By default no signature is needed.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_empty")]
    pub signed_by: Vec<String>,
}

/// An artifact in an OCI registry, as `flux push artifact`, `helm push` or `oras push` makes it. Give at most
/// one of `tag`, `semver` and `digest`. With none, the tag `latest` is followed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OciSource {
    /// The repository, as `oci://HOST/NAME`.
    pub url: RemoteUrl,
    /// A tag to follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<RefName>,
    /// A range of versions, such as `1.x`. The highest tag in the range is followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semver: Option<VersionRange>,
    /// The digest of one artifact, as `sha256:HEX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<OciDigest>,
    /// A file or a directory in the artifact. The default is the whole artifact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// CA certificates, in PEM, to trust beside the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// A chart in a Helm repository.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ChartSource {
    /// The repository, as `https://HOST/PATH` or `oci://HOST/PATH`.
    pub repository: RemoteUrl,
    /// The chart's name.
    pub name: RefName,
    /// A version, or a range as Helm reads it. The default is the highest version that is no pre-release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<VersionRange>,
    /// CA certificates, in PEM, to trust beside the system's. By default there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
}

/// One of the places that can be followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Location<'a> {
    /// A Git repository.
    Git(&'a GitSource),
    /// An artifact in a registry.
    Oci(&'a OciSource),
    /// A chart in a repository.
    Chart(&'a ChartSource),
}

/// What an object follows, and how often.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// The place to follow.
    pub location: Location<'a>,
    /// The time between two checks.
    pub interval: Period,
    /// The time limit of one request.
    pub timeout: Period,
}

impl<'a> Location<'a> {
    /// Returns the URL of the repository.
    pub fn url(self) -> &'a RemoteUrl {
        match self {
            Self::Git(git) => &git.url,
            Self::Oci(oci) => &oci.url,
            Self::Chart(chart) => &chart.repository,
        }
    }

    fn check(self) -> Result<(), ValidationError> {
        let (field, schemes, references, path) = match self {
            Self::Git(git) => {
                let GitSource { branch, tag, semver, commit, .. } = git;
                let given = [branch.is_some(), tag.is_some(), semver.is_some(), commit.is_some()];
                ("git", "https:// or ssh://", given.to_vec(), &git.path)
            }
            Self::Oci(oci) => {
                let given = [oci.tag.is_some(), oci.semver.is_some(), oci.digest.is_some()];
                ("oci", "oci://", given.to_vec(), &oci.path)
            }
            Self::Chart(_) => ("chart", "https:// or oci://", Vec::new(), &None),
        };
        let invalid = |problem: &str| Err(ValidationError::at(&["spec", "source", field], problem));
        let url = self.url();
        if !schemes.contains(url.scheme()) {
            return invalid(&format!("its URL must start with {schemes}"));
        }
        if url.scheme() == "oci" && url.repository().contains([':', '@']) {
            return invalid("its URL must have no tag or digest, which have fields of their own");
        }
        if references.iter().filter(|is_given| **is_given).count() > 1 {
            return invalid("it says in two ways which version to take; keep one");
        }
        if path.iter().any(|path| path.split('/').any(|step| step == "..")) {
            return invalid("its path cannot have \"..\"");
        }
        Ok(())
    }
}

impl<'a> Subscription<'a> {
    pub(super) fn new(
        location: Location<'a>,
        interval: Option<Period>,
        timeout: Option<Period>,
    ) -> Self {
        let interval = interval.unwrap_or(DEFAULT_INTERVAL);
        Self { location, interval, timeout: timeout.unwrap_or(DEFAULT_TIMEOUT) }
    }

    pub(super) fn check(self) -> Result<(), ValidationError> {
        let invalid =
            |field, problem| Err(ValidationError::at(&["spec", "source", field], problem));
        if self.interval < MIN_INTERVAL {
            return invalid("interval", format!("it must be at least {MIN_INTERVAL}"));
        }
        if self.timeout.duration().is_zero() || self.timeout > MAX_TIMEOUT {
            return invalid("timeout", format!("it must be over 0, and at most {MAX_TIMEOUT}"));
        }
        self.location.check()
    }
}

/// The version of a source that some files came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The repository.
    pub url: RemoteUrl,
    /// The branch, the tag or the chart's version. It is null if a commit or a digest was asked for.
    pub reference: Option<String>,
    /// The commit's id. It is null unless the source is in Git.
    pub commit: Option<String>,
    /// The digest of the artifact or the chart. It is null for Git.
    pub digest: Option<String>,
    /// The commit's author. It is null unless the source is in Git.
    pub author: Option<String>,
    /// The first line of the commit's message. It is null unless the source is in Git.
    pub subject: Option<String>,
}

impl Origin {
    /// Returns an origin of which only the repository is known.
    pub fn at(url: RemoteUrl) -> Self {
        Self { url, reference: None, commit: None, digest: None, author: None, subject: None }
    }

    /// Returns whether both name the same version. Only a download tells the author and the subject.
    pub fn is_same_version(&self, other: &Self) -> bool {
        (&self.url, &self.reference, &self.commit, &self.digest)
            == (&other.url, &other.reference, &other.commit, &other.digest)
    }
}

/// Writes the reference and the start of the commit or the digest, as in `main@1a2b3c4d5e6f`.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.commit.as_deref().or(self.digest.as_deref());
        let id = id.map(|id| id.trim_start_matches("sha256:").chars().take(12).collect::<String>());
        f.write_str(&Vec::from_iter(self.reference.clone().into_iter().chain(id)).join("@"))
    }
}

/// How far the hub has followed a source.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    /// The newest version that the hub has accepted.
    pub accepted: Option<Origin>,
    /// Why the hub has nothing newer, if its last check has failed.
    pub problem: Option<SourceProblem>,
}

/// Why a check of a source has changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceProblem {
    /// The version that was refused. It is null if the source could not be asked for its version.
    pub origin: Option<Origin>,
    /// The cause, and what to do about it.
    pub message: String,
    /// When the checks began to fail.
    pub since: Timestamp,
}

impl fmt::Display for SourceProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.iter().try_for_each(|origin| write!(f, "{origin} is refused: "))?;
        f.write_str(&self.message)
    }
}

impl SourceStatus {
    /// Returns the lines that `towline get KIND NAME` shows.
    pub(super) fn lines(&self) -> Vec<String> {
        let accepted = self.accepted.iter().map(|origin| {
            let by = origin.author.as_ref().map(|author| format!(", by {author}"));
            let subject = origin.subject.as_ref().map(|subject| format!(": {subject}"));
            let commit: String = by.into_iter().chain(subject).collect();
            format!("source {} is at {origin}{commit}", origin.url)
        });
        let problem = self.problem.iter();
        accepted
            .chain(problem.map(|problem| format!("since {:.0}, {problem}", problem.since)))
            .collect()
    }
}
