//! Hubs in pods: how they are exposed, their storage, and what is refused before anything is written.

use anyhow::{Context, Result};
use towline_testkit::{KubeEnv, Postgres, Run, ServerCertificate, SingleNodeCluster, eventually};

use super::{IMAGE, Operator};
use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        a_bad_option_is_refused_before_anything_is_written,
        missing_rights_are_listed_before_anything_is_written,
    ],
    Exclusive: [replicas_on_postgresql_are_upgraded_and_a_bad_image_is_undone],
    Conformance: [a_hub_with_a_tls_secret_is_backed_up_restored_and_rotated_in_its_pod],
}

fn replicas_on_postgresql_are_upgraded_and_a_bad_image_is_undone(world: &World) -> Result<()> {
    let operator = Operator::new(&world.site()?.single_node, Some("replicated"))?;
    Postgres::fetch()?;
    let (_postgres, url) = operator.single_node.inside.enter(|| {
        let postgres = Postgres::start_on_node()?;
        let url = postgres.database()?.replace("127.0.0.1", SingleNodeCluster::NODE_IP);
        Ok((postgres, url))
    })?;
    let install = format!("install hub {IMAGE} --replicas 2 --disable-load-balancer");
    let output = operator.towline(&install).env("TOWLINE_DATABASE", url).ok()?;
    assert_says(&output, "at https://towline-hub.replicated.svc.");
    assert_eq!(
        operator.kubectl("get service towline-hub -o jsonpath={.spec.type}").ok()?,
        "ClusterIP"
    );
    let shown = operator.kubectl("get deployments,configmaps -o yaml").ok()?
        + &operator.towline("install hub --dry-run").ok()?;
    assert!(!(shown + &output).contains(Postgres::PASSWORD));
    // On a busy machine, kube-proxy may route to the hub only after the install has stopped trying it.
    eventually("the config reaches the hub", || {
        operator
            .cli("whoami")
            .ok()
            .or_else(|error| operator.towline("install hub").ok().and(Err(error)))
    })?;
    let logs = || {
        operator
            .kubectl("logs -l app.kubernetes.io/name=towline-hub --tail 20")
            .ok()
            .unwrap_or_default()
    };
    operator.towline(&format!("install agent {IMAGE} --name home")).ok().with_context(logs)?;

    let kube_env = operator.kube_env("home").with_context(logs)?;
    operator.towline("install hub --image towline:next").ok()?;
    let images = Vec::from_iter(
        operator.pods("hub")?.iter().map(|pod| pod["spec"]["containers"][0]["image"].clone()),
    );
    assert_eq!(images, ["towline:next", "towline:next"]);
    // On a busy machine, kube-proxy may still send connections to the pods that have gone.
    let is_served =
        || eventually("the hub serves", || kube_env.kubectl("get nodes").ok().map(drop));
    is_served()?;

    assert_fails(
        operator.towline("install hub --unset database,replicas").run()?,
        2,
        "would start empty",
    );
    for (image, expected) in [
        ("127.0.0.1:9/towline:2", "the hub serves as before"),
        ("busybox:local", "the change is not undone"),
    ] {
        operator.kubectl("rollout status deployment/towline-hub").ok()?;
        assert_fails(operator.towline(&format!("install hub --image {image}")).run()?, 1, expected);
    }
    operator.towline(&format!("install hub {IMAGE}")).ok()?;
    let moved = operator
        .towline("install hub --url https://towline-hub.replicated.svc.cluster.local")
        .run()?;
    assert_fails(moved, 0, "warning: agents dial https://towline-hub.replicated.svc;");
    is_served()?;
    // Left running without their database, these pods would take time from every later test.
    operator.kubectl("delete deployments --all --wait=false").ok().map(drop)
}

