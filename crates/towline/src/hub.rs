//! `towline hub`

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::value_parser;
use towline_api::{HubUrl, Period};
use towline_hub::{GivenCertificate, Options};
use towline_runtime::Failure;

use crate::server::{self, Logging};

const HELP: &str = "\
Examples:
  # With its own certificate
  towline hub --data-dir hub --url https://hub.example.com:8443

  # With yours
  towline hub --data-dir hub --url https://hub.example.com:8443 --tls-cert tls.crt --tls-key tls.key

  # Behind a load balancer that ends TLS under a private CA
  towline hub --data-dir hub --url https://hub.example.com --outer-ca balancer-ca.crt";

/// Run the hub, which agents dial and clients use
///
/// The first start writes DIR/ca.crt and DIR/admin.yaml, a TOWLINE_CONFIG for the administrator.
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// Where the CA and the database are kept; made if it is missing
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// The address to listen on: IP:PORT, or :PORT for every address
    #[arg(long, env = "TOWLINE_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8443", value_parser = listen_address)]
    listen: SocketAddr,
    /// Where agents and clients reach the hub [default: where it listens]
    #[arg(long, env = "TOWLINE_URL")]
    url: Option<HubUrl>,
    /// A PEM certificate chain to serve in place of the hub's own; reloaded when it changes
    #[arg(long, env = "TOWLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, env = "TOWLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The private CA, of a load balancer or of --tls-cert, that clients see at --url
    #[arg(long, env = "TOWLINE_OUTER_CA", value_name = "FILE")]
    outer_ca: Option<PathBuf>,
    /// How long an agent's certificate lasts; agents renew by themselves
    #[arg(long, env = "TOWLINE_AGENT_CERT_TTL", value_name = "DURATION", default_value = "24h", value_parser = certificate_ttl)]
    agent_cert_ttl: Period,
    /// How long open requests may go on after SIGTERM
    #[arg(long, env = "TOWLINE_DRAIN_TIMEOUT", value_name = "DURATION", default_value = "25s")]
    drain_timeout: Period,
    /// How many requests one token may have open at once
    #[arg(long, env = "TOWLINE_STREAMS_PER_CALLER", value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    streams_per_caller: u32,
    /// Memory for responses that callers have not read yet, for each link
    #[arg(long, env = "TOWLINE_LINK_BUFFER_MIB", value_name = "MIB", default_value_t = 128, value_parser = value_parser!(u16).range(4..=768))]
    link_buffer_mib: u16,
    /// Memory for such responses on all links together
    #[arg(long, env = "TOWLINE_HUB_BUFFER_MIB", value_name = "MIB", default_value_t = 512, value_parser = value_parser!(u16).range(4..))]
    hub_buffer_mib: u16,
    #[command(flatten)]
    logging: Logging,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let spelt_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    spelt_out.parse().map_err(|_| "write it as 127.0.0.1:8443, [::]:8443 or :8443")
}

fn certificate_ttl(text: &str) -> Result<Period, String> {
    let (least, most) = (Period::from_secs(3), Period::from_secs(365 * 86_400));
    let ttl = text.parse::<Period>().map_err(|problem| problem.to_string())?;
    (least..=most)
        .contains(&ttl)
        .then_some(ttl)
        .ok_or_else(|| format!("it must be from {least} to {most}"))
}

pub(crate) fn run(args: Args) -> Result<(), Failure> {
    let options = Options {
        data_dir: args.data_dir,
        listen: args.listen,
        url: args.url,
        given: args.tls_cert.zip(args.tls_key).map(|(chain, key)| GivenCertificate { chain, key }),
        outer_ca: args.outer_ca,
        agent_certificate_ttl: args.agent_cert_ttl,
        drain_timeout: args.drain_timeout,
        streams_per_caller: args.streams_per_caller,
        link_buffer: usize::from(args.link_buffer_mib) << 20,
        hub_buffer: usize::from(args.hub_buffer_mib) << 20,
    };
    server::run(&args.logging, tokio::runtime::Builder::new_multi_thread(), async |stop| {
        towline_hub::run(options, stop).await
    })
}
