//! Tests of what a plane's administrators can reach on the hub's machine, what they get from the fleet, and
//! what they would lose in a hibernation.

use std::net::TcpListener;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_pki::Authority;
use towline_testkit::{Hub, Issuer, KubeEnv, Netns, Run, eventually};

use super::{create, object, plane, reaches};
use crate::access::{apply, assert_fails, grant, holding, json_of};
use crate::{World, assert_says, binary};

suite! {
    Root: [a_webhook_cannot_be_on_the_loopback_of_the_hubs_machine],
    Conformance: [
        a_pod_that_would_be_lost_keeps_the_plane_awake_and_problems_are_shown,
        an_addon_reaches_a_jobs_plane_only_if_it_asks_for_it,
    ],
}

fn an_addon_reaches_a_jobs_plane_only_if_it_asks_for_it(_: &World) -> Result<()> {
    let issuer = Issuer::start()?;
    let hub = Hub::start(binary(), &[])?;
    let planes = json!({"prefix": "pr-", "quota": 1, "labels": {"env": "preview"}});
    let grant = grant("shop", json!({"groups": ["shop"], "planes": planes}));
    apply(&hub, &[issuer.object("gitlab", "gitlab")?, grant])?.ok()?;
    holding(&hub, &issuer.gitlab_token(&json!({}))?, "plane create pr-1").ok()?;
    let addon = |name: &str, clusters: Value| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        object(
            "Addon",
            name,
            json!({"clusters": clusters, "source": {"files": {"a.json": secret.to_string()}}}),
        )
    };
    let not_prod = json!({"key": "env", "operator": "NotIn", "values": ["prod"]});
    let unasked =
        [addon("all", json!({})), addon("not-prod", json!({"matchExpressions": [not_prod]}))];
    apply(&hub, &unasked)?.ok()?;
    let asked = addon("previews", json!({"matchLabels": {"env": "preview"}}));
    hub.cli("apply --wait -f -").run_with(&asked.to_string())?.ok()?;

    for name in ["all", "not-prod"] {
        let addon = json_of(&mut hub.cli(&format!("get addon {name} -o json")))?;
        assert_eq!(addon["status"]["clusters"], json!([]));
    }
    assert_eq!(hub.kube_env("pr-1")?.kubectl("get secrets -o name").ok()?, "secret/previews\n");
    Ok(())
}

/// Makes the API server call a webhook on `host`, and returns the error if the call fails.
fn call_webhook(env: &KubeEnv, host: &str) -> Result<Option<String>> {
    let ca = Authority::generate("webhooks")?;
    let listener = TcpListener::bind((host, 0))?;
    let client = json!({"url": format!("https://{}/", listener.local_addr()?), "caBundle": BASE64.encode(ca.certificate().to_pem())});
    let _webhook = crate::addon::webhooks::serve(&ca, host, listener)?;
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "resources": ["services"], "operations": ["CREATE"]});
    let webhook = json!({"name": "size.shop.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client, "rules": [rule]});
    let configuration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "hook"}, "webhooks": [webhook]});
    env.kubectl("apply -f -").run_with(&configuration.to_string())?.ok()?;
    let counter = "apiserver_admission_webhook_request_total";
    eventually("the webhook is called", || {
        let said = env.kubectl("create service clusterip a --tcp=80 --dry-run=server").run()?;
        let is_called = env.kubectl("get --raw /metrics").ok()?.contains(counter);
        ensure!(said.code == Some(0) && is_called || said.stderr.contains(host), "{said:?}");
        Ok((said.code != Some(0)).then_some(said.stderr))
    })
}

/// The ordinary and the link-local address are both on the only interface of a new network namespace.
fn a_webhook_cannot_be_on_the_loopback_of_the_hubs_machine(_: &World) -> Result<()> {
    let machine = Netns::new()?;
    let ordinary = "10.200.0.1";
    let link_local = "169.254.7.7";
    machine.shell(&format!(
        "ip address add {ordinary}/32 dev lo; ip address add {link_local}/32 dev lo"
    ))?;
    machine.enter(|| {
        let hub = Hub::start(binary(), &[])?;
        hub.cli("plane create dev").ok()?;
        let env = hub.kube_env("dev")?;
        for host in ["127.0.0.1", link_local] {
            assert_says(
                &call_webhook(&env, host)?.unwrap_or_default(),
                "a loopback or link-local address",
            );
        }
        assert_eq!(call_webhook(&env, ordinary)?, None);
        Ok(())
    })
}

/// No kubelet runs, so the test itself reports the status of the node's pods.
fn a_pod_that_would_be_lost_keeps_the_plane_awake_and_problems_are_shown(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.cli("plane create dev").ok()?;
    let env = hub.kube_env("dev")?;
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook"}, "spec": {"nodeName": "a", "containers": [{"name": "a", "image": "a"}]}});
    create(&env, &[node])?;
    eventually("there is an account for the pod", || create(&env, std::slice::from_ref(&pod)))?;
    let problem = |expected: &str| {
        eventually("the problem is shown", || {
            let plane = plane(&hub, "dev")?;
            ensure!(
                plane["state"] == "degraded" && plane["problem"].to_string().contains(expected),
                "{plane:#}"
            );
            Ok(())
        })
    };

    let dns = "get pods -n kube-system -l k8s-app=kube-dns -o jsonpath={.items[0].metadata.name}";
    let dns = eventually("there is a pod for DNS", || env.kubectl(dns).ok())?;
    let waiting = json!({"name": "coredns", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    env.kubectl(&format!("patch pod {dns} -n kube-system --subresource status --type merge -p"))
        .arg(json!({"status": {"containerStatuses": [waiting]}}).to_string())
        .ok()?;
    problem(&format!("kube-system/{dns} cannot start: ImagePullBackOff"))?;

    apply(&hub, &[object("Plane", "dev", json!({"hibernation": {"idle": "5s"}}))])?.ok()?;
    problem("no controller owns the pod default/notebook")?;
    apply(&hub, &[object("Plane", "dev", json!({}))])?.ok()?;
    reaches(&hub, "dev", "degraded")?;
    assert_fails(hub.cli("plane hibernate dev").run()?, 1, "--force");
    env.kubectl("get pod notebook").ok()?;
    env.kubectl("delete pod notebook --force").ok()?;
    let template = json!({"spec": {"nodeName": "a", "restartPolicy": "Never", "containers": pod["spec"]["containers"]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"backoffLimit": 0, "template": template}});
    create(&env, &[job])?;
    env.kubectl("wait job/migrate --timeout 100s --for jsonpath={.status.active}=1").ok()?;
    assert_fails(hub.cli("plane hibernate dev").run()?, 1, "runs a Job");
    hub.cli("plane hibernate dev --force").ok().map(drop)
}
