//! What the cluster holds, kept ready for building a route table. It does no I/O.

mod sources;
mod tracked;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use towline_api::{Namespace, ObjectName};
use towline_kube::ObjectKey;
use towline_proxy::Host;
use towline_waf::RuleSet;

use self::tracked::{CLASS_ANNOTATION, TrackedIngress};
use crate::cluster::Cluster;
use crate::firewall::Firewalls;
use crate::gateway::{
    ClassSelection, Exposures, GatewayObjects, Referrer, StatusWrite, Translator,
};
use crate::ingress::{CompileInput, CompiledIngress, ContestedHosts, Translation, compile};
use crate::nginx_defaults::{NginxConfigMapChoice, NginxDefaults};
use crate::objects::reader_of;
use crate::objects::{CONTROLLER, ConfigMap, Ingress, IngressClass, Secret, Service};
use crate::secret::ParsedSecret;
use crate::settings::{Annotations, is_setting};
use crate::stream_services::{StreamConfigMaps, StreamServices};

/// The annotation that makes an IngressClass the cluster's default.
pub const DEFAULT_CLASS_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";

/// Which Ingresses an edge serves, and what they may do.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// The IngressClass to serve. With `None`, every Ingress is served.
    pub class: Option<ObjectName>,
    /// Whether Ingresses with no class are served even if the IngressClass is not marked as the default.
    pub default_class: bool,
    /// The namespace whose Ingresses and marked ConfigMaps give the defaults for all namespaces.
    pub settings_namespace: Option<Namespace>,
    /// What to do with ingress-nginx's ConfigMap, or `None` if the operator has not decided.
    pub nginx_configmap: Option<NginxConfigMapChoice>,
    /// Whether a Service of the type ExternalName may be a backend.
    pub allow_external_names: bool,
    /// Whether the class counts even if it is another controller's, as before a migration.
    pub takes_any_class: bool,
    /// If set, this one Gateway is served, and no Ingress.
    pub only_gateway: Option<ObjectKey>,
    /// The ConfigMaps that list the TCP and UDP ports to relay.
    pub stream_services: StreamConfigMaps,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) selection: Selection,
    pub(crate) ingresses: BTreeMap<ObjectKey, TrackedIngress>,
    pub(crate) cluster: Cluster,
    pub(crate) nginx: NginxDefaults,
    pub(crate) gateway_objects: GatewayObjects,
    pub(crate) gateways: Translator,
    pub(crate) stream_services: StreamServices,
    /// Whether the settings of Ingresses keep the values that they were made of.
    pub(crate) keeps_values: bool,
    /// The hosts, each with a namespace, whose host-wide settings have changed since the last table.
    changed_hosts: HashSet<(Arc<str>, Host)>,
    class: Option<IngressClass>,
    /// Whether the last table is out of date.
    pub(crate) is_changed: bool,
}

impl Snapshot {
    pub(crate) fn new(selection: Selection) -> Self {
        let firewalls =
            Firewalls::new(selection.settings_namespace.as_ref().map(Namespace::as_str));
        let cluster = Cluster::new(firewalls, selection.allow_external_names);
        let nginx = NginxDefaults::new(selection.nginx_configmap.clone());
        Self { selection, cluster, nginx, is_changed: true, ..Self::default() }
    }

    fn gives_defaults(&self, key: &ObjectKey) -> bool {
        self.selection
            .settings_namespace
            .as_ref()
            .is_some_and(|namespace| namespace.as_str() == &*key.namespace)
    }

    fn forget(&mut self, is_stale: impl Fn(&CompiledIngress) -> bool) {
        self.ingresses
            .values_mut()
            .for_each(|known| drop(known.compiled.take_if(|compiled| is_stale(compiled))));
        self.is_changed = true;
    }

