//! The balancer and the edge as pods, seen from another host of the node's LAN.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{
    CertificateSubject, DEBIAN_CRS, KubeEnv, Neighbour, Netns, PrivateCluster, Router, RouterKind,
    Run, SingleNodeCluster, eventually,
};

use super::{IMAGE, Operator};
use crate::access::{assert_fails, json_of};
use crate::balancer::{Lan, fetch};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_dry_run_is_accepted_by_a_cluster_and_bad_options_are_not],
    Conformance: [the_balancer_and_the_edge_serve_a_site_and_leave_nothing_behind, an_installed_balancer_follows_objects_and_is_upgraded_with_no_gap],
}

const POOL: &str = "10.203.0.100-10.203.0.110";

fn the_balancer_and_the_edge_serve_a_site_and_leave_nothing_behind(_: &World) -> Result<()> {
    let single_node = SingleNodeCluster::start(binary(), "corp.example")?;
    let lan = Lan::new()?;
    lan.plug(&single_node.inside, 1)?;
    let operator = Operator::new(&single_node, None)?;
    let client = lan.host(9)?;
    let kube_env = &operator.home;
    kube_env.kubectl("apply -f -").run_with(PrivateCluster::deployment())?.ok()?;
    kube_env
        .kubectl("expose deployment web --type LoadBalancer --port 80 --target-port 8080")
        .ok()?;

    the_balancer_serves(&operator, &client)?;
    the_edge_serves(&operator, &client)?;
    operator.towline("install balancer --pool 10.203.0.101-10.203.0.102 --renumber").ok()?;
    assert_says(
        &eventually("the site has moved", || fetch(&client, "http://10.203.0.102"))?,
        "web-",
    );

    assert_says(&operator.towline("uninstall").run()?.stderr, "No hub or agent is installed");
    for part in ["edge", "balancer"] {
        assert_says(&operator.towline(&format!("uninstall {part}")).ok()?, "is removed");
    }
    let kinds =
        "pods,services,serviceaccounts,roles,clusterroles,clusterrolebindings,ingressclasses,pdb";
    assert_eq!(
        kube_env
            .kubectl(&format!("get {kinds} -A -l app.kubernetes.io/part-of=towline -o name"))
            .ok()?,
        ""
    );
    client.shell("ip neighbour flush dev lan")?;
    assert!(fetch(&client, "http://10.203.0.102").is_err());
    Ok(())
}

fn an_installed_balancer_follows_objects_and_is_upgraded_with_no_gap(_: &World) -> Result<()> {
    let single_node = SingleNodeCluster::start(binary(), "cluster.local")?;
    let lan = Lan::new()?;
    lan.plug(&single_node.inside, 1)?;
    let gateway = lan.host(8)?;
    let node = Neighbour {
        address: "10.203.0.1",
        asn: 64500,
        password: Some("correct-horse"),
        multihop_to: None,
    };
    let router = Router::start(RouterKind::Frr, &gateway, &[node])?;
    let operator = Operator::new(&single_node, None)?;
    let kube_env = &operator.home;
    let install = |flags: &str| operator.towline(&format!("install balancer {flags}")).run();
    let flags = format!("{IMAGE} --metallb-namespace network");
    assert_fails(install(&flags)?, 2, "there is no namespace network");
    kube_env.kubectl("create namespace network").ok()?;
    let exclude = "label node node node.kubernetes.io/exclude-from-external-load-balancers=";
    kube_env.kubectl(exclude).ok()?;
    assert_fails(install(&flags)?, 2, "every node has the label");
    assert_says(&install(&format!("{flags} --ignore-exclude-label"))?.ok()?, "with no pool yet");

    let objects = "
        {apiVersion: v1, kind: Secret, metadata: {name: bgp}, type: kubernetes.io/basic-auth, stringData: {password: correct-horse}}
        {apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: main}, spec: {addresses: [198.51.100.1/32]}}
        {apiVersion: metallb.io/v1beta1, kind: BGPAdvertisement, metadata: {name: all}}
        {apiVersion: metallb.io/v1beta2, kind: BGPPeer, metadata: {name: top}, spec: {myASN: 64500, peerASN: 64501, \
            peerAddress: 10.203.0.8, passwordSecret: {name: bgp}, enableGracefulRestart: true}}";
    let objects =
        String::from_iter(objects.lines().skip(1).map(|line| format!("---\n{}\n", line.trim())));
    kube_env.kubectl("apply -n network -f -").run_with(&objects)?.ok()?;
    kube_env.kubectl("apply -f -").run_with(PrivateCluster::deployment())?.ok()?;
    kube_env
        .kubectl("expose deployment web --type LoadBalancer --port 80 --target-port 8080")
        .ok()?;
    assert_says(&eventually("a pod answers", || fetch(&gateway, "http://198.51.100.1"))?, "web-");
    eventually("the status shows the route", || {
        ensure!(operator.towline("balancer status").ok()?.contains("default/web   -         node"));
        Ok(())
    })?;
    assert_fails(
        install("--pool 192.0.2.1 --unset metallb-namespace")?,
        2,
        "default/web would lose 198.51.100.1",
    );

    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| install("--image towline:next")?.ok());
        while !upgrade.is_finished() {
            ensure!(
                router.next_hops("198.51.100.1")?.len() == 1,
                "the route went:\n{}",
                router.log()
            );
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        upgrade.join().unwrap()
    })?;
    eventually("the new pod has its session", || operator.towline("balancer status").ok())?;
    let log = kube_env.kubectl("logs -n towline-balancer daemonset/towline-balancer").ok()?;
    assert!(!log.contains("WARN"), "{log}");

    operator.towline("uninstall balancer").ok()?;
    let left = kube_env.kubectl("get -n network roles,ipaddresspools -o name").ok()?;
    assert_eq!(left.trim(), "ipaddresspool.metallb.io/main");
    Ok(())
}

