//! Decides which callers the agent serves. The agent trusts the hub only to say who a caller is.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use towline_api::link::{IDENTITY_HEADER, IMPERSONATION_HEADER};
use towline_api::{ExtraKey, Group, Identity, Impersonation, Status};

/// When the cache holds this many callers, it is emptied.
const MAX_CACHED_CALLERS: usize = 64;

pub(crate) struct CallerPolicy {
    /// The groups in `--allow-groups`.
    allowed: Option<Vec<Group>>,
    /// Callers that have been parsed, by their identity header.
    known: Mutex<HashMap<Box<[u8]>, Arc<Caller>>>,
}

#[derive(Debug)]
pub(crate) struct Caller {
    /// The caller's identity, with only the allowed groups.
    pub(crate) identity: Identity,
    /// The headers that impersonate the caller at the API server.
    pub(crate) impersonation: HeaderMap,
}

fn refuse(why: impl std::fmt::Display) -> Status {
    Status::forbidden(format!("the cluster's agent refused the request: {why}"))
}

impl CallerPolicy {
    pub(crate) fn new(allowed: Option<Vec<Group>>) -> Self {
        Self { allowed, known: Mutex::default() }
    }

    pub(crate) fn allows(&self, group: &Group) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(group))
    }

    fn caller(&self, header: &HeaderValue) -> Result<Arc<Caller>, Status> {
        let mut known = self.known.lock();
        if let Some(caller) = known.get(header.as_bytes()) {
            return Ok(caller.clone());
        }
        let mut identity = Identity::from_header(header).map_err(refuse)?;
        if identity.extra.contains_key(&ExtraKey::Caller) {
            return Err(refuse(format!("only the agent sets {}", ExtraKey::Caller.as_str())));
        }
        identity.groups.retain(|group| self.allows(group));
        let mut impersonation = HeaderMap::new();
        identity.impersonate(&mut impersonation).map_err(Status::bad_request)?;
        if known.len() == MAX_CACHED_CALLERS {
            known.clear();
        }
        let caller = Arc::new(Caller { identity, impersonation });
        known.insert(header.as_bytes().into(), caller.clone());
        Ok(caller)
    }

    /// Returns the caller of an allowed request, and the user that the caller asks to impersonate.
    pub(crate) fn admit(
        &self,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<(Arc<Caller>, Option<Impersonation>), Status> {
        let caller =
            self.caller(headers.get(IDENTITY_HEADER).ok_or_else(|| refuse("it has no identity"))?)?;
        // Everyone may read the version, which is how `towline cluster wait` tests the tunnel.
        if let Some(allowed) = self
            .allowed
            .as_ref()
            .filter(|_| caller.identity.groups.is_empty() && path != "/version")
        {
            let list = allowed.iter().map(Group::as_str).collect::<Vec<_>>().join(", ");
            return Err(refuse(format!(
                "{} is in none of the groups of its --allow-groups ({list})",
                caller.identity.user
            )));
        }
        let target = headers
            .get(IMPERSONATION_HEADER)
            .map(Impersonation::from_header)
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
        let policy = CallerPolicy::new(Some(groups(&["ci"])));
        let admit =
            |path, names| policy.admit(path, &from(&Identity::new(User::probe(), groups(names))));
        assert_eq!(admit("/api", &["admins", "ci"]).unwrap().0.identity.groups, groups(&["ci"]));
        assert_eq!(admit("/api", &["admins"]).unwrap_err().code, 403);
        assert_eq!(admit("/version", &["admins"]).unwrap().0.identity.groups, []);
        assert_eq!(admit("/api", &["admins"]).unwrap_err().code, 403);
    }

    #[test]
    fn the_hub_cannot_say_who_is_behind_an_impersonation() {
        let mut identity = Identity::new(User::probe(), Vec::new());
        identity.extra.insert(ExtraKey::Caller, "towline:someone".into());
        assert_eq!(CallerPolicy::new(None).admit("/api", &from(&identity)).unwrap_err().code, 403);
    }
}
