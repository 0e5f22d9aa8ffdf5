//! Asks a cluster, by access reviews, which permissions are missing.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use serde::Deserialize;
use serde_json::Value;
use towline_api::{Namespace, User};
use towline_kube::{Api, Client, Error, split_api_version};

use crate::part::Part;
use crate::views::RbacObject;

const RBAC: &str = "rbac.authorization.k8s.io";
const MAX_SHOWN: usize = 6;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    namespace: String,
    resource: String,
    group: String,
    name: String,
    verb: String,
}

impl Permission {
    fn new(verb: &str, group: &str, resource: &str) -> Self {
        Self {
            verb: verb.to_owned(),
            group: group.to_owned(),
            resource: resource.to_owned(),
            ..Self::default()
        }
    }

    fn within(self, namespace: impl ToString) -> Self {
        Self { namespace: namespace.to_string(), ..self }
    }

    fn named(self, name: impl ToString) -> Self {
        Self { name: name.to_string(), ..self }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, name, namespace, .. } = self;
        let before = |start: &str, text: &str| {
            if text.is_empty() { String::new() } else { format!("{start}{text}") }
        };
        write!(f, "{verb} {resource}{}{}", before("/", name), before(" in ", namespace))
    }
}

/// A list of alternatives, of which any one permission is enough.
pub(crate) type Requirement = Vec<Permission>;

/// Returns the permissions that a role grants. Every `impersonate` rule counts as impersonating users,
/// because whoever may do that can obtain the rest of that verb.
fn granted_by(role: &RbacObject) -> impl Iterator<Item = Permission> {
    role.rules.iter().flat_map(|rule| {
        let group = rule.api_groups.first().map_or("", String::as_str);
        rule.verbs.iter().flat_map(move |verb| {
            rule.resources.iter().map(move |resource| match verb.as_str() {
                "impersonate" => Permission::new(verb, "", "users"),
                _ => Permission::new(verb, group, resource),
            })
        })
    })
}

/// Returns the permissions needed to apply these objects as an addon, and to wait for their pods.
pub(crate) fn required_to_apply(objects: &[Value], namespace: &Namespace) -> BTreeSet<Requirement> {
    let mut requirements = BTreeSet::new();
    for object in RbacObject::all(objects) {
        let (group, _) = split_api_version(&object.api_version);
        let kind = object.kind.to_lowercase();
        let plural = format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" });
        for verb in ["get", "create", "patch"] {
            requirements.insert(vec![
                Permission::new(verb, group, &plural)
                    .within(object.metadata.namespace.as_deref().unwrap_or_default()),
            ]);
        }
        // RBAC lets nobody grant a permission that they lack, unless they may `escalate`.
        if kind == "clusterrole" {
            let escalate = Permission::new("escalate", RBAC, "clusterroles");
            requirements
                .extend(granted_by(&object).map(|permission| vec![permission, escalate.clone()]));
        }
        if group == "apps" {
            requirements.extend(
                ["list", "watch"]
                    .map(|verb| vec![Permission::new(verb, group, &plural).within(namespace)]),
            );
        }
        if object.binds_cluster_admin() {
            requirements
                .insert(vec![Permission::new("bind", RBAC, "clusterroles").named("cluster-admin")]);
        }
    }
    requirements
}

/// Returns the permissions that an agent's own account needs. `namespace` is set for an agent in a pod.
pub(crate) fn required_by_agent(
    namespace: Option<&Namespace>,
    groups: &[String],
) -> BTreeSet<Requirement> {
    let impersonate =
        |resource, name: &str| Permission::new("impersonate", "", resource).named(name);
    let groups = groups.iter().map(|group| impersonate("groups", group));
    let own = namespace.into_iter().flat_map(|namespace| {
        ["get", "patch"].map(|verb| {
            Permission::new(verb, "", "secrets").named(Part::Agent.name()).within(namespace)
        })
    });
    [impersonate("users", User::probe().as_str())]
        .into_iter()
        .chain(groups)
        .chain(own)
        .map(|permission| vec![permission])
        .collect()
}

/// Says whose permissions are reviewed.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    /// The user of the client itself.
    Caller,
    ServiceAccount {
        namespace: &'a Namespace,
        name: &'a str,
    },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Review {
    status: ReviewStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewStatus {
    allowed: bool,
}

async fn is_allowed(
    client: &Client,
    subject: Subject<'_>,
    permission: &Permission,
) -> Result<bool, Error> {
    let resource_attributes = Some(ResourceAttributes {
        namespace: Some(permission.namespace.clone()),
        resource: Some(permission.resource.clone()),
        group: Some(permission.group.clone()),
        name: Some(permission.name.clone()),
        verb: Some(permission.verb.clone()),
        ..Default::default()
    });
    let answer = match subject {
        Subject::Caller => {
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            Api::<SelfSubjectAccessReview>::all(client).create(&review).await?
        }
        Subject::ServiceAccount { namespace, name } => {
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(vec![
                    "system:authenticated".to_owned(),
                    "system:serviceaccounts".to_owned(),
                    format!("system:serviceaccounts:{namespace}"),
                ]),
                resource_attributes,
                ..Default::default()
            };
            let review = SubjectAccessReview { spec, ..Default::default() };
            Api::<SubjectAccessReview>::all(client).create(&review).await?
        }
    };
    Ok(answer.decode::<Review>()?.status.allowed)
}

/// Lists, in words, the requirements that are not met. It returns `None` if all are.
pub(crate) async fn missing(
    client: &Client,
    subject: Subject<'_>,
    requirements: BTreeSet<Requirement>,
) -> Result<Option<String>, Error> {
    if is_allowed(client, subject, &Permission::new("*", "*", "*")).await? {
        return Ok(None);
    }
    let requirements = Vec::from_iter(requirements);
    let mut lacking = Vec::new();
    let unmet = async |requirement: &Requirement| {
        let answers = try_join_all(
            requirement.iter().map(|permission| is_allowed(client, subject, permission)),
        )
        .await?;
        Ok::<_, Error>(
            requirement.first().filter(|_| !answers.contains(&true)).map(ToString::to_string),
        )
    };
    for batch in requirements.chunks(8) {
        lacking.extend(try_join_all(batch.iter().map(unmet)).await?.into_iter().flatten());
    }
    let more = lacking
        .len()
        .checked_sub(MAX_SHOWN)
        .filter(|more| *more > 0)
        .map(|more| format!(", and {more} more"));
    lacking.truncate(MAX_SHOWN);
    Ok((!lacking.is_empty()).then(|| lacking.join(", ") + &more.unwrap_or_default()))
}