fn the_balancer_serves(operator: &Operator<'_>, client: &Netns) -> Result<()> {
    let install = |flags: &str| operator.towline(&format!("install balancer {flags}")).run();
    assert_fails(install("--pool 10.200.0.0/24")?, 2, "10.200.0.1, which is the node node's own");
    let output = install(&format!("{IMAGE} --pool {POOL}"))?.ok()?;
    assert_says(
        &output,
        &format!("ready in towline-balancer, on 1 node, with the pools default={POOL}."),
    );
    assert_says(&eventually("a pod answers", || fetch(client, "http://10.203.0.100"))?, "web-");
    assert_says(&fetch(client, "http://10.203.0.1:9472/metrics")?, "towline_balancer_leader 1");
    assert_says(&operator.home.kubectl("describe service web").ok()?, "AddressAssigned");
    assert_fails(install("--pool lab=10.203.0.200")?, 2, "default/web would lose 10.203.0.100");
    assert_eq!(install("")?.ok()?.lines().count(), 1, "a rerun changes nothing");
    let log = operator.home.kubectl("logs -n towline-balancer daemonset/towline-balancer").ok()?;
    assert!(!log.contains("WARN"), "{log}");
    Ok(())
}

fn the_edge_serves(operator: &Operator<'_>, client: &Netns) -> Result<()> {
    let kube_env = &operator.home;
    let flags = format!("{IMAGE} --default-class --access-log --rules {DEBIAN_CRS}");
    let output = operator.towline(&format!("install edge {flags}")).ok()?;
    assert_says(&output, "Point your hosts' DNS at 10.203.0.101.");
    assert_eq!(operator.pods("edge")?.len(), 2);
    kube_env.kubectl("create ingress web --rule /*=web:80").ok()?;
    eventually("the site answers", || {
        ensure!(fetch(client, "http://10.203.0.101/")?.starts_with("web-"));
        Ok(())
    })?;
    kube_env.kubectl("wait ingress/web --timeout 100s --for jsonpath={.status.loadBalancer.ingress[0].ip}=10.203.0.101").ok()?;
    eventually("the edge logs the caller's own address", || {
        let log = operator.kubectl("logs --tail -1 -l app.kubernetes.io/name=towline-edge").ok()?;
        assert!(!log.contains("forbidden"), "{log}");
        ensure!(log.contains("10.203.0.9"), "{log}");
        Ok(())
    })?;

    // A later install keeps the rules until they are unset.
    for (flags, answer) in [("", "403 Forbidden: the firewall"), (" --unset rules", "web-")] {
        operator.towline(&format!("install edge{flags}")).ok()?;
        eventually(&format!("an attack gets {answer}"), || {
            ensure!(fetch(client, "http://10.203.0.101/?q=%3Cscript%3E")?.starts_with(answer));
            Ok(())
        })?;
    }
    assert!(!operator.kubectl("get configmaps").ok()?.contains("towline-edge-rules"));

    // The edge's service account may create and write its own Secret, as it does for an ACME account.
    let own = "--as system:serviceaccount:towline:towline-edge apply --server-side -f -";
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "towline-edge-towline"}});
    operator.kubectl(own).run_with(&secret.to_string())?.ok()?;

    let status = json_of(&mut operator.towline("status -o json"))?;
    let edge = &status["parts"][0];
    let balancer = &status["parts"][1];
    assert_eq!([&edge["class"], &edge["addresses"]["outside"][0]], ["towline", "10.203.0.101"]);
    assert_eq!(balancer["pools"], json!([format!("default={POOL}")]));
    let misplaced =
        operator.towline(&format!("install balancer -n towline --pool {POOL}")).run()?;
    assert_fails(misplaced, 2, "has the Pod Security level restricted");
    Ok(())
}

