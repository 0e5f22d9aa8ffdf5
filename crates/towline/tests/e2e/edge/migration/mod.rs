//! An Ingress that was written for ingress-nginx or BunkerWeb guards and serves what it did there.

pub(crate) mod annotations;
pub(crate) mod bunkerweb;
pub(crate) mod comparison;
pub(crate) mod configmap;
pub(crate) mod handshakes;
pub(crate) mod nginx;
pub(crate) mod oauth2_proxy;
mod reference;
pub(crate) mod snippet_comparison;
pub(crate) mod snippets;
