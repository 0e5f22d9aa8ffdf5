//! Five real clients, each in the middle of a wait that ends only when the test lets it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{KubeEnv, Output, PrivateCluster, Run, RunningCommand, eventually, programs};

use crate::namespace;

/// Changes ConfigMaps without going through the hub, and records the events that a direct watcher sees.
pub(crate) struct Changes<'a> {
    direct: &'a KubeEnv,
    pub(crate) space: String,
    rounds: u32,
    /// One line of the form `TYPE NAME KEYS` for each event.
    seen: Vec<String>,
}

impl<'a> Changes<'a> {
    /// Creates a namespace that holds one ConfigMap, `first`.
    pub(crate) fn new(direct: &'a KubeEnv) -> Result<Self> {
        let mut changes = Self { direct, space: namespace(direct)?, rounds: 0, seen: Vec::new() };
        changes.add("first")?;
        Ok(changes)
    }

    /// Runs `step`, and records its events. A new direct watcher is started for each step, so that no injected
    /// fault affects it.
    fn watched(&mut self, events: usize, step: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let path = format!("/api/v1/namespaces/{}/configmaps?labelSelector=watched", self.space);
        let list: Value =
            serde_json::from_str(&self.direct.kubectl(&format!("get --raw {path}")).ok()?)?;
        let version = list["metadata"]["resourceVersion"].as_str().context("no version")?;
        let mut watcher = self
            .direct
            .kubectl(&format!("get --raw {path}&watch=1&resourceVersion={version}"))
            .start()?;
        step(self)?;
        for _ in 0..events {
            let event: Value = serde_json::from_str(&watcher.line()?)?;
            let keys = event["object"]["data"].as_object().map_or(0, serde_json::Map::len);
            self.seen.push(
                format!("{} {} {keys}", event["type"], event["object"]["metadata"]["name"])
                    .replace('"', ""),
            );
        }
        Ok(())
    }

    /// Applies the ConfigMap `name` once for each of `sizes`, with that number of keys.
    fn apply(&self, name: &str, sizes: &[u32]) -> Result<()> {
        let object = |keys: &u32| {
            let data: Vec<String> = (0..*keys).map(|key| format!("k{key}: v")).collect();
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{watched: y1}}}}, data: {{{}}}}}\n",
                data.join(", ")
            )
        };
        let apply = format!("apply -n {} --server-side --validate=false -f -", self.space);
        self.direct
            .kubectl(&apply)
            .run_with(&sizes.iter().map(object).collect::<String>())?
            .ok()
            .map(drop)
    }

    pub(crate) fn add(&mut self, name: &str) -> Result<()> {
        self.watched(1, |changes| changes.apply(name, &[1]))
    }

    /// Creates a ConfigMap, changes it twice, and deletes it.
    pub(crate) fn round(&mut self) -> Result<()> {
        self.rounds += 1;
        let name = format!("map{}", self.rounds);
        self.watched(4, |changes| {
            changes.apply(&name, &[1, 2, 3])?;
            changes
                .direct
                .kubectl(&format!("delete configmap -n {} {name} --wait=false", changes.space))
                .ok()
                .map(drop)
        })
    }
}

pub(crate) struct Waits<'a> {
    pub(crate) changes: Changes<'a>,
    get: RunningCommand,
    python: RunningCommand,
    wait: RunningCommand,
    rollout: RunningCommand,
    helm: RunningCommand,
}

fn events_until_last(watcher: &mut RunningCommand) -> Result<Vec<String>> {
    let mut events = vec!["ADDED first 1".to_owned()];
    while !events[events.len() - 1].contains("last") {
        events.push(watcher.line()?.split_whitespace().take(3).collect::<Vec<_>>().join(" "));
    }
    Ok(events)
}

impl<'a> Waits<'a> {
    /// Starts the clients. The pods that they wait for need a label on the node, which [`Self::finish`] sets.
    pub(crate) fn begin(direct: &'a KubeEnv, env: &KubeEnv) -> Result<Self> {
        let changes = Changes::new(direct)?;
        let space = &changes.space;
        let gated =
            format!("{}      nodeSelector: {{{space}: open}}\n", PrivateCluster::deployment());
        direct.kubectl(&format!("apply -n {space} -f -")).run_with(&gated)?.ok()?;

        let here = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");
        let mut helm = env.command("helm");
        helm.args([
            "install",
            "app",
            &format!("{here}/chart"),
            "-n",
            space,
            "--wait",
            "--timeout",
            "3m",
        ]);
        let mut python = env.command(programs::python()?.join("python"));
        let kubectl = |arguments: &str| env.kubectl(&format!("{arguments} -n {space}")).start();
        let mut waits = Self {
            helm: helm.args(["--set", &format!("gate={space}")]).start()?,
            python: python.args([&format!("{here}/waits.py"), space]).start()?,
            wait: kubectl("wait deployment/web --for condition=Available --timeout 3m")?,
            rollout: kubectl("rollout status deployment/web --timeout 3m")?,
            get: kubectl("get configmaps -l watched -w --output-watch-events --no-headers")?,
            changes,
        };
        for (client, first) in [
            (&mut waits.get, "first"),
            (&mut waits.python, "first"),
            (&mut waits.rollout, "Waiting"),
        ] {
            crate::assert_says(&client.line()?, first);
        }
        eventually("helm has made its pod", || {
            ensure!(
                direct
                    .kubectl(&format!("get pods -n {} -l app=greeter -o name", waits.changes.space))
                    .ok()?
                    != ""
            );
            Ok(())
        })?;
        Ok(waits)
    }

    /// Lets the pods start, and returns how `wait`, `rollout status` and helm ended.
    fn release(
        wait: RunningCommand,
        rollout: RunningCommand,
        helm: RunningCommand,
        changes: &Changes<'_>,
    ) -> Result<[Output; 3]> {
        changes.direct.kubectl(&format!("label node node {}=open", changes.space)).ok()?;
        let ends = [wait.finish()?, rollout.finish()?, helm.finish()?];
        for (end, success) in
            ends.iter().zip(["condition met", "successfully rolled out", "STATUS: deployed"])
        {
            ensure!(end.code == Some(0) && end.stdout.contains(success), "{end:?}");
        }
        changes
            .direct
            .kubectl(&format!("delete deployments --all -n {} --wait=false", changes.space))
            .ok()?;
        Ok(ends)
    }

    /// Ends the waits. Asserts that each client has the right result and an empty stderr, and that the watchers
    /// saw the same events as a direct watcher.
    pub(crate) fn finish(mut self) -> Result<()> {
        self.changes.add("last")?;
        assert_eq!(events_until_last(&mut self.get)?, self.changes.seen, "kubectl get -w");
        assert_eq!(events_until_last(&mut self.python)?, self.changes.seen, "the Python client");
        let get = self.get.interrupt()?;
        let python = self.python.finish()?;
        assert_eq!((get.code, python.code), (None, Some(0)), "{get:?} {python:?}");
        for end in Self::release(self.wait, self.rollout, self.helm, &self.changes)?
            .into_iter()
            .chain([get, python])
        {
            assert_eq!(end.stderr, "", "{end:?}");
        }
        Ok(())
    }

    /// Ends the waits after a fault that cut the clients' own connections. Only the clients that watch again
    /// are checked.
    pub(crate) fn finish_those_that_retry(self) -> Result<()> {
        Self::release(self.wait, self.rollout, self.helm, &self.changes).map(drop)
    }
}
