//! The main job: deploying to a cluster that accepts no inbound connection.

use std::net::TcpStream;

use anyhow::Result;
use towline_testkit::{Run, Site, eventually};

use crate::{World, assert_says, namespace};

suite! {
    TheMachine: [a_rollout_is_seen_at_once_and_afterwards],
    Root: [the_cluster_cannot_be_dialled, an_agent_runs_as_a_pod_and_keeps_its_identity_in_a_secret],
}

fn a_rollout_is_seen_at_once_and_afterwards(world: &World) -> Result<()> {
    let via = &world.site()?.tunnelled;
    let space = namespace(via)?;
    via.kubectl(&format!("apply -n {space} -f -")).run_with(Site::deployment())?.ok()?;
    for _ in ["at once", "afterwards"] {
        let status =
            via.kubectl(&format!("rollout status -n {space} deployment/web --timeout 5s")).run()?;
        assert_eq!((status.code, status.stderr.as_str()), (Some(0), ""));
        assert!(status.stdout.ends_with("deployment \"web\" successfully rolled out\n"));
    }
    assert_eq!(
        via.kubectl(&format!(
            "get -n {space} deployment/web -o jsonpath={{.status.readyReplicas}}"
        ))
        .ok()?,
        "3"
    );
    Ok(())
}

fn the_cluster_cannot_be_dialled(world: &World) -> Result<()> {
    let site = world.site()?;
    let server = site
        .cluster
        .direct
        .kubectl("config view -o jsonpath={.clusters[0].cluster.server}")
        .ok()?;
    let address = (Site::INSIDE_IP, server.rsplit(':').next().unwrap().parse::<u16>()?);
    site.inside.enter(|| Ok(TcpStream::connect(address)?))?;
    assert!(site.outside.enter(|| Ok(TcpStream::connect(address)?)).is_err());
    Ok(())
}

fn an_agent_runs_as_a_pod_and_keeps_its_identity_in_a_secret(world: &World) -> Result<()> {
    let site = world.site()?;
    let (direct, hub) = (&site.cluster.direct, &site.hub);
    direct.kubectl("apply -f -").run_with(include_str!("../../../../deploy/agent.yaml"))?.ok()?;
    let mut settings = direct.kubectl(
        "create secret generic towline-settings -n towline --from-file TOWLINE_JOIN=/dev/stdin",
    );
    settings.args(["--from-literal", "TOWLINE_OUTER_CA=/etc/towline/outer-ca.crt", "--from-file"]);
    settings.arg(format!("outer-ca.crt={}", site.balancer.tls.ca().display()));
    settings.run_with(&site.outside.enter(|| hub.add("pod"))?)?.ok()?;
    let logs = || direct.kubectl("logs -n towline deployment/towline-agent").ok();
    site.outside
        .enter(|| hub.wait("pod"))
        .map_err(|error| error.context(format!("{:?}", logs())))?;
    assert_says(
        &eventually("the pod has a log", logs)?,
        "the identity is in the Secret towline/towline-agent",
    );

    let mut via = site.outside.enter(|| hub.via("pod"))?;
    via.move_into(&site.outside);
    assert_says(
        &via.kubectl("auth whoami --as ann --as-uid 7 --as-group dev").ok()?,
        "towline.dev/caller",
    );

    // A new pod needs no token.
    direct
        .kubectl("patch secret towline-settings -n towline --type json -p")
        .arg(r#"[{"op": "remove", "path": "/data/TOWLINE_JOIN"}]"#)
        .ok()?;
    direct.kubectl("delete pods -n towline --all").ok()?;
    let log = eventually("the new pod is linked", || {
        via.kubectl("logs -n towline deployment/towline-agent").ok()
    })?;
    assert!(log.contains("linked to") && !log.contains("enrolled"), "{log}");
    Ok(())
}
