//! The extension `ssh-pool`, with machines that have a real systemd and sshd.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_testkit::{
    Hub, KubeEnv, Machine, MachineRoom, Process, Run, Sshd, eventually, scratch,
};

use super::lifecycle::two_versions;
use super::machines::{apply_plane, deploy_with_claim, fetch, in_a_room, traces, web};
use super::{REACHABLE, create, plane, reachable_hub, reaches, step};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Root: [a_mistake_in_the_list_of_machines_names_its_field],
    ExclusiveConformance: [
        two_machines_serve_through_a_hibernation_and_an_upgrade,
        it_grows_shrinks_and_replaces_machines_although_it_is_killed,
    ],
}

fn from_pool(config: Value) -> Value {
    json!({"extensions": [{"name": "ssh-pool", "config": config}]})
}

/// Waits until a field of the Nodes has these values, in the order of the Nodes' names.
fn nodes_have(env: &KubeEnv, field: &str, expected: &str) -> Result<()> {
    eventually(&format!("the nodes have {field} {expected}"), || {
        let found = env.kubectl(&format!("get nodes -o jsonpath={{.items[*].{field}}}")).ok()?;
        holds!(found == expected, "they have {found}")
    })
}

fn logs(pool: &Process, text: &str, times: usize) -> Result<()> {
    eventually(&format!("the pool says {text}"), || {
        holds!(pool.log().matches(text).count() >= times, "{}", pool.log())
    })
}

fn is_clean(machine: &Machine, clean: &str) -> Result<()> {
    eventually("the machine is clean", || {
        let left = traces(machine)?;
        holds!(left == clean, "it has:\n{left}\nand had:\n{clean}")
    })
}

/// Checks the way from the node `m2` to the pod `store` on `m1`, and returns the text on that pod's claim.
fn read_across_nodes(env: &KubeEnv) -> Result<String> {
    let by_name = fetch(env, "client", "http://store.default.svc.cluster.local:8080/data/name")?;
    let pods = "get pods -l app=store --field-selector status.phase=Running -o jsonpath={.items[0].status.podIP}";
    let address = env.kubectl(pods).ok()?;
    assert_eq!(fetch(env, "client", &format!("http://{address}:8080/data/name"))?, by_name);
    // The router has no route to pods, and sees the node's address.
    assert_eq!(
        fetch(env, "client", &format!("http://{}/caller", MachineRoom::ADDRESS))?,
        "10.200.0.12"
    );
    Ok(by_name)
}

/// Upgrades the plane while a budget allows no eviction from `m1`, and then lifts that budget.
fn upgrade_within_a_budget(hub: &Hub, env: &KubeEnv) -> Result<()> {
    env.kubectl("create poddisruptionbudget store --selector app=store --min-available 1").ok()?;
    let store = || env.kubectl("get pods -l app=store -o name").ok();
    let before = store()?;
    hub.cli("plane upgrade dev --version 1.34 --no-wait").ok()?;
    eventually("the drain waits for the budget", || {
        let message = step(&plane(hub, "dev")?, "order workers")?["message"].to_string();
        holds!(
            message.contains("m1 is being drained") && message.contains("disruption budget"),
            "{message}"
        )
    })?;
    nodes_have(env, "status.nodeInfo.kubeletVersion", "v1.33.4 v1.33.4")?;
    assert_eq!(store()?, before);
    env.kubectl("delete poddisruptionbudget store").ok()?;
    reaches(hub, "dev", "ready")?;
    let versions = env.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok()?;
    assert_eq!(versions, "v1.34.3 v1.34.3");
    assert_ne!(store()?, before);
    Ok(())
}

