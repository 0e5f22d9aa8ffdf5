//! Keeps the journal whole on every store, and proves that no other index is writing to it.
//!
//! A copy of the data directory, or an old index that could not catch up, may go on from an earlier point. Each
//! index would then delete blobs that the other still uses. So nothing is deleted unless every segment in the
//! stores is this index's own, or is an attempt that one of its own has superseded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use s3s::{S3Error, S3Result};

use super::{Schedule, checkpoint, garbage};
use crate::catalog;
use crate::index::Transaction;
use crate::journal::{FileName, Listing};
use crate::names::{StoreName, Time};
use crate::records::local::{Checkpoint, Fork, Head, Position, SegmentId};
use crate::records::{Blob, Records};
use crate::storage::Storage;
use crate::store::{Store, StoreError};

/// How often the whole journal is listed. In between, only its new segments are.
const FULL_LISTING_INTERVAL: Duration = Duration::from_secs(600);
/// Listing a cloud has a price, so it waits for this many ticks.
const CLOUD_TICKS: u32 = 20;
const FOLDER_TICKS: u32 = 4;
const CONCURRENT_CALLS: usize = 8;

/// What the index says about the journal.
struct Own {
    head: Head,
    checkpoint: Option<Checkpoint>,
    /// The segments since the checkpoint, as far back as they have been listed.
    chain: BTreeMap<u64, SegmentId>,
    fork: Option<Fork>,
    wants_checkpoint: bool,
    new_stores: BTreeSet<StoreName>,
}

impl Own {
    fn floor(&self) -> u64 {
        self.checkpoint.map_or(0, |checkpoint| checkpoint.id.position.number)
    }

    fn is_foreign(&self, name: &FileName) -> bool {
        match *name {
            FileName::Fork => true,
            FileName::Page(id, _) | FileName::End(id) => {
                id.position.number > self.head.position.number
            }
            FileName::Segment(id) if id.position.number <= self.floor() => false,
            FileName::Segment(id) => match self.chain.get(&id.position.number) {
                Some(own) => own.parent != id.parent || own.position.time < id.position.time,
                // A commit that has just failed leaves a segment that follows the head.
                None => id.parent() != self.head.position,
            },
        }
    }

    /// Returns whether the latest checkpoint has made a file unnecessary.
    fn is_replaced(&self, name: &FileName) -> bool {
        match *name {
            FileName::Segment(id) => id.position.number <= self.floor(),
            FileName::Page(id, _) | FileName::End(id) => {
                self.checkpoint.is_some_and(|own| id.written < own.id.written)
            }
            FileName::Fork => false,
        }
    }
}

/// What an inspection of the journal has shown.
#[derive(Clone, Copy, Default)]
pub(super) struct Verdict {
    /// No other index has written to the stores that could be listed.
    is_sole_writer: bool,
    /// In addition, every store has been listed.
    pub(super) is_proven: bool,
    /// Every store that stays in the layout has the whole journal.
    is_replicated: bool,
}

pub(super) struct Upkeep<'a> {
    storage: &'a Arc<Storage>,
    schedule: Schedule,
    /// For each store, the number of the first segment that it is not known to have.
    first_unknown: HashMap<StoreName, u64>,
    last_full_listing: Instant,
    last_inspection: Option<Instant>,
    /// The head and the writable stores at the last inspection that left nothing to do.
    settled: Option<(Position, BTreeSet<StoreName>)>,
    lacks_source: bool,
}

fn failure(store: &Store, cause: StoreError) -> S3Error {
    S3Error::internal_error(crate::journal::WriteError::Store(store.name.clone(), cause))
}

async fn delete_all(store: &Store, names: Vec<FileName>) -> Result<(), StoreError> {
    let delete = |name: FileName| async move { store.delete(&name.path()).await };
    stream::iter(names).map(delete).buffer_unordered(CONCURRENT_CALLS).try_collect().await
}

impl<'a> Upkeep<'a> {
    pub(super) fn new(storage: &'a Arc<Storage>, schedule: Schedule) -> Self {
        Self {
            storage,
            schedule,
            first_unknown: HashMap::new(),
            last_full_listing: Instant::now(),
            last_inspection: None,
            settled: None,
            lacks_source: false,
        }
    }

