//! Tests of planes that run as pods on a real node.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{FaultProxy, Hub, Image, Run, SingleNodeCluster, eventually};

use super::crashes::CrashingHub;
use super::extensions::with_fake_extensions;
use super::{REACHABLE, contents, fill, object, plane, reachable_hub, reaches, step};
use crate::access::{apply, assert_fails};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [one_replica_runs_a_flow_and_another_takes_it_over],
    ExclusiveConformance: [every_object_outlasts_hibernation_and_a_killed_hub],
}

fn every_object_outlasts_hibernation_and_a_killed_hub(_: &World) -> Result<()> {
    let single_node =
        SingleNodeCluster::with_images(binary(), "corp.example", &[Image::control_plane()?])?;
    single_node.add_volume("fast")?;
    single_node.inside.enter(|| {
        let hub = reachable_hub()?;
let host = &single_node.cluster.direct;
        let _agent = hub.connect("big", single_node.cluster.plane.admin_kubeconfig(), &[])?;
        let in_host =
            |arguments: &str| host.kubectl(&format!("-n towline-planes {arguments}")).ok();
        let spec = |etcd: &str, extensions: &[&str]| {
            let hosted = json!({"cluster": "big", "storageClass": "fast", "loadBalancer": true});
            let extensions = Vec::from_iter(extensions.iter().map(|name| json!({"name": name})));
            [object("Plane", "dev", json!({"hosted": hosted, "images": {"etcd": etcd, "towline": "towline:local"}, "extensions": extensions}))]
        };
        apply(&hub, &spec("busybox:local", &[]))?.ok()?;
        eventually("it waits for its address", || {
            ensure!(step(&plane(&hub, "dev")?, "wait for an address")?["state"] == "running");
            Ok(())
        })?;
        let address = format!("{}.7", SingleNodeCluster::BALANCERS);
        let balancer = in_host("get service --field-selector spec.type=LoadBalancer -o name")?;
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}});
        in_host(&format!("patch {} --subresource status -p {status}", balancer.trim()))?;

        // The plane fails because the busybox image has no etcd.
        let failed = reaches(&hub, "dev", "failed")?;
        assert_says(&step(&failed, "start etcd")?["details"].to_string(), "etcd");
        assert_fails(hub.cli("cluster remove big").run()?, 1, "plane delete dev");

        let extensions = ["balancer", "dns", "workers"];
        for (name, provides) in extensions.into_iter().zip(["loadBalancer", "dns", "workers"]) {
            apply(&hub, &[object("Extension", name, json!({"provides": provides}))])?.ok()?;
        }
        let mut crashing = CrashingHub::new(hub, REACHABLE.map(str::to_owned).into())?;
        with_fake_extensions(&crashing.hub.admin_http()?, &extensions, &address, || {
            apply(&crashing.hub, &spec("etcd:local", &extensions))?;
            crashing.settle(Some("ready"))?;
            assert_says(&plane(&crashing.hub, "dev")?["server"].to_string(), &address);
            let env = crashing.hub.kube_env("dev")?;
            let written = fill(&env)?;
            crashing.order("backup dev", Some("ready"))?;
            crashing.order("hibernate dev", Some("hibernated"))?;
            assert_eq!(in_host("get pods -o name")?, "");
            crashing.order("wake dev", Some("ready"))?;
            assert_eq!(contents(&env)?, written);
            crashing.order("delete dev --yes", None)?;
            let kinds = "pods,services,secrets,deployments,persistentvolumeclaims,roles";
            assert_eq!(in_host(&format!("get {kinds} -o name"))?, "");
            assert_eq!(crashing.crashes(["creating", "hibernating", "waking", "deleting"]), [14, 11, 10, 7]);

            // The hosted plane's backup can also be restored as a local plane.
            crashing.hub.variables.clear();
            crashing.hub.restart(&REACHABLE)?;
            crashing.hub.cli("plane restore copy --from dev --local").ok()?;
            assert_eq!(contents(&crashing.hub.kube_env("copy")?)?, written);
            Ok(())
        })
    })
}

/// The host cluster has no node, so the plane's creation never gets past starting etcd.
fn one_replica_runs_a_flow_and_another_takes_it_over(world: &World) -> Result<()> {
    let database = world.database()?;
    let mut hubs =
        [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let proxy = FaultProxy::to(&[hubs[0].port, hubs[1].port])?;
    let _agent = hubs[0].connect("big", world.kubeconfig()?, &["--hub", &proxy.url()])?;
    hubs[0].cli("plane create dev --host big -n planes-of-replicas --no-wait").ok()?;
    eventually("it waits for etcd", || {
        ensure!(step(&plane(&hubs[1], "dev")?, "start etcd")?["message"].is_string());
        Ok(())
    })?;
    let began = r#"plane "dev" is creating"#;
    hubs.sort_by_key(|hub| hub.process.log().contains(began));
    let [other, mut runner] = hubs;
    assert_eq!([&other, &runner].map(|hub| hub.process.log().contains(began)), [false, true]);
    let prepared = step(&plane(&other, "dev")?, "prepare")?;
    assert_eq!(prepared["state"], "done");

    runner.process.kill();
    other.logs(began)?;
    assert_eq!(plane(&other, "dev")?["flows"].as_array().map(Vec::len), Some(1));
    other.cli("plane delete dev --yes").ok()?;
    let left = world
        .cluster()?
        .direct
        .kubectl("get -n planes-of-replicas deployments,services,secrets -o name")
        .ok()?;
    assert_eq!(left, "");
    Ok(())
}
