//! The slow response that anyone may ask a hub for, to test the network path to the hub.
//!
//! Each line of the response is a [`PathTestLine`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Digest, ParseError, Period, Version};

/// The path of the test, without its query.
pub const PATH: &str = "/towline/path-test";

/// The parameters of a path test.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathTest {
    /// The pause between two lines.
    pub pause: Period,
    /// How many pauses there are.
    pub count: u8,
}

impl PathTest {
    /// The limit on all pauses together.
    pub const MAX_TIME: Period = Period::from_secs(3600);
    const MAX_COUNT: u8 = 20;

    /// Returns the path and the query that request this test.
    pub fn path(self) -> String {
        format!("{PATH}?pause={}&count={}", self.pause, self.count)
    }

    /// Reads the query of [`Self::path`]. An unknown parameter, or a test over the limits, is an error.
    pub fn from_query(query: &str) -> Result<Self, ParseError> {
        let mut test = Self { pause: Period::from_secs(0), count: 0 };
        let limits = || {
            ParseError::new(format!(
                "a path test takes a pause and a count of up to {}, which together last up to {}",
                Self::MAX_COUNT,
                Self::MAX_TIME
            ))
        };
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("pause", value)) => test.pause = value.parse()?,
                Some(("count", value)) => test.count = value.parse().map_err(|_| limits())?,
                _ => return Err(limits()),
            }
        }
        let lasts = test.pause.duration().saturating_mul(test.count.into());
        if test.count > Self::MAX_COUNT || lasts > Self::MAX_TIME.duration() {
            Err(limits())
        } else {
            Ok(test)
        }
    }
}

/// One line of the response, as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PathTestLine {
    /// The hub's time when it sent the line.
    pub time: Timestamp,
    /// The hub's release.
    pub version: Version,
    /// The hub's `--keepalive`.
    pub keepalive: Period,
    /// The digest of the hub's CA certificate.
    pub ca: Digest,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_read_back_and_has_limits() {
        let test = PathTest { pause: std::time::Duration::from_millis(250).into(), count: 8 };
        assert_eq!(PathTest::from_query(test.path().split_once('?').unwrap().1), Ok(test));
        for bad in ["count=21", "count=2&pause=31m", "pause=-1", "paws=1s"] {
            assert!(PathTest::from_query(bad).is_err(), "{bad}");
        }
    }
}