    pub(crate) fn set_ingress(&mut self, key: ObjectKey, ingress: Option<Ingress>) {
        if self.selection.only_gateway.is_some() {
            return;
        }
        let earlier = self.ingresses.remove(&key);
        let hosts_before =
            Vec::from_iter(earlier.iter().flat_map(TrackedIngress::hosts_with_settings));
        if let Some(mut ingress) = ingress {
            ingress.metadata.annotations.retain(|name, _| {
                is_setting(name) || name == CLASS_ANNOTATION || reader_of(name).is_some()
            });
            let known = match earlier {
                Some(known)
                    if (&known.ingress.metadata, &known.ingress.spec)
                        == (&ingress.metadata, &ingress.spec) =>
                {
                    self.ingresses.insert(key, TrackedIngress { ingress, ..known });
                    return;
                }
                earlier => TrackedIngress {
                    annotations: TrackedIngress::annotations(&key, &ingress),
                    firewalls: earlier
                        .as_ref()
                        .map(|known| known.firewalls.clone())
                        .unwrap_or_default(),
                    stats: earlier.map(|known| known.stats).unwrap_or_default(),
                    compiled: None,
                    ingress,
                },
            };
            self.ingresses.insert(key.clone(), known);
        }
        let hosts =
            self.ingresses.get(&key).into_iter().flat_map(TrackedIngress::hosts_with_settings);
        self.changed_hosts
            .extend(hosts.chain(hosts_before).map(|host| (key.namespace.clone(), host)));
        self.is_changed = true;
        if self.gives_defaults(&key) {
            self.forget(|_| true);
        }
    }

    pub(crate) fn set_class(&mut self, key: &ObjectKey, class: Option<IngressClass>) {
        let own = class.as_ref().filter(|class| class.spec.controller == CONTROLLER);
        self.gateway_objects.set_edge(key, own.map(|class| class.metadata.clone()));
        if self.selection.class.as_ref().is_some_and(|own| own.as_str() == &*key.name)
            && self.class != class
        {
            self.class = class;
            self.forget(|_| true);
        }
    }

    /// Returns the controller that the class belongs to, if that is not towline.
    pub(crate) fn class_holder(&self) -> Option<&str> {
        let class = self.class.as_ref().filter(|_| !self.selection.takes_any_class)?;
        Some(&*class.spec.controller).filter(|controller| *controller != CONTROLLER)
    }

