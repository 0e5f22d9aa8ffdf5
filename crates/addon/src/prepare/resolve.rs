//! Turning manifests into [`DesiredObject`]s, with the details that only the cluster knows.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use towline_api::Nonce;
use towline_kube::{Discovered, KindName, Resource, discover};
use towline_runtime::Failure;

use super::autoscaler::mark_autoscaled;
use crate::addon::Addon;
use crate::api::ApiSession;
use crate::error::Error;
use crate::manifest::crd::resources_of_crds;
use crate::manifest::ownership::AddonId;
use crate::manifest::{Manifest, ObjectId, restart, text};
use crate::plan::desired::DesiredObject;
use crate::plan::options::ApplyOptions;
use crate::release::Release;

pub(crate) struct ResolvedObjects {
    pub(crate) desired_objects: Vec<DesiredObject>,
    pub(crate) inputs: RestartInputs,
}

/// The ConfigMaps and Secrets outside the addon whose change restarts one of its workloads.
/// Each has its resource version, or `None` if it does not exist.
pub(crate) type RestartInputs = BTreeMap<ObjectId, Option<String>>;

fn kind_of(manifest: &Manifest) -> KindName {
    KindName::Exact {
        api_version: text(&manifest.value["apiVersion"]).to_owned(),
        kind: text(&manifest.value["kind"]).to_owned(),
    }
}

/// Returns the kinds that the addon's own CRDs serve.
fn kinds_of_own_crds(manifests: &[Manifest]) -> HashMap<KindName, Discovered> {
    let served = resources_of_crds(manifests.iter().map(|manifest| &manifest.value));
    let found = |resource: Resource| {
        let name =
            KindName::Exact { api_version: resource.api_version(), kind: resource.kind.clone() };
        (name, Discovered::Served(resource))
    };
    served.into_iter().map(found).collect()
}

async fn resolve_kinds(
    api: &ApiSession<'_>,
    release: &Release,
) -> Result<Vec<DesiredObject>, Error> {
    let mut kinds = kinds_of_own_crds(&release.manifests);
    let others: HashSet<KindName> =
        release.manifests.iter().map(kind_of).filter(|kind| !kinds.contains_key(kind)).collect();
    let found =
        tokio::time::timeout_at(api.deadline, discover(&api.reader, &Vec::from_iter(others))).await;
    kinds
        .extend(found.map_err(|_| {
            Error::timed_out("the API server does not say which kinds it serves")
        })??);
    let mut desired_objects = Vec::new();
    let mut seen = HashMap::new();
    for manifest in &release.manifests {
        let kind = kind_of(manifest);
        let resource = match kinds.get(&kind) {
            Some(Discovered::Served(resource)) => resource.clone(),
            Some(Discovered::Unknown { suggestion: near, .. }) => {
                let advice = near
                    .as_ref()
                    .map_or("apply its CRD first, or put that in the addon".to_owned(), |near| {
                        format!("did you mean {near}?")
                    });
                return Err(manifest
                    .invalid(format_args!("the cluster does not serve {kind}; {advice}"))
                    .into());
            }
            None => {
                let invalid = manifest.invalid(format_args!("{kind} is not served just now, and an API group is down; see: kubectl get apiservices"));
                return Err(Failure::failed(invalid).into());
            }
        };
        let desired = DesiredObject::new(manifest.clone(), resource, release.namespace.as_str())?;
        if let Some(first) = seen.insert(desired.key.clone(), manifest) {
            return Err(manifest.duplicate_of(first).into());
        }
        desired_objects.push(desired);
    }
    Ok(desired_objects)
}

/// Annotates each workload with the digest of its restart inputs. Returns the inputs read from the cluster.
async fn annotate_restart_inputs(
    api: &ApiSession<'_>,
    addon: &Addon,
    desired_objects: &mut [DesiredObject],
    salt: Nonce,
) -> Result<RestartInputs, Error> {
    let mut read = BTreeMap::new();
    let mut inputs = RestartInputs::new();
    for index in 0..desired_objects.len() {
        let manifest = &desired_objects[index].manifest;
        let mut contents = Vec::new();
        for (kind, name) in
            restart::inputs(&manifest.value).map_err(|problem| manifest.invalid(problem))?
        {
            let key = ObjectId {
                group: String::new(),
                kind: kind.to_owned(),
                namespace: desired_objects[index].key.namespace.clone(),
                name,
            };
            let own = desired_objects
                .iter()
                .find(|desired| desired.key == key)
                .and_then(|desired| restart::contents(&desired.manifest.value));
            if own.is_none() && !read.contains_key(&key) {
                let path = |namespace| Resource::built_in(kind).path_of(namespace, &key.name);
                let live: Option<Value> = api.get(&path(key.namespace.as_deref())).await?;
                inputs.insert(
                    key.clone(),
                    live.as_ref().map(|live| text(&live["metadata"]["resourceVersion"]).to_owned()),
                );
                let live = match live {
                    // A new namespace is about to get a copy of the same ConfigMap.
                    None if key.name == restart::ROOT_CA_CONFIG_MAP => {
                        api.get(&path(Some(addon.inventory_namespace.as_str()))).await?
                    }
                    live => live,
                };
                read.insert(key.clone(), live.as_ref().and_then(restart::contents));
            }
            contents.push(own.or_else(|| read[&key].clone()));
        }
        if !contents.is_empty() {
            restart::annotate_inputs_digest(
                &mut desired_objects[index].manifest.value,
                salt,
                &contents,
            );
        }
    }
    Ok(inputs)
}

pub(crate) async fn resolve_objects(
    api: &ApiSession<'_>,
    addon: &Addon,
    release: &Release,
    salt: Nonce,
    options: &ApplyOptions,
) -> Result<ResolvedObjects, Error> {
    let mut desired_objects = resolve_kinds(api, release).await?;
    mark_autoscaled(
        api,
        &mut desired_objects,
        Some(&AddonId::new(&addon.inventory_namespace, &addon.name)).filter(|_| !options.no_prune),
    )
    .await?;
    let inputs = annotate_restart_inputs(api, addon, &mut desired_objects, salt).await?;
    desired_objects.iter_mut().for_each(|desired| desired.compute_digest(salt));
    Ok(ResolvedObjects { desired_objects, inputs })
}
