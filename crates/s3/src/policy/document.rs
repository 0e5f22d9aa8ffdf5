//! Reads a bucket policy. Whatever cannot be enforced is refused, since a statement that is ignored may be a denial.

use std::collections::BTreeMap;

use s3s::{S3Error, S3Result, s3_error};
use serde::Deserialize;
use serde_json::Value;

use super::condition::{Condition, ConditionError};
use super::{Action, Facts, glob_matches};
use crate::names::KeyName;

#[derive(Debug, thiserror::Error)]
enum StatementError {
    #[error("{0}")]
    Syntax(#[from] serde_json::Error),
    #[error("give either {0} or Not{0}")]
    Either(&'static str),
    #[error("NotPrincipal cannot be used with Allow")]
    AllowsNotPrincipal,
    #[error("write the principal {0} as \"*\" or as {{\"AWS\": \"arn:aws:iam:::user/KEY\"}}")]
    Principal(String),
    #[error("the action {0} is unknown, or is not supported")]
    Action(String),
    #[error("the resource {0} is not in this bucket; write it as arn:aws:s3:::BUCKET/PREFIX*")]
    Resource(String),
    #[error("policy variables are not supported")]
    Variable,
    #[error(transparent)]
    Condition(#[from] ConditionError),
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Document {
    #[serde(rename = "Version")]
    _version: Option<String>,
    #[serde(rename = "Id")]
    _id: Option<String>,
    statement: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct StatementDocument {
    #[serde(rename = "Sid")]
    _sid: Option<String>,
    effect: Effect,
    principal: Option<Value>,
    not_principal: Option<Value>,
    action: Option<Value>,
    not_action: Option<Value>,
    resource: Option<Value>,
    not_resource: Option<Value>,
    #[serde(default)]
    condition: BTreeMap<String, BTreeMap<String, Value>>,
}

/// A denial sorts last, since it wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum Effect {
    Allow,
    Deny,
}

/// Matches the texts that fit one of the patterns or, if it is negated, none of them.
struct Patterns {
    patterns: Vec<String>,
    is_negated: bool,
}

struct Statement {
    effect: Effect,
    principals: Patterns,
    actions: Patterns,
    resources: Patterns,
    conditions: Vec<Condition>,
}

pub(crate) struct Policy(Vec<Statement>);

/// A policy may give one value wherever it may give a list.
fn one_or_many(value: Value) -> Vec<Value> {
    if let Value::Array(all) = value { all } else { vec![value] }
}

fn texts(value: Value) -> Vec<String> {
    let text = |one: Value| if let Value::String(text) = one { text } else { one.to_string() };
    one_or_many(value).into_iter().map(text).collect()
}

impl Patterns {
    fn new(
        field: &'static str,
        plain: Option<Value>,
        negated: Option<Value>,
        read: impl FnMut(String) -> Result<String, StatementError>,
    ) -> Result<Self, StatementError> {
        let is_negated = negated.is_some();
        let given = plain.xor(negated).map(texts).filter(|all| !all.is_empty());
        let patterns = given.ok_or(StatementError::Either(field))?.into_iter().map(read);
        Ok(Self { patterns: patterns.collect::<Result<_, _>>()?, is_negated })
    }

    fn matches(&self, text: &str) -> bool {
        self.patterns.iter().any(|pattern| glob_matches(pattern, text)) != self.is_negated
    }
}

/// Returns the list under `AWS`, which is the only kind of principal.
fn aws_principals(principal: Value) -> Value {
    match principal {
        Value::Object(mut kinds) if kinds.len() == 1 && kinds.contains_key("AWS") => {
            kinds.remove("AWS").unwrap_or_default()
        }
        other => other,
    }
}

fn read_principal(text: String) -> Result<String, StatementError> {
    let user =
        text.strip_prefix("arn:aws:iam::").and_then(|rest| Some(rest.split_once(":user/")?.1));
    let name = user.unwrap_or(&text);
    match text == "*" || name.parse::<KeyName>().is_ok() {
        true => Ok(name.to_owned()),
        false => Err(StatementError::Principal(text)),
    }
}

fn read_action(text: String) -> Result<String, StatementError> {
    let lower = text.to_lowercase();
    let pattern = lower.strip_prefix("s3:").or((lower == "*").then_some("*"));
    let is_known = |pattern: &&str| {
        Action::ALL.iter().any(|action| glob_matches(pattern, &action.name.to_lowercase()))
    };
    pattern.filter(is_known).map(str::to_owned).ok_or(StatementError::Action(text))
}

impl Statement {
    fn new(value: Value, bucket: &str) -> Result<Self, StatementError> {
        if value.to_string().contains("${") {
            return Err(StatementError::Variable);
        }
        let given = StatementDocument::deserialize(value)?;
        if given.effect == Effect::Allow && given.not_principal.is_some() {
            return Err(StatementError::AllowsNotPrincipal);
        }
        let read_resource = |text: String| {
            let pattern = text.strip_prefix("arn:aws:s3:::").or((text == "*").then_some("*"));
            let is_own = |pattern: &&str| {
                glob_matches(pattern.split('/').next().unwrap_or_default(), bucket)
            };
            pattern
                .filter(is_own)
                .map(str::to_owned)
                .ok_or_else(|| StatementError::Resource(text.clone()))
        };
        let mut conditions = Vec::new();
        for (operator, tests) in given.condition {
            for (key, values) in tests {
                conditions.push(Condition::new(&operator, &key, texts(values))?);
            }
        }
        let [principal, not_principal] =
            [given.principal, given.not_principal].map(|one| one.map(aws_principals));
        Ok(Self {
            effect: given.effect,
            principals: Patterns::new("Principal", principal, not_principal, read_principal)?,
            actions: Patterns::new("Action", given.action, given.not_action, read_action)?,
            resources: Patterns::new(
                "Resource",
                given.resource,
                given.not_resource,
                read_resource,
            )?,
            conditions,
        })
    }

    fn is_public(&self) -> bool {
        self.effect == Effect::Allow
            && self.principals.matches("")
            && !self.conditions.iter().any(Condition::limits_source)
    }
}

fn malformed(problem: impl std::fmt::Display) -> S3Error {
    s3_error!(MalformedPolicy, "The policy is not valid: {problem}.")
}

impl Policy {
    pub(crate) fn parse(text: &str, bucket: &str) -> S3Result<Self> {
        let document: Document =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(malformed)?;
        let statements =
            one_or_many(document.statement).into_iter().zip(1..).map(|(value, number)| {
                Statement::new(value, bucket)
                    .map_err(|problem| malformed(format_args!("in statement {number}, {problem}")))
            });
        statements.collect::<S3Result<_>>().map(Self)
    }

    /// Returns whether the policy allows something to anybody on the internet.
    pub(crate) fn is_public(&self) -> bool {
        self.0.iter().any(Statement::is_public)
    }

    pub(super) fn tests_existing_tags(&self) -> bool {
        self.0.iter().flat_map(|statement| &statement.conditions).any(Condition::tests_existing_tag)
    }

    /// Returns the effect on a request, or `None` if no statement applies. `key` is `None` for an anonymous caller.
    pub(super) fn decide(
        &self,
        key: Option<&str>,
        action: Action,
        resource: &str,
        facts: &Facts<'_>,
        ignores_public_grants: bool,
    ) -> Option<Effect> {
        let action = action.name.to_lowercase();
        let applies = |statement: &&Statement| {
            statement.principals.matches(key.unwrap_or_default())
                && statement.actions.matches(&action)
                && statement.resources.matches(resource)
                && statement.conditions.iter().all(|condition| condition.holds(facts))
                && !(ignores_public_grants && statement.is_public())
        };
        self.0.iter().filter(applies).map(|statement| statement.effect).max()
    }
}
