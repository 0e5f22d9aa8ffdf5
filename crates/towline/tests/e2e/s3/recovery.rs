//! Losing the index, restoring an old one, and sharing stores with other services.

use std::fs;

use anyhow::{Result, ensure};
use towline_testkit::{Postgres, Run, S3Service, command, eventually, scratch};

use super::{
    MIRRORED, check_all, delete_index, files, fill, flip, has_chunks, replica, with_bucket,
};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        the_key_and_one_store_bring_everything_back,
        a_service_never_starts_empty_over_its_data,
        a_hole_in_the_journal_is_never_passed_over_in_silence,
        an_old_index_catches_up_before_anything_is_deleted,
        a_database_restored_under_a_running_replica_catches_up,
        two_services_share_a_store,
        a_new_service_with_the_same_key_leaves_the_old_store_alone,
        an_added_store_can_be_rebuilt_from_once_the_wait_ends,
        objects_outlive_the_record_of_their_bucket,
        a_copy_of_a_service_stops_all_deleting,
    ],
}

fn the_key_and_one_store_bring_everything_back(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket(MIRRORED)?;
    assert_says(&service.log(), "KEEP A COPY ELSEWHERE");
    let objects = fill(&client, "/box/")?;
    client.put("/box/deleted", "gone")?;
    client.put("/dropped", "")?;
    let reader = service.key("create reader --read box")?;
    let revoked = service.key("create revoked --read box")?;
    // A scrub also writes a checkpoint, so the rebuild needs both that and the later segments.
    service.cli("scrub --wait").ok()?;
    client.ask("DELETE /box/deleted")?.ok()?;
    client.ask("DELETE /dropped")?.ok()?;
    service.cli("key delete revoked").ok()?;
    service.kill();

    fs::rename(service.path("data/master.key"), service.path("saved.key"))?;
    fs::remove_dir_all(service.path("data"))?;
    fs::remove_dir_all(service.path("a"))?;
    fs::rename(service.path("b"), service.path("moved"))?;
    let flags = "--master-key-file {}/saved.key --store b=file://{}/moved";
    assert_says(&service.cli(&format!("rebuild {flags}")).ok()?, "Buckets: 1. Objects: 8,");
    service.flags = vec![flags.to_owned()];
    service.restart()?;
    check_all(&reader, &objects)?;
    assert_eq!(reader.ask("GET /box/deleted")?.code(), "NoSuchKey");
    assert_eq!(revoked.ask("GET /box/1")?.code(), "InvalidAccessKeyId");
    service.cli("store drain a --wait").ok()?;
    client.put("/box/new", "on the one store").map(drop)
}

fn a_service_never_starts_empty_over_its_data(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("")?;
    client.put("/box/one", "kept")?;
    service.stop()?;
    let swap = |a: &str, b: &str| fs::rename(service.path(a), service.path(b));

    swap("data/master.key", "key")?;
    assert_fails(service.serve().run()?, 2, "put it back");
    assert_fails(
        service.serve().env("TOWLINE_MASTER_KEY", super::MASTER_KEY).run()?,
        2,
        "another master key",
    );
    delete_index(&service)?;
    assert_fails(service.serve().run()?, 2, "put it back");
    swap("key", "data/master.key")?;

    swap("data/store", "unmounted")?;
    assert_fails(service.serve().run()?, 1, "not mounted");
    swap("unmounted", "data/store")?;
    delete_index(&service)?;
    fs::write(service.path("data/index.db"), [b'x'; 8192])?;
    assert_fails(service.serve().run()?, 1, "run: towline s3 rebuild");
    service.cli("rebuild").ok()?;
    service.restart()?;
    assert_eq!(client.get("/box/one")?, b"kept");
    Ok(())
}

