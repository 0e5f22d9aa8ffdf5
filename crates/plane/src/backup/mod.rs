//! Where planes' backups are kept: in a folder or an S3 bucket, as `PLANE/TIME.backup`.

mod archive;
mod etcd;

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio_util::io::StreamReader;
use towline_api::v1::PlaneBackup;
use towline_api::{BackupId, ClusterName, printable};
use towline_pki::Passphrase;
use towline_runtime::{causes, files};

pub(crate) use self::archive::Entry;
use self::archive::Writer;
pub use self::archive::{Manifest, Reader};
pub(crate) use self::etcd::Etcd;
use crate::Setback;

const SUFFIX: &str = ".backup";

pub enum Key {
    Given(Passphrase),
    /// It is made for the first backup.
    InFile(PathBuf),
}

enum Place {
    Folder(PathBuf),
    Bucket(Arc<dyn ObjectStore>, Path),
}

pub struct Shelf {
    /// As it was given.
    name: String,
    place: Place,
    key: Key,
}

impl Shelf {
    /// `name` is a folder or `s3://BUCKET[/PREFIX]`, whose address and credentials are in `AWS_*` variables. Nothing is touched yet.
    pub fn new(name: &str, key: Key) -> Result<Self, String> {
        let place = match name.split_once("://") {
            None => Place::Folder(name.into()),
            Some(("s3", rest)) if !rest.contains('@') => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let retry = RetryConfig {
                    max_retries: 3,
                    retry_timeout: Duration::from_secs(20),
                    ..RetryConfig::default()
                };
                let store =
                    AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build();
                Place::Bucket(Arc::new(store.map_err(|error| causes(&error))?), Path::from(prefix))
            }
            Some(_) => {
                return Err(
                    "give a folder or s3://BUCKET/PREFIX, with any credentials in AWS_* variables"
                        .to_owned(),
                );
            }
        };
        Ok(Self { name: name.to_owned(), place, key })
    }

    fn failure(&self, error: &(dyn std::error::Error + 'static)) -> String {
        format!("cannot use the backups in {}: {}", self.name, printable(&causes(error), 500))
    }

    /// With the plane's own folder in it.
    fn store(&self, plane: &ClusterName) -> Result<(Arc<dyn ObjectStore>, Path), Setback> {
        match &self.place {
            Place::Bucket(store, prefix) => {
                Ok((store.clone(), prefix.clone().join(plane.as_str())))
            }
            Place::Folder(folder) => {
                std::fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)
                    .map_err(|error| Setback::stop(self.failure(&error)))?;
                let store = LocalFileSystem::new_with_prefix(folder)
                    .map_err(|error| Setback::stop(self.failure(&error)))?;
                Ok((Arc::new(store.with_fsync(true)), Path::from(plane.as_str())))
            }
        }
    }

    fn passphrase(&self, may_make: bool) -> Result<Passphrase, Setback> {
        let path = match &self.key {
            Key::Given(passphrase) => return Ok(passphrase.clone()),
            Key::InFile(path) => path,
        };
        match files::read_optional(path).map_err(Setback::stop)? {
            Some(text) => {
                text.parse().map_err(|problem| Setback::stop(files::Error::content(path, problem)))
            }
            None if may_make => {
                let made = Passphrase::generate();
                files::write_private(path, format!("{}\n", made.expose()))
                    .map_err(Setback::stop)?;
                tracing::warn!(
                    "made {}; keep a copy elsewhere, since no backup of a plane opens without it",
                    path.display()
                );
                Ok(made)
            }
            None => Err(Setback::stop(
                "this hub has no key for backups; give it the one that they were made with, by --plane-backup-key-file",
            )),
        }
    }

    /// The oldest first.
    pub async fn list(&self, plane: &ClusterName) -> Result<Vec<PlaneBackup>, Setback> {
        let (store, folder) = self.store(plane)?;
        let found: Vec<_> = store
            .list(Some(&folder))
            .try_collect()
            .await
            .map_err(|error| Setback::stop(self.failure(&error)))?;
        let own = found.iter().filter_map(|file| {
            let name = file.location.as_ref().strip_prefix(folder.as_ref())?.strip_prefix('/')?;
            Some(PlaneBackup { id: name.strip_suffix(SUFFIX)?.parse().ok()?, bytes: file.size })
        });
        let mut all: Vec<_> = own.collect();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }

    pub(crate) async fn delete(&self, plane: &ClusterName, id: &BackupId) -> Result<(), Setback> {
        let (store, folder) = self.store(plane)?;
        store
            .delete(&folder.join(format!("{id}{SUFFIX}")))
            .await
            .map_err(|error| Setback::stop(self.failure(&error)))
    }

    /// It appears only once it is whole. The store's client has tried again by the time that it fails.
    pub(crate) async fn write(
        &self,
        id: &BackupId,
        manifest: &Manifest,
        mut next: impl AsyncFnMut() -> Result<Option<Vec<Entry>>, Setback>,
    ) -> Result<(), Setback> {
        let ((store, folder), (mut writer, head)) =
            (self.store(&manifest.name)?, Writer::begin(self.passphrase(true)?, manifest).await?);
        let (mut file, failed) =
            (BufWriter::new(store, folder.join(format!("{id}{SUFFIX}"))), |error| {
                Setback::stop(self.failure(&error))
            });
        let fill = async {
            file.write_all(&head).await.map_err(failed)?;
            while let Some(entries) = next().await? {
                file.write_all(&writer.page(&entries).map_err(failed)?).await.map_err(failed)?;
            }
            file.write_all(&writer.end()).await.map_err(failed)
        };
        match fill.await {
            Ok(()) => file.shutdown().await.map_err(failed),
            Err(setback) => {
                let _ = file.abort().await;
                Err(setback)
            }
        }
    }

    pub async fn open(
        &self,
        plane: &ClusterName,
        id: &BackupId,
    ) -> Result<(Manifest, Reader), Setback> {
        let (store, folder) = self.store(plane)?;
        let file =
            store.get(&folder.join(format!("{id}{SUFFIX}"))).await.map_err(
                |error| match error {
                    object_store::Error::NotFound { .. } => Setback::stop(format!(
                        "plane \"{plane}\" has no backup {id}; see: towline plane backups {plane}"
                    )),
                    other => Setback::stop(self.failure(&other)),
                },
            )?;
        let source = StreamReader::new(file.into_stream().map_err(std::io::Error::other));
        Reader::begin(
            format!("the backup {id} of plane \"{plane}\""),
            self.passphrase(false)?,
            Box::pin(source),
        )
        .await
    }
}
