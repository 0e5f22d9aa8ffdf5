//! Tests of highly available planes, as pods on a real node with the etcd that hosted planes run.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{
    Hub, KubeEnv, Process, Run, Signal, SingleNodeCluster, command, current_etcd, eventually,
    scratch, signal,
};

use super::crashes::CrashingHub;
use super::lifecycle::minor_version;
use super::load::under_load;
use super::{REACHABLE, contents, create, fill, object, plane, reachable_hub};
use crate::access::{apply, assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    ExclusiveConformance: [
        no_read_fails_through_kills_an_upgrade_and_a_rotation,
        a_lost_member_is_replaced_and_a_killed_hub_goes_on,
    ],
}

fn spec(version: &str, is_highly_available: bool) -> [Value; 1] {
    let hosted =
        json!({"cluster": "big", "storageClass": "fast", "highAvailability": is_highly_available});
    [object(
        "Plane",
        "dev",
        json!({"version": version, "hosted": hosted, "images": {"towline": "towline:local"}}),
    )]
}

/// Runs a test beside a hub whose cluster `big` can host planes. The test gets that cluster's own client.
fn with_host(test: impl FnOnce(Hub, &KubeEnv) -> Result<()> + Send) -> Result<()> {
    let host = SingleNodeCluster::with_images(binary(), "corp.example", &current_etcd::images()?)?;
    (0..12).try_for_each(|number| host.add_volume_of_class(&format!("volume-{number}"), "fast"))?;
    host.inside.enter(|| {
        let hub = reachable_hub()?;
        let _agent = hub.connect("big", host.cluster.plane.admin_kubeconfig(), &[])?;
        let direct = &host.cluster.direct;
        test(hub, direct).with_context(|| in_host(direct, "get pods,pvc").unwrap_or_default())
    })
}

fn in_host(host: &KubeEnv, arguments: &str) -> Result<String> {
    host.kubectl(&format!("-n towline-planes {arguments}")).ok()
}

fn pods(host: &KubeEnv, part: &str, field: &str) -> Result<Vec<String>> {
    let listed = in_host(
        host,
        &format!("get pods -l towline.dev/part={part} -o jsonpath={{.items[*].{field}}}"),
    )?;
    Ok(listed.split_whitespace().map(String::from).collect())
}

/// Waits for the plane's flows, for as long as they keep changing its status.
fn settle(hub: &Hub) -> Result<Value> {
    let mut last = Value::Null;
    loop {
        last = eventually("the plane has got further", || {
            let now = plane(hub, "dev")?;
            ensure!(now["revision"] != last["revision"], "{now:#}");
            Ok(now)
        })?;
        if last["asked"] == last["settled"] && last["state"] != "reconciling" {
            ensure!(
                last["state"] == "ready" && !last["problem"].to_string().contains("failed"),
                "{last:#}"
            );
            return Ok(last);
        }
    }
}

/// Waits until the plane has exactly its seven pods, and all are ready.
fn wait_for_pods(host: &KubeEnv) -> Result<()> {
    eventually("every pod is ready", || {
        let ready = in_host(
            host,
            r#"get pods -o jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}"#,
        )?;
        ensure!(ready == ["True"; 7].join(" "), "{ready}");
        Ok(())
    })
}

/// Sends SIGKILL to the programs of one of the test node's pods, and waits until the kubelet has seen that.
fn kill(host: &KubeEnv, pod: &str, programs: &[&str]) -> Result<()> {
    let status = || json_of(&mut host.kubectl(&format!("-n towline-planes get pod {pod} -o json")));
    let containers =
        |pod: Value| pod["status"]["containerStatuses"].as_array().cloned().unwrap_or_default();
    let before = containers(status()?);
    let chosen = before.iter().filter(|one| programs.iter().any(|name| one["name"] == *name));
    let ids = Vec::from_iter(
        chosen.filter_map(|one| one["containerID"].as_str()?.strip_prefix("containerd://")),
    );
    ensure!(ids.len() == programs.len(), "{before:?}");
    for process in std::fs::read_dir("/proc")?.flatten() {
        let cgroups = std::fs::read_to_string(process.path().join("cgroup")).unwrap_or_default();
        if ids.iter().any(|id| cgroups.contains(id)) {
            signal(process.file_name().to_string_lossy().parse()?, Signal::KILL)?;
        }
    }
    eventually("the kubelet has noticed", || {
        ensure!(containers(status()?) != before);
        Ok(())
    })
}

