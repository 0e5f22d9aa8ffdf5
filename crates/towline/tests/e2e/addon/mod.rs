//! `towline addon`, and Addons on a hub.

pub(crate) mod charts;
pub(crate) mod cluster_values;
pub(crate) mod conflicts;
pub(crate) mod crashes;
pub(crate) mod fleet;
pub(crate) mod inspecting;
pub(crate) mod ownership;
pub(crate) mod pruning;
pub(crate) mod reconciling;
pub(crate) mod rollbacks;
pub(crate) mod sources;
pub(crate) mod waiting;
pub(crate) mod webhooks;
pub(crate) mod workloads;

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Output, Run};

use crate::space::Space;
use crate::{World, binary};

fn space(world: &World) -> Result<Space<'_>> {
    Space::new(&world.cluster()?.direct)
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

/// Helpers for the addon that is named after the space.
impl Space<'_> {
    /// Returns a `towline addon` command for the space's addon. `arguments` start with the verb.
    fn addon(&self, arguments: &str) -> Command {
        self.addon_named(&self.name, arguments)
    }

    fn addon_named(&self, name: &str, arguments: &str) -> Command {
        let mut command = self.via.command(binary());
        let mut words = arguments.split_whitespace();
        command.arg("addon").args(words.next()).args([name, "-n", &self.name]).args(words);
        command
    }

    fn try_put(&self, objects: &[Value], flags: &str) -> Result<Output> {
        self.addon(&format!("apply -f - {flags}")).run_with(&stream(objects))
    }

    fn put(&self, objects: &[Value]) -> Result<String> {
        self.try_put(objects, "")?.ok()
    }

    fn create(&self, object: &Value) -> Result<()> {
        self.kubectl("create -f -").run_with(&object.to_string())?.ok().map(drop)
    }

    /// Returns the object as JSON, or null if it does not exist.
    fn get(&self, object: &str) -> Result<Value> {
        let found = self.kubectl(&format!("get {object} --ignore-not-found -o json")).ok()?;
        Ok(if found.is_empty() { Value::Null } else { found.parse()? })
    }

    fn has(&self, object: &str) -> Result<bool> {
        Ok(self.get(object)?["metadata"]
            .as_object()
            .is_some_and(|metadata| !metadata.contains_key("deletionTimestamp")))
    }

    fn patch(&self, object: &str, patch: &Value) -> Result<()> {
        self.kubectl(&format!("patch {object} --type merge -p"))
            .arg(patch.to_string())
            .ok()
            .map(drop)
    }

    /// Lists the names and resource versions of the Secrets that hold the addon's inventory.
    fn inventory_secrets(&self) -> Result<String> {
        let columns = "--no-headers -o custom-columns=:.metadata.name,:.metadata.resourceVersion";
        self.via
            .kubectl(&format!(
                "get secrets -n kube-system -l towline.dev/inventory={} {columns}",
                self.name
            ))
            .ok()
    }

    /// Returns a CRD in the space's own API group. Each version is a name and whether it is served, and the
    /// last is the storage version.
    fn definition(&self, versions: &[(&str, bool)]) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |(index, (name, served)): (usize, &(&str, bool))| json!({"name": name, "served": served, "storage": index + 1 == versions.len(), "schema": schema});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("gadgets.{}", self.group())},
            "spec": {"group": self.group(), "scope": "Namespaced", "names": {"kind": "Gadget", "plural": "gadgets"},
                "versions": Vec::from_iter(versions.iter().enumerate().map(version))}})
    }

    fn group(&self) -> String {
        format!("{}.example.com", self.name)
    }

    fn gadget(&self, version: &str, name: &str) -> Value {
        json!({"apiVersion": format!("{}/{version}", self.group()), "kind": "Gadget", "metadata": {"name": name}, "spec": {"size": 1}})
    }
}

fn map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}})
}

fn deployment(name: &str, replicas: u32) -> Value {
    let container =
        json!({"name": "web", "image": "busybox:local", "args": ["-c", "exec sleep 3600"]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}}}})
}

/// Returns a Job that deletes itself when it ends. `spec` must make it end without a running pod.
fn job(name: &str, mut spec: Value) -> Value {
    spec["ttlSecondsAfterFinished"] = 0.into();
    spec["template"] =
        json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

/// Returns `object` with one field set. `pointer` lists keys and array indexes, separated by spaces.
fn with(mut object: Value, pointer: &str, value: impl Into<Value>) -> Value {
    *pointer.split(' ').fold(&mut object, |inner, step| match step.parse::<usize>() {
        Ok(index) => &mut inner[index],
        Err(_) => &mut inner[step],
    }) = value.into();
    object
}

/// Returns a renamed copy with every label and annotation, as `kubectl get -o yaml | kubectl create` makes.
fn copy_of(mut object: Value, name: &str) -> Value {
    let metadata = &object["metadata"];
    object["metadata"] =
        json!({"name": name, "labels": metadata["labels"], "annotations": metadata["annotations"]});
    object
}
