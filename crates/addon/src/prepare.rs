//! From manifests to [`Want`]s: all that only the cluster can tell of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;
use towline_api::Nonce;
use towline_kube::{Collection, Found, KindName, Resource, discover, split_api_version};
use towline_runtime::Failure;

use crate::api::Api;
use crate::chart::served_by;
use crate::manifest::text;
use crate::marks::{Live, Owner, Wish};
use crate::want::Want;
use crate::{Addon, Key, Manifest, Note, Release, Rules, restart};

pub(crate) struct Prepared {
    pub(crate) wants: Vec<Want>,
    pub(crate) inputs: Inputs,
}

/// ConfigMaps and Secrets outside the addon whose change restarts a workload of it, each with its version.
pub(crate) type Inputs = BTreeMap<Key, Option<String>>;

fn kind_of(manifest: &Manifest) -> KindName {
    KindName::Exact {
        api_version: text(&manifest.value["apiVersion"]).to_owned(),
        kind: text(&manifest.value["kind"]).to_owned(),
    }
}

/// The kinds that the addon's own CRDs serve.
fn defined(manifests: &[Manifest]) -> HashMap<KindName, Found> {
    let served = served_by(manifests.iter().map(|manifest| &manifest.value));
    let found = |resource: Resource| {
        let name =
            KindName::Exact { api_version: resource.api_version(), kind: resource.kind.clone() };
        (name, Found::Served(resource))
    };
    served.into_iter().map(found).collect()
}

async fn place(api: &Api<'_>, release: &Release) -> Result<Vec<Want>, Failure> {
    let mut kinds = defined(&release.manifests);
    let others: HashSet<KindName> =
        release.manifests.iter().map(kind_of).filter(|kind| !kinds.contains_key(kind)).collect();
    let found =
        tokio::time::timeout_at(api.deadline, discover(&api.way, &Vec::from_iter(others))).await;
    kinds.extend(
        found.map_err(|_| Api::late("the API server does not say which kinds it serves"))??,
    );
    let (mut wants, mut seen) = (Vec::new(), HashMap::new());
    for manifest in &release.manifests {
        let kind = kind_of(manifest);
        let resource = match kinds.get(&kind) {
            Some(Found::Served(resource)) => resource.clone(),
            Some(Found::Unknown { near, .. }) => {
                let advice = near
                    .as_ref()
                    .map_or("apply its CRD first, or put that in the addon".to_owned(), |near| {
                        format!("did you mean {near}?")
                    });
                return Err(
                    manifest.flaw(format_args!("the cluster does not serve {kind}; {advice}"))
                );
            }
            None => {
                let flaw = manifest.flaw(format_args!("{kind} is not served just now, and an API group is down; see: kubectl get apiservices"));
                return Err(Failure::failed(flaw));
            }
        };
        let want = Want::new(manifest.clone(), resource, release.namespace.as_str())?;
        if let Some(first) = seen.insert(want.key.clone(), manifest) {
            return Err(manifest.twice(first));
        }
        wants.push(want);
    }
    Ok(wants)
}

