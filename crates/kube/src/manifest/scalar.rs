//! Which type kubectl gives a value that has no quotes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;

use super::error::Problem;

/// Converts a scalar that has one of YAML's own tags, such as `int`.
pub(super) fn tagged(text: &str, tag: &str) -> Result<Value, Problem> {
    let value = match tag {
        "binary" => {
            let bytes =
                BASE64.decode(text.replace('\n', "")).map_err(|_| Problem::InvalidBinary)?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        "null" | "bool" | "int" | "float" => plain(text)?,
        _ => return Ok(text.into()),
    };
    match (tag, &value) {
        ("null", Value::Null) | ("bool", Value::Bool(_)) | ("float", Value::Number(_)) => Ok(value),
        ("int", Value::Number(_)) if integer(&text.replace('_', "")).is_some() => Ok(value),
        _ => Err(Problem::TagMismatch { tag: tag.to_owned() }),
    }
}

pub(super) fn plain(text: &str) -> Result<Value, Problem> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if matches!(text, ".nan" | ".NaN" | ".NAN")
            || matches!(unsigned(text), ".inf" | ".Inf" | ".INF") =>
        {
            return Err(Problem::NotFinite { text: text.to_owned() });
        }
        _ if text.starts_with('.') && has_stray_underscore(text) => text.into(),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn has_stray_underscore(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .any(|(at, _)| !text[..at].ends_with(is_digit) || !text[at + 1..].starts_with(is_digit))
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// Parses an integer as Go does, with a leading zero for octal.
fn integer(text: &str) -> Option<Value> {
    let digits = unsigned(text).to_ascii_lowercase();
    let bases = [("0x", 16), ("0o", 8), ("0b", 2)];
    let (digits, base) = bases
        .iter()
        .find_map(|(mark, base)| Some((digits.strip_prefix(mark)?, *base)))
        .unwrap_or((&digits, if digits.starts_with('0') { 8 } else { 10 }));
    let size = u64::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with('+'))?;
    let number = if text.starts_with('-') { -i128::from(size) } else { i128::from(size) };
    // kubectl holds a number past 63 bits as a float.
    i64::try_from(number)
        .map(Value::from)
        .ok()
        .or_else(|| float(&size.to_string()).filter(|_| !text.starts_with(['+', '-'])))
}

/// Parses a float. A whole number comes out as an integer, since kubectl passes it through JSON.
fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let spelt = number.to_string();
    Some(
        spelt
            .parse::<i64>()
            .map(Value::from)
            .or_else(|_| spelt.parse::<u64>().map(Value::from))
            .unwrap_or(number.into()),
    )
}

/// Converts a scalar to a map's key, since JSON has only strings for keys.
pub(super) fn key(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}
