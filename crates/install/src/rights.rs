//! Asking a cluster which rights are missing.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::future::try_join_all;
use http::{HeaderMap, Method};
use serde::Serialize;
use serde_json::{Value, json};
use towline_api::{Namespace, User};
use towline_kube::{Client, Error, split_api_version};

use crate::items;

const RBAC: &str = "rbac.authorization.k8s.io";
const SHOWN: usize = 6;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Right {
    namespace: String,
    resource: String,
    group: String,
    name: String,
    verb: String,
}

impl Right {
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

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, resource, name, namespace, .. } = self;
        let before = |start: &str, text: &str| {
            if text.is_empty() { String::new() } else { format!("{start}{text}") }
        };
        write!(f, "{verb} {resource}{}{}", before("/", name), before(" in ", namespace))
    }
}

/// Any one of its rights will do.
pub(crate) type Need = Vec<Right>;

/// The rights in a role. Whoever may impersonate users can come by the rest of that verb.
fn handed_out(role: &Value) -> impl Iterator<Item = Right> {
    fn texts(list: &Value) -> impl Iterator<Item = &str> {
        items(list).iter().filter_map(Value::as_str)
    }
    items(&role["rules"]).iter().flat_map(|rule| {
        let group = rule["apiGroups"][0].as_str().unwrap_or_default();
        texts(&rule["verbs"]).flat_map(move |verb| {
            texts(&rule["resources"]).map(move |resource| match verb {
                "impersonate" => Right::new(verb, "", "users"),
                _ => Right::new(verb, group, resource),
            })
        })
    })
}

/// What it takes to apply these objects as an addon, and to wait for their pods.
pub(crate) fn to_apply(objects: &[Value], namespace: &Namespace) -> BTreeSet<Need> {
    let mut needs = BTreeSet::new();
    for object in objects {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (group, kind) =
            (split_api_version(text("/apiVersion")).0, text("/kind").to_lowercase());
        let plural = format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" });
        for verb in ["get", "create", "patch"] {
            needs
                .insert(vec![Right::new(verb, group, &plural).within(text("/metadata/namespace"))]);
        }
        // Nobody may hand out a right that they lack.
        if kind == "clusterrole" {
            let escalate = Right::new("escalate", RBAC, "clusterroles");
            needs.extend(handed_out(object).map(|right| vec![right, escalate.clone()]));
        }
        if group == "apps" {
            needs.extend(
                ["list", "watch"]
                    .map(|verb| vec![Right::new(verb, group, &plural).within(namespace)]),
            );
        }
        if text("/roleRef/name") == "cluster-admin" {
            needs.insert(vec![Right::new("bind", RBAC, "clusterroles").named("cluster-admin")]);
        }
    }
    needs
}

/// What an agent's own account needs. One in a pod has a `namespace`.
pub(crate) fn of_an_agent(namespace: Option<&Namespace>, groups: &[String]) -> BTreeSet<Need> {
    let impersonate = |resource, name: &str| Right::new("impersonate", "", resource).named(name);
    let groups = groups.iter().map(|group| impersonate("groups", group));
    let own = namespace.into_iter().flat_map(|namespace| {
        ["get", "patch"].map(|verb| {
            Right::new(verb, "", "secrets").named(crate::Part::Agent.name()).within(namespace)
        })
    });
    [impersonate("users", User::probe().as_str())]
        .into_iter()
        .chain(groups)
        .chain(own)
        .map(|right| vec![right])
        .collect()
}

/// Of a service account, or else of the client's own user.
async fn is_allowed(
    client: &Client,
    account: Option<(&Namespace, &str)>,
    right: &Right,
) -> Result<bool, Error> {
    let (kind, mut spec) = match account {
        Some((namespace, name)) => {
            let groups = [
                "system:authenticated",
                "system:serviceaccounts",
                &format!("system:serviceaccounts:{namespace}"),
            ];
            (
                "SubjectAccessReview",
                json!({"user": format!("system:serviceaccount:{namespace}:{name}"), "groups": groups}),
            )
        }
        None => ("SelfSubjectAccessReview", json!({})),
    };
    spec["resourceAttributes"] = json!(right);
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
    let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
    Ok(
        client.call(Method::POST, &path, HeaderMap::new(), Some(&review)).await?["status"]["allowed"]
            == true,
    )
}

/// Those that are not met, in words. None if all are.
pub(crate) async fn missing(
    client: &Client,
    account: Option<(&Namespace, &str)>,
    needs: BTreeSet<Need>,
) -> Result<Option<String>, Error> {
    if is_allowed(client, account, &Right::new("*", "*", "*")).await? {
        return Ok(None);
    }
    let (needs, mut lacking) = (Vec::from_iter(needs), Vec::new());
    let unmet = async |need: &Need| {
        let answers =
            try_join_all(need.iter().map(|right| is_allowed(client, account, right))).await?;
        Ok::<_, Error>(need.first().filter(|_| !answers.contains(&true)).map(ToString::to_string))
    };
    for some in needs.chunks(8) {
        lacking.extend(try_join_all(some.iter().map(unmet)).await?.into_iter().flatten());
    }
    let more = lacking
        .len()
        .checked_sub(SHOWN)
        .filter(|more| *more > 0)
        .map(|more| format!(", and {more} more"));
    lacking.truncate(SHOWN);
    Ok((!lacking.is_empty()).then(|| lacking.join(", ") + &more.unwrap_or_default()))
}
