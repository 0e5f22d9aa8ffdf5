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

/// Report the warnings that an edge would give for Ingresses, without changing anything
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// Check files instead of a cluster: a YAML or JSON file, a directory of such files, or - for stdin;
    /// may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    /// Report only the Ingresses in this namespace; with -f, it is also the namespace of objects that name
    /// none [default: all namespaces]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Check only the Ingresses of this class [default: all classes]
    #[arg(long, value_name = "NAME")]
    class: Option<ObjectName>,
    /// With --class, also check the Ingresses that have no class
    #[arg(long)]
    default_class: bool,
    /// The namespace whose Ingresses hold the default settings for all hosts, in their annotations
    /// [default: none]
    #[arg(long, value_name = "NS")]
    settings_namespace: Option<Namespace>,
    /// Read default settings from this ConfigMap of the ingress-nginx controller; "none" ignores that
    /// ConfigMap. With -f, the ConfigMap must be among the files
    #[arg(long, value_name = "NS/NAME")]
    nginx_configmap: Option<NginxConfigMapChoice>,
    /// Allow an ExternalName Service as a backend, which lets an Ingress lead to any host that the edge
    /// can reach
    #[arg(long)]
    allow_external_names: bool,
    /// The firewall's rules, as you pass them to the edge: SecLang files or directories, loaded in order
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
    let is_ingress = |object: &CheckedObject| object.kind == "Ingress";
    checked.retain(|object| {
        !is_ingress(object) || namespace.is_none_or(|namespace| namespace == &*object.namespace)
    });
    if args.format.is_json() {
        output::json(&checked)?;
    } else {
        let lines = checked.iter().flat_map(
            |object @ CheckedObject { kind, namespace, name, findings }| {
                let kind = if is_ingress(object) { String::new() } else { format!("{kind} ") };
                findings.iter().map(move |finding| {
                    format!("{kind}{namespace}/{name}: {:?}: {}", finding.reason, finding.message)
                })
            },
        );
        output::lines(lines)?;
    }
    let has_findings = checked.iter().any(|object| !object.findings.is_empty());
    checked.retain(is_ingress);
    if checked.is_empty() {
        let more = if args.files.is_empty() { "" } else { "; a folder's subfolders are not read" };
        return Err(Failure::failed(format!("there is no such Ingress to check{more}")));
    }
    let all = checked.len();
    let warned = checked.iter().filter(|object| !object.findings.is_empty()).count();
    let closed = checked
        .iter()
        .filter(|object| object.findings.iter().any(|finding| finding.closes))
        .count();
    let summary =
        format!("Ingresses: {all}, with warnings: {warned}, with closed routes: {closed}");
    if has_findings {
        return Err(Failure::failed(summary));
    }
    output::note(summary);
    Ok(())
}
