//! The status of BackendTLSPolicies and EdgePolicies, which has an entry for each Gateway that they affect.

use std::collections::BTreeMap;

use towline_kube::ObjectKey;

use super::Status;
use crate::condition::ConditionReason::TargetNotFound;
use crate::condition::{Condition, ConditionType, Problem};
use crate::gateway::kinds::{Kind, KindKey};
use crate::gateway::objects::Reference;
use crate::gateway::store::GatewayObjects;
use crate::gateway::translator::Translator;

/// Why a policy is not accepted, and which of its references does not resolve.
type Problems<'a> = [Option<&'a Problem>; 2];

fn conditions([rejected, unresolved]: Problems<'_>) -> Vec<Condition> {
    vec![
        ConditionType::Accepted.unless(rejected, "the policy is applied"),
        ConditionType::ResolvedRefs.unless(unresolved, "all references are resolved"),
    ]
}

/// Returns an entry for each target of an EdgePolicy that does not exist.
fn missing_targets(objects: &GatewayObjects, key: &ObjectKey) -> Vec<(Reference, Vec<Condition>)> {
    let targets = objects.policies.get(key).into_iter().flat_map(|policy| policy.targets());
    let mut missing = Vec::from_iter(
        targets.map(|(target, _)| target).filter(|(kind, key)| objects.head(*kind, key).is_none()),
    );
    missing.sort();
    missing.dedup();
    let entry = |(kind, key): KindKey| {
        let problem = TargetNotFound.because(format!("the {kind} {key} does not exist"));
        let reference = Reference { kind: Some(kind.name().into()), ..Reference::to_gateway(&key) };
        (reference, conditions([Some(&problem), None]))
    };
    missing.into_iter().map(entry).collect()
}

pub(super) fn statuses(
    translator: &Translator,
    objects: &GatewayObjects,
) -> Vec<(KindKey, Status)> {
    let tls = objects.backend_tls.keys().map(|key| (Kind::BackendTlsPolicy, key.clone()));
    let own = objects.policies.keys().map(|key| (Kind::EdgePolicy, key.clone()));
    let mut all: BTreeMap<KindKey, BTreeMap<&ObjectKey, Problems<'_>>> =
        tls.chain(own).map(|key| (key, BTreeMap::new())).collect();
    if all.is_empty() {
        return Vec::new();
    }
    // A route that is only checked reports under its own name, which is no Gateway's.
    let is_gateway =
        |key: &ObjectKey| translator.gateways.parents.contains_key(&(Kind::Gateway, key.clone()));
    let traces =
        translator.routes.values().map(|route| &route.trace).chain([&translator.gateways.trace]);
    for report in
        traces.flat_map(|trace| &trace.reports).filter(|report| is_gateway(&report.gateway))
    {
        let Some(gateways) = all.get_mut(&report.policy) else { continue };
        let [rejected, unresolved] = gateways.entry(&report.gateway).or_default();
        *rejected = rejected.or(report.rejected.as_ref());
        *unresolved = unresolved.or(report.unresolved.as_ref());
    }
    let status = |(policy, gateways): (KindKey, BTreeMap<&ObjectKey, Problems<'_>>)| {
        let entries = gateways
            .into_iter()
            .map(|(gateway, problems)| (Reference::to_gateway(gateway), conditions(problems)));
        let mut entries = Vec::from_iter(entries);
        if policy.0 == Kind::EdgePolicy {
            entries.extend(missing_targets(objects, &policy.1));
        }
        (policy, Status::Entries(entries))
    };
    all.into_iter().map(status).collect()
}
