//! Serde functions for the fields of a spec that may be left out.

use serde::Deserialize;

/// Reads a key with no value as the default. Use it only where the default gives nobody more rights.
pub(super) fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
