//! Writing this replica's heartbeat, and the leases on its links, to the database.
//!
//! Links never wait for these writes. Changes are written in the background, many in one transaction.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use towline_api::{LinkId, Status};
use towline_store::Lease;

use super::Replicas;
use crate::database::store_call;
use crate::fleet::{Link, LinkTable};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_LINKS: usize = 200;

pub(crate) struct Leases {
    link_table: Arc<LinkTable>,
    /// The links whose stored lease may be wrong. The flag is set if the stored lease is uncertain, as after
    /// a failed write.
    due: Mutex<HashMap<LinkId, (Arc<Link>, bool)>>,
    changed: Notify,
}

impl Leases {
    pub(crate) fn new(link_table: Arc<LinkTable>) -> Self {
        Self { link_table, due: Mutex::default(), changed: Notify::new() }
    }

    pub(crate) fn record(&self, link: &Arc<Link>) {
        let mut due = self.due.lock();
        // A link that came and went in an outage of the database leaves nothing to write.
        let is_settled = !link.is_serving() && link.fence.lock().is_none();
        match due.get(&link.record.link) {
            Some((_, true)) => {}
            Some(_) if is_settled => drop(due.remove(&link.record.link)),
            _ => drop(due.insert(link.record.link, (link.clone(), false))),
        }
        self.changed.notify_one();
    }

    /// Queues a write for each lease that differs from `stored`, which holds all of this replica's stored
    /// leases.
    pub(crate) fn compare(&self, stored: Vec<Lease>) {
        let fences: HashMap<_, _> =
            stored.into_iter().map(|lease| (lease.link.link, lease.fence)).collect();
        self.mark_uncertain(|link| link.fence.lock().as_ref() != fences.get(&link.record.link));
    }

    fn mark_uncertain(&self, which: impl Fn(&Link) -> bool) {
        let links: Vec<_> =
            self.link_table.agents().into_iter().filter(|link| which(link)).collect();
        self.due.lock().extend(links.into_iter().map(|link| (link.record.link, (link, true))));
        self.changed.notify_one();
    }

    pub(super) async fn maintain(&self, own: &Replicas) -> Infallible {
        let mut next_heartbeat = Instant::now();
        let mut has_left = false;
        loop {
            let is_reachable = own.parts.mirror.outage().is_none();
            if Instant::now() >= next_heartbeat {
                next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
                if is_reachable
                    && store_call(own.parts.store.heartbeat(own.id, own.address)).await == Ok(false)
                {
                    tracing::warn!(
                        "the other replicas had given this one up; it takes new leases on its links"
                    );
                    self.mark_uncertain(|_| true);
                }
            }
            if own.parts.shutdown.drain.has_started() && !std::mem::replace(&mut has_left, true) {
                self.mark_uncertain(|_| true);
            }
            if !is_reachable || self.write(own).await.is_err() {
                tokio::time::sleep_until(next_heartbeat).await;
            } else if self.due.lock().is_empty() {
                tokio::select! {
                    () = self.changed.notified() => {}
                    () = own.parts.shutdown.drain.started(), if !has_left => {}
                    () = tokio::time::sleep_until(next_heartbeat) => {}
                }
            }
        }
    }

    async fn write(&self, own: &Replicas) -> Result<(), Status> {
        let batch: Vec<_> =
            self.due.lock().extract_if(|_, _| true).take(BATCH_LINKS).map(|(_, due)| due).collect();
        let wants_lease =
            |link: &Link| link.is_serving() && !own.parts.shutdown.drain.has_started();
        let is_wrong = |(link, is_uncertain): &(Arc<Link>, bool)| {
            *is_uncertain || wants_lease(link) != link.fence.lock().is_some()
        };
        let (granted, withdrawn): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .filter(is_wrong)
            .map(|(link, _)| link)
            .partition(|link| wants_lease(link));
        if granted.is_empty() && withdrawn.is_empty() {
            return Ok(());
        }
        let records: Vec<_> = granted.iter().map(|link| link.record.clone()).collect();
        let ended: Vec<_> =
            withdrawn.iter().map(|link| (link.record.cluster, link.record.link)).collect();
        let written = store_call(own.parts.store.update_leases(own.id, &records, &ended)).await;
        let mut due = self.due.lock();
        for (link, is_granted) in granted
            .iter()
            .map(|link| (link, true))
            .chain(withdrawn.iter().map(|link| (link, false)))
        {
            if let Ok(fence) = &written {
                *link.fence.lock() = is_granted.then_some(*fence);
            }
            // The link may also have changed during the write.
            if written.is_err() || wants_lease(link) != is_granted {
                due.insert(link.record.link, (link.clone(), written.is_err()));
            }
        }
        written.map(drop)
    }
}
