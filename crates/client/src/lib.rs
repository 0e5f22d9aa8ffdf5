//! A typed client for the hub's own API.
//!
//! [`Settings`] come from the config file and the environment, and a [`Client`] makes the calls. This crate
//! knows nothing about the terminal.

mod access;
mod audit;
mod binding;
mod calls;
mod error;
mod fleet;
mod kubeconfig;
mod login;
mod objects;
mod planes;
mod public_ca;
mod recordings;
mod rollout;
mod settings;
mod transport;

pub use audit::AuditResult;
pub use binding::{Binding, BindingScope, BoundRole};
pub use error::{Error, ManifestError, UnreachableCause};
pub use kubeconfig::{
    DEFAULT_TOKEN_TTL, EmbeddedToken, IssuedKubeconfig, KubeconfigRequest, Lifetime,
};
pub use login::Login;
pub use objects::references;
pub use planes::PlaneGoal;
pub use settings::{ConfigError, Settings, config_path, given_ca};
pub use transport::Client;
