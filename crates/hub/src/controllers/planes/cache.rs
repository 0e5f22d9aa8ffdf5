//! The in-memory copy of the stored planes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use towline_api::{ClusterId, ReplicaId};
use towline_plane::{HealthChecker, Plane};
use towline_store::PlaneRecord;

use crate::fleet::Fleet;
use crate::in_flight::Activity;
use crate::registry::ObjectSet;

/// One plane's state on this replica.
pub(crate) struct PlaneHandle {
    stored: RwLock<StoredPlane>,
    /// Tracks callers' requests, so that an idle plane can hibernate.
    pub(super) activity: Arc<Activity>,
    pub(super) health_checker: tokio::sync::Mutex<HealthChecker>,
    /// Why this replica cannot record the plane's changes, if it has tried and failed.
    pub(super) recording_problem: Mutex<Option<String>>,
}

#[derive(Clone)]
struct StoredPlane {
    plane: Arc<Plane>,
    sealed: Arc<str>,
    owner: Option<ReplicaId>,
}

impl PlaneHandle {
    pub(crate) fn plane(&self) -> Arc<Plane> {
        self.stored.read().plane.clone()
    }

    pub(super) fn sealed_secrets(&self) -> Arc<str> {
        self.stored.read().sealed.clone()
    }

    /// Returns the replica that is running the plane's flow.
    pub(super) fn owner(&self) -> Option<ReplicaId> {
        self.stored.read().owner
    }
}

pub(crate) struct PlaneCache {
    fleet: Arc<Fleet>,
    known: RwLock<HashMap<ClusterId, Arc<PlaneHandle>>>,
    /// Wakes its waiters whenever any plane has changed.
    pub(super) changed: Notify,
}

impl PlaneCache {
    pub(crate) fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, known: RwLock::default(), changed: Notify::new() }
    }

    pub(crate) fn get(&self, id: ClusterId) -> Option<Arc<PlaneHandle>> {
        self.known.read().get(&id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<PlaneHandle>> {
        self.known.read().values().cloned().collect()
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<Arc<PlaneHandle>> {
        self.get(self.fleet.by_name(name)?.record.id)
    }

    /// Applies the store's records for the clusters in `changed_ids`, or for all clusters if that is `None`.
    /// The objects and the fleet must have been updated first.
    pub(crate) fn apply(
        &self,
        objects: &ObjectSet,
        changed_ids: Option<&[ClusterId]>,
        records: Vec<PlaneRecord>,
    ) {
        let mut known = self.known.write();
        let before = known.len();
        known.retain(|id, _| {
            changed_ids.is_some_and(|changed_ids| !changed_ids.contains(id))
                || records.iter().any(|record| record.id == *id)
        });
        if records.is_empty() && known.len() == before {
            return;
        }
        for PlaneRecord { id, desired_state: desired, status, sealed, owner } in records {
            let Some(cluster) = self.fleet.by_id(id) else { continue };
            let name = cluster.record.name.clone();
            let created = cluster.record.created;
            let spec = objects.spec::<towline_api::objects::Plane>(name.as_str()).cloned();
            let (Some(spec), Ok(desired), Ok(status)) =
                (spec, serde_json::from_value(desired), serde_json::from_value(status))
            else {
                tracing::error!(
                    "plane \"{name}\" is left as it is, since this release cannot read it"
                );
                known.remove(&id);
                continue;
            };
            let stored = StoredPlane {
                plane: Arc::new(Plane { name, id, created, spec, desired, status }),
                sealed: sealed.into(),
                owner,
            };
            *cluster.plane.lock() = Some(stored.plane.state());
            let new = || {
                Arc::new(PlaneHandle {
                    stored: stored.clone().into(),
                    activity: Arc::default(),
                    health_checker: tokio::sync::Mutex::default(),
                    recording_problem: Mutex::default(),
                })
            };
            *known.entry(id).or_insert_with(new).stored.write() = stored.clone();
        }
        drop(known);
        self.changed.notify_waiters();
    }
}
