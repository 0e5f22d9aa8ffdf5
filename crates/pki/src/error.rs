//! What can be wrong with a key or a certificate.

/// Each message completes a sentence that names the file or the peer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it holds no PEM certificate")]
    NoCertificate,
    #[error("it holds a damaged certificate")]
    BadCertificate,
    #[error("it holds no usable, unencrypted PEM private key")]
    BadKey,
    #[error("it is not a correctly signed certificate request")]
    BadRequest,
    #[error("the key does not belong to the certificate")]
    KeyMismatch,
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
}
