//! `towline s3`, with real clients, real disks and real faults.

pub(crate) mod access;
pub(crate) mod claims;
pub(crate) mod clients;
pub(crate) mod clouds;
pub(crate) mod faults;
pub(crate) mod input;
pub(crate) mod model;
pub(crate) mod recovery;
pub(crate) mod stores;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use towline_testkit::{S3Client, S3Service, eventually};

use crate::binary;

const MIRRORED: &str = "--store a=file://{}/a --store b=file://{}/b";
const MASTER_KEY: &str = "1111111111111111111111111111111111111111111111111111111111111111";

/// Starts a service that has the bucket `box`.
fn with_bucket(flags: &str) -> Result<(S3Service, S3Client)> {
    let service = S3Service::start(binary(), flags)?;
    let client = service.client()?;
    client.put("/box", "")?;
    Ok((service, client))
}

/// Starts a replica on a database. All replicas have [`MASTER_KEY`].
fn replica(database: &str, flags: &str) -> Result<S3Service> {
    let mut service = S3Service::new(binary(), flags)?;
    service.variables = vec![
        ("TOWLINE_DATABASE".into(), database.into()),
        ("TOWLINE_MASTER_KEY".into(), MASTER_KEY.into()),
    ];
    service.restart().map(|()| service)
}

/// Returns bytes that depend only on `seed`, and in which no stretch repeats within a large object.
fn content(seed: u64, size: usize) -> Vec<u8> {
    let mut block = vec![0; size.min(65_521)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(size.div_ceil(block.len().max(1)));
    bytes.truncate(size);
    bytes
}

/// Writes objects of sizes that end within a frame, at its end, and past a chunk. Returns their paths and contents.
fn fill(client: &S3Client, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let sizes = [0, 1, 4096, 65_536, 65_537, 262_144, 300_000, (4 << 20) + 70_000];
    let objects =
        Vec::from_iter(sizes.map(|size| (format!("{prefix}{size}"), content(size as u64, size))));
    objects.iter().try_for_each(|(path, bytes)| client.put(path, bytes).map(drop))?;
    Ok(objects)
}

fn check_all(client: &S3Client, objects: &[(String, Vec<u8>)]) -> Result<()> {
    for (path, bytes) in objects {
        ensure!(client.get(path)? == *bytes, "{path} has other bytes");
    }
    Ok(())
}

/// Returns the files under `folder` whose path has `part` in it, in order.
fn files(folder: &Path, part: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all: Vec<_> = entries
        .flat_map(|path| if path.is_dir() { files(&path, part) } else { vec![path] })
        .collect();
    all.retain(|path| path.to_string_lossy().contains(part));
    all.sort();
    all
}

/// Flips one bit of a file in place.
fn flip(path: &Path, position: usize) -> Result<()> {
    let file = fs::File::options().read(true).write(true).open(path)?;
    let position =
        (position as u64).checked_rem(file.metadata()?.len()).context("the file is empty")?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, position)?;
    Ok(file.write_all_at(&[byte[0] ^ 0x10], position)?)
}

fn delete_index(service: &S3Service) -> Result<()> {
    files(&service.path("data"), "/index.db").iter().try_for_each(fs::remove_file)?;
    Ok(())
}

/// Waits until the store at this position in the status has a state.
fn reaches(service: &S3Service, store: usize, state: &str) -> Result<()> {
    eventually(&format!("store {store} is {state}"), || {
        let status = service.status()?;
        ensure!(status["stores"][store]["state"] == state, "{status}");
        Ok(())
    })
}

/// Waits until a store's folder has this many chunks.
fn has_chunks(store: &Path, count: usize) -> Result<()> {
    eventually(&format!("{} has {count} chunks", store.display()), || {
        let found = files(store, "/blobs/").len();
        ensure!(found == count, "it has {found}");
        Ok(())
    })
}
