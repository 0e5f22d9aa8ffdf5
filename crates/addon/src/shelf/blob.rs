//! A value of any size, as gzipped JSON in as many Secrets as it takes.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::future::{join_all, try_join_all};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::Nonce;
use towline_kube::Collection;
use towline_runtime::Failure;

use super::{Head, LABEL, PART_TYPE, Shelf, head_name, secrets};
use crate::api::Verb;
use crate::manifest::text;
use crate::marks::OWNER;

/// A Secret holds 1 MiB.
const PART_BYTES: usize = 512 << 10;
const MAX_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    id: Nonce,
    parts: u8,
}

/// A Secret that holds part of some blob of this addon.
pub(super) struct Part {
    blob: Nonce,
    name: String,
    uid: Value,
}

impl Shelf<'_> {
    fn part_name(&self, id: Nonce, index: usize) -> String {
        format!("{}.{id}.{index}", head_name(&self.addon.name))
    }

    pub(crate) async fn store(&self, value: &impl Serialize) -> Result<Blob, Failure> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let json = serde_json::to_vec(value).map_err(Failure::failed)?;
        let bytes =
            encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Failure::failed)?;
        let blob = Blob {
            id: towline_pki::random(),
            parts: bytes.len().div_ceil(PART_BYTES).try_into().map_err(Failure::failed)?,
        };
        let (api, collection) =
            (self.api.metadata(), secrets().path(Some(self.addon.home.as_str())));
        let write = async |(index, chunk)| {
            let name = self.part_name(blob.id, index);
            let mut secret = self.secret(&name, PART_TYPE, "part", chunk);
            (secret["immutable"], secret["metadata"]["annotations"][OWNER]) =
                (true.into(), name.into());
            match api.call(Verb::Create, &collection, Some(&secret)).await? {
                // An earlier try has arrived.
                reply if reply.code == StatusCode::CONFLICT => Ok(()),
                reply => reply.ok().map(drop).map_err(|failure| self.explain(failure)),
            }
        };
        try_join_all(bytes.chunks(PART_BYTES).enumerate().map(write)).await.map(|_| blob)
    }

    /// None if a part is missing or damaged.
    pub(super) async fn load<T: DeserializeOwned>(
        &self,
        blob: &Blob,
    ) -> Result<Option<T>, Failure> {
        let read = async |index| self.api.get(&self.path(&self.part_name(blob.id, index))).await;
        let parts = try_join_all((0..blob.parts.into()).map(read)).await?;
        let parts: Option<Vec<Vec<u8>>> = parts
            .into_iter()
            .map(|part| BASE64.decode(text(&part?["data"]["part"])).ok())
            .collect();
        Ok(parts.and_then(|parts| {
            let mut json = Vec::new();
            GzDecoder::new(&parts.concat()[..]).take(MAX_BYTES).read_to_end(&mut json).ok()?;
            serde_json::from_slice(&json).ok()
        }))
    }

    /// Not someone's copy of one, whose annotation names the original.
    pub(super) async fn parts(&self) -> Result<Vec<Part>, Failure> {
        let (mut found, prefix) = (Vec::new(), format!("{}.", head_name(&self.addon.name)));
        let take = |secret: Value| {
            let metadata = &secret["metadata"];
            let name = text(&metadata["name"]);
            let blob =
                name.strip_prefix(&prefix).and_then(|rest| rest.split_once('.')?.0.parse().ok());
            let blob = blob.filter(|_| metadata["annotations"][OWNER] == name);
            found.extend(blob.map(|blob| Part {
                blob,
                name: name.to_owned(),
                uid: metadata["uid"].clone(),
            }));
        };
        let labels = Some(format!("{LABEL}={}", self.addon.name));
        let collection =
            Collection { labels, ..Collection::of(secrets(), Some(self.addon.home.as_str())) };
        self.api
            .metadata()
            .list(&collection, take)
            .await?
            .map_err(|refusal| self.explain(refusal.failure()))?;
        Ok(found)
    }

    /// Those that `head` does not name. What fails here is swept by the next run.
    pub(super) async fn sweep(&self, parts: Vec<Part>, head: &Head) {
        let named: Vec<Nonce> = head
            .inventory
            .iter()
            .chain(head.revisions.iter().map(|stored| &stored.manifests))
            .map(|blob| blob.id)
            .collect();
        let delete = async |Part { name, uid, .. }| {
            self.api
                .call(
                    Verb::Delete,
                    &self.path(&name),
                    Some(&json!({"preconditions": {"uid": uid}})),
                )
                .await
        };
        join_all(parts.into_iter().filter(|part| !named.contains(&part.blob)).map(delete)).await;
    }
}
