//! Decrypting the files that sops has encrypted for age keys.
//!
//! A [`Keyring`] holds the private keys. sops encrypts each value of a file with the file's own data key,
//! binds it to the keys that lead to it, and adds a MAC over all values. This crate does no I/O.

mod dotenv;
mod file;
mod keyring;
mod stand_in;
mod tree;
mod value;

pub use file::{Decrypted, Format, Options, is_encrypted};
pub use keyring::Keyring;
pub use stand_in::{hide_stand_ins, number_stand_in, replace_stand_ins, stand_in};

/// The start of each value that sops has encrypted.
pub const MARKER: &str = "ENC[AES256_GCM,";

/// Why a key cannot be read, or a file cannot be decrypted. No error holds a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The line with this number is no private key.
    #[error("line {0} is no age key, which starts with AGE-SECRET-KEY-")]
    InvalidKey(usize),
    /// No key fits the file, which was encrypted for these recipients.
    #[error("sops has encrypted it for {}", if .0.is_empty() { "no age key".to_owned() } else { .0.join(", ") })]
    NoKey(Vec<String>),
    /// The file's data key is split among several groups of keys.
    #[error(
        "sops has split its key among key groups, which towline cannot join; encrypt it for one group"
    )]
    KeyGroups,
    /// The file is in a format that towline does not read.
    #[error(
        "towline reads sops files in YAML, JSON, dotenv and binary form; encrypt it with --input-type binary"
    )]
    Unsupported,
    /// The value at these keys cannot be decrypted.
    #[error("its value at {0} cannot be decrypted, so it was moved or edited without sops")]
    Value(String),
    /// The MAC does not match.
    #[error(
        "its MAC does not match, so it was edited without sops; repair it with: sops --ignore-mac FILE"
    )]
    Mac,
    /// The text cannot be parsed.
    #[error("it is not as sops writes a file: {0}")]
    Malformed(String),
}
