//! Finding out whether a request passes through a cluster's tunnel.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::time::Instant;
use towline_api::link::{IDENTITY_HEADER, StreamType};
use towline_api::{Identity, Period, Status, User, printable};

use crate::carrier::{Nature, stream_head};
use crate::cluster::{Cluster, Route};
use crate::relay::Passage;
use crate::{Hub, limits};

const VERSION_MEMORY: Duration = Duration::from_secs(300);

/// Waits up to `wait` for an agent, and then asks its API server for its version.
pub(crate) async fn probe(
    hub: &Arc<Hub>,
    cluster: &Arc<Cluster>,
    wait: Period,
) -> Result<(), Status> {
    let route = tokio::select! {
        biased;
        route = cluster.next_route() => route,
        () = hub.drain.started() => return Err(cluster.absence()),
        () = tokio::time::sleep(wait.duration()) => return Err(cluster.absence()),
    };
    let passage = Passage { hub: hub.clone(), cluster: cluster.clone(), id: towline_pki::random() };
    let problem = match tokio::time::timeout(limits::PROBE_TIME, ask_version(&passage, route)).await
    {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(refusal)) => refusal.message,
        Err(_) => format!("no answer within {:?}", limits::PROBE_TIME),
    };
    Err(Status::unavailable(format!(
        "cluster \"{}\" has an agent, but a request through it failed: {problem}",
        cluster.record.name
    )))
}

/// Its API server's version, as last heard. One that is missing or old is asked for, to be there next time.
pub(crate) fn last_version(hub: &Arc<Hub>, cluster: &Arc<Cluster>) -> Option<String> {
    let (known, asked) = &mut *cluster.version.lock();
    let patience = if known.is_some() { VERSION_MEMORY } else { limits::PROBE_TIME };
    if let Some(route) = cluster.route().filter(|_| asked.is_none_or(|at| at.elapsed() > patience))
    {
        *asked = Some(Instant::now());
        let passage =
            Passage { hub: hub.clone(), cluster: cluster.clone(), id: towline_pki::random() };
        hub.spawn(async move {
            let body = tokio::time::timeout(limits::PROBE_TIME, ask_version(&passage, route))
                .await
                .ok()?
                .ok()?;
            let version =
                printable(serde_json::from_slice::<Value>(&body).ok()?["gitVersion"].as_str()?, 40);
            passage.cluster.version.lock().0.replace(version)
        });
    }
    known.clone()
}

async fn ask_version(passage: &Passage, route: Route) -> Result<Bytes, Status> {
    let headers = HeaderMap::from_iter([(
        IDENTITY_HEADER,
        Identity::new(User::probe(), Vec::new()).to_header(),
    )]);
    let head = stream_head(StreamType::Kubernetes, PathAndQuery::from_static("/version"), headers);
    let (response, _tail) = passage
        .try_once(route, head, Nature::Read)
        .await
        .map_err(|setback| setback.refusal.status)?;
    let (parts, body) = response.into_parts();
    let body = Limited::new(body, limits::BODY_BYTES)
        .collect()
        .await
        .map(|all| all.to_bytes())
        .unwrap_or_default();
    if parts.status.is_success() {
        Ok(body)
    } else {
        Err(Status::from_response(parts.status, &body))
    }
}
