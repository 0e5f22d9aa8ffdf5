//! The controllers of the kinds that the hub acts on, and does not only store.

pub(crate) mod addons;
pub(crate) mod loopback;
pub(crate) mod planes;
