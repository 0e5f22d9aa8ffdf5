//! HTTPRoutes: their CPU beside an Ingress and beside Traefik, and the edge's pace with many of them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Cluster, Http, Run, ServerCertificate, peak_resident_kib, scratch};

use super::peers::{HOST, start_traefik};
use super::scale::{CHANGES, Sites, TIMEOUT, row, table};
use super::{Proxy, cpu, create, edge, two_ports};
use crate::bench::target;

const ROUTES: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/default/httproutes";
const GATEWAYS: &str = "/apis/gateway.networking.k8s.io/v1/namespaces/default/gateways";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn route(name: &str, host: &str, gateways: &[&str]) -> Value {
    let parents = Vec::from_iter(gateways.iter().map(|name| json!({"name": name})));
    object(
        "HTTPRoute",
        name,
        json!({"parentRefs": parents, "hostnames": [host], "rules": [{"backendRefs": [{"name": name, "port": 80}]}]}),
    )
}

/// Returns a Gateway on two ports, whose class has the same name.
fn gateway(name: &str, [http, https]: [u16; 2]) -> Value {
    let listeners = json!([
        {"name": "plain", "protocol": "HTTP", "port": http},
        {"name": "secure", "protocol": "HTTPS", "port": https, "tls": {"certificateRefs": [{"name": "front"}]}},
    ]);
    object("Gateway", name, json!({"gatewayClassName": name, "listeners": listeners}))
}

/// Creates the Gateway `towline`, and returns `edge` as it is reached through that Gateway.
fn through_gateway(cluster: &Cluster, edge: &Proxy) -> Result<Proxy> {
    let ports @ [http, https] = two_ports()?;
    let mut gateway = gateway("towline", ports);
    gateway["spec"]["addresses"] = json!([{"value": "127.0.0.1"}]);
    create(cluster, &gateway)?;
    Ok(Proxy { name: "towline edge, HTTPRoute", process: edge.process.clone(), http, https })
}

/// One route is attached to a Gateway of the edge and to one of Traefik. Traefik tries routes one after another,
/// so a single route is its best case.
pub(super) fn cpu(
    binary: &Path,
    traefik: &Path,
    cluster: &Cluster,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let dir = scratch("proxies")?;
    let tls = ServerCertificate::new(HOST)?;
    cpu::route(cluster, &tls)?;
    for (name, controller) in
        [("towline", "towline.dev/edge"), ("traefik", "traefik.io/gateway-controller")]
    {
        create(cluster, &object("GatewayClass", name, json!({"controllerName": controller})))?;
    }
    let ports = two_ports()?;
    create(cluster, &gateway("traefik", ports))?;
    create(cluster, &route("front", HOST, &["towline", "traefik"]))?;
    let traefik = start_traefik(
        cluster.direct.command(traefik).arg("--providers.kubernetesGateway"),
        dir.path(),
        ports,
    )?;
    let edge =
        Proxy { name: "towline edge, Ingress", ..edge(binary, cluster, &["--threads", "1"])? };
    let proxies = [traefik, through_gateway(cluster, &edge)?, edge];
    for (name, [traefik, route, ingress]) in cpu::compare(&proxies, &tls, rounds, duration)? {
        let [of_ingress, of_traefik] = [route / ingress, route / traefik];
        target(
            of_ingress <= 1.05,
            &format!("within 5% of an Ingress's CPU, {name} ({of_ingress:.2} times)"),
        );
        target(
            of_traefik < 1.0 / 3.0,
            &format!("under a third of Traefik's CPU, {name} ({of_traefik:.2} times)"),
        );
    }
    drop(proxies);
    cluster.direct.kubectl("delete gateways,httproutes,leases --all").ok().map(drop)
}

/// Reads an object until it holds, and returns the time from `since` until then.
fn until(
    api: &Http,
    path: &str,
    since: Instant,
    holds: impl Fn(&Value) -> bool,
) -> Result<Duration> {
    let mut reply = api.get(path)?;
    while !holds(&reply.text()?.parse()?) {
        ensure!(since.elapsed() < TIMEOUT * 10, "{path} never got its status");
        std::thread::sleep(Duration::from_millis(10));
        reply = api.get_after(reply, path)?;
    }
    Ok(since.elapsed())
}

fn is_accepted(route: &Value) -> bool {
    let conditions = route["status"]["parents"][0]["conditions"].as_array();
    let is_current = |one: &Value| {
        one["status"] == "True" && one["observedGeneration"] == route["metadata"]["generation"]
    };
    conditions.is_some_and(|all| all.iter().all(is_current))
}

pub(super) fn scale(binary: &Path, cluster: &Cluster, count: usize) -> Result<()> {
    let sites = Sites {
        cluster,
        count,
        collection: ROUTES,
        route: |name, host| route(name, host, &["towline"]),
    };
    sites.create()?;
    let api = cluster.http()?;
    let started = Instant::now();
    let edge = through_gateway(cluster, &edge(binary, cluster, &[])?)?;
    let start = sites.until_served(&edge, started)?;
    for number in 0..count {
        until(&api, &format!("{ROUTES}/site-{number}"), started, is_accepted)?;
    }
    let settled = started.elapsed().as_secs_f64();

    let patching = api.with("Content-Type: application/merge-patch+json");
    let [mut statuses, mut counts] = [Vec::new(), Vec::new()];
    let mut changes = Vec::new();
    for turn in 0..CHANGES {
        let change = sites.change(&patching, &edge, turn)?;
        statuses.push(until(&api, &change.path, change.accepted, is_accepted)?);
        changes.push(change);
    }
    for (turn, change) in changes.iter().enumerate() {
        let asked = Instant::now();
        ensure!(
            api.send("DELETE", &change.path, "")?.status == 200,
            "cannot delete {}",
            change.path
        );
        let is_counted = |gateway: &Value| {
            gateway["status"]["listeners"][0]["attachedRoutes"] == count - turn - 1
        };
        counts.push(until(&api, &format!("{GATEWAYS}/towline"), asked, is_counted)?);
    }
    let peak = peak_resident_kib(edge.process.id())? as f64 / 1024.0;
    let [live, _] = table(&changes);
    let [_, status] = row("the route's status is right", statuses.into_iter());
    let [_, attached] = row("attachedRoutes is right, after a deletion", counts.into_iter());
    println!(
        "\nWith {count} HTTPRoutes, the edge served {start:.1} s after its start, and had written every status after {settled:.0} s."
    );
    target(live <= 20.0, &format!("a change is live within 20 ms at p50 ({live:.1} ms)"));
    let slowest = status.max(attached);
    target(slowest <= 1000.0, &format!("each status is right within 1 s ({slowest:.0} ms)"));
    target(peak < 80.0, &format!("under 80 MiB ({peak:.1} MiB at the peak)"));
    Ok(())
}
