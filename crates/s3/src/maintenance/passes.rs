//! Takes blobs to [`repair`]: those that are queued, all after a change of the layout, and all in a scrub.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use s3s::S3Result;
use tokio::sync::Mutex;

use super::repair::{Check, Outcome, repair};
use super::upkeep::Upkeep;
use super::{Schedule, sweep};
use crate::catalog;
use crate::database::View;
use crate::index::Transaction;
use crate::names::{BlobId, StoreName, Time};
use crate::records::local::{Damage, DamageKind, Fork, Pass};
use crate::records::{Blob, Bucket, Key, Records, Version, object_key_in};
use crate::storage::Storage;

const PAGE: usize = 256;
const CONCURRENT_BLOBS: usize = 4;
/// A repair that has failed is tried again after this time, or as soon as a store comes back.
const RETRY_INTERVAL: Duration = Duration::from_secs(300);
const LOST_OBJECTS_NAMED: usize = 100;

pub(super) struct Passes<'a> {
    storage: &'a Arc<Storage>,
    schedule: Schedule,
    upkeep: &'a Mutex<Upkeep<'a>>,
    /// The queued repairs that have failed since `tried_since`, while the stores and the layout were as in `tried_with`.
    tried: HashSet<BlobId>,
    tried_since: Instant,
    tried_with: (BTreeSet<StoreName>, u64),
    /// The queue is not read again before this time, so that a long queue that cannot move takes little time.
    queue_rests_until: Instant,
    /// The lost blobs whose objects have been named.
    named: Option<BTreeSet<BlobId>>,
}

type Work = (Blob, Check, Option<DamageKind>);

impl<'a> Passes<'a> {
    pub(super) fn new(
        storage: &'a Arc<Storage>,
        schedule: Schedule,
        upkeep: &'a Mutex<Upkeep<'a>>,
    ) -> Self {
        Self {
            storage,
            schedule,
            upkeep,
            tried: HashSet::new(),
            tried_since: Instant::now(),
            tried_with: Default::default(),
            queue_rests_until: Instant::now(),
            named: None,
        }
    }

    async fn repair_all(&self, work: Vec<Work>) -> S3Result<Vec<(BlobId, Outcome)>> {
        let storage = self.storage;
        let run = |(blob, check, queued): Work| async move {
            Ok((blob.id, repair(storage, blob, check, queued).await?))
        };
        stream::iter(work).map(run).buffer_unordered(CONCURRENT_BLOBS).try_collect().await
    }

    async fn run_queue(&mut self) -> S3Result {
        let layout = self.storage.stores.layout();
        let writable = self.storage.stores.writable(layout.stores.keys()).await;
        let usable = writable.iter().filter(|store| !store.health().is_full());
        let state = (usable.map(|store| store.name.clone()).collect(), layout.generation);
        if state != self.tried_with || self.tried_since.elapsed() > RETRY_INTERVAL {
            self.tried.clear();
            self.tried_since = Instant::now();
            self.tried_with = state;
        } else if Instant::now() < self.queue_rests_until {
            return Ok(());
        }
        let mut idle = Duration::ZERO;
        let mut span = Damage::all();
        let mut lost = BTreeSet::new();
        loop {
            let began = Instant::now();
            let from = span.clone();
            let page = self.storage.index.read(move |view| Ok(view.list(&from, PAGE)?)).await?;
            let Some((last, _)) = page.last() else { break };
            span.skip_through(last);
            let (waiting, due): (Vec<Damage>, Vec<Damage>) = page
                .into_iter()
                .map(|(_, damage)| damage)
                .partition(|damage| self.tried.contains(&damage.blob));
            lost.extend(
                waiting.iter().filter(|one| one.kind == DamageKind::Lost).map(|one| one.blob),
            );
            idle += began.elapsed();
            let work = self.storage.index.write(|transaction| look_up(transaction, due)).await?;
            for (id, outcome) in self.repair_all(work).await? {
                self.tried.extend(outcome.remaining.map(|_| id));
                lost.extend((outcome.remaining == Some(DamageKind::Lost)).then_some(id));
            }
        }
        self.queue_rests_until = Instant::now() + idle * 20;
        if self.named.as_ref() != Some(&lost) {
            self.name_lost_objects(&lost).await?;
            self.named = Some(lost);
        }
        Ok(())
    }

