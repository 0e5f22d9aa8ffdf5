//! Parses an [`ObjectKey`] from a flag's `NAMESPACE/NAME`.

use std::str::FromStr;

use towline_api::{Invalid, Namespace, ObjectName};

use crate::informer::ObjectKey;

/// The text is not `NAMESPACE/NAME`.
#[derive(Debug, thiserror::Error)]
pub enum InvalidObjectKey {
    #[error("write it as NAMESPACE/NAME")]
    NoNamespace,
    #[error(transparent)]
    Name(#[from] Invalid),
}

impl FromStr for ObjectKey {
    type Err = InvalidObjectKey;

    fn from_str(text: &str) -> Result<Self, InvalidObjectKey> {
        let (namespace, name) = text.split_once('/').ok_or(InvalidObjectKey::NoNamespace)?;
        namespace.parse::<Namespace>()?;
        name.parse::<ObjectName>()?;
        Ok(Self::new(namespace, name))
    }
}
