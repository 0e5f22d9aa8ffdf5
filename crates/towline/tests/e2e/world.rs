//! The clusters and servers that tests share.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, anyhow};
use towline_testkit::gateway_api::GatewayCluster;
use towline_testkit::{Agent, Cluster, Hub, KubeEnv, Postgres, PrivateCluster, Run};

use crate::binary;

/// The fixtures that tests share. Each starts when a test first asks for it, and no test may restart or
/// reconfigure one.
#[derive(Default)]
pub(crate) struct World {
    cluster: OnceLock<Result<Cluster>>,
    site: OnceLock<Result<PrivateCluster>>,
    postgres: OnceLock<Result<Postgres>>,
    gateways: OnceLock<Result<GatewayCluster>>,
}

fn shared<T>(cell: &OnceLock<Result<T>>, start: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(start)
        .as_ref()
        .map_err(|error| anyhow!("a shared part did not start: {error:#}"))
}

impl World {
    /// Returns the shared control plane, which has no node.
    pub(crate) fn cluster(&self) -> Result<&Cluster> {
        shared(&self.cluster, Cluster::start)
    }

    pub(crate) fn kubeconfig(&self) -> Result<&Path> {
        Ok(self.cluster()?.plane.admin_kubeconfig())
    }

    pub(crate) fn site(&self) -> Result<&PrivateCluster> {
        shared(&self.site, || PrivateCluster::start(binary()))
    }

    /// Returns a control plane that has the experimental channel of Gateway API's CRDs.
    pub(crate) fn gateways(&self) -> Result<&GatewayCluster> {
        shared(&self.gateways, || GatewayCluster::with_definitions("experimental"))
    }

    pub(crate) fn postgres(&self) -> Result<&Postgres> {
        shared(&self.postgres, Postgres::start)
    }

    /// Creates an empty database on the shared PostgreSQL server, and returns its URL.
    pub(crate) fn database(&self) -> Result<String> {
        self.postgres()?.database()
    }

    /// Starts a hub, and an agent that connects the shared control plane to it as the cluster `one`.
    pub(crate) fn linked(&self, hub_flags: &[&str], agent_flags: &[&str]) -> Result<(Hub, Agent)> {
        let hub = Hub::start(binary(), hub_flags)?;
        let agent = hub.connect("one", self.kubeconfig()?, agent_flags)?;
        Ok((hub, agent))
    }
}

/// Creates a namespace in which pods can be created, and returns its name. All such names have the same length.
pub(crate) fn namespace(env: &KubeEnv) -> Result<String> {
    static NEXT: AtomicU32 = AtomicU32::new(100);
    let name = format!("space{}", NEXT.fetch_add(1, Ordering::Relaxed));
    env.kubectl(&format!("create namespace {name}")).ok()?;
    env.kubectl(&format!(
        "wait -n {name} --for create serviceaccount/default configmap/kube-root-ca.crt"
    ))
    .ok()?;
    Ok(name)
}
