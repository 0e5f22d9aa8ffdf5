//! With many routes: how soon a change is live, and how much memory that takes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use towline_testkit::{Cluster, Http, eventually, peak_resident_kib};

use super::{Proxy, edge, site};
use crate::bench::{median, table_head, target};

pub(super) const CHANGES: usize = 50;
const WRITERS: usize = 8;
/// The time between two requests that look for a change, which is the measurement's resolution.
const POLL_INTERVAL: Duration = Duration::from_micros(500);
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const SERVICES: &str = "/api/v1/namespaces/default/services";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// Many sites, each of which has a host, a Service, an EndpointSlice, and an object that routes to them.
pub(super) struct Sites<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) count: usize,
    /// The API path of the routing objects.
    pub(super) collection: &'static str,
    /// Returns the routing object for a site's name and host.
    pub(super) route: fn(&str, &str) -> Value,
}

/// One change of a route, with the moments at which it was asked for, accepted and served.
pub(super) struct Change {
    pub(super) path: String,
    pub(super) asked: Instant,
    pub(super) accepted: Instant,
    pub(super) live: Instant,
}

/// Returns the name of a site's objects, and the site's host.
fn names(number: usize) -> (String, String) {
    (format!("site-{number}"), format!("site-{number}.bench.test"))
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

impl Sites<'_> {
    pub(super) fn create(&self) -> Result<()> {
        eprintln!("Creating {} routes, Services and EndpointSlices", self.count);
        let api = self.cluster.http()?.with("Content-Type: application/json");
        let Self { count, collection, route, .. } = *self;
        let write = |first: usize| {
            let mut reply = api.get("/version")?;
            reply.skip_rest()?;
            for (name, host) in (first..count).step_by(WRITERS).map(names) {
                let [service, slice, _] = site(&name, &host);
                for (path, object) in
                    [(SERVICES, service), (SLICES, slice), (collection, route(&name, &host))]
                {
                    reply = api.send_after(reply, "POST", path, &object.to_string())?;
                    let text = reply.text()?;
                    ensure!(reply.status == 201, "cannot create {name}: {text}");
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let writers =
                Vec::from_iter((0..WRITERS).map(|first| scope.spawn(move || write(first))));
            writers
                .into_iter()
                .try_for_each(|one| one.join().map_err(|_| anyhow!("a writer panicked"))?)
        })
    }

    /// Waits until every site is served, and returns the seconds from `started` until the last one was.
    pub(super) fn until_served(&self, edge: &Proxy, started: Instant) -> Result<f64> {
        let is_served = |number| {
            let host = names(number).1;
            ensure!(serves(edge, &host)?, "{host} is not served");
            Ok(())
        };
        eventually("the last host is served", || is_served(self.count - 1))
            .with_context(|| edge.process.log())?;
        let seconds = started.elapsed().as_secs_f64();
        (0..self.count)
            .try_for_each(|number| eventually("every host is served", || is_served(number)))?;
        Ok(seconds)
    }

    /// Gives a site another host, and waits until that host is served. `api` sends merge patches.
    pub(super) fn change(&self, api: &Http, edge: &Proxy, turn: usize) -> Result<Change> {
        let name = names(turn * self.count / CHANGES).0;
        let host = format!("moved-{turn}.bench.test");
        ensure!(!serves(edge, &host)?, "{host} is served before it exists");
        let patch = json!({"spec": (self.route)(&name, &host)["spec"]}).to_string();
        let path = format!("{}/{name}", self.collection);
        let mut connection = api.get("/version")?;
        connection.skip_rest()?;
        let asked = Instant::now();
        let mut reply = api.send_after(connection, "PATCH", &path, &patch)?;
        let accepted = Instant::now();
        ensure!(reply.status == 200, "cannot change {name}: {}", reply.text()?);
        while !serves(edge, &host)? {
            ensure!(accepted.elapsed() < TIMEOUT, "the change of {name} never came");
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(Change { path, asked, accepted, live: Instant::now() })
    }
}

/// Prints a row with the median and the longest of some times, and returns both in milliseconds.
pub(super) fn row(name: &str, times: impl Iterator<Item = Duration>) -> [f64; 2] {
    let times = Vec::from_iter(times.map(|time| time.as_secs_f64() * 1000.0));
    let figures @ [middle, longest] =
        [median(times.iter().copied()), times.iter().copied().fold(0.0, f64::max)];
    println!("| {name} | {middle:.1} | {longest:.1} |");
    figures
}

/// Starts the table of the changes, and returns the figures that are counted from the API server's answer.
pub(super) fn table(changes: &[Change]) -> [f64; 2] {
    table_head(&["time until", "median ms", "max ms"]);
    row("a change is live, from the request", changes.iter().map(|one| one.live - one.asked));
    row(
        "a change is live, from the API server's answer",
        changes.iter().map(|one| one.live - one.accepted),
    )
}

pub(super) fn run(binary: &Path, cluster: &Cluster, count: usize) -> Result<()> {
    let collection = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
    let sites =
        Sites { cluster, count, collection, route: |name, host| site(name, host)[2].take() };
    sites.create()?;
    let started = Instant::now();
    let edge = edge(binary, cluster, &[])?;
    let start = sites.until_served(&edge, started)?;
    let api = cluster.http()?.with("Content-Type: application/merge-patch+json");
    let changes =
        (0..CHANGES).map(|turn| sites.change(&api, &edge, turn)).collect::<Result<Vec<_>>>()?;
    let peak = peak_resident_kib(edge.process.id())? as f64 / 1024.0;
    let [_, longest] = table(&changes);
    println!("\nWith {count} Ingresses, the edge served {start:.1} s after its start.");
    target(
        longest <= 200.0,
        &format!("each of {CHANGES} changes live within 200 ms ({longest:.1} ms)"),
    );
    target(peak < 200.0, &format!("under 200 MiB ({peak:.1} MiB at the peak)"));
    Ok(())
}
