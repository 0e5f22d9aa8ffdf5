//! Tests of `towline doctor`, with a real nginx in front of the hub. `install` tests the faults of pods.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{
    CertificateSubject, Cluster, Hub, KubeEnv, Nginx, Run, ServerCertificate, free_port,
};

use crate::access::{assert_fails, json_of};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        a_sound_way_passes_every_step,
        a_wrong_ca_is_named,
        a_stopped_agent_is_named,
        a_wrong_domain_is_named,
        missing_rights_are_named,
        each_other_broken_step_is_named,
    ],
    Root: [
        a_buffering_nginx_is_named,
        an_idle_timeout_of_3_s_is_named_and_its_fix_works,
        a_proxy_that_refuses_websocket_is_named,
    ],
}

const UPGRADE: &str =
    "proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;";

pub(crate) fn verdict<'a>(report: &'a Value, step: &str) -> &'a Value {
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == step).unwrap()
}

/// Returns the environment of a user who has no role binding in the shared control plane.
pub(crate) fn as_nobody(world: &World) -> Result<KubeEnv> {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let name = format!("nobody{}", NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    let account = world.cluster()?.plane.account(&CertificateSubject {
        name: &name,
        user: "ann",
        ..CertificateSubject::default()
    })?;
    KubeEnv::new(&std::fs::read_to_string(account.kubeconfig)?)
}

fn doctor(env: &KubeEnv, flags: &str) -> Command {
    let mut doctor = env.command(binary());
    doctor.arg("doctor").args(flags.split_whitespace());
    doctor
}

/// Asserts that only `step` fails, and that the command's closing message gives this cause and this fix.
#[track_caller]
fn assert_names(doctor: &mut Command, step: &str, cause: &str, fix: &str) {
    let said = doctor.args(["-o", "json"]).run().unwrap();
    let report: Value = serde_json::from_str(&said.stdout).unwrap_or_else(|_| panic!("{said:?}"));
    let failed =
        report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == "failed");
    assert_eq!(Vec::from_iter(failed.map(|check| &check["name"])), [step], "{report:#}");
    assert_says(said.stderr.split_once("Fix: ").unwrap().1, fix);
    assert_fails(said, 1, cause);
}

/// A hub behind an nginx with the test's directives, and a user who has no kubeconfig.
struct ProxiedHub {
    hub: Hub,
    nginx: Nginx,
    home: KubeEnv,
}

impl ProxiedHub {
    fn start(directives: &str) -> Result<Self> {
        let hub = Hub::start(binary(), &[])?;
        let home = KubeEnv::new("")?;
        let server = format!(
            "location / {{ proxy_pass https://127.0.0.1:{}; proxy_ssl_protocols TLSv1.3; proxy_http_version 1.1; {directives} }}",
            hub.port
        );
        Ok(Self { nginx: Nginx::start("127.0.0.1", free_port()?, "", "", &server)?, hub, home })
    }

    fn doctor(&self, flags: &str) -> Command {
        let mut doctor =
            doctor(&self.home, &format!("{flags} --hub https://127.0.0.1:{}", self.nginx.port));
        doctor.arg("--outer-ca").arg(self.nginx.tls.ca()).env_remove("KUBECONFIG");
        doctor
    }
}

fn a_sound_way_passes_every_step(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let mut doctor = doctor(&world.cluster()?.direct, "--idle-time 1s -n none -o json");
    let report = json_of(doctor.env("TOWLINE_CONFIG", hub.file("admin.yaml")))?;
    let others =
        report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
    assert_eq!(
        Vec::from_iter(others.map(|check| json!([check["name"], check["status"]]))),
        [json!(["pods", "skipped"])]
    );
    Ok(())
}

fn a_buffering_nginx_is_named(_: &World) -> Result<()> {
    let proxied_hub =
        ProxiedHub::start(&format!("{UPGRADE} proxy_ignore_headers X-Accel-Buffering;"))?;
    assert_names(
        &mut proxied_hub.doctor("--idle-time 0"),
        "buffering",
        "a proxy buffers responses",
        "proxy_buffering off;",
    );
    let fixed = ProxiedHub::start(&format!(
        "{UPGRADE} proxy_ignore_headers X-Accel-Buffering; proxy_buffering off;"
    ))?;
    fixed.doctor("--idle-time 0").ok().map(drop)
}

fn an_idle_timeout_of_3_s_is_named_and_its_fix_works(_: &World) -> Result<()> {
    let mut proxied_hub = ProxiedHub::start(&format!("{UPGRADE} proxy_read_timeout 3s;"))?;
    assert_names(
        &mut proxied_hub.doctor(""),
        "idleTimeout",
        "an idle timeout cuts a response that is quiet for",
        "proxy_read_timeout",
    );
    proxied_hub.hub.restart(&["--keepalive", "1s"])?;
    assert_says(&proxied_hub.doctor("--idle-time 30s").ok()?, "watches outlast that");
    Ok(())
}

