//! Which callers the agent serves. It takes the hub's word for who a caller is, and no more.

use http::HeaderMap;
use towline_api::link::{IDENTITY_HEADER, TARGET_HEADER};
use towline_api::{ExtraKey, Group, Identity, Status, Target};

pub(crate) struct Policy {
    /// From `--allow-groups`.
    pub(crate) allowed: Option<Vec<Group>>,
}

impl Policy {
    /// The caller with only its allowed groups, and whom it asks to be.
    pub(crate) fn admit(
        &self,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<(Identity, Option<Target>), Status> {
        let refuse = |why: String| {
            Status::forbidden(format!("the cluster's agent refused the request: {why}"))
        };
        let header =
            headers.get(IDENTITY_HEADER).ok_or_else(|| refuse("it has no identity".to_owned()))?;
        let mut caller =
            Identity::from_header(header).map_err(|problem| refuse(problem.to_string()))?;
        if caller.extra.contains_key(&ExtraKey::Caller) {
            return Err(refuse(format!("only the agent sets {}", ExtraKey::Caller.as_str())));
        }
        if let Some(allowed) = &self.allowed {
            caller.groups.retain(|group| allowed.contains(group));
            // Everyone may read the version, which is how `towline cluster wait` tests the tunnel.
            if caller.groups.is_empty() && path != "/version" {
                let list = allowed.iter().map(Group::as_str).collect::<Vec<_>>().join(", ");
                return Err(refuse(format!(
                    "{} is in none of the groups of its --allow-groups ({list})",
                    caller.user
                )));
            }
        }
        let target = headers
            .get(TARGET_HEADER)
            .map(Target::from_header)
            .transpose()
            .map_err(Status::bad_request)?;
        Ok((caller, target))
    }
}

#[cfg(test)]
mod tests {
    use towline_api::User;

    use super::*;

    fn groups(names: &[&str]) -> Vec<Group> {
        names.iter().map(|name| Group::from_short(name).unwrap()).collect()
    }

    fn from(identity: &Identity) -> HeaderMap {
        HeaderMap::from_iter([(IDENTITY_HEADER, identity.to_header())])
    }

    #[test]
    fn allow_groups_drops_the_rest_and_refuses_a_caller_left_with_none() {
        let policy = Policy { allowed: Some(groups(&["ci"])) };
        let admit =
            |path, names| policy.admit(path, &from(&Identity::new(User::probe(), groups(names))));
        assert_eq!(admit("/api", &["admins", "ci"]).unwrap().0.groups, groups(&["ci"]));
        assert_eq!(admit("/api", &["admins"]).unwrap_err().code, 403);
        assert_eq!(admit("/version", &["admins"]).unwrap().0.groups, []);
    }

    #[test]
    fn the_hub_cannot_say_who_is_behind_an_impersonation() {
        let mut identity = Identity::new(User::probe(), Vec::new());
        identity.extra.insert(ExtraKey::Caller, "towline:someone".into());
        assert_eq!(Policy { allowed: None }.admit("/api", &from(&identity)).unwrap_err().code, 403);
    }
}
