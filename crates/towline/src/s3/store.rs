//! `towline s3 store`

use towline_runtime::Failure;
use towline_s3::admin::{Call, Status, StoreInfo};
use towline_s3::{Size, StoreName, StoreSpec};

use super::status::{copying, scrubbing};
use super::{Service, Waiting, say};
use crate::output::{self, Format};

/// List, add and drain the stores that hold the data
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline s3 store add b=file:///mnt/b --wait\n  towline s3 store drain a --wait"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the stores, with the state of each and what it holds
    #[command(alias = "ls", after_help = "Example:\n  towline s3 store list")]
    List(Format),
    /// Add a store, or take one back into use that has been emptied or is being drained
    #[command(after_help = "\
Examples:
  towline s3 store add b=file:///mnt/b --wait
  towline s3 store add 'cloud=s3://backups/towline?endpoint=https://s3.example.com'

A folder is on the service's machine, and a cloud's credentials are in the service's environment. Classes that
mirror on all stores then copy their data to the new store.")]
    Add {
        /// The store's name, and its file://, s3://, az:// or gs:// URL
        // This is read as text, because clap's error would print it with any secret.
        #[arg(value_name = "NAME=URL")]
        store: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Move a store's data to the other stores, and then remove it; the store may be dead
    #[command(after_help = "Example:\n  towline s3 store drain a --wait")]
    Drain {
        /// The store's name
        name: StoreName,
        #[command(flatten)]
        waiting: Waiting,
    },
}

pub(super) const TITLES: [&str; 6] = ["STORE", "STATE", "BLOBS", "SIZE", "FREE", "URL"];

pub(super) fn row(store: &StoreInfo) -> [String; 6] {
    [
        store.name.to_string(),
        output::commas(
            [output::json_name(&store.state)]
                .into_iter()
                .chain(store.is_draining.then(|| "draining".to_owned())),
        ),
        store.blobs.to_string(),
        Size(store.bytes).to_string(),
        output::commas(store.free_bytes.map(Size)),
        store.url.to_string(),
    ]
}

fn draining(status: &Status, name: &StoreName) -> Result<Option<String>, Failure> {
    let Some(store) = status.stores.iter().find(|store| store.name == *name) else {
        return Ok(None);
    };
    if status.rebalance.is_none()
        && status.lost_blobs > 0
        && store.blobs <= status.lost_blobs
        && store.blobs > 0
    {
        let message = format!(
            "the store {name} stays until these objects, of which no good copy is left, are deleted or uploaded again"
        );
        return Err(Failure { excerpt: status.lost_objects.clone(), ..Failure::failed(message) });
    }
    Ok(Some(format!("{} blobs of {} are left on {name}", store.blobs, Size(store.bytes))))
}

pub(super) async fn run(Args { command, service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    match command {
        Command::List(format) => {
            format.list(&client.ask::<Status>(&Call::Status).await?.stores, TITLES, row)
        }
        Command::Add { store, waiting } => {
            let store: StoreSpec = store.parse().map_err(Failure::input)?;
            let name = store.name.clone();
            client.change(&Call::AddStore { store }).await?;
            waiting.until_done(&client, |status| Ok(copying(status).or(scrubbing(status)))).await?;
            say(format_args!("Added the store {name}."))
        }
        Command::Drain { name, waiting } => {
            client.change(&Call::DrainStore { name: name.clone() }).await?;
            match waiting.until_done(&client, |status| draining(status, &name)).await? {
                Some(_) => say(format_args!("The store {name} is drained, and has been removed.")),
                None => say(format_args!(
                    "The store {name} is being drained. `towline s3 status` shows the progress."
                )),
            }
        }
    }
}
