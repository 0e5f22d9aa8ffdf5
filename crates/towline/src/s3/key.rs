//! `towline s3 key`

use towline_api::Period;
use towline_runtime::Failure;
use towline_s3::admin::{Call, Environment, IssuedKey, KeyInfo};
use towline_s3::{Access, BucketName, Client, KeyName};

use super::{Service, say};
use crate::output::{self, Format};

/// List, create, rotate and delete access keys, and say which buckets each reaches
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline s3 key create app --write photos --read assets > app.env\n  towline s3 key rotate app > app.env"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    service: Service,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the keys, without their secrets
    #[command(alias = "ls", after_help = "Example:\n  towline s3 key list")]
    List(Format),
    /// Create a key, and print it as variables for S3's clients
    #[command(
        after_help = "Example:\n  towline s3 key create app --write photos --read assets > app.env"
    )]
    Create {
        /// The key's name
        name: KeyName,
        #[command(flatten)]
        grants: Grants,
        /// Let the key create buckets, which it then owns
        #[arg(long)]
        create_buckets: bool,
        /// Let the key reach every bucket, and run these commands
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Give a key access to more buckets, or another level of access
    #[command(after_help = "Example:\n  towline s3 key grant app --read logs")]
    Grant {
        /// The key's name
        name: KeyName,
        #[command(flatten)]
        grants: Grants,
    },
    /// Take a key's access to some buckets away
    #[command(after_help = "Example:\n  towline s3 key revoke app logs")]
    Revoke {
        /// The key's name
        name: KeyName,
        /// The buckets
        #[arg(value_name = "BUCKET", required = true)]
        buckets: Vec<BucketName>,
    },
    /// Give a key a new id and secret, and print them; the earlier ones work for a while longer
    #[command(
        after_help = "Examples:\n  towline s3 key rotate app > app.env\n  towline s3 key rotate app --overlap 0s    # after a leak"
    )]
    Rotate {
        /// The key's name
        name: KeyName,
        /// How long the earlier id and secret go on working
        #[arg(long, value_name = "DURATION", default_value = "24h")]
        overlap: Period,
        #[command(flatten)]
        format: Format,
    },
    /// Print a key's current id and secret again
    #[command(after_help = "Example:\n  towline s3 key show app > app.env")]
    Show {
        /// The key's name
        name: KeyName,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a key at once; its buckets stay
    #[command(alias = "rm", after_help = "Example:\n  towline s3 key delete app")]
    Delete {
        /// The key's name
        name: KeyName,
    },
}

#[derive(clap::Args)]
struct Grants {
    /// Buckets in which the key lists and reads objects
    #[arg(long, value_name = "BUCKET,...", value_delimiter = ',')]
    read: Vec<BucketName>,
    /// Buckets in which the key also writes and deletes objects
    #[arg(long, value_name = "BUCKET,...", value_delimiter = ',')]
    write: Vec<BucketName>,
    /// Buckets in which the key also sets the policy, versioning, lifecycle rules, CORS and locks
    #[arg(long, value_name = "BUCKET,...", value_delimiter = ',')]
    manage: Vec<BucketName>,
}

impl Grants {
    /// Returns the grants with the highest level last, so that it wins if a bucket is named twice.
    fn list(self) -> Vec<(BucketName, Access)> {
        let levels =
            [(self.read, Access::Read), (self.write, Access::Write), (self.manage, Access::Manage)];
        levels
            .into_iter()
            .flat_map(|(names, access)| names.into_iter().map(move |name| (name, access)))
            .collect()
    }
}

fn row(key: &KeyInfo) -> [String; 5] {
    let grants =
        key.buckets.iter().map(|(name, access)| format!("{name}:{}", output::json_name(access)));
    let access = match key.is_admin {
        true => "admin".to_owned(),
        false => output::commas(
            key.creates_buckets.then(|| "create-buckets".to_owned()).into_iter().chain(grants),
        ),
    };
    let overlap = key.overlap_ends.map(|end| format!("{end:.0}"));
    [
        key.name.to_string(),
        key.access_key_id.clone(),
        access,
        overlap.unwrap_or_default(),
        output::commas(&key.claim),
    ]
}

async fn issue(client: &Client, call: Call, format: Format) -> Result<(), Failure> {
    let key: IssuedKey = client.ask(&call).await?;
    if format.is_json() {
        return output::secret(&format!("{:#}\n", serde_json::json!(key)));
    }
    let environment = Environment {
        endpoint: key.endpoint.parse().map_err(Failure::failed)?,
        access_key_id: key.access_key_id,
        secret_access_key: key.secret_access_key,
        ca_bundle: client.environment().ca_bundle.clone(),
    };
    output::secret(&environment.expose())
}

pub(super) async fn run(Args { command, service }: Args) -> Result<(), Failure> {
    let client = service.client()?;
    let (name, grants) = match command {
        Command::List(format) => {
            let keys: Vec<KeyInfo> = client.ask(&Call::ListKeys).await?;
            return format.list(&keys, ["NAME", "ID", "ACCESS", "OVERLAP ENDS", "CLAIM"], row);
        }
        Command::Create { name, grants, create_buckets, admin, format } => {
            let call = Call::CreateKey {
                name,
                is_admin: admin,
                creates_buckets: create_buckets,
                grants: grants.list(),
            };
            return issue(&client, call, format).await;
        }
        Command::Rotate { name, overlap, format } => {
            return issue(&client, Call::RotateKey { name, overlap }, format).await;
        }
        Command::Show { name, format } => {
            return issue(&client, Call::ShowKey { name }, format).await;
        }
        Command::Delete { name } => {
            client.change(&Call::DeleteKey { name: name.clone() }).await?;
            return say(format_args!("Deleted the key {name}."));
        }
        Command::Grant { name, grants } => (
            name,
            Vec::from_iter(
                grants.list().into_iter().map(|(bucket, access)| (bucket, Some(access))),
            ),
        ),
        Command::Revoke { name, buckets } => {
            (name, buckets.into_iter().map(|bucket| (bucket, None)).collect())
        }
    };
    if grants.is_empty() {
        return Err(Failure::input("give --read, --write or --manage"));
    }
    client.change(&Call::Grant { name: name.clone(), grants }).await?;
    say(format_args!("Changed the key {name}."))
}
