//! What an installed edge makes for Gateways, and what becomes of it.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{KubeEnv, Run, command, eventually};

use super::official::installed;
use crate::{World, assert_says, binary};

suite! {
    ExclusiveConformance: [gateways_get_addresses_and_pods_and_outlast_a_rollout],
}

/// Applies a Gateway whose one route redirects to a host of the Gateway's name, and so needs no backend.
fn apply_gateway(direct: &KubeEnv, name: &str, annotations: Value) -> Result<()> {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let listeners = json!([{"name": "http", "protocol": "HTTP", "port": 80}]);
    let filters = json!([{"type": "RequestRedirect", "requestRedirect": {"hostname": name}}]);
    let items = [
        object(
            "Gateway",
            json!({"gatewayClassName": "towline", "listeners": listeners, "infrastructure": {"annotations": annotations}}),
        ),
        object(
            "HTTPRoute",
            json!({"parentRefs": [{"name": name}], "rules": [{"filters": filters}]}),
        ),
    ];
    direct
        .kubectl("apply -f -")
        .run_with(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?
        .ok()
        .map(drop)
}

fn address_of(direct: &KubeEnv, name: &str) -> Result<String> {
    direct
        .kubectl(&format!("wait gateway/{name} --for condition=Programmed --timeout 100s"))
        .ok()?;
    direct.kubectl(&format!("get gateway {name} -o jsonpath={{.status.addresses[0].value}}")).ok()
}

fn answers(address: &str, name: &str) -> Result<()> {
    let target = command("curl")
        .args([
            "-sS",
            "-m",
            "10",
            "-o",
            "/dev/null",
            "-w",
            "%{redirect_url}",
            &format!("http://{address}/"),
        ])
        .ok()?;
    ensure!(target == format!("http://{name}/"), "{address} sends to {target:?}");
    Ok(())
}

fn until_prints(direct: &KubeEnv, arguments: &str, holds: impl Fn(&str) -> bool) -> Result<()> {
    eventually(arguments, || {
        let printed = direct.kubectl(arguments).ok()?;
        ensure!(holds(printed.trim()), "it prints {printed:?}");
        Ok(())
    })
}

fn gateways_get_addresses_and_pods_and_outlast_a_rollout(_: &World) -> Result<()> {
    let single_node = installed(&[], "")?;
    let direct = &single_node.cluster.direct;
    single_node.inside.enter(|| {
        direct.kubectl("create service clusterip taken-towline --tcp 1234").ok()?;
        for name in ["first", "second", "taken"] {
            apply_gateway(direct, name, json!({}))?;
        }
        let [first, second] = [address_of(direct, "first")?, address_of(direct, "second")?];
        eventually("both answer", || answers(&first, "first").and(answers(&second, "second")))?;

        // A Service that somebody else has made stays as it is, and the Gateway says so.
        until_prints(direct, "get gateway taken -o jsonpath={.status.conditions[*].message}", |text| text.contains("taken-towline"))?;
        assert_eq!(direct.kubectl("get service taken-towline -o jsonpath={.spec.ports[*].port}").ok()?, "1234");

        let endpoints = "get endpointslices -l kubernetes.io/service-name=second-towline -o jsonpath={.items[*].endpoints[*].addresses[0]}";
        let disturb = || {
            apply_gateway(direct, "second", json!({"towline.dev/replicas": "1"}))?;
            until_prints(direct, endpoints, |addresses| addresses.split(' ').count() == 1)?;
            direct.kubectl("rollout restart -n towline deployment/towline-edge").ok()?;
            direct.kubectl("rollout status -n towline deployment/towline-edge --timeout 100s").ok()?;
            until_prints(direct, "get pods -n towline --no-headers", |pods| pods.lines().count() == 3 && !pods.contains("Terminating"))?;
            apply_gateway(direct, "second", json!({}))?;
            until_prints(direct, "get pods -n towline -o name", |pods| pods.lines().count() == 2)
        };
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let load = scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    answers(&first, "first").and(answers(&second, "second"))?;
                    // This sleep only paces the load.
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
                anyhow::Ok(())
            });
            let disturbed = disturb();
            is_over.store(true, Ordering::Relaxed);
            disturbed.and(load.join().unwrap())
        })?;

        direct.kubectl("delete gateway first").ok()?;
        until_prints(direct, "get services -o name", |names| !names.contains("first"))?;
        apply_gateway(direct, "second", json!({"towline.dev/replicas": "1"}))?;
        until_prints(direct, "get deployments -n towline -o name", |names| names.lines().count() == 2)?;
        direct.command(binary()).args(["uninstall", "edge"]).ok()?;
        until_prints(direct, "get gatewayclasses,deployments -n towline -o name", str::is_empty)?;
        until_prints(direct, endpoints, str::is_empty)?;
        // The Service holds the Gateway's address for the next edge.
        assert_says(&direct.kubectl("get services -o name").ok()?, "second-towline\nservice/taken-towline");
        Ok(())
    })
}
