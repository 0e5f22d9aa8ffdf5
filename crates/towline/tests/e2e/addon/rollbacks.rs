//! An Addon's history on the hub: rollbacks by hand and by the hub, approvals and soaks.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Cluster, Hub, Run, eventually, free_port};

use super::fleet::{addon, roll_out, status, wait_until_shown};
use super::{map, space};
use crate::access::{apply, assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_rollback_restores_secret_values_even_from_a_backup, a_wave_waits_for_its_approval_and_its_window],
    Conformance: [a_bad_revision_is_rolled_back_once_while_replicas_are_killed],
}

fn history(hub: &Hub, name: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(json_of(&mut hub.cli(&format!("history addon {name} -o json")))?)?)
}

fn until_outcomes(hub: &Hub, name: &str, expected: Value) -> Result<Vec<Value>> {
    eventually("the history has its outcomes", || {
        let entries = history(hub, name)?;
        let outcomes =
            Value::from_iter(entries.iter().map(|entry| entry["outcome"]["state"].clone()));
        anyhow::ensure!(outcomes == expected, "{entries:?}");
        Ok(entries)
    })
}

fn word(space: &Space<'_>) -> Result<Value> {
    Ok(space.get("configmap/it")?["data"]["key"].take())
}

fn a_rollback_restores_secret_values_even_from_a_backup(world: &World) -> Result<()> {
    let space = space(world)?;
    let name = &space.name;
    let (hub, agent) = world.linked(&[], &[])?;
    let version = |word: &str, more: &[Value]| {
        addon(
            &space,
            &[&[map("it", "{{ values.word }}")], more].concat(),
            &json!({"secretValues": {"word": word}, "adopt": true}),
        )
    };
    roll_out(&hub, &version("hunter1", &[]))?.ok()?;
    assert_fails(hub.cli(&format!("rollback addon {name}")).run()?, 1, "no other revision");
    roll_out(&hub, &version("hunter2", &[map("extra", "a")]))?.ok()?;
    let entries = until_outcomes(&hub, name, json!(["rolledOut", "rolledOut"]))?;
    assert!(
        entries[0]["author"].as_str().is_some_and(|author| author.starts_with("towline:")),
        "{entries:?}"
    );
    assert_fails(
        hub.cli(&format!("rollback addon {name} 0123456789abcdef")).run()?,
        1,
        "has no revision 0123456789abcdef",
    );

    let said = hub.cli(&format!("rollback addon {name} --wait")).ok()?;
    assert_says(&said, entries[0]["revision"].as_str().unwrap());
    assert!(word(&space)? == "hunter1" && !space.has("configmap/extra")?);
    wait_until_shown(&hub, name, "has rolled back from revision")?;
    let shown = [
        format!("history addon {name}"),
        "get addons -o yaml".to_owned(),
        "audit -o json".to_owned(),
    ];
    let shown = shown.iter().map(|command| hub.cli(command).ok()).collect::<Result<String>>()?;
    assert!(
        shown.contains("rollback from")
            && shown.contains(&format!("rolled addon/{name} back"))
            && !shown.contains("hunter"),
        "{shown}"
    );

    let moved = crate::backup::moved(&hub, Some(&world.database()?), free_port()?, &[])?;
    drop((hub, agent));
    let _agent = moved.connect(
        "two",
        world.kubeconfig()?,
        &["--hub", &format!("https://127.0.0.1:{}", moved.port)],
    )?;
    moved
        .cli(&format!("rollback addon {name} {} --wait", entries[1]["revision"].as_str().unwrap()))
        .ok()?;
    assert!(word(&space)? == "hunter2" && space.has("configmap/extra")?);

    // An Addon of the same name has none of the deleted one's revisions.
    moved.cli(&format!("delete addon {name}")).ok()?;
    apply(&moved, &[version("hunter3", &[])])?.ok()?;
    assert_eq!(history(&moved, name)?.len(), 1);
    let old = entries[0]["revision"].as_str().unwrap();
    assert_fails(moved.cli(&format!("rollback addon {name} {old}")).run()?, 1, "has no revision");
    Ok(())
}

