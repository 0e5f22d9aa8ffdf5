//! Parsers for the values of flags that several commands share, and the error of every such parser.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use towline_api::{LabelKey, LabelValue, ParseError, Period};
use towline_runtime::Failure;

pub(crate) const ONE_YEAR: Period = Period::from_secs(365 * 86_400);
pub(crate) const TEN_YEARS: Period = Period::from_secs(3650 * 86_400);

/// Why a flag's value is refused. The message follows the flag's name and the value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FlagError {
    #[error(transparent)]
    Invalid(#[from] ParseError),
    #[error("write it as KEY=VALUE")]
    NotKeyValue,
    #[error("it must be from {min} to {max}")]
    PeriodOutOfRange { min: Period, max: Period },
    #[error("it must be at least 1s, or \"never\"")]
    TtlTooShort,
    #[error("write it as 2h, 2026-03-01 or 2026-03-01T09:30:00Z")]
    Timestamp,
    #[error("write it as 127.0.0.1:8443, [::]:8443 or :8443")]
    ListenAddress,
    #[error("give one IP address of this machine, with no port")]
    ReplicaIp,
    #[error("give one IPv4 address of this machine that is not loopback, with no port")]
    PlaneAddress,
    #[error("give two different ports, as in 30080,30443")]
    NodePorts,
    #[error("name a group; to allow all, leave out the flag and unset TOWLINE_ALLOW_GROUPS")]
    EmptyGroup,
    #[error("use viewer or administrator")]
    UnknownRole,
    #[error("use ok, denied, failed, open or lost")]
    UnknownOutcome,
    #[error("the key is name, labels.KEY, version, architecture, nodes or domain")]
    UnknownFact,
    #[error("nodes is a whole number")]
    NodeCount,
    #[error("write it as PORT, LOCAL:PORT or :PORT, where LOCAL is a number up to 65535")]
    PortMapping,
    #[error("give an IP address of this machine, or localhost")]
    LocalAddress,
    #[error("give a number from 0.1 to 1000")]
    Speed,
}

/// Parses a duration between `min` and `max`, inclusive.
pub(crate) fn period_between(text: &str, min: Period, max: Period) -> Result<Period, FlagError> {
    let period = text.parse::<Period>()?;
    (min..=max).contains(&period).then_some(period).ok_or(FlagError::PeriodOutOfRange { min, max })
}

/// Parses a duration from a second to a year.
pub(crate) fn a_second_or_more(text: &str) -> Result<Period, FlagError> {
    period_between(text, Period::from_secs(1), ONE_YEAR)
}

/// Parses how long something is kept.
pub(crate) fn retention(text: &str) -> Result<Period, FlagError> {
    period_between(text, Period::from_secs(1), TEN_YEARS)
}

/// Parses a duration ago, a date in UTC, or an RFC 3339 time.
pub(crate) fn timestamp(text: &str) -> Result<Timestamp, FlagError> {
    let ago = text
        .parse::<Period>()
        .ok()
        .and_then(|ago| Timestamp::now().checked_sub(ago.duration()).ok());
    let at = || text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    ago.or_else(at).ok_or(FlagError::Timestamp)
}

/// Parses `KEY=VALUE`, where the value is any text.
pub(crate) fn key_value<K: FromStr<Err: Into<FlagError>>>(
    text: &str,
) -> Result<(K, String), FlagError> {
    let (key, value) = text.split_once('=').ok_or(FlagError::NotKeyValue)?;
    Ok((key.parse().map_err(Into::into)?, value.to_owned()))
}

/// Parses a label that is written as `KEY=VALUE`.
pub(crate) fn label(text: &str) -> Result<(LabelKey, LabelValue), FlagError> {
    let (key, value) = key_value(text)?;
    Ok((key, value.parse()?))
}

/// Collects the labels of a repeated flag, and refuses a key that is given twice.
pub(crate) fn unique_labels<V>(
    pairs: Vec<(LabelKey, V)>,
) -> Result<BTreeMap<LabelKey, V>, Failure> {
    let mut all = BTreeMap::new();
    for (key, value) in pairs {
        if all.insert(key.clone(), value).is_some() {
            return Err(Failure::input(format!("the label {key} is given twice")));
        }
    }
    Ok(all)
}
