//! Concurrent writes under `kill -9`, a store that dies, flipped bytes and a full disk.

use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use towline_testkit::{Run, S3Client, S3Service, command, eventually};

use super::{MIRRORED, content, delete_index, files, flip, has_chunks, reaches};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [kills_a_dying_store_and_flipped_bytes_lose_nothing],
    Root: [a_full_disk_refuses_writes_and_still_deletes],
    Conformance: [forty_faults_lose_nothing_on_sqlite, forty_faults_lose_nothing_on_postgresql],
}

const WRITERS: usize = 4;
const KEYS_OF_A_WRITER: usize = 5;

/// The seed and the size of an object's content, or `None` if the object is deleted.
type State = Option<(u64, usize)>;

/// What an object may be: its last acknowledged state, or that of any later write that got no answer.
struct Object {
    path: String,
    possible: Vec<State>,
}

impl Object {
    fn write(&mut self, client: &S3Client, rng: &mut Rng, largest: usize) -> bool {
        let size = [rng.usize(..5000), rng.usize(..300_000), rng.usize(..largest)]
            [rng.choice([0, 0, 0, 0, 0, 1, 1, 2]).unwrap()];
        let state = (rng.u8(..5) > 0).then_some((rng.u64(..), size.min(largest)));
        let reply = match state {
            Some((seed, size)) => {
                client.send(&format!("PUT {}", self.path), &[], content(seed, size))
            }
            None => client.ask(&format!("DELETE {}", self.path)),
        };
        let is_acknowledged = reply.is_ok_and(|reply| reply.status < 300);
        self.possible.retain(|_| !is_acknowledged);
        self.possible.push(state);
        is_acknowledged
    }

    /// Fails if the service gives no answer, and panics if it gives a wrong one.
    fn check(&self, client: &S3Client) -> Result<()> {
        let reply = client.ask(&format!("GET {}", self.path))?;
        let found = if reply.code() == "NoSuchKey" { None } else { Some(reply.ok()?.body) };
        let is_found = |state: &State| state.map(|(seed, size)| content(seed, size)) == found;
        assert!(
            self.possible.iter().any(is_found),
            "{} has {:?} bytes, and is none of {:?}",
            self.path,
            found.map(|bytes| bytes.len()),
            self.possible
        );
        Ok(())
    }
}

/// Writers that go on through any fault, and read back what they have written.
#[derive(Default)]
struct Load {
    acknowledged: AtomicUsize,
    is_over: AtomicBool,
    objects: Mutex<Vec<Object>>,
}

impl Load {
    fn write(&self, client: &S3Client, writer: usize, largest: usize) {
        let mut rng = Rng::with_seed(writer as u64);
        let new = |key| Object { path: format!("/box/{writer}/{key}"), possible: vec![None] };
        let mut objects = Vec::from_iter((0..KEYS_OF_A_WRITER).map(new));
        while !self.is_over.load(Ordering::Relaxed) {
            if objects[rng.usize(..KEYS_OF_A_WRITER)].write(client, &mut rng, largest) {
                self.acknowledged.fetch_add(1, Ordering::Relaxed);
            } else {
                std::thread::sleep(Duration::from_millis(20));
            }
            let _ = objects[rng.usize(..KEYS_OF_A_WRITER)].check(client);
        }
        self.objects.lock().unwrap().extend(objects);
    }

    fn gets_on(&self, writes: usize) -> Result<()> {
        let goal = self.acknowledged.load(Ordering::Relaxed) + writes;
        eventually("more writes are acknowledged", || {
            ensure!(self.acknowledged.load(Ordering::Relaxed) >= goal);
            Ok(())
        })
    }

