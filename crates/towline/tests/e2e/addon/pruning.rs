//! The ways in which other tools have deleted or fought over objects.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_testkit::{Cluster, Run, eventually};

use super::{deployment, map, secret, space, stream, with};
use crate::access::assert_fails;
use crate::space::Space;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        an_empty_or_partial_render_wipes_nothing,
        a_failed_apply_is_followed_by_no_prune,
        namespaces_crds_and_claims_are_kept_unless_told_otherwise,
        an_object_that_moves_between_addons_is_not_deleted_by_the_old_one,
        an_object_that_moves_between_versions_or_groups_is_not_deleted,
        a_group_that_is_down_does_not_look_empty,
        replicas_are_left_to_an_autoscaler,
        another_namespace_is_no_second_addon,
        a_recreated_stateful_set_keeps_its_claims,
        a_strategy_can_be_changed_both_ways,
        only_an_immutable_field_recreates,
        defaults_and_string_data_are_no_drift,
        blanks_and_initial_fields_are_left_to_their_controllers,
        a_custom_resource_waits_for_its_crd,
    ],
}

fn an_empty_or_partial_render_wipes_nothing(world: &World) -> Result<()> {
    let space = space(world)?;
    let folder = space.via.home().join(&space.name);
    std::fs::create_dir_all(folder.join("inner"))?;
    std::fs::write(folder.join("a.json"), map("a", "a").to_string())?;
    std::fs::write(folder.join("inner/b.yaml"), stream(&[map("b", "b"), map("c", "c")]))?;
    let apply = |flags: &str| space.addon(&format!("apply -f {} {flags}", space.name)).run();
    assert_says(&apply("")?.ok()?, "3 created");

    for nothing in ["", "# nothing\n---\n", r#"{"apiVersion": "v1", "kind": "List", "items": []}"#]
    {
        assert_fails(space.addon("apply -f -").run_with(nothing)?, 2, "is empty");
    }
    for (broken, expected) in [
        ("", "inner/b.yaml is empty"),
        ("kind: A\n  b: c\n", "inner/b.yaml:2: it is not valid YAML"),
    ] {
        std::fs::write(folder.join("inner/b.yaml"), broken)?;
        assert_fails(apply("")?, 2, expected);
    }
    std::fs::remove_dir_all(folder.join("inner"))?;
    assert_fails(apply("--max-deletions 1")?, 1, "2 objects would be deleted");
    assert_says(&apply("--no-prune")?.ok()?, "2 kept");
    assert!(space.has("configmap/b")? && space.has("configmap/c")?);
    assert_says(&apply("")?.ok()?, "2 deleted");
    Ok(())
}

fn a_failed_apply_is_followed_by_no_prune(world: &World) -> Result<()> {
    let space = space(world)?;
    space.put(&[map("old", "a")])?;
    for (bad, expected) in [
        (with(deployment("bad", 1), "spec replicas", -1), "spec.replicas"),
        (with(deployment("bad", 1), "spec replcas", 1), "replcas"),
    ] {
        let end = space.try_put(&[map("new", "a"), bad], "")?;
        assert_says(&end.stderr, "stdin:2: deployment/bad: ");
        assert_fails(end, 1, expected);
        assert!(space.has("configmap/old")? && space.has("configmap/new")?);
    }
    // The objects that the failed applies created are in the inventory too.
    assert_says(&space.put(&[map("last", "a")])?, "revision 4: 1 created, 2 deleted");
    Ok(())
}

fn namespaces_crds_and_claims_are_kept_unless_told_otherwise(world: &World) -> Result<()> {
    let space = space(world)?;
    let stays = map("stays", "a");
    let own = format!("{}-own", space.name);
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let inner = with(map("inner", "a"), "metadata namespace", own.clone());
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own}});
    let staying = [stays, inner, space.gadget("v1", "own")];
    space.put(&[&staying[..], &[namespace, space.definition(&[("v1", true)]), claim]].concat())?;
    eventually("kubectl knows the kind", || space.create(&space.gadget("v1", "users")))?;
    let guarded = [
        format!("namespace/{own}"),
        format!("crd/gadgets.{}", space.group()),
        "pvc/data".to_owned(),
    ];

    assert_says(
        &space.put(&staying)?,
        "kept: what it holds would go with it; to delete it, give --also-delete namespaces",
    );
    let output = space.try_put(&staying, "--also-delete namespaces,crds")?.ok()?;
    assert_says(&output, &format!("kept: configmap/inner in {own} would go with it"));
    assert_says(&output, "kept: gadget/own in");
    assert_says(&space.addon("delete").ok()?, "3 deleted, 3 kept");
    for object in guarded.iter().chain([&format!("gadgets.{}/users", space.group())]) {
        assert!(space.has(object)?, "{object}");
    }
    assert_says(&space.addon("delete --also-delete namespaces,crds,claims").ok()?, "3 deleted");
    assert!(
        guarded.iter().all(|object| !space.has(object).unwrap())
            && space.inventory_secrets()?.trim().is_empty()
    );
    Ok(())
}

