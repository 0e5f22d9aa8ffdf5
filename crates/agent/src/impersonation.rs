//! Asking the cluster who may impersonate whom.

use futures_util::future::try_join_all;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use towline_api::objects::ServicePort;
use towline_api::request::is_watch_at;
use towline_api::{Identity, Impersonation, RequestInfo, Status};
use towline_kube::{Client, Error};
use towline_runtime::Failure;

use crate::retry::retry_transient;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const AUTHENTICATION: &str = "authentication.k8s.io";
const CONSTRAINED_SINCE_MINOR: u16 = 36;

/// One thing to impersonate, in the terms that the API server itself checks.
#[derive(Debug, Default, PartialEq, Eq)]
struct Attributes<'a> {
    group: &'a str,
    resource: &'a str,
    subresource: &'a str,
    namespace: &'a str,
    name: &'a str,
}

fn parts(target: &Impersonation) -> Vec<Attributes<'_>> {
    let user = match service_account(&target.user) {
        Some((namespace, name)) => {
            Attributes { resource: "serviceaccounts", namespace, name, ..Attributes::default() }
        }
        None => Attributes { resource: "users", name: &target.user, ..Attributes::default() },
    };
    let groups = target.groups.iter().map(|name| Attributes {
        resource: "groups",
        name,
        ..Attributes::default()
    });
    let extras = target.extra.iter().map(|(subresource, name)| Attributes {
        group: AUTHENTICATION,
        resource: "userextras",
        subresource,
        name,
        ..Attributes::default()
    });
    let uid = target.uid.iter().map(|name| Attributes {
        group: AUTHENTICATION,
        resource: "uids",
        name,
        ..Attributes::default()
    });
    [user].into_iter().chain(groups).chain(extras).chain(uid).collect()
}

/// Splits a service account's user name into its namespace and name. If either is invalid, the API server
/// treats the name as a plain user's, and this returns `None`.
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

/// Runs an access review as the user that `headers` impersonate. The agent needs no right for that
/// beyond impersonation.
async fn is_allowed(
    cluster: &Client,
    headers: HeaderMap,
    spec: SelfSubjectAccessReviewSpec,
) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct ReviewResponse {
        status: ReviewStatus,
    }
    #[derive(Deserialize)]
    struct ReviewStatus {
        allowed: bool,
    }
    let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
    let review = serde_json::to_value(review).map_err(Status::bad_request)?;
    let answer = cluster.call(Method::POST, REVIEWS, headers, Some(&review)).await?;
    Ok(ReviewResponse::deserialize(&answer).is_ok_and(|reviewed| reviewed.status.allowed))
}

fn resource_review(verb: &str, part: &Attributes<'_>) -> SelfSubjectAccessReviewSpec {
    let attributes = ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(part.group.to_owned()),
        resource: Some(part.resource.to_owned()),
        subresource: Some(part.subresource.to_owned()),
        namespace: Some(part.namespace.to_owned()),
        name: Some(part.name.to_owned()),
        ..ResourceAttributes::default()
    };
    SelfSubjectAccessReviewSpec {
        resource_attributes: Some(attributes),
        non_resource_attributes: None,
    }
}

async fn may_impersonate(
    cluster: &Client,
    headers: HeaderMap,
    part: &Attributes<'_>,
) -> Result<bool, Error> {
    is_allowed(cluster, headers, resource_review("impersonate", part)).await
}

/// Returns whether the user that `headers` impersonate may use the Service's proxy.
pub(crate) async fn may_proxy_service(
    cluster: &Client,
    headers: HeaderMap,
    service: &ServicePort,
) -> Result<bool, Error> {
    let (namespace, name) = (service.namespace.as_str(), service.name.as_str());
    let part =
        Attributes { group: "", resource: "services", subresource: "proxy", namespace, name };
    is_allowed(cluster, headers, resource_review("get", &part)).await
}

/// Lists the reviews that constrained impersonation requires for one request as `target`.
/// Returns `None` for a target that constrained impersonation never allows.
fn constrained_reviews(
    target: &Impersonation,
    method: &Method,
    uri: &Uri,
) -> Option<Vec<SelfSubjectAccessReviewSpec>> {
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
    let info = RequestInfo::from_path(&path);
    let verb = RequestInfo::verb(info.as_ref(), method, is_watch_at(method, &path, uri.query()));
    let verb = format!("impersonate-on:{mode}:{verb}");
    let on_request = match info {
        Some(RequestInfo { group, namespace, resource, name, subresource, .. }) => {
            resource_review(&verb, &Attributes { group, resource, subresource, namespace, name })
        }
        None => SelfSubjectAccessReviewSpec {
            resource_attributes: None,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.to_string()),
                verb: Some(verb),
            }),
        },
    };
    let on_target = parts.iter().map(|part| resource_review(&format!("impersonate:{mode}"), part));
    Some(on_target.chain([on_request]).collect())
}

/// Returns whether all `reviews` pass. Since Kubernetes 1.36 a caller may be allowed to impersonate for
/// some requests only; on an older server this returns false.
async fn is_allowed_under_constraints(
    cluster: &Client,
    headers: &HeaderMap,
    reviews: Vec<SelfSubjectAccessReviewSpec>,
) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct ServerVersion {
        minor: String,
    }
    let version = ServerVersion::deserialize(&cluster.get("/version").await?).ok();
    let minor = version.and_then(|version| version.minor.trim_end_matches('+').parse().ok());
    if minor < Some(CONSTRAINED_SINCE_MINOR) {
        return Ok(false);
    }
    let pending = reviews.into_iter().map(|spec| is_allowed(cluster, headers.clone(), spec));
    Ok(!try_join_all(pending).await?.contains(&false))
}

/// Succeeds only if the cluster lets `caller` impersonate every part of `target`.
pub(crate) async fn check_target(
    cluster: &Client,
    caller: &Identity,
    target: &Impersonation,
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
    if let Some(reviews) = constrained_reviews(target, &request.method, &request.uri)
        && is_allowed_under_constraints(cluster, &headers, reviews).await?
    {
        return Ok(());
    }
    let Attributes { group, resource, subresource, namespace, name } = part;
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
    let part = Attributes { resource: "users", name: probe.as_str(), ..Attributes::default() };
    if retry_transient(async || may_impersonate(cluster, HeaderMap::new(), &part).await).await? {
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
        let target = Impersonation {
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
            let target = Impersonation { user: user.into(), uid: None, groups, extra: Vec::new() };
            let words = |spec: &SelfSubjectAccessReviewSpec| {
                let spec = serde_json::json!(spec);
                let all = spec.as_object().unwrap().values().next().unwrap();
                let fields = ["verb", "group", "namespace", "resource", "name", "path"];
                let given = fields.iter().filter_map(|field| all[field].as_str());
                given.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
            };
            let reviews = constrained_reviews(&target, &Method::GET, &uri.parse().unwrap())?;
            Some(reviews.iter().map(words).collect::<Vec<_>>())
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
