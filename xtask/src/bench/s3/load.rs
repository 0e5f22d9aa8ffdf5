//! The load on an S3 server. No two bodies are alike, since Garage stores equal blocks only once.

use std::fs;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::Result;
use towline_testkit::{S3Client, scratch};

use crate::bench::paths::Endpoint;
use crate::bench::wrk::{self, Report};

pub(super) const SMALL_BYTES: u64 = 4096;
pub(super) const LARGE_BYTES: u64 = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
const STAMP_BYTES: usize = 16;
const FILL_CONNECTIONS: u32 = 256;

/// Sends the requests in the file `heads` in turn. Each body starts with a number that no other body has.
const REPEAT: &str = r#"
local function read(name) return io.open(folder .. "/" .. name, "rb"):read("*a") end
local heads, body, sent = {}, read("body"), 0
for head in read("heads"):gmatch(".-\r\n\r\n") do heads[#heads + 1] = head end
request = function()
  sent = sent + 1
  local head = heads[sent % #heads + 1]
  return body == "" and head or head .. string.format("%016d", sent) .. body:sub(17)
end
"#;

/// Writes empty objects under keys in no order.
const FILL: &str = r#"
request = function()
  return wrk.format("PUT", string.format("/%s/%09d/%09d", bucket, math.random(0, 999999999), math.random(0, 999999999)), nil, "")
end
"#;

fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}

fn run(client: &S3Client, script: &str, connections: u32, duration: Duration) -> Result<Report> {
    let dir = scratch("wrk")?;
    let file = dir.path().join("load.lua");
    fs::write(&file, script)?;
    let endpoint = Endpoint::new("S3", client.endpoint.clone(), Vec::new(), ());
    wrk::run_script(&endpoint, &file, connections, duration)
}

/// Signs requests such as `GET /bucket/key`, and has wrk send them over and over with bodies of `size` bytes.
pub(super) fn repeat(
    client: &S3Client,
    lines: &[String],
    size: u64,
    connections: u32,
    duration: Duration,
) -> Result<Report> {
    let length = size.to_string();
    let headers = Vec::from_iter((size > 0).then_some(("content-length", length.as_str())));
    let mut heads = String::new();
    for line in lines {
        heads += &format!("{line} HTTP/1.1\r\n");
        for (name, value) in &client.head(line, &headers)?.headers {
            heads += &format!("{name}: {}\r\n", value.to_str()?);
        }
        heads += "\r\n";
    }
    let dir = scratch("requests")?;
    fs::write(dir.path().join("heads"), heads)?;
    fs::write(dir.path().join("body"), random(size.try_into()?))?;
    run(client, &format!("folder = {:?}{REPEAT}", dir.path()), connections, duration)
}

/// Adds empty objects to a bucket that anybody may write to.
pub(super) fn fill(client: &S3Client, bucket: &str, duration: Duration) -> Result<()> {
    let script = format!("bucket = {bucket:?} math.randomseed({}){FILL}", fastrand::u32(..));
    run(client, &script, FILL_CONNECTIONS, duration).map(drop)
}

/// An endless stream of one block of random bytes, whose start changes each time.
struct Noise {
    block: io::Cursor<Vec<u8>>,
}

impl Read for Noise {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == BLOCK_BYTES as u64 {
            self.block.set_position(0);
        }
        if self.block.position() == 0 {
            fastrand::fill(&mut self.block.get_mut()[..STAMP_BYTES]);
        }
        self.block.read(buffer)
    }
}

/// Writes `size` bytes to each path over several connections, and returns the seconds that it took.
pub(super) fn upload_all(
    client: &S3Client,
    paths: &[String],
    size: u64,
    connections: u32,
) -> Result<f64> {
    let block = random(BLOCK_BYTES);
    let upload = |path: &String| {
        let head = client.head(&format!("PUT {path}"), &[("content-length", &size.to_string())])?;
        let noise = Noise { block: io::Cursor::new(block.clone()) };
        client.stream(head, &mut noise.take(size))?.ok().map(drop)
    };
    let began = Instant::now();
    std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(connections as usize));
        let threads =
            Vec::from_iter(shares.map(|share| scope.spawn(|| share.iter().try_for_each(upload))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no upload panics"))
    })?;
    Ok(began.elapsed().as_secs_f64())
}
