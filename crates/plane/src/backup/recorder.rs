//! Records a running plane's changes, so that any second can be restored.
//!
//! One watch gives every change in order. Apart from it, a read at each whole second gives etcd's revision
//! then. So a change that arrives late, as after a cut link, still counts for the second in which it was made.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, timeout};
use towline_api::Period;
use towline_api::objects::KubernetesVersion;
use towline_pki::DataCipher;

use super::history::{BASE, Recording, Segment};
use super::journal::{Journal, Mark, size};
use super::{BackupManifest, BackupStore};
use crate::config::prefix;
use crate::encryption::StorageKey;
use crate::error::StepError;
use crate::etcd::{self, Change, Etcd, Watch};
use crate::hub::HubHandle;
use crate::keys::Keys;
use crate::state::Plane;

const SECOND: Duration = Duration::from_secs(1);
/// The most time between two writes to the store, and so about the most that a disaster can lose.
const FLUSH_INTERVAL: Duration = Duration::from_secs(10);
/// This many bytes of changes are written at once, without waiting for the interval.
const FLUSH_BYTES: usize = 4 << 20;
/// A segment under this size is written again with the next changes, so that a quiet plane makes few files.
const SEGMENT_BYTES: usize = 64 << 10;
/// A recording is given up once this much waits for the store.
const MAX_UNSTORED_BYTES: usize = 64 << 20;
/// A new recording begins after this many bytes of changes, since a restore holds them in memory.
const MAX_RECORDING_BYTES: usize = 256 << 20;
const MAX_RECORDING_TIME: Duration = Duration::from_secs(86_400);
/// A watch that is this many marks behind is started again, on another member if there is one.
const MAX_WAITING_MARKS: usize = 30;
const LAST_MARK_TIMEOUT: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The plane and its keys as they are now.
pub struct RecordingInputs {
    /// The plane.
    pub plane: Plane,
    /// The plane's keys.
    pub keys: Keys,
    /// How long recordings are kept.
    pub history: Period,
}

impl RecordingInputs {
    /// Returns what the full backup depends on. A new recording begins when any of it changes.
    fn identity(
        &self,
    ) -> (u64, Option<KubernetesVersion>, Vec<u32>, Period, towline_api::objects::Plane) {
        let Plane { spec, status, .. } = &self.plane;
        let generations = self.keys.accepted().map(|keys| keys.generation).collect();
        (status.etcd_prefix_index, status.version, generations, self.history, spec.clone())
    }
}

/// Records the changes of one plane.
pub struct Recorder<'a> {
    /// The hub's services to the plane.
    pub hub: &'a dyn HubHandle,
    /// Where the recordings go.
    pub backups: &'a BackupStore,
    /// Returns the current inputs, or `None` once this replica should stop recording.
    pub inputs: &'a dyn Fn() -> Option<RecordingInputs>,
    /// Receives why the store does not take the changes, or `None` once it does.
    pub report: &'a dyn Fn(Option<String>),
}

/// Waits for the next whole second, and returns a mark for it if etcd answers within that second.
async fn take_mark(etcd: &Etcd<'_>) -> Option<Mark> {
    let second = Timestamp::from_second(Timestamp::now().as_second() + 1).ok()?;
    while let Ok(wait) = Duration::try_from(second.duration_since(Timestamp::now()))
        && (Duration::from_nanos(1)..=SECOND).contains(&wait)
    {
        sleep(wait).await;
    }
    let Ok(revision) = timeout(READ_TIMEOUT, etcd.revision()).await else {
        etcd.prefer_next_member();
        return None;
    };
    let is_in_time = Timestamp::now().as_second() == second.as_second();
    revision.ok().filter(|_| is_in_time).map(|revision| Mark { second, revision })
}

/// One recording, while it is being made.
struct Session<'a> {
    recorder: &'a Recorder<'a>,
    inputs: &'a RecordingInputs,
    recording: Recording<'a>,
    seed: [u8; 32],
    journal: RefCell<Journal>,
}

