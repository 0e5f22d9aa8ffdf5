//! The parts of one row in the tables of settings.

use super::Settings;
use super::value::Parsed;

/// What a setting affects, which decides what happens if it cannot be applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Impact {
    Behaviour,
    /// The setting limits access, so a route to which it cannot be applied is closed.
    Access,
    /// The setting is specific to one Ingress, and cannot be a default.
    Own,
}

pub(super) type Outcome = Parsed<()>;
pub(super) type Setter = fn(&mut Settings, &str) -> Outcome;

pub(super) fn set<T>(place: &mut T, value: Parsed<T>) -> Outcome {
    value.map(|value| *place = value)
}
