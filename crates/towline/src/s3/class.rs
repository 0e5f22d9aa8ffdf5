//! `towline s3 class`

use towline_runtime::Failure;
use towline_s3::admin::{Call, ClassInfo, Status};
use towline_s3::{Class, ClassName, Placement, StoreName};

use super::status::copying;
use super::{Service, Waiting, say};
use crate::output::{self, Format};

/// List, set and delete the classes, which say on which stores a bucket's data is kept
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline s3 class set safe --mirror a,cloud\n  towline s3 class set bulk --spread a,b,c --copies 2"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the classes
    #[command(alias = "ls", after_help = "Example:\n  towline s3 class list")]
    List(Format),
    /// Create or replace a class; the data that its buckets already have is copied or moved to match
    #[command(alias = "create", group = clap::ArgGroup::new("placement").required(true), after_help = "\
Examples:
  towline s3 class set safe --mirror a,cloud
  towline s3 class set bulk --spread a,b,c --copies 2

  # Keep taking writes while one of three stores is down
  towline s3 class set default --mirror --min-copies 2")]
    Set {
        /// The class's name
        name: ClassName,
        /// Keep a copy on each of these stores, or on every store if none is named
        #[arg(long, value_name = "STORE,...", value_delimiter = ',', num_args = 0..=1, group = "placement")]
        mirror: Option<Vec<StoreName>>,
        /// With --mirror, acknowledge a write once this many stores have it [default: all]
        #[arg(long, value_name = "N", conflicts_with = "spread")]
        min_copies: Option<usize>,
        /// Spread the data over these stores, or over every store if none is named
        #[arg(long, value_name = "STORE,...", value_delimiter = ',', num_args = 0..=1, group = "placement")]
        spread: Option<Vec<StoreName>>,
        /// With --spread, keep this many copies of everything [default: 1]
        #[arg(long, value_name = "N", conflicts_with = "mirror")]
        copies: Option<usize>,
        /// Allow a change after which the class keeps fewer copies of the data that it already has
        #[arg(long)]
        drop_copies: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a class that no bucket has
    #[command(alias = "rm", after_help = "Example:\n  towline s3 class delete bulk")]
    Delete {
        /// The class's name
        name: ClassName,
    },
}

pub(super) const TITLES: [&str; 5] = ["CLASS", "PLACEMENT", "STORES", "COPIES", "NEEDED TO WRITE"];

pub(super) fn row(info: &ClassInfo) -> [String; 5] {
    let placement =
        if matches!(info.class.placement, Placement::Mirror { .. }) { "mirror" } else { "spread" };
    let stores = if info.class.stores.is_empty() {
        "all".to_owned()
    } else {
        output::commas(&info.class.stores)
    };
    [
        info.name.to_string(),
        placement.to_owned(),
        stores,
        info.copies.to_string(),
        info.required_copies.to_string(),
    ]
}

pub(super) async fn run(Args { command, service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    match command {
        Command::List(format) => {
            format.list(&client.ask::<Status>(&Call::Status).await?.classes, TITLES, row)
        }
        Command::Set { name, mirror, min_copies, spread, copies, drop_copies, waiting } => {
            let placement = if mirror.is_some() {
                Placement::Mirror { min_copies }
            } else {
                Placement::Spread { copies: copies.unwrap_or(1) }
            };
            let class =
                Class { placement, stores: mirror.or(spread).into_iter().flatten().collect() };
            client
                .change(&Call::SetClass { name: name.clone(), class, drops_copies: drop_copies })
                .await?;
            waiting.until_done(&client, |status| Ok(copying(status))).await?;
            say(format_args!("Set the class {name}."))
        }
        Command::Delete { name } => {
            client.change(&Call::DeleteClass { name: name.clone() }).await?;
            say(format_args!("Deleted the class {name}."))
        }
    }
}
