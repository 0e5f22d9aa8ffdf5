//! `towline edge`

mod bans;
mod check;
mod convert;
mod explain;
pub(crate) mod integrations;
mod source;

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use towline_api::{Namespace, ObjectName, Period, WebUrl};
use towline_edge::{
    AcmeOptions, Address, InstalledRules, Networks, NginxConfigMapChoice, Options, ProxyOptions,
    Publish, RedisUrl, Selection, StreamConfigMaps,
};
use towline_kube::{Client, ConfigSource, ObjectKey};
use towline_runtime::{Failure, files};

use crate::connection::namespace_of;
use crate::executor::on_one_thread;
use crate::server::{self, Logging};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const LETS_ENCRYPT_STAGING: &str = "https://acme-staging-v02.api.letsencrypt.org/directory";
/// The cap on the default number of threads, because each thread has its own connections to every backend.
const MAX_DEFAULT_THREADS: NonZeroU16 = NonZeroU16::new(16).expect("it is not zero");

const HELP: &str = "\
Examples:
  towline edge --default-class --http :8080 --https :8443
  towline edge --publish-service towline/towline-edge --health-listen :9090 --access-log -
  towline edge --proxy-protocol --trusted-proxies 10.0.0.0/24
  towline edge --rules /usr/share/modsecurity-crs/owasp-crs.load
  towline edge check -f k8s/";

/// Run the edge, which serves Ingresses and Gateways
#[derive(clap::Args)]
#[command(after_help = HELP, args_conflicts_with_subcommands = true)]
pub(crate) struct Command {
    #[command(subcommand)]
    subcommand: Option<EdgeSubcommand>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Subcommand)]
enum EdgeSubcommand {
    Bans(bans::Args),
    Check(check::Args),
    Convert(convert::Args),
    Explain(explain::Args),
}

