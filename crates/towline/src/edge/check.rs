//! `towline edge check`

use std::path::PathBuf;

use towline_edge::{CheckedObject, InstalledRules};
use towline_runtime::Failure;

use super::source::{Source, finding_lines};
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  towline edge check                          # every Ingress and Gateway of the cluster, whatever its class
  towline edge check --class nginx -n shop
  helm template shop ./chart | towline edge check -f - -o json

It exits with 1 if there is a warning, or nothing to check.";

/// Report the warnings that an edge would give for Ingresses, Gateways and routes, without changing anything
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    source: Source,
    /// The firewall's rules, as you pass them to the edge: SecLang files or directories, loaded in order
    #[arg(long, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Counts the objects of one sort, unless there are none.
fn summary(sort: &str, objects: &[&CheckedObject]) -> Option<String> {
    let warned = objects.iter().filter(|object| !object.findings.is_empty()).count();
    let closed = objects
        .iter()
        .filter(|object| object.findings.iter().any(|finding| finding.closes))
        .count();
    (!objects.is_empty()).then(|| {
        format!("{sort}: {}, with warnings: {warned}, with closed routes: {closed}", objects.len())
    })
}

pub(super) async fn run(Args { source, rules, format }: Args) -> Result<(), Failure> {
    let rules = InstalledRules::load_if_given(&rules)?;
    let inventory = source.read().await?;
    if let Some(cause) = &inventory.gateway_refusal {
        output::note(format!("Gateways and routes are not checked: {cause}"));
    }
    let mut checked = inventory.check(rules);
    let is_configmap = |object: &CheckedObject| object.kind == "ConfigMap";
    checked.retain(|object| {
        is_configmap(object)
            || source.namespace().is_none_or(|namespace| namespace == &*object.namespace)
    });
    if format.is_json() {
        output::json(&checked)?;
    } else {
        output::lines(finding_lines(&checked))?;
    }
    let (ingresses, others): (Vec<_>, Vec<_>) = checked
        .iter()
        .filter(|object| !is_configmap(object))
        .partition(|object| object.kind == "Ingress");
    let summaries = Vec::from_iter(
        [summary("Ingresses", &ingresses), summary("Gateway API objects", &others)]
            .into_iter()
            .flatten(),
    );
    if summaries.is_empty() {
        return Err(source.lacks("Ingress to check, and no Gateway or route"));
    }
    if checked.iter().any(|object| !object.findings.is_empty()) {
        return Err(Failure::failed(summaries.join("; ")));
    }
    output::note(summaries.join("; "));
    Ok(())
}
