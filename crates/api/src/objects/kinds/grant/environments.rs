//! The template from which each CI environment gets a namespace.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{IssuerProfile, ValidationError, is_default, or_empty};
use crate::{Labels, Namespace, Period, RoleName};

const MAX_PREFIX_BYTES: usize = 30;
const MAX_CLAIMS: usize = 8;

/// Gives each CI environment a namespace of its own, in each of the Grant's clusters that a job asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnvironmentTemplate {
    /// The start of each namespace's name, such as `review`. It has at most 30 characters.
    pub prefix: Namespace,
    /// The claims that identify an environment. Jobs that agree in all of them share a namespace, and the last
    /// one shows in its name. The default is the id of the project or repository, and `environment`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<String>>")]
    claims: Vec<String>,
    /// How long a namespace is kept after the last job has asked for it.
    pub lifetime: Period,
    /// How many namespaces may exist under this Grant at once, in all clusters together. The default is 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_namespaces: Option<u16>,
    /// The ClusterRole that an environment's jobs get in its namespace. The default is `edit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<RoleName>,
    /// The `spec.hard` of the namespace's ResourceQuota, such as `{pods: 20}`. By default there is no quota.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub quota: BTreeMap<String, Value>,
    /// The `spec.limits` of the namespace's LimitRange. By default there is none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<Value>>")]
    pub limits: Vec<Value>,
    /// The namespace's labels. By default it has `pod-security.kubernetes.io/enforce: baseline`, which a label
    /// with that key replaces.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Labels>")]
    pub labels: Labels,
}

fn is_quantity(amount: &Value) -> bool {
    let Some(text) = amount.as_str() else { return amount.is_number() };
    let mut suffixes = "Ki Mi Gi Ti Pi Ei n u m k M G T P E".split(' ');
    let number = suffixes.find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    number.parse().is_ok_and(f64::is_finite)
}

impl EnvironmentTemplate {
    /// Lists the claims that identify an environment. It is empty if a generic Issuer's Grant names none.
    pub fn claims(&self, profile: IssuerProfile) -> Vec<&str> {
        match profile {
            IssuerProfile::Gitlab if self.claims.is_empty() => vec!["project_id", "environment"],
            IssuerProfile::Github if self.claims.is_empty() => vec!["repository_id", "environment"],
            _ => self.claims.iter().map(String::as_str).collect(),
        }
    }

    /// Returns `maxNamespaces`, or its default.
    pub fn max_namespaces(&self) -> u16 {
        self.max_namespaces.unwrap_or(50)
    }

    /// Returns `role`, or its default.
    pub fn role(&self) -> &str {
        self.role.as_ref().map_or("edit", RoleName::as_str)
    }

    pub(super) fn check(&self) -> Result<(), ValidationError> {
        let invalid = |path: &[&str], message: String| {
            Err(ValidationError::at(&[&["spec", "environments"], path].concat(), message))
        };
        if self.prefix.as_str().len() > MAX_PREFIX_BYTES {
            return invalid(&["prefix"], format!("it has at most {MAX_PREFIX_BYTES} characters"));
        }
        if self.claims.len() > MAX_CLAIMS {
            return invalid(&["claims"], format!("name at most {MAX_CLAIMS} claims"));
        }
        if self.lifetime < Period::from_secs(1) {
            return invalid(&["lifetime"], "it must be at least 1s".to_owned());
        }
        if self.max_namespaces() == 0 {
            return invalid(&["maxNamespaces"], "it must be at least 1".to_owned());
        }
        if let Some(index) = self.limits.iter().position(|limit| !limit["type"].is_string()) {
            let message = "it needs a type, such as Container".to_owned();
            return invalid(&["limits", &index.to_string()], message);
        }
        let quota = self
            .quota
            .iter()
            .map(|(name, amount)| (vec!["quota".to_owned(), name.clone()], amount));
        let limits = self.limits.iter().enumerate().flat_map(|(index, limit)| {
            let groups = limit
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(group, it)| Some((group, it.as_object()?)));
            groups.flat_map(move |(group, amounts)| {
                amounts.iter().map(move |(name, amount)| {
                    (
                        vec!["limits".to_owned(), index.to_string(), group.clone(), name.clone()],
                        amount,
                    )
                })
            })
        });
        quota.chain(limits).find(|(_, amount)| !is_quantity(amount)).map_or(Ok(()), |(path, _)| {
            invalid(
                &Vec::from_iter(path.iter().map(String::as_str)),
                "it must be an amount, such as 20 or 8Gi".to_owned(),
            )
        })
    }
}
