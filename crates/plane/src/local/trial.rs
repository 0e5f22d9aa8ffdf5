//! Tries a local plane's new settings on a throwaway etcd and API server.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use towline_kube::{Client, ConfigSource};

use super::supervisor::SupervisedProcess;
use super::{LocalProvider, check_crashes, write_files};
use crate::config::{AgentSettings, ControlPlaneConfig, Ports};
use crate::error::StepError;
use crate::state::Plane;

/// An API server that has a feature on, and that feature's API off, starts and never becomes ready.
const READY_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

async fn wait_until_ready(folder: &Path, servers: &[SupervisedProcess]) -> Result<(), StepError> {
    let client = Client::new(ConfigSource::file(folder.join(AgentSettings::KUBECONFIG))).await?;
    let deadline = Instant::now() + READY_TIMEOUT;
    while client.get("/readyz").await.is_err() {
        check_crashes(servers)?;
        if Instant::now() >= deadline {
            return Err(StepError::permanent(format!(
                "the API server was not ready within {READY_TIMEOUT:?}; its log is in {}",
                folder.display()
            )));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

impl LocalProvider {
    /// Runs the trial. After a failure its logs stay in the plane's directory, until the next trial.
    pub(super) async fn run_trial(
        &self,
        plane: &Plane,
        config: &ControlPlaneConfig,
    ) -> Result<(), StepError> {
        let ports = Ports {
            api: self.unclaimed_port()?,
            etcd: self.unclaimed_port()?,
            etcd_peer: self.unclaimed_port()?,
        };
        let trial = ControlPlaneConfig { bind: Ipv4Addr::LOCALHOST, ..config.for_trial(ports) };
        let folder = self.folder(plane).join("trial");
        let _ = fs::remove_dir_all(&folder);
        write_files(&folder, &trial.trial_files()?)?;
        let specs =
            async |programs| self.process_specs(plane, &trial, programs, &folder, &folder).await;
        for check in specs(trial.controller_checks().into()).await? {
            check.run_once().await?;
        }
        let servers = specs(trial.trial_servers().into()).await?;
        let servers = Vec::from_iter(servers.into_iter().map(SupervisedProcess::start));
        let outcome = wait_until_ready(&folder, &servers).await;
        // The API server comes last in the list, and stops promptly only while it has its etcd.
        for server in servers.iter().rev() {
            server.stop().await;
        }
        let _ = fs::remove_dir_all(if outcome.is_ok() { folder } else { folder.join(&trial.data) });
        outcome
    }
}
