//! Stores a plane's recordings, each in a directory `PLANE.changes/START-ID-RANDOM`.
//!
//! A recording is a full backup and the segments of its journal, named `NUMBER-UNTIL`. The last segment is
//! written again under a later `UNTIL` while it is small.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use std::sync::Arc;
use towline_api::v1::RestoreWindow;
use towline_api::{ClusterId, ClusterName};
use towline_pki::DataCipher;

use super::archive::{decode_page, encode_page};
use super::{BackupStore, Entry, unless_missing};
use crate::error::StepError;

/// The name of a recording's full backup.
pub(super) const BASE: &str = "base.backup";
/// Each start of a plane or of its hub begins a recording.
const MAX_RECORDINGS: usize = 1000;

fn parse_second(text: &str) -> Option<Timestamp> {
    Timestamp::from_second(text.parse().ok()?).ok()
}

/// Returns the start of the recording in this directory, and its plane's ID.
fn parse_directory(name: &str) -> Option<(Timestamp, ClusterId)> {
    let mut parts = name.split('-');
    Some((parse_second(parts.next()?)?, parts.next()?.parse().ok()?))
}

/// One file of a recording's journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segment {
    pub(super) number: u32,
    /// The second of the segment's last mark.
    pub(super) until: Timestamp,
}

impl Segment {
    fn name(self) -> String {
        format!("{:08}-{}", self.number, self.until.as_second())
    }

    fn parse(name: &str) -> Option<Self> {
        let (number, until) = name.split_once('-')?;
        Some(Self { number: number.parse().ok()?, until: parse_second(until)? })
    }
}

/// The files of one recording.
pub(super) struct Recording<'a> {
    backups: &'a BackupStore,
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) directory: Path,
}

/// What a listing shows of a recording.
pub(super) struct Listed {
    pub(super) window: RestoreWindow,
    /// The latest file of each segment, in order.
    pub(super) segments: Vec<Segment>,
}

impl Listed {
    /// Returns `None` unless the files hold the full backup and a segment.
    fn of(from: Timestamp, files: &[ObjectMeta]) -> Option<Self> {
        let names = || files.iter().filter_map(|file| file.location.filename());
        names().find(|name| *name == BASE)?;
        let mut all = Vec::from_iter(names().filter_map(Segment::parse));
        all.sort();
        let latest = BTreeMap::from_iter(all.into_iter().map(|segment| (segment.number, segment)));
        let segments = Vec::from_iter(latest.into_values());
        let bytes = files.iter().map(|file| file.size).sum();
        Some(Self {
            window: RestoreWindow { from, until: segments.last()?.until, bytes },
            segments,
        })
    }
}

impl Recording<'_> {
    fn path(&self, segment: Segment) -> Path {
        self.directory.clone().join(segment.name())
    }

    pub(super) async fn write(
        &self,
        segment: Segment,
        cipher: &DataCipher,
        entries: &[Entry],
    ) -> Result<(), StepError> {
        let sealed =
            cipher.encrypt(&segment.name(), encode_page(entries).map_err(StepError::permanent)?);
        self.backups
            .with_timeout(self.store.put(&self.path(segment), sealed.into()))
            .await
            .map(drop)
    }

    pub(super) async fn delete(&self, segment: Segment) -> Result<(), StepError> {
        self.backups
            .with_timeout(unless_missing(self.store.delete(&self.path(segment))))
            .await
            .map(drop)
    }

    pub(super) async fn read(
        &self,
        segment: Segment,
        cipher: &DataCipher,
    ) -> Result<Vec<Entry>, StepError> {
        let path = self.path(segment);
        let download = async { self.store.get(&path).await?.bytes().await };
        let sealed = self.backups.with_timeout(unless_missing(download)).await?;
        let sealed =
            sealed.ok_or_else(|| StepError::transient(format!("{path} has just been replaced")))?;
        let page = cipher.decrypt(&segment.name(), &sealed).ok();
        page.and_then(|page| decode_page(&page))
            .ok_or_else(|| StepError::permanent(format!("{path} is damaged")))
    }

    pub(super) async fn list(&self, from: Timestamp) -> Result<Option<Listed>, StepError> {
        let files: Vec<_> =
            self.backups.with_timeout(self.store.list(Some(&self.directory)).try_collect()).await?;
        Ok(Listed::of(from, &files))
    }

    async fn delete_all(&self) -> Result<(), StepError> {
        let files = self.store.list(Some(&self.directory)).map_ok(|file| file.location).boxed();
        let mut deleted = self.store.delete_stream(files);
        while self.backups.with_timeout(deleted.try_next()).await?.is_some() {}
        Ok(())
    }
}

impl BackupStore {
    fn changes(&self, plane: &ClusterName) -> Result<(Arc<dyn ObjectStore>, Path), StepError> {
        // No plane's name has a dot.
        self.directory(&format!("{plane}.changes"))
    }

    /// Names a new recording. The random part keeps two replicas that start in one second apart.
    pub(super) fn new_recording(
        &self,
        plane: &ClusterName,
        id: ClusterId,
        from: Timestamp,
    ) -> Result<Recording<'_>, StepError> {
        let (store, folder) = self.changes(plane)?;
        let name = format!("{}-{id}-{:08x}", from.as_second(), fastrand::u32(..));
        Ok(Recording { backups: self, store, directory: folder.join(name) })
    }

    /// Lists the recordings under a plane's name, oldest first, each with its start and its plane's ID.
    pub(super) async fn recordings(
        &self,
        plane: &ClusterName,
    ) -> Result<Vec<(Timestamp, ClusterId, Recording<'_>)>, StepError> {
        let (store, folder) = self.changes(plane)?;
        let listed = self.with_timeout(store.list_with_delimiter(Some(&folder))).await?;
        let recording = |directory: Path| {
            let (from, id) = parse_directory(directory.filename()?)?;
            Some((from, id, Recording { backups: self, store: store.clone(), directory }))
        };
        let mut all = Vec::from_iter(listed.common_prefixes.into_iter().filter_map(recording));
        all.sort_by_key(|(from, ..)| *from);
        Ok(all)
    }

    /// Lists the periods whose seconds can be restored, oldest first. Periods that touch are joined.
    pub fn windows<'a>(
        &'a self,
        plane: &'a ClusterName,
    ) -> BoxFuture<'a, Result<Vec<RestoreWindow>, StepError>> {
        Box::pin(async move {
            let mut windows = Vec::<RestoreWindow>::new();
            for (from, _, recording) in self.recordings(plane).await? {
                let Some(Listed { window, .. }) = recording.list(from).await? else { continue };
                match windows
                    .last_mut()
                    .filter(|last| last.until.as_second() + 1 >= from.as_second())
                {
                    Some(last) => {
                        last.until = last.until.max(window.until);
                        last.bytes += window.bytes;
                    }
                    None => windows.push(window),
                }
            }
            Ok(windows)
        })
    }

    /// Deletes each of the plane's own recordings whose successor began before `oldest_needed`.
    pub(super) async fn delete_old_recordings(
        &self,
        plane: &ClusterName,
        id: ClusterId,
        oldest_needed: Timestamp,
    ) -> Result<(), StepError> {
        let mut own = self.recordings(plane).await?;
        own.retain(|(_, owner, _)| *owner == id);
        let is_over_limit = |index| own.len() - index > MAX_RECORDINGS;
        for (index, pair) in own.windows(2).enumerate() {
            if pair[1].0 < oldest_needed || is_over_limit(index) {
                pair[0].2.delete_all().await?;
            }
        }
        Ok(())
    }
}
