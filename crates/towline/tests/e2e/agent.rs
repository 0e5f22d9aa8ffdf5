//! Tests of how an agent connects to its hub and its cluster, and stays connected.

use std::fs;

use anyhow::{Result, ensure};
use towline_testkit::{
    Cluster, Hub, KubeEnv, Process, Run, Signal, command, eventually, free_port, listening, signal,
};

use crate::{World, assert_says, binary, namespace};

suite! {
    Unprivileged: [
        an_agent_waits_for_its_hub_and_returns_after_a_crash,
        the_hubs_url_changes_without_enrolling_again,
        with_no_agent_the_hub_says_since_when_even_after_a_restart,
        rotated_credentials_are_read_again,
        two_clusters_with_different_kinds_share_one_kubeconfig,
    ],
    Root: [https_proxy_and_no_proxy_are_honoured],
}

fn an_agent_waits_for_its_hub_and_returns_after_a_crash(world: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    let token = hub.add("one")?;
    hub.process.kill();
    let agent = hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", token.as_ref())], &[])?;
    agent.logs("cannot reach the hub", 1)?;
    for links in 1..=2 {
        hub.restart(&[])?;
        agent.logs("linked to", links)?;
        hub.wait("one")?;
    }
    Ok(())
}

fn the_hubs_url_changes_without_enrolling_again(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&[], &[])?;
    let new_port = free_port()?;
    let announced = format!("https://localhost:{new_port}");
    hub.restart(&["--url", &announced])?;
    eventually("the agent has noted the new URL", || {
        ensure!(fs::read_to_string(agent.identity_file())?.contains(&announced));
        Ok(())
    })?;
    hub.port = new_port;
    hub.restart(&["--url", &announced])?;
    hub.wait("one")?;
    assert_says(&hub.kube_env("one")?.kubectl("cluster-info").ok()?, &announced);

    // The hub moves again, and this time the agent is not told the new URL.
    hub.port = free_port()?;
    hub.restart(&[])?;
    agent.command.env("TOWLINE_HUB", format!("https://127.0.0.1:{}", hub.port));
    agent.restart()?;
    hub.wait("one")
}

fn with_no_agent_the_hub_says_since_when_even_after_a_restart(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&["--request-wait", "0"], &[])?;
    let env = hub.kube_env("one")?;
    agent.terminate()?;
    assert_eq!(agent.exit_code()?, Some(0));
    let since = format!("since {}Z", &hub.cluster("one")?["since"].as_str().unwrap()[..19]);
    let (code, message) = hub.admin_http()?.get("/clusters/one/api")?.refusal()?;
    assert_eq!(code, 503);
    assert_says(&message, &format!("{since}; last error: the agent was stopped"));

    signal(hub.process.id(), Signal::TERM)?;
    assert_eq!(hub.exit_code()?, Some(0));
    hub.restart(&["--request-wait", "0"])?;
    assert_says(&env.kubectl("get pods").run()?.stderr, &since);
    Ok(())
}

fn rotated_credentials_are_read_again(world: &World) -> Result<()> {
    let direct = &world.cluster()?.direct;
    let space = namespace(direct)?;
    let server = direct.kubectl("config view --raw -o jsonpath={.clusters[0].cluster}").ok()?;
    let own = KubeEnv::new(&format!(
        "{{current-context: a, contexts: [{{name: a, context: {{cluster: a, user: a}}}}],
          clusters: [{{name: a, cluster: {server}}}], users: [{{name: a, user: {{tokenFile: token}}}}]}}"
    ))?;
    let account = |name: &str| {
        direct.kubectl(&format!("create serviceaccount {name} -n {space}")).ok()?;
        direct.kubectl(&format!("create clusterrolebinding {space}-{name} --clusterrole cluster-admin --serviceaccount {space}:{name}")).ok()?;
        eventually("it has its rights", || {
            direct
                .kubectl(&format!(
                    "auth can-i impersonate users --as system:serviceaccount:{space}:{name}"
                ))
                .ok()
        })?;
        anyhow::Ok(fs::write(
            own.home().join("token"),
            direct.kubectl(&format!("create token {name} -n {space}")).ok()?.trim(),
        )?)
    };
    account("first")?;
    let hub = Hub::start(binary(), &[])?;
    let _agent = hub.connect("one", &own.kubeconfig(), &[])?;

    direct.kubectl(&format!("delete serviceaccount first -n {space}")).ok()?;
    let http = hub.admin_http()?;
    let (code, message) =
        eventually("the old token stops working", || http.get("/clusters/one/version")?.refusal())?;
    assert_eq!(code, 502, "a 401 would blame the caller");
    assert_says(&message, "the API server does not accept the credentials from the kubeconfig");
    account("second")?;
    hub.wait("one")
}

