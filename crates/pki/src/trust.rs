//! Which servers a client accepts.

use std::io;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use towline_api::{Digest, Principal};

use crate::{Certificate, Credentials, provider};

/// The servers that a TLS client accepts. The default accepts none.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    roots: Vec<Certificate>,
    system: bool,
    hub: Option<Digest>,
    skip_verify: bool,
    any_name: bool,
    alternative_names: Vec<AlternativeName>,
}

/// A subject alternative name that a server's certificate may have.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum AlternativeName {
    /// A DNS name. A wildcard matches only the same wildcard.
    Dns(String),
    /// A URI, such as a SPIFFE id.
    Uri(String),
}

impl AlternativeName {
    fn is_in(&self, certificate: &Certificate) -> bool {
        match self {
            Self::Dns(name) => certificate.covers(name) || certificate.dns_names().contains(name),
            Self::Uri(uri) => certificate.uris().contains(uri),
        }
    }
}

impl Trust {
    /// Also trusts these certificates, which may be CAs or the servers' own certificates.
    #[must_use]
    pub fn with(mut self, certificates: &[Certificate]) -> Self {
        self.roots.extend_from_slice(certificates);
        self
    }

    /// Also trusts the system's root CAs.
    #[must_use]
    pub fn with_system_roots(self) -> Self {
        Self { system: true, ..self }
    }

    /// Also trusts, at any address, a server with the role of hub whose certificate comes from the CA with the
    /// digest `pin`, or from a successor of that CA.
    #[must_use]
    pub fn with_hub(self, pin: Digest) -> Self {
        Self { hub: Some(pin), ..self }
    }

    /// Accepts a certificate from a trusted CA, whichever hosts the certificate is for.
    #[must_use]
    pub fn without_name_check(self) -> Self {
        Self { any_name: true, ..self }
    }

    /// Requires one of `names` in the certificate, in place of the name that the client has asked for. An empty
    /// list changes nothing.
    #[must_use]
    pub fn with_alternative_names(self, names: Vec<AlternativeName>) -> Self {
        Self { alternative_names: names, ..self }
    }

    /// **Accepts any certificate**, so the connection is encrypted but not authenticated.
    pub fn insecure_skip_verify() -> Self {
        Self { skip_verify: true, ..Self::default() }
    }

    /// Builds a client config that verifies servers by this trust, and presents `credentials` if there are
    /// any.
    pub fn client_config(self, credentials: Option<&Credentials>) -> ClientConfig {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self));
        match credentials {
            Some(own) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own.0.clone())))
            }
            None => builder.with_no_client_auth(),
        }
    }

    fn check_chain(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        // As Go does, accept a certificate that is itself trusted. `openssl req -x509` marks its
        // self-signed certificates as CAs, which path building refuses as a leaf.
        if let Some(known) = self.roots.iter().find(|root| root.der() == leaf) {
            let now = Timestamp::from_second(now.as_secs().cast_signed()).unwrap_or(Timestamp::MAX);
            return match (now < known.not_before(), now > known.not_after()) {
                (true, _) => Err(CertificateError::NotValidYet.into()),
                (_, true) => Err(CertificateError::Expired.into()),
                _ => Ok(()),
            };
        }
        let result =
            match signed_by(leaf, rest, &store_of(self.roots.iter().map(Certificate::der)), now) {
                Err(error) if self.system && is_unknown_issuer(&error) => {
                    signed_by(leaf, rest, &SYSTEM_ROOTS, now)
                }
                result => result,
            };
        // Whatever path building reports about an untrusted self-signed certificate, the real cause is that
        // it is untrusted.
        let is_self_issued = || Certificate::from_der(leaf).is_ok_and(|leaf| leaf.is_self_issued());
        result.map_err(|error| {
            if is_self_issued() { CertificateError::UnknownIssuer.into() } else { error }
        })
    }
}

/// The system's root CAs. They are loaded only when a server needs them, which keeps the agent of a private
/// hub small.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| store_of(&rustls_native_certs::load_native_certs().certs));

pub(crate) fn store_of<'a, 'der: 'a>(
    certificates: impl IntoIterator<Item = &'a CertificateDer<'der>>,
) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.into_iter().cloned());
    store
}

fn signed_by(
    leaf: &CertificateDer<'_>,
    rest: &[CertificateDer<'_>],
    roots: &RootCertStore,
    now: UnixTime,
) -> Result<(), rustls::Error> {
    let algorithms = provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(
        &ParsedCertificate::try_from(leaf)?,
        roots,
        rest,
        now,
        algorithms,
    )
}

fn is_unknown_issuer(error: &rustls::Error) -> bool {
    use CertificateError::{BadSignature, UnknownIssuer};
    matches!(error, rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature))
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.skip_verify {
            return Ok(ServerCertVerified::assertion());
        }
        if let Some(ca) = rest.iter().find(|sent| Some(crate::digest(sent)) == self.hub) {
            signed_by(leaf, rest, &store_of([ca]), now)?;
            if Certificate::from_der(leaf).ok().and_then(|leaf| leaf.principal())
                == Some(Principal::Hub)
            {
                return Ok(ServerCertVerified::assertion());
            }
        }
        self.check_chain(leaf, rest, now)?;
        if !self.alternative_names.is_empty() {
            let leaf = Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding)?;
            if !self.alternative_names.iter().any(|name| name.is_in(&leaf)) {
                return Err(CertificateError::NotValidForName.into());
            }
        } else if !self.any_name {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

/// Why a server's certificate was refused. Each message completes "its certificate …".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum UntrustedCertificate {
    /// The chain does not lead to a trusted CA.
    #[error("is signed by a CA that is not trusted")]
    UnknownCa,
    /// The certificate's validity has ended.
    #[error("has expired, by this machine's clock")]
    Expired,
    /// The certificate's validity has not begun.
    #[error("is not valid yet, by this machine's clock")]
    NotYetValid,
    /// The certificate is for other hosts.
    #[error("does not list that host among its subject alternative names")]
    WrongHost,
    /// The certificate has any other defect.
    #[error("is malformed, or not meant for a server")]
    Unusable,
}

