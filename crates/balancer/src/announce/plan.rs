//! Deciding what this node announces, and to whom. This module does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use towline_kube::ObjectKey;

use crate::class::ClassFilter;
use crate::config::{
    BgpAdvertisement, Community, Config, InterfaceChoice, Layer2Advertisement, Peer, Scope,
};
use crate::endpoints::{Pods, SliceSummaries, pods_by_service};
use crate::node::Node;
use crate::pool::{Family, Pool, PoolName};
use crate::service::{Service, Services};

/// What a route says beside its prefix and its next hop.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attributes {
    pub(crate) local_preference: Option<u32>,
    pub(crate) communities: BTreeSet<Community>,
}

pub(crate) type Routes = BTreeMap<IpNet, Arc<Attributes>>;

pub(crate) struct PeerPlan {
    pub(crate) peer: Arc<Peer>,
    pub(crate) routes: Arc<Routes>,
}

/// An address for which this node is a candidate on layer 2.
#[derive(Debug, PartialEq)]
pub(crate) struct Layer2Target {
    pub(crate) interfaces: Vec<Arc<InterfaceChoice>>,
    /// The candidate with the highest preference gets the address.
    pub(crate) preference: u16,
    /// Whether BGP announces the address too, so that it needs no interface.
    pub(crate) is_routed: bool,
}

/// Everything that this node is to announce.
#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) config: Arc<Config>,
    pub(crate) node: Node,
    /// The routers that this node has sessions with, also while it announces nothing.
    pub(crate) peers: Vec<PeerPlan>,
    pub(crate) layer2: BTreeMap<IpAddr, Layer2Target>,
    /// The interfaces that some address may need, also while none does.
    pub(crate) interfaces: BTreeSet<InterfaceChoice>,
    /// The addresses that no pod serves on any node.
    pub(crate) without_pods: Vec<IpAddr>,
    /// The Services of each address in the plan.
    pub(crate) services: BTreeMap<IpAddr, Vec<ObjectKey>>,
}

/// The advertisements that apply to one pool on this node, each with what follows from it.
#[derive(Default)]
struct Applicable<'a> {
    bgp: Vec<(&'a BgpAdvertisement, Arc<Attributes>)>,
    layer2: Vec<(&'a Layer2Advertisement, Arc<InterfaceChoice>, u16)>,
}

impl<'a> Applicable<'a> {
    fn to(pool: &Pool, config: &'a Config, node: &Node) -> Self {
        let applies = |scope: &Scope| scope.covers(pool) && scope.nodes.selects(&node.labels);
        let bgp = config.bgp.iter().filter(|one| applies(&one.scope)).map(|one| {
            let attributes = Attributes {
                local_preference: one.local_preference,
                communities: one.communities.clone(),
            };
            (one, Arc::new(attributes))
        });
        let layer2 = config.layer2.iter().filter(|one| applies(&one.scope));
        let layer2 =
            layer2.map(|one| (one, Arc::new(one.interfaces.clone()), one.preference(&node.labels)));
        Self { bgp: bgp.collect(), layer2: layer2.collect() }
    }
}

/// How this node can take the traffic of one address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ability {
    /// The traffic would be lost here, while another node could take it.
    None,
    /// No pod serves the address anywhere. A router may know another cluster that has one, so BGP is silent.
    NoPods,
    Full,
}

/// Returns whether some pod serves `service`. One with no selector and no slice may be served by something
/// other than kube-proxy.
fn has_pods(service: &Service, pods: Option<Pods>) -> bool {
    pods.map_or(service.spec.selector.is_empty() && !service.is_local(), Pods::is_any_serving)
}

fn ability(services: &[&Service], pods: impl Fn(&Service) -> Option<Pods>) -> Ability {
    let mut best = Ability::None;
    for service in services {
        let pods = pods(service);
        match (service.is_local(), pods) {
            (true, Some(pods)) if pods.is_served_here() => best = Ability::Full,
            (true, Some(pods)) if pods.is_any_serving() => return Ability::None,
            (true, _) => {}
            (false, _) if has_pods(service, pods) => best = Ability::Full,
            (false, _) if best == Ability::None => best = Ability::NoPods,
            (false, _) => {}
        }
    }
    best
}

