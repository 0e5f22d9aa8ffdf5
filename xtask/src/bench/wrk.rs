//! One run of wrk.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use towline_testkit::{Run, command};

use super::paths::Endpoint;

#[derive(Debug, PartialEq)]
pub(super) struct Report {
    pub(super) requests: f64,
    pub(super) per_second: f64,
    pub(super) bytes_per_second: f64,
    pub(super) p50_ms: f64,
    pub(super) p99_ms: f64,
}

pub(super) fn run(
    endpoint: &Endpoint,
    path: &str,
    connections: u32,
    duration: Duration,
) -> Result<Report> {
    // The token may appear on the command line, since it is valid only at a hub that ends with this run.
    let arguments = format!(
        "--latency --timeout 60s -t1 -c{connections} -d{}s {}{path} -H",
        duration.as_secs(),
        endpoint.url
    );
    let text = command("wrk")
        .args(arguments.split(' '))
        .arg(format!("Authorization: Bearer {}", endpoint.token))
        .ok()?;
    parse(&text).with_context(|| format!("through {}:\n{text}", endpoint.name))
}

/// Runs wrk with the one request that the Lua in `script` builds.
pub(super) fn run_script(
    endpoint: &Endpoint,
    script: &Path,
    connections: u32,
    duration: Duration,
) -> Result<Report> {
    let arguments = format!(
        "--latency --timeout 60s -t1 -c{connections} -d{}s {} -s",
        duration.as_secs(),
        endpoint.url
    );
    let text = command("wrk").args(arguments.split(' ')).arg(script).ok()?;
    parse(&text).with_context(|| format!("through {}:\n{text}", endpoint.name))
}

fn parse(text: &str) -> Result<Report> {
    ensure!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "some requests failed");
    let after = |label: &str, units: &[(&str, f64)]| {
        let value = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(label))
            .with_context(|| format!("no {label}"))?
            .trim();
        let scaled = units
            .iter()
            .find_map(|(unit, size)| Some(value.strip_suffix(unit)?.parse::<f64>().ok()? * size));
        scaled.with_context(|| format!("cannot read {value}"))
    };
    let milliseconds = [("us", 0.001), ("ms", 1.0), ("s", 1000.0)];
    let bytes = [("GB", 1_073_741_824.0), ("MB", 1_048_576.0), ("KB", 1024.0), ("B", 1.0)];
    let count =
        text.lines().find_map(|line| line.split_once(" requests in ")).context("no count")?.0;
    Ok(Report {
        requests: count.trim().parse()?,
        per_second: after("Requests/sec:", &[("", 1.0)])?,
        bytes_per_second: after("Transfer/sec:", &bytes)?,
        p50_ms: after("50%", &milliseconds)?,
        p99_ms: after("99%", &milliseconds)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "  50%  500.00us\n  99%    1.50ms\n  30 requests in 3.00s, 6MB read\nRequests/sec:  10.00\nTransfer/sec:  2.00MB\n";

    #[test]
    fn units_are_converted() {
        let expected = Report {
            requests: 30.0,
            per_second: 10.0,
            bytes_per_second: 2_097_152.0,
            p50_ms: 0.5,
            p99_ms: 1.5,
        };
        assert_eq!(parse(TEXT).unwrap(), expected);
    }

    #[test]
    fn quick_refusals_do_not_count_as_speed() {
        assert!(parse(&format!("{TEXT}  Non-2xx or 3xx responses: 3\n")).is_err());
    }
}