fn an_object_that_moves_between_addons_is_not_deleted_by_the_old_one(world: &World) -> Result<()> {
    let space = space(world)?;
    let all = [map("stays", "a"), map("moves", "a")];
    space.put(&all)?;
    let other = format!("{}-new", space.name);
    let before = space.get("configmap/moves")?;
    let take = |flags: &str| {
        space.addon_named(&other, &format!("apply -f - {flags}")).run_with(&stream(&all[1..]))
    };
    assert_fails(take("")?, 1, &format!("it belongs to the addon {}", space.name));
    take("--adopt")?.ok()?;
    assert_fails(space.try_put(&all, "")?, 1, &format!("it belongs to the addon {other}"));
    assert_says(&space.put(&all[..1])?, &format!("released: it now belongs to the addon {other}"));
    space.addon("delete").ok()?;
    assert_eq!(space.get("configmap/moves")?["metadata"]["uid"], before["metadata"]["uid"]);
    assert_says(&space.addon_named(&other, "delete").ok()?, "1 deleted");
    Ok(())
}

fn an_object_that_moves_between_versions_or_groups_is_not_deleted(world: &World) -> Result<()> {
    let space = space(world)?;
    let target = json!({"kind": "Pod", "name": "a", "namespace": space.name});
    let time = "2026-01-01T00:00:00.000000Z";
    let old_event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": target, "eventTime": time,
        "reportingComponent": "a", "reportingInstance": "a", "action": "a", "reason": "a", "type": "Normal"});
    let new_event = json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "e"}, "regarding": target, "eventTime": time,
        "reportingController": "a", "reportingInstance": "a", "action": "a", "reason": "a", "type": "Normal"});
    space.put(&[
        space.definition(&[("v1", true)]),
        space.gadget("v1", "a"),
        space.gadget("v1", "dropped"),
        old_event,
    ])?;
    let uids = |version: &str| {
        anyhow::Ok(
            [space.get(&format!("gadgets.{version}.{}/a", space.group()))?, space.get("event/e")?]
                .map(|object| object["metadata"]["uid"].clone()),
        )
    };
    let before = eventually("kubectl knows the kind", || uids("v1"))?;

    // The same apply stops serving the API version under which the dropped Gadget is recorded.
    let next =
        [space.definition(&[("v1", false), ("v2", true)]), space.gadget("v2", "a"), new_event];
    let output = space.put(&next)?;
    assert_says(&output, "gadget/dropped");
    assert_says(&output, "3 configured, 1 deleted");
    assert_eq!(eventually("kubectl knows the version", || uids("v2"))?, before);
    assert_says(&space.put(&next)?, "revision 2: 3 unchanged\n");
    Ok(())
}

