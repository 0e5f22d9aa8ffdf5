//! A store in a folder.
//!
//! A write returns only after the file and its directory have been synced. Only [`Folder::create`] makes the
//! service's own directory, so nothing is written where a disk has been unmounted.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::{FileInfo, Result, StoreError};
use crate::buffers;

/// A disk that hangs can block no more threads than this.
const THREADS: usize = 64;
/// Data never takes the last twentieth of a disk, up to this many bytes. The journal and the index need that
/// room to record deletions.
const MAX_RESERVE: u64 = 1 << 30;
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

pub(super) struct Folder {
    root: PathBuf,
    threads: Arc<Semaphore>,
    /// This is locked for writing while a new directory is not yet durable.
    new_directory: RwLock<()>,
}

fn sync_parent(path: &Path) -> Result<()> {
    path.parent().into_iter().try_for_each(|parent| Ok(File::open(parent)?.sync_all()?))
}

fn create_directory(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => sync_parent(path),
    }
}

impl Folder {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root, threads: Arc::new(Semaphore::new(THREADS)), new_directory: RwLock::new(()) }
    }

    /// Runs `work` on a blocking thread, with the path of `name`.
    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.threads.clone().acquire_owned().await;
        let folder = self.clone();
        let path = self.root.join(name);
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&folder, &path)
        });
        task.await.map_err(|error| StoreError::Io(error.into()))?
    }

    /// Makes the service's directory, and the store's own above it. Any more that is missing is likely to be
    /// a typing error, or a disk that is not mounted.
    pub(super) async fn create(self: &Arc<Self>) -> Result<()> {
        let work = |folder: &Self, _: &Path| {
            let missing: Vec<_> = folder.root.ancestors().take_while(|up| !up.exists()).collect();
            if let Some(parent) = missing.get(2) {
                return Err(StoreError::NoParent(parent.into()));
            }
            missing.into_iter().rev().try_for_each(create_directory)?;
            ["blobs", super::JOURNAL_FOLDER]
                .iter()
                .try_for_each(|dir| create_directory(&folder.root.join(dir)))
        };
        self.run("", work).await
    }

    /// Returns how many bytes are free above the reserve.
    fn room(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.root).map_err(std::io::Error::from)?;
        // Some network file systems report no size at all.
        if disk.f_blocks == 0 {
            return Ok(u64::MAX);
        }
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(MAX_RESERVE);
        let lacks_inodes = disk.f_favail < (disk.f_files / 100).min(10_000);
        let free = if lacks_inodes { 0 } else { disk.f_bavail.saturating_mul(disk.f_frsize) };
        Ok(free.saturating_sub(reserve))
    }

    pub(super) async fn free_bytes(self: &Arc<Self>) -> Result<u64> {
        self.run("", |folder, _| folder.room()).await
    }

    fn check_room(&self, bytes: usize) -> Result<()> {
        if self.room()? < bytes as u64 { Err(StoreError::Full) } else { Ok(()) }
    }

    fn create_file(&self, path: &Path) -> Result<File> {
        let create = || File::options().write(true).create_new(true).mode(0o600).open(path);
        match (create(), path.parent().filter(|parent| *parent != self.root)) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                let _guard = self.new_directory.write();
                create_directory(parent)?;
                Ok(create()?)
            }
            (result, _) => Ok(result?),
        }
    }

    /// Makes the name of a file durable. Another thread may just have made the file's directory.
    fn sync_name(&self, path: &Path) -> Result<()> {
        drop(self.new_directory.read());
        sync_parent(path)
    }

    pub(super) async fn append(
        self: &Arc<Self>,
        name: &str,
        file: Option<File>,
        piece: Bytes,
        is_last: bool,
    ) -> Result<File> {
        let work = move |folder: &Self, path: &Path| {
            folder.check_room(piece.len())?;
            let mut file = file.map_or_else(|| folder.create_file(path), Ok)?;
            file.write_all(&piece)?;
            if is_last {
                file.sync_data()?;
                folder.sync_name(path)?;
            }
            Ok(file)
        };
        self.run(name, work).await
    }

    pub(super) async fn put(
        self: &Arc<Self>,
        name: &str,
        content: Bytes,
        uses_reserve: bool,
    ) -> Result<()> {
        let random = hex::encode(towline_pki::random::<4, [u8; 4]>());
        let work = move |folder: &Self, path: &Path| {
            if !uses_reserve {
                folder.check_room(content.len())?;
            }
            let mut temporary = path.as_os_str().to_owned();
            temporary.push(format!(".{random}{TEMPORARY_SUFFIX}"));
            let mut file = folder.create_file(temporary.as_ref())?;
            let written = file
                .write_all(&content)
                .and_then(|()| file.sync_data())
                .and_then(|()| fs::rename(&temporary, path));
            written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
            folder.sync_name(path)
        };
        self.run(name, work).await
    }

    pub(super) async fn read(
        self: &Arc<Self>,
        name: &str,
        range: Option<Range<u64>>,
    ) -> Result<Vec<u8>> {
        let work = move |_: &Self, path: &Path| {
            let Some(range) = range else { return Ok(fs::read(path)?) };
            let mut file = File::open(path)?;
            if range.start > 0 {
                file.seek(SeekFrom::Start(range.start))?;
            }
            let length = range.end - range.start;
            let wanted = length.try_into().unwrap_or(0);
            let mut content = buffers::take(wanted);
            let _ = rustix::io::read(&file, rustix::buffer::spare_capacity(&mut content));
            content.truncate(wanted);
            // One call nearly always reads everything. The loop takes the rest, and reports any error.
            file.take(length - content.len() as u64).read_to_end(&mut content)?;
            Ok(content)
        };
        self.run(name, work).await
    }

    pub(super) async fn info(self: &Arc<Self>, name: &str) -> Result<FileInfo> {
        let work = |_: &Self, path: &Path| {
            let found = fs::metadata(path)?;
            Ok(FileInfo { size: found.len(), modified: found.modified()?.into() })
        };
        self.run(name, work).await
    }

    pub(super) async fn delete(self: &Arc<Self>, name: &str) -> Result<()> {
        match self.run(name, |_, path| Ok(fs::remove_file(path)?)).await {
            Err(StoreError::NotFound) => Ok(()),
            result => result,
        }
    }

    pub(super) async fn list(self: &Arc<Self>, name: &str, after: &str) -> Result<Vec<String>> {
        let after = after.to_owned();
        let work = move |folder: &Self, path: &Path| {
            if !path.try_exists()? && folder.root.try_exists()? {
                return Ok(Vec::new());
            }
            let mut names = Vec::new();
            for entry in fs::read_dir(path)? {
                names.extend(entry?.file_name().into_string().ok().filter(|name| *name > after));
            }
            Ok(names)
        };
        self.run(name, work).await
    }
}