#[derive(clap::Args)]
struct Args {
    /// Serve the Ingresses and the Gateways that have this class
    #[arg(long, env = "TOWLINE_CLASS", value_name = "NAME", default_value = "towline")]
    class: ObjectName,
    /// Also serve the Ingresses that have no class
    #[arg(long, env = "TOWLINE_DEFAULT_CLASS", value_parser = BoolishValueParser::new())]
    default_class: bool,
    /// The namespace whose Ingresses hold the default settings for all hosts, in their annotations
    /// [default: none]
    #[arg(long, env = "TOWLINE_SETTINGS_NAMESPACE", value_name = "NS")]
    settings_namespace: Option<Namespace>,
    /// Read default settings from this ConfigMap of the ingress-nginx controller; "none" ignores that
    /// ConfigMap
    #[arg(long, env = "TOWLINE_NGINX_CONFIGMAP", value_name = "NS/NAME")]
    nginx_configmap: Option<NginxConfigMapChoice>,
    /// Allow an ExternalName Service as a backend, which lets a route lead to any host that the edge
    /// can reach
    #[arg(long, env = "TOWLINE_ALLOW_EXTERNAL_NAMES", value_parser = BoolishValueParser::new())]
    allow_external_names: bool,
    /// The address at which to listen for HTTP
    #[arg(long, env = "TOWLINE_HTTP", value_name = "ADDR", default_value = "[::]:80", value_parser = server::listen_address)]
    http: SocketAddr,
    /// The address at which to listen for HTTPS
    #[arg(long, env = "TOWLINE_HTTPS", value_name = "ADDR", default_value = "[::]:443", value_parser = server::listen_address)]
    https: SocketAddr,
    /// Also serve Ingresses over HTTP/3, on the UDP port of --https
    #[arg(long, env = "TOWLINE_HTTP3", value_parser = BoolishValueParser::new())]
    http3: bool,
    /// Relay the TCP ports that this ConfigMap lists, as in "5432: db/postgres:5432"
    #[arg(long, env = "TOWLINE_TCP_SERVICES_CONFIGMAP", value_name = "NS/NAME")]
    tcp_services_configmap: Option<ObjectKey>,
    /// Relay the UDP ports that this ConfigMap lists, as in "53: kube-system/kube-dns:53"
    #[arg(long, env = "TOWLINE_UDP_SERVICES_CONFIGMAP", value_name = "NS/NAME")]
    udp_services_configmap: Option<ObjectKey>,
    /// Serve /readyz, /livez and /metrics at this address, over plain HTTP [default: not served]
    #[arg(long, env = "TOWLINE_HEALTH_LISTEN", value_name = "ADDR", value_parser = server::listen_address)]
    health_listen: Option<SocketAddr>,
    /// Publish this Service's addresses in the status of Ingresses
    #[arg(long, env = "TOWLINE_PUBLISH_SERVICE", value_name = "NS/NAME")]
    publish_service: Option<ObjectKey>,
    /// Publish these addresses in the status of Ingresses, instead of a Service's [default: the address at
    /// which the edge listens]
    #[arg(
        long,
        env = "TOWLINE_PUBLISH_ADDRESS",
        value_name = "ADDRESS,...",
        value_delimiter = ',',
        conflicts_with = "publish_service"
    )]
    publish_address: Vec<Address>,
    /// Give each Gateway a Service that leads to the pods of this Deployment and Service, in the edge's
    /// namespace [default: listen at each Gateway's spec.addresses]
    #[arg(long, env = "TOWLINE_GATEWAY_PODS", value_name = "NAME")]
    gateway_pods: Option<ObjectName>,
    /// Serve only this Gateway and no Ingress, and leave all writing to other replicas
    #[arg(long, env = "TOWLINE_ONLY_GATEWAY", value_name = "NS/NAME")]
    only_gateway: Option<ObjectKey>,
    /// The TLS Secret to serve for hosts that have no certificate [default: a certificate that no client
    /// trusts]
    #[arg(long, env = "TOWLINE_DEFAULT_CERTIFICATE", value_name = "NS/NAME")]
    default_certificate: Option<ObjectKey>,
    /// The networks of proxies that are trusted to report the client's address [default: none]
    #[arg(long, env = "TOWLINE_TRUSTED_PROXIES", value_name = "CIDR,...")]
    trusted_proxies: Option<Networks>,
    /// Expect a PROXY protocol header on each connection from --trusted-proxies
    #[arg(long, env = "TOWLINE_PROXY_PROTOCOL", value_parser = BoolishValueParser::new())]
    proxy_protocol: bool,
    /// How many connections may be open at once; further connections are closed
    #[arg(long, env = "TOWLINE_MAX_CONNECTIONS", value_name = "N", default_value = "20000")]
    max_connections: NonZeroU32,
    /// How many connections one client address may have open at once [default: no limit]
    #[arg(long, env = "TOWLINE_CONNECTIONS_PER_ADDRESS", value_name = "N")]
    connections_per_address: Option<NonZeroU32>,
    /// How many new connections one client address may open in a second [default: no limit]
    #[arg(long, env = "TOWLINE_CONNECTION_RATE", value_name = "N")]
    connection_rate: Option<NonZeroU32>,
    /// The URL of a Redis or Valkey through which replicas share rate limits and bans; if it has a
    /// password, pass it in TOWLINE_REDIS
    #[arg(long, env = "TOWLINE_REDIS", value_name = "URL", hide_env_values = true)]
    redis: Option<String>,
    /// The directory URL of the ACME server that issues certificates [default: Let's Encrypt]
    #[arg(long, env = "TOWLINE_ACME_DIRECTORY", value_name = "URL")]
    acme_directory: Option<WebUrl>,
    /// The ACME directory URL for Ingresses that ask for staging certificates [default: --acme-directory,
    /// or else Let's Encrypt's staging server]
    #[arg(long, env = "TOWLINE_ACME_STAGING_DIRECTORY", value_name = "URL")]
    acme_staging_directory: Option<WebUrl>,
    /// A PEM file with the private CA of the ACME server
    #[arg(long, env = "TOWLINE_ACME_CA", value_name = "FILE")]
    acme_ca: Option<PathBuf>,
    /// The contact address of the ACME account [default: the address that the Ingress being ordered for
    /// sets]
    #[arg(long, env = "TOWLINE_ACME_EMAIL", value_name = "ADDRESS", value_parser = towline_edge::email)]
    acme_email: Option<String>,
    /// How long to wait after a certificate order fails; the delay doubles after each further failure
    #[arg(long, env = "TOWLINE_ACME_RETRY", value_name = "DURATION", default_value = "5m")]
    acme_retry: Period,
    /// The firewall's rules, such as the OWASP Core Rule Set: SecLang files or directories, loaded in
    /// order. They turn the firewall on for every host
    #[arg(long, env = "TOWLINE_RULES", value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    rules: Vec<PathBuf>,
    /// Append a line of JSON for each request to this file, or to stdout for - [default: no access log]
    #[arg(long, env = "TOWLINE_ACCESS_LOG", value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Also log the values that the firewall's rules match, which may be secrets
    #[arg(long, env = "TOWLINE_LOG_MATCHED_VALUES", value_parser = BoolishValueParser::new())]
    log_matched_values: bool,
    /// How many threads serve requests [default: one for each core, up to 16]
    #[arg(long, env = "TOWLINE_THREADS", value_name = "N")]
    threads: Option<NonZeroU16>,
    /// How long the edge still accepts connections after SIGTERM, while /readyz fails
    #[arg(long, env = "TOWLINE_DRAIN_DELAY", value_name = "DURATION", default_value = "0s")]
    drain_delay: Period,
    /// How long open requests and WebSockets may continue after --drain-delay has passed
    #[arg(long, env = "TOWLINE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "25s")]
    drain_timeout: Period,
    /// The kubeconfig of the cluster [default: $KUBECONFIG or ~/.kube/config, or else the pod's service
    /// account]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, env = "TOWLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the edge's Lease and Secret [default: the pod's namespace, or the context's]
    #[arg(short, long, env = "TOWLINE_NAMESPACE")]
    namespace: Option<Namespace>,
    #[command(flatten)]
    integrations: integrations::Integrations,
    #[command(flatten)]
    logging: Logging,
}

