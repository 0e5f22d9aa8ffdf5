//! The heartbeat of a replica, which publishes the blobs that it is reading and elects the leader.

use std::time::Duration;

use s3s::S3Result;
use tokio::time::{Instant, sleep, timeout_at};

use crate::records::Records;
use crate::records::local::Replica;
use crate::storage::Storage;

/// How long a heartbeat counts, by the database's clock.
pub(super) const LEASE: Duration = Duration::from_secs(15);
/// A leader stops this long after it sent its last good heartbeat, which is well before another may start.
const HOLD: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(2);

/// Records a heartbeat, and returns whether this replica leads.
async fn beat(storage: &Storage, id: &str) -> S3Result<bool> {
    let id = id.to_owned();
    let pins = storage.pins.all();
    let record = move |transaction: &mut crate::index::Transaction<'_>| {
        let now = transaction.now();
        let mut is_leader = true;
        for other in transaction.all(&Replica::all())?.iter().filter(|other| other.id != id) {
            if other.expires < now {
                transaction.delete(Replica::key(&other.id));
            } else {
                is_leader &= !other.is_leader;
            }
        }
        transaction
            .put(Replica::key(&id), &Replica { id, expires: now.plus(LEASE), is_leader, pins });
        Ok(is_leader)
    };
    storage.index.write(record).await
}

/// Beats until this replica leads, and returns until when it may act on that.
pub(super) async fn wait_for_lead(storage: &Storage, id: &str) -> Instant {
    loop {
        let held_until = Instant::now() + HOLD;
        if beat(storage, id).await.unwrap_or(false) && Instant::now() < held_until {
            return held_until;
        }
        sleep(INTERVAL).await;
    }
}

/// Beats until this replica can no longer be sure that it leads.
pub(super) async fn hold(storage: &Storage, id: &str, mut held_until: Instant) {
    loop {
        let renewal = async {
            sleep(INTERVAL).await;
            (Instant::now(), beat(storage, id).await)
        };
        match timeout_at(held_until, renewal).await {
            Ok((sent, Ok(true))) => held_until = sent + HOLD,
            Ok((_, Err(_))) => {}
            Ok((_, Ok(false))) | Err(_) => return,
        }
    }
}

/// Removes the record of a replica that has stopped, so that another can lead at once.
pub(crate) async fn resign(storage: &Storage, id: &str) -> S3Result {
    let key = Replica::key(id);
    let remove = |transaction: &mut crate::index::Transaction<'_>| {
        transaction.delete(key);
        Ok(())
    };
    storage.index.write(remove).await
}