/// Checks that each API server reaches a worker. The worker dials the host's kubelet, which refuses a caller
/// from another cluster, and that refusal can only have come through the worker.
fn each_server_reaches_a_worker(hub: &Hub, env: &KubeEnv, host: &KubeEnv) -> Result<()> {
    let dir = scratch("worker")?;
    hub.cli("plane join dev --node edge-1 --dir").arg(dir.path()).ok()?;
    let _worker =
        Process::start(hub.cli("worker --data-dir").arg(dir.path()), &dir.path().join("log"))?;
    let status = json!({"addresses": [{"type": "Hostname", "address": "edge-1"}]});
    create(
        env,
        &[
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge-1"}, "status": status}),
        ],
    )?;
    env.kubectl("create clusterrolebinding direct --clusterrole cluster-admin --serviceaccount default:default").ok()?;
    env.kubectl(r#"run web --image web --overrides {"spec":{"nodeName":"edge-1"}}"#).ok()?;
    let token = env.kubectl("create token default").ok()?;
    for address in pods(host, "api", "status.podIP")? {
        let direct = KubeEnv::new(&json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "pod",
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
            "clusters": [{"name": "pod", "cluster": {"server": format!("https://{address}:6443"), "insecure-skip-tls-verify": true}}],
            "users": [{"name": "pod", "user": {"token": token.trim()}}],
        }).to_string())?;
        direct.kubectl("get node edge-1").ok()?;
        assert_fails(direct.kubectl("logs web").run()?, 1, "provide credentials");
    }
    hub.cli("plane leave dev --node edge-1").ok().map(drop)
}

fn etcd_certificate(host: &KubeEnv) -> Result<String> {
    let address = format!("{}:2379", pods(host, "etcd1", "status.podIP")?[0]);
    let shown = command("openssl").args(["s_client", "-connect", &address]).run_with("")?.stdout;
    Ok(shown.split("CERTIFICATE-----").nth(1).context("it showed no certificate")?.to_owned())
}

fn no_read_fails_through_kills_an_upgrade_and_a_rotation(_: &World) -> Result<()> {
    with_host(|hub, host| {
        apply(&hub, &spec("1.33.4", false))?.ok()?;
        settle(&hub)?;
        let env = hub.kube_env("dev")?;
        let written = fill(&env)?;
        under_load(&hub, &env, "growing", || {
            apply(&hub, &spec("1.33.4", true))?.ok()?;
            settle(&hub).and_then(|_| wait_for_pods(host))
        })?;
        assert_fails(apply(&hub, &spec("1.33.4", false))?, 2, "cannot be turned off");
        each_server_reaches_a_worker(&hub, &env, host)?;
        under_load(&hub, &env, "kills", || {
            for (part, index, programs) in [
                ("etcd", 0, &["etcd"][..]),
                ("etcd1", 0, &["etcd"]),
                ("etcd2", 0, &["etcd"]),
                ("api", 0, &["kube-apiserver", "towline"]),
                ("api", 1, &["kube-apiserver"]),
                ("controllers", 0, &["kube-controller-manager", "kube-scheduler"]),
                ("controllers", 1, &["kube-controller-manager", "kube-scheduler"]),
            ] {
                kill(host, &pods(host, part, "metadata.name")?[index], programs)?;
                wait_for_pods(host)?;
            }
            env.kubectl("create namespace later").ok()?;
            eventually("a controller leads", || {
                env.kubectl("get -n later serviceaccount default").ok()
            })
            .map(drop)
        })?;
        let published = env
            .kubectl("get endpointslice kubernetes -o jsonpath={.endpoints[0].addresses[0]}:{.ports[0].port}")
            .ok()?;
        assert_eq!(plane(&hub, "dev")?["server"], format!("https://{published}"));

        // Another name has every certificate issued again, as a renewal does.
        let certificate = etcd_certificate(host)?;
        let mut renamed = spec("1.33.4", true);
        renamed[0]["spec"]["dnsName"] = json!("dev.corp.example");
        let outcome = under_load(&hub, &env, "upgrade", || {
            apply(&hub, &renamed)?.ok()?;
            settle(&hub)?;
            hub.cli("plane upgrade dev --version 1.34.3 --no-wait").ok()?;
            settle(&hub).map(drop)
        })?;
        assert_eq!(outcome.failed_writes, [""; 0]);
        eventually("etcd serves its new certificate", || {
            ensure!(etcd_certificate(host)? != certificate);
            Ok(())
        })?;
        under_load(&hub, &env, "rotation", || {
            ["", "--finish"].into_iter().try_for_each(|flag| {
                hub.cli(&format!("plane rotate dev {flag} --no-wait")).ok()?;
                settle(&hub).map(drop)
            })
        })?;
        assert_eq!((minor_version(&env)?, contents(&env)?), ("34".to_owned(), written));
        let shown = plane(&hub, "dev")?;
        assert!(shown["rotated"].is_string(), "{shown:#}");
        assert_says(&shown["problem"].to_string(), "share the host's node");
        Ok(())
    })
}

