//! A control plane as child processes on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use towline_kube::{Client, Source};
use towline_runtime::files::DataDir;
use towline_runtime::{Backoff, Failure, FailureKind};

use crate::flags::{self, Ports};
use crate::pki::Pki;
use crate::{Account, AccountFiles, Process, Spec, free_port};

const API_SERVER: &str = "kube-apiserver";
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Dropping it ends its processes. Its folder stays.
pub struct LocalPlane {
    spec: Spec,
    pki: Pki,
    admin: PathBuf,
    ports: Ports,
    processes: Mutex<Vec<Process>>,
    _folder: DataDir,
}

impl LocalPlane {
    /// Returns once a pod could be created in the default namespace.
    pub async fn start(spec: Spec) -> Result<Self, Failure> {
        let folder = DataDir::open(&spec.dir)?;
        let ports = Ports { api: free_port()?, etcd: free_port()?, etcd_peer: free_port()? };
        let pki = Pki::create(&spec, format!("https://127.0.0.1:{}", ports.api))?;
        let admin = pki
            .account(&Account {
                name: "admin",
                user: "admin",
                group: Some("system:masters"),
                hosts: &[],
            })?
            .kubeconfig;
        let client = Client::new(Source::file(&admin)).await.map_err(Failure::failed)?;
        let plane = Self { spec, pki, admin, ports, processes: Mutex::default(), _folder: folder };

        plane.run("etcd", flags::etcd(&plane.spec, ports))?;
        plane.run(API_SERVER, flags::api_server(&plane.spec, ports))?;
        plane.wait_for(&client, "/readyz").await?;
        for (name, flags) in [
            ("kube-controller-manager", flags::controller_manager()),
            ("kube-scheduler", flags::scheduler()),
        ] {
            plane.account(&Account {
                name,
                user: &format!("system:{name}"),
                ..Account::default()
            })?;
            plane.run(name, flags)?;
        }
        plane.wait_for(&client, "/api/v1/namespaces/default/serviceaccounts/default").await?;
        plane.wait_for(&client, "/api/v1/namespaces/default/configmaps/kube-root-ca.crt").await?;
        Ok(plane)
    }

    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin
    }

    pub fn ca_file(&self) -> PathBuf {
        self.spec.dir.join("ca.crt")
    }

    pub fn account(&self, account: &Account<'_>) -> Result<AccountFiles, Failure> {
        self.pki.account(account)
    }

    /// Kills the API server, and returns once another is ready.
    pub async fn restart_api_server(&self) -> Result<(), Failure> {
        self.processes.lock().retain(|process| process.name() != API_SERVER);
        self.run(API_SERVER, flags::api_server(&self.spec, self.ports))?;
        let client = Client::new(Source::file(&self.admin)).await.map_err(Failure::failed)?;
        self.wait_for(&client, "/readyz").await
    }

    /// Fails if one of its programs has exited.
    pub fn check(&self) -> Result<(), Failure> {
        self.processes.lock().iter_mut().try_for_each(Process::check)
    }

    fn run(&self, name: &str, flags: Vec<String>) -> Result<(), Failure> {
        let program =
            self.spec.programs.as_ref().map_or_else(|| name.into(), |folder| folder.join(name));
        let log = self.spec.dir.join(format!("{name}.log"));
        self.processes.lock().push(Process::start(
            Command::new(program).args(flags).current_dir(&self.spec.dir),
            &log,
        )?);
        Ok(())
    }

    async fn wait_for(&self, client: &Client, path: &str) -> Result<(), Failure> {
        let (start, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(20), Duration::from_millis(100)));
        while let Err(error) = client.get(path).await {
            self.check()?;
            if start.elapsed() > START_TIMEOUT {
                let logs = self.spec.dir.display();
                let message = format!(
                    "the control plane did not serve {path} within {START_TIMEOUT:?}: {error}; its logs are in {logs}"
                );
                return Err(Failure::new(FailureKind::TimedOut, message));
            }
            backoff.wait().await;
        }
        Ok(())
    }
}
