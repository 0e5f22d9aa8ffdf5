//! TLS towards clients, with the certificate chosen by SNI.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, Usage};
use towline_runtime::Failure;

use crate::table::RouteTable;

const FALLBACK_LIFETIME: Period = Period::from_secs(10 * 365 * 86_400);

struct SniResolver {
    table: Arc<ArcSwap<RouteTable>>,
    /// The certificate for a host that has none. No client trusts it.
    fallback: Arc<CertifiedKey>,
}

impl std::fmt::Debug for SniResolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SniResolver")
    }
}

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let own = self.table.load().certificate(hello.server_name().unwrap_or_default());
        Some(own.unwrap_or_else(|| self.fallback.clone()))
    }
}

pub(super) fn acceptor(table: Arc<ArcSwap<RouteTable>>) -> Result<TlsAcceptor, Failure> {
    let profile = CertificateProfile::new(
        "towline edge: this host has no certificate",
        Usage::Server,
        FALLBACK_LIFETIME,
    );
    let fallback = Authority::generate("towline edge")?.credentials(&profile)?.into();
    let mut config = ServerConfig::builder_with_provider(towline_pki::provider())
        .with_safe_default_protocol_versions()
        .map_err(Failure::failed)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SniResolver { table, fallback }));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().map_err(Failure::failed)?;
    Ok(Arc::new(config).into())
}
