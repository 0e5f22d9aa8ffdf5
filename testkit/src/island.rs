//! A cluster with a real node and DNS, in a network namespace that leads nowhere. It needs root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::node::{NODE_IP, Node, POD_GATEWAY};
use crate::plane::SERVICE_NETWORK;
use crate::{Cluster, Netns, Run};

pub struct Island {
    node: Node,
    /// Its `direct` runs inside.
    pub cluster: Cluster,
    pub inside: Netns,
}

impl Island {
    pub const NODE_IP: &str = NODE_IP;
    /// The start of addresses that a test may give to Services as their load balancers'.
    pub const BALANCERS: &str = "10.202.0";

    pub fn start(towline: &Path, domain: &str) -> Result<Self> {
        Self::with_images(towline, domain, &[])
    }

    /// Its node also loads these archives.
    pub fn with_images(towline: &Path, domain: &str, images: &[PathBuf]) -> Result<Self> {
        let (inside, balancers) = (Netns::new()?, Self::BALANCERS);
        inside.shell(&format!(
            "ip address add {NODE_IP}/32 dev lo
            ip link add cni0 address 02:00:00:00:00:01 up type bridge; ip address add {POD_GATEWAY} dev cni0
            ip route add {SERVICE_NETWORK} dev cni0; ip route add {balancers}.0/24 dev cni0
            echo 1 > /proc/sys/net/ipv4/ip_forward"
        ))?;
        let (mut cluster, node) = inside.enter(|| {
            let cluster = Cluster::start_at(NODE_IP.parse()?, domain)?;
            let node = Node::start(&cluster, towline, domain, images)?;
            Ok((cluster, node))
        })?;
        cluster.direct.move_into(&inside);
        Ok(Self { node, cluster, inside })
    }

    /// An empty PersistentVolume on the node, whose storage class has its name.
    pub fn add_volume(&self, name: &str) -> Result<()> {
        let anywhere =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        let spec = json!({
            "storageClassName": name, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": self.node.folder(name)?}, "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        });
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
        self.cluster.direct.kubectl("create -f -").run_with(&volume.to_string())?.ok().map(drop)
    }
}
