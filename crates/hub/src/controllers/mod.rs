//! The controllers for the kinds that the hub acts on, as opposed to those that it only stores.

pub(crate) mod addons;
pub(crate) mod loopback;
pub(crate) mod notifications;
pub(crate) mod planes;
pub(crate) mod sealed;
pub(crate) mod sources;
