//! `addon diff`, `list`, `status`, `history` and `rollback`.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_testkit::{KubeEnv, Run, eventually};

use super::{deployment, map, secret, space, stream, with};
use crate::access::{assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        a_diff_shows_all_and_writes_nothing_and_hides_secrets,
        status_history_and_rollback,
        a_tenant_can_keep_an_inventory_in_its_own_namespace,
    ],
}

fn a_diff_shows_all_and_writes_nothing_and_hides_secrets(world: &World) -> Result<()> {
    let space = space(world)?;
    let diff = |objects: &[Value], flags: &str| {
        space.addon(&format!("diff -f - {flags}")).run_with(&stream(objects))
    };
    let first = [
        map("same", "a"),
        map("changed", "old"),
        secret("login", "hunter1"),
        secret("dropped", "hunter2"),
    ];
    assert_fails(diff(&first, "")?, 1, "+  key: old");
    assert!(space.inventory_secrets()?.trim().is_empty() && !space.has("configmap/same")?);
    space.put(&first)?;
    assert_eq!(diff(&first, "")?.ok()?, "");
    space.apply(&with(secret("theirs", "hunter3"), "stringData old", "hunter4").to_string())?;

    let own = format!("{}-own", space.name);
    let next = [
        map("same", "a"),
        map("changed", "new"),
        secret("login", "hunter5"),
        secret("theirs", "hunter3"),
        deployment("web", 1),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own}}),
        with(map("inner", "a"), "metadata namespace", own),
        space.definition(&[("v1", true)]),
        space.gadget("v1", "a"),
    ];
    assert_fails(diff(&next, "")?, 2, "failed: it exists, and this addon did not make it");
    let before = (space.inventory_secrets()?, space.get("configmaps,secrets,deployments")?);
    let text = diff(&next, "--adopt")?;
    let listed = diff(&next, "--adopt -o json")?;
    assert_eq!((space.inventory_secrets()?, space.get("configmaps,secrets,deployments")?), before);
    for hidden in ["hunter", &BASE64.encode("hunter")] {
        assert!(!format!("{text:?}{listed:?}").contains(hidden), "{text:?}");
    }
    for expected in [
        "-  key: old\n+  key: new",
        "-  key: (hidden, before)\n+  key: (hidden, after)",
        "-  old: (hidden)",
        "+  revisionHistoryLimit: 10",
    ] {
        assert_fails(text.clone(), 1, expected);
    }
    let actions = |changes: &Value| {
        let mut all: Vec<_> = changes
            .as_array()
            .unwrap()
            .iter()
            .filter(|one| one["action"] != "unchanged")
            .map(|one| format!("{} {}", one["name"], one["action"]))
            .collect();
        all.sort();
        all
    };
    let applied: Value = space.try_put(&next, "--adopt -o json")?.ok()?.parse()?;
    assert_eq!(
        (actions(&listed.stdout.parse()?), actions(&applied["changes"]).len()),
        (actions(&applied["changes"]), 9)
    );
    assert_eq!(space.get("secret/theirs")?["data"], json!({"key": BASE64.encode("hunter3")}));
    assert_says(&space.addon("delete --dry-run").ok()?, "nothing was done: 7 deleted, 2 kept");
    assert!(space.has("configmap/same")?);
    Ok(())
}

fn status_history_and_rollback(world: &World) -> Result<()> {
    let space = space(world)?;
    assert_fails(space.addon("status").run()?, 1, "there is no addon");
    space.put(&[map("a", "1"), map("b", "1"), map("c", "1"), deployment("web", 1)])?;
    assert_fails(space.addon("rollback").run()?, 1, "no earlier revision");
    space.patch("configmap/a", &json!({"data": {"key": "edited"}}))?;
    space.kubectl("delete configmap b").ok()?;
    let status = json_of(&mut space.addon("status -o json"))?;
    let seen = Vec::from_iter(
        status["objects"].as_array().unwrap().iter().map(|one| json!([one["sync"], one["state"]])),
    );
    assert_eq!(
        json!(seen),
        json!([
            ["drifted", "ready"],
            ["missing", null],
            ["current", "ready"],
            ["current", "progressing"]
        ])
    );
    assert_says(&space.addon("status").ok()?, "it was changed by kubectl-patch");

    space.put(&[map("a", "2"), map("d", "2")])?;
    assert_eq!(space.try_put(&[map("a", "3"), map("Bad", "3")], "")?.code, Some(1));
    assert_says(&space.addon("rollback").ok()?, "revision 4: 1 configured, 1 unchanged");
    assert_eq!(space.get("configmap/a")?["data"]["key"], "2");
    assert_says(&space.addon("rollback 1").ok()?, "3 created, 1 configured, 1 deleted");
    assert_fails(space.addon("rollback 9").run()?, 1, "no revision 9");
    let history = json_of(&mut space.addon("history -o json"))?;
    let seen = Vec::from_iter(
        history
            .as_array()
            .unwrap()
            .iter()
            .map(|one| format!("{} {}", one["state"], one["origin"]).replace('"', "")),
    );
    assert_eq!(
        seen,
        [
            "applied apply",
            "applied apply",
            "failed apply",
            "applied rollback to 2",
            "applied rollback to 1"
        ]
    );

    let all = json_of(space.via.command(binary()).args(["addon", "list", "-o", "json"]))?;
    let own = all.as_array().unwrap().iter().find(|one| one["name"] == space.name).unwrap();
    assert_eq!(
        json!([own["revision"], own["objects"], own["namespace"]]),
        json!([5, 4, space.name])
    );
    // Without -n, the addon stays in its namespace.
    let again = space
        .via
        .command(binary())
        .args(["addon", "apply", &space.name, "-f", "-"])
        .run_with(&stream(&[map("a", "1")]))?;
    assert_says(&again.ok()?, "1 unchanged, 3 deleted");
    Ok(())
}

fn a_tenant_can_keep_an_inventory_in_its_own_namespace(world: &World) -> Result<()> {
    let space = space(world)?;
    space
        .kubectl(&format!("create rolebinding tenant --clusterrole admin --user {}", space.name))
        .ok()?;
    let mut config: Value = json_of(&mut space.via.kubectl("config view --raw -o json"))?;
    config["users"][0]["user"]["as"] = space.name.clone().into();
    let kube_env = KubeEnv::new(&config.to_string())?;
    let tenant = Space { via: &kube_env, name: space.name.clone() };
    let all = [map("a", "1"), deployment("web", 1)];
    eventually("the binding holds", || tenant.kubectl("get secrets,deployments,hpa").ok())?;
    assert_fails(
        tenant.try_put(&all, "")?,
        4,
        "an addon's inventory is kept in Secrets of kube-system",
    );
    tenant.try_put(&all, &format!("--inventory-namespace {}", space.name))?.ok()?;
    // An addon of the same name with its inventory in another namespace is a different addon.
    assert_fails(
        space.try_put(&all, "")?,
        1,
        &format!("it belongs to the addon {0}/{0}", space.name),
    );
    Ok(())
}
