//! `towline install` and the related commands, on real nodes.

pub(crate) mod agents;
pub(crate) mod chart;
pub(crate) mod domains;
pub(crate) mod hubs;
pub(crate) mod network;
pub(crate) mod openshift;
pub(crate) mod s3;

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{KubeEnv, Run, SingleNodeCluster, eventually};

use crate::access::json_of;
use crate::binary;

const IMAGE: &str = "--image towline:local";

/// A user in a single-node cluster's network, with the admin kubeconfig and no towline config yet.
struct Operator<'a> {
    single_node: &'a SingleNodeCluster,
    home: KubeEnv,
    /// The namespace to install in, or `None` for the default.
    namespace: Option<&'a str>,
}

impl<'a> Operator<'a> {
    fn new(single_node: &'a SingleNodeCluster, namespace: Option<&'a str>) -> Result<Self> {
        let mut home =
            KubeEnv::new(&std::fs::read_to_string(single_node.cluster.direct.kubeconfig())?)?;
        home.move_into(&single_node.inside);
        Ok(Self { single_node, home, namespace })
    }

    fn namespace(&self) -> &str {
        self.namespace.unwrap_or("towline")
    }

    /// Returns a towline command without `-n`, for commands that talk to the hub.
    fn cli(&self, arguments: &str) -> Command {
        let mut cli = self.home.command(binary());
        cli.args(arguments.split_whitespace());
        cli
    }

    /// Returns a towline command that works in the operator's namespace.
    fn towline(&self, arguments: &str) -> Command {
        let mut cli = self.cli(arguments);
        cli.args(self.namespace.into_iter().flat_map(|name| ["-n", name]));
        cli
    }

    fn kubectl(&self, arguments: &str) -> Command {
        self.home.kubectl(&format!("-n {} {arguments}", self.namespace()))
    }

    /// Returns a command that runs towline in one of a component's pods.
    fn in_pod(&self, part: &str, arguments: &str) -> Command {
        self.kubectl(&format!("exec -i deployment/towline-{part} -- towline {arguments}"))
    }

    /// Returns a component's pods, except those that are being deleted.
    fn pods(&self, part: &str) -> Result<Vec<Value>> {
        let query = format!("get pods -l app.kubernetes.io/name=towline-{part} -o json");
        let mut pods: Vec<Value> =
            serde_json::from_value(json_of(&mut self.kubectl(&query))?["items"].take())?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(pods)
    }

    /// Runs `install hub`, and plays the cloud that gives its Service this address.
    fn install_hub_at(&self, address: &str, install: &mut Command) -> Result<String> {
        let installing = install.start()?;
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        eventually("there is a Service", || {
            let mut patch = self.kubectl("patch service towline-hub --subresource status -p");
            patch
                .arg(status.to_string())
                .ok()
                .map_err(|error| error.context(installing.stderr().unwrap_or_default()))
        })?;
        installing.finish()?.ok()
    }

    /// Returns an environment with the kubeconfig that `towline kubeconfig` prints for these arguments.
    fn kube_env(&self, arguments: &str) -> Result<KubeEnv> {
        let mut kube_env = KubeEnv::new(&self.cli(&format!("kubeconfig {arguments}")).ok()?)?;
        kube_env.move_into(&self.single_node.inside);
        Ok(kube_env)
    }
}
