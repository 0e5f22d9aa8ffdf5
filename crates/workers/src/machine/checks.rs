//! Finds everything that keeps this machine from being a node, before anything is installed.

use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use towline_api::objects::DefaultAddons;
use towline_api::v1::WorkerBootstrap;

use super::layout::{self, CNI_CONFIGS, DATA, KUBELET_ROOT, PROGRAM_ROOT, UNITS};
use super::record::is_vacant;
use super::system::{entries, find_program, run};

pub(super) const KERNEL_MODULES: [&str; 3] = ["overlay", "br_netfilter", "vxlan"];
/// Each program that a node needs from the machine, with the package that usually has it.
const PROGRAMS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("iptables", "iptables"), ("mount", "mount"), ("umount", "mount")];
const KUBELET_PORT: u16 = 10250;
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// One reason for which the machine cannot be a node.
#[derive(Debug, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("systemd does not run it")]
    NoSystemd,
    #[error("it lacks the program {0}; install the package {1}")]
    MissingProgram(&'static str, &'static str),
    #[error("its kernel lacks the module {0}; install the kernel's extra modules")]
    MissingModule(&'static str),
    #[error("its kernel has no memory cgroup; boot it with cgroup_enable=memory")]
    NoMemoryCgroup,
    #[error("it has no default route to take the node's address from; pass --node-ip")]
    NoDefaultRoute,
    #[error("it does not have the address {0}, which --node-ip names")]
    ForeignAddress(Ipv4Addr),
    #[error("port {KUBELET_PORT} is in use; stop the machine's other kubelet")]
    PortInUse,
    #[error("{0} holds files that no towline node has recorded as its own; move them away")]
    ForeignFiles(String),
    #[error("it cannot reach the plane's API server at {0}: {1}")]
    Unreachable(String, std::io::Error),
    #[error("by its clock the join ticket expired at {0:.0}; run towline plane join again")]
    Expired(Timestamp),
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn kernel_obstacles() -> Vec<Obstacle> {
    for module in KERNEL_MODULES {
        // A module may be built in, so only the checks below count.
        let _ = run("modprobe", &[module]);
    }
    let has_overlay = read("/proc/filesystems").split_whitespace().any(|name| name == "overlay");
    let has_memory = Path::new("/sys/fs/cgroup/memory").exists()
        || read("/sys/fs/cgroup/cgroup.controllers")
            .split_whitespace()
            .any(|name| name == "memory");
    let checks = [
        (has_overlay, Obstacle::MissingModule("overlay")),
        (Path::new("/proc/sys/net/bridge").exists(), Obstacle::MissingModule("br_netfilter")),
        (has_memory, Obstacle::NoMemoryCgroup),
    ];
    checks.into_iter().filter(|(is_met, _)| !is_met).map(|(_, obstacle)| obstacle).collect()
}

fn dial(authority: &str) -> std::io::Result<()> {
    let mut outcome = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for address in authority.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, DIAL_TIMEOUT).map(drop));
    }
    outcome
}

fn address_obstacle(node_ip: Option<Ipv4Addr>) -> Option<Obstacle> {
    let is_default = |route: &str| route.split_whitespace().nth(1) == Some("00000000");
    match node_ip {
        Some(address) => {
            TcpListener::bind((address, 0)).is_err().then_some(Obstacle::ForeignAddress(address))
        }
        None => {
            (!read("/proc/net/route").lines().any(is_default)).then_some(Obstacle::NoDefaultRoute)
        }
    }
}

/// Lists the obstacles that apply to any installation.
pub(super) fn obstacles(bootstrap: &WorkerBootstrap, node_ip: Option<Ipv4Addr>) -> Vec<Obstacle> {
    let mut found = Vec::new();
    if !Path::new("/run/systemd/system").is_dir() {
        found.push(Obstacle::NoSystemd);
    }
    let missing = PROGRAMS.into_iter().filter(|(name, _)| find_program(name).is_none());
    found.extend(missing.map(|(name, package)| Obstacle::MissingProgram(name, package)));
    found.extend(kernel_obstacles());
    found.extend(address_obstacle(node_ip));
    let server = bootstrap.server.trim_start_matches("https://");
    found.extend(dial(server).err().map(|error| Obstacle::Unreachable(server.to_owned(), error)));
    if bootstrap.expires <= Timestamp::now() {
        found.push(Obstacle::Expired(bootstrap.expires));
    }
    found
}

/// Lists the signs that the machine already runs a node that towline has not installed.
pub(super) fn foreign_node() -> Vec<Obstacle> {
    let paths =
        [KUBELET_ROOT, DATA, PROGRAM_ROOT, DefaultAddons::CNI_CONFIG, DefaultAddons::VOLUMES]
            .map(Into::into);
    let taken =
        paths.into_iter().chain(UNITS.map(layout::unit_file)).filter(|path| !is_vacant(path));
    let mut found: Vec<_> =
        taken.map(|path| Obstacle::ForeignFiles(path.display().to_string())).collect();
    if TcpListener::bind((Ipv4Addr::LOCALHOST, KUBELET_PORT)).is_err() {
        found.push(Obstacle::PortInUse);
    }
    found
}

/// Returns a CNI configuration that containerd would choose instead of the network addon's.
pub(super) fn earlier_cni_config() -> Option<String> {
    let is_config = |path: &Path| {
        path.extension().is_some_and(|end| end == "conf" || end == "conflist" || end == "json")
    };
    let first = entries(CNI_CONFIGS).into_iter().find(|path| is_config(path))?;
    (*first < *Path::new(DefaultAddons::CNI_CONFIG)).then(|| first.display().to_string())
}
