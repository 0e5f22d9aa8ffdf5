//! A throwaway control plane as child processes, with no hub and no agent. It has a real plane's flags.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use towline_api::Period;
use towline_api::objects::Networks;
use towline_kube::{Client, ConfigSource};
use towline_plane::{CertificateSubject, Component, ControlPlaneConfig, Keys, Ports, free_port};
use towline_runtime::files;

use crate::run::PATIENCE;
use crate::{Process, command};

pub(crate) const SERVICE_NETWORK: &str = "10.96.0.0/16";
const LIFETIME: Period = Period::from_secs(365 * 86_400);
const LOOK_INTERVAL: Duration = Duration::from_millis(25);

pub struct AccountFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub kubeconfig: PathBuf,
}

/// Dropping it ends its processes.
pub struct BarePlane {
    dir: PathBuf,
    blueprint: ControlPlaneConfig,
    keys: Keys,
    admin: PathBuf,
    /// For etcd and for the API server. A later flag replaces an earlier one.
    more_flags: [Vec<&'static str>; 2],
    processes: Mutex<Vec<(Component, Process)>>,
}

impl BarePlane {
    /// Writes its files, and starts nothing.
    pub fn new(dir: &Path, domain: &str, advertise: Option<Ipv4Addr>) -> Result<Self> {
        let blueprint = ControlPlaneConfig {
            version: "1.34".parse()?,
            domain: domain.parse()?,
            networks: Networks {
                pods: "10.244.0.0/16".parse()?,
                services: SERVICE_NETWORK.parse()?,
            },
            ports: Ports { api: free_port()?, etcd: free_port()?, etcd_peer: free_port()? },
            bind: advertise.map_or(Ipv4Addr::LOCALHOST, |_| Ipv4Addr::UNSPECIFIED),
            advertise,
            api_host: "127.0.0.1".to_owned(),
            etcd_host: "127.0.0.1".to_owned(),
            hosts: Vec::new(),
            data: "etcd".to_owned(),
            scratch: ".".to_owned(),
            etcd_prefix_index: 0,
            quota: None,
            agent: None,
        };
        let keys = Keys::generate()?;
        let certificates = blueprint.certificates(&keys, LIFETIME)?;
        for (name, text) in
            Component::ALL.into_iter().flat_map(|part| blueprint.files(part, &keys, &certificates))
        {
            std::fs::write(dir.join(name), text)?;
        }
        let admin = dir.join("admin.kubeconfig");
        let plane = Self {
            dir: dir.to_owned(),
            blueprint,
            keys,
            admin,
            more_flags: Default::default(),
            processes: Mutex::default(),
        };
        plane.account(&CertificateSubject {
            name: "admin",
            user: "admin",
            group: Some("system:masters"),
            hosts: &[],
        })?;
        Ok(plane)
    }

    pub(crate) fn with_ipv6_services(mut self) -> Self {
        self.more_flags[1].push("--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112");
        self
    }

    /// Returns once a pod could be created. With the API server's watch cache there are bookmarks, and without it streaming lists.
    pub(crate) async fn start(mut self, watch_cache: bool) -> Result<Self> {
        let direct = [
            "--kubelet-certificate-authority=ca.crt",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-aggregator-routing",
        ];
        let uncached = ["--watch-cache=false", "--feature-gates=WatchList=true"]
            .into_iter()
            .filter(|_| !watch_cache);
        self.more_flags[0].push("--unsafe-no-fsync");
        self.more_flags[1].extend(direct.into_iter().chain(uncached));
        self.serve().await?;
        self.run(Component::Controllers)?;
        self.wait_for("/api/v1/namespaces/default/serviceaccounts/default").await?;
        self.wait_for("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await?;
        Ok(self)
    }

    /// Starts etcd and the API server, and returns once that is ready.
    pub async fn serve(&self) -> Result<()> {
        self.run(Component::Etcd)?;
        self.restart_api_server().await
    }

    /// Its data stays.
    pub fn kill(&self) {
        self.processes().clear();
    }

    fn processes(&self) -> std::sync::MutexGuard<'_, Vec<(Component, Process)>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin
    }

    pub fn ca_file(&self) -> PathBuf {
        self.dir.join("ca.crt")
    }

    pub fn account(&self, account: &CertificateSubject<'_>) -> Result<AccountFiles> {
        let pair = self.keys.cluster.issue(account, LIFETIME)?;
        let [certificate, key, kubeconfig] = ["crt", "key", "kubeconfig"]
            .map(|suffix| self.dir.join(format!("{}.{suffix}", account.name)));
        files::write_private(
            &kubeconfig,
            self.keys.kubeconfig(&format!("https://127.0.0.1:{}", self.blueprint.ports.api), &pair),
        )?;
        files::write_private(&key, &pair.key)?;
        files::write_public(&certificate, &pair.certificate)?;
        Ok(AccountFiles { certificate, key, kubeconfig })
    }

    /// Kills the API server, and returns once another is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.processes().retain(|(part, _)| *part != Component::Api);
        self.run(Component::Api)?;
        self.wait_for("/readyz").await
    }

    /// Fails if one of its programs has exited.
    pub fn check(&self) -> Result<()> {
        Ok(self.processes().iter_mut().try_for_each(|(_, process)| process.check())?)
    }

    fn run(&self, part: Component) -> Result<()> {
        for program in self.blueprint.programs(part) {
            let mut command = command(program.name);
            command
                .args(program.flags)
                .args(self.more_flags.get(part as usize).into_iter().flatten());
            command.envs(program.variables.iter().copied()).current_dir(&self.dir);
            self.processes().push((
                part,
                Process::start(&mut command, &self.dir.join(format!("{}.log", program.name)))?,
            ));
        }
        Ok(())
    }

    async fn wait_for(&self, path: &str) -> Result<()> {
        let (start, client) = (
            Instant::now(),
            Client::new(ConfigSource::file(&self.admin))
                .await
                .context("cannot read its kubeconfig")?,
        );
        while let Err(error) = client.get(path).await {
            self.check()?;
            ensure!(
                start.elapsed() < PATIENCE,
                "the control plane did not serve {path}: {error}; its logs are in {}",
                self.dir.display()
            );
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }
}