    /// Runs `faults` beside the writers, and returns the objects.
    fn during(
        client: &S3Client,
        largest: usize,
        faults: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Vec<Object>> {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let load = Self::default();
        std::thread::scope(|scope| {
            let load = &load;
            let _stop = Stop(&load.is_over);
            (0..WRITERS)
                .for_each(|writer| drop(scope.spawn(move || load.write(client, writer, largest))));
            faults(load)
        })?;
        Ok(load.objects.into_inner()?)
    }
}

fn check_all(service: &S3Service, objects: &[Object]) -> Result<()> {
    let client = service.client()?;
    objects.iter().try_for_each(|object| object.check(&client))
}

/// Runs faults of each kind in turn, and then loses the index and the first store.
fn survive(
    mut service: S3Service,
    rounds: usize,
    lose_index: impl FnOnce(&mut S3Service) -> Result<()>,
) -> Result<()> {
    let client = service.client()?;
    client.put("/box", "")?;
    let mut rng = Rng::with_seed(rounds as u64);
    let objects = Load::during(&client, 6 << 20, |load| {
        for round in 0..rounds {
            load.gets_on(rng.usize(3..25))?;
            match round % 4 {
                1 => {
                    fs::rename(service.path("b"), service.path("away"))?;
                    reaches(&service, 1, "offline")?;
                    service.restart()?;
                    fs::rename(service.path("away"), service.path("b"))?;
                }
                3 => {
                    // Only one store is harmed, so that a good copy of everything is left. A file may be
                    // deleted or still be growing, so it is changed in place.
                    for path in rng.choose_multiple(files(&service.path("b"), "/blobs/"), 10) {
                        let _ = flip(&path, rng.usize(..));
                    }
                }
                _ => service.restart()?,
            }
        }
        load.gets_on(10)
    })?;
    check_all(&service, &objects)?;
    service.cli("scrub --wait").ok()?;

    service.kill();
    lose_index(&mut service)?;
    fs::remove_dir_all(service.path("a"))?;
    service.cli("rebuild --store b=file://{}/b").ok()?;
    service.restart()?;
    check_all(&service, &objects)
}

fn kills_a_dying_store_and_flipped_bytes_lose_nothing(_: &World) -> Result<()> {
    survive(S3Service::start(binary(), MIRRORED)?, 8, |service| delete_index(service))
}

fn forty_faults_lose_nothing_on_sqlite(_: &World) -> Result<()> {
    survive(S3Service::start(binary(), MIRRORED)?, 40, |service| delete_index(service))
}

fn forty_faults_lose_nothing_on_postgresql(world: &World) -> Result<()> {
    let mut service = S3Service::new(binary(), MIRRORED)?;
    service.variables = vec![("TOWLINE_DATABASE".into(), world.database()?)];
    service.restart()?;
    survive(service, 40, |service| {
        service.variables = vec![("TOWLINE_DATABASE".into(), world.database()?)];
        Ok(())
    })
}

/// A file system in memory, which is unmounted when this is dropped.
struct SmallDisk(std::path::PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = command("umount").arg("--lazy").arg(&self.0).ok();
    }
}

fn a_full_disk_refuses_writes_and_still_deletes(_: &World) -> Result<()> {
    let mut service = S3Service::new(binary(), "--store small=file://{}/disk")?;
    let disk = SmallDisk(service.path("disk"));
    command("mount")
        .args(["--mkdir", "-t", "tmpfs", "-o", "size=40m", "tmpfs"])
        .arg(&disk.0)
        .ok()?;
    service.restart()?;
    let client = service.client()?;
    client.put("/box", "")?;
    client.put("/box/kept", "the earlier version")?;
    let refused = client.send("PUT /box/kept", &[], content(1, 45 << 20));
    assert!(refused.is_err() || refused?.code() == "InsufficientStorage");
    assert_eq!(client.get("/box/kept")?, b"the earlier version");
    has_chunks(&disk.0, 1)?;

    // Another program takes the last byte, so that even the journal cannot be written.
    let objects = Load::during(&client, 500_000, |load| {
        load.gets_on(20)?;
        assert!(fs::write(disk.0.join("filler"), vec![0; 40 << 20]).is_err());
        reaches(&service, 0, "full")?;
        assert_says(&service.cli("status").run()?.stderr, "the store small is full");
        fs::remove_file(disk.0.join("filler"))?;
        load.gets_on(20)
    })?;
    check_all(&service, &objects)?;

    let mut written = 0;
    while client.put(&format!("/box/fill/{written}"), content(2, 500_000)).is_ok() {
        written += 1;
    }
    (0..written)
        .try_for_each(|number| client.ask(&format!("DELETE /box/fill/{number}"))?.ok().map(drop))?;
    eventually("the room is back", || client.put("/box/large", content(3, 10 << 20)))?;
    service.kill();
    delete_index(&service)?;
    service.restart()?;
    check_all(&service, &objects)
}
