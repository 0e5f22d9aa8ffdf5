//! Helpers that the tests of ID tokens, grants and the audit log share.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Agent, Http, Hub, Issuer, KubeEnv, Output, Run, command};

use crate::{World, assert_says, binary};

pub(crate) const JOB_USER: &str =
    "towline:oidc:gitlab:project_path:shop/api:ref_type:branch:ref:main";

pub(crate) fn grant(name: &str, spec: Value) -> Value {
    let mut whole = json!({"issuer": "gitlab", "claims": {"project_path": "shop/*", "ref_protected": "true"}, "clusters": {"names": ["one"]}});
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    json!({"apiVersion": "towline.dev/v1", "kind": "Grant", "metadata": {"name": name}, "spec": whole})
}

pub(crate) fn apply(hub: &Hub, objects: &[Value]) -> Result<Output> {
    hub.cli("apply -f -")
        .run_with(&objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n"))
}

/// Parses a file of `examples/access`, and takes its issuer's `url` and `ca` from `address`.
pub(crate) fn example(text: &str, address: &Value) -> Result<Vec<Value>> {
    let mut objects = manifest::values("example", text)?;
    for field in ["url", "ca"] {
        objects[0]["spec"][field] = address[field].clone();
    }
    Ok(objects)
}

/// Returns a CLI command that has no config and no credential. `arguments` are split at spaces.
pub(crate) fn stranger(hub: &Hub, arguments: &str) -> Command {
    let mut cli = command(binary());
    cli.args(arguments.split_whitespace()).env("HOME", "/nonexistent");
    cli.env("TOWLINE_URL", format!("https://127.0.0.1:{}", hub.port))
        .env("TOWLINE_CA", hub.file("ca.crt"));
    cli
}

pub(crate) fn holding(hub: &Hub, token: &str, arguments: &str) -> Command {
    let mut cli = stranger(hub, arguments);
    cli.env("TOWLINE_TOKEN", token);
    cli
}

pub(crate) fn json_of(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_str(&command.ok()?)?)
}

#[track_caller]
pub(crate) fn assert_fails(output: Output, code: i32, expected: &str) {
    assert_eq!(output.code, Some(code), "{output:?}");
    assert_says(&(output.stdout + &output.stderr), expected);
}

/// A hub with the cluster `one` and the issuer `gitlab`. The grant `shop` gives that issuer's jobs the group
/// `shop` in the cluster.
pub(crate) struct Ci {
    pub(crate) issuer: Issuer,
    pub(crate) hub: Hub,
    pub(crate) agent: Agent,
}

impl Ci {
    pub(crate) fn start(world: &World) -> Result<Self> {
        let issuer = Issuer::start()?;
        let (hub, agent) = world.linked(&[], &[])?;
        apply(
            &hub,
            &[issuer.object("gitlab", "gitlab")?, grant("shop", json!({"groups": ["shop"]}))],
        )?
        .ok()?;
        Ok(Self { issuer, hub, agent })
    }

    pub(crate) fn token(&self) -> Result<String> {
        self.issuer.gitlab_token(&json!({}))
    }

    pub(crate) fn http(&self, token: &str) -> Result<Http> {
        Ok(self.hub.http()?.bearer(&format!("one:{token}")))
    }

    /// Sends a request with `token`, and returns 200, or the status code and message of the refusal.
    pub(crate) fn answer(&self, token: &str) -> Result<(u16, String)> {
        let reply = self.http(token)?.get("/api")?;
        if reply.status == 200 { Ok((200, String::new())) } else { reply.refusal() }
    }

    /// Returns an environment with the kubeconfig that `towline kubeconfig` prints for the holder of `token`.
    pub(crate) fn kube_env(&self, token: &str) -> Result<KubeEnv> {
        KubeEnv::new(&holding(&self.hub, token, "kubeconfig").ok()?)
    }
}

/// Returns the hub token of a kubeconfig, without the prefix that names the cluster.
pub(crate) fn bare_token(env: &KubeEnv) -> Result<String> {
    Ok(env.token()?.split_once(':').context("it names no cluster")?.1.to_owned())
}
