//! Which objects and fields an addon may change or delete.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Run, eventually};

use super::{copy_of, deployment, map, space, with};
use crate::access::assert_fails;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        an_exposed_service_and_a_renamed_copy_survive_every_apply_prune_and_delete,
        an_object_that_the_user_made_again_survives,
        an_object_that_exists_is_refused_until_it_is_adopted,
        fields_that_others_set_are_left_alone,
        an_annotation_keeps_releases_or_gives_up_any_object,
        an_object_that_changes_under_a_prune_is_judged_again,
    ],
}

fn an_exposed_service_and_a_renamed_copy_survive_every_apply_prune_and_delete(
    world: &World,
) -> Result<()> {
    let space = space(world)?;
    let own = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "own"}, "spec": {"ports": [{"port": 80}]}});
    let all = [deployment("web", 1), map("stays", "a"), map("goes", "a"), own];
    space.put(&all)?;
    space.kubectl("expose deployment web --port 80").ok()?;
    assert_eq!(space.get("service/web")?["metadata"]["labels"]["towline.dev/addon"], space.name);
    space.create(&copy_of(space.get("configmap/goes")?, "copy"))?;
    let users = || anyhow::Ok([space.get("service/web")?, space.get("configmap/copy")?]);
    let before = users()?;

    assert_says(&space.put(&all)?, "revision 1: 4 unchanged");
    let output = space.put(&all[..2])?;
    assert_says(
        &output,
        &format!("configmap/goes in {} deleted: it is no longer in the addon", space.name),
    );
    assert!(
        !space.has("configmap/goes")?
            && !space.has("service/own")?
            && space.has("configmap/stays")?
    );
    assert_says(&space.addon("delete").ok()?, "deleted: its addon is deleted");
    assert!(!space.has("deployment/web")? && !space.has("configmap/stays")?);
    assert_eq!((users()?, space.inventory_secrets()?.trim()), (before, ""));
    assert_fails(space.addon("delete").run()?, 1, "there is no addon");
    space.addon("delete --ignore-not-found").ok().map(drop)
}

fn an_object_that_the_user_made_again_survives(world: &World) -> Result<()> {
    let space = space(world)?;
    let all = [map("stays", "a"), map("after", "a"), map("before", "a")];
    space.put(&all)?;
    let [after, before] = [
        copy_of(space.get("configmap/after")?, "after"),
        copy_of(space.get("configmap/before")?, "before"),
    ];
    space.kubectl("delete configmap before").ok()?;
    space.create(&before)?;
    assert_fails(space.try_put(&all, "")?, 1, "this addon did not make it");

    assert_says(&space.put(&all[..1])?, "released: someone has deleted it, and made another");
    space.create(&after)?;
    space.put(&all[..1])?;
    space.addon("delete").ok()?;
    assert!(
        space.has("configmap/after")?
            && space.has("configmap/before")?
            && !space.has("configmap/stays")?
    );
    Ok(())
}

fn an_object_that_exists_is_refused_until_it_is_adopted(world: &World) -> Result<()> {
    let space = space(world)?;
    space.create(&map("theirs", "old"))?;
    let all = [map("new", "a"), map("theirs", "new")];
    assert_fails(space.try_put(&all, "")?, 1, "nothing was applied: configmap/theirs");
    assert!(!space.has("configmap/new")? && space.inventory_secrets()?.trim().is_empty());
    let uid = space.get("configmap/theirs")?["metadata"]["uid"].clone();

    assert_says(&space.try_put(&all, "--adopt")?.ok()?, "1 created, 1 adopted");
    let adopted = space.get("configmap/theirs")?;
    assert_eq!((&adopted["metadata"]["uid"], &adopted["data"]["key"]), (&uid, &json!("new")));
    assert_says(&space.put(&all)?, "2 unchanged");
    space.put(&all[..1])?;
    assert!(!space.has("configmap/theirs")?);
    Ok(())
}