fn a_dry_run_is_accepted_by_a_cluster_and_bad_options_are_not(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let nowhere = KubeEnv::new("")?;
    let space = Space::new(&cluster.direct)?;
    let install = |kube_env: &KubeEnv, flags: &str| {
        kube_env
            .command(binary())
            .arg("install")
            .args(flags.split_whitespace())
            .args(["-n", &space.name])
            .run()
    };
    let dry_run = |flags: &str| -> Result<Vec<Value>> {
        let text = install(&nowhere, &format!("{flags} --dry-run"))?.ok()?;
        let objects = manifest::values("objects", &text)?;
        let level = objects[0]["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
            .as_str()
            .unwrap();
        space
            .kubectl(&format!(
                "label --overwrite namespace {} pod-security.kubernetes.io/warn={level}",
                space.name
            ))
            .ok()?;
        let rest = json!({"apiVersion": "v1", "kind": "List", "items": objects[1..]}).to_string();
        space.kubectl("apply --dry-run=server --warnings-as-errors -f -").run_with(&rest)?.ok()?;
        Ok(objects)
    };
    let container = |objects: &[Value]| {
        objects
            .iter()
            .find_map(|one| one.pointer("/spec/template/spec/containers/0"))
            .unwrap()
            .clone()
    };
    // The server itself must accept every variable, and then fail only for want of a cluster.
    let starts = |container: &Value| -> Result<()> {
        let mut server = nowhere.command(binary());
        for variable in container["env"].as_array().unwrap() {
            server.env(
                variable["name"].as_str().unwrap(),
                variable["value"].as_str().unwrap_or_default(),
            );
        }
        let part = container["args"][0].as_str().unwrap();
        let help = nowhere.command(binary()).args([part, "--help"]).ok()?;
        for variable in container["env"].as_array().unwrap() {
            assert_says(&help, variable["name"].as_str().unwrap());
        }
        assert_fails(server.args([part, "--kubeconfig", "missing.yaml"]).run()?, 2, "missing.yaml");
        Ok(())
    };
    let balancer = container(&dry_run(
        "balancer --pool 192.0.2.0/28 --pool six=2001:db8::/64 --class a.example/lb --default-class --interface eth0,eth1 --health-port 9000",
    )?);
    assert_eq!(
        balancer["securityContext"]["capabilities"],
        json!({"add": ["NET_RAW"], "drop": ["ALL"]})
    );
    starts(&balancer)?;
    dry_run(
        "edge --load-balancer-class a.example/lb --service-annotation towline.dev/address-pool=six",
    )?;
    let edge = container(&dry_run(
        "edge --class public --default-class --settings-namespace ops --default-certificate ops/any --acme-email a@example.com
        --acme-directory https://acme.test/directory --trusted-proxies 10.0.0.0/8,192.0.2.1 --proxy-protocol --access-log
        --redis-secret limits --node-ports 30080,30443 --publish-address 192.0.2.1,edge.test --replicas 3",
    )?);
    assert_says(&edge["env"].to_string(), r#"{"secretKeyRef":{"key":"url","name":"limits""#);
    starts(&edge)?;

    for (flags, cause) in [
        ("balancer", "there is no pool"),
        ("balancer --pool 192.0.2.0/28 --pool b=192.0.2.1", "overlaps"),
        ("balancer --pool 192.0.2.1 --env TOWLINE_POOL=192.0.2.2", "sets that itself"),
        (
            "balancer --pool 192.0.2.1 --asn 1 --peer 10.0.0.1,asn=2,password-env=A",
            "needs --env-secret",
        ),
        ("balancer --pool 192.0.2.1 --peer 10.0.0.1,asn=2", "needs --asn"),
        ("balancer --pool 192.0.2.1 --replicas 2", "unexpected argument"),
        ("edge --node-ports 30080,30443", "needs --publish-address"),
        ("edge --proxy-protocol", "needs --trusted-proxies"),
        ("edge --trusted-proxies 10.0.0.0/8,lb", "--trusted-proxies: \"lb\" is neither"),
        ("edge --default-certificate any", "--default-certificate: write it as"),
        ("edge --env TOWLINE_REDIS=redis://cache", "put it in a Secret"),
        ("edge --env TOWLINE_DRAIN_DELY=1s", "did you mean TOWLINE_DRAIN_DELAY?"),
    ] {
        assert_fails(install(&nowhere, &format!("{flags} --dry-run"))?, 2, cause);
    }
    assert_fails(
        install(&cluster.direct, "edge --redis-secret limits")?,
        2,
        "there is no Secret limits",
    );
    let nobody = cluster.plane.account(&CertificateSubject {
        name: "no-installer",
        user: "nobody",
        ..CertificateSubject::default()
    })?;
    let nobody = KubeEnv::new(&std::fs::read_to_string(nobody.kubeconfig)?)?;
    assert_fails(install(&nobody, "balancer --pool 192.0.2.1")?, 4, "you also need to");
    Ok(())
}
