//! The rules that towline ships for well-known operators, from `crates/ready/rules`.
//!
//! A rule is compiled when its kind is first judged, so a wait pays only for the kinds that it sees.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use towline_kube::manifest;

use super::rule::{Rule, RuleSpec};

macro_rules! files {
    ($($operator:literal)*) => {
        &[$(($operator, include_str!(concat!("../../rules/", $operator, ".yaml")))),*]
    };
}

/// The name of each operator, and the text of its rules file.
pub(crate) const FILES: &[(&str, &str)] = files![
    "actions-runner-controller" "argo-cd" "argo-events" "argo-rollouts" "argo-workflows"
    "aws-load-balancer-controller" "calico" "cert-manager" "chaos-mesh" "cilium" "clickhouse"
    "cloudnative-pg" "cluster-api" "cockroachdb" "contour" "crossplane" "crunchy-postgres"
    "elastic" "envoy-gateway" "external-dns" "external-secrets" "flagger" "flink" "flux"
    "gatekeeper" "gateway-api" "gke" "grafana-operator" "istio" "k8ssandra" "karpenter" "keda"
    "keycloak" "knative" "kong" "kserve" "kubeflow-training" "kuberay" "kubevirt" "kueue"
    "kyverno" "longhorn" "mariadb" "metallb" "minio" "mongodb" "mysql" "nats" "olm" "openkruise"
    "opensearch" "openshift" "opentelemetry" "opstree-redis" "percona" "prometheus-operator"
    "rabbitmq" "redpanda" "rook" "scylladb" "sealed-secrets" "spark" "strimzi" "tekton" "tidb"
    "traefik" "vault-secrets-operator" "velero" "vertical-pod-autoscaler" "victoria-metrics"
    "volume-snapshots" "zalando-postgres"
];

type GroupKind = (String, String);

static COMPILED: Mutex<BTreeMap<GroupKind, Option<Arc<Rule>>>> = Mutex::new(BTreeMap::new());

pub(super) fn specs(operator: &str, text: &str) -> Vec<RuleSpec> {
    let mut documents = manifest::values(operator, text).expect("a test reads every shipped file");
    serde_json::from_value(documents[0]["rules"].take()).expect("a test reads every shipped file")
}

fn compile(group: &str, kind: &str) -> Option<Rule> {
    let line = format!("group: {group}\n");
    let spec = FILES
        .iter()
        .filter(|(_, text)| text.contains(&line))
        .flat_map(|(operator, text)| specs(operator, text))
        .find(|spec| spec.is_for(group, kind))?;
    Some(spec.compile(0, &|error| error.to_string()).expect("a test compiles every shipped rule"))
}

pub(super) fn rule(group: &str, kind: &str) -> Option<Arc<Rule>> {
    // The group of a custom kind has a dot.
    if !group.contains('.') {
        return None;
    }
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let known = compiled.entry((group.to_owned(), kind.to_owned()));
    known.or_insert_with(|| compile(group, kind).map(Arc::new)).clone()
}
