//! The conditions of a policy's statements.

use std::net::IpAddr;

use http::HeaderMap;
use ipnet::IpNet;

use super::glob_matches;
use crate::records::Tags;

/// What a condition can ask about a request.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) source: IpAddr,
    pub(crate) is_secure: bool,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) query: &'a [(String, String)],
    /// The tags that the object has, if they have been read.
    pub(crate) existing_tags: Option<&'a Tags>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConditionError {
    #[error("the condition operator {0} is not supported")]
    Operator(String),
    #[error("the condition key {0} is not supported")]
    Key(String),
    #[error("{0} is not a value for the operator {1}")]
    Value(String, String),
}

enum Subject {
    SourceIp,
    SecureTransport,
    Header(String),
    Parameter(&'static str),
    ExistingTag(String),
    RequestTag(String),
}

enum Test {
    Equals(Vec<String>),
    EqualsIgnoringCase(Vec<String>),
    Like(Vec<String>),
    InNetwork(Vec<IpNet>),
    /// The test passes if the subject's absence is one of these.
    Null(Vec<bool>),
}

pub(super) struct Condition {
    subject: Subject,
    test: Test,
    is_negated: bool,
    passes_if_absent: bool,
}

impl Subject {
    fn parse(key: &str) -> Option<Self> {
        let (name, tag) = key.split_once('/').unwrap_or((key, ""));
        Some(match name.to_lowercase().as_str() {
            "aws:sourceip" => Self::SourceIp,
            "aws:securetransport" => Self::SecureTransport,
            "aws:referer" => Self::Header("referer".to_owned()),
            "aws:useragent" => Self::Header("user-agent".to_owned()),
            "s3:if-match" => Self::Header("if-match".to_owned()),
            "s3:if-none-match" => Self::Header("if-none-match".to_owned()),
            "s3:prefix" => Self::Parameter("prefix"),
            "s3:delimiter" => Self::Parameter("delimiter"),
            "s3:max-keys" => Self::Parameter("max-keys"),
            "s3:existingobjecttag" => Self::ExistingTag(tag.to_owned()),
            "s3:requestobjecttag" => Self::RequestTag(tag.to_owned()),
            other => Self::Header(
                other.strip_prefix("s3:").filter(|name| name.starts_with("x-amz-"))?.to_owned(),
            ),
        })
    }

    fn value(&self, facts: &Facts<'_>) -> Option<String> {
        let header = |name: &str| facts.headers.get(name).map(|value| value.as_bytes());
        match self {
            Self::SourceIp => Some(facts.source.to_canonical().to_string()),
            Self::SecureTransport => Some(facts.is_secure.to_string()),
            Self::Header(name) => {
                header(name).map(|value| String::from_utf8_lossy(value).into_owned())
            }
            Self::Parameter(name) => {
                facts.query.iter().find(|(found, _)| found == name).map(|(_, value)| value.clone())
            }
            Self::ExistingTag(name) => facts.existing_tags?.get(name).cloned(),
            Self::RequestTag(name) => form_urlencoded::parse(header("x-amz-tagging")?)
                .find_map(|(found, value)| (found == *name).then(|| value.into_owned())),
        }
    }
}

impl Condition {
    pub(super) fn new(
        operator: &str,
        key: &str,
        values: Vec<String>,
    ) -> Result<Self, ConditionError> {
        let subject = Subject::parse(key).ok_or_else(|| ConditionError::Key(key.to_owned()))?;
        let base = operator.strip_suffix("IfExists").unwrap_or(operator);
        let unfit = |value: &String| ConditionError::Value(value.clone(), operator.to_owned());
        let network = |value: &String| {
            value
                .parse()
                .or_else(|_| value.parse::<IpAddr>().map(IpNet::from))
                .map_err(|_| unfit(value))
        };
        let flags = || -> Result<Vec<bool>, _> {
            values
                .iter()
                .map(|value| value.to_lowercase().parse().map_err(|_| unfit(value)))
                .collect()
        };
        let test = match base {
            "StringEquals" | "StringNotEquals" => Test::Equals(values),
            "StringEqualsIgnoreCase" | "StringNotEqualsIgnoreCase" => {
                Test::EqualsIgnoringCase(values)
            }
            "StringLike" | "StringNotLike" => Test::Like(values),
            "IpAddress" | "NotIpAddress" => {
                Test::InNetwork(values.iter().map(network).collect::<Result<_, _>>()?)
            }
            "Bool" => Test::Equals(flags()?.iter().map(bool::to_string).collect()),
            "Null" => Test::Null(flags()?),
            _ => return Err(ConditionError::Operator(operator.to_owned())),
        };
        let is_negated = base.contains("Not");
        Ok(Self { subject, test, is_negated, passes_if_absent: is_negated || base != operator })
    }

    pub(super) fn holds(&self, facts: &Facts<'_>) -> bool {
        let is_match = match (&self.test, self.subject.value(facts)) {
            (Test::Null(wanted), value) => wanted.contains(&value.is_none()),
            (_, None) => return self.passes_if_absent,
            (Test::Equals(all), Some(value)) => all.contains(&value),
            (Test::EqualsIgnoringCase(all), Some(value)) => {
                all.iter().any(|one| one.to_lowercase() == value.to_lowercase())
            }
            (Test::Like(all), Some(value)) => all.iter().any(|one| glob_matches(one, &value)),
            (Test::InNetwork(all), Some(value)) => value
                .parse()
                .is_ok_and(|address: IpAddr| all.iter().any(|one| one.contains(&address))),
        };
        is_match != self.is_negated
    }

    pub(super) fn tests_existing_tag(&self) -> bool {
        matches!(self.subject, Subject::ExistingTag(_))
    }

    /// Returns whether the condition admits only callers from networks that are no larger than a private one.
    pub(super) fn limits_source(&self) -> bool {
        let is_narrow =
            |network: &IpNet| network.prefix_len() >= if network.addr().is_ipv4() { 8 } else { 32 };
        matches!((&self.subject, &self.test), (Subject::SourceIp, Test::InNetwork(all)) if all.iter().all(is_narrow))
            && !self.is_negated
    }
}
