//! The ConfigMap and the Secret that tell a claim's pods how to reach their bucket.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Serialize;
use serde_json::json;
use towline_kube::{Api, Client, Error, Metadata, PartialObject, Resource, object_meta, optional};

use super::objects::{BucketEndpoint, FINALIZER, LABEL, Reference};

/// Adds or removes the finalizer. It fails with a conflict if the object has changed since it was read.
pub(super) async fn set_finalizer<K>(
    api: &Api<'_, K>,
    metadata: &Metadata,
    is_wanted: bool,
) -> Result<(), Error> {
    if metadata.finalizers.iter().any(|name| name == FINALIZER) == is_wanted {
        return Ok(());
    }
    let others = metadata.finalizers.iter().map(String::as_str).filter(|name| *name != FINALIZER);
    let finalizers: Vec<_> = others.chain(is_wanted.then_some(FINALIZER)).collect();
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}});
    optional(api.patch(&metadata.name, &patch).await).map(drop)
}

/// A claim's ConfigMap or Secret, as it is in the cluster.
pub(super) struct Output<'a> {
    api: Api<'a, PartialObject>,
    pub(super) kind: String,
    claim: &'a Reference,
    found: Option<Metadata>,
}

impl<'a> Output<'a> {
    /// Reads the ConfigMap and the Secret that have the claim's name.
    pub(super) async fn read(client: &'a Client, claim: &'a Reference) -> Result<[Self; 2], Error> {
        let read = async |resource: Resource| {
            let kind = resource.kind.clone();
            let api = Api::<PartialObject>::new(client, resource, Some(&claim.namespace));
            let found = api.get_optional(&claim.name).await?.map(|object| object.metadata);
            Ok::<_, Error>(Self { api, kind, claim, found })
        };
        Ok([read(Resource::of::<ConfigMap>()).await?, read(Resource::of::<Secret>()).await?])
    }

    /// Returns the object if this very claim owns it.
    fn own(&self) -> Option<&Metadata> {
        self.found
            .as_ref()
            .filter(|found| found.owner_references.iter().any(|owner| owner.uid == self.claim.uid))
    }

    /// Returns whether somebody else's object has the name.
    pub(super) fn is_taken(&self) -> bool {
        self.found.is_some() && self.own().is_none()
    }

    fn metadata(&self, label: &str) -> ObjectMeta {
        let Reference { api_version, kind, namespace, name, uid } = self.claim.clone();
        let metadata = object_meta(Some(&namespace), &name);
        ObjectMeta {
            labels: Some([(LABEL.to_owned(), label.to_owned())].into()),
            finalizers: Some(vec![FINALIZER.to_owned()]),
            owner_references: Some(vec![OwnerReference {
                api_version,
                kind,
                name,
                uid,
                controller: Some(true),
                block_owner_deletion: None,
            }]),
            ..metadata
        }
    }

    /// Creates the object, or sets its data. What others have added to it stays.
    async fn write(&self, object: &impl Serialize, data: &impl Serialize) -> Result<(), Error> {
        match self.own() {
            // The object's deletion makes the next pass create it again.
            Some(own) if own.deletion_timestamp.is_some() => {
                set_finalizer(&self.api, own, false).await
            }
            Some(own) => self
                .api
                .patch(&own.name, &json!({"metadata": {"uid": own.uid}, "data": data}))
                .await
                .map(drop),
            None => self.api.create(object).await.map(drop),
        }
    }

    pub(super) async fn write_config_map(
        &self,
        label: &str,
        endpoint: &BucketEndpoint,
        ca: Option<&str>,
    ) -> Result<(), Error> {
        let entries = [
            ("BUCKET_HOST", endpoint.bucket_host.clone()),
            ("BUCKET_PORT", endpoint.bucket_port.to_string()),
            ("BUCKET_NAME", endpoint.bucket_name.clone()),
            ("BUCKET_REGION", endpoint.region.clone()),
            ("BUCKET_SUBREGION", endpoint.sub_region.clone()),
        ];
        let entries = entries.into_iter().chain(ca.map(|pem| ("ca.crt", pem.to_owned())));
        let data: BTreeMap<_, _> = entries.map(|(name, value)| (name.to_owned(), value)).collect();
        self.write(
            &ConfigMap {
                metadata: self.metadata(label),
                data: Some(data.clone()),
                ..Default::default()
            },
            &data,
        )
        .await
    }

    pub(super) async fn write_secret(
        &self,
        label: &str,
        access_key_id: &str,
        secret: &str,
    ) -> Result<(), Error> {
        let entries = [("AWS_ACCESS_KEY_ID", access_key_id), ("AWS_SECRET_ACCESS_KEY", secret)];
        let data = BTreeMap::from(
            entries.map(|(name, value)| (name.to_owned(), ByteString(value.into()))),
        );
        self.write(
            &Secret {
                metadata: self.metadata(label),
                data: Some(data.clone()),
                ..Default::default()
            },
            &data,
        )
        .await
    }

    /// Deletes the object, if it is the claim's own.
    pub(super) async fn delete(&self) -> Result<(), Error> {
        let Some(own) = self.own() else { return Ok(()) };
        set_finalizer(&self.api, own, false).await?;
        self.api.delete(&own.name).await.map(drop)
    }
}