impl Args {
    fn proxy(&self) -> Result<ProxyOptions, Failure> {
        let trusted_proxies = self.trusted_proxies.clone().unwrap_or_default();
        if self.proxy_protocol && trusted_proxies.is_empty() {
            return Err(Failure::input(
                "--proxy-protocol needs --trusted-proxies, the addresses of the load balancer",
            ));
        }
        // The URL is parsed here, because clap's error would print it with its password.
        let redis = self
            .redis
            .as_deref()
            .map(str::parse::<RedisUrl>)
            .transpose()
            .map_err(|rule| Failure::input(format!("--redis: {rule}")))?;
        if redis.as_ref().is_some_and(RedisUrl::has_password)
            && std::env::args_os().any(|word| word.to_string_lossy().starts_with("--redis"))
        {
            tracing::warn!(
                "the password in --redis shows in process lists; put the URL in TOWLINE_REDIS instead"
            );
        }
        let processors =
            std::thread::available_parallelism().ok().and_then(|count| count.try_into().ok());
        Ok(ProxyOptions {
            threads: self
                .threads
                .unwrap_or(processors.unwrap_or(NonZeroU16::MIN).min(MAX_DEFAULT_THREADS)),
            max_connections: self.max_connections.get(),
            connections_per_address: self.connections_per_address,
            connection_rate: self.connection_rate,
            trusted_proxies,
            proxy_protocol: self.proxy_protocol,
            redis,
            logs_matched_values: self.log_matched_values,
        })
    }

    fn acme(&self) -> Result<AcmeOptions, Failure> {
        let or = |given: Option<&WebUrl>, default: &str| {
            given.cloned().map_or_else(|| default.parse().map_err(Failure::failed), Ok)
        };
        Ok(AcmeOptions {
            directory: or(self.acme_directory.as_ref(), LETS_ENCRYPT)?,
            staging_directory: or(
                self.acme_staging_directory.as_ref().or(self.acme_directory.as_ref()),
                LETS_ENCRYPT_STAGING,
            )?,
            ca: self
                .acme_ca
                .as_deref()
                .map(files::read_certificates)
                .transpose()?
                .unwrap_or_default(),
            email: self.acme_email.clone(),
            retry: self.acme_retry.max(Period::from_secs(1)),
            dns: self.integrations.acme_dns()?,
        })
    }

    fn options(&self, client: &Client, rules: Option<InstalledRules>) -> Result<Options, Failure> {
        let addresses = Some(self.publish_address.clone())
            .filter(|all| !all.is_empty())
            .map(Publish::Addresses);
        Ok(Options {
            selection: Selection {
                class: Some(self.class.clone()),
                default_class: self.default_class,
                settings_namespace: self.settings_namespace.clone(),
                nginx_configmap: self.nginx_configmap.clone(),
                allow_external_names: self.allow_external_names,
                takes_any_class: false,
                only_gateway: self.only_gateway.clone(),
                stream_services: match self.only_gateway {
                    Some(_) => StreamConfigMaps::default(),
                    None => StreamConfigMaps {
                        tcp: self.tcp_services_configmap.clone(),
                        udp: self.udp_services_configmap.clone(),
                    },
                },
            },
            namespace: self.namespace.clone().map_or_else(|| namespace_of(client), Ok)?,
            http: self.http,
            https: self.https,
            http3: self.http3,
            health_listen: self.health_listen,
            publish: self.publish_service.clone().map(Publish::Service).or(addresses),
            gateway_pods: self.gateway_pods.clone(),
            default_certificate: self.default_certificate.clone(),
            proxy: self.proxy()?,
            acme: self.acme()?,
            protection: self.integrations.protection()?,
            traces: self.integrations.traces()?,
            rules,
            access_log: self.access_log.clone(),
            drain_delay: self.drain_delay,
            drain_timeout: self.drain_timeout,
        })
    }
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    let Command { subcommand, args } = command;
    match subcommand {
        Some(EdgeSubcommand::Bans(args)) => return on_one_thread(bans::run(args)),
        Some(EdgeSubcommand::Check(args)) => return on_one_thread(check::run(args)),
        Some(EdgeSubcommand::Convert(args)) => return on_one_thread(convert::run(args)),
        Some(EdgeSubcommand::Explain(args)) => return on_one_thread(explain::run(args)),
        None => {}
    }
    server::run(&args.logging, tokio::runtime::Builder::new_current_thread(), async |stop| {
        let rules = InstalledRules::load_if_given(&args.rules)?;
        let client = Client::as_kubeconfig_user(ConfigSource::find(
            args.kubeconfig.clone(),
            args.context.clone(),
        )?)
        .await?;
        let options = args.options(&client, rules)?;
        towline_edge::run(client, options, stop).await
    })
}
