//! The stream on which one agent receives its desired state, and sends its status reports.

use std::convert::Infallible;
use std::sync::Arc;

use http::StatusCode;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use towline_api::Status;
use towline_api::link::StreamType;
use towline_api::link::addon::{AddonStatus, MAX_STATUS_REPORT_BYTES, StatusReport};
use towline_tunnel::{StreamError, message};

use super::session::{AgentSession, BUSY_RETRY, RETRY};
use super::{AddonController, RolloutState};
use crate::fleet::{Cluster, Link, LinkRoute, stream_head};
use crate::limits;

const MAX_REPORTS: usize = 400;

/// Why a session ended.
#[derive(Debug, thiserror::Error)]
enum SessionError {
    #[error(transparent)]
    Open(#[from] StreamError),
    #[error("it has no body")]
    NoBody,
    #[error(transparent)]
    Read(std::io::Error),
    #[error(transparent)]
    Sync(#[from] Status),
}

impl AgentSession<'_> {
    /// Runs until the stream fails.
    async fn run(mut self, link: &Link) -> Result<Infallible, SessionError> {
        let head =
            stream_head(StreamType::Addons, PathAndQuery::from_static("/"), http::HeaderMap::new());
        let (pending, sender) = link.connection.opener.open(head, true, None)?;
        let response = pending.wait().await?;
        let mut sender = sender.ok_or(SessionError::NoBody)?;
        let code = response.status();
        if code != StatusCode::OK {
            let body = Limited::new(response.into_body(), limits::BODY_BYTES)
                .collect()
                .await
                .map(|all| all.to_bytes());
            return Ok(self
                .refuse_all(&Status::from_response(code, &body.unwrap_or_default()).message)
                .await);
        }
        let mut receiver = response.into_body().into_reader();
        let (received, mut status_report) = watch::channel(None);
        let listen = async {
            loop {
                let StatusReport { facts, addons: reports } =
                    message::read_up_to(&mut receiver, MAX_STATUS_REPORT_BYTES)
                        .await
                        .map_err(SessionError::Read)?;
                received.send_replace(Some(Arc::new(StatusReport {
                    facts,
                    addons: reports
                        .into_iter()
                        .take(MAX_REPORTS)
                        .map(AddonStatus::truncated)
                        .collect(),
                })));
            }
        };
        let work = async {
            let mut rollouts = self.controller.rollouts.subscribe();
            loop {
                let now = rollouts.borrow_and_update().clone();
                let latest = status_report.borrow_and_update().clone();
                let mut due = None;
                if let Some(latest) = latest {
                    self.sync(&now, &latest, &mut sender).await?;
                    due = self.record(&latest.addons).await.unwrap_or(Some(Instant::now() + RETRY));
                }
                let unconfirmed = self
                    .sent
                    .values()
                    .map(|(_, at)| *at + RETRY)
                    .filter(|due| *due > Instant::now());
                // An overdue retry was blocked by something else, so it waits a moment and does not spin.
                let readings = self.readings.values().map(|reading| &reading.next);
                let retries = self
                    .retries
                    .values()
                    .chain(readings)
                    .map(|due| (*due).max(Instant::now() + BUSY_RETRY));
                let due = due.into_iter().chain(unconfirmed).chain(retries).min();
                tokio::select! {
                    _ = rollouts.changed() => {}
                    _ = status_report.changed() => {}
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                }
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = work => ended,
        }
    }
}

impl AddonController {
    /// Serves an agent for as long as its link lasts. The stream is open only while the cluster has, or should have, an addon.
    pub(crate) async fn serve_link(&self, cluster: Arc<Cluster>, link: Arc<Link>) -> Infallible {
        let id = cluster.record.id;
        let rollouts = self.rollouts.subscribe();
        // This gives `None` while the link is cut, which neither opens nor closes the stream.
        let is_due = |rollouts: &RolloutState| {
            let is_needed =
                rollouts.addons.values().any(|rollout| rollout.clusters.contains_key(&id))
                    || !self.reports_of(id).is_empty();
            let is_active_link = cluster
                .route()
                .map(|route| matches!(route, LinkRoute::Local(best) if Arc::ptr_eq(&best, &link)));
            if self.parts.drain.has_started() {
                Some(false)
            } else {
                is_active_link.map(|is_active_link| is_active_link && is_needed)
            }
        };
        let until = async |wanted: bool, mut rollouts: watch::Receiver<Arc<RolloutState>>| loop {
            let changed = cluster.changed.notified();
            let now = rollouts.borrow_and_update().clone();
            if is_due(&now) == Some(wanted) {
                break;
            }
            tokio::select! {
                () = changed => {}
                _ = rollouts.changed() => {}
                () = self.parts.drain.started(), if !wanted => {}
            }
        };
        loop {
            until(true, rollouts.clone()).await;
            let session = AgentSession::new(self, &cluster);
            tokio::select! {
                () = until(false, rollouts.clone()) => {}
                Err(why) = Box::pin(session.run(&link)) => {
                    tracing::debug!("the addons of cluster \"{}\" get no orders for a while: {}", cluster.record.name, towline_api::printable(&why.to_string(), 300));
                    sleep(RETRY).await;
                }
            }
        }
    }
}
