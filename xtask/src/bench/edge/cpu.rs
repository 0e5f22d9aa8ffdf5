//! CPU for a request through each proxy to the same nginx, with the rounds interleaved.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use towline_testkit::{Cluster, Run, ServerCertificate, command, eventually, scratch};

use super::peers::{self, HOST};
use super::{Proxy, create, edge, loads, site};
use crate::bench::paths::{Endpoint, cpu_seconds};
use crate::bench::{median, table_head, target, wrk};

const CONNECTIONS: u32 = 32;
const SCHEMES: [&str; 2] = ["http", "https"];

pub(super) fn route(cluster: &Cluster, tls: &ServerCertificate) -> Result<()> {
    let mut secret = cluster.direct.kubectl("create secret tls front --cert");
    secret.arg(tls.certificate()).arg("--key").arg(tls.key()).ok()?;
    let mut objects = site("front", HOST);
    let [.., ingress] = &mut objects;
    ingress["spec"]["tls"] = json!([{"hosts": [HOST], "secretName": "front"}]);
    ingress["metadata"]["annotations"] =
        json!({"nginx.ingress.kubernetes.io/ssl-redirect": "false"});
    objects.iter().try_for_each(|object| create(cluster, object))
}

/// Waits until the proxy does the same work as the others: it serves the certificate, sends the
/// forwarding headers, and reuses its connection to the backend.
fn endpoint(proxy: &Proxy, scheme: &str, tls: &ServerCertificate) -> Result<Endpoint> {
    let url =
        format!("{scheme}://{HOST}:{}", if scheme == "http" { proxy.http } else { proxy.https });
    eventually(&format!("{} serves {url}", proxy.name), || {
        let mut curl = command("curl");
        curl.args(["--silent", "--show-error", "--http1.1", "--cacert"]).arg(tls.ca());
        let seen = curl.arg(format!("{url}/seen")).ok()?;
        let (headers, carried) = seen.rsplit_once(' ').unwrap_or_default();
        let is_alike = headers.starts_with(&format!("127.0.0.1 {scheme} {HOST}"));
        ensure!(
            is_alike && carried.parse().is_ok_and(|count: u64| count > 1),
            "the backend saw: {seen}"
        );
        Ok(())
    })
    .with_context(|| proxy.process.log())?;
    let endpoint = Endpoint::new(proxy.name, url, vec![proxy.process.id()], ());
    wrk::run(&endpoint, "/", CONNECTIONS, Duration::from_secs(1)).map(|_| endpoint)
}

/// Returns the microseconds of CPU per request, and the requests per second.
fn measure(endpoint: &Endpoint, duration: Duration) -> Result<[f64; 2]> {
    let before = cpu_seconds(&endpoint.processes()?)?;
    let report = wrk::run(endpoint, "/", CONNECTIONS, duration)?;
    Ok([(cpu_seconds(&endpoint.processes()?)? - before) * 1e6 / report.requests, report.per_second])
}

/// Measures the proxies and prints their table. Returns each one's CPU for a plain request and for one over TLS.
pub(super) fn compare<const N: usize>(
    proxies: &[Proxy; N],
    tls: &ServerCertificate,
    rounds: u8,
    duration: Duration,
) -> Result<[(&'static str, [f64; N]); 2]> {
    let endpoints =
        proxies.iter().flat_map(|proxy| SCHEMES.map(|scheme| endpoint(proxy, scheme, tls)));
    let endpoints = endpoints.collect::<Result<Vec<_>>>()?;
    let mut samples = vec![Vec::new(); endpoints.len()];
    for round in 0..usize::from(rounds) {
        eprintln!("Round {} of {rounds}", round + 1);
        // A different endpoint goes first in each round.
        for index in (0..endpoints.len()).map(|turn| (turn + round) % endpoints.len()) {
            samples[index].push(measure(&endpoints[index], duration)?);
        }
    }
    let figure = |proxy: usize, scheme: usize, which: usize| {
        median(samples[proxy * SCHEMES.len() + scheme].iter().map(|round| round[which]))
    };
    table_head(&[
        "proxy",
        "CPU µs/request",
        "requests/s",
        "CPU µs/request, TLS",
        "requests/s, TLS",
    ]);
    for (index, Proxy { name, .. }) in proxies.iter().enumerate() {
        let [plain, secure] = [0, 1].map(|scheme| {
            format!("{:.1} | {:.0}", figure(index, scheme, 0), figure(index, scheme, 1))
        });
        println!("| {name} | {plain} | {secure} |");
    }
    println!();
    let of_all = |scheme| std::array::from_fn(|proxy| figure(proxy, scheme, 0));
    Ok([("plain", of_all(0)), ("over TLS", of_all(1))])
}

fn other_loads(
    proxies: &[Proxy],
    tls: &ServerCertificate,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let endpoints = proxies.iter().map(|proxy| endpoint(proxy, "https", tls));
    loads::compare(&endpoints.collect::<Result<Vec<_>>>()?, rounds, duration)
}

/// Compares the CPU of two builds of towline, which take turns.
pub(super) fn run_beside(
    binary: &Path,
    baseline: &Path,
    cluster: &Cluster,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let tls = ServerCertificate::new(HOST)?;
    route(cluster, &tls)?;
    let start = |binary| edge(binary, cluster, &["--threads", "1"]);
    let proxies = [Proxy { name: "the baseline", ..start(baseline)? }, start(binary)?];
    for (name, [before, after]) in compare(&proxies, &tls, rounds, duration)? {
        println!("This build uses {:.3} times the baseline's CPU, {name}.", after / before);
    }
    other_loads(&proxies, &tls, rounds, duration)
}

pub(super) fn run(
    binary: &Path,
    traefik: &Path,
    cluster: &Cluster,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let dir = scratch("proxies")?;
    let tls = ServerCertificate::new(HOST)?;
    route(cluster, &tls)?;
    let proxies = [
        peers::nginx(dir.path(), &tls)?,
        peers::haproxy(dir.path(), &tls)?,
        peers::traefik(traefik, dir.path(), &tls)?,
        edge(binary, cluster, &["--threads", "1"])?,
    ];
    for (name, [nginx, _, traefik, towline]) in compare(&proxies, &tls, rounds, duration)? {
        let of_nginx = towline / nginx;
        let of_traefik = towline / traefik;
        target(
            of_nginx <= 0.95,
            &format!("at most 0.95 times nginx's CPU, {name} ({of_nginx:.2} times)"),
        );
        target(
            of_traefik < 0.5,
            &format!("under half of Traefik's CPU, {name} ({of_traefik:.2} times)"),
        );
    }
    other_loads(&proxies, &tls, rounds, duration)
}
