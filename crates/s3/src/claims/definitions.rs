//! Gives a cluster the CRDs and the StorageClass that it lacks. Those that it has are never changed.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::storage::v1::StorageClass;
use serde::Serialize;
use towline_kube::{Api, Client, Error, PartialObject, Resource, manifest, object_meta};
use towline_runtime::Backoff;

use super::ClaimsOptions;
use super::objects::{Claim, ObjectBucket};

const DEFINITIONS: &str = include_str!("definitions.yaml");
/// How often a new kind is asked for before it is served.
const TRIES: usize = 12;

async fn create_if_missing(
    api: &Api<'_, PartialObject>,
    name: &str,
    object: &impl Serialize,
) -> Result<(), Error> {
    if api.exists(name).await? {
        return Ok(());
    }
    match api.create(object).await {
        Err(error) if !error.is_status(StatusCode::CONFLICT) => Err(error),
        _ => Ok(()),
    }
}

pub(super) async fn ensure(client: &Client, options: &ClaimsOptions) -> Result<(), Error> {
    let definitions =
        manifest::values("definitions.yaml", DEFINITIONS).expect("a test reads the file");
    let kind = Resource::new(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
        false,
    );
    for (resource, definition) in
        [Claim::resource(), ObjectBucket::resource()].into_iter().zip(definitions)
    {
        let name = format!("{}.{}", resource.plural, resource.group);
        create_if_missing(&Api::new(client, kind.clone(), None), &name, &definition).await?;
        let objects = Api::<PartialObject>::new(client, resource, None);
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        for _ in 0..TRIES {
            match objects.first_page(1).await {
                Err(error) if error.is_status(StatusCode::NOT_FOUND) => backoff.wait().await,
                _ => break,
            }
        }
    }
    let class = StorageClass {
        metadata: object_meta(None, &options.storage_class),
        provisioner: options.provisioner.clone(),
        reclaim_policy: Some("Delete".to_owned()),
        ..Default::default()
    };
    create_if_missing(&Api::<StorageClass>::all(client).view(), &options.storage_class, &class)
        .await
}
