//! `towline s3 serve` and `towline s3 rebuild`

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use tokio::runtime::Builder;
use towline_api::{Domain, LabelKey, ObjectName, Period};
use towline_kube::ConfigSource;
use towline_runtime::{Failure, files};
use towline_s3::{
    ClaimsOptions, Endpoint, MasterKey, Options, Rebuilt, Size, StorageOptions, StoreSpec, Tls,
};

use super::say;
use crate::flag_value::a_second_or_more;
use crate::server::{self, Logging, listen_address};
use crate::storage::{exposed_password_warning, secret_from};

const SERVE_HELP: &str = "\
Examples:
  # One folder in the data directory
  towline s3 serve --data-dir s3

  # Mirrored on two disks and a cloud
  towline s3 serve --data-dir s3 --store a=file:///mnt/a --store b=file:///mnt/b --store cloud=s3://backups/towline

  # With buckets for the ObjectBucketClaims of a cluster
  towline s3 serve --data-dir s3 --claims --endpoint-url https://s3.example.com:9000

The first start writes DIR/admin.env, with an administrator's key, and DIR/master.key. Keep a copy of the master
key elsewhere: no data can be read without it.

Environment:
  TOWLINE_MASTER_KEY     the master key itself, in place of a file
  AWS_*, AZURE_*, GOOGLE_*
                         the credentials of the stores in a cloud
  TOWLINE_STORE_NAME_*   the same for the store NAME alone, as in TOWLINE_STORE_CLOUD_AWS_ACCESS_KEY_ID";

#[derive(clap::Args)]
struct StorageArgs {
    /// The data directory (DIR), which holds admin.env and, by default, the index, the master key and a store
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// A postgres:// URL of a database for the index, which replicas share; if it has a password, pass the URL
    /// in TOWLINE_DATABASE [default: SQLite in DIR]
    // The URLs are read as text, because clap's error would print them with any password.
    #[arg(long, env = "TOWLINE_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// A store, whose URL is file:///PATH, s3://BUCKET/PREFIX, az://CONTAINER/PREFIX or gs://BUCKET/PREFIX;
    /// for several, repeat the flag or separate them with ';' [default: the folder DIR/store]
    #[arg(
        long,
        env = "TOWLINE_STORE",
        value_name = "NAME=URL",
        value_delimiter = ';',
        hide_env_values = true
    )]
    store: Vec<String>,
    /// A file with the master key [default: DIR/master.key, which the first start makes]
    #[arg(long, env = "TOWLINE_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
    /// A Secret in this pod's namespace that holds the master key, or gets it at the first start
    #[arg(long, env = "TOWLINE_MASTER_KEY_SECRET", value_name = "NAME", hide = true)]
    master_key_secret: Option<ObjectName>,
}

/// Parses the values of `--store`.
pub(crate) fn store_specs(given: &[String]) -> Result<Vec<StoreSpec>, Failure> {
    let specs = given.iter().filter(|text| !text.trim().is_empty()).map(|text| text.parse());
    specs.collect::<Result<_, _>>().map_err(|problem| Failure::input(format!("--store: {problem}")))
}

impl StorageArgs {
    fn read(self) -> Result<StorageOptions, Failure> {
        self.database
            .as_deref()
            .and_then(exposed_password_warning)
            .into_iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let database = self.database.map(|url| url.parse()).transpose();
        Ok(StorageOptions {
            data_dir: self.data_dir,
            database: database
                .map_err(|problem| Failure::input(format!("cannot use --database: {problem}")))?,
            stores: store_specs(&self.store)?,
            master_key: secret_from::<MasterKey>(
                "--master-key-file",
                self.master_key_file.as_deref(),
                "TOWLINE_MASTER_KEY",
            )?,
            master_key_secret: self.master_key_secret,
        })
    }
}

