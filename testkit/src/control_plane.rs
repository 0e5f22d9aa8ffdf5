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

use crate::run::HANG_TIMEOUT;
use crate::{Process, command};

pub(crate) const SERVICE_NETWORK: &str = "10.96.0.0/16";
const LIFETIME: Period = Period::from_secs(365 * 86_400);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct AccountFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub kubeconfig: PathBuf,
}

/// The processes of a control plane. Dropping this value ends them.
pub struct ControlPlane {
    dir: PathBuf,
    config: ControlPlaneConfig,
    keys: Keys,
    admin: PathBuf,
    /// Extra flags for etcd and for the API server, in that order. A later flag replaces an earlier one.
    extra_flags: [Vec<&'static str>; 2],
    extra_variables: Vec<(&'static str, &'static str)>,
    processes: Mutex<Vec<(Component, Process)>>,
}

impl ControlPlane {
    /// Writes the control plane's keys and settings to `dir`, and starts nothing.
    pub fn new(dir: &Path, domain: &str, advertise: Option<Ipv4Addr>) -> Result<Self> {
        let config = ControlPlaneConfig {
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
            etcd_hosts: vec!["127.0.0.1".to_owned()],
            has_old_etcd: true,
            settings: Default::default(),
            audit_log: "-".to_owned(),
            hosts: Vec::new(),
            data: "etcd".to_owned(),
            scratch: ".".to_owned(),
            etcd_prefix_index: 0,
            quota: None,
            agent: None,
        };
        let keys = Keys::generate()?;
        let certificates = config.certificates(&keys, LIFETIME)?;
        for (name, text) in Component::ALL
            .into_iter()
            .flat_map(|component| config.files(component, &keys, &certificates))
        {
            std::fs::write(dir.join(name), text)?;
        }
        let admin = dir.join("admin.kubeconfig");
        let plane = Self {
            dir: dir.to_owned(),
            config,
            keys,
            admin,
            extra_flags: Default::default(),
            extra_variables: Vec::new(),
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
        self.extra_flags[1].push("--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112");
        self
    }

    /// Starts the control plane, and returns once a pod could be created. With the watch cache the API server
    /// sends bookmarks, and without it the API server serves streaming lists.
    pub(crate) async fn start(mut self, watch_cache: bool) -> Result<Self> {
        let direct = [
            "--kubelet-certificate-authority=ca.crt",
            "--kubelet-preferred-address-types=InternalIP",
            "--enable-aggregator-routing",
        ];
        let uncached = ["--watch-cache=false", "--feature-gates=WatchList=true"]
            .into_iter()
            .filter(|_| !watch_cache);
        self.extra_flags[0].push("--unsafe-no-fsync");
        // A direct watch with no version waits for a notice, and many tests start one.
        self.extra_variables.push(("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "600ms"));
        self.extra_flags[1].extend(direct.into_iter().chain(uncached));
        self.serve().await?;
        self.run(Component::Controllers)?;
        self.wait_for("/api/v1/namespaces/default/serviceaccounts/default").await?;
        self.wait_for("/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await?;
        Ok(self)
    }

    /// Starts etcd and the API server, and returns once the API server is ready.
    pub async fn serve(&self) -> Result<()> {
        self.run(Component::Etcd)?;
        self.restart_api_server().await
    }

    /// Kills all the processes, and keeps etcd's data.
    pub fn kill(&self) {
        self.processes().clear();
    }

    fn processes(&self) -> std::sync::MutexGuard<'_, Vec<(Component, Process)>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the path of a kubeconfig whose user is in `system:masters`.
    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin
    }

    /// Returns the path of the cluster's CA certificate.
    pub fn ca_file(&self) -> PathBuf {
        self.dir.join("ca.crt")
    }

    /// Issues a certificate for `account`, and writes it with its key and a kubeconfig.
    pub fn account(&self, account: &CertificateSubject<'_>) -> Result<AccountFiles> {
        let pair = self.keys.cluster.issue(account, LIFETIME)?;
        let [certificate, key, kubeconfig] = ["crt", "key", "kubeconfig"]
            .map(|suffix| self.dir.join(format!("{}.{suffix}", account.name)));
        files::write_private(
            &kubeconfig,
            self.keys.kubeconfig(&format!("https://127.0.0.1:{}", self.config.ports.api), &pair),
        )?;
        files::write_private(&key, &pair.key)?;
        files::write_public(&certificate, &pair.certificate)?;
        Ok(AccountFiles { certificate, key, kubeconfig })
    }

    /// Kills the API server, and returns once another is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.processes().retain(|(component, _)| *component != Component::Api);
        self.run(Component::Api)?;
        self.wait_for("/readyz").await
    }

    /// Fails if one of its programs has exited.
    pub fn check(&self) -> Result<()> {
        Ok(self.processes().iter_mut().try_for_each(|(_, process)| process.check())?)
    }

    fn run(&self, component: Component) -> Result<()> {
        for program in self.config.programs(component) {
            let mut command = command(program.name);
            command
                .args(program.flags)
                .args(self.extra_flags.get(component as usize).into_iter().flatten());
            command.envs(program.variables.iter().copied()).current_dir(&self.dir);
            command.envs(self.extra_variables.iter().copied());
            self.processes().push((
                component,
                Process::start(&mut command, &self.dir.join(format!("{}.log", program.name)))?,
            ));
        }
        Ok(())
    }

    async fn wait_for(&self, path: &str) -> Result<()> {
        let start = Instant::now();
        let client = Client::new(ConfigSource::file(&self.admin))
            .await
            .context("cannot read its kubeconfig")?;
        while let Err(error) = client.get(path).await {
            self.check()?;
            ensure!(
                start.elapsed() < HANG_TIMEOUT,
                "the control plane did not serve {path}: {error}; its logs are in {}",
                self.dir.display()
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
