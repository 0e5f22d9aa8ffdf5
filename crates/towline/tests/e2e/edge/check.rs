//! `towline edge check`, and what the edge refuses to start with.

use anyhow::Result;
use serde_json::Value;
use towline_testkit::{KubeEnv, Run, command};

use crate::access::assert_fails;
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_file_and_a_cluster_get_the_same_report, bad_input_names_its_place, an_edge_that_may_not_read_the_cluster_says_so],
}

const SITE: &str = include_str!("../cases/site.yaml");

fn a_file_and_a_cluster_get_the_same_report(world: &World) -> Result<()> {
    let space = Space::new(&world.cluster()?.direct)?;
    let check = |more: &str| {
        let mut check = space.via.command(binary());
        check.args(["edge", "check", "-n", &space.name]).args(more.split_whitespace());
        check
    };
    space.apply(SITE)?;
    let offline = check("-o json -f -").run_with(SITE)?;
    let live = check("-o json").run()?;
    assert_eq!((offline.code, &offline.stdout), (live.code, &live.stdout));
    assert_eq!(
        serde_json::from_str::<Value>(&live.stdout)?[0]["findings"].as_array().map(Vec::len),
        Some(3)
    );
    assert_says(&live.stderr, "Ingresses: 1, with warnings: 1, with closed routes: 0");
    assert_says(
        &check("").run()?.stdout,
        "/shop: UnknownSetting: bunkerweb.io/EMAIL_LETS_ENCRYT is not a setting (did you mean bunkerweb.io/EMAIL_LETS_ENCRYPT?)\n",
    );
    assert_fails(check("--class nginx").run()?, 1, "no such Ingress");
    let theirs = "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: nginx}, spec: {controller: k8s.io/ingress-nginx}}";
    let classed = format!(
        "{}\n---\n{theirs}",
        SITE.replace("  rules:", "  ingressClassName: nginx\n  rules:")
    );
    assert_fails(check("--class nginx -f -").run_with(&classed)?, 1, "with warnings: 1");
    let corrected = SITE
        .replace("BEHAVIOUR", "BEHAVIOR")
        .replace("REPORTS", "REPORT")
        .replace("ENCRYT", "ENCRYPT");
    assert_eq!(check("-f -").run_with(&corrected)?.ok()?, "");
    space.kubectl("delete service shop").ok()?;
    assert_says(&check("").run()?.stdout, "MissingBackend: the Service shop does not exist");
    Ok(())
}

fn bad_input_names_its_place(world: &World) -> Result<()> {
    let edge = |arguments: &str| {
        let mut edge = command(binary());
        edge.arg("edge").args(arguments.split(' ')).env("KUBECONFIG", world.kubeconfig().unwrap());
        edge
    };
    for (from, to, says) in [
        ("LISTEN_HTTP: \"yes\"", "LISTEN_HTTP: yes", "put it in quotes"),
        ("{number: 80}", "{number: http}", "backend.service.port.number"),
        ("networking.k8s.io/v1", "extensions/v1beta1", "an Ingress is networking.k8s.io/v1"),
    ] {
        assert_fails(edge("check -f -").run_with(&SITE.replace(from, to))?, 2, says);
    }
    for (flags, says) in [
        ("--proxy-protocol", "needs --trusted-proxies"),
        ("--trusted-proxies 10.0.0.0/40", "neither an address nor a CIDR"),
        ("--publish-service edge", "NAMESPACE/NAME"),
        ("--redis http://:hunter2@127.0.0.1", "write it as redis://"),
    ] {
        let output = edge(flags).run()?;
        assert!(!output.stderr.contains("hunter2"));
        assert_fails(output, 2, says);
    }
    Ok(())
}

fn an_edge_that_may_not_read_the_cluster_says_so(world: &World) -> Result<()> {
    let own = std::fs::read_to_string(world.kubeconfig()?)?;
    let mut kubeconfig: Value =
        serde_json::from_str(&KubeEnv::new(&own)?.kubectl("config view --raw -o json").ok()?)?;
    kubeconfig["users"][0]["user"]["as"] = "nobody".into();
    let kube_env = KubeEnv::new(&kubeconfig.to_string())?;
    let output = kube_env
        .command(binary())
        .args(["edge", "--http", "127.0.0.1:0", "--https", "127.0.0.1:0"])
        .run()?;
    assert_fails(output, 4, "User \"nobody\" cannot list");
    Ok(())
}
