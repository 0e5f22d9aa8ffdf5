//! Each part's objects, from its options. It does no I/O. A test keeps the chart equal to the hub's and the agent's.

pub(crate) mod agent;
pub(crate) mod balancer;
pub(crate) mod edge;
pub(crate) mod hub;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::Serialize;
use serde_json::{Map, Value, json};
use towline_api::Namespace;

use crate::Part;
use crate::options::{self, PodOptions};

const RBAC: &str = "rbac.authorization.k8s.io";
const COORDINATION: &str = "coordination.k8s.io";
const USER: u32 = 65532;
pub(crate) const OPTIONS_KEY: &str = "options.json";
pub(crate) const OPTIONS_LABEL: &str = "towline.dev/options-of";
pub(crate) const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub(crate) fn namespace(part: Part, name: &Namespace) -> Value {
    let labels =
        json!({POD_SECURITY: if part == Part::Balancer { "privileged" } else { "restricted" }});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// Marks an object as data, which outlasts an uninstall. Helm and the addon engine both go by this.
fn kept(mut object: Value) -> Value {
    object["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();
    object
}

fn variable(name: &str, value: Option<impl ToString>) -> Value {
    value.map(|value| json!({"name": name, "value": value.to_string()})).into()
}

fn from_secret(name: &str, secret: &str, key: &str, is_optional: bool) -> Value {
    json!({"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key, "optional": is_optional}}})
}

fn from_field(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}

/// None if there are none.
fn joined(all: &[impl ToString], separator: &str) -> Option<String> {
    (!all.is_empty()).then(|| Vec::from_iter(all.iter().map(ToString::to_string)).join(separator))
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// The rule, for one object. RBAC cannot limit a creation so.
fn only(name: &str, mut rule: Value) -> Value {
    rule["resourceNames"] = json!([name]);
    rule
}

fn probe(path: &str, port: &str, period: u32, failures: u32) -> Value {
    json!({"httpGet": {"path": path, "port": port}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
}

/// What one part's pods have of their own.
struct Workload {
    strategy: Value,
    /// Merged into the container.
    container: Value,
    env: Vec<Value>,
    /// Each a volume, and where it is mounted.
    volumes: Vec<(Value, &'static str)>,
    annotations: Value,
}

struct Maker<'a> {
    part: Part,
    namespace: &'a Namespace,
    pod: &'a PodOptions,
}

impl Maker<'_> {
    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": self.part.name(), "app.kubernetes.io/part-of": "towline"})
    }

    fn selector(&self) -> Value {
        json!({"app.kubernetes.io/name": self.part.name()})
    }

    /// For its objects outside any namespace, since a cluster may have the part in several.
    fn wide_name(&self) -> String {
        match self.part.name() {
            name if *self.namespace == self.part.default_namespace() => name.to_owned(),
            name => format!("{name}.{}", self.namespace),
        }
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
        let is_wide = kind.starts_with("Cluster") || kind == "IngressClass";
        let namespace = (!is_wide).then_some(self.namespace);
        rest["metadata"] = json!({"name": name, "namespace": namespace, "labels": self.labels()});
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        rest
    }

    fn secret(&self, name: &str, entries: &[(&str, Option<&str>)]) -> Value {
        let encoded = |(key, text): &(&str, Option<&str>)| {
            Some(((*key).to_owned(), BASE64.encode((*text)?).into()))
        };
        self.object(
            "v1",
            "Secret",
            name,
            json!({"data": entries.iter().filter_map(encoded).collect::<Map<_, _>>()}),
        )
    }

    /// What the next run starts from.
    fn record(&self, options: &impl Serialize) -> Value {
        let text = format!("{:#}\n", Value::from(options::stored(options)));
        let mut record = self.object(
            "v1",
            "ConfigMap",
            &self.part.own("options"),
            json!({"data": {OPTIONS_KEY: text}}),
        );
        record["metadata"]["labels"][OPTIONS_LABEL] = self.part.name().into();
        record
    }

    fn binding(&self, kind: &str, name: &str, role: (&str, &str), subject: Value) -> Value {
        let role = json!({"apiGroup": RBAC, "kind": role.0, "name": role.1});
        self.object(
            &format!("{RBAC}/v1"),
            kind,
            name,
            json!({"roleRef": role, "subjects": [subject]}),
        )
    }

    /// A `Role` or a `ClusterRole`, bound to the part's account.
    fn role(&self, kind: &str, name: &str, rules: Value) -> [Value; 2] {
        let account = json!({"kind": "ServiceAccount", "name": self.part.name(), "namespace": self.namespace});
        [
            self.object(&format!("{RBAC}/v1"), kind, name, json!({"rules": rules})),
            self.binding(&format!("{kind}Binding"), name, (kind, name), account),
        ]
    }

    fn template(
        &self,
        Workload { mut container, mut env, mut volumes, mut annotations, .. }: Workload,
    ) -> Value {
        let (pod, name) = (self.pod, self.part.name());
        if pod.outer_ca.is_some() {
            env.push(variable("TOWLINE_OUTER_CA", Some("/etc/towline/outer-ca/ca.crt")));
            volumes.push((
                json!({"name": "outer-ca", "configMap": {"name": self.part.own("outer-ca")}}),
                "/etc/towline/outer-ca",
            ));
        }
        env.push(variable("TOWLINE_CLUSTER_DOMAIN", pod.cluster_domain.as_ref()));
        env.retain(|own| !pod.env.keys().any(|given| own["name"] == given.as_str()));
        // Kubernetes would put another variable's value in place of `$(NAME)`.
        env.extend(
            pod.env
                .iter()
                .map(|(name, value)| variable(name.as_str(), Some(value.replace('$', "$$")))),
        );
        let mounts =
            volumes.iter().map(|(volume, path)| json!({"name": volume["name"], "mountPath": path}));
        for (field, value) in [
            ("name", self.part.to_string().into()),
            ("image", json!(pod.image())),
            ("args", json!([self.part])),
            ("env", env.into()),
            ("envFrom", json!([{"secretRef": {"name": pod.env_secret}}])),
            ("volumeMounts", mounts.collect()),
            ("terminationMessagePolicy", "FallbackToLogsOnError".into()),
            (
                "securityContext",
                json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}}),
            ),
        ] {
            container[field] = value;
        }
        annotations["towline.dev/restarted-at"] = json!(pod.restarted_at);
        let spec = json!({
            "serviceAccountName": name,
            // They would be read as the part's own settings.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 35,
            "imagePullSecrets": [{"name": pod.image_pull_secret}],
            "nodeSelector": pod.node_selector,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": volumes.into_iter().map(|(volume, _)| volume).collect::<Vec<_>>(),
        });
        json!({"metadata": {"labels": self.labels(), "annotations": annotations}, "spec": spec})
    }

    fn deployment(&self, mut workload: Workload) -> Value {
        let (pod, name, strategy) = (self.pod, self.part.name(), workload.strategy.take());
        let mut template = self.template(workload);
        template["spec"]["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": self.selector()}}]);
        let spec = json!({"replicas": pod.replicas(), "strategy": strategy, "selector": {"matchLabels": self.selector()}, "template": template});
        let mut deployment = self.object("apps/v1", "Deployment", name, json!({"spec": spec}));
        deployment["metadata"]["annotations"] =
            json!({"towline.dev/restart-on": "configmaps,secrets"});
        deployment
    }

    /// `own`, and what every part has.
    fn finish(&self, own: Vec<Value>, workload: Workload) -> Vec<Value> {
        let name = self.part.name();
        let outer_ca = self.pod.outer_ca.as_ref().map(|pem| {
            self.object(
                "v1",
                "ConfigMap",
                &self.part.own("outer-ca"),
                json!({"data": {"ca.crt": pem}}),
            )
        });
        let budget = (self.pod.replicas() > 1).then(|| {
            let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": self.selector()}});
            self.object("policy/v1", "PodDisruptionBudget", name, json!({"spec": spec}))
        });
        self.with_account(
            own.into_iter().chain(outer_ca).chain([self.deployment(workload)]).chain(budget),
        )
    }

    fn with_account(&self, objects: impl Iterator<Item = Value>) -> Vec<Value> {
        let mut all = vec![self.object("v1", "ServiceAccount", self.part.name(), json!({}))];
        all.extend(objects);
        all.retain_mut(towline_addon::without_nulls);
        all
    }
}

/// No old pod stops until a new one is ready.
fn one_more_first() -> Value {
    json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
}
