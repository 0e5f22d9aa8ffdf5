//! Encrypts a stream of bytes, and writes it to the stores of a class.
//!
//! Receiving, hashing with encrypting, and writing run beside each other, on pieces of a few frames. So an
//! upload of any size holds only a few pieces in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use s3s::{S3Error, S3ErrorCode, S3Result, s3_error};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{CHUNK_FRAMES, FRAME_BYTES, SEALED_FRAME_BYTES, chunk_name};
use crate::buffers;
use crate::checksum::{Digests, Hasher};
use crate::crypto::{BlobCipher, CustomerKey, TAG_BYTES};
use crate::journal::WriteError;
use crate::names::{BlobId, ClassName, Time};
use crate::records::Blob;
use crate::storage::Storage;
use crate::store::{Draft, Store, StoreError};

const PIECE_FRAMES: u64 = 4;
#[expect(clippy::cast_possible_truncation, reason = "the number is small")]
const PIECE_BYTES: usize = PIECE_FRAMES as usize * SEALED_FRAME_BYTES;
/// How many of a copy's chunks may be syncing while the next is written.
const SYNCING_CHUNKS: usize = 2;

/// A blob that is durable, and that no record names yet. Dropping it deletes its files.
pub(crate) struct NewBlob {
    pub(crate) record: Blob,
    /// The stores that may hold files of the blob.
    touched: Vec<Arc<Store>>,
    chunks: u64,
}

impl NewBlob {
    /// Keeps the files, because a record that names them may be committed.
    pub(crate) fn keep(mut self) {
        self.touched.retain(|store| !self.record.stores.contains(&store.name));
    }
}

impl Drop for NewBlob {
    fn drop(&mut self) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        for store in self.touched.drain(..) {
            let id = self.record.id;
            let names = (0..self.chunks).map(move |chunk| chunk_name(id, chunk));
            // Whatever this leaves behind is deleted by the next scrub.
            runtime.spawn(async move {
                for name in names {
                    store.delete(&name).await?;
                }
                Ok::<_, StoreError>(())
            });
        }
    }
}

/// The result of writing a stream.
pub(crate) struct Written {
    pub(crate) size: u64,
    pub(crate) digests: Digests,
    /// An empty stream makes no blob.
    pub(crate) blob: Option<NewBlob>,
}

/// Some frames, each followed by room for its tag.
struct Piece {
    buffer: Vec<u8>,
    is_last: bool,
}

/// Cuts `body` into pieces, and returns its size. The last piece is sent only after the body has ended well.
async fn receive(
    mut body: BoxStream<'_, S3Result<Bytes>>,
    expected: Option<u64>,
    pieces: mpsc::Sender<Piece>,
) -> S3Result<u64> {
    let first_capacity =
        expected.and_then(|size| usize::try_from(size).ok()?.checked_add(TAG_BYTES));
    let mut buffer = buffers::take(first_capacity.unwrap_or(0).min(PIECE_BYTES));
    let mut size = 0;
    while let Some(data) = body.try_next().await? {
        size += data.len() as u64;
        let mut rest = &data[..];
        while !rest.is_empty() {
            if buffer.len() == PIECE_BYTES {
                let full = std::mem::replace(&mut buffer, buffers::take(PIECE_BYTES));
                let _ = pieces.send(Piece { buffer: full, is_last: false }).await;
            }
            let room = FRAME_BYTES - buffer.len() % SEALED_FRAME_BYTES;
            let (now, later) = rest.split_at(room.min(rest.len()));
            buffer.extend_from_slice(now);
            if now.len() == room {
                buffer.extend([0; TAG_BYTES]);
            }
            rest = later;
        }
    }
    if !buffer.len().is_multiple_of(SEALED_FRAME_BYTES) {
        buffer.extend([0; TAG_BYTES]);
    }
    if !buffer.is_empty() {
        let _ = pieces.send(Piece { buffer, is_last: true }).await;
    }
    Ok(size)
}

struct Sealer {
    cipher: BlobCipher,
    hasher: Hasher,
    next_frame: u64,
}

impl Sealer {
    fn seal(&mut self, piece: &mut Piece) {
        for frame in piece.buffer.chunks_mut(SEALED_FRAME_BYTES) {
            self.hasher.update(&frame[..frame.len() - TAG_BYTES]);
            self.cipher.seal(self.next_frame, frame);
            self.next_frame += 1;
        }
    }

    async fn run(
        mut self,
        mut plain: mpsc::Receiver<Piece>,
        sealed: mpsc::Sender<Piece>,
    ) -> S3Result<Digests> {
        while let Some(mut piece) = plain.recv().await {
            // Handing a single frame to another thread would take longer than sealing it.
            if piece.buffer.len() <= SEALED_FRAME_BYTES {
                self.seal(&mut piece);
            } else {
                let work = move || {
                    self.seal(&mut piece);
                    (self, piece)
                };
                (self, piece) =
                    tokio::task::spawn_blocking(work).await.map_err(S3Error::internal_error)?;
            }
            let _ = sealed.send(piece).await;
        }
        Ok(self.hasher.finish())
    }
}

/// The copy of a blob that one store is being given.
struct Copy {
    store: Arc<Store>,
    draft: Draft,
    syncing: JoinSet<Result<Draft, StoreError>>,
}