impl<'a> Recorder<'a> {
    /// Makes one recording after another, until `inputs` returns `None` or a recording fails.
    pub fn run(&'a self) -> LocalBoxFuture<'a, Result<(), StepError>> {
        Box::pin(async move {
            // Each recording starts at the last mark of the one before, unless a restore lies between them.
            let mut last: Option<(u64, Mark)> = None;
            while let Some(inputs) = (self.inputs)() {
                let Plane { name, id, status, .. } = &inputs.plane;
                let first =
                    match last.take().filter(|(index, _)| *index == status.etcd_prefix_index) {
                        Some((_, mark)) => Some(mark),
                        None => take_mark(&Etcd::new(self.hub, status, &inputs.keys)?).await,
                    };
                let Some(first) = first else { continue };
                let session = Session {
                    recorder: self,
                    inputs: &inputs,
                    recording: self.backups.new_recording(name, *id, first.second)?,
                    seed: towline_pki::random(),
                    journal: Journal::starting_at(first).into(),
                };
                session.run(first).await?;
                last = Some((status.etcd_prefix_index, session.journal.borrow().last_mark));
            }
            Ok(())
        })
    }
}

impl Session<'_> {
    fn etcd(&self) -> Result<Etcd<'_>, StepError> {
        Etcd::new(self.recorder.hub, &self.inputs.plane.status, &self.inputs.keys)
    }

    async fn run(&self, first: Mark) -> Result<(), StepError> {
        let storing = async {
            self.write_base(first).await?;
            self.store_changes().await
        };
        tokio::select! {
            stored = storing => stored,
            Err(error) = self.take_marks() => Err(error),
            Err(error) = self.follow_changes() => Err(error),
        }
    }

    async fn write_base(&self, first: Mark) -> Result<(), StepError> {
        let RecordingInputs { plane, keys, history } = self.inputs;
        let backups = self.recorder.backups;
        let manifest =
            BackupManifest { changes_key: Some(self.seed), ..BackupManifest::of(plane, keys)? };
        let etcd = self.etcd()?;
        let mut pages = etcd.pages(&prefix(plane.status.etcd_prefix_index)).at(first.revision);
        let key = StorageKey::of(keys);
        let next = async || pages.next_decrypted(&key).await;
        let path = self.recording.directory.clone().join(BASE);
        backups.write_to(&*self.recording.store, &path, &manifest, next, drop).await?;
        let oldest_needed =
            first.second - SignedDuration::try_from(history.duration()).unwrap_or_default();
        if let Err(error) =
            backups.delete_old_recordings(&plane.name, plane.id, oldest_needed).await
        {
            tracing::warn!("plane \"{}\" keeps its old recordings for now: {error}", plane.name);
        }
        Ok(())
    }

    async fn take_marks(&self) -> Result<Infallible, StepError> {
        let etcd = self.etcd()?;
        loop {
            if let Some(mark) = take_mark(&etcd).await {
                self.journal.borrow_mut().add_mark(mark);
            }
        }
    }

    async fn follow_changes(&self) -> Result<Infallible, StepError> {
        let etcd = self.etcd()?;
        loop {
            let revision = self.journal.borrow().revision;
            if let Ok(watch) = etcd.watch_after(revision).await {
                self.read_watch(watch).await?;
            }
            etcd.prefer_next_member();
            sleep(SECOND).await;
        }
    }

    /// Adds a watch's changes to the journal, and returns when the watch breaks or stalls.
    async fn read_watch(&self, mut watch: Watch) -> Result<(), StepError> {
        let own = format!("{}/", prefix(self.inputs.plane.status.etcd_prefix_index));
        let key = StorageKey::of(&self.inputs.keys);
        loop {
            let stalled = async {
                let waiting = self.journal.borrow().waiting_marks();
                while self.journal.borrow().waiting_marks() < waiting + MAX_WAITING_MARKS {
                    sleep(FLUSH_INTERVAL).await;
                }
            };
            let changes = tokio::select! {
                changes = watch.next() => changes,
                () = stalled => return Ok(()),
            };
            let changes = match changes {
                Ok(changes) => changes,
                Err(error @ etcd::Error::ChangesLost) => return Err(error.into()),
                Err(_) => return Ok(()),
            };
            let Some(revision) = changes.last().map(|change| change.revision) else { continue };
            let mut entries = Vec::new();
            for Change { revision, key: name, value, has_lease } in changes {
                if let Some(name) = name.strip_prefix(&own).filter(|_| !has_lease) {
                    let mut entry = (name.to_owned(), value);
                    key.decrypt(&mut entry)?;
                    entries.push((revision, entry));
                }
            }
            let mut journal = self.journal.borrow_mut();
            journal.add_changes(entries, revision);
            if journal.bytes > MAX_UNSTORED_BYTES {
                return Err(StepError::transient(
                    "the store of backups does not keep up with its changes",
                ));
            }
        }
    }

    /// Writes segments until the recording is full, or its inputs have changed.
    async fn store_changes(&self) -> Result<(), StepError> {
        let cipher = DataCipher::from_seed(&self.seed);
        let identity = self.inputs.identity();
        let end = Instant::now()
            + MAX_RECORDING_TIME.min(self.inputs.history.duration().max(FLUSH_INTERVAL));
        let mut open: Option<Segment> = None;
        let mut number = 0;
        let mut total_bytes = 0;
        let mut due = Instant::now();
        loop {
            let inputs = (self.recorder.inputs)();
            if inputs.is_none() {
                self.wait_for_mark().await;
            }
            let is_over = inputs.is_none_or(|now| now.identity() != identity)
                || total_bytes >= MAX_RECORDING_BYTES
                || Instant::now() >= end;
            if is_over || Instant::now() >= due || self.journal.borrow().bytes >= FLUSH_BYTES {
                due = Instant::now() + FLUSH_INTERVAL;
                let stored = self.flush(number, &mut open, &cipher).await;
                (self.recorder.report)(stored.as_ref().err().map(ToString::to_string));
                if let Ok(sealed @ 1..) = stored {
                    number += 1;
                    total_bytes += sealed;
                }
                if is_over {
                    return stored.map(drop);
                }
            }
            sleep(SECOND).await;
        }
    }

    /// Waits briefly for a mark that follows every change so far.
    async fn wait_for_mark(&self) {
        let now = Timestamp::now();
        let deadline = Instant::now() + LAST_MARK_TIMEOUT;
        while self.journal.borrow().last_mark.second < now && Instant::now() < deadline {
            sleep(SECOND / 20).await;
        }
    }

    /// Writes the journal's entries as the segment `number`, in place of its `open` file. Returns their size if
    /// the segment is now final, and otherwise 0.
    async fn flush(
        &self,
        number: u32,
        open: &mut Option<Segment>,
        cipher: &DataCipher,
    ) -> Result<usize, StepError> {
        let entries = self.journal.borrow().entries.clone();
        let segment = Segment { number, until: self.journal.borrow().last_mark.second };
        if entries.is_empty() || *open == Some(segment) {
            return Ok(0);
        }
        self.recording.write(segment, cipher, &entries).await?;
        if let Some(replaced) = open.replace(segment) {
            // A file that stays does no harm, since a reader takes the latest of each number.
            let _ = self.recording.delete(replaced).await;
        }
        let bytes = entries.iter().map(size).sum();
        if bytes < SEGMENT_BYTES {
            return Ok(0);
        }
        self.journal.borrow_mut().forget(entries.len());
        *open = None;
        Ok(bytes)
    }
}
