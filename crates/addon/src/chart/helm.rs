//! Running helm on a chart. Helm's release store is in memory, so helm writes nothing to the cluster.

use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use towline_api::addon::ChartRevision;
use towline_runtime::{Failure, files};

use super::Chart;
use crate::Recipe;
use crate::manifest::{items, text};
use crate::render::File;
use crate::source::tools::run;

/// Helm says this of `crds/` in every dry run. Here the chart does see its own CRDs.
const NEEDLESS_WARNING: &str = "Rendering may fail or contain inaccuracies";

/// The cluster and the revision that a chart is rendered for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Installation {
    /// The URL of a read-only proxy to the cluster. Its path is a secret.
    pub(super) server: String,
    pub(super) revision: ChartRevision,
}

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
    recipe: &Recipe,
    Installation { server, revision }: &Installation,
) -> Result<(), Failure> {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
    });
    let previous = json!({
        "name": recipe.name, "namespace": recipe.namespace, "version": revision.number - 1,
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

/// The objects and the hooks of one of Helm's releases, as YAML documents.
pub(super) fn all_manifests(release: &Value) -> String {
    let hooks = items(&release["hooks"]).iter().map(|hook| text(&hook["manifest"]));
    let all: Vec<&str> = [text(&release["manifest"])].into_iter().chain(hooks).collect();
    format!("---\n{}\n", all.join("\n---\n"))
}

impl Chart {
    fn run_helm(
        &self,
        arguments: &[&str],
        archive: std::io::Result<Vec<u8>>,
        recipe: &Recipe,
        warn: &dyn Fn(&str),
    ) -> Result<String, Failure> {
        let folder = TempDir::with_prefix("towline-helm-").map_err(Failure::failed)?;
        let file = folder.path().join("chart.tgz");
        files::write_private(&file, archive.map_err(Failure::failed)?)?;
        let mut helm = Command::new("helm");
        helm.args(arguments).arg(recipe.name.as_str()).arg(&file);
        // Values may be secrets, and so are no arguments.
        helm.args(["--namespace", recipe.namespace.as_str(), "--values", "-"]);
        // Helm reads a number in a file as a float, and only in `--set` as an integer.
        for (keys, number) in recipe.integer_values() {
            let keys: Vec<String> = keys.iter().map(|key| escaped(key)).collect();
            helm.arg(format!("--set={}={number}", keys.join(".")));
        }
        match &recipe.installation {
            Some(installation) => connect(&mut helm, folder.path(), recipe, installation)?,
            None => {
                helm.args(recipe.facts.version.iter().map(|it| format!("--kube-version={it}")));
                let served = super::discovery::api_versions(&recipe.definitions);
                helm.args(served.iter().map(|it| format!("--api-versions={it}")));
            }
        }
        let hide = |line: &str| match &recipe.installation {
            Some(installation) => line.replace(&installation.server, ""),
            None => line.to_owned(),
        };
        let warn = |line: &str| {
            if !line.contains(NEEDLESS_WARNING) {
                warn(&hide(line));
            }
        };
        run(&mut helm, &json!(recipe.values).to_string(), &self.name, &warn).map_err(|failure| {
            let lines = failure.excerpt.iter().filter(|line| {
                !line.contains(NEEDLESS_WARNING) && !line.starts_with("Use --debug")
            });
            Failure { excerpt: lines.map(|line| hide(line)).collect(), ..failure }
        })
    }

    fn output(&self, text: &str) -> File {
        File { name: format!("{} (from helm)", self.name), text: text.replace("\r\n", "\n") }
    }

    /// What is in `crds/` of the chart, and of the subcharts that its values switch on.
    pub(crate) fn crds(&self, recipe: &Recipe) -> Result<Option<File>, Failure> {
        if !self.has_crds() {
            return Ok(None);
        }
        // The templates are left out, since they may fail until they see these CRDs.
        let archive = self.pack(|section| section != "templates");
        let printed = self.run_helm(&["template", "--include-crds"], archive, recipe, &|_| ())?;
        Ok(Some(self.output(&printed)))
    }

    /// The objects and the hooks that the chart's templates make.
    pub(crate) fn render(&self, recipe: &Recipe, warn: &dyn Fn(&str)) -> Result<File, Failure> {
        let archive = self.pack(|_| true);
        if recipe.installation.is_none() {
            return Ok(self.output(&self.run_helm(&["template"], archive, recipe, warn)?));
        }
        // Only `upgrade` takes the revision from a history.
        let arguments = ["upgrade", "--install", "--output", "json"];
        let release: Value =
            self.run_helm(&arguments, archive, recipe, warn)?.parse().map_err(|_| {
                Failure::failed(format!("what helm prints for {} is not a release", self.name))
            })?;
        Ok(self.output(&all_manifests(&release)))
    }
}
