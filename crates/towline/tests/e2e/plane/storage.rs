//! Tests of what a plane's etcd holds on disk, and of what happens when it is full.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Hub, Run, eventually};

use super::{contents, create, files_holding, fill, large_map, object, plane, reaches, step};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Conformance: [a_full_etcd_is_reported_and_recovers, no_file_holds_a_secret_in_plain_text],
}

fn no_file_holds_a_secret_in_plain_text(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    env.kubectl("create configmap open --from-literal=flower=snapdragon").ok()?;
    hub.cli("plane backup dev").ok()?;
    hub.cli("plane restore dev --yes").ok()?;
    assert_eq!(contents(&env)?, written);
    hub.cli("plane hibernate dev").ok()?;
    assert_says(&files_holding(&hub.file(""), "snapdragon")?, "member/snap/db");
    assert_eq!(files_holding(&hub.file(""), "tiger-lily")?, "");
    Ok(())
}

fn a_full_etcd_is_reported_and_recovers(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    let set_quota = |hub: &Hub, quota: &str| {
        let wanted = object("Plane", "dev", json!({"quota": quota}));
        hub.cli("apply --wait -f -").run_with(&wanted.to_string())
    };
    assert_fails(set_quota(&hub, "1Mi")?, 2, "from 16Mi to 8Gi");
    set_quota(&hub, "16Mi")?.ok()?;
    let env = hub.kube_env("dev")?;
    let written = fill(&env)?;
    let mut names = (0..).map(|number| format!("large-{number}"));
    names.by_ref().take(8).try_for_each(|name| create(&env, &[large_map(&name)]))?;
    hub.cli("plane backup dev").ok()?;

    // Old revisions of one object fill etcd, and the hub drops them.
    let label = |value: usize| {
        env.kubectl(&format!("label configmap large-0 --overwrite turn={value}")).run()
    };
    let refusal =
        (0..200).map(label).find(|said| !said.as_ref().is_ok_and(|said| said.code == Some(0)));
    assert_says(&refusal.unwrap()?.stderr, "database space exceeded");
    eventually("it takes writes again", || label(1000)?.ok())?;

    let full = eventually("it stays full", || {
        while create(&env, &[large_map(&names.next().unwrap())]).is_ok() {}
        let plane = plane(&hub, "dev")?;
        ensure!(plane["state"] == "degraded", "{plane:#}");
        Ok(plane)
    })?;
    assert_says(&full["problem"].to_string(), "of 16 MiB");
    assert_says(&hub.cli("plane list").ok()?, "degraded");
    hub.cli("plane restore dev --yes --no-wait").ok()?;
    eventually("it has switched", || {
        // A reconciliation follows at once, so the restore may no longer be the last flow.
        let mut shown = plane(&hub, "dev")?;
        shown["flows"].as_array_mut().unwrap().retain(|flow| flow["kind"] == "restore");
        ensure!(step(&shown, "switch to it")?["state"] == "done");
        Ok(())
    })?;
    assert_eq!(contents(&env)?, written);
    assert_eq!(env.kubectl("get configmaps -l size=large -o name").ok()?.lines().count(), 8);
    // A crash or a broken recording from the time of the full etcd shows until the next checks.
    eventually("no problem is left", || {
        let problem = reaches(&hub, "dev", "ready")?["problem"].take();
        holds!(problem.is_null(), "{problem}")
    })?;
    label(1001)?.ok()?;

    while create(&env, &[large_map(&names.next().unwrap())]).is_ok() {}
    hub.restart(&[])?;
    hub.cli("plane reconcile dev").ok()?;
    assert_eq!(contents(&env)?, written);
    set_quota(&hub, "64Mi")?.ok()?;
    eventually("objects can be deleted", || env.kubectl("delete configmaps -l size=large").ok())?;
    reaches(&hub, "dev", "ready").map(drop)
}
