//! Numbers of bytes, as people type and read them.

use std::fmt;
use std::str::FromStr;

use towline_api::ParseError;

const PREFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

/// A number of bytes, written like `500`, `2G`, `1.5Gi` or `10 GiB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let rule = "write it as a number of bytes, or with a unit, such as 500M or 2Gi";
        parse(text.trim()).map(Self).ok_or_else(|| ParseError::value("size", text, rule))
    }
}

fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    // To Kubernetes, a lower-case `m` by itself means a thousandth.
    let unit = Some(unit).filter(|unit| *unit != "m")?.to_uppercase();
    let unit = unit.strip_suffix('B').unwrap_or(&unit);
    let multiple = match unit.chars().next() {
        None => 1,
        Some(prefix) => {
            let power = PREFIXES.iter().zip(1..).find(|(known, _)| **known == prefix)?.1;
            match &unit[1..] {
                "" => 1000_u128.pow(power),
                "I" => 1024_u128.pow(power),
                _ => return None,
            }
        }
    };
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(multiple)? / divisor).try_into().ok()
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fitting = PREFIXES.iter().zip(1..6).rfind(|(_, power)| self.0 >> (10 * power) > 0);
        match fitting {
            None => write!(f, "{} B", self.0),
            Some((prefix, power)) => {
                write!(f, "{:.1} {prefix}iB", self.0 as f64 / 1024_f64.powi(power))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_kubernetes_and_people_write_them() {
        for (text, expected) in [
            ("500", Some(500)),
            (" 2G ", Some(2_000_000_000)),
            ("1.5Gi", Some(3 << 29)),
            ("10 GiB", Some(10 << 30)),
            ("100k", Some(100_000)),
            ("5mb", Some(5_000_000)),
            ("5m", None),
            ("-1", None),
            ("Gi", None),
            ("1Gx", None),
            ("1é", None),
            ("99999999Pi", None),
        ] {
            assert_eq!(text.parse().ok(), expected.map(Size), "{text}");
        }
        assert_eq!(Size(1023).to_string(), "1023 B");
        assert_eq!(Size(3 << 29).to_string(), "1.5 GiB");
    }
}
