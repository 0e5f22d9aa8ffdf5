//! The stores, which hold files under names that the service generates.
//!
//! A service keeps everything in a folder of its own, `towline-s3-ID`, and touches nothing beside it:
//!
//! | file | content |
//! |---|---|
//! | `store` | The store's name, and on a second line the service's origin. A store without this file is not mounted, and is never written to |
//! | `origin/ORIGIN` | Nothing. It says whose the store is if `store` is damaged |
//! | `blobs/XX/BLOB.N` | A chunk of a blob |
//! | `journal/...` | The segments and checkpoints from which the index can be rebuilt |

mod cloud;
mod error;
mod folder;
mod health;
mod set;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::timeout;

use self::cloud::Cloud;
pub(crate) use self::error::StoreError;
use self::folder::Folder;
pub(crate) use self::folder::TEMPORARY_SUFFIX;
pub(crate) use self::health::Health;
pub(crate) use self::set::Stores;
use crate::crypto::MasterKey;
use crate::limits;
use crate::names::{StoreName, Time};
use crate::store_url::{Place, StoreUrl};

pub(crate) const JOURNAL_FOLDER: &str = "journal";
/// How many chunks may be on their way to a store at once. Each chunk for a cloud is held in memory.
const CHUNKS_IN_FLIGHT: (usize, usize) = (256, 8);

/// The origin of the service, which is `None` until its layout has been read.
type Origin = Arc<parking_lot::Mutex<Option<Time>>>;
type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct Store {
    pub(crate) name: StoreName,
    pub(crate) url: StoreUrl,
    key: Arc<MasterKey>,
    origin: Origin,
    /// The error says why a cloud's settings are unusable.
    backend: std::result::Result<Backend, Arc<StoreError>>,
    health: watch::Sender<Health>,
    /// Asks for a check of the store's health, after a call has failed.
    suspicion: Arc<Notify>,
    chunks_in_flight: Arc<Semaphore>,
}

enum Backend {
    Folder(Arc<Folder>),
    Cloud(Cloud),
}

/// What a store says about one file.
pub(crate) struct FileInfo {
    pub(crate) size: u64,
    pub(crate) modified: Time,
}

/// A new file that has been written in part.
#[derive(Default)]
pub(crate) enum Draft {
    #[default]
    Empty,
    File(std::fs::File),
    Buffered(Vec<Bytes>),
}

impl Store {
    fn new(name: StoreName, url: StoreUrl, key: Arc<MasterKey>, origin: Origin) -> Self {
        let own = format!("towline-s3-{}", key.service_id());
        let (for_folder, for_cloud) = CHUNKS_IN_FLIGHT;
        let in_flight = if url.is_folder() { for_folder } else { for_cloud };
        let backend = match &url.place {
            Place::Folder(path) => Ok(Backend::Folder(Arc::new(Folder::new(path.join(own))))),
            Place::Cloud(place) => Cloud::new(&name, place, &own).map(Backend::Cloud),
        };
        Self {
            name,
            url,
            key,
            origin,
            backend: backend.map_err(Arc::new),
            health: watch::Sender::new(Health::Unknown),
            suspicion: Arc::default(),
            chunks_in_flight: Arc::new(Semaphore::new(in_flight)),
        }
    }

    fn backend(&self) -> Result<&Backend> {
        self.backend.as_ref().map_err(|cause| StoreError::Settings(cause.clone()))
    }

    /// Runs a call with a deadline, and has the store's health checked if the call fails.
    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let result = timeout(limits::STORE_TIME, call).await.unwrap_or(Err(StoreError::TimedOut));
        if result.is_err() {
            self.suspicion.notify_one();
        }
        result
    }

    /// Reads a range of a file, or all of it. A file that is too short gives fewer bytes, or an error.
    pub(crate) async fn read(&self, name: &str, range: Option<Range<u64>>) -> Result<Vec<u8>> {
        match self.backend()? {
            Backend::Folder(folder) => self.call(folder.read(name, range)).await,
            Backend::Cloud(cloud) => self.call(cloud.read(name, range)).await,
        }
    }

    pub(crate) async fn info(&self, name: &str) -> Result<FileInfo> {
        match self.backend()? {
            Backend::Folder(folder) => self.call(folder.info(name)).await,
            Backend::Cloud(cloud) => self.call(cloud.info(name)).await,
        }
    }

    /// Durably creates or replaces a file. A reader sees either all of the new content or none of it.
    ///
    /// Only the journal may use a folder's reserve, so that objects can be deleted from a full store.
    pub(crate) async fn put(&self, name: &str, content: Bytes, uses_reserve: bool) -> Result<()> {
        match self.backend()? {
            Backend::Folder(folder) => self.call(folder.put(name, content, uses_reserve)).await,
            Backend::Cloud(cloud) => self.call(cloud.put(name, vec![content])).await,
        }
    }

    /// Adds a piece to a new file. With `is_last`, the file is durable when this returns.
    pub(crate) async fn append(
        &self,
        name: &str,
        draft: Draft,
        piece: Bytes,
        is_last: bool,
    ) -> Result<Draft> {
        match (self.backend()?, draft) {
            (Backend::Folder(folder), draft) => {
                let file = if let Draft::File(file) = draft { Some(file) } else { None };
                self.call(folder.append(name, file, piece, is_last)).await.map(Draft::File)
            }
            (Backend::Cloud(cloud), draft) => {
                let mut pieces = if let Draft::Buffered(pieces) = draft { pieces } else { vec![] };
                pieces.push(piece);
                if is_last {
                    self.call(cloud.put(name, pieces)).await.map(|()| Draft::Empty)
                } else {
                    Ok(Draft::Buffered(pieces))
                }
            }
        }
    }

    /// Waits until one more chunk may be on its way to the store.
    pub(crate) async fn admit_chunk(&self) -> OwnedSemaphorePermit {
        let permit = self.chunks_in_flight.clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    /// Deletes a file. A file that is already gone is not an error.
    pub(crate) async fn delete(&self, name: &str) -> Result<()> {
        match self.backend()? {
            Backend::Folder(folder) => self.call(folder.delete(name)).await,
            Backend::Cloud(cloud) => self.call(cloud.delete(name)).await,
        }
    }

    /// Lists the files in a folder whose names sort after `after`, in no order. A listing may be long, so
    /// the deadline applies to each of its pages.
    pub(crate) async fn list(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        match self.backend()? {
            Backend::Folder(own) => self.call(own.list(folder, after)).await,
            Backend::Cloud(cloud) => cloud.list(folder, after).await,
        }
    }
}
