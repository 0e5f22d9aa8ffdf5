//! Reading the objects in a pack that a server has sent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use gix_hash::{Kind as HashKind, ObjectId};
use gix_object::{CommitRef, CommitRefIter, Kind};
use gix_pack::Bundle;
use gix_pack::bundle::write::Options;
use gix_pack::cache::lru::MemoryCappedHashmap;
use tempfile::TempDir;

use crate::error::Error;
use crate::limits;

const CACHE_BYTES: usize = 16 << 20;

/// A pack with its index. Each object's id was computed from its content.
pub(super) struct Pack {
    /// This is `None` for a pack with no objects.
    bundle: Option<Bundle>,
    inflate: gix_zlib::Inflate,
    cache: MemoryCappedHashmap,
    _folder: TempDir,
}

pub(super) struct Commit {
    pub(super) tree: ObjectId,
    pub(super) parents: Vec<String>,
    pub(super) author: String,
    pub(super) subject: String,
    /// The signature, and the bytes that it covers.
    pub(super) signature: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the objects that it has sent are damaged or too large: {error}"))
}

impl Pack {
    /// Indexes a pack. A small pack can describe vast objects, so the work has a time limit.
    pub(super) fn index(mut bytes: &[u8], timeout: Duration) -> Result<Self, Error> {
        let folder = TempDir::with_prefix("towline-pack-")?;
        let is_late = &AtomicBool::new(false);
        let options = Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(limits::FILE_BYTES),
            ..Options::default()
        };
        let outcome = std::thread::scope(|scope| {
            let (_is_running, ended) = mpsc::sync_channel::<()>(0);
            scope.spawn(move || {
                is_late.store(
                    ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout),
                    Ordering::Relaxed,
                )
            });
            let progress = &mut gix_utils::progress::Discard;
            Bundle::write_to_directory(
                &mut bytes,
                Some(folder.path()),
                progress,
                is_late,
                None::<gix_object::find::Never>,
                HashKind::Sha1,
                options,
            )
        });
        let bundle = outcome.map_err(damaged)?.to_bundle().transpose().map_err(damaged)?;
        Ok(Self {
            bundle,
            inflate: Default::default(),
            cache: MemoryCappedHashmap::new(CACHE_BYTES),
            _folder: folder,
        })
    }

    /// Returns an object's content, or `None` if the pack has no such object of this kind.
    pub(super) fn object(&mut self, id: ObjectId, kind: Kind) -> Result<Option<Vec<u8>>, Error> {
        let Some(bundle) = &self.bundle else { return Ok(None) };
        let mut buffer = Vec::new();
        let found =
            bundle.find(&id, &mut buffer, &mut self.inflate, &mut self.cache).map_err(damaged)?;
        let is_found = found.is_some_and(|(object, _)| object.kind == kind);
        Ok(is_found.then_some(buffer))
    }

    pub(super) fn commit(&mut self, id: &str) -> Result<Option<Commit>, Error> {
        let Some(bytes) =
            self.object(ObjectId::from_hex(id.as_bytes()).map_err(damaged)?, Kind::Commit)?
        else {
            return Ok(None);
        };
        let commit = CommitRef::from_bytes(&bytes, HashKind::Sha1).map_err(damaged)?;
        let signature = CommitRefIter::signature(&bytes, HashKind::Sha1).map_err(damaged)?;
        Ok(Some(Commit {
            tree: commit.tree(),
            parents: commit.parents().map(|parent| parent.to_string()).collect(),
            author: commit
                .author()
                .map(|author| format!("{} <{}>", author.name, author.email))
                .unwrap_or_default(),
            subject: commit.message().summary().to_string(),
            signature: signature
                .map(|(signature, signed)| (signature.to_vec(), signed.to_bstring().into())),
        }))
    }
}
