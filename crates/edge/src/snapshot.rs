//! What the cluster holds, kept ready for building a route table. It does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};

use towline_api::{Namespace, ObjectName};
use towline_kube::ObjectKey;
use towline_waf::{Firewall, Rules};

use crate::backend::Backend;
use crate::finding::Finding;
use crate::firewall::{Firewalls, Shield, Wish};
use crate::host::Host;
use crate::metrics::Tally;
use crate::nginx_defaults::{NginxChoice, NginxDefaults};
use crate::objects::{ConfigMap, EndpointSlice, Ingress, IngressClass, Port, Secret, Service};
use crate::passwords::Passwords;
use crate::settings::{Annotations, Product, is_setting};
use crate::table::{Compiled, Contested, Source, Surroundings, Table, compile};
use crate::vault::Vault;

pub const CONTROLLER: &str = "towline.dev/edge";
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
pub const DEFAULT_CLASS_MARK: &str = "ingressclass.kubernetes.io/is-default-class";

/// Which Ingresses an edge serves, and what they may do.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// None for every Ingress.
    pub class: Option<ObjectName>,
    pub default_class: bool,
    pub settings_namespace: Option<Namespace>,
    /// None until the operator has said what to do with ingress-nginx's ConfigMap.
    pub nginx_configmap: Option<NginxChoice>,
    pub allow_external_names: bool,
    /// Whether the class counts even if it is another controller's, as before a migration.
    pub takes_any_class: bool,
}

pub(crate) struct Known {
    pub(crate) ingress: Ingress,
    pub(crate) annotations: Annotations,
    tally: Arc<Tally>,
    /// They stay in use if its rules go bad.
    firewalls: BTreeMap<Host, Arc<Firewall>>,
    /// None if it is not served, or has changed since the last table.
    pub(crate) compiled: Option<Compiled>,
}

impl Known {
    /// The hosts for all of which it has settings.
    fn hosts_with_settings(&self) -> impl Iterator<Item = Host> {
        self.ingress.hosts().filter(|_| self.annotations.has_host_wide)
    }

    fn class(&self) -> Option<&str> {
        let Ingress { spec, metadata, .. } = &self.ingress;
        spec.ingress_class_name
            .as_ref()
            .or(metadata.annotations.get(CLASS_ANNOTATION))
            .map(|its| &**its)
    }

    /// Whether only its class says that its `ImplementationSpecific` paths are prefixes.
    pub(crate) fn widens_with_its_class(&self) -> bool {
        let mut paths = self.ingress.spec.rules.iter().flat_map(|rule| &rule.http.paths);
        self.written_for() != self.annotations.written_for
            && paths.any(|path| {
                path.path_type == "ImplementationSpecific"
                    && !path.path.is_empty()
                    && !path.path.ends_with('/')
            })
    }

    fn written_for(&self) -> Option<Product> {
        self.annotations.written_for.or((self.class() == Some("nginx")).then_some(Product::Nginx))
    }
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) services: HashMap<ObjectKey, Service>,
    pub(crate) secrets: HashMap<ObjectKey, Vault>,
    /// By Service, and then by their own name.
    slices: HashMap<ObjectKey, BTreeMap<Arc<str>, EndpointSlice>>,
    slice_services: HashMap<ObjectKey, ObjectKey>,
    backends: HashMap<ObjectKey, Vec<(Port, Weak<Backend>)>>,
    firewalls: Firewalls,
    allow_external_names: bool,
    /// As in a file, which need not hold all that it names.
    pub(crate) is_partial: bool,
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) selection: Selection,
    pub(crate) ingresses: BTreeMap<ObjectKey, Known>,
    pub(crate) cluster: Cluster,
    pub(crate) nginx: NginxDefaults,
    /// The hosts, each with a namespace, whose host-wide settings have changed since the last table.
    changed_hosts: HashSet<(Arc<str>, Host)>,
    class: Option<IngressClass>,
    /// Whether the last table is out of date.
    pub(crate) is_changed: bool,
}

