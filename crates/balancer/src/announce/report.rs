//! Summing up what a node does, for `towline balancer status`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::plan::{PeerPlan, Plan};
use crate::pool::Family;
use crate::status::{NodeReport, SessionReport, SessionState, Status};

/// The most networks in each of a report's lists. That many fit an annotation.
const MAX_NETWORKS: usize = 1500;
const MAX_WARNINGS: usize = 20;

fn session(PeerPlan { peer, routes }: &PeerPlan, state: &SessionState) -> SessionReport {
    let is_taken = |prefix: &&IpNet| state.families.contains(&Family::of(prefix.addr()));
    let left_out = routes.keys().find(|prefix| state.is_established && !is_taken(prefix)).map(|prefix| {
        let family = Family::of(prefix.addr());
        match family == Family::of(peer.address.ip()) || peer.is_dual_stack {
            true => format!("{family} routes are left out, as the router does not take them or this node has no {family} address"),
            false => format!("{family} routes are left out, as dualStackAddressFamily is not set"),
        }
    });
    let bfd = state.bfd.as_ref().map(|status| status.borrow().clone());
    let bfd_problem =
        bfd.as_ref().and_then(|bfd| Some(format!("BFD is down: {}", bfd.problem.as_ref()?)));
    SessionReport {
        peer: peer.name.clone(),
        address: peer.address.ip(),
        is_established: state.is_established,
        since: state.since,
        is_bfd_up: peer.bfd.map(|_| bfd.is_some_and(|bfd| bfd.is_up)),
        routes: routes.keys().filter(is_taken).count(),
        failures: state.failures,
        reason: state.reason.clone().or(bfd_problem).or(left_out),
    }
}

/// Writes `addresses` as few networks, which hold no other address.
fn summarised(addresses: impl Iterator<Item = IpAddr>, is_cut: &mut bool) -> Vec<IpNet> {
    let mut networks = IpNet::aggregate(&addresses.map(IpNet::from).collect());
    *is_cut |= networks.len() > MAX_NETWORKS;
    networks.truncate(MAX_NETWORKS);
    networks
}

pub(super) fn report(node: &str, plan: &Plan, status: &Status) -> NodeReport {
    let mut sessions = Vec::new();
    let mut advertised = BTreeSet::new();
    for peer in &plan.peers {
        let Some(state) = status.sessions.get(&peer.peer.name).map(|state| state.lock()) else {
            continue;
        };
        sessions.push(session(peer, &state));
        advertised.extend(
            peer.routes.keys().filter(|prefix| state.families.contains(&Family::of(prefix.addr()))),
        );
    }
    let lengths: BTreeSet<_> = advertised.iter().map(IpNet::prefix_len).collect();
    let is_routed = |address: &IpAddr| {
        let mut prefixes = lengths.iter().filter_map(|length| IpNet::new(*address, *length).ok());
        prefixes.any(|prefix| advertised.contains(&prefix.trunc()))
    };
    let mut is_cut = false;
    NodeReport {
        node: node.to_owned(),
        unfit: plan.node.unfit.map(|cause| cause.to_string()),
        sessions,
        layer2: summarised(status.held.iter().copied(), &mut is_cut),
        bgp: summarised(plan.services.keys().copied().filter(is_routed), &mut is_cut),
        without_pods: summarised(plan.without_pods.iter().copied(), &mut is_cut),
        problems: status.problems(),
        warnings: status.object_warnings.iter().take(MAX_WARNINGS).cloned().collect(),
        is_cut,
    }
}
