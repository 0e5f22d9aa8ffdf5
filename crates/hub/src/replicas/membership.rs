//! Tracking the replicas, and evicting dead replicas together with their leases.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_api::{ReplicaId, Status};
use towline_store::Replica;

use super::{Purpose, ReplicaParts, Replicas};
use crate::database::store_call;

const INTERVAL: Duration = Duration::from_secs(1);
/// The missed heartbeats after which a replica may be dead. Only successful reads count, so that an outage of
/// the database makes no replica look dead.
const MISSED_HEARTBEATS: u32 = 5;

/// However many resumes name an unknown replica, the database is asked at most this often.
const SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Membership {
    /// The replicas, each with the number of consecutive reads that found its heartbeat unchanged.
    known: Mutex<HashMap<ReplicaId, (Replica, u32)>>,
    /// When the last read for an unknown replica began. The lock is held during such a read.
    asked: tokio::sync::Mutex<Option<Instant>>,
}

impl Membership {
    pub(super) fn has(&self, id: ReplicaId) -> bool {
        self.known.lock().contains_key(&id)
    }

    pub(super) fn has_lower_than(&self, id: ReplicaId) -> bool {
        self.known.lock().keys().any(|other| *other < id)
    }

    pub(super) async fn address(
        &self,
        parts: &ReplicaParts,
        id: ReplicaId,
    ) -> Result<Option<SocketAddr>, Status> {
        let find = || self.known.lock().get(&id).map(|(known, _)| known.address);
        let now = Instant::now();
        if let Some(address) = find() {
            return Ok(Some(address));
        }
        let mut asked = self.asked.lock().await;
        if asked.is_none_or(|asked| asked < now) {
            parts.mirror.check()?;
            tokio::time::sleep_until(asked.map_or(now, |asked| asked + SPACING)).await;
            let began = Instant::now();
            for replica in store_call(parts.store.replicas()).await? {
                self.known.lock().entry(replica.id).or_insert((replica, 0));
            }
            *asked = Some(began);
        }
        Ok(find())
    }

    pub(super) async fn maintain(&self, own: &Replicas) -> Infallible {
        let mut greeted = HashSet::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if own.parts.mirror.outage().is_some() {
                self.known.lock().values_mut().for_each(|(_, missed)| *missed = 0);
                continue;
            }
            let Ok(replicas) = store_call(own.parts.store.replicas()).await else { continue };
            own.peers.retain(&replicas);
            greeted.retain(|id| replicas.iter().any(|replica| replica.id == *id));
            // Each replica is dialled once, when its heartbeat shows that it is alive, so that no caller is
            // the first to find a wrong address.
            let has_new_heartbeat = |now: &&Replica| {
                self.known
                    .lock()
                    .get(&now.id)
                    .is_some_and(|(before, _)| before.heartbeats < now.heartbeats)
            };
            let new: Vec<_> = replicas
                .iter()
                .filter(has_new_heartbeat)
                .filter(|replica| replica.id != own.id && greeted.insert(replica.id))
                .copied()
                .collect();
            let first_checks = new.into_iter().map(async |Replica { id, address, .. }| {
                if let Err(cause) = own.greet(id, address, Purpose::Check).await {
                    tracing::warn!("{cause}; check its --replica-ip, and any firewall");
                }
            });
            let silent = self.record(replicas);
            let checks = silent.into_iter().filter(|replica| replica.id != own.id).map(
                async |Replica { id, address, heartbeats }| {
                    // A replica that has lost only the database still serves its links, so it is not
                    // evicted.
                    if let Err(cause) = own.greet(id, address, Purpose::Check).await
                        && store_call(own.parts.store.evict_replica(id, heartbeats)).await
                            == Ok(true)
                    {
                        tracing::warn!(
                            "replica {id} has stopped beating, and its leases are ended: {cause}"
                        );
                    }
                },
            );
            tokio::join!(join_all(first_checks), join_all(checks));
        }
    }

    /// Updates the known replicas, and returns those that have missed too many heartbeats.
    fn record(&self, replicas: Vec<Replica>) -> Vec<Replica> {
        let mut known = self.known.lock();
        let missed = |now: &Replica| {
            known
                .get(&now.id)
                .filter(|(before, _)| before == now)
                .map_or(0, |(_, missed)| missed + 1)
        };
        *known =
            replicas.into_iter().map(|replica| (replica.id, (replica, missed(&replica)))).collect();
        known
            .values()
            .filter(|(_, missed)| *missed >= MISSED_HEARTBEATS)
            .map(|(replica, _)| *replica)
            .collect()
    }
}
