//! CPU for a request through the firewall, beside nginx with libmodsecurity, and as bodies grow.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{
    Cluster, Crs, ModSecurity, Run, command, eventually, peak_resident_kib, scratch,
};

use super::{BACKEND_IP, BACKEND_PORT, create, edge, site};
use crate::bench::paths::{Endpoint, cpu_seconds};
use crate::bench::{median, table_head, target, wrk};

const CONNECTIONS: u32 = 8;
const HOST: &str = "shop.example";
const HEADERS: [(&str, &str); 6] = [
    (
        "User-Agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
    ),
    ("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"),
    ("Accept-Language", "en-GB,en;q=0.5"),
    ("Accept-Encoding", "gzip, deflate, br"),
    ("Referer", "https://shop.example/products/garden-tools"),
    (
        "Cookie",
        "session=8f14e45fceea167a5a36dedd4bea2543; theme=dark; _ga=GA1.2.1234567890.1700000000; cart=3",
    ),
];
const QUERY: &str =
    "/search?q=blue+garden+hose&page=2&sort=price_asc&category=outdoor&utm_source=newsletter";
const JSON: &str = "application/json";

/// Writes a script for wrk. A request with a body is a POST, whose content type is `kind`.
fn script(dir: &Path, name: &str, host: &str, kind: &str, body: &str) -> Result<PathBuf> {
    let [file, script] = ["body", "lua"].map(|ending| dir.join(format!("{name}.{ending}")));
    let mut text = String::from_iter(
        HEADERS
            .iter()
            .chain(&[("Host", host)])
            .map(|(name, value)| format!("wrk.headers[{name:?}] = {value:?}\n")),
    );
    text += &match body.is_empty() {
        true => format!("wrk.path = {QUERY:?}\n"),
        false => format!(
            "wrk.method = 'POST'; wrk.path = '/api/orders'; wrk.headers['Content-Type'] = {kind:?}; wrk.body = io.open({file:?}):read('*a')\n"
        ),
    };
    fs::write(file, body).and_then(|()| fs::write(&script, text))?;
    Ok(script)
}

/// Returns a shop order in JSON, with enough items to be `bytes` long.
fn order(bytes: usize) -> String {
    let item = |number: usize| {
        json!({"sku": format!("GH-{:05}", number * 37), "name": format!("Garden hose, {number} m"), "quantity": number % 5 + 1, "price": 19.95,
            "gift": number.is_multiple_of(2), "note": "Please leave it with the neighbour at number 12 if nobody is home."})
    };
    let mut order = json!({"customer": {"name": "Sam Taylor", "email": "sam.taylor@mail.example"}, "placed": "2026-05-14T10:15:00Z", "comment": ""});
    order["items"] = (1..(bytes - 100) / (item(bytes).to_string().len() + 1)).map(item).collect();
    order["comment"] = "Thank you. "
        .chars()
        .cycle()
        .take(bytes - order.to_string().len())
        .collect::<String>()
        .into();
    order.to_string()
}

/// Returns the microseconds of CPU per request.
fn measure(
    endpoint: &Endpoint,
    script: &Path,
    connections: u32,
    duration: Duration,
) -> Result<f64> {
    let before = cpu_seconds(&endpoint.processes()?)?;
    let report = wrk::run_script(endpoint, script, connections, duration)?;
    Ok((cpu_seconds(&endpoint.processes()?)? - before) * 1e6 / report.requests)
}

/// Returns a proxy's endpoint once its firewall blocks an attack and passes a harmless request.
fn endpoint(name: &'static str, port: u16, process: u32) -> Result<Endpoint> {
    let url = format!("http://127.0.0.1:{port}");
    eventually(&format!("{name} blocks, and passes"), || {
        for (query, expected) in [("a=1", "200"), ("a=%3Cscript%3E", "403")] {
            let mut curl = command("curl");
            curl.args([
                "-s",
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                "-H",
                &format!("Host: {HOST}"),
                &format!("{url}/?{query}"),
            ]);
            let status = curl.ok()?;
            ensure!(status == expected, "{query} gets {status}");
        }
        Ok(())
    })?;
    Ok(Endpoint::new(name, url, vec![process], ()))
}

fn beside_libmodsecurity(
    own: &Endpoint,
    theirs: &Endpoint,
    dir: &Path,
    rounds: u8,
    duration: Duration,
) -> Result<()> {
    let mut rows = Vec::new();
    let body = order(4096);
    for (name, body) in [("GET with a query and cookies", ""), ("POST of 4 KiB of JSON", &body)] {
        let guarded = script(dir, "guarded", HOST, JSON, body)?;
        let open = script(dir, "open", "open.example", JSON, body)?;
        let mut samples = [const { Vec::new() }; 3];
        for round in 0..usize::from(rounds) {
            for index in (0..3).map(|turn| (turn + round) % 3) {
                let (endpoint, script) = [(theirs, &guarded), (own, &guarded), (own, &open)][index];
                samples[index].push(measure(endpoint, script, CONNECTIONS, duration)?);
            }
        }
        rows.push((name, samples.map(median)));
    }
    table_head(&[
        "CPU µs/request",
        "nginx with libmodsecurity",
        "towline edge",
        "towline edge, firewall off",
    ]);
    rows.iter().for_each(|(name, [theirs, own, open])| {
        println!("| {name} | {theirs:.0} | {own:.0} | {open:.0} |")
    });
    println!();
    for (name, [theirs, own, _]) in rows {
        target(
            own * 20.0 <= theirs,
            &format!("at most a twentieth of libmodsecurity's CPU, {name} (1/{:.0})", theirs / own),
        );
    }
    Ok(())
}

