//! `towline s3 bucket`

use towline_api::ParseError;
use towline_runtime::Failure;
use towline_s3::admin::{BucketInfo, Call, Limit};
use towline_s3::{BucketName, ClassName, Quota, Size};

use super::{Service, say};
use crate::output::{self, Format};

/// List, create, change and delete buckets
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline s3 bucket create photos --max-size 100Gi\n  towline s3 bucket list"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the buckets, with what each holds
    #[command(alias = "ls", after_help = "Example:\n  towline s3 bucket list -o json")]
    List(Format),
    /// Create a private bucket
    #[command(
        after_help = "Example:\n  towline s3 bucket create archive --class cold --max-objects 1000000"
    )]
    Create {
        /// The bucket's name
        name: BucketName,
        /// The class that places the bucket's data
        #[arg(long, value_name = "NAME", default_value = "default")]
        class: ClassName,
        #[command(flatten)]
        quotas: Quotas,
    },
    /// Change a bucket's quotas, or share it with another cluster's claims
    #[command(
        after_help = "Example:\n  towline s3 bucket set photos --max-size 1Ti --max-objects none"
    )]
    Set {
        /// The bucket's name
        name: BucketName,
        #[command(flatten)]
        quotas: Quotas,
        /// Let the StorageClasses of this context of --fleet-kubeconfig name the bucket; may be repeated
        #[arg(long, value_name = "CLUSTER")]
        share_with: Vec<String>,
        /// Undo --share-with; claims that are already bound keep their keys
        #[arg(long, value_name = "CLUSTER")]
        unshare_with: Vec<String>,
    },
    /// Delete a bucket, which must be empty unless you pass --force
    #[command(alias = "rm", after_help = "Example:\n  towline s3 bucket delete photos")]
    Delete {
        /// The bucket's name
        name: BucketName,
        /// First erase every object and version in the bucket
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Quotas {
    /// The most bytes that the bucket may hold, with earlier versions and unfinished uploads, or "none"
    #[arg(long, value_name = "SIZE", value_parser = limit)]
    max_size: Option<Limit>,
    /// The most objects that the bucket may hold, with earlier versions, or "none"
    #[arg(long, value_name = "N", value_parser = limit)]
    max_objects: Option<Limit>,
}

fn limit(text: &str) -> Result<Limit, ParseError> {
    if text == "none" {
        Ok(Limit::Unlimited)
    } else {
        text.parse().map(|Size(number)| Limit::At(number))
    }
}

fn row(bucket: &BucketInfo) -> [String; 7] {
    let of = |quota: Option<String>| quota.map(|most| format!(" of {most}")).unwrap_or_default();
    [
        bucket.name.to_string(),
        bucket.class.to_string(),
        format!("{}{}", bucket.objects, of(bucket.quota.objects.map(|most| most.to_string()))),
        format!(
            "{}{}",
            Size(bucket.bytes),
            of(bucket.quota.bytes.map(|most| Size(most).to_string()))
        ),
        output::json_name(&bucket.versioning),
        if bucket.is_public { "public" } else { "private" }.to_owned(),
        output::commas(&bucket.claim),
    ]
}

pub(super) async fn run(Args { command, service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    let (call, done) = match command {
        Command::List(format) => {
            let buckets: Vec<BucketInfo> = client.ask(&Call::ListBuckets).await?;
            return format.list(
                &buckets,
                ["NAME", "CLASS", "OBJECTS", "SIZE", "VERSIONING", "ACCESS", "CLAIM"],
                row,
            );
        }
        Command::Create { name, class, quotas } => {
            let number =
                |limit| if let Some(Limit::At(number)) = limit { Some(number) } else { None };
            let quota =
                Quota { bytes: number(quotas.max_size), objects: number(quotas.max_objects) };
            (
                Call::CreateBucket { name: name.clone(), class, quota },
                format!("Created the bucket {name}."),
            )
        }
        Command::Set {
            name,
            quotas: Quotas { max_size: bytes, max_objects: objects },
            share_with: share,
            unshare_with: unshare,
        } => {
            if bytes.or(objects).is_none() && share.is_empty() && unshare.is_empty() {
                return Err(Failure::input(
                    "give --max-size, --max-objects, --share-with or --unshare-with",
                ));
            }
            (
                Call::SetBucket { name: name.clone(), bytes, objects, share, unshare },
                format!("Changed the bucket {name}."),
            )
        }
        Command::Delete { name, force } => (
            Call::DeleteBucket { name: name.clone(), erases: force },
            format!("Deleted the bucket {name}."),
        ),
    };
    client.change(&call).await?;
    say(done)
}