    /// Records which objects the lost blobs belong to. That takes a walk over all versions.
    async fn name_lost_objects(&self, lost: &BTreeSet<BlobId>) -> S3Result {
        let index = &self.storage.index;
        let mut names = Vec::new();
        let buckets = if lost.is_empty() {
            Vec::new()
        } else {
            index.read(|view| Ok(view.all(&Bucket::all())?)).await?
        };
        for bucket in buckets {
            let mut span = Version::in_bucket(bucket.id);
            while names.len() < LOST_OBJECTS_NAMED {
                let from = span.clone();
                let page = index.read(move |view| Ok(view.list(&from, PAGE)?)).await?;
                let Some((last, _)) = page.last() else { break };
                span.skip_through(last);
                let is_lost = |version: &Version| {
                    version.parts.iter().filter_map(|part| part.blob).any(|id| lost.contains(&id))
                };
                for (rest, version) in page.iter().filter(|(_, version)| is_lost(version)) {
                    let id = version.has_id.then(|| format!(" (version {})", version.id()));
                    names.push(format!(
                        "{}/{}{}",
                        bucket.name,
                        object_key_in(rest),
                        id.unwrap_or_default()
                    ));
                }
            }
        }
        names.truncate(LOST_OBJECTS_NAMED);
        let record = move |transaction: &mut Transaction<'_>| {
            transaction.put(Pass::lost_objects_key(), &names);
            Ok(())
        };
        index.write(record).await
    }

    /// Handles the next page of a pass, and returns the pass as it then is. The pass is `finished` after its last page.
    async fn advance(&self, mut pass: Pass, check: Check) -> S3Result<Pass> {
        let layout = self.storage.stores.layout();
        let read = move |view: &mut dyn View| {
            let mut span = Blob::all();
            pass.cursor.iter().for_each(|id| span.skip_through(&id.0));
            let page = view.list(&span, PAGE)?;
            pass.cursor = page.last().map(|(_, blob)| blob.id).or(pass.cursor);
            pass.checked += page.len() as u64;
            pass.finished = (page.len() < PAGE).then(Time::now);
            let mut work = Vec::new();
            for (_, blob) in
                page.into_iter().filter(|(_, blob)| check != Check::None || !layout.is_placed(blob))
            {
                let queued = view.get(&Damage::key(blob.id))?.map(|damage| damage.kind);
                work.push((blob, check, queued));
            }
            Ok((pass, work))
        };
        let (mut pass, work) = self.storage.index.read(read).await?;
        let outcomes = self.repair_all(work).await?;
        pass.repaired += outcomes.iter().filter(|(_, outcome)| outcome.has_changed).count() as u64;
        Ok(pass)
    }

    /// Saves the progress of a pass, unless a later pass has been started.
    async fn save(&self, key: fn() -> Key<Pass>, pass: Pass) -> S3Result {
        let record = move |transaction: &mut Transaction<'_>| {
            if transaction.get(&key())?.is_none_or(|saved| saved.started <= pass.started) {
                transaction.put(key(), &pass);
            }
            Ok(())
        };
        self.storage.index.write(record).await
    }

    /// Takes a step of the pass that follows a change of the layout. Returns whether there was one to take.
    async fn rebalance(&self, last: Option<Pass>) -> S3Result<bool> {
        let generation = self.storage.stores.layout().generation;
        let started = Time::now().max(last.as_ref().map(|last| last.started).unwrap_or_default());
        let current = last.filter(|last| last.generation >= generation);
        let pass = current.unwrap_or(Pass { started, generation, ..Pass::default() });
        if pass.finished.is_some() {
            return Ok(false);
        }
        self.save(Pass::rebalance_key, self.advance(pass, Check::None).await?).await.map(|()| true)
    }

    /// Takes a step of the scrub, and starts one if it is due. Returns whether there was a step to take.
    async fn scrub(&mut self, last: Option<Pass>) -> S3Result<bool> {
        let is_due = |finished: Time| finished.plus(self.schedule.scrub_interval) < Time::now();
        let pass = match last {
            Some(pass) if pass.finished.is_none() => pass,
            Some(Pass { finished: Some(finished), .. }) if !is_due(finished) => return Ok(false),
            _ => {
                let start = |transaction: &mut Transaction<'_>| {
                    catalog::layout::start_scrub(transaction, false)
                };
                return self.storage.index.write(start).await.map(|()| true);
            }
        };
        let check = if pass.is_deep { Check::Everything } else { Check::Folders };
        let pass = self.advance(pass, check).await?;
        if pass.finished.is_some() {
            let verdict = self.upkeep.lock().await.inspect(true).await?;
            if verdict.is_proven {
                sweep::delete_orphans(self.storage).await?;
            }
            // Whoever waits for the scrub then sees its repairs done, and its losses named.
            self.tried.clear();
            self.queue_rests_until = Instant::now();
            self.run_queue().await?;
        }
        self.save(Pass::scrub_key, pass).await.map(|()| true)
    }

    pub(super) async fn run_while_busy(&mut self) -> S3Result {
        loop {
            let read = |view: &mut dyn View| {
                Ok((
                    view.get(&Fork::key())?,
                    view.get(&Pass::rebalance_key())?,
                    view.get(&Pass::scrub_key())?,
                ))
            };
            // A move deletes a copy, which the other index of a fork would miss.
            let (None, rebalance, scrub) = self.storage.index.read(read).await? else {
                return Ok(());
            };
            self.run_queue().await?;
            if !(self.rebalance(rebalance).await? | self.scrub(scrub).await?) {
                return Ok(());
            }
        }
    }
}

/// Returns the work for some queued repairs, and drops those whose blob is gone.
fn look_up(transaction: &mut Transaction<'_>, queued: Vec<Damage>) -> S3Result<Vec<Work>> {
    let mut work = Vec::new();
    for Damage { blob: id, kind } in queued {
        let check = if kind == DamageKind::Misplaced { Check::None } else { Check::Everything };
        match transaction.get(&Blob::key(id))? {
            Some(blob) => work.push((blob, check, Some(kind))),
            None => transaction.delete(Damage::key(id)),
        }
    }
    Ok(work)
}
