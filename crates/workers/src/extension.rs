//! An Extension that runs planes' nodes on this machine. A plane's `config` for it is `{count: N}`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::sync::Notify;
use towline_api::objects::decode;
use towline_api::v1::{
    AbsenceReason, DesiredPresence, ExtensionOrder, ExtensionReport, OrderReport, OrderState,
};
use towline_api::{ClusterId, NodeName};
use towline_client::{Client, Error};
use towline_runtime::files::DataDir;
use towline_runtime::{Backoff, Failure};

use crate::node::{Node, NodeAddressing, NodeState, cni_folder};
pub use crate::options::Options;

const PROGRAMS: [&str; 9] =
    ["bash", "containerd", "ctr", "ip", "iptables", "kubelet", "nsenter", "runc", "unshare"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PoolConfig {
    count: Option<u32>,
}

/// One plane's nodes.
struct NodePool {
    subnet: Ipv4Addr,
    nodes: Vec<Node>,
    /// The revision of the last order that was carried out.
    revision: u64,
    /// Why that order failed, if it did.
    failure: Option<String>,
}

struct WorkerExtension<'a> {
    hub: &'a Client,
    options: Options,
    pools: BTreeMap<ClusterId, NodePool>,
    changed: Arc<Notify>,
}

/// Says why no node could start on this machine.
#[derive(Debug, thiserror::Error)]
enum HostError {
    #[error("it does not run as root")]
    NotRoot,
    #[error("its PATH lacks {}", .0.join(", "))]
    MissingPrograms(Vec<&'static str>),
    #[error("the CNI plugins are not in /opt/cni/bin or /usr/lib/cni")]
    MissingCniPlugins,
}

fn check_host() -> Result<(), HostError> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing: Vec<_> = PROGRAMS
        .into_iter()
        .filter(|name| !std::env::split_paths(&path).any(|folder| folder.join(name).is_file()))
        .collect();
    if !rustix::process::geteuid().is_root() {
        return Err(HostError::NotRoot);
    }
    if !missing.is_empty() {
        return Err(HostError::MissingPrograms(missing));
    }
    cni_folder().map(drop).ok_or(HostError::MissingCniPlugins)
}

impl NodePool {
    fn report(&self, id: ClusterId) -> OrderReport {
        let ended = self.nodes.iter().find_map(|node| {
            if let NodeState::Ended(cause) = node.state() {
                Some(format!("node {}: {cause}", node.name))
            } else {
                None
            }
        });
        let (state, message) = match (
            self.failure.clone().or(ended),
            self.nodes.iter().find(|node| node.state() == NodeState::Starting),
        ) {
            (Some(cause), _) => (OrderState::Failed, cause),
            (None, Some(node)) => (
                OrderState::Working,
                format!("node {} has yet to reach the API server and the hub", node.name),
            ),
            (None, None) => (OrderState::Done, String::new()),
        };
        OrderReport {
            id,
            revision: self.revision,
            state,
            message,
            addresses: Vec::new(),
            progress: 0,
            nodes: self.nodes.iter().map(|node| node.name.clone()).collect(),
        }
    }

    async fn stop(&mut self, keep: usize) {
        let removed = self.nodes.split_off(keep.min(self.nodes.len()));
        join_all(removed.iter().map(Node::stop)).await;
        // If this pool had no nodes, another pool may have taken its subnet, and so its bridge.
        if keep == 0 && !removed.is_empty() {
            let _ = tokio::process::Command::new("ip")
                .args(["link", "delete", &NodeAddressing::bridge(self.subnet)])
                .output()
                .await;
        }
    }
}