fn a_hole_in_the_journal_is_never_passed_over_in_silence(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("")?;
    let store = service.path("data/store");
    eventually("the first checkpoint is written", || {
        ensure!(!files(&store, "-end").is_empty());
        Ok(())
    })?;
    ["first", "second", "third"]
        .iter()
        .try_for_each(|key| client.put(&format!("/box/{key}"), key).map(drop))?;
    service.kill();
    let segments = files(&store, "/journal/0");
    flip(&segments[segments.len() - 2], 30)?;
    assert_fails(service.cli("rebuild").run()?, 1, "--allow-missing");
    service.restart()?;
    assert_eq!(
        client.get("/box/second")?,
        b"second",
        "a failed rebuild leaves the index as it was"
    );
    service.kill();
    assert_says(&service.cli("rebuild --allow-missing").run()?.stderr, "going on, although");
    service.restart()?;
    assert_eq!(client.get("/box/third")?, b"third");
    Ok(())
}

fn an_old_index_catches_up_before_anything_is_deleted(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("")?;
    client.put("/box/deleted", "gone")?;
    service.stop()?;
    fs::copy(service.path("data/index.db"), service.path("old.db"))?;
    service.restart()?;
    let objects = fill(&client, "/box/")?;
    client.ask("DELETE /box/deleted")?.ok()?;
    // The second time, a checkpoint has replaced the segments that the old index lacks.
    for _ in 0..2 {
        service.stop()?;
        fs::copy(service.path("old.db"), service.path("data/index.db"))?;
        service.restart()?;
        let earlier = files(&service.path("data/store"), "/journal/0");
        service.cli("scrub --wait").ok()?;
        eventually("the segments are replaced", || {
            ensure!(earlier.iter().all(|path| !path.exists()));
            Ok(())
        })?;
        check_all(&client, &objects)?;
        assert_eq!(client.ask("GET /box/deleted")?.code(), "NoSuchKey");
    }
    has_chunks(&service.path("data/store"), 8)
}

fn a_database_restored_under_a_running_replica_catches_up(world: &World) -> Result<()> {
    let database = world.database()?;
    let service = replica(&database, "")?;
    let client = service.client()?;
    client.put("/box", "")?;
    let backup = Postgres::dump(&database)?;
    let objects = fill(&client, "/box/")?;
    Postgres::load(
        &database,
        &format!("BEGIN; DROP TABLE s3_format, s3_records; {backup}; COMMIT"),
    )?;
    eventually("the replica writes again", || client.put("/box/later", ""))?;
    service.cli("scrub --wait").ok()?;
    check_all(&client, &objects)
}

fn two_services_share_a_store(_: &World) -> Result<()> {
    let store = scratch("store")?;
    fs::write(store.path().join("notes.tmp"), "somebody else's")?;
    let flags = format!("--store shared=file://{}", store.path().display());
    let (_first, kept) = with_bucket(&flags)?;
    let (second, erased) = with_bucket(&flags)?;
    let objects = fill(&kept, "/box/")?;
    fill(&erased, "/box/")?;
    second.cli("bucket delete box --force").ok()?;
    second.cli("scrub --wait").ok()?;
    has_chunks(store.path(), 8)?;
    assert!(store.path().join("notes.tmp").exists());
    check_all(&kept, &objects)
}

fn a_copy_of_a_service_stops_all_deleting(_: &World) -> Result<()> {
    let (mut original, client) = with_bucket("--store a=file://{}/a")?;
    client.put("/box/both", "in both indexes")?;
    original.stop()?;
    let mut copy = S3Service::new(binary(), "")?;
    command("cp").arg("-r").args([original.path("data"), copy.path("data")]).ok()?;
    original.restart()?;
    copy.restart()?;
    client.put("/box/own", "the original's")?;
    copy.client()?.put("/box/other", "the copy's")?;
    client.ask("DELETE /box/both")?.ok()?;
    for service in [&original, &copy] {
        eventually("the fork is reported", || {
            ensure!(service.cli("status").run()?.stderr.contains("another index has written"));
            Ok(())
        })?;
    }
    assert_eq!(copy.client()?.get("/box/both")?, b"in both indexes");

    copy.stop()?;
    assert_fails(copy.cli("rebuild").run()?, 1, "two indexes have written");
    assert_fails(original.cli("keep-index").run()?, 2, "give --yes");
    original.cli("keep-index --yes").ok()?;
    original.cli("status").ok()?;
    has_chunks(&original.path("a"), 2)?;
    original.kill();
    original.cli("rebuild").ok()?;
    original.restart()?;
    assert_eq!(
        ["own", "other", "both"].map(|key| client.ask(&format!("GET /box/{key}")).unwrap().status),
        [200, 404, 404]
    );
    Ok(())
}

