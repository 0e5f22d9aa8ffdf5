//! A value of any size, as gzipped JSON in as many Secrets as it takes.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::future::{join_all, try_join_all};
use http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::Nonce;
use towline_kube::{Collection, PartialObject};
use towline_runtime::Failure;

use super::head::{Blob, Head};
use super::store::{INVENTORY_LABEL, InventoryStore, PART_TYPE, head_name, secrets};
use crate::api::Verb;
use crate::error::Error;
use crate::manifest::ownership::OWNER;

/// The size of one part, which is well within the 1 MiB that a Secret can hold.
const PART_BYTES: usize = 512 << 10;
const PART_KEY: &str = "part";
const MAX_BYTES: u64 = 128 << 20;

/// A Secret that holds part of some blob of this addon.
pub(super) struct BlobPart {
    blob: Nonce,
    name: String,
    uid: String,
}

impl InventoryStore<'_> {
    fn part_name(&self, id: Nonce, index: usize) -> String {
        format!("{}.{id}.{index}", head_name(&self.addon.name))
    }

    pub(crate) async fn save_blob(&self, value: &impl Serialize) -> Result<Blob, Error> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let json = serde_json::to_vec(value).map_err(Failure::failed)?;
        let bytes =
            encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Failure::failed)?;
        let blob = Blob {
            id: towline_pki::random(),
            parts: bytes.len().div_ceil(PART_BYTES).try_into().map_err(Failure::failed)?,
        };
        let api = self.api.metadata();
        let collection = secrets().path(Some(self.addon.inventory_namespace.as_str()));
        let write = async |(index, chunk): (usize, &[u8])| {
            let name = self.part_name(blob.id, index);
            let mut secret = self.secret(&name, PART_TYPE, PART_KEY, chunk.to_vec());
            secret.immutable = Some(true);
            secret.metadata.annotations = Some([(OWNER.to_owned(), name)].into());
            match api.write(Verb::Create, &collection, &secret).await? {
                // An earlier attempt created the Secret, but its response was lost.
                response if response.code == StatusCode::CONFLICT => Ok(()),
                response => response.check().map_err(|source| self.access_error(source)),
            }
        };
        try_join_all(bytes.chunks(PART_BYTES).enumerate().map(write)).await.map(|_| blob)
    }

    /// Loads a blob. Returns `None` if a part is missing or damaged.
    pub(super) async fn load_blob<T: DeserializeOwned>(
        &self,
        blob: &Blob,
    ) -> Result<Option<T>, Error> {
        let read =
            async |index| self.api.get::<Secret>(&self.path(&self.part_name(blob.id, index))).await;
        let parts = try_join_all((0..blob.parts.into()).map(read)).await?;
        let parts: Option<Vec<Vec<u8>>> =
            parts.into_iter().map(|part| Some(part?.data?.remove(PART_KEY)?.0)).collect();
        Ok(parts.and_then(|parts| {
            let mut json = Vec::new();
            GzDecoder::new(&parts.concat()[..]).take(MAX_BYTES).read_to_end(&mut json).ok()?;
            serde_json::from_slice(&json).ok()
        }))
    }

    /// Lists the addon's parts. Someone's copy of a part is skipped, because its annotation names the original.
    pub(super) async fn parts(&self) -> Result<Vec<BlobPart>, Error> {
        let mut found = Vec::new();
        let prefix = format!("{}.", head_name(&self.addon.name));
        let visit = |PartialObject { metadata }| {
            let rest = metadata.name.strip_prefix(&prefix);
            let blob = rest.and_then(|rest| rest.split_once('.')?.0.parse().ok());
            if let Some(blob) = blob.filter(|_| metadata.annotation(OWNER) == Some(&metadata.name))
            {
                found.push(BlobPart { blob, name: metadata.name, uid: metadata.uid });
            }
        };
        let labels = Some(format!("{INVENTORY_LABEL}={}", self.addon.name));
        let collection = Collection {
            labels,
            ..Collection::of(secrets(), Some(self.addon.inventory_namespace.as_str()))
        };
        self.api
            .metadata()
            .list(&collection, visit)
            .await?
            .map_err(|refusal| self.access_error(refusal))?;
        Ok(found)
    }

    /// Deletes the parts that `head` does not refer to. The next run removes any that could not be deleted.
    pub(super) async fn delete_unreferenced(&self, parts: Vec<BlobPart>, head: &Head) {
        let named: Vec<Nonce> = head
            .inventory
            .iter()
            .chain(head.revisions.iter().map(|stored| &stored.manifests))
            .map(|blob| blob.id)
            .collect();
        let delete = async |BlobPart { name, uid, .. }| {
            let same = Preconditions { uid: Some(uid), resource_version: None };
            self.api.delete(&self.path(&name), same, None).await
        };
        join_all(parts.into_iter().filter(|part| !named.contains(&part.blob)).map(delete)).await;
    }
}
