//! The Helm release that an addon takes over, as Helm has recorded it.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flate2::read::GzDecoder;
use serde_json::Value;
use towline_kube::{Collection, Resource, manifest};
use towline_runtime::Failure;

use super::helm::all_manifests;
use crate::api::Api;
use crate::manifest::text;
use crate::render::MAX_MIB;
use crate::{Manifest, Recipe};

pub(super) struct Predecessor {
    pub(super) revision: u32,
    pub(super) manifests: Vec<Manifest>,
}

/// Helm stores a release as gzipped JSON in base64, which the Secret encodes once more.
fn manifests_in(secret: &Value) -> Option<Vec<Manifest>> {
    let packed = BASE64.decode(BASE64.decode(text(&secret["data"]["release"])).ok()?).ok()?;
    // The record also holds the chart's files.
    let limit = (MAX_MIB as u64 * 3) << 20;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(limit).read_to_end(&mut json).ok()?;
    let release = serde_json::from_slice(&json).ok()?;
    let objects = manifest::values("", &all_manifests(&release).replace("\r\n", "\n")).ok()?;
    Some(objects.into_iter().map(Manifest::from).collect())
}

impl Predecessor {
    /// The last revision of a Helm release with the addon's name, if the caller can see one.
    pub(super) async fn find(api: &Api<'_>, recipe: &Recipe) -> Result<Option<Self>, Failure> {
        let namespace = recipe.namespace.as_str();
        let secrets = Collection {
            labels: Some(format!("owner=helm,name={},status!=uninstalled", recipe.name)),
            ..Collection::of(Resource::built_in("Secret"), Some(namespace))
        };
        let mut last = None;
        let take = |secret: Value| {
            let number = text(&secret["metadata"]["labels"]["version"]).parse::<u16>();
            let name = text(&secret["metadata"]["name"]).to_owned();
            last = last.take().max(number.ok().filter(|it| *it > 0).map(|it| (it, name)));
        };
        match api.metadata().list(&secrets, take).await? {
            Err(refusal) if refusal.code.is_server_error() => return Err(refusal.failure()),
            _ => {}
        }
        let Some((number, name)) = last else { return Ok(None) };
        let secret = api.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).await?;
        let manifests = secret.as_ref().and_then(manifests_in).ok_or_else(|| {
            Failure::failed(format!(
                "cannot read Helm's record of this release, the Secret {namespace}/{name}; delete it to go on without it"
            ))
        })?;
        Ok(Some(Self { revision: number.into(), manifests }))
    }
}