fn a_new_service_with_the_same_key_leaves_the_old_store_alone(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("--store a=file://{}/a")?;
    client.put("/box/one", "kept")?;
    service.stop()?;
    let dir = service.path("");
    let swap = |from: &str, to: &str| fs::rename(dir.join(from), dir.join(to));
    swap("data/master.key", "saved.key")?;
    fs::remove_dir_all(service.path("data"))?;
    let before = files(&service.path("a"), "/journal/").len();

    // The disk is not mounted at the first start on a new machine, and is mounted afterwards.
    swap("a", "disk")?;
    service.flags.push("--master-key-file {}/saved.key".to_owned());
    service.restart()?;
    assert_says(&service.log(), "this is a new service");
    assert_fails(service.cli("store add old=file://{}/disk").run()?, 2, "holds another service");
    service.stop()?;
    swap("a", "empty")?;
    swap("disk", "a")?;
    service.restart()?;
    assert_fails(service.cli("status").run()?, 1, "holds another service");
    service.stop()?;

    // A damaged or missing marker does not make the store the new service's.
    let marker = files(&service.path("a"), "/store").remove(0);
    flip(&marker, 20)?;
    service.restart()?;
    assert_fails(service.cli("status").run()?, 1, "holds another service");
    service.stop()?;
    swap("a", "disk")?;
    swap("empty", "a")?;
    service.restart()?;
    let add = || service.cli("store add old=file://{}/disk").run();
    assert_fails(add()?, 2, "holds another service");
    let marker = files(&service.path("disk"), "/store").remove(0);
    fs::rename(&marker, dir.join("marker"))?;
    assert_fails(add()?, 2, "holds another service");
    fs::rename(dir.join("marker"), &marker)?;
    service.stop()?;
    swap("a", "empty")?;
    swap("disk", "a")?;
    assert_eq!(files(&service.path("a"), "/journal/").len(), before);

    fs::remove_dir_all(service.path("data"))?;
    let both = format!("rebuild {} --store b=file://{{}}/empty", service.flags.join(" "));
    assert_fails(service.cli(&both).run()?, 2, "different services");
    service.restart()?;
    assert_eq!(client.get("/box/one")?, b"kept");
    Ok(())
}

fn an_added_store_can_be_rebuilt_from_once_the_wait_ends(_: &World) -> Result<()> {
    let (mut service, client) = with_bucket("")?;
    client.put("/box/one", "kept")?;
    service.cli("store add b=file://{}/b --wait").ok()?;
    service.kill();
    delete_index(&service)?;
    fs::remove_dir_all(service.path("data/store"))?;
    assert_says(&service.cli("rebuild --store b=file://{}/b").ok()?, "Buckets: 1. Objects: 1,");
    Ok(())
}

fn objects_outlive_the_record_of_their_bucket(_: &World) -> Result<()> {
    let mut service = S3Service::start(binary(), "")?;
    let store = service.path("data/store");
    eventually("the first checkpoint is written", || {
        ensure!(!files(&store, "-end").is_empty());
        Ok(())
    })?;
    let client = service.client()?;
    client.put("/box", "")?;
    let creation = files(&store, "/journal/0").pop().unwrap();
    client.put("/box/one", "kept")?;
    service.kill();
    flip(&creation, 30)?;
    assert_says(&service.cli("rebuild --allow-missing").run()?.stderr, "are now in recovered-");
    service.restart()?;
    let buckets: serde_json::Value = service.cli("bucket list -o json").ok()?.parse()?;
    assert_eq!(client.get(&format!("/{}/one", buckets[0]["name"].as_str().unwrap()))?, b"kept");
    Ok(())
}
