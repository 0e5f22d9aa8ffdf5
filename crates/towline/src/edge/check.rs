//! `towline edge check`

use std::path::PathBuf;

use towline_api::{Namespace, ObjectName};
use towline_edge::{
    CheckedObject, InstalledRules, NginxConfigMapChoice, Selection, check_cluster, check_files,
};
use towline_kube::manifest;
use towline_runtime::Failure;

use crate::connection::Connection;
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  towline edge check                          # every Ingress of the cluster, whatever its class
  towline edge check --class nginx -n shop
  helm template shop ./chart | towline edge check -f - -o json

It exits with 1 if there is a warning, or no Ingress.";

/// Report what an edge would warn of; it changes nothing
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// A YAML or JSON file, a folder of them, or - for stdin, in place of a cluster; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    /// Report only this namespace; in files, it is that of objects which name none [default: all]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Only Ingresses of this class [default: all]
    #[arg(long, value_name = "NAME")]
    class: Option<ObjectName>,
    /// With --class, also those that have none
    #[arg(long)]
    default_class: bool,
    /// As for the edge
    #[arg(long, value_name = "NS")]
    settings_namespace: Option<Namespace>,
    /// As for the edge; with -f, it must be among the files
    #[arg(long, value_name = "NS/NAME")]
    nginx_configmap: Option<NginxConfigMapChoice>,
    /// As for the edge
    #[arg(long)]
    allow_external_names: bool,
    /// As for the edge
    #[arg(long, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let Args { class, default_class, settings_namespace, allow_external_names, namespace, .. } =
        args;
    let nginx_configmap = args.nginx_configmap;
    let selection = Selection {
        class,
        default_class,
        settings_namespace,
        nginx_configmap,
        allow_external_names,
        takes_any_class: true,
    };
    let namespace = namespace.as_ref().map(Namespace::as_str);
    let rules = InstalledRules::load_if_given(&args.rules)?;
    let mut checked = match args.files.is_empty() {
        true => check_cluster(args.connection.client().await?, selection, rules).await?,
        false => check_files(
            &manifest::read(&args.files)?,
            namespace.unwrap_or("default"),
            selection,
            rules,
        )?,
    };
    let is_ingress = |one: &CheckedObject| one.kind == "Ingress";
    checked.retain(|one| {
        !is_ingress(one) || namespace.is_none_or(|namespace| namespace == &*one.namespace)
    });
    if args.format.is_json() {
        output::json(&checked)?;
    } else {
        let lines =
            checked.iter().flat_map(|one @ CheckedObject { kind, namespace, name, findings }| {
                let kind = if is_ingress(one) { String::new() } else { format!("{kind} ") };
                findings.iter().map(move |finding| {
                    format!("{kind}{namespace}/{name}: {:?}: {}", finding.reason, finding.message)
                })
            });
        output::lines(lines)?;
    }
    let has_findings = checked.iter().any(|one| !one.findings.is_empty());
    checked.retain(is_ingress);
    if checked.is_empty() {
        let more = if args.files.is_empty() { "" } else { "; a folder's subfolders are not read" };
        return Err(Failure::failed(format!("there is no such Ingress to check{more}")));
    }
    let all = checked.len();
    let warned = checked.iter().filter(|one| !one.findings.is_empty()).count();
    let closed =
        checked.iter().filter(|one| one.findings.iter().any(|finding| finding.closes)).count();
    let summary =
        format!("Ingresses: {all}, with warnings: {warned}, with closed routes: {closed}");
    if has_findings {
        return Err(Failure::failed(summary));
    }
    output::note(summary);
    Ok(())
}
