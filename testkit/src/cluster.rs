//! A throwaway control plane, and a way to point client programs at any cluster.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{BarePlane, Http, Netns, Run, command, eventually};

pub(crate) const DOMAIN: &str = "cluster.local";

pub struct Cluster {
    pub plane: BarePlane,
    /// As its own administrator, with no towline on the way.
    pub direct: Via,
    _dir: TempDir,
}

impl Cluster {
    /// On loopback, with no node. It needs no root.
    pub fn start() -> Result<Self> {
        Self::in_domain(DOMAIN)
    }

    /// With no watch cache, which is how etcd 3.4 can serve streaming lists.
    pub fn with_streaming_lists() -> Result<Self> {
        block_on(Self::launch(None, false, DOMAIN))
    }

    pub fn in_domain(domain: &str) -> Result<Self> {
        block_on(Self::launch(None, true, domain))
    }

    /// With IPv6 Services too. It listens on every address, so start it in a [`Netns`] that has this one.
    pub fn dual_stack(advertise: Ipv4Addr) -> Result<Self> {
        let dir = scratch("plane")?;
        let plane = BarePlane::new(dir.path(), DOMAIN, Some(advertise))?.with_ipv6_services();
        block_on(Self::around(plane, true, dir))
    }

    pub(crate) fn start_at(advertise: Ipv4Addr, domain: &str) -> Result<Self> {
        block_on(Self::launch(Some(advertise), true, domain))
    }

    /// Dropping the future ends whatever it has started.
    pub async fn starting() -> Result<Self> {
        Self::launch(None, true, DOMAIN).await
    }

    /// Kills the API server, and returns once another is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        block_on(self.plane.restart_api_server())
    }

    /// The API server's.
    pub fn port(&self) -> Result<u16> {
        let server =
            self.direct.kubectl("config view -o jsonpath={.clusters[0].cluster.server}").ok()?;
        Ok(server.rsplit(':').next().unwrap_or_default().parse()?)
    }

    /// Of a service account with an administrator's rights.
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

    /// A client with an administrator's rights, and no towline on the way.
    pub fn http(&self) -> Result<Http> {
        Ok(Http::new(self.port()?, &self.plane.ca_file())?.bearer(&self.admin_token()?))
    }

    async fn launch(advertise: Option<Ipv4Addr>, watch_cache: bool, domain: &str) -> Result<Self> {
        let dir = scratch("plane")?;
        Self::around(BarePlane::new(dir.path(), domain, advertise)?, watch_cache, dir).await
    }

    async fn around(plane: BarePlane, watch_cache: bool, dir: TempDir) -> Result<Self> {
        let plane = plane.start(watch_cache).await?;
        Ok(Self {
            direct: Via::new(&std::fs::read_to_string(plane.admin_kubeconfig())?)?,
            plane,
            _dir: dir,
        })
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub fn scratch(name: &str) -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix(&format!("towline-{name}-")).tempdir()?)
}

/// A kubeconfig, with a home folder of its own for the clients' caches.
pub struct Via {
    home: TempDir,
    netns: Option<u32>,
}

impl Via {
    pub fn new(kubeconfig: &str) -> Result<Self> {
        let via = Self { home: scratch("client")?, netns: None };
        towline_runtime::files::write_private(&via.kubeconfig(), kubeconfig)?;
        Ok(via)
    }

    /// From now on its commands run in `netns`.
    pub fn move_into(&mut self, netns: &Netns) {
        self.netns = Some(netns.id());
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.home().join("kubeconfig")
    }

    /// The first token in the kubeconfig, as it is sent.
    pub fn token(&self) -> Result<String> {
        self.kubectl("config view --raw -o jsonpath={.users[0].user.token}").ok()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = match self.netns {
            Some(id) => {
                let mut nsenter = command("nsenter");
                nsenter.args(["--net", "--target", &id.to_string()]).arg(program);
                nsenter
            }
            None => command(program),
        };
        command
            .env("HOME", self.home())
            .env("KUBECONFIG", self.kubeconfig())
            .current_dir(self.home());
        command
    }

    /// `arguments` are split at spaces.
    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut kubectl = self.command("kubectl");
        kubectl.args(arguments.split_whitespace());
        kubectl
    }
}
