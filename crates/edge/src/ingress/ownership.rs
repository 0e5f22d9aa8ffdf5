//! Divides the paths of a host among the Ingresses that name it.
//!
//! The namespace that came first owns the host. A later namespace's paths are tried only when no path of
//! an earlier namespace matches, so it can add paths and never take one over.

use std::cmp::Reverse;
use std::sync::Arc;

use towline_kube::ObjectKey;

use super::canary::attach;
use super::compile::HostClaim;
use super::host_routing::{HostRouting, Namespaces};
use super::matcher::PathKind;
use super::nginx_host::NginxHost;
use super::paths::PathMode;
use super::route::{IngressPath, RankedPath, Role};
use crate::finding::{Finding, Reason};

pub(super) struct HostOwnership<'a> {
    pub(super) routing: Arc<HostRouting>,
    /// The claims of the owner, and of the namespaces that the owner shares the host with.
    pub(super) trusted: Vec<&'a HostClaim>,
}

fn namespace(claim: &HostClaim) -> &Arc<str> {
    &claim.ingress_host.ingress.namespace
}

/// Returns the routing of a host with one claim. Most hosts are such, so it is cached between tables.
pub(super) fn alone(
    claim: &HostClaim,
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> Arc<HostRouting> {
    let (routing, found) = claim.alone.get_or_init(|| {
        let mut found = Vec::new();
        (assign_paths(vec![claim], [None; 2], &mut found).routing, found)
    });
    findings.extend_from_slice(found);
    routing.clone()
}

/// Decides which claim gets each path. `earlier` holds the known orders of namespaces, the most
/// authoritative first. They outrank age, since an old Ingress can be edited to name a new host.
pub(super) fn assign_paths<'a>(
    mut claims: Vec<&'a HostClaim>,
    earlier: [Option<&Namespaces>; 2],
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> HostOwnership<'a> {
    let place = |order: Option<&Namespaces>, claim: &HostClaim| {
        order
            .and_then(|order| order.iter().position(|other| other == namespace(claim)))
            .unwrap_or(usize::MAX)
    };
    // Of two Ingresses that were created in the same second, ingress-nginx puts the later name first.
    let is_for_nginx = claims.iter().any(|claim| claim.ingress_host.settings.is_for_nginx());
    claims.sort_by_key(|claim| {
        let ObjectKey { namespace, name } = &claim.ingress_host.ingress;
        let by_name = (namespace, is_for_nginx.then_some(Reverse(name)), name);
        let serves = !claim.rules.is_empty() && !claim.ingress_host.settings.canary.is_on;
        (!serves, earlier.map(|order| place(order, claim)), claim.created, by_name)
    });
    let mut namespaces = Namespaces::new();
    for claim in &claims {
        if !namespaces.contains(namespace(claim)) {
            namespaces.push(namespace(claim).clone());
        }
    }
    let owners = claims.iter().filter(|claim| namespaces.first() == Some(namespace(claim)));
    let shared_with: Vec<_> =
        owners.flat_map(|claim| &claim.ingress_host.settings.share_with).collect();
    let tier = |claim: &HostClaim| match shared_with
        .iter()
        .any(|shared| *shared == "*" || **shared == **namespace(claim))
    {
        true => 0,
        false => place(Some(&namespaces), claim),
    };

    let (canaries, mut mains): (Vec<&HostClaim>, Vec<&HostClaim>) =
        claims.iter().partition(|claim| claim.ingress_host.settings.canary.is_on);
    // A host-wide guard would not cover another namespace's paths, as it did under the old controller.
    if let Some(guarded) = mains
        .iter()
        .find(|claim| tier(claim) == 0 && claim.ingress_host.settings.guards_its_host)
        .copied()
    {
        for claim in mains.extract_if(.., |claim| tier(claim) != 0 && claim.has_rule_for_host) {
            let host = &claim.ingress_host.host;
            let other = &guarded.ingress_host.ingress;
            let text = format!(
                "its paths of {host} are not served: the Ingress {other} guards all of that host"
            );
            findings
                .push((claim.ingress_host.ingress.clone(), Finding::new(Reason::PathTaken, text)));
        }
    }
    // Another namespace must not change which paths the owner's routes match.
    let mode_of = |test: &dyn Fn(&HostClaim) -> bool| {
        let claims = mains.iter().filter(|claim| claim.has_rule_for_host && test(claim));
        PathMode::of(claims.map(|claim| (&claim.ingress_host.settings, &*claim.rules)))
    };
    let owners_mode = mode_of(&|claim| tier(claim) == 0);
    let modes = Vec::from_iter(
        namespaces
            .iter()
            .skip(1)
            .map(|other| (other, mode_of(&|claim| namespace(claim) == other).max(owners_mode))),
    );
    let mode = |claim: &HostClaim| match modes.iter().find(|(other, _)| *other == namespace(claim))
    {
        Some((_, mode)) if tier(claim) != 0 => *mode,
        _ => owners_mode,
    };
    for claim in &claims {
        let found = claim.routes(mode(claim)).findings.iter();
        findings.extend(found.map(|finding| (claim.ingress_host.ingress.clone(), finding.clone())));
    }
    let mut entries = rank(&mains, &tier, &mode, findings);
    for route in canaries.iter().flat_map(|claim| &claim.routes(mode(claim)).all) {
        if let Err(cause) = attach(&mut entries, route) {
            let text = format!(
                "this canary gets no request for {} of {}: {cause}",
                route.matcher.shown(),
                route.ingress_host.host
            );
            findings.push((
                route.ingress_host.ingress.clone(),
                Finding::new(Reason::UnusedCanary, text),
            ));
        }
    }
    let owners = Vec::from_iter(mains.iter().copied().filter(|claim| tier(claim) == 0));
    let mut nginx = NginxHost::default();
    if owners_mode != PathMode::Standard {
        nginx = NginxHost::complete(&mut entries, &owners, owners_mode);
    }
    if owners_mode != PathMode::NginxPatterns
        && let Some(other) = mains.iter().find(|claim| mode(claim) == PathMode::NginxPatterns)
    {
        nginx.as_patterns = rank(&mains, &tier, &|_| PathMode::NginxPatterns, &mut Vec::new());
        let text = format!(
            "in ingress-nginx it makes patterns of all paths of {}; towline leaves those of the namespace {} as they are, and refuses a request that such a pattern would have guarded",
            other.ingress_host.host, namespaces[0]
        );
        findings.push((other.ingress_host.ingress.clone(), Finding::new(Reason::Stricter, text)));
    }
    let (trusted, others): (Vec<&HostClaim>, Vec<&HostClaim>) =
        claims.iter().partition(|claim| tier(claim) == 0);
    if trusted.iter().all(|claim| claim.secret.is_none()) {
        for claim in others
            .iter()
            .filter(|claim| claim.secret.is_some() && !claim.ingress_host.host.as_str().is_empty())
        {
            let text = format!(
                "its certificate is not used for {}, which belongs to the namespace {}",
                claim.ingress_host.host, namespaces[0]
            );
            findings
                .push((claim.ingress_host.ingress.clone(), Finding::new(Reason::PathTaken, text)));
        }
    }
    let closed_paths = entries.iter().filter(|entry| entry.is_closed()).count();
    let rules = Arc::new(nginx.into_rules(&entries));
    HostOwnership { routing: Arc::new(HostRouting { rules, namespaces, closed_paths }), trusted }
}

