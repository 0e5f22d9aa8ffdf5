//! Turning lists and watch events into changes. The tracker keeps only resource versions, and no objects.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use towline_kube::{Collection, WatchEvent};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ObjectKey {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

pub(super) enum Change {
    Put(ObjectKey, Value),
    Remove(ObjectKey),
    /// A list has ended.
    Listed,
}

pub(super) struct ChangeTracker {
    pub(super) collection: Collection,
    /// The names of the objects to track, or `None` to track all.
    names: Option<BTreeSet<String>>,
    versions: HashMap<ObjectKey, String>,
    /// The known objects that the list in progress has not shown yet.
    unconfirmed: HashSet<ObjectKey>,
    /// Whether a list has ended, and none has begun since.
    pub(super) is_current: bool,
    pub(super) was_listed: bool,
    /// Whether a list has shown a change that the watch events missed.
    pub(super) has_missed: bool,
}

#[derive(Deserialize)]
struct PartialObject {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: Option<String>,
    name: String,
    #[serde(default)]
    resource_version: String,
}

impl ChangeTracker {
    pub(super) fn new(collection: Collection, names: Option<BTreeSet<String>>) -> Self {
        Self {
            collection,
            names,
            versions: HashMap::new(),
            unconfirmed: HashSet::new(),
            is_current: false,
            was_listed: false,
            has_missed: false,
        }
    }

    /// Tracks the names that are currently known, in place of the selectors. Returns whether that is a change.
    pub(super) fn pin(&mut self) -> bool {
        if !self.is_current
            || (self.collection.labels.is_none() && self.collection.fields.is_none())
        {
            return false;
        }
        self.collection.labels = None;
        self.collection.fields = None;
        self.names = Some(self.versions.keys().map(|key| key.name.clone()).collect());
        true
    }

    fn head(&self, object: &RawValue) -> Option<(ObjectKey, String)> {
        let Metadata { namespace, name, resource_version } =
            serde_json::from_str::<PartialObject>(object.get()).ok()?.metadata;
        self.names
            .as_ref()
            .is_none_or(|names| names.contains(&name))
            .then_some((ObjectKey { namespace, name }, resource_version))
    }

    pub(super) fn apply(&mut self, event: WatchEvent, mut on_change: impl FnMut(Change)) {
        let is_relisting = self.was_listed && !self.is_current;
        match event {
            WatchEvent::ListStarted => {
                self.unconfirmed = self.versions.keys().cloned().collect();
                self.is_current = false;
            }
            WatchEvent::Applied(raw) => {
                let Some((key, version)) = self.head(&raw) else { return };
                self.unconfirmed.remove(&key);
                if self
                    .versions
                    .insert(key.clone(), version.clone())
                    .is_some_and(|known| known == version && !known.is_empty())
                {
                    return;
                }
                self.has_missed |= is_relisting && !version.is_empty();
                // An object that is nested too deeply to parse still exists, and is not ready.
                let mut object = serde_json::from_str(raw.get()).unwrap_or_else(|_| serde_json::json!({"metadata": {"name": key.name, "namespace": key.namespace}}));
                // A list's items have no `kind` or `apiVersion`, and a metadata-only object has another kind.
                let resource = &self.collection.resource;
                if let Value::Object(fields) = &mut object {
                    fields.extend([
                        ("kind".to_owned(), resource.kind.as_str().into()),
                        ("apiVersion".to_owned(), resource.api_version().into()),
                    ]);
                }
                on_change(Change::Put(key, object));
            }
            WatchEvent::Deleted(raw) => {
                if let Some((key, _)) =
                    self.head(&raw).filter(|(key, _)| self.versions.remove(key).is_some())
                {
                    on_change(Change::Remove(key));
                }
            }
            WatchEvent::ListDone => {
                for key in std::mem::take(&mut self.unconfirmed) {
                    self.has_missed = true;
                    self.versions.remove(&key);
                    on_change(Change::Remove(key));
                }
                self.is_current = true;
                self.was_listed = true;
                on_change(Change::Listed);
            }
        }
    }
}