impl Copy {
    async fn wait_for_chunks(&mut self, leaving: usize) -> Result<(), StoreError> {
        while self.syncing.len() > leaving {
            let ended = self.syncing.join_next().await.transpose();
            ended.map_err(|error| StoreError::Io(error.into()))?.transpose()?;
        }
        Ok(())
    }

    async fn append(&mut self, name: &str, piece: Bytes, ends: End) -> Result<(), StoreError> {
        let draft = std::mem::take(&mut self.draft);
        if ends == End::Nothing {
            self.draft = self.store.append(name, draft, piece, false).await?;
            return Ok(());
        }
        self.wait_for_chunks(SYNCING_CHUNKS - 1).await?;
        let permit = self.store.admit_chunk().await;
        if ends == End::Blob {
            self.store.append(name, draft, piece, true).await?;
            return self.wait_for_chunks(0).await;
        }
        let store = self.store.clone();
        let name = name.to_owned();
        self.syncing.spawn(async move {
            let _permit = permit;
            store.append(&name, draft, piece, true).await
        });
        Ok(())
    }
}

/// What a piece is the last of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Nothing,
    Chunk,
    Blob,
}

/// Writes the pieces to every store of `blob`, and returns the stores that took them all.
async fn distribute(
    blob: &mut NewBlob,
    required: usize,
    mut pieces: mpsc::Receiver<Piece>,
) -> S3Result {
    let start = |store: &Arc<Store>| Copy {
        store: store.clone(),
        draft: Draft::Empty,
        syncing: JoinSet::new(),
    };
    let mut copies: Vec<Copy> = blob.touched.iter().map(start).collect();
    let mut frames = 0;
    while let Some(Piece { buffer, is_last }) = pieces.recv().await {
        let name = chunk_name(blob.record.id, frames / CHUNK_FRAMES);
        blob.chunks = frames / CHUNK_FRAMES + 1;
        frames += PIECE_FRAMES;
        let ends = match (is_last, frames % CHUNK_FRAMES) {
            (true, _) => End::Blob,
            (false, 0) => End::Chunk,
            (false, _) => End::Nothing,
        };
        let piece = buffers::share(buffer);
        let writes = copies.iter_mut().map(|copy| copy.append(&name, piece.clone(), ends));
        for (index, outcome) in join_all(writes).await.into_iter().enumerate().rev() {
            let Err(cause) = outcome else { continue };
            let failure = WriteError::Store(copies.remove(index).store.name.clone(), cause);
            if copies.len() < required {
                return Err(refusal(failure));
            }
        }
    }
    blob.record.stores = copies.iter().map(|copy| copy.store.name.clone()).collect();
    Ok(())
}

fn refusal(failure: WriteError) -> S3Error {
    let mut error = match &failure {
        WriteError::Store(name, StoreError::Full) => {
            let code = S3ErrorCode::Custom("InsufficientStorage".into());
            let mut error = S3Error::with_message(code, format!("The store {name} is full."));
            error.set_status_code(StatusCode::INSUFFICIENT_STORAGE);
            error
        }
        WriteError::Store(name, _) => {
            s3_error!(ServiceUnavailable, "The store {name} cannot be written.")
        }
        WriteError::TooFewStores(online, required) => s3_error!(
            ServiceUnavailable,
            "The bucket's class needs {required} stores, and only {online} of its stores can be written."
        ),
    };
    error.set_source(Box::new(failure));
    error
}

/// Chooses the stores for a new blob, and returns them with the number that must succeed.
async fn choose(
    storage: &Storage,
    name: &ClassName,
    id: BlobId,
) -> S3Result<(Vec<Arc<Store>>, usize)> {
    if !storage.stores.layout().classes.contains_key(name) {
        storage.index.sync().await?;
    }
    let layout = storage.stores.layout();
    let class = layout.classes.get(name).ok_or_else(|| s3_error!(NoSuchBucket))?;
    let mut stores = storage.stores.writable(&layout.ranked(class, id)).await;
    stores.sort_by_key(|store| store.health().is_full());
    stores.truncate(layout.wanted_copies(class));
    let required = layout.required_copies(class);
    if stores.len() < required {
        return Err(refusal(WriteError::TooFewStores(stores.len(), required)));
    }
    Ok((stores, required))
}

/// Writes `body` as a new blob. It returns once the blob is durable on as many stores as its class asks for.
pub(crate) async fn write(
    storage: &Storage,
    class: &ClassName,
    customer_key: Option<&CustomerKey>,
    hasher: Hasher,
    expected_size: Option<u64>,
    body: impl futures_util::Stream<Item = S3Result<Bytes>> + Send,
) -> S3Result<Written> {
    let id = BlobId::new(Time::now());
    let (touched, required) = choose(storage, class, id).await?;
    let record = Blob { id, size: 0, class: class.clone(), stores: BTreeSet::new(), references: 1 };
    let mut blob = NewBlob { record, touched, chunks: 0 };
    let sealer =
        Sealer { cipher: storage.key.blob_cipher(id, customer_key), hasher, next_frame: 0 };
    let (to_sealer, plain) = mpsc::channel(1);
    let (to_stores, sealed) = mpsc::channel(1);
    let (size, digests, ()) = tokio::try_join!(
        receive(body.boxed(), expected_size, to_sealer),
        sealer.run(plain, to_stores),
        distribute(&mut blob, required, sealed),
    )?;
    blob.record.size = size;
    Ok(Written { size, digests, blob: (size > 0).then_some(blob) })
}
