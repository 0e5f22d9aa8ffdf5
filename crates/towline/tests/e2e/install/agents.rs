//! Agents in pods, whose hub is beyond the firewall.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Nginx, PrivateCluster, Run, eventually, free_port};

use super::{IMAGE, Operator};
use crate::access::{assert_fails, json_of};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Root: [
        upgrading_an_agents_pod_under_a_watch_loses_no_event,
        the_dry_runs_objects_make_an_agent_that_keeps_its_identity_in_a_secret,
        an_agent_that_cannot_link_says_why_and_a_rerun_mends_it,
    ],
    Conformance: [a_bad_image_stops_at_the_first_wave_and_the_old_pod_serves],
}

/// A hub of a test's own, behind a load balancer with a private CA.
struct RemoteHub<'a> {
    private_cluster: &'a PrivateCluster,
    hub: Hub,
    balancer: Nginx,
}

impl<'a> RemoteHub<'a> {
    fn start(world: &'a World) -> Result<Self> {
        let private_cluster = world.site()?;
        private_cluster.outside.enter(|| {
            let hub_port = free_port()?;
            let port = free_port()?;
            let balancer = Nginx::in_front_of(PrivateCluster::OUTSIDE_IP, port, hub_port)?;
            let url = format!("https://{}:{port}", PrivateCluster::OUTSIDE_IP);
            let ca = balancer.tls.ca();
            let hub = Hub::start_on(
                binary(),
                hub_port,
                &["--url", &url, "--outer-ca", &ca.to_string_lossy()],
            )?;
            Ok(Self { private_cluster, hub, balancer })
        })
    }

