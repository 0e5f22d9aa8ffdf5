//! Addons on a hub: waves, overrides, dependencies, and what the hub stores and shows.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_testkit::{Cluster, Hub, Output, Run, eventually, free_port};

use super::{deployment, map, secret, space, stream, with};
use crate::access::{apply, assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        secrets_are_stored_encrypted_and_never_shown,
        a_bad_addon_is_refused_with_its_place,
        a_wait_for_a_revision_that_is_replaced_fails,
        a_dependency_goes_first_and_a_chart_reads_secret_values,
        a_limited_agent_says_why_it_takes_no_addon,
        a_hub_that_is_restored_from_before_an_addon_deletes_nothing,
    ],
    Conformance: [three_control_planes_take_an_addon_in_waves_and_a_bad_version_stops_at_the_first],
}

/// Returns an Addon that selects every cluster and is named after the space. `more` is merged into its spec.
pub(super) fn addon(space: &Space<'_>, objects: &[Value], more: &Value) -> Value {
    let mut spec = json!({"clusters": {}, "namespace": space.name, "source": {"files": {"all.json.j2": stream(objects)}}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": space.name}, "spec": spec})
}

pub(super) fn roll_out(hub: &Hub, addon: &Value) -> Result<Output> {
    hub.cli("apply --wait --timeout 100s -f -").run_with(&addon.to_string())
}

pub(super) fn status(hub: &Hub, name: &str) -> Result<Value> {
    Ok(json_of(&mut hub.cli(&format!("get addon {name} -o json")))?["status"].take())
}

pub(super) fn wait_until_shown(hub: &Hub, name: &str, expected: &str) -> Result<()> {
    eventually(&format!("the hub shows {expected:?}"), || {
        let shown = hub.cli(&format!("get addon {name}")).ok()?;
        holds!(shown.contains(expected), "{shown}")
    })
}

/// The agents are linked to two hub replicas, neither of which is the leader.
fn three_control_planes_take_an_addon_in_waves_and_a_bad_version_stops_at_the_first(
    world: &World,
) -> Result<()> {
    let clusters = [Cluster::start()?, Cluster::start()?, Cluster::start()?];
    let database = world.database()?;
    let hubs = [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let mut agents = Vec::new();
    let spaces = clusters
        .each_ref()
        .map(|cluster| Space { via: &cluster.direct, name: "default".to_owned() });
    for (index, (name, env)) in
        [("test", "test"), ("stage", "stage"), ("prod", "prod")].into_iter().enumerate()
    {
        let hub = &hubs[index % 2];
        let url = format!("https://127.0.0.1:{}", hubs[index % 2].port);
        agents.push(hub.connect(
            name,
            clusters[index].plane.admin_kubeconfig(),
            &["--hub", &url],
        )?);
        hub.cli(&format!("cluster label {name} env={env}")).ok()?;
    }
    let env = |env: &str| json!({"matchLabels": {"env": env}});
    // Only the test gives these Services an address, so the test decides when each wave is ready.
    let version = |word: &str, more: Option<Value>, timeout: &str| {
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
        let objects = Vec::from_iter([map("it", "{{ values.word }} {{ values.size }} {{ cluster.name }} {{ cluster.labels.env }}"), service].into_iter().chain(more));
        let patch =
            json!({"kind": "Service", "metadata": {"name": "front"}, "spec": {"type": "NodePort"}});
        addon(
            &spaces[0],
            &objects,
            &json!({"values": {"word": word, "size": "small"}, "timeout": timeout,
            "waves": [{"clusters": env("test")}, {"clusters": env("stage")}],
            "overrides": [{"clusters": env("prod"), "values": {"size": "large"}, "patches": [patch]}]}),
        )
    };
    let values = || {
        spaces.each_ref().map(|space| {
            space.get("configmap/it").unwrap()["data"]["key"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        })
    };
    apply(&hubs[0], &[version("one", None, "5m")])?.ok()?;
    for (wave, name) in ["test", "stage"].into_iter().enumerate() {
        wait_until_shown(
            &hubs[1],
            "default",
            &format!("wave {}: {name}: service/front in default: progressing", wave + 1),
        )?;
        assert_eq!(values().map(|value| !value.is_empty()), [true, wave == 1, false]);
        spaces[wave]
            .kubectl("patch service front --subresource status -p")
            .arg(r#"{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}}"#)
            .ok()?;
    }
    assert_says(&roll_out(&hubs[0], &version("one", None, "5m"))?.ok()?, "addon/default unchanged");
    assert_eq!(values(), ["one small test test", "one small stage stage", "one large prod prod"]);
    assert_eq!(spaces[2].get("service/front")?["spec"]["type"], "NodePort");

    // The clusters have no nodes, so the Deployment never becomes ready.
    assert_fails(
        roll_out(&hubs[1], &version("two", Some(deployment("web", 1)), "5s"))?,
        1,
        "stopped at wave 1: test: ",
    );
    wait_until_shown(&hubs[0], "default", "stopped at wave 1: test: not ready within 5s")?;
    let states = Vec::from_iter(
        status(&hubs[0], "default")?["clusters"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["name"], one["wave"], one["state"]])),
    );
    assert_eq!(
        json!(states),
        json!([["test", 1, "failed"], ["stage", 2, "waiting"], ["prod", 3, "waiting"]])
    );
    // The rollout stays stopped when the failed cluster is removed from its wave or from the Addon.
    let mut narrowed = version("two", Some(deployment("web", 1)), "5s");
    narrowed["spec"]["clusters"] = json!({"names": ["stage", "prod"]});
    apply(&hubs[0], &[narrowed])?.ok()?;
    agents[0].logs("its objects stay", 1)?;
    wait_until_shown(
        &hubs[1],
        "default",
        "this revision has failed on test, and is ready nowhere",
    )?;
    // Clusters in later waves keep correcting drift in the revision that they have.
    spaces[1].kubectl("delete configmap it").ok()?;
    eventually("it is mended", || {
        holds!(values() == ["two small test test", "one small stage stage", "one large prod prod"])
    })?;

    roll_out(&hubs[0], &version("three", None, "5m"))?.ok()?;
    assert!(
        values().iter().all(|value| value.starts_with("three"))
            && !spaces[0].has("deployment/web")?
    );
    assert_says(&hubs[0].cli("get addons").ok()?, "3/3");
    Ok(())
}

fn secrets_are_stored_encrypted_and_never_shown(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, agent) = world.linked(&["--log-level", "debug"], &["--log-level", "debug"])?;
    let patch = json!({"kind": "Secret", "metadata": {"name": "inline"}, "stringData": {"more": "hunter3"}});
    let whole = addon(
        &space,
        &[secret("valued", "{{ values.db.password }}"), secret("inline", "hunter1")],
        &json!({"secretValues": {"db": {"password": "hunter2"}}, "overrides": [{"clusters": {"names": ["one"]}, "patches": [patch]}]}),
    );
    roll_out(&hub, &whole)?.ok()?;
    let check = || {
        let held = [
            &space.get("secret/inline")?["data"]["key"],
            &space.get("secret/valued")?["data"]["key"],
            &space.get("secret/inline")?["data"]["more"],
        ]
        .map(Value::clone);
        assert_eq!(held, ["hunter1", "hunter2", "hunter3"].map(|plain| BASE64.encode(plain)));
        anyhow::Ok(())
    };
    check()?;

    // The Addon that `get` prints can be edited and applied again.
    let mut shown = json_of(&mut hub.cli(&format!("get addon {} -o json", space.name)))?;
    assert_says(&apply(&hub, std::slice::from_ref(&shown))?.ok()?, "unchanged");
    shown["spec"]["values"] = json!({"new": 1});
    assert_says(&roll_out(&hub, &shown)?.ok()?, "configured");
    check()?;
    assert_fails(apply(&hub, std::slice::from_ref(&shown))?, 2, "and the hub has only");
    assert_fails(
        apply(&hub, &[with(shown, "metadata name", "other")])?,
        2,
        "nothing stored for it",
    );

    let mut all = [
        hub.cli("get addons -o yaml").ok()?,
        hub.cli("audit -o json").ok()?,
        hub.process.log(),
        agent.process.log(),
    ]
    .concat();
    assert_says(&all, "changed objects: addon/");
    for file in std::fs::read_dir(hub.file(""))? {
        all += &String::from_utf8_lossy(&std::fs::read(file?.path())?);
    }
    assert!(
        all.contains("addon_sources")
            && !all.contains("hunter")
            && !all.contains(&BASE64.encode("hunter"))
    );

    // A backup holds everything needed to decrypt the secrets, on either database.
    let moved = crate::backup::moved(&hub, Some(&world.database()?), free_port()?, &[])?;
    drop((hub, agent));
    space.kubectl("delete secret inline valued").ok()?;
    let _agent = moved.connect(
        "two",
        world.kubeconfig()?,
        &["--hub", &format!("https://127.0.0.1:{}", moved.port)],
    )?;
    let shown = json_of(&mut moved.cli(&format!("get addon {} -o json", space.name)))?;
    roll_out(&moved, &with(shown, "spec adopt", true))?.ok()?;
    assert_eq!(space.get("secret/valued")?["data"]["key"], BASE64.encode("hunter2"));
    Ok(())
}

fn a_bad_addon_is_refused_with_its_place(world: &World) -> Result<()> {
    let space = space(world)?;
    let hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    let file = |text: &str| json!({"source": {"files": {"a.yaml.j2": text}}});
    let greedy = format!("{{% set s = 'x' * 1000000 %}}{}", "{% set s = s ~ s %}".repeat(20));
    for (more, expected) in [
        (file("kind: A\n{% if %}"), "spec.source: a.yaml.j2:2: syntax error"),
        (
            file("\n\na: {{ values.nothing }}"),
            "for cluster one: a.yaml.j2:3: `values.nothing` is undefined",
        ),
        (file("# nothing"), "the render is empty"),
        (
            file("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            "which is the limit",
        ),
        (file(&greedy), "limit"),
        (
            json!({"patches": [{"kind": "ConfigMap", "metadata": {"name": "i"}}]}),
            "spec.patches.0: the patch is for ConfigMap/i",
        ),
        (json!({"dependsOn": ["nothing"]}), "there is no addon \"nothing\""),
        (json!({"dependsOn": [space.name]}), "it is a circle"),
        (
            json!({"source": {"path": concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/chart")}, "secretValues": {"a": "(hidden)"}}),
            "nothing stored for it",
        ),
        (json!({"source": {"path": "nowhere"}, "timeout": 300}), "give it a unit"),
        (json!({"wavs": []}), "did you mean \"waves\"?"),
        (json!({"waves": [{"clusters": null, "size": 1}]}), "spec.waves.0.clusters"),
        (json!({"source": {"path": "nowhere"}}), "stdin:1: cannot read nowhere"),
        (
            json!({"source": {"files": {"a.json": map("a", "a").to_string()}}, "values": {"a": 1}}),
            "no template reads values",
        ),
    ] {
        assert_fails(apply(&hub, &[addon(&space, &[map("it", "a")], &more)])?, 2, expected);
    }
    assert_eq!(json_of(&mut hub.cli("get addons -o json"))?, json!([]));
    Ok(())
}

fn a_dependency_goes_first_and_a_chart_reads_secret_values(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let name = format!("{}-base", space.name);
    let base =
        |object: Value| with(addon(&space, &[object], &json!({})), "metadata name", name.clone());
    let chart = json!({"source": {"path": concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/chart")}, "dependsOn": [name], "secretValues": {"greeting": "given"}});
    apply(&hub, &[addon(&space, &[], &chart), base(map("Invalid", "a"))])?.ok()?;
    wait_until_shown(&hub, &name, "stopped at wave 1")?;
    wait_until_shown(&hub, &space.name, &format!("it depends on {name}, which has failed there"))?;
    assert_eq!(space.get("deployments")?["items"].as_array().map_or(0, Vec::len), 0);
    assert_fails(
        hub.cli(&format!("delete addon {name}")).run()?,
        1,
        &format!("is used by addon \"{}\"", space.name),
    );

    roll_out(&hub, &base(map("valid", "a")))?.ok()?;
    eventually("the chart is applied", || {
        holds!(space.get("deployments")?.to_string().contains("given"))
    })
}

fn a_wait_for_a_revision_that_is_replaced_fails(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &[])?;
    let never_ready = addon(&space, &[deployment("web", 1)], &json!({})).to_string();
    let waiting = hub.cli("apply --wait -f -").start_with(never_ready.as_bytes())?;
    crate::space::hear(&waiting, "deployment/web")?;
    roll_out(&hub, &addon(&space, &[map("it", "a")], &json!({})))?.ok()?;
    assert_fails(waiting.finish()?, 1, "has been replaced meanwhile");
    Ok(())
}

fn a_limited_agent_says_why_it_takes_no_addon(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, _agent) = world.linked(&[], &["--allow-groups", "ci"])?;
    assert_fails(
        roll_out(&hub, &addon(&space, &[map("it", "a")], &json!({})))?,
        1,
        "--allow-groups lacks towline:addons",
    );
    assert!(!space.has("configmap/it")?);

    let cluster = Cluster::start()?;
    let hub = Hub::start(binary(), &[])?;
    let space = Space::new(&cluster.direct)?;
    let _agent = hub.connect("one", cluster.plane.admin_kubeconfig(), &["--no-admin-binding"])?;
    assert_fails(
        roll_out(&hub, &addon(&space, &[map("it", "a")], &json!({})))?,
        1,
        "User \"towline:addons\" cannot",
    );
    space
        .via
        .kubectl(
            "create clusterrolebinding addons --clusterrole cluster-admin --group towline:addons",
        )
        .ok()?;
    wait_until_shown(&hub, &space.name, "ready on 1/1")
}

fn a_hub_that_is_restored_from_before_an_addon_deletes_nothing(world: &World) -> Result<()> {
    let space = space(world)?;
    let (hub, mut agent) = world.linked(&[], &[])?;
    let restored = crate::backup::moved(&hub, None, free_port()?, &[])?;
    roll_out(&hub, &addon(&space, &[map("it", "a")], &json!({"whenUnselected": "delete"})))?
        .ok()?;
    drop(hub);
    agent.command.args(["--hub", &format!("https://127.0.0.1:{}", restored.port)]);
    agent.restart()?;
    // Once a second Addon is ready, the restored hub has had the agent's report of the first and has answered.
    roll_out(
        &restored,
        &with(
            addon(&space, &[map("other", "a")], &json!({})),
            "metadata name",
            format!("{}-other", space.name),
        ),
    )?
    .ok()?;
    space.kubectl("delete configmap it").ok()?;
    eventually("it is still kept", || holds!(space.has("configmap/it")?))
}
