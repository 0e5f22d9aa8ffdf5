//! Announcing addresses by BGP. The node dials each router, advertises its routes, and learns none.

mod connection;
mod error;
mod message;
mod session;
mod socket;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towline_api::ObjectName;

use self::connection::{Connection, Desired, Ending};
pub use self::session::Session;
use super::announcer::{Announcer, Plans};
use super::bfd::BfdRuntime;
use super::plan::{PeerPlan, Plan};
use crate::config::Peer;
use crate::selectors::Selectors;
use crate::status::{LiveStatus, SharedSessionState};

/// A connection's task.
struct Running {
    /// The peer's settings that cannot change without a new session.
    peer: Arc<Peer>,
    desired: watch::Sender<Desired>,
    task: JoinHandle<()>,
}

impl Running {
    async fn end(self, ending: Ending) {
        self.desired.send_modify(|desired| desired.ending = Some(ending));
        let _ = self.task.await;
    }
}

pub(crate) struct BgpAnnouncer<'a> {
    node: &'a ObjectName,
    status: &'a LiveStatus,
    bfd_runtime: BfdRuntime,
    connections: BTreeMap<String, Running>,
}

/// Returns `peer` without the settings that can change while a session runs.
fn session_settings(peer: &Peer) -> Peer {
    Peer { bfd: None, nodes: Selectors::default(), ..peer.clone() }
}

impl<'a> BgpAnnouncer<'a> {
    pub(crate) fn new(
        node: &'a ObjectName,
        status: &'a LiveStatus,
        bfd_runtime: BfdRuntime,
    ) -> Self {
        Self { node, status, bfd_runtime, connections: BTreeMap::new() }
    }

    /// Ends the sessions that `plan` no longer has as they are. A router takes one session from each
    /// address, so they end before their successors begin.
    async fn end_outdated(&mut self, plan: &Plan) {
        let is_current = |running: &Running| {
            plan.peers.iter().any(|one| session_settings(&one.peer) == *running.peer)
        };
        let outdated = self.connections.extract_if(.., |_, running| !is_current(running));
        let endings: Vec<_> = outdated
            .map(|(name, running)| {
                self.status.lock().sessions.remove(&name);
                let stays =
                    plan.peers.iter().any(|one| one.peer.address.ip() == running.peer.address.ip());
                running.end(if stays { Ending::Reconfigured } else { Ending::Deconfigured })
            })
            .collect();
        join_all(endings).await;
    }

    fn start_or_update(&mut self, PeerPlan { peer, routes }: &PeerPlan) {
        let next = Desired { routes: routes.clone(), bfd: peer.bfd, ending: None };
        if let Some(running) = self.connections.get(&peer.name) {
            running.desired.send_if_modified(|desired| {
                *desired != next && {
                    *desired = next;
                    true
                }
            });
            return;
        }
        let peer = Arc::new(session_settings(peer));
        let state = SharedSessionState::default();
        self.status.lock().sessions.insert(peer.name.clone(), state.clone());
        let (desired, receiver) = watch::channel(next);
        let connection = Connection {
            peer: peer.clone(),
            node: self.node.clone(),
            desired: receiver,
            state,
            bfd_runtime: self.bfd_runtime.clone(),
            bfd: None,
            has_been_established: false,
        };
        let task = tokio::spawn(connection.run());
        self.connections.insert(peer.name.clone(), Running { peer, desired, task });
    }
}

impl Announcer for BgpAnnouncer<'_> {
    fn run(&mut self, mut plans: Plans) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            loop {
                let plan = plans.next().await;
                self.end_outdated(&plan).await;
                plan.peers.iter().for_each(|peer| self.start_or_update(peer));
            }
        })
    }

    fn stop(&mut self) -> LocalBoxFuture<'_, ()> {
        let all = std::mem::take(&mut self.connections).into_values();
        Box::pin(async { _ = join_all(all.map(|running| running.end(Ending::Shutdown))).await })
    }
}
