//! Reads ranges of blobs. Every frame is verified before it is used, and comes from any store that has it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use s3s::{S3Error, S3Result, s3_error};

use super::{CHUNK_FRAMES, FRAME_BYTES, Frames, SEALED_FRAME_BYTES, chunk_name};
use crate::buffers::{self, FOLDER_FRAMES};
use crate::crypto::{BlobCipher, CustomerKey, TAG_BYTES};
use crate::index::Transaction;
use crate::names::BlobId;
use crate::records::local::{Damage, DamageKind};
use crate::records::{Blob, Records};
use crate::storage::Storage;
use crate::store::{Store, StoreError};

/// How many reads of one response are under way at once.
const READ_AHEAD: usize = 2;

/// A range of the bytes of a blob.
#[derive(Debug, Clone)]
pub(crate) struct Extent {
    pub(crate) blob: BlobId,
    pub(crate) bytes: Range<u64>,
    /// The blob's record, if the caller has read it.
    pub(crate) record: Option<Blob>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("no store that holds the blob {0} can be read")]
    Unreachable(BlobId),
    #[error("no store has a good copy of the blob {0}")]
    Lost(BlobId),
}

impl From<ReadError> for S3Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unreachable(_) => {
                s3_error!(error, ServiceUnavailable, "The object's store cannot be read.")
            }
            ReadError::Lost(_) => s3_error!(error, InternalError, "The object's data is damaged."),
        }
    }
}

/// Returns the stores that hold a blob, in the order in which to try them.
fn holders(storage: &Storage, blob: &Blob) -> Vec<Arc<Store>> {
    let mut stores: Vec<_> =
        blob.stores.iter().filter_map(|name| storage.stores.get(name)).collect();
    // Blobs start at different stores, so that reads are shared among the disks.
    let first = usize::from(blob.id.shard()) % stores.len().max(1);
    stores.rotate_left(first);
    stores.sort_by_key(|store| (!store.health().is_readable(), !store.url.is_folder()));
    stores
}

/// Reads frames from one store. A file that is too short is padded, so that its last frames fail their check.
async fn read_copy(store: &Store, id: BlobId, frames: &Frames) -> Result<Vec<u8>, StoreError> {
    let range = frames.in_file();
    let length = usize::try_from(range.end - range.start).unwrap_or_default();
    let mut content = store.read(&chunk_name(id, frames.chunk()), Some(range)).await?;
    content.resize(length, 0);
    Ok(content)
}

/// Returns whether a store's copy of some frames is good.
pub(crate) async fn verify_copy(
    storage: &Storage,
    store: &Store,
    id: BlobId,
    frames: &Frames,
) -> Result<bool, StoreError> {
    let mut content = read_copy(store, id, frames).await?;
    let cipher = storage.key.blob_cipher(id, None);
    let mut numbered = content.chunks_mut(SEALED_FRAME_BYTES).zip(frames.numbers.clone());
    Ok(numbered.all(|(frame, number)| cipher.open(number, frame).is_ok()))
}

/// Returns the frames decrypted, each still followed by the room of its tag. Also returns whether a copy was
/// found to be bad.
async fn fetch(
    storage: &Storage,
    blob: &Blob,
    cipher: &BlobCipher,
    frames: &Frames,
) -> (Result<Vec<u8>, ReadError>, bool) {
    let mut content: Option<Vec<u8>> = None;
    let mut missing: Vec<u64> = frames.numbers.clone().collect();
    let mut bad_copies = 0;
    for store in holders(storage, blob) {
        let read = match store.health().is_readable() {
            true => read_copy(&store, blob.id, frames).await,
            false => continue,
        };
        match read {
            Ok(mut copy) => {
                let slot = |number: u64, length: usize| {
                    let index = usize::try_from(number - frames.numbers.start).unwrap_or_default();
                    index * SEALED_FRAME_BYTES..((index + 1) * SEALED_FRAME_BYTES).min(length)
                };
                missing.retain(|number| {
                    let slot = slot(*number, copy.len());
                    let is_good = cipher.open(*number, &mut copy[slot.clone()]).is_ok();
                    if let (true, Some(content)) = (is_good, &mut content) {
                        content[slot.clone()].copy_from_slice(&copy[slot]);
                    }
                    !is_good
                });
                content.get_or_insert(copy);
            }
            // All files are missing from a disk that has just been unmounted, and that is no damage.
            Err(StoreError::NotFound) if store.verify_marker().await.is_ok() => {}
            Err(_) => continue,
        }
        if missing.is_empty() {
            return (Ok(content.unwrap_or_default()), bad_copies > 0);
        }
        bad_copies += 1;
        storage.metrics.bad_copies.get_or_create(&[("store", store.name.to_string())]).inc();
    }
    let is_lost = bad_copies == blob.stores.len();
    (
        Err(if is_lost { ReadError::Lost(blob.id) } else { ReadError::Unreachable(blob.id) }),
        bad_copies > 0,
    )
}

