//! Brings an index up to date with the journal. An empty index is rebuilt in the same way.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;

use super::BLOCK_BYTES;
use super::files::{FileName, Listing, decode_changes};
use super::plan::{Step, next_step};
use crate::crypto::MasterKey;
use crate::database::{Changes, DatabaseError, Writer};
use crate::names::StoreName;
use crate::records::local::{Checkpoint, CheckpointId, Head, SegmentId};
use crate::records::{Layout, Records, encode};
use crate::store::{Store, Stores};

/// How many segments are fetched at once.
const READ_AHEAD: usize = 32;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplayError {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("no store that can be read has a good copy of change {0} of the journal")]
    MissingSegment(u64),
    #[error("no store that can be read has a good copy of {}", .0.path())]
    MissingPage(FileName),
    #[error("the latest changes may be only on stores that cannot be read: {}", list(.0))]
    Unreadable(Vec<StoreName>),
    #[error(
        "two indexes have written to the journal, and only the changes of the one that wrote last can be kept"
    )]
    Forked,
}

fn list(names: &[StoreName]) -> String {
    Vec::from_iter(names.iter().map(StoreName::as_str)).join(", ")
}

/// Moves `head` to a segment of `bytes` bytes, and adds the records that say so to `changes`.
pub(crate) fn note_segment(head: &mut Head, id: SegmentId, bytes: usize, changes: &mut Changes) {
    head.position = id.position;
    head.journal_bytes += (bytes as u64).next_multiple_of(BLOCK_BYTES);
    changes.insert(Head::key().bytes, Some(encode(head)));
    changes.insert(SegmentId::key(id.position.number).bytes, Some(encode(&id)));
}

/// The journal, as far as the stores show it.
struct Survey<'a> {
    key: &'a MasterKey,
    stores: Vec<(Arc<Store>, Listing)>,
    files: Listing,
}

impl<'a> Survey<'a> {
    async fn take(stores: &Stores, key: &'a MasterKey, first: u64) -> Self {
        let list = async |store: Arc<Store>| {
            store.known_health().await.is_readable().then_some(())?;
            let listing = Listing::of(&store, first).await.ok()?;
            Some((store, listing))
        };
        let listed = join_all(stores.all().into_iter().map(list)).await;
        let mut stores: Vec<_> = listed.into_iter().flatten().collect();
        stores.sort_by_key(|(store, _)| !store.url.is_folder());
        let files = stores.iter().flat_map(|(_, listing)| listing.0.iter().copied()).collect();
        Self { key, stores, files: Listing(files) }
    }

    /// Returns the content of the first good copy of a file.
    async fn read(&self, name: FileName) -> Option<Vec<u8>> {
        let path = name.path();
        for (store, _) in self.stores.iter().filter(|(_, listing)| listing.0.contains(&name)) {
            let Ok(sealed) = store.read(&path, None).await else { continue };
            match self.key.open(&path, &sealed) {
                Ok(content) => return Some(content),
                Err(cause) => {
                    tracing::warn!("cannot use {path} in the store {}: {cause}", store.name)
                }
            }
        }
        None
    }
}

struct Replay<'a> {
    writer: &'a mut dyn Writer,
    head: &'a mut Head,
    allows_missing: bool,
}