    /// Returns an operator who has the hub's admin config.
    fn operator(&self, namespace: &'a str) -> Result<Operator<'a>> {
        let operator = Operator::new(&self.private_cluster.single_node, Some(namespace))?;
        let folder = operator.home.home().join(".config/towline");
        std::fs::create_dir_all(&folder)?;
        std::fs::copy(self.hub.file("admin.yaml"), folder.join("config.yaml"))?;
        Ok(operator)
    }

    /// Installs an agent in `namespace`, for a cluster of the same name.
    fn install(&self, namespace: &'a str) -> Result<Operator<'a>> {
        let operator = self.operator(namespace)?;
        operator.towline(&format!("install agent {IMAGE} --name {namespace}")).ok()?;
        Ok(operator)
    }

    fn kube_env(&self, cluster: &str) -> Result<KubeEnv> {
        let mut kube_env = self.private_cluster.outside.enter(|| self.hub.kube_env(cluster))?;
        kube_env.move_into(&self.private_cluster.outside);
        Ok(kube_env)
    }
}

fn upgrading_an_agents_pod_under_a_watch_loses_no_event(world: &World) -> Result<()> {
    let remote = RemoteHub::start(world)?;
    let operator = remote.install("watched")?;
    let kube_env = remote.kube_env("watched")?;
    let space = Space::new(&operator.home)?;
    let make = |number: usize| space.kubectl(&format!("create configmap event{number}")).ok();
    let mut watch =
        kube_env.kubectl(&format!("get configmaps -n {} -w -o name", space.name)).start()?;
    assert_eq!(watch.line()?, "configmap/kube-root-ca.crt\n");

    let mut made = 0;
    // Upgrade first through the agent's own tunnel, and then with the cluster's own kubeconfig.
    for (mut upgrade, image) in [
        (operator.cli("upgrade --tag next"), "towline:next"),
        (operator.towline(&format!("install agent {IMAGE}")), "towline:local"),
    ] {
        let old = operator.pods("agent")?[0]["metadata"]["name"].as_str().unwrap().to_owned();
        let upgrading = upgrade.start()?;
        eventually("the old pod is gone", || {
            make(made).map(|_| made += 1).unwrap();
            let found =
                operator.kubectl(&format!("get pod {old} --ignore-not-found -o name")).ok()?;
            anyhow::ensure!(found.is_empty(), "{}", upgrading.stderr()?);
            Ok(())
        })?;
        upgrading.finish()?.ok()?;
        assert_eq!(operator.pods("agent")?[0]["spec"]["containers"][0]["image"], image);
    }
    make(made)?;
    for number in 0..=made {
        assert_eq!(watch.line()?, format!("configmap/event{number}\n"));
    }
    let rest = watch.interrupt()?;
    assert_eq!((rest.code, rest.stdout.as_str(), rest.stderr.as_str()), (None, "", ""));
    let resumed = remote
        .private_cluster
        .outside
        .enter(|| remote.hub.metric(r#"stream_resumes_total{result="resumed"}"#))?;
    assert!(resumed >= 2, "the watch was moved {resumed} times");
    Ok(())
}

fn a_bad_image_stops_at_the_first_wave_and_the_old_pod_serves(world: &World) -> Result<()> {
    let remote = RemoteHub::start(world)?;
    let first = remote.install("wave-a")?;
    let _second = remote.install("wave-b")?;
    first.cli("cluster add absent").ok()?;
    let results = |lines: Value| {
        let result = |line: &Value| json!([line["cluster"], line["result"], line["wave"]]);
        lines.as_array().unwrap().iter().map(result).collect::<Value>()
    };
    let pod = first.pods("agent")?[0]["metadata"]["uid"].clone();
    // The first image cannot be pulled, since the node reaches no registry. The second has no towline in it.
    for (image, cause) in
        [("127.0.0.1:9/towline:2", "check --image"), ("busybox:local", "wave-a failed")]
    {
        let output = first.cli(&format!("upgrade --image {image} -o json")).run()?;
        assert_eq!(
            results(serde_json::from_str(&output.stdout)?),
            json!([
                ["absent", "skipped", null],
                ["wave-a", "failed", 1],
                ["wave-b", "untouched", null]
            ])
        );
        assert_says(&output.stderr, "the change is undone");
        assert_fails(output, 1, cause);
        assert_eq!(
            Vec::from_iter(first.pods("agent")?.iter().map(|pod| &pod["metadata"]["uid"])),
            [&pod]
        );
        remote.kube_env("wave-a")?.kubectl("get nodes").ok()?;
    }
    assert_eq!(
        results(json_of(&mut first.cli("upgrade wave-b wave-a --tag next -o json"))?),
        json!([["wave-b", "upgraded", 1], ["wave-a", "upgraded", 2]])
    );
    Ok(())
}

fn the_dry_runs_objects_make_an_agent_that_keeps_its_identity_in_a_secret(
    world: &World,
) -> Result<()> {
    let remote = RemoteHub::start(world)?;
    let operator = Operator::new(&remote.private_cluster.single_node, Some("by-hand"))?;
    let outside = &remote.private_cluster.outside;
    let mut dry_run =
        operator.towline(&format!("install agent {IMAGE} --no-admin-binding --dry-run"));
    dry_run
        .arg("--outer-ca")
        .arg(remote.balancer.tls.ca())
        .env("TOWLINE_JOIN", outside.enter(|| remote.hub.add("pod"))?);
    let objects = dry_run.ok()?;
    assert_fails(operator.kubectl("get namespace by-hand").run()?, 1, "NotFound");
    operator.kubectl("apply -f -").run_with(&objects)?.ok()?;
    outside.enter(|| remote.hub.wait("pod"))?;

    // A new pod needs no token.
    operator.kubectl("delete secret towline-agent-join").ok()?;
    operator.kubectl("delete pods --all").ok()?;
    let kube_env = remote.kube_env("pod")?;
    let log = eventually("the new pod is linked", || {
        kube_env.kubectl("logs -n by-hand deployment/towline-agent").ok()
    })?;
    assert!(log.contains("linked to") && !log.contains("enrolled"), "{log}");

    assert_fails(operator.towline("uninstall agent").run()?, 1, "is not from towline install");
    // Without the options ConfigMap, the objects look like those of the Helm chart.
    operator.kubectl("delete configmap towline-agent-options").ok()?;
    let output = operator.towline("install agent --adopt").run()?;
    assert_fails(
        output,
        2,
        "would drop TOWLINE_OUTER_CA, replace the image towline:local, bind towline:admins to cluster-admin",
    );
    let same = |more: &str| {
        operator
            .towline(&format!(
                "install agent {IMAGE} --no-admin-binding {more} --outer-ca {}",
                remote.balancer.tls.ca().display()
            ))
            .run()
    };
    assert_fails(same("")?, 1, "--adopt");
    same("--adopt")?.ok()?;
    operator.towline("uninstall agent").ok()?;
    assert_eq!(operator.kubectl("get pods,secrets -o name").ok()?, "");
    Ok(())
}

fn an_agent_that_cannot_link_says_why_and_a_rerun_mends_it(world: &World) -> Result<()> {
    let remote = RemoteHub::start(world)?;
    let operator = remote.operator("stranded")?;
    let closed = format!("https://{}:9", PrivateCluster::OUTSIDE_IP);
    let mut installing =
        operator.towline(&format!("install agent {IMAGE} --name lost --replicas 2 --hub {closed}"));
    let installing = installing.start()?;
    crate::space::hear(&installing, "the agent says: ")?;
    assert_says(&installing.interrupt()?.stderr, ":9");
    assert_fails(operator.towline("status").run()?, 1, "it says: ");

    operator.towline("install agent --unset hub").ok()?;
    eventually("both pods are linked", || {
        let cluster = remote.private_cluster.outside.enter(|| remote.hub.cluster("lost"))?;
        anyhow::ensure!(cluster["agents"] == 2, "{cluster}");
        Ok(())
    })
}
