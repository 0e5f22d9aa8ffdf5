//! Repositories: the hub's own objects, from Git.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Hub, Run, eventually, free_port};

use super::{Setup, Sops, all_output, history, map, object, until_word, word};
use crate::access::{apply, assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says};

suite! {
    Root: [
        a_repository_applies_each_commit_whole_and_deletes_only_what_it_made,
        a_repository_manages_only_its_kinds_and_never_deletes_a_plane,
        its_objects_are_changed_by_hand_only_while_it_is_suspended,
        no_commit_deletes_an_object_on_its_way_to_another_addon,
        a_delete_waits_for_an_object_that_renders_only_with_its_cluster,
        a_move_that_the_hub_could_not_check_deletes_nothing,
        the_example_repository_is_valid,
    ],
}

fn names(hub: &Hub, kind: &str) -> Result<String> {
    let all = json_of(&mut hub.cli(&format!("get {kind} -o json")))?;
    Ok(Vec::from_iter(
        all.as_array().unwrap().iter().map(|one| one["metadata"]["name"].as_str().unwrap()),
    )
    .join(" "))
}

/// Returns an Addon that reaches no cluster.
fn idle(name: &str, mut more: Value) -> Value {
    more["source"] = json!({"files": {"a.yaml": map(name)}});
    more["clusters"] = json!({"names": ["none"]});
    object("Addon", name, more)
}

impl Setup<'_> {
    pub(super) fn repository(&self, mut more: Value) -> Result<Value> {
        more["source"] = json!({"git": self.git(json!({"path": "fleet"}))?});
        Ok(object("Repository", "fleet", more))
    }

    /// Pushes the Addon at `fleet/web/addon.yaml`, whose source is beside it.
    pub(super) fn push_web(&self, word: &str) -> Result<String> {
        let addon = self.addon(json!({"path": "manifests"}), json!({}));
        self.tree.push(
            word,
            &[
                ("fleet/web/addon.yaml", &addon.to_string()),
                ("fleet/web/manifests/it.yaml", &map(word)),
            ],
        )
    }
}

fn a_repository_applies_each_commit_whole_and_deletes_only_what_it_made(
    world: &World,
) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, .. } = &setup;
    let all = |first: &str| format!("{first} {}", space.name).trim().to_owned();
    apply(hub, &[idle("by-hand", json!({}))])?.ok()?;
    tree.write(&[
        ("fleet/a.json", &idle("a", json!({})).to_string()),
        ("fleet/b.json", &idle("b", json!({"dependsOn": ["a"]})).to_string()),
    ])?;
    let commit = setup.push_web("one")?;
    apply(hub, &[setup.repository(json!({}))?])?.ok()?;
    assert_eq!(names(hub, "addons")?, all("a b by-hand"));
    until_word(space, "one")?;
    assert_eq!(history(hub, &space.name)?[0]["origin"]["commit"], commit);
    assert_says(&hub.cli("audit -o json").ok()?, "addon/a created, since repository/fleet follows");

    tree.write(&[("fleet/web/manifests/it.yaml", &map("two"))])?;
    for (text, expected) in [
        (
            idle("c", json!({"wavs": []})).to_string(),
            "fleet/c.yaml:1: spec.wavs: there is no such field",
        ),
        (idle("by-hand", json!({})).to_string(), "set adopt: true"),
        (idle("a", json!({})).to_string(), "addon/a is given twice"),
        (idle("c", json!({"dependsOn": ["nothing"]})).to_string(), "there is no addon \"nothing\""),
        (
            object("Addon", "c", json!({"source": {"path": "../../../.."}, "clusters": {}}))
                .to_string(),
            "leads out of the source",
        ),
        (map("stray"), "fleet/c.yaml:1: apiVersion: it must be towline.dev/v1"),
        ("spec: [".to_owned(), "fleet/c.yaml:"),
    ] {
        tree.push("bad", &[("fleet/c.yaml", &text)])?;
        assert_fails(hub.cli("sync").run()?, 1, expected);
    }
    tree.git("rm --quiet fleet/c.yaml fleet/a.json").ok()?;
    tree.push("in use", &[])?;
    assert_fails(hub.cli("sync").run()?, 1, "addon \"a\" is used by addon \"b\"");
    assert_says(&hub.cli("get repositories").ok()?, "is refused");
    assert_eq!([names(hub, "addons")?, word(space)?], [all("a b by-hand"), "one".to_owned()]);

    tree.push("mended", &[("fleet/b.json", &idle("b", json!({})).to_string())])?;
    assert_says(&hub.cli("sync repository fleet").ok()?, "addon/a deleted");
    until_word(space, "two")?;
    tree.git("rm --quiet -r fleet").ok()?;
    tree.push("empty", &[("fleet/README.md", "nothing")])?;
    assert_fails(hub.cli("sync").run()?, 1, "holds no object");

    // An object that was deleted and made again by hand has only its name in common with the Repository's.
    hub.cli("suspend repository fleet").ok()?;
    hub.cli("delete addon b").ok()?;
    apply(hub, &[idle("b", json!({}))])?.ok()?;
    setup.push_web("three")?;
    apply(hub, &[setup.repository(json!({}))?])?.ok()?;
    until_word(space, "three")?;
    assert_eq!(names(hub, "addons")?, all("b by-hand"));

    // A backup keeps what belongs to the Repository.
    let moved = crate::backup::moved(hub, Some(&world.database()?), free_port()?, &[])?;
    assert_fails(
        moved.cli(&format!("delete addon {}", space.name)).run()?,
        1,
        "repository \"fleet\" manages",
    );
    moved.cli("delete repository fleet").ok()?;
    assert_eq!(names(&moved, "addons")?, all("b by-hand"));
    assert_says(&apply(&moved, &[setup.repository(json!({}))?])?.stderr, "set adopt: true");
    apply(&moved, &[setup.repository(json!({"adopt": true}))?])?.ok()?;
    assert_says(&moved.cli("get repository fleet").ok()?, "manages 1 objects");
    Ok(())
}