fn fields_that_others_set_are_left_alone(world: &World) -> Result<()> {
    let space = space(world)?;
    space.put(&[with(map("it", "a"), "data dropped", "a")])?;
    space.patch(
        "configmap/it",
        &json!({"data": {"theirs": "b"}, "metadata": {"labels": {"team": "x"}}}),
    )?;
    assert_says(&space.put(&[with(map("it", "a"), "data dropped", "a")])?, "1 unchanged");
    space.put(&[map("it", "new")])?;
    let now = space.get("configmap/it")?;
    assert_eq!(
        (&now["data"], &now["metadata"]["labels"]["team"]),
        (&json!({"key": "new", "theirs": "b"}), &json!("x"))
    );

    for edit in [
        json!({"data": {"key": "edited"}}),
        json!({"data": {"key": null}}),
        json!({"metadata": {"annotations": null}}),
    ] {
        space.patch("configmap/it", &edit)?;
        assert_says(&space.put(&[map("it", "new")])?, "mended: it was changed");
        assert_eq!(space.get("configmap/it")?["data"], now["data"]);
    }
    Ok(())
}

fn an_annotation_keeps_releases_or_gives_up_any_object(world: &World) -> Result<()> {
    let space = space(world)?;
    let with_prune_policy =
        |object, word: &str| with(object, "metadata annotations towline.dev/prune", word);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": format!("{}-own", space.name)}});
    let helms = with(map("helms", "a"), "metadata annotations helm.sh/resource-policy", "keep");
    let all = [
        map("stays", "a"),
        with_prune_policy(map("kept", "a"), "keep"),
        map("late", "a"),
        helms,
        with_prune_policy(map("released", "a"), "release"),
        with_prune_policy(namespace, "delete"),
    ];
    space.put(&all)?;
    space.kubectl("annotate configmap late towline.dev/prune=keep").ok()?;
    assert_says(&space.put(&all[..1])?, "1 unchanged, 1 deleted, 3 kept, 1 released");
    assert!(!space.has(&format!("namespace/{}-own", space.name))?);
    assert_eq!(
        space.get("configmap/released")?["metadata"]["annotations"],
        json!({"towline.dev/prune": "release"})
    );

    // A kept object still belongs to the addon, even after the addon is deleted.
    space.kubectl("annotate configmap late towline.dev/prune-").ok()?;
    assert_says(&space.addon("delete").ok()?, "2 deleted, 2 kept");
    assert!(
        !space.via.command(crate::binary()).args(["addon", "list"]).ok()?.contains(&space.name)
    );
    assert_says(&space.put(&all[..2])?, "revision 1: 1 created, 1 unchanged");
    assert_fails(space.try_put(&all[4..5], "")?, 1, "this addon did not make it");
    Ok(())
}

/// A custom resource's finalizer holds up the prune after it has decided what to do with every object.
fn an_object_that_changes_under_a_prune_is_judged_again(world: &World) -> Result<()> {
    let space = space(world)?;
    let held = with(space.gadget("v1", "held"), "metadata finalizers", json!(["example.com/hold"]));
    let definition = space.definition(&[("v1", true)]);
    space.put(&[
        definition.clone(),
        held,
        map("swapped", "a"),
        map("saved", "a"),
        map("touched", "a"),
    ])?;
    let pruning = space.addon("apply -f -").start_with(definition.to_string().as_bytes())?;
    let gadget = format!("gadgets.{}/held", space.group());
    eventually("the prune waits", || holds!(!space.has(&gadget)?))?;

    let copy = copy_of(space.get("configmap/swapped")?, "swapped");
    space.kubectl("delete configmap swapped").ok()?;
    space.create(&copy)?;
    space.kubectl("annotate configmap saved towline.dev/prune=keep").ok()?;
    space.kubectl("label configmap touched a=b").ok()?;
    space.patch(&gadget, &json!({"metadata": {"finalizers": null}}))?;
    assert_says(&pruning.finish()?.ok()?, "2 deleted, 1 kept, 1 released");
    assert!(
        space.has("configmap/swapped")?
            && space.has("configmap/saved")?
            && !space.has("configmap/touched")?
    );
    Ok(())
}
