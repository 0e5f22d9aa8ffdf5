//! `towline upgrade`

use clap::builder::RangedU64ValueParser;
use towline_api::Image;
use towline_api::{ClusterName, LabelKey, LabelValue, Period};
use towline_client::Client;
use towline_install::upgrade::{ClusterUpgrade, FleetUpgrade, TargetImage, UpgradeOutcome};
use towline_runtime::Failure;

use crate::flag_value;
use crate::output::{self, Format};

const HELP: &str = "\
An agent whose new pod does not connect keeps its old pod, and no later wave starts.

Examples:
  towline upgrade --tag 0.2.0
  towline upgrade --image IMAGE --label env=test
  towline upgrade --tag 0.2.0 --waves 1,10,100";

/// Upgrade the hub's agents in waves, each through its own tunnel
#[derive(clap::Args)]
#[command(after_help = HELP, group = clap::ArgGroup::new("release").args(["image", "tag"]).required(true))]
pub(crate) struct Args {
    /// The clusters whose agents to upgrade, in this order [default: all clusters, by name]
    #[arg(value_name = "CLUSTER")]
    clusters: Vec<ClusterName>,
    /// The new image for every agent
    #[arg(long, value_name = "REF")]
    image: Option<Image>,
    /// The new tag for whichever image each agent already runs
    #[arg(long)]
    tag: Option<String>,
    /// Upgrade only the clusters with this label; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = flag_value::label)]
    labels: Vec<(LabelKey, LabelValue)>,
    /// The number of clusters in each wave; the last number repeats
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,5,25", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    waves: Vec<usize>,
    /// How long to wait for each agent's new pod to connect
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
    #[command(flatten)]
    format: Format,
}

fn describe(ClusterUpgrade { cluster, wave, result, reason }: &ClusterUpgrade) -> String {
    let wave = wave.map(|wave| format!(" in wave {wave}")).unwrap_or_default();
    format!("{cluster} {}{wave}: {reason}", output::json_name(result))
}

pub(crate) async fn run(
    hub: &Client,
    Args { clusters, image, tag, labels, waves, timeout, format }: Args,
) -> Result<(), Failure> {
    let release =
        image.map_or_else(|| TargetImage::Tag(tag.unwrap_or_default()), TargetImage::Image);
    let upgrade = FleetUpgrade {
        release,
        clusters,
        labels: flag_value::unique_labels(labels)?,
        waves,
        timeout,
    };
    let show = |line: &ClusterUpgrade| match format.is_json() {
        true => output::note(describe(line)),
        false => drop(output::lines([describe(line)].into_iter())),
    };
    let lines = upgrade.run(hub, &show).await?;
    let count = |outcome| lines.iter().filter(|line| line.result == outcome).count();
    let outcomes = [
        UpgradeOutcome::Upgraded,
        UpgradeOutcome::Unchanged,
        UpgradeOutcome::Skipped,
        UpgradeOutcome::Failed,
        UpgradeOutcome::Untouched,
    ];
    let counts: Vec<_> = outcomes
        .into_iter()
        .filter(|outcome| count(*outcome) > 0)
        .map(|outcome| format!("{} {}", count(outcome), output::json_name(&outcome)))
        .collect();
    if format.is_json() {
        output::json(&lines)?;
    }
    match count(UpgradeOutcome::Failed) {
        0 if count(UpgradeOutcome::Skipped) == lines.len() => {
            Err(Failure::failed("no agent could be upgraded from here"))
        }
        0 => {
            output::note(counts.join(", "));
            Ok(())
        }
        _ => Err(Failure::failed(format!("the upgrade stopped: {}", counts.join(", ")))),
    }
}
