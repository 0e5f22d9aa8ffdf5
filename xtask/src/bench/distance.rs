//! One stream over a line with a long round trip.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use towline_testkit::{FakeApiServer, FarLine, LineShape, Netns};

use super::{table_head, target, thin_line};

/// Linux by default lets a socket have 4 MiB in flight, with its overhead.
const RAISE_BUFFERS: &str =
    "sysctl -qw net.ipv4.tcp_wmem='4096 16384 33554432' net.ipv4.tcp_rmem='4096 131072 33554432'";
/// Larger packets keep the line itself from taking both cores.
const MTU: u16 = 9000;
const WARM_UP: Duration = Duration::from_secs(4);

/// Returns the megabytes a second of a download, once it has reached its pace.
fn measure(
    binary: &Path,
    shape: LineShape,
    raises_buffers: bool,
    duration: Duration,
) -> Result<f64> {
    let (near, far) = (Netns::new()?, Netns::new()?);
    let _line = FarLine::between(&near, &far, MTU, shape)?;
    if raises_buffers {
        [&near, &far].into_iter().try_for_each(|netns| netns.shell(RAISE_BUFFERS).map(drop))?;
    }
    let upstream = far.enter(|| FakeApiServer::start(""))?;
    std::fs::File::create(upstream.nginx.root().join("large"))?.set_len(1 << 36)?;
    let (hub, _agent) = thin_line::link(
        binary,
        &near,
        &far,
        &upstream.direct.kubeconfig(),
        &["--no-admin-binding"],
    )?;
    let mut download = near.enter(|| hub.admin_http()?.get("/clusters/far/large"))?;
    let mut read_for = |time: Duration| {
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < time {
            bytes += download.chunk()?.context("the download ended")?.len();
        }
        anyhow::Ok(bytes as f64 / 1e6 / start.elapsed().as_secs_f64())
    };
    read_for(WARM_UP)?;
    read_for(duration)
}

pub(super) fn run(binary: &Path, duration: Duration) -> Result<()> {
    table_head(&["round trip ms", "loss", "MB/s with Linux's buffers", "MB/s with 32 MiB"]);
    let mut rates = Vec::new();
    for (millis, loss) in [(50, 0.0), (200, 0.0), (200, 0.01)] {
        let shape = LineShape { round_trip: Duration::from_millis(millis), megabits: 1000, loss };
        let (plain, raised) =
            (measure(binary, shape, false, duration)?, measure(binary, shape, true, duration)?);
        println!("| {millis} | {}% | {plain:.1} | {raised:.1} |", loss * 100.0);
        rates.push(raised);
    }
    println!();
    target(
        rates[1] >= 50.0,
        &format!(
            "one stream moves 50 MB/s at 200 ms, if the kernel allows it ({:.0} MB/s)",
            rates[1]
        ),
    );
    Ok(())
}
