//! Tests of what crosses a link: compressed streams, and documents that the hub keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Agent, Cluster, FaultProxy, Hub, Run, eventually};

use crate::space::Space;
use crate::{World, binary, namespace};

suite! {
    Unprivileged: [
        a_far_link_compresses_names_both_ways_but_never_a_value,
        a_kept_document_crosses_once_and_is_neither_stale_nor_given_to_the_refused,
    ],
    Root: [a_log_is_compressed_only_if_that_is_asked_for],
}

/// Links a cluster through a proxy that counts bytes, and that is far enough for the default to compress.
fn counted(cluster: &Cluster, compression: &str) -> Result<(Hub, FaultProxy, Agent)> {
    let flags = format!("--document-cache-mib 64 --link-compression {compression}");
    let hub = Hub::start(binary(), &Vec::from_iter(flags.split(' ')))?;
    let proxy = FaultProxy::to(&[hub.port])?;
    proxy.set_delay(Duration::from_millis(5));
    let agent = hub.connect("one", cluster.plane.admin_kubeconfig(), &["--hub", &proxy.url()])?;
    Ok((hub, proxy, agent))
}

fn bytes_of<T>(proxy: &FaultProxy, work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    let before = proxy.bytes();
    Ok((work()?, proxy.bytes() - before))
}

fn a_far_link_compresses_names_both_ways_but_never_a_value(world: &World) -> Result<()> {
    let text = "abcd".repeat(50);
    let keys = || (0..500).map(|index| format!("{index}{text}"));
    let in_names = json!(BTreeMap::from_iter(keys().map(|key| (key, ""))));
    let in_values = json!({"text": text.repeat(500)});
    for (compression, resource, data, is_compressed) in [
        ("auto", "configmaps", &in_names, true),
        ("always", "configmaps", &in_values, false),
        ("always", "secrets", &in_names, false),
        ("never", "configmaps", &in_names, false),
    ] {
        let (hub, proxy, _agent) = counted(world.cluster()?, compression)?;
        let space = Space::new(&world.cluster()?.direct)?;
        let http = hub.admin_http()?.with("Content-Type: application/json");
        let path = format!("/clusters/one/api/v1/namespaces/{}/{resource}", space.name);
        let object = json!({"metadata": {"name": "it"}, "data": data}).to_string();
        let (created, both_ways) = bytes_of(&proxy, || http.send("POST", &path, &object)?.text())?;
        assert!(created.contains(&text));
        let (_watch, watched) = bytes_of(&proxy, || {
            let mut watch = http.get(&format!("{path}?watch=1&fieldSelector=metadata.name=it"))?;
            let mut event = Vec::new();
            while !event.ends_with(b"\n") {
                event.extend(watch.chunk()?.unwrap());
            }
            assert!(String::from_utf8(event)?.contains(&text));
            Ok(watch)
        })?;
        let expected = if is_compressed {
            both_ways.max(watched) < 20_000
        } else {
            both_ways > 200_000 && watched > 100_000
        };
        ensure!(expected, "{compression} {resource}: {both_ways} and {watched} bytes");
    }
    Ok(())
}

fn a_log_is_compressed_only_if_that_is_asked_for(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let direct = &node.cluster.direct;
    let space = namespace(direct)?;
    let mut run = direct.kubectl(&format!("run -n {space} pod --image busybox:local -- -c"));
    run.arg("yes abcdefghi | head -n 20000; sleep 1000").ok()?;
    let logs = format!("logs -n {space} pod");
    let log = "abcdefghi\n".repeat(20_000);
    eventually("the pod has printed", || holds!(direct.kubectl(&logs).ok()? == log))?;
    for (compression, expected) in
        [("always", 200_000..300_000), ("auto --compress-logs", 0..50_000)]
    {
        node.inside.enter(|| {
            let (hub, proxy, _agent) = counted(&node.cluster, compression)?;
            let http = hub.admin_http()?;
            let path = format!("/clusters/one/api/v1/namespaces/{space}/pods/pod/log");
            let (read, crossed) = bytes_of(&proxy, || http.get(&path)?.text())?;
            ensure!(read == log && expected.contains(&crossed), "{compression}: {crossed} bytes");
            Ok(())
        })?;
    }
    Ok(())
}

fn a_kept_document_crosses_once_and_is_neither_stale_nor_given_to_the_refused(
    _: &World,
) -> Result<()> {
    let cluster = Cluster::start()?;
    let (hub, proxy, _agent) = counted(&cluster, "never")?;
    let admin = hub.admin_http()?;
    let schema = "/clusters/one/openapi/v3/api/v1";
    let (first, crossed) = bytes_of(&proxy, || admin.get(schema)?.text())?;
    assert!(crossed > 1_000_000);
    let served = |source| hub.metric(&format!("documents_total{{source=\"{source}\"}}"));
    assert_eq!([served("cluster")?, served("hub")?], [1, 0]);
    let other = hub.http()?.bearer(hub.cli("token create --group others").ok()?.trim());
    eventually("the hub has kept it", || {
        let (again, crossed) = bytes_of(&proxy, || other.get(schema)?.text())?;
        assert!(again == first);
        holds!(crossed < 10_000, "{crossed} bytes")
    })?;
    assert_eq!(served("hub")?, 1);
    let outdated = admin.with("If-None-Match: \"old\"");
    let (current, crossed) = bytes_of(&proxy, || outdated.get(schema)?.text())?;
    ensure!(current == first && crossed < 10_000, "{crossed} bytes");
    let tag = admin.get(schema)?.header("etag").unwrap().to_owned();
    assert_eq!(other.with(&format!("If-None-Match: {tag}")).get(schema)?.status, 304);
    // Two clients with empty caches ask for the same documents, in their own formats and encodings.
    let explain = || hub.kube_env("one")?.kubectl("explain pods.spec").ok();
    assert_eq!(
        [explain()?, explain()?],
        [0, 1].map(|_| cluster.direct.kubectl("explain pods.spec").ok().unwrap())
    );

    let discovery =
        admin.with("Accept: application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList");
    assert!(!discovery.get("/clusters/one/apis")?.text()?.contains("widgets"));
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [version]});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec});
    cluster.direct.kubectl("create -f -").run_with(&definition.to_string())?.ok()?;
    eventually("the cluster serves it", || {
        holds!(cluster.direct.kubectl("api-resources").ok()?.contains("widgets"))
    })?;
    assert!(discovery.get("/clusters/one/apis")?.text()?.contains("widgets"));

    cluster.direct.kubectl("delete clusterrolebinding system:discovery").ok()?;
    eventually("the other caller is refused", || holds!(other.get(schema)?.status == 403))?;
    assert_eq!(admin.get(schema)?.status, 200);
    Ok(())
}
