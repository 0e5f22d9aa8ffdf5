//! Stores planes' backups in a directory or an S3 bucket, as `PLANE/TIME.backup`.

mod archive;
pub(crate) mod clone;
mod history;
mod journal;
mod recorder;
mod source;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use object_store::path::Path;
use object_store::{GetResult, ObjectStore, ObjectStoreExt, WriteMultipart};
use tokio_util::io::StreamReader;
use towline_api::v1::PlaneBackup;
use towline_api::{BackupId, ClusterName, printable};
use towline_pki::Passphrase;
use towline_runtime::{causes, files};
use towline_storage::{LocationError, StorageLocation};

pub use self::archive::BackupManifest;
use self::archive::{Reader, Writer};
pub use self::recorder::{Recorder, RecordingInputs};
pub use self::source::{RestorePoint, RestoreSource};
use crate::entry::Entry;
use crate::error::StepError;

const SUFFIX: &str = ".backup";
const BEFORE_RESTORE: &str = ".before-restore";
/// The smallest part that S3 accepts in a multipart upload.
const PART_BYTES: usize = 5 << 20;
const MAX_CONCURRENT_PARTS: usize = 2;
/// The time in which the store must start a response, or finish a call that transfers no backup.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

fn file_name(id: &BackupId, is_before_restore: bool) -> String {
    format!("{id}{}{SUFFIX}", if is_before_restore { BEFORE_RESTORE } else { "" })
}

/// The source of the passphrase that encrypts backups.
pub enum KeySource {
    /// The operator supplied the passphrase.
    Given(Passphrase),
    /// The passphrase is in this file, which is generated for the first backup.
    InFile(PathBuf),
}

/// The directory or bucket that holds the backups of all of a hub's planes.
pub struct BackupStore {
    /// The location as the operator wrote it, for errors.
    name: String,
    location: StorageLocation,
    key: KeySource,
    /// The directory in which a backup is written to an unnamed file before it is uploaded.
    scratch: PathBuf,
}

impl BackupStore {
    /// Creates the store, without accessing it. `name` is a directory or `s3://BUCKET[/PREFIX]`. A bucket's
    /// endpoint and credentials come from the `AWS_*` variables.
    pub fn new(name: &str, key: KeySource, scratch: PathBuf) -> Result<Self, LocationError> {
        Ok(Self { name: name.to_owned(), location: StorageLocation::new(name)?, key, scratch })
    }

