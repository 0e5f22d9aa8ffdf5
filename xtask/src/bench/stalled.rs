//! What readers that have stopped reading cost everyone else.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::FakeApiServer;

use super::{paths, resident_mib, table_head, wrk};

pub(super) fn run(binary: &Path, duration: Duration) -> Result<()> {
    let upstream = FakeApiServer::start("")?;
    let (endpoint, hub) = paths::towline(binary, &upstream)?;
    let http = hub.admin_http()?;
    let processes = endpoint.processes()?;
    let mut stalled = Vec::new();
    table_head(&["stalled streams", "p50 ms", "p99 ms", "hub MiB", "agent MiB"]);
    // The last count is well past what the link's memory budget holds.
    for count in [0, 50, 200] {
        while stalled.len() < count {
            stalled.push(http.get("/clusters/bench/large")?);
        }
        // The first run lets the buffers fill, and the second is measured.
        wrk::run(&endpoint, "/small", 1, duration)?;
        let report = wrk::run(&endpoint, "/small", 1, duration)?;
        let hub_mib = resident_mib(&processes[..1])?;
        let agent_mib = resident_mib(&processes[1..])?;
        println!(
            "| {count} | {:.3} | {:.3} | {hub_mib:.0} | {agent_mib:.0} |",
            report.p50_ms, report.p99_ms
        );
    }
    Ok(())
}