fn two_machines_serve_through_a_hibernation_and_an_upgrade(_: &World) -> Result<()> {
    in_a_room(|room| {
        let versions = two_versions()?;
        let flags =
            Vec::from_iter(REACHABLE.into_iter().chain(versions.iter().map(String::as_str)));
        let hub = Hub::start_on(binary(), 8443, &flags)?;
        let first = room.machine(1, "")?;
        let admin = "useradd --password '*' admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin";
        let second = room.machine(2, &format!("{}{admin}", MachineRoom::BARE))?;
        let clean = [traces(&first)?, traces(&second)?];
        let mut inventory = room.inventory(&[&first, &second])?;
        inventory["machines"][1]["user"] = "admin".into();
        let pool = room.pool(&hub, &inventory)?;
        let taint = json!({"key": "shared", "effect": "PreferNoSchedule"});
        let mut spec = from_pool(
            json!({"count": 2, "labels": {"node-role.kubernetes.io/worker": "ci"}, "taints": [taint]}),
        );
        spec["version"] = "1.33".into();
        apply_plane(&hub, spec)?;
        reaches(&hub, "dev", "ready").with_context(|| pool.log() + &first.journal())?;
        let env = hub.kube_env("dev")?;
        nodes_have(&env, r"metadata.labels.node-role\.kubernetes\.io/worker", "ci ci")?;
        nodes_have(&env, "spec.taints[*].key", "shared shared")?;

        let on = |node| json!({"nodeSelector": {"kubernetes.io/hostname": node}});
        deploy_with_claim(&env, "store", on("m1"))?;
        create(&env, &[web("client", on("m2"))])?;
        let written = read_across_nodes(&env)?;
        env.kubectl(&format!("delete pod {written}")).ok()?;
        assert_eq!(read_across_nodes(&env)?, written);

        // The machine with the volume stays with the plane, and the other is returned.
        hub.cli("plane hibernate dev").ok().with_context(|| pool.log())?;
        is_clean(&second, &clean[1])?;
        hub.cli("plane wake dev --no-wait").ok()?;
        reaches(&hub, "dev", "ready").with_context(|| pool.log() + &first.journal())?;
        assert_eq!(read_across_nodes(&env)?, written);

        upgrade_within_a_budget(&hub, &env).with_context(|| pool.log())?;
        assert_eq!(read_across_nodes(&env)?, written);
        let log = pool.log();
        let after_first =
            log.rsplit_once("m1 of plane \"dev\" is a node").context("m1 never served")?.1;
        assert_says(after_first, "m2 of plane \"dev\" is downloading");

        hub.cli("plane backup dev").ok()?;

        // Neither a smaller count nor a spec without the extension costs the data.
        apply_plane(&hub, json!({}))?;
        assert_says(&reaches(&hub, "dev", "failed")?["problem"].to_string(), "m1 holds volumes");
        apply_plane(&hub, from_pool(json!({"count": 1})))?;
        reaches(&hub, "dev", "ready").with_context(|| pool.log())?;
        nodes_have(&env, "metadata.name", "m1")?;
        nodes_have(&env, "spec.taints", "")?;
        assert_eq!(fetch(&env, "store", "http://store:8080/data/name")?, written);

        // The backup has the Node of the machine that was returned.
        hub.cli("plane restore dev --yes --no-wait").ok()?;
        reaches(&hub, "dev", "ready").with_context(|| pool.log())?;
        nodes_have(&env, "metadata.name", "m1")?;
        assert_eq!(fetch(&env, "store", "http://store:8080/data/name")?, written);

        hub.cli("plane delete dev --yes").ok()?;
        is_clean(&first, &clean[0])?;
        is_clean(&second, &clean[1])
    })
}

/// Returns a Deployment of which a node can run only one pod.
fn one_for_each_node() -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}});
    web(
        "web",
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
    )
}

