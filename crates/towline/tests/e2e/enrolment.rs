//! Tests of join tokens and agent certificates, including their expiry and revocation.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;
use towline_pki::Certificate;
use towline_testkit::{Agent, CertificateSubject, Hub, Nginx, Run, eventually, free_port};

use crate::{World, assert_says, binary, namespace};

suite! {
    Unprivileged: [
        a_join_token_works_once_and_a_fresh_one_enrols_again,
        an_expired_join_token_is_refused,
        another_hub_at_the_same_address_is_refused,
        an_agent_that_could_not_work_leaves_its_token_unused,
        renewals_change_the_key_under_an_open_watch_and_retire_old_copies,
        an_agent_that_slept_past_its_expiry_comes_back_unless_it_was_removed,
        removing_a_cluster_ends_its_link_and_its_name_gets_a_new_id,
    ],
    Root: [a_trusted_load_balancer_cannot_stand_in_for_the_hub],
}

fn joining(hub: &Hub, world: &World, token: &str, flags: &[&str]) -> Result<Agent> {
    hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", token.as_ref())], flags)
}

/// Asserts that the agent exits with code 4 (not allowed), and that its last log line holds `sentence`.
pub(crate) fn assert_gives_up(agent: &mut Agent, sentence: &str) -> Result<()> {
    assert_eq!(agent.exit_code()?, Some(4), "{}", agent.process.log());
    assert_says(agent.process.log().lines().last().unwrap(), sentence);
    Ok(())
}

fn enrolment(agent: &Agent) -> Result<Value> {
    Ok(serde_json::from_slice::<Value>(&fs::read(agent.identity_file())?)?["enrolment"].take())
}

fn wait_until(time: Timestamp) -> Result<()> {
    eventually("that time has passed", || {
        ensure!(Timestamp::now() > time);
        Ok(())
    })
}

fn a_join_token_works_once_and_a_fresh_one_enrols_again(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let token = hub.add("one")?;
    let mut first = joining(&hub, world, &token, &[])?;
    hub.wait("one")?;
    assert_eq!(first.identity_file().metadata()?.permissions().mode() & 0o777, 0o600);
    let mut second = joining(&hub, world, &token, &[])?;
    assert_gives_up(
        &mut second,
        "the join token was already used; get a new join token with: towline cluster token one",
    )?;

    first.restart()?;
    first.logs("linked to", 1)?;
    first.command.env_remove("TOWLINE_JOIN");
    first.restart()?;
    first.logs("linked to", 1)?;

    second.command.env("TOWLINE_JOIN", hub.cli("cluster token one").ok()?);
    second.restart()?;
    second.logs("linked to", 1)
}

fn an_expired_join_token_is_refused(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let token = hub.cli("cluster add one --ttl 1s").ok()?;
    wait_until(Timestamp::now() + std::time::Duration::from_secs(1))?;
    assert_gives_up(&mut joining(&hub, world, &token, &[])?, "the join token expired at 20")?;
    assert_says(
        &hub.cli("cluster wait one --timeout 0").run()?.stderr,
        "last error: the join token expired",
    );
    Ok(())
}

fn another_hub_at_the_same_address_is_refused(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let other = Hub::start(binary(), &[])?;
    let mut agent = joining(
        &hub,
        world,
        &hub.add("one")?,
        &["--hub", &format!("https://127.0.0.1:{}", other.port)],
    )?;
    assert_gives_up(
        &mut agent,
        "is signed by a CA that is not trusted: either this is not the hub that made the join token",
    )
}

fn a_trusted_load_balancer_cannot_stand_in_for_the_hub(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let other = Hub::start(binary(), &[])?;
    let balancer = Nginx::in_front_of("127.0.0.1", free_port()?, other.port)?;
    let url = format!("https://127.0.0.1:{}", balancer.port);
    let ca = balancer.tls.ca();
    let mut agent = joining(
        &hub,
        world,
        &hub.add("one")?,
        &["--hub", &url, "--outer-ca", ca.to_str().unwrap()],
    )?;
    assert_gives_up(&mut agent, "is not the one that made the join token")?;
    // The other hub never received the agent's hello, so it never saw the token.
    other.logs("handshake from 127.0.0.1")?;
    assert!(!other.process.log().contains("refused an agent"));
    Ok(())
}

