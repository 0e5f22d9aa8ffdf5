//! Recorded sessions: beginning one, finding and reading them, and deleting them after their retention.
//!
//! A full store refuses new recordings and deletes none early, so nobody can push evidence out of it.

mod parts;
mod recorder;
mod writer;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio_util::task::TaskTracker;
use towline_api::v1::{Recording, RecordingEnding, RecordingList, RecordingQuery, ReplayPage};
use towline_api::{Period, RequestId, Status};
use towline_pki::DataCipher;
use towline_recording::{CastHeader, CastWriter, open_part};
use towline_runtime::Failure;
use towline_storage::StorageLocation;
use towline_store::{RecordingRecord, Store};

use self::parts::PartStore;
pub(crate) use self::recorder::Recorder;
use self::recorder::Shared;
use self::writer::{Destination, HEARTBEAT, WriteError, Writer};
use crate::database::store_call;
use crate::error::internal_error;
use crate::metrics::Metrics;

const DEFAULT_LISTED: u16 = 100;
const MAX_LISTED: u16 = 10_000;
/// A search returns what it has found after this time.
const SEARCH_TIME: Duration = Duration::from_secs(10);
/// A page of a replay ends at this size, or at this many parts.
const PAGE_BYTES: usize = 2 << 20;
const PAGE_PARTS: u32 = 128;
const PARTS_AT_ONCE: usize = 8;

/// Which sessions are recorded although no Grant demands it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RecordedSessions {
    /// None are.
    None,
    /// Those that have a terminal.
    Interactive,
    /// Every exec and attach.
    All,
}

/// The settings for recorded sessions.
#[derive(Debug, Clone)]
pub struct RecordingOptions {
    /// Which sessions are recorded although no Grant demands it.
    pub sessions: RecordedSessions,
    /// A directory, or `s3://BUCKET/PREFIX`. The default is `recordings` in the data directory or, for
    /// replicas, their database.
    pub location: Option<String>,
    /// How long a recording is kept after its session has ended.
    pub retention: Period,
    /// The most bytes of recordings that are kept.
    pub stored_bytes: i64,
}

pub(crate) struct Recordings {
    pub(crate) sessions: RecordedSessions,
    retention: Period,
    destination: Arc<Destination>,
    writers: TaskTracker,
}

/// Marks a recording whose hub has stopped writing it without saying so.
fn shown(mut recording: Recording) -> Recording {
    if recording.updated + 3 * HEARTBEAT < Timestamp::now() {
        recording.ending.get_or_insert(RecordingEnding::Interrupted);
    }
    recording
}

