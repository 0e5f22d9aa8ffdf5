//! Where the encrypted parts of recordings are: a folder or a bucket, as `ID/NUMBER`, or else the database.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use futures_util::{StreamExt, TryStreamExt};
use object_store::ObjectStoreExt;
use towline_api::RequestId;
use towline_runtime::causes;
use towline_storage::StorageLocation;
use towline_store::{RecordingRecord, Store};

use crate::error::{BoxError, NoAnswer};

const CALL_TIME: Duration = Duration::from_secs(5);

/// Why the store of recordings failed.
#[derive(Debug, thiserror::Error)]
#[error("{}", causes(&**.0))]
pub(super) struct StoreError(BoxError);

pub(super) async fn within_deadline<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, StoreError> {
    let outcome = tokio::time::timeout(CALL_TIME, call).await;
    outcome.unwrap_or_else(|_| Err(NoAnswer(CALL_TIME).into())).map_err(StoreError)
}

pub(super) struct PartStore {
    pub(super) database: Arc<Store>,
    /// The folder or the bucket. With `None`, new recordings go to the database.
    pub(super) files: Option<StorageLocation>,
}

fn file_name(number: u32) -> String {
    format!("{number:06}")
}

impl PartStore {
    fn directory(
        &self,
        id: RequestId,
    ) -> Result<(Arc<dyn object_store::ObjectStore>, object_store::path::Path), BoxError> {
        let files = self
            .files
            .as_ref()
            .ok_or("it is in a folder or a bucket, and this hub has no --recordings")?;
        Ok(files.directory(&id.to_string())?)
    }

    pub(super) async fn put(
        &self,
        record: &RecordingRecord,
        number: u32,
        sealed: &[u8],
    ) -> Result<(), StoreError> {
        let id = record.recording.id;
        within_deadline(async {
            if record.is_in_database {
                return Ok(self
                    .database
                    .add_recording_part(id, number, BASE64.encode(sealed))
                    .await?);
            }
            let (store, directory) = self.directory(id)?;
            store.put(&directory.join(file_name(number)), sealed.to_vec().into()).await?;
            Ok(())
        })
        .await
    }

    pub(super) async fn get(
        &self,
        record: &RecordingRecord,
        number: u32,
    ) -> Result<Vec<u8>, StoreError> {
        let id = record.recording.id;
        within_deadline(async {
            if record.is_in_database {
                let text = self.database.recording_part(id, number).await?;
                return Ok(BASE64.decode(text.ok_or("the database lacks it")?)?);
            }
            let (store, directory) = self.directory(id)?;
            Ok(store.get(&directory.join(file_name(number))).await?.bytes().await?.into())
        })
        .await
    }

    /// Deletes a recording's parts, and then its entry in the index.
    pub(super) async fn remove(&self, record: &RecordingRecord) -> Result<(), StoreError> {
        let id = record.recording.id;
        if !record.is_in_database && self.files.is_some() {
            let (store, directory) = self.directory(id).map_err(StoreError)?;
            let mut deleted = store
                .delete_stream(store.list(Some(&directory)).map_ok(|file| file.location).boxed());
            while within_deadline(async { Ok(deleted.try_next().await?) }).await?.is_some() {}
        }
        within_deadline(async { Ok(self.database.remove_recording(id).await?) }).await
    }
}
