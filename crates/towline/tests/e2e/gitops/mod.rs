//! A hub that follows Git repositories, registries and chart repositories.

pub(crate) mod charts;
pub(crate) mod diffs;
pub(crate) mod faults;
pub(crate) mod forges;
pub(crate) mod git;
pub(crate) mod repositories;
pub(crate) mod rollouts;
pub(crate) mod sops;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use towline_testkit::{
    Agent, GitServer, Hub, Output, Run, WorkTree, command, eventually, programs,
};

use crate::World;
use crate::access::{apply, json_of};
use crate::space::Space;

pub(crate) const WEBHOOK_SECRET: &str = "hunter2-for-the-webhook";

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "towline.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Returns the manifest of the ConfigMap `it`.
fn map(word: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: it}}\ndata: {{key: {word:?}}}\n")
}

/// Returns the text in the ConfigMap `it`, or nothing if there is no such ConfigMap.
fn word(space: &Space<'_>) -> Result<String> {
    space.kubectl("get configmap it --ignore-not-found -o jsonpath={.data.key}").ok()
}

fn until_word(space: &Space<'_>, expected: &str) -> Result<()> {
    eventually(&format!("the ConfigMap says {expected}"), || {
        let found = word(space)?;
        ensure!(found == expected, "it says {found}");
        Ok(())
    })
}

fn history(hub: &Hub, name: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(json_of(&mut hub.cli(&format!("history addon {name} -o json")))?)?)
}

/// Returns all that the hub shows and logs.
fn all_output(hub: &Hub) -> Result<String> {
    let kinds = ["addons", "repositories", "credentials", "sopskeys", "receivers", "notifiers"];
    let commands =
        kinds.iter().map(|kind| format!("get {kind} -o yaml")).chain(["audit -o json".to_owned()]);
    Ok(commands.map(|arguments| hub.cli(&arguments).ok()).collect::<Result<String>>()?
        + &hub.process.log())
}

/// A hub with the cluster `one`, a namespace there, and a Git server with the repository `acme/fleet`.
struct Setup<'a> {
    hub: Hub,
    agent: Agent,
    space: Space<'a>,
    server: GitServer,
    tree: WorkTree,
}

impl<'a> Setup<'a> {
    fn start(world: &'a World) -> Result<Self> {
        Self::with_locations(world, "")
    }

    fn with_locations(world: &'a World, locations: &str) -> Result<Self> {
        let (hub, agent) = world.linked(&[], &[])?;
        let server = GitServer::start(locations)?;
        let tree = server.repository("acme/fleet")?;
        Ok(Self { hub, agent, space: Space::new(&world.cluster()?.direct)?, server, tree })
    }

    fn git(&self, more: Value) -> Result<Value> {
        self.server.source("git/acme/fleet.git", more)
    }

    /// Returns the Addon that is named after the namespace. `more` is merged into its spec.
    fn addon(&self, source: Value, mut more: Value) -> Value {
        more["source"] = source;
        more["namespace"] = json!(self.space.name);
        more["clusters"] = json!({});
        object("Addon", &self.space.name, more)
    }

    fn try_follow(&self, source: Value) -> Result<Output> {
        self.roll_out(&self.addon(source, json!({})))
    }

    fn roll_out(&self, addon: &Value) -> Result<Output> {
        self.hub.cli("apply --wait --timeout 100s -f -").run_with(&addon.to_string())
    }

    /// Makes the Addon follow a source, and returns what its ConfigMap then says.
    fn follow(&self, source: Value) -> Result<String> {
        self.try_follow(source)?.ok()?;
        word(&self.space)
    }

    fn put(&self, kind: &str, name: &str, spec: Value) -> Result<String> {
        apply(&self.hub, &[object(kind, name, spec)])?.ok()
    }

    fn sync(&self) -> Result<Output> {
        self.hub.cli("sync --wait --timeout 100s").run()
    }
}

/// An age key, and the real sops.
struct Sops {
    key: String,
    recipient: String,
    folder: TempDir,
}

impl Sops {
    fn new(flags: &[&str]) -> Result<Self> {
        let key = command(programs::age_keygen()?).args(flags).ok()?;
        let recipient =
            command(programs::age_keygen()?).arg("-y").run_with(&key)?.ok()?.trim().to_owned();
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("keys.txt"), &key)?;
        Ok(Self { key, recipient, folder })
    }

    fn key_file(&self) -> PathBuf {
        self.folder.path().join("keys.txt")
    }

    fn command(&self, name: &str, content: impl AsRef<[u8]>, flags: &str) -> Result<Command> {
        fs::write(self.folder.path().join(name), content)?;
        let mut sops = command(programs::sops()?);
        sops.args(flags.split_whitespace()).arg(name).current_dir(&self.folder);
        sops.env("SOPS_AGE_KEY_FILE", self.key_file()).env("HOME", self.folder.path());
        Ok(sops)
    }

    /// Returns what sops makes of a file with this name.
    fn encrypt(&self, name: &str, content: impl AsRef<[u8]>, flags: &str) -> Result<String> {
        self.command(name, content, &format!("encrypt --age {} {flags}", self.recipient))?.ok()
    }
}
