//! Installs a node on this machine, and upgrades it.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::thread::{CapabilitySet, capabilities};
use towline_api::objects::{DefaultAddons, KubernetesVersion};
use towline_api::v1::WorkerBootstrap;
use towline_api::{Image, LabelKey, RemoteUrl, printable};
use towline_runtime::{Failure, FailureKind, files};

use super::layout::{
    self, CONTAINERD_UNIT, DATA, KUBELET_ROOT, KUBELET_UNIT, POD_LOGS, UNITS, WORKER_UNIT,
};
use super::programs::{Installer, select_kubelet};
use super::record::{Record, lock};
use super::settings::NodeSettings;
use super::system::{copy_program, entries, io_failure, remove, run, systemctl};
use super::{Progress, checks};
use crate::folder::{IDENTITY_FILE, OWN_CERTIFICATE, write_node_dir};

const JOIN_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The flags of `towline node install`.
pub struct InstallOptions {
    /// The server that has each download at `MIRROR/HOST/PATH`.
    pub mirror: Option<RemoteUrl>,
    /// A directory of image archives, which the node loads.
    pub images: Option<PathBuf>,
    /// The image of pod sandboxes. `None` leaves containerd at its default.
    pub pause_image: Option<Image>,
    /// The node's address. `None` means the address of the default route's interface.
    pub node_ip: Option<Ipv4Addr>,
    /// The key of a `NoSchedule` taint that the Node has whenever it has just registered.
    pub startup_taint: Option<LabelKey>,
}

/// Fails, with every reason, unless the machine can become this node. Returns the node's record.
fn check(bootstrap: &WorkerBootstrap, options: &InstallOptions) -> Result<Record, Failure> {
    let WorkerBootstrap { plane, plane_id, node, .. } = bootstrap;
    let earlier = Record::read()?;
    if let Some(other) =
        earlier.as_ref().filter(|other| other.plane_id != *plane_id || other.node != *node)
    {
        return Err(Failure::failed(format!(
            "this machine is already the node {} of a plane \"{}\"; first run: towline node uninstall",
            other.node, other.plane
        )));
    }
    if let Some(folder) = &options.images {
        folder.read_dir().map_err(io_failure("read --images", folder))?;
    }
    let mut obstacles = checks::obstacles(bootstrap, options.node_ip);
    if earlier.is_none() {
        obstacles.extend(checks::foreign_node());
    }
    if !obstacles.is_empty() {
        let excerpt = obstacles.iter().map(|obstacle| format!("- {obstacle}")).collect();
        let message = "this machine cannot be a node yet, so nothing was installed";
        return Err(Failure { excerpt, ..Failure::failed(message) });
    }
    Ok(earlier.unwrap_or_else(|| Record::new(plane.clone(), *plane_id, node.clone())))
}

fn install_own_binary() -> Result<(), Failure> {
    copy_program(Path::new("/proc/self/exe"), &layout::program("towline"))
}

fn write_settings(bootstrap: &WorkerBootstrap, options: &InstallOptions) -> Result<(), Failure> {
    let powers = capabilities(None).map_err(Failure::failed)?.effective;
    let settings = NodeSettings {
        node: &bootstrap.node,
        node_ip: options.node_ip,
        pause_image: options.pause_image.as_ref(),
        startup_taint: options.startup_taint.as_ref().map(LabelKey::as_str),
        is_confined: !powers.contains(CapabilitySet::SYS_RESOURCE),
    };
    files::write_public(&layout::data_file("containerd.toml"), &settings.containerd())?;
    for (unit, text) in settings.units() {
        files::write_public(&layout::unit_file(unit), &text)?;
    }
    systemctl("daemon-reload", &[])?;
    systemctl("stop", &[KUBELET_UNIT, WORKER_UNIT])?;
    remove(layout::data_file(IDENTITY_FILE))?;
    write_node_dir(Path::new(DATA), bootstrap, &settings.kubelet())
}

