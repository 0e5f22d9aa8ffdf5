//! A hosted plane's objects. It does no I/O.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Map, Value, json};
use towline_addon::without_nulls;
use towline_api::Image;
use towline_api::objects::Hosted;

use crate::addons::official;
use crate::{Blueprint, Part, Plane, Ports, Program};

pub(super) const PORTS: Ports = Ports { api: 6443, etcd: 2379, etcd_peer: 2380 };
pub(super) const VOLUME: &str = "/var/lib/plane";
pub(super) const SCRATCH: &str = "/run/plane";
const FILES: &str = "/etc/plane";
const ETCD_HEALTH_PORT: u16 = 2381;
const ETCD: &str = "etcd:3.6.5-0";
const USER: u32 = 65532;
const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) struct Maker<'a> {
    pub(super) plane: &'a Plane,
    pub(super) place: &'a Hosted,
    pub(super) towline: &'a Image,
}

impl Maker<'_> {
    pub(super) fn name(&self, part: Part) -> String {
        format!("{}-{}", self.plane.name, part.name())
    }

    pub(super) fn agent_name(&self) -> String {
        format!("{}-agent", self.plane.name)
    }

    fn labels(&self, part: Part) -> Value {
        json!({"towline.dev/plane": self.plane.name, "towline.dev/plane-id": self.plane.id, "towline.dev/part": part.name()})
    }

    pub(super) fn selector(&self, part: Part) -> String {
        format!("towline.dev/plane-id={},towline.dev/part={}", self.plane.id, part.name())
    }

    fn object(&self, (api_version, kind): (&str, &str), part: Part, mut rest: Value) -> Value {
        let (name, annotations) =
            (rest["metadata"]["name"].take(), rest["metadata"]["annotations"].take());
        let name = if name.is_null() { self.name(part).into() } else { name };
        rest["metadata"] =
            json!({"name": name, "labels": self.labels(part), "annotations": annotations});
        (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
        without_nulls(&mut rest);
        rest
    }

    pub(super) fn base(&self) -> Vec<Value> {
        let service = |part, port: u16, is_balanced: bool| {
            let spec = json!({"type": if is_balanced { "LoadBalancer" } else { "ClusterIP" }, "selector": self.labels(part), "ports": [{"name": "https", "port": port}]});
            let annotations = (part == Part::Api).then_some(&self.place.service_annotations);
            self.object(
                ("v1", "Service"),
                part,
                json!({"metadata": {"annotations": annotations}, "spec": spec}),
            )
        };
        let size = self.place.volume_size();
        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": self.place.storage_class, "resources": {"requests": {"storage": size}}});
        let only_api = json!({"podSelector": {"matchLabels": self.labels(Part::Etcd)}, "ingress": [{"from": [{"podSelector": {"matchLabels": self.labels(Part::Api)}}]}]});
        vec![
            service(Part::Api, PORTS.api, self.place.load_balancer),
            service(Part::Etcd, PORTS.etcd, false),
            self.object(("v1", "PersistentVolumeClaim"), Part::Etcd, json!({"spec": claim})),
            self.object(
                ("networking.k8s.io/v1", "NetworkPolicy"),
                Part::Etcd,
                json!({"spec": only_api}),
            ),
        ]
    }

    fn container(
        &self,
        Program { name, mut flags, variables }: Program,
        blueprint: &Blueprint,
    ) -> Value {
        let images = &self.plane.spec.images;
        let mount = |name, path| json!({"name": name, "mountPath": path});
        let (mut image, mut mounts) = (
            official(images, &format!("{name}:v{}", blueprint.version)),
            vec![mount("files", FILES), mount("scratch", SCRATCH)],
        );
        let (mut probe, mut requests) = (Value::Null, ("20m", "96Mi"));
        match name {
            "etcd" => {
                image = images
                    .etcd
                    .as_ref()
                    .map_or_else(|| official(images, ETCD), ToString::to_string);
                flags.push(format!("--listen-metrics-urls=http://0.0.0.0:{ETCD_HEALTH_PORT}"));
                mounts.push(mount("data", VOLUME));
                // A full etcd must keep its endpoint, or nothing could make room in it.
                probe = json!({"path": "/health?exclude=NOSPACE&serializable=true", "port": ETCD_HEALTH_PORT});
            }
            "kube-apiserver" => {
                (probe, requests) = (
                    json!({"path": "/readyz", "port": PORTS.api, "scheme": "HTTPS"}),
                    ("100m", "384Mi"),
                )
            }
            "towline" => {
                (image, requests) = (self.towline.to_string(), ("10m", "32Mi"));
                mounts.push(mount("account", "/var/run/secrets/kubernetes.io/serviceaccount"));
            }
            _ => {}
        }
        let check = |period: u8, failures: u16| json!({"httpGet": probe, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures});
        // The official API server has this on its file, and cannot be run without it.
        let capabilities = json!({"drop": ["ALL"], "add": (name == "kube-apiserver").then_some(["NET_BIND_SERVICE"])});
        json!({
            "name": name, "image": image, "command": [name], "args": flags, "workingDir": FILES, "volumeMounts": mounts,
            "env": variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
            "startupProbe": probe.is_object().then(|| check(1, 600)),
            "readinessProbe": probe.is_object().then(|| check(5, 3)),
            "resources": {"requests": {"cpu": requests.0, "memory": requests.1}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": capabilities},
        })
    }

    /// The agent's account, which may keep its identity in one Secret. Only its own container has the token.
    fn account(&self) -> (Vec<Value>, Value) {
        let (name, rbac) = (self.agent_name(), &format!("{RBAC}/v1"));
        let named = json!({"name": name});
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get", "patch"]}]);
        let subject =
            json!({"kind": "ServiceAccount", "name": name, "namespace": self.place.namespace()});
        let binding = json!({"metadata": named, "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name}, "subjects": [subject]});
        let objects = vec![
            self.object(("v1", "ServiceAccount"), Part::Api, json!({"metadata": named})),
            self.object(("v1", "Secret"), Part::Api, json!({"metadata": named})),
            self.object((rbac, "Role"), Part::Api, json!({"metadata": named, "rules": rules})),
            self.object((rbac, "RoleBinding"), Part::Api, binding),
        ];
        let sources = json!([
            {"serviceAccountToken": {"path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt"}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]);
        (objects, json!({"name": "account", "projected": {"sources": sources}}))
    }

    pub(super) fn part(
        &self,
        part: Part,
        blueprint: &Blueprint,
        files: &BTreeMap<String, String>,
    ) -> Vec<Value> {
        let (mut objects, own_volume) = match part {
            Part::Etcd => (
                Vec::new(),
                json!({"name": "data", "persistentVolumeClaim": {"claimName": self.name(part)}}),
            ),
            Part::Api => self.account(),
            Part::Controllers => (Vec::new(), Value::Null),
        };
        let pod = json!({
            "serviceAccountName": (part == Part::Api).then(|| self.agent_name()),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 15,
            "imagePullSecrets": [{"name": self.place.image_pull_secret}],
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": blueprint.programs(part).into_iter().map(|program| self.container(program, blueprint)).collect::<Value>(),
            "volumes": [{"name": "files", "secret": {"secretName": self.name(part), "defaultMode": 0o440}}, {"name": "scratch", "emptyDir": {}}, own_volume],
        });
        // Never two at once: they would share a volume, an identity, or work that has no leader.
        let spec = json!({
            "replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": self.labels(part)},
            "template": {"metadata": {"labels": self.labels(part)}, "spec": pod},
        });
        let data: Map<_, _> =
            files.iter().map(|(name, text)| (name.clone(), BASE64.encode(text).into())).collect();
        objects.push(self.object(("v1", "Secret"), part, json!({"data": data})));
        let metadata = json!({"annotations": {"towline.dev/restart-on": "secrets"}});
        objects.push(self.object(
            ("apps/v1", "Deployment"),
            part,
            json!({"metadata": metadata, "spec": spec}),
        ));
        objects
    }
}
