//! CPU for HTTP/2 and for large bodies through each proxy, all over TLS.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use towline_testkit::scratch;

use super::LARGE_BYTES;
use crate::bench::paths::{Endpoint, cpu_seconds};
use crate::bench::{h2load, median, table_head, wrk};

const CONNECTIONS: u32 = 4;

/// A load's name, and the function that runs it and returns the number of requests.
type Load<'a> = (&'static str, &'a dyn Fn(&Endpoint) -> Result<f64>);

pub(super) fn compare(endpoints: &[Endpoint], rounds: u8, duration: Duration) -> Result<()> {
    let dir = scratch("loads")?;
    let upload = dir.path().join("upload.lua");
    let lua = format!(
        "wrk.method = 'PUT'; wrk.path = '/large/up'; wrk.body = string.rep('x', {LARGE_BYTES})"
    );
    fs::write(&upload, lua)?;
    let loads: [Load<'_>; 4] = [
        ("HTTP/2, 1 KiB down", &|to| h2load::run(to, "/", duration)),
        ("HTTP/2, 1 MiB down", &|to| h2load::run(to, "/large/down", duration)),
        ("HTTP/1.1, 1 MiB down", &|to| {
            Ok(wrk::run(to, "/large/down", CONNECTIONS, duration)?.requests)
        }),
        ("HTTP/1.1, 1 MiB up", &|to| {
            Ok(wrk::run_script(to, &upload, CONNECTIONS, duration)?.requests)
        }),
    ];

    let names = endpoints.iter().map(|endpoint| endpoint.name);
    table_head(&Vec::from_iter(["CPU µs/request, TLS"].into_iter().chain(names)));
    for (name, load) in loads {
        let mut samples = vec![Vec::new(); endpoints.len()];
        for round in 0..usize::from(rounds) {
            for index in (0..endpoints.len()).map(|turn| (turn + round) % endpoints.len()) {
                let processes = endpoints[index].processes()?;
                let before = cpu_seconds(&processes)?;
                let requests = load(&endpoints[index])?;
                samples[index].push((cpu_seconds(&processes)? - before) * 1e6 / requests);
            }
        }
        let cells = Vec::from_iter(samples.into_iter().map(|all| format!("{:.1}", median(all))));
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
