//! The API server's audit policy, in Kubernetes' own format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{ValidationError, is_default, or_empty};

const API_VERSION: &str = "audit.k8s.io/v1";
const MAX_RULES: usize = 200;
const SECRETS: (&str, &str) = ("", "secrets");
/// The groups and resources whose bodies hold credentials.
const CREDENTIALS: [(&str, &str); 3] =
    [SECRETS, ("", "serviceaccounts/token"), ("authentication.k8s.io", "tokenreviews")];

/// A Policy of `audit.k8s.io/v1`. The bodies of Secrets and tokens are never logged, whatever a rule says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditPolicy {
    /// `audit.k8s.io/v1`, which is also the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// `Policy`, which is also the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The policy's metadata, which has no effect. By default there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Value>,
    /// Up to 200 rules. The first rule that matches a request decides its level.
    pub rules: Vec<AuditRule>,
    /// The stages for which no event is written. By default there are none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub omit_stages: Vec<AuditStage>,
    /// Leaves `managedFields` out of the logged objects. The default is `false`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omit_managed_fields: bool,
}

/// How much of a request is logged.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum AuditLevel {
    /// Nothing is logged.
    None,
    /// The user, the time, the verb and the object's name are logged.
    Metadata,
    /// The request's body is logged too.
    Request,
    /// The response's body is logged too.
    RequestResponse,
}

/// A point in the handling of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AuditStage {
    /// The request has arrived.
    RequestReceived,
    /// The headers of a long-running request's response are sent.
    ResponseStarted,
    /// The response is complete.
    ResponseComplete,
    /// The handler has crashed.
    Panic,
}

/// The level for the requests that match all of the rule's lists.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditRule {
    /// How much is logged.
    pub level: AuditLevel,
    /// The users that match. By default all do.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub users: Vec<String>,
    /// The groups of users that match. By default all do.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub user_groups: Vec<String>,
    /// The verbs that match. By default all do.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub verbs: Vec<String>,
    /// The resources that match. By default all do.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub resources: Vec<GroupResources>,
    /// The namespaces that match. By default all do.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The paths that match, such as `/healthz*`, for a rule that is not about resources. By default there
    /// are none.
    #[serde(
        rename = "nonResourceURLs",
        default,
        deserialize_with = "or_empty",
        skip_serializing_if = "is_default"
    )]
    pub non_resource_urls: Vec<String>,
    /// Further stages for which no event is written. By default there are none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub omit_stages: Vec<AuditStage>,
    /// Leaves `managedFields` out of the logged objects. The default is the policy's own setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub omit_managed_fields: Option<bool>,
}

/// Some resources of one API group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct GroupResources {
    /// The API group. The default is the core group.
    pub group: String,
    /// The resources, such as `pods` or `pods/log`. By default all match.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub resources: Vec<String>,
    /// The names of the objects. By default all match.
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub resource_names: Vec<String>,
}

impl GroupResources {
    /// Matches as the API server does. `resource` is `RESOURCE` or `RESOURCE/SUBRESOURCE`.
    fn matches(&self, group: &str, resource: &str) -> bool {
        let (main, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let matches_pattern = |pattern: &String| {
            pattern == resource
                || pattern == "*"
                || pattern.strip_suffix("/*") == Some(main)
                || pattern.strip_prefix("*/") == Some(subresource)
        };
        (self.group == group || self.group == "*")
            && (self.resources.is_empty() || self.resources.iter().any(matches_pattern))
    }
}

impl AuditRule {
    /// Returns this rule at the level Metadata, for only those of `wanted` that it matches, if there are any.
    fn narrowed(&self, wanted: &[(&str, &str)]) -> Option<Self> {
        if !self.non_resource_urls.is_empty() {
            return None;
        }
        let everything = [GroupResources { group: "*".to_owned(), ..Default::default() }];
        let listed = if self.resources.is_empty() { &everything[..] } else { &self.resources };
        let narrowed = wanted.iter().flat_map(|&(group, resource)| {
            let matching = listed.iter().filter(move |entry| entry.matches(group, resource));
            matching.map(move |entry| GroupResources {
                group: group.to_owned(),
                resources: vec![resource.to_owned()],
                resource_names: entry.resource_names.clone(),
            })
        });
        let resources = Vec::from_iter(narrowed);
        (!resources.is_empty()).then(|| Self {
            level: AuditLevel::Metadata,
            resources,
            ..self.clone()
        })
    }

    /// Returns the rule that keeps this one from logging the bodies of credentials, if it would.
    fn body_guard(&self) -> Option<Self> {
        self.narrowed(&CREDENTIALS).filter(|_| self.level > AuditLevel::Metadata)
    }

