//! Tests of restoring a plane to a chosen second.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use towline_testkit::{Hub, KubeEnv, Run, current_etcd, eventually};

use super::crashes::CrashingHub;
use super::{create, files_holding, large_map};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Conformance: [
        each_second_has_exactly_its_own_objects,
        a_second_outlasts_its_plane_and_a_killed_hub,
    ],
}

/// Lists every ConfigMap and Secret that a test has written, with its UID and data.
fn objects(env: &KubeEnv) -> Result<String> {
    let columns = "custom-columns=:.metadata.name,:.metadata.uid,:.data.value";
    let all = env
        .kubectl(&format!(
            "get configmaps,secrets --field-selector metadata.name!=kube-root-ca.crt -o {columns}"
        ))
        .ok()?;
    Ok(all.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Lets a whole second pass with no write, and returns that second with the objects.
fn quiet_second(env: &KubeEnv) -> Result<(Timestamp, String)> {
    let second = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
    let objects = objects(env)?;
    while Timestamp::now().as_second() <= second.as_second() {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok((second, objects))
}

fn wait_until_recorded(hub: &Hub, after: Timestamp) -> Result<()> {
    eventually("the changes are in the store", || {
        let windows = json_of(&mut hub.cli("plane history dev -o json"))?;
        let last = windows.as_array().and_then(|all| all.last()?["until"].as_str());
        ensure!(
            last.is_some_and(|until| until.parse::<Timestamp>().unwrap() >= after),
            "{windows}"
        );
        Ok(())
    })
}

/// Makes changes of each kind, and returns a second after each with its objects.
fn write_history(env: &KubeEnv) -> Result<Vec<(Timestamp, String)>> {
    let mut seconds = Vec::new();
    for changes in [
        &[
            "create configmap kept --from-literal=value=1",
            "create secret generic login --from-literal=value=tiger-lily",
        ][..],
        &[r#"patch configmap kept -p {"data":{"value":"2"}}"#, "delete configmap early"],
        &[
            "delete secret login",
            "create secret generic login --from-literal=value=other",
            "delete configmap kept",
        ],
    ] {
        changes.iter().try_for_each(|change| env.kubectl(change).ok().map(drop))?;
        seconds.push(quiet_second(env)?);
    }
    Ok(seconds)
}

fn each_second_has_exactly_its_own_objects(_: &World) -> Result<()> {
    let programs = current_etcd::plane_programs()?;
    let flag = format!("--plane-programs={}", programs.path().display());
    let mut hub = Hub::start(binary(), &[&flag])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    env.kubectl("create configmap early --from-literal=value=0").ok()?;
    let before = quiet_second(&env)?.0;
    hub.cli("plane backup dev").ok()?;
    wait_until_recorded(&hub, before)?;
    // These fill several segments.
    (0..8).try_for_each(|number| create(&env, &[large_map(&format!("large-{number}"))]))?;
    let seconds = write_history(&env)?;

    // The last second has not reached the store yet, and the restore waits for it.
    hub.cli(&format!("plane restore copy --from dev --at {}", seconds[2].0)).ok()?;
    assert_eq!(objects(&hub.kube_env("copy")?)?, seconds[2].1);
    hub.cli("plane delete copy --yes").ok()?;
    for (second, expected) in &seconds[..2] {
        hub.cli(&format!("plane restore dev --yes --at {second}")).ok()?;
        assert_eq!(objects(&env)?, *expected, "at {second}");
    }
    assert_eq!(files_holding(&hub.file("plane-backups"), "tiger-lily")?, "");

    let restore = |hub: &Hub, at: &str| hub.cli("plane restore dev --yes --at").arg(at).run();
    assert_fails(restore(&hub, "2999-01-01T00:00:00Z")?, 2, "in the future");
    assert_fails(restore(&hub, "2020-01-01 10:00")?, 2, "offset from UTC");
    assert_fails(
        restore(&hub, "2020-01-01T10:00:00+01:00")?,
        1,
        "was not recorded at 2020-01-01T09:00:00Z",
    );

    // A hub that stops writes its last changes first, and a damaged file changes nothing.
    env.kubectl("create configmap late --from-literal=value=3").ok()?;
    wait_until_recorded(&hub, Timestamp::now())?;
    let (late, expected) = quiet_second(&env)?;
    hub.stop()?;
    hub.restart(&[&flag])?;
    env.kubectl("delete configmap late").ok()?;
    restore(&hub, &late.to_string())?.ok()?;
    assert_eq!(objects(&env)?, expected);
    let mut recordings = Vec::from_iter(
        hub.file("plane-backups/dev.changes").read_dir()?.flatten().map(|entry| entry.path()),
    );
    recordings.sort();
    let files = recordings[0].read_dir()?.flatten().map(|entry| entry.path());
    std::fs::write(files.min().unwrap(), [1; 64])?;
    assert_fails(restore(&hub, &seconds[1].0.to_string())?, 1, "is damaged");
    assert_eq!(objects(&env)?, expected);
    Ok(())
}

fn a_second_outlasts_its_plane_and_a_killed_hub(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev --history 1h").ok()?;
    let env = hub.kube_env("dev")?;
    env.kubectl("create configmap early --from-literal=value=0").ok()?;
    wait_until_recorded(&hub, Timestamp::UNIX_EPOCH)?;
    let seconds = write_history(&env)?;
    wait_until_recorded(&hub, seconds[2].0)?;
    hub.cli("plane delete dev --yes").ok()?;
    assert_says(&hub.cli("plane history dev").ok()?, "UNTIL");

    hub.cli("plane restore copy --from dev --at latest").ok()?;
    assert_eq!(objects(&hub.kube_env("copy")?)?, seconds[2].1);
    hub.cli("plane delete copy --yes").ok()?;
    hub.cli("plane create dev").ok()?;
    assert_fails(hub.cli("plane restore dev --yes --at latest").run()?, 1, "did not exist at");
    hub.cli("plane delete dev --yes").ok()?;

    let mut crashing = CrashingHub::new(hub, Vec::new())?;
    crashing.order(&format!("restore dev --at {}", seconds[1].0), Some("ready"))?;
    assert_eq!(objects(&crashing.hub.kube_env("dev")?)?, seconds[1].1);
    assert_eq!(crashing.crashes(["restoring"]), [6]);
    Ok(())
}