    /// Reads the index's side, with the chain from the segment `first` on.
    async fn own(&self, first: u64) -> S3Result<Own> {
        let least_bytes = self.schedule.checkpoint_bytes;
        let read = move |view: &mut dyn crate::database::View| {
            let head: Head = view.get_or_default(&Head::key())?;
            let checkpoint = view.get(&Checkpoint::key())?;
            let chain = view.all(&SegmentId::applied_after(first.saturating_sub(1)))?;
            let requested = view.get(&Checkpoint::request_key())?;
            // A checkpoint is due when the segments take more room than it does, so its cost stays in proportion.
            let grown =
                head.journal_bytes.saturating_sub(checkpoint.map_or(0, |last| last.journal_bytes));
            let wants_checkpoint = grown > checkpoint.map_or(0, |last| last.bytes).max(least_bytes)
                || requested > checkpoint.map(|last| last.id.written);
            let chain = chain.into_iter().map(|id| (id.position.number, id)).collect();
            let new_stores = view.get_or_default(&Head::new_stores_key())?;
            Ok(Own {
                head,
                checkpoint,
                chain,
                fork: view.get(&Fork::key())?,
                wants_checkpoint,
                new_stores,
            })
        };
        self.storage.index.read(read).await
    }

    /// Copies a file of the journal to `target` from any other store. Returns whether one had a good copy.
    async fn copy(&self, name: FileName, target: &Store) -> Result<bool, StoreError> {
        let path = name.path();
        let sources = self.storage.stores.all();
        for source in
            sources.iter().filter(|one| one.name != target.name && one.health().is_readable())
        {
            let Ok(sealed) = source.read(&path, None).await else { continue };
            if self.storage.key.open(&path, &sealed).is_ok() {
                let uses_reserve = !matches!(name, FileName::Page(..));
                return target.put(&path, Bytes::from(sealed), uses_reserve).await.map(|()| true);
            }
        }
        Ok(false)
    }

    /// Gives a store the `wanted` files that it lacks, and then deletes what the checkpoint replaces. Returns
    /// whether the store has them all.
    async fn complete(
        &self,
        store: &Store,
        listing: &Listing,
        wanted: BTreeSet<FileName>,
        own: &Own,
    ) -> Result<bool, StoreError> {
        let (ends, others): (Vec<FileName>, Vec<FileName>) =
            wanted.difference(&listing.0).partition(|name| matches!(name, FileName::End(_)));
        // The end of a checkpoint says that its pages are there, so it comes last.
        for names in [others, ends] {
            let copies = stream::iter(names)
                .map(|name| self.copy(name, store))
                .buffer_unordered(CONCURRENT_CALLS);
            if !copies.try_all(std::future::ready).await? {
                return Ok(false);
            }
        }
        delete_all(store, listing.0.iter().copied().filter(|name| own.is_replaced(name)).collect())
            .await?;
        Ok(true)
    }

