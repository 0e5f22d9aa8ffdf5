//! A cluster that nothing can dial, and a hub behind a load balancer. It needs root.
//!
//! ```text
//! outside: kubectl --> nginx --> hub        inside: agent --> API server, node
//!                        ^----------------------------+  (the only way across)
//! ```

use std::path::Path;

use anyhow::Result;

use crate::cluster::DOMAIN;
use crate::node::POD_NETWORK;
use crate::{Agent, Hub, KubeEnv, Netns, Nginx, SingleNodeCluster, free_port};

/// A cluster behind a firewall, whose agent is linked to a hub outside.
pub struct PrivateCluster {
    /// A client that reaches the cluster from outside, through the hub, as the hub's administrator.
    pub tunnelled: KubeEnv,
    /// The cluster's agent, which runs inside.
    pub agent: Agent,
    /// The load balancer in front of the hub.
    pub balancer: Nginx,
    /// The hub, which runs outside.
    pub hub: Hub,
    /// The cluster and its node, in the inside network namespace.
    pub single_node: SingleNodeCluster,
    /// The network namespace of the hub, the load balancer and the clients.
    pub outside: Netns,
}

impl PrivateCluster {
    /// The cluster's name at the hub.
    pub const CLUSTER: &str = "private";
    /// The outside end of the veth pair between the namespaces. The load balancer listens here.
    pub const OUTSIDE_IP: &str = "10.201.0.1";
    /// The inside end of the veth pair. It rejects new connections from outside.
    pub const INSIDE_IP: &str = "10.201.0.2";

    /// Starts everything with the binary `towline`, and waits until a request passes through the tunnel.
    pub fn start(towline: &Path) -> Result<Self> {
        let island = SingleNodeCluster::start(towline, DOMAIN)?;
        let outside = Netns::new()?;
        let SingleNodeCluster { inside, cluster, .. } = &island;
        let inside_ip = Self::INSIDE_IP;
        let outside_ip = Self::OUTSIDE_IP;
        outside.shell(&format!(
            "ip link add wire type veth peer name wire netns {}
            ip address add {outside_ip}/30 dev wire; ip link set wire up",
            inside.id()
        ))?;
        inside.shell(&format!(
            "ip address add {inside_ip}/30 dev wire; ip link set wire up
            iptables -t nat -A POSTROUTING -s {POD_NETWORK} -o wire -j MASQUERADE
            iptables -A INPUT -i wire -m conntrack --ctstate NEW -j REJECT
            iptables -A FORWARD -i wire -m conntrack --ctstate NEW -j REJECT"
        ))?;

        let (balancer, hub, join) = outside.enter(|| {
            let hub_port = free_port()?;
            let balancer = Nginx::in_front_of(outside_ip, 443, hub_port)?;
            let url = format!("https://{outside_ip}");
            let ca = balancer.tls.ca();
            let flags = ["--url", &url, "--outer-ca", &ca.to_string_lossy()];
            let hub = Hub::start_on(towline, hub_port, &flags)?;
            let join = hub.add(Self::CLUSTER)?;
            Ok((balancer, hub, join))
        })?;
        let ca = balancer.tls.ca();
        let variables = [("TOWLINE_JOIN", join.as_ref()), ("TOWLINE_OUTER_CA", ca.as_os_str())];
        let agent =
            inside.enter(|| hub.agent(cluster.plane.admin_kubeconfig(), &variables, &[]))?;
        let mut tunnelled = outside.enter(|| {
            hub.wait(Self::CLUSTER)?;
            hub.kube_env(Self::CLUSTER)
        })?;
        tunnelled.move_into(&outside);
        Ok(Self { tunnelled, agent, balancer, hub, single_node: island, outside })
    }

    /// Returns the manifest of the Deployment `web`, whose three pods each serve their name on port 8080.
    pub fn deployment() -> &'static str {
        include_str!("deployment.yaml")
    }
}