/// Returns the paths of `claims` in the order in which they are tried, without those that are taken.
fn rank(
    claims: &[&HostClaim],
    tier: &dyn Fn(&HostClaim) -> usize,
    mode: &dyn Fn(&HostClaim) -> PathMode,
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> Vec<RankedPath> {
    let mut ranked = Vec::new();
    for claim in claims {
        ranked
            .extend(claim.routes(mode(claim)).all.iter().map(|route| (tier(claim), *claim, route)));
    }
    ranked.sort_by_key(|(tier, claim, route)| {
        // The cluster's default backend comes after every rule, and that of an Ingress with no rules first.
        let is_last = route.matcher.kind == PathKind::DefaultBackend
            && route.ingress_host.host.as_str().is_empty();
        (is_last, is_last && claim.has_rules, *tier, route.matcher.order())
    });
    let mut entries = Vec::<RankedPath>::with_capacity(ranked.len());
    let mut current_tier = 0;
    let mut tier_start = 0;
    for (place, &(tier, claim, route)) in ranked.iter().enumerate() {
        if tier != current_tier {
            current_tier = tier;
            tier_start = entries.len();
        }
        let has_same_path = |other: &IngressPath| other.matcher.order() == route.matcher.order();
        let earlier = entries
            .iter()
            .rev()
            .map(|entry| &*entry.route)
            .take_while(|other| has_same_path(other));
        let later = ranked[place..].iter().filter(|(other, ..)| *other == tier);
        let later = later.map(|(.., route)| &***route).take_while(|other| has_same_path(other));
        // The second location of a prefix is kept only with its first, and only if no rule has that
        // exact path.
        if route.role == Role::EndOfPrefix {
            let has_first = entries
                .last()
                .is_some_and(|last| Arc::ptr_eq(&last.route.ingress_host, &route.ingress_host));
            if !has_first
                || earlier
                    .clone()
                    .chain(later)
                    .any(|other| other.role != Role::Prefix && !std::ptr::eq(other, &**route))
            {
                continue;
            }
        }
        let same = earlier.clone().find(|other| other.role == route.role);
        let hiding = || {
            let mut of_earlier_tiers = entries[..tier_start].iter().map(|entry| &*entry.route);
            of_earlier_tiers.find(|other| other.matcher.hides(&route.matcher))
        };
        match same.or_else(hiding) {
            None => entries.push(RankedPath { route: route.clone(), canary: None }),
            Some(_) if route.matcher.kind == PathKind::DefaultBackend && claim.has_rules => {}
            Some(holder) => {
                findings.push((
                    route.ingress_host.ingress.clone(),
                    taken(route, holder, same.is_some()),
                ));
            }
        }
    }
    entries
}

fn taken(route: &IngressPath, holder: &IngressPath, is_same: bool) -> Finding {
    let own = &route.ingress_host.ingress;
    let other = &holder.ingress_host.ingress;
    let mut text = format!(
        "{} of {} is not served: the Ingress {other} has {}",
        route.matcher.shown(),
        route.ingress_host.host,
        holder.matcher.shown()
    );
    if !is_same
        && own.namespace != other.namespace
        && route.matcher.order() != holder.matcher.order()
    {
        text +=
            &format!("; its owner can allow this with towline.dev/share-with: {}", own.namespace);
    }
    if route.ingress_host.is_guarded() {
        text += "; that Ingress gets these requests, without this one's guards";
    }
    Finding::new(Reason::PathTaken, text)
}
