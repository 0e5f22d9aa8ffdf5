//! Keys, certificates and TLS settings.
//!
//! An [`Authority`] signs a [`PublicKey`] under a [`Profile`]. [`Trust`] says which servers a client
//! accepts, and [`CertificateSlot`] what a server shows. This crate does not know who uses them.

mod authority;
mod certificate;
mod key;
mod lineage;
mod locker;
mod provider;
mod random;
mod seal;
mod server;
mod trust;

pub use authority::{Authority, Profile, Usage};
pub use certificate::Certificate;
pub use key::{Credentials, Key, PublicKey};
pub use locker::Locker;
pub use provider::{provider, share_provider};
pub use random::{LastDigest, digest, fingerprint, matches_digest, random};
pub use seal::{Passphrase, Pieces, Unsealing, is_sealed};
pub use server::{CertificateSlot, mutual_server_config, server_config};
pub use trust::{Distrust, Trust};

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
