//! Collects the converted objects, gives each a name of its own, and keeps the findings.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_kube::ObjectKey;

use super::Conversion;
use crate::check::CheckedObject;
use crate::finding::{Finding, Reason};
use crate::gateway::{GatewayObjects, Kind};

/// A name stays below Kubernetes' limit of 253 bytes even with a number after it.
const MAX_NAME_BYTES: usize = 240;

pub(super) struct Output {
    specs: BTreeMap<(Kind, ObjectKey), Value>,
    findings: BTreeMap<ObjectKey, BTreeSet<Finding>>,
}

impl Output {
    pub(super) fn new<'a>(ingresses: impl Iterator<Item = &'a ObjectKey>) -> Self {
        Self {
            specs: BTreeMap::new(),
            findings: ingresses.map(|key| (key.clone(), BTreeSet::new())).collect(),
        }
    }

    pub(super) fn add_finding(&mut self, ingress: &ObjectKey, finding: Finding) {
        self.findings.entry(ingress.clone()).or_default().insert(finding);
    }

    /// Names something of an Ingress that is not carried over.
    pub(super) fn omit(&mut self, ingress: &ObjectKey, text: impl Into<String>) {
        self.add_finding(ingress, Finding::new(Reason::NotConverted, text));
    }

    /// Adds an object, and returns its name. That gets a number if an object with another spec has it.
    pub(super) fn add(&mut self, kind: Kind, namespace: &str, name: &str, spec: Value) -> String {
        let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim_end_matches(['.', '-']);
        let mut names =
            [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
        let is_own = |name: &String| {
            *self
                .specs
                .entry((kind, ObjectKey::new(namespace, name)))
                .or_insert_with(|| spec.clone())
                == spec
        };
        names.find(is_own).expect("there is no end to the numbers")
    }

    pub(super) fn finish(self, existing: &GatewayObjects) -> Conversion {
        let replaced = self.specs.keys().filter(|(kind, key)| existing.head(*kind, key).is_some());
        let replaced = replaced.map(|(kind, key)| format!("{kind} {key}")).collect();
        let mut specs = Vec::from_iter(self.specs);
        // A policy comes before the route that names it.
        specs.sort_by_key(|((kind, _), _)| kind.is_route());
        let object = |((kind, key), spec): ((Kind, ObjectKey), Value)| json!({"apiVersion": kind.resource().api_version(), "kind": kind.name(), "metadata": key, "spec": spec});
        let ingress = |(key, findings): (ObjectKey, BTreeSet<Finding>)| {
            CheckedObject::new("Ingress", key, findings.into_iter().collect())
        };
        Conversion {
            replaced,
            objects: specs.into_iter().map(object).collect(),
            ingresses: self.findings.into_iter().map(ingress).collect(),
        }
    }
}
