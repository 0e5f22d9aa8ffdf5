//! TLS towards clients, by SNI, and towards auth servers.

use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use towline_api::Period;
use towline_pki::{Authority, Profile, Trust, Usage};
use towline_runtime::Failure;

use crate::table::Table;

const STAND_IN_LIFETIME: Period = Period::from_secs(10 * 365 * 86_400);

struct ByHost {
    table: Arc<ArcSwap<Table>>,
    /// For a host that has none. Nobody trusts it.
    stand_in: Arc<CertifiedKey>,
}

impl std::fmt::Debug for ByHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ByHost")
    }
}

impl ResolvesServerCert for ByHost {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let own = self.table.load().certificate(hello.server_name().unwrap_or_default());
        Some(own.unwrap_or_else(|| self.stand_in.clone()))
    }
}

pub(super) fn acceptor(table: Arc<ArcSwap<Table>>) -> Result<TlsAcceptor, Failure> {
    let profile = Profile::new(
        "towline edge: this host has no certificate",
        Usage::Server,
        STAND_IN_LIFETIME,
    );
    let stand_in = Authority::generate("towline edge")?.credentials(&profile)?.into();
    let mut config = ServerConfig::builder_with_provider(towline_pki::provider())
        .with_safe_default_protocol_versions()
        .map_err(Failure::failed)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(ByHost { table, stand_in }));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.ticketer = rustls::crypto::aws_lc_rs::Ticketer::new().map_err(Failure::failed)?;
    Ok(Arc::new(config).into())
}

/// Unlike a pod's certificate, an auth server's is checked.
pub(super) fn auth_server_connector() -> TlsConnector {
    static CONFIG: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
        let mut config = Trust::default().with_system_roots().client_config(None);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Arc::new(config)
    });
    CONFIG.clone().into()
}
