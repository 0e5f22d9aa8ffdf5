//! The endpoints of one port of a Service. They change without the route table being built again.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::clock;
use crate::objects::{EndpointSlice, Port, Service, ServicePort};
use crate::settings::Protocol;

/// An endpoint that has failed is tried last for this long. Then one request tries it again.
const SHUNNED: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Target {
    Address(SocketAddr),
    Name(Arc<str>, u16),
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub(crate) target: Target,
    /// What a sticky cookie names it by. It is the same on every replica.
    pub(crate) id: u64,
    /// Zero while it is healthy.
    shunned_until: AtomicU64,
    /// How many tries have failed since its last answer.
    failures: AtomicU32,
}

impl Endpoint {
    fn new(target: Target) -> Arc<Self> {
        let digest = towline_pki::fingerprint(target.to_string().as_bytes());
        let id = u64::from_str_radix(&digest.to_string(), 16).unwrap_or_default();
        Arc::new(Self { target, id, shunned_until: AtomicU64::new(0), failures: AtomicU32::new(0) })
    }

    pub(crate) fn shun(&self) {
        self.shunned_until.store(clock::micros_after(SHUNNED), Relaxed);
        self.failures.fetch_add(1, Relaxed);
    }

    pub(crate) fn mark_healthy(&self) {
        if self.shunned_until.load(Relaxed) != 0 {
            self.shunned_until.store(0, Relaxed);
            self.failures.store(0, Relaxed);
        }
    }

    /// Whether it is healthy, or else whether the caller is the one who may try it again.
    fn takes_a_request(&self) -> bool {
        let until = self.shunned_until.load(Relaxed);
        let renew = || {
            self.shunned_until.compare_exchange(
                until,
                clock::micros_after(SHUNNED),
                Relaxed,
                Relaxed,
            )
        };
        until == 0 || clock::micros() >= until && renew().is_ok()
    }
}

pub(crate) struct Pick {
    pub(crate) endpoint: Arc<Endpoint>,
    /// Every endpoint that is left to try has just failed.
    pub(crate) is_last_resort: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Members {
    /// What the Service's `appProtocol` says.
    pub(crate) protocol: Option<Protocol>,
    endpoints: Vec<Arc<Endpoint>>,
}

#[derive(Debug, Default)]
pub(crate) struct Backend {
    pub(crate) members: ArcSwap<Members>,
    turn: AtomicUsize,
}

pub(crate) fn port_of<'a>(service: &'a Service, port: &Port) -> Option<&'a ServicePort> {
    service
        .spec
        .ports
        .iter()
        .filter(|its| its.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
        .find(
            |its| {
                if port.name.is_empty() { its.port == port.number } else { its.name == port.name }
            },
        )
}

/// Those that are ready; if there is none, those that still serve while they terminate.
fn targets<'a>(port_name: &str, slices: impl Iterator<Item = &'a EndpointSlice>) -> Vec<Target> {
    let (mut ready, mut leaving) = (Vec::new(), Vec::new());
    for slice in slices {
        let Some(port) = slice.ports.iter().find(|port| port.name == port_name) else { continue };
        for endpoint in &slice.endpoints {
            let Some(ip) = endpoint.addresses.first().and_then(|text| text.parse::<IpAddr>().ok())
            else {
                continue;
            };
            match (endpoint.conditions.ready, endpoint.conditions.serving) {
                (None | Some(true), _) => ready.push(SocketAddr::new(ip, port.port)),
                (_, Some(true)) => leaving.push(SocketAddr::new(ip, port.port)),
                _ => {}
            }
        }
    }
    let mut all = if ready.is_empty() { leaving } else { ready };
    // A dual-stack Service lists each pod twice.
    if all.iter().any(SocketAddr::is_ipv4) {
        all.retain(SocketAddr::is_ipv4);
    }
    all.sort_unstable();
    all.dedup();
    all.into_iter().map(Target::Address).collect()
}

impl Backend {
    /// One that is no Service.
    pub(crate) fn of(target: Target) -> Self {
        let members = Members { protocol: None, endpoints: vec![Endpoint::new(target)] };
        Self { members: ArcSwap::from_pointee(members), turn: AtomicUsize::new(0) }
    }

    pub(crate) fn refresh<'a>(
        &self,
        service: Option<&Service>,
        port: &Port,
        slices: impl Iterator<Item = &'a EndpointSlice>,
    ) {
        let found = service.and_then(|service| port_of(service, port));
        let targets = match (
            service.map(|service| service.spec.external_name.trim_end_matches('.')),
            found,
        ) {
            (Some(""), Some(found)) => targets(&found.name, slices),
            (Some("") | None, _) => Vec::new(),
            (Some(name), _) => {
                vec![Target::Name(name.into(), found.map_or(port.number, |found| found.port))]
            }
        };
        let protocol = found.and_then(|found| match found.app_protocol.as_deref()? {
            "kubernetes.io/h2c" | "h2c" | "grpc" => {
                Some(Protocol { is_http2: true, is_tls: false })
            }
            "https" | "kubernetes.io/wss" => Some(Protocol { is_http2: false, is_tls: true }),
            _ => None,
        });
        let earlier = self.members.load();
        let known: HashMap<&Target, &Arc<Endpoint>> =
            earlier.endpoints.iter().map(|endpoint| (&endpoint.target, endpoint)).collect();
        let endpoint = |target: Target| match known.get(&target) {
            Some(known) => Arc::clone(known),
            None => Endpoint::new(target),
        };
        self.members.store(Arc::new(Members {
            protocol,
            endpoints: targets.into_iter().map(endpoint).collect(),
        }));
    }

    pub(crate) fn has(&self, id: u64) -> bool {
        self.members.load().endpoints.iter().any(|endpoint| endpoint.id == id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.load().endpoints.is_empty()
    }

    /// The `wanted` one, or else the next in turn. None that was `tried`.
    pub(crate) fn pick(&self, wanted: Option<u64>, tried: &[u64]) -> Option<Pick> {
        let members = self.members.load();
        let all = &members.endpoints;
        let wanted = wanted.and_then(|id| all.iter().find(|endpoint| endpoint.id == id));
        // A shunned endpoint's turn is spent, so that its neighbour does not get its share.
        let turn = || if all.len() < 2 { 0 } else { self.turn.fetch_add(1, Relaxed) % all.len() };
        let in_turn = std::iter::repeat_with(|| &all[turn()]).take(all.len());
        // Other threads take turns too, so those above may have missed an endpoint.
        let healthy = (wanted.into_iter().chain(in_turn).chain(all))
            .find(|endpoint| endpoint.takes_a_request() && !tried.contains(&endpoint.id));
        let least_failed = || {
            let untried = all.iter().filter(|endpoint| !tried.contains(&endpoint.id));
            untried.min_by_key(|endpoint| endpoint.failures.load(Relaxed))
        };
        let endpoint = healthy.or_else(least_failed)?.clone();
        Some(Pick { endpoint, is_last_resort: healthy.is_none() })
    }
}
