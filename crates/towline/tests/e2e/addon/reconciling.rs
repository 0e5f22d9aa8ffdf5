//! What an agent does about an addon after it is applied.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, eventually};

use super::fleet::{addon, roll_out, status, wait_until_shown};
use super::{deployment, map, secret, space, with};
use crate::access::{apply, assert_fails};
use crate::space::Space;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        drift_is_mended_even_while_the_hub_is_away_and_raises_an_event,
        drift_can_be_only_reported_and_an_addon_suspended,
        a_cluster_that_stops_matching_keeps_its_objects_unless_told_otherwise,
        a_workload_restarts_when_what_it_reads_changes,
        an_object_that_moves_between_two_addons_in_one_apply_is_not_deleted,
        a_job_that_has_expired_does_not_run_again,
        a_deleted_addon_goes_by_its_last_settings_and_not_by_the_agents,
    ],
}

fn wait_for_value(space: &Space<'_>, value: &str) -> Result<()> {
    eventually(&format!("it is {value}"), || {
        holds!(space.get("configmap/it")?["data"]["key"] == value)
    })
}

fn edit(space: &Space<'_>) -> Result<()> {
    space.patch("configmap/it", &json!({"data": {"key": "edited"}}))
}

fn drift_is_mended_even_while_the_hub_is_away_and_raises_an_event(world: &World) -> Result<()> {
    let space = space(world)?;
    let (mut hub, mut agent) = world.linked(&[], &[])?;
    roll_out(&hub, &addon(&space, &[map("it", "a")], &json!({})))?.ok()?;
    assert_fails(space.try_put(&[map("it", "b")], "")?, 1, "comes from a hub");
    edit(&space)?;
    wait_for_value(&space, "a")?;
    eventually("there is an Event", || {
        let events = space.kubectl("events --for configmap/it").ok()?;
        holds!(
            events.contains("changed by kubectl-patch") && events.contains("add it to the patches"),
            "{events}"
        )
    })?;

    hub.process.kill();
    agent.restart()?;
    for change in ["delete configmap it", "label configmap it towline.dev/addon-"] {
        space.kubectl(change).ok()?;
        eventually("it is back", || {
            holds!(
                space.get("configmap/it")?["metadata"]["labels"]["towline.dev/addon"] == space.name
            )
        })?;
    }
    hub.restart(&[])?;
    roll_out(&hub, &addon(&space, &[map("it", "b")], &json!({})))?.ok()?;
    wait_for_value(&space, "b")?;
    assert_eq!(space.addon("history").ok()?.matches("hub revision").count(), 2);
    Ok(())
}

fn drift_can_be_only_reported_and_an_addon_suspended(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, mut agent) = world.linked(&[], &[])?;
    let version =
        |other: &str, more: Value| addon(&space, &[map("it", "a"), map("other", other)], &more);
    roll_out(&hub, &version("a", json!({"drift": "report"})))?.ok()?;
    edit(&space)?;
    wait_until_shown(
        &hub,
        &space.name,
        &format!("drift on one: configmap/it in {}: it was changed by kubectl-patch", space.name),
    )?;
    roll_out(&hub, &version("b", json!({"drift": "report"})))?.ok()?;
    wait_for_value(&space, "edited")?;
    apply(&hub, &[version("b", json!({}))])?.ok()?;
    wait_for_value(&space, "a")?;
    eventually("no drift is shown", || {
        holds!(status(&hub, &space.name)?["clusters"][0]["drifted"] == json!([]))
    })?;

    apply(&hub, &[version("c", json!({"suspend": true}))])?.ok()?;
    agent.logs("is suspended", 1)?;
    edit(&space)?;
    agent.restart()?;
    agent.logs("is suspended", 1)?;
    agent.logs("linked to", 1)?;
    assert_eq!(
        [&space.get("configmap/it")?["data"]["key"], &space.get("configmap/other")?["data"]["key"]],
        ["edited", "b"]
    );
    roll_out(&hub, &version("c", json!({})))?.ok()?;
    assert_eq!(
        [&space.get("configmap/it")?["data"]["key"], &space.get("configmap/other")?["data"]["key"]],
        ["a", "c"]
    );
    Ok(())
}

fn a_cluster_that_stops_matching_keeps_its_objects_unless_told_otherwise(
    world: &World,
) -> Result<()> {
    let space = space(world)?;
    let (hub, mut agent) = world.linked(&[], &[])?;
    let version = |then: &str| {
        addon(
            &space,
            &[map("it", "a")],
            &json!({"clusters": {"matchLabels": {"on": "it"}}, "whenUnselected": then}),
        )
    };
    let is_gone = || {
        eventually("it is deleted", || {
            holds!(!space.has("configmap/it")? && space.inventory_secrets()?.trim().is_empty())
        })
    };
    hub.cli("cluster label one on=it").ok()?;
    roll_out(&hub, &version("keep"))?.ok()?;
    let uid = space.get("configmap/it")?["metadata"]["uid"].take();
    hub.cli("cluster label one on-").ok()?;
    agent.logs("its objects stay", 1)?;
    edit(&space)?;
    hub.cli("cluster label one on=it").ok()?;
    wait_for_value(&space, "a")?;
    assert_eq!(space.get("configmap/it")?["metadata"]["uid"], uid);

    roll_out(&hub, &version("delete"))?.ok()?;
    hub.cli("cluster label one on-").ok()?;
    is_gone()?;
    hub.cli("cluster label one on=it").ok()?;
    wait_for_value(&space, "a")?;
    wait_until_shown(&hub, &space.name, "ready on 1/1")?;
    // An agent that is offline during the deletion learns of it when it reconnects.
    agent.process.kill();
    hub.cli(&format!("delete addon {}", space.name)).ok()?;
    agent.restart()?;
    is_gone()
}

