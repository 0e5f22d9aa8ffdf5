//! How a backend's certificate is verified.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::pki_types::{InvalidDnsNameError, ServerName};
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsConnector;
use towline_pki::{AlternativeName, Certificate, Trust};
use towline_runtime::{Io, Socket};

use crate::table::ServerCertificate;

/// What is asked of a backend that is spoken to over TLS.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Verification {
    /// Any certificate is accepted.
    None,
    SystemRoots,
    Own(Arc<BackendTls>),
}

impl Verification {
    pub(crate) fn of(tls: Option<&Arc<BackendTls>>) -> Self {
        tls.cloned().map_or(Self::None, Self::Own)
    }
}

/// TLS to a backend whose certificate is verified. Values made of equal parts are equal, and share connections.
pub struct BackendTls {
    name: ServerName<'static>,
    connector: TlsConnector,
    /// A keyed hash of the parts.
    id: [u64; 2],
}

impl BackendTls {
    /// Creates the settings. `hostname` is sent by SNI, and the certificate must have it unless there are
    /// `alternative_names`. With no `roots`, the system's are trusted. `own` is shown to a backend that asks.
    pub fn new(
        hostname: &str,
        roots: &[Certificate],
        alternative_names: Vec<AlternativeName>,
        own: Option<&ServerCertificate>,
    ) -> Result<Self, InvalidDnsNameError> {
        Self::with_roots(hostname, Some(roots), alternative_names, own)
    }

    /// Creates settings that show `own` to the backend, and **accept any certificate from it**.
    pub fn unverified(
        hostname: &str,
        own: &ServerCertificate,
    ) -> Result<Self, InvalidDnsNameError> {
        Self::with_roots(hostname, None, Vec::new(), Some(own))
    }

    fn with_roots(
        hostname: &str,
        roots: Option<&[Certificate]>,
        alternative_names: Vec<AlternativeName>,
        own: Option<&ServerCertificate>,
    ) -> Result<Self, InvalidDnsNameError> {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        let root_bytes = roots.map(|roots| Vec::from_iter(roots.iter().map(Certificate::der)));
        let parts = (hostname, root_bytes, &alternative_names, own.map(|own| &own.key.cert));
        let id = KEYS.each_ref().map(|key| key.hash_one(&parts));

        let trust = match roots {
            None => Trust::insecure_skip_verify(),
            Some([]) => Trust::default().with_system_roots(),
            Some(roots) => Trust::default().with(roots),
        };
        let trust = trust.with_alternative_names(alternative_names);
        let mut config = trust.client_config(None);
        // Connections are pooled, and a cache of sessions for each backend would cost more than it saves.
        config.resumption = Resumption::disabled();
        if let Some(own) = own {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own.key.clone()));
        }
        Ok(Self { name: hostname.to_owned().try_into()?, connector: Arc::new(config).into(), id })
    }

    /// Performs the handshake, and offers `protocol` by ALPN.
    pub(crate) async fn connect(
        &self,
        socket: Socket,
        protocol: Option<&str>,
    ) -> io::Result<Box<dyn Io>> {
        let connector = self.connector.with_alpn(Vec::from_iter(protocol.map(Vec::from)));
        Ok(Box::new(connector.connect(self.name.clone(), socket).await?))
    }
}

impl std::fmt::Debug for BackendTls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("BackendTls").field(&self.name).finish()
    }
}

impl PartialEq for BackendTls {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for BackendTls {}

impl Hash for BackendTls {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
