//! Keys, certificates and TLS settings.
//!
//! An [`Authority`] signs a [`PublicKey`] under a [`Profile`]. [`Trust`] says which servers a client
//! accepts, and [`CertificateSlot`] what a server shows. This crate does not know who uses them.

mod authority;
mod certificate;
mod data_cipher;
mod error;
mod key;
mod provider;
mod random;
mod rotation;
mod seal;
mod server;
mod trust;

pub use authority::{Authority, Profile, Usage};
pub use certificate::Certificate;
pub use data_cipher::Locker;
pub use error::Error;
pub use key::{Credentials, Key, PublicKey};
pub use provider::{provider, share_provider};
pub use random::{LastDigest, digest, fingerprint, matches_digest, random};
pub use seal::{Passphrase, Pieces, Unsealing, is_sealed};
pub use server::{CertificateSlot, mutual_server_config, server_config};
pub use trust::{Distrust, Trust};
