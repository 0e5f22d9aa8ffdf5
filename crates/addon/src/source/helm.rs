//! Running helm on a chart. Helm's release store is in memory, so helm writes nothing to the cluster.

use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;
use towline_runtime::{Failure, files};

use super::chart::Chart;
use super::context::{HelmTarget, RenderContext};
use super::file::SourceFile;
use super::tools::run_tool;
use crate::manifest::crd::api_versions_of_crds;

/// Helm prints this warning about `crds/` in every dry run. It does not apply, as the chart sees its own CRDs.
const NEEDLESS_WARNING: &str = "Rendering may fail or contain inaccuracies";

/// Writes a key as `--set` reads it.
fn escaped(key: &str) -> String {
    key.chars().fold(String::new(), |mut text, letter| {
        if matches!(letter, '\\' | '.' | ',' | '=' | '[') {
            text.push('\\');
        }
        text.push(letter);
        text
    })
}

/// Points helm at the cluster, with a history that makes the next revision the wanted one.
fn connect(
    helm: &mut Command,
    folder: &Path,
    context: &RenderContext<'_>,
    HelmTarget { server, revision }: &HelmTarget,
) -> Result<(), Failure> {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
    });
    let previous = json!({
        "name": context.name, "namespace": context.namespace, "version": revision.number - 1,
        "info": {"status": "deployed"}, "chart": {"metadata": {"name": "previous"}},
    });
    let history = json!(Vec::from_iter(revision.is_upgrade.then_some(previous)));
    files::write_private(&folder.join("kubeconfig"), kubeconfig.to_string())?;
    files::write_private(&folder.join("history"), history.to_string())?;
    // These variables would win over the kubeconfig.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"HELM_KUBE") {
            helm.env_remove(name);
        }
    }
    helm.arg("--dry-run=server")
        .env("KUBECONFIG", folder.join("kubeconfig"))
        .env("KUBECACHEDIR", folder.join("cache"))
        .env("HELM_DRIVER", "memory")
        .env("HELM_MEMORY_DRIVER_DATA", folder.join("history"));
    Ok(())
}

/// The fields of one of Helm's release records that hold its objects.
#[derive(Deserialize)]
pub(crate) struct ReleaseRecord {
    manifest: Option<String>,
    hooks: Option<Vec<HookRecord>>,
}

#[derive(Deserialize)]
struct HookRecord {
    manifest: Option<String>,
}

impl ReleaseRecord {
    /// Returns the release's objects and hooks as YAML documents.
    pub(crate) fn all_manifests(self) -> String {
        let hooks = self.hooks.into_iter().flatten().map(|hook| hook.manifest);
        let all: Vec<String> =
            [self.manifest].into_iter().chain(hooks).map(Option::unwrap_or_default).collect();
        format!("---\n{}\n", all.join("\n---\n"))
    }
}

impl Chart {
    fn run_helm(
        &self,
        arguments: &[&str],
        archive: std::io::Result<Vec<u8>>,
        context: &RenderContext<'_>,
        warn: &dyn Fn(&str),
    ) -> Result<String, Failure> {
        let folder = TempDir::with_prefix("towline-helm-").map_err(Failure::failed)?;
        let file = folder.path().join("chart.tgz");
        files::write_private(&file, archive.map_err(Failure::failed)?)?;
        let mut helm = Command::new("helm");
        helm.args(arguments).arg(context.name.as_str()).arg(&file);
        // Values may be secrets, so they are passed on stdin and not as arguments.
        helm.args(["--namespace", context.namespace.as_str(), "--values", "-"]);
        // Helm reads a number in a file as a float, and only in `--set` as an integer.
        for (keys, number) in &context.integer_values {
            let keys: Vec<String> = keys.iter().map(|key| escaped(key)).collect();
            helm.arg(format!("--set={}={number}", keys.join(".")));
        }
        match context.helm_target {
            Some(helm_target) => connect(&mut helm, folder.path(), context, helm_target)?,
            None => {
                helm.args(context.facts.version.iter().map(|it| format!("--kube-version={it}")));
                let served = api_versions_of_crds(context.crds);
                helm.args(served.iter().map(|it| format!("--api-versions={it}")));
            }
        }
        let hide = |line: &str| match context.helm_target {
            Some(helm_target) => line.replace(&helm_target.server, ""),
            None => line.to_owned(),
        };
        let warn = |line: &str| {
            if !line.contains(NEEDLESS_WARNING) {
                warn(&hide(line));
            }
        };
        run_tool(&mut helm, &json!(context.values).to_string(), &self.name, &warn).map_err(
            |failure| {
                let lines = failure.excerpt.iter().filter(|line| {
                    !line.contains(NEEDLESS_WARNING) && !line.starts_with("Use --debug")
                });
                Failure { excerpt: lines.map(|line| hide(line)).collect(), ..failure }
            },
        )
    }

    fn output(&self, text: &str) -> SourceFile {
        SourceFile { name: format!("{} (from helm)", self.name), text: text.replace("\r\n", "\n") }
    }

    /// Returns the objects in `crds/` of the chart, and of the subcharts that its values enable.
    pub(crate) fn crds(&self, context: &RenderContext<'_>) -> Result<Option<SourceFile>, Failure> {
        if !self.has_crds() {
            return Ok(None);
        }
        // The templates are left out, since they may fail until they see these CRDs.
        let archive = self.pack(|section| section != "templates");
        let printed = self.run_helm(&["template", "--include-crds"], archive, context, &|_| ())?;
        Ok(Some(self.output(&printed)))
    }

    /// Returns the objects and the hooks that the chart's templates produce.
    pub(crate) fn render(&self, context: &RenderContext<'_>) -> Result<SourceFile, Failure> {
        let archive = self.pack(|_| true);
        if context.helm_target.is_none() {
            return Ok(self.output(&self.run_helm(
                &["template"],
                archive,
                context,
                context.warn,
            )?));
        }
        // Only `upgrade` takes the revision from a history.
        let arguments = ["upgrade", "--install", "--output", "json"];
        let printed = self.run_helm(&arguments, archive, context, context.warn)?;
        let release: ReleaseRecord = serde_json::from_str(&printed).map_err(|_| {
            Failure::failed(format!("what helm prints for {} is not a release", self.name))
        })?;
        Ok(self.output(&release.all_manifests()))
    }
}
