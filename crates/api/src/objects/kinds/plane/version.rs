//! Kubernetes versions, and the upgrades that are allowed between them.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::text::serde_as_text;

/// A Kubernetes version, written as `1.MINOR` or `1.MINOR.PATCH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion {
    /// The second number, such as the 34 in 1.34.3.
    pub minor: u16,
    /// The third number, or `None` for any patch release.
    pub patch: Option<u16>,
}

impl KubernetesVersion {
    const MINORS: std::ops::RangeInclusive<u16> = 31..=36;

    /// Whether `exact` has this minor version, and this patch version if one is given.
    pub fn matches(self, exact: Self) -> bool {
        self.minor == exact.minor && self.patch.is_none_or(|patch| Some(patch) == exact.patch)
    }

    /// Checks that towline can run this version.
    pub fn check_supported(self) -> Result<(), VersionError> {
        match Self::MINORS.contains(&self.minor) {
            true => Ok(()),
            false => Err(VersionError::Unsupported(self)),
        }
    }

    /// Checks that a plane whose data this version has written may be upgraded to `next`.
    pub fn check_upgrade(self, next: Self) -> Result<(), VersionError> {
        match next.minor.checked_sub(self.minor) {
            None => Err(VersionError::Downgrade { current: self, next }),
            Some(2..) => Err(VersionError::SkipsMinor { current: self }),
            Some(_) => Ok(()),
        }
    }
}

/// Why a plane cannot run a Kubernetes version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    /// The minor version is outside the range that towline supports.
    #[error(
        "Kubernetes {0} is not supported; use 1.{first} to 1.{last}",
        first = KubernetesVersion::MINORS.start(),
        last = KubernetesVersion::MINORS.end()
    )]
    Unsupported(KubernetesVersion),
    /// The requested minor version is lower than the current one.
    #[error(
        "it runs {current}, and cannot go back to {next}; restore a backup from before the upgrade"
    )]
    Downgrade {
        /// The version that the plane runs.
        current: KubernetesVersion,
        /// The requested version.
        next: KubernetesVersion,
    },
    /// The requested version is more than one minor version ahead.
    #[error("it runs {current}, and goes up one minor version at a time; upgrade it to 1.{} first", current.minor + 1)]
    SkipsMinor {
        /// The version that the plane runs.
        current: KubernetesVersion,
    },
}

impl FromStr for KubernetesVersion {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let numbers: Result<Vec<u16>, _> =
            text.trim_start_matches('v').split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(ParseError::value("Kubernetes version", text, "write it as 1.34 or 1.34.3")),
        }
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "1.{}{}",
            self.minor,
            self.patch.map(|patch| format!(".{patch}")).unwrap_or_default()
        )
    }
}

serde_as_text!(KubernetesVersion);
