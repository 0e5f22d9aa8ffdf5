//! Tests of the work on a fleet through the hub: queries, forwards, apps, sessions and access on request.

pub(crate) mod apps;
pub(crate) mod clients;
pub(crate) mod environments;
pub(crate) mod forwards;
pub(crate) mod queries;
pub(crate) mod requests;
pub(crate) mod sessions;
pub(crate) mod sinks;

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use towline_testkit::{Agent, Cluster, Hub, OidcProvider, Run, SingleNodeCluster, command};

use crate::access::example;
use crate::binary;
use crate::space::Space;

/// Starts an agent beside the node, for the cluster `one` with the label `env=prod`.
///
/// The hub stays outside the node's network namespace, where a browser would see the network change with each
/// pod. So the `port` of the hub's URL is relayed from inside.
fn connect(node: &SingleNodeCluster, hub: &Hub, port: u16) -> Result<Agent> {
    let listener = node.inside.enter(|| Ok(TcpListener::bind(("127.0.0.1", port))?))?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true).and_then(|()| std::io::copy(&mut from, &mut to));
        let _ = to.shutdown(Shutdown::Both);
    };
    let hub_port = hub.port;
    std::thread::spawn(move || {
        for inner in listener.incoming().flatten() {
            let Ok(outer) = TcpStream::connect(("127.0.0.1", hub_port)) else { continue };
            std::thread::spawn(move || {
                std::thread::scope(|scope| {
                    scope.spawn(|| copy(&inner, &outer));
                    copy(&outer, &inner);
                })
            });
        }
    });
    let join = hub.cli("cluster add one --label env=prod").ok()?;
    let kubeconfig = node.cluster.plane.admin_kubeconfig();
    let mut agent =
        node.inside.enter(|| hub.agent(kubeconfig, &[("TOWLINE_JOIN", join.as_ref())], &[]))?;
    hub.wait_with("one", &mut agent).map(|()| agent)
}

fn linked(node: &SingleNodeCluster, flags: &[&str]) -> Result<(Hub, Agent)> {
    let hub = Hub::start(binary(), flags)?;
    let agent = connect(node, &hub, hub.port)?;
    Ok((hub, agent))
}

/// Makes a namespace that has a running pod named `pod`.
fn space_with_pod(cluster: &Cluster) -> Result<Space<'_>> {
    let space = Space::new(&cluster.direct)?;
    let overrides = r#"{"spec":{"terminationGracePeriodSeconds":0}}"#;
    space
        .kubectl(&format!(
            "run pod --image busybox:local --stdin --tty --attach=false --overrides {overrides}"
        ))
        .ok()?;
    space.kubectl("wait pod/pod --for condition=Ready --timeout 100s").ok()?;
    Ok(space)
}

/// Starts a provider for the hub at `url`, and returns it with its Issuer, `sso`.
fn provider_for(url: &str) -> Result<(OidcProvider, Value)> {
    let provider = OidcProvider::start(&[&format!("{url}/towline/page/callback")])?;
    let people =
        example(include_str!("../../../../../examples/access/people.yaml"), &provider.address()?)?;
    Ok((provider, people[0].clone()))
}

/// Runs the visit `name` of `visits.mjs` at the hub's `url`.
fn visit(url: &str, name: &str, more: impl FnOnce(&mut Command) -> &mut Command) -> Result<()> {
    let folder = OidcProvider::folder()?;
    std::fs::write(folder.path().join("visits.mjs"), include_str!("visits.mjs"))?;
    let mut node = command("node");
    node.args(["visits.mjs", name, url]).current_dir(&folder).env("HOME", folder.path());
    assert_eq!(more(&mut node).ok()?, "done\n");
    Ok(())
}
