//! `towline ready`

use std::path::PathBuf;

use towline_kube::manifest;
use towline_ready::{ObjectReport, ReadinessRules, ReadinessState};
use towline_runtime::Failure;

use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  kubectl get deployments,pods,services -o yaml | towline ready -f -
  towline ready -f saved.json --rules rules.yaml -o json

States: ready, progressing, suspended, failed, terminating, unknown";

/// Show whether the objects in a file are ready, judging by their status; no cluster is needed
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// A YAML or JSON file, a directory of such files, or - for stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// A file or a directory of ReadinessRules, which define when a kind of object is ready; may be
    /// repeated
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// Exit with 1 unless there is at least one object, and every object is ready
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(Args { files, rules, check, format }: Args) -> Result<(), Failure> {
    let rules = ReadinessRules::read(&rules)?;
    let documents = manifest::read(&files)?;
    if let Some(document) =
        documents.iter().find(|document| !document.value["apiVersion"].is_string())
    {
        return Err(Failure::input(format!(
            "{}: the object has no apiVersion",
            document.location(&["apiVersion"])
        )));
    }
    let reports: Vec<ObjectReport> = documents
        .iter()
        .map(|document| ObjectReport::of(&document.value, rules.judge(&document.value)))
        .collect();
    let row = |report: &ObjectReport| {
        [
            report.kind.clone(),
            output::commas(&report.namespace),
            report.name.clone(),
            output::commas(report.state),
            report.reason.clone(),
        ]
    };
    format.list(&reports, ["KIND", "NAMESPACE", "NAME", "STATE", "REASON"], row)?;
    match reports.iter().filter(|report| report.state != Some(ReadinessState::Ready)).count() {
        0 if check && reports.is_empty() => Err(Failure::failed("there is no object")),
        count @ 1.. if check => {
            Err(Failure::failed(format!("{count} of {} objects are not ready", reports.len())))
        }
        _ => Ok(()),
    }
}