fn repeated(start: &str, piece: &str, end: &str, bytes: usize) -> String {
    [start, &piece.repeat((bytes - start.len() - end.len()) / piece.len()), end].concat()
}

fn as_bodies_grow(endpoint: &Endpoint, dir: &Path) -> Result<()> {
    const FORM: &str = "application/x-www-form-urlencoded";
    const FILE: &str = "--b\r\nContent-Disposition: form-data; name=a; filename=a.txt\r\n\r\n";
    /// A kind of body: its name, its content type, its size limit, and the function that generates it.
    type Shape = (&'static str, &'static str, usize, fn(usize) -> String);
    let shapes: [Shape; 7] = [
        ("JSON, many values", JSON, 1 << 19, order),
        ("JSON, one text", JSON, 1 << 20, |bytes| {
            repeated(
                "{\"a\":\"",
                "It's 9 o'clock (or later); select one & <b>go</b>. ",
                "\"}",
                bytes,
            )
        }),
        ("form, one value of marks", FORM, 1 << 20, |bytes| {
            repeated("a=", "%27%22%3C(%60$%7B/*%5C..;", "", bytes)
        }),
        ("form, many attacks", FORM, 1 << 20, |bytes| {
            repeated(
                "",
                "a=%3Cscript%3Ealert(1)%3C/script%3E+1'+or+1=1--+;cat+/etc/passwd&",
                "",
                bytes,
            )
        }),
        ("XML", "text/xml", 1 << 20, |bytes| {
            repeated("<a>", "<item id=\"7\">Garden hose &amp; reel, 20 m</item>", "</a>", bytes)
        }),
        ("multipart, one file", "multipart/form-data; boundary=b", 12 << 20, |bytes| {
            repeated(FILE, "A line of the file.\r\n", "\r\n--b--\r\n", bytes)
        }),
        ("not parsed", "application/octet-stream", 12 << 20, |bytes| {
            repeated("", "(a%'\\<.$", "", bytes)
        }),
    ];
    table_head(&["CPU ns/byte", "limit", "at 1/16 of it", "at 1/4", "at the limit"]);
    let mut worst: f64 = 0.0;
    for (name, kind, limit, make) in shapes {
        let mut pace = Vec::new();
        for bytes in [limit / 16, limit / 4, limit] {
            let script = script(dir, "growing", "watched.example", kind, &make(bytes))?;
            pace.push(
                measure(
                    endpoint,
                    &script,
                    1,
                    Duration::from_secs(if bytes == limit { 6 } else { 2 }),
                )? * 1000.0
                    / bytes as f64,
            );
        }
        println!(
            "| {name} | {} KiB | {:.0} | {:.0} | {:.0} |",
            limit >> 10,
            pace[0],
            pace[1],
            pace[2]
        );
        worst = worst.max(pace[2] / pace[0]);
    }
    println!();
    target(
        worst < 2.0,
        &format!(
            "16 times the bytes take under twice the time for each (at worst {worst:.2} times)"
        ),
    );
    Ok(())
}

pub(super) fn run(binary: &Path, cluster: &Cluster, rounds: u8, duration: Duration) -> Result<()> {
    for (name, mode) in [("open", "off"), ("watched", "detect"), ("shop", "block")] {
        let mut objects = site(name, &format!("{name}.example"));
        objects[2]["metadata"]["annotations"] = json!({"towline.dev/firewall": mode});
        objects.iter().try_for_each(|object| create(cluster, object))?;
    }
    let crs = Crs::new(1, false)?;
    let dir = scratch("firewall")?;
    let edge =
        edge(binary, cluster, &["--threads", "1", "--rules", &crs.path().to_string_lossy()])?;
    let reference =
        ModSecurity::start(&crs.path(), &format!("{BACKEND_IP}:{BACKEND_PORT}"), false)?;
    let own = endpoint(edge.name, edge.http, edge.process.id())?;
    beside_libmodsecurity(
        &own,
        &endpoint("libmodsecurity", reference.port, reference.process.id())?,
        dir.path(),
        rounds,
        duration,
    )?;
    println!(
        "The edge's memory has peaked at {} MiB.",
        peak_resident_kib(edge.process.id())? >> 10
    );
    as_bodies_grow(&own, dir.path())?;
    ensure!(!edge.process.log().contains("was given up"), "a body has spent its budget");
    Ok(())
}