    pub(crate) fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        if self.cluster.services.get(&key).map(|known| &known.spec)
            != service.as_ref().map(|new| &new.spec)
        {
            self.gateway_objects.note_service(&key);
        }
        self.cluster.set_service(key, service);
    }

    /// Brings the translation of Gateways up to date, and returns whether it has changed.
    pub(crate) fn translate_gateways(&mut self) -> bool {
        let Selection { class, takes_any_class, only_gateway, .. } = &self.selection;
        let classes = ClassSelection {
            own: class.as_ref().map(ObjectName::as_str),
            takes_any_controller: *takes_any_class,
            only_gateway: only_gateway.as_ref(),
        };
        self.gateways.update(&mut self.gateway_objects, &mut self.cluster, classes)
    }

    /// Returns the status writes that are due. See [`Translator::status_writes`].
    pub(crate) fn status_writes(
        &mut self,
        exposures: &Exposures,
        limit: usize,
        now: Timestamp,
    ) -> Vec<StatusWrite> {
        self.gateways.status_writes(&mut self.gateway_objects, exposures, limit, now)
    }

    pub(crate) fn set_secret(&mut self, key: ObjectKey, secret: Option<Secret>) {
        let earlier = self.cluster.secrets.remove(&key);
        let is_of_use = |secret: &Secret| {
            [&secret.data, &secret.string_data].iter().any(|data| **data != Default::default())
        };
        let parsed = match (secret, earlier) {
            (Some(secret), Some(earlier)) if secret == earlier.secret => {
                self.cluster.secrets.insert(key, earlier);
                return;
            }
            (secret, None) if !secret.as_ref().is_some_and(is_of_use) => return,
            (secret, earlier) => secret.map(|secret| ParsedSecret::new(secret, earlier.as_ref())),
        };
        self.cluster.secrets.extend(parsed.map(|parsed| (key.clone(), parsed)));
        self.gateway_objects.note_secret(&key);
        self.forget(|compiled| compiled.dependencies.secrets.contains(&key));
    }

    pub(crate) fn set_config_map(&mut self, key: ObjectKey, map: Option<ConfigMap>) {
        let is_for_all = self.gives_defaults(&key);
        let namespace = key.namespace.clone();
        if self.nginx.set(&key, map.as_ref()) {
            self.forget(|_| true);
        }
        self.gateway_objects.set_ca_bundle(&key, map.as_ref());
        self.stream_services.set(&self.selection.stream_services, &key, map.as_ref());
        let is_read = |compiled: &CompiledIngress| compiled.dependencies.config_maps.contains(&key);
        if self.cluster.set_header_map(&key, map.as_ref())
            && self.served().any(|(.., compiled)| is_read(compiled))
        {
            self.forget(is_read);
        }
        if self.cluster.firewalls.set_map(key.clone(), map) {
            self.gateway_objects.note_config_map(&key);
            self.forget(|compiled| {
                is_for_all
                    || compiled
                        .claims
                        .iter()
                        .any(|claim| claim.ingress_host.ingress.namespace == namespace)
            });
        }
    }

    /// Has the Ingresses that depend on a ReferenceGrant compiled again.
    pub(crate) fn note_grants(&mut self) {
        if self.served().any(|(.., compiled)| compiled.dependencies.has_grants) {
            self.forget(|compiled| compiled.dependencies.has_grants);
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Arc<RuleSet>) {
        self.cluster.firewalls.install(rules);
        self.gateway_objects.note_everything();
        self.forget(|_| true);
    }

    /// Returns whether the Ingress's class is this edge's, or `None` if the Ingress has no class.
    fn has_own_class(&self, known: &TrackedIngress) -> Option<bool> {
        let Some(own) = &self.selection.class else { return Some(true) };
        Some(known.class()? == own.as_str() && self.class_holder().is_none())
    }

    /// Returns, for each host of an Ingress, the other Ingresses in `with_settings` with that host and
    /// namespace.
    fn neighbours(
        &self,
        key: &ObjectKey,
        with_settings: &HashMap<(Arc<str>, Host), Vec<ObjectKey>>,
    ) -> BTreeMap<Host, Vec<(ObjectKey, Annotations)>> {
        let with_annotations = |other: &ObjectKey| {
            Some((other.clone(), self.ingresses.get(other)?.annotations.clone()))
        };
        let of_host = |host: Host| {
            let all = with_settings.get(&(key.namespace.clone(), host.clone()))?;
            Some((
                host,
                all.iter().filter(|other| *other != key).filter_map(with_annotations).collect(),
            ))
        };
        let hosts = self.ingresses.get(key).into_iter().flat_map(|known| known.ingress.hosts());
        hosts.filter_map(of_host).collect()
    }

    pub(crate) fn table(
        &mut self,
        stored_owners: &ContestedHosts,
        last: &Translation,
    ) -> Translation {
        self.nginx.has_stopped_looking = true;
        let changed = std::mem::take(&mut self.changed_hosts);
        for (key, known) in self.ingresses.iter_mut().filter(|_| !changed.is_empty()) {
            if known.ingress.hosts().any(|host| changed.contains(&(key.namespace.clone(), host))) {
                known.compiled = None;
            }
        }
        let is_marked = |class: &IngressClass| {
            class
                .metadata
                .annotations
                .get(DEFAULT_CLASS_ANNOTATION)
                .is_some_and(|value| value == "true")
        };
        let is_default = self.selection.default_class
            || self.class_holder().is_none() && self.class.as_ref().is_some_and(is_marked);
        let all =
            || self.ingresses.iter().map(|(key, known)| (key, known, self.has_own_class(known)));
        let sources =
            all().filter(|(key, _, is_own)| self.gives_defaults(key) && is_own.unwrap_or(true));
        let defaults: Vec<_> = sources.map(|(_, known, _)| known.annotations.clone()).collect();
        let stale = all()
            .filter(|(_, known, is_own)| known.compiled.is_none() && is_own.unwrap_or(is_default));
        let stale: Vec<_> =
            stale.map(|(key, ..)| (key.clone(), self.gives_defaults(key))).collect();

        let mut with_settings: HashMap<_, Vec<ObjectKey>> = HashMap::new();
        let sources = self.ingresses.iter().filter(|(_, known)| known.annotations.has_host_wide);
        for (key, known) in
            sources.filter(|(_, known)| self.has_own_class(known).unwrap_or(is_default))
        {
            for host in HashSet::<Host>::from_iter(known.hosts_with_settings()) {
                with_settings.entry((key.namespace.clone(), host)).or_default().push(key.clone());
            }
        }

        let defaults: Vec<_> = defaults.iter().collect();
        for (key, is_default) in &stale {
            let neighbours = self.neighbours(key, &with_settings);
            let Some(known) = self.ingresses.get_mut(key) else { continue };
            let TrackedIngress { ingress, annotations, stats, firewalls, .. } = &*known;
            let is_partial = self.cluster.is_partial;
            let from =
                Referrer { group: "networking.k8s.io", kind: "Ingress", namespace: &key.namespace };
            let is_granted = |kind: &str, to: &ObjectKey| {
                self.gateway_objects.is_granted(from, kind, to, is_partial)
            };
            let source = CompileInput {
                is_granted: &is_granted,
                key,
                ingress,
                annotations,
                written_for: known.written_for(),
                has_class: known.class().is_some(),
                nginx: &self.nginx,
                defaults: &defaults,
                neighbours: &neighbours,
                is_default: *is_default,
                keeps_values: self.keeps_values,
                stats,
                firewalls,
            };
            known.firewalls = known.compiled.insert(compile(source, &mut self.cluster)).firewalls();
        }
        self.cluster.sweep();
        self.is_changed = false;
        let claims = self.served().flat_map(|(_, _, compiled)| &compiled.claims);
        let mut table = Translation::build(claims, &self.cluster.secrets, stored_owners, last);
        table.stats =
            self.served().map(|(key, known, _)| (key.clone(), known.stats.clone())).collect();
        table
    }

    pub(crate) fn served(
        &self,
    ) -> impl Iterator<Item = (&ObjectKey, &TrackedIngress, &CompiledIngress)> {
        self.ingresses
            .iter()
            .filter_map(|(key, known)| Some((key, known, known.compiled.as_ref()?)))
    }

    /// Returns the classless Ingresses that give defaults without being served. Their findings are
    /// reported too.
    pub(crate) fn unserved_defaults(&self) -> impl Iterator<Item = (&ObjectKey, &Annotations)> {
        let sources = self.ingresses.iter().filter(|(key, known)| {
            known.compiled.is_none()
                && self.gives_defaults(key)
                && self.has_own_class(known).is_none()
        });
        sources.map(|(key, known)| (key, &known.annotations))
    }

    /// Returns the Ingresses with settings in the settings namespace, if all of them are of other
    /// classes.
    pub(crate) fn lost_defaults(&self) -> Vec<&ObjectKey> {
        let has_settings = |known: &TrackedIngress| {
            known.ingress.metadata.annotations.keys().any(|name| is_setting(name))
        };
        let sources = Vec::from_iter(
            self.ingresses
                .iter()
                .filter(|(key, known)| self.gives_defaults(key) && has_settings(known)),
        );
        let is_lost = sources.iter().all(|(_, known)| self.has_own_class(known) == Some(false));
        sources.into_iter().filter(|_| is_lost).map(|(key, _)| key).collect()
    }
}