impl Cluster {
    fn fill(&self, backend: &Backend, key: &ObjectKey, port: &Port) {
        let service = self
            .services
            .get(key)
            .filter(|service| self.allow_external_names || service.spec.external_name.is_empty());
        backend.refresh(service, port, self.slices.get(key).into_iter().flat_map(BTreeMap::values));
    }

    fn refresh(&self, service: &ObjectKey) {
        for (port, backend) in self.backends.get(service).into_iter().flatten() {
            backend.upgrade().inspect(|backend| self.fill(backend, service, port));
        }
    }

    pub(crate) fn set_service(&mut self, key: ObjectKey, service: Option<Service>) {
        match service {
            Some(service) => self.services.insert(key.clone(), service),
            None => self.services.remove(&key),
        };
        self.refresh(&key);
    }

    pub(crate) fn set_slice(&mut self, key: ObjectKey, slice: Option<EndpointSlice>) {
        let earlier = self.slice_services.remove(&key);
        if let Some((service, slices)) =
            earlier.as_ref().and_then(|service| Some((service, self.slices.get_mut(service)?)))
        {
            slices.remove(&key.name);
            if slices.is_empty() {
                self.slices.remove(service);
            }
        }
        let later = slice.map(|slice| {
            let service = ObjectKey::new(&key.namespace, &slice.metadata.labels.service);
            self.slices.entry(service.clone()).or_default().insert(key.name.clone(), slice);
            self.slice_services.insert(key, service.clone());
            service
        });
        // Only now, so that no request sees the Service without the slice that has been replaced.
        later
            .iter()
            .chain(earlier.iter().filter(|_| earlier != later))
            .for_each(|service| self.refresh(service));
    }
}

impl Surroundings for Cluster {
    fn backend(&mut self, service: &ObjectKey, port: &Port) -> Arc<Backend> {
        let ports = self.backends.entry(service.clone()).or_default();
        if let Some(known) =
            ports.iter().filter(|(its, _)| its == port).find_map(|(_, backend)| backend.upgrade())
        {
            return known;
        }
        let backend = Arc::default();
        ports.push((port.clone(), Arc::downgrade(&backend)));
        self.fill(&backend, service, port);
        backend
    }

    fn passwords(&self, secret: &ObjectKey) -> Result<Option<Arc<Passwords>>, String> {
        match self.secrets.get(secret) {
            Some(vault) => vault.passwords().map(Some),
            None if self.is_partial => Ok(None),
            None => Err("it does not exist, or has no key named auth".to_owned()),
        }
    }

    fn shield(&mut self, wish: &Wish<'_>) -> (Option<Shield>, Vec<Finding>) {
        self.firewalls.shield(wish, self.is_partial)
    }
}

impl Snapshot {
    pub(crate) fn new(selection: Selection) -> Self {
        let cluster = Cluster {
            allow_external_names: selection.allow_external_names,
            firewalls: Firewalls::new(selection.settings_namespace.as_ref().map(Namespace::as_str)),
            ..Cluster::default()
        };
        let nginx = NginxDefaults::new(selection.nginx_configmap.clone());
        Self { selection, cluster, nginx, is_changed: true, ..Self::default() }
    }

    fn gives_defaults(&self, key: &ObjectKey) -> bool {
        self.selection
            .settings_namespace
            .as_ref()
            .is_some_and(|namespace| namespace.as_str() == &*key.namespace)
    }

    fn forget(&mut self, is_stale: impl Fn(&Compiled) -> bool) {
        self.ingresses
            .values_mut()
            .for_each(|known| drop(known.compiled.take_if(|compiled| is_stale(compiled))));
        self.is_changed = true;
    }

