//! The web firewall.

pub(crate) mod comparison;
mod traffic;