/// Those of the addon count as this apply leaves them. `pruning` is the addon, if it prunes.
async fn note_autoscalers(
    api: &Api<'_>,
    wants: &mut [Want],
    pruning: Option<&Owner>,
) -> Result<(), Failure> {
    let target = |autoscaler: &Value| {
        let (target, namespace) =
            (&autoscaler["spec"]["scaleTargetRef"], autoscaler["metadata"]["namespace"].as_str());
        let group = split_api_version(text(&target["apiVersion"])).0.to_owned();
        Key {
            group,
            kind: text(&target["kind"]).to_owned(),
            namespace: namespace.map(str::to_owned),
            name: text(&target["name"]).to_owned(),
        }
    };
    // One whose manifest has just dropped them would otherwise fall to 1.
    let may_have_replicas = |want: &Want| {
        want.sets_replicas() || want.key.group == "apps" && want.key.kind != "DaemonSet"
    };
    let stays = |autoscaler: &Value| {
        let (live, key) = (
            Live::of(autoscaler),
            Key {
                group: "autoscaling".to_owned(),
                kind: "HorizontalPodAutoscaler".to_owned(),
                ..Manifest::key_of(autoscaler, "")
            },
        );
        pruning.is_none_or(|me| {
            live.owner != Some(me.mark(&key)) || live.wish.is_some_and(|wish| wish != Wish::Delete)
        })
    };
    let own = wants.iter().filter(|want| want.key.is("autoscaling", "HorizontalPodAutoscaler"));
    let mut scaled: HashSet<Key> = own.map(|want| target(&want.manifest.value)).collect();
    let namespaces: BTreeSet<&str> = wants
        .iter()
        .filter(|want| may_have_replicas(want))
        .filter_map(|want| want.key.namespace.as_deref())
        .collect();
    for namespace in namespaces {
        let collection =
            Collection::of(Resource::built_in("HorizontalPodAutoscaler"), Some(namespace));
        if let Err(refusal) = api
            .list(&collection, |autoscaler| {
                scaled.extend(stays(&autoscaler).then(|| target(&autoscaler)))
            })
            .await?
        {
            if refusal.code.is_server_error() {
                return Err(refusal.failure());
            }
            (api.tell)(Note::Warning(format!(
                "replicas are set even under an autoscaler, since those cannot be listed: {}",
                refusal.message()
            )));
        }
    }
    // An autoscaler may leave out its target's apiVersion.
    let is_scaled = |key: &Key| {
        scaled.contains(key) || scaled.contains(&Key { group: String::new(), ..key.clone() })
    };
    wants
        .iter_mut()
        .filter(|want| may_have_replicas(want))
        .for_each(|want| want.is_autoscaled = is_scaled(&want.key));
    Ok(())
}

/// Returns the inputs that were read from the cluster.
async fn stamp_inputs(
    api: &Api<'_>,
    addon: &Addon,
    wants: &mut [Want],
    salt: Nonce,
) -> Result<Inputs, Failure> {
    let (mut read, mut inputs) = (BTreeMap::new(), Inputs::new());
    for index in 0..wants.len() {
        let (manifest, mut contents) = (&wants[index].manifest, Vec::new());
        for (kind, name) in
            restart::inputs(&manifest.value).map_err(|problem| manifest.flaw(problem))?
        {
            let key = Key {
                group: String::new(),
                kind: kind.to_owned(),
                namespace: wants[index].key.namespace.clone(),
                name,
            };
            let own = wants
                .iter()
                .find(|want| want.key == key)
                .and_then(|want| restart::contents(&want.manifest.value));
            if own.is_none() && !read.contains_key(&key) {
                let path = |namespace| Resource::built_in(kind).path_of(namespace, &key.name);
                let live = api.get(&path(key.namespace.as_deref())).await?;
                inputs.insert(
                    key.clone(),
                    live.as_ref().map(|live| text(&live["metadata"]["resourceVersion"]).to_owned()),
                );
                let live = match live {
                    // A new namespace gets the same in a moment.
                    None if key.name == restart::CA => {
                        api.get(&path(Some(addon.home.as_str()))).await?
                    }
                    live => live,
                };
                read.insert(key.clone(), live.as_ref().and_then(restart::contents));
            }
            contents.push(own.or_else(|| read[&key].clone()));
        }
        if !contents.is_empty() {
            restart::stamp(&mut wants[index].manifest.value, salt, &contents);
        }
    }
    Ok(inputs)
}

pub(crate) async fn prepare(
    api: &Api<'_>,
    addon: &Addon,
    release: &Release,
    salt: Nonce,
    rules: &Rules,
) -> Result<Prepared, Failure> {
    let mut wants = place(api, release).await?;
    note_autoscalers(
        api,
        &mut wants,
        Some(&Owner::new(&addon.home, &addon.name)).filter(|_| !rules.no_prune),
    )
    .await?;
    let inputs = stamp_inputs(api, addon, &mut wants, salt).await?;
    wants.iter_mut().for_each(|want| want.seal(salt));
    Ok(Prepared { wants, inputs })
}
