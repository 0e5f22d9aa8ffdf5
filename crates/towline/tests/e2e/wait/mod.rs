//! `towline wait` and `towline ready`.

pub(crate) mod causes;
pub(crate) mod conditions;
pub(crate) mod faults;
pub(crate) mod output;

use std::process::Command;

use anyhow::Result;
use towline_testkit::{KubeEnv, Run, eventually};

use crate::binary;
use crate::space::{Space, hear};

impl Space<'_> {
    /// Merges the YAML `fields` into the object's status. Nothing else writes the status of these objects.
    fn set_status(&self, object: &str, fields: &str) -> Result<()> {
        let patch = format!("patch {object} --subresource status --type merge -p");
        self.kubectl(&patch).arg(format!("status: {{{fields}}}")).ok().map(drop)
    }

    fn wait(&self, arguments: &str) -> Command {
        self.wait_via(self.via, arguments)
    }

    fn wait_via(&self, kube_env: &KubeEnv, arguments: &str) -> Command {
        wait(kube_env, &format!("-n {} {arguments}", self.name))
    }
}

fn wait(kube_env: &KubeEnv, arguments: &str) -> Command {
    let mut command = kube_env.command(binary());
    command.arg("wait").args(arguments.split_whitespace());
    command
}

/// Returns the CRD of a namespaced kind that accepts any field, and whose plural ends in `s`.
fn definition(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.example.com}},
        spec: {{group: example.com, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: v1, served: true, storage: true,
        subresources: {{status: {{}}}}, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    )
    .replacen('{', "---\n{", 1)
}

/// Defines `kind`, and creates an object of it once the kind is served.
fn custom(space: &Space<'_>, kind: &str, name: &str) -> Result<()> {
    space.apply(&definition(kind))?;
    let object = format!("apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: {name}}}");
    eventually("its kind is served", || space.apply(&object))
}
