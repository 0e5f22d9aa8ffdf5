//! OpenID Connect: checking ID tokens, and getting them.
//!
//! A token is read as [`UnverifiedToken`], and [`KeyCache`] checks it against what its issuer publishes.
//! [`login`] gets one for a person, and [`job`] finds that of a CI job. This crate knows neither
//! grants nor the hub.

pub mod job;
mod jwt;
mod keys;
pub mod login;
mod provider;

pub use jwt::{TokenError, UnverifiedToken, VerificationKey};
pub use keys::{KeyCache, KeyCacheStatus, KeyError, SignatureError};
pub use provider::{FetchError, ProviderError};
