//! `towline hub`, which runs the hub, and its subcommands for maintenance.

mod admin_config;
mod backup;
mod planes;
mod recordings;
mod rotate_ca;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::value_parser;
use tokio::runtime::Builder;
use towline_api::{Domain, HubUrl, ObjectName, Period};
use towline_hub::{AuditOptions, Compression, CompressionPolicy, Options, PodOptions, TlsFiles};
use towline_runtime::Failure;

use crate::flag_value::{FlagError, ONE_YEAR, a_second_or_more, period_between, retention};
use crate::server::{self, Logging, listen_address};
use crate::storage::StorageArgs;

const HELP: &str = "\
The first start writes DIR/ca.crt, and DIR/admin.yaml, which is the administrator's TOWLINE_CONFIG.

Examples:
  # With its own certificate
  towline hub --data-dir hub --url https://hub.example.com:8443

  # With your certificate
  towline hub --data-dir hub --url https://hub.example.com:8443 --tls-cert tls.crt --tls-key tls.key

  # Behind a load balancer that terminates TLS with a certificate from a private CA
  towline hub --data-dir hub --url https://hub.example.com --outer-ca balancer-ca.crt

  # As one of several replicas
  TOWLINE_DATABASE=postgres://towline:PASSWORD@db/towline \\
    towline hub --data-dir hub --url https://hub.example.com --secret-file secret

Environment:
  TOWLINE_HUB_SECRET   the secret itself, in place of --secret-file";

/// Run the hub, which agents dial and clients call
#[derive(clap::Args)]
#[command(after_help = HELP, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub(crate) struct Command {
    #[command(subcommand)]
    maintenance: Option<Maintenance>,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Subcommand)]
enum Maintenance {
    #[command(flatten)]
    Backup(backup::Command),
    AdminConfig(admin_config::Args),
    RotateCa(rotate_ca::Args),
}

