//! Reports the findings that an edge would raise, without running an edge.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use towline_kube::ObjectKey;

use crate::finding::Finding;
use crate::firewall::InstalledRules;
use crate::ingress::{ContestedHosts, Translation};
use crate::inventory::Inventory;
use crate::report;

/// One object that was checked, with its findings.
#[derive(Debug, Serialize)]
pub struct CheckedObject {
    /// The object's kind. A `ConfigMap` is ingress-nginx's.
    pub kind: &'static str,
    /// The object's namespace, which is empty for a GatewayClass.
    pub namespace: Arc<str>,
    /// The object's name.
    pub name: Arc<str>,
    /// What is wrong with the object. It is empty if all is well.
    pub findings: Vec<Finding>,
}

impl CheckedObject {
    pub(crate) fn new(
        kind: &'static str,
        ObjectKey { namespace, name }: ObjectKey,
        findings: Vec<Finding>,
    ) -> Self {
        Self { kind, namespace, name, findings }
    }
}

impl Inventory {
    /// Checks every object, for an edge that has the `installed` rules.
    pub fn check(self, installed: Option<InstalledRules>) -> Vec<CheckedObject> {
        let Self { mut snapshot, unknown_fields, .. } = self;
        if let Some(installed) = installed {
            snapshot.set_rules(installed.rules);
        }
        let table = snapshot.table(&ContestedHosts::new(), &Translation::default());
        let mut ingresses: BTreeMap<_, Vec<_>> =
            snapshot.served().map(|(key, ..)| (key.clone(), Vec::new())).collect();
        for (key, finding) in report::findings(&snapshot, &table, Timestamp::now()) {
            ingresses.entry(key).or_default().push(finding);
        }
        snapshot.translate_gateways();
        let mut others = snapshot.gateways.findings(&snapshot.gateway_objects);
        let objects = &snapshot.gateway_objects;
        for (key, findings) in others.iter_mut().filter(|(_, findings)| findings.is_empty()) {
            findings.extend(objects.reported_problem(key));
        }
        let strays = if snapshot.cluster.is_partial { Vec::new() } else { objects.strays() };
        for (key, finding) in unknown_fields.into_iter().chain(strays) {
            others.entry(key).or_default().push(finding);
        }
        let nginx = &snapshot.nginx;
        let in_use = nginx.in_use().map(|(key, read)| (key, read.findings().cloned().collect()));
        let configmap =
            in_use.or_else(|| nginx.unused().map(|(key, finding)| (key, vec![finding])));
        let configmap =
            configmap.map(|(key, findings)| CheckedObject::new("ConfigMap", key.clone(), findings));
        let ingresses = ingresses
            .into_iter()
            .map(|(key, findings)| CheckedObject::new("Ingress", key, findings));
        let others = others
            .into_iter()
            .map(|((kind, key), findings)| CheckedObject::new(kind.name(), key, findings));
        configmap.into_iter().chain(ingresses).chain(others).collect()
    }
}
