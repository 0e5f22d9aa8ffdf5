//! Decides whether a claim's pattern keeps strangers out, or could match anybody's token.

use super::pattern::Pattern;
use crate::objects::IssuerProfile;

/// How much of a pattern must be free of wildcards.
#[derive(Clone, Copy)]
enum Fixed {
    /// The whole pattern.
    Whole,
    /// This prefix, and then `OWNER/`.
    Owner(&'static str),
    /// This prefix, and then `ID:`.
    Id(&'static str),
}

/// GitLab's claims that identify an owner.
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

/// GitHub's claims that identify an owner. `job_workflow_ref` does not, because anybody can call a public
/// workflow.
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

/// The claims of a generic issuer that prove nothing, because every token shares them or the holder chooses
/// them.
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
        let (prefix, end) = match self {
            Self::Whole => return pattern.before_wildcard().is_none(),
            Self::Owner(prefix) => (prefix, '/'),
            Self::Id(prefix) => (prefix, ':'),
        };
        match pattern.before_wildcard() {
            None => pattern.as_str().starts_with(prefix),
            Some(fixed) => fixed
                .strip_prefix(prefix)
                .is_some_and(|rest| rest.find(end).is_some_and(|at| at > 0)),
        }
    }
}

pub(super) fn is_narrow(profile: IssuerProfile, claim: &str, pattern: &Pattern) -> bool {
    let passes = |rules: &[(&str, Fixed)]| {
        rules.iter().any(|(name, fixed)| *name == claim && fixed.holds(pattern))
    };
    let is_ci_claim = match claim {
        "sub" => ["repo:", "project_path:", "project_id:"]
            .iter()
            .any(|prefix| pattern.as_str().starts_with(prefix)),
        _ => GITLAB.iter().chain(GITHUB).any(|(name, _)| *name == claim),
    };
    match profile {
        IssuerProfile::Gitlab => passes(GITLAB),
        IssuerProfile::Github => passes(GITHUB),
        IssuerProfile::Generic if is_ci_claim => passes(GITLAB) || passes(GITHUB),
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

/// Returns the advice for a Grant that is too broad.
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
