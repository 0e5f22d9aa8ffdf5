//! A throwaway control plane, and a way to point client programs at any cluster.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;
use towline_plane::{LocalPlane, Spec};

use crate::{Netns, Run, command, programs};

pub struct Cluster {
    pub plane: LocalPlane,
    /// As its own administrator, with no towline on the way.
    pub direct: Via,
    _dir: TempDir,
}

impl Cluster {
    /// On loopback, with no node. It needs no root.
    pub fn start() -> Result<Self> {
        Self::start_at(None)
    }

    pub(crate) fn start_at(advertise: Option<Ipv4Addr>) -> Result<Self> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(Self::starting(advertise))
    }

    /// Dropping the future ends whatever it has started.
    pub async fn starting(advertise: Option<Ipv4Addr>) -> Result<Self> {
        let dir = scratch("plane")?;
        let spec = Spec {
            dir: dir.path().into(),
            programs: Some(programs::folder()),
            domain: "cluster.local".into(),
            advertise,
            throwaway: true,
        };
        let plane = LocalPlane::start(spec).await?;
        Ok(Self {
            direct: Via::new(&std::fs::read_to_string(plane.admin_kubeconfig())?)?,
            plane,
            _dir: dir,
        })
    }
}

pub(crate) fn scratch(name: &str) -> Result<TempDir> {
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
