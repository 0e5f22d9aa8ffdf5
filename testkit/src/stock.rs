//! Images of the pinned programs, for nodes that reach no registry. Each is packed once, into the cache.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{Image, programs};

const OFFICIAL: &str = "registry.k8s.io";
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const VERSION: &str = "v1.34.3";

fn kept(name: &str, pack: impl FnOnce() -> Result<Vec<u8>>) -> Result<PathBuf> {
    let (folder, _lock) = (
        programs::pinned_folder(
            "images",
            [include_str!("stock.rs"), include_str!("image.rs")].into_iter(),
        ),
        programs::lock()?,
    );
    if !folder.join(name).exists() {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("partial"), pack()?)?;
        std::fs::rename(folder.join("partial"), folder.join(name))?;
    }
    Ok(folder.join(name))
}

fn holding(mut image: Image, names: &[&str]) -> Result<Image> {
    // Kubernetes' programs need it, though ldd lists nothing for them.
    image.layer.program(LOADER, LOADER.as_ref())?;
    for name in names {
        let program = programs::folder().join(name);
        image.layer.program(&format!("bin/{name}"), &program)?;
        image = image.with_libraries_of(&program)?;
    }
    Ok(image)
}

impl Image {
    /// `pause:local` and `busybox:local`.
    pub fn basics() -> Result<Vec<PathBuf>> {
        let busybox = |name: &str, entrypoint| {
            kept(name, || Self::busybox(entrypoint)?.archive(&[&format!("{name}:local")], false))
        };
        Ok(vec![
            busybox("pause", &["/bin/sleep", "2147483647"])?,
            busybox("busybox", &["/bin/sh"])?,
        ])
    }

    /// One image under the official names of a control plane's, and as `etcd:local`.
    pub fn control_plane() -> Result<PathBuf> {
        let programs = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];
        let names = programs.map(|name| {
            if name == "etcd" {
                "etcd:local".to_owned()
            } else {
                format!("{OFFICIAL}/{name}:{VERSION}")
            }
        });
        kept("control-plane", || {
            holding(Self::busybox(&[])?, &programs)?
                .archive(&names.each_ref().map(String::as_str), false)
        })
    }

    /// One image under kube-proxy's official name, with this machine's iptables, and as `coredns:local`.
    pub fn node_addons() -> Result<PathBuf> {
        kept("node-addons", || {
            let mut image = holding(Self::busybox(&["/bin/coredns"])?, &["kube-proxy", "coredns"])?;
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
