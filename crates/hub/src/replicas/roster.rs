//! Which replicas there are, and removing those that have died, with their leases.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_api::{ReplicaId, Status};
use towline_store::Replica;

use super::Purpose;
use super::dial::{self, Hops};
use crate::{Hub, stored};

const INTERVAL: Duration = Duration::from_secs(1);
/// Counted in reads that succeeded, so that an outage of the database makes nobody look dead.
const MISSED_BEATS: u32 = 5;

/// However many resumes name an unknown replica, the database is asked at most this often.
const SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Roster {
    /// Each with the number of reads in a row that found its beat unchanged.
    known: Mutex<HashMap<ReplicaId, (Replica, u32)>>,
    /// When the last read for an unknown replica began. Locked during one.
    asked: tokio::sync::Mutex<Option<Instant>>,
}

impl Roster {
    pub(super) fn has(&self, id: ReplicaId) -> bool {
        self.known.lock().contains_key(&id)
    }

    pub(super) async fn address(
        &self,
        hub: &Hub,
        id: ReplicaId,
    ) -> Result<Option<SocketAddr>, Status> {
        let (find, now) =
            (|| self.known.lock().get(&id).map(|(known, _)| known.address), Instant::now());
        if let Some(address) = find() {
            return Ok(Some(address));
        }
        let mut asked = self.asked.lock().await;
        if asked.is_none_or(|asked| asked < now) {
            hub.mirror.check()?;
            tokio::time::sleep_until(asked.map_or(now, |asked| asked + SPACING)).await;
            let began = Instant::now();
            for replica in stored(hub.store.replicas()).await? {
                self.known.lock().entry(replica.id).or_insert((replica, 0));
            }
            *asked = Some(began);
        }
        Ok(find())
    }

    pub(super) async fn keep(&self, hub: &Hub, hops: &Hops) -> Infallible {
        let mut greeted = HashSet::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            if hub.mirror.outage().is_some() {
                self.known.lock().values_mut().for_each(|(_, missed)| *missed = 0);
                continue;
            }
            let Ok(replicas) = stored(hub.store.replicas()).await else { continue };
            hops.retain(&replicas);
            greeted.retain(|id| replicas.iter().any(|replica| replica.id == *id));
            // Once each, when its beat shows that it lives, so that no caller is the first to find a wrong address.
            let has_beaten = |now: &&Replica| {
                self.known.lock().get(&now.id).is_some_and(|(before, _)| before.beat < now.beat)
            };
            let new: Vec<_> = replicas
                .iter()
                .filter(has_beaten)
                .filter(|replica| replica.id != hub.id && greeted.insert(replica.id))
                .copied()
                .collect();
            let welcomes = new.into_iter().map(async |Replica { id, address, .. }| {
                if let Err(cause) = dial::greet(hub, id, address, Purpose::Check).await {
                    tracing::warn!("{cause}; check its --replica-ip, and any firewall");
                }
            });
            let silent = self.note(replicas);
            let checks = silent.into_iter().filter(|replica| replica.id != hub.id).map(
                async |Replica { id, address, beat }| {
                    // One that has lost only the database still serves its links.
                    if let Err(cause) = dial::greet(hub, id, address, Purpose::Check).await
                        && stored(hub.store.evict(id, beat)).await == Ok(true)
                    {
                        tracing::warn!(
                            "replica {id} has stopped beating, and its leases are ended: {cause}"
                        );
                    }
                },
            );
            tokio::join!(join_all(welcomes), join_all(checks));
        }
    }

    /// Returns those that have been silent for too long.
    fn note(&self, replicas: Vec<Replica>) -> Vec<Replica> {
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
            .filter(|(_, missed)| *missed >= MISSED_BEATS)
            .map(|(replica, _)| *replica)
            .collect()
    }
}