#[derive(clap::Args)]
struct Args {
    #[command(flatten)]
    storage: StorageArgs,
    /// The address to listen on: IP:PORT, or :PORT for every address
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8443", value_parser = listen_address)]
    listen: SocketAddr,
    /// The URL at which agents and clients reach the hub [default: the address at which it listens]
    #[arg(long, env = "TOWLINE_URL")]
    url: Option<HubUrl>,
    /// A PEM certificate chain to serve instead of the hub's own certificate; it is reloaded when it
    /// changes
    #[arg(long, env = "TOWLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "TOWLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A PEM file with the private CA of the certificate that clients see at --url: that of a load
    /// balancer, or of --tls-cert
    #[arg(long, env = "TOWLINE_OUTER_CA", value_name = "FILE")]
    outer_ca: Option<PathBuf>,
    /// How long an agent's certificate is valid; agents renew their certificates automatically
    #[arg(long, env = "TOWLINE_AGENT_CERT_TTL", value_name = "DURATION", default_value = "24h", value_parser = certificate_ttl)]
    agent_cert_ttl: Period,
    /// How long open requests may continue after SIGTERM
    #[arg(long, env = "TOWLINE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "25s")]
    drain_timeout: Period,
    /// How long the hub keeps serving after SIGTERM, so that a load balancer has time to stop sending it
    /// traffic
    #[arg(long, env = "TOWLINE_STOP_DELAY", value_name = "DURATION", default_value = "0s")]
    stop_delay: Period,
    /// How long a watch may be idle before the hub sends a keepalive; keep it under half of any idle
    /// timeout on the path. 0 sends no keepalives
    #[arg(long, env = "TOWLINE_KEEPALIVE", value_name = "DURATION", default_value = "15s", value_parser = keepalive)]
    keepalive: Period,
    /// End every watch cleanly after this long, for a load balancer that limits the duration of a response
    /// [default: no limit]
    #[arg(long, env = "TOWLINE_WATCH_MAX_TIME", value_name = "DURATION", value_parser = a_second_or_more)]
    watch_max_time: Option<Period>,
    /// How long an agent or its API server may be unreachable before new requests fail instead of waiting
    #[arg(long, env = "TOWLINE_REQUEST_WAIT", value_name = "DURATION", default_value = "30s")]
    request_wait: Period,
    /// How long the hub keeps a cut link, with its requests in flight, for the agent to resume
    #[arg(long, env = "TOWLINE_RESUME_TIMEOUT", value_name = "DURATION", default_value = "1m", value_parser = a_second_or_more)]
    resume_timeout: Period,
    /// How long a watch or a followed log stays open while its cluster is unreachable
    #[arg(long, env = "TOWLINE_WATCH_OUTAGE", value_name = "DURATION", default_value = "5m", value_parser = a_second_or_more)]
    watch_outage: Period,
    /// How long the hub keeps serving known callers while its database is unreachable
    #[arg(long, env = "TOWLINE_DATABASE_OUTAGE", value_name = "DURATION", default_value = "15m", value_parser = a_second_or_more)]
    database_outage: Period,
    /// The address at which to listen for other replicas [default: a free port at the address of --listen]
    #[arg(long, env = "TOWLINE_REPLICA_LISTEN", value_name = "ADDR", requires = "database", value_parser = listen_address)]
    replica_listen: Option<SocketAddr>,
    /// The IP address at which other replicas reach this replica [default: the address from which it
    /// connects to the database]
    #[arg(long, env = "TOWLINE_REPLICA_IP", value_name = "IP", requires = "database", value_parser = replica_ip)]
    replica_ip: Option<IpAddr>,
    /// Also serve /metrics and /readyz at this address, over plain HTTP and without a token
    #[arg(long, env = "TOWLINE_METRICS_LISTEN", value_name = "ADDR", value_parser = listen_address)]
    metrics_listen: Option<SocketAddr>,
    /// How many requests one token may have open at once
    #[arg(long, env = "TOWLINE_STREAMS_PER_CALLER", value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    streams_per_caller: u32,
    /// The memory that each link may use for responses that callers have not read yet
    #[arg(long, env = "TOWLINE_LINK_BUFFER_MIB", value_name = "MIB", default_value_t = 192, value_parser = value_parser!(u16).range(4..=768))]
    link_buffer_mib: u16,
    /// The memory that all links together may use for responses that callers have not read yet
    #[arg(long, env = "TOWLINE_HUB_BUFFER_MIB", value_name = "MIB", default_value_t = 512, value_parser = value_parser!(u16).range(4..))]
    hub_buffer_mib: u16,
    /// When to compress what crosses a link; Secrets, exec and port-forward are never compressed
    #[arg(long, env = "TOWLINE_LINK_COMPRESSION", value_name = "WHEN", default_value = "auto")]
    link_compression: LinkCompression,
    /// Compress the logs of pods too; their sizes could then reveal a secret that a pod prints
    #[arg(long, env = "TOWLINE_COMPRESS_LOGS", value_parser = BoolishValueParser::new())]
    compress_logs: bool,
    /// When a link has a TLS of its own, inside that of its connection
    #[arg(long, env = "TOWLINE_INNER_TLS", value_name = "WHEN", default_value = "auto")]
    inner_tls: InnerTls,
    /// The memory for the clusters' discovery and OpenAPI documents; 0 keeps none
    #[arg(long, env = "TOWLINE_DOCUMENT_CACHE_MIB", value_name = "MIB", default_value_t = 64)]
    document_cache_mib: u16,
    /// How long the audit log keeps an event
    #[arg(long, env = "TOWLINE_AUDIT_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = retention)]
    audit_retention: Period,
    /// The size of the audit log beyond which its oldest events are deleted early
    #[arg(long, env = "TOWLINE_AUDIT_MAX_MIB", value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    audit_max_mib: u32,
    /// The memory for audit events that have not been written to the database yet
    #[arg(long, env = "TOWLINE_AUDIT_QUEUE_MIB", value_name = "MIB", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    audit_queue_mib: u16,
    /// What the hub does while the queue of --audit-queue-mib is full
    #[arg(long, env = "TOWLINE_AUDIT_OVERFLOW", value_name = "WHAT", default_value = "drop")]
    audit_overflow: AuditOverflow,
    /// Turn the audit log off
    #[arg(long, env = "TOWLINE_NO_AUDIT", value_parser = BoolishValueParser::new())]
    no_audit: bool,
    /// Do not offer the towline binary for download under /towline/download/
    #[arg(long, env = "TOWLINE_NO_DOWNLOAD", value_parser = BoolishValueParser::new())]
    no_download: bool,
    /// In a pod: the hub's Service; the hub's certificate covers its names, and its address is the default
    /// --url
    #[arg(long, env = "TOWLINE_SERVICE", value_name = "NAME")]
    service: Option<ObjectName>,
    /// The cluster's DNS domain, for the full name of --service [default: detected in the cluster]
    #[arg(long, env = "TOWLINE_CLUSTER_DOMAIN", value_name = "DOMAIN")]
    cluster_domain: Option<Domain>,
    /// In a pod: a Secret in which to keep a copy of admin.yaml
    #[arg(long, env = "TOWLINE_ADMIN_SECRET", value_name = "NAME")]
    admin_secret: Option<ObjectName>,
    /// In a pod: a Secret that replaces --secret-file; the first replica writes the secret into it
    #[arg(long, env = "TOWLINE_SEAL_SECRET", value_name = "NAME", requires = "database")]
    seal_secret: Option<ObjectName>,
    /// How many threads serve requests [default: one for each core, but one on two cores]
    #[arg(long, env = "TOWLINE_THREADS", value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    recordings: recordings::RecordingArgs,
    #[command(flatten)]
    planes: planes::PlaneArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum AuditOverflow {
    /// Serve requests, and record in the audit log how many events were lost
    Drop,
    /// Answer requests to clusters with 503
    Refuse,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LinkCompression {
    /// On links with a round trip of 2 ms or more that move less than 100 MB/s
    Auto,
    /// On every link, for example to pay for fewer bytes
    Always,
    /// On no link
    Never,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum InnerTls {
    /// Unless the agent proves that its connection's TLS ends at the hub
    Auto,
    /// On every link
    Always,
}

fn replica_ip(text: &str) -> Result<IpAddr, FlagError> {
    text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified()).ok_or(FlagError::ReplicaIp)
}

fn certificate_ttl(text: &str) -> Result<Period, FlagError> {
    period_between(text, Period::from_secs(3), ONE_YEAR)
}

fn keepalive(text: &str) -> Result<Period, FlagError> {
    let never = Period::from_secs(0);
    let min = if text.parse() == Ok(never) {
        never
    } else {
        std::time::Duration::from_millis(100).into()
    };
    period_between(text, min, ONE_YEAR)
}

/// Returns the runtime, by default with a thread for each core.
///
/// Each hand-over between threads is a wake-up. On two cores, those cost about as much as the second thread adds.
fn runtime(threads: Option<u16>) -> Builder {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    match threads.map_or(if cores > 2 { cores } else { 1 }, usize::from) {
        1 => Builder::new_current_thread(),
        threads => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads);
            builder
        }
    }
}

