//! A private copy of the files that kustomize or helm reads, so that the originals are never changed.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use towline_runtime::Failure;

const MAX_ENTRIES: usize = 100_000;
const MAX_MIB: u64 = 512;
const MAX_DEPTH: usize = 64;

/// A temporary directory in which each file is at its own absolute path, so that relative paths still hold.
pub(super) struct Stage {
    folder: TempDir,
    entries: usize,
    bytes: u64,
}

impl Stage {
    pub(super) fn new() -> Result<Self, Failure> {
        let mut builder = tempfile::Builder::new();
        let folder = builder
            .prefix("towline-stage-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        Ok(Self { folder: folder.map_err(Failure::failed)?, entries: 0, bytes: 0 })
    }

    /// Returns where the file at an absolute path is staged.
    pub(super) fn place(&self, path: &Path) -> PathBuf {
        self.folder.path().join(path.strip_prefix("/").unwrap_or(path))
    }

    fn count(&mut self, bytes: u64) -> Result<(), Failure> {
        self.entries += 1;
        self.bytes += bytes;
        match self.entries > MAX_ENTRIES || self.bytes > MAX_MIB << 20 {
            true => Err(Failure::input(format!(
                "it refers to over {MAX_ENTRIES} files or {MAX_MIB} MiB"
            ))),
            false => Ok(()),
        }
    }

    pub(super) fn write(&mut self, path: &Path, content: &[u8]) -> Result<(), Failure> {
        self.count(content.len() as u64)?;
        let place = self.place(path);
        let written = place
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&place, content));
        written
            .map_err(|error| Failure::failed(format!("cannot write {}: {error}", place.display())))
    }

    /// Stages a file, or a directory with all in it but `.git`. Links are followed.
    pub(super) fn copy(&mut self, path: &Path) -> Result<(), Failure> {
        let unreadable =
            |error: io::Error| Failure::input(format!("cannot read {}: {error}", path.display()));
        if !path.is_dir() {
            return self.write(path, &fs::read(path).map_err(unreadable)?);
        }
        if path.components().count() > MAX_DEPTH {
            return Err(Failure::input(format!(
                "{} is over {MAX_DEPTH} directories deep",
                path.display()
            )));
        }
        self.count(0)?;
        for entry in path.read_dir().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            if entry.file_name() != ".git" {
                self.copy(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Rewrites the staged paths in a failure as the paths of the originals.
    pub(super) fn explain(&self, failure: Failure) -> Failure {
        replace_in(failure, &self.folder.path().to_string_lossy(), "")
    }
}

/// Replaces a text in a failure's message and in its excerpt.
pub(super) fn replace_in(failure: Failure, from: &str, to: &str) -> Failure {
    Failure {
        message: failure.message.replace(from, to),
        excerpt: failure.excerpt.iter().map(|line| line.replace(from, to)).collect(),
        ..failure
    }
}
