//! How one listener ends TLS: its certificates, and what it asks of clients' certificates.

use std::sync::{Arc, LazyLock};

use http::HeaderValue;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage, ProducesTickets, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use towline_pki::Certificate;

use crate::headers::value_of;
use crate::table::ServerCertificate;

/// The CAs that clients' certificates must come from.
#[derive(Debug)]
pub struct ClientValidation {
    cas: Vec<Certificate>,
    /// Whether a client with no certificate, or with an invalid one, is served too.
    is_optional: bool,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl PartialEq for ClientValidation {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (&self.cas, self.is_optional) == (&other.cas, other.is_optional)
    }
}

impl ClientValidation {
    /// Creates a validation. It fails if none of `cas` can serve as a root.
    pub fn new(cas: Vec<Certificate>, is_optional: bool) -> Result<Self, towline_pki::Error> {
        Ok(Self { verifier: towline_pki::client_verifier(&cas)?, cas, is_optional })
    }

    /// Returns the value of `X-Forwarded-Client-Cert` for a client's chain, if the chain is valid.
    pub(crate) fn describe(&self, chain: &[CertificateDer<'_>]) -> Option<HeaderValue> {
        let (leaf, rest) = chain.split_first()?;
        if self.is_optional {
            self.verifier.verify_client_cert(leaf, rest, UnixTime::now()).ok()?;
        }
        let leaf = Certificate::from_der(leaf).ok()?;
        let pem = leaf.to_pem();
        let pem = utf8_percent_encode(&pem, NON_ALPHANUMERIC);
        Some(value_of(format!("Hash={};Cert=\"{pem}\"", leaf.digest())))
    }
}

impl ClientCertVerifier for ClientValidation {
    fn client_auth_mandatory(&self) -> bool {
        !self.is_optional
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        match self.is_optional {
            true => Ok(ClientCertVerified::assertion()),
            false => self.verifier.verify_client_cert(leaf, rest, now),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}

struct Certificates(Vec<ServerCertificate>);

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Certificates")
    }
}

impl ResolvesServerCert for Certificates {
    /// Chooses the first certificate that has the name and a key that the client can use, or else the first.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let fits = |one: &&ServerCertificate| {
            self.0.len() > 1
                && hello.server_name().is_none_or(|name| one.leaf.covers(name))
                && one.key.key.choose_scheme(hello.signature_schemes()).is_some()
        };
        self.0.iter().find(fits).or(self.0.first()).map(|chosen| chosen.key.clone())
    }
}

/// The TLS settings of one listener.
pub struct TlsTermination {
    pub(crate) config: Arc<ServerConfig>,
    pub(crate) validation: Option<Arc<ClientValidation>>,
}

impl TlsTermination {
    /// Creates the settings. With `is_http`, HTTP/2 and HTTP/1.1 are offered by ALPN.
    pub fn new(
        certificates: Vec<ServerCertificate>,
        validation: Option<Arc<ClientValidation>>,
        is_http: bool,
    ) -> Self {
        /// Listeners share the keys of their tickets, so that sessions outlive a change of settings.
        static TICKETS: LazyLock<Option<Arc<dyn ProducesTickets>>> =
            LazyLock::new(|| rustls::crypto::aws_lc_rs::Ticketer::new().ok());

        let builder = ServerConfig::builder_with_provider(towline_pki::provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions");
        let builder = match &validation {
            Some(validation) => builder.with_client_cert_verifier(validation.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(Arc::new(Certificates(certificates)));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        // A resumed session shows no certificate, so a listener that validates clients resumes none.
        if let Some(tickets) = TICKETS.as_ref().filter(|_| validation.is_none()) {
            config.ticketer = tickets.clone();
        }
        if is_http {
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        }
        Self { config: Arc::new(config), validation }
    }
}
