//! Adding a worker to a plane, and removing one.

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::v1::WorkerBootstrap;
use towline_api::{NodeName, Status};
use towline_kube::{Api, Resource};
use towline_plane::{CertificateSubject, Plane};

use super::PlaneController;
use super::cache::PlaneHandle;
use crate::database::store_call;
use crate::error::internal_error;

impl PlaneController {
    /// Returns what `node` needs to join the plane.
    pub(crate) async fn add_worker(
        &self,
        handle: &PlaneHandle,
        node: NodeName,
    ) -> Result<WorkerBootstrap, Status> {
        let Plane { name, id, spec, status, .. } = &*handle.plane();
        let (Some(keys), Some(version)) =
            (self.secrets(handle).map_err(internal_error)?.keys, status.version)
        else {
            return Err(Status::conflict(format!("plane \"{name}\" has not started yet")));
        };
        let server = status.server(spec).ok_or_else(|| {
        Status::conflict(format!("the API server of plane \"{name}\" listens only on loopback; start the hub with --plane-address IP"))
    })?;
        if let Some(address) =
            status.advertised().filter(|address| spec.networks.contains(*address))
        {
            return Err(Status::conflict(format!(
                "the API server's address, {address}, is in the plane's own networks, where no pod would reach it"
            )));
        }
        let subject = CertificateSubject {
            user: &format!("system:node:{node}"),
            group: Some("system:nodes"),
            ..CertificateSubject::default()
        };
        let pair = keys.cluster.issue(&subject, WorkerBootstrap::TTL).map_err(internal_error)?;
        let token = self
            .links
            .enroller
            .issue_join_token(*id, WorkerBootstrap::TTL, Some(node.clone()))
            .await?
            .token;
        Ok(WorkerBootstrap {
            node,
            plane: name.clone(),
            plane_id: *id,
            server,
            version,
            ca: keys.cluster_bundle(),
            certificate: pair.certificate,
            key: pair.key,
            networks: spec.networks,
            domain: spec.domain(),
            dns: spec.networks.dns_address(),
            token,
            outer_ca: self.context.outer_ca.clone(),
            expires: WorkerBootstrap::TTL.after(Timestamp::now()),
        })
    }

    /// Revokes a worker, and deletes its Node if the plane is connected. A hibernated plane has no Nodes.
    pub(crate) async fn remove_worker(
        &self,
        plane: Arc<Plane>,
        node: &NodeName,
    ) -> Result<(), Status> {
        let had_worker = store_call(self.store.revoke_agents(plane.id, Some(node))).await?;
        let with_no_node = had_worker.then_some(()).ok_or_else(|| {
            Status::not_found(format!("plane \"{}\" has no node {node}", plane.name))
        });
        if !self.fleet.by_id(plane.id).is_some_and(|cluster| cluster.is_connected()) {
            return with_no_node;
        }
        let client = self.client(&plane.name).await.map_err(internal_error)?;
        match Api::<()>::new(&client, Resource::new("v1", "Node", "nodes", false), None)
            .delete(node.as_str())
            .await
        {
            Ok(false) => with_no_node,
            Err(error) => Err(Status::bad_gateway(format!(
                "the worker is revoked, but its Node is left: {error}"
            ))),
            Ok(true) => Ok(()),
        }
    }
}
