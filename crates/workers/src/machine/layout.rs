//! Where an installed node keeps its files.

use std::path::{Path, PathBuf};

/// The node's programs. They are under `/opt`, from where SELinux lets systemd run programs.
pub(super) const PROGRAM_ROOT: &str = "/opt/towline-node";
/// The node's record, settings, keys and images.
pub(super) const DATA: &str = "/var/lib/towline-node";
/// containerd's socket, and the state of its containers.
pub(super) const STATE: &str = "/run/towline-node";
/// Storage drivers expect the kubelet's files at the kubelet's default path.
pub(super) const KUBELET_ROOT: &str = "/var/lib/kubelet";
/// Network plugins install themselves at these two conventional paths.
pub(super) const CNI_PLUGINS: &str = "/opt/cni/bin";
pub(super) const CNI_CONFIGS: &str = "/etc/cni/net.d";
pub(super) const POD_LOGS: [&str; 2] = ["/var/log/pods", "/var/log/containers"];

pub(super) const CONTAINERD_UNIT: &str = "towline-containerd.service";
pub(super) const KUBELET_UNIT: &str = "towline-kubelet.service";
pub(super) const WORKER_UNIT: &str = "towline-worker.service";
pub(super) const UNITS: [&str; 3] = [CONTAINERD_UNIT, KUBELET_UNIT, WORKER_UNIT];

pub(super) fn program_folder() -> PathBuf {
    Path::new(PROGRAM_ROOT).join("bin")
}

pub(super) fn program(name: &str) -> PathBuf {
    program_folder().join(name)
}

pub(super) fn data_file(name: &str) -> PathBuf {
    Path::new(DATA).join(name)
}

pub(super) fn unit_file(unit: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(unit)
}

pub(super) fn socket() -> String {
    format!("{STATE}/containerd.sock")
}
