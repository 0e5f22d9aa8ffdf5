//! The objects that Ingresses and routes refer to: Services, EndpointSlices, Secrets and rule ConfigMaps.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use towline_kube::ObjectKey;
use towline_proxy::{Backend, WafPolicy};

use crate::endpoints;
use crate::finding::Finding;
use crate::firewall::{FirewallRequest, Firewalls};
use crate::ingress::{HeaderData, References};
use crate::objects::{ConfigMap, EndpointSlice, Port, Service};
use crate::secret::ParsedSecret;
use crate::sources::Sources;

/// The limit on a ConfigMap of headers.
const MAX_HEADER_MAP_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) services: HashMap<ObjectKey, Service>,
    pub(crate) secrets: HashMap<ObjectKey, ParsedSecret>,
    /// The EndpointSlices, by Service and then by their own name.
    slices: HashMap<ObjectKey, BTreeMap<Arc<str>, EndpointSlice>>,
    slice_services: HashMap<ObjectKey, ObjectKey>,
    backends: HashMap<ObjectKey, Vec<(Port, Weak<Backend>)>>,
    /// The ConfigMaps that could be lists of headers. Those that hold files are not kept.
    header_maps: HashMap<ObjectKey, HeaderData>,
    pub(crate) firewalls: Firewalls,
    pub(crate) sources: Sources,
    pub(crate) allow_external_names: bool,
    /// Whether objects may be missing without that being an error, as in a check of files.
    pub(crate) is_partial: bool,
}

impl Cluster {
    pub(crate) fn new(firewalls: Firewalls, allow_external_names: bool) -> Self {
        Self { firewalls, allow_external_names, ..Self::default() }
    }

    /// Forgets the firewalls and the backends that no route uses.
    pub(crate) fn sweep(&mut self) {
        self.firewalls.sweep();
        self.backends.retain(|_, ports| {
            ports.retain(|(_, backend)| backend.strong_count() > 0);
            !ports.is_empty()
        });
    }

    /// Returns the Service and the port of each backend that is in use.
    pub(crate) fn backends(&self) -> impl Iterator<Item = (&ObjectKey, &Port, &Weak<Backend>)> {
        let all = self.backends.iter();
        all.flat_map(|(key, ports)| ports.iter().map(move |(port, backend)| (key, port, backend)))
    }

    fn fill(&self, backend: &Backend, key: &ObjectKey, port: &Port) {
        let service = self
            .services
            .get(key)
            .filter(|service| self.allow_external_names || service.spec.external_name.is_empty());
        endpoints::refresh(
            backend,
            service,
            port,
            self.slices.get(key).into_iter().flat_map(BTreeMap::values),
        );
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

    /// Stores or removes a ConfigMap as a list of headers, and returns whether that list has changed.
    pub(crate) fn set_header_map(&mut self, key: &ObjectKey, map: Option<&ConfigMap>) -> bool {
        let data = map.map(|map| &map.data).filter(|data| {
            let bytes: usize = data.iter().map(|(name, value)| name.len() + value.len()).sum();
            bytes <= MAX_HEADER_MAP_BYTES && !data.keys().any(|name| name.contains('.'))
        });
        let earlier = self.header_maps.remove(key);
        self.header_maps.extend(data.map(|data| (key.clone(), Arc::new(data.clone()))));
        earlier.as_deref() != data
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
        // Backends are refreshed last, so that no request sees the Service without the replaced slice.
        later
            .iter()
            .chain(earlier.iter().filter(|_| earlier != later))
            .for_each(|service| self.refresh(service));
    }
}

impl References for Cluster {
    fn sources(&mut self) -> &mut Sources {
        &mut self.sources
    }

    fn backend(&mut self, service: &ObjectKey, port: &Port) -> Arc<Backend> {
        let ports = self.backends.entry(service.clone()).or_default();
        if let Some(known) = ports
            .iter()
            .filter(|(known_port, _)| known_port == port)
            .find_map(|(_, backend)| backend.upgrade())
        {
            return known;
        }
        let backend = Arc::default();
        ports.push((port.clone(), Arc::downgrade(&backend)));
        self.fill(&backend, service, port);
        backend
    }

    fn secret(&self, key: &ObjectKey) -> Option<&ParsedSecret> {
        self.secrets.get(key)
    }

    fn header_map(&self, key: &ObjectKey) -> Option<HeaderData> {
        self.header_maps.get(key).cloned()
    }

    fn is_partial(&self) -> bool {
        self.is_partial
    }

    fn waf_policy(&mut self, request: &FirewallRequest<'_>) -> (Option<WafPolicy>, Vec<Finding>) {
        self.firewalls.waf_policy(request, self.is_partial)
    }
}
