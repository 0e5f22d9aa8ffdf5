//! A cluster with a real node and DNS, in a network namespace with no route out. It needs root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::control_plane::SERVICE_NETWORK;
use crate::node::{NODE_IP, Node, POD_GATEWAY, POD_NETWORK};
use crate::{Cluster, Netns, Run};

/// A cluster with one node that runs pods, in a network namespace of its own.
pub struct SingleNodeCluster {
    node: Node,
    /// The control plane. The commands of its `direct` client run inside the namespace.
    pub cluster: Cluster,
    /// The network namespace that holds the control plane and the node.
    pub inside: Netns,
}

impl SingleNodeCluster {
    /// The node's address, which exists only inside the namespace.
    pub const NODE_IP: &str = NODE_IP;
    /// The first three octets of the addresses that a test may give to LoadBalancer Services.
    pub const BALANCERS: &str = "10.202.0";

    /// Starts the cluster, with the binary `towline` in the node's images, and waits until the node is ready.
    pub fn start(towline: &Path, domain: &str) -> Result<Self> {
        Self::with_images(towline, domain, &[])
    }

    /// Like [`Self::start`], but the node also loads these image archives.
    pub fn with_images(towline: &Path, domain: &str, images: &[PathBuf]) -> Result<Self> {
        Self::launch(towline, domain, images, POD_NETWORK, || {
            Cluster::start_at(NODE_IP.parse()?, domain)
        })
    }

    /// Starts a cluster whose pods and Services have IPv6 addresses too. The pods' are in `fd00:244::/64`.
    pub fn dual_stack(towline: &Path) -> Result<Self> {
        let pods = format!("{POD_NETWORK},fd00:244::/64");
        let cluster = Self::launch(towline, "cluster.local", &[], &pods, || {
            Cluster::dual_stack(NODE_IP.parse()?)
        })?;
        cluster.inside.shell("echo 1 > /proc/sys/net/ipv6/conf/all/forwarding")?;
        Ok(cluster)
    }

    fn launch(
        towline: &Path,
        domain: &str,
        images: &[PathBuf],
        pods: &str,
        start_cluster: impl FnOnce() -> Result<Cluster> + Send,
    ) -> Result<Self> {
        let inside = Netns::new()?;
        let balancers = Self::BALANCERS;
        inside.shell(&format!(
            "ip address add {NODE_IP}/32 dev lo
            ip link add cni0 address 02:00:00:00:00:01 up type bridge; ip address add {POD_GATEWAY} dev cni0
            ip route add {SERVICE_NETWORK} dev cni0; ip route add {balancers}.0/24 dev cni0
            echo 1 > /proc/sys/net/ipv4/ip_forward"
        ))?;
        let (mut cluster, node) = inside.enter(|| {
            let cluster = start_cluster()?;
            let node = Node::start(&cluster, towline, domain, pods, images)?;
            Ok((cluster, node))
        })?;
        cluster.direct.move_into(&inside);
        Ok(Self { node, cluster, inside })
    }

    /// Creates an empty PersistentVolume on the node. The volume and its storage class are both called `name`.
    pub fn add_volume(&self, name: &str) -> Result<()> {
        self.add_volume_of_class(name, name)
    }

    /// Creates an empty PersistentVolume of this storage class on the node.
    pub fn add_volume_of_class(&self, name: &str, class: &str) -> Result<()> {
        let anywhere =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
        let spec = json!({
            "storageClassName": class, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": self.node.folder(name)?}, "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        });
        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
        self.cluster.direct.kubectl("create -f -").run_with(&volume.to_string())?.ok().map(drop)
    }
}
