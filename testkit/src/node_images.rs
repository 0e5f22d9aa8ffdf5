//! The images of a plane's own addons under their official names, built from the real programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::go_module::output_of;
use crate::pinned_images::{OFFICIAL, cached, with_programs};
use crate::{Image, Run, command, programs, scratch};

const FLANNEL: &str = "v0.28.11";
const LOCAL_PATH: &str = "v0.0.37";
/// Planes use neither backend. One needs a cloud's SDK, and the other a C compiler.
const UNUSED_BACKENDS: [&str; 2] = ["pkg/backend/tencentvpc", "pkg/backend/udp"];

/// Builds the program at the top of a Go module, without the packages `left_out`. A first build takes minutes.
fn built(module: &str, version: &str, left_out: &[&str]) -> Result<PathBuf> {
    let folder = programs::pinned_folder("go", [module, version].into_iter());
    let program = folder.join("program");
    let _lock = programs::lock()?;
    if program.exists() {
        return Ok(program);
    }
    eprintln!("Building {module} {version}");
    let dir = scratch("go")?;
    let go = |arguments: &[&str]| {
        output_of(Command::new("go").args(arguments).current_dir(&dir).env("CGO_ENABLED", "0"))
    };
    let found = go(&["mod", "download", "-json", &format!("{module}@{version}")])?;
    let found: serde_json::Value = serde_json::from_slice(&found)?;
    let source = found["Dir"].as_str().context("go did not say where the module is")?;
    command("cp")
        .args(["-R", "--no-preserve=mode", &format!("{source}/.")])
        .arg(dir.path())
        .ok()?;
    let main = fs::read_to_string(dir.path().join("main.go"))?;
    let kept =
        main.split_inclusive('\n').filter(|line| !left_out.iter().any(|name| line.contains(name)));
    fs::write(dir.path().join("main.go"), kept.collect::<String>())?;
    fs::create_dir_all(&folder)?;
    go(&["build", "-ldflags=-s -w", "-o", &folder.join("partial").to_string_lossy(), "."])?;
    fs::rename(folder.join("partial"), &program)?;
    Ok(program)
}

/// Returns an image with a shell, this system's iptables, and one more program.
fn with_iptables(path: &str, program: &Path) -> Result<Image> {
    let mut image = with_programs(Image::busybox(&[])?, &[])?;
    let iptables = Path::new("/usr/sbin/iptables").canonicalize()?;
    for name in ["iptables", "iptables-restore", "iptables-save"] {
        image.layer.program(&format!("bin/{name}"), &iptables)?;
    }
    let modules = Path::new("/usr/lib/x86_64-linux-gnu/xtables");
    for module in modules.read_dir()? {
        let module = module?.path();
        image.layer.program(&module.to_string_lossy(), &module)?;
    }
    image.layer.program(path, program)?;
    image
        .with_libraries_of(&iptables)?
        .with_libraries_of(&modules.join("libxt_statistic.so"))?
        .with_libraries_of(program)
}

impl Image {
    /// Returns the archives of Flannel, the local-path provisioner and its helper.
    pub fn default_addons() -> Result<Vec<PathBuf>> {
        let flannel = built("github.com/flannel-io/flannel", FLANNEL, &UNUSED_BACKENDS)?;
        let local_path = built("github.com/rancher/local-path-provisioner", LOCAL_PATH, &[])?;
        Ok(vec![
            cached(&format!("flannel-{FLANNEL}"), || {
                with_iptables("opt/bin/flanneld", &flannel)?
                    .archive(&[&format!("ghcr.io/flannel-io/flannel:{FLANNEL}")], false)
            })?,
            cached(&format!("local-path-{LOCAL_PATH}"), || {
                let mut image = Self::busybox(&[])?;
                image.layer.program("bin/local-path-provisioner", &local_path)?;
                image.archive(&[&format!("rancher/local-path-provisioner:{LOCAL_PATH}")], false)
            })?,
            cached("busybox-1.37.0", || {
                Self::busybox(&["/bin/sh"])?.archive(&["busybox:1.37.0"], false)
            })?,
        ])
    }

    /// Returns the archive of the previous minor version's kube-proxy.
    pub fn earlier_kube_proxy() -> Result<PathBuf> {
        let program = programs::earlier_node()?.join("kube-proxy");
        cached("kube-proxy-1.33.4", || {
            with_iptables("bin/kube-proxy", &program)?
                .archive(&[&format!("{OFFICIAL}/kube-proxy:v1.33.4")], false)
        })
    }
}
