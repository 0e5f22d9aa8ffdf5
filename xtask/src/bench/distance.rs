//! One stream over a link with a long round trip.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::{FakeApiServer, FaultProxy, Hub};

use super::{median, paths, table_head, target, wrk};

pub(super) fn run(binary: &Path, rounds: u8, duration: Duration) -> Result<()> {
    let upstream = FakeApiServer::start("")?;
    table_head(&["round trip ms", "p50 ms", "bulk MB/s"]);
    let mut rates = Vec::new();
    for round_trip in [50, 200] {
        let hub = Hub::start(binary, &[])?;
        let proxy = FaultProxy::to(&[hub.port])?;
        proxy.set_delay(Duration::from_millis(round_trip / 2));
        let endpoint = paths::through(&hub, &upstream, &["--hub", &proxy.url()])?;
        let bulk = (0..rounds)
            .map(|_| Ok(wrk::run(&endpoint, "/large", 1, duration)?.bytes_per_second / 1e6));
        let rate = median(bulk.collect::<Result<Vec<_>>>()?);
        println!(
            "| {round_trip} | {:.1} | {rate:.0} |",
            wrk::run(&endpoint, "/small", 1, duration)?.p50_ms
        );
        rates.push(rate);
    }
    println!();
    target(
        rates[0] >= 40.0,
        &format!("at least 40 MB/s on one stream at 50 ms ({:.0} MB/s)", rates[0]),
    );
    Ok(())
}