/// Adds a route. Where advertisements meet, the communities add up and the higher preference wins.
fn merge(routes: &mut Routes, prefix: IpNet, attributes: &Arc<Attributes>) {
    let earlier = routes.entry(prefix).or_insert_with(|| attributes.clone());
    if attributes.local_preference > earlier.local_preference
        || !attributes.communities.is_subset(&earlier.communities)
    {
        let merged = Arc::make_mut(earlier);
        merged.local_preference = merged.local_preference.max(attributes.local_preference);
        merged.communities.extend(&attributes.communities);
    }
}

pub(crate) fn plan(
    config: &Arc<Config>,
    classes: &ClassFilter,
    node: &Node,
    services: &Services,
    slices: &SliceSummaries,
) -> Plan {
    let peers: Vec<_> =
        config.peers.iter().filter(|peer| peer.nodes.selects(&node.labels)).collect();
    let mut routes = vec![Routes::new(); peers.len()];
    let on_this_node = config.layer2.iter().filter(|one| one.scope.nodes.selects(&node.labels));
    let interfaces = on_this_node.map(|one| one.interfaces.clone()).collect();
    let mut plan =
        Plan { config: config.clone(), node: node.clone(), interfaces, ..Plan::default() };

    let mut by_address = BTreeMap::<IpAddr, Vec<&Service>>::new();
    for service in
        services.values().filter(|service| node.unfit.is_none() && classes.serves(service))
    {
        service
            .addresses()
            .for_each(|address| by_address.entry(address).or_default().push(service));
    }
    let pods = pods_by_service(slices, services);
    let mut by_pool = HashMap::<&PoolName, Applicable<'_>>::new();
    for (address, sharers) in by_address {
        let family = Family::of(address);
        let pods_of = |service: &Service| pods.get(&(service.key(), family)).copied();
        if !sharers.iter().any(|service| has_pods(service, pods_of(service))) {
            plan.without_pods.push(address);
        }
        let ability = ability(&sharers, pods_of);
        let Some(pool) = config.pools.holding(address).filter(|_| ability != Ability::None) else {
            continue;
        };
        let applicable =
            by_pool.entry(&pool.name).or_insert_with(|| Applicable::to(pool, config, node));
        let selected = |scope: &Scope| {
            sharers.iter().filter(|one| scope.services.selects(&one.metadata.labels)).count()
        };

        let mut is_routed = false;
        for (advertisement, attributes) in
            applicable.bgp.iter().filter(|(one, _)| selected(&one.scope) > 0)
        {
            let Ok(prefix) = IpNet::new(address, advertisement.prefix_length(family)) else {
                continue;
            };
            for (_, routes) in
                peers.iter().zip(&mut routes).filter(|(peer, _)| advertisement.goes_to(&peer.name))
            {
                is_routed = true;
                if ability == Ability::Full {
                    merge(routes, prefix.trunc(), attributes);
                }
            }
        }
        // ARP cannot tell one port from another, so an advertisement must select every Service.
        let layer2: Vec<_> = applicable
            .layer2
            .iter()
            .filter(|(one, ..)| selected(&one.scope) == sharers.len())
            .collect();
        if !layer2.is_empty() {
            let interfaces = layer2.iter().map(|(_, choice, _)| choice.clone()).collect();
            let preference =
                layer2.iter().fold(0, |sum: u16, (.., weight)| sum.saturating_add(*weight));
            plan.layer2.insert(address, Layer2Target { interfaces, preference, is_routed });
        }
        plan.services
            .insert(address, sharers.iter().map(|service| service.key().clone()).collect());
    }
    let with_routes = |(peer, routes): (&Arc<Peer>, Routes)| PeerPlan {
        peer: peer.clone(),
        routes: Arc::new(routes),
    };
    plan.peers = peers.into_iter().zip(routes).map(with_routes).collect();
    plan
}