    /// Returns the rule that logs a patch of a Secret only as it arrives. The API server's refusal of a patch
    /// quotes the whole object, and even the level Metadata logs a refusal.
    fn patch_guard(&self) -> Option<Self> {
        let patch = "patch".to_owned();
        let is_logged =
            self.level > AuditLevel::None && (self.verbs.is_empty() || self.verbs.contains(&patch));
        let omit_stages =
            vec![AuditStage::ResponseStarted, AuditStage::ResponseComplete, AuditStage::Panic];
        let guard = self.narrowed(&[SECRETS]).filter(|_| is_logged)?;
        Some(Self { verbs: vec![patch], omit_stages, ..guard })
    }

    /// Returns the field that the API server would refuse, and why.
    fn problem(&self) -> Option<(&'static str, &'static str)> {
        let is_path = |url: &String| {
            url == "*" || url.starts_with('/') && !url.trim_end_matches('*').contains('*')
        };
        let is_group = |group: &str| {
            group.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
        };
        let names_objects = !self.resources.is_empty() || !self.namespaces.is_empty();
        match () {
            () if !self.non_resource_urls.iter().all(is_path) => {
                Some(("nonResourceURLs", "each starts with /, and has * only at its end"))
            }
            () if !self.non_resource_urls.is_empty() && names_objects => {
                Some(("nonResourceURLs", "a rule cannot also have resources or namespaces"))
            }
            () if !self.resources.iter().all(|entry| is_group(&entry.group)) => {
                Some(("resources", "a group is a name such as apps, with no version and no *"))
            }
            () if self
                .resources
                .iter()
                .any(|entry| entry.resources.is_empty() && !entry.resource_names.is_empty()) =>
            {
                Some(("resources", "resourceNames needs resources beside it"))
            }
            () => None,
        }
    }
}

impl AuditPolicy {
    pub(super) fn check(&self, parent: &[&str]) -> Result<(), ValidationError> {
        let invalid = |field, message: String| {
            Err(ValidationError::at(&[parent, &[field]].concat(), message))
        };
        for (field, given, expected) in
            [("apiVersion", &self.api_version, API_VERSION), ("kind", &self.kind, "Policy")]
        {
            if given.as_ref().is_some_and(|given| given != expected) {
                return invalid(field, format!("it must be {expected}"));
            }
        }
        if !(1..=MAX_RULES).contains(&self.rules.len()) {
            return invalid("rules", format!("give from 1 to {MAX_RULES}"));
        }
        let mut problems = self
            .rules
            .iter()
            .enumerate()
            .filter_map(|(index, rule)| Some((index, rule.problem()?)));
        problems.next().map_or(Ok(()), |(index, (field, problem))| {
            Err(ValidationError::at(
                &[parent, &["rules", &index.to_string(), field]].concat(),
                problem,
            ))
        })
    }

    /// Returns the policy that the API server gets. It logs the same requests, but never a credential, since
    /// others than the plane's users can read the log.
    pub fn without_credentials(&self) -> Self {
        let guarded = |rule: &AuditRule| {
            // The policy's stages move into its rules, where they do not apply to the guard for patches.
            let omit_stages = [&self.omit_stages[..], &rule.omit_stages].concat();
            let rule = AuditRule { omit_stages, ..rule.clone() };
            [rule.patch_guard(), rule.body_guard(), Some(rule)].into_iter().flatten()
        };
        Self {
            api_version: Some(API_VERSION.to_owned()),
            kind: Some("Policy".to_owned()),
            metadata: None,
            omit_stages: Vec::new(),
            rules: self.rules.iter().flat_map(guarded).collect(),
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_rule_that_would_log_a_credential_gets_a_guard() {
        let guarded = |rule: Value| {
            let guard = from_value::<AuditRule>(rule).unwrap().body_guard();
            let resources = guard.into_iter().flat_map(|guard| guard.resources);
            Vec::from_iter(resources.flat_map(|entry| entry.resources)).join(" ")
        };
        let of = |resources| json!({"level": "Request", "resources": resources});
        for (rule, expected) in [
            (json!({"level": "RequestResponse"}), "secrets serviceaccounts/token tokenreviews"),
            (json!({"level": "Metadata"}), ""),
            (json!({"level": "Request", "nonResourceURLs": ["/version"]}), ""),
            (of(json!([{"group": ""}])), "secrets serviceaccounts/token"),
            (of(json!([{"resources": ["pods", "serviceaccounts"]}, {"group": "apps"}])), ""),
            (of(json!([{"resources": ["*/token", "secrets/*"]}])), "secrets serviceaccounts/token"),
            (of(json!([{"group": "authentication.k8s.io"}])), "tokenreviews"),
        ] {
            assert_eq!(guarded(rule.clone()), expected, "{rule}");
        }
    }
}