fn a_repository_manages_only_its_kinds_and_never_deletes_a_plane(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, .. } = &setup;
    let sops = Sops::new(&[])?;
    setup.put("SopsKey", "fleet", json!({"age": sops.key}))?;
    let issuer = object(
        "Issuer",
        "sso",
        json!({"url": setup.server.url("sso"), "audience": "towline", "private": true}),
    );
    let grant = object(
        "Grant",
        "team",
        json!({"issuer": "sso", "claims": {"groups": "team"}, "role": "viewer"}),
    );
    let plane = object("Plane", "dev", json!({}));
    let receiver = sops.encrypt(
        "a.yaml",
        object("Receiver", "forge", json!({"secret": super::WEBHOOK_SECRET})).to_string(),
        "",
    )?;
    tree.write(&[
        ("fleet/access.json", &format!("{issuer}\n{grant}")),
        ("fleet/plane.json", &plane.to_string()),
        ("fleet/receiver.yaml", &receiver),
    ])?;
    setup.push_web("one")?;
    assert_says(&apply(hub, &[setup.repository(json!({}))?])?.stderr, "may not manage issuers");
    assert_eq!(names(hub, "addons")? + &names(hub, "grants")?, "");
    assert_fails(
        apply(hub, &[setup.repository(json!({"kinds": ["Repository"]}))?])?,
        2,
        "cannot manage Repositories",
    );

    apply(
        hub,
        &[setup.repository(json!({"kinds": ["Addon", "Grant", "Issuer", "Plane", "Receiver"]}))?],
    )?
    .ok()?;
    let listed =
        || ["issuers", "grants", "planes", "receivers"].map(|kind| names(hub, kind).unwrap());
    assert_eq!(listed(), ["sso", "team", "dev", "forge"], "{}", hub.cli("get repositories").ok()?);
    for name in ["access.json", "plane.json"] {
        fs::remove_file(tree.path.join("fleet").join(name))?;
    }
    tree.push("fewer", &[])?;
    setup.sync()?.ok()?;
    assert_eq!(listed(), ["", "", "dev", "forge"]);
    assert_says(
        &hub.cli("get repository fleet").ok()?,
        "plane/dev has left the directory, and is kept",
    );
    assert!(!all_output(hub)?.contains("hunter2"));
    hub.cli("delete plane dev --yes").ok()?;
    assert_eq!(
        json_of(&mut hub.cli("get repository fleet -o json"))?["status"]["objects"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    Ok(())
}

fn its_objects_are_changed_by_hand_only_while_it_is_suspended(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, .. } = &setup;
    let name = &space.name;
    setup.push_web("one")?;
    setup.roll_out(&setup.repository(json!({}))?)?.ok()?;
    assert_eq!(word(space)?, "one");
    let by_hand = setup.addon(json!({"files": {"it.yaml": map("by hand")}}), json!({}));
    assert_fails(setup.roll_out(&by_hand)?, 2, "towline suspend repository fleet");
    hub.cli("suspend repository fleet").ok()?;
    setup.roll_out(&by_hand)?.ok()?;
    hub.cli("resume repository fleet").ok()?;
    until_word(space, "one")?;

    // Neither a rollback nor a suspension is undone by a commit that is about something else.
    setup.push_web("two")?;
    setup.sync()?.ok()?;
    let revision = history(hub, name)?[0]["revision"].as_str().unwrap().to_owned();
    hub.cli(&format!("rollback addon {name} {revision} --wait")).ok()?;
    tree.push("another", &[("fleet/a.json", &idle("a", json!({})).to_string())])?;
    assert_says(&hub.cli("sync").ok()?, "addon/a created");
    assert_eq!(history(hub, name)?.pop().unwrap()["revision"], revision);
    hub.cli(&format!("suspend addon {name}")).ok()?;
    setup.push_web("three")?;
    hub.cli("sync").ok()?;
    assert_says(&hub.cli(&format!("get addon {name}")).ok()?, "is suspended");
    hub.cli(&format!("resume addon {name}")).ok()?;
    until_word(space, "three")
}

