//! `towline install edge`

use std::path::PathBuf;

use clap::value_parser;
use serde::Serialize;
use towline_api::{LabelKey, Namespace, ObjectName, WebUrl};
use towline_balancer::ClassName;
use towline_edge::{InstalledRules, rules_failure};
use towline_install::Part;
use towline_install::edge::{EdgeInstaller, InstalledEdge, RuleFiles};
use towline_runtime::Failure;

use super::env;
use super::flags::{SharedArgs, as_map};
use super::report::{dry_run, print_change};
use crate::flag_value::{FlagError, key_value};
use crate::output;

const HELP: &str = "\
Examples:
  # Behind a Service of type LoadBalancer, for every Ingress that names no other class
  towline install edge --image IMAGE --default-class

  # With the web firewall on for every host
  towline install edge --image IMAGE --rules coreruleset/

  # At a fixed address of towline's balancer
  towline install edge --image IMAGE --service-annotation towline.dev/addresses=192.168.1.240

  # Behind a proxy of your own, which sends the PROXY protocol to the nodes
  towline install edge --image IMAGE --node-ports 30080,30443 --publish-address 203.0.113.7 \\
    --proxy-protocol --trusted-proxies 10.0.0.7";

/// Install the ingress controller, with its IngressClass and its Service
#[derive(clap::Args, Serialize)]
#[command(after_help = HELP)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// The name of its IngressClass [default: towline]
    #[arg(long, value_name = "NAME")]
    class: Option<ObjectName>,
    /// Make that the cluster's default, and serve Ingresses that name no class
    #[arg(long)]
    default_class: bool,
    /// An Ingress in this namespace may set the defaults for all hosts
    #[arg(long, value_name = "NAMESPACE")]
    settings_namespace: Option<Namespace>,
    /// Take defaults from the ConfigMap of ingress-nginx's controller, or leave it with "none"
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_configmap: Option<String>,
    /// The TLS Secret for hosts that have none
    #[arg(long, value_name = "NAMESPACE/NAME")]
    default_certificate: Option<String>,
    /// The directory of the ACME server to get certificates from [default: Let's Encrypt]
    #[arg(long, value_name = "URL")]
    acme_directory: Option<WebUrl>,
    /// The contact of its ACME account
    #[arg(long, value_name = "ADDRESS")]
    acme_email: Option<String>,
    /// Believe what these say of a client's address
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',')]
    trusted_proxies: Option<Vec<String>>,
    /// Connections start with a PROXY protocol header
    #[arg(long)]
    proxy_protocol: bool,
    /// Log every request, on the pods' stdout
    #[arg(long)]
    access_log: bool,
    /// SecLang files or folders, in order, such as the OWASP Core Rule Set's; the firewall is then on for every host
    #[arg(long = "rules", value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    #[serde(skip)]
    rule_paths: Vec<PathBuf>,
    #[arg(skip)]
    rules: Option<RuleFiles>,
    /// A Secret whose key "url" leads to the Redis or Valkey in which replicas share their limits
    #[arg(long, value_name = "NAME")]
    redis_secret: Option<ObjectName>,
    /// For the load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// Its Service's loadBalancerClass, which cannot change later
    #[arg(long, value_name = "NAME")]
    load_balancer_class: Option<ClassName>,
    /// Listen on these ports of the nodes that run it, in place of a load balancer
    #[arg(long, value_name = "HTTP,HTTPS", value_parser = node_ports)]
    node_ports: Option<[u16; 2]>,
    /// What Ingresses show as their address [default: its load balancer's]
    #[arg(long, value_name = "ADDRESS,...", value_delimiter = ',')]
    publish_address: Option<Vec<String>>,
    /// How many pods run [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    replicas: Option<u8>,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

fn node_ports(text: &str) -> Result<[u16; 2], FlagError> {
    let ports =
        text.split_once(',').and_then(|(a, b)| Some([a.parse::<u16>().ok()?, b.parse().ok()?]));
    ports.filter(|[a, b]| a != b && *a.min(b) > 0).ok_or(FlagError::NodePorts)
}

pub(super) async fn install(mut args: Args) -> Result<(), Failure> {
    for (flag, values) in [
        ("default-certificate", args.default_certificate.as_slice()),
        ("nginx-configmap", args.nginx_configmap.as_slice()),
        ("acme-email", args.acme_email.as_slice()),
        ("trusted-proxies", args.trusted_proxies.as_deref().unwrap_or_default()),
        ("publish-address", args.publish_address.as_deref().unwrap_or_default()),
    ] {
        env::check_flag(Part::Edge, flag, values)?;
    }
    if let Some(installed) = InstalledRules::load_if_given(&args.rule_paths)? {
        args.rules = Some(RuleFiles::new(
            installed.sources.bundle().map_err(|problems| rules_failure(&problems))?,
        )?);
    }
    let shared = &args.shared;
    let wanted = EdgeInstaller { changes: shared.changes(Part::Edge, &args)?, adopt: shared.adopt };
    if shared.dry_run {
        return dry_run(&wanted, shared).await;
    }
    let InstalledEdge { namespace, class, addresses } =
        wanted.install(&shared.location.target(shared.timeout).await?, &print_change).await?;
    let access = match addresses.is_empty() {
        true => "Its Service has no address yet; towline status will show it. If no cloud gives one, see: towline install balancer --help".to_owned(),
        false => format!("Point your hosts' DNS at {}.", addresses.join(" and ")),
    };
    output::lines(
        [format!("The edge is ready in {namespace}, for Ingresses of the class {class}."), access]
            .into_iter(),
    )
}
