//! The Helm release that an addon takes over, as Helm has recorded it.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use towline_kube::{Collection, PartialObject, Resource, manifest};
use towline_runtime::Failure;

use crate::api::ApiSession;
use crate::error::Error;
use crate::manifest::Manifest;
use crate::render::RenderInput;
use crate::source::file::MAX_MIB;
use crate::source::helm::ReleaseRecord;

pub(super) struct HelmRelease {
    pub(super) revision: u32,
    pub(super) manifests: Vec<Manifest>,
}

/// Helm stores a release as gzipped JSON in base64, which the Secret encodes once more.
fn manifests_in(secret: &Secret) -> Option<Vec<Manifest>> {
    let packed = BASE64.decode(&secret.data.as_ref()?.get("release")?.0).ok()?;
    // The record also holds the chart's files.
    let limit = (MAX_MIB as u64 * 3) << 20;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(limit).read_to_end(&mut json).ok()?;
    let release: ReleaseRecord = serde_json::from_slice(&json).ok()?;
    let objects = manifest::values("", &release.all_manifests().replace("\r\n", "\n")).ok()?;
    Some(objects.into_iter().map(Manifest::from).collect())
}

impl HelmRelease {
    /// Finds the last revision of a Helm release with the addon's name, if the caller may list it.
    pub(super) async fn find(
        api: &ApiSession<'_>,
        input: &RenderInput,
    ) -> Result<Option<Self>, Error> {
        let namespace = input.namespace.as_str();
        let secrets = Collection {
            labels: Some(format!("owner=helm,name={},status!=uninstalled", input.name)),
            ..Collection::of(Resource::of::<Secret>(), Some(namespace))
        };
        let mut last = None;
        let visit = |PartialObject { metadata }| {
            let number = metadata.label("version").unwrap_or_default().parse::<u16>();
            let name = metadata.name;
            last = last.take().max(number.ok().filter(|it| *it > 0).map(|it| (it, name)));
        };
        match api.metadata().list(&secrets, visit).await? {
            Err(refusal) if refusal.code.is_server_error() => return Err(refusal.into()),
            _ => {}
        }
        let Some((number, name)) = last else { return Ok(None) };
        let secret = api.get(&Resource::of::<Secret>().path_of(Some(namespace), &name)).await?;
        let manifests = secret.as_ref().and_then(manifests_in).ok_or_else(|| {
            Failure::failed(format!(
                "cannot read Helm's record of this release, the Secret {namespace}/{name}; delete it to go on without it"
            ))
        })?;
        Ok(Some(Self { revision: number.into(), manifests }))
    }
}
