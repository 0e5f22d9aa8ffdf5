//! The audit log. A request's [`AuditEntry`] joins a queue when it is dropped, and the queue goes to the
//! store in batches, so no request waits for the database.

mod batch;
mod dry_run;
mod entry;
mod queue;
mod tail;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use towline_api::v1::{AuditOutcome, AuditPage, AuditQuery, Call};
use towline_api::{Period, Status, TokenId};
use towline_store::{AuditBatch, Store};

use self::batch::{Batch, EventLine};
pub(crate) use self::entry::{AuditEntry, program};
pub(crate) use self::queue::Backlog;
use self::queue::Queue;
pub(crate) use self::tail::{follow, read_after};
use crate::database::{DatabaseError, store_call, with_deadline};
use crate::error::internal_error;
use crate::limits;

const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// Callers with no access get an extra tenth of the queue and of the store, so that their events displace no
/// others.
const UNAUTHORIZED_DIVISOR: usize = 10;
/// A page of search results ends when it has this many events, or after `PAGE_TIME`.
const PAGE_EVENTS: usize = 1000;
const PAGE_TIME: Duration = Duration::from_secs(2);
const READ_BYTES: i64 = 512 << 10;

/// The limits of the audit log.
#[derive(Debug, Clone, Copy)]
pub struct AuditOptions {
    /// How long an event stays in the store.
    pub retention: Period,
    /// The most bytes of events that the store keeps. Beyond this, the oldest events are deleted early.
    pub stored_bytes: usize,
    /// How many bytes of events may wait in memory for the database before the queue counts as full.
    pub queue_bytes: usize,
    /// Whether a full queue stops requests to clusters, rather than losing their events.
    pub refuses_when_full: bool,
}

pub(crate) struct AuditLog {
    /// The log's limits. `None` means that nothing is recorded.
    options: Option<AuditOptions>,
    queue: Mutex<Queue>,
    has_batch: Notify,
    writing: tokio::sync::Mutex<()>,
    written_since_pruning: AtomicUsize,
}

impl AuditLog {
    pub(crate) fn new(options: Option<AuditOptions>) -> Arc<Self> {
        Arc::new(Self {
            options,
            queue: Mutex::new(Queue::new(options)),
            has_batch: Notify::new(),
            writing: tokio::sync::Mutex::default(),
            written_since_pruning: AtomicUsize::new(0),
        })
    }

    pub(crate) fn check_capacity(&self) -> Result<(), Status> {
        match self.options.is_some_and(|options| options.refuses_when_full)
            && self.queue.lock().is_full()
        {
            true => Err(Status::unavailable(
                "the hub cannot write its audit log, and serves no request without it",
            )),
            false => Ok(()),
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.options.is_some()
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.queue.lock().backlog()
    }

    /// Writes all queued events to the store.
    pub(crate) async fn flush(&self, store: &Store) -> Result<(), DatabaseError> {
        let _lock = self.writing.lock().await;
        let count = self.queue.lock().seal();
        for _ in 0..count {
            let Some(batch) = self.queue.lock().oldest() else { break };
            with_deadline(limits::DATABASE_TIME, store.add_audit(&batch)).await?;
            self.queue.lock().drop_oldest();
            self.written_since_pruning.fetch_add(batch.events.len(), Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) async fn run_writer(&self, store: &Store) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::select! {
                () = sleep(WRITE_INTERVAL) => {}
                () = self.has_batch.notified(), if !was_failing => {}
            }
            let written = self.flush(store).await;
            match (&written, was_failing) {
                (Err(cause), false) => tracing::error!(
                    "cannot write the audit log, so its events wait in memory: {cause}"
                ),
                (Ok(()), true) => tracing::info!("the audit log is being written again"),
                _ => {}
            }
            was_failing = written.is_err();
        }
    }

    pub(crate) async fn run_pruner(&self, store: &Store) -> Infallible {
        let Some(options) = self.options else { return std::future::pending().await };
        let interval = (options.retention.duration() / 2).min(Duration::from_secs(3600));
        loop {
            self.written_since_pruning.store(0, Ordering::Relaxed);
            let _ = prune(store, false, options.retention, options.stored_bytes).await;
            let _ =
                prune(store, true, options.retention, options.stored_bytes / UNAUTHORIZED_DIVISOR)
                    .await;
            let due = Instant::now() + interval;
            while Instant::now() < due
                && self.written_since_pruning.load(Ordering::Relaxed) < options.stored_bytes / 20
            {
                sleep(WRITE_INTERVAL).await;
            }
        }
    }

    pub(crate) async fn search(
        &self,
        store: &Store,
        query: AuditQuery,
    ) -> Result<AuditPage, Status> {
        if query.cursor.is_none() {
            let _ = timeout(limits::FRESH_READ * 4, self.flush(store)).await;
        }
        let since = query.since.unwrap_or(Timestamp::MIN);
        let until = query.until.unwrap_or(Timestamp::MAX);
        let deadline = Instant::now() + PAGE_TIME;
        let query = Arc::new(query);
        let mut page = AuditPage { events: Vec::new(), next: query.cursor };
        loop {
            let (batches, next) =
                store_call(store.read_audit(since..=until, page.next, READ_BYTES)).await?;
            let query = query.clone();
            // Parsing must not block a thread that serves requests.
            let found = tokio::task::spawn_blocking(move || {
                batches
                    .iter()
                    .map(|text| batch::search(text, &query))
                    .collect::<Result<Vec<_>, _>>()
            });
            page.events.extend(
                found.await.map_err(internal_error)?.map_err(internal_error)?.into_iter().flatten(),
            );
            page.next = next;
            if next.is_none() || page.events.len() >= PAGE_EVENTS || Instant::now() >= deadline {
                return Ok(page);
            }
        }
    }
}

/// Returns the event for a token that a command created directly in the hub's storage.
pub(crate) fn offline_token_event(id: TokenId, detail: String) -> Option<AuditBatch> {
    let mut line = EventLine::new(Timestamp::now(), towline_pki::random());
    line.verb = "create".into();
    line.path = Call::CreateToken.route().path_with(&[]);
    line.created = Some(id.to_string());
    line.outcome = Some(AuditOutcome::Ok);
    line.detail = Some(detail);
    let mut batch = Batch::default();
    batch.add(None, &mut line);
    batch.take(false)
}

async fn prune(
    store: &Store,
    is_unprivileged: bool,
    retention: Period,
    limit: usize,
) -> Result<(), Status> {
    let cutoff = Timestamp::now().checked_sub(retention.duration()).unwrap_or(Timestamp::MIN);
    // Only the size limit deletes events that an AuditSink has yet to get.
    let cutoff = store_call(store.oldest_undelivered_audit())
        .await?
        .map_or(cutoff, |oldest| oldest.min(cutoff));
    let mut excess = store_call(store.audit_bytes(is_unprivileged)).await?
        - i64::try_from(limit).unwrap_or(i64::MAX);
    if excess > 0 && !is_unprivileged {
        tracing::warn!(
            "the audit log has reached --audit-max-mib, so its oldest events go before --audit-retention is up"
        );
    }
    loop {
        match store_call(store.prune_audit(is_unprivileged, cutoff, excess)).await? {
            0 => return Ok(()),
            freed => excess -= freed,
        }
    }
}
