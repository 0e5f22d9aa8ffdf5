//! `towline install hub`. Each flag that is an option is serialised under the chart's name for it.

use clap::value_parser;
use serde::Serialize;
use towline_api::{Domain, HubUrl, LabelKey, ObjectName, Quantity};
use towline_install::hub::{ConfigOutcome, Database};
use towline_install::{Part, hub};
use towline_runtime::Failure;

use super::flags::{LinkArgs, SharedArgs, as_map};
use super::report::{domain_line, dry_run, print_change};
use crate::flag_value::key_value;
use crate::{output, storage};

pub(super) const HELP: &str = "\
Examples:
  # Behind a Service of type LoadBalancer, on a volume
  towline install hub --image IMAGE

  # Behind an Ingress
  towline install hub --image IMAGE --ingress-host hub.example.com --tls-secret hub-tls

  # Three replicas on PostgreSQL
  TOWLINE_DATABASE=postgres://towline:PASSWORD@db.data.svc/towline \\
    towline install hub --image IMAGE --replicas 3 --url https://hub.example.com

  # An upgrade: every other option stays
  towline install hub --image NEWER_IMAGE

Environment:
  TOWLINE_CONFIG       the config to write [default: ~/.config/towline/config.yaml]
  TOWLINE_HUB_SECRET   with --database, the secret of the hub whose data is in it";

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// The URL at which agents and clients reach the hub [default: that of its Ingress, its load balancer
    /// or its Service]
    #[arg(long)]
    url: Option<HubUrl>,
    /// A kubernetes.io/tls Secret with the certificate for the hub's URL [default: a certificate from the
    /// hub's own CA]
    #[arg(long, value_name = "NAME")]
    tls_secret: Option<ObjectName>,
    /// Expose the hub through an Ingress for this host, instead of through a load balancer
    #[arg(long, value_name = "HOST")]
    ingress_host: Option<Domain>,
    /// The class of the hub's Ingress [default: the cluster's default class]
    #[arg(long, value_name = "NAME")]
    ingress_class: Option<ObjectName>,
    /// An annotation for the hub's Ingress; may be repeated
    #[arg(long = "ingress-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    ingress_annotations: Vec<(LabelKey, String)>,
    /// An annotation for the Service, such as a setting of its load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// Give the hub's Service an address only inside the cluster, with no load balancer
    #[arg(long)]
    disable_load_balancer: bool,
    /// Expose the hub on this port of every node, instead of through a load balancer; it requires --url
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    node_port: Option<u16>,
    /// The size of the volume for the hub's data [default: 5Gi]
    #[arg(long, value_name = "SIZE")]
    db_volume_size: Option<Quantity>,
    /// The storage class of the hub's volume [default: the cluster's default class]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<ObjectName>,
    /// A postgres:// URL of a database to use instead of a volume; if it has a password, pass it in
    /// TOWLINE_DATABASE
    // The URL is read as text, because clap's error would print it with its password.
    #[arg(long, env = "TOWLINE_DATABASE", value_name = "URL", hide_env_values = true)]
    #[serde(skip)]
    database: Option<String>,
    /// An existing Secret whose key "url" holds the database's URL, instead of --database
    #[arg(long, value_name = "NAME", conflicts_with = "database")]
    database_secret: Option<ObjectName>,
    /// Confirm that you have moved the hub's data, to switch between a volume and a database
    #[arg(long)]
    #[serde(skip)]
    data_moved: bool,
    #[command(flatten)]
    #[serde(flatten)]
    link: LinkArgs,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

impl Args {
    fn installer(&self) -> Result<hub::HubInstaller, Failure> {
        self.database
            .as_deref()
            .and_then(storage::exposed_password_warning)
            .into_iter()
            .for_each(output::warning);
        let secret =
            storage::secret_from::<towline_pki::Passphrase>("", None, "TOWLINE_HUB_SECRET")?
                .map(|secret| secret.expose().to_owned());
        Ok(hub::HubInstaller {
            changes: self.link.with_outer_ca(self.shared.changes(Part::Hub, self)?)?,
            database: self.database.clone().map(|url| Database { url, secret }),
            is_data_moved: self.data_moved,
            adopt: self.shared.adopt,
        })
    }
}

pub(super) async fn install(args: Args) -> Result<(), Failure> {
    let installer = args.installer()?;
    let shared = &args.shared;
    if shared.dry_run {
        return dry_run(&installer, shared).await;
    }
    let target = shared.location.target(shared.timeout).await?;
    let path = towline_client::config_path()?;
    let hub::InstalledHub { namespace, url, reached_at, domain, config } =
        installer.install(&target, &path, &print_change).await?;
    let access = match &reached_at {
        Some(at) => format!("The fleet page is at {at}/towline/."),
        None => format!(
            "It is out of reach from here. Your config works while this runs: kubectl port-forward -n {namespace} service/towline-hub 8443:443"
        ),
    };
    let config = match config {
        ConfigOutcome::Config { path, earlier: None } => {
            format!("Your config is {}.", path.display())
        }
        ConfigOutcome::Config { path, earlier: Some(earlier) } => format!(
            "Your config is {}; the one that was there is now {}.",
            path.display(),
            earlier.display()
        ),
        ConfigOutcome::Unchanged(path) => {
            format!("Your login in {} is left as it is.", path.display())
        }
    };
    let lines = [format!("The hub is ready in {namespace}, at {url}."), access, config];
    output::lines(domain_line(domain.as_ref()).into_iter().chain(lines))
}
