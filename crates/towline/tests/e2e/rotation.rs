//! Tests of `towline hub rotate-ca`.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Hub, Run, command, eventually, free_port};

use crate::access::{apply, assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        an_agent_that_was_offline_follows_two_rotations,
        replicas_follow_a_rotation,
        a_forced_finish_locks_out_the_agent_that_is_behind,
    ],
    Root: [openssl_accepts_the_hub_by_each_ca_until_the_finish],
}

fn only_these_are_behind(hub: &Hub, names: &[&str]) -> Result<()> {
    eventually("the others have followed", || {
        let status = json_of(&mut hub.subcommand(&["rotate-ca", "--status", "-o", "json"]))?;
        ensure!(status["behind"] == json!(names), "{status}");
        Ok(())
    })
}

fn an_agent_that_was_offline_follows_two_rotations(world: &World) -> Result<()> {
    let (mut hub, mut online) = world.linked(&[], &[])?;
    let mut offline = hub.connect("away", world.kubeconfig()?, &[])?;
    offline.process.kill();
    let old = hub.kube_env("one")?;
    let unused = hub.add("late")?;
    let space = Space::new(&world.cluster()?.direct)?;
    // The hub stores this Secret encrypted.
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"a": "b"}});
    let spec = json!({"clusters": {"names": ["one"]}, "namespace": space.name, "source": {"files": {"a.json": secret.to_string()}}});
    apply(&hub, &[json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": space.name}, "spec": spec})])?.ok()?;
    let mut watch = old.kubectl(&format!("get configmaps -n {} -w -o name", space.name)).start()?;
    watch.line()?;

    for round in ["first", "second"] {
        assert_says(&hub.subcommand(&["rotate-ca"]).ok()?, "away");
        only_these_are_behind(&hub, &["away"])?;
        old.kubectl(&format!("create configmap -n {} {round}", space.name)).ok()?;
        assert_eq!(watch.line()?, format!("configmap/{round}\n"));
    }
    assert_fails(hub.subcommand(&["rotate-ca", "--finish"]).run()?, 1, "would be locked out: away");
    offline.restart()?;
    let mut late = hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", unused.as_ref())], &[])?;
    hub.wait_with("late", &mut late)?;
    only_these_are_behind(&hub, &[])?;
    assert_says(&hub.subcommand(&["rotate-ca", "--finish"]).ok()?, "No earlier CA is trusted.");

    space.kubectl("delete secret key --ignore-not-found").ok()?;
    hub.restart(&[])?;
    for (name, agent) in [("one", &mut online), ("away", &mut offline), ("late", &mut late)] {
        agent.restart()?;
        hub.wait_with(name, agent)?;
    }
    hub.kube_env("away")?
        .kubectl(&format!("wait -n {} --for create secret/key --timeout 100s", space.name))
        .ok()?;
    assert_fails(old.kubectl("get --raw /version").run()?, 1, "unknown authority");
    Ok(())
}

fn replicas_follow_a_rotation(world: &World) -> Result<()> {
    let database = world.database()?;
    let hubs = [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let mut agent = hubs[0].connect("one", world.kubeconfig()?, &[])?;
    let backup = crate::backup::moved(&hubs[0], None, free_port()?, &[])?;
    for (step, logged) in
        [(&["rotate-ca"][..], "and 1 earlier"), (&["rotate-ca", "--finish"], "and 0 earlier")]
    {
        hubs[1].subcommand(step).ok()?;
        only_these_are_behind(&hubs[0], &[])?;
        for hub in &hubs {
            hub.logs(logged)?;
            hub.wait_with("one", &mut agent)?;
        }
    }
    let after = crate::backup::moved(&hubs[0], None, free_port()?, &[])?;
    let ca = |hub: &Hub| std::fs::read(hub.file("ca.crt")).unwrap();
    assert!(ca(&after) == ca(&hubs[1]) && ca(&after) != ca(&backup));
    Ok(())
}

fn a_forced_finish_locks_out_the_agent_that_is_behind(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&[], &[])?;
    agent.process.kill();
    hub.stop()?;
    hub.subcommand(&["rotate-ca"]).ok()?;
    assert_says(
        &hub.subcommand(&["rotate-ca", "--finish", "--force"]).ok()?,
        "These must enrol again: one",
    );
    hub.restart(&[])?;
    agent.restart()?;
    agent.logs("its CA was replaced for good", 1)?;
    assert_eq!(hub.cluster("one")?["connected"], false);

    agent.command.env("TOWLINE_JOIN", hub.cli("cluster token one").ok()?);
    agent.restart()?;
    hub.wait_with("one", &mut agent)
}

fn openssl_accepts_the_hub_by_each_ca_until_the_finish(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let folder = tempfile::tempdir()?;
    let accepted = || {
        (0..5).map(|number| {
            let mut curl = command("curl");
            curl.args(["-fsS", &format!("https://127.0.0.1:{}/towline/", hub.port), "--cacert"]);
            curl.arg(folder.path().join(number.to_string())).ok().is_ok()
        })
    };
    for number in 0..5 {
        let step = if number == 0 {
            &["rotate-ca", "--status", "-o", "json"][..]
        } else {
            &["rotate-ca", "-o", "json"]
        };
        let status = json_of(&mut hub.subcommand(step))?;
        std::fs::write(
            folder.path().join(number.to_string()),
            status["certificate"].as_str().unwrap(),
        )?;
    }
    assert_fails(hub.subcommand(&["rotate-ca"]).run()?, 1, "which is the limit");
    hub.logs("and 4 earlier")?;
    assert_eq!(Vec::from_iter(accepted()), [true; 5]);
    hub.subcommand(&["rotate-ca", "--finish"]).ok()?;
    hub.logs("and 0 earlier")?;
    assert_eq!(Vec::from_iter(accepted()), [false, false, false, false, true]);
    Ok(())
}
