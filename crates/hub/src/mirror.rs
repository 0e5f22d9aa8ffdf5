//! Keeping the hub's memory in step with the store, so that no request to a cluster reads that.
//!
//! Every change, this hub's own too, comes back through here. It polls, and does not listen, so
//! that it works through any connection pooler.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use towline_api::{Period, Status};
use towline_store::{Revision, Touched};

use crate::{Hub, limits};

const SHARED_INTERVAL: Duration = Duration::from_millis(200);
/// Only `towline hub admin-config` also writes to a file.
pub(crate) const OWN_INTERVAL: Duration = Duration::from_secs(1);
/// However many unknown tokens are shown, the database is asked at most this often.
const SPACING: Duration = Duration::from_millis(5);

pub(crate) struct Mirror {
    /// Locked during a read. With the revision, when the last read began.
    progress: tokio::sync::Mutex<(Option<Revision>, Instant)>,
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
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        Self {
            progress: (None, now).into(),
            health: Mutex::new(Health { last_read: now, is_failing: false, has_worked: false }),
            generation: AtomicU64::new(0),
        }
    }

    /// Counts the times that memory has changed.
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// For how long the database has been out of reach, if it is.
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
}

impl Hub {
    /// Makes memory hold all that the store held when this was called. In an outage it fails at once.
    pub(crate) async fn catch_up(&self) -> Result<(), Status> {
        self.mirror.check()?;
        let _ = Box::pin(self.read_news(false)).await;
        self.mirror.check()
    }

    /// A refusal may be for a token, a grant or a cluster that another process has just made. Returns
    /// it if it stands, and nothing if memory has changed since it was `seen`, so that trying again may help.
    pub(crate) async fn confirm(&self, refusal: Status, seen: Option<u64>) -> Result<(), Status> {
        let is_unknown = matches!(
            refusal.code,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND
        );
        let Some(seen) = seen.filter(|_| is_unknown) else { return Err(refusal) };
        match self.catch_up().await {
            Err(outage) if self.store.is_shared() || self.is_stale() => Err(outage),
            _ if self.mirror.generation() == seen => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Whether it has been without its database for so long that it knows no caller.
    pub(crate) fn is_stale(&self) -> bool {
        self.mirror.outage().is_some_and(|outage| outage >= self.options.database_outage.duration())
    }

    /// Callers who wait for one read share the next.
    pub(crate) async fn read_news(&self, even_in_outage: bool) -> Result<(), String> {
        let asked = Instant::now();
        let mut progress = self.mirror.progress.lock().await;
        if !even_in_outage && (progress.1 > asked || self.mirror.outage().is_some()) {
            return Ok(());
        }
        tokio::time::sleep_until(
            progress.1 + if self.store.is_shared() { SPACING } else { SPACING / 5 },
        )
        .await;
        let began = Instant::now();
        let patience = limits::DATABASE_TIME * if progress.0.is_some() { 1 } else { 3 };
        let read = timeout(patience, self.store.news(progress.0)).await.map_err(|_| {
            self.store.reconnect();
            format!("no answer within {patience:?}")
        });
        let news = match read.and_then(|news| news.map_err(|error| error.to_string())) {
            Ok(news) => news,
            Err(cause) => return Err(self.note_failure(cause)),
        };
        if let Some(mut news) = news {
            let (tokens, clusters, objects) = match news.touched {
                Some(Touched { tokens, clusters, objects }) => {
                    (Some(tokens), Some(clusters), Some(objects))
                }
                None => (None, None, None),
            };
            let own = news.leases.extract_if(.., |lease| lease.replica == self.id).collect();
            if let Some(replicas) = self.replicas.as_ref().filter(|_| clusters.is_none()) {
                replicas.leases.compare(self, own);
            }
            self.access.apply_objects(objects, news.objects);
            self.access.apply_tokens(tokens, news.tokens);
            self.addons.apply(clusters.as_deref(), news.reports);
            if self.fleet.apply(clusters.clone(), news.clusters, news.leases) {
                self.access.reconsider();
            }
            self.apply_planes(clusters.as_deref(), news.planes);
            self.mirror.generation.fetch_add(1, Ordering::Release);
            progress.0 = Some(news.revision);
        }
        progress.1 = began;
        let before = std::mem::replace(
            &mut *self.mirror.health.lock(),
            Health { last_read: began, is_failing: false, has_worked: true },
        );
        if before.is_failing {
            tracing::info!("the database is back");
            // It may be a standby now, without the last changes that were read here.
            progress.0 = None;
        }
        Ok(())
    }

    /// Returns the cause that it was given.
    fn note_failure(&self, cause: String) -> String {
        let before = *self.mirror.health.lock();
        self.mirror.health.lock().is_failing = true;
        if !before.is_failing && before.has_worked {
            let (database, limit) = (self.store.location(), self.options.database_outage);
            tracing::error!(
                "cannot read {database}: {cause}; known callers and connected agents are served for {limit}"
            );
        }
        cause
    }

    pub(crate) async fn follow_store(&self) -> Infallible {
        let mut was_stale = false;
        loop {
            let is_urgent = self.store.is_shared() || self.mirror.outage().is_some();
            tokio::time::sleep(if is_urgent { SHARED_INTERVAL } else { OWN_INTERVAL }).await;
            let is_stale = self.read_news(true).await.is_err() && self.is_stale();
            if !std::mem::replace(&mut was_stale, is_stale) && is_stale {
                tracing::error!(
                    "revocations may have been missed, so every caller is refused until the database is back"
                );
                self.mirror.progress.lock().await.0 = None;
                self.access.apply_objects(None, Vec::new());
                self.access.apply_tokens(None, Vec::new());
            }
        }
    }
}
