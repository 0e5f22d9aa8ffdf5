//! What an inspection found.

use std::fmt;

use http::{HeaderValue, StatusCode};
use serde::{Serialize, Serializer};

use crate::diagnostic::Location;
use crate::rule_id::RuleId;

/// How much of a request its report holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportDetail {
    /// The names of the variables that matched, and none of their values.
    Names,
    /// Also the values, except those whose names suggest a credential.
    Values,
    /// Also what an exclusion would have to name.
    Targets,
}

/// A value that a rule matched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct MatchedVariable {
    pub name: String,
    /// Its beginning, after the rule's transformations.
    pub value: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RuleMatch {
    pub rule: RuleId,
    #[serde(flatten)]
    pub location: Location,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<&'static str>,
    /// What it added to an anomaly score.
    pub score: i64,
    pub variables: Vec<MatchedVariable>,
    /// The variables that its first link matched, as an exclusion names them. Only a sample's are kept.
    #[serde(skip)]
    pub(crate) targets: Vec<(&'static str, Option<Vec<u8>>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum InterventionCause {
    /// A body is over its limit.
    Size,
    /// The request took more work than its size allows.
    Budget,
    #[serde(untagged)]
    Rule(RuleId),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Intervention {
    #[serde(serialize_with = "as_number")]
    pub status: StatusCode,
    #[serde(rename = "by")]
    pub cause: InterventionCause,
    #[serde(skip)]
    pub location: Option<HeaderValue>,
    /// The rule says `drop`.
    #[serde(skip)]
    pub drops_connection: bool,
}

fn as_number<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.as_u16())
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub is_blocked: bool,
    /// Without `is_blocked`, what would have happened if the firewall did more than detect.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "refusal")]
    pub intervention: Option<Intervention>,
    /// The sum of the matches' scores.
    pub score: i64,
    /// Of the rules that log or refuse, in the order in which they ran.
    pub matches: Vec<RuleMatch>,
    /// What was not inspected in full, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl fmt::Display for RuleMatch {
    /// One line, without the values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {}", self.rule)?;
        if self.score != 0 {
            write!(f, " ({:+})", self.score)?;
        }
        for (index, variable) in self.variables.iter().enumerate() {
            write!(f, "{} {}", if index == 0 { " on" } else { "," }, variable.name)?;
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, ": {}", self.message) }
    }
}

impl Report {
    /// There is nothing to tell.
    pub fn is_empty(&self) -> bool {
        self.intervention.is_none() && self.matches.is_empty() && self.notes.is_empty()
    }
}
