//! Looking for objects, by their metadata alone. "Not there" is never taken from an API that is away.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde_json::Value;
use towline_kube::{Collection, Found, KindName, Resource, discover};
use towline_runtime::Failure;

use crate::Key;
use crate::api::{Api, Verb, WIDTH};
use crate::manifest::text;
use crate::marks::Live;
use crate::plan::{Sighting, Sightings};

/// From this many in one collection, a list is quicker than asking for each.
const WORTH_A_LIST: usize = 16;
/// For a kind that is not built in, whose server may be down for good.
const PATIENCE: Duration = Duration::from_secs(5);

fn present(object: &Value) -> Sighting {
    Sighting::Present(Box::new(Live::of(object)))
}

fn patient<'a>(api: &Api<'a>, resource: &Resource) -> Api<'a> {
    let api = api.metadata();
    if crate::stage::is_custom(&resource.group) { api.within(PATIENCE) } else { api }
}

/// None if the resource is not served.
async fn ask(api: &Api<'_>, resource: &Resource, key: &Key) -> Result<Option<Sighting>, Failure> {
    let reply = patient(api, resource)
        .call(Verb::Get, &resource.path_of(key.namespace.as_deref(), &key.name), None)
        .await?;
    Ok(match reply.code {
        _ if reply.is_ok() && reply.body["metadata"]["uid"].is_string() => {
            Some(present(&reply.body))
        }
        _ if reply.is_absence() => Some(Sighting::Absent),
        StatusCode::NOT_FOUND => None,
        StatusCode::FORBIDDEN => return Err(reply.failure()),
        _ => Some(Sighting::Unknown(format!("it cannot be read just now: {}", reply.message()))),
    })
}

/// The same kind in a version that is served.
async fn successor(api: &Api<'_>, resource: &Resource) -> Option<Resource> {
    let name = KindName::Typed(format!("{}.{}", resource.plural, resource.group));
    match tokio::time::timeout(PATIENCE, discover(&api.way, std::slice::from_ref(&name)))
        .await
        .ok()?
        .ok()?
        .remove(&name)?
    {
        Found::Served(served) if served != *resource => Some(served),
        _ => None,
    }
}

/// Of every object of a kind that is not served: gone, only if nothing defines the kind any more.
async fn unserved(api: &Api<'_>, Resource { group, version, plural, .. }: &Resource) -> Sighting {
    let definition =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
    let service = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}");
    match (api.metadata().get(&definition).await, api.get(&service).await) {
        (Ok(None), Ok(service))
            if service.as_ref().is_none_or(|service| service["spec"]["service"].is_null()) =>
        {
            Sighting::Absent
        }
        _ => Sighting::Unknown(format!("{plural}.{group} is not served just now")),
    }
}

pub(crate) async fn look(
    api: &Api<'_>,
    resource: &Resource,
    key: &Key,
) -> Result<Sighting, Failure> {
    match ask(api, resource, key).await? {
        Some(sighting) => Ok(sighting),
        None => Ok(unserved(api, resource).await),
    }
}

/// Those that it leaves out must be asked for by name. None if the resource is not served.
async fn list(
    api: &Api<'_>,
    resource: &Resource,
    keys: &[&Key],
) -> Result<Option<Vec<(Key, Sighting)>>, Failure> {
    let mut found: HashMap<&str, Sighting> =
        keys.iter().map(|key| (&*key.name, Sighting::Absent)).collect();
    let take = |object: Value| {
        found
            .get_mut(text(&object["metadata"]["name"]))
            .into_iter()
            .for_each(|sighting| *sighting = present(&object))
    };
    match patient(api, resource)
        .list(&Collection::of(resource.clone(), keys[0].namespace.as_deref()), take)
        .await?
    {
        Ok(()) => Ok(Some(
            keys.iter()
                .filter_map(|key| Some(((*key).clone(), found.remove(&*key.name)?)))
                .collect(),
        )),
        Err(refusal) if refusal.code == StatusCode::NOT_FOUND => Ok(None),
        Err(refusal) if refusal.code.is_client_error() => Ok(Some(Vec::new())),
        Err(refusal) => {
            let unknown =
                Sighting::Unknown(format!("it cannot be read just now: {}", refusal.message()));
            Ok(Some(keys.iter().map(|key| ((*key).clone(), unknown.clone())).collect()))
        }
    }
}

/// Leaves out those whose resource is not served.
async fn look_for(api: &Api<'_>, targets: &[(&Key, &Resource)]) -> Result<Sightings, Failure> {
    let mut collections: BTreeMap<(&Resource, Option<&str>), Vec<&Key>> = BTreeMap::new();
    for (key, resource) in targets {
        collections.entry((resource, key.namespace.as_deref())).or_default().push(key);
    }
    let (mut sightings, mut singles) = (Sightings::new(), Vec::new());
    let mut lists = stream::iter(&collections)
        .map(async |((resource, _), keys)| {
            let listed = if keys.len() < WORTH_A_LIST {
                Some(Vec::new())
            } else {
                list(api, resource, keys).await?
            };
            Ok::<_, Failure>((*resource, keys, listed))
        })
        .buffer_unordered(WIDTH / 4);
    while let Some((resource, keys, listed)) = lists.try_next().await? {
        match listed {
            Some(listed) if listed.is_empty() => {
                singles.extend(keys.iter().map(|key| (*key, resource)))
            }
            listed => sightings.extend(listed.into_iter().flatten()),
        }
    }
    let mut answers = stream::iter(singles)
        .map(async |(key, resource)| Ok::<_, Failure>((key, ask(api, resource, key).await?)))
        .buffer_unordered(WIDTH);
    while let Some((key, sighting)) = answers.try_next().await? {
        sightings.extend(sighting.map(|sighting| (key.clone(), sighting)));
    }
    Ok(sightings)
}

/// With them come the resources that are no longer served, each with the one to use in its place.
pub(crate) async fn survey(
    api: &Api<'_>,
    targets: &[(&Key, &Resource)],
) -> Result<(Sightings, BTreeMap<Resource, Resource>), Failure> {
    let (mut sightings, mut moved) = (look_for(api, targets).await?, BTreeMap::new());
    let mut left: BTreeMap<&Resource, Vec<&Key>> = BTreeMap::new();
    for (key, resource) in targets.iter().filter(|(key, _)| !sightings.contains_key(key)) {
        left.entry(resource).or_default().push(key);
    }
    for (resource, keys) in left {
        let otherwise = match successor(api, resource).await {
            Some(served) => {
                sightings.extend(
                    look_for(api, &keys.iter().map(|key| (*key, &served)).collect::<Vec<_>>())
                        .await?,
                );
                moved.insert(resource.clone(), served);
                Sighting::Unknown(format!("{} is not served just now", resource.kind))
            }
            None => unserved(api, resource).await,
        };
        for key in keys {
            sightings.entry(key.clone()).or_insert_with(|| otherwise.clone());
        }
    }
    Ok((sightings, moved))
}
