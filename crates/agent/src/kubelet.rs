//! The worker's handle on its node's kubelet. It also brings the node back after its plane has woken.
//!
//! A hibernation deletes every Node, and a kubelet registers its Node only when it starts.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use towline_api::NodeName;
use towline_api::objects::{DefaultAddons, HIBERNATION_LEASE};
use towline_kube::{Api, Client, ConfigSource, PartialObject};

/// The file of the plane's CAs, in a node's directory.
pub const CA_FILE: &str = "ca.crt";
/// The kubeconfig that the kubelet writes as it starts.
pub const KUBECONFIG: &str = "kubelet.kubeconfig";
/// The kubeconfig with which the kubelet asks for a certificate of its own.
pub const BOOTSTRAP_KUBECONFIG: &str = "bootstrap.kubeconfig";
/// The file that the kubelet writes once it has a certificate of its own.
pub const OWN_CERTIFICATE: &str = "pki/kubelet-client-current.pem";

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The interval while the plane is away, which is short so that the node follows a wake closely.
const AWAY_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const RESTART_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a Node may be missing from a plane that has not been away. In that time a kubelet that has just
/// started registers, and a worker that was removed from its plane exits.
const GRACE: Duration = Duration::from_secs(30);
const NETWORK_POD_SELECTOR: &str = "k8s-app=towline-flannel";

/// The kubelet that shares the worker's directory.
pub(crate) struct Kubelet {
    pub(crate) node: NodeName,
    pub(crate) folder: PathBuf,
    /// The shell command that restarts the kubelet, if the worker was given one.
    pub(crate) restart_command: Option<String>,
}

/// Why the kubelet was not restarted.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RestartError {
    #[error("restart it yourself, or give the worker --restart-kubelet")]
    NoCommand,
    #[error("cannot run --restart-kubelet: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("--restart-kubelet has failed ({0})")]
    Failed(ExitStatus),
    #[error("--restart-kubelet has not finished within {RESTART_TIMEOUT:?}")]
    TimedOut,
}

/// What the API server says about this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Registration {
    /// The Node exists, or its pods still do.
    Registered,
    Missing,
    /// The API server does not answer, or the plane is hibernating.
    PlaneAway,
}

/// Decides when the kubelet must register again.
#[derive(Default)]
struct RegistrationTimer {
    was_away: bool,
    missing_since: Option<Instant>,
}

impl RegistrationTimer {
    fn is_due(&mut self, registration: Registration, now: Instant) -> bool {
        let was_away = self.was_away;
        let missing_since = self.missing_since.unwrap_or(now);
        let is_missing = registration == Registration::Missing;
        let is_due = is_missing && (was_away || now >= missing_since + GRACE);
        self.was_away = registration == Registration::PlaneAway;
        self.missing_since = (is_missing && !is_due).then_some(missing_since);
        is_due
    }
}

impl Kubelet {
    /// Returns a client with the kubelet's own credentials, as its files hold them now. It fails until the
    /// kubelet has its first certificate.
    pub(crate) async fn client(&self) -> Result<Client, towline_kube::Error> {
        Client::new(ConfigSource::file(self.folder.join(KUBECONFIG))).await
    }

    /// Restarts the kubelet. Its pods keep running.
    pub(crate) async fn restart(&self) -> Result<(), RestartError> {
        let script = self.restart_command.as_ref().ok_or(RestartError::NoCommand)?;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdin(Stdio::null()).kill_on_drop(true);
        let status = timeout(RESTART_TIMEOUT, shell.status()).await;
        let status = status.map_err(|_| RestartError::TimedOut)??;
        if status.success() { Ok(()) } else { Err(RestartError::Failed(status)) }
    }

    async fn registration(&self, client: &Client) -> Result<Registration, towline_kube::Error> {
        if Api::<Node>::all(client).exists(self.node.as_str()).await? {
            return Ok(Registration::Registered);
        }
        // Kubernetes deletes a missing Node's pods after about a minute. A pod that outlived the old Node
        // would keep an address from the old subnet, so the new Node has to wait until then.
        let network_pods = Api::<Pod>::namespaced(client, "kube-system")
            .with_labels(NETWORK_POD_SELECTOR)
            .with_field("spec.nodeName", self.node.as_str());
        if !network_pods.view::<PartialObject>().list().await?.is_empty() {
            return Ok(Registration::Registered);
        }
        // The Lease is made before the Nodes are deleted, so it is read second.
        match Api::<Lease>::namespaced(client, "kube-system").exists(HIBERNATION_LEASE).await {
            Ok(true) => Ok(Registration::PlaneAway),
            // Only a plane that has hibernated lets its nodes read the Lease.
            Err(error) if !error.is_status(StatusCode::FORBIDDEN) => Err(error),
            _ => Ok(Registration::Missing),
        }
    }

    /// Restarts the kubelet whenever the plane runs without this node.
    pub(crate) async fn keep_registered(&self) -> Infallible {
        let mut timer = RegistrationTimer::default();
        let mut known = None;
        loop {
            if known.is_none() {
                known = self.client().await.ok();
            }
            let Some(client) = &known else {
                sleep(CHECK_INTERVAL).await;
                continue;
            };
            let answer = timeout(CHECK_TIMEOUT, self.registration(client)).await;
            let registration = answer.ok().and_then(Result::ok).unwrap_or_else(|| {
                // The kubelet may have renewed its certificate.
                known = None;
                Registration::PlaneAway
            });
            if timer.is_due(registration, Instant::now()) {
                self.register_again().await;
            }
            let is_away = registration == Registration::PlaneAway;
            sleep(if is_away { AWAY_INTERVAL } else { CHECK_INTERVAL }).await;
        }
    }

    async fn register_again(&self) {
        forget_pod_subnet().await;
        let node = &self.node;
        match self.restart().await {
            Ok(()) => tracing::info!("restarted the kubelet, since the plane has no node {node}"),
            Err(error) => {
                tracing::warn!("the plane has no node {node} until its kubelet restarts; {error}")
            }
        }
    }
}

/// Removes what the network addon has set up on this node, if it ever ran here. A new Node may get another
/// subnet, and must not be ready before the addon has configured that subnet.
async fn forget_pod_subnet() {
    if !Path::new(DefaultAddons::NETWORK_STATE).exists()
        || std::fs::remove_file(DefaultAddons::CNI_CONFIG).is_err()
    {
        return;
    }
    for device in [DefaultAddons::BRIDGE, DefaultAddons::VXLAN_DEVICE] {
        // The bridge exists only once a pod has run.
        let _ = Command::new("ip").args(["link", "delete", device]).output().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_registers_at_once_after_a_wake_and_otherwise_late() {
        use Registration::*;
        let start = Instant::now();
        let mut timer = RegistrationTimer::default();
        for (second, registration, expected) in [
            (0, Missing, false),
            (5, Registered, false),
            (40, Missing, false),
            (41, PlaneAway, false),
            (900, PlaneAway, false),
            (901, Missing, true),
            (906, Missing, false),
            (935, Missing, false),
            (936, Missing, true),
            (941, PlaneAway, false),
            (942, Registered, false),
            (947, Missing, false),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(timer.is_due(registration, now), expected, "at {second}");
        }
    }
}