impl UntrustedCertificate {
    /// Extracts the cause from a handshake's error. Returns `None` if the certificate was not the cause.
    pub fn of(error: &io::Error) -> Option<Self> {
        use CertificateError as E;
        let rustls::Error::InvalidCertificate(problem) = error.get_ref()?.downcast_ref()? else {
            return None;
        };
        Some(match problem {
            E::UnknownIssuer | E::BadSignature => Self::UnknownCa,
            E::Expired | E::ExpiredContext { .. } => Self::Expired,
            E::NotValidYet | E::NotValidYetContext { .. } => Self::NotYetValid,
            E::NotValidForName | E::NotValidForNameContext { .. } => Self::WrongHost,
            _ => Self::Unusable,
        })
    }
}

#[cfg(test)]
mod tests {
    use towline_api::{AgentPrincipal, Generation, Period};

    use super::*;
    use crate::{Authority, CertificateProfile, Usage};

    fn issue(ca: &Authority, usage: Usage, principal: Option<Principal>) -> Certificate {
        let base = CertificateProfile::new("test", usage, Period::from_secs(60));
        ca.issue_with_key(&CertificateProfile { hosts: vec!["a.test".into()], principal, ..base })
            .unwrap()
            .0
    }

    fn accepts(trust: &Trust, leaf: &Certificate, ca: &Authority, host: &str) -> bool {
        let rest = [ca.certificate().der().clone()];
        trust
            .verify_server_cert(leaf.der(), &rest, &host.try_into().unwrap(), &[], UnixTime::now())
            .is_ok()
    }

    #[test]
    fn a_pin_accepts_the_hub_at_any_address_and_nobody_else() {
        let ca = Authority::generate("a").unwrap();
        let stranger = Authority::generate("b").unwrap();
        let trust = Trust::default().with_hub(ca.certificate().digest());
        assert!(accepts(
            &trust,
            &issue(&ca, Usage::Server, Some(Principal::Hub)),
            &ca,
            "moved.test"
        ));

        let agent = AgentPrincipal {
            cluster: [1; 8].into(),
            agent: [2; 8].into(),
            generation: Generation(0),
        };
        assert!(!accepts(
            &trust,
            &issue(&ca, Usage::Both, Some(Principal::Agent(agent))),
            &ca,
            "a.test"
        ));
        let impostor = issue(&stranger, Usage::Server, Some(Principal::Hub));
        assert!(!accepts(&trust, &impostor, &stranger, "a.test"));
        assert!(
            !accepts(&trust, &impostor, &ca, "a.test"),
            "sending the pinned CA along proves nothing"
        );
    }

    #[test]
    fn each_earlier_ca_accepts_the_hub_until_it_is_retired() {
        let mut all = vec![Authority::generate("a").unwrap()];
        (0..4).for_each(|last| all.push(all[last].successor("a").unwrap()));
        let base = CertificateProfile::new("hub", Usage::Server, Period::from_secs(60));
        let profile = CertificateProfile {
            hosts: vec!["a.test".into()],
            principal: Some(Principal::Hub),
            ..base
        };
        let accepted_by = |hub: &Authority| {
            let chain = hub.credentials(&profile).unwrap().0.cert.clone();
            let accepts = |trust: Trust| {
                let name = "a.test".try_into().unwrap();
                trust
                    .verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now())
                    .is_ok()
            };
            let trusts = |ca: &Certificate| {
                [
                    Trust::default().with_hub(ca.digest()),
                    Trust::default().with(std::slice::from_ref(ca)),
                ]
            };
            all.iter().map(|ca| trusts(ca.certificate()).map(accepts)).collect::<Vec<_>>()
        };
        assert_eq!(accepted_by(&all[4]), [[true; 2]; 5]);
        assert_eq!(
            accepted_by(&all[4].with_previous_retired().unwrap()),
            [[false; 2], [false; 2], [false; 2], [false; 2], [true; 2]]
        );
    }

    #[test]
    fn a_ca_or_the_certificate_itself_is_trusted_for_its_names_only() {
        let ca = Authority::generate("a").unwrap();
        let leaf = issue(&ca, Usage::Server, None);
        assert!(!accepts(&Trust::default().with_system_roots(), &leaf, &ca, "a.test"));
        for root in [ca.certificate(), &leaf] {
            let trust = Trust::default().with(std::slice::from_ref(root));
            assert!(accepts(&trust, &leaf, &ca, "a.test"));
            assert!(!accepts(&trust, &leaf, &ca, "b.test"));
        }
    }
}
