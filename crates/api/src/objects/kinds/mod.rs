//! The kinds of object, and the list that registers them.
//!
//! To add a kind, write a module whose spec implements [`Resource`](super::Resource), and name the module and the
//! spec below. [`extension`] is the smallest example.

pub mod addon;
pub mod app;
pub mod audit_sink;
pub mod credential;
pub mod extension;
pub mod grant;
pub mod issuer;
pub mod notifier;
pub mod plane;
pub mod receiver;
pub mod repository;
pub mod sops_key;

// The order is that of help texts and schemas.
super::kind::register! {
    issuer::Issuer,
    grant::Grant,
    addon::Addon,
    plane::Plane,
    extension::Extension,
    repository::Repository,
    credential::Credential,
    sops_key::SopsKey,
    receiver::Receiver,
    notifier::Notifier,
    app::App,
    audit_sink::AuditSink,
}