    pub(crate) fn set_ingress(&mut self, key: ObjectKey, ingress: Option<Ingress>) {
        let earlier = self.ingresses.remove(&key);
        let hosts_before = Vec::from_iter(earlier.iter().flat_map(Known::hosts_with_settings));
        if let Some(mut ingress) = ingress {
            ingress
                .metadata
                .annotations
                .retain(|name, _| is_setting(name) || name == CLASS_ANNOTATION);
            let known = match earlier {
                Some(known)
                    if (&known.ingress.metadata, &known.ingress.spec)
                        == (&ingress.metadata, &ingress.spec) =>
                {
                    self.ingresses.insert(key, Known { ingress, ..known });
                    return;
                }
                earlier => Known {
                    annotations: Annotations::read(&key.namespace, &ingress.metadata.annotations),
                    firewalls: earlier
                        .as_ref()
                        .map(|known| known.firewalls.clone())
                        .unwrap_or_default(),
                    tally: earlier.map(|known| known.tally).unwrap_or_default(),
                    compiled: None,
                    ingress,
                },
            };
            self.ingresses.insert(key.clone(), known);
        }
        let hosts = self.ingresses.get(&key).into_iter().flat_map(Known::hosts_with_settings);
        self.changed_hosts
            .extend(hosts.chain(hosts_before).map(|host| (key.namespace.clone(), host)));
        self.is_changed = true;
        if self.gives_defaults(&key) {
            self.forget(|_| true);
        }
    }

    pub(crate) fn set_class(&mut self, key: &ObjectKey, class: Option<IngressClass>) {
        if self.selection.class.as_ref().is_some_and(|own| own.as_str() == &*key.name)
            && self.class != class
        {
            self.class = class;
            self.forget(|_| true);
        }
    }

    /// The controller that the class belongs to, if that is another.
    pub(crate) fn class_holder(&self) -> Option<&str> {
        let class = self.class.as_ref().filter(|_| !self.selection.takes_any_class)?;
        Some(&*class.spec.controller).filter(|controller| *controller != CONTROLLER)
    }

    pub(crate) fn set_secret(&mut self, key: ObjectKey, secret: Option<Secret>) {
        let earlier = self.cluster.secrets.remove(&key);
        let is_of_use = |secret: &Secret| {
            [&secret.data, &secret.string_data].iter().any(|data| **data != Default::default())
        };
        let vault = match (secret, earlier) {
            (Some(secret), Some(earlier)) if secret == earlier.secret => {
                self.cluster.secrets.insert(key, earlier);
                return;
            }
            (secret, None) if !secret.as_ref().is_some_and(is_of_use) => return,
            (secret, earlier) => secret.map(|secret| Vault::new(secret, earlier.as_ref())),
        };
        self.cluster.secrets.extend(vault.map(|vault| (key.clone(), vault)));
        self.forget(|compiled| compiled.password_secrets.contains(&key));
    }

