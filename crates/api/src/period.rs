//! A length of time, as people type and read it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use crate::text::{ParseError, serde_as_text};

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const MAX_MILLIS: u64 = 36_500 * 86_400_000;

/// A duration of at most a hundred years, written like `500ms`, `30s`, `1h30m` or `90d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    millis: u64,
}

impl Period {
    /// Makes a period of whole seconds.
    pub const fn from_secs(seconds: u32) -> Self {
        Self { millis: seconds as u64 * 1000 }
    }

    /// Returns the period as a [`Duration`].
    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// Returns the time from `start` to `end`, rounded down to its two largest units for a sentence or a
    /// table.
    pub fn rounded_between(start: Timestamp, end: Timestamp) -> Self {
        let millis = u64::try_from(end.duration_since(start).as_millis()).unwrap_or(0);
        let step =
            UNITS[..4].windows(2).find(|pair| millis >= pair[0].1).map_or(1000, |pair| pair[1].1);
        Self { millis: (millis - millis % step).min(MAX_MILLIS) }
    }

    /// Returns the time that is this long after `start`, saturating at the latest timestamp.
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.duration()).unwrap_or(Timestamp::MAX)
    }
}

impl From<Duration> for Period {
    fn from(duration: Duration) -> Self {
        Self { millis: u64::try_from(duration.as_millis()).unwrap_or(MAX_MILLIS).min(MAX_MILLIS) }
    }
}

impl FromStr for Period {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = "write whole numbers with units, such as 30s, 1h30m or 90d, up to 36500d";
        parse_millis(text)
            .filter(|millis| *millis <= MAX_MILLIS)
            .map(|millis| Self { millis })
            .ok_or_else(|| ParseError::value("duration", text, rule))
    }
}

fn parse_millis(mut text: &str) -> Option<u64> {
    if text == "0" {
        return Some(0);
    }
    let mut total: u64 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) =
            rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, size) = UNITS.iter().find(|(name, _)| *name == unit)?;
        total = total.checked_add(number.parse::<u64>().ok()?.checked_mul(*size)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.millis == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.millis;
        for (name, size) in UNITS {
            if rest >= size {
                write!(f, "{}{name}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

serde_as_text!(Period);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_back_as_written() {
        for (text, millis) in
            [("0s", 0), ("500ms", 500), ("1h30m", 5_400_000), ("90d", 7_776_000_000)]
        {
            let period: Period = text.parse().unwrap();
            assert_eq!(period.duration(), Duration::from_millis(millis));
            assert_eq!(period.to_string(), text);
        }
    }

    #[test]
    fn a_period_needs_units_and_has_a_limit() {
        for bad in ["", "5", "s", "-1s", "1.5h", "1w", "1h30", "36501d", "99999999999999999999d"] {
            assert!(bad.parse::<Period>().is_err(), "{bad}");
        }
    }

    #[test]
    fn an_age_keeps_two_units() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        for (seconds, text) in
            [(-5, "0s"), (59, "59s"), (134, "2m14s"), (3725, "1h2m"), (93_784, "1d2h")]
        {
            assert_eq!(Period::rounded_between(at(0), at(seconds)).to_string(), text);
        }
    }
}
