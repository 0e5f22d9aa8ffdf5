//! The hub's services to one plane's flow.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::json;
use towline_api::link::StreamType;
use towline_api::objects::Extension;
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterName, JoinToken, ObjectName, Period, Status};
use towline_kube::Client;
use towline_plane::{HubHandle, Plane, PlaneSecrets, StepError};
use towline_runtime::Io;
use towline_store::PlaneRecord;

use super::PlaneController;
use crate::database::store_call;
use crate::fleet::{Cluster, no_such_cluster};

/// The lifetime of the join token for a plane's agent, which allows for a slow first pull of the images.
const JOIN_TTL: Period = Period::from_secs(6 * 3600);
const PROBE_WAIT: Period = Period::from_secs(5);

pub(super) struct FlowHost<'a> {
    planes: &'a PlaneController,
    cluster: Arc<Cluster>,
    /// The revision of the status that the flow began from.
    revision: u64,
    is_taken_over: Cell<bool>,
    clients: RefCell<HashMap<ClusterName, Arc<Client>>>,
}

/// Stores the status, and leaves the plane free for any replica's next flow.
pub(super) fn release(record: &mut PlaneRecord, status: &towline_plane::PlaneStatus) {
    record.status = json!(status);
    record.owner = None;
}

impl<'a> FlowHost<'a> {
    pub(super) fn new(planes: &'a PlaneController, plane: &Plane) -> Result<Self, Status> {
        let cluster =
            planes.fleet.by_id(plane.id).ok_or_else(|| no_such_cluster(plane.name.as_str()))?;
        Ok(Self {
            planes,
            cluster,
            revision: plane.status.revision,
            is_taken_over: Cell::new(false),
            clients: RefCell::default(),
        })
    }

    pub(super) fn is_taken_over(&self) -> bool {
        self.is_taken_over.get()
    }

    /// Changes the plane's record as its owner. This replica becomes the owner if the plane has none, and
    /// nobody has written the status since the flow was chosen. Otherwise the write fails with a conflict.
    pub(super) async fn write(&self, change: impl FnOnce(&mut PlaneRecord)) -> Result<(), Status> {
        let own = self.planes.replica;
        let fenced = |record: &mut PlaneRecord| {
            let is_own = record
                .owner
                .map_or(record.status["revision"] == self.revision, |owner| owner == own);
            if is_own {
                record.owner = Some(own);
                change(record);
            }
            is_own
        };
        if !store_call(self.planes.store.update_plane(self.cluster.record.id, own, fenced)).await? {
            self.is_taken_over.set(true);
            return Err(Status::conflict("another replica has taken it over"));
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl HubHandle for FlowHost<'_> {
    async fn save(
        &self,
        status: &towline_plane::PlaneStatus,
        secrets: &PlaneSecrets,
    ) -> Result<(), StepError> {
        let written = self
            .write(|record| {
                record.status = json!(status);
                record.sealed = self.planes.seal(secrets);
            })
            .await;
        written.map_err(|refusal| {
            if self.is_taken_over() {
                StepError::permanent(refusal)
            } else {
                StepError::transient(refusal)
            }
        })?;
        // Watchers should see the new status at once, but the step need not wait for that.
        let mirror = self.planes.mirror.clone();
        self.planes.shutdown.spawn(async move { mirror.sync().await });
        Ok(())
    }

    fn is_linked(&self) -> bool {
        self.cluster.is_connected()
    }

    async fn enrol(&self) -> Result<JoinToken, StepError> {
        self.revoke().await?;
        Ok(self
            .planes
            .links
            .enroller
            .issue_join_token(self.cluster.record.id, JOIN_TTL, None)
            .await
            .map_err(StepError::transient)?
            .token)
    }

    async fn revoke(&self) -> Result<(), StepError> {
        store_call(self.planes.store.revoke_agents(self.cluster.record.id, None))
            .await
            .map(drop)
            .map_err(StepError::transient)
    }

    async fn probe(&self) -> Result<(), StepError> {
        self.planes.links.forwarder.probe( &self.cluster, PROBE_WAIT).await.map_err(|refusal| match self.cluster.describe() {
            about if about.connected => StepError::transient(refusal),
            _ => StepError::transient("its agent has not linked; that must reach the hub's URL, and its log has the cause"),
        })
    }

    async fn client(&self, cluster: &ClusterName) -> Result<Arc<Client>, StepError> {
        self.planes.fleet.find(cluster.as_str()).map_err(StepError::permanent)?;
        if let Some(client) = self.clients.borrow().get(cluster) {
            return Ok(client.clone());
        }
        let client = Arc::new(self.planes.client(cluster).await?);
        self.clients.borrow_mut().insert(cluster.clone(), client.clone());
        Ok(client)
    }

    async fn etcd(&self, member: usize) -> Result<Box<dyn Io>, StepError> {
        let cluster_request = self.planes.links.forwarder.request_to(&self.cluster);
        let route = self
            .cluster
            .route()
            .ok_or_else(|| StepError::transient(self.cluster.unavailable_error()))?;
        let (receiver, sender, handle) = cluster_request
            .connect(
                route,
                StreamType::Etcd,
                format!("/{member}").parse().map_err(StepError::permanent)?,
            )
            .await
            .map_err(StepError::transient)?;
        let (socket, carrying) = towline_tunnel::as_socket(receiver, sender);
        self.planes.shutdown.spawn(async move {
            tokio::select! {
                () = carrying => {}
                () = handle.leaving() => {}
            }
        });
        Ok(Box::new(socket))
    }

    fn extension(&self, name: &ObjectName) -> Option<Extension> {
        self.planes.objects.snapshot().spec::<Extension>(name.as_str()).cloned()
    }

    async fn report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, StepError> {
        store_call(self.planes.store.extension_report(name)).await.map_err(StepError::transient)
    }
}
