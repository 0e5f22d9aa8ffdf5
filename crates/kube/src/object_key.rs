//! The namespace and name of an object, written as `NAMESPACE/NAME`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_api::{Namespace, ObjectName, ParseError};

/// Names an object of a known kind. The namespace is empty if the kind has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    /// The object's namespace, which is empty for a cluster-scoped object.
    #[serde(default)]
    pub namespace: Arc<str>,
    /// The object's name.
    pub name: Arc<str>,
}

impl ObjectKey {
    /// Creates a key, without validating either part.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

/// The text is not `NAMESPACE/NAME`.
#[derive(Debug, thiserror::Error)]
pub enum InvalidObjectKey {
    /// The text has no `/`.
    #[error("write it as NAMESPACE/NAME")]
    NoNamespace,
    /// The namespace or the name is not valid.
    #[error(transparent)]
    Name(#[from] ParseError),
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
