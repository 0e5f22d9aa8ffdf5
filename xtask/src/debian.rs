//! The Debian packages that tests and benchmarks run.

use anyhow::{Result, bail};
use towline_testkit::{Run, command, is_root};

use crate::cargo::{show, tool};

pub(crate) const NODE: &[&str] = &[
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "runc",
    "nginx",
];
pub(crate) const TESTS: &[&str] = &[
    "apache2-utils",
    "bird2",
    "chromium",
    "curl",
    "frr",
    "knot",
    "knot-dnsutils",
    "libnginx-mod-http-headers-more-filter",
    "libnginx-mod-http-modsecurity",
    "microsocks",
    "openssh-client",
    "openssh-server",
    "modsecurity-crs",
    "openssl",
    "pebble",
    "pgbouncer",
    "python3-venv",
    "skopeo",
    "sudo",
    "systemd",
    "tinyproxy-bin",
];
pub(crate) const SOURCES: &[&str] = &["docker-registry", "fcgiwrap", "git"];
pub(crate) const LINTS: &[&str] = &["python3-venv", "shellcheck"];
pub(crate) const BENCHMARKS: &[&str] = &["nginx", "openssh-client", "openssh-server", "wrk"];
pub(crate) const EDGE_BENCHMARK: &[&str] = &[
    "curl",
    "haproxy",
    "iproute2",
    "libnginx-mod-http-modsecurity",
    "modsecurity-crs",
    "nghttp2-client",
];

/// Installs npm if it is missing. Node.js from another source has its own npm, which conflicts with Debian's.
pub(crate) fn install_npm() -> Result<()> {
    if command("npm").arg("--version").ok().is_ok() { Ok(()) } else { install(&["nodejs", "npm"]) }
}

/// Installs the packages that are missing. On a system without apt, the programs must be there already.
pub(crate) fn install(packages: &[&str]) -> Result<()> {
    if command("apt-get").arg("--version").ok().is_err() {
        eprintln!("There is no apt-get here; make sure of the programs in: {}", packages.join(" "));
        return Ok(());
    }
    let is_installed = |name: &str| {
        command("dpkg-query")
            .args(["-Wf", "${db:Status-Status}", name])
            .ok()
            .is_ok_and(|state| state == "installed")
    };
    let missing =
        packages.iter().copied().filter(|name| !is_installed(name)).collect::<Vec<_>>().join(" ");
    if missing.is_empty() {
        return Ok(());
    }
    if !is_root() {
        bail!("this needs packages that only root can install: sudo apt-get install {missing}");
    }
    eprintln!("Installing {missing}");
    let apt = |arguments: &str| {
        show(
            tool("apt-get", "-qq -o Acquire::Retries=3")
                .args(arguments.split(' '))
                .env("DEBIAN_FRONTEND", "noninteractive"),
        )
    };
    apt("update")?;
    apt(&format!("install --yes --no-install-recommends {missing}"))
}
