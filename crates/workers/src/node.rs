//! Runs one node on this machine: containerd, a kubelet and a worker, in their own namespaces and cgroups.
//! This needs root.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use towline_api::objects::{DefaultAddons, Network};
use towline_api::v1::WorkerBootstrap;
use towline_api::{NodeName, printable};
use towline_runtime::{Backoff, Failure, files};

use crate::folder::{IDENTITY_FILE, OWN_CERTIFICATE, kubelet_flags, write_node_dir};
use crate::options::Options;

/// The script that runs a node. Its working directory must hold `containerd.toml`, `cni/`, `programs.sh` and
/// any `images/`.
pub const NODE_SCRIPT: &str = include_str!("node.sh");
pub(crate) const MAX_NODES: u32 = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) fn cni_folder() -> Option<&'static str> {
    ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"]
        .into_iter()
        .find(|folder| Path::new(folder).join("bridge").exists())
}

/// Returns the text of a node's `containerd.toml`. It lowers no OOM score, because root in a container may
/// not do that.
pub fn containerd_settings(pause_image: Option<&str>) -> String {
    let pause = pause_image.map(|image| format!("sandbox_image = {image:?}")).unwrap_or_default();
    format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        {pause}
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = {:?}, conf_dir = "/run/node/cni" }}"#,
        cni_folder().unwrap_or_default()
    )
}

/// Returns the settings for a kubelet that shares its machine. With these, the kubelet leaves the machine's
/// disk, swap and kernel settings alone.
pub fn nested_kubelet_settings() -> Value {
    json!({
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs", "failCgroupV1": false, "failSwapOn": false,
        "oomScoreAdj": 0, "protectKernelDefaults": true, "resolvConf": "", "volumePluginDir": "/var/lib/flex",
        "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "50Mi"},
    })
}

/// A node's position in two networks: its plane's /24 on this machine, and the plane's pod network.
#[derive(Clone, Copy)]
pub(crate) struct NodeAddressing {
    pub(crate) subnet: Ipv4Addr,
    pub(crate) pods: Network,
    /// The node's number, counted from 1.
    pub(crate) number: u32,
}

impl NodeAddressing {
    pub(crate) fn bridge(subnet: Ipv4Addr) -> String {
        format!("tl{:06x}", subnet.to_bits() >> 8)
    }

    pub(crate) fn max_nodes(pods: Network) -> u32 {
        MAX_NODES.min(1 << (24 - pods.0.prefix_len().min(24)))
    }

    fn address(self, number: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.to_bits() + 1 + number)
    }

    /// Allocates from the top of the pod network, because Kubernetes allocates to other nodes from the
    /// bottom.
    fn pod_subnet(self, number: u32) -> String {
        format!("{}/24", Ipv4Addr::from_bits(self.pods.0.broadcast().to_bits() + 1 - (number << 8)))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum NodeState {
    Starting,
    /// The node's kubelet has its own certificate, and its worker has an identity.
    Joined,
    Ended(String),
}

pub(crate) struct Node {
    pub(crate) name: NodeName,
    stop: CancellationToken,
    /// The sender is dropped when all of the node's processes have ended.
    state: watch::Receiver<NodeState>,
}

/// Returns a `resolv.conf` with the machine's first name server that is not on loopback, which a node cannot
/// reach. If there is none, it names the gateway.
fn resolvers(gateway: Ipv4Addr) -> String {
    let texts = ["/run/systemd/resolve/resolv.conf", "/etc/resolv.conf"]
        .map(|file| std::fs::read_to_string(file).unwrap_or_default());
    let listed = texts
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.strip_prefix("nameserver")?.trim().parse::<Ipv4Addr>().ok());
    format!(
        "nameserver {}\n",
        listed.into_iter().find(|address| !address.is_loopback()).unwrap_or(gateway)
    )
}

impl Node {
    pub(crate) fn has_joined(folder: &Path) -> bool {
        folder.join(OWN_CERTIFICATE).is_symlink() && folder.join(IDENTITY_FILE).exists()
    }

    pub(crate) fn join(folder: &Path, bootstrap: &WorkerBootstrap) -> Result<(), Failure> {
        let mut settings = nested_kubelet_settings();
        settings["resolvConf"] = "/run/node/resolv.conf".into();
        write_node_dir(folder, bootstrap, &settings)
    }

