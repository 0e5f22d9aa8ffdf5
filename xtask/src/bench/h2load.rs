//! One run of h2load.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use towline_testkit::{Run, command};

use super::paths::Endpoint;

/// Keeps 8 streams open on each of 4 HTTP/2 connections, and returns how many requests were answered.
pub(super) fn run(endpoint: &Endpoint, path: &str, duration: Duration) -> Result<f64> {
    let arguments = format!("-c4 -m8 -D{} {}{path} -H", duration.as_secs(), endpoint.url);
    let text = command("h2load")
        .args(arguments.split(' '))
        .arg(format!("Authorization: Bearer {}", endpoint.token))
        .ok()?;
    let is_clean = ["Application protocol: h2", " 0 failed, 0 errored", " 0 3xx, 0 4xx, 0 5xx"];
    ensure!(is_clean.iter().all(|part| text.contains(part)), "through {}:\n{text}", endpoint.name);
    let count = text.split_once(" succeeded").and_then(|(before, _)| before.rsplit(' ').next());
    Ok(count.context("no count")?.parse()?)
}
