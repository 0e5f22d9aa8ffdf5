//! Kubernetes versions, and the upgrades that are allowed between them.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;
use crate::text::serde_as_text;

/// 1.MINOR, or 1.MINOR.PATCH.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KubernetesVersion {
    pub minor: u16,
    pub patch: Option<u16>,
}

impl KubernetesVersion {
    const MINORS: std::ops::RangeInclusive<u16> = 31..=36;

    pub fn admits(self, exact: Self) -> bool {
        self.minor == exact.minor && self.patch.is_none_or(|patch| Some(patch) == exact.patch)
    }

    pub fn check_supported(self) -> Result<(), String> {
        let (first, last) = Self::MINORS.into_inner();
        Self::MINORS
            .contains(&self.minor)
            .then_some(())
            .ok_or_else(|| format!("Kubernetes {self} is not supported; use 1.{first} to 1.{last}"))
    }

    /// Whether data that `self` has written may be served by `next`.
    pub fn check_step(self, next: Self) -> Result<(), String> {
        match next.minor.checked_sub(self.minor) {
            None => Err(format!(
                "it runs {self}, and cannot go back to {next}; restore a backup from before the upgrade"
            )),
            Some(2..) => Err(format!(
                "it runs {self}, and goes up one minor version at a time; upgrade it to 1.{} first",
                self.minor + 1
            )),
            Some(_) => Ok(()),
        }
    }
}

impl FromStr for KubernetesVersion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let numbers: Result<Vec<u16>, _> =
            text.trim_start_matches('v').split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self { minor, patch: None }),
            Ok(&[1, minor, patch]) => Ok(Self { minor, patch: Some(patch) }),
            _ => Err(Invalid::value("Kubernetes version", text, "write it as 1.34 or 1.34.3")),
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