fn two_clusters_with_different_kinds_share_one_kubeconfig(world: &World) -> Result<()> {
    let (hub, _first) = world.linked(&[], &[])?;
    let second = Cluster::start()?;
    let unbound = hub.connect("two", second.plane.admin_kubeconfig(), &["--no-admin-binding"])?;
    let env = hub.kube_env("")?;
    assert_says(&env.kubectl("--context two get namespaces").run()?.stderr, "Forbidden");
    drop(unbound);
    let token = hub.cli("cluster token two").ok()?;
    let bound =
        hub.agent(second.plane.admin_kubeconfig(), &[("TOWLINE_JOIN", token.as_ref())], &[])?;
    bound.logs("bound the group towline:admins to cluster-admin", 1)?;
    eventually("the binding holds", || env.kubectl("--context two get namespaces").ok())?;

    // Both kinds have the same short name, so a shared discovery cache would mix them up.
    for (context, kind) in [("one", "Apple"), ("two", "Pear")] {
        let plural = format!("{}s", kind.to_lowercase());
        let definition = format!(
            "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.fruit.test}},
              spec: {{group: fruit.test, scope: Cluster, names: {{kind: {kind}, plural: {plural}, shortNames: [fruit]}},
              versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object}}}}}}]}}}}"
        );
        env.kubectl(&format!("--context {context} apply -f -"))
            .run_with(&format!("---\n{definition}"))?
            .ok()?;
        let object = format!("apiVersion: fruit.test/v1\nkind: {kind}\nmetadata: {{name: ripe}}");
        eventually("the kind is served", || {
            env.kubectl(&format!("--context {context} apply -f -")).run_with(&object)?.ok()
        })?;
    }
    assert_eq!(env.kubectl("--context one get fruit -o name").ok()?, "apple.fruit.test/ripe\n");
    assert_eq!(env.kubectl("--context two get fruit -o name").ok()?, "pear.fruit.test/ripe\n");
    assert_says(
        &env.kubectl("--context one get pears").run()?.stderr,
        "doesn't have a resource type",
    );
    Ok(())
}

fn https_proxy_and_no_proxy_are_honoured(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let dir = tempfile::tempdir()?;
    let port = free_port()?;
    let settings = format!(
        "Listen 127.0.0.1\nPort {port}\nBasicAuth agent hunter2\nConnectPort {}\n",
        hub.port
    );
    fs::write(dir.path().join("conf"), settings)?;
    let mut proxy = Process::start(
        command("tinyproxy").args(["-d", "-c", "conf"]).current_dir(&dir),
        &dir.path().join("log"),
    )?;
    listening(&mut proxy, "127.0.0.1", port)?;

    let token = hub.add("one")?;
    let wrong = format!("http://agent:hunter3@127.0.0.1:{port}");
    let variables = [("TOWLINE_JOIN", token.as_ref()), ("HTTPS_PROXY", wrong.as_ref())];
    let mut agent = hub.agent(world.kubeconfig()?, &variables, &["--log-level", "debug"])?;
    agent.logs("gave no tunnel: it wants a valid user name and password", 1)?;
    assert!(!agent.process.log().contains("hunter"));

    agent.command.env("HTTPS_PROXY", wrong.replace("hunter3", "hunter2"));
    agent.restart()?;
    hub.wait("one")?;
    proxy.kill();
    agent.logs("gave no tunnel: Connection refused", 1)?;

    agent.command.env("no_proxy", "example.test, 127.0.0.0/8");
    agent.restart()?;
    hub.wait("one")
}