    /// Starts a node, and restarts it whenever it exits. `changed` is notified of each new state.
    pub(crate) fn start(
        options: &Options,
        name: NodeName,
        folder: PathBuf,
        addressing: NodeAddressing,
        changed: Arc<Notify>,
    ) -> Result<Self, Failure> {
        let node_ip = addressing.address(addressing.number);
        let gateway = addressing.address(0);
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": addressing.pod_subnet(addressing.number)}});
        std::fs::create_dir_all(folder.join("cni")).map_err(Failure::failed)?;
        for (file, text) in [
            ("node.sh", NODE_SCRIPT.to_owned()),
            ("worker.sh", include_str!("worker.sh").to_owned()),
            ("programs.sh", include_str!("programs.sh").to_owned()),
            (
                "containerd.toml",
                containerd_settings(options.pause_image.as_ref().map(|image| image.as_str())),
            ),
            (
                "cni/pods.conflist",
                json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}).to_string(),
            ),
            ("resolv.conf", resolvers(gateway)),
        ] {
            files::write_public(&folder.join(file), &text)?;
        }
        // A hibernation deletes the node's directory, so the volumes are kept beside it.
        let volumes = folder.with_file_name("volumes").join(name.as_str());
        std::fs::create_dir_all(&volumes).map_err(Failure::failed)?;
        let _ = std::fs::remove_file(folder.join("volumes"));
        std::os::unix::fs::symlink(
            Path::new("../volumes").join(name.as_str()),
            folder.join("volumes"),
        )
        .map_err(Failure::failed)?;
        let _ = std::fs::remove_file(folder.join("images"));
        options
            .images
            .iter()
            .try_for_each(|images| std::os::unix::fs::symlink(images, folder.join("images")))
            .map_err(Failure::failed)?;
        let others = (1..=NodeAddressing::max_nodes(addressing.pods))
            .filter(|number| *number != addressing.number);
        let peers: Vec<_> = others
            .map(|number| {
                format!("{}={}", addressing.pod_subnet(number), addressing.address(number))
            })
            .collect();
        let mut command = Command::new("unshare");
        // The environment is cleared, because this process's variables include the hub token.
        command
            .args(["--net", "bash", "worker.sh"])
            .current_dir(&folder)
            .process_group(0)
            .env_clear();
        command.envs(
            ["PATH", "HTTPS_PROXY", "NO_PROXY"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command.env("TOWLINE", &options.binary).envs([
            ("BRIDGE", NodeAddressing::bridge(addressing.subnet)),
            (
                "VETH",
                format!("{}-{}", NodeAddressing::bridge(addressing.subnet), addressing.number),
            ),
            ("GATEWAY", gateway.to_string()),
            ("NODE_IP", node_ip.to_string()),
            ("PODS", addressing.pods.to_string()),
            ("PEERS", peers.join(" ")),
            (
                "KUBELET_FLAGS",
                format!(
                    "{} --node-ip {node_ip} --node-labels {}=true",
                    kubelet_flags(&name),
                    DefaultAddons::OWN_NETWORK_LABEL
                ),
            ),
        ]);
        let stop = CancellationToken::new();
        let (sender, state) = watch::channel(NodeState::Starting);
        let stopping = stop.clone();
        tokio::spawn(async move {
            let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30));
            let set_state = |state| (sender.send_replace(state), changed.notify_one());
            while stopping.run_until_cancelled(backoff.wait()).await.is_some() {
                let Err(cause) = run_once(&mut command, &folder, &stopping, || {
                    drop(set_state(NodeState::Joined))
                })
                .await
                else {
                    return;
                };
                let log = std::fs::read(folder.join("log")).unwrap_or_default();
                let last = printable(
                    String::from_utf8_lossy(&log).lines().next_back().unwrap_or_default(),
                    500,
                );
                let cause =
                    format!("it ended ({cause}); {} ends: {last}", folder.join("log").display());
                tracing::warn!("a node is started again, since {cause}");
                set_state(NodeState::Ended(cause));
            }
        });
        Ok(Self { name, stop, state })
    }

    pub(crate) fn state(&self) -> NodeState {
        self.state.borrow().clone()
    }

    /// Stops the node, and returns once none of its processes is left.
    pub(crate) async fn stop(&self) {
        self.stop.cancel();
        let _ = self.state.clone().wait_for(|_| false).await;
    }
}

/// Says how a node's script ended without being asked to.
#[derive(Debug, thiserror::Error)]
enum NodeExit {
    #[error("{0}")]
    Exited(ExitStatus),
    #[error(transparent)]
    Log(#[from] files::Error),
    #[error(transparent)]
    Process(#[from] std::io::Error),
}

/// Runs the node's script until it exits or `stop` is cancelled. The script exits when its standard input
/// closes, so it cannot outlive this process.
async fn run_once(
    command: &mut Command,
    folder: &Path,
    stop: &CancellationToken,
    on_joined: impl Fn(),
) -> Result<(), NodeExit> {
    let _ = std::fs::rename(folder.join("log"), folder.join("log.1"));
    let log = || files::touch_private(&folder.join("log"));
    let mut script = command.stdin(Stdio::piped()).stdout(log()?).stderr(log()?).spawn()?;
    let input = script.stdin.take();
    let watch = async {
        while !Node::has_joined(folder) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        on_joined();
        std::future::pending().await
    };
    tokio::select! {
        status = script.wait() => return Err(NodeExit::Exited(status?)),
        () = watch => {}
        () = stop.cancelled() => {}
    }
    drop(input);
    script.wait().await?;
    Ok(())
}
