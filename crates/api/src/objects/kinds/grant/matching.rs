//! Matches a token's claims against a Grant, and says which claims fail.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Grant, Patterns, specificity};
use crate::objects::{Issuer, IssuerProfile};
use crate::{Claims, printable};

/// Says why a token lacks a claim that its provider withholds, and what to do about that.
pub const WITHHELD_CLAIM_ADVICE: &str = "the provider has left that claim out, as Entra does for someone in over 200 groups; \
     have it send only the groups assigned to the application, or grant by the claim roles";

/// A claim that keeps a token from matching a Grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Mismatch")]
pub struct ClaimMismatch {
    /// The claim's name.
    pub claim: String,
    /// The patterns, of which one had to match.
    pub wanted: Vec<String>,
    /// The token's values for the claim. The list is empty if the token lacks the claim.
    pub found: Vec<String>,
    /// Whether the provider says that it has left this claim out of the token.
    #[serde(default, rename = "withheld")]
    pub is_withheld: bool,
}

impl fmt::Display for ClaimMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |texts: &[String], between| {
            printable(
                &texts.iter().map(|text| format!("\"{text}\"")).collect::<Vec<_>>().join(between),
                200,
            )
        };
        write!(f, "{} must be {}, and ", printable(&self.claim, 80), quoted(&self.wanted, " or "))?;
        match self.found.is_empty() {
            true if self.is_withheld => f.write_str(WITHHELD_CLAIM_ADVICE),
            true => f.write_str("the token has no such claim"),
            false => write!(f, "is {}", quoted(&self.found, ", ")),
        }
    }
}

impl Grant {
    /// Whether a token of `issuer` satisfies every claim pattern of this Grant.
    pub fn matches(&self, issuer: &Issuer, claims: &Claims) -> bool {
        self.claims
            .iter()
            .all(|(name, wanted)| failed_check(issuer, claims, name, wanted).is_none())
    }

    /// Lists the claims that keep a token from matching. The list is empty if the token matches.
    pub fn mismatches(&self, issuer: &Issuer, claims: &Claims) -> Vec<ClaimMismatch> {
        let mismatch = |(name, wanted): (&String, &Patterns)| {
            let (claim, wanted) = match failed_check(issuer, claims, name, wanted)? {
                FailedCheck::Claim(claim) => {
                    (claim, wanted.all().iter().map(ToString::to_string).collect())
                }
                FailedCheck::Unverified => ("email_verified", vec!["true".to_owned()]),
                FailedCheck::RunsElsewhere => {
                    ("job_project_path", claims.all("project_path").to_vec())
                }
            };
            Some(ClaimMismatch {
                claim: claim.to_owned(),
                wanted,
                found: issuer.values(claims, claim).into_owned(),
                is_withheld: claims.is_withheld(claim),
            })
        };
        self.claims.iter().filter_map(mismatch).collect()
    }

    /// Whether the token's holder belongs to the project or the owner that the Grant is for, and so may learn
    /// that the Grant exists.
    pub fn is_visible_to(&self, issuer: &Issuer, claims: &Claims) -> bool {
        // The project `shop/team/api` may see a Grant for `shop/*`, which was probably meant to include it.
        let is_under = |wanted: &Patterns, values: &[String]| {
            let mut folders = wanted.all().iter().filter_map(|pattern| {
                pattern.before_wildcard().filter(|start| start.ends_with('/'))
            });
            folders.any(|folder| values.iter().any(|value| value.starts_with(folder)))
        };
        issuer.private
            || self.narrowing_claims(issuer).any(|(name, wanted)| {
                let values = issuer.values(claims, name);
                wanted.match_any(&values) || is_under(wanted, &values)
            })
    }

    /// Returns the Grant's claims whose patterns are specific enough to keep strangers out.
    pub fn narrowing_claims(&self, issuer: &Issuer) -> impl Iterator<Item = (&String, &Patterns)> {
        let profile = issuer.profile;
        self.claims.iter().filter(move |(name, wanted)| {
            wanted.all().iter().all(|pattern| specificity::is_narrow(profile, name, pattern))
        })
    }
}

enum FailedCheck<'a> {
    Claim(&'a str),
    /// The email address is unverified. At many providers, anyone can enter any address.
    Unverified,
    /// The job runs in another project than the one that its code comes from.
    RunsElsewhere,
}

fn failed_check<'a>(
    issuer: &Issuer,
    claims: &Claims,
    name: &'a str,
    wanted: &Patterns,
) -> Option<FailedCheck<'a>> {
    if !wanted.match_any(&issuer.values(claims, name)) {
        return Some(FailedCheck::Claim(name));
    }
    if name == "email" && claims.all("email_verified").iter().any(|verified| verified != "true") {
        return Some(FailedCheck::Unverified);
    }
    // A merge request's job may run in a stranger's project, with claims that name its source.
    let elsewhere = match name {
        _ if issuer.profile != IssuerProfile::Gitlab => return None,
        "project_path" => "job_project_path",
        "project_id" => "job_project_id",
        "namespace_path" => "job_namespace_path",
        "namespace_id" => "job_namespace_id",
        "sub" => {
            let runs_in = claims.all("job_project_path");
            return (!runs_in.is_empty() && runs_in != claims.all("project_path"))
                .then_some(FailedCheck::RunsElsewhere);
        }
        _ => return None,
    };
    let found = claims.all(elsewhere);
    (!found.is_empty() && !wanted.match_any(found)).then_some(FailedCheck::Claim(elsewhere))
}
