//! Views of a plane's nodes, pods and volumes, and what they mean for a pool. This module does no I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, Taint, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::objects::KubernetesVersion;
use towline_kube::{Metadata, null_as_default};

use super::config::PoolConfig;

/// A Node registers with this taint, so that no pod gets there before the plane's labels and taints.
pub(super) const JOINING_TAINT: &str = "towline.dev/joining";
/// The pool taints a node instead of cordoning it, so that it never undoes someone else's cordon.
const DRAINING_TAINT: &str = "towline.dev/draining";
/// The annotation that lists the labels and taints which the pool has put on a Node.
const MANAGED: &str = "towline.dev/pool";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct View<Spec> {
    pub(super) metadata: Metadata,
    spec: Spec,
    status: Status,
}

pub(super) type NodeView = View<NodeSpec>;
pub(super) type PodView = View<PodSpec>;
pub(super) type VolumeView = View<VolumeSpec>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    node_name: String,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolumeSpec {
    node_affinity: BTreeMap<String, NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(deserialize_with = "null_as_default")]
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Managed {
    /// The name of the pool's Extension.
    pool: String,
    labels: Vec<String>,
    /// Each is `KEY:EFFECT`.
    taints: Vec<String>,
}

fn taint_id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

impl NodeView {
    pub(super) fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|one| one.type_ == "Ready" && one.status == "True")
    }

    /// Returns what the kubelet or the node controller says about the Node's readiness.
    pub(super) fn readiness_message(&self) -> Option<&str> {
        self.status.conditions.iter().find(|one| one.type_ == "Ready").map(|one| &*one.message)
    }

    fn managed(&self) -> Managed {
        let stored = self.metadata.annotation(MANAGED);
        stored.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(super) fn is_from(&self, pool: &str) -> bool {
        self.managed().pool == pool
    }

    pub(super) fn version(&self) -> Option<KubernetesVersion> {
        self.status.node_info.kubelet_version.split(['-', '+']).next()?.parse().ok()
    }

    pub(super) fn repels_pods(&self) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == DRAINING_TAINT)
    }

    /// Returns the merge patch that gives the Node the plane's labels and taints, unless it has them.
    pub(super) fn patch(
        &self,
        pool: &str,
        config: &PoolConfig,
        repels_pods: bool,
    ) -> Option<Value> {
        let earlier = self.managed();
        let draining = Taint {
            key: DRAINING_TAINT.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        };
        let wanted: Vec<_> = config.taints.iter().chain(repels_pods.then_some(&draining)).collect();
        let managed = Managed {
            pool: pool.to_owned(),
            labels: config.labels.keys().cloned().collect(),
            taints: wanted.iter().copied().map(taint_id).collect(),
        };
        let is_foreign = |taint: &&Taint| {
            let id = taint_id(taint);
            taint.key != JOINING_TAINT
                && !earlier.taints.contains(&id)
                && !managed.taints.contains(&id)
        };
        let taints: Vec<_> = self.spec.taints.iter().filter(is_foreign).chain(wanted).collect();
        let has = |wanted: &&Taint| {
            let mut present = self.spec.taints.iter();
            present.any(|taint| taint_id(taint) == taint_id(wanted) && taint.value == wanted.value)
        };
        let has_taints = taints.len() == self.spec.taints.len() && taints.iter().all(has);
        let has_labels =
            config.labels.iter().all(|(key, value)| self.metadata.label(key) == Some(value));
        if has_taints && has_labels && managed == earlier {
            return None;
        }
        let mut labels: BTreeMap<_, _> = earlier.labels.iter().map(|key| (key, None)).collect();
        labels.extend(config.labels.iter().map(|(key, value)| (key, Some(value))));
        let metadata = json!({
            "resourceVersion": self.metadata.resource_version,
            "labels": labels,
            "annotations": {MANAGED: json!(managed).to_string()},
        });
        Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let covers = |field, value: &str| text(field).is_empty() || text(field) == value;
    covers(&toleration.key, &taint.key)
        && covers(&toleration.effect, &taint.effect)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

impl PodView {
    pub(super) fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn controller(&self) -> Option<&str> {
        let owners = &self.metadata.owner_references;
        owners.iter().find(|owner| owner.controller).map(|owner| owner.kind.as_str())
    }

    /// Whether another pod would take this one's place.
    pub(super) fn has_controller(&self) -> bool {
        self.controller().is_some()
    }

    /// Whether the pod is unfinished, and is not one that every node has.
    fn is_movable(&self) -> bool {
        !matches!(self.controller(), Some("DaemonSet" | "Node"))
            && !matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub(super) fn occupies(&self, node: &str) -> bool {
        self.spec.node_name == node && self.is_movable()
    }

    /// Whether the pod is a reason to have a node. The replicas of the plane's own services are not.
    pub(super) fn is_workload(&self) -> bool {
        self.namespace() != "kube-system" || self.controller() != Some("ReplicaSet")
    }

    /// Whether the scheduler has found no node for the pod, and one more node of the pool might do.
    pub(super) fn needs_a_node(&self, config: &PoolConfig) -> bool {
        let is_unschedulable = (self.status.conditions.iter())
            .any(|one| one.type_ == "PodScheduled" && one.reason == "Unschedulable");
        let is_tolerated = |taint: &Taint| {
            taint.effect == "PreferNoSchedule"
                || self.spec.tolerations.iter().any(|toleration| tolerates(toleration, taint))
        };
        let is_offered = |(key, value): (&String, &String)| match key.as_str() {
            "kubernetes.io/os" => value == "linux",
            "kubernetes.io/arch" => true,
            _ => config.labels.get(key) == Some(value),
        };
        is_unschedulable
            && self.occupies("")
            && self.is_workload()
            && config.taints.iter().all(is_tolerated)
            && self.spec.node_selector.iter().all(is_offered)
    }
}

impl VolumeView {
    /// Whether the volume's affinity names this node, as that of any volume on a node's own disk does.
    pub(super) fn is_on(&self, node: &str) -> bool {
        let terms =
            self.spec.node_affinity.values().flat_map(|selector| &selector.node_selector_terms);
        let requirements = terms
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields).flatten());
        let mut names = requirements.filter(|one| one.operator == "In").flat_map(|one| &one.values);
        names.any(|values| values.iter().any(|value| value == node))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn config() -> PoolConfig {
        let taints = json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]);
        PoolConfig::read(&json!({"labels": {"tier": "ci"}, "taints": taints}), 1).unwrap()
    }

    #[test]
    fn a_patch_drops_the_pools_earlier_labels_and_taints_and_keeps_the_others() {
        let taint = |key| json!({"key": key, "effect": "NoSchedule"});
        let earlier =
            json!({"pool": "a", "labels": ["old"], "taints": ["old:NoSchedule"]}).to_string();
        let metadata =
            json!({"labels": {"old": "a", "own": "b"}, "annotations": {MANAGED: earlier}});
        let taints = ["old", "own", JOINING_TAINT].map(taint);
        let node: NodeView =
            from_value(json!({"metadata": metadata, "spec": {"taints": taints}})).unwrap();
        let mut patch = node.patch("a", &config(), false).unwrap();
        assert_eq!(patch["metadata"]["labels"], json!({"old": null, "tier": "ci"}));
        assert_eq!(patch["spec"]["taints"], json!([taint("own"), config().taints[0]]));

        patch["metadata"]["labels"] = json!({"own": "b", "tier": "ci"});
        let patched: NodeView = from_value(patch).unwrap();
        assert_eq!(patched.patch("a", &config(), false), None);
        assert!(patched.patch("a", &config(), true).is_some());
    }

    #[test]
    fn only_a_pod_that_could_run_on_the_pool_needs_a_node() {
        let any = json!([{"operator": "Exists"}]);
        for (spec, expected) in [
            (json!({}), false),
            (json!({"tolerations": [{"key": "gpu", "value": "no"}]}), false),
            (json!({"tolerations": [{"key": "gpu", "value": "yes"}]}), true),
            (json!({"tolerations": any, "nodeSelector": {"tier": "ci"}}), true),
            (json!({"tolerations": any, "nodeSelector": {"tier": "web"}}), false),
        ] {
            let status =
                json!({"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]});
            let pod: PodView = from_value(json!({"spec": spec, "status": status})).unwrap();
            assert_eq!(pod.needs_a_node(&config()), expected, "{spec}");
        }
    }
}
