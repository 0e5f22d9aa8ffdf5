//! `towline install edge`

use std::path::PathBuf;

use clap::value_parser;
use serde::Serialize;
use towline_api::{LabelKey, Namespace, ObjectName, WebUrl};
use towline_balancer::ClassName;
use towline_edge::{InstalledRules, InvalidStreamEntry, check_stream_entry, rules_failure};
use towline_install::Part;
use towline_install::edge::{EdgeInstaller, InstalledEdge, RuleFiles};
use towline_runtime::Failure;

use super::edge_integrations::EdgeIntegrations;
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

/// Install the edge, which serves Ingresses and Gateways, with its class and its Service
#[derive(clap::Args, Serialize)]
#[command(after_help = HELP)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Args {
    /// The name of the edge's IngressClass [default: towline]
    #[arg(long, value_name = "NAME")]
    class: Option<ObjectName>,
    /// Make the edge's IngressClass the cluster's default, and also serve the Ingresses that have no class
    #[arg(long)]
    default_class: bool,
    /// The namespace whose Ingresses hold the default settings for all hosts, in their annotations
    /// [default: none]
    #[arg(long, value_name = "NAMESPACE")]
    settings_namespace: Option<Namespace>,
    /// Read default settings from this ConfigMap of the ingress-nginx controller; "none" ignores that
    /// ConfigMap
    #[arg(long, value_name = "NAMESPACE/NAME")]
    nginx_configmap: Option<String>,
    /// The TLS Secret to serve for hosts that have no certificate [default: a certificate that no client
    /// trusts]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    default_certificate: Option<String>,
    /// The directory URL of the ACME server that issues certificates [default: Let's Encrypt]
    #[arg(long, value_name = "URL")]
    acme_directory: Option<WebUrl>,
    /// The contact address of the ACME account [default: the address that the Ingress being ordered for
    /// sets]
    #[arg(long, value_name = "ADDRESS")]
    acme_email: Option<String>,
    /// The networks of proxies that are trusted to report the client's address [default: none]
    #[arg(long, value_name = "CIDR,...", value_delimiter = ',')]
    trusted_proxies: Option<Vec<String>>,
    /// Expect a PROXY protocol header on each connection from --trusted-proxies
    #[arg(long)]
    proxy_protocol: bool,
    /// Also serve HTTP/3, on UDP port 443
    #[arg(long)]
    http3: bool,
    /// Relay this TCP port to a Service; may be repeated
    #[arg(long, value_name = "PORT=NAMESPACE/SERVICE:PORT", value_parser = |text: &str| stream_port(text, false))]
    #[serde(serialize_with = "as_map")]
    tcp: Vec<(u16, String)>,
    /// Relay this UDP port to a Service; may be repeated
    #[arg(long, value_name = "PORT=NAMESPACE/SERVICE:PORT", value_parser = |text: &str| stream_port(text, true))]
    #[serde(serialize_with = "as_map")]
    udp: Vec<(u16, String)>,
    /// Log every request on the stdout of the edge's pods
    #[arg(long)]
    access_log: bool,
    /// The firewall's rules, such as the OWASP Core Rule Set: SecLang files or directories, loaded in
    /// order. They turn the firewall on for every host
    #[arg(long = "rules", value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    #[serde(skip)]
    rule_paths: Vec<PathBuf>,
    #[arg(skip)]
    rules: Option<RuleFiles>,
    /// A Secret whose key "url" holds the URL of a Redis or Valkey, through which replicas share rate
    /// limits and bans
    #[arg(long, value_name = "NAME")]
    redis_secret: Option<ObjectName>,
    /// An annotation for the Service, such as a setting of its load balancer; may be repeated
    #[arg(long = "service-annotation", value_name = "KEY=VALUE", value_parser = key_value::<LabelKey>)]
    #[serde(serialize_with = "as_map")]
    service_annotations: Vec<(LabelKey, String)>,
    /// The loadBalancerClass of the edge's Service, which cannot be changed later
    #[arg(long, value_name = "NAME")]
    load_balancer_class: Option<ClassName>,
    /// Listen on these two ports of the nodes that run the edge, instead of behind a load balancer; it
    /// requires --publish-address
    #[arg(long, value_name = "HTTP,HTTPS", value_parser = node_ports)]
    node_ports: Option<[u16; 2]>,
    /// The addresses to publish in the status of Ingresses [default: the addresses of the edge's load
    /// balancer]
    #[arg(long, value_name = "ADDRESS,...", value_delimiter = ',')]
    publish_address: Option<Vec<String>>,
    /// How many pods to run [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    replicas: Option<u8>,
    #[command(flatten)]
    #[serde(flatten)]
    integrations: EdgeIntegrations,
    #[command(flatten)]
    #[serde(flatten)]
    shared: SharedArgs,
}

fn node_ports(text: &str) -> Result<[u16; 2], FlagError> {
    let ports =
        text.split_once(',').and_then(|(a, b)| Some([a.parse::<u16>().ok()?, b.parse().ok()?]));
    ports.filter(|[a, b]| a != b && *a.min(b) > 0).ok_or(FlagError::NodePorts)
}

fn stream_port(text: &str, is_udp: bool) -> Result<(u16, String), InvalidStreamEntry> {
    let (port, target) = text.split_once('=').unwrap_or((text, ""));
    Ok((check_stream_entry(port, target, is_udp)?, target.to_owned()))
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
    for (flag, ports) in [("tcp", &args.tcp), ("udp", &args.udp)] {
        let mut seen = std::collections::BTreeSet::new();
        if let Some((port, _)) = ports.iter().find(|(port, _)| !seen.insert(port)) {
            return Err(Failure::input(format!("--{flag}: the port {port} is given twice")));
        }
    }
    args.integrations.check()?;
    if let Some(installed) = InstalledRules::load_if_given(&args.rule_paths)? {
        args.rules = Some(RuleFiles::new(
            installed.sources.bundle().map_err(|problems| rules_failure(&problems))?,
        )?);
    }
    let shared = &args.shared;
    let installer =
        EdgeInstaller { changes: shared.changes(Part::Edge, &args)?, adopt: shared.adopt };
    if shared.dry_run {
        return dry_run(&installer, shared).await;
    }
    let InstalledEdge { namespace, class, addresses } =
        installer.install(&shared.location.target(shared.timeout).await?, &print_change).await?;
    let access = match addresses.is_empty() {
        true => "Its Service has no address yet; towline status will show it. If no cloud gives one, see: towline install balancer --help".to_owned(),
        false => format!("Point your hosts' DNS at {}.", addresses.join(" and ")),
    };
    output::lines(
        [
            format!(
                "The edge is ready in {namespace}, for Ingresses and Gateways of the class {class}."
            ),
            access,
        ]
        .into_iter(),
    )
}