fn no_commit_deletes_an_object_on_its_way_to_another_addon(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, .. } = &setup;
    let old =
        setup.addon(json!({"files": {"it.yaml": map("old")}}), json!({"whenUnselected": "delete"}));
    tree.push("one", &[("fleet/old.json", &old.to_string())])?;
    setup.roll_out(&setup.repository(json!({}))?)?.ok()?;
    let identity = || space.kubectl("get configmap it -o jsonpath={.metadata.uid}").ok();
    let uid = identity()?;

    tree.push(
        "hidden",
        &[
            ("fleet/team/kustomization.yaml", "resources: [a.json]"),
            ("fleet/team/a.json", &old.to_string()),
        ],
    )?;
    assert_fails(hub.cli("sync").run()?, 1, "remove fleet/team/kustomization.yaml");
    fs::remove_dir_all(tree.path.join("fleet/team"))?;

    let name = format!("{}-new", space.name);
    let waves = json!([{"clusters": {}, "approval": true}]);
    let mut new = setup
        .addon(json!({"files": {"it.yaml": map("new")}}), json!({"adopt": true, "waves": waves}));
    new["metadata"]["name"] = json!(name);
    let refusal = "would be deleted from cluster one before addon";
    let without_old = |message: &str| {
        fs::remove_file(tree.path.join("fleet/old.json"))?;
        tree.push(message, &[("fleet/new.json", &new.to_string())])?;
        hub.cli("sync").run()
    };
    assert_fails(without_old("rename")?, 1, refusal);
    tree.push("both", &[("fleet/old.json", &old.to_string())])?;
    hub.cli("sync").ok()?;
    hub.cli(&format!("sync addon {} --wait --timeout 60s", space.name)).ok()?;
    assert_fails(without_old("too early")?, 1, refusal);
    hub.cli(&format!("approve addon {name}")).ok()?;
    until_word(space, "new")?;
    eventually("the commit is accepted", || setup.sync()?.ok())?;
    assert_eq!((names(hub, "addons")?, identity()?), (name, uid));
    Ok(())
}

