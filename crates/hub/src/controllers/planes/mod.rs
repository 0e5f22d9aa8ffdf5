//! The plane controller: the hub's cache of planes, and the services that their flows need.

mod admission;
mod cache;
mod flow_host;
mod handler;
mod health_check;
mod operations;
mod options;
mod reconcile;
mod recording;
mod restore_points;
mod wake;
mod worker_link;
mod workers;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use towline_api::{ClusterId, ClusterName, ReplicaId, Status, v1};
use towline_pki::DataCipher;
use towline_plane::{DesiredState, Plane, PlaneContext, PlanePhase, PlaneSecrets};
use towline_store::{PlaneRecord, Store};

pub(crate) use self::cache::{PlaneCache, PlaneHandle};
pub(crate) use self::handler::ExtensionHandler;
pub(crate) use self::operations::{Precondition, backup_error, no_such_plane};
pub use self::options::PlaneOptions;
pub(crate) use self::reconcile::PlaneThread;
pub(crate) use self::recording::Recordings;
use super::loopback::Loopback;
use crate::auth::SystemUser;
use crate::certificates::Certificates;
use crate::database::store_call;
use crate::error::internal_error;
use crate::fleet::Fleet;
use crate::links::Links;
use crate::mirror::Mirror;
use crate::registry::ObjectCache;
use crate::replicas::Replicas;
use crate::shutdown::Shutdown;

const SEAL_PURPOSE: &str = "plane";

pub(crate) struct PlaneController {
    pub(crate) context: PlaneContext,
    pub(crate) cache: Arc<PlaneCache>,
    pub(crate) replica: ReplicaId,
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) objects: Arc<ObjectCache>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) links: Arc<Links>,
    pub(crate) replicas: Option<Arc<Replicas>>,
    pub(crate) loopback: Arc<Loopback>,
    pub(crate) recordings: Recordings,
    pub(crate) shutdown: Shutdown,
}

#[derive(Debug, thiserror::Error)]
#[error("its keys in the hub's database are damaged")]
struct DamagedKeys;

/// Why the hub has no room for a plane.
#[derive(Debug, thiserror::Error)]
enum CapacityError {
    /// The hub runs no local planes at all. `reason` is the message from the plane context.
    #[error("{reason}")]
    NoLocalPlanes { reason: String },
    #[error(
        "this machine has room for {limit} local planes that are awake; hibernate or delete one, host it in a cluster, or raise the hub's --max-local-planes"
    )]
    TooManyAwake { limit: usize },
}

/// Edits the desired state in a record. Returns false if a newer hub wrote a state that this hub cannot read.
fn edit_desired_state(record: &mut PlaneRecord, change: impl FnOnce(&mut DesiredState)) -> bool {
    let Ok(mut desired) = serde_json::from_value(record.desired_state.clone()) else {
        return false;
    };
    change(&mut desired);
    record.desired_state = json!(desired);
    true
}

impl PlaneController {
    fn secrets(&self, handle: &PlaneHandle) -> Result<PlaneSecrets, DamagedKeys> {
        let sealed = handle.sealed_secrets();
        if sealed.is_empty() {
            return Ok(PlaneSecrets::default());
        }
        let locked = hex::decode(&*sealed).map_err(|_| DamagedKeys)?;
        let plain = DataCipher::of(&self.certificates.authority())
            .decrypt(SEAL_PURPOSE, &locked)
            .map_err(|_| DamagedKeys)?;
        serde_json::from_slice(&plain).map_err(|_| DamagedKeys)
    }

    fn seal(&self, secrets: &PlaneSecrets) -> String {
        hex::encode(
            DataCipher::of(&self.certificates.authority())
                .encrypt(SEAL_PURPOSE, json!(secrets).to_string().into_bytes()),
        )
    }

    /// Returns a client that reaches `cluster` as the hub's own user for planes.
    async fn client(
        &self,
        cluster: &ClusterName,
    ) -> Result<towline_kube::Client, towline_kube::Error> {
        towline_kube::Client::as_kubeconfig_user(self.loopback.source(cluster, SystemUser::Planes)?)
            .await
    }

    /// Ends the processes of all local planes.
    pub(crate) async fn stop_local_planes(&self) {
        if let Ok(local) = &self.context.local {
            local.stop_all().await;
        }
    }

    pub(crate) fn describe(&self, plane: &Plane) -> v1::PlaneStatus {
        plane
            .describe(self.context.local.as_ref().ok().and_then(|local| local.last_crash(plane.id)))
    }

    /// Returns whether a plane's local processes are running, and its certificates are not due for renewal.
    fn is_intact(&self, plane: &Plane) -> bool {
        let runs = plane.spec.hosted.is_some()
            || self.context.local.as_ref().is_ok_and(|local| local.is_running(plane.id));
        runs && plane.status.renew_at.is_none_or(|at| Timestamp::now() < at)
    }

    /// Fails unless `more` local planes can run beside those that are awake. The plane `except` is not
    /// counted.
    fn check_capacity(&self, except: Option<ClusterId>, more: usize) -> Result<(), CapacityError> {
        let local = self.context.local.as_ref();
        let limit = local
            .map_err(|why| CapacityError::NoLocalPlanes { reason: why.to_string() })?
            .max_running();
        let takes_room = |plane: &Arc<Plane>| {
            plane.spec.hosted.is_none()
                && Some(plane.id) != except
                && (!plane.desired.hibernated || plane.status.phase == PlanePhase::Running)
        };
        let awake = self.cache.all().iter().map(|handle| handle.plane()).filter(takes_room).count();
        (awake + more <= limit).then_some(()).ok_or(CapacityError::TooManyAwake { limit })
    }

    /// Changes a plane's desired state, and returns once the cache has the change.
    pub(crate) async fn update_desired_state(
        &self,
        plane: &Plane,
        change: impl FnOnce(&mut DesiredState) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut outcome =
            Err(Status::not_found(format!("plane \"{}\" has just been deleted", plane.name)));
        let decide = |record: &mut PlaneRecord| {
            let before = record.desired_state.clone();
            let is_read = edit_desired_state(record, |desired| {
                let was_hibernated = desired.hibernated;
                outcome = change(desired);
                if was_hibernated
                    && !desired.hibernated
                    && plane.spec.hosted.is_none()
                    && outcome.is_ok()
                {
                    outcome = self.check_capacity(Some(plane.id), 1).map_err(Status::conflict);
                }
            });
            if !is_read {
                outcome = Err(internal_error("a plane's record cannot be read"));
            }
            outcome.is_ok() && record.desired_state != before
        };
        store_call(self.store.update_plane(plane.id, self.replica, decide)).await?;
        self.mirror.sync().await.and(outcome)
    }
}