impl Replay<'_> {
    fn tolerate(&self, loss: ReplayError) -> Result<(), ReplayError> {
        if !self.allows_missing {
            return Err(loss);
        }
        tracing::warn!("going on, although {loss}");
        Ok(())
    }

    fn load(&mut self, survey: &Survey<'_>, id: CheckpointId) -> Result<(), ReplayError> {
        let read = |name| Handle::current().block_on(survey.read(name));
        let end = read(FileName::End(id));
        let count = end.and_then(|text| str::from_utf8(&text).ok()?.parse::<u64>().ok());
        // If the count is lost, the listing tells how many pages there are.
        let is_listed = |page: &u64| survey.files.0.contains(&FileName::Page(id, *page));
        let count = count.unwrap_or_else(|| (0..).take_while(is_listed).count() as u64);
        self.writer.clear()?;
        let mut bytes = 0;
        for name in (0..count).map(|page| FileName::Page(id, page)) {
            let content = read(name);
            bytes += content.as_ref().map_or(0, Vec::len) as u64;
            match content.as_deref().and_then(decode_changes) {
                Some(records) => self.writer.apply(&records)?,
                None => self.tolerate(ReplayError::MissingPage(name))?,
            }
        }
        self.head.position = id.position;
        let checkpoint = Checkpoint { id, bytes, journal_bytes: self.head.journal_bytes };
        Ok(self.writer.apply(&Changes::from([
            (Head::key().bytes, Some(encode(self.head))),
            (Checkpoint::key().bytes, Some(encode(&checkpoint))),
        ]))?)
    }

    /// Applies a chain of segments. Returns the first that cannot be read, if there is one.
    fn apply(
        &mut self,
        survey: &Survey<'_>,
        chain: Vec<SegmentId>,
    ) -> Result<Option<SegmentId>, ReplayError> {
        let fetch = |id| async move { (id, survey.read(FileName::Segment(id)).await) };
        let mut fetched = stream::iter(chain).map(fetch).buffered(READ_AHEAD);
        while let Some((id, content)) = Handle::current().block_on(fetched.next()) {
            let Some(mut changes) = content.as_deref().and_then(decode_changes) else {
                return Ok(Some(id));
            };
            note_segment(self.head, id, content.map_or(0, |content| content.len()), &mut changes);
            self.writer.apply(&changes)?;
        }
        Ok(None)
    }

    /// Applies all that the survey has. Stops at a gap if `may_stop`, since more stores may come to light.
    fn run(&mut self, survey: &mut Survey<'_>, may_stop: bool) -> Result<(), ReplayError> {
        let mut last_unreadable = 0;
        loop {
            let chain = match next_step(self.head.position, &survey.files) {
                Step::Load(checkpoint) => {
                    self.load(survey, checkpoint)?;
                    continue;
                }
                Step::Apply(chain) => chain,
                _ if may_stop => return Ok(()),
                Step::Done if last_unreadable <= self.head.position.number => return Ok(()),
                Step::Done => return self.tolerate(ReplayError::MissingSegment(last_unreadable)),
                Step::Gap(next) => {
                    self.tolerate(ReplayError::MissingSegment(self.head.position.number + 1))?;
                    vec![next]
                }
            };
            if let Some(unreadable) = self.apply(survey, chain)? {
                last_unreadable = last_unreadable.max(unreadable.position.number);
                survey.files.0.remove(&FileName::Segment(unreadable));
            }
        }
    }
}

/// Applies whatever the journal has beyond `head`, and moves `head` along. It blocks.
pub(crate) fn catch_up(
    writer: &mut dyn Writer,
    head: &mut Head,
    stores: &Stores,
    key: &MasterKey,
    allows_missing: bool,
) -> Result<(), ReplayError> {
    let before = head.position;
    let mut replay = Replay { writer, head, allows_missing };
    let names = || BTreeSet::from_iter(stores.all().iter().map(|store| store.name.clone()));
    let mut may_stop = true;
    let survey = loop {
        stores.follow(&replay.writer.get_or_default(&Layout::key())?);
        let surveyed = names();
        let first = replay.head.position.number;
        let mut survey = Handle::current().block_on(Survey::take(stores, key, first));
        replay.run(&mut survey, may_stop)?;
        stores.follow(&replay.writer.get_or_default(&Layout::key())?);
        match (names().is_subset(&surveyed), may_stop) {
            (true, false) => break survey,
            (is_complete, _) => may_stop = !is_complete,
        }
    };
    if replay.head.position == before {
        return Ok(());
    }
    tracing::info!(
        "the index had the first {} changes of the journal, and now has all {}",
        before.number,
        replay.head.position.number
    );
    // A change is on at least `least_copies` stores. If fewer than that are unread, one of them was read.
    let layout = stores.layout();
    let was_read = |name: &&StoreName| survey.stores.iter().any(|(store, _)| store.name == **name);
    let unread: Vec<_> = layout.stores.keys().filter(|name| !was_read(name)).cloned().collect();
    if before.number == 0 && unread.len() >= layout.least_copies() {
        replay.tolerate(ReplayError::Unreadable(unread))?;
    }
    if before.number == 0 && survey.files.0.contains(&FileName::Fork) {
        replay.tolerate(ReplayError::Forked)?;
    }
    Ok(())
}
