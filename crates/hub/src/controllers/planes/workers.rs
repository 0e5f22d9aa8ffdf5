//! A plane's workers: what a worker needs to join, and splicing its link to the plane's agent.
//!
//! The plane is taken from the worker's certificate, so no stream can lead to another plane.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use towline_api::link::StreamType;
use towline_api::v1::WorkerBootstrap;
use towline_api::{NodeName, Status};
use towline_kube::{Api, Resource};
use towline_plane::{CertificateSubject, Plane};
use towline_tunnel::splice;

use super::PlaneController;
use super::cache::PlaneHandle;
use crate::database::store_call;
use crate::error::internal_error;
use crate::limits;
use crate::links::{AcceptedLink, LinkOffer};

/// The most bytes that are read from a worker before the plane's agent answers. A worker sends a few dozen.
const EARLY_BYTES: u64 = 4096;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Why a worker's link ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WorkerLinkEnd {
    #[error("the worker hung up")]
    HungUp,
    #[error("one end closed it")]
    Closed,
    #[error("the plane's agent is stopping")]
    AgentStopping,
    #[error("the worker was revoked")]
    Revoked,
    #[error("the hub has a new CA")]
    NewCa,
    #[error("it was cut, and not resumed")]
    NotResumed,
    #[error(transparent)]
    Failed(Status),
}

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
            ca: keys.cluster.certificate,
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

    /// Runs a worker's link until it ends, and returns the reason. If the plane is disconnected, the link
    /// waits for it.
    pub(crate) async fn run_worker_link(
        &self,
        AcceptedLink { mut stream, offer, resumer }: AcceptedLink,
        node: &NodeName,
    ) -> WorkerLinkEnd {
        let LinkOffer { cluster, record, process, authority, .. } = offer;
        let cluster_request = self.links.forwarder.request_to(&cluster);
        let join = async {
            let open = async {
                let route = cluster.next_route().await;
                cluster_request
                    .connect(
                        route,
                        StreamType::Worker,
                        format!("/{node}").parse().map_err(internal_error)?,
                    )
                    .await
            };
            // The link's heartbeat continues only while the stream is being read.
            let mut early = Vec::new();
            let mut limited = (&mut stream).take(EARLY_BYTES);
            let (receiver, mut sender, handle) = tokio::select! {
                opened = open => opened?,
                _ = limited.read_to_end(&mut early) => return Ok(WorkerLinkEnd::HungUp),
            };
            sender.send(early.into(), false).await.map_err(Status::bad_gateway)?;
            tokio::select! {
                () = splice(stream, receiver, sender) => Ok::<_, Status>(WorkerLinkEnd::Closed),
                () = handle.leaving() => Ok(WorkerLinkEnd::AgentStopping),
            }
        };
        let revoked = async {
            loop {
                let _ = timeout(limits::WORKER_CHECK, cluster.changed.notified()).await;
                if store_call(self.store.node_of(process.agent)).await == Ok(None) {
                    return WorkerLinkEnd::Revoked;
                }
                if self.certificates.authority().certificate().digest() != authority {
                    return WorkerLinkEnd::NewCa;
                }
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
        };
        let lost = async {
            loop {
                resumer.disconnected().await;
                if timeout(self.links.supervisor.resume_timeout.duration(), resumer.connected())
                    .await
                    .is_err()
                {
                    return WorkerLinkEnd::NotResumed;
                }
            }
        };
        self.links.table.add_worker(record.link, resumer.clone());
        let end = tokio::select! {
            ended = join => ended.unwrap_or_else(WorkerLinkEnd::Failed),
            end = revoked => end,
            end = lost => end,
        };
        self.links.table.remove_worker(record.link);
        end
    }
}