    pub(crate) fn set_config_map(&mut self, key: ObjectKey, map: Option<ConfigMap>) {
        let (is_for_all, namespace) = (self.gives_defaults(&key), key.namespace.clone());
        if self.nginx.set(&key, map.as_ref()) {
            self.forget(|_| true);
        }
        if self.cluster.firewalls.set_map(key, map) {
            self.forget(|compiled| {
                is_for_all
                    || compiled.claims.iter().any(|claim| claim.site.ingress.namespace == namespace)
            });
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Arc<Rules>) {
        self.cluster.firewalls.install(rules);
        self.forget(|_| true);
    }

    /// None if it has no class, and otherwise whether that is this edge's.
    fn has_own_class(&self, known: &Known) -> Option<bool> {
        let Some(own) = &self.selection.class else { return Some(true) };
        Some(known.class()? == own.as_str() && self.class_holder().is_none())
    }

    /// For each host of an Ingress, the others in `with_settings` that have that host and its namespace.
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

    pub(crate) fn table(&mut self, remembered: &Contested, last: &Table) -> Table {
        self.nginx.has_stopped_looking = true;
        let changed = std::mem::take(&mut self.changed_hosts);
        for (key, known) in self.ingresses.iter_mut().filter(|_| !changed.is_empty()) {
            if known.ingress.hosts().any(|host| changed.contains(&(key.namespace.clone(), host))) {
                known.compiled = None;
            }
        }
        let is_marked = |class: &IngressClass| {
            class.metadata.annotations.get(DEFAULT_CLASS_MARK).is_some_and(|value| value == "true")
        };
        let is_default = self.selection.default_class
            || self.class_holder().is_none() && self.class.as_ref().is_some_and(is_marked);
        let all =
            || self.ingresses.iter().map(|(key, known)| (key, known, self.has_own_class(known)));
        let givers =
            all().filter(|(key, _, is_own)| self.gives_defaults(key) && is_own.unwrap_or(true));
        let defaults: Vec<_> = givers.map(|(_, known, _)| known.annotations.clone()).collect();
        let stale = all()
            .filter(|(_, known, is_own)| known.compiled.is_none() && is_own.unwrap_or(is_default));
        let stale: Vec<_> =
            stale.map(|(key, ..)| (key.clone(), self.gives_defaults(key))).collect();

        let mut with_settings: HashMap<_, Vec<ObjectKey>> = HashMap::new();
        let givers = self.ingresses.iter().filter(|(_, known)| known.annotations.has_host_wide);
        for (key, known) in
            givers.filter(|(_, known)| self.has_own_class(known).unwrap_or(is_default))
        {
            for host in HashSet::<Host>::from_iter(known.hosts_with_settings()) {
                with_settings.entry((key.namespace.clone(), host)).or_default().push(key.clone());
            }
        }

        let defaults: Vec<_> = defaults.iter().collect();
        for (key, is_default) in &stale {
            let neighbours = self.neighbours(key, &with_settings);
            let Some(known) = self.ingresses.get_mut(key) else { continue };
            let Known { ingress, annotations, tally, firewalls, .. } = &*known;
            let source = Source {
                key,
                ingress,
                annotations,
                written_for: known.written_for(),
                has_class: known.class().is_some(),
                nginx: &self.nginx,
                defaults: &defaults,
                neighbours: &neighbours,
                is_default: *is_default,
                tally,
                firewalls,
            };
            known.firewalls = known.compiled.insert(compile(source, &mut self.cluster)).firewalls();
        }
        self.cluster.firewalls.sweep();
        self.cluster.backends.retain(|_, ports| {
            ports.retain(|(_, backend)| backend.strong_count() > 0);
            !ports.is_empty()
        });
        self.is_changed = false;
        let claims = self.served().flat_map(|(_, _, compiled)| &compiled.claims);
        let mut table = Table::build(claims, &self.cluster.secrets, (remembered, last));
        table.tallies =
            self.served().map(|(key, known, _)| (key.clone(), known.tally.clone())).collect();
        table
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = (&ObjectKey, &Known, &Compiled)> {
        self.ingresses
            .iter()
            .filter_map(|(key, known)| Some((key, known, known.compiled.as_ref()?)))
    }

    /// Those whose findings are told, served or not.
    pub(crate) fn unserved_defaults(&self) -> impl Iterator<Item = (&ObjectKey, &Annotations)> {
        let givers = self.ingresses.iter().filter(|(key, known)| {
            known.compiled.is_none()
                && self.gives_defaults(key)
                && self.has_own_class(known).is_none()
        });
        givers.map(|(key, known)| (key, &known.annotations))
    }

    /// Those in the settings namespace that have settings, if all of them are of other classes.
    pub(crate) fn lost_defaults(&self) -> Vec<&ObjectKey> {
        let has_settings =
            |known: &Known| known.ingress.metadata.annotations.keys().any(|name| is_setting(name));
        let givers = Vec::from_iter(
            self.ingresses
                .iter()
                .filter(|(key, known)| self.gives_defaults(key) && has_settings(known)),
        );
        let is_lost = givers.iter().all(|(_, known)| self.has_own_class(known) == Some(false));
        givers.into_iter().filter(|_| is_lost).map(|(key, _)| key).collect()
    }
}