/// This test has its own cluster, because it would break API discovery for every other test.
fn a_group_that_is_down_does_not_look_empty(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let space = Space::new(&cluster.direct)?;
    let stays = [map("stays", "a")];
    let set_served = |served| space.apply(&space.definition(&[("v1", served)]).to_string());
    set_served(true)?;
    let all = [stays[0].clone(), space.gadget("v1", "a")];
    eventually("its kind is served", || space.put(&all))?;
    let path = format!("get --raw /apis/{}/v1/namespaces/{}/gadgets/a", space.group(), space.name);
    let service = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": format!("v1.{}", space.group()), "labels": null},
        "spec": {"group": space.group(), "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": "nothing"}}});
    let while_down = |cause: &str| {
        eventually("it is down", || {
            holds!(space.via.kubectl(&path).run()?.stderr.contains(cause))
        })?;
        assert_ne!(space.try_put(&all, "")?.code, Some(0));
        assert_says(&space.put(&stays)?, "1 unchanged, 1 kept");
        anyhow::Ok(())
    };
    set_served(false)?;
    while_down("NotFound")?;
    set_served(true)?;
    eventually("it is served again", || space.via.kubectl(&path).ok())?;
    space.kubectl("replace -f -").run_with(&service.to_string())?.ok()?;
    while_down("ServiceUnavailable")?;
    assert_fails(space.addon("delete").run()?, 1, "cannot be seen, so the addon stays on record");

    space.kubectl("delete -f -").run_with(&service.to_string())?.ok()?;
    eventually("it is back", || space.via.kubectl(&path).ok())?;
    assert_says(&space.addon("delete").ok()?, "gadget/a in");
    assert_says(&space.via.kubectl(&path).run()?.stderr, "\"a\" not found");
    Ok(())
}

fn replicas_are_left_to_an_autoscaler(world: &World) -> Result<()> {
    let space = space(world)?;
    let replicas = || anyhow::Ok(space.get("deployment/web")?["spec"]["replicas"].clone());
    let version =
        |image: &str| [with(deployment("web", 3), "spec template spec containers 0 image", image)];
    space.put(&version("one"))?;
    space.kubectl("autoscale deployment web --min 2 --max 9").ok()?;
    // Nobody else owns the field yet, so leaving it out would make it 1.
    space.put(&version("two"))?;
    assert_eq!(replicas()?, 3);
    space.kubectl("scale deployment web --replicas 7").ok()?;
    assert_says(&space.put(&version("two"))?, "1 unchanged");
    assert!(
        !space.addon("diff -f -").run_with(&stream(&version("three")))?.stdout.contains("replicas")
    );
    assert_says(&space.put(&version("three"))?, "1 configured");
    assert_eq!(replicas()?, 7);
    space.kubectl("delete hpa web").ok()?;
    assert_says(&space.put(&version("three"))?, "1 mended");
    assert_eq!(replicas()?, 3);

    // A chart does this when its own autoscaler is turned on and then off.
    let mut unsized_one = deployment("web", 0);
    unsized_one["spec"].as_object_mut().unwrap().remove("replicas");
    let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"},
        "spec": {"maxReplicas": 9, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}});
    space.put(&[unsized_one, autoscaler])?;
    assert_eq!(replicas()?, 3);
    space.put(&[deployment("web", 2)])?;
    assert_eq!(replicas()?, 2);
    Ok(())
}

fn another_namespace_is_no_second_addon(world: &World) -> Result<()> {
    let first = space(world)?;
    let second = space(world)?;
    first.put(&[map("it", "a")])?;
    let elsewhere = |arguments: &str| {
        second.addon_named(&first.name, arguments).run_with(&stream(&[map("it", "a")]))
    };
    for (arguments, code) in [("apply -f -", 1), ("diff -f -", 2), ("delete", 2), ("status", 2)] {
        assert_fails(elsewhere(arguments)?, code, "a name is one addon in the whole cluster");
    }
    assert!(first.has("configmap/it")? && !second.has("configmap/it")?);
    assert_says(&elsewhere("apply -f - --move")?.ok()?, "1 created, 1 deleted");
    Ok(())
}

