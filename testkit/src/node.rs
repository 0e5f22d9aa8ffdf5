//! A real node, in the network namespace of the thread that starts it. It needs root.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::scratch;
use crate::{Account, Cluster, Image, Run, command, eventually};

/// These exist only inside the node's network namespace.
pub(crate) const NODE_IP: &str = "10.200.0.1";
pub(crate) const POD_GATEWAY: &str = "10.244.0.1/24";
pub(crate) const POD_NETWORK: &str = "10.244.0.0/24";

pub(crate) struct Node {
    script: Child,
    dir: TempDir,
}

impl Node {
    /// Pods can use the images `busybox:local`, and `towline:local` or `towline:next`, which are the same.
    pub(crate) fn start(cluster: &Cluster, towline: &Path, domain: &str) -> Result<Self> {
        let dir = scratch("node")?;
        let kubelet = Account {
            name: "kubelet",
            user: "system:node:node",
            group: Some("system:nodes"),
            hosts: &[NODE_IP],
        };
        let kubelet = cluster.plane.account(&kubelet)?;
        let proxy = cluster.plane.account(&Account {
            name: "kube-proxy",
            user: "system:kube-proxy",
            ..Account::default()
        })?;
        let dns = cluster.plane.account(&Account {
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
        // No OOM score is lowered and no conntrack limit set: root in a container may do neither.
        let kubelet_config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": cluster.plane.ca_file()}},
            "tlsCertFile": kubelet.certificate, "tlsPrivateKeyFile": kubelet.key,
            "cgroupDriver": "cgroupfs", "failCgroupV1": false, "failSwapOn": false,
            "oomScoreAdj": 0, "protectKernelDefaults": true, "resolvConf": "", "volumePluginDir": "/var/lib/flex",
            "clusterDNS": [NODE_IP], "clusterDomain": domain,
            "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "50Mi"},
        });
        let proxy_config = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": proxy.kubeconfig}, "clusterCIDR": POD_NETWORK, "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        });
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [
            {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": POD_NETWORK}},
        ]});
        let containerd = format!(
            r#"version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "pause:local"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = {:?} }}"#,
            dir.path().join("cni")
        );
        for (name, content) in [
            ("node.sh", include_str!("node.sh").into()),
            ("containerd.toml", containerd.into_bytes()),
            ("kubelet.json", kubelet_config.to_string().into_bytes()),
            ("kube-proxy.json", proxy_config.to_string().into_bytes()),
            ("cni/pods.conflist", network.to_string().into_bytes()),
            ("Corefile", corefile.into_bytes()),
            (
                "images/pause",
                Image::busybox(&["/bin/sleep", "2147483647"])?.archive(&["pause:local"], false)?,
            ),
            ("images/busybox", Image::busybox(&["/bin/sh"])?.archive(&["busybox:local"], false)?),
            (
                "images/towline",
                Image::towline(towline)?
                    .with_libraries_of(towline)?
                    .archive(&["towline:local", "towline:next"], false)?,
            ),
        ] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(dir.path()))?;
            fs::write(path, content)?;
        }

        let log = File::create(dir.path().join("log"))?;
        let mut script = command("bash");
        script
            .arg("node.sh")
            .current_dir(&dir)
            .env("NODE_IP", NODE_IP)
            .env("KUBELET_KUBECONFIG", kubelet.kubeconfig);
        let mut node = Self {
            script: script.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()?,
            dir,
        };
        let ready = eventually("the node is ready", || {
            let query = r#"get node node -o jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
            let ended = node.script.try_wait()?.is_some();
            ensure!(ended || cluster.direct.kubectl(query).ok()? == "True");
            Ok(!ended)
        });
        ensure!(
            ready.unwrap_or(false),
            "the node did not start:\n{}",
            fs::read_to_string(node.dir.path().join("log"))?
        );
        Ok(node)
    }

    /// Makes one, and returns its path on the node.
    pub(crate) fn folder(&self, name: &str) -> Result<String> {
        let path = format!("var/lib/volumes/{name}");
        fs::create_dir_all(self.dir.path().join(&path))?;
        Ok(format!("/{path}"))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.script.wait();
    }
}
