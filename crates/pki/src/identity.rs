//! What a certificate says of its holder, written as OpenSSL writes it.

use std::fmt::Write;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use crate::certificate::pem_block;

/// The names and numbers of one certificate. They mean nothing until its chain has been verified.
#[derive(Debug, Clone, Default)]
pub struct CertificateIdentity {
    /// The subject, as RFC 2253 writes a name.
    pub subject: String,
    /// The issuer, as RFC 2253 writes a name.
    pub issuer: String,
    /// The serial number, in upper-case hexadecimal digits.
    pub serial: String,
    /// The SHA-1 digest of the certificate, in lower-case hexadecimal digits.
    pub fingerprint: String,
    /// The whole certificate.
    pub pem: String,
}

const SHORT_NAMES: [(&str, &str); 14] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "serialNumber"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "street"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "title"),
    ("2.5.4.42", "GN"),
    ("1.2.840.113549.1.9.1", "emailAddress"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let oid = attribute.attr_type().to_id_string();
    let name = SHORT_NAMES.iter().find(|(known, _)| *known == oid).map_or(&*oid, |known| known.1);
    let mut text = format!("{name}=");
    let value = attribute.as_slice();
    for (position, byte) in value.iter().copied().enumerate() {
        let is_at_an_end = position == 0 || position + 1 == value.len();
        let is_special = b",+\"\\<>;".contains(&byte)
            || byte == b' ' && is_at_an_end
            || byte == b'#' && position == 0;
        let _ = match byte {
            _ if is_special => write!(text, "\\{}", char::from(byte)),
            b' '..=b'~' => write!(text, "{}", char::from(byte)),
            _ => write!(text, "\\{byte:02X}"),
        };
    }
    text
}

fn distinguished(name: &X509Name<'_>) -> String {
    let joined = name.iter().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    let mut parts = Vec::from_iter(joined);
    parts.reverse();
    parts.join(",")
}

impl CertificateIdentity {
    /// Reads a certificate. Returns `None` if it is malformed.
    pub fn of(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Self {
            subject: distinguished(parsed.subject()),
            issuer: distinguished(parsed.issuer()),
            serial: hex::encode_upper(parsed.serial.to_bytes_be()),
            fingerprint: hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, der)),
            pem: pem_block("CERTIFICATE", der),
        })
    }
}
