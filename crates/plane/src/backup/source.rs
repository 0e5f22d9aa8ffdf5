//! Reads the objects that a restore loads: those of a backup, or those of one second of a recording.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use object_store::ObjectStoreExt;
use towline_api::{BackupId, ClusterName};
use towline_pki::DataCipher;

use super::archive::Reader;
use super::history::{BASE, Listed, Recording};
use super::journal::{Gap, Replay};
use super::{BackupManifest, BackupStore, Entry};
use crate::error::StepError;

const CONCURRENT_SEGMENTS: usize = 16;
/// How many recordings are searched for a second. Only the latest can hold it, unless later ones broke off.
const OVERLAPPING_RECORDINGS: usize = 20;
const PAGE_ENTRIES: usize = 512;

/// What a restore goes back to.
#[derive(Debug, Clone, Copy)]
pub enum RestorePoint<'a> {
    /// A full backup.
    Backup(&'a BackupId),
    /// A whole second of a recording.
    Second(Timestamp),
}

impl std::fmt::Display for RestorePoint<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Backup(id) => write!(f, "the backup {id}"),
            Self::Second(at) => write!(f, "the second {at}"),
        }
    }
}

/// The objects of a [`RestorePoint`], page by page.
pub struct RestoreSource {
    /// The full backup, until it has been read to its end.
    base: Option<Reader>,
    /// The last value of each key that changed after that backup. It is empty if the key was deleted.
    changed: BTreeMap<String, Vec<u8>>,
}

impl RestoreSource {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Entry>>, StepError> {
        if let Some(base) = &mut self.base
            && let Some(mut page) = base.next().await?
        {
            page.retain(|(key, _)| !self.changed.contains_key(key));
            return Ok(Some(page));
        }
        self.base = None;
        let rest = std::iter::from_fn(|| self.changed.pop_first());
        let page = Vec::from_iter(rest.filter(|(_, value)| !value.is_empty()).take(PAGE_ENTRIES));
        Ok((!page.is_empty()).then_some(page))
    }

    /// Reads and authenticates the rest of the backup. Fails if any of it is damaged or missing.
    pub fn check(self) -> BoxFuture<'static, Result<(), StepError>> {
        Box::pin(async move {
            let Some(base) = self.base else { return Ok(()) };
            base.check().await
        })
    }
}

async fn replay(
    recording: &Recording<'_>,
    listed: Listed,
    cipher: &DataCipher,
    at: Timestamp,
) -> Result<BTreeMap<String, Vec<u8>>, StepError> {
    let complete = listed
        .segments
        .into_iter()
        .zip(0..)
        .take_while(|(segment, number)| segment.number == *number);
    let reads = Vec::from_iter(complete.map(|(segment, _)| recording.read(segment, cipher)));
    let mut pages = stream::iter(reads).buffered(CONCURRENT_SEGMENTS);
    let mut replay = Replay::until(at);
    while let Some(entries) = pages.try_next().await? {
        let has_arrived = replay.read(entries).map_err(|Gap { before, after }| {
            StepError::permanent(format!(
                "the hub could not reach the plane's etcd at {at}; the nearest seconds that it knows are {before} and {after}"
            ))
        })?;
        if has_arrived {
            return Ok(replay.changed);
        }
    }
    Err(StepError::permanent(format!("a file is missing in {}", recording.directory)))
}

impl BackupStore {
    /// Opens the objects of a point, and returns them with the plane as it was then. Fails if the point was not
    /// stored, or the key does not open it.
    pub fn open<'a>(
        &'a self,
        plane: &'a ClusterName,
        point: RestorePoint<'a>,
    ) -> BoxFuture<'a, Result<(BackupManifest, RestoreSource), StepError>> {
        Box::pin(async move {
            match point {
                RestorePoint::Backup(id) => {
                    let (manifest, base) = self.open_backup(plane, id).await?;
                    Ok((manifest, RestoreSource { base: Some(base), changed: BTreeMap::new() }))
                }
                RestorePoint::Second(at) => self.open_second(plane, at).await,
            }
        })
    }

    /// Returns the latest recording that includes `at`, or else the last second that was recorded before it.
    async fn recording_at(
        &self,
        plane: &ClusterName,
        at: Timestamp,
    ) -> Result<Result<(Recording<'_>, Listed), Option<Timestamp>>, StepError> {
        let mut earlier = self.recordings(plane).await?;
        earlier.retain(|(from, ..)| *from <= at);
        let mut last = None;
        for (from, _, recording) in earlier.into_iter().rev().take(OVERLAPPING_RECORDINGS) {
            match recording.list(from).await? {
                Some(listed) if listed.window.until >= at => return Ok(Ok((recording, listed))),
                listed => last = last.max(listed.map(|listed| listed.window.until)),
            }
        }
        Ok(Err(last))
    }

    /// Whether a recording includes this second.
    pub fn has_recorded<'a>(
        &'a self,
        plane: &'a ClusterName,
        at: Timestamp,
    ) -> BoxFuture<'a, Result<bool, StepError>> {
        Box::pin(async move { Ok(self.recording_at(plane, at).await?.is_ok()) })
    }

    async fn open_second(
        &self,
        plane: &ClusterName,
        at: Timestamp,
    ) -> Result<(BackupManifest, RestoreSource), StepError> {
        let (recording, listed) = match self.recording_at(plane, at).await? {
            Ok(found) => found,
            Err(last) => {
                let next = self
                    .recordings(plane)
                    .await?
                    .into_iter()
                    .map(|(from, ..)| from)
                    .find(|from| *from > at);
                let nearest = [("before", last), ("after", next)].into_iter();
                let nearest = nearest.filter_map(|(side, second)| {
                    Some(format!("; the nearest second {side} it is {}", second?))
                });
                return Err(StepError::permanent(format!(
                    "plane \"{plane}\" was not recorded at {at}{}; see: towline plane history {plane}",
                    nearest.collect::<String>()
                )));
            }
        };
        let path = recording.directory.clone().join(BASE);
        let open = async || {
            self.read(path.to_string(), self.with_timeout(recording.store.get(&path)).await?).await
        };
        let (manifest, _) = open().await?;
        let seed = manifest
            .changes_key
            .ok_or_else(|| StepError::permanent(format!("{path} starts no recording")))?;
        let changed = replay(&recording, listed, &DataCipher::from_seed(&seed), at).await?;
        // The backup is opened again, since a download that waited for the replay could have timed out.
        let (_, base) = open().await?;
        Ok((manifest, RestoreSource { base: Some(base), changed }))
    }
}
