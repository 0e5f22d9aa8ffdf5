//! Looking up the metadata of live objects. An unavailable API is never taken to mean that an object is absent.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use towline_kube::{Collection, Discovered, KindName, Resource, discover};

use crate::api::{ApiSession, MAX_CONCURRENT_REQUESTS};
use crate::error::Error;
use crate::manifest::ObjectId;
use crate::manifest::live::MetadataOnly;
use crate::plan::stage::is_custom_group;
use crate::plan::{LiveState, LiveStates};
use crate::reason::Unavailable;

/// The number of objects in one collection from which a list is quicker than a request for each.
const LIST_THRESHOLD: usize = 16;
/// The time limit for a kind that is not built in, whose server may be down permanently.
const CUSTOM_API_TIMEOUT: Duration = Duration::from_secs(5);

fn present(object: MetadataOnly) -> LiveState {
    LiveState::Present(Box::new(object.into()))
}

#[derive(Deserialize)]
struct ApiService {
    #[serde(default)]
    spec: ApiServiceSpec,
}

#[derive(Default, Deserialize)]
struct ApiServiceSpec {
    /// This is None for a group that the API server serves itself.
    service: Option<IgnoredAny>,
}

fn session_for<'a>(api: &ApiSession<'a>, resource: &Resource) -> ApiSession<'a> {
    let api = api.metadata();
    if is_custom_group(&resource.group) { api.within(CUSTOM_API_TIMEOUT) } else { api }
}

/// Reads one object's state. Returns `None` if the resource is not served.
async fn get_state(
    api: &ApiSession<'_>,
    resource: &Resource,
    key: &ObjectId,
) -> Result<Option<LiveState>, Error> {
    let response = session_for(api, resource)
        .read(&resource.path_of(key.namespace.as_deref(), &key.name))
        .await?;
    if let Some(object) =
        response.decode::<MetadataOnly>().ok().filter(|object| object.metadata.uid.is_some())
    {
        return Ok(Some(present(object)));
    }
    Ok(match response.code {
        _ if response.is_absence() => Some(LiveState::Absent),
        StatusCode::NOT_FOUND => None,
        StatusCode::FORBIDDEN => return Err(response.error().into()),
        _ => Some(LiveState::Unknown(Unavailable::Unreadable(response.error()))),
    })
}

/// Finds the same kind in another version that is served.
async fn served_version(api: &ApiSession<'_>, resource: &Resource) -> Option<Resource> {
    let name = KindName::Typed(format!("{}.{}", resource.plural, resource.group));
    match tokio::time::timeout(
        CUSTOM_API_TIMEOUT,
        discover(&api.reader, std::slice::from_ref(&name)),
    )
    .await
    .ok()?
    .ok()?
    .remove(&name)?
    {
        Discovered::Served(served) if served != *resource => Some(served),
        _ => None,
    }
}

/// Returns the state of every object of an unserved kind. They are absent only if nothing defines the kind.
async fn state_of_unserved(
    api: &ApiSession<'_>,
    Resource { group, version, plural, .. }: &Resource,
) -> LiveState {
    let definition =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
    let service = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}");
    match (
        api.metadata().get::<IgnoredAny>(&definition).await,
        api.get::<ApiService>(&service).await,
    ) {
        (Ok(None), Ok(service))
            if service.as_ref().is_none_or(|service| service.spec.service.is_none()) =>
        {
            LiveState::Absent
        }
        _ => LiveState::Unknown(Unavailable::NotServed(format!("{plural}.{group}"))),
    }
}

pub(crate) async fn look_up(
    api: &ApiSession<'_>,
    resource: &Resource,
    key: &ObjectId,
) -> Result<LiveState, Error> {
    match get_state(api, resource, key).await? {
        Some(live_state) => Ok(live_state),
        None => Ok(state_of_unserved(api, resource).await),
    }
}