impl Recordings {
    pub(crate) fn new(
        options: &RecordingOptions,
        data_dir: &Path,
        database: Arc<Store>,
        cipher: Arc<DataCipher>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Failure> {
        // A replica's folder is lost with its pod, and no other replica could read it.
        let own_folder = (!database.is_shared())
            .then(|| data_dir.join("recordings").to_string_lossy().into_owned());
        let files = options
            .location
            .clone()
            .or(own_folder)
            .map(|name| StorageLocation::new(&name))
            .transpose();
        let files = files
            .map_err(|problem| Failure::input(format!("cannot use --recordings: {problem}")))?;
        let destination = Destination {
            parts: PartStore { database, files },
            cipher,
            max_bytes: options.stored_bytes,
            metrics,
        };
        Ok(Self {
            sessions: options.sessions,
            retention: options.retention,
            destination: Arc::new(destination),
            writers: TaskTracker::new(),
        })
    }

    fn database(&self) -> &Store {
        &self.destination.parts.database
    }

    /// Begins a recording, once its header is stored. `is_bulk` says that the command has neither input nor a
    /// terminal.
    pub(crate) async fn begin(
        &self,
        recording: Recording,
        header: &CastHeader,
        is_bulk: bool,
    ) -> Result<Recorder, Status> {
        let id = recording.id;
        let shared = Shared::new(CastWriter::new(header, recording.tty), is_bulk);
        let recorder = Recorder(shared.clone());
        let record =
            RecordingRecord { recording, is_in_database: self.destination.parts.files.is_none() };
        let mut writer = Writer { to: self.destination.clone(), record, shared };
        if let Err(error) = writer.begin().await {
            tracing::error!("cannot record the session {id}: {error}");
            self.destination.metrics.recordings_failed.inc();
            return Err(Status::unavailable(match error {
                WriteError::Store(_) => {
                    "the store of recordings fails; the hub's log has the cause".to_owned()
                }
                full => full.to_string(),
            }));
        }
        self.writers.spawn(writer.run());
        Ok(recorder)
    }

    /// Waits until the recordings of the sessions that have ended are stored.
    pub(crate) async fn finish(&self) {
        self.writers.close();
        self.writers.wait().await;
    }

    pub(crate) async fn search(
        &self,
        query: &RecordingQuery,
        may_replay: impl Fn(&Recording) -> bool,
    ) -> Result<RecordingList, Status> {
        let limit = query.limit.unwrap_or(DEFAULT_LISTED);
        if !(1..=MAX_LISTED).contains(&limit) {
            return Err(Status::bad_request(format!("limit is from 1 to {MAX_LISTED}")));
        }
        let deadline = tokio::time::Instant::now() + SEARCH_TIME;
        let since = query.since.unwrap_or(Timestamp::UNIX_EPOCH);
        let (mut until, mut before) = (query.until.unwrap_or(Timestamp::MAX), None);
        let mut recordings = Vec::new();
        while tokio::time::Instant::now() < deadline {
            let step = store_call(self.database().recordings(since, until, before)).await?;
            if step.is_empty() {
                return Ok(RecordingList { recordings, older: None });
            }
            for RecordingRecord { recording, .. } in step {
                (until, before) = (recording.began, Some(recording.id));
                if may_replay(&recording) && query.matches(&recording) {
                    if recordings.len() == usize::from(limit) {
                        return Ok(RecordingList { recordings, older: Some(until) });
                    }
                    recordings.push(shown(recording));
                }
            }
        }
        Ok(RecordingList { recordings, older: Some(until) })
    }

    /// Reads a recording from the part `from` on.
    pub(crate) async fn read(
        &self,
        id: RequestId,
        from: u32,
        may_replay: impl Fn(&Recording) -> bool,
    ) -> Result<ReplayPage, Status> {
        let record =
            store_call(self.database().recording(id)).await?.filter(|it| may_replay(&it.recording));
        let record = &record.ok_or_else(|| {
            Status::not_found(format!(
                "there is no recording {id} that you may replay; see: towline session list"
            ))
        })?;
        let count = record.recording.parts;
        let read = async |number| {
            let unreadable = |cause: &dyn std::fmt::Display| {
                tracing::error!("cannot read part {number} of the recording {id}: {cause}");
                Status::bad_gateway(format!(
                    "part {number} of the recording {id} cannot be read; the hub's log has the cause"
                ))
            };
            let sealed = self
                .destination
                .parts
                .get(record, number)
                .await
                .map_err(|cause| unreadable(&cause))?;
            let cipher = self.destination.cipher.clone();
            let opening =
                tokio::task::spawn_blocking(move || open_part(&cipher, id, number, &sealed));
            opening.await.map_err(internal_error)?.map_err(|cause| unreadable(&cause))
        };
        let mut parts = stream::iter(from..count.min(from.saturating_add(PAGE_PARTS)))
            .map(read)
            .buffered(PARTS_AT_ONCE);
        let mut text = String::new();
        let mut next = from;
        while text.len() < PAGE_BYTES
            && let Some(part) = parts.next().await
        {
            match part {
                Ok(part) => text.push_str(&part),
                // What comes before a damaged part is still returned. The next page has the error.
                Err(_) if next > from => break,
                Err(status) => return Err(status),
            }
            next += 1;
        }
        Ok(ReplayPage {
            recording: shown(record.recording.clone()),
            text,
            next: (next < count).then_some(next),
        })
    }

    async fn prune(&self) -> Result<(), Status> {
        loop {
            let cutoff =
                Timestamp::now().checked_sub(self.retention.duration()).unwrap_or(Timestamp::MIN);
            let mut old = store_call(self.database().recordings_before(cutoff)).await?;
            old.retain(|record| shown(record.recording.clone()).ending.is_some());
            if old.is_empty() {
                return Ok(());
            }
            for record in &old {
                self.destination.parts.remove(record).await.map_err(Status::unavailable)?;
            }
        }
    }

    pub(crate) async fn run_pruner(&self) -> Infallible {
        loop {
            if let Err(cause) = self.prune().await {
                tracing::warn!("cannot delete old recordings: {cause}");
            }
            tokio::time::sleep((self.retention.duration() / 2).min(Duration::from_secs(3600)))
                .await;
        }
    }
}
