//! Keys, certificates and TLS settings.
//!
//! An [`Authority`] signs a [`PublicKey`] under a [`CertificateProfile`]. [`Trust`] says which servers a client
//! accepts, and [`CertificateSlot`] what a server shows. This crate does not know who uses them.

mod assertion;
mod authority;
mod certificate;
mod client_cas;
mod data_cipher;
mod error;
mod identity;
mod key;
mod mac;
mod provider;
mod random;
mod rotation;
mod seal;
mod server;
pub mod sigv4;
mod trust;

pub use assertion::AssertionKey;
pub use authority::{Authority, CertificateProfile, Usage};
pub use certificate::Certificate;
pub use client_cas::{ClientCas, InvalidClientCertificate};
pub use data_cipher::DataCipher;
pub use error::Error;
pub use identity::CertificateIdentity;
pub use key::{Credentials, Key, PublicKey};
pub use mac::{hmac_sha256, is_same_secret};
pub use provider::{install_default_provider, provider};
pub use random::{DigestCache, digest, fingerprint, matches_digest, random};
pub use seal::{ChunkCipher, DecryptError, Passphrase, is_sealed};
pub use server::{CertificateSlot, client_verifier, mutual_server_config, server_config};
pub use trust::{AlternativeName, Trust, UntrustedCertificate};
