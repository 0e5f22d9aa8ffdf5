//! The stored objects of every kind, in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use towline_api::objects::{Kind, Object, ObjectReference, Registered};
use towline_api::v1::History;
use towline_api::{ObjectName, Status, closest_match, printable};
use towline_store::{ObjectRecord, ObjectState};

use super::handler::NO_STATE;

/// A snapshot of the objects. Each change produces a new set.
#[derive(Default, Clone)]
pub(crate) struct ObjectSet {
    /// The keys are the store's ids, so the order is by kind and then by name.
    by_id: BTreeMap<String, Arc<(Object, History, ObjectState)>>,
}

impl ObjectSet {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Object> {
        self.by_id.values().map(|stored| &stored.0)
    }

    pub(crate) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.iter().filter(move |object| object.kind() == kind)
    }

    /// Lists the name and the spec of each object of the kind `R`.
    pub(crate) fn specs<'a, R: Registered + 'a>(
        &'a self,
    ) -> impl Iterator<Item = (&'a ObjectName, &'a R)> {
        self.iter().filter_map(|object| Some((object.name(), object.spec_as()?)))
    }

    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.by_id.get(&format!("{kind}/{name}")).map(|stored| &stored.0)
    }

    pub(crate) fn history(&self, addon: &str) -> Option<&History> {
        self.by_id.get(&format!("{}/{addon}", Kind::Addon)).map(|stored| &stored.1)
    }

    pub(crate) fn state(&self, object: &ObjectReference) -> &ObjectState {
        self.by_id.get(&object.to_string()).map_or(&NO_STATE, |stored| &stored.2)
    }

    pub(crate) fn spec<R: Registered>(&self, name: &str) -> Option<&R> {
        self.get(R::KIND, name)?.spec_as()
    }

    /// Like [`Self::get`], but a missing object is a 404 that suggests a similar name.
    pub(crate) fn find(&self, kind: Kind, name: &str) -> Result<&Object, Status> {
        self.get(kind, name).ok_or_else(|| no_such_object(kind, name, self.iter()))
    }
}

pub(crate) fn no_such_object<'a>(
    kind: Kind,
    name: &str,
    known: impl Iterator<Item = &'a Object>,
) -> Status {
    let names = known.filter(|object| object.kind() == kind).map(|object| object.name().as_str());
    let advice = match closest_match(name, names) {
        Some(near) => format!("did you mean \"{near}\"?"),
        None => format!("see: towline get {}", kind.plural()),
    };
    Status::not_found(format!("there is no {kind} \"{}\"; {advice}", printable(name, 253)))
}

#[derive(Default)]
pub(crate) struct ObjectCache(watch::Sender<Arc<ObjectSet>>);

impl ObjectCache {
    pub(crate) fn snapshot(&self) -> Arc<ObjectSet> {
        self.0.borrow().clone()
    }

    /// Returns a receiver that is woken by each change.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<ObjectSet>> {
        self.0.subscribe()
    }

    /// Applies the store's records for the `changed_ids`, or for all objects if that is `None`. Returns
    /// whether any object may have changed.
    pub(crate) fn apply(
        &self,
        changed_ids: Option<Vec<String>>,
        records: Vec<ObjectRecord>,
    ) -> bool {
        if changed_ids.as_ref().is_some_and(Vec::is_empty) && records.is_empty() {
            return false;
        }
        let mut by_id =
            if changed_ids.is_some() { self.snapshot().by_id.clone() } else { BTreeMap::new() };
        for id in changed_ids.iter().flatten() {
            by_id.remove(id);
        }
        for ObjectRecord { id, object, history, state } in records {
            match object {
                Ok(object) => by_id.insert(id, Arc::new((object, history, state))),
                Err(error) => {
                    tracing::error!(
                        "{} is left out, since this release cannot read it: {error}",
                        printable(&id, 300)
                    );
                    by_id.remove(&id)
                }
            };
        }
        self.0.send_replace(Arc::new(ObjectSet { by_id }));
        true
    }
}
