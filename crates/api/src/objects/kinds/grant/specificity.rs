//! Tells a claim that keeps strangers out from a claim that anybody's token can have.

use super::pattern::Pattern;
use crate::objects::IssuerProfile;

/// How much of a pattern must be free of wildcards.
#[derive(Clone, Copy)]
enum Fixed {
    Whole,
    /// `OWNER/`, after this.
    Owner(&'static str),
    /// `ID:`, after this.
    Id(&'static str),
}

const GITLAB: &[(&str, Fixed)] = &[
    ("project_path", Fixed::Owner("")),
    ("project_id", Fixed::Whole),
    ("namespace_path", Fixed::Owner("")),
    ("namespace_id", Fixed::Whole),
    ("job_project_path", Fixed::Owner("")),
    ("job_project_id", Fixed::Whole),
    ("job_namespace_path", Fixed::Owner("")),
    ("job_namespace_id", Fixed::Whole),
    ("sub", Fixed::Owner("project_path:")),
    ("sub", Fixed::Id("project_id:")),
];

/// Not `job_workflow_ref`: anybody can call a public workflow.
const GITHUB: &[(&str, Fixed)] = &[
    ("repository", Fixed::Owner("")),
    ("repository_id", Fixed::Whole),
    ("repository_owner", Fixed::Whole),
    ("repository_owner_id", Fixed::Whole),
    ("enterprise", Fixed::Whole),
    ("enterprise_id", Fixed::Whole),
    ("workflow_ref", Fixed::Owner("")),
    ("sub", Fixed::Owner("repo:")),
];

/// Of an issuer that is not known, these are the same in every token, or are the holder's to choose.
const COMMON: &[&str] = &[
    "acr",
    "amr",
    "aud",
    "azp",
    "base_ref",
    "branch",
    "build_branch",
    "client_id",
    "email_verified",
    "environment",
    "environment_protected",
    "event_name",
    "exp",
    "family_name",
    "given_name",
    "head_ref",
    "iat",
    "iss",
    "job_workflow_ref",
    "locale",
    "name",
    "nbf",
    "nickname",
    "nonce",
    "pipeline_source",
    "project_visibility",
    "ref",
    "ref_path",
    "ref_protected",
    "ref_type",
    "repository_visibility",
    "runner_environment",
    "scope",
    "typ",
    "ver",
    "workflow",
];

impl Fixed {
    fn holds(self, pattern: &Pattern) -> bool {
        let (lead, end) = match self {
            Self::Whole => return pattern.before_wildcard().is_none(),
            Self::Owner(lead) => (lead, '/'),
            Self::Id(lead) => (lead, ':'),
        };
        match pattern.before_wildcard() {
            None => pattern.as_str().starts_with(lead),
            Some(fixed) => {
                fixed.strip_prefix(lead).is_some_and(|rest| rest.find(end).is_some_and(|at| at > 0))
            }
        }
    }
}

pub(super) fn is_narrow(profile: IssuerProfile, claim: &str, pattern: &Pattern) -> bool {
    let passes = |rules: &[(&str, Fixed)]| {
        rules.iter().any(|(name, fixed)| *name == claim && fixed.holds(pattern))
    };
    let is_of_ci = match claim {
        "sub" => ["repo:", "project_path:", "project_id:"]
            .iter()
            .any(|lead| pattern.as_str().starts_with(lead)),
        _ => GITLAB.iter().chain(GITHUB).any(|(name, _)| *name == claim),
    };
    match profile {
        IssuerProfile::Gitlab => passes(GITLAB),
        IssuerProfile::Github => passes(GITHUB),
        IssuerProfile::Generic if is_of_ci => passes(GITLAB) || passes(GITHUB),
        IssuerProfile::Generic if claim == "email" => {
            pattern.as_str().rsplit_once('@').is_some_and(|(_, domain)| !domain.contains('*'))
        }
        IssuerProfile::Generic => {
            !COMMON.contains(&claim)
                && pattern
                    .before_wildcard()
                    .is_none_or(|fixed| fixed.contains(char::is_alphanumeric))
        }
    }
}

/// What to add to a grant that is too broad.
pub(super) fn advice(profile: IssuerProfile) -> &'static str {
    match profile {
        IssuerProfile::Gitlab => {
            "add project_id, namespace_id, or a project_path with no wildcard before its first /, such as \"shop/*\""
        }
        IssuerProfile::Github => {
            "add repository_id, repository_owner_id, or a repository with no wildcard before its /, such as \"shop/*\""
        }
        IssuerProfile::Generic => {
            "add a claim that only your own people have, such as sub, groups or email, with no wildcard at its start or in a domain"
        }
    }
}
