//! OpenID Connect: checking ID tokens, and getting them.
//!
//! A token is read as [`Unverified`], and [`Keys`] checks it against what its issuer publishes.
//! [`login`] gets one for a person, and [`job`] finds that of a CI job. This crate knows neither
//! grants nor the hub.

pub mod job;
mod jwt;
mod keys;
pub mod login;
mod provider;

pub use jwt::{Key, TokenError, Unverified};
pub use keys::{Health, KeyError, Keys, SignatureError};
pub use provider::{FetchError, ProviderError};