fn an_agent_that_could_not_work_leaves_its_token_unused(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let token = hub.add("one")?;
    let powerless = world.cluster()?.plane.account(&CertificateSubject {
        name: "powerless",
        user: "powerless",
        ..CertificateSubject::default()
    })?;
    let mut agent = hub.agent(&powerless.kubeconfig, &[("TOWLINE_JOIN", token.as_ref())], &[])?;
    assert_gives_up(&mut agent, "the agent may not impersonate")?;
    let through_the_hub = hub.kube_env("one")?;
    let mut looped =
        hub.agent(&through_the_hub.kubeconfig(), &[("TOWLINE_JOIN", token.as_ref())], &[])?;
    assert_eq!(looped.exit_code()?, Some(2));
    assert_says(&looped.process.log(), "leads through a towline hub");
    let _agent = joining(&hub, world, &token, &[])?;
    hub.wait("one")
}

fn renewals_change_the_key_under_an_open_watch_and_retire_old_copies(world: &World) -> Result<()> {
    let (hub, mut agent) = world.linked(&["--agent-cert-ttl", "3s"], &[])?;
    let env = hub.kube_env("one")?;
    let space = namespace(&env)?;
    let mut watch = env.kubectl(&format!("get configmaps -n {space} -w -o name")).start()?;
    watch.line()?;
    let old_copy = fs::read(agent.identity_file())?;
    let old = enrolment(&agent)?;
    let renewed = agent.process.log().matches("renewed the certificate").count();
    agent.logs("renewed the certificate", renewed + 3)?;
    assert_ne!(enrolment(&agent)?["key"], old["key"]);
    env.kubectl(&format!("create configmap later -n {space}")).ok()?;
    assert_eq!(watch.line()?, "configmap/later\n");

    agent.process.kill();
    fs::write(agent.identity_file(), old_copy)?;
    agent.restart()?;
    assert_gives_up(&mut agent, "another copy of this agent has since renewed its certificate")
}

fn an_agent_that_slept_past_its_expiry_comes_back_unless_it_was_removed(
    world: &World,
) -> Result<()> {
    let (hub, mut agent) = world.linked(&["--agent-cert-ttl", "3s"], &[])?;
    agent.command.env_remove("TOWLINE_JOIN");
    let sleep_past_expiry = |agent: &mut Agent| {
        agent.process.kill();
        wait_until(
            Certificate::from_pem(enrolment(agent)?["certificate"].as_str().unwrap())?.not_after(),
        )
    };
    sleep_past_expiry(&mut agent)?;
    agent.restart()?;
    agent.logs("certificate had expired, and is now renewed", 1)?;
    hub.wait("one")?;

    sleep_past_expiry(&mut agent)?;
    hub.cli("cluster remove one").ok()?;
    agent.restart()?;
    assert_gives_up(&mut agent, "this agent's cluster was removed")
}

fn removing_a_cluster_ends_its_link_and_its_name_gets_a_new_id(world: &World) -> Result<()> {
    let (hub, mut agent) = world.linked(&[], &[])?;
    let id = hub.cluster("one")?["id"].take();
    let http = hub.admin_http()?;
    let mut watch = http.get("/clusters/one/api/v1/namespaces?watch=1")?;
    hub.cli("cluster remove one").ok()?;
    assert_eq!(http.get("/clusters/one/api")?.status, 403);
    assert!(watch.skip_rest().is_ok(), "an open watch is ended");
    assert_gives_up(&mut agent, "this agent's cluster was removed")?;

    let token = hub.add("one")?;
    assert_ne!(hub.cluster("one")?["id"], id);
    agent.restart()?;
    assert_gives_up(&mut agent, "this agent's cluster was removed")?;
    agent.command.env("TOWLINE_JOIN", token);
    agent.restart()?;
    hub.wait("one")
}
