//! Finding out whether a request passes through a cluster's tunnel.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use tokio::time::Instant;
use towline_api::link::{IDENTITY_HEADER, StreamType};
use towline_api::{Identity, Period, Status, User, printable};

use super::forward::{ClusterRequest, Forwarder};
use crate::error::NoAnswer;
use crate::fleet::{Cluster, LinkRoute, RetryClass, ServerVersion, stream_head};
use crate::limits;

const VERSION_MEMORY: Duration = Duration::from_secs(300);

/// The part of the API server's `/version` that the page shows.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionInfo {
    git_version: String,
}

impl Forwarder {
    /// Waits up to `wait` for an agent, and then asks its API server for its version.
    pub(crate) async fn probe(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        wait: Period,
    ) -> Result<(), Status> {
        let route = tokio::select! {
            biased;
            route = cluster.next_route() => route,
            () = self.shutdown.drain.started() => return Err(cluster.unavailable_error()),
            () = tokio::time::sleep(wait.duration()) => return Err(cluster.unavailable_error()),
        };
        let cluster_request = self.request_to(cluster);
        let problem =
            match tokio::time::timeout(limits::PROBE_TIME, ask_version(&cluster_request, route))
                .await
            {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(refusal)) => refusal.message,
                Err(_) => NoAnswer(limits::PROBE_TIME).to_string(),
            };
        Err(Status::unavailable(format!(
            "cluster \"{}\" has an agent, but a request through it failed: {problem}",
            cluster.record.name
        )))
    }

    /// Returns the last known version of the cluster's API server. A missing or old version is fetched in the
    /// background, for the next call.
    pub(crate) fn last_version(self: &Arc<Self>, cluster: &Arc<Cluster>) -> Option<String> {
        let ServerVersion { known, asked_at: asked } = &mut *cluster.server_version.lock();
        let max_wait = if known.is_some() { VERSION_MEMORY } else { limits::PROBE_TIME };
        if let Some(route) =
            cluster.route().filter(|_| asked.is_none_or(|at| at.elapsed() > max_wait))
        {
            *asked = Some(Instant::now());
            let cluster_request = self.request_to(cluster);
            self.shutdown.spawn(async move {
                let body =
                    tokio::time::timeout(limits::PROBE_TIME, ask_version(&cluster_request, route))
                        .await
                        .ok()?
                        .ok()?;
                let version =
                    printable(&serde_json::from_slice::<VersionInfo>(&body).ok()?.git_version, 40);
                cluster_request.cluster.server_version.lock().known.replace(version)
            });
        }
        known.clone()
    }
}

async fn ask_version(cluster_request: &ClusterRequest, route: LinkRoute) -> Result<Bytes, Status> {
    let headers = HeaderMap::from_iter([(
        IDENTITY_HEADER,
        Identity::new(User::probe(), Vec::new()).to_header(),
    )]);
    let head = stream_head(StreamType::Kubernetes, PathAndQuery::from_static("/version"), headers);
    let (response, _handle) = cluster_request
        .try_once(route, head, RetryClass::Read)
        .await
        .map_err(|failure| failure.refusal.status)?;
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
