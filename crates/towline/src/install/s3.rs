//! `towline install s3`

use clap::value_parser;
use serde::Serialize;
use towline_api::{LabelKey, ObjectName, Quantity};
use towline_install::Part;
use towline_install::s3::{InstalledS3, S3Installer};
use towline_runtime::Failure;
use towline_s3::Endpoint;

use super::flags::{SharedArgs, as_map};
use super::report::{dry_run, print_change};
use crate::flag_value::key_value;
use crate::output;
use crate::s3::store_specs;

const HELP: &str = "\
Examples:
  # On a volume, with buckets for this cluster's claims
  towline install s3 --image IMAGE --volume-size 500Gi

  # Three replicas on PostgreSQL, over a cloud whose credentials are in the Secret cloud
  towline install s3 --image IMAGE --replicas 3 --database-secret db --store cloud=s3://data --env-secret cloud

  # Manage it
  kubectl exec -n towline deployment/towline-s3 -- towline s3 status";

/// Install the S3 service, which gives buckets to ObjectBucketClaims
#[derive(clap::Args, Serialize)]
#[command(after_help = HELP)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// The size of the volume for the index and the default store [default: 50Gi]
    #[arg(long, value_name = "SIZE")]
    volume_size: Option<Quantity>,
    /// The storage class of that volume [default: the cluster's default class]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<ObjectName>,
    /// A store in a cloud, with its credentials in --env-secret; may be repeated [default: a folder on the
    /// volume]
    #[arg(long, value_name = "NAME=URL")]
    store: Option<Vec<String>>,
    /// An existing PersistentVolumeClaim to use as a store of the same name; may be repeated
    #[arg(long, value_name = "NAME")]
    store_volume: Option<Vec<ObjectName>>,
    /// A Secret whose key "url" holds the postgres:// URL of a database for the index; the service then has no
    /// volume of its own
    #[arg(long, value_name = "NAME")]
    database_secret: Option<ObjectName>,
    /// How many pods to run; more than one needs --database-secret [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    replicas: Option<u8>,
    /// The URL at which clients outside the cluster reach the service
    #[arg(long, value_name = "URL")]
    endpoint_url: Option<Endpoint>,
    /// Give the Service a load balancer; it requires --endpoint-url
    #[arg(long)]
    load_balancer: bool,
    /// An annotation for the Service, such as a setting of its load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// A kubernetes.io/tls Secret with the certificate to serve [default: a certificate from the service's
    /// own CA]
    #[arg(long, value_name = "NAME")]
    tls_secret: Option<ObjectName>,
    /// Do not serve this cluster's claims, which takes the right to write Secrets in every namespace
    #[arg(long)]
    no_claims: bool,
    /// A Secret whose key "kubeconfig" has a context for each other cluster whose claims are served; it
    /// requires --endpoint-url
    #[arg(long, value_name = "NAME")]
    fleet_secret: Option<ObjectName>,
    /// Log every request
    #[arg(long)]
    access_log: bool,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

pub(super) async fn install(args: Args) -> Result<(), Failure> {
    let stores = store_specs(args.store.as_deref().unwrap_or_default())?;
    if let Some(folder) = stores.iter().find(|store| store.url.is_folder()) {
        return Err(Failure::input(format!(
            "--store {}: a pod has no such folder; name a volume with --store-volume",
            folder.name
        )));
    }
    let shared = &args.shared;
    let installer = S3Installer { changes: shared.changes(Part::S3, &args)?, adopt: shared.adopt };
    if shared.dry_run {
        return dry_run(&installer, shared).await;
    }
    let InstalledS3 { namespace, storage_class, master_key_secret } =
        installer.install(&shared.location.target(shared.timeout).await?, &print_change).await?;
    let lines = [
        Some(format!("The S3 service is ready in {namespace}, at https://towline-s3.{namespace}.svc.")),
        storage_class.map(|name| format!("Claims with the StorageClass {name} get a bucket.")),
        Some(format!("Manage it with: kubectl exec -n {namespace} deployment/towline-s3 -- towline s3 status")),
        Some("Keep a copy of its master key outside the cluster, since no data can be read without it:".to_owned()),
        Some(format!("  kubectl get secret -n {namespace} {master_key_secret} -o 'jsonpath={{.data.master\\.key}}' | base64 -d > master.key")),
    ];
    output::lines(lines.into_iter().flatten())
}
