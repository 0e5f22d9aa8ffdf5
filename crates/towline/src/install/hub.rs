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
    /// Where agents and clients reach it [default: its Ingress, its load balancer, or its Service]
    #[arg(long)]
    url: Option<HubUrl>,
    /// A kubernetes.io/tls Secret with the certificate for that URL [default: the hub's own]
    #[arg(long, value_name = "NAME")]
    tls_secret: Option<ObjectName>,
    /// Make an Ingress for this host, in place of a load balancer
    #[arg(long, value_name = "HOST")]
    ingress_host: Option<Domain>,
    /// [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    ingress_class: Option<ObjectName>,
    /// May be repeated
    #[arg(long = "ingress-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    ingress_annotations: Vec<(LabelKey, String)>,
    /// For the load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// Give its Service an address inside the cluster only
    #[arg(long)]
    disable_load_balancer: bool,
    /// Listen on this port of every node, in place of a load balancer
    #[arg(long, value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    node_port: Option<u16>,
    /// The size of its volume [default: 5Gi]
    #[arg(long, value_name = "SIZE")]
    db_volume_size: Option<Quantity>,
    /// Of its volume [default: the cluster's]
    #[arg(long, value_name = "NAME")]
    storage_class: Option<ObjectName>,
    /// A postgres:// URL, in place of a volume; keep one with a password in the variable
    // It is read as text, since clap would print a value that it refused.
    #[arg(long, env = "TOWLINE_DATABASE", value_name = "URL", hide_env_values = true)]
    #[serde(skip)]
    database: Option<String>,
    /// A Secret of yours whose key "url" is that URL
    #[arg(long, value_name = "NAME", conflicts_with = "database")]
    database_secret: Option<ObjectName>,
    /// Change between a volume and a database, now that you have moved the data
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
    fn wanted(&self) -> Result<hub::HubInstaller, Failure> {
        self.database
            .as_deref()
            .and_then(storage::exposed_password_warning)
            .into_iter()
            .for_each(output::warning);
        let secret = storage::passphrase("", None, "TOWLINE_HUB_SECRET")?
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
    let wanted = args.wanted()?;
    let shared = &args.shared;
    if shared.dry_run {
        return dry_run(&wanted, shared).await;
    }
    let target = shared.location.target(shared.timeout).await?;
    let path = towline_client::config_path()?;
    let hub::InstalledHub { namespace, url, reached_at, domain, config } =
        wanted.install(&target, &path, &print_change).await?;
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
