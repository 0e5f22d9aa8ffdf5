//! The host of a rule.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 253;

/// A name in lower case, `*.` and a name, or empty for a rule that has none.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Host(Arc<str>);

impl Host {
    /// Returns the name, which is empty for any host.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether this is one name, and neither a wildcard nor empty.
    pub fn is_exact(&self) -> bool {
        !self.0.is_empty() && !self.0.starts_with('*')
    }

    /// Returns the wildcard that covers `name`. Its `*` stands for one label.
    pub(crate) fn wildcard_for(name: &str) -> Option<String> {
        name.split_once('.')
            .filter(|(label, _)| !label.is_empty())
            .map(|(_, rest)| format!("*.{rest}"))
    }

    /// Returns whether `other` is this host, or is a name that this wildcard matches.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || Self::wildcard_for(&other.0).is_some_and(|wildcard| wildcard == *self.0)
    }

    /// Returns the narrower of two hosts if the other includes it, where `*` stands for any number of labels.
    pub fn intersection<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        let includes = |wide: &Self, narrow: &Self| {
            wide == narrow
                || wide.0.is_empty()
                || wide.0.strip_prefix('*').is_some_and(|suffix| narrow.0.ends_with(suffix))
        };
        includes(self, other).then_some(other).or(includes(other, self).then_some(self))
    }
}

/// The text is not a host name.
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a host name")]
pub struct InvalidHost {
    text: String,
}

impl FromStr for Host {
    type Err = InvalidHost;

    fn from_str(text: &str) -> Result<Self, InvalidHost> {
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        let is_name = text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label);
        if text.is_empty() || is_name && text.len() <= MAX_BYTES {
            return Ok(Self(text.to_ascii_lowercase().into()));
        }
        Err(InvalidHost { text: text.to_owned() })
    }
}

impl Borrow<str> for Host {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "any host" } else { &self.0 })
    }
}
