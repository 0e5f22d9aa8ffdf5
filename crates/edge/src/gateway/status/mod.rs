//! The status that each object should have, and the writes that would give it that status.

mod features;
mod listeners;
mod policies;
mod render;

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use jiff::Timestamp;
use serde_json::Value;
use towline_kube::{ObjectKey, Resource, split_api_version};

use super::gateways::class_problem;
use super::kinds::{Kind, KindKey};
use super::listeners::PortKey;
use super::objects::Reference;
use super::store::GatewayObjects;
use super::translator::Translator;
use crate::condition::{Condition, ConditionReason, ConditionType, Problem};
use crate::finding::{Finding, Reason};
use crate::objects::{Address, CONTROLLER};

/// How clients reach one generation of a Gateway.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Exposure {
    pub(crate) generation: i64,
    pub(crate) addresses: Vec<Address>,
    /// Why the Gateway cannot be reached.
    pub(crate) problem: Option<Problem>,
    /// Why each of some ports is not open.
    pub(crate) closed_ports: BTreeMap<PortKey, Problem>,
}

/// The exposures, by the UIDs of their Gateways.
pub(crate) type Exposures = HashMap<Box<str>, Exposure>;

#[derive(Debug)]
struct ListenerStatus {
    name: String,
    kinds: Vec<Kind>,
    attached_routes: u32,
    conditions: Vec<Condition>,
}

#[derive(Debug)]
enum Status {
    Class(Vec<Condition>),
    Gateway {
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
        addresses: Vec<Address>,
        attached_sets: usize,
    },
    ListenerSet {
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
    },
    /// This edge's entries among a route's parents, or among a policy's ancestors.
    Entries(Vec<(Reference, Vec<Condition>)>),
}

impl Status {
    /// Returns the problems, each of which names the listener that it is about.
    fn findings(&self) -> Vec<Finding> {
        let (own, listeners): (Vec<&Condition>, &[ListenerStatus]) = match self {
            Self::Class(conditions) => (conditions.iter().collect(), &[]),
            Self::Gateway { conditions, listeners, .. }
            | Self::ListenerSet { conditions, listeners } => {
                (conditions.iter().collect(), listeners)
            }
            Self::Entries(entries) => {
                (entries.iter().flat_map(|(_, conditions)| conditions).collect(), &[])
            }
        };
        let of_listeners = listeners.iter().flat_map(|listener| {
            listener
                .conditions
                .iter()
                .map(|condition| (format!("the listener {}: ", listener.name), condition))
        });
        // The other conditions only repeat these.
        let is_news = |condition: &Condition| {
            condition.is_problem()
                && condition.kind != ConditionType::Programmed
                && condition.reason != ConditionReason::ListenersNotValid
        };
        let all = own.into_iter().map(|condition| (String::new(), condition)).chain(of_listeners);
        let mut findings = Vec::from_iter(all.filter(|(_, condition)| is_news(condition)).map(
            |(place, condition)| Finding {
                reason: Reason::Condition(condition.reason),
                message: place + &condition.message,
                closes: condition.reason == ConditionReason::InvalidPolicy,
            },
        ));
        findings.sort_by(|a, b| a.message.cmp(&b.message));
        findings.dedup_by(|a, b| a.message == b.message);
        findings
    }
}

/// A merge patch for one object's status. It applies only to the version that it was made for.
pub(crate) struct StatusWrite {
    pub(crate) object: KindKey,
    pub(crate) resource: Resource,
    pub(crate) patch: Value,
}

impl Translator {
    fn route_status(&self, objects: &GatewayObjects, key: &KindKey) -> Status {
        let outcomes = self.routes.get(key).into_iter().flat_map(|route| &route.parents);
        let reference = |position: Option<usize>| {
            objects.routes.get(key)?.spec.parent_refs.get(position?).cloned()
        };
        Status::Entries(
            outcomes
                .map(|outcome| {
                    (reference(outcome.position).unwrap_or_default(), outcome.conditions())
                })
                .collect(),
        )
    }

    /// Returns the status of all objects but routes. With no `exposures`, every Gateway counts as reachable.
    fn other_statuses(
        &self,
        objects: &GatewayObjects,
        exposures: Option<&Exposures>,
    ) -> Vec<(KindKey, Status)> {
        let classes = objects.classes.iter().filter(|(key, _)| self.classes().contains(&key.name));
        let classes = classes.map(|(key, class)| {
            let accepted = ConditionType::Accepted
                .unless(class_problem(&class.spec).as_ref(), "towline's edge serves this class");
            ((Kind::GatewayClass, key.clone()), Status::Class(vec![accepted]))
        });
        classes
            .chain(listeners::statuses(self, exposures))
            .chain(policies::statuses(self, objects))
            .collect()
    }

