//! Finding the workloads whose replicas belong to a HorizontalPodAutoscaler.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use towline_kube::{Collection, Resource, split_api_version};

use crate::api::ApiSession;
use crate::change::ApplyEvent;
use crate::error::Error;
use crate::manifest::ObjectId;
use crate::manifest::live::{LiveObject, MetadataOnly};
use crate::manifest::ownership::{AddonId, PrunePolicy};
use crate::plan::desired::DesiredObject;

#[derive(Deserialize)]
struct Autoscaler {
    metadata: ObjectMeta,
    spec: AutoscalerSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: ScaleTarget,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScaleTarget {
    api_version: Option<String>,
    kind: String,
    name: String,
}

impl AutoscalerSpec {
    fn target(self, namespace: Option<String>) -> ObjectId {
        let ScaleTarget { api_version, kind, name } = self.scale_target_ref;
        let group = split_api_version(api_version.as_deref().unwrap_or_default()).0.to_owned();
        ObjectId { group, kind, namespace, name }
    }
}

/// Marks the workloads that an autoscaler targets after this apply. `pruning` is the addon's identity if the
/// apply prunes, in which case an autoscaler that it is about to delete does not count.
pub(super) async fn mark_autoscaled(
    api: &ApiSession<'_>,
    desired_objects: &mut [DesiredObject],
    pruning: Option<&AddonId>,
) -> Result<(), Error> {
    // A workload whose manifest has just dropped `replicas` counts too, or it would be scaled to 1.
    let may_have_replicas = |desired: &DesiredObject| {
        desired.sets_replicas() || desired.key.group == "apps" && desired.key.kind != "DaemonSet"
    };
    let stays = |metadata: ObjectMeta| {
        let key = ObjectId {
            group: "autoscaling".to_owned(),
            kind: "HorizontalPodAutoscaler".to_owned(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
        };
        let live = LiveObject::from(MetadataOnly { metadata });
        pruning.is_none_or(|addon_id| {
            live.owner != Some(addon_id.annotation_for(&key))
                || live.prune_policy.is_some_and(|policy| policy != PrunePolicy::Delete)
        })
    };
    let own = desired_objects
        .iter()
        .filter(|desired| desired.key.is("autoscaling", "HorizontalPodAutoscaler"));
    let own_target = |desired: &DesiredObject| {
        let spec = AutoscalerSpec::deserialize(&desired.manifest.value["spec"]).ok()?;
        Some(spec.target(desired.key.namespace.clone()))
    };
    let mut scaled: HashSet<ObjectId> = own.filter_map(own_target).collect();
    let namespaces: BTreeSet<&str> = desired_objects
        .iter()
        .filter(|desired| may_have_replicas(desired))
        .filter_map(|desired| desired.key.namespace.as_deref())
        .collect();
    for namespace in namespaces {
        let collection =
            Collection::of(Resource::built_in("HorizontalPodAutoscaler"), Some(namespace));
        let visit = |Autoscaler { metadata, spec }| {
            let target = spec.target(metadata.namespace.clone());
            scaled.extend(stays(metadata).then_some(target));
        };
        if let Err(refusal) = api.list(&collection, visit).await? {
            if refusal.code.is_server_error() {
                return Err(refusal.into());
            }
            (api.emit)(ApplyEvent::Warning(format!(
                "replicas are set even under an autoscaler, since those cannot be listed: {refusal}"
            )));
        }
    }
    // An autoscaler may leave out its target's apiVersion.
    let is_scaled = |key: &ObjectId| {
        scaled.contains(key) || scaled.contains(&ObjectId { group: String::new(), ..key.clone() })
    };
    desired_objects
        .iter_mut()
        .filter(|desired| may_have_replicas(desired))
        .for_each(|desired| desired.is_autoscaled = is_scaled(&desired.key));
    Ok(())
}
