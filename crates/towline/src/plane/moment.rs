//! The value of `plane restore --at`.

use std::str::FromStr;

use jiff::Timestamp;
use towline_api::{ParseError, Period};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// The last second that was recorded.
    Latest,
    Ago(Period),
    At(Timestamp),
}

/// Reads RFC 3339, and the forms in which helm and `date` print a time: with spaces, and with a zone's name
/// after the offset or `UTC` in its place.
fn timestamp(text: &str) -> Option<Timestamp> {
    let compact = match Vec::from_iter(text.split_whitespace())[..] {
        [date, time, "UTC"] => format!("{date}T{time}Z"),
        [date, time, offset] | [date, time, offset, _] => format!("{date}T{time}{offset}"),
        _ => text.to_owned(),
    };
    compact.parse().ok()
}

impl FromStr for Moment {
    type Err = ParseError;

    /// A time with no offset is refused, since the hub may be in another zone.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let moment = match text.strip_suffix("ago") {
            _ if text == "latest" => Some(Self::Latest),
            Some(period) => period.trim().parse().ok().map(Self::Ago),
            None => timestamp(text).map(Self::At),
        };
        let rule = "write the date, the time and its offset from UTC, as in 2030-01-07T09:41:00Z, or \"10m ago\", or latest";
        moment.ok_or_else(|| ParseError::value("time", text, rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_time_gives_the_same_second() {
        let expected = Ok(Moment::At("2030-01-07T09:41:00Z".parse().unwrap()));
        for text in [
            "2030-01-07T10:41:00+01:00",
            "2030-01-07 09:41:00Z",
            "2030-01-07 09:41:00 UTC",
            "2030-01-07 10:41:00 +0100",
            " 2030-01-07 10:41:00.0 +0100 CET ",
        ] {
            assert_eq!(text.parse(), expected, "{text}");
        }
        assert_eq!("10m ago".parse(), Ok(Moment::Ago(Period::from_secs(600))));
        for text in ["2030-01-07 09:41:00", "2030-01-07 09:41:00 CET", "10m", "ago", ""] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
