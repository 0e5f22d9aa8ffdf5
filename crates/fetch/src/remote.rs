//! A source, and the settings with which it is reached.

use std::sync::Arc;

use towline_api::objects::{GitSource, Location, OciSource, Subscription};
use towline_api::{RemoteUrl, VersionRange, is_loopback};

use crate::access::Settings;
use crate::chart_repository::ChartInIndex;
use crate::checkout::Checkout;
use crate::error::Error;
use crate::git::{GitReference, GitRepository};
use crate::oci::{Artifact, OciReference};
use crate::source::Source;

/// A source, and the file or directory in it that is wanted.
#[derive(Debug, Clone)]
pub struct Remote {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) settings: Settings,
    /// The path within the source. It is empty for the whole source.
    pub path: String,
}

fn git_reference(git: &GitSource) -> GitReference {
    match git {
        GitSource { branch: Some(name), .. } => GitReference::Branch(name.to_string()),
        GitSource { tag: Some(name), .. } => GitReference::Tag(name.to_string()),
        GitSource { semver: Some(range), .. } => GitReference::Range(range.clone()),
        GitSource { commit: Some(id), .. } => GitReference::Commit(id.as_str().to_lowercase()),
        _ => GitReference::Head,
    }
}

fn oci_reference(oci: &OciSource) -> OciReference {
    match oci {
        OciSource { tag: Some(name), .. } => OciReference::Tag(name.to_string()),
        OciSource { semver: Some(range), .. } => OciReference::Range(range.clone()),
        OciSource { digest: Some(digest), .. } => OciReference::Digest(digest.clone()),
        _ => OciReference::Tag("latest".to_owned()),
    }
}

impl Remote {
    pub(crate) fn new(source: impl Source + 'static, path: &str) -> Self {
        Self { source: Arc::new(source), settings: Settings::default(), path: path.to_owned() }
    }

    /// Names a chart in a repository, which has an index or is in a registry.
    pub fn chart(
        repository: &RemoteUrl,
        name: &str,
        range: Option<VersionRange>,
    ) -> Result<Self, Error> {
        let range = range.unwrap_or_else(VersionRange::any);
        if repository.scheme() != "oci" {
            let chart =
                ChartInIndex { repository: repository.clone(), name: name.to_owned(), range };
            return Ok(Self::new(chart, ""));
        }
        let url = format!("{}/{name}", repository.to_string().trim_end_matches('/'));
        let reference = match range.exact() {
            Some(version) => OciReference::Tag(version.to_owned()),
            None => OciReference::Range(range),
        };
        Ok(Self::new(Artifact { url: url.parse().map_err(Error::invalid)?, reference }, ""))
    }

    /// Names what an Addon or a Repository follows.
    pub fn of(Subscription { location, timeout, .. }: Subscription<'_>) -> Result<Self, Error> {
        let (remote, ca) = match location {
            Location::Git(git) => {
                let repository = GitRepository {
                    url: git.url.clone(),
                    reference: git_reference(git),
                    signers: git.signed_by.clone(),
                };
                (Self::new(repository, git.path.as_deref().unwrap_or_default()), &git.ca)
            }
            Location::Oci(oci) => {
                let artifact = Artifact { url: oci.url.clone(), reference: oci_reference(oci) };
                (Self::new(artifact, oci.path.as_deref().unwrap_or_default()), &oci.ca)
            }
            Location::Chart(chart) => (
                Self::chart(&chart.repository, chart.name.as_str(), chart.version.clone())?,
                &chart.ca,
            ),
        };
        let settings = Settings {
            ca: ca.clone().unwrap_or_default(),
            timeout: timeout.duration(),
            allows_loopback: is_loopback(location.url().url()),
        };
        Ok(Self { settings, ..remote })
    }

    /// Returns this source as one that a file in `checkout` refers to, with that checkout's settings.
    #[must_use]
    pub fn referred_to_by(self, checkout: &Checkout) -> Self {
        Self { settings: checkout.settings.clone(), ..self }
    }

    /// Returns the URL of the repository.
    pub fn url(&self) -> &RemoteUrl {
        self.source.url()
    }

    /// Returns a text that is the same for two sources if one download serves both.
    pub fn key(&self) -> String {
        format!("{:?} {:?}", self.source, self.settings)
    }
}