fn a_recreated_stateful_set_keeps_its_claims(world: &World) -> Result<()> {
    let space = space(world)?;
    let version = |size: &str| {
        let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}});
        let set = with(
            with(deployment("db", 1), "kind", "StatefulSet"),
            "spec volumeClaimTemplates",
            json!([claim]),
        );
        with(set, "spec persistentVolumeClaimRetentionPolicy whenDeleted", "Delete")
    };
    let claim = || {
        eventually("the set owns its claim", || {
            let mut claim = space.get("pvc/data-db-0")?["metadata"].take();
            let set = space.get("statefulset/db")?;
            anyhow::ensure!(
                claim["ownerReferences"][0]["uid"] == set["metadata"]["uid"],
                "{claim}"
            );
            Ok(claim["uid"].take())
        })
    };
    space.put(&[version("1Gi")])?;
    let before = claim()?;
    assert_says(&space.try_put(&[version("2Gi")], "--recreate")?.ok()?, "1 recreated");
    assert_eq!(claim()?, before);
    let reselected = with(
        with(version("2Gi"), "spec selector matchLabels b", "c"),
        "spec template metadata labels b",
        "c",
    );
    assert_fails(space.try_put(&[reselected], "--recreate")?, 1, "its claims would go with it");
    Ok(())
}

fn a_strategy_can_be_changed_both_ways(world: &World) -> Result<()> {
    let space = space(world)?;
    let all_at_once = [with(deployment("web", 1), "spec strategy type", "Recreate")];
    space.put(&[deployment("web", 1)])?;
    assert_fails(
        space.addon("diff -f -").run_with(&stream(&all_at_once))?,
        1,
        "+    type: Recreate",
    );
    assert_says(&space.put(&all_at_once)?, "1 configured");
    assert_eq!(space.get("deployment/web")?["spec"]["strategy"], json!({"type": "Recreate"}));
    space.put(&[deployment("web", 1)])?;
    assert_eq!(space.get("deployment/web")?["spec"]["strategy"]["type"], "RollingUpdate");
    Ok(())
}

fn only_an_immutable_field_recreates(world: &World) -> Result<()> {
    let space = space(world)?;
    let uid = || anyhow::Ok(space.get("deployment/web")?["metadata"]["uid"].clone());
    let reselected = with(
        with(deployment("web", 1), "spec selector matchLabels b", "c"),
        "spec template metadata labels b",
        "c",
    );
    space.put(&[deployment("web", 1)])?;
    let before = uid()?;
    assert_fails(
        space.try_put(std::slice::from_ref(&reselected), "")?,
        1,
        "spec.selector: field is immutable; to delete it and create it again, give --recreate",
    );
    for invalid in [deployment("web", 1), reselected.clone()] {
        assert_fails(
            space.try_put(&[with(invalid.clone(), "spec replicas", -1)], "--recreate")?,
            1,
            "spec.replicas",
        );
        assert_fails(
            space.try_put(
                &[with(invalid, "metadata labels a", "field is immutable")],
                "--recreate",
            )?,
            1,
            "metadata.labels",
        );
    }
    space.kubectl("annotate deployment web towline.dev/prune=keep").ok()?;
    assert_fails(space.try_put(std::slice::from_ref(&reselected), "--recreate")?, 1, "and is kept");
    space.kubectl("annotate deployment web towline.dev/prune-").ok()?;
    assert_eq!(uid()?, before);

    let opted = with(reselected, "metadata annotations towline.dev/recreate", "true");
    assert_says(&space.put(&[opted])?, "recreated: spec.selector: field is immutable");
    assert_ne!(uid()?, before);
    assert_says(&space.addon("delete").ok()?, "1 deleted");
    Ok(())
}

/// Applies `text` again, and asserts that neither the objects nor the inventory are written.
pub(super) fn assert_no_drift(space: &Space<'_>, text: &str, kinds: &str) -> Result<()> {
    let fields = "{range .items[*]}{.metadata.generation}{.metadata.managedFields[?(@.manager==\"towline\")]}{end}";
    let state = || {
        anyhow::Ok((
            space.inventory_secrets()?,
            space
                .kubectl(&format!("get {kinds} --show-managed-fields -o"))
                .arg(format!("jsonpath={fields}"))
                .ok()?,
        ))
    };
    let before = state()?;
    let output = space.addon("apply -f -").run_with(text)?.ok()?;
    assert!(output.lines().count() == 1 && !output.contains(','), "{output}");
    assert_eq!((space.addon("diff -f -").run_with(text)?.ok()?, state()?), (String::new(), before));
    Ok(())
}

