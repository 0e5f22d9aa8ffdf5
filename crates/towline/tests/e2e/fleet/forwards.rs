//! Tests of `towline forward`.

use anyhow::{Context, Result};
use towline_testkit::{PrivateCluster, Run, command};

use super::linked;
use crate::access::assert_fails;
use crate::space::Space;
use crate::{World, binary};

suite! {
    Root: [a_forward_outlives_its_pods_the_agent_and_the_hub],
}

fn a_forward_outlives_its_pods_the_agent_and_the_hub(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (mut hub, mut agent) = linked(node, &[])?;
    let space = Space::new(&cluster.direct)?;
    let probe = "          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}\n";
    space.apply(&(PrivateCluster::deployment().replace("replicas: 3", "replicas: 1") + probe))?;
    space.kubectl("expose deployment web --port 80 --target-port 8080").ok()?;
    let via = hub.kube_env("one")?;
    let forward = |arguments: &str| {
        let mut cli = via.command(binary());
        cli.args(["forward", "-n", &space.name, "--pod-running-timeout", "100s"])
            .args(arguments.split(' '));
        cli
    };
    assert_fails(forward("service/web :81").run()?, 2, "has no TCP port 81; it has 80");
    assert_fails(forward("service/none :80").run()?, 1, "not found");
    assert_fails(forward("nonsense/web :80").run()?, 2, "has no kind");

    let mut forwards = [forward("svc/web :80").start()?, forward("deployment/web :8080").start()?];
    let mut addresses = Vec::new();
    for running in &mut forwards {
        addresses.push(running.line()?.split(' ').nth(2).context("no address")?.to_owned());
    }
    // Each request is made once, so a connection that is not held fails the test.
    let start_requests = || {
        addresses
            .iter()
            .map(|address| command("curl").args(["-fsS", address]).start())
            .collect::<Result<Vec<_>>>()
    };
    let pod_of = |requests: Vec<towline_testkit::RunningCommand>| {
        let names = requests.into_iter().map(|it| it.finish()?.ok()).collect::<Result<Vec<_>>>()?;
        assert_eq!(names[0], names[1]);
        anyhow::Ok(names[0].clone())
    };
    let first = pod_of(start_requests()?)?;
    space.kubectl("delete pods --all").ok()?;
    let second = pod_of(start_requests()?)?;
    assert!(second.starts_with("web-") && second != first);

    agent.process.kill();
    let held = start_requests()?;
    node.inside.enter(|| agent.restart())?;
    assert_eq!(pod_of(held)?, second);
    hub.process.kill();
    let held = start_requests()?;
    hub.restart(&[])?;
    assert_eq!(pod_of(held)?, second);
    Ok(())
}