fn a_lost_member_is_replaced_and_a_killed_hub_goes_on(_: &World) -> Result<()> {
    with_host(|hub, host| {
        let mut crashing = CrashingHub::new(hub, REACHABLE.map(str::to_owned).into())?;
        let mut wanted = spec("1.34.3", true);
        wanted[0]["spec"]["kubernetes"] =
            json!({"admissionPlugins": {"enable": ["LimitPodHardAntiAffinityTopology"]}});
        wanted[0]["spec"]["hosted"]["resources"] = json!({"etcd": {"limits": {"memory": "1Gi"}}});
        apply(&crashing.hub, &wanted)?;
        crashing.settle(Some("ready"))?;
        wait_for_pods(host)?;
        assert_eq!(pods(host, "etcd2", "spec.containers[0].resources.limits.memory")?, ["1Gi"]);
        let env = crashing.hub.kube_env("dev")?;
        let written = fill(&env)?;

        let mut lose = |part: &str, damage: &dyn Fn(&str) -> Result<()>| {
            let volume =
                || in_host(host, &format!("get pvc dev-{part} -o jsonpath={{.spec.volumeName}}"));
            let before = volume()?;
            damage(&pods(host, part, "metadata.name")?[0])?;
            crashing
                .settle_when(|| Ok(volume().is_ok_and(|now| !now.is_empty() && now != before)))?;
            wait_for_pods(host)
        };
        // A leader that comes back empty is simply sent a snapshot by its successor. A follower crashes.
        let metrics = format!("http://{}:2381/metrics", pods(host, "etcd", "status.podIP")?[0]);
        let first_leads =
            command("curl").args(["-sS", &metrics]).ok()?.contains("etcd_server_is_leader 1");
        lose(if first_leads { "etcd1" } else { "etcd" }, &|pod| {
            in_host(host, &format!("exec {pod} -- rm -r /var/lib/plane/etcd/member"))?;
            kill(host, pod, &["etcd"])
        })?;
        lose("etcd", &|pod| {
            in_host(host, "delete pvc dev-etcd --wait=false")?;
            in_host(host, &format!("delete pod {pod}")).map(drop)
        })?;
        assert_eq!(contents(&env)?, written);

        crashing.hub.variables.clear();
        crashing.hub.restart(&REACHABLE)?;
        let hub = &crashing.hub;
        hub.cli("plane backup dev").ok()?;
        hub.cli("plane hibernate dev").ok()?;
        assert_eq!(in_host(host, "get pods -o name")?, "");
        hub.cli("plane wake dev").ok()?;
        assert_eq!(contents(&env)?, written);

        // With two volumes gone there is no quorum, and the third is not wiped unasked.
        hub.cli("plane hibernate dev").ok()?;
        in_host(host, "delete pvc dev-etcd dev-etcd1")?;
        assert_fails(
            hub.cli("plane restore dev --yes").run()?,
            1,
            "delete towline-planes/dev-etcd2",
        );
        in_host(host, "delete pvc dev-etcd2")?;
        hub.cli("plane wake dev --no-wait").ok()?;
        hub.cli("plane restore dev --yes --no-wait").ok()?;
        settle(hub)?;
        wait_for_pods(host)?;
        assert_eq!(contents(&env)?, written);
        hub.cli("plane delete dev --yes").ok()?;
        assert_eq!(in_host(host, "get pods,services,secrets,deployments,pvc,pdb -o name")?, "");
        Ok(())
    })
}
