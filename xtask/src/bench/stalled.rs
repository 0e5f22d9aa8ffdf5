//! What readers that have stopped reading cost everyone else.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::Upstream;

use super::{paths, resident_mib, table_head, wrk};

pub(super) fn run(binary: &Path, length: Duration) -> Result<()> {
    let upstream = Upstream::start("")?;
    let (way, hub) = paths::towline(binary, &upstream)?;
    let (http, processes) = (hub.admin_http()?, way.processes()?);
    let mut stalled = Vec::new();
    table_head(&["stalled streams", "p50 ms", "p99 ms", "hub MiB", "agent MiB"]);
    // The last is well past what the link's budget holds.
    for count in [0, 50, 200] {
        while stalled.len() < count {
            stalled.push(http.get("/clusters/bench/large")?);
        }
        // Once to let the buffers fill, and once to measure.
        wrk::run(&way, "/small", 1, length)?;
        let report = wrk::run(&way, "/small", 1, length)?;
        let (hub_mib, agent_mib) = (resident_mib(&processes[..1])?, resident_mib(&processes[1..])?);
        println!(
            "| {count} | {:.3} | {:.3} | {hub_mib:.0} | {agent_mib:.0} |",
            report.p50_ms, report.p99_ms
        );
    }
    Ok(())
}
