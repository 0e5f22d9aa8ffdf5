//! With many Ingresses: how soon a change is live, and how much memory that takes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use towline_testkit::{Cluster, Http, eventually, peak_resident_kib};

use super::{Proxy, edge, rules, site};
use crate::bench::{median, table_head, target};

const CHANGES: usize = 50;
const WRITERS: usize = 8;
/// The time between two requests that look for a change, which is the measurement's resolution.
const POLL_INTERVAL: Duration = Duration::from_micros(500);
const TIMEOUT: Duration = Duration::from_secs(60);
/// The API paths of the objects that [`site`] returns, in the same order.
const COLLECTIONS: [&str; 3] = [
    "/api/v1/namespaces/default/services",
    "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices",
    "/apis/networking.k8s.io/v1/namespaces/default/ingresses",
];

/// Returns the name of a site's objects, and the site's host.
fn names(number: usize) -> (String, String) {
    (format!("site-{number}"), format!("site-{number}.bench.test"))
}

fn populate(api: &Http, count: usize) -> Result<()> {
    let api = api.with("Content-Type: application/json");
    let write = |first: usize| {
        let mut reply = api.get("/version")?;
        reply.skip_rest()?;
        for (name, host) in (first..count).step_by(WRITERS).map(names) {
            for (path, object) in COLLECTIONS.iter().zip(site(&name, &host)) {
                reply = api.send_after(reply, "POST", path, &object.to_string())?;
                let text = reply.text()?;
                ensure!(reply.status == 201, "cannot create {name}: {text}");
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let writers = Vec::from_iter((0..WRITERS).map(|first| scope.spawn(move || write(first))));
        writers
            .into_iter()
            .try_for_each(|one| one.join().map_err(|_| anyhow!("a writer panicked"))?)
    })
}

fn serves(edge: &Proxy, host: &str) -> Result<bool> {
    let mut socket = TcpStream::connect(("127.0.0.1", edge.http))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(
        format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
    )?;
    let mut response = Vec::new();
    socket.read_to_end(&mut response)?;
    Ok(response.starts_with(b"HTTP/1.1 200"))
}

/// Gives an Ingress another host. Returns the milliseconds until that host is served, counted from the
/// API server's answer and from the request.
fn change(api: &Http, edge: &Proxy, number: usize, turn: usize) -> Result<[f64; 2]> {
    let name = names(number).0;
    let host = format!("moved-{turn}.bench.test");
    ensure!(!serves(edge, &host)?, "{host} is served before it exists");
    let patch = json!({"spec": {"rules": rules(&name, &host)}}).to_string();
    let mut connection = api.get("/version")?;
    connection.skip_rest()?;
    let asked = Instant::now();
    let mut reply =
        api.send_after(connection, "PATCH", &format!("{}/{name}", COLLECTIONS[2]), &patch)?;
    let accepted = Instant::now();
    ensure!(reply.status == 200, "cannot change {name}: {}", reply.text()?);
    while !serves(edge, &host)? {
        ensure!(accepted.elapsed() < TIMEOUT, "the change of {name} never came");
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok([accepted, asked].map(|since| since.elapsed().as_secs_f64() * 1000.0))
}

pub(super) fn run(binary: &Path, cluster: &Cluster, count: usize) -> Result<()> {
    eprintln!("Creating {count} Ingresses, Services and EndpointSlices");
    let api = cluster.http()?;
    populate(&api, count)?;
    let started = Instant::now();
    let edge = edge(binary, cluster, &[])?;
    let is_served = |number| {
        let host = names(number).1;
        ensure!(serves(&edge, &host)?, "{host} is not served");
        Ok(())
    };
    eventually("the last host is served", || is_served(count - 1))
        .with_context(|| edge.process.log())?;
    let start = started.elapsed().as_secs_f64();
    (0..count).try_for_each(|number| eventually("every host is served", || is_served(number)))?;

    let api = api.with("Content-Type: application/merge-patch+json");
    let changes = (0..CHANGES).map(|turn| change(&api, &edge, turn * count / CHANGES, turn));
    let changes = changes.collect::<Result<Vec<_>>>()?;
    let peak = peak_resident_kib(edge.process.id())? as f64 / 1024.0;
    let longest = |which: usize| changes.iter().map(|one| one[which]).fold(0.0, f64::max);
    table_head(&["a change is live, from", "median ms", "max ms"]);
    for (which, since) in ["the API server's answer", "the request to it"].into_iter().enumerate() {
        let middle = median(changes.iter().map(|one| one[which]));
        println!("| {since} | {middle:.1} | {:.1} |", longest(which));
    }
    println!("\nWith {count} Ingresses, the edge served {start:.1} s after its start.");
    target(
        longest(0) <= 200.0,
        &format!("each of {CHANGES} changes live within 200 ms ({:.1} ms)", longest(0)),
    );
    target(peak < 200.0, &format!("under 200 MiB ({peak:.1} MiB at the peak)"));
    Ok(())
}
