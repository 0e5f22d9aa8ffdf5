//! The report of what a transaction found.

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
    /// The names and the values, except values whose names suggest a credential.
    Values,
    /// The names, the values, and the targets that an exclusion would have to name.
    Targets,
}

/// A value that a rule matched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct MatchedVariable {
    /// The variable's name with its key, such as `ARGS:q`.
    pub name: String,
    /// The start of the value, after the rule's transformations, or `(hidden)` if it is redacted.
    pub value: String,
}

/// A rule that matched, and the variables that it matched.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct RuleMatch {
    /// The rule's id.
    pub rule: RuleId,
    /// The place where the rule is written.
    #[serde(flatten)]
    pub location: Location,
    /// The rule's `msg`, with its macros expanded and credentials redacted.
    pub message: String,
    /// The rule's expanded `logdata`. It is empty with [`ReportDetail::Names`].
    #[serde(skip_serializing_if = "String::is_empty")]
    pub data: String,
    /// The name of the rule's `severity`, such as `CRITICAL`, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub severity: Option<&'static str>,
    /// The amount that the rule added to an anomaly score.
    pub score: i64,
    /// The first few variables that matched.
    pub variables: Vec<MatchedVariable>,
    /// The variables that the rule's first link matched, as an exclusion names them. They are kept only
    /// with [`ReportDetail::Targets`].
    #[serde(skip)]
    pub(crate) targets: Vec<(&'static str, Option<Vec<u8>>)>,
}

/// The reason why the firewall blocks a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum InterventionCause {
    /// A body is over its limit.
    Size,
    /// The request took more work than its size allows.
    Budget,
    /// This rule matched, and its action is `deny`, `drop` or `redirect`.
    #[serde(untagged)]
    Rule(RuleId),
}

/// The response that the firewall asks for, instead of the backend's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Intervention {
    /// The status to answer with.
    #[serde(serialize_with = "as_number")]
    pub status: StatusCode,
    /// The reason for the intervention.
    #[serde(rename = "by")]
    pub cause: InterventionCause,
    /// The `Location` header to send, if the rule redirects.
    #[serde(skip)]
    pub location: Option<HeaderValue>,
    /// Whether the rule's action is `drop`, which asks to close the connection.
    #[serde(skip)]
    pub drops_connection: bool,
}

fn as_number<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.as_u16())
}

/// The result of a transaction: its intervention, its matches and its notes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Whether the intervention takes effect. It does not if the firewall only detects.
    pub is_blocked: bool,
    /// The intervention, if any. Without `is_blocked`, it is what a blocking firewall would have done.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "refusal")]
    pub intervention: Option<Intervention>,
    /// The sum of the matches' scores.
    pub score: i64,
    /// The matches of the rules that log or intervene, in the order in which the rules ran.
    pub matches: Vec<RuleMatch>,
    /// Messages that say what was not inspected in full, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl fmt::Display for RuleMatch {
    /// Writes the match on one line, without the values.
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
    /// Returns whether the report has no intervention, no match and no note.
    pub fn is_empty(&self) -> bool {
        self.intervention.is_none() && self.matches.is_empty() && self.notes.is_empty()
    }
}
