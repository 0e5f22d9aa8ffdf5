//! The web firewall.

pub(crate) mod check;
pub(crate) mod comparison;
pub(crate) mod rules;
pub(crate) mod serving;
mod traffic;

const INJECTION: &str = "?q=1%27+or+%271%27=%271";
