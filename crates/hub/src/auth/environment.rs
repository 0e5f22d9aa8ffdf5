//! The namespace and the group that follow from a CI job's claims.

use towline_api::{Claims, Group, Namespace};

use super::policy::{Grant, Issuer};

/// The characters of the digest in a namespace's name. The group has enough that no two can be made to collide.
const NAME_DIGITS: usize = 8;
const GROUP_DIGITS: usize = 32;

/// One CI environment under one Grant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EnvironmentIdentity {
    pub(crate) namespace: Namespace,
    /// The group that all jobs of the environment are in, and no other caller.
    pub(crate) group: Group,
    /// The claims that identify the environment, each as `NAME=VALUE`.
    pub(crate) claims: Vec<String>,
}

/// Joins the prefix, as much of `label` as fits, and the digits.
fn namespace(prefix: &Namespace, label: &str, digits: &str) -> String {
    // GitLab's review apps have names such as `review/BRANCH`, which would repeat the usual prefix.
    let label = label.strip_prefix(&format!("{prefix}/")).unwrap_or(label);
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut name =
        Vec::from_iter([prefix.as_str()].into_iter().chain(words)).join("-").to_lowercase();
    name.truncate(62 - digits.len());
    format!("{}-{digits}", name.trim_end_matches('-'))
}

impl EnvironmentIdentity {
    /// Returns `None` if the Grant has no template, or the token lacks one of the template's claims.
    pub(super) fn of(grant: &Grant, issuer: &Issuer, claims: &Claims) -> Option<Self> {
        let template = grant.spec.environments.as_ref()?;
        let pair = |name| Some((name, claims.one(name).filter(|value| !value.is_empty())?));
        let pairs = template
            .claims(issuer.spec.profile)
            .into_iter()
            .map(pair)
            .collect::<Option<Vec<_>>>()?;
        let whole = serde_json::json!([grant.name, issuer.spec.url, pairs]).to_string();
        let digits = towline_pki::digest(whole.as_bytes()).to_string();
        Some(Self {
            namespace: namespace(&template.prefix, pairs.last()?.1, &digits[..NAME_DIGITS])
                .parse()
                .ok()?,
            group: Group::from_short(&format!("environment:{}", &digits[..GROUP_DIGITS])).ok()?,
            claims: pairs.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_environment_gives_a_valid_name() {
        let name = |label: &str| namespace(&"review".parse().unwrap(), label, "0123abcd");
        assert_eq!(name("Review/Fix_Login"), "review-review-fix-login-0123abcd");
        assert_eq!(name("審査"), "review-0123abcd");
        for length in 40..70 {
            let long = name(&format!("{}/{}", "a".repeat(length), "b".repeat(100)));
            assert!(long.parse::<Namespace>().is_ok() && long.ends_with("-0123abcd"), "{long}");
        }
    }
}
