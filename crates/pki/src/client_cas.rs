//! Verifies clients' certificates after the handshake, so that a refusal can be an HTTP response.
//!
//! Version 1 certificates are accepted too. `openssl x509 -req` makes them unless it is given extensions.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use crate::certificate::unindent;
use crate::{Certificate, Error, client_verifier, provider};

/// Why a client's certificate is not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidClientCertificate {
    /// The chain does not lead to one of the CAs, or is not meant for a client.
    #[error("unable to verify the certificate")]
    Untrusted,
    /// The certificate has expired, or is not valid yet.
    #[error("certificate has expired or is not yet valid")]
    OutOfDate,
    /// A certificate of the chain is on a revocation list.
    #[error("certificate revoked")]
    Revoked,
}

/// The CAs of one host's clients, with their revocation lists.
///
/// As a verifier it lets every handshake succeed in which the client holds its certificate's key, or shows
/// no certificate. **The server must then call [`Self::verify`].**
#[derive(Debug)]
pub struct ClientCas {
    cas: Vec<Certificate>,
    verifier: Arc<dyn ClientCertVerifier>,
    /// The issuer and the serial number of each revoked certificate.
    revoked: HashSet<(Vec<u8>, Vec<u8>)>,
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, rustls::Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn is_signed_by(leaf: &X509Certificate<'_>, ca: &X509Certificate<'_>) -> bool {
    let key = &ca.public_key().subject_public_key.data;
    let signed = leaf.tbs_certificate.as_ref();
    let mut algorithms = provider().signature_verification_algorithms.all.iter();
    leaf.issuer() == ca.subject()
        && algorithms.any(|it| it.verify_signature(key, signed, &leaf.signature_value.data).is_ok())
}

impl ClientCas {
    /// Reads the CAs, and any revocation lists, from PEM. The lists' signatures are not checked, since
    /// they come from the same place as the CAs.
    pub fn from_pem(cas: &str, revocation_lists: Option<&str>) -> Result<Self, Error> {
        let cas = Certificate::all_from_pem(cas)?;
        let mut revoked = HashSet::new();
        if let Some(pem) = revocation_lists.filter(|pem| !pem.trim().is_empty()) {
            let pem = unindent(pem);
            let lists: Result<Vec<_>, _> =
                CertificateRevocationListDer::pem_slice_iter(pem.as_bytes()).collect();
            let lists = lists.ok().filter(|all| !all.is_empty()).ok_or(Error::BadRevocationList)?;
            for der in lists {
                let (_, list) =
                    x509_parser::parse_x509_crl(&der).map_err(|_| Error::BadRevocationList)?;
                let issuer = list.issuer().as_raw();
                let serials = list.iter_revoked_certificates().map(|one| one.raw_serial());
                revoked.extend(serials.map(|serial| (issuer.to_vec(), serial.to_vec())));
            }
        }
        Ok(Self { verifier: client_verifier(&cas)?, cas, revoked })
    }

    /// Verifies a client's chain, of which at most `depth` intermediate certificates are used.
    pub fn verify(
        &self,
        chain: &[CertificateDer<'_>],
        depth: usize,
    ) -> Result<(), InvalidClientCertificate> {
        use InvalidClientCertificate::{OutOfDate, Revoked, Untrusted};
        let chain = &chain[..chain.len().min(depth + 1)];
        let (der, intermediates) = chain.split_first().ok_or(Untrusted)?;
        let leaf = parse(der).map_err(|_| Untrusted)?;
        let validity = leaf.validity();
        let period = validity.not_before.timestamp()..=validity.not_after.timestamp();
        if !period.contains(&Timestamp::now().as_second()) {
            return Err(OutOfDate);
        }
        // Path building refuses version 1, and a self-signed certificate that is marked as a CA.
        let is_trusted = self.cas.iter().any(|ca| ca.der() == der)
            || match leaf.version() == X509Version::V1 {
                true => self
                    .cas
                    .iter()
                    .flat_map(|ca| parse(ca.der()))
                    .any(|ca| is_signed_by(&leaf, &ca)),
                false => {
                    self.verifier.verify_client_cert(der, intermediates, UnixTime::now()).is_ok()
                }
            };
        let is_revoked = |one: X509Certificate<'_>| {
            self.revoked.contains(&(one.issuer().as_raw().to_vec(), one.raw_serial().to_vec()))
        };
        match is_trusted {
            false => Err(Untrusted),
            true if chain.iter().flat_map(parse).any(is_revoked) => Err(Revoked),
            true => Ok(()),
        }
    }
}

impl ClientCertVerifier for ClientCas {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate = parse(certificate)?;
        let key = &certificate.public_key().subject_public_key.data;
        let mapping = provider().signature_verification_algorithms.mapping.iter();
        let of_scheme = mapping.filter(|(scheme, _)| *scheme == signature.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| {
                algorithm.verify_signature(key, message, signature.signature()).is_ok()
            })
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let certificate = parse(certificate)?;
        let key = certificate.public_key().raw.into();
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
