//! Resolves each Gateway with its ListenerSets: its addresses, its listeners and its policies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use towline_kube::{ObjectKey, Resource, split_api_version};
use towline_proxy::{Host, ServerCertificate};

use super::classes::ClassSelection;
use super::conflicts::Claims;
use super::kinds::{Kind, KindKey};
use super::listeners::{PortKey, ResolvedListener};
use super::objects::{
    ClassSpec, FromNamespaces, GatewaySpec, Listener, ListenerSetSpec, ValidationMode,
};
use super::policy::{self, Guards, Layer, Subject};
use super::resolver::{Resolver, Trace};
use super::store::{Object, by_precedence};
use crate::condition::ConditionReason::*;
use crate::condition::Problem;
use crate::order::{Order, Owner};
use crate::settings::Acme;

/// The annotations in `spec.infrastructure` that the edge reads.
const REPLICAS: &str = "towline.dev/replicas";
const SERVICE_TYPE: &str = "towline.dev/service-type";
/// The annotations of towline's balancer, which are passed on to the Service.
const OF_BALANCER: [&str; 2] = ["towline.dev/address-pool", "towline.dev/addresses"];
const MAX_REPLICAS: u8 = 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ServiceType {
    #[default]
    LoadBalancer,
    NodePort,
    ClusterIP,
}

#[derive(Default)]
pub(crate) struct Provisioning {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) service_type: ServiceType,
    /// How many pods of its own the Gateway asks for.
    pub(crate) replicas: Option<u8>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

pub(crate) struct ResolvedGateway {
    pub(crate) key: ObjectKey,
    pub(crate) uid: Box<str>,
    pub(crate) generation: i64,
    pub(crate) api_version: Box<str>,
    pub(crate) class: String,
    /// The key as text, which every route of the Gateway shares.
    pub(super) label: Arc<str>,
    /// Why the Gateway is not accepted, whatever its listeners are.
    pub(super) rejected: Option<Problem>,
    pub(crate) provisioning: Provisioning,
    /// The certificate that backends are shown.
    pub(super) client_certificate: Option<ServerCertificate>,
    pub(super) unresolved: Option<Problem>,
    pub(super) allows_insecure_fallback: bool,
    /// The Gateway's own listeners, and then those of its ListenerSets.
    pub(super) listeners: Vec<ResolvedListener>,
    /// The hosts whose certificates are ordered by ACME.
    pub(super) challenges: Arc<foldhash::HashSet<Host>>,
}

impl ResolvedGateway {
    /// Returns the port of the first HTTPS listener, unless one has the port 443.
    pub(super) fn unusual_https_port(&self) -> Option<u16> {
        let secure =
            self.listeners.iter().filter(|listener| listener.is_http && listener.tls.is_some());
        let mut ports = secure.map(|listener| listener.port.number);
        ports.clone().next().filter(|_| ports.all(|port| port != 443))
    }

    /// Returns the ports that the Gateway needs.
    pub(crate) fn ports(&self) -> BTreeSet<PortKey> {
        let listeners = self.listeners.iter().filter(|listener| listener.holds_name);
        listeners.filter(|_| self.rejected.is_none()).map(|listener| listener.port).collect()
    }
}

/// A Gateway or a ListenerSet, to which routes can attach.
pub(super) struct Parent {
    /// Positions in [`Gateways::all`], and in that Gateway's listeners.
    pub(super) gateway: usize,
    pub(super) listeners: Range<usize>,
    /// Why the Gateway does not take the ListenerSet.
    pub(super) refused: Option<Problem>,
}

/// The Gateways that an edge serves, with the oldest first.
#[derive(Default)]
pub(super) struct Gateways {
    pub(super) classes: BTreeSet<Arc<str>>,
    pub(super) all: Vec<Arc<ResolvedGateway>>,
    pub(super) parents: HashMap<KindKey, Parent>,
    /// The certificates to order, by their Secrets.
    pub(super) orders: BTreeMap<ObjectKey, Order>,
    pub(super) trace: Trace,
}

pub(super) fn class_problem(class: &ClassSpec) -> Option<Problem> {
    let reference = class.parameters_ref.as_ref()?;
    Some(InvalidParameters.because(format!(
        "towline takes no parameters, and the GatewayClass names a {}; remove its parametersRef",
        reference.shown_kind()
    )))
}