fn defaults_and_string_data_are_no_drift(world: &World) -> Result<()> {
    let space = space(world)?;
    let spelt = with(
        deployment("web", 1),
        "spec template spec containers 0 resources",
        json!({"limits": {"cpu": 0.5, "memory": "1024Mi"}, "requests": {}}),
    );
    let exported =
        with(with(spelt, "metadata creationTimestamp", Value::Null), "status", json!({}));
    let text = format!(
        "{}\n---\n{exported}\n---\n{}",
        include_str!("../cases/site.yaml"),
        secret("login", "hunter2")
    );
    space.addon("apply -f -").run_with(&text)?.ok()?;
    space.kubectl("wait deployment --all --for jsonpath={.status.replicas}=1").ok()?;
    assert_no_drift(&space, &text, "deployments,services,ingresses,secrets")?;

    space.patch("secret/login", &json!({"data": {"key": BASE64.encode("other")}}))?;
    assert_says(&space.addon("apply -f -").run_with(&text)?.ok()?, "1 mended");
    assert_eq!(space.get("secret/login")?["data"]["key"], BASE64.encode("hunter2"));
    Ok(())
}

fn blanks_and_initial_fields_are_left_to_their_controllers(world: &World) -> Result<()> {
    let space = space(world)?;
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": space.name}, "rules": [],
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]}});
    let webhook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": space.name},
        "webhooks": [{"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1/", "caBundle": ""}}]});
    let version = |other: &str| {
        let filled = with(
            with(secret("filled", ""), "stringData other", other),
            "metadata annotations towline.dev/initial",
            "data.key",
        );
        [role.clone(), webhook.clone(), filled]
    };
    space.put(&version("a"))?;
    eventually("the role is filled", || {
        holds!(space.get(&format!("clusterrole/{}", space.name))?["rules"].is_array())
    })?;
    let inject =
        json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "YQ=="}]);
    space
        .kubectl(&format!("patch validatingwebhookconfiguration {} --type json -p", space.name))
        .arg(inject.to_string())
        .ok()?;
    for other in ["a", "b"] {
        space.patch("secret/filled", &json!({"stringData": {"key": other}}))?;
        assert_no_drift(&space, &stream(&version(other)), "secrets")?;
        space.put(&version("b"))?;
        assert_eq!(
            space.get("secret/filled")?["data"],
            json!({"key": BASE64.encode(other), "other": BASE64.encode("b")})
        );
    }
    assert_fails(
        space.try_put(
            &[with(map("a", "a"), "metadata annotations towline.dev/initial", "data.kye")],
            "",
        )?,
        2,
        "sets no field data.kye",
    );
    Ok(())
}

fn a_custom_resource_waits_for_its_crd(world: &World) -> Result<()> {
    let space = space(world)?;
    assert_fails(
        space.try_put(&[map("a", "a"), space.gadget("v1", "a")], "")?,
        2,
        "stdin:2: gadget/a: the cluster does not serve Gadget",
    );
    assert!(!space.has("configmap/a")?);
    let strict = |fields: Value| {
        with(
            space.definition(&[("v1", true)]),
            "spec versions 0 schema openAPIV3Schema",
            json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}),
        )
    };
    let number = json!({"type": "integer"});
    assert_says(
        &space.put(&[space.gadget("v1", "a"), strict(json!({"size": number}))])?,
        "2 created",
    );
    for misspelt in ["spec sise", "metadata lables"] {
        assert_fails(
            space.try_put(&[with(space.gadget("v1", "a"), misspelt, 1)], "")?,
            1,
            "field not declared in schema",
        );
    }
    let wider = [
        with(space.gadget("v1", "a"), "spec more", 1),
        strict(json!({"size": number, "more": number})),
    ];
    assert_says(&space.put(&wider)?, "2 configured");
    Ok(())
}
