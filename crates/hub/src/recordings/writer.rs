//! Storing one recording's parts as its session goes on.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use towline_api::v1::RecordingEnding;
use towline_pki::DataCipher;
use towline_recording::seal_part;
use towline_runtime::Backoff;
use towline_store::RecordingRecord;

use super::parts::{PartStore, StoreError, within_deadline};
use super::recorder::{Outcome, Shared};
use crate::database::now_millis;
use crate::limits;
use crate::metrics::Metrics;

/// How long output may wait in memory. A hub that crashes loses at most this much.
const PART_INTERVAL: Duration = Duration::from_secs(5);
/// How often the index says that a quiet session is still open.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(60);
/// A part counts as at least one block of a disk.
const MIN_PART_BYTES: u32 = 4096;
/// The store's limits are checked again after this many bytes.
const CHECK_BYTES: u32 = 1 << 20;
/// One user may fill this fraction of the store, so that nobody can stop the recording of others.
const USER_SHARE_DIVISOR: i64 = 4;

/// Why a recording cannot be stored.
#[derive(Debug, thiserror::Error)]
pub(super) enum WriteError {
    #[error("the store of recordings fails: {0}")]
    Store(#[from] StoreError),
    #[error("the store of recordings has reached --recording-max-mib")]
    Full,
    #[error("this user's recordings take a quarter of --recording-max-mib, which is the limit")]
    ShareFull,
}

/// What all writers of a hub share.
pub(super) struct Destination {
    pub(super) parts: PartStore,
    pub(super) cipher: Arc<DataCipher>,
    pub(super) max_bytes: i64,
    pub(super) metrics: Arc<Metrics>,
}

pub(super) struct Writer {
    pub(super) to: Arc<Destination>,
    pub(super) record: RecordingRecord,
    pub(super) shared: Arc<Shared>,
}

impl Writer {
    async fn check_room(&self) -> Result<(), WriteError> {
        let Some(user) = &self.record.recording.actor.user else { return Ok(()) };
        let usage =
            within_deadline(async { Ok(self.to.parts.database.recording_usage(user).await?) })
                .await?;
        match self.to.max_bytes {
            max if usage.total >= max => Err(WriteError::Full),
            max if usage.own >= max / USER_SHARE_DIVISOR => Err(WriteError::ShareFull),
            _ => Ok(()),
        }
    }

    async fn update_index(&mut self) -> Result<(), StoreError> {
        self.record.recording.updated = now_millis();
        within_deadline(async { Ok(self.to.parts.database.put_recording(&self.record).await?) })
            .await
    }

    async fn seal(&self, text: String) -> Vec<u8> {
        let (cipher, id, number) =
            (self.to.cipher.clone(), self.record.recording.id, self.record.recording.parts);
        // Compressing must not block a thread that serves requests.
        let sealing = tokio::task::spawn_blocking(move || seal_part(&cipher, id, number, &text));
        sealing.await.unwrap_or_default()
    }

    async fn put(&mut self, sealed: &[u8]) -> Result<(), StoreError> {
        self.to.parts.put(&self.record, self.record.recording.parts, sealed).await?;
        let recording = &mut self.record.recording;
        recording.parts += 1;
        recording.bytes = recording
            .bytes
            .saturating_add(u32::try_from(sealed.len()).unwrap_or(u32::MAX).max(MIN_PART_BYTES));
        Ok(())
    }

    /// Stores the header, which proves that the store works. The index comes first, so no part is ever orphaned.
    pub(super) async fn begin(&mut self) -> Result<(), WriteError> {
        self.check_room().await?;
        self.update_index().await?;
        let sealed = self.seal(self.shared.take().0).await;
        let stored = async {
            self.put(&sealed).await?;
            self.update_index().await
        };
        let Err(error) = stored.await else { return Ok(()) };
        self.record.recording.ending = Some(RecordingEnding::StoreFailed);
        let _ = self.update_index().await;
        Err(error.into())
    }

    /// Stores a part, if there is text for one, and then the index. It tries for as long as an outage may last.
    async fn store(&mut self, text: String) -> Result<(), StoreError> {
        let mut sealed = if text.is_empty() { None } else { Some(self.seal(text).await) };
        let deadline = Instant::now() + limits::RECORDING_OUTAGE;
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            let attempt = async {
                if let Some(part) = &sealed {
                    self.put(part).await?;
                    sealed = None;
                }
                self.update_index().await
            };
            match attempt.await {
                Err(_) if Instant::now() < deadline => backoff.wait().await,
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn run(mut self) {
        let id = self.record.recording.id;
        let mut written = Instant::now();
        let mut checked_bytes = 0;
        while self.record.recording.ending.is_none() {
            let _ = timeout(PART_INTERVAL, self.shared.is_due.notified()).await;
            let (text, outcome) = self.shared.take();
            let recording = &mut self.record.recording;
            match outcome {
                Some(Outcome::Refused) => return drop(self.to.parts.remove(&self.record).await),
                Some(Outcome::Ended(ending, code)) => {
                    (recording.ending, recording.exit_code) = (Some(ending), code)
                }
                None if text.is_empty() && written.elapsed() < HEARTBEAT => continue,
                None => {}
            }
            // A quiet session loses nothing if only its heartbeat cannot be written.
            let is_heartbeat = text.is_empty() && outcome.is_none();
            written = Instant::now();
            if let Err(error) = self.store(text).await
                && !is_heartbeat
            {
                tracing::error!("cannot store the recording {id}: {error}");
                self.shared.end(Outcome::Ended(RecordingEnding::StoreFailed, None), None);
                self.record.recording.ending = Some(RecordingEnding::StoreFailed);
                let _ = self.update_index().await;
            } else if self.record.recording.bytes >= checked_bytes + CHECK_BYTES {
                checked_bytes = self.record.recording.bytes;
                if let Err(full @ (WriteError::Full | WriteError::ShareFull)) =
                    self.check_room().await
                {
                    self.shared.end(
                        Outcome::Ended(RecordingEnding::TooLarge, None),
                        Some(full.to_string()),
                    );
                }
            }
        }
        let metrics = &self.to.metrics;
        match self.record.recording.ending {
            Some(RecordingEnding::StoreFailed | RecordingEnding::TooLarge) => {
                metrics.recordings_failed.inc()
            }
            _ => metrics.recordings_whole.inc(),
        };
    }
}
