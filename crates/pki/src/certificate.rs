//! One X.509 certificate, and the few facts that towline reads from it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use jiff::Timestamp;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use towline_api::{Digest, Principal};
use x509_parser::extensions::GeneralName;

use crate::Error;

/// A parsed X.509 certificate. Parsing does not verify it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    der: CertificateDer<'static>,
    not_before: Timestamp,
    not_after: Timestamp,
    principal: Option<Principal>,
    self_issued: bool,
}

impl Certificate {
    /// Parses a certificate in DER.
    pub fn from_der(der: &CertificateDer<'_>) -> Result<Self, Error> {
        let (_, parsed) =
            x509_parser::parse_x509_certificate(der).map_err(|_| Error::BadCertificate)?;
        let names = parsed.subject_alternative_name().ok().flatten();
        let principal =
            names.iter().flat_map(|names| &names.value.general_names).find_map(|name| match name {
                GeneralName::URI(uri) => uri.parse().ok(),
                _ => None,
            });
        // "Never expires" is written as the year 9999, the very end of which jiff cannot hold.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Ok(Self {
            der: der.clone().into_owned(),
            not_before: time(parsed.validity().not_before.timestamp()),
            not_after: time(parsed.validity().not_after.timestamp()),
            principal,
            self_issued: parsed.subject() == parsed.issuer(),
        })
    }

    /// Parses every certificate in `pem`, and skips other sections. Fails if there is no certificate.
    pub fn all_from_pem(pem: &str) -> Result<Vec<Self>, Error> {
        let all = CertificateDer::pem_slice_iter(unindent(pem).as_bytes())
            .map(|der| Self::from_der(&der.map_err(|_| Error::BadCertificate)?))
            .collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err(Error::NoCertificate) } else { Ok(all) }
    }

    /// Returns the first certificate in `pem`.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        Ok(Self::all_from_pem(pem)?.swap_remove(0))
    }

    fn alternative_names(
        &self,
        text: for<'a> fn(&GeneralName<'a>) -> Option<&'a str>,
    ) -> Vec<String> {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&self.der) else {
            return Vec::new();
        };
        let names = parsed.subject_alternative_name().ok().flatten();
        let each = names.iter().flat_map(|names| &names.value.general_names);
        each.filter_map(text).map(str::to_owned).collect()
    }

    /// Returns the DNS names among the subject alternative names.
    pub fn dns_names(&self) -> Vec<String> {
        self.alternative_names(|name| match name {
            GeneralName::DNSName(name) => Some(name),
            _ => None,
        })
    }

    /// Returns the URIs among the subject alternative names.
    pub(crate) fn uris(&self) -> Vec<String> {
        self.alternative_names(|name| match name {
            GeneralName::URI(uri) => Some(uri),
            _ => None,
        })
    }

    /// Encodes the certificate as PEM.
    pub fn to_pem(&self) -> String {
        pem_block("CERTIFICATE", &self.der)
    }

    /// Encodes several certificates as one PEM text.
    pub fn bundle(certificates: &[Self]) -> String {
        certificates.iter().map(Self::to_pem).collect()
    }

    /// Returns the certificate in DER.
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    /// Returns the SHA-256 digest of the DER.
    pub fn digest(&self) -> Digest {
        crate::digest(&self.der)
    }

    /// Returns the start of the validity period.
    pub fn not_before(&self) -> Timestamp {
        self.not_before
    }

    /// Returns the end of the validity period.
    pub fn not_after(&self) -> Timestamp {
        self.not_after
    }

    /// Returns the holder that the certificate names. The answer means nothing until the chain has been
    /// verified.
    pub fn principal(&self) -> Option<Principal> {
        self.principal
    }

    /// Whether the certificate is for `key`, which is a SubjectPublicKeyInfo in DER.
    pub(crate) fn has_public_key(&self, key: &[u8]) -> bool {
        x509_parser::parse_x509_certificate(&self.der)
            .is_ok_and(|(_, own)| own.public_key().raw == key)
    }

    /// Whether the subject alternative names match `host`, which is a DNS name or an IP address.
    pub fn covers(&self, host: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.der);
        let name = ServerName::try_from(host);
        parsed.is_ok_and(|parsed| name.is_ok_and(|name| verify_server_name(&parsed, &name).is_ok()))
    }

    /// Whether the certificate names `ca` as its issuer. The answer means nothing until the chain has been
    /// verified.
    pub fn names_as_issuer(&self, ca: &Self) -> bool {
        let both = x509_parser::parse_x509_certificate(&self.der)
            .and_then(|(_, own)| Ok((own, x509_parser::parse_x509_certificate(&ca.der)?.1)));
        both.is_ok_and(|(own, ca)| own.issuer() == ca.subject())
    }

    /// Whether the subject and the issuer have the same name.
    pub fn is_self_issued(&self) -> bool {
        self.self_issued
    }
}

pub(crate) fn pem_block(label: &str, bytes: &[u8]) -> String {
    let lines: String = bytes.chunks(48).map(|chunk| BASE64.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

/// Strips indentation, which PEM from YAML has, and byte order marks, which concatenated files keep.
pub(crate) fn unindent(pem: &str) -> String {
    pem.lines().flat_map(|line| [line.trim_start_matches('\u{feff}').trim(), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn pem_is_read_as_people_save_it() {
        let ca = Authority::generate("test").unwrap().certificate().clone();
        let pem = ca.to_pem();
        for saved in [
            pem.replace('\n', "\r\n"),
            pem.replace('\n', "\n    "),
            format!("\u{feff}{pem}"),
            format!("a title\n{pem}"),
        ] {
            assert_eq!(Certificate::all_from_pem(&saved).unwrap(), std::slice::from_ref(&ca));
        }
        assert!(matches!(Certificate::from_pem("hello"), Err(Error::NoCertificate)));
        assert!(matches!(Certificate::from_pem(&pem[..200]), Err(Error::BadCertificate)));
    }
}
