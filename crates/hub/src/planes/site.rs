//! The hub, as one plane's flow uses it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::uri::PathAndQuery;
use jiff::Timestamp;
use serde_json::json;
use towline_api::link::StreamType;
use towline_api::objects::{Extension, Kind, Spec};
use towline_api::v1::ExtensionReport;
use towline_api::{ClusterName, JoinToken, ObjectName, Period, Status};
use towline_kube::Client;
use towline_plane::{Fleet, Plane, Secrets, Setback};
use towline_runtime::Io;
use towline_store::PlaneRecord;

use crate::access::OwnUser;
use crate::cluster::Cluster;
use crate::relay::Passage;
use crate::{Hub, enrol, fleet, own_client, probe, stored};

/// Long enough for a slow first pull of the images.
const JOIN_TTL: Period = Period::from_secs(6 * 3600);
const PROBE_WAIT: Period = Period::from_secs(5);

pub(super) struct Site<'a> {
    hub: &'a Arc<Hub>,
    cluster: Arc<Cluster>,
    /// Of the status that the flow began from.
    revision: u64,
    is_lost: Cell<bool>,
    clients: RefCell<HashMap<ClusterName, Arc<Client>>>,
}

pub(super) async fn client(
    hub: &Hub,
    cluster: &ClusterName,
) -> Result<Client, towline_kube::Error> {
    Client::as_its_user(own_client::source(hub, cluster, OwnUser::Planes)?).await
}

impl<'a> Site<'a> {
    pub(super) fn new(hub: &'a Arc<Hub>, plane: &Plane) -> Result<Self, Status> {
        let cluster =
            hub.fleet.by_id(plane.id).ok_or_else(|| fleet::no_such_cluster(plane.name.as_str()))?;
        Ok(Self {
            hub,
            cluster,
            revision: plane.status.revision,
            is_lost: Cell::new(false),
            clients: RefCell::default(),
        })
    }

    pub(super) fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    /// As the plane's runner, which it becomes if there is none and nobody has written since the flow was chosen.
    pub(super) async fn write(&self, change: impl FnOnce(&mut PlaneRecord)) -> Result<(), Status> {
        let own = self.hub.id;
        let fenced = |record: &mut PlaneRecord| {
            let is_own = record
                .runner
                .map_or(record.status["revision"] == self.revision, |runner| runner == own);
            if is_own {
                record.runner = Some(own);
                change(record);
            }
            is_own
        };
        if !stored(self.hub.store.update_plane(self.cluster.record.id, own, fenced)).await? {
            self.is_lost.set(true);
            return Err(Status::conflict("another replica has taken it over"));
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Fleet for Site<'_> {
    async fn save(&self, status: &towline_plane::Status, secrets: &Secrets) -> Result<(), Setback> {
        let written = self
            .write(|record| {
                (record.status, record.sealed) = (json!(status), super::seal(self.hub, secrets))
            })
            .await;
        written.map_err(|refusal| {
            if self.is_lost() { Setback::stop(refusal) } else { Setback::passing(refusal) }
        })?;
        // So that whoever watches sees it now. The step need not wait for that.
        let hub = self.hub.clone();
        self.hub.spawn(async move { hub.catch_up().await });
        Ok(())
    }

    fn is_linked(&self) -> bool {
        self.cluster.is_connected()
    }

    async fn enrol(&self) -> Result<JoinToken, Setback> {
        self.revoke().await?;
        Ok(enrol::issue_join_token(self.hub, self.cluster.record.id, JOIN_TTL, None)
            .await
            .map_err(Setback::passing)?
            .token)
    }

    async fn revoke(&self) -> Result<(), Setback> {
        stored(self.hub.store.revoke_agents(self.cluster.record.id, None))
            .await
            .map(drop)
            .map_err(Setback::passing)
    }

    async fn probe(&self) -> Result<(), Setback> {
        probe::probe(self.hub, &self.cluster, PROBE_WAIT).await.map_err(|refusal| match self.cluster.describe() {
            about if about.connected => Setback::passing(refusal),
            _ => Setback::passing("its agent has not linked; that must reach the hub's URL, and its log has the cause"),
        })
    }

    async fn client(&self, cluster: &ClusterName) -> Result<Arc<Client>, Setback> {
        self.hub.fleet.find(cluster.as_str()).map_err(Setback::stop)?;
        if let Some(client) = self.clients.borrow().get(cluster) {
            return Ok(client.clone());
        }
        let client = Arc::new(client(self.hub, cluster).await?);
        self.clients.borrow_mut().insert(cluster.clone(), client.clone());
        Ok(client)
    }

    async fn etcd(&self) -> Result<Box<dyn Io>, Setback> {
        let passage = Passage {
            hub: self.hub.clone(),
            cluster: self.cluster.clone(),
            id: towline_pki::random(),
        };
        let route = self.cluster.route().ok_or_else(|| Setback::passing(self.cluster.absence()))?;
        let (inbox, outbox, tail) = passage
            .connect(route, StreamType::Etcd, PathAndQuery::from_static("/"))
            .await
            .map_err(Setback::passing)?;
        let (socket, carrying) = towline_tunnel::as_socket(inbox, outbox);
        self.hub.spawn(async move {
            tokio::select! {
                () = carrying => {}
                () = tail.leaving() => {}
            }
        });
        Ok(Box::new(socket))
    }

    fn extension(&self, name: &ObjectName) -> Option<Extension> {
        match self.hub.access.policy().object(Kind::Extension, name.as_str())?.spec {
            Spec::Extension(extension) => Some(extension),
            _ => None,
        }
    }

    async fn report(
        &self,
        name: &ObjectName,
    ) -> Result<Option<(ExtensionReport, Timestamp)>, Setback> {
        stored(self.hub.store.extension_report(name)).await.map_err(Setback::passing)
    }
}