fn provisioning(spec: &GatewaySpec) -> Result<Provisioning, Problem> {
    let infrastructure = &spec.infrastructure;
    if let Some(reference) = &infrastructure.parameters_ref {
        return Err(InvalidParameters.because(format!(
            "towline takes no parameters, and infrastructure.parametersRef names a {}; use infrastructure.annotations or an EdgePolicy",
            reference.shown_kind()
        )));
    }
    let mut addresses = Vec::new();
    for address in &spec.addresses {
        match (address.kind.as_deref(), address.value.parse()) {
            (None | Some("IPAddress"), Ok(ip)) => addresses.push(ip),
            (None | Some("IPAddress"), _) if address.value.is_empty() => {}
            _ => {
                return Err(UnsupportedAddress.because(format!(
                    "{:?} in spec.addresses is not of the type IPAddress",
                    address.value
                )));
            }
        }
    }
    let mut annotations = infrastructure.annotations.clone();
    let invalid = |name: &str, expected: &str| {
        InvalidParameters.because(format!("the annotation {name} must be {expected}"))
    };
    let service_type = match annotations.remove(SERVICE_TYPE).as_deref() {
        None | Some("LoadBalancer") => ServiceType::LoadBalancer,
        Some("NodePort") => ServiceType::NodePort,
        Some("ClusterIP") => ServiceType::ClusterIP,
        Some(_) => return Err(invalid(SERVICE_TYPE, "LoadBalancer, NodePort or ClusterIP")),
    };
    let replicas = annotations.remove(REPLICAS).map(|text| {
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_REPLICAS).contains(count));
        count.ok_or_else(|| invalid(REPLICAS, &format!("a number from 1 to {MAX_REPLICAS}")))
    });
    // A misspelt service-type would otherwise give the Gateway a public address.
    if let Some(name) = annotations
        .keys()
        .find(|name| name.starts_with("towline.dev/") && !OF_BALANCER.contains(&name.as_str()))
    {
        let known = [&[SERVICE_TYPE, REPLICAS], &OF_BALANCER[..]].concat().join(", ");
        return Err(InvalidParameters
            .because(format!("there is no annotation {name}; towline's are {known}")));
    }
    let labels = infrastructure.labels.clone();
    Ok(Provisioning {
        addresses,
        service_type,
        replicas: replicas.transpose()?,
        labels,
        annotations,
    })
}

/// Builds one Gateway.
struct Builder<'a, 'r> {
    resolver: &'a mut Resolver<'r>,
    gateways: &'a mut Gateways,
    gateway: KindKey,
    spec: &'a GatewaySpec,
    claims: Claims,
    listeners: Vec<ResolvedListener>,
    challenges: foldhash::HashSet<Host>,
}

impl Builder<'_, '_> {
    /// Orders the certificate of a listener that has a host name, into its first Secret.
    fn order(
        &mut self,
        listener: &ResolvedListener,
        spec: &Listener,
        acme: &Acme,
    ) -> Result<(), String> {
        let (kind, parent) = &listener.parent;
        let secret =
            spec.tls.certificate_refs.first().map(|reference| reference.key(&parent.namespace));
        let has_name = !listener.hostname.as_str().is_empty();
        let secret = secret.filter(|secret| secret.namespace == parent.namespace && has_name);
        let secret = secret.ok_or_else(|| {
            format!("no certificate is ordered for the listener {}: it needs a hostname, and a Secret in its own namespace", spec.name)
        })?;
        let sources = &self.resolver.cluster.sources;
        let (names, problem) =
            sources.certificate_names(&parent.namespace, &listener.hostname, acme);
        if names.is_empty() {
            return problem.map_or(Ok(()), Err);
        }
        let Some(head) = self.resolver.objects.head(*kind, parent) else { return Ok(()) };
        let resource = Resource {
            version: split_api_version(&head.api_version).1.to_owned(),
            ..kind.resource()
        };
        let owner =
            Owner::Other { resource, key: parent.clone(), uid: head.metadata.uid.to_string() };
        let new = Order { owner, hosts: BTreeSet::new(), acme: acme.clone() };
        self.gateways.orders.entry(secret).or_insert(new).hosts.extend(names);
        self.challenges.insert(listener.hostname.clone());
        problem.map_or(Ok(()), Err)
    }

    /// Adds the listeners of the Gateway or of a ListenerSet, under the policies that they inherit.
    fn add(&mut self, parent: KindKey, specs: &[Listener], inherited: &[Layer]) -> Vec<Layer> {
        let resolve = |spec| {
            ResolvedListener::new(
                self.resolver,
                &self.gateway,
                &self.spec.tls.frontend,
                &parent,
                spec,
            )
        };
        let mut listeners = Vec::from_iter(specs.iter().map(resolve));
        self.claims.add(&mut listeners);
        let policies = self.resolver.policies_of(&parent);
        let has_section = |name: &str| specs.iter().any(|spec| spec.name == name);
        let whole = [inherited, &policy::layers(&policies, &parent, None, has_section)].concat();
        for (listener, spec) in listeners.iter_mut().zip(specs) {
            let own = policy::layers(&policies, &parent, Some(&spec.name), has_section);
            listener.layers = [&whole[..], &own].concat();
            if listener.layers.is_empty() {
                continue;
            }
            let subject = Subject {
                gateway: &self.gateway.1,
                is_http: listener.is_http,
                route: None,
                earlier: &[],
            };
            let guards = Guards::new(self.resolver, &listener.layers, subject);
            let acme = &guards.settings.acme;
            if !(acme.is_on && listener.tls.is_some() && listener.holds_name) {
                continue;
            }
            match (self.order(listener, spec, acme), &mut listener.unresolved) {
                (Err(text), _) => policy::report_about(
                    self.resolver,
                    &listener.layers,
                    "acme",
                    &self.gateway.1,
                    text,
                ),
                (Ok(()), Some(problem)) if problem.reason == InvalidCertificateRef => {
                    problem.message += &format!(
                        "; the edge orders it by ACME, and the Events of the {} say how that goes",
                        parent.0
                    );
                }
                (Ok(()), _) => {}
            }
        }
        let start = self.listeners.len();
        self.listeners.extend(listeners);
        let range = start..self.listeners.len();
        self.gateways.parents.insert(
            parent,
            Parent { gateway: self.gateways.all.len(), listeners: range, refused: None },
        );
        whole
    }

