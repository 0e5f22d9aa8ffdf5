//! The table of the links that end at this replica, and resuming a link that was cut.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use towline_api::{ClusterId, LinkId};
use towline_tunnel::tls::accept_resume;
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{ResumeError, Resumer};

use super::Fleet;
use super::link::Link;
use crate::limits;
use crate::metrics::Metrics;

pub(crate) struct LinkTable {
    fleet: Arc<Fleet>,
    metrics: Arc<Metrics>,
    /// Every agent's link, whatever its state.
    agents: Mutex<HashMap<LinkId, Arc<Link>>>,
    /// The links of planes' workers, which only pass through the hub.
    workers: Mutex<HashMap<LinkId, Arc<Resumer>>>,
}

/// A link that may be given a new socket.
pub(crate) struct Resumable {
    id: LinkId,
    resumer: Arc<Resumer>,
    /// The cluster of an agent's link. This is `None` for a worker's link.
    cluster: Option<ClusterId>,
}

#[derive(Debug, thiserror::Error)]
enum ResumeFailure {
    #[error("no proof came")]
    TimedOut,
    #[error(transparent)]
    Refused(ResumeError),
}

impl LinkTable {
    pub(crate) fn new(fleet: Arc<Fleet>, metrics: Arc<Metrics>) -> Self {
        Self { fleet, metrics, agents: Mutex::default(), workers: Mutex::default() }
    }

    pub(crate) fn add_agent(&self, link: Arc<Link>) {
        self.agents.lock().insert(link.record.link, link);
    }

    pub(crate) fn remove_agent(&self, id: LinkId) {
        self.agents.lock().remove(&id);
    }

    pub(crate) fn agent(&self, id: LinkId) -> Option<Arc<Link>> {
        self.agents.lock().get(&id).cloned()
    }

    pub(crate) fn agents(&self) -> Vec<Arc<Link>> {
        self.agents.lock().values().cloned().collect()
    }

    pub(crate) fn add_worker(&self, id: LinkId, resumer: Arc<Resumer>) {
        self.workers.lock().insert(id, resumer);
    }

    pub(crate) fn remove_worker(&self, id: LinkId) {
        self.workers.lock().remove(&id);
    }

    pub(crate) fn resumable(&self, id: LinkId) -> Option<Resumable> {
        match self.agent(id) {
            Some(link) => Some(Resumable {
                id,
                resumer: link.resumer.clone(),
                cluster: Some(link.record.cluster),
            }),
            None => Some(Resumable {
                id,
                resumer: self.workers.lock().get(&id)?.clone(),
                cluster: None,
            }),
        }
    }

    /// Resumes the link on this socket, once the peer has proved that it owns the link.
    pub(crate) async fn resume(
        &self,
        Resumable { id, resumer, cluster }: &Resumable,
        socket: WebSocket,
        inner_tls: TlsAcceptor,
    ) {
        let resumed = match timeout(
            limits::AGENT_HANDSHAKE,
            accept_resume(resumer, socket, &inner_tls),
        )
        .await
        {
            Ok(done) => done.map_err(ResumeFailure::Refused),
            Err(_) => Err(ResumeFailure::TimedOut),
        };
        match resumed {
            Ok(has_added_tls) => {
                self.metrics.link_resumes.inc();
                // The cut may have been too short for the link's own task to see.
                if let Some(cluster) = cluster.and_then(|id| self.fleet.by_id(id)) {
                    if has_added_tls {
                        tracing::info!(
                            "cluster \"{}\" resumed its link behind a proxy, with two layers of TLS",
                            cluster.record.name
                        );
                    }
                    cluster.stats.lock().resumes += 1;
                    cluster.changed.notify_waiters();
                }
                tracing::debug!("link {id} is resumed");
            }
            Err(cause) => {
                self.metrics.link_resumes_refused.inc();
                tracing::info!("link {id} was not resumed: {cause}");
            }
        }
    }
}
