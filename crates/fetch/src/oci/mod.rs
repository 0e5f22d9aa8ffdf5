//! An artifact in an OCI registry: a Helm chart, an archive of Flux's, or files that oras has pushed.

mod registry;

use std::collections::HashMap;

use http::{Method, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towline_api::objects::{OciDigest, Origin};
use towline_api::{RemoteUrl, VersionRange};

use self::registry::Registry;
use crate::access::Access;
use crate::checkout::{Checkout, Writer};
use crate::error::Error;
use crate::http::{Answer, join};
use crate::source::Source;
use crate::{archive, limits};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const FILE_NAME: &str = "org.opencontainers.image.title";

#[derive(Debug)]
pub(crate) struct Artifact {
    pub(crate) url: RemoteUrl,
    pub(crate) reference: OciReference,
}

#[derive(Debug)]
pub(crate) enum OciReference {
    Tag(String),
    Range(VersionRange),
    Digest(OciDigest),
}

#[derive(Deserialize)]
struct TagList {
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: OciDigest,
    size: u64,
    annotations: Option<HashMap<String, String>>,
}

fn decode<T: DeserializeOwned>(answer: &Answer) -> Result<T, Error> {
    serde_json::from_slice(&answer.body).map_err(|error| {
        Error::unavailable(format!("it does not answer as a registry does: {error}"))
    })
}

impl OciReference {
    /// Splits an address into its URL and its tag or digest.
    pub(crate) fn split_off(address: &str) -> Result<(&str, Option<Self>), Error> {
        let last_step = address.rfind('/').unwrap_or(0);
        let end =
            address[last_step..].find([':', '@']).map_or(address.len(), |index| last_step + index);
        let (url, suffix) = address.split_at(end);
        let reference = match suffix.split_once('@') {
            Some((_, digest)) => Some(Self::Digest(digest.parse().map_err(Error::invalid)?)),
            None => suffix.strip_prefix(':').map(|tag| Self::Tag(tag.to_owned())),
        };
        Ok((url, reference))
    }
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", towline_pki::digest(bytes))
}

/// Lists the tags as versions. A tag cannot hold a `+`, so Helm writes `_` for it.
fn versions(registry: &Registry<'_>) -> Result<Vec<String>, Error> {
    let mut all = Vec::new();
    let mut url = registry.url("tags/list?n=1000")?;
    for _ in 0..limits::TAG_PAGES {
        let answer = registry.send(Method::GET, url, limits::LISTING_BYTES)?.ok()?;
        all.extend(
            decode::<TagList>(&answer)?.tags.into_iter().flatten().map(|tag| tag.replace('_', "+")),
        );
        let next =
            answer.header(header::LINK).and_then(|link| link.strip_prefix('<')?.split_once('>'));
        let Some((next, _)) = next else { return Ok(all) };
        url = join(&answer.url, next)?;
    }
    Err(Error::unavailable(format!("it has over {} pages of tags", limits::TAG_PAGES)))
}

fn digest_of_tag(registry: &Registry<'_>, tag: &str) -> Result<String, Error> {
    let url = registry.url(&format!("manifests/{}", tag.replace('+', "_")))?;
    let answer = registry.send(Method::HEAD, url.clone(), limits::LISTING_BYTES)?;
    if answer.status == 404 {
        return Err(Error::unavailable(format!("it has no tag \"{tag}\"")));
    }
    // A registry need not send this header.
    match answer
        .ok()?
        .header("docker-content-digest")
        .and_then(|text| text.parse::<OciDigest>().ok())
    {
        Some(digest) => Ok(digest.to_string()),
        None => Ok(digest_of(&registry.send(Method::GET, url, limits::LISTING_BYTES)?.ok()?.body)),
    }
}

fn verified(registry: &Registry<'_>, folder: &str, digest: &str) -> Result<Answer, Error> {
    let answer = registry
        .send(Method::GET, registry.url(&format!("{folder}/{digest}"))?, limits::DOWNLOAD_BYTES)?
        .ok()?;
    match digest_of(&answer.body) == digest {
        true => Ok(answer),
        false => Err(Error::unavailable(format!("what it sends for {digest} has another digest"))),
    }
}

impl Source for Artifact {
    fn url(&self) -> &RemoteUrl {
        &self.url
    }

    fn resolve(&self, access: &Access<'_>) -> Result<Origin, Error> {
        let origin = |reference, digest| Origin {
            reference,
            digest: Some(digest),
            ..Origin::at(self.url.clone())
        };
        let range = match &self.reference {
            OciReference::Digest(digest) => return Ok(origin(None, digest.to_string())),
            OciReference::Tag(tag) => {
                return Ok(origin(
                    Some(tag.clone()),
                    digest_of_tag(&Registry::of(access, &self.url)?, tag)?,
                ));
            }
            OciReference::Range(range) => range,
        };
        let registry = Registry::of(access, &self.url)?;
        let tag = range.highest(versions(&registry)?, |version| version);
        let tag =
            tag.ok_or_else(|| Error::unavailable(format!("it has no tag in the range {range}")))?;
        // A version's tag is taken to stay where it is, which saves a request at each check.
        let key = format!("{self:?}");
        let known = access
            .client
            .memory
            .get::<Origin>(&key)
            .filter(|known| known.reference.as_ref() == Some(&tag));
        let version = known.map_or_else(
            || digest_of_tag(&registry, &tag).map(|digest| origin(Some(tag.clone()), digest)),
            Ok,
        )?;
        access.client.memory.set(key, version.clone());
        Ok(version)
    }

    fn download(&self, access: &Access<'_>, version: Origin) -> Result<Checkout, Error> {
        let registry = Registry::of(access, &self.url)?;
        let Manifest { layers } = decode(&verified(
            &registry,
            "manifests",
            version.digest.as_deref().unwrap_or_default(),
        )?)?;
        if layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size))
            > limits::DOWNLOAD_BYTES as u64
        {
            return Err(Error::invalid(format!(
                "it is over the limit of {} MiB",
                limits::DOWNLOAD_BYTES >> 20
            )));
        }
        if layers.is_empty() {
            return Err(Error::invalid(
                "it has no layer, so it is no chart and no artifact of files",
            ));
        }
        let content = |layer: &Layer| {
            verified(&registry, "blobs", layer.digest.as_str()).map(|answer| answer.body)
        };
        if let Some(chart) = layers.iter().find(|layer| layer.media_type == CHART_LAYER) {
            let name =
                format!("{}.tgz", self.url.repository().rsplit('/').next().unwrap_or_default());
            return Writer::single_file(&name, &content(chart)?, version, access);
        }
        Writer::checkout(version, access, |writer| {
            layers.iter().try_for_each(|layer| {
                let name = layer.annotations.as_ref().and_then(|all| all.get(FILE_NAME));
                match name {
                    _ if layer.media_type.ends_with("gzip") => {
                        archive::unpack(&content(layer)?, writer)
                    }
                    Some(name) => content(layer).and_then(|bytes| {
                        writer.file(name.as_ref(), bytes.len() as u64, &bytes[..])
                    }),
                    None => Err(Error::invalid(format!(
                        "its layer of the type {} is no gzipped archive, and has no file name",
                        layer.media_type
                    ))),
                }
            })
        })
    }
}