    /// Returns each object that this edge serves, with the problems in its status.
    pub(crate) fn findings(&self, objects: &GatewayObjects) -> BTreeMap<KindKey, Vec<Finding>> {
        let routes = self.routes.keys().map(|key| (key.clone(), self.route_status(objects, key)));
        let all = self.other_statuses(objects, None).into_iter().chain(routes);
        let mut all = BTreeMap::from_iter(all.map(|(key, status)| (key, status.findings())));
        // A policy that nothing uses yet has no status.
        for (key, policy) in &objects.policies {
            let findings = all.entry((Kind::EdgePolicy, key.clone())).or_default();
            findings.retain(|known| {
                policy.findings.iter().all(|own| !known.message.contains(&own.message))
            });
            findings.extend(policy.findings.iter().cloned());
        }
        all
    }

    /// Returns whether a parent or an ancestor is served by another edge, which has the same controller name.
    fn is_other_edges(
        &self,
        objects: &GatewayObjects,
        reference: &Reference,
        namespace: &str,
    ) -> bool {
        let mut key = reference.key(namespace);
        if reference.gateway_kind() == Some(Kind::ListenerSet) {
            let Some(set) = objects.listener_sets.get(&key) else { return false };
            key = set.spec.parent_ref.key(&key.namespace);
        }
        let name = objects.gateways.get(&key).map(|gateway| &*gateway.spec.gateway_class_name);
        let class = name
            .filter(|name| !self.classes().contains(*name))
            .and_then(|name| objects.classes.get(&ObjectKey::new("", name)));
        class.is_some_and(|class| class.spec.controller_name == CONTROLLER)
    }

    fn write_for(
        &self,
        objects: &GatewayObjects,
        object: KindKey,
        status: &Status,
        now: Timestamp,
    ) -> Option<StatusWrite> {
        let (kind, key) = &object;
        let head = objects.head(*kind, key)?;
        // An older CRD drops the fields that it does not know, and such a write must not be repeated.
        let hash = foldhash::fast::FixedState::default().hash_one(format!("{status:?}"));
        if head.settled_status.replace(Some(hash)) == Some(hash) {
            return None;
        }
        let keeps = |reference: &Reference| self.is_other_edges(objects, reference, &key.namespace);
        let status = render::changes(status, *kind, head, now, &keeps)?;
        let resource = Resource {
            version: split_api_version(&head.api_version).1.to_owned(),
            ..kind.resource()
        };
        let patch = serde_json::json!({"metadata": {"resourceVersion": head.metadata.resource_version}, "status": status});
        Some(StatusWrite { object, resource, patch })
    }

    /// Returns the writes that are due, with up to `limit` for routes. Each is returned once, unless
    /// [`GatewayObjects::unsettle`] says that it has failed.
    pub(crate) fn status_writes(
        &self,
        objects: &mut GatewayObjects,
        exposures: &Exposures,
        limit: usize,
        now: Timestamp,
    ) -> Vec<StatusWrite> {
        // A status must not claim a generation that has not been translated. The translation brings another call.
        if objects.changes.is_pending() {
            return Vec::new();
        }
        let others = self.other_statuses(objects, Some(exposures)).into_iter();
        let mut writes = Vec::from_iter(
            others.filter_map(|(key, status)| self.write_for(objects, key, &status, now)),
        );
        let end = writes.len() + limit;
        let mut unsettled = std::mem::take(&mut objects.unsettled_routes).into_iter();
        while writes.len() < end
            && let Some(key) = unsettled.next()
        {
            let status = self.route_status(objects, &key);
            writes.extend(self.write_for(objects, key, &status, now));
        }
        objects.unsettled_routes.extend(unsettled);
        writes
    }
}

impl GatewayObjects {
    /// Makes an object's status due again.
    pub(crate) fn unsettle(&mut self, object: KindKey) {
        let Some(head) = self.head(object.0, &object.1) else { return };
        head.settled_status.set(None);
        if object.0.is_route() {
            self.unsettled_routes.insert(object);
        }
    }

    /// Makes every status due again, since a former leader may have left its writes unfinished.
    pub(crate) fn unsettle_all(&mut self) {
        let others = [
            (Kind::GatewayClass, Vec::from_iter(self.classes.keys())),
            (Kind::Gateway, self.gateways.keys().collect()),
            (Kind::ListenerSet, self.listener_sets.keys().collect()),
            (Kind::BackendTlsPolicy, self.backend_tls.keys().collect()),
            (Kind::EdgePolicy, self.policies.keys().collect()),
        ];
        let others = others
            .into_iter()
            .flat_map(|(kind, keys)| keys.into_iter().map(move |key| (kind, key.clone())));
        for object in Vec::from_iter(others.chain(self.routes.keys().cloned())) {
            self.unsettle(object);
        }
    }
}