    async fn record_fork(&self, stores: &[(Arc<Store>, Listing)], own: &Own) -> S3Result {
        if own.fork.is_none() {
            tracing::error!(
                "another index has written to this service's journal, so nothing is deleted; see: towline s3 status"
            );
            let record = |transaction: &mut Transaction<'_>| {
                transaction.put(Fork::key(), &Fork::Detected);
                Ok(())
            };
            self.storage.index.write(record).await?;
        }
        // The file tells the other index at once, however far it has got.
        for (store, _) in stores.iter().filter(|(_, listing)| !listing.0.contains(&FileName::Fork))
        {
            let _ = store.put(&FileName::Fork.path(), Bytes::new(), true).await;
        }
        Ok(())
    }

    /// Deletes the other index's files, after an administrator has chosen this index.
    async fn resolve_fork(&self, stores: &[(Arc<Store>, Listing)], own: &Own) -> S3Result {
        for (store, listing) in stores {
            let foreign = listing.0.iter().copied().filter(|name| own.is_foreign(name));
            delete_all(store, foreign.collect()).await.map_err(|cause| failure(store, cause))?;
        }
        let clear = |transaction: &mut Transaction<'_>| {
            transaction.delete(Fork::key());
            catalog::layout::start_scrub(transaction, false)
        };
        self.storage.index.write(clear).await
    }

    /// Compares the stores' journals with the index, and mends them.
    pub(super) async fn inspect(&mut self, is_full: bool) -> S3Result<Verdict> {
        if is_full || self.last_full_listing.elapsed() > FULL_LISTING_INTERVAL {
            self.first_unknown.clear();
            self.last_full_listing = Instant::now();
        }
        let layout = self.storage.stores.layout();
        let Own { head: Head { position: before, .. }, mut new_stores, .. } =
            self.own(u64::MAX).await?;
        self.first_unknown.retain(|name, _| !new_stores.contains(name));
        let mut stores = Vec::new();
        let mut firsts = HashMap::new();
        for store in self.storage.stores.writable(layout.stores.keys()).await {
            let first = self.first_unknown.get(&store.name).copied().unwrap_or(0);
            if let Ok(listing) = Listing::of(&store, first).await {
                firsts.insert(store.name.clone(), first);
                stores.push((store, listing));
            }
        }
        // A listed segment may belong to a commit that is still under way.
        self.storage.index.sync().await?;
        let own = self.own(firsts.values().copied().min().unwrap_or(u64::MAX)).await?;
        self.first_unknown.clear();
        let has_foreign =
            stores.iter().any(|(_, listing)| listing.0.iter().any(|name| own.is_foreign(name)));
        match own.fork {
            Some(Fork::Resolved) if is_full => {
                return self.resolve_fork(&stores, &own).await.map(|()| Verdict::default());
            }
            Some(Fork::Resolved) => return Ok(Verdict::default()),
            None if !has_foreign => {}
            _ => return self.record_fork(&stores, &own).await.map(|()| Verdict::default()),
        }

        let latest = own.checkpoint.map(|checkpoint| checkpoint.id);
        let is_page =
            |name: &FileName| matches!(name, FileName::Page(id, _) if Some(*id) == latest);
        let pages =
            stores.iter().flat_map(|(_, listing)| listing.0.iter().copied()).filter(is_page);
        let checkpoint_files: BTreeSet<_> = pages.chain(latest.map(FileName::End)).collect();
        for (store, listing) in &stores {
            let numbers = firsts[&store.name].max(own.floor() + 1)..;
            let segments =
                own.chain.range(numbers).map(|(_, id)| *id).filter(|id| id.position <= before);
            let wanted =
                segments.map(FileName::Segment).chain(checkpoint_files.iter().copied()).collect();
            match self.complete(store, listing, wanted, &own).await {
                Ok(true) => drop(self.first_unknown.insert(store.name.clone(), before.number + 1)),
                Ok(false) => self.lacks_source = true,
                // The store's health says why. It is tried again at the next inspection.
                Err(_) => {}
            }
        }
        new_stores.retain(|name| self.first_unknown.contains_key(name));
        if !new_stores.is_empty() {
            let record = move |transaction: &mut Transaction<'_>| {
                let all = transaction.get_or_default(&Head::new_stores_key())?;
                transaction.put(Head::new_stores_key(), &(&all - &new_stores));
                Ok(())
            };
            self.storage.index.write(record).await?;
        }
        let mut staying = layout.stores.iter().filter(|(_, entry)| !entry.is_draining);
        Ok(Verdict {
            is_sole_writer: !stores.is_empty(),
            is_proven: stores.len() == layout.stores.len(),
            is_replicated: staying.all(|(name, _)| self.first_unknown.contains_key(name)),
        })
    }

    async fn remove_drained_stores(&self) -> S3Result {
        let layout = self.storage.stores.layout();
        for (name, _) in layout.stores.iter().filter(|(_, entry)| entry.is_draining) {
            let drained = name.clone();
            if self
                .storage
                .index
                .write(move |transaction| catalog::layout::remove_if_drained(transaction, &drained))
                .await?
            {
                tracing::info!("the store {name} is drained, and has been removed");
            }
        }
        Ok(())
    }

    /// Does whatever is due.
    pub(super) async fn run_once(&mut self) -> S3Result {
        let storage = self.storage;
        let has_cloud = storage.stores.all().iter().any(|store| !store.url.is_folder());
        let interval = self.schedule.tick * if has_cloud { CLOUD_TICKS } else { FOLDER_TICKS };
        if self.last_inspection.is_some_and(|last| last.elapsed() < interval) {
            return Ok(());
        }
        let own = self.own(u64::MAX).await?;
        let due = Time::now().minus(self.schedule.garbage_delay);
        let oldest = storage.index.read(|view| Ok(view.first(&Blob::garbage())?)).await?;
        let has_garbage = oldest.is_some_and(|(since, _)| since <= due);
        let writable = storage.stores.writable(storage.stores.layout().stores.keys()).await;
        let state: (_, BTreeSet<_>) =
            (own.head.position, writable.iter().map(|store| store.name.clone()).collect());
        let wants_checkpoint = own.wants_checkpoint || self.lacks_source;
        let is_settled = self.settled.as_ref() == Some(&state)
            && own.new_stores.is_disjoint(&state.1)
            && self.last_full_listing.elapsed() < FULL_LISTING_INTERVAL;
        if is_settled && !has_garbage && !wants_checkpoint {
            return Ok(());
        }

        self.last_inspection = Some(Instant::now());
        self.settled = None;
        let verdict = self.inspect(wants_checkpoint || own.fork == Some(Fork::Resolved)).await?;
        if !verdict.is_sole_writer {
            return Ok(());
        }
        if has_garbage {
            garbage::collect(storage, due).await?;
        }
        if verdict.is_replicated {
            self.remove_drained_stores().await?;
        }
        if wants_checkpoint {
            checkpoint::write(storage).await?;
            self.lacks_source = false;
            // The next listing is a full one, which finds the replaced files.
            self.first_unknown.clear();
        } else if self.first_unknown.len() == writable.len() {
            self.settled = Some(state);
        }
        Ok(())
    }
}