fn a_delete_waits_for_an_object_that_renders_only_with_its_cluster(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { hub, space, .. } = &setup;
    space.kubectl("create configmap site --from-literal name=it").ok()?;
    let from =
        json!([{"kind": "ConfigMap", "name": "site", "valuesKey": "name", "targetPath": "name"}]);
    let template = map("old").replace("name: it", "name: '{{ values.name }}'");
    let old = json!({"whenUnselected": "delete", "valuesFrom": from});
    setup.roll_out(&setup.addon(json!({"files": {"it.yaml.j2": template}}), old))?.ok()?;
    let waits = json!({"adopt": true, "waves": [{"clusters": {}, "approval": true}]});
    let mut new = setup.addon(json!({"files": {"it.yaml": map("new")}}), waits);
    new["metadata"]["name"] = json!(format!("{}-new", space.name));
    apply(hub, &[new])?.ok()?;
    let delete = || hub.cli(&format!("delete addon {}", space.name)).run();
    assert_fails(delete()?, 2, "would be deleted from cluster one before addon");
    hub.cli(&format!("approve addon {}-new", space.name)).ok()?;
    until_word(space, "new")?;
    eventually("the delete is accepted", || delete()?.ok()).map(drop)
}

fn a_move_that_the_hub_could_not_check_deletes_nothing(world: &World) -> Result<()> {
    let mut setup = Setup::start(world)?;
    setup.space.kubectl("create configmap site --from-literal name=it").ok()?;
    let from =
        json!([{"kind": "ConfigMap", "name": "site", "valuesKey": "name", "targetPath": "name"}]);
    let named = |name: &str| map("old").replace("name: it", &format!("name: '{name}'"));
    let files = json!({"it.yaml.j2": named("{{ values.name }}"), "dropped.yaml": named("dropped")});
    setup.roll_out(&setup.addon(json!({"files": files}), json!({"valuesFrom": from})))?.ok()?;
    setup.agent.terminate()?;
    setup.agent.exit_code()?;

    let old = setup.addon(json!({"files": {"later.yaml": named("later")}}), json!({}));
    let waits = json!({"adopt": true, "waves": [{"clusters": {}, "approval": true}]});
    let mut new = setup.addon(json!({"files": {"it.yaml": map("new")}}), waits);
    new["metadata"]["name"] = json!(format!("{}-new", setup.space.name));
    let uid = |space: &Space<'_>, name: &str| {
        space
            .kubectl(&format!(
                "get configmap {name} --ignore-not-found -o jsonpath={{.metadata.uid}}"
            ))
            .ok()
    };
    let moving = uid(&setup.space, "it")?;
    apply(&setup.hub, &[old.clone(), new])?.ok()?;
    setup.agent.restart()?;
    setup.roll_out(&old)?.ok()?;
    let Setup { hub, space, .. } = &setup;
    assert!(!uid(space, "later")?.is_empty() && !moving.is_empty());
    assert_eq!(uid(space, "it")?, moving);

    hub.cli(&format!("approve addon {}-new", space.name)).ok()?;
    until_word(space, "new")?;
    eventually("the pruning has caught up", || holds!(uid(space, "dropped")?.is_empty()))?;
    assert_eq!(uid(space, "it")?, moving);
    Ok(())
}

fn the_example_repository_is_valid(_: &World) -> Result<()> {
    let hub = Hub::start(crate::binary(), &[])?;
    let server = towline_testkit::GitServer::start("")?;
    let tree = server.repository("fleet")?;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/gitops/.");
    towline_testkit::command("cp").args(["-R", example]).arg(&tree.path).ok()?;
    tree.push("example", &[])?;
    let mut setup = towline_kube::manifest::values(
        "setup",
        &fs::read_to_string(tree.path.join("setup/repository.yaml"))?,
    )?;
    setup[0]["spec"]["source"]["git"] = server
        .source("git/fleet.git", json!({"path": setup[0]["spec"]["source"]["git"]["path"]}))?;
    apply(&hub, &setup)?.ok()?;
    assert_eq!(names(&hub, "addons")?, "greeter team-namespaces");
    hub.cli("apply --dry-run -f").arg(tree.path.join("setup/ci.yaml")).ok()?;
    assert_eq!(hub.cli("diff --repository fleet -f").arg(tree.path.join("addons")).ok()?, "");
    Ok(())
}
