//! Reads one plane's nodes, pods and volumes through the hub, and keeps its Nodes as the pool wants them.

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::Eviction;
use tokio::time::Instant;
use towline_api::{NodeName, printable};
use towline_kube::{Api, Client, Error, object_meta};

use super::config::PoolConfig;
use super::ledger::{Loans, Phase};
use super::plan::Member;
use super::views::{NodeView, PodView, VolumeView};

/// A plane's objects at one moment.
pub(super) struct Snapshot {
    nodes: Vec<NodeView>,
    /// `None` if no decision depends on the pods.
    pods: Option<Vec<PodView>>,
    volumes: Vec<VolumeView>,
}

/// Since when each node has been seen without interruption in some state.
#[derive(Default)]
pub(super) struct Timers {
    unready: BTreeMap<NodeName, Instant>,
    idle: BTreeMap<NodeName, Instant>,
}

impl Snapshot {
    pub(super) async fn take(client: &Client, with_pods: bool) -> Result<Self, Error> {
        // The nodes are read first, so that a node's taint is older than the list of its pods.
        let nodes = Api::<Node>::all(client).view().list().await?;
        let pods = match with_pods {
            true => Some(Api::<Pod>::all(client).view().list().await?),
            false => None,
        };
        Ok(Self { nodes, pods, volumes: Api::<PersistentVolume>::all(client).view().list().await? })
    }

    pub(super) fn node(&self, name: &NodeName) -> Option<&NodeView> {
        self.nodes.iter().find(|node| node.metadata.name == name.as_str())
    }

    pub(super) fn why_unready(&self, name: &NodeName) -> String {
        match self.node(name).and_then(NodeView::readiness_message) {
            Some(message) => format!("it is not ready: {}", printable(message, 200)),
            None => "its kubelet has not registered".to_owned(),
        }
    }

    pub(super) fn has_volumes(&self, name: &NodeName) -> bool {
        self.volumes.iter().any(|volume| volume.is_on(name.as_str()))
    }

    pub(super) fn has_pending_pods(&self, config: &PoolConfig) -> bool {
        self.pods.iter().flatten().any(|pod| pod.needs_a_node(config))
    }

    /// Lists the pods that a drain waits for. A pod without a controller would not come back, so it stays
    /// on its node through an upgrade.
    fn pods_to_drain(&self, name: &NodeName, phase: Phase) -> impl Iterator<Item = &PodView> {
        self.pods.iter().flatten().filter(move |pod| {
            pod.occupies(name.as_str()) && (pod.has_controller() || phase == Phase::Leaving)
        })
    }

    /// Describes each lent machine, and updates the timers. `with_data` names the machines on which
    /// volumes were found.
    pub(super) fn members(
        &self,
        loans: &Loans,
        with_data: &BTreeSet<NodeName>,
        timers: &mut Timers,
    ) -> Vec<Member> {
        let earlier = std::mem::take(timers);
        let now = Instant::now();
        let mut members = Vec::new();
        for (name, loan) in loans {
            let phase = loan.phase;
            let node = self.node(name);
            let is_installed = !matches!(phase, Phase::Reserved | Phase::Joining);
            let is_unready = !node.is_some_and(NodeView::is_ready);
            let is_idle = self.pods.as_ref().is_some_and(|pods| {
                !pods.iter().any(|pod| pod.occupies(name.as_str()) && pod.is_workload())
            });
            let time = |earlier: &BTreeMap<_, Instant>, kept: &mut BTreeMap<_, _>| {
                let since = earlier.get(name).copied().filter(|_| is_installed).unwrap_or(now);
                kept.insert(name.clone(), since);
                now - since
            };
            members.push(Member {
                name: name.clone(),
                phase,
                version: node.and_then(NodeView::version),
                unready_for: is_unready.then(|| time(&earlier.unready, &mut timers.unready)),
                idle_for: is_idle.then(|| time(&earlier.idle, &mut timers.idle)),
                has_volumes: self.has_volumes(name) || with_data.contains(name),
                is_drained: node.is_some_and(NodeView::repels_pods)
                    && self.pods.is_some()
                    && self.pods_to_drain(name, phase).next().is_none(),
            });
        }
        members
    }

    /// Gives a member's Node its labels and taints, and evicts its pods if it is being drained. Returns what
    /// the node still waits for.
    pub(super) async fn adjust(
        &self,
        client: &Client,
        pool: &str,
        config: &PoolConfig,
        Member { name, phase, .. }: &Member,
    ) -> Result<Option<String>, Error> {
        let Some(node) = self.node(name).filter(|_| !phase.is_wiping()) else { return Ok(None) };
        if let Some(patch) = node.patch(pool, config, phase.repels_pods()) {
            return match Api::<Node>::all(client).patch(name.as_str(), &patch).await {
                Err(error) if !error.is_status(StatusCode::CONFLICT) => Err(error),
                _ => Ok(Some("its labels and taints are being set".to_owned())),
            };
        }
        if !matches!(phase, Phase::Draining(_) | Phase::Leaving) {
            return Ok(None);
        }
        let mut obstacle = None;
        for pod in self.pods_to_drain(name, *phase) {
            if let Some(cause) = evict(client, pod).await? {
                obstacle =
                    Some(format!("the pod {}/{} {cause}", pod.namespace(), pod.metadata.name));
            }
        }
        Ok(obstacle)
    }
}

/// Asks the API server to evict a pod, which it does only within the pod's disruption budget. Returns why
/// the pod is still there, unless this call has evicted it.
async fn evict(client: &Client, pod: &PodView) -> Result<Option<String>, Error> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(Some("has yet to stop".to_owned()));
    }
    if !pod.has_controller() {
        return Ok(Some("has no controller, so you must delete it".to_owned()));
    }
    let name = &pod.metadata.name;
    let eviction =
        Eviction { metadata: object_meta(Some(pod.namespace()), name), delete_options: None };
    let api = Api::<Pod>::namespaced(client, pod.namespace()).subresource("eviction");
    match api.create_for(name, &eviction).await {
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(None),
        Err(Error::Refused(status)) => {
            Ok(Some(format!("cannot be evicted: {}", printable(&status.to_string(), 200))))
        }
        other => other.map(|_| None),
    }
}
