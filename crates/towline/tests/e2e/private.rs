//! Tests of the main use case: deploying to a cluster that accepts no inbound connection.

use std::net::TcpStream;

use anyhow::Result;
use towline_testkit::{PrivateCluster, Run};

use crate::{World, namespace};

suite! {
    Exclusive: [a_rollout_is_seen_at_once_and_afterwards],
    Root: [the_cluster_cannot_be_dialled],
}

fn a_rollout_is_seen_at_once_and_afterwards(world: &World) -> Result<()> {
    let env = &world.site()?.tunnelled;
    let space = namespace(env)?;
    env.kubectl(&format!("apply -n {space} -f -")).run_with(PrivateCluster::deployment())?.ok()?;
    for _ in ["at once", "afterwards"] {
        let status =
            env.kubectl(&format!("rollout status -n {space} deployment/web --timeout 5s")).run()?;
        assert_eq!((status.code, status.stderr.as_str()), (Some(0), ""));
        assert!(status.stdout.ends_with("deployment \"web\" successfully rolled out\n"));
    }
    assert_eq!(
        env.kubectl(&format!(
            "get -n {space} deployment/web -o jsonpath={{.status.readyReplicas}}"
        ))
        .ok()?,
        "3"
    );
    Ok(())
}

fn the_cluster_cannot_be_dialled(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let server = private_cluster
        .single_node
        .cluster
        .direct
        .kubectl("config view -o jsonpath={.clusters[0].cluster.server}")
        .ok()?;
    let address = (PrivateCluster::INSIDE_IP, server.rsplit(':').next().unwrap().parse::<u16>()?);
    private_cluster.single_node.inside.enter(|| Ok(TcpStream::connect(address)?))?;
    assert!(private_cluster.outside.enter(|| Ok(TcpStream::connect(address)?)).is_err());
    Ok(())
}
