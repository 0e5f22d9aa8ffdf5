//! OpenID Connect: verifying and obtaining ID tokens.
//!
//! A token is decoded as an [`UnverifiedToken`], and a [`KeyCache`] verifies it with the keys that its issuer
//! publishes. [`login`] obtains a token for a person, and [`job`] finds the token of a CI job. This crate
//! knows nothing about Grants or the hub.

pub mod job;
mod jwt;
mod keys;
pub mod login;
mod provider;

pub use jwt::{TokenError, UnverifiedToken, VerificationKey};
pub use keys::{KeyCache, KeyCacheStatus, KeyError, SignatureError};
pub use provider::{FetchError, ProviderError};
