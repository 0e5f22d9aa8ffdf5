//! Who may reach which clusters, and as what.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pattern::Patterns;
use super::{Allowance, Flaw, Issuer, Profile, Selector, breadth, is_default, or_empty};
use crate::text::checked_text;
use crate::v1::{Mismatch, Role};
use crate::{Claims, Group, Namespace, ObjectName};

const MAX_CLAIMS: usize = 32;
const MAX_GROUPS: usize = 32;

/// Lets in the holders of an issuer's tokens that have certain claims.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Grant {
    /// The name of an Issuer.
    pub issuer: ObjectName,
    /// All must match. For a claim that is a list, such as `groups`, any item may.
    #[serde(default)]
    pub claims: BTreeMap<String, Patterns>,
    /// The clusters that they reach. Without it, none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Selector>,
    /// Those clusters see each as `towline:GROUP`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<Vec<GroupName>>")]
    groups: Vec<GroupName>,
    /// The default namespace in their kubeconfigs. It limits nothing: the cluster's RBAC does that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    /// What they may do with the hub itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The planes that they may make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planes: Option<Box<Allowance>>,
    /// Needed for the group `admins` and for the role `administrator`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<bool>")]
    allow_admin: bool,
}

checked_text!(
    /// A group as it was typed, with or without its prefix.
    GroupName,
    "group",
    "use up to 128 letters, digits and '-._:/@', with a letter or digit at each end",
    |text| Group::from_short(text).is_ok()
);

impl Grant {
    pub(super) fn check(&self) -> Result<(), Flaw> {
        let flaw = |field, message: &str| Err(Flaw::at(&["spec", field], message));
        if self.claims.len() > MAX_CLAIMS {
            return flaw("claims", &format!("a grant has at most {MAX_CLAIMS} claims"));
        }
        if self.groups.len() > MAX_GROUPS {
            return flaw("groups", &format!("a grant has at most {MAX_GROUPS} groups"));
        }
        if !self.allow_admin && self.groups().any(|group| group == Group::admins()) {
            return flaw(
                "groups",
                "towline:admins is cluster-admin wherever an agent has bound it; if you mean that, add allowAdmin: true",
            );
        }
        if !self.allow_admin && self.role == Some(Role::Administrator) {
            return flaw(
                "role",
                "an administrator can reach every cluster and change every grant; if you mean that, add allowAdmin: true",
            );
        }
        self.planes.iter().try_for_each(|planes| planes.check())?;
        match &self.clusters {
            Some(selector) => selector.check(&["clusters"]),
            None if (self.role.is_some() || self.planes.is_some()) && self.groups.is_empty() => {
                Ok(())
            }
            None => flaw(
                "clusters",
                "say which clusters it is for, by names or matchLabels, or write {} for all",
            ),
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.groups.iter().filter_map(|name| Group::from_short(name.as_str()).ok())
    }

    pub fn admits(&self, issuer: &Issuer, claims: &Claims) -> bool {
        self.claims.iter().all(|(name, wanted)| failing(issuer, claims, name, wanted).is_none())
    }

    /// Why it does not admit them.
    pub fn mismatches(&self, issuer: &Issuer, claims: &Claims) -> Vec<Mismatch> {
        let mismatch = |(name, wanted): (&String, &Patterns)| {
            let (claim, wanted) = match failing(issuer, claims, name, wanted)? {
                Failing::Claim(claim) => {
                    (claim, wanted.all().iter().map(ToString::to_string).collect())
                }
                Failing::Unverified => ("email_verified", vec!["true".to_owned()]),
                Failing::RunsElsewhere => ("job_project_path", claims.all("project_path").to_vec()),
            };
            Some(Mismatch {
                claim: claim.to_owned(),
                wanted,
                found: issuer.values(claims, claim).into_owned(),
                is_withheld: claims.withholds(claim),
            })
        };
        self.claims.iter().filter_map(mismatch).collect()
    }

    /// Whether the holder is of the project or owner that the grant is for, and so may be told of it.
    pub fn concerns(&self, issuer: &Issuer, claims: &Claims) -> bool {
        // `shop/team/api` is told of `shop/*`, which was likely meant for it.
        let is_under = |wanted: &Patterns, values: &[String]| {
            let mut folders = wanted.all().iter().filter_map(|pattern| {
                pattern.before_wildcard().filter(|start| start.ends_with('/'))
            });
            folders.any(|folder| values.iter().any(|value| value.starts_with(folder)))
        };
        issuer.private
            || self.anchors(issuer).any(|(name, wanted)| {
                let values = issuer.values(claims, name);
                wanted.match_any(&values) || is_under(wanted, &values)
            })
    }

    /// The claims that keep strangers out.
    pub fn anchors(&self, issuer: &Issuer) -> impl Iterator<Item = (&String, &Patterns)> {
        let profile = issuer.profile;
        self.claims.iter().filter(move |(name, wanted)| {
            wanted.all().iter().all(|pattern| breadth::is_narrow(profile, name, pattern))
        })
    }
}

enum Failing<'a> {
    Claim(&'a str),
    /// At many providers anyone can type any address.
    Unverified,
    RunsElsewhere,
}

fn failing<'a>(
    issuer: &Issuer,
    claims: &Claims,
    name: &'a str,
    wanted: &Patterns,
) -> Option<Failing<'a>> {
    if !wanted.match_any(&issuer.values(claims, name)) {
        return Some(Failing::Claim(name));
    }
    if name == "email" && claims.all("email_verified").iter().any(|verified| verified != "true") {
        return Some(Failing::Unverified);
    }
    // A merge request's job may run in a stranger's project, with claims that name its source.
    let elsewhere = match name {
        _ if issuer.profile != Profile::Gitlab => return None,
        "project_path" => "job_project_path",
        "project_id" => "job_project_id",
        "namespace_path" => "job_namespace_path",
        "namespace_id" => "job_namespace_id",
        "sub" => {
            let runs_in = claims.all("job_project_path");
            return (!runs_in.is_empty() && runs_in != claims.all("project_path"))
                .then_some(Failing::RunsElsewhere);
        }
        _ => return None,
    };
    let found = claims.all(elsewhere);
    (!found.is_empty() && !wanted.match_any(found)).then_some(Failing::Claim(elsewhere))
}