fn it_grows_shrinks_and_replaces_machines_although_it_is_killed(_: &World) -> Result<()> {
    in_a_room(|room| {
        let mut hub = reachable_hub()?;
        let mut machines = [room.machine(1, "")?, room.machine(2, "")?];
        let clean = traces(&machines[0])?;
        let inventory = room.inventory(&[&machines[0], &machines[1]])?;
        let config = json!({"min": 1, "max": 2, "idle": "5s", "replaceAfter": "45s"});

        let mut wrong = room.inventory(&[&machines[0]])?;
        wrong["machines"][0]["hostKey"] = machines[1].host_key()?.into();
        let mut pool = room.pool(&hub, &wrong)?;
        apply_plane(&hub, from_pool(config.clone()))?;
        assert_says(
            &reaches(&hub, "dev", "failed")?["problem"].to_string(),
            "host key is not the pinned one",
        );
        assert_eq!(traces(&machines[0])?, clean);

        // The pool and the hub are killed while the machine is being installed.
        pool.kill();
        pool = room.pool(&hub, &inventory)?;
        hub.cli("plane reconcile dev --no-wait").ok()?;
        eventually("it is being installed", || {
            holds!(machines[0].file("/var/lib/towline-node").exists())
        })?;
        pool.kill();
        hub.restart(&REACHABLE)?;
        pool = room.pool(&hub, &inventory)?;
        reaches(&hub, "dev", "ready").with_context(|| pool.log())?;
        let env = hub.kube_env("dev")?;
        nodes_have(&env, "metadata.name", "m1")?;

        create(&env, &[one_for_each_node()])?;
        env.kubectl("scale deployment web --replicas 3").ok()?;
        let has_ready = |count: u32| {
            eventually("its pods run", || {
                let status =
                    json_of(&mut env.kubectl("get deployment web -o json"))?["status"].clone();
                holds!(status["readyReplicas"] == count, "{status}")
            })
        };
        has_ready(2).with_context(|| pool.log())?;
        env.kubectl("scale deployment web --replicas 1").ok()?;
        logs(&pool, "is being wiped", 1)?;
        pool.kill();
        pool = room.pool(&hub, &inventory)?;
        logs(&pool, "is free", 2)?;
        let kept = usize::from(env.kubectl("get nodes -o name").ok()? == "node/m2\n");
        is_clean(&machines[1 - kept], &clean)?;

        // A machine that loses its power is replaced, and is wiped when it is back.
        machines[kept].switch_off();
        logs(&pool, "is being wiped", 2)?;
        nodes_have(&env, "metadata.name", ["m2", "m1"][kept]).with_context(|| pool.log())?;
        fetch(&env, "web", "http://127.0.0.1:8080/data/name")?;
        machines[kept].switch_on()?;
        logs(&pool, "is free", 3)?;
        is_clean(&machines[kept], &clean)?;
        nodes_have(&env, "metadata.name", ["m2", "m1"][kept])?;

        // The pool's own requests do not keep the plane awake.
        let mut spec = from_pool(config);
        spec["hibernation"] = json!({"idle": "15s"});
        apply_plane(&hub, spec)?;
        reaches(&hub, "dev", "hibernated").with_context(|| pool.log())?;
        is_clean(&machines[1 - kept], &clean)
    })
}

fn a_mistake_in_the_list_of_machines_names_its_field(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let sshd = Sshd::start("")?;
    let dir = scratch("pool")?;
    let key = std::fs::read_to_string(sshd.file("ed25519"))?;
    std::fs::write(dir.path().join("key"), format!("\u{feff}{}", key.replace('\n', "\r\n")))?;
    let known = std::fs::read_to_string(sshd.file("known_hosts"))?;
    let good = format!(
        "{{name: a, host: 127.0.0.1, hostKey: '{}'}}",
        known.lines().next().context("no key")?
    );
    for (machines, code, expected) in [
        (String::new(), 2, "machines: list from 1"),
        (good.replace("hostKey", "hostkey"), 2, "did you mean \"hostKey\"?"),
        (good.replace("AAAA", ""), 2, "machines.0.hostKey"),
        (good.replace("127.0.0.1,", "root@a,"), 2, "machines.0.host"),
        (format!("{good}, {good}"), 2, "machines.1.host: it is given twice"),
        // The file is right, and the token is the administrator's.
        (good, 4, "--group extension:ssh-pool"),
    ] {
        let text = format!("\u{feff}keyFile: key\r\nmachines: [{machines}]\r\n");
        std::fs::write(dir.path().join("machines.yaml"), text)?;
        let mut pool = hub.cli("extension ssh-pool --machines machines.yaml --data-dir data");
        assert_fails(pool.current_dir(&dir).run()?, code, expected);
    }
    Ok(())
}
