//! A real node, in the network namespace of the thread that starts it. It needs root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use towline_workers::{NODE_SCRIPT, containerd_settings, nested_kubelet_settings};

use crate::cluster::scratch;
use crate::{CertificateSubject, Cluster, Image, Run, command, eventually};

/// The node's address. It and the pod addresses below exist only inside the node's network namespace.
pub(crate) const NODE_IP: &str = "10.200.0.1";
pub(crate) const POD_GATEWAY: &str = "10.244.0.1/24";
pub(crate) const POD_NETWORK: &str = "10.244.0.0/24";

/// containerd and the other programs of one node.
pub struct Node {
    script: Child,
    dir: TempDir,
}

impl Node {
    /// Starts a node and waits until it is ready. Pods can use the image `busybox:local`, and towline's
    /// image under the names `towline:local` and `towline:next`.
    pub(crate) fn start(
        cluster: &Cluster,
        towline: &Path,
        domain: &str,
        pods: &str,
        images: &[PathBuf],
    ) -> Result<Self> {
        let dir = scratch("node")?;
        let kubelet = CertificateSubject {
            name: "kubelet",
            user: "system:node:node",
            group: Some("system:nodes"),
            hosts: &[NODE_IP],
        };
        let kubelet = cluster.plane.account(&kubelet)?;
        let proxy = cluster.plane.account(&CertificateSubject {
            name: "kube-proxy",
            user: "system:kube-proxy",
            ..CertificateSubject::default()
        })?;
        let dns = cluster.plane.account(&CertificateSubject {
            name: "coredns",
            user: "coredns",
            group: Some("system:masters"),
            hosts: &[],
        })?;
        let corefile = format!(
            ".:53 {{\n bind {NODE_IP}\n kubernetes {domain} {{\n kubeconfig {:?} {}\n }}\n}}\n",
            dns.kubeconfig,
            cluster
                .direct
                .kubectl("config current-context")
                .env("KUBECONFIG", &dns.kubeconfig)
                .ok()?
                .trim()
        );
        let mut kubelet_config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": cluster.plane.ca_file()}},
            "tlsCertFile": kubelet.certificate, "tlsPrivateKeyFile": kubelet.key,
            "clusterDNS": [NODE_IP], "clusterDomain": domain,
        });
        nested_kubelet_settings()
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| kubelet_config[name] = value.clone());
        // No conntrack limit is set, since root in a container may not set one.
        let proxy_config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": proxy.kubeconfig}, "clusterCIDR": pods, "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        });
        let own_image = Image::towline(towline)?.with_libraries_of(towline)?;
        fs::create_dir(dir.path().join("images"))?;
        for (name, content) in [
            ("kubelet.json", kubelet_config.to_string().into_bytes()),
            ("kube-proxy.json", proxy_config.to_string().into_bytes()),
            ("Corefile", corefile.into_bytes()),
            ("images/towline", own_image.archive(&["towline:local", "towline:next"], false)?),
        ] {
            fs::write(dir.path().join(name), content)?;
        }
        let programs = format!(
            "kubelet --config kubelet.json --kubeconfig {:?} --node-ip {NODE_IP} &
            kube-proxy --config kube-proxy.json &
            coredns -conf Corefile &",
            kubelet.kubeconfig
        );
        let mut node = Self::run(dir, pods, &[&Image::basics()?, images].concat(), &programs)?;
        let ready = eventually("the node is ready", || {
            let query = r#"get node node -o jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
            let ended = node.script.try_wait()?.is_some();
            ensure!(ended || cluster.direct.kubectl(query).ok()? == "True");
            Ok(!ended)
        });
        ensure!(ready.unwrap_or(false), "the node did not start:\n{}", node.log());
        Ok(node)
    }

    /// Starts containerd with these images, and then the shell's `programs`, all in `dir`. It does not wait for them.
    pub fn run(dir: TempDir, pods: &str, images: &[PathBuf], programs: &str) -> Result<Self> {
        let ranges = Vec::from_iter(pods.split(',').map(|subnet| json!([{"subnet": subnet}])));
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [
            {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "ranges": ranges}},
        ]});
        ["cni", "images"]
            .iter()
            .try_for_each(|folder| fs::create_dir_all(dir.path().join(folder)))?;
        for (name, text) in [
            ("node.sh", NODE_SCRIPT),
            ("programs.sh", programs),
            ("containerd.toml", &containerd_settings(Some("pause:local"))),
            ("cni/pods.conflist", &network.to_string()),
        ] {
            fs::write(dir.path().join(name), text)?;
        }
        for (number, image) in images.iter().enumerate() {
            std::os::unix::fs::symlink(image, dir.path().join(format!("images/{number}")))?;
        }
        let log = File::create(dir.path().join("log"))?;
        let mut script = command("bash");
        script
            .arg("node.sh")
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(Self { script: script.spawn()?, dir })
    }

    /// Returns the output of the node's programs so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("log")).unwrap_or_default())
            .into_owned()
    }

    /// Creates a folder for a volume, and returns its path on the node.
    pub(crate) fn folder(&self, name: &str) -> Result<String> {
        let path = format!("var/lib/volumes/{name}");
        fs::create_dir_all(self.dir.path().join(&path))?;
        Ok(format!("/{path}"))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Waiting closes the script's stdin, which makes the script exit.
        let _ = self.script.wait();
    }
}
