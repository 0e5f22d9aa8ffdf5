//! Finding out whether a request passes through a cluster's tunnel.

use http::HeaderMap;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use towline_api::link::{IDENTITY_HEADER, StreamType};
use towline_api::{Identity, Period, Status, User, printable};
use towline_tunnel::StreamError;

use crate::fleet::Cluster;
use crate::link::{Link, stream_head};
use crate::{Hub, limits};

/// Waits up to `wait` for an agent, and then asks its API server for its version.
pub(crate) async fn probe(hub: &Hub, cluster: &Cluster, wait: Period) -> Result<(), Status> {
    let linked = cluster.linked.notified();
    if cluster.link().is_err() {
        tokio::select! {
            () = linked => {}
            () = hub.drain.started() => {}
            () = tokio::time::sleep(wait.duration()) => {}
        }
    }
    let problem =
        match tokio::time::timeout(limits::PROBE_TIME, ask_version(&*cluster.link()?)).await {
            Ok(Ok(None)) => return Ok(()),
            Ok(Ok(Some(refusal))) => refusal.message,
            Ok(Err(error)) => printable(&error.to_string(), 300),
            Err(_) => format!("no answer within {:?}", limits::PROBE_TIME),
        };
    Err(Status::unavailable(format!(
        "cluster \"{}\" has an agent, but a request through it failed: {problem}",
        cluster.record.name
    )))
}

/// Returns the refusal, if there is one.
async fn ask_version(link: &Link) -> Result<Option<Status>, StreamError> {
    let headers = HeaderMap::from_iter([(
        IDENTITY_HEADER,
        Identity::new(User::probe(), Vec::new()).to_header(),
    )]);
    let head = stream_head(StreamType::Kubernetes, PathAndQuery::from_static("/version"), headers);
    let (parts, body) = link.opener.open(head, false)?.0.wait().await?.into_parts();
    let body = Limited::new(body, limits::BODY_BYTES)
        .collect()
        .await
        .map(|all| all.to_bytes())
        .unwrap_or_default();
    Ok((!parts.status.is_success()).then(|| Status::from_response(parts.status, &body)))
}
