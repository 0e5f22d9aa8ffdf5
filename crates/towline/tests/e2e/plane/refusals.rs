//! Tests of input that is refused before anything starts, and of programs that fail.

use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Hub, Run, programs};

use super::{object, plane, programs_of};
use crate::access::{apply, assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        bad_input_starts_nothing,
        a_missing_program_is_named_and_a_failing_one_quoted,
        a_hub_with_replicas_runs_no_local_plane,
    ],
}

fn bad_input_starts_nothing(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &["--max-local-planes=1"])?;
    for (spec, expected) in [
        (json!({"version": "1.20"}), "1.20 is not supported"),
        (json!({"version": "1.33"}), "no programs of Kubernetes 1.33"),
        (json!({"networks": {"pods": "100.64.0.0/12"}}), "overlaps"),
        (json!({"hibernation": {"schedules": [{"sleep": "61 * * * *"}]}}), "not a valid cron line"),
        (
            json!({"backup": {"schedule": "0 3 * * *", "timeZone": "Mars/Base"}}),
            "not a valid time zone",
        ),
        (json!({"hosted": {"cluster": "nowhere"}}), "no cluster \"nowhere\""),
        (json!({"domian": "corp.example"}), "domain"),
    ] {
        assert_fails(apply(&hub, &[object("Plane", "dev", spec)])?, 2, expected);
    }
    assert_fails(
        apply(&hub, &["a", "b"].map(|name| object("Plane", name, json!({}))))?,
        2,
        "--max-local-planes",
    );
    hub.add("real")?;
    assert_fails(hub.cli("plane create real").run()?, 2, "real");
    assert_eq!(json_of(&mut hub.cli("plane list -o json"))?, json!([]));
    assert_eq!(programs_of(&hub), [""; 0]);

    hub.cli("plane create a").ok()?;
    assert_fails(hub.cli("plane create b").run()?, 1, "--max-local-planes");
    assert_fails(hub.cli("cluster remove a").run()?, 1, "is a plane");
    // A hibernated plane does not count towards the limit, and cannot wake while the limit is reached.
    hub.cli("plane hibernate a").ok()?;
    hub.cli("plane create b").ok()?;
    assert_fails(hub.cli("plane wake a").run()?, 1, "--max-local-planes");
    Ok(())
}

fn a_missing_program_is_named_and_a_failing_one_quoted(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let add = |name: &str| symlink(programs::folder().join(name), folder.path().join(name));
    ["kube-apiserver", "kube-controller-manager"].into_iter().try_for_each(add)?;
    let hub = Hub::start(binary(), &[&format!("--plane-programs={}", folder.path().display())])?;
    assert_fails(hub.cli("plane create dev").run()?, 2, "kube-scheduler");

    add("kube-scheduler")?;
    let etcd = folder.path().join("etcd");
    std::fs::write(&etcd, "#!/bin/sh\necho the disk is on fire >&2\nexit 3\n")?;
    std::fs::set_permissions(&etcd, PermissionsExt::from_mode(0o755))?;
    assert_fails(hub.cli("plane create dev").run()?, 1, "the disk is on fire");
    assert_says(&plane(&hub, "dev")?["problem"].to_string(), "start etcd");

    std::fs::remove_file(etcd)?;
    add("etcd")?;
    hub.cli("plane reconcile dev").ok()?;
    hub.kube_env("dev")?.kubectl("get namespace default").ok().map(drop)
}

fn a_hub_with_replicas_runs_no_local_plane(world: &World) -> Result<()> {
    let hub = Hub::replica(binary(), &world.database()?, &[])?;
    assert_fails(hub.cli("plane create dev").run()?, 2, "--host");
    Ok(())
}
