//! Ranges of versions, as Helm and Flux read them. Cargo's differ: there, `1.2.3` also matches `1.9.0`.

use std::fmt;
use std::str::FromStr;

use semver::Version;

use crate::text::{ParseError, serde_as_text};

const MAX_BYTES: usize = 256;
/// The longer operators come first, so that none is taken for its own first letter.
const OPERATORS: [&str; 11] = [">=", "=>", "<=", "=<", "!=", "~>", ">", "<", "=", "~", "^"];

/// A range such as `1.2.3`, `1.x`, `^1.2`, `>=1.0 <2.0` or `1.2 - 1.4 || 2.x`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionRange {
    text: String,
    /// A version is in the range if it meets all the bounds of any one alternative.
    alternatives: Vec<Vec<Bound>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Bound {
    operator: &'static str,
    /// The version, with zeros for the parts that are left out.
    version: Version,
    /// How many of the major, minor and patch numbers are given.
    given: usize,
}

/// Reads a version that may have a `v`, lack parts or have wildcards. Returns how many parts it gives.
fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let parts = numbers.split('.').take_while(|part| !matches!(*part, "x" | "X" | "*"));
    let mut parts = parts.map(|part| part.parse().ok()).collect::<Option<Vec<u64>>>()?;
    let given = parts.len();
    parts.resize(3, 0);
    let version = format!("{}.{}.{}{suffix}", parts[0], parts[1], parts[2]).parse().ok()?;
    (given <= 3).then_some((version, given))
}

impl Bound {
    fn admits(&self, other: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let own = numbers(&self.version);
        let shares = |count: usize| numbers(other)[..count] == own[..count];
        let order = other.cmp_precedence(&self.version);
        let is_equal = if self.given == 3 { order.is_eq() } else { shares(self.given) };
        match self.operator {
            "!=" => !is_equal,
            ">" => order.is_gt() && !is_equal,
            "<" => order.is_lt(),
            ">=" | "=>" => order.is_ge(),
            "<=" | "=<" => order.is_lt() || is_equal,
            "~" | "~>" => order.is_ge() && shares(self.given.min(2)),
            "^" => {
                let fixed = own.iter().position(|number| *number > 0).map_or(3, |index| index + 1);
                order.is_ge() && shares(fixed.min(self.given))
            }
            _ => order.is_ge() && is_equal,
        }
    }
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    let mut all: Vec<Bound> = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let known = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
        rest = rest[known.map_or(0, str::len)..].trim_start();
        let mut operator = known.unwrap_or("=");
        if let Some(upper) = rest.strip_prefix("- ").filter(|_| known.is_none()) {
            all.last_mut().filter(|lower| lower.operator == "=")?.operator = ">=";
            operator = "<=";
            rest = upper.trim_start();
        }
        let (word, after) = rest.split_at(rest.find([' ', ',']).unwrap_or(rest.len()));
        let (version, given) = partial(word)?;
        all.push(Bound { operator, version, given });
        rest = after.trim_start_matches([' ', ',']);
    }
    (!all.is_empty()).then_some(all)
}

impl VersionRange {
    /// Returns the range of all versions but pre-releases.
    pub fn any() -> Self {
        "*".parse().expect("it is a range")
    }

    /// Returns the one version that the range names, if it is written as a full version.
    pub fn exact(&self) -> Option<&str> {
        let is_full = partial(&self.text).is_some_and(|(_, given)| given == 3);
        is_full.then_some(&self.text)
    }

    /// A pre-release matches only an alternative that itself names a pre-release.
    fn admits(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|bounds| {
            (version.pre.is_empty() || bounds.iter().any(|bound| !bound.version.pre.is_empty()))
                && bounds.iter().all(|bound| bound.admits(version))
        })
    }

    /// Returns the item with the highest version in the range. Names that are no versions are passed over.
    pub fn highest<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        name: impl Fn(&T) -> &str,
    ) -> Option<T> {
        let ranked = items.into_iter().filter_map(|item| {
            let text = name(&item);
            let (version, given) = partial(text)?;
            // A lone number is more often a build's number or a short commit than a version.
            let is_match = given >= 2 && self.admits(&version);
            let rank = (text == self.text, version, given, text.to_owned());
            is_match.then_some((rank, item))
        });
        ranked.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, item)| item)
    }
}

impl FromStr for VersionRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let alternatives = text.split("||").map(bounds).collect::<Option<_>>();
        let alternatives = alternatives.filter(|_| text.len() <= MAX_BYTES).ok_or_else(|| {
            ParseError::value("version range", text, "write it as 1.2.3, 1.x or \">=1.2 <2\"")
        })?;
        Ok(Self { text: text.to_owned(), alternatives })
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(VersionRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_in_a_range_is_chosen() {
        let names = "0.1.0 0.1.5 0.2.0 v1.2.3 1.2.10 1.4.0 2.0.0-rc.1 latest 1234567";
        for (range, expected) in [
            ("*", Some("1.4.0")),
            ("1.2.3", Some("v1.2.3")),
            ("1.2", Some("1.2.10")),
            ("^0.1.0", Some("0.1.5")),
            (">= 0.1, < 1", Some("0.2.0")),
            ("0.1 - 1.2", Some("1.2.10")),
            ("1.x != 1.4.0", Some("1.2.10")),
            (">=1.0.0-0", Some("2.0.0-rc.1")),
            (">1.4 || ~0.1", Some("0.1.5")),
            ("3", None),
        ] {
            let range: VersionRange = range.parse().unwrap();
            assert_eq!(range.highest(names.split(' '), |name| name), expected, "{range}");
        }
        for wrong in ["", "latest", ">=", "1.2.3.4", "- 1", "1 ||"] {
            assert!(wrong.parse::<VersionRange>().is_err(), "{wrong}");
        }
    }
}
