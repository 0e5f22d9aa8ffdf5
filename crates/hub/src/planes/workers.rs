//! A plane's workers: what one needs to join, and joining its link to that plane's agent.
//!
//! The plane is the one in the worker's certificate, so no stream can lead to another.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::timeout;
use towline_api::link::StreamType;
use towline_api::v1::Joining;
use towline_api::{NodeName, Status};
use towline_plane::{Account, Plane};
use towline_tunnel::{Resumer, splice};

use super::Tended;

use crate::link::Offer;
use crate::relay::Passage;
use crate::{Hub, enrol, internal, limits, stored};

/// What a worker says before it is spoken to is a few dozen bytes.
const EARLY_BYTES: u64 = 4096;
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn admit(hub: &Hub, tended: &Tended, node: NodeName) -> Result<Joining, Status> {
    let Plane { name, id, spec, status, .. } = &*tended.plane();
    let (Some(keys), Some(version)) = (tended.secrets(hub).map_err(internal)?.keys, status.version)
    else {
        return Err(Status::conflict(format!("plane \"{name}\" has not started yet")));
    };
    let server = status.server(spec).ok_or_else(|| {
        Status::conflict(format!("the API server of plane \"{name}\" listens only on loopback; start the hub with --plane-address IP"))
    })?;
    if let Some(address) = status.advertised().filter(|address| spec.networks.hold(*address)) {
        return Err(Status::conflict(format!(
            "the API server's address, {address}, is in the plane's own networks, where no pod would reach it"
        )));
    }
    let account = Account {
        user: &format!("system:node:{node}"),
        group: Some("system:nodes"),
        ..Account::default()
    };
    let pair = keys.cluster.issue(&account, Joining::TTL).map_err(internal)?;
    let token = enrol::issue_join_token(hub, *id, Joining::TTL, Some(node.clone())).await?.token;
    Ok(Joining {
        node,
        server,
        version,
        ca: keys.cluster.certificate,
        certificate: pair.certificate,
        key: pair.key,
        networks: spec.networks,
        domain: spec.domain(),
        dns: spec.networks.dns_address(),
        token,
        outer_ca: hub.planes.yard.outer_ca.clone(),
        expires: Joining::TTL.after(Timestamp::now()),
    })
}

/// A plane that sleeps has no Nodes.
pub(crate) async fn dismiss(
    hub: &Arc<Hub>,
    plane: Arc<Plane>,
    node: &NodeName,
) -> Result<(), Status> {
    let had_worker = stored(hub.store.revoke_agents(plane.id, Some(node))).await?;
    let with_no_node = had_worker
        .then_some(())
        .ok_or_else(|| Status::not_found(format!("plane \"{}\" has no node {node}", plane.name)));
    if !hub.fleet.by_id(plane.id).is_some_and(|cluster| cluster.is_connected()) {
        return with_no_node;
    }
    let client = super::site::client(hub, &plane.name).await.map_err(internal)?;
    match client
        .call(Method::DELETE, &format!("/api/v1/nodes/{node}"), HeaderMap::new(), None)
        .await
    {
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => with_no_node,
        Err(error) => Err(Status::bad_gateway(format!(
            "the worker is revoked, but its Node is left: {error}"
        ))),
        Ok(_) => Ok(()),
    }
}

/// Runs a worker's link until it ends, and returns why it did. It waits for a plane that is away.
pub(crate) async fn carry(
    hub: &Arc<Hub>,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    (offer, node): (Offer, NodeName),
    resumer: Option<Arc<Resumer>>,
) -> String {
    let Offer { cluster, claim, process, authority, .. } = offer;
    let passage = Passage { hub: hub.clone(), cluster: cluster.clone(), id: towline_pki::random() };
    let join = async {
        let open = async {
            let route = cluster.next_route().await;
            passage
                .connect(route, StreamType::Worker, format!("/{node}").parse().map_err(internal)?)
                .await
        };
        // The link's heartbeat goes on only while it is read.
        let (mut early, mut limited) = (Vec::new(), (&mut stream).take(EARLY_BYTES));
        let (inbox, mut outbox, tail) = tokio::select! {
            opened = open => opened?,
            _ = limited.read_to_end(&mut early) => return Ok("the worker hung up"),
        };
        outbox.send(early.into(), false).await.map_err(Status::bad_gateway)?;
        tokio::select! {
            () = splice(stream, inbox, outbox) => Ok::<_, Status>("one end closed it"),
            () = tail.leaving() => Ok("the plane's agent is stopping"),
        }
    };
    let revoked = async {
        loop {
            let _ = timeout(limits::WORKER_CHECK, cluster.changed.notified()).await;
            if stored(hub.store.node_of(process.agent)).await == Ok(None) {
                return "the worker was revoked";
            }
            if hub.certificates.authority().certificate().digest() != authority {
                return "the hub has a new CA";
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    };
    let lost = async {
        let Some(resumer) = &resumer else { return std::future::pending().await };
        loop {
            resumer.cut().await;
            if timeout(hub.options.resume_timeout.duration(), resumer.whole()).await.is_err() {
                return "it was cut, and not resumed";
            }
        }
    };
    hub.worker_links.lock().extend(resumer.clone().map(|resumer| (claim.link, resumer)));
    let why = tokio::select! {
        ended = join => ended.map_or_else(|refusal| refusal.message, str::to_owned),
        why = revoked => why.to_owned(),
        why = lost => why.to_owned(),
    };
    hub.worker_links.lock().remove(&claim.link);
    format!("worker {node}: {why}")
}
