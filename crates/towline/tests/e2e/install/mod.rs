//! `towline install` and its kin, on real nodes.

pub(crate) mod agents;
pub(crate) mod chart;
pub(crate) mod domains;
pub(crate) mod hubs;
pub(crate) mod network;
pub(crate) mod openshift;

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{KubeEnv, Run, SingleNodeCluster, eventually};

use crate::access::json_of;
use crate::binary;

const IMAGE: &str = "--image towline:local";

/// Someone on an island, with its administrator's kubeconfig and no towline config yet.
struct Operator<'a> {
    island: &'a SingleNodeCluster,
    home: KubeEnv,
    /// None for the default.
    namespace: Option<&'a str>,
}

impl<'a> Operator<'a> {
    fn new(island: &'a SingleNodeCluster, namespace: Option<&'a str>) -> Result<Self> {
        let mut home = KubeEnv::new(&std::fs::read_to_string(island.cluster.direct.kubeconfig())?)?;
        home.move_into(&island.inside);
        Ok(Self { island, home, namespace })
    }

    fn namespace(&self) -> &str {
        self.namespace.unwrap_or("towline")
    }

    /// A command that talks to the hub.
    fn cli(&self, arguments: &str) -> Command {
        let mut cli = self.home.command(binary());
        cli.args(arguments.split_whitespace());
        cli
    }

    /// A command that works in the namespace.
    fn towline(&self, arguments: &str) -> Command {
        let mut cli = self.cli(arguments);
        cli.args(self.namespace.into_iter().flat_map(|name| ["-n", name]));
        cli
    }

    fn kubectl(&self, arguments: &str) -> Command {
        self.home.kubectl(&format!("-n {} {arguments}", self.namespace()))
    }

    /// towline, in one of a part's pods.
    fn in_pod(&self, part: &str, arguments: &str) -> Command {
        self.kubectl(&format!("exec -i deployment/towline-{part} -- towline {arguments}"))
    }

    /// Those that are not on their way out.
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

    /// What `towline kubeconfig` prints for these arguments.
    fn via(&self, arguments: &str) -> Result<KubeEnv> {
        let mut via = KubeEnv::new(&self.cli(&format!("kubeconfig {arguments}")).ok()?)?;
        via.move_into(&self.island.inside);
        Ok(via)
    }
}