/// Returns good frames as a store should hold them, for a repair or a move.
pub(crate) async fn fetch_sealed(
    storage: &Storage,
    blob: &Blob,
    frames: &Frames,
) -> Result<Vec<u8>, ReadError> {
    let cipher = storage.key.blob_cipher(blob.id, None);
    let mut content = fetch(storage, blob, &cipher, frames).await.0?;
    // The same key, nonce and plain text give the same bytes as before, so no nonce is used for two texts.
    let numbered = content.chunks_mut(SEALED_FRAME_BYTES).zip(frames.numbers.clone());
    numbered.for_each(|(frame, number)| cipher.seal(number, frame));
    Ok(content)
}

async fn look_up(storage: &Storage, id: BlobId) -> S3Result<Blob> {
    let found = storage.index.read(move |view| Ok(view.get(&Blob::key(id))?)).await?;
    Ok(found.ok_or(ReadError::Lost(id))?)
}

/// Queues a blob for repair, without waiting for the index.
fn report(storage: &Arc<Storage>, id: BlobId) {
    let storage = storage.clone();
    tokio::spawn(async move {
        let queue = move |transaction: &mut Transaction<'_>| {
            if transaction
                .get(&Damage::key(id))?
                .is_none_or(|old| old.kind == DamageKind::Misplaced)
            {
                transaction.put(Damage::key(id), &Damage { blob: id, kind: DamageKind::Suspect });
            }
            Ok(())
        };
        storage.index.write(queue).await
    });
}

struct Reader {
    storage: Arc<Storage>,
    blob: Blob,
    cipher: BlobCipher,
    bytes: Range<u64>,
}

impl Reader {
    /// Reads some frames, and returns the parts of them that are in the wanted range.
    async fn read(self: Arc<Self>, frames: Frames) -> S3Result<Vec<Bytes>> {
        let Self { storage, blob, cipher, bytes } = &*self;
        let (mut result, mut has_bad_copy) = fetch(storage, blob, cipher, &frames).await;
        if result.is_err() {
            // The blob may have been moved since it was looked up, perhaps to a store that is new.
            let current = look_up(storage, blob.id).await?;
            if current.stores.iter().any(|name| storage.stores.get(name).is_none()) {
                storage.index.sync().await?;
            }
            (result, has_bad_copy) = fetch(storage, &current, cipher, &frames).await;
        }
        if has_bad_copy {
            report(storage, blob.id);
        }
        let content = buffers::share(result?);
        let wanted =
            content.chunks(SEALED_FRAME_BYTES).zip(frames.numbers).map(|(frame, number)| {
                let plain = &frame[..frame.len() - TAG_BYTES];
                let offset = |position: u64| {
                    let offset = position.saturating_sub(number * FRAME_BYTES as u64);
                    usize::try_from(offset).unwrap_or(usize::MAX).min(plain.len())
                };
                content.slice_ref(&plain[offset(bytes.start)..offset(bytes.end)])
            });
        Ok(wanted.collect())
    }
}

/// Streams the bytes of some extents. Their blobs are not deleted until the stream is dropped.
pub(crate) fn read(
    storage: &Arc<Storage>,
    extents: Vec<Extent>,
    customer_key: Option<CustomerKey>,
) -> BoxStream<'static, S3Result<Bytes>> {
    let pin = storage.pins.pin(extents.iter().map(|extent| extent.blob).collect());
    let storage = storage.clone();
    let open = move |Extent { blob: id, bytes, record }| {
        let _pin = &pin;
        let storage = storage.clone();
        let cipher = storage.key.blob_cipher(id, customer_key.as_ref());
        async move {
            let blob = match record {
                Some(record) => record,
                None => look_up(&storage, id).await?,
            };
            let is_near =
                holders(&storage, &blob).first().is_some_and(|first| first.url.is_folder());
            let runs = Frames::covering(
                blob.size,
                &bytes,
                if is_near { u64::from(FOLDER_FRAMES) } else { CHUNK_FRAMES },
            );
            let reader = Arc::new(Reader { storage, blob, cipher, bytes });
            Ok::<_, S3Error>(stream::iter(
                runs.map(move |frames| Ok::<_, S3Error>(reader.clone().read(frames))),
            ))
        }
    };
    let reads = stream::iter(extents).then(open).try_flatten().try_buffered(READ_AHEAD);
    reads.map_ok(|slices| stream::iter(slices).map(Ok)).try_flatten().boxed()
}
