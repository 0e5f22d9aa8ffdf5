//! Where planes' backups are kept: in a folder or an S3 bucket, as `PLANE/TIME.backup`.

mod archive;
pub(crate) mod clone;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};
use tokio_util::io::StreamReader;
use towline_api::v1::PlaneBackup;
use towline_api::{BackupId, ClusterName, printable};
use towline_pki::Passphrase;
use towline_runtime::{causes, files};

pub(crate) use self::archive::Entry;
use self::archive::Writer;
pub use self::archive::{BackupManifest, Reader};
use crate::error::StepError;

const SUFFIX: &str = ".backup";
const BEFORE_RESTORE: &str = ".before-restore";
/// This is the smallest part that S3 takes.
const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;
/// A transfer takes as long as it must, and its step fails only if it stalls.
const TRANSFER_TIMEOUT: &str = "7days";
/// The store must begin its answer, or finish one that moves no backup, within this.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

fn file_name(id: &BackupId, is_before_restore: bool) -> String {
    format!("{id}{}{SUFFIX}", if is_before_restore { BEFORE_RESTORE } else { "" })
}

/// Says why a place for backups cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LocationError {
    /// It is a URL of another scheme than `s3`, or one with credentials in it.
    #[error("give a folder or s3://BUCKET/PREFIX, with any credentials in AWS_* variables")]
    Unsupported,
    /// The bucket's settings are not valid.
    #[error("{}", causes(.0))]
    Bucket(object_store::Error),
}

pub enum KeySource {
    Given(Passphrase),
    /// It is made for the first backup.
    InFile(PathBuf),
}

enum Location {
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>, Path),
}

pub struct BackupStore {
    /// As it was given.
    name: String,
    location: Location,
    key: KeySource,
    /// A backup is written to a nameless file in this folder before it is uploaded.
    scratch: PathBuf,
}

