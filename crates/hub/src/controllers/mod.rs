//! The controllers for the kinds that the hub acts on, as opposed to those that it only stores.

pub(crate) mod addons;
pub(crate) mod audit_sinks;
pub(crate) mod environments;
pub(crate) mod loopback;
pub(crate) mod notifications;
mod per_object;
pub(crate) mod planes;
pub(crate) mod sealed;
pub(crate) mod sources;