/// Reads the states of `keys` with one list. Returns `None` if the resource is not served, and an empty
/// result if the list is refused, in which case each object must be read by name.
async fn list(
    api: &ApiSession<'_>,
    resource: &Resource,
    keys: &[&ObjectId],
) -> Result<Option<Vec<(ObjectId, LiveState)>>, Error> {
    let mut found: HashMap<&str, LiveState> =
        keys.iter().map(|key| (&*key.name, LiveState::Absent)).collect();
    let visit = |object: MetadataOnly| {
        if let Some(state) = found.get_mut(object.metadata.name.as_deref().unwrap_or_default()) {
            *state = present(object);
        }
    };
    match session_for(api, resource)
        .list(&Collection::of(resource.clone(), keys[0].namespace.as_deref()), visit)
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
            let unknown = LiveState::Unknown(Unavailable::Unreadable(refusal));
            Ok(Some(keys.iter().map(|key| ((*key).clone(), unknown.clone())).collect()))
        }
    }
}

/// Looks up the targets, and leaves out those whose resource is not served.
async fn look_up_served(
    api: &ApiSession<'_>,
    targets: &[(&ObjectId, &Resource)],
) -> Result<LiveStates, Error> {
    let mut collections: BTreeMap<(&Resource, Option<&str>), Vec<&ObjectId>> = BTreeMap::new();
    for (key, resource) in targets {
        collections.entry((resource, key.namespace.as_deref())).or_default().push(key);
    }
    let mut live_states = LiveStates::new();
    let mut singles = Vec::new();
    let mut lists = stream::iter(&collections)
        .map(async |((resource, _), keys)| {
            let listed = if keys.len() < LIST_THRESHOLD {
                Some(Vec::new())
            } else {
                list(api, resource, keys).await?
            };
            Ok::<_, Error>((*resource, keys, listed))
        })
        .buffer_unordered(MAX_CONCURRENT_REQUESTS / 4);
    while let Some((resource, keys, listed)) = lists.try_next().await? {
        match listed {
            Some(listed) if listed.is_empty() => {
                singles.extend(keys.iter().map(|key| (*key, resource)))
            }
            listed => live_states.extend(listed.into_iter().flatten()),
        }
    }
    let mut answers = stream::iter(singles)
        .map(async |(key, resource)| Ok::<_, Error>((key, get_state(api, resource, key).await?)))
        .buffer_unordered(MAX_CONCURRENT_REQUESTS);
    while let Some((key, live_state)) = answers.try_next().await? {
        live_states.extend(live_state.map(|live_state| (key.clone(), live_state)));
    }
    Ok(live_states)
}

/// Looks up all targets. Also returns each resource that is no longer served, with its replacement.
pub(crate) async fn look_up_all(
    api: &ApiSession<'_>,
    targets: &[(&ObjectId, &Resource)],
) -> Result<(LiveStates, BTreeMap<Resource, Resource>), Error> {
    let mut live_states = look_up_served(api, targets).await?;
    let mut moved = BTreeMap::new();
    let mut left: BTreeMap<&Resource, Vec<&ObjectId>> = BTreeMap::new();
    for (key, resource) in targets.iter().filter(|(key, _)| !live_states.contains_key(key)) {
        left.entry(resource).or_default().push(key);
    }
    for (resource, keys) in left {
        let otherwise = match served_version(api, resource).await {
            Some(served) => {
                live_states.extend(
                    look_up_served(
                        api,
                        &keys.iter().map(|key| (*key, &served)).collect::<Vec<_>>(),
                    )
                    .await?,
                );
                moved.insert(resource.clone(), served);
                LiveState::Unknown(Unavailable::NotServed(resource.kind.clone()))
            }
            None => state_of_unserved(api, resource).await,
        };
        for key in keys {
            live_states.entry(key.clone()).or_insert_with(|| otherwise.clone());
        }
    }
    Ok((live_states, moved))
}
