//! Tests of backing up a running hub and restoring it elsewhere.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;
use towline_testkit::{Hub, Run};

use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        agents_and_kubeconfigs_outlive_the_hubs_folder_on_either_database,
        a_restore_refuses_what_is_wrong_and_overwrites_nothing,
    ],
}

const PASSPHRASE: (&str, &str) = ("TOWLINE_PASSPHRASE", "the passphrase of a backup");

/// Backs up `hub`, and returns a folder that holds the file `hub.backup`.
fn back_up(hub: &Hub) -> Result<TempDir> {
    let dir = tempfile::tempdir()?;
    hub.subcommand(&["backup", &dir.path().join("hub.backup").to_string_lossy()])
        .envs([PASSPHRASE])
        .ok()?;
    Ok(dir)
}

fn restore(dir: TempDir, database: Option<&str>, port: u16, flags: &[&str]) -> Result<Hub> {
    Hub::command(binary(), dir.path(), database, &["restore", "hub.backup"])
        .envs([PASSPHRASE])
        .ok()?;
    Hub::start_in(binary(), dir, port, database, flags)
}

/// Starts a copy of `hub` by backing it up and restoring the backup.
pub(crate) fn moved(hub: &Hub, database: Option<&str>, port: u16, flags: &[&str]) -> Result<Hub> {
    restore(back_up(hub)?, database, port, flags)
}

fn agents_and_kubeconfigs_outlive_the_hubs_folder_on_either_database(world: &World) -> Result<()> {
    let (mut hub, agent) = world.linked(&[], &[])?;
    let env = hub.kube_env("one")?;
    let administrator = hub.admin_http()?;
    let unused_token = hub.add("two")?;
    let identity = fs::read(agent.identity_file())?;
    for database in [None, Some(world.database()?), Some(world.database()?), None] {
        let backup = back_up(&hub)?;
        let port = hub.port;
        let folder = hub.file("");
        let sealed =
            String::from_utf8_lossy(&fs::read(backup.path().join("hub.backup"))?).into_owned();
        assert!(!sealed.contains("PRIVATE KEY") && !sealed.contains("clusters"));
        drop(hub);
        assert!(!folder.exists());

        hub = restore(backup, database.as_deref(), port, &[])?;
        assert_eq!(env.kubectl("get namespace default -o name").ok()?, "namespace/default\n");
        assert_eq!(administrator.get("/towline/v1/clusters/two")?.status, 200);
    }
    assert!(
        fs::read(agent.identity_file())? == identity
            && agent.process.log().matches("enrolled").count() == 1
    );
    let mut late =
        hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", unused_token.as_ref())], &[])?;
    hub.wait_with("two", &mut late)
}

fn a_restore_refuses_what_is_wrong_and_overwrites_nothing(world: &World) -> Result<()> {
    let database = world.database()?;
    let hub = Hub::start(binary(), &[])?;
    let _replica = Hub::replica(binary(), &database, &[])?;
    let dir = back_up(&hub)?;
    let backup = dir.path().join("hub.backup");
    let key = fs::read(hub.file("ca.key"))?;
    fs::write(dir.path().join("short"), &fs::read(&backup)?[..200])?;
    fs::write(dir.path().join("other"), "text")?;
    let elsewhere =
        |database, arguments: &[&str]| Hub::command(binary(), dir.path(), database, arguments);
    for (command, says) in [
        (&mut elsewhere(None, &["restore", "hub.backup"]), "give --passphrase-file"),
        (
            elsewhere(None, &["restore", "hub.backup"])
                .env(PASSPHRASE.0, "not quite the passphrase"),
            "its passphrase is another",
        ),
        (elsewhere(None, &["restore", "short"]).envs([PASSPHRASE]), "cannot restore short"),
        (elsewhere(None, &["restore", "other"]).envs([PASSPHRASE]), "towline did not write it"),
        (elsewhere(None, &["backup", "new"]).envs([PASSPHRASE]), "no hub has started from"),
        (
            elsewhere(Some(&database), &["restore", "hub.backup"]).envs([PASSPHRASE]),
            "never overwrites",
        ),
        (
            hub.subcommand(&["backup", "new"]).envs([
                PASSPHRASE,
                ("TOWLINE_DATABASE", &database),
                ("TOWLINE_HUB_SECRET", Hub::SECRET),
            ]),
            "is of another hub",
        ),
        (hub.subcommand(&["backup", "data/ca.key"]).envs([PASSPHRASE]), "is not a backup"),
    ] {
        let end = command.run()?;
        assert!(end.code == Some(2) && end.stderr.contains(says), "{end:?}");
    }
    assert!(fs::read(hub.file("ca.key"))? == key);

    // The refused commands have left nothing behind that would block a restore.
    let mut restored = restore(dir, None, towline_testkit::free_port()?, &[])?;
    restored.stop()?;
    assert_says(
        &restored.subcommand(&["restore", "hub.backup"]).envs([PASSPHRASE]).run()?.stderr,
        "never overwrites",
    );
    Ok(())
}
