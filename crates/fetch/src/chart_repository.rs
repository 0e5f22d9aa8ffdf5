//! A chart in a Helm repository that has an `index.yaml`.

use std::collections::HashMap;
use std::sync::Arc;

use http::{StatusCode, header};
use serde::Deserialize;
use towline_api::objects::Origin;
use towline_api::{RemoteUrl, VersionRange, closest_match};
use towline_runtime::{files, yaml};

use crate::access::Access;
use crate::checkout::{Checkout, Writer};
use crate::error::Error;
use crate::http::{Request, below, join};
use crate::limits;
use crate::oci::{Artifact, OciReference};
use crate::source::Source;

#[derive(Debug)]
pub(crate) struct ChartInIndex {
    pub(crate) repository: RemoteUrl,
    pub(crate) name: String,
    pub(crate) range: VersionRange,
}

#[derive(Deserialize)]
struct Index {
    entries: HashMap<String, Vec<Option<Entry>>>,
}

#[derive(Clone, Deserialize)]
struct Entry {
    version: Option<String>,
    urls: Option<Vec<String>>,
    digest: Option<String>,
}

/// The entry that was chosen, and the conditional headers that ask whether its index has changed.
struct Choice {
    entry: Entry,
    conditions: Vec<(header::HeaderName, String)>,
}

fn parse(body: &[u8]) -> Result<Index, Error> {
    let invalid = |problem: &str| {
        Error::unavailable(format!(
            "its index.yaml is not valid: {}",
            yaml::without_secrets(problem)
        ))
    };
    let text = files::decode(body).ok_or_else(|| invalid("it is no text"))?;
    // The download's limit bounds the work, and a large repository is far over the default budget.
    let options = serde_saphyr::options! { with_snippet: false, budget: None };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| invalid(&error.to_string()))
}

impl ChartInIndex {
    fn key(&self) -> String {
        format!("{self:?}")
    }

    fn choose(&self, index: &Index) -> Result<Entry, Error> {
        let Self { name, range, .. } = self;
        let entries = index.entries.get(name).ok_or_else(|| {
            let near = closest_match(name, index.entries.keys().map(String::as_str));
            let advice = near.map(|near| format!("; did you mean \"{near}\"?")).unwrap_or_default();
            Error::unavailable(format!("it has no chart \"{name}\"{advice}"))
        })?;
        let entry = range.highest(entries.iter().flatten(), |entry| {
            entry.version.as_deref().unwrap_or_default()
        });
        entry.cloned().ok_or_else(|| {
            Error::unavailable(format!("its chart \"{name}\" has no version in the range {range}"))
        })
    }

    fn ask_index(&self, access: &Access<'_>) -> Result<Arc<Choice>, Error> {
        let known: Option<Arc<Choice>> = access.client.memory.get(&self.key());
        let mut request =
            Request::get(below(self.repository.url(), "index.yaml")?, limits::DOWNLOAD_BYTES);
        request.headers.extend(known.iter().flat_map(|known| known.conditions.clone()));
        let answer = access.send(request)?;
        if let Some(known) = known.filter(|_| answer.status == StatusCode::NOT_MODIFIED) {
            return Ok(known);
        }
        let answer = answer.ok()?;
        let conditions = Vec::from_iter(condition(|name| answer.header(name)));
        let choice = Arc::new(Choice { entry: self.choose(&parse(&answer.body)?)?, conditions });
        access.client.memory.set(self.key(), choice.clone());
        Ok(choice)
    }
}

/// Returns the header by which a later request asks whether the file has changed since this response.
///
/// `Last-Modified` counts whole seconds, and so do the ETags that web servers make of it. A file that was
/// fetched in the second of its last change may change again unnoticed, so it gets no condition.
fn condition<'a>(
    header: impl Fn(header::HeaderName) -> Option<&'a str>,
) -> Option<(header::HeaderName, String)> {
    let modified = header(header::LAST_MODIFIED);
    if modified.is_some() && modified == header(header::DATE) {
        return None;
    }
    let by_tag = header(header::ETAG).map(|tag| (header::IF_NONE_MATCH, tag));
    let by_time = modified.filter(|_| header(header::DATE).is_some());
    let (name, value) = by_tag.or(by_time.map(|time| (header::IF_MODIFIED_SINCE, time)))?;
    Some((name, value.to_owned()))
}

impl Entry {
    fn origin(&self, repository: &RemoteUrl) -> Origin {
        let digest = self
            .digest
            .as_deref()
            .map(|digest| digest.trim_start_matches("sha256:"))
            .filter(|digits| !digits.is_empty());
        Origin {
            reference: self.version.clone(),
            digest: digest.map(|digits| format!("sha256:{digits}")),
            ..Origin::at(repository.clone())
        }
    }
}

impl Source for ChartInIndex {
    fn url(&self) -> &RemoteUrl {
        &self.repository
    }

    fn resolve(&self, access: &Access<'_>) -> Result<Origin, Error> {
        Ok(self.ask_index(access)?.entry.origin(&self.repository))
    }

    fn download(&self, access: &Access<'_>, _: Origin) -> Result<Checkout, Error> {
        let known = access.client.memory.get(&self.key());
        let choice: Arc<Choice> = known.map_or_else(|| self.ask_index(access), Ok)?;
        let origin = choice.entry.origin(&self.repository);
        let address = choice.entry.urls.iter().flatten().next();
        let address =
            address.ok_or_else(|| Error::invalid(format!("its index has no URL for {origin}")))?;
        let file_name = format!("{}.tgz", self.name.replace('/', "-"));
        let archive = if address.starts_with("oci://") {
            let (url, reference) = OciReference::split_off(address)?;
            let version = || OciReference::Tag(origin.reference.clone().unwrap_or_default());
            let artifact = Artifact {
                url: url.parse().map_err(Error::invalid)?,
                reference: reference.unwrap_or_else(version),
            };
            let checkout = artifact.download(access, artifact.resolve(access)?)?;
            let file =
                checkout.single_file().ok_or_else(|| Error::invalid("its artifact is no chart"))?;
            std::fs::read(file)?.into()
        } else {
            let url = join(&below(self.repository.url(), "")?, address)?;
            let request = Request {
                source: self.repository.url().clone(),
                ..Request::get(url, limits::DOWNLOAD_BYTES)
            };
            let archive = access.send(request)?.ok()?.body;
            let found = format!("sha256:{}", towline_pki::digest(&archive));
            if origin.digest.as_ref().is_some_and(|listed| *listed != found) {
                return Err(Error::unavailable(format!(
                    "the archive of {origin} does not have the digest that its index gives"
                )));
            }
            archive
        };
        Writer::single_file(&file_name, &archive, origin, access)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_that_has_changed_in_this_very_second_is_fetched_again() {
        let [earlier, now] = ["Mon, 01 Jan 2024 10:00:00 GMT", "Mon, 01 Jan 2024 10:00:01 GMT"];
        let asks = |sent: &[(&str, &str)]| {
            let header = |name: header::HeaderName| Some(sent.iter().find(|one| name == one.0)?.1);
            condition(header).map(|(name, _)| name)
        };
        assert_eq!(asks(&[("date", now), ("last-modified", now)]), None);
        assert_eq!(asks(&[("date", now), ("last-modified", now), ("etag", "a")]), None);
        assert_eq!(asks(&[("last-modified", earlier)]), None);
        assert_eq!(asks(&[("date", now), ("etag", "a")]), Some(header::IF_NONE_MATCH));
        assert_eq!(
            asks(&[("date", now), ("last-modified", earlier)]),
            Some(header::IF_MODIFIED_SINCE)
        );
    }
}
