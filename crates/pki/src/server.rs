//! The certificates that a TLS server presents, and the clients that it accepts.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
};

use crate::trust::store_of;
use crate::{Certificate, Credentials, Error, provider};

/// A server's credentials, which can be replaced while it runs.
#[derive(Debug)]
pub struct CertificateSlot(RwLock<Arc<CertifiedKey>>);

impl CertificateSlot {
    /// Makes a slot that holds `credentials`.
    pub fn new(credentials: Credentials) -> Arc<Self> {
        Arc::new(Self(RwLock::new(credentials.0)))
    }

    /// Returns the current credentials.
    pub fn get(&self) -> Credentials {
        Credentials(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Replaces the credentials for all later handshakes.
    pub fn replace(&self, credentials: Credentials) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = credentials.0;
    }
}

impl ResolvesServerCert for CertificateSlot {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.get().0)
    }
}

type NamedCredentials = Box<dyn Fn(&str) -> Option<Credentials> + Send + Sync>;

struct SniResolver {
    default: Arc<CertificateSlot>,
    named: NamedCredentials,
}

impl std::fmt::Debug for SniResolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SniResolver").finish_non_exhaustive()
    }
}

impl ResolvesServerCert for SniResolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(hello.server_name().and_then(&self.named).unwrap_or_else(|| self.default.get()).0)
    }
}

/// Builds a server config that presents what `named` returns for a client's SNI, and otherwise `default`.
pub fn server_config(
    default: Arc<CertificateSlot>,
    named: impl Fn(&str) -> Option<Credentials> + Send + Sync + 'static,
) -> ServerConfig {
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SniResolver { default, named: Box::new(named) }))
}

/// Builds a TLS 1.3 server config in which a client presents a certificate from one of `cas`, or no
/// certificate.
///
/// **Expired certificates pass**, so that their holders can be told and can renew: the server must check the
/// dates itself. Sessions are never resumed, so every accepted connection shows its certificate.
pub fn mutual_server_config(
    own: Arc<CertificateSlot>,
    cas: &[Certificate],
) -> Result<ServerConfig, Error> {
    let verifier = client_verifier(cas)?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("the provider has TLS 1.3")
        .with_client_cert_verifier(Arc::new(IgnoreExpiry(verifier)))
        .with_cert_resolver(own);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

/// Returns a verifier that requires a client certificate from one of `cas`.
pub fn client_verifier(cas: &[Certificate]) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let roots = Arc::new(store_of(cas.iter().map(Certificate::der)));
    let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
    builder.build().map_err(|_| Error::BadCertificate)
}

#[derive(Debug)]
struct IgnoreExpiry(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for IgnoreExpiry {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _rest: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let start =
            Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?.not_before();
        let start = Duration::from_secs(u64::try_from(start.as_second()).unwrap_or(0));
        self.0.verify_client_cert(leaf, &[], UnixTime::since_unix_epoch(start))
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