/// Run the S3 service, or one of its replicas
#[derive(clap::Args)]
#[command(after_help = SERVE_HELP)]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    storage: StorageArgs,
    /// The address to listen on: IP:PORT, or :PORT for every address
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:9000", value_parser = listen_address)]
    listen: SocketAddr,
    /// The URL at which clients reach the service; BUCKET.HOST then names a bucket too [default: the address
    /// at which it listens]
    #[arg(long, env = "TOWLINE_ENDPOINT_URL", value_name = "URL")]
    endpoint_url: Option<Endpoint>,
    /// Another DNS name of the service, which its certificate covers and under which BUCKET.DOMAIN names a
    /// bucket; may be repeated
    #[arg(long, env = "TOWLINE_DOMAIN", value_name = "DOMAIN", value_delimiter = ',')]
    domain: Vec<Domain>,
    /// A PEM file with the certificate to serve, which is read again every 10 seconds [default: a certificate
    /// from the service's own CA, which is DIR/ca.crt]
    #[arg(long, env = "TOWLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with the key of --tls-cert
    #[arg(long, env = "TOWLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A PEM file with the private CA of --tls-cert, to hand to admin.env and to claims
    #[arg(long, env = "TOWLINE_TLS_CA", value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Serve plain HTTP, for use behind a proxy that terminates TLS
    #[arg(long, env = "TOWLINE_PLAIN_HTTP", value_parser = BoolishValueParser::new())]
    plain_http: bool,
    /// Serve the ObjectBucketClaims of the kubeconfig's cluster, and create their CRDs and StorageClass if
    /// they are missing
    #[arg(long, env = "TOWLINE_CLAIMS", value_parser = BoolishValueParser::new())]
    claims: bool,
    /// The kubeconfig for --claims [default: $KUBECONFIG or ~/.kube/config, or else the pod's service account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context for --claims [default: the current context]
    #[arg(long, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Serve the claims of every context in this kubeconfig, such as `towline kubeconfig` prints for a hub's
    /// clusters; the file is read again every 10 seconds
    #[arg(long, env = "TOWLINE_FLEET_KUBECONFIG", value_name = "FILE")]
    fleet_kubeconfig: Option<PathBuf>,
    /// The name of the StorageClass that is created for claims
    #[arg(long, env = "TOWLINE_CLAIM_CLASS", value_name = "NAME", default_value = "towline")]
    claim_class: ObjectName,
    /// The provisioner whose StorageClasses are served; each service in a cluster needs its own
    #[arg(
        long,
        env = "TOWLINE_PROVISIONER",
        value_name = "NAME",
        default_value = "towline.dev/bucket"
    )]
    provisioner: LabelKey,
    /// The time from the end of one scrub to the start of the next
    #[arg(long, env = "TOWLINE_SCRUB_INTERVAL", value_name = "DURATION", default_value = "7d", value_parser = a_second_or_more)]
    scrub_interval: Period,
    /// Log every request
    #[arg(long, env = "TOWLINE_ACCESS_LOG", value_parser = BoolishValueParser::new())]
    access_log: bool,
    /// Serve /readyz, /livez and /metrics at this address, over plain HTTP [default: not served]
    #[arg(long, env = "TOWLINE_HEALTH_LISTEN", value_name = "ADDR", value_parser = listen_address)]
    health_listen: Option<SocketAddr>,
    /// How long to go on accepting connections after SIGTERM, while load balancers stop sending them
    #[arg(long, env = "TOWLINE_STOP_DELAY", value_name = "DURATION", default_value = "0s")]
    stop_delay: Period,
    /// The Service in front of this pod, whose names the certificate covers
    #[arg(long, env = "TOWLINE_SERVICE", value_name = "NAME", hide = true)]
    service: Option<ObjectName>,
    #[command(flatten)]
    logging: Logging,
}

pub(super) fn serve(args: ServeArgs) -> Result<(), Failure> {
    let tls = match (args.tls_cert.zip(args.tls_key), args.plain_http) {
        (Some(_), true) => {
            return Err(Failure::input("with --plain-http, --tls-cert does nothing"));
        }
        (Some((certificate, key)), false) => Tls::Files { certificate, key, ca: args.tls_ca },
        (None, true) => Tls::Off,
        (None, false) => Tls::Own,
    };
    if !args.claims && (args.kubeconfig.is_some() || args.context.is_some()) {
        return Err(Failure::input("--kubeconfig and --context are for --claims"));
    }
    args.fleet_kubeconfig.iter().try_for_each(|path| files::read_text(path).map(drop))?;
    let claims = ClaimsOptions {
        own: args
            .claims
            .then(|| ConfigSource::find(args.kubeconfig, args.context))
            .transpose()
            .map_err(Failure::input)?,
        fleet: args.fleet_kubeconfig.map(ConfigSource::file),
        storage_class: args.claim_class.to_string(),
        provisioner: args.provisioner.to_string(),
    };
    server::run(&args.logging, Builder::new_multi_thread(), async |stop| {
        let options = Options {
            storage: args.storage.read()?,
            listen: args.listen,
            endpoint: args.endpoint_url,
            domains: args.domain,
            service: args.service,
            tls,
            claims,
            scrub_interval: args.scrub_interval,
            access_log: args.access_log,
            health_listen: args.health_listen,
            stop_delay: args.stop_delay,
        };
        towline_s3::serve(options, stop).await
    })
}

/// Make the index again from the stores and the master key
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  towline s3 rebuild --data-dir s3

  # On a new machine: one store is enough, since its journal names the others
  towline s3 rebuild --data-dir s3 --master-key-file saved.key --store a=file:///mnt/a

Stop the service that uses DIR first. If the rebuild fails, the index stays as it was.")]
pub(crate) struct RebuildArgs {
    #[command(flatten)]
    storage: StorageArgs,
    /// Go on although some changes are on no store that can be read; deleted objects may then come back, and
    /// recent ones may be lost
    #[arg(long)]
    allow_missing: bool,
    #[command(flatten)]
    logging: Logging,
}

pub(super) fn rebuild(args: RebuildArgs) -> Result<(), Failure> {
    server::run(&args.logging, Builder::new_multi_thread(), async |stop| {
        let options = args.storage.read()?;
        let Rebuilt { buckets, objects, bytes } = tokio::select! {
            rebuilt = towline_s3::rebuild(&options, args.allow_missing) => rebuilt?,
            () = stop => return Err(Failure::failed("the rebuild was interrupted")),
        };
        say(format_args!(
            "The index is rebuilt. Buckets: {buckets}. Objects: {objects}, of {}.",
            Size(bytes)
        ))
    })
}
