//! The flags by which `edge check`, `edge convert` and `edge explain` find their objects.

use std::path::PathBuf;

use towline_api::{Namespace, ObjectName};
use towline_edge::{CheckedObject, Inventory, NginxConfigMapChoice, Selection};
use towline_kube::manifest;
use towline_runtime::Failure;

use crate::connection::Connection;

#[derive(clap::Args)]
pub(super) struct Source {
    /// Read files instead of a cluster: a YAML or JSON file, a directory of such files, or - for stdin;
    /// may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., conflicts_with_all = ["kubeconfig", "context"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    connection: Connection,
    /// Take only the objects in this namespace; with -f, it is also the namespace of objects that name
    /// none [default: all namespaces]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// Take only the objects of this class [default: all classes]
    #[arg(long, value_name = "NAME")]
    class: Option<ObjectName>,
    /// With --class, also take the Ingresses that have no class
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
    /// Allow an ExternalName Service as a backend, which lets a route lead to any host that the edge
    /// can reach
    #[arg(long)]
    allow_external_names: bool,
}

impl Source {
    pub(super) fn namespace(&self) -> Option<&str> {
        self.namespace.as_ref().map(Namespace::as_str)
    }

    pub(super) async fn read(&self) -> Result<Inventory, Failure> {
        let selection = Selection {
            class: self.class.clone(),
            default_class: self.default_class,
            settings_namespace: self.settings_namespace.clone(),
            nginx_configmap: self.nginx_configmap.clone(),
            allow_external_names: self.allow_external_names,
            takes_any_class: true,
            only_gateway: None,
            stream_services: Default::default(),
        };
        match self.files.is_empty() {
            true => Inventory::of_cluster(self.connection.client().await?, selection).await,
            false => Inventory::of_files(
                &manifest::read(&self.files)?,
                self.namespace().unwrap_or("default"),
                selection,
            ),
        }
    }

    /// Returns the failure for an input that has nothing of what is `wanted`.
    pub(super) fn lacks(&self, wanted: &str) -> Failure {
        let more = if self.files.iter().any(|path| path.is_dir()) {
            "; a folder's subfolders are not read"
        } else {
            ""
        };
        Failure::failed(format!("there is no such {wanted}{more}"))
    }
}

/// Returns a line for each finding.
pub(super) fn finding_lines(objects: &[CheckedObject]) -> impl Iterator<Item = String> {
    objects.iter().flat_map(|CheckedObject { kind, namespace, name, findings }| {
        let kind = if *kind == "Ingress" { String::new() } else { format!("{kind} ") };
        let slash = if namespace.is_empty() { "" } else { "/" };
        findings.iter().map(move |finding| {
            format!("{kind}{namespace}{slash}{name}: {}: {}", finding.reason, finding.message)
        })
    })
}