fn a_hub_with_a_tls_secret_is_backed_up_restored_and_rotated_in_its_pod(
    world: &World,
) -> Result<()> {
    let operator = Operator::new(&world.site()?.single_node, Some("kept"))?;
    let address = format!("{}.3", SingleNodeCluster::BALANCERS);
    let passphrase = "the passphrase of a backup";
    let tls = ServerCertificate::new(&address)?;
    operator.single_node.add_volume("kept")?;
    operator.kubectl("create namespace kept").ok()?;
    let files = [("tls.crt", tls.certificate()), ("tls.key", tls.key()), ("ca.crt", tls.ca())];
    let mut secret = operator.kubectl("create secret generic served");
    secret.args(files.map(|(key, path)| format!("--from-file={key}={}", path.display()))).ok()?;
    let flags = format!(
        "--url https://{address} --tls-secret served --storage-class kept --db-volume-size 2Gi"
    );
    operator
        .install_hub_at(&address, &mut operator.towline(&format!("install hub {IMAGE} {flags}")))?;
    assert_eq!(
        operator
            .kubectl("get pvc towline-hub -o jsonpath={.spec.resources.requests.storage}")
            .ok()?,
        "2Gi"
    );
    let mut curl = operator.home.command("curl");
    curl.args(["-fsS", &format!("https://{address}/towline/"), "--cacert"]).arg(tls.ca()).ok()?;
    operator.towline(&format!("install agent {IMAGE} --name home")).ok()?;

    let shell = |script: &str| {
        operator.home.command("sh").args(["-ec", script]).env("PASSPHRASE", passphrase).ok()
    };
    let exec = "kubectl exec -i -n kept deployment/towline-hub -- towline hub";
    shell(&format!(
        "echo \"$PASSPHRASE\" > passphrase; {exec} backup --passphrase-file /dev/stdin - < passphrase > hub.backup"
    ))?;
    operator.cli("cluster add later").ok()?;
    operator
        .kubectl("create secret generic restore --from-file TOWLINE_PASSPHRASE=passphrase")
        .ok()?;
    operator.towline("install hub --env-secret restore").ok()?;
    shell(&format!("{exec} restore --data-dir /var/lib/towline/restored - < hub.backup"))?;
    operator
        .towline("install hub --unset env-secret --env TOWLINE_DATA_DIR=/var/lib/towline/restored")
        .ok()?;
    let clusters = operator.cli("cluster list").ok()?;
    assert!(clusters.contains("home") && !clusters.contains("later"), "{clusters}");

    operator.cli("cluster wait home").ok()?;
    operator.in_pod("hub", "hub rotate-ca").ok()?;
    eventually("the agent has followed", || operator.in_pod("hub", "hub rotate-ca --finish").ok())?;
    operator.kubectl("delete pods -l app.kubernetes.io/name=towline-agent").ok()?;
    operator.cli("cluster wait home").ok()?;
    operator.kube_env("home")?.kubectl("get nodes").ok()?;

    let mistyped =
        operator.towline("install hub --env TOWLINE_DATA_DIR=/var/lib/towline/restord").run()?;
    assert_fails(mistyped, 0, "warning: this is another hub than before");
    Ok(())
}

fn install(kube_env: &KubeEnv, arguments: &str) -> std::process::Command {
    let mut cli = kube_env.command(binary());
    cli.arg("install").args(arguments.split_whitespace());
    cli
}

fn a_bad_option_is_refused_before_anything_is_written(world: &World) -> Result<()> {
    let kube_env = &world.cluster()?.direct;
    for (arguments, expected) in [
        ("hub --replicas 2", "needs --database"),
        ("hub --node-port 30443", "needs --url"),
        ("hub --db-volume-size big", "such as 5Gi"),
        ("hub --url https://hub.test --tls-secret absent", "there is no Secret absent"),
        ("hub --database postgres://me:hunter2@localhost/hub", "a pod cannot reach"),
        ("hub --database mysql://me:hunter2@db/hub", "cannot use --database"),
        ("hub --database postgres://db.absent.svc/hub", "no Service db in absent"),
        ("hub --env TOWLINE_KEEPALIV=5s", "did you mean TOWLINE_KEEPALIVE?"),
        ("hub --env TOWLINE_KEEPALIVE=soon", "--env TOWLINE_KEEPALIVE: "),
        ("hub --env HTTPS_PROXY=http://me:hunter2@proxy", "--env-secret"),
        ("hub --unset imgae", "use one of"),
        ("agent --name prod", "there is no config for a hub"),
    ] {
        let output = install(kube_env, &format!("{arguments} -n refused")).run()?;
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        assert_fails(output, 2, expected);
    }
    assert_fails(kube_env.kubectl("get namespace refused").run()?, 1, "NotFound");
    Ok(())
}

fn missing_rights_are_listed_before_anything_is_written(world: &World) -> Result<()> {
    let weak = crate::doctor::as_nobody(world)?;
    for (part, right) in
        [("hub", "create deployments in towline"), ("agent", "create clusterrolebindings")]
    {
        let output = install(&weak, part).run()?;
        assert_says(&output.stderr, right);
        assert_fails(output, 4, "give one the output of --dry-run");
        assert_says(&install(&weak, &format!("{part} --dry-run")).ok()?, "kind: 'Deployment'");
    }
    let found = json_of(&mut world.cluster()?.direct.kubectl("get namespaces -o json"))?;
    assert!(!found.to_string().contains(r#""name":"towline""#));
    Ok(())
}
