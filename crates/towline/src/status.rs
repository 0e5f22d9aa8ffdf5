//! `towline status`

use towline_api::Period;
use towline_client::{Client, Settings};
use towline_install::status::{self, PartStatus};
use towline_ready::ReadinessState;
use towline_runtime::Failure;

use crate::install::TargetArgs;
use crate::output::{self, Format};

/// Show the state, version and addresses of each installed component
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  towline status
  towline status --context prod -o json

It checks the cluster in your kubeconfig and the hub in your config. It exits with 1 unless every
component is ready.")]
pub(crate) struct Args {
    #[command(flatten)]
    location: TargetArgs,
    #[command(flatten)]
    format: Format,
}

fn describe(part_status: &PartStatus) -> impl Iterator<Item = String> {
    let PartStatus {
        part,
        namespace,
        state,
        reason,
        image,
        version,
        addresses,
        cluster,
        hub,
        clusters,
        class,
        pools,
    } = part_status;
    let location = namespace
        .as_ref()
        .map_or("of your config".to_owned(), |namespace| format!("in {namespace}"));
    let list = |all: &[String]| (!all.is_empty()).then(|| all.join(", "));
    let facts = [
        ("version", version.as_ref().map(ToString::to_string)),
        ("image", image.clone()),
        ("inside", list(&addresses.inside)),
        ("outside", list(&addresses.outside)),
        ("node port", addresses.node_port.map(|port| port.to_string())),
        (
            "clusters",
            clusters.as_ref().map(|counts| match counts.hibernated {
                0 => format!("{} of {} connected", counts.connected, counts.all),
                hibernated => {
                    format!(
                        "{} of {} connected, {hibernated} hibernated",
                        counts.connected, counts.all
                    )
                }
            }),
        ),
        ("cluster", cluster.as_ref().map(ToString::to_string)),
        ("hub", hub.as_ref().map(ToString::to_string)),
        ("class", class.clone()),
        ("pools", pools.as_ref().map(|all| all.join(" "))),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(format!("  {name:<9} {}", value?)));
    [format!("{part} {location}: {state}: {reason}")].into_iter().chain(facts)
}

pub(crate) async fn run(Args { location, format }: Args) -> Result<(), Failure> {
    let hub = Settings::if_any()?.map(Client::new);
    let report = status::report(location.target(Period::from_secs(30)).await, hub.as_ref()).await?;
    if format.is_json() {
        output::json(&report)?;
    } else {
        report.warnings.iter().for_each(output::warning);
        let domain = report.cluster_domain.iter().map(|domain| format!("cluster domain: {domain}"));
        output::lines(report.parts.iter().flat_map(describe).chain(domain))?;
    }
    match report.parts.iter().find(|part_status| part_status.state != ReadinessState::Ready) {
        _ if report.parts.is_empty() => Err(Failure::failed(
            "no part of towline is in this cluster, and no config for a hub; see: towline install --help",
        )),
        Some(part_status) => Err(Failure::failed(format!(
            "the {} is not ready; for the cause, run: towline doctor",
            part_status.part
        ))),
        None => Ok(()),
    }
}