    fn add_set(&mut self, key: &ObjectKey, set: &ListenerSetSpec, inherited: &[Layer]) {
        let gateway = &self.gateway.1;
        let allowed = &self.spec.allowed_listeners.namespaces;
        let parent = (Kind::ListenerSet, key.clone());
        if self.resolver.admits(allowed, FromNamespaces::None, &gateway.namespace, &key.namespace) {
            self.add(parent, &set.listeners, inherited);
        } else {
            let text = format!(
                "spec.allowedListeners of the Gateway {gateway} does not admit the namespace {}",
                key.namespace
            );
            let refused = Some(NotAllowed.because(text));
            self.gateways.parents.insert(
                parent,
                Parent { gateway: self.gateways.all.len(), listeners: 0..0, refused },
            );
        }
    }
}

impl Gateways {
    fn add(
        &mut self,
        resolver: &mut Resolver<'_>,
        key: &ObjectKey,
        Object { head, spec }: &Object<GatewaySpec>,
        sets: &[(&ObjectKey, &Object<ListenerSetSpec>)],
    ) {
        let gateway = (Kind::Gateway, key.clone());
        let class = resolver.objects.classes.get(&ObjectKey::new("", &spec.gateway_class_name));
        let provisioning = class
            .and_then(|class| class_problem(&class.spec))
            .map_or_else(|| provisioning(spec), Err);
        let (client_certificate, unresolved) = match &spec.tls.backend.client_certificate_ref {
            Some(reference) => {
                resolver.certificate(&gateway, reference, InvalidClientCertificateRef)
            }
            None => (None, None),
        };
        let mut builder = Builder {
            resolver,
            gateways: self,
            gateway: gateway.clone(),
            spec,
            claims: Claims::default(),
            listeners: Vec::new(),
            challenges: Default::default(),
        };
        let inherited = builder.add(gateway, &spec.listeners, &[]);
        sets.iter().for_each(|(key, set)| builder.add_set(key, &set.spec, &inherited));
        let Builder { listeners, challenges, .. } = builder;
        let frontend = &spec.tls.frontend;
        let client_tls = frontend.per_port.iter().map(|one| &one.tls).chain([&frontend.default]);
        let mut modes = client_tls.filter_map(|tls| Some(tls.validation.as_ref()?.mode));
        self.all.push(Arc::new(ResolvedGateway {
            key: key.clone(),
            uid: head.metadata.uid.clone(),
            generation: head.metadata.generation,
            api_version: head.api_version.clone(),
            class: spec.gateway_class_name.clone(),
            label: key.to_string().into(),
            rejected: provisioning.as_ref().err().cloned(),
            provisioning: provisioning.unwrap_or_default(),
            client_certificate,
            unresolved,
            allows_insecure_fallback: modes
                .any(|mode| mode == ValidationMode::AllowInsecureFallback),
            listeners,
            challenges: Arc::new(challenges),
        }));
    }

    pub(super) fn resolve(resolver: &mut Resolver<'_>, selection: ClassSelection<'_>) -> Self {
        fn oldest_first<S>(all: &BTreeMap<ObjectKey, Object<S>>) -> Vec<(&ObjectKey, &Object<S>)> {
            let mut all = Vec::from_iter(all);
            all.sort_by(|a, b| by_precedence((a.1.head.created(), a.0), (b.1.head.created(), b.0)));
            all
        }
        let objects = resolver.objects;
        let mut sets: HashMap<ObjectKey, Vec<_>> = HashMap::new();
        for (key, set) in oldest_first(&objects.listener_sets) {
            if set.spec.parent_ref.gateway_kind() == Some(Kind::Gateway) {
                sets.entry(set.spec.parent_ref.key(&key.namespace)).or_default().push((key, set));
            }
        }
        let mut gateways = Self { classes: selection.served(objects), ..Self::default() };
        for (key, gateway) in oldest_first(&objects.gateways) {
            if gateways.classes.contains(&*gateway.spec.gateway_class_name)
                && selection.only_gateway.is_none_or(|only| only == key)
            {
                gateways.add(resolver, key, gateway, &sets.remove(key).unwrap_or_default());
            }
        }
        gateways.trace = resolver.take_trace();
        gateways
    }
}