    fn store_error(&self, error: &(dyn std::error::Error + 'static)) -> StepError {
        let cause = printable(&causes(error), 500);
        StepError::permanent(format!("cannot use the backups in {}: {cause}", self.name))
    }

    async fn with_timeout<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StepError> {
        let outcome = tokio::time::timeout(RESPONSE_TIMEOUT, call).await;
        let outcome = outcome.map_err(|elapsed| self.store_error(&elapsed))?;
        outcome.map_err(|error| self.store_error(&error))
    }

    /// Returns the object store, and the path of the plane's directory in it.
    fn store(&self, plane: &ClusterName) -> Result<(Arc<dyn ObjectStore>, Path), StepError> {
        self.directory(plane.as_str())
    }

    fn directory(&self, name: &str) -> Result<(Arc<dyn ObjectStore>, Path), StepError> {
        self.location.directory(name).map_err(|error| self.store_error(&error))
    }

    fn passphrase(&self, may_generate: bool) -> Result<Passphrase, StepError> {
        let path = match &self.key {
            KeySource::Given(passphrase) => return Ok(passphrase.clone()),
            KeySource::InFile(path) => path,
        };
        match files::read_optional(path).map_err(StepError::permanent)? {
            Some(text) => text
                .parse()
                .map_err(|problem| StepError::permanent(files::Error::content(path, problem))),
            None if may_generate => {
                let generated = Passphrase::generate();
                files::write_private(path, format!("{}\n", generated.expose()))
                    .map_err(StepError::permanent)?;
                tracing::warn!(
                    "made {}; keep a copy elsewhere, since no backup of a plane opens without it",
                    path.display()
                );
                Ok(generated)
            }
            None => Err(StepError::permanent(
                "this hub has no key for backups; give it the one that they were made with, by --plane-backup-key-file",
            )),
        }
    }

    /// Fails if backups exist and their key file is missing. A new key would open none of those backups, and
    /// retention would then delete them.
    async fn check_key_is_not_lost(&self, store: &dyn ObjectStore) -> Result<(), StepError> {
        let KeySource::InFile(path) = &self.key else { return Ok(()) };
        if files::read_optional(path).map_err(StepError::permanent)?.is_some() {
            return Ok(());
        }
        let mut backups = store
            .list(self.location.prefix())
            .try_filter(|file| std::future::ready(file.location.as_ref().ends_with(SUFFIX)));
        match self.with_timeout(backups.try_next()).await? {
            None => Ok(()),
            Some(_) => Err(StepError::permanent(format!(
                "there are backups, and their key {} is missing; put it back, or give another by --plane-backup-key-file",
                path.display()
            ))),
        }
    }

    /// Lists a plane's backups, oldest first.
    pub fn list<'a>(
        &'a self,
        plane: &'a ClusterName,
    ) -> BoxFuture<'a, Result<Vec<PlaneBackup>, StepError>> {
        Box::pin(async move {
            let (store, folder) = self.store(plane)?;
            let found: Vec<_> = self.with_timeout(store.list(Some(&folder)).try_collect()).await?;
            let own = found.iter().filter_map(|file| {
                let name =
                    file.location.as_ref().strip_prefix(folder.as_ref())?.strip_prefix('/')?;
                let stem = name.strip_suffix(SUFFIX)?;
                let id = stem.strip_suffix(BEFORE_RESTORE).unwrap_or(stem).parse().ok()?;
                Some(PlaneBackup {
                    id,
                    bytes: file.size,
                    is_before_restore: stem.ends_with(BEFORE_RESTORE),
                })
            });
            let mut all: Vec<_> = own.collect();
            all.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(all)
        })
    }

    /// Deletes a backup. A backup that is already gone is not an error.
    pub(crate) async fn delete(
        &self,
        plane: &ClusterName,
        id: &BackupId,
        is_before_restore: bool,
    ) -> Result<(), StepError> {
        let (store, folder) = self.store(plane)?;
        let path = folder.join(file_name(id, is_before_restore));
        self.with_timeout(unless_missing(store.delete(&path))).await.map(drop)
    }

    /// Writes a backup, which becomes visible only once it is complete. `on_progress` receives the size of
    /// each page that is spooled and of each part that is uploaded.
    pub(crate) async fn write(
        &self,
        id: &BackupId,
        is_before_restore: bool,
        manifest: &BackupManifest,
        next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, StepError>,
        on_progress: impl FnMut(usize),
    ) -> Result<(), StepError> {
        let (store, folder) = self.store(&manifest.name)?;
        let path = folder.join(file_name(id, is_before_restore));
        self.write_to(&*store, &path, manifest, next, on_progress).await
    }

    async fn write_to(
        &self,
        store: &dyn ObjectStore,
        path: &Path,
        manifest: &BackupManifest,
        next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, StepError>,
        mut on_progress: impl FnMut(usize),
    ) -> Result<(), StepError> {
        self.check_key_is_not_lost(store).await?;
        // Spool first: etcd keeps a revision for only minutes, and a slow upload would outlast that.
        let mut file = self.spool(manifest, next, &mut on_progress).await?;
        let upload = self.with_timeout(store.put_multipart(path)).await?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        let mut part = vec![0; PART_BYTES];
        loop {
            let capacity =
                upload.wait_for_capacity(MAX_CONCURRENT_PARTS).await.map_err(std::io::Error::other);
            match capacity.and_then(|()| file.read(&mut part)) {
                Ok(0) => break,
                Ok(count) => {
                    upload.write(&part[..count]);
                    on_progress(count);
                }
                Err(error) => {
                    let _ = self.with_timeout(upload.abort()).await;
                    return Err(self.store_error(&error));
                }
            }
        }
        let Err(error) = upload.finish().await else { return Ok(()) };
        // The store may have completed the upload, with only its response lost.
        let _ = self.with_timeout(store.delete(path)).await;
        Err(self.store_error(&error))
    }

    async fn spool(
        &self,
        manifest: &BackupManifest,
        mut next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, StepError>,
        on_progress: &mut impl FnMut(usize),
    ) -> Result<File, StepError> {
        let failed = |error| {
            StepError::permanent(format!("cannot write in {}: {error}", self.scratch.display()))
        };
        let (mut writer, head) = Writer::begin(self.passphrase(true)?, manifest).await?;
        let mut file = tempfile::tempfile_in(&self.scratch).map_err(failed)?;
        file.write_all(&head).map_err(failed)?;
        while let Some(entries) = next().await? {
            let page = writer.page(&entries).map_err(failed)?;
            file.write_all(&page).map_err(failed)?;
            on_progress(page.len());
        }
        file.write_all(&writer.end()).and_then(|()| file.rewind()).map(|()| file).map_err(failed)
    }

    /// Opens a backup and reads its manifest. Fails if the backup is missing, or the key does not open it.
    async fn open_backup(
        &self,
        plane: &ClusterName,
        id: &BackupId,
    ) -> Result<(BackupManifest, Reader), StepError> {
        let (store, folder) = self.store(plane)?;
        let get = async |is_before_restore| {
            let path = folder.clone().join(file_name(id, is_before_restore));
            self.with_timeout(unless_missing(store.get(&path))).await
        };
        let file = match get(false).await? {
            Some(file) => file,
            None => get(true).await?.ok_or_else(|| {
                StepError::permanent(format!(
                    "plane \"{plane}\" has no backup {id}; see: towline plane backups {plane}"
                ))
            })?,
        };
        self.read(format!("the backup {id} of plane \"{plane}\""), file).await
    }

    async fn read(
        &self,
        name: String,
        file: GetResult,
    ) -> Result<(BackupManifest, Reader), StepError> {
        let source = StreamReader::new(file.into_stream().map_err(std::io::Error::other));
        Reader::begin(name, self.passphrase(false)?, Box::pin(source)).await
    }
}

async fn unless_missing<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<Option<T>> {
    match call.await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