fn a_proxy_that_refuses_websocket_is_named(_: &World) -> Result<()> {
    for (directives, cause) in [
        ("", "without its Upgrade header"),
        ("if ($http_upgrade) { return 403; }", "the server answered 403"),
    ] {
        let proxied_hub = ProxiedHub::start(directives)?;
        assert_names(
            &mut proxied_hub.doctor("--idle-time 0"),
            "websocket",
            cause,
            "proxy_set_header Upgrade",
        );
    }
    Ok(())
}

fn a_stopped_agent_is_named(world: &World) -> Result<()> {
    let (hub, mut agent) = world.linked(&[], &[])?;
    agent.terminate()?;
    agent.exit_code()?;
    let said = hub.cli("doctor --idle-time 1s").env("HOME", "/nonexistent").ok()?;
    assert_says(&said, "cluster \"one\" has no agent: the agent was stopped");
    Ok(())
}

fn a_wrong_ca_is_named(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let other = Hub::start(binary(), &[])?;
    let env = &world.cluster()?.direct;
    let flags = format!("--idle-time 0 -n none --hub https://127.0.0.1:{}", hub.port);
    for variable in [
        ("TOWLINE_CONFIG", other.file("admin.yaml").into_os_string()),
        ("TOWLINE_JOIN", other.add("one")?.into()),
    ] {
        assert_names(doctor(env, &flags).envs([variable]), "tls", "CA", "another hub's");
    }

    let misled = KubeEnv::new(&std::fs::read_to_string(env.kubeconfig())?)?;
    let tls = ServerCertificate::new("other")?;
    let name = misled.kubectl("config view -o jsonpath={.clusters[0].name}").ok()?;
    misled
        .kubectl(&format!("config set-cluster {name} --embed-certs --certificate-authority"))
        .arg(tls.ca())
        .ok()?;
    assert_names(
        &mut doctor(&misled, ""),
        "kubeconfig",
        "certificate",
        "the kubeconfig's CA is not this cluster's",
    );
    Ok(())
}

fn a_wrong_domain_is_named(_: &World) -> Result<()> {
    let cluster = Cluster::in_domain("corp.example")?;
    assert_says(
        &doctor(&cluster.direct, "").ok()?,
        "corp.example, from the API server's certificate",
    );
    let mut told = doctor(&cluster.direct, "--cluster-domain cluster.local");
    assert_names(
        &mut told,
        "clusterDomain",
        "says cluster.local, but the cluster's domain is corp.example",
        "make it corp.example",
    );
    Ok(())
}

fn missing_rights_are_named(world: &World) -> Result<()> {
    assert_names(
        &mut doctor(&as_nobody(world)?, ""),
        "rights",
        "create clusterrolebindings",
        "an administrator's kubeconfig",
    );
    Ok(())
}

fn each_other_broken_step_is_named(world: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    let env = &world.cluster()?.direct;
    let config = hub.file("admin.yaml");
    let with_config = || {
        let mut doctor = doctor(env, "--idle-time 0 -n none");
        doctor.env("TOWLINE_CONFIG", &config);
        doctor
    };
    assert_names(&mut doctor(&KubeEnv::new("")?, ""), "kubeconfig", "kubeconfig", "--kubeconfig");
    let mut at_the_cluster = doctor(
        env,
        &format!("-n none --hub https://127.0.0.1:{} --outer-ca", world.cluster()?.port()?),
    );
    assert_names(
        at_the_cluster.arg(world.cluster()?.plane.ca_file()),
        "hub",
        "does not answer as a towline hub",
        "the hub runs",
    );
    let mut proxied = doctor(env, "-n none");
    proxied
        .env("TOWLINE_JOIN", hub.add("one")?)
        .env("HTTPS_PROXY", "http://me:hunter2@127.0.0.1:9");
    assert_names(&mut proxied, "proxy", "gave no tunnel", "HTTPS_PROXY");
    assert!(!format!("{:?}", proxied.run()?).contains("hunter2"));

    let token = hub.cli("token create brief --role viewer").ok()?;
    hub.cli(&format!("token revoke {}", token.split('_').nth(1).unwrap())).ok()?;
    assert_names(
        with_config().env("TOWLINE_TOKEN", token.trim()),
        "credential",
        "revoked",
        "a new token",
    );
    hub.stop()?;
    assert_names(&mut with_config(), "proxy", "accepts no connection", "check that the hub runs");
    Ok(())
}
