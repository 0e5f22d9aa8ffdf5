//! Merges a status into the one that an object has. What other controllers have written stays as it is.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::features::SUPPORTED;
use super::{ListenerStatus, Status};
use crate::condition::{Condition, ConditionType};
use crate::gateway::kinds::{GROUP, Kind};
use crate::gateway::objects::Reference;
use crate::gateway::store::Head;
use crate::objects::{Address, CONTROLLER};

const MAX_MESSAGE_BYTES: usize = 2000;
/// The limits of the CRDs on a route's parents, and on a policy's ancestors.
const MAX_PARENTS: usize = 32;
const MAX_ANCESTORS: usize = 16;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

struct Renderer {
    generation: i64,
    now: Timestamp,
}

impl Renderer {
    fn conditions(&self, conditions: &[Condition], earlier: &Value) -> Value {
        let own = conditions.iter().map(|condition| {
            let kind = json!(condition.kind);
            let status = if condition.is_true { "True" } else { "False" };
            let same = items(earlier).iter().find(|one| one["type"] == kind && one["status"] == status);
            let since = same.map_or_else(|| format!("{:.0}", self.now).into(), |same| same["lastTransitionTime"].clone());
            json!({
                "type": kind, "status": status, "reason": condition.reason, "lastTransitionTime": since,
                "message": towline_api::printable(&condition.message, MAX_MESSAGE_BYTES), "observedGeneration": self.generation,
            })
        });
        let foreign =
            items(earlier).iter().filter(|one| ConditionType::deserialize(&one["type"]).is_err());
        let mut all = Vec::from_iter(own.chain(foreign.cloned()));
        // Another controller may keep an order of its own, and must not be fought over it.
        all.sort_by_key(|one| {
            items(earlier)
                .iter()
                .position(|known| known["type"] == one["type"])
                .unwrap_or(usize::MAX)
        });
        all.into()
    }

    fn listeners(&self, listeners: &[ListenerStatus], earlier: &Value) -> Value {
        let listener = |listener: &ListenerStatus| {
            let same = items(earlier)
                .iter()
                .find(|one| one["name"] == listener.name)
                .unwrap_or(&Value::Null);
            let kinds = Vec::from_iter(
                listener.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()})),
            );
            json!({
                "name": listener.name, "supportedKinds": kinds, "attachedRoutes": listener.attached_routes,
                "conditions": self.conditions(&listener.conditions, &same["conditions"]),
            })
        };
        listeners.iter().map(listener).collect()
    }

    /// Replaces this edge's entries where they stand, and adds its new ones at the end.
    fn entries(
        &self,
        own: &[(Reference, Vec<Condition>)],
        field: &str,
        earlier: &Value,
        keeps: &dyn Fn(&Reference) -> bool,
    ) -> Vec<Value> {
        let entry = |(reference, conditions): &(Reference, Vec<Condition>), earlier: &Value| json!({field: reference, "controllerName": CONTROLLER, "conditions": self.conditions(conditions, &earlier["conditions"])});
        let mut unplaced = Vec::from_iter(own);
        let mut all = Vec::new();
        for known in items(earlier) {
            let reference = Reference::deserialize(&known[field])
                .ok()
                .filter(|_| known["controllerName"] == CONTROLLER);
            match unplaced.iter().position(|(own, _)| Some(own) == reference.as_ref()) {
                Some(position) => all.push(entry(unplaced.remove(position), known)),
                None if reference.is_none_or(|reference| keeps(&reference)) => {
                    all.push(known.clone())
                }
                None => {}
            }
        }
        all.extend(unplaced.into_iter().map(|own| entry(own, &Value::Null)));
        all
    }
}

fn address(Address { ip, hostname }: &Address) -> Value {
    json!({"type": if ip.is_some() { "IPAddress" } else { "Hostname" }, "value": ip.as_ref().or(hostname.as_ref())})
}

/// Returns the fields of the status that differ. `keeps` says which of towline's entries are another edge's.
pub(super) fn changes(
    status: &Status,
    kind: Kind,
    head: &Head,
    now: Timestamp,
    keeps: &dyn Fn(&Reference) -> bool,
) -> Option<Map<String, Value>> {
    let earlier: Value = head
        .status
        .as_ref()
        .and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default();
    let renderer = Renderer { generation: head.metadata.generation, now };
    let conditions = |own| ("conditions", renderer.conditions(own, &earlier["conditions"]));
    let listeners = |own| ("listeners", renderer.listeners(own, &earlier["listeners"]));
    let fields = match status {
        Status::Class(own) => {
            vec![
                conditions(own),
                ("supportedFeatures", SUPPORTED.iter().map(|name| json!({"name": name})).collect()),
            ]
        }
        Status::Gateway { conditions: own, listeners: own_listeners, addresses, attached_sets } => {
            vec![
                conditions(own),
                listeners(own_listeners),
                ("addresses", addresses.iter().map(address).collect()),
                ("attachedListenerSets", json!(attached_sets)),
            ]
        }
        Status::ListenerSet { conditions: own, listeners: own_listeners } => {
            vec![conditions(own), listeners(own_listeners)]
        }
        Status::Entries(own) => {
            let (list, field, limit) = match kind.is_route() {
                true => ("parents", "parentRef", MAX_PARENTS),
                false => ("ancestors", "ancestorRef", MAX_ANCESTORS),
            };
            vec![(
                list,
                renderer
                    .entries(own, field, &earlier[list], keeps)
                    .into_iter()
                    .take(limit)
                    .collect(),
            )]
        }
    };
    let differs = |(name, value): &(&str, Value)| {
        *value != earlier[name] && (*value != json!([]) || !earlier[name].is_null())
    };
    let changed = Map::from_iter(
        fields.into_iter().filter(differs).map(|(name, value)| (name.to_owned(), value)),
    );
    Some(changed).filter(|changed| !changed.is_empty())
}
