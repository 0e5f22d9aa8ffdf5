//! Asking the cluster who may impersonate whom.

use futures_util::future::try_join_all;
use http::{HeaderMap, Method};
use serde::Serialize;
use serde_json::json;
use towline_api::{Identity, Status, Target};
use towline_kube::{Client, Error};
use towline_runtime::Failure;

use crate::persist;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const AUTHENTICATION: &str = "authentication.k8s.io";

/// One thing to impersonate, in the terms that the API server itself checks.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
struct Part<'a> {
    group: &'a str,
    resource: &'a str,
    subresource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

fn parts(target: &Target) -> Vec<Part<'_>> {
    let user = match service_account(&target.user) {
        Some((namespace, name)) => {
            Part { resource: "serviceaccounts", namespace, name, ..Part::default() }
        }
        None => Part { resource: "users", name: &target.user, ..Part::default() },
    };
    let groups =
        target.groups.iter().map(|name| Part { resource: "groups", name, ..Part::default() });
    let extras = target.extra.iter().map(|(subresource, name)| Part {
        group: AUTHENTICATION,
        resource: "userextras",
        subresource,
        name,
        ..Part::default()
    });
    let uid = target.uid.iter().map(|name| Part {
        group: AUTHENTICATION,
        resource: "uids",
        name,
        ..Part::default()
    });
    [user].into_iter().chain(groups).chain(extras).chain(uid).collect()
}

/// A name that is not a valid namespace and account is a plain user to the API server.
fn service_account(user: &str) -> Option<(&str, &str)> {
    let is_label =
        |text: &str| !text.contains('.') && text.parse::<towline_api::ObjectName>().is_ok();
    let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let valid = namespace.len() <= 63
        && is_label(namespace)
        && name.len() <= 253
        && name.split('.').all(is_label);
    valid.then_some((namespace, name))
}

/// Asked as whoever `headers` impersonate, which needs no right of the agent's beyond impersonating.
async fn may_impersonate(
    cluster: &Client,
    headers: HeaderMap,
    part: &Part<'_>,
) -> Result<bool, Error> {
    let mut attributes = json!(part);
    attributes["verb"] = "impersonate".into();
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    Ok(cluster.call(Method::POST, REVIEWS, headers, Some(&review)).await?["status"]["allowed"]
        == true)
}

/// Succeeds only if the cluster lets `caller` impersonate every part of `target`.
pub(crate) async fn check_target(
    cluster: &Client,
    caller: &Identity,
    target: &Target,
) -> Result<(), Error> {
    let mut headers = HeaderMap::new();
    caller.impersonate(&mut headers).map_err(Status::bad_request)?;
    let parts = parts(target);
    let answers =
        try_join_all(parts.iter().map(|part| may_impersonate(cluster, headers.clone(), part)))
            .await?;
    let Some((part, _)) = parts.iter().zip(answers).find(|(_, allowed)| !allowed) else {
        return Ok(());
    };
    let Part { group, resource, subresource, namespace, name } = part;
    let full = if subresource.is_empty() {
        (*resource).to_owned()
    } else {
        format!("{resource}/{subresource}")
    };
    let scope = if namespace.is_empty() {
        "at the cluster scope".to_owned()
    } else {
        format!("in the namespace {namespace:?}")
    };
    let user = caller.user.as_str();
    let message = format!(
        "{resource} {name:?} is forbidden: User {user:?} cannot impersonate resource {full:?} in API group {group:?} {scope}"
    );
    Err(Status::forbidden(message).into())
}

/// Waits for the API server, and fails if the agent's own credentials cannot do its job.
pub(crate) async fn check_own_rights(cluster: &Client) -> Result<(), Failure> {
    let probe = towline_api::User::probe();
    let part = Part { resource: "users", name: probe.as_str(), ..Part::default() };
    if persist(async || may_impersonate(cluster, HeaderMap::new(), &part).await).await? {
        return Ok(());
    }
    Err(Failure::access(format!(
        "the agent may not impersonate the user {probe} at {}; give its account the verb \"impersonate\" on users and groups",
        cluster.server()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_target_is_checked() {
        let target = Target {
            user: "system:serviceaccount:shop:web".into(),
            uid: Some("7".into()),
            groups: vec!["dev".into()],
            extra: vec![("scopes".into(), "all".into())],
        };
        let checked: Vec<_> = parts(&target)
            .iter()
            .map(|p| [p.resource, p.subresource, p.namespace, p.name].join("|"))
            .collect();
        assert_eq!(
            checked,
            ["serviceaccounts||shop|web", "groups|||dev", "userextras|scopes||all", "uids|||7"]
        );
    }

    #[test]
    fn a_right_over_service_accounts_opens_no_plain_user() {
        for name in ["shop:web:x", "shop:Web", "sh.op:web", "shop:a..b", "shop:", "shop"] {
            assert_eq!(service_account(&format!("system:serviceaccount:{name}")), None, "{name}");
        }
    }
}
