//! Asking the cluster who may impersonate whom.

use futures_util::future::try_join_all;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};
use towline_api::request::is_watch_at;
use towline_api::{Action, Identity, Status, Target};
use towline_kube::{Client, Error};
use towline_runtime::Failure;

use crate::persist;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const AUTHENTICATION: &str = "authentication.k8s.io";
const CONSTRAINED_SINCE_MINOR: u16 = 36;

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
async fn is_allowed(cluster: &Client, headers: HeaderMap, spec: Value) -> Result<bool, Error> {
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec});
    Ok(cluster.call(Method::POST, REVIEWS, headers, Some(&review)).await?["status"]["allowed"]
        == true)
}

fn question(verb: &str, part: &Part<'_>) -> Value {
    let mut attributes = json!(part);
    attributes["verb"] = verb.into();
    json!({"resourceAttributes": attributes})
}

async fn may_impersonate(
    cluster: &Client,
    headers: HeaderMap,
    part: &Part<'_>,
) -> Result<bool, Error> {
    is_allowed(cluster, headers, question("impersonate", part)).await
}

/// Lists all that constrained impersonation asks before it lets one request through as `target`.
/// Returns None for a target that it never allows.
fn constrained_questions(target: &Target, method: &Method, uri: &Uri) -> Option<Vec<Value>> {
    let mut parts = parts(target);
    let has_name_alone = parts.len() == 1;
    let is_forbidden = |group: &String| group.is_empty() || group == "system:masters";
    let is_bad_extra = |(key, value): &(String, String)| !key.contains('/') || value.is_empty();
    let mode = match parts[0].resource {
        "serviceaccounts" => has_name_alone.then_some("serviceaccount")?,
        // The API server gives a node its group only if it has checked the caller itself.
        _ if target.user.starts_with("system:node:") => return None,
        _ if target.groups.iter().any(is_forbidden) || target.extra.iter().any(is_bad_extra) => {
            return None;
        }
        _ => "user-info",
    };
    parts.iter_mut().for_each(|part| part.group = AUTHENTICATION);
    let path = percent_decode_str(uri.path()).decode_utf8().ok()?;
    let action = Action::of(&path);
    let verb = Action::verb(action.as_ref(), method, is_watch_at(method, &path, uri.query()));
    let verb = format!("impersonate-on:{mode}:{verb}");
    let on_request = match action {
        Some(Action { group, namespace, resource, name, subresource, .. }) => {
            question(&verb, &Part { group, resource, subresource, namespace, name })
        }
        None => json!({"nonResourceAttributes": {"path": path, "verb": verb}}),
    };
    let on_target = parts.iter().map(|part| question(&format!("impersonate:{mode}"), part));
    Some(on_target.chain([on_request]).collect())
}

/// Kubernetes 1.36 can let a caller impersonate for some requests only.
async fn is_allowed_under_constraints(
    cluster: &Client,
    headers: &HeaderMap,
    questions: Vec<Value>,
) -> Result<bool, Error> {
    let version = cluster.get("/version").await?;
    let minor =
        version["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse().ok());
    if minor < Some(CONSTRAINED_SINCE_MINOR) {
        return Ok(false);
    }
    let asking = questions.into_iter().map(|spec| is_allowed(cluster, headers.clone(), spec));
    Ok(!try_join_all(asking).await?.contains(&false))
}

/// Succeeds only if the cluster lets `caller` impersonate every part of `target`.
pub(crate) async fn check_target(
    cluster: &Client,
    caller: &Identity,
    target: &Target,
    request: &Parts,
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
    if let Some(questions) = constrained_questions(target, &request.method, &request.uri)
        && is_allowed_under_constraints(cluster, &headers, questions).await?
    {
        return Ok(());
    }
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
    fn constrained_impersonation_asks_about_the_target_and_the_request() {
        let ask = |user: &str, groups: &[&str], uri: &str| {
            let groups = groups.iter().map(|group| (*group).into()).collect();
            let target = Target { user: user.into(), uid: None, groups, extra: Vec::new() };
            let words = |spec: &Value| {
                let all = spec.as_object().unwrap().values().next().unwrap();
                let fields = ["verb", "group", "namespace", "resource", "name", "path"];
                let given = fields.iter().filter_map(|field| all[field].as_str());
                given.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
            };
            let questions = constrained_questions(&target, &Method::GET, &uri.parse().unwrap())?;
            Some(questions.iter().map(words).collect::<Vec<_>>())
        };
        assert_eq!(
            ask("ann", &["dev"], "/api/v1/namespaces/shop/pods?watch=1").unwrap(),
            [
                "impersonate:user-info authentication.k8s.io users ann",
                "impersonate:user-info authentication.k8s.io groups dev",
                "impersonate-on:user-info:watch shop pods",
            ]
        );
        assert_eq!(
            ask("system:serviceaccount:shop:web", &[], "/api").unwrap(),
            [
                "impersonate:serviceaccount authentication.k8s.io shop serviceaccounts web",
                "impersonate-on:serviceaccount:get /api",
            ]
        );
        assert_eq!(ask("ann", &["system:masters"], "/api"), None);
        assert_eq!(ask("system:serviceaccount:shop:web", &["dev"], "/api"), None);
    }

    #[test]
    fn a_right_over_service_accounts_opens_no_plain_user() {
        for name in ["shop:web:x", "shop:Web", "sh.op:web", "shop:a..b", "shop:", "shop"] {
            assert_eq!(service_account(&format!("system:serviceaccount:{name}")), None, "{name}");
        }
    }
}