fn a_wave_waits_for_its_approval_and_its_window(world: &World) -> Result<()> {
    let space = space(world)?;
    let name = &space.name;
    let (hub, _agent) = world.linked(&[], &[])?;
    let version = |word: &str, mut wave: Value| {
        wave["clusters"] = json!({});
        addon(&space, &[map("it", word)], &json!({"waves": [wave], "onFailure": "rollback"}))
    };
    let approve = |flags: &str| hub.cli(format!("approve addon {name} {flags}").trim()).run();
    apply(&hub, &[version("one", json!({"approval": true}))])?.ok()?;
    wait_until_shown(
        &hub,
        name,
        &format!("its wave needs an approval; run: towline approve addon {name}"),
    )?;
    assert!(status(&hub, name)?["awaitsApproval"] == 1 && !space.has("configmap/it")?);
    assert_fails(approve("--revision 0123456789abcdef")?, 1, "and not at 0123456789abcdef");
    assert_fails(approve("--wave 2")?, 1, "waits at wave 1");
    approve("--wave 1")?.ok()?;
    until_outcomes(&hub, name, json!(["rolledOut"]))?;
    assert_fails(approve("")?, 1, "none of its waves waits");

    // The approval was for one revision. This window opens for a minute in a leap year.
    let window = json!({"schedule": "0 0 29 2 *", "duration": "1m"});
    apply(&hub, &[version("two", json!({"approval": true, "window": window}))])?.ok()?;
    approve("")?.ok()?;
    wait_until_shown(&hub, name, "its wave's window opens at ")?;
    assert_eq!(word(&space)?, "one");

    // A revision that fails while it soaks is rolled back, past the approval that its wave now asks for.
    apply(&hub, &[version("two", json!({"soak": "1h"}))])?.ok()?;
    wait_until_shown(&hub, name, "wave 1 soaks until ")?;
    assert_eq!(word(&space)?, "two");
    let mut bad = version("three", json!({"approval": true}));
    bad["spec"]["patches"] =
        json!([{"kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"not a key": "a"}}]);
    apply(&hub, &[bad])?.ok()?;
    approve("")?.ok()?;
    let entries = until_outcomes(&hub, name, json!(["rolledOut", null, "failed", "rolledOut"]))?;
    assert_eq!(
        [&entries[3]["revision"], &entries[3]["author"]],
        [&entries[0]["revision"], &Value::Null]
    );
    assert_eq!(word(&space)?, "one");
    wait_until_shown(&hub, name, "the hub has rolled back from revision")?;
    assert_says(&hub.cli("audit -o json").ok()?, "since its rollout has failed");
    Ok(())
}

fn a_bad_revision_is_rolled_back_once_while_replicas_are_killed(world: &World) -> Result<()> {
    let clusters = [Cluster::start()?, Cluster::start()?, Cluster::start()?];
    let database = world.database()?;
    let mut hubs =
        [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let spaces = clusters
        .each_ref()
        .map(|cluster| Space { via: &cluster.direct, name: "default".to_owned() });
    let mut agents = Vec::new();
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        let hub = &hubs[index % 2];
        let url = format!("https://127.0.0.1:{}", hub.port);
        agents.push(hub.connect(
            name,
            clusters[index].plane.admin_kubeconfig(),
            &["--hub", &url],
        )?);
    }
    let version = |word: &str, bad_on: &str| {
        let patch =
            json!({"kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"not a key": "a"}});
        let waves =
            json!([{"clusters": {"names": ["a"]}, "soak": "2s"}, {"clusters": {"names": ["b"]}}]);
        let overrides = json!([{"clusters": {"names": [bad_on]}, "patches": [patch]}]);
        addon(
            &spaces[0],
            &[map("it", word)],
            &json!({"waves": waves, "onFailure": "rollback", "overrides": overrides}),
        )
    };
    let words = || spaces.iter().map(word).collect::<Result<Value>>();
    roll_out(&hubs[0], &version("good", "none"))?.ok()?;
    let mut expected = vec!["rolledOut"];
    until_outcomes(&hubs[1], "default", json!(expected))?;
    let untouched = spaces[2].get("configmap/it")?;

    for victim in [0, 1] {
        apply(&hubs[1 - victim], &[version(&format!("bad{victim}"), "b")])?.ok()?;
        eventually("the first wave has it", || holds!(word(&spaces[0])? != "good"))?;
        hubs[victim].restart(&[])?;
        expected.extend(["failed", "rolledOut"]);
        until_outcomes(&hubs[victim], "default", json!(expected))?;
        eventually("all have the good revision", || {
            holds!(words()? == json!(["good", "good", "good"]))
        })?;
    }
    assert_eq!(spaces[2].get("configmap/it")?, untouched);

    roll_out(&hubs[1], &version("mended", "none"))?.ok()?;
    eventually("all have the mended revision", || {
        holds!(words()? == json!(["mended", "mended", "mended"]))
    })
}
