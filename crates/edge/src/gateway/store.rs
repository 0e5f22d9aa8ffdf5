//! The Gateway API objects of a cluster, and what has changed among all that they refer to.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use towline_kube::ObjectKey;

use super::kinds::{Kind, KindKey};
use super::objects::{
    BackendTlsSpec, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec, Reference, RouteSpec,
};
use super::policy::{Policy, PolicySpec};
use crate::objects::{ConfigMap, Metadata, lenient};

lenient! {
    struct ObjectMetadata { uid: Box<str>, resource_version: Box<str>, generation: i64, creation_timestamp: Option<Timestamp> }
}

/// What every object has besides its spec.
pub(crate) struct Head {
    pub(crate) api_version: Box<str>,
    pub(crate) metadata: ObjectMetadata,
    pub(super) status: Option<Box<RawValue>>,
    /// A hash of the status that this version of the object has been found to have, or has been sent.
    pub(super) settled_status: Cell<Option<u64>>,
}

impl Head {
    /// Returns the time by which the oldest object wins. An object in a file is the newest.
    pub(super) fn created(&self) -> Timestamp {
        self.metadata.creation_timestamp.unwrap_or(Timestamp::MAX)
    }
}

pub(crate) struct Object<S> {
    pub(crate) head: Head,
    pub(crate) spec: S,
}

impl<'de, S: Deserialize<'de> + Default> Deserialize<'de> for Object<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Sent<S: Default> {
            api_version: Box<str>,
            metadata: ObjectMetadata,
            spec: S,
            status: Option<Box<RawValue>>,
        }
        let Sent { api_version, metadata, spec, status } = Sent::deserialize(deserializer)?;
        Ok(Self {
            head: Head { api_version, metadata, status, settled_status: Cell::new(None) },
            spec,
        })
    }
}

/// Orders objects as Gateway API settles their conflicts: by age, and then by `NAMESPACE/NAME`.
pub(super) fn by_precedence(
    (created, key): (Timestamp, &ObjectKey),
    (other_created, other): (Timestamp, &ObjectKey),
) -> std::cmp::Ordering {
    fn text(key: &ObjectKey) -> impl Iterator<Item = u8> {
        key.namespace.bytes().chain([b'/']).chain(key.name.bytes())
    }
    created.cmp(&other_created).then_with(|| text(key).cmp(text(other)))
}

/// Something that a translation has read. It is a hash, since a collision only causes needless work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Dependency(u64);

impl Dependency {
    /// Stands for one object, or with an empty name for all objects of the kind in a namespace.
    pub(super) fn on(kind: &str, namespace: &str, name: &str) -> Self {
        Self(foldhash::fast::FixedState::default().hash_one((kind, namespace, name)))
    }
}

/// The objects that want to name an object of another namespace.
#[derive(Clone, Copy)]
pub(crate) struct Referrer<'a> {
    pub(crate) group: &'a str,
    pub(crate) kind: &'a str,
    pub(crate) namespace: &'a str,
}

/// What has changed since the last translation.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) is_everything: bool,
    has_policies: bool,
    pub(super) dependencies: HashSet<Dependency>,
    pub(super) routes: HashSet<KindKey>,
}

