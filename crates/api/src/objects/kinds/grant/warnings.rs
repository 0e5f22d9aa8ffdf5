//! Finds mistakes in a Grant that let nobody in, and would otherwise show only in a failed pipeline.

use super::Grant;
use crate::closest_match;
use crate::objects::{Issuer, IssuerProfile};

const GITLAB: &str = "aud ci_config_ref_uri ci_config_sha deployment_tier environment environment_action \
    environment_protected groups_direct iss job_id job_namespace_id job_namespace_path job_project_id job_project_path \
    job_source namespace_id namespace_path pipeline_id pipeline_source project_id project_path project_visibility ref \
    ref_path ref_protected ref_type runner_environment runner_id sha sub user_access_level user_email user_id user_login";

const GITHUB: &str = "actor actor_id aud base_ref check_run_id enterprise enterprise_id environment event_name head_ref \
    iss job_workflow_ref job_workflow_sha ref ref_protected ref_type repository repository_id repository_owner \
    repository_owner_id repository_visibility run_attempt run_id run_number runner_environment sha sub workflow \
    workflow_ref workflow_sha";

fn pattern_warning(profile: IssuerProfile, claim: &str, pattern: &str) -> Option<&'static str> {
    match (profile, claim) {
        _ if pattern.starts_with('^') || pattern.ends_with('$') || pattern.contains("/.*") => {
            Some("looks like a regular expression, but only * and ** are special")
        }
        (IssuerProfile::Gitlab, "ref") if pattern.starts_with("refs/") => {
            Some("starts with refs/, which GitLab has only in ref_path")
        }
        (IssuerProfile::Github, "ref")
            if !pattern.starts_with("refs/") && !pattern.starts_with("**") =>
        {
            Some("lacks the refs/heads/ or refs/tags/ that GitHub puts first")
        }
        (
            IssuerProfile::Gitlab | IssuerProfile::Github,
            "ref_protected" | "environment_protected",
        ) if !matches!(pattern, "true" | "false" | "*" | "**") => {
            Some("is neither \"true\" nor \"false\"")
        }
        _ => None,
    }
}

impl Grant {
    /// Lists probable mistakes in the Grant's claims. They are only warnings, because an issuer may have
    /// claims that this release does not know.
    pub fn warnings(&self, issuer: &Issuer) -> Vec<String> {
        let known = match issuer.profile {
            IssuerProfile::Gitlab => GITLAB,
            IssuerProfile::Github => GITHUB,
            IssuerProfile::Generic => "",
        };
        let mut warnings = Vec::new();
        for (claim, wanted) in &self.claims {
            if let Some(suggestion) = closest_match(claim, known.split_whitespace())
                .filter(|suggestion| suggestion != claim)
            {
                warnings.push(format!(
                    "the claim {claim} is not one that towline knows; did you mean {suggestion}?"
                ));
            }
            let pattern_warnings = wanted.all().iter().filter_map(|pattern| {
                Some(format!(
                    "{claim} \"{pattern}\" {}",
                    pattern_warning(issuer.profile, claim, pattern.as_str())?
                ))
            });
            warnings.extend(pattern_warnings);
        }
        warnings
    }
}