/// Adds the end of a unit's log to a failure.
fn with_log(unit: &str, failure: Failure) -> Failure {
    let log = run("journalctl", &["--unit", unit, "--lines=5", "--output=cat", "--no-pager"]);
    let excerpt = log.unwrap_or_default().lines().map(|line| printable(line, 300)).collect();
    Failure { excerpt, ..failure }
}

fn load_images(folder: &Path, progress: Progress<'_>) -> Result<(), Failure> {
    for archive in entries(folder).into_iter().filter(|path| path.is_file()) {
        progress(&format!("loading {}", archive.display()));
        let archive = std::path::absolute(&archive).map_err(io_failure("find", &archive))?;
        let place = ["--address", &layout::socket(), "--namespace", "k8s.io"];
        let import = ["images", "import", &archive.to_string_lossy()];
        run(layout::program("ctr"), &[&place[..], &import].concat())?;
    }
    Ok(())
}

/// Waits until the kubelet has its own certificate, and the worker its identity.
fn wait_until_joined() -> Result<(), Failure> {
    let deadline = Instant::now() + JOIN_TIMEOUT;
    for (file, unit, goal) in [
        (OWN_CERTIFICATE, KUBELET_UNIT, "the kubelet has no certificate from the plane"),
        (IDENTITY_FILE, WORKER_UNIT, "the worker has not reached the hub"),
    ] {
        while !layout::data_file(file).exists() {
            if Instant::now() > deadline {
                let message = format!("{goal}, and keeps trying; see: journalctl -u {unit}");
                return Err(with_log(unit, Failure::new(FailureKind::TimedOut, message)));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// Makes this machine a node, and returns once the node has joined. If the machine is that node already, it
/// joins again and keeps its pods and volumes.
pub fn install(
    bootstrap: &WorkerBootstrap,
    options: &InstallOptions,
    progress: Progress<'_>,
) -> Result<(), Failure> {
    let _lock = lock()?;
    let mut record = check(bootstrap, options)?;
    record.mirror = options.mirror.clone();
    record.write()?;
    std::fs::set_permissions(DATA, PermissionsExt::from_mode(0o700))
        .map_err(io_failure("protect", DATA))?;
    for path in [KUBELET_ROOT, DefaultAddons::VOLUMES].into_iter().chain(POD_LOGS) {
        record.claim(Path::new(path))?;
    }
    if let Some(config) = checks::earlier_cni_config() {
        progress(&format!("pods will use {config}, even if the plane has the network addon"));
    }
    let mut installer = Installer { record: &mut record, progress };
    installer.containerd()?;
    installer.runc()?;
    installer.cni_plugins()?;
    select_kubelet(&installer.kubelet(bootstrap.version)?)?;
    install_own_binary()?;
    write_settings(bootstrap, options)?;
    progress("starting containerd, the kubelet and the worker");
    systemctl("enable", &UNITS)?;
    systemctl("restart", &[CONTAINERD_UNIT])
        .map_err(|failure| with_log(CONTAINERD_UNIT, failure))?;
    if let Some(folder) = &options.images {
        load_images(folder, progress)?;
    }
    systemctl("start", &[WORKER_UNIT, KUBELET_UNIT])?;
    wait_until_joined()
}

/// Restarts the node with a kubelet of this version, and with this binary as its worker. Pods keep running.
/// With `is_download_only`, it only makes sure that the kubelet is at hand.
pub fn upgrade(
    version: KubernetesVersion,
    is_download_only: bool,
    progress: Progress<'_>,
) -> Result<(), Failure> {
    if version.patch.is_none() {
        return Err(Failure::input("--version needs all three numbers, as in 1.34.3"));
    }
    let _lock = lock()?;
    let mut record = Record::read()?
        .ok_or_else(|| Failure::failed("towline node install has not made this machine a node"))?;
    let kubelet = Installer { record: &mut record, progress }.kubelet(version)?;
    if is_download_only {
        return Ok(());
    }
    select_kubelet(&kubelet)?;
    install_own_binary()?;
    systemctl("restart", &[WORKER_UNIT, KUBELET_UNIT])
}
