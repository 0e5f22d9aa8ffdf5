//! Finding the [`Resource`] that a user means, as kubectl does.

use std::collections::HashMap;
use std::fmt;

use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use serde_json::Value;
use towline_api::closest;

use crate::resource::{group_path, split_api_version};
use crate::{Direct, Error, Resource};

const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
/// Of a cluster that has no aggregated discovery.
const GROUPS_AT_ONCE: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KindName {
    /// A kind, plural or short name in any case, perhaps with `.GROUP` or `.VERSION.GROUP`.
    Typed(String),
    /// As a manifest has it.
    Exact { api_version: String, kind: String },
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(name) => f.write_str(name),
            Self::Exact { api_version, kind } => write!(f, "{kind} of {api_version}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    Served(Resource),
    Unknown {
        near: Option<String>,
        /// Whether it could be a custom kind that is not defined, rather than a wrong name for one that is.
        may_be_undefined: bool,
    },
}

/// In the order of preference, and each with its other names.
type Known = Vec<(Resource, Vec<String>)>;

fn find(known: &Known, name: &KindName) -> Option<Resource> {
    let fits = |(resource, others): &&(Resource, Vec<String>)| match name {
        KindName::Exact { api_version, kind } => {
            resource.kind == *kind && resource.api_version() == *api_version
        }
        KindName::Typed(typed) => {
            let typed = typed.to_lowercase();
            let (name, place) =
                typed.split_once('.').map_or((&*typed, None), |(name, place)| (name, Some(place)));
            let is_named = name == resource.plural
                || name == resource.kind.to_lowercase()
                || others.iter().any(|other| other == name);
            is_named
                && place.is_none_or(|place| {
                    place == resource.group
                        || place.split_once('.') == Some((&resource.version, &resource.group))
                })
        }
    };
    known.iter().find(fits).map(|(resource, _)| resource.clone())
}

fn may_be_undefined(known: &Known, name: &KindName) -> bool {
    let KindName::Exact { api_version, kind } = name else { return false };
    let (group, _) = split_api_version(api_version);
    // A custom kind's group has a dot.
    group.contains('.')
        && !known.iter().any(|(resource, _)| resource.group == group && resource.kind == *kind)
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    items(list).filter_map(|text| text.as_str().map(str::to_owned))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

async fn get(way: &Direct, path: &str, accept: Option<&HeaderValue>) -> Result<Value, Error> {
    serde_json::from_slice(&way.get_surely(path, accept).await?)
        .map_err(|_| Error::not_an_api_server(way.client()))
}

pub(crate) async fn check_is_api_server(way: &Direct) -> Result<(), Error> {
    match get(way, "/api", None).await?["versions"].is_array() {
        true => Ok(()),
        false => Err(Error::not_an_api_server(way.client())),
    }
}

fn listed(api_version: &str, list: &Value) -> Known {
    let (group, version) = split_api_version(api_version);
    let one = |entry: &Value| {
        let (kind, plural) = (text(&entry["kind"]), text(&entry["name"]));
        let resource = Resource {
            group: group.into(),
            version: version.into(),
            kind,
            plural,
            is_namespaced: entry["namespaced"] == true,
        };
        (resource, texts(&entry["shortNames"]).chain([text(&entry["singularName"])]).collect())
    };
    items(&list["resources"])
        .map(one)
        .filter(|(resource, _)| !resource.plural.contains('/'))
        .collect()
}

/// One try, since an aggregated API that is down must not hold up the others.
async fn of_group(way: &Direct, api_version: &str) -> Result<Known, Error> {
    match way.get_once(&group_path(api_version)).await {
        Ok(body) => Ok(listed(api_version, &serde_json::from_slice(&body).unwrap_or_default())),
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// With it comes whether any group could not be read.
async fn everything(way: &Direct) -> Result<(Known, bool), Error> {
    let accept = HeaderValue::from_static(AGGREGATED);
    let (core, others) =
        tokio::try_join!(get(way, "/api", Some(&accept)), get(way, "/apis", Some(&accept)))?;
    let (mut known, mut is_partial) = (Known::new(), false);
    for group in items(&core["items"]).chain(items(&others["items"])) {
        for version in items(&group["versions"]) {
            is_partial |= version["freshness"] == "Stale";
            known.extend(items(&version["resources"]).map(|entry| {
                let resource = Resource {
                    group: text(&group["metadata"]["name"]),
                    version: text(&version["version"]),
                    kind: text(&entry["responseKind"]["kind"]),
                    plural: text(&entry["resource"]),
                    is_namespaced: entry["scope"] == "Namespaced",
                };
                (
                    resource,
                    texts(&entry["shortNames"]).chain([text(&entry["singularResource"])]).collect(),
                )
            }));
        }
    }
    // Before Kubernetes 1.30, each group is asked by itself.
    let grouped = items(&others["groups"])
        .flat_map(|group| items(&group["versions"]))
        .map(|version| text(&version["groupVersion"]));
    let versions: Vec<String> = texts(&core["versions"]).chain(grouped).collect();
    let mut answers = stream::iter(versions)
        .map(|version| async move { of_group(way, &version).await })
        .buffered(GROUPS_AT_ONCE);
    while let Some(answer) = answers.next().await {
        is_partial |= answer.is_err();
        known.extend(answer.unwrap_or_default());
    }
    Ok((known, is_partial))
}

/// Leaves out a name of which it cannot tell yet, because its group may be one that is down.
pub async fn discover(way: &Direct, names: &[KindName]) -> Result<HashMap<KindName, Found>, Error> {
    let mut known: Known = Resource::all_built_in()
        .map(|(resource, short)| (resource, vec![short.to_owned()]))
        .collect();
    let mut is_partial = false;
    if names.iter().any(|name| find(&known, name).is_none()) {
        let served;
        (served, is_partial) = everything(way).await?;
        known.extend(served);
    }
    let near = |name: &KindName| match name {
        KindName::Typed(typed) => {
            closest(typed, known.iter().map(|(resource, _)| resource.plural.as_str()))
                .map(str::to_owned)
        }
        KindName::Exact { kind, .. } => {
            let kind = closest(kind, known.iter().map(|(resource, _)| resource.kind.as_str()))?;
            let (resource, _) = known.iter().find(|(resource, _)| resource.kind == kind)?;
            Some(format!("{kind} of {}", resource.api_version()))
        }
    };
    let answer = |name: &KindName| match find(&known, name) {
        Some(resource) => Some(Found::Served(resource)),
        None => (!is_partial).then(|| Found::Unknown {
            near: near(name),
            may_be_undefined: may_be_undefined(&known, name),
        }),
    };
    Ok(names.iter().filter_map(|name| Some((name.clone(), answer(name)?))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_found_by_any_of_its_names() {
        let list = json!({"resources": [
            {"name": "widgets/status", "kind": "Other"},
            {"name": "widgets", "singularName": "widget", "shortNames": ["wg"], "kind": "Widget", "namespaced": true},
        ]});
        let known = [
            listed("a.example.com/v2", &list),
            listed("a.example.com/v1", &list),
            listed("b.example.com/v1", &list),
        ]
        .concat();
        for (typed, expected) in [
            ("WG", "a.example.com/v2"),
            ("Widget", "a.example.com/v2"),
            ("widgets.b.example.com", "b.example.com/v1"),
            ("widget.v1.a.example.com", "a.example.com/v1"),
            ("widgets.example.com", ""),
            ("other", ""),
        ] {
            assert_eq!(
                find(&known, &KindName::Typed(typed.into()))
                    .map(|found| found.api_version())
                    .unwrap_or_default(),
                expected
            );
        }
    }
}
