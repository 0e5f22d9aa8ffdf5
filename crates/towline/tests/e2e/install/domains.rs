//! From a kubeconfig to a working installation, on two cluster domains.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, SingleNodeCluster};

use super::{IMAGE, Operator};
use crate::access::{assert_fails, json_of};
use crate::doctor::verdict;
use crate::identity::whoami;
use crate::{World, assert_says, binary};

suite! {
    Root: [on_cluster_local_all_comes_up_with_no_domain_flag],
    Conformance: [on_corp_example_all_comes_up_with_no_domain_flag_and_an_agent_can_be_limited],
}

fn comes_up(operator: &Operator<'_>, domain: &str) -> Result<()> {
    let namespace = operator.namespace();
    let address = format!("{}.1", SingleNodeCluster::BALANCERS);
    operator.single_node.add_volume(namespace)?;
    let mut install = operator.towline(&format!("install hub {IMAGE} --storage-class {namespace}"));
    let output = operator.install_hub_at(&address, &mut install)?;
    assert_says(&output, &format!("The hub is ready in {namespace}, at https://{address}."));
    assert_says(&output, &format!("domain is {domain}, from the API server's certificate"));

    // The agent dials the hub by its full name, which both DNS and the hub's certificate must have.
    let inside = format!("https://towline-hub.{namespace}.svc.{domain}");
    let install = format!("install agent {IMAGE} --name home --label env=test --hub {inside}");
    assert_says(&operator.towline(&install).ok()?, "A request has passed through its tunnel");
    let kube_env = operator.kube_env("home")?;
    assert_says(
        &kube_env.kubectl(&format!("logs -n {namespace} deployment/towline-agent")).ok()?,
        "linked to",
    );
    let exec = format!("exec -n {namespace} deployment/towline-hub -- towline --version");
    assert_says(&kube_env.kubectl(&exec).ok()?, env!("CARGO_PKG_VERSION"));
    let user = whoami(&kube_env, "--as ann --as-uid 7 --as-group dev")?;
    assert!(user["extra"]["towline.dev/caller"].is_array(), "{user}");
    let labels = json_of(&mut operator.kubectl(&format!("get namespace {namespace} -o json")))?;
    assert_eq!(labels["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");

    let doctor = "doctor --idle-time 1s -o json";
    for (mut command, source) in [
        (operator.towline(doctor), "certificate"),
        (operator.in_pod("agent", doctor), "resolvConf"),
        (operator.in_pod("hub", doctor), "resolvConf"),
    ] {
        let report = json_of(&mut command)?;
        assert_eq!(report["clusterDomain"], json!({"value": domain, "source": source}));
        for step in ["kubeconfig", "dns", "tls", "websocket", "buffering"] {
            assert_eq!(verdict(&report, step)["status"], "ok", "{report:#}");
        }
    }

    let status = json_of(&mut operator.towline("status -o json"))?;
    let [hub, agent] = &status["parts"].as_array().unwrap()[..] else { panic!("{status:#}") };
    for part in [hub, agent] {
        let wanted = [json!("ready"), json!(env!("CARGO_PKG_VERSION")), json!("towline:local")];
        assert_eq!(["state", "version", "image"].map(|field| part[field].clone()), wanted);
    }
    assert_eq!(hub["addresses"]["inside"][0], inside);
    assert_eq!(hub["addresses"]["outside"][0], format!("https://{address}"));
    assert_eq!(
        (&hub["clusters"], &agent["cluster"]),
        (&json!({"all": 1, "connected": 1, "hibernated": 0}), &json!("home"))
    );
    Ok(())
}

fn on_cluster_local_all_comes_up_with_no_domain_flag(world: &World) -> Result<()> {
    comes_up(&Operator::new(&world.site()?.single_node, Some("usual"))?, "cluster.local")
}

/// This test has its own cluster, so no other agent's binding exists there.
fn on_corp_example_all_comes_up_with_no_domain_flag_and_an_agent_can_be_limited(
    _: &World,
) -> Result<()> {
    let single_node = SingleNodeCluster::start(binary(), "corp.example")?;
    let operator = Operator::new(&single_node, None)?;
    comes_up(&operator, "corp.example")?;
    a_name_in_another_domain_is_refused_with_its_fix(&operator)?;
    a_rerun_changes_nothing(&operator)?;
    an_agent_that_has_lost_its_rights_is_mended(&operator)?;
    a_limited_agent_refuses_the_hubs_administrator(&operator)?;
    data_outlasts_an_uninstall(&operator)
}

fn a_name_in_another_domain_is_refused_with_its_fix(operator: &Operator<'_>) -> Result<()> {
    let wrong = "https://towline-hub.towline.svc.cluster.local";
    for (arguments, code) in
        [("install agent --hub", 2), ("install hub --url", 2), ("doctor --hub", 1)]
    {
        let output = operator.towline(&format!("{arguments} {wrong}")).run()?;
        assert_says(&output.stderr, "towline-hub.towline.svc");
        assert_fails(
            output,
            code,
            "in the domain cluster.local, but this cluster's is corp.example",
        );
    }
    Ok(())
}

fn a_rerun_changes_nothing(operator: &Operator<'_>) -> Result<()> {
    for part in ["hub", "agent"] {
        let names = || {
            Ok::<_, anyhow::Error>(Vec::from_iter(
                operator.pods(part)?.iter().map(|pod| pod["metadata"]["name"].clone()),
            ))
        };
        let before: Vec<Value> = names()?;
        let output = operator.towline(&format!("install {part}")).ok()?;
        assert!(output.starts_with("The cluster's domain"), "{output}");
        assert_eq!(names()?, before);
    }
    Ok(())
}

fn an_agent_that_has_lost_its_rights_is_mended(operator: &Operator<'_>) -> Result<()> {
    operator.kubectl("delete clusterrolebinding towline-agent").ok()?;
    let output = operator.towline("doctor --idle-time 0").run()?;
    assert_says(&output.stderr, "Fix: run towline install agent again");
    assert_fails(output, 1, "rights: the agent's account in towline may not impersonate");
    operator.towline("install agent").ok()?;
    operator.towline("doctor --idle-time 0").ok().map(drop)
}

fn a_limited_agent_refuses_the_hubs_administrator(operator: &Operator<'_>) -> Result<()> {
    let admin = operator.kube_env("home")?;
    let deployer = operator.kube_env("home --group deployers")?;
    admin.kubectl("get secrets -A").ok()?;
    let through_itself = operator
        .towline("install agent --no-admin-binding")
        .env("KUBECONFIG", admin.kubeconfig())
        .run()?;
    assert_fails(through_itself, 2, "leads through a hub");
    let output = operator.towline("install agent --no-admin-binding").ok()?;
    assert_says(&output, "clusterrolebinding/towline-agent:admins deleted");
    assert_fails(admin.kubectl("get secrets -A").run()?, 1, "Forbidden");
    assert_fails(
        admin.kubectl("get secrets -A --as ann --as-group system:masters").run()?,
        1,
        "Forbidden",
    );

    operator.kubectl("create namespace shop").ok()?;
    let bind = "create rolebinding -n shop deploy --clusterrole admin --group towline:deployers";
    operator.home.kubectl(bind).ok()?;
    operator
        .kubectl(
            "create clusterrolebinding others --clusterrole cluster-admin --group towline:others",
        )
        .ok()?;
    operator.kube_env("home --group others")?.kubectl("get secrets -A").ok()?;
    operator.towline("install agent --allow-groups deployers").ok()?;
    deployer.kubectl("create configmap -n shop release").ok()?;
    assert_fails(deployer.kubectl("get secrets -n towline").run()?, 1, "Forbidden");
    for kube_env in [&admin, &operator.kube_env("home --group others")?] {
        assert_fails(
            kube_env.kubectl("get --raw /api/v1/namespaces/shop/configmaps").run()?,
            1,
            "Forbidden",
        );
    }
    assert_fails(operator.cli("upgrade --tag next").run()?, 1, "its agent is limited");

    // The agent's own account cannot escalate its rights either.
    let may = |right: &str| {
        operator
            .kubectl(&format!(
                "auth can-i {right} --as system:serviceaccount:towline:towline-agent"
            ))
            .run()
    };
    for (right, expected) in [
        ("impersonate groups/towline:deployers", "yes"),
        ("impersonate groups/system:masters", "no"),
        ("impersonate serviceaccounts", "no"),
        ("get secrets/towline-hub-admin", "no"),
    ] {
        assert_eq!(may(right)?.stdout.trim(), expected, "{right}");
    }
    Ok(())
}

fn data_outlasts_an_uninstall(operator: &Operator<'_>) -> Result<()> {
    let left = || {
        let kinds = "deployments,pods,services,secrets,pvc,roles,clusterroles,clusterrolebindings";
        operator.kubectl(&format!("get {kinds} -l app.kubernetes.io/part-of=towline -o name")).ok()
    };
    operator.kubectl("create secret generic mine").ok()?;
    assert_says(&operator.towline("uninstall").ok()?, "kept: it is data");
    assert_eq!(left()?, "persistentvolumeclaim/towline-hub\n");

    // No flag is needed, because the stored options count as data and were kept.
    operator.install_hub_at(
        &format!("{}.2", SingleNodeCluster::BALANCERS),
        &mut operator.towline("install hub"),
    )?;
    assert_says(&operator.cli("cluster list").ok()?, "env=test");
    operator.towline("uninstall hub --delete-data").ok()?;
    assert_eq!(left()?, "");
    assert_eq!(operator.kubectl("get secrets -o name").ok()?, "secret/mine\n");
    Ok(())
}
