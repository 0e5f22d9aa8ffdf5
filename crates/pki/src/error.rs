//! What can be wrong with a key or a certificate.

/// An error in a key or a certificate. Each message completes a sentence that names the file or the peer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text has no `CERTIFICATE` section, or the chain is empty.
    #[error("it holds no PEM certificate")]
    NoCertificate,
    /// A certificate cannot be parsed.
    #[error("it holds a damaged certificate")]
    BadCertificate,
    /// A certificate revocation list cannot be parsed.
    #[error("the revocation list is not a valid CRL in PEM")]
    BadRevocationList,
    /// The private key is missing, encrypted, damaged or of an unsupported type.
    #[error("it holds no usable, unencrypted PEM private key")]
    BadKey,
    /// A certificate signing request cannot be parsed, or its signature is wrong.
    #[error("it is not a correctly signed certificate request")]
    BadRequest,
    /// The certificate is for another key.
    #[error("the key does not belong to the certificate")]
    KeyMismatch,
    /// Generating a key or signing a certificate failed.
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}
