//! A throwaway cluster with no node.

use std::net::Ipv4Addr;

use anyhow::Result;
use tempfile::TempDir;

use crate::{ControlPlane, Http, KubeEnv, Run, eventually};

pub(crate) const DOMAIN: &str = "cluster.local";

/// A throwaway cluster: a control plane with no node, and a kubeconfig for it.
pub struct Cluster {
    /// The control plane's processes.
    pub plane: ControlPlane,
    /// A client that acts as the cluster's own administrator, and does not go through towline.
    pub direct: KubeEnv,
    _dir: TempDir,
}

impl Cluster {
    /// Starts a cluster on loopback. It needs no root.
    pub fn start() -> Result<Self> {
        Self::in_domain(DOMAIN)
    }

    /// Starts a cluster with no watch cache, which is how etcd 3.4 can serve streaming lists.
    pub fn with_streaming_lists() -> Result<Self> {
        block_on(Self::launch(None, false, DOMAIN))
    }

    /// Starts a cluster whose DNS domain is `domain`.
    pub fn in_domain(domain: &str) -> Result<Self> {
        block_on(Self::launch(None, true, domain))
    }

    /// Starts a cluster that has IPv6 Services too. It listens on every address, so start it in a
    /// [`Netns`](crate::Netns) that has the address `advertise`.
    pub fn dual_stack(advertise: Ipv4Addr) -> Result<Self> {
        let dir = scratch("plane")?;
        let plane = ControlPlane::new(dir.path(), DOMAIN, Some(advertise))?.with_ipv6_services();
        block_on(Self::start_plane(plane, true, dir))
    }

    pub(crate) fn start_at(advertise: Ipv4Addr, domain: &str) -> Result<Self> {
        block_on(Self::launch(Some(advertise), true, domain))
    }

    /// Starts a cluster from async code. Dropping the future ends the processes that it has started.
    pub async fn starting() -> Result<Self> {
        Self::launch(None, true, DOMAIN).await
    }

    /// Kills the API server, and returns once another is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        block_on(self.plane.restart_api_server())
    }

    /// Returns the API server's port.
    pub fn port(&self) -> Result<u16> {
        let server =
            self.direct.kubectl("config view -o jsonpath={.clusters[0].cluster.server}").ok()?;
        Ok(server.rsplit(':').next().unwrap_or_default().parse()?)
    }

    /// Returns the token of a service account that has an administrator's rights.
    pub fn admin_token(&self) -> Result<String> {
        let direct = &self.direct;
        let binding = "create clusterrolebinding direct --clusterrole cluster-admin --serviceaccount kube-system:default";
        direct.kubectl(binding).run()?;
        eventually("the binding holds", || {
            direct
                .kubectl("auth can-i list nodes -A --as system:serviceaccount:kube-system:default")
                .ok()
        })?;
        let token = eventually("there is an account", || {
            direct.kubectl("create token -n kube-system default").ok()
        })?;
        Ok(token.trim().to_owned())
    }

    /// Returns an HTTP client that has an administrator's rights, and does not go through towline.
    pub fn http(&self) -> Result<Http> {
        Ok(Http::new(self.port()?, &self.plane.ca_file())?.bearer(&self.admin_token()?))
    }

    async fn launch(advertise: Option<Ipv4Addr>, watch_cache: bool, domain: &str) -> Result<Self> {
        let dir = scratch("plane")?;
        Self::start_plane(ControlPlane::new(dir.path(), domain, advertise)?, watch_cache, dir).await
    }

    async fn start_plane(plane: ControlPlane, watch_cache: bool, dir: TempDir) -> Result<Self> {
        let plane = plane.start(watch_cache).await?;
        Ok(Self {
            direct: KubeEnv::new(&std::fs::read_to_string(plane.admin_kubeconfig())?)?,
            plane,
            _dir: dir,
        })
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Creates a temporary folder whose name starts with `towline-NAME-`.
pub fn scratch(name: &str) -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix(&format!("towline-{name}-")).tempdir()?)
}
