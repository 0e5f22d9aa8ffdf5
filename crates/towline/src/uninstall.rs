//! `towline uninstall`

use towline_api::Period;
use towline_install::Part;
use towline_runtime::Failure;

use crate::install::{TargetArgs, print_change};
use crate::output;

/// Remove a component that `towline install` deployed; its data is kept unless you pass --delete-data
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline uninstall agent\n  towline uninstall hub --delete-data\n  towline uninstall    # the hub and the agent"
)]
pub(crate) struct Args {
    /// The component to remove [default: the hub and the agent]
    #[arg(value_parser = ["hub", "agent", "edge", "balancer", "s3"])]
    part: Option<String>,
    /// Also delete the component's volume and Secrets; a hub's agents are then locked out for good, and an S3
    /// service's master key is lost
    #[arg(long)]
    delete_data: bool,
    #[command(flatten)]
    location: TargetArgs,
    /// How long the removal of each component may take
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
}

pub(crate) async fn run(
    Args { part, delete_data, location, timeout }: Args,
) -> Result<(), Failure> {
    let target = location.target(timeout).await?;
    if target.client.goes_through_a_hub().await? {
        return Err(Failure::input(
            "this kubeconfig leads through a hub, and the way would be cut half way; use the cluster's own",
        ));
    }
    let mut installations = Vec::new();
    let named = Part::ALL.into_iter().find(|each| part == Some(each.to_string()));
    // Every site in the cluster may depend on the edge, the balancer and S3, so those are removed only by
    // name.
    for each in named.map_or(vec![Part::Agent, Part::Hub], |part| vec![part]) {
        installations.push(target.find(each).await?);
    }
    let mut has_found = false;
    for installation in installations {
        let cluster = installation.cluster().await;
        if installation.uninstall(delete_data, &print_change).await? {
            let rest = cluster
                .map(|name| {
                    format!(" Its hub still lists it, until: towline cluster remove {name}")
                })
                .unwrap_or_default();
            output::lines(
                [format!(
                    "The {} is removed from the namespace {}, which stays.{rest}",
                    installation.part, installation.namespace
                )]
                .into_iter(),
            )?;
            has_found = true;
        }
    }
    if !has_found {
        output::note(format_args!(
            "No {} is installed there.",
            part.as_deref().unwrap_or("hub or agent")
        ));
    }
    Ok(())
}
