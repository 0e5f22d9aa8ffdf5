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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    der: CertificateDer<'static>,
    not_before: Timestamp,
    not_after: Timestamp,
    principal: Option<Principal>,
    self_issued: bool,
}

impl Certificate {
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

    /// Every certificate in `pem`, of which there is at least one. Other sections are passed over.
    pub fn all_from_pem(pem: &str) -> Result<Vec<Self>, Error> {
        let all = CertificateDer::pem_slice_iter(unindent(pem).as_bytes())
            .map(|der| Self::from_der(&der.map_err(|_| Error::BadCertificate)?))
            .collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err(Error::NoCertificate) } else { Ok(all) }
    }

    /// The first certificate in `pem`.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        Ok(Self::all_from_pem(pem)?.swap_remove(0))
    }

    pub fn dns_names(&self) -> Vec<String> {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&self.der) else {
            return Vec::new();
        };
        let names = parsed.subject_alternative_name().ok().flatten();
        let each = names.iter().flat_map(|names| &names.value.general_names);
        each.filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some((*name).to_owned()) } else { None }
        })
        .collect()
    }

    pub fn to_pem(&self) -> String {
        pem_block("CERTIFICATE", &self.der)
    }

    pub fn bundle(certificates: &[Self]) -> String {
        certificates.iter().map(Self::to_pem).collect()
    }

    pub fn der(&self) -> &CertificateDer<'static> {
        &self.der
    }

    pub fn digest(&self) -> Digest {
        crate::digest(&self.der)
    }

    pub fn not_before(&self) -> Timestamp {
        self.not_before
    }

    pub fn not_after(&self) -> Timestamp {
        self.not_after
    }

    /// Who the certificate says that it is for. That means something only once its chain is checked.
    pub fn principal(&self) -> Option<Principal> {
        self.principal
    }

    /// `key` is a SubjectPublicKeyInfo in DER.
    pub(crate) fn has_public_key(&self, key: &[u8]) -> bool {
        x509_parser::parse_x509_certificate(&self.der)
            .is_ok_and(|(_, own)| own.public_key().raw == key)
    }

    pub fn covers(&self, host: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.der);
        let name = ServerName::try_from(host);
        parsed.is_ok_and(|parsed| name.is_ok_and(|name| verify_server_name(&parsed, &name).is_ok()))
    }

    /// Whether it names `ca` as its issuer. That too means something only once its chain is checked.
    pub fn names_as_issuer(&self, ca: &Self) -> bool {
        let both = x509_parser::parse_x509_certificate(&self.der)
            .and_then(|(_, own)| Ok((own, x509_parser::parse_x509_certificate(&ca.der)?.1)));
        both.is_ok_and(|(own, ca)| own.issuer() == ca.subject())
    }

    pub fn is_self_issued(&self) -> bool {
        self.self_issued
    }
}

pub(crate) fn pem_block(label: &str, bytes: &[u8]) -> String {
    let lines: String = bytes.chunks(48).map(|chunk| BASE64.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

/// PEM that was pasted from YAML is indented, and files that were joined keep their marks.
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
