//! TLS towards clients, with the certificate chosen by SNI.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, NoClientAuth, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::StartHandshake;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, Usage};
use towline_runtime::{Failure, Socket};

use super::port::{Opened, Stream, StreamMode, read_hello};
use super::routing::Routes;
use crate::filter::client_certificate::ShownChain;
use crate::metrics::Refusal;
use crate::table::RouteTable;

const FALLBACK_LIFETIME: Period = Period::from_secs(10 * 365 * 86_400);

struct SniResolver {
    table: Arc<ArcSwap<RouteTable>>,
    /// The certificate for a host that has none. No client trusts it.
    fallback: Arc<CertifiedKey>,
    is_for_quic: bool,
}

impl std::fmt::Debug for SniResolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SniResolver")
    }
}

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let table = self.table.load();
        // A failed handshake sends the client back to TCP, which such a host needs.
        let needs_tcp = || {
            let host = table.hosts_for(name).next();
            host.is_some_and(|host| host.client_cas.is_some() || host.passthrough.is_some())
        };
        if self.is_for_quic && needs_tcp() {
            return None;
        }
        Some(table.certificate(name).unwrap_or_else(|| self.fallback.clone()))
    }
}

fn config(
    resolver: Arc<dyn ResolvesServerCert>,
    verifier: Arc<dyn ClientCertVerifier>,
) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(towline_pki::provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(resolver);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config
}

/// Returns the settings for the hosts of `table` that ask for no client certificate.
pub(super) fn server_config(
    table: Arc<ArcSwap<RouteTable>>,
    is_for_quic: bool,
) -> Result<ServerConfig, Failure> {
    let profile = CertificateProfile::new(
        "towline edge: this host has no certificate",
        Usage::Server,
        FALLBACK_LIFETIME,
    );
    let fallback = Authority::generate("towline edge")?.credentials(&profile)?.into();
    let resolver = Arc::new(SniResolver { table, fallback, is_for_quic });
    let mut config = config(resolver, Arc::new(NoClientAuth));
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().map_err(Failure::failed)?;
    Ok(config)
}

/// Ends TLS, or leaves it to the backend of a host that is passed through.
pub(super) async fn open(
    mut socket: Socket,
    usual: Arc<ServerConfig>,
    table: &Arc<ArcSwap<RouteTable>>,
) -> Result<Opened, Refusal> {
    if !table.load().reads_hellos {
        let io = TlsAcceptor::from(usual).accept(socket).await.map_err(|_| Refusal::Handshake)?;
        return Ok(Opened::Http { io: Box::new(io), is_tls: true, port: None });
    }
    let (accepted, early) = read_hello(&mut socket).await.ok_or(Refusal::Handshake)?;
    let server_name =
        accepted.client_hello().server_name().unwrap_or_default().to_ascii_lowercase();
    let routes = Routes::Hosts(table.clone());
    if let Some(rule) = routes.stream_rule(&server_name) {
        let io = Box::new(socket);
        let mode = StreamMode::Passthrough;
        return Ok(Opened::Stream(Box::new(Stream { io, early, mode, server_name, rule, routes })));
    }
    let cas = table.load().hosts_for(&server_name).next().and_then(|host| host.client_cas.clone());
    let asking = cas.map(|cas| {
        let mut asking = config(usual.cert_resolver.clone(), cas);
        // A resumed session shows no certificate.
        asking.session_storage = Arc::new(NoServerSessionStorage {});
        asking.send_tls13_tickets = 0;
        Arc::new(asking)
    });
    let is_asked = asking.is_some();
    let handshake =
        StartHandshake::from_parts(accepted, socket).into_stream(asking.unwrap_or(usual));
    let io = Box::new(handshake.await.map_err(|_| Refusal::Handshake)?);
    if !is_asked {
        return Ok(Opened::Http { io, is_tls: true, port: None });
    }
    let chain = io.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    Ok(Opened::Asked { io, chain: Box::new(ShownChain::new(chain)) })
}
