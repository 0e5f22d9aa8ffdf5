//! Addons whose pods really run: hooks, `--wait`, adoption from kubectl and Helm, and the example.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, eventually};

use super::{deployment, with};
use crate::access::assert_fails;
use crate::space::Space;
use crate::{World, assert_says};

suite! {
    Root: [
        a_charts_hooks_run_in_their_order,
        wait_ends_with_readiness_or_the_cause,
        moving_in_from_kubectl_restarts_no_pod,
        moving_in_from_helm_restarts_no_pod,
        the_example_serves_its_page_and_restarts_when_that_changes,
    ],
}

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");

fn space(world: &World) -> Result<Space<'_>> {
    Space::new(&world.site()?.single_node.cluster.direct)
}

fn a_charts_hooks_run_in_their_order(world: &World) -> Result<()> {
    let space = space(world)?;
    let apply = |flags: &str| {
        space.addon(&format!("apply {flags} -f")).arg(format!("{HERE}/addon/hooked")).run()
    };
    let order = |output: &str| {
        Vec::from_iter(output.lines().filter(|line| line.contains('/')).map(|line| {
            line.split(':').next().unwrap().replace(&format!(" in {}", space.name), "")
        }))
        .join(", ")
    };
    let first = apply("")?;
    assert_says(&first.stderr, "the hook job/check in");
    assert_eq!(
        order(&first.ok()?),
        "job/first ran, job/second ran, configmap/main created, job/after ran, job/after deleted"
    );
    assert_eq!(
        space.get("configmap/main")?["data"],
        json!({"word": "one", "release": space.name, "namespace": space.name})
    );
    assert_eq!(order(&apply("")?.ok()?), "");

    let failed = apply("--set word=two --set exit=3")?;
    assert_says(&failed.stderr, "| migrating");
    assert_fails(failed, 1, "job/second");
    assert_eq!(space.get("configmap/main")?["data"]["word"], "one");
    assert_eq!(
        order(&apply("--set word=two")?.ok()?),
        "job/second ran, configmap/main configured, job/after ran, job/after deleted"
    );
    assert_says(&apply("--set word=three --no-hooks")?.stderr, "is not run: --no-hooks was given");
    assert_eq!(order(&apply("--set word=three")?.ok()?), "");
    assert_eq!(
        order(&space.addon("delete").ok()?),
        "job/leave ran, job/first deleted, job/second deleted, configmap/main deleted, job/leave deleted"
    );
    assert!(space.inventory_secrets()?.trim().is_empty());
    Ok(())
}

fn wait_ends_with_readiness_or_the_cause(world: &World) -> Result<()> {
    let space = space(world)?;
    space.try_put(&[deployment("web", 1)], "--wait")?.ok()?;
    assert_eq!(space.get("deployment/web")?["status"]["availableReplicas"], 1);
    let broken =
        with(deployment("web", 1), "spec template spec containers 0 image", "Not:An:Image");
    assert_fails(space.try_put(&[broken], "--wait")?, 1, "InvalidImageName");
    space.addon("rollback --wait").ok()?;
    space.addon("delete").ok().map(drop)
}

/// Returns the UIDs of the pods and ReplicaSets, which change with any new pod or any change to the template.
fn running(space: &Space<'_>) -> Result<String> {
    space.kubectl("rollout status deployment --timeout 100s").ok()?;
    space.kubectl("get pods,replicasets -o jsonpath={.items[*].metadata.uid}").ok()
}

fn moving_in_from_kubectl_restarts_no_pod(world: &World) -> Result<()> {
    for how in ["apply", "apply --server-side"] {
        let space = space(world)?;
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
        let all = [
            with(
                deployment("web", 1),
                "spec template spec containers 0 env",
                json!([{"name": "A", "value": "a"}]),
            ),
            service,
        ];
        space.kubectl(&format!("{how} -f -")).run_with(&super::stream(&all))?.ok()?;
        space.kubectl("rollout restart deployment web").ok()?;
        space.kubectl("rollout status deployment web --timeout 100s").ok()?;
        eventually("the old pod is gone", || {
            holds!(space.kubectl("get pods -o name").ok()?.lines().count() == 1)
        })?;
        let state = || {
            anyhow::Ok((
                running(&space)?,
                space.get("deployment/web")?["spec"].take(),
                space.get("service/web")?["spec"].take(),
            ))
        };
        let before = state()?;
        let diff = space.addon("diff --adopt -f -").run_with(&super::stream(&all))?;
        assert!(diff.stdout.lines().all(|line| line.starts_with('#')), "{diff:?}");
        assert_says(&space.try_put(&all, "--adopt --wait")?.ok()?, "2 adopted");
        assert_eq!(state()?, before, "{how}");

        // The addon has taken over the fields that kubectl set, so it can remove them.
        space.put(&[deployment("web", 1)])?;
        let now = space.get("deployment/web")?;
        assert_eq!(now["spec"]["template"]["spec"]["containers"][0]["env"], Value::Null, "{how}");
        assert!(!now.to_string().contains("last-applied"), "{how}");
        space.addon("delete").ok()?;
    }
    Ok(())
}

fn moving_in_from_helm_restarts_no_pod(world: &World) -> Result<()> {
    let chart = format!("{HERE}/chart");
    for how in ["--server-side=true", "--server-side=false"] {
        let space = space(world)?;
        let helm = |arguments: &[&str]| {
            space.via.command("helm").args(["-n", &space.name]).args(arguments).ok()
        };
        helm(&["install", &space.name, &chart, how])?;
        let before = running(&space)?;
        assert_says(&space.addon("apply --adopt --wait -f").arg(&chart).ok()?, "1 adopted");
        space.kubectl(&format!("delete secret -l owner=helm,name={}", space.name)).ok()?;
        assert_eq!((running(&space)?, helm(&["list", "-q"])?.trim()), (before, ""), "{how}");
        assert!(!space.get("deployments")?.to_string().contains("meta.helm.sh"), "{how}");
        assert_says(&space.addon("delete").ok()?, "1 deleted");
    }
    Ok(())
}

fn the_example_serves_its_page_and_restarts_when_that_changes(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let example = format!("{HERE}/../../../../examples/dashboard");
    let space =
        Space { via: &private_cluster.single_node.cluster.direct, name: "dashboard".to_owned() };
    let deploy_with_title = |title: &str| {
        let addon = std::fs::read_to_string(format!("{example}/addon.yaml"))?
            .replace("  clusters: {}", "  clusters: {names: [private]}")
            .replace("path: manifests", &format!("path: {example}/manifests"))
            .replace(
                "title: Cluster status",
                &format!("title: {}\n    image: busybox:local", json!(title)),
            );
        private_cluster.outside.enter(|| {
            private_cluster.hub.cli("apply --wait --timeout 110s -f -").run_with(&addon)?.ok()
        })?;
        let facts =
            "get --raw /api/v1/namespaces/dashboard/services/dashboard:http/proxy/facts.json";
        eventually("the page is served", || {
            let facts: Value = space.via.kubectl(facts).ok()?.parse()?;
            holds!(facts["title"] == title && facts["cluster"] == "private", "{facts}")
        })?;
        anyhow::Ok(space.get("deployment/dashboard")?["metadata"]["generation"].take())
    };
    assert_eq!([deploy_with_title("One")?, deploy_with_title("\"Two\": <b>\nlines")?], [1, 2]);
    private_cluster.outside.enter(|| private_cluster.hub.cli("delete addon dashboard").ok())?;
    eventually("its agent has let go", || space.addon("delete").ok()).map(drop)
}
