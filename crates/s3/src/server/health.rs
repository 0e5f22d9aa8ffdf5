//! The replica's readiness and metrics.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use towline_runtime::HealthSource;

use crate::admin::{self, AdminFile, Notices, Status, StoreState};
use crate::maintenance::describe;
use crate::metrics::Metrics;
use crate::storage::Storage;

const INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Health {
    /// This is set once the replica has started.
    storage: OnceLock<Arc<Storage>>,
    /// Why the index could not be read at the last attempt.
    outage: Mutex<Option<String>>,
}

fn set_gauges(metrics: &Metrics, status: &Status) {
    [&metrics.store_up, &metrics.store_bytes, &metrics.store_free_bytes]
        .iter()
        .for_each(|family| family.clear());
    for store in &status.stores {
        let label = [("store", store.name.to_string())];
        metrics.store_up.get_or_create(&label).set((store.state == StoreState::Online).into());
        metrics.store_bytes.get_or_create(&label).set(store.bytes);
        if let Some(free) = store.free_bytes {
            metrics.store_free_bytes.get_or_create(&label).set(free);
        }
    }
    metrics.damaged_blobs.set(status.damaged_blobs);
    metrics.lost_blobs.set(status.lost_blobs);
    metrics.problems.set(status.problems.len() as u64);
    if let Some(finished) = status.scrub.as_ref().and_then(|scrub| scrub.finished) {
        metrics.last_scrub.set(finished.as_second().unsigned_abs());
    }
}

impl Health {
    /// Keeps the readiness, the gauges and `admin.env` up to date.
    pub(super) async fn follow(
        &self,
        storage: &Arc<Storage>,
        notices: &Notices,
        admin_file: &AdminFile,
    ) -> Infallible {
        self.storage.get_or_init(|| storage.clone());
        loop {
            let status = admin::status(storage, notices).await;
            status.iter().for_each(|status| set_gauges(&storage.metrics, status));
            *self.outage.lock() =
                status.err().map(|error| format!("cannot read the index: {}", describe(&error)));
            // Another replica may have rotated the key.
            let _ = admin_file.refresh(storage).await;
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

impl HealthSource for Health {
    /// A replica with a dead store stays ready, since it still serves whatever the other stores have.
    fn unready_reason(&self) -> Option<String> {
        self.storage
            .get()
            .map_or(Some("the replica is starting".to_owned()), |_| self.outage.lock().clone())
    }

    fn metrics(&self) -> Option<String> {
        self.storage.get()?.metrics.text()
    }
}