impl Changes {
    /// Returns whether the spec of an object with a status has changed.
    pub(super) fn is_pending(&self) -> bool {
        self.is_everything || self.has_policies || !self.routes.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct GatewayObjects {
    pub(crate) classes: BTreeMap<ObjectKey, Object<ClassSpec>>,
    pub(crate) gateways: BTreeMap<ObjectKey, Object<GatewaySpec>>,
    pub(super) listener_sets: BTreeMap<ObjectKey, Object<ListenerSetSpec>>,
    pub(super) routes: BTreeMap<KindKey, Object<RouteSpec>>,
    pub(super) grants: BTreeMap<ObjectKey, Object<GrantSpec>>,
    pub(super) backend_tls: BTreeMap<ObjectKey, Object<BackendTlsSpec>>,
    pub(super) policy_objects: BTreeMap<ObjectKey, Object<PolicySpec>>,
    pub(super) policies: BTreeMap<ObjectKey, Arc<Policy>>,
    pub(super) namespaces: HashMap<Arc<str>, BTreeMap<String, String>>,
    /// The key `ca.crt` of each ConfigMap that has one.
    pub(super) ca_bundles: HashMap<ObjectKey, String>,
    /// The IngressClasses of towline, each of which stands for one edge.
    pub(crate) edges: BTreeMap<Arc<str>, Metadata>,
    /// The routes whose status may have to be written.
    pub(super) unsettled_routes: HashSet<KindKey>,
    pub(super) changes: Changes,
    /// Whether any object has been stored since this was last reset, if only with a new status.
    pub(crate) is_touched: bool,
}

/// Stores or removes an object, and returns whether more than its status has changed.
fn replace<K: Ord, S: PartialEq>(
    all: &mut BTreeMap<K, Object<S>>,
    key: K,
    new: Option<Object<S>>,
) -> bool {
    fn identity<S>(object: &Object<S>) -> (&str, i64, &S) {
        (&object.head.metadata.uid, object.head.metadata.generation, &object.spec)
    }
    let is_changed = all.get(&key).map(identity) != new.as_ref().map(identity);
    match new {
        Some(new) => all.insert(key, new),
        None => all.remove(&key),
    };
    is_changed
}

impl GatewayObjects {
    /// Stores an object, or removes it.
    pub(crate) fn set<'de, D: Deserializer<'de>>(
        &mut self,
        kind: Kind,
        key: ObjectKey,
        object: Option<D>,
    ) -> Result<(), D::Error> {
        fn read<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
            from: Option<D>,
        ) -> Result<Option<T>, D::Error> {
            from.map(T::deserialize).transpose()
        }
        self.is_touched = true;
        let own = key.clone();
        let is_changed = match kind {
            Kind::GatewayClass => replace(&mut self.classes, own, read(object)?),
            Kind::Gateway => replace(&mut self.gateways, own, read(object)?),
            Kind::ListenerSet => replace(&mut self.listener_sets, own, read(object)?),
            Kind::ReferenceGrant => replace(&mut self.grants, own, read(object)?),
            Kind::BackendTlsPolicy => replace(&mut self.backend_tls, own, read(object)?),
            Kind::EdgePolicy => replace(&mut self.policy_objects, own, read(object)?),
            _ => {
                let route = read(object)?;
                match route {
                    Some(_) => self.unsettled_routes.insert((kind, key.clone())),
                    None => self.unsettled_routes.remove(&(kind, key.clone())),
                };
                replace(&mut self.routes, (kind, own), route)
            }
        };
        self.changes.has_policies |=
            is_changed && matches!(kind, Kind::BackendTlsPolicy | Kind::EdgePolicy);
        match kind {
            _ if !is_changed => {}
            Kind::GatewayClass | Kind::Gateway | Kind::ListenerSet => self.note_everything(),
            Kind::ReferenceGrant | Kind::BackendTlsPolicy => {
                self.note(kind.name(), &key.namespace, "")
            }
            Kind::EdgePolicy => self.read_policy(key),
            _ => drop(self.changes.routes.insert((kind, key))),
        }
        Ok(())
    }

    /// Parses a policy that has changed, and notes the change for its former and its present targets.
    fn read_policy(&mut self, key: ObjectKey) {
        self.note(Kind::EdgePolicy.name(), &key.namespace, &key.name);
        let new = self
            .policy_objects
            .get(&key)
            .map(|object| Arc::new(Policy::read(&key, object.head.created(), &object.spec)));
        for policy in self.policies.remove(&key).iter().chain(&new) {
            for (kind, target) in policy.targets().map(|(target, _)| target) {
                self.note(kind.name(), &target.namespace, &target.name);
            }
        }
        self.policies.extend(new.map(|policy| (key, policy)));
    }

    pub(crate) fn head(&self, kind: Kind, key: &ObjectKey) -> Option<&Head> {
        Some(match kind {
            Kind::GatewayClass => &self.classes.get(key)?.head,
            Kind::Gateway => &self.gateways.get(key)?.head,
            Kind::ListenerSet => &self.listener_sets.get(key)?.head,
            Kind::ReferenceGrant => &self.grants.get(key)?.head,
            Kind::BackendTlsPolicy => &self.backend_tls.get(key)?.head,
            Kind::EdgePolicy => &self.policy_objects.get(key)?.head,
            _ => &self.routes.get(&(kind, key.clone()))?.head,
        })
    }

    /// Returns whether a ReferenceGrant lets `from` name `to`, which is an object of the core group. With
    /// `is_partial`, a namespace whose grants are unknown is assumed to have the right one.
    pub(crate) fn is_granted(
        &self,
        from: Referrer<'_>,
        kind: &str,
        to: &ObjectKey,
        is_partial: bool,
    ) -> bool {
        let is_source = |source: &Reference| {
            source.group.as_deref() == Some(from.group)
                && source.kind.as_deref() == Some(from.kind)
                && source.namespace.as_deref() == Some(from.namespace)
        };
        let is_target = |target: &Reference| {
            target.core_kind("") == Some(kind)
                && (target.name.is_empty() || *target.name == *to.name)
        };
        let allows =
            |grant: &GrantSpec| grant.from.iter().any(is_source) && grant.to.iter().any(is_target);
        let grants = self.grants.range(ObjectKey::new(&to.namespace, "")..);
        let mut grants = grants.take_while(|(key, _)| key.namespace == to.namespace).peekable();
        is_partial && grants.peek().is_none() || grants.any(|(_, grant)| allows(&grant.spec))
    }

    fn note(&mut self, kind: &str, namespace: &str, name: &str) {
        // Without a class nothing is translated, and the first class changes everything.
        if !self.classes.is_empty() && !self.changes.is_everything {
            self.changes.dependencies.insert(Dependency::on(kind, namespace, name));
        }
    }

    pub(crate) fn note_everything(&mut self) {
        self.changes.is_everything = true;
    }

    pub(crate) fn note_service(&mut self, key: &ObjectKey) {
        self.note("Service", &key.namespace, &key.name);
    }

    pub(crate) fn note_secret(&mut self, key: &ObjectKey) {
        self.note("Secret", &key.namespace, &key.name);
    }

    pub(crate) fn note_config_map(&mut self, key: &ObjectKey) {
        self.note("ConfigMap", &key.namespace, &key.name);
    }

    pub(crate) fn set_ca_bundle(&mut self, key: &ObjectKey, map: Option<&ConfigMap>) {
        let bundle = map.and_then(|map| map.text("ca.crt"));
        if self.ca_bundles.remove(key) != bundle {
            self.note_config_map(key);
        }
        self.ca_bundles.extend(bundle.map(|bundle| (key.clone(), bundle)));
    }

    pub(crate) fn set_namespace(
        &mut self,
        name: Arc<str>,
        labels: Option<BTreeMap<String, String>>,
    ) {
        if self.namespaces.remove(&name) != labels {
            self.note("Namespace", "", &name);
        }
        self.namespaces.extend(labels.map(|labels| (name, labels)));
    }

    pub(crate) fn set_edge(&mut self, key: &ObjectKey, class: Option<Metadata>) {
        if self.edges.remove(&key.name).is_some() != class.is_some() {
            self.note_everything();
        }
        self.edges.extend(class.map(|class| (key.name.clone(), class)));
    }

    /// Forgets the objects of Gateway API's kinds, before they are listed from the start.
    pub(crate) fn clear(&mut self) {
        let Self { ca_bundles, edges, .. } = std::mem::take(self);
        *self = Self { ca_bundles, edges, ..Self::default() };
    }
}
