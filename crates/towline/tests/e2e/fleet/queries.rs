//! Tests of `towline fleet get`, and of the page's views that ask clusters.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Agent, Hub, Run, Signal, eventually, signal};

use super::{linked, visit};
use crate::access::{assert_fails, holding, json_of};
use crate::space::{Space, hear};
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        each_format_is_kubectls_with_the_cluster_added,
        a_cluster_that_fails_refuses_or_hangs_is_named,
        a_watch_follows_every_cluster_and_says_which_is_away,
    ],
    Root: [a_cluster_that_throttles_is_asked_again, the_page_shows_why_a_workload_is_not_ready_and_searches_the_fleet],
}

/// Returns a hub whose clusters `one` and `two` are both the shared one, and a namespace with two ConfigMaps.
fn two_clusters(world: &World) -> Result<(Hub, [Agent; 2], Space<'_>)> {
    let (hub, one) = world.linked(&[], &[])?;
    let two = hub.connect("two", world.kubeconfig()?, &[])?;
    hub.cli("cluster label two env=prod").ok()?;
    let space = Space::new(&world.cluster()?.direct)?;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app", "labels": {"tier": "web"}}, "data": {"image": "web:2", "motd": "\x1b[2J\u{9b}"}});
    space.apply(&map.to_string())?;
    Ok((hub, [one, two], space))
}

fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines().map(|line| line.split_whitespace().collect()).collect()
}

fn each_format_is_kubectls_with_the_cluster_added(world: &World) -> Result<()> {
    let (hub, _agents, space) = two_clusters(world)?;
    let get = |arguments: &str| hub.cli(&format!("fleet get -n {} {arguments}", space.name));
    let table = get("cm -l tier=web -L tier").ok()?;
    let rows = words(&table);
    assert_eq!(rows[0], ["CLUSTER", "NAME", "DATA", "AGE", "TIER"]);
    assert_eq!([&rows[1][..3], &rows[2][..3]], [["one", "app", "2"], ["two", "app", "2"]]);
    for (arguments, expected) in [
        ("configmap/app -o name", "one configmap/app\ntwo configmap/app\n"),
        ("cm app --clusters env=prod -o jsonpath={.data.image}", "two web:2\n"),
        ("cm --cluster one --filter data.image=='web:2' -o name", "one configmap/app\n"),
        (
            "cm --cluster one --field-selector metadata.name!=app -o name",
            "one configmap/kube-root-ca.crt\n",
        ),
        ("cm app --cluster one --no-headers -o custom-columns=IMAGE:.data.image", "one web:2\n"),
        ("cm absent --ignore-not-found", ""),
        (
            "cm app --context one --no-headers=true -o jsonpath={['metadata.name','data.image']}",
            "one app web:2",
        ),
    ] {
        assert_eq!(words(&get(arguments).ok()?), words(expected), "{arguments}");
    }
    let mut listed = json_of(&mut get("cm app -o json"))?["items"][1].take();
    let annotations = listed["metadata"]["annotations"].as_object_mut().unwrap();
    assert_eq!(annotations.remove("towline.dev/cluster"), Some(json!("two")));
    assert_eq!(listed, json_of(&mut space.kubectl("get cm app -o json"))?);
    for format in ["json", "yaml", "jsonpath={.data.motd}", "custom-columns=A:.data.motd"] {
        let text = get(&format!("cm app -o {format}")).ok()?;
        ensure!(text.contains("2J") && !text.contains(['\x1b', '\u{9b}']), "{text:?}");
    }
    assert_fails(get("cm absent").run()?, 1, "no cluster has cm/absent");
    assert_fails(get("deploymnts").run()?, 1, "deployments");
    assert_fails(get("cm -l =").run()?, 2, "error");
    assert_fails(get("cm --filter data.(").run()?, 2, "--filter");
    assert_fails(get("cm --filter metadata.name").run()?, 2, "the filter fails for");
    assert_fails(get("cm --clusters env=none").run()?, 1, "none of the 2 clusters");
    assert_says(&get("cm --filter spec.image=='a'").run()?.stderr, "fails for every object");
    Ok(())
}

fn a_cluster_that_fails_refuses_or_hangs_is_named(world: &World) -> Result<()> {
    let (hub, agents, space) = two_clusters(world)?;
    let arguments = format!("fleet get cm app -n {} -o json", space.name);
    let outsider = hub.cli("token create --group outsiders --cluster one").ok()?;
    let refused = holding(&hub, outsider.trim(), &arguments).run()?;
    assert_says(&refused.stderr, "is forbidden");
    assert_fails(refused, 4, "1 of 1 clusters refused or did not answer");

    hub.add("new")?;
    signal(agents[1].process.id(), Signal::STOP)?;
    let partial = hub.cli(&format!("{arguments} --timeout 10s")).run()?;
    ["no answer from new: ", "no answer from two: "]
        .into_iter()
        .for_each(|text| assert_says(&partial.stderr, text));
    let list: serde_json::Value = partial.stdout.parse()?;
    assert_eq!(list["items"].as_array().map(Vec::len), Some(1));
    assert_says(&partial.stdout, r#""cluster": "two""#);
    assert_fails(partial, 4, "2 of 3 clusters refused or did not answer");
    Ok(())
}

fn a_watch_follows_every_cluster_and_says_which_is_away(world: &World) -> Result<()> {
    let (hub, [_one, mut two], space) = two_clusters(world)?;
    two.terminate()?;
    two.exit_code()?;
    let mut watch = hub
        .cli(&format!(
            "fleet get cm -n {} -l tier=web -w --output-watch-events -o name",
            space.name
        ))
        .start()?;
    assert_eq!(watch.line()?, "ADDED one configmap/app\n");
    hear(&watch, "no answer from two")?;
    two.restart()?;
    assert_eq!(watch.line()?, "ADDED two configmap/app\n");
    hear(&watch, "two answers again")?;
    space.kubectl("delete configmap app").ok()?;
    let mut lines = [watch.line()?, watch.line()?];
    lines.sort();
    assert_eq!(lines, ["DELETED one configmap/app\n", "DELETED two configmap/app\n"]);
    Ok(())
}

fn the_page_shows_why_a_workload_is_not_ready_and_searches_the_fleet(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (hub, _agent) = linked(node, &[])?;
    hub.add("new")?;
    let space = Space::new(&cluster.direct)?;
    space.kubectl("create deployment stuck --image absent:local").ok()?;
    eventually("the pull fails", || holds!(space.kubectl("get pods").ok()?.contains("Image")))?;
    let token = hub.admin_token()?;
    visit(&hub.url(), "look", |node| node.env("TOKEN", token).env("SPACE", &space.name))?;
    space.kubectl("delete deployment stuck").ok().map(drop)
}

fn a_cluster_that_throttles_is_asked_again(_: &World) -> Result<()> {
    let list = r#"{"kind": "NodeList", "apiVersion": "v1", "metadata": {}, "items": [{"metadata": {"name": "it"}}]}"#;
    let location = format!(
        "location = /api/v1/nodes {{ if (!-e $root/calm) {{ return 429; }} return 200 '{list}'; }}"
    );
    let (api_server, hub, _agent) = crate::hostile::linked(&location, &[])?;
    let query = hub.cli("fleet get nodes -o jsonpath={.items[*].metadata.name}").start()?;
    hub.metric_reaches(r#"requests_total{code="4xx"}"#, 1)?;
    std::fs::write(api_server.nginx.root().join("calm"), "")?;
    assert_eq!(query.finish()?.ok()?.trim(), "one it");
    Ok(())
}
