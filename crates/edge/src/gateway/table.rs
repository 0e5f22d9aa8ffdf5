//! Builds each Gateway's port tables from the attachments of all routes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use towline_kube::ObjectKey;
use towline_proxy::{
    Host, HostMap, HostRules, ListenerRoutes, PortListener, PortTable, RouteTable, VirtualHost,
};

use super::gateways::{Gateways, ResolvedGateway};
use super::kinds::KindKey;
use super::listeners::{PortKey, ResolvedListener};
use super::precedence;
use super::route::CompiledRoute;
use super::rules::Rules;
use super::store::by_precedence;

/// What is served for one Gateway.
pub(crate) struct ServedGateway {
    pub(crate) gateway: Arc<ResolvedGateway>,
    pub(crate) ports: BTreeMap<PortKey, Arc<PortTable>>,
    /// How many routes are attached to each listener.
    pub(super) attached_routes: Vec<u32>,
}

/// A route that wants a host name of a listener.
struct Contender<'a> {
    key: &'a ObjectKey,
    route: &'a CompiledRoute,
    rules: &'a Rules,
}

#[derive(Default)]
struct ListenerRoutesByHost<'a> {
    hosts: HashMap<&'a Host, Vec<Contender<'a>>>,
    count: u32,
}

fn virtual_host(oldest_first: &[Contender<'_>]) -> VirtualHost {
    let rules = oldest_first.iter().flat_map(|contender| match contender.rules {
        Rules::Http(rules) => &rules[..],
        Rules::Stream(_) => &[],
    });
    let merges_slashes = oldest_first.iter().any(|contender| contender.route.merges_slashes);
    let rules = precedence::in_order(rules.collect(), merges_slashes);
    VirtualHost {
        rules: Arc::new(HostRules { rules, merges_slashes, ..HostRules::default() }),
        ..VirtualHost::default()
    }
}

fn port_listener(listener: &ResolvedListener, routes: ListenerRoutesByHost<'_>) -> PortListener {
    if listener.problem().is_some() && listener.tls.is_some() {
        // The listener keeps its name from other listeners, and refuses every connection.
        return PortListener { tls: None, routes: ListenerRoutes::Stream(HostMap::default()) };
    }
    let hosts = routes.hosts.into_iter().map(|(host, mut all)| {
        all.sort_by(|a, b| by_precedence((a.route.created, a.key), (b.route.created, b.key)));
        (host.clone(), all)
    });
    let routes = match listener.is_http {
        true => ListenerRoutes::Http(RouteTable::of_listener(
            hosts.map(|(host, all)| (host, virtual_host(&all))).collect(),
        )),
        false => {
            let oldest = hosts.filter_map(|(host, all)| match all.first()?.rules {
                Rules::Stream(rule) => Some((host, rule.clone())),
                Rules::Http(_) => None,
            });
            ListenerRoutes::Stream(oldest.collect())
        }
    };
    PortListener { tls: listener.tls.clone(), routes }
}

pub(super) fn build(
    gateways: &Gateways,
    routes: &BTreeMap<KindKey, CompiledRoute>,
    acme_thumbprint: Option<&String>,
) -> Vec<ServedGateway> {
    let empty = |gateway: &Arc<ResolvedGateway>| {
        Vec::from_iter(gateway.listeners.iter().map(|_| ListenerRoutesByHost::default()))
    };
    let mut by_listener = Vec::from_iter(gateways.all.iter().map(empty));
    for ((_, key), route) in routes {
        for attachment in &route.attachments {
            let listener = &mut by_listener[attachment.gateway][attachment.listener];
            listener.count += u32::from(attachment.is_accepted);
            for host in &attachment.hosts {
                let contenders =
                    listener.hosts.entry(host).or_insert_with(|| Vec::with_capacity(1));
                contenders.push(Contender { key, route, rules: &attachment.rules });
            }
        }
    }
    let served = |(gateway, routes): (&Arc<ResolvedGateway>, Vec<ListenerRoutesByHost<'_>>)| {
        let attached_routes = routes.iter().map(|routes| routes.count).collect();
        let mut ports: BTreeMap<PortKey, PortTable> = BTreeMap::new();
        for (listener, routes) in gateway.listeners.iter().zip(routes) {
            if listener.holds_name && gateway.rejected.is_none() {
                let table = ports.entry(listener.port).or_insert_with(|| PortTable {
                    number: listener.port.number,
                    protocol: listener.protocol,
                    listeners: HostMap::default(),
                    challenges: gateway.challenges.clone(),
                    acme_thumbprint: acme_thumbprint.cloned(),
                    proxy_protocol: None,
                });
                table.listeners.insert(listener.hostname.clone(), port_listener(listener, routes));
            }
        }
        let ports = ports.into_iter().map(|(port, table)| (port, Arc::new(table))).collect();
        ServedGateway { gateway: gateway.clone(), ports, attached_routes }
    };
    gateways.all.iter().zip(by_listener).map(served).collect()
}
