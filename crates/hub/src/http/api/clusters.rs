//! The routes that add, label, probe and remove clusters.

use std::sync::Arc;

use towline_api::Status;
use towline_api::objects::Kind;
use towline_api::v1::{NewCluster, NewJoinToken, ProbeRequest, RelabelRequest};

use super::ApiRequest;
use crate::database::{now_millis, store_call};
use crate::fleet::{Cluster, relabel};
use crate::http::codec::{ApiResponse, parse};
use crate::hub::Hub;
use crate::links::check_join_ttl;

fn not_a_plane(hub: &Hub, name: &str) -> Result<Arc<Cluster>, Status> {
    match hub.registry.snapshot().get(Kind::Plane, name) {
        Some(_) => Err(Status::conflict(format!(
            "cluster \"{name}\" is a plane, whose agent is the hub's own; see: towline plane --help"
        ))),
        None => hub.fleet.find(name),
    }
}

fn hosts_no_plane(hub: &Hub, name: &str) -> Result<(), Status> {
    let is_there = |plane: &Arc<towline_plane::Plane>| {
        plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.cluster.as_str() == name)
    };
    match hub.planes.cache.all().iter().map(|handle| handle.plane()).find(is_there) {
        Some(plane) => Err(Status::conflict(format!(
            "cluster \"{name}\" hosts plane \"{0}\"; first run: towline plane delete {0}",
            plane.name
        ))),
        None => Ok(()),
    }
}

impl ApiRequest {
    pub(super) async fn add_cluster(&mut self) -> ApiResponse {
        let hub = &self.hub.clone();
        let NewCluster { name, labels, ttl } = parse(&self.body)?;
        check_join_ttl(ttl)?;
        if hub.planes.cache.by_name(name.as_str()).is_some() {
            return Err(Status::conflict(format!(
                "there is a plane \"{name}\", which is the cluster of that name; choose another name"
            )));
        }
        let cluster = hub.fleet.add(&hub.store, name.clone(), labels).await?;
        self.entry.set_created(&name);
        self.record_change(format_args!("added cluster \"{name}\""));
        self.reply(&hub.links.enroller.issue_join_token(cluster, ttl, None).await?)
    }

    pub(super) async fn remove_cluster(&mut self, name: &str) -> ApiResponse {
        let hub = &self.hub.clone();
        let cluster = not_a_plane(hub, name)?;
        hosts_no_plane(hub, name)?;
        store_call(hub.store.remove_cluster(cluster.record.id)).await?;
        self.record_change(format_args!("removed cluster \"{name}\""));
        hub.mirror.sync().await?;
        self.reply(&cluster.describe())
    }

    pub(super) async fn relabel_cluster(&mut self, name: &str) -> ApiResponse {
        let hub = &self.hub.clone();
        let wanted: RelabelRequest = parse(&self.body)?;
        let cluster = hub.fleet.find(name)?;
        let set = wanted.set.iter().map(|(key, value)| format!("{key}={value}"));
        let changes: Vec<_> =
            set.chain(wanted.remove.iter().map(|key| format!("{key}-"))).collect();
        relabel(&hub.store, &cluster, wanted).await?;
        self.record_change(format_args!("labelled cluster \"{name}\": {}", changes.join(" ")));
        hub.mirror.sync().await?;
        self.reply(&cluster.describe())
    }

    pub(super) async fn create_join_token(&mut self, name: &str) -> ApiResponse {
        let hub = &self.hub.clone();
        let NewJoinToken { ttl, rebuilt } = parse(&self.body)?;
        let id = not_a_plane(hub, name)?.record.id;
        check_join_ttl(ttl)?;
        if rebuilt {
            store_call(hub.store.mark_rebuilt(id, now_millis())).await?;
            self.record_change(format_args!(
                "declared cluster \"{name}\" rebuilt, and revoked its agents"
            ));
        }
        let issued = hub.links.enroller.issue_join_token(id, ttl, None).await?;
        self.record_change(format_args!("made a join token for cluster \"{name}\""));
        self.reply(&issued)
    }

    pub(super) async fn probe_cluster(&self, name: &str) -> ApiResponse {
        let hub = &self.hub.clone();
        let ProbeRequest { wait } = parse(&self.body)?;
        let cluster = match self.permissions.role {
            Some(_) => hub.fleet.find(name)?,
            None => hub.auth.cluster_access(&self.caller, name, hub.fleet.by_name(name))?.0,
        };
        if wait > ProbeRequest::MAX_WAIT {
            return Err(Status::bad_request(format!(
                "a probe waits at most {}",
                ProbeRequest::MAX_WAIT
            )));
        }
        hub.links.forwarder.probe(&cluster, wait).await?;
        self.reply(&cluster.describe())
    }
}
