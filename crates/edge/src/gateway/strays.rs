//! Finds the mistakes that the translation cannot put in a status, for `edge check`.
//!
//! An object whose parent or class does not exist belongs to no controller, so nobody may write its status.

use std::collections::HashSet;

use serde_json::Value;
use towline_api::closest_match;
use towline_kube::ObjectKey;

use super::kinds::{Kind, KindKey};
use super::objects::Reference;
use super::store::{GatewayObjects, Head};
use crate::condition::ConditionReason::{
    self, Invalid, NoMatchingParent, Programmed, TargetNotFound,
};
use crate::finding::{Finding, Reason};

fn finding(reason: ConditionReason, text: String) -> Finding {
    Finding::new(Reason::Condition(reason), text)
}

/// Returns why a running edge has found that it cannot serve a Gateway.
fn unprogrammed(head: &Head) -> Option<String> {
    let status: Value = serde_json::from_str(head.status.as_ref()?.get()).ok()?;
    let listeners = status["listeners"].as_array().into_iter().flatten();
    let mut conditions = [&status]
        .into_iter()
        .chain(listeners)
        .filter_map(|one| one["conditions"].as_array())
        .flatten();
    let is_current = |one: &&Value| one["observedGeneration"] == head.metadata.generation;
    let found = conditions
        .find(|one| one["type"] == "Programmed" && one["status"] == "False" && is_current(one))?;
    Some(format!("its status says that it is not served: {}", found["message"].as_str()?))
}

impl GatewayObjects {
    fn missing_parent(&self, reference: &Reference, namespace: &str) -> Option<Finding> {
        let key = reference.key(namespace);
        let kind = reference.gateway_kind().filter(|kind| self.head(*kind, &key).is_none())?;
        let known = Vec::from_iter(self.gateways.keys().chain(self.listener_sets.keys()));
        let name = closest_match(&key.name, known.iter().map(|other| &*other.name));
        let near = known.iter().find(|other| Some(&*other.name) == name);
        let advice = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
        Some(finding(
            NoMatchingParent,
            format!("its parent, the {kind} {key}, does not exist{advice}"),
        ))
    }

    /// Names the objects that belong to nothing. The objects must be all that a cluster has.
    pub(crate) fn strays(&self) -> Vec<(KindKey, Finding)> {
        let mut all = Vec::new();
        let mut named = HashSet::new();
        for (key, route) in &self.routes {
            let missing = route
                .spec
                .parent_refs
                .iter()
                .filter_map(|parent| self.missing_parent(parent, &key.1.namespace));
            all.extend(missing.map(|finding| (key.clone(), finding)));
            let filters = route.spec.rules.iter().flatten().flat_map(|rule| &rule.filters);
            named.extend(
                filters.filter_map(|filter| {
                    Some(filter.extension_ref.as_ref()?.key(&key.1.namespace))
                }),
            );
        }
        for (key, set) in &self.listener_sets {
            let missing = self.missing_parent(&set.spec.parent_ref, &key.namespace);
            all.extend(missing.map(|finding| ((Kind::ListenerSet, key.clone()), finding)));
        }
        for (key, gateway) in &self.gateways {
            let class = &gateway.spec.gateway_class_name;
            if !self.classes.contains_key(&ObjectKey::new("", class)) {
                all.push((
                    (Kind::Gateway, key.clone()),
                    finding(Invalid, format!("its GatewayClass {class} does not exist")),
                ));
            }
        }
        for (key, _) in self
            .policies
            .iter()
            .filter(|(key, policy)| policy.targets().next().is_none() && !named.contains(*key))
        {
            let text =
                "it applies to nothing: it has no targetRefs, and no route names it in a filter";
            all.push(((Kind::EdgePolicy, key.clone()), finding(TargetNotFound, text.to_owned())));
        }
        all
    }

    /// Returns what only a running edge can find out about a Gateway, such as that its port is taken.
    pub(crate) fn reported_problem(&self, (kind, key): &KindKey) -> Option<Finding> {
        let gateway = self.gateways.get(key).filter(|_| *kind == Kind::Gateway)?;
        Some(finding(Programmed, unprogrammed(&gateway.head)?))
    }
}
