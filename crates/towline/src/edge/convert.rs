//! `towline edge convert`

use towline_api::ObjectName;
use towline_edge::{Conversion, ConvertOptions};
use towline_kube::ObjectKey;
use towline_runtime::Failure;

use super::source::{Source, finding_lines};
use crate::output;

const HELP: &str = "\
Examples:
  towline edge convert --gateway towline/public > gateway.yaml     # every Ingress of the cluster
  towline edge convert -f ingress.yaml -f service.yaml -n shop

It prints the objects on stdout, and what it cannot carry over on stderr. It changes nothing in the cluster.";

/// Print the Gateway, the routes and the policies that do what Ingresses do
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    source: Source,
    /// The Gateway to print, which the routes attach to [default: towline, in the namespace of -n or else in
    /// default]
    #[arg(long, value_name = "NS/NAME")]
    gateway: Option<ObjectKey>,
    /// That Gateway's class
    #[arg(long, value_name = "NAME", default_value = "towline")]
    gateway_class: ObjectName,
    /// Exit with 1 if anything cannot be carried over
    #[arg(long)]
    strict: bool,
}

pub(super) async fn run(
    Args { source, gateway, gateway_class, strict }: Args,
) -> Result<(), Failure> {
    let gateway = gateway
        .unwrap_or_else(|| ObjectKey::new(source.namespace().unwrap_or("default"), "towline"));
    let options =
        ConvertOptions { gateway, gateway_class, namespace: source.namespace().map(str::to_owned) };
    let Conversion { objects, ingresses, replaced } = source.read().await?.convert(&options);
    if ingresses.is_empty() {
        return Err(source.lacks("Ingress to convert"));
    }
    output::manifests(&objects)?;
    finding_lines(&ingresses).for_each(output::note);
    replaced.iter().for_each(|object| {
        output::warning(format_args!("the {object} exists, and applying this replaces it"))
    });
    let partial = ingresses.iter().filter(|ingress| !ingress.findings.is_empty()).count();
    let summary = format!("Ingresses: {}, with differences: {partial}", ingresses.len());
    if strict && partial > 0 {
        return Err(Failure::failed(summary));
    }
    output::note(summary);
    Ok(())
}