pub(crate) fn run(Command { maintenance, args }: Command) -> Result<(), Failure> {
    match maintenance {
        Some(Maintenance::Backup(command)) => return backup::run(command),
        Some(Maintenance::AdminConfig(args)) => return admin_config::run(args),
        Some(Maintenance::RotateCa(args)) => return rotate_ca::run(args),
        None => {}
    }
    let warning = args.storage.warning();
    let options = Options {
        storage: args.storage.read()?,
        pod: PodOptions {
            service: args.service,
            admin_secret: args.admin_secret,
            seal_secret: args.seal_secret,
            cluster_domain: args.cluster_domain,
        },
        planes: args.planes.read()?,
        recordings: args.recordings.into(),
        offers_download: !args.no_download,
        metrics_listen: args.metrics_listen,
        replica_listen: args.replica_listen,
        replica_ip: args.replica_ip,
        keepalive: args.keepalive,
        watch_max_time: args.watch_max_time,
        request_wait: args.request_wait,
        resume_timeout: args.resume_timeout,
        watch_outage: args.watch_outage,
        database_outage: args.database_outage,
        listen: args.listen,
        url: args.url,
        tls_files: args.tls_cert.zip(args.tls_key).map(|(chain, key)| TlsFiles { chain, key }),
        outer_ca: args.outer_ca,
        agent_certificate_ttl: args.agent_cert_ttl,
        drain_timeout: args.drain_timeout,
        streams_per_caller: args.streams_per_caller,
        link_buffer: usize::from(args.link_buffer_mib) << 20,
        link_compression: match args.link_compression {
            LinkCompression::Auto => Some(Compression::Auto),
            LinkCompression::Always => Some(Compression::Always),
            LinkCompression::Never => None,
        }
        .map(|when| CompressionPolicy { when, includes_logs: args.compress_logs }),
        binds_links: args.inner_tls == InnerTls::Auto,
        document_cache: usize::from(args.document_cache_mib) << 20,
        hub_buffer: usize::from(args.hub_buffer_mib) << 20,
        audit: (!args.no_audit).then_some(AuditOptions {
            retention: args.audit_retention,
            stored_bytes: (args.audit_max_mib as usize) << 20,
            queue_bytes: usize::from(args.audit_queue_mib) << 20,
            refuses_when_full: args.audit_overflow == AuditOverflow::Refuse,
        }),
    };
    server::run(&args.logging, runtime(args.threads), async |stop| {
        warning.iter().for_each(|warning| tracing::warn!("{warning}"));
        let delay = args.stop_delay.duration();
        let stop = async move {
            stop.await;
            tokio::time::sleep(delay).await;
        };
        towline_hub::run(options, Box::pin(stop)).await
    })
}
