//! The S3 service beside MinIO, SeaweedFS and Garage, and its listings as a bucket grows.

mod load;
mod servers;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use towline_testkit::{Netns, Run, S3Service, peak_resident_kib};

use self::load::{LARGE_BYTES, SMALL_BYTES};
use self::servers::{BUCKET, Server};
use super::paths::cpu_seconds;
use super::{median, table_head, target};

const MIB: f64 = 1_048_576.0;
const SMALL_CONNECTIONS: u32 = 16;
const LARGE_CONNECTIONS: u32 = 4;
/// How many different keys a measurement of small objects writes and reads.
const WRITTEN_KEYS: usize = 20_000;
const READ_KEYS: usize = 500;
const IDLE_TIME: Duration = Duration::from_secs(15);
const TITLES: [&str; 5] =
    ["server", "4 KiB PUT /s", "4 KiB GET /s", "64 MiB PUT MiB/s", "64 MiB GET MiB/s"];

pub(super) fn run(towline: &Path, rounds: u8, duration: Duration) -> Result<()> {
    servers::fetch()?;
    // SeaweedFS takes many fixed ports.
    Netns::new()?.enter(|| {
        rates(towline, rounds, duration)?;
        memory(towline)
    })
}

/// Takes the four measurements of [`TITLES`] once.
fn measure(server: &Server, round: u8, duration: Duration) -> Result<[f64; 4]> {
    let client = &server.client;
    let small = |line: &str, count| (0..count).map(|n| format!("{line}{n}")).collect::<Vec<_>>();
    let puts = small(&format!("PUT /{BUCKET}/round{round}/"), WRITTEN_KEYS);
    let put = load::repeat(client, &puts, SMALL_BYTES, SMALL_CONNECTIONS, duration)?;
    let gets = small(&format!("GET /{BUCKET}/small/"), READ_KEYS);
    let get = load::repeat(client, &gets, 0, SMALL_CONNECTIONS, duration)?;

    let large = small(&format!("/{BUCKET}/large{round}/"), LARGE_CONNECTIONS as usize * 2);
    let seconds = load::upload_all(client, &large, LARGE_BYTES, LARGE_CONNECTIONS)?;
    let gets = Vec::from_iter(large.iter().map(|path| format!("GET {path}")));
    let large_get = load::repeat(client, &gets, 0, LARGE_CONNECTIONS, duration)?;
    let large_put = (large.len() as u64 * LARGE_BYTES) as f64 / MIB / seconds;
    Ok([put.per_second, get.per_second, large_put, large_get.bytes_per_second / MIB])
}

fn rates(towline: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let servers = servers::ALL.iter().map(|start| start(towline)).collect::<Result<Vec<_>>>()?;
    let mut results = vec![Vec::new(); servers.len()];
    for server in &servers {
        let paths = Vec::from_iter((0..READ_KEYS).map(|n| format!("/{BUCKET}/small/{n}")));
        load::upload_all(&server.client, &paths, SMALL_BYTES, LARGE_CONNECTIONS)?;
    }
    for round in 0..rounds {
        for (server, results) in servers.iter().zip(&mut results) {
            // No server pays for what the one before it has left unwritten.
            rustix::fs::sync();
            results.push(measure(server, round, duration).context(server.name)?);
        }
    }
    let medians = Vec::from_iter(results.iter().map(|rounds| {
        [0, 1, 2, 3].map(|column| median(rounds.iter().map(|round: &[f64; 4]| round[column])))
    }));
    table_head(&TITLES);
    for (server, row) in servers.iter().zip(&medians) {
        println!("| {} | {} |", server.name, row.map(|value| format!("{value:.0}")).join(" | "));
    }
    for (column, title) in TITLES[1..].iter().enumerate() {
        let best = medians[1..].iter().map(|row| row[column]).fold(0.0, f64::max);
        let ratio = medians[0][column] / best;
        target(ratio >= 1.0, &format!("{title} is {ratio:.2} times that of the best other server"));
    }
    Ok(())
}

fn memory(towline: &Path) -> Result<()> {
    table_head(&["server", "peak MiB during one 5 GiB PUT", "seconds"]);
    let mut peaks = Vec::new();
    for start in servers::ALL {
        let server = start(towline)?;
        let seconds = load::upload_all(&server.client, &[format!("/{BUCKET}/huge")], 5 << 30, 1);
        let seconds = seconds.context(server.name)?;
        let peak = peak_resident_kib(server.id)? as f64 / 1024.0;
        println!("| {} | {peak:.0} | {seconds:.0} |", server.name);
        peaks.push(peak);
    }
    target(peaks[0] < 100.0, "memory stays under 100 MiB");
    Ok(())
}

/// Starts a service whose bucket holds at least `wanted` objects, and returns their number too.
fn filled(towline: &Path, wanted: u64) -> Result<(S3Service, u64)> {
    let service = S3Service::start(towline, "--plain-http")?;
    let client = service.client()?;
    client.put(&format!("/{BUCKET}"), "")?;
    // Signing a million requests would take longer than serving them.
    let statement = serde_json::json!({"Effect": "Allow", "Principal": "*", "Action": "s3:PutObject",
        "Resource": format!("arn:aws:s3:::{BUCKET}/*")});
    client.put(
        &format!("/{BUCKET}?policy"),
        serde_json::json!({"Statement": [statement]}).to_string(),
    )?;
    loop {
        let buckets: serde_json::Value = service.cli("bucket list -o json").ok()?.parse()?;
        let count = buckets[0]["objects"].as_u64().context("there is no count of objects")?;
        if count >= wanted {
            return Ok((service, count));
        }
        load::fill(&client, BUCKET, Duration::from_secs(1 + (wanted - count) / 100_000))?;
    }
}

/// Waits until a service has written the checkpoint that its filling made due.
fn wait_until_idle(service: &S3Service) -> Result<()> {
    loop {
        let before = cpu_seconds(&[service.id()?])?;
        std::thread::sleep(IDLE_TIME);
        if cpu_seconds(&[service.id()?])? - before < IDLE_TIME.as_secs_f64() / 50.0 {
            return Ok(());
        }
    }
}

/// Lists two buckets in turns, so that a change in the machine's speed affects both.
pub(super) fn listings(towline: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let services = [filled(towline, 100_000)?, filled(towline, 1_000_000)?];
    services.iter().try_for_each(|(service, _)| wait_until_idle(service))?;
    rustix::fs::sync();
    let pages = (0..90).map(|start| format!("GET /{BUCKET}?list-type=2&start-after={start:02}"));
    let pages = Vec::from_iter(pages);
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds * 3 {
        for ((service, _), times) in services.iter().zip(&mut times) {
            times.push(load::repeat(&service.client()?, &pages, 0, 1, duration)?.p50_ms);
        }
    }
    table_head(&["objects", "ms for a page of 1,000 keys", "each round"]);
    for ((_, count), times) in services.iter().zip(&times) {
        println!("| {count} | {:.2} | {times:.2?} |", median(times.iter().copied()));
    }
    let [small, large] = times.map(median);
    let ratio = large / small;
    target(
        ratio <= 1.1,
        &format!("a page takes {ratio:.2} times as long at ten times the objects"),
    );
    Ok(())
}
