//! Keeping the hub's memory in step with the store, so that no request to a cluster reads the store.
//!
//! Every change comes through here, including this hub's own. The mirror polls and does not use `LISTEN`, so
//! that it works through any connection pooler.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use towline_api::{Period, Status};
use towline_store::{Delta, Revision, Store};

use crate::database::{DatabaseError, with_deadline};
use crate::limits;

const SHARED_INTERVAL: Duration = Duration::from_millis(200);
/// How often a hub polls its own database, whose only other writer is a command such as `towline hub
/// admin-config`.
pub(crate) const OWN_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two reads, however many unknown tokens are presented.
const SPACING: Duration = Duration::from_millis(5);

/// The memory that a [`Mirror`] keeps current.
pub(crate) trait Cache: Send + Sync {
    fn apply(&self, delta: Delta);

    /// Forgets every credential and object, since revocations may have been missed.
    fn invalidate(&self);
}

struct Progress {
    /// The last revision that was read. `None` makes the next read fetch everything.
    revision: Option<Revision>,
    last_read_began: Instant,
}

pub(crate) struct Mirror {
    store: Arc<Store>,
    cache: Box<dyn Cache>,
    /// The longest outage of the database through which the cache is trusted.
    max_outage: Period,
    /// How far the mirror has read. The lock is held during a read.
    progress: tokio::sync::Mutex<Progress>,
    health: Mutex<Health>,
    generation: AtomicU64,
}

#[derive(Clone, Copy)]
struct Health {
    last_read: Instant,
    is_failing: bool,
    has_worked: bool,
}

impl Mirror {
    pub(crate) fn new(store: Arc<Store>, cache: impl Cache + 'static, max_outage: Period) -> Self {
        let now = Instant::now();
        Self {
            store,
            cache: Box::new(cache),
            max_outage,
            progress: Progress { revision: None, last_read_began: now }.into(),
            health: Mutex::new(Health { last_read: now, is_failing: false, has_worked: false }),
            generation: AtomicU64::new(0),
        }
    }

    /// Counts the times that memory has changed.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// Returns how long the database has been unreachable, or `None` if it is reachable.
    pub(crate) fn outage(&self) -> Option<Duration> {
        let health = *self.health.lock();
        health.is_failing.then(|| health.last_read.elapsed())
    }

    pub(crate) fn check(&self) -> Result<(), Status> {
        let Some(outage) = self.outage() else { return Ok(()) };
        let lasted = Period::from(Duration::from_secs(outage.as_secs()));
        Err(Status::unavailable(format!(
            "the hub has not reached its database for {lasted}, and needs it for this; its log has the cause"
        )))
    }

    /// Brings the cache up to what the store held at the time of the call. In an outage this fails at once.
    pub(crate) async fn sync(&self) -> Result<(), Status> {
        self.check()?;
        let _ = Box::pin(self.read_changes(false)).await;
        self.check()
    }

    /// Syncs if that is quick. Otherwise the caller uses the cache as it is.
    pub(crate) async fn try_sync(&self) {
        let _ = timeout(limits::FRESH_READ, self.sync()).await;
    }

    /// Checks whether a request was refused over a token, a grant or a cluster that another process has just
    /// created. Returns `Ok` if the cache has changed since the generation `seen`, so that a retry may help.
    /// Otherwise returns the refusal, or the database's outage.
    pub(crate) async fn recheck_refusal(
        &self,
        refusal: Status,
        seen: Option<u64>,
    ) -> Result<(), Status> {
        let is_unknown = matches!(
            refusal.code,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND
        );
        let Some(seen) = seen.filter(|_| is_unknown) else { return Err(refusal) };
        match self.sync().await {
            Err(outage) if self.store.is_shared() || self.is_stale() => Err(outage),
            _ if self.generation() == seen => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Returns whether the database has been unreachable for so long that the hub has forgotten every caller.
    pub(crate) fn is_stale(&self) -> bool {
        self.outage().is_some_and(|outage| outage >= self.max_outage.duration())
    }

    /// Reads the store's changes into the cache. All callers who wait during one read share the next read.
    pub(crate) async fn read_changes(&self, even_in_outage: bool) -> Result<(), DatabaseError> {
        let asked = Instant::now();
        let mut progress = self.progress.lock().await;
        if !even_in_outage && (progress.last_read_began > asked || self.outage().is_some()) {
            return Ok(());
        }
        tokio::time::sleep_until(
            progress.last_read_began + if self.store.is_shared() { SPACING } else { SPACING / 5 },
        )
        .await;
        let began = Instant::now();
        // After a failure the read must also log in again. With no more time than before, a hub that is
        // short of CPU would cancel every login half way.
        let is_routine = progress.revision.is_some() && self.outage().is_none();
        let max_wait = limits::DATABASE_TIME * if is_routine { 1 } else { 3 };
        let delta = with_deadline(max_wait, self.store.changes_since(progress.revision))
            .await
            .inspect_err(|cause| self.note_failure(cause))?;
        if let Some(delta) = delta {
            progress.revision = Some(delta.revision);
            self.cache.apply(delta);
            self.generation.fetch_add(1, Ordering::Release);
        }
        progress.last_read_began = began;
        let before = std::mem::replace(
            &mut *self.health.lock(),
            Health { last_read: began, is_failing: false, has_worked: true },
        );
        if before.is_failing {
            tracing::info!("the database is back");
            // The database may be a promoted standby that lacks the last changes which were read here.
            progress.revision = None;
        }
        Ok(())
    }

    fn note_failure(&self, cause: &DatabaseError) {
        if let DatabaseError::Timeout(_) = cause {
            self.store.reconnect();
        }
        let before = *self.health.lock();
        self.health.lock().is_failing = true;
        if !before.is_failing && before.has_worked {
            let database = self.store.location();
            let limit = self.max_outage;
            tracing::error!(
                "cannot read {database}: {cause}; known callers and connected agents are served for {limit}"
            );
        }
    }

    pub(crate) async fn follow_store(&self) -> Infallible {
        let mut was_stale = false;
        loop {
            let is_urgent = self.store.is_shared() || self.outage().is_some();
            tokio::time::sleep(if is_urgent { SHARED_INTERVAL } else { OWN_INTERVAL }).await;
            let is_stale = self.read_changes(true).await.is_err() && self.is_stale();
            if !std::mem::replace(&mut was_stale, is_stale) && is_stale {
                tracing::error!(
                    "revocations may have been missed, so every caller is refused until the database is back"
                );
                self.progress.lock().await.revision = None;
                self.cache.invalidate();
            }
        }
    }
}
