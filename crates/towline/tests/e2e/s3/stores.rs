//! Mirroring, spreading, repairing, adding and draining, all while the service runs.

use std::fs;

use anyhow::{Result, ensure};
use towline_testkit::{Run, eventually};

use super::{MIRRORED, check_all, content, files, fill, flip, has_chunks, reaches, with_bucket};
use crate::access::assert_fails;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        reads_pass_over_bad_copies_and_a_scrub_repairs_them,
        the_only_copy_is_never_served_damaged,
        a_mirror_writes_only_with_as_many_stores_as_it_asks,
        stores_are_added_and_drained_while_serving,
        draining_the_dead_store_of_an_only_copy_names_the_object,
    ],
}

fn reads_pass_over_bad_copies_and_a_scrub_repairs_them(_: &World) -> Result<()> {
    let (service, client) = with_bucket(MIRRORED)?;
    let objects = fill(&client, "/box/")?;
    let [a, b] = ["a", "b"].map(|name| {
        let mut chunks = files(&service.path(name), "/blobs/");
        chunks.sort_by_cached_key(|path| fs::metadata(path).unwrap().len());
        chunks
    });
    let harm = || {
        fs::remove_file(&a[0])?;
        fs::write(&b[1], "short")?;
        a[2..].iter().try_for_each(|path| flip(path, 100))?;
        // Both copies of the large chunk are bad, each in another frame.
        b.iter()
            .filter(|path| fs::metadata(path).is_ok_and(|file| file.len() > 4 << 20))
            .try_for_each(|path| flip(path, 70_000))
    };
    harm()?;
    service.cli("scrub --wait").ok()?;
    assert!(a.iter().zip(&b).all(|(a, b)| fs::read(a).unwrap() == fs::read(b).unwrap()));
    harm()?;
    check_all(&client, &objects)
}

fn the_only_copy_is_never_served_damaged(_: &World) -> Result<()> {
    let (service, client) = with_bucket("")?;
    let bytes = content(1, 2 << 20);
    client.put("/box/harmed", &bytes)?;
    flip(&files(&service.path("data/store"), "/blobs/")[0], 1 << 20)?;
    assert!(client.ask("GET /box/harmed").is_err(), "the response is cut");
    assert_eq!(
        client.send("GET /box/harmed", &[("range", "bytes=1040000-")], [])?.code(),
        "InternalError"
    );
    assert_eq!(client.send("GET /box/harmed", &[("range", "bytes=0-99")], [])?.body, bytes[..100]);
    assert_fails(service.cli("scrub --wait").run()?, 1, "Lost: box/harmed");
    client.put("/box/harmed", &bytes)?;
    eventually("the loss is forgotten", || service.cli("status").ok()).map(drop)
}

fn a_mirror_writes_only_with_as_many_stores_as_it_asks(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket(MIRRORED)?;
    let mut objects = fill(&client, "/box/old")?;
    fs::rename(service.path("b"), service.path("away"))?;
    assert_eq!(client.send("PUT /box/old1", &[], "refused")?.code(), "ServiceUnavailable");
    reaches(&service, 1, "offline")?;
    assert_fails(service.cli("status").run()?, 1, "the class default takes no writes");
    assert_eq!(client.ask("DELETE /box/old1")?.code(), "ServiceUnavailable");
    check_all(&client, &objects)?;
    assert!(!service.path("b").exists(), "nothing is written where a disk was");

    service.cli("class set default --mirror --min-copies 1").ok()?;
    objects.extend(fill(&client, "/box/new")?);
    fs::rename(service.path("away"), service.path("b"))?;
    has_chunks(&service.path("b"), 16)?;

    // The first disk is replaced by an empty one.
    eventually("the copies are recorded", || {
        ensure!(service.status()?["damagedBlobs"] == 0);
        Ok(())
    })?;
    fs::rename(service.path("a"), service.path("broken"))?;
    reaches(&service, 0, "offline")?;
    service.cli("store add a=file://{}/a --wait").ok()?;
    eventually("the new disk has the journal", || {
        ensure!(!files(&service.path("a"), "-end").is_empty());
        Ok(())
    })?;
    service.stop()?;
    fs::remove_dir_all(service.path("b"))?;
    service.cli("rebuild --allow-missing").ok()?;
    service.restart()?;
    check_all(&client, &objects)
}

fn stores_are_added_and_drained_while_serving(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("--store a=file://{}/a")?;
    let mut objects = fill(&client, "/box/")?;
    assert_fails(service.cli("store drain a").run()?, 2, "would have 0 stores");
    assert_fails(service.cli("store add twin=file://{}/a/").run()?, 2, "it is the store a");
    for name in ["b", "c"] {
        service.cli(&format!("store add {name}=file://{{}}/{name} --wait")).ok()?;
        assert_eq!(files(&service.path(name), "/blobs/").len(), 8);
    }
    assert_fails(service.cli("class set default --spread").run()?, 2, "from 3 copies to 1");
    service.cli("class set bulk --spread").ok()?;
    service.cli("bucket create spread --class bulk").ok()?;
    for number in 0..60 {
        objects.push((format!("/spread/{number}"), content(number, 100)));
        client.put(&format!("/spread/{number}"), content(number, 100))?;
    }
    let chunks = |name: &str| files(&service.path(name), "/blobs/").len();
    assert!(
        ["a", "b", "c"].iter().all(|name| chunks(name) > 8)
            && chunks("a") + chunks("b") + chunks("c") == 3 * 8 + 60
    );

    let draining = service.cli("store drain a --wait").start()?;
    check_all(&client, &objects)?;
    assert_says(&draining.finish()?.ok()?, "is drained");
    assert_eq!(chunks("b") + chunks("c"), 2 * 8 + 60);
    has_chunks(&service.path("a"), 0)?;
    fs::remove_dir_all(service.path("a"))?;
    service.restart()?;
    assert_says(&service.log(), "the store a has been drained");
    assert_says(&service.cli("doctor").ok()?, "bulk stores and returns an object");
    check_all(&client, &objects)
}

fn draining_the_dead_store_of_an_only_copy_names_the_object(_: &World) -> Result<()> {
    let (service, client) = with_bucket(MIRRORED)?;
    service.cli("class set single --spread a").ok()?;
    service.cli("bucket create lonely --class single").ok()?;
    client.put("/lonely/one", "only on a")?;
    fs::rename(service.path("a"), service.path("broken"))?;
    reaches(&service, 0, "offline")?;
    assert_fails(service.cli("store drain a").run()?, 2, "the class single would have 0 stores");
    assert_fails(service.cli("store add c=file://{}/typo/c").run()?, 2, "typo does not exist");
    service.cli("class set single --spread a,b").ok()?;
    assert_fails(service.cli("store drain a --wait").run()?, 1, "lonely/one");
    assert_fails(service.cli("status").run()?, 1, "Lost: lonely/one");
    client.ask("DELETE /lonely/one")?.ok()?;
    eventually("the store has gone", || {
        ensure!(service.status()?["stores"][0]["name"] == "b");
        Ok(())
    })
}