impl WorkerExtension<'_> {
    fn folder(&self, id: ClusterId) -> PathBuf {
        self.options.data_dir.join(format!("plane-{id}"))
    }

    fn count(&self, order: &ExtensionOrder) -> Result<u32, Failure> {
        let volumes = self.folder(order.id).join("volumes");
        let nodes = volumes.read_dir().into_iter().flatten().flatten();
        let mut data = nodes.filter_map(|node| node.path().read_dir().ok()).flatten();
        if order.reason == Some(AbsenceReason::Removal) && data.next().is_some() {
            return Err(Failure::failed(format!(
                "{} holds the data of claims; delete those, or put the extension back into the plane's spec",
                volumes.display()
            )));
        }
        if order.wanted == DesiredPresence::Absent {
            return Ok(0);
        }
        let PoolConfig { count } = decode(&serde_json::json!(order.config))
            .map_err(|error| Failure::input(format!("config: {error}")))?;
        let network = self.options.network;
        let max_nodes = NodeAddressing::max_nodes(order.networks.pods);
        if network.overlaps(order.networks.pods) || network.overlaps(order.networks.services) {
            return Err(Failure::input(format!(
                "the plane's networks overlap the extension's --network, {network}"
            )));
        }
        Some(count.unwrap_or(1))
            .filter(|count| *count <= max_nodes)
            .ok_or_else(|| Failure::input(format!("config: count: it must be at most {max_nodes}")))
    }

    async fn scale_pool(&self, order: &ExtensionOrder, pool: &mut NodePool) -> Result<(), Error> {
        let count = self.count(order)?;
        let folder = self.folder(order.id);
        let name = |number| format!("local-{number}").parse::<NodeName>().map_err(Failure::failed);
        pool.stop(count as usize).await;
        for number in count + 1..=crate::node::MAX_NODES {
            let node = name(number)?;
            let node_dir = folder.join(name(number)?.as_str());
            if node_dir.exists() {
                match self.hub.remove_worker(&order.plane, &node).await {
                    // The worker is revoked either way, and the plane's own flow deletes any Node that is
                    // left.
                    Err(Error::Refused(status)) if matches!(status.code.as_u16(), 404 | 502) => {}
                    other => other?,
                }
                std::fs::remove_dir_all(node_dir).map_err(Failure::failed)?;
            }
        }
        for number in (1..=count).skip(pool.nodes.len()) {
            let node = name(number)?;
            let node_dir = folder.join(name(number)?.as_str());
            if !Node::has_joined(&node_dir) {
                Node::join(&node_dir, &self.hub.add_worker(&order.plane, &node).await?)?;
            }
            tracing::info!("starting node {node} of plane \"{}\"", order.plane);
            let addressing =
                NodeAddressing { subnet: pool.subnet, pods: order.networks.pods, number };
            pool.nodes.push(Node::start(
                &self.options,
                node,
                node_dir,
                addressing,
                self.changed.clone(),
            )?);
        }
        Ok(())
    }

    /// Brings each pool to its order. Returns only transient errors, and records the others in the pool.
    async fn reconcile(&mut self, orders: &[ExtensionOrder]) -> Result<(), Error> {
        for (_, mut pool) in self
            .pools
            .extract_if(.., |id, _| orders.iter().all(|order| order.id != *id))
            .collect::<Vec<_>>()
        {
            pool.stop(0).await;
        }
        let names = self.options.data_dir.read_dir().into_iter().flatten().flatten();
        let ids = names.filter_map(|entry| {
            entry.file_name().to_str()?.strip_prefix("plane-")?.parse::<ClusterId>().ok()
        });
        ids.filter(|id| orders.iter().all(|order| order.id != *id))
            .for_each(|id| drop(std::fs::remove_dir_all(self.folder(id))));
        for order in orders {
            if self.pools.get(&order.id).is_some_and(|pool| pool.revision == order.revision) {
                continue;
            }
            let mut pool = self.pools.remove(&order.id).unwrap_or(NodePool {
                subnet: Ipv4Addr::UNSPECIFIED,
                nodes: Vec::new(),
                revision: 0,
                failure: None,
            });
            let network = self.options.network;
            let mut subnets =
                (0..1 << (24 - network.0.prefix_len())).map(|index| network.nth(index << 8));
            let is_free = |subnet: &Ipv4Addr| {
                self.pools.values().all(|other| other.subnet != *subnet || other.nodes.is_empty())
            };
            let done = match subnets
                .find(is_free)
                .filter(|_| pool.nodes.is_empty())
                .or((!pool.nodes.is_empty()).then_some(pool.subnet))
            {
                Some(subnet) => {
                    pool.subnet = subnet;
                    self.scale_pool(order, &mut pool).await
                }
                None if order.wanted == DesiredPresence::Absent => Ok(()),
                None => {
                    Err(Failure::failed(format!("every /24 of its --network, {network}, is taken"))
                        .into())
                }
            };
            let pool = self.pools.entry(order.id).or_insert(pool);
            match done {
                Err(error) if error.is_transient() => return Err(error),
                done => {
                    pool.revision = order.revision;
                    pool.failure = done.err().map(|error| error.to_string());
                }
            }
        }
        Ok(())
    }

    async fn serve(&mut self) -> Failure {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
        let mut has_served = false;
        tracing::info!(
            "reporting to {} as extension \"{}\"",
            self.hub.settings().url(),
            self.options.name
        );
        loop {
            let report = ExtensionReport {
                problem: check_host().err().map(|error| error.to_string()),
                orders: self.pools.iter().map(|(id, pool)| pool.report(*id)).collect(),
            };
            report
                .problem
                .iter()
                .for_each(|problem| tracing::warn!("no node can start: {problem}"));
            let answer = tokio::select! {
                answer = self.hub.report_extension(&self.options.name, &report) => answer,
                () = self.changed.notified() => continue,
            };
            has_served |= answer.is_ok();
            let done = match answer {
                Ok(orders) => self.reconcile(&orders).await,
                Err(error) if !has_served && !error.is_transient() => return error.into(),
                Err(error) => Err(error),
            };
            match done {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    tracing::warn!("{error}; trying again");
                    backoff.wait().await;
                }
            }
        }
    }
}

/// Runs the extension until `stop` completes. The nodes stop with it, and come back when it restarts.
pub fn run<'a>(
    hub: &'a Client,
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'a, Result<(), Failure>> {
    Box::pin(async move {
        if options.network.0.prefix_len() > 24 {
            return Err(Failure::input("--network must be a /24 or larger"));
        }
        let _folder = DataDir::open(&options.data_dir)?;
        let mut extension =
            WorkerExtension { hub, options, pools: BTreeMap::new(), changed: Arc::default() };
        let ended = tokio::select! {
            failure = extension.serve() => Err(failure),
            () = stop => Ok(()),
        };
        join_all(extension.pools.values_mut().map(|pool| pool.stop(0))).await;
        ended
    })
}
