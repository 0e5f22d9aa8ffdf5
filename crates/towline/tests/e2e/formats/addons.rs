//! Addons' inventories and histories, from the command line and from an agent, and Addons' encrypted sources.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::sample::Sample;
use towline_testkit::{Hub, KubeEnv, Run, eventually};

use super::{WokenPlane, check_contains, for_each_release, hub_from_backup, hub_from_postgres};
use crate::World;
use crate::access::json_of;

suite! {
    Unprivileged: [addons_are_kept_with_no_change_and_can_be_pruned_and_rolled_back],
}

/// Each of these Addons has a namespace of its name.
const FLEET_ADDONS: [&str; 2] = ["banner", "catalog"];

/// Lists the objects of an addon's namespace, each with its UID and version. The ConfigMap `canary` is left out.
fn versions(kube_env: &KubeEnv, namespace: &str) -> Result<String> {
    let kinds =
        "configmaps,secrets,services,deployments,jobs --field-selector metadata.name!=canary";
    let columns = "custom-columns=:.kind,:.metadata.name,:.metadata.uid,:.metadata.resourceVersion";
    kube_env.kubectl(&format!("get -n {namespace} {kinds} -o {columns}")).ok()
}

fn word(kube_env: &KubeEnv, namespace: &str) -> Result<String> {
    kube_env
        .kubectl(&format!("get -n {namespace} configmap settings -o jsonpath={{.data.word}}"))
        .ok()
}

/// An addon from the command line must be applied again, pruned and rolled back.
fn check_applied_again(plane: &WokenPlane, sample: &Sample) -> Result<()> {
    let direct = &plane.direct;
    let history = || json_of(&mut plane.towline("addon history web -o json"));
    let recorded = &sample.read_json("cluster.json")?["history"];
    check_contains(&history()?, recorded)?;
    check_contains(recorded, &json!([{"revision": 1}, {"revision": 2, "state": "applied"}]))?;

    let apply = |word: &str, flags: &str| {
        let arguments = format!("addon apply web {flags} --set word={word} --set extra={word} -f");
        plane.towline(&arguments).arg(sample.file("chart")).ok()
    };
    let before = versions(direct, "web")?;
    // The stored revision counts the chart's test hook, so this makes a new one, as the changelog says.
    apply("second", "--no-hooks")?;
    apply("second", "")?;
    assert_eq!(versions(direct, "web")?, before);

    let extras = "get -n web configmap first second third --ignore-not-found -o name";
    apply("third", "")?;
    assert_eq!(word(direct, "web")?, "third");
    assert_eq!(direct.kubectl(extras).ok()?, "configmap/third\n");

    let hook = "get -n web job migrate -o jsonpath={.metadata.uid}";
    let earlier_run = direct.kubectl(hook).ok()?;
    plane.towline("addon rollback web 1").ok()?;
    assert_eq!(word(direct, "web")?, "first");
    assert_eq!(direct.kubectl(extras).ok()?, "configmap/first\n");
    assert_ne!(direct.kubectl(hook).ok()?, earlier_run);
    check_contains(&history()?, recorded)
}

/// Waits until the agent has applied both Addons whole, with this word in their settings.
fn wait_for_word(plane: &WokenPlane, hub: &Hub, expected: &str) -> Result<()> {
    for name in FLEET_ADDONS {
        eventually(&format!("the addon {name} is ready with the word {expected}"), || {
            let addon = json_of(&mut hub.cli(&format!("get addon {name} -o json")))?;
            ensure!(addon["status"]["state"] == "ready", "{addon:#}");
            ensure!(word(&plane.direct, name)? == expected);
            let history = json_of(&mut plane.towline(&format!("addon history {name} -o json")))?;
            let mut revisions = history.as_array().into_iter().flatten();
            ensure!(revisions.all(|one| one["state"] == "applied"), "{history:#}");
            Ok(())
        })?;
    }
    Ok(())
}

fn check_kept(plane: &WokenPlane, hub: &Hub, sample: &Sample) -> Result<()> {
    let direct = &plane.direct;
    let all_versions = || anyhow::Ok(versions(direct, "banner")? + &versions(direct, "catalog")?);
    let before = all_versions()?;
    let _agent = sample.start_agent(hub, &direct.kubeconfig())?;
    // The stored reports say "ready" already. Only a restored object shows that the agent has reconciled.
    for name in FLEET_ADDONS {
        direct.kubectl(&format!("delete -n {name} configmap canary")).ok()?;
    }
    for name in FLEET_ADDONS {
        eventually("the agent mends", || {
            direct.kubectl(&format!("get -n {name} configmap canary")).ok()
        })?;
    }
    wait_for_word(plane, hub, "tea")?;
    assert_eq!(all_versions()?, before);

    // The label selects an override, so the hub must decrypt each source and render it anew.
    hub.cli("cluster label prod tier=gold").ok()?;
    wait_for_word(plane, hub, "gold")?;
    for name in FLEET_ADDONS {
        let template = "go-template={{.data.password|base64decode}}";
        let password = direct.kubectl(&format!("get -n {name} secret login -o {template}")).ok()?;
        assert_eq!(password, format!("{name}-password"));
    }
    hub.cli("cluster label prod tier-").ok()?;
    wait_for_word(plane, hub, "tea")
}

fn addons_are_kept_with_no_change_and_can_be_pruned_and_rolled_back(world: &World) -> Result<()> {
    for_each_release(|sample| {
        let plane = WokenPlane::start(sample)?;
        check_kept(&plane, &plane.hub, sample)?;
        check_kept(&plane, &hub_from_postgres(world, sample)?, sample)?;
        check_kept(&plane, &hub_from_backup(sample)?, sample)?;
        check_applied_again(&plane, sample)
    })
}
