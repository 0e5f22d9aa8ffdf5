//! Images of the pinned programs, for nodes that reach no registry. Each is packed once, into the cache.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Image, programs};

pub(crate) const OFFICIAL: &str = "registry.k8s.io";
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const VERSION: &str = "v1.34.3";

pub(crate) fn cached(name: &str, pack: impl FnOnce() -> Result<Vec<u8>>) -> Result<PathBuf> {
    let folder = programs::pinned_folder(
        "images",
        [include_str!("pinned_images.rs"), include_str!("image.rs")].into_iter(),
    );
    let _lock = programs::lock()?;
    if !folder.join(name).exists() {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("partial"), pack()?)?;
        std::fs::rename(folder.join("partial"), folder.join(name))?;
    }
    Ok(folder.join(name))
}

pub(crate) fn with_programs(mut image: Image, names: &[&str]) -> Result<Image> {
    // Kubernetes' programs need the dynamic loader, though ldd lists nothing for them.
    image.layer.program(LOADER, LOADER.as_ref())?;
    for name in names {
        let program = programs::folder().join(name);
        image.layer.program(&format!("bin/{name}"), &program)?;
        image = image.with_libraries_of(&program)?;
    }
    Ok(image)
}

impl Image {
    /// Returns the archives of `pause:local` and `busybox:local`.
    pub fn basics() -> Result<Vec<PathBuf>> {
        let busybox = |name: &str, entrypoint| {
            cached(name, || Self::busybox(entrypoint)?.archive(&[&format!("{name}:local")], false))
        };
        Ok(vec![
            busybox("pause", &["/bin/sleep", "2147483647"])?,
            busybox("busybox", &["/bin/sh"])?,
        ])
    }

    /// Returns the archive of `rclone:local`, which also has a shell.
    pub fn rclone() -> Result<PathBuf> {
        let program = programs::rclone()?;
        cached("rclone", || {
            let mut image = with_programs(Self::busybox(&[])?, &[])?;
            image.layer.program("bin/rclone", &program)?;
            image.with_libraries_of(&program)?.archive(&["rclone:local"], false)
        })
    }

    /// Returns the archive of one image that has the control plane's official names, and the name `etcd:local`.
    pub fn control_plane() -> Result<PathBuf> {
        let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];
        let names = programs.map(|name| {
            if name == "etcd" {
                "etcd:local".to_owned()
            } else {
                format!("{OFFICIAL}/{name}:{VERSION}")
            }
        });
        cached("control-plane", || {
            with_programs(Self::busybox(&[])?, &programs)?
                .archive(&names.each_ref().map(String::as_str), false)
        })
    }

    /// Returns the archive of one image that has kube-proxy's official name, and the name `coredns:local`.
    /// The image includes this machine's iptables.
    pub fn node_addons() -> Result<PathBuf> {
        cached("node-addons", || {
            let mut image =
                with_programs(Self::busybox(&["/bin/coredns"])?, &["kube-proxy", "coredns"])?;
            let iptables = Path::new("/usr/sbin/iptables").canonicalize()?;
            for name in ["iptables", "iptables-restore", "iptables-save"] {
                image.layer.program(&format!("bin/{name}"), &iptables)?;
            }
            for module in Path::new("/usr/lib/x86_64-linux-gnu/xtables").read_dir()? {
                let path = module?.path();
                image.layer.program(&path.to_string_lossy(), &path)?;
            }
            let statistic = Path::new("/usr/lib/x86_64-linux-gnu/xtables/libxt_statistic.so");
            image
                .with_libraries_of(&iptables)?
                .with_libraries_of(statistic)?
                .archive(&[&format!("{OFFICIAL}/kube-proxy:{VERSION}"), "coredns:local"], false)
        })
    }
}
