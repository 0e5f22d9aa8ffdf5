//! Finding the [`Resource`] that a user means, as kubectl does.

mod documents;

use std::collections::HashMap;
use std::fmt;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use towline_api::closest_match;

use self::documents::{Entry, ResourceList, Root};
use crate::error::Error;
use crate::reader::RetryingReader;
use crate::resource::{Resource, group_path, split_api_version};

const AGGREGATED: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
/// How many groups are requested at once from a cluster that has no aggregated discovery.
const GROUPS_AT_ONCE: usize = 8;

/// The name by which a user or a manifest refers to a kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KindName {
    /// A kind, plural or short name in any case, perhaps with `.GROUP` or `.VERSION.GROUP`.
    Typed(String),
    /// A kind as a manifest names it.
    Exact {
        /// The manifest's `apiVersion`.
        api_version: String,
        /// The manifest's `kind`, whose case matters.
        kind: String,
    },
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(name) => f.write_str(name),
            Self::Exact { api_version, kind } => write!(f, "{kind} of {api_version}"),
        }
    }
}

/// What discovery found for one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Discovered {
    /// The cluster serves the kind as this resource.
    Served(Resource),
    /// The cluster serves no kind of that name.
    Unknown {
        /// The closest name that the cluster does serve, if any is close.
        suggestion: Option<String>,
        /// Whether the name could be a custom kind whose definition is missing, and not a wrong name for a
        /// served kind.
        may_be_undefined: bool,
    },
}

/// The served resources, in the order of preference.
type Catalog = Vec<Entry>;

fn find(known: &Catalog, name: &KindName) -> Option<Resource> {
    let fits = |Entry { resource, aliases }: &&Entry| match name {
        KindName::Exact { api_version, kind } => {
            resource.kind == *kind && resource.api_version() == *api_version
        }
        KindName::Typed(typed) => {
            let typed = typed.to_lowercase();
            let (name, qualifier) = typed
                .split_once('.')
                .map_or((&*typed, None), |(name, qualifier)| (name, Some(qualifier)));
            let is_named = name == resource.plural
                || name == resource.kind.to_lowercase()
                || aliases.iter().any(|alias| alias == name);
            is_named
                && qualifier.is_none_or(|qualifier| {
                    qualifier == resource.group
                        || qualifier.split_once('.') == Some((&resource.version, &resource.group))
                })
        }
    };
    known.iter().find(fits).map(|entry| entry.resource.clone())
}

fn may_be_undefined(known: &Catalog, name: &KindName) -> bool {
    let KindName::Exact { api_version, kind } = name else { return false };
    let (group, _) = split_api_version(api_version);
    // A custom kind's group has a dot.
    group.contains('.')
        && !known
            .iter()
            .any(|Entry { resource, .. }| resource.group == group && resource.kind == *kind)
}

/// Reads the resources of one group version. It makes one attempt, since an aggregated API that is down must
/// not hold up the others.
async fn of_group(reader: &RetryingReader, api_version: &str) -> Result<Catalog, Error> {
    match reader.get_once(&group_path(api_version)).await {
        Ok(body) => {
            let list: ResourceList = serde_json::from_slice(&body).unwrap_or_default();
            Ok(list.resources(api_version))
        }
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Returns all served resources, and whether any group could not be read.
async fn all_resources(reader: &RetryingReader) -> Result<(Catalog, bool), Error> {
    let accept = HeaderValue::from_static(AGGREGATED);
    let (core, others): (Root, Root) = tokio::try_join!(
        reader.get_json("/api", Some(&accept)),
        reader.get_json("/apis", Some(&accept))
    )?;
    let mut known = core.resources();
    known.extend(others.resources());
    let mut is_partial = core.is_stale() || others.is_stale();
    // Before Kubernetes 1.30, each group is requested separately.
    let versions = [core.group_versions(), others.group_versions()].concat();
    let mut answers = stream::iter(versions)
        .map(|version| async move { of_group(reader, &version).await })
        .buffered(GROUPS_AT_ONCE);
    while let Some(answer) = answers.next().await {
        is_partial |= answer.is_err();
        known.extend(answer.unwrap_or_default());
    }
    Ok((known, is_partial))
}

/// Resolves each of `names` to a resource. A name that is not found is left out of the result while some
/// group cannot be read, because the name may belong to that group.
pub fn discover<'a>(
    reader: &'a RetryingReader,
    names: &'a [KindName],
) -> BoxFuture<'a, Result<HashMap<KindName, Discovered>, Error>> {
    Box::pin(async move {
        let mut known: Catalog = Resource::all_built_in()
            .map(|(resource, short)| Entry { resource, aliases: vec![short.to_owned()] })
            .collect();
        let mut is_partial = false;
        if names.iter().any(|name| find(&known, name).is_none()) {
            let (served, has_unread_groups) = all_resources(reader).await?;
            is_partial = has_unread_groups;
            known.extend(served);
        }
        let suggest = |name: &KindName| match name {
            KindName::Typed(typed) => closest_match(
                typed,
                known.iter().map(|Entry { resource, .. }| resource.plural.as_str()),
            )
            .map(str::to_owned),
            KindName::Exact { kind, .. } => {
                let kind = closest_match(
                    kind,
                    known.iter().map(|Entry { resource, .. }| resource.kind.as_str()),
                )?;
                let Entry { resource, .. } =
                    known.iter().find(|Entry { resource, .. }| resource.kind == kind)?;
                Some(format!("{kind} of {}", resource.api_version()))
            }
        };
        let answer = |name: &KindName| match find(&known, name) {
            Some(resource) => Some(Discovered::Served(resource)),
            None => (!is_partial).then(|| Discovered::Unknown {
                suggestion: suggest(name),
                may_be_undefined: may_be_undefined(&known, name),
            }),
        };
        Ok(names.iter().filter_map(|name| Some((name.clone(), answer(name)?))).collect())
    })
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
        let list: ResourceList = serde_json::from_value(list).unwrap();
        let known = [
            list.resources("a.example.com/v2"),
            list.resources("a.example.com/v1"),
            list.resources("b.example.com/v1"),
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
