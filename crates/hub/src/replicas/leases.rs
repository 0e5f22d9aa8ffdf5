//! Telling the database that this replica lives, and which links it holds.
//!
//! Links never wait for this. What has changed is written behind them, many to a transaction.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use towline_api::{LinkId, Status};
use towline_store::Lease;

use crate::link::Link;
use crate::{Hub, stored};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);
const BATCH_LINKS: usize = 200;

#[derive(Default)]
pub(crate) struct Leases {
    /// Links whose lease may not be what it should, and whether a write of it may have failed half way.
    due: Mutex<HashMap<LinkId, (Arc<Link>, bool)>>,
    noted: Notify,
}

impl Leases {
    pub(crate) fn note(&self, link: &Arc<Link>) {
        let mut due = self.due.lock();
        // A link that came and went in an outage of the database leaves nothing to write.
        let is_settled = !link.is_serving() && link.fence.lock().is_none();
        match due.get(&link.claim.link) {
            Some((_, true)) => {}
            Some(_) if is_settled => drop(due.remove(&link.claim.link)),
            _ => drop(due.insert(link.claim.link, (link.clone(), false))),
        }
        self.noted.notify_one();
    }

    /// Writes again whatever is not as in `stored`, which is all of this replica's leases.
    pub(crate) fn compare(&self, hub: &Hub, stored: Vec<Lease>) {
        let fences: HashMap<_, _> =
            stored.into_iter().map(|lease| (lease.claim.link, lease.fence)).collect();
        self.doubt(hub, |link| link.fence.lock().as_ref() != fences.get(&link.claim.link));
    }

    fn doubt(&self, hub: &Hub, which: impl Fn(&Link) -> bool) {
        let links: Vec<_> = hub.links.lock().values().filter(|link| which(link)).cloned().collect();
        self.due.lock().extend(links.into_iter().map(|link| (link.claim.link, (link, true))));
        self.noted.notify_one();
    }

    pub(super) async fn keep(&self, hub: &Hub, address: SocketAddr) -> Infallible {
        let (mut next_beat, mut has_left) = (Instant::now(), false);
        loop {
            let is_reachable = hub.mirror.outage().is_none();
            if Instant::now() >= next_beat {
                next_beat = Instant::now() + BEAT_INTERVAL;
                if is_reachable && stored(hub.store.beat(hub.id, address)).await == Ok(false) {
                    tracing::warn!(
                        "the other replicas had given this one up; it takes new leases on its links"
                    );
                    self.doubt(hub, |_| true);
                }
            }
            if hub.drain.has_started() && !std::mem::replace(&mut has_left, true) {
                self.doubt(hub, |_| true);
            }
            if !is_reachable || self.write(hub).await.is_err() {
                tokio::time::sleep_until(next_beat).await;
            } else if self.due.lock().is_empty() {
                tokio::select! {
                    () = self.noted.notified() => {}
                    () = hub.drain.started(), if !has_left => {}
                    () = tokio::time::sleep_until(next_beat) => {}
                }
            }
        }
    }

    async fn write(&self, hub: &Hub) -> Result<(), Status> {
        let batch: Vec<_> =
            self.due.lock().extract_if(|_, _| true).take(BATCH_LINKS).map(|(_, due)| due).collect();
        let wants_lease = |link: &Link| link.is_serving() && !hub.drain.has_started();
        let is_wrong = |(link, is_in_doubt): &(Arc<Link>, bool)| {
            *is_in_doubt || wants_lease(link) != link.fence.lock().is_some()
        };
        let (granted, withdrawn): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .filter(is_wrong)
            .map(|(link, _)| link)
            .partition(|link| wants_lease(link));
        if granted.is_empty() && withdrawn.is_empty() {
            return Ok(());
        }
        let claims: Vec<_> = granted.iter().map(|link| link.claim.clone()).collect();
        let ended: Vec<_> =
            withdrawn.iter().map(|link| (link.claim.cluster, link.claim.link)).collect();
        let written = stored(hub.store.lease(hub.id, &claims, &ended)).await;
        let mut due = self.due.lock();
        for (link, is_granted) in granted
            .iter()
            .map(|link| (link, true))
            .chain(withdrawn.iter().map(|link| (link, false)))
        {
            if let Ok(fence) = &written {
                *link.fence.lock() = is_granted.then_some(*fence);
            }
            // It may also have changed while this was being written.
            if written.is_err() || wants_lease(link) != is_granted {
                due.insert(link.claim.link, (link.clone(), written.is_err()));
            }
        }
        written.map(drop)
    }
}
