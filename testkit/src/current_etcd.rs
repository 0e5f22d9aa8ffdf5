//! The release of etcd that hosted planes run, and the images of a hosted plane under their official names.

use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::go_module::GoModule;
use crate::pinned_images::{OFFICIAL, cached, with_programs};
use crate::{Image, programs, scratch};

/// The Go module that builds etcd.
pub const MODULE: GoModule = GoModule {
    folder: concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/etcd"),
    sources: [
        include_str!("../../conformance/etcd/go.mod"),
        include_str!("../../conformance/etcd/main.go"),
    ],
};
const KUBERNETES: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Returns the path of etcd, which is built if it is missing.
pub fn program() -> Result<PathBuf> {
    MODULE.built("etcd", "build", ".")
}

/// Returns a folder for a hub's `--plane-programs`, with this etcd beside the pinned Kubernetes.
pub fn plane_programs() -> Result<TempDir> {
    let folder = scratch("programs")?;
    std::os::unix::fs::symlink(program()?, folder.path().join("etcd"))?;
    for name in KUBERNETES {
        std::os::unix::fs::symlink(programs::folder().join(name), folder.path().join(name))?;
    }
    Ok(folder)
}

/// Returns the archives of this etcd, and of the control planes of both pinned versions.
pub fn images() -> Result<Vec<PathBuf>> {
    let etcd = program()?;
    let earlier = programs::earlier_version()?;
    let name = format!("etcd-{}", towline_pki::fingerprint(MODULE.sources[0].as_bytes()));
    let etcd = cached(&name, || {
        let mut image = Image::busybox(&[])?;
        image.layer.program("bin/etcd", &etcd)?;
        image.archive(&[&format!("{OFFICIAL}/etcd:3.6.5-0")], false)
    })?;
    let earlier = cached("earlier-control-plane", || {
        let mut image = with_programs(Image::busybox(&[])?, &[])?;
        for name in KUBERNETES {
            image.layer.program(&format!("bin/{name}"), &earlier.join(name))?;
            image = image.with_libraries_of(&earlier.join(name))?;
        }
        let names = KUBERNETES.map(|name| format!("{OFFICIAL}/{name}:v1.33.4"));
        image.archive(&names.each_ref().map(String::as_str), false)
    })?;
    Ok(vec![etcd, earlier, Image::control_plane()?])
}