fn a_workload_restarts_when_what_it_reads_changes(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let reads = json!([{"configMapRef": {"name": "own"}}, {"secretRef": {"name": "theirs"}}]);
    let reader = |name: &str| {
        with(deployment(name, 0), "spec template spec containers 0 envFrom", reads.clone())
    };
    let opted = with(
        reader("opted"),
        "metadata annotations towline.dev/restart-on",
        "configmaps,secrets,ca",
    );
    let version = |value: &str| {
        addon(&space, &[map("own", value), opted.clone(), reader("plain")], &json!({}))
    };
    let restarted = |times: u32| {
        eventually("it has restarted", || {
            holds!(space.get("deployment/opted")?["metadata"]["generation"] == times + 1)
        })?;
        holds!(space.get("deployment/plain")?["metadata"]["generation"] == 1)
    };
    space.create(&secret("theirs", "a"))?;
    roll_out(&hub, &version("a"))?.ok()?;
    restarted(0)?;
    roll_out(&hub, &version("b"))?.ok()?;
    restarted(1)?;
    space.kubectl("label secret theirs only=metadata").ok()?;
    space.patch("secret/theirs", &json!({"stringData": {"key": "b"}}))?;
    restarted(2)?;

    // The root CA publisher would restore the old certificate, so an admission policy blocks that update.
    let matching = json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}}});
    let rule = json!([{"expression": "object.metadata.name != 'kube-root-ca.crt' || object.data['ca.crt'] == 'new'"}]);
    for (kind, spec) in [
        ("", json!({"matchConstraints": matching, "validations": rule})),
        ("Binding", json!({"policyName": space.name, "validationActions": ["Deny"]})),
    ] {
        space.create(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("ValidatingAdmissionPolicy{kind}"), "metadata": {"name": space.name}, "spec": spec}))?;
    }
    eventually("the policy holds", || {
        holds!(
            space
                .kubectl("label configmap kube-root-ca.crt a=b --dry-run=server")
                .run()?
                .stderr
                .contains("denied")
        )
    })?;
    space.patch("configmap/kube-root-ca.crt", &json!({"data": {"ca.crt": "new"}}))?;
    restarted(3)
}

fn an_object_that_moves_between_two_addons_in_one_apply_is_not_deleted(
    world: &World,
) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    roll_out(&hub, &addon(&space, &[map("it", "a"), map("stays", "a")], &json!({})))?.ok()?;
    let uid = space.get("configmap/it")?["metadata"]["uid"].take();
    let taker = |adopt: bool| {
        with(
            addon(&space, &[map("it", "b")], &json!({"adopt": adopt})),
            "metadata name",
            format!("{}-new", space.name),
        )
    };
    apply(&hub, &[addon(&space, &[map("stays", "a")], &json!({})), taker(false)])?.ok()?;
    wait_until_shown(&hub, &space.name, "ready on 1/1")?;
    wait_until_shown(
        &hub,
        &format!("{}-new", space.name),
        "to move it here, set adopt: true in the Addon",
    )?;
    assert_says(&roll_out(&hub, &taker(true))?.ok()?, "configured");
    let now = space.get("configmap/it")?;
    assert_eq!((&now["metadata"]["uid"], &now["data"]["key"]), (&uid, &json!("b")));
    Ok(())
}

fn a_job_that_has_expired_does_not_run_again(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, mut agent) = world.linked(&[], &[])?;
    let job = super::job("once", json!({"completions": 0}));
    roll_out(&hub, &addon(&space, &[job, map("it", "a")], &json!({})))?.ok()?;
    eventually("it is on record as done", || {
        holds!(space.addon("status").ok()?.contains("it has run, and expired"))
    })?;
    agent.restart()?;
    edit(&space)?;
    agent.logs("mended", 1)?;
    agent.logs("is ready", 1)?;
    assert!(!agent.process.log().contains("job/once"), "{}", agent.process.log());
    Ok(())
}

fn a_deleted_addon_goes_by_its_last_settings_and_not_by_the_agents(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, mut agent) = world.linked(&[], &[])?;
    let version = |more: Value| addon(&space, &[map("it", "a")], &more);
    for last in [json!({}), json!({"whenUnselected": "delete", "suspend": true})] {
        roll_out(&hub, &version(json!({"whenUnselected": "delete"})))?.ok()?;
        let typo = version(json!({"whenUnselected": "delete", "clusters": {"names": ["on"]}}));
        assert_says(
            &hub.cli("apply --dry-run -f -").run_with(&typo.to_string())?.stderr,
            "no longer selects one, where its objects ARE DELETED",
        );
        agent.process.kill();
        apply(&hub, &[version(last)])?.ok()?;
        hub.cli(&format!("delete addon {}", space.name)).ok()?;
        agent.restart()?;
        agent.logs("its objects stay", 1)?;
        assert!(space.has("configmap/it")?);
        // The agent's last report must not be mistaken for a report about the next Addon.
        eventually("the hub has heard", || {
            holds!(
                !hub.cli("apply --dry-run -f -")
                    .run_with(&typo.to_string())?
                    .stderr
                    .contains("no longer selects")
            )
        })?;
    }
    Ok(())
}
