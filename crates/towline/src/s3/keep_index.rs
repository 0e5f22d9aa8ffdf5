//! `towline s3 keep-index`

use towline_runtime::Failure;
use towline_s3::admin::{Call, Status};

use super::{POLL_INTERVAL, Service, say};

/// Go on with this service's index, after `status` has reported that another wrote to the same stores
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  towline s3 keep-index --yes

Whatever was written only through the other service is lost for good. So first copy what you need from that
service, and then stop it.")]
pub(crate) struct Args {
    /// Confirm that the other service's changes are given up
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    service: Service,
}

pub(super) async fn run(Args { yes, service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    let Status { buckets, objects, is_forked, .. } = client.ask(&Call::Status).await?;
    if is_forked && !yes {
        return Err(Failure::input(format!(
            "this keeps only this index, with its {buckets} buckets and {objects} objects, and erases whatever was written only through the other; to go on, give --yes"
        )));
    }
    client.change(&Call::ResolveFork).await?;
    let cleared = async {
        while client.ask::<Status>(&Call::Status).await?.is_forked {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        say("This index is kept, and the other's changes have been removed from the journal.")
    };
    let still_forked = |_| {
        Err(Failure::failed(
            "the other service still writes to the stores; stop it, and run this again",
        ))
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), cleared)
        .await
        .unwrap_or_else(still_forked)
}
