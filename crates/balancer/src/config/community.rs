//! BGP communities, which are tags on a route that a router's policy reads.

use std::fmt;
use std::str::FromStr;

use towline_api::ParseError;

/// The most communities on one route. That many large ones leave an UPDATE room for its prefixes.
pub(crate) const MAX_COMMUNITIES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Community {
    /// A community of RFC 1997.
    Standard([u16; 2]),
    /// A community of RFC 8092.
    Large([u32; 3]),
}

fn numbers<T: FromStr, const N: usize>(text: &str) -> Option<[T; N]> {
    let numbers: Option<Vec<T>> = text.split(':').map(|number| number.parse().ok()).collect();
    numbers?.try_into().ok()
}

impl FromStr for Community {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let community = match text.strip_prefix("large:") {
            Some(rest) => numbers(rest).map(Self::Large),
            None => numbers(text).map(Self::Standard),
        };
        let rule = "write it as 65000:100, with numbers up to 65535, or as large:4200000000:1:2";
        community.ok_or_else(|| ParseError::value("community", text, rule))
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Standard([asn, value]) => write!(f, "{asn}:{value}"),
            Self::Large([asn, first, second]) => write!(f, "large:{asn}:{first}:{second}"),
        }
    }
}