impl BackupStore {
    /// `name` is a folder or `s3://BUCKET[/PREFIX]`, whose address and credentials are in `AWS_*` variables. Nothing is touched yet.
    pub fn new(name: &str, key: KeySource, scratch: PathBuf) -> Result<Self, LocationError> {
        let location = match name.split_once("://") {
            None => Location::Folder(name.into()),
            Some(("s3", rest)) if !rest.contains('@') => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let retry = RetryConfig {
                    max_retries: 3,
                    retry_timeout: Duration::from_secs(20),
                    ..RetryConfig::default()
                };
                let store = AmazonS3Builder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry)
                    .with_config(
                        AmazonS3ConfigKey::Client(ClientConfigKey::Timeout),
                        TRANSFER_TIMEOUT,
                    )
                    .build();
                Location::Bucket(
                    Arc::new(store.map_err(LocationError::Bucket)?),
                    Path::from(prefix),
                )
            }
            Some(_) => return Err(LocationError::Unsupported),
        };
        Ok(Self { name: name.to_owned(), location, key, scratch })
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
        let outcome = outcome.map_err(|late| self.store_error(&late))?;
        outcome.map_err(|error| self.store_error(&error))
    }

    /// With the plane's own folder in it.
    fn store(&self, plane: &ClusterName) -> Result<(Arc<dyn ObjectStore>, Path), StepError> {
        match &self.location {
            Location::Bucket(store, prefix) => {
                Ok((store.clone(), prefix.clone().join(plane.as_str())))
            }
            Location::Folder(folder) => {
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)
                    .map_err(|error| self.store_error(&error))?;
                let store = LocalFileSystem::new_with_prefix(folder)
                    .map_err(|error| self.store_error(&error))?;
                Ok((Arc::new(store.with_fsync(true)), Path::from(plane.as_str())))
            }
        }
    }

    fn passphrase(&self, may_make: bool) -> Result<Passphrase, StepError> {
        let path = match &self.key {
            KeySource::Given(passphrase) => return Ok(passphrase.clone()),
            KeySource::InFile(path) => path,
        };
        match files::read_optional(path).map_err(StepError::permanent)? {
            Some(text) => text
                .parse()
                .map_err(|problem| StepError::permanent(files::Error::content(path, problem))),
            None if may_make => {
                let made = Passphrase::generate();
                files::write_private(path, format!("{}\n", made.expose()))
                    .map_err(StepError::permanent)?;
                tracing::warn!(
                    "made {}; keep a copy elsewhere, since no backup of a plane opens without it",
                    path.display()
                );
                Ok(made)
            }
            None => Err(StepError::permanent(
                "this hub has no key for backups; give it the one that they were made with, by --plane-backup-key-file",
            )),
        }
    }

    /// A new key would open none of the earlier backups, and retention would then delete them.
    async fn check_key_is_not_lost(&self, store: &dyn ObjectStore) -> Result<(), StepError> {
        let KeySource::InFile(path) = &self.key else { return Ok(()) };
        if files::read_optional(path).map_err(StepError::permanent)?.is_some() {
            return Ok(());
        }
        let root = match &self.location {
            Location::Bucket(_, prefix) => Some(prefix),
            Location::Folder(_) => None,
        };
        let mut backups = store
            .list(root)
            .try_filter(|file| std::future::ready(file.location.as_ref().ends_with(SUFFIX)));
        match self.with_timeout(backups.try_next()).await? {
            None => Ok(()),
            Some(_) => Err(StepError::permanent(format!(
                "there are backups, and their key {} is missing; put it back, or give another by --plane-backup-key-file",
                path.display()
            ))),
        }
    }

    /// The oldest first.
    pub async fn list(&self, plane: &ClusterName) -> Result<Vec<PlaneBackup>, StepError> {
        let (store, folder) = self.store(plane)?;
        let found: Vec<_> = self.with_timeout(store.list(Some(&folder)).try_collect()).await?;
        let own = found.iter().filter_map(|file| {
            let name = file.location.as_ref().strip_prefix(folder.as_ref())?.strip_prefix('/')?;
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
    }

    /// It is no error if the backup is gone already.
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

    /// Writes a backup, which appears only once it is whole. `moved` is told the bytes so far.
    pub(crate) async fn write(
        &self,
        id: &BackupId,
        is_before_restore: bool,
        manifest: &BackupManifest,
        next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, StepError>,
        mut moved: impl FnMut(usize),
    ) -> Result<(), StepError> {
        let (store, folder) = self.store(&manifest.name)?;
        self.check_key_is_not_lost(&*store).await?;
        // etcd keeps a revision for only minutes, which a slow upload would outlast.
        let mut file = self.spool(manifest, next, &mut moved).await?;
        let path = folder.join(file_name(id, is_before_restore));
        let upload = self.with_timeout(store.put_multipart(&path)).await?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        let mut part = vec![0; PART_BYTES];
        loop {
            let room = upload.wait_for_capacity(PARTS_AT_ONCE).await.map_err(std::io::Error::other);
            match room.and_then(|()| file.read(&mut part)) {
                Ok(0) => break,
                Ok(count) => {
                    upload.write(&part[..count]);
                    moved(count);
                }
                Err(error) => {
                    let _ = self.with_timeout(upload.abort()).await;
                    return Err(self.store_error(&error));
                }
            }
        }
        let Err(error) = upload.finish().await else { return Ok(()) };
        // The store may have completed it, and only its answer have been lost.
        let _ = self.delete(&manifest.name, id, is_before_restore).await;
        Err(self.store_error(&error))
    }

    async fn spool(
        &self,
        manifest: &BackupManifest,
        mut next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, StepError>,
        moved: &mut impl FnMut(usize),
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
            moved(page.len());
        }
        file.write_all(&writer.end()).and_then(|()| file.rewind()).map(|()| file).map_err(failed)
    }

    pub async fn open(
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
        let source = StreamReader::new(file.into_stream().map_err(std::io::Error::other));
        Reader::begin(
            format!("the backup {id} of plane \"{plane}\""),
            self.passphrase(false)?,
            Box::pin(source),
        )
        .await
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
