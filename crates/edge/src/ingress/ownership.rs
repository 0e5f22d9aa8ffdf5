//! Who has which paths of a host that several Ingresses name.
//!
//! The namespace that came first owns the host. Another's routes are tried only when none of an
//! earlier namespace matches, so it can add paths and never take one.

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
    /// Those of the owner, and of the namespaces that it shares with.
    pub(super) trusted: Vec<&'a HostClaim>,
}

fn namespace(claim: &HostClaim) -> &Arc<str> {
    &claim.ingress_host.ingress.namespace
}

/// Most hosts have one claim. Their routing is made once, and not for each table.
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

/// `earlier` are the orders that are known already, the weightiest first.
/// They outrank age, since an old Ingress can be edited to name a new host.
pub(super) fn assign_paths<'a>(
    mut claims: Vec<&'a HostClaim>,
    earlier: [Option<&Namespaces>; 2],
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> HostOwnership<'a> {
    let place = |order: Option<&Namespaces>, claim: &HostClaim| {
        order
            .and_then(|order| order.iter().position(|its| its == namespace(claim)))
            .unwrap_or(usize::MAX)
    };
    // Of two that were made in one second, ingress-nginx puts the later name first.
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
    let friends: Vec<_> =
        owners.flat_map(|claim| &claim.ingress_host.settings.share_with).collect();
    let tier = |claim: &HostClaim| match friends
        .iter()
        .any(|friend| *friend == "*" || **friend == **namespace(claim))
    {
        true => 0,
        false => place(Some(&namespaces), claim),
    };

    let (canaries, mut mains): (Vec<&HostClaim>, Vec<&HostClaim>) =
        claims.iter().partition(|claim| claim.ingress_host.settings.canary.is_on);
    // The guard would not cover another namespace's paths, as it did under the old controller.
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
            .map(|its| (its, mode_of(&|claim| namespace(claim) == its).max(owners_mode))),
    );
    let mode = |claim: &HostClaim| match modes.iter().find(|(its, _)| *its == namespace(claim)) {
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

/// The routes of `claims` in the order in which they are tried, less those that another has taken.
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
    let mut tier_began = (0, 0);
    for (place, &(tier, claim, route)) in ranked.iter().enumerate() {
        if tier != tier_began.0 {
            tier_began = (tier, entries.len());
        }
        let has_same_path = |other: &IngressPath| other.matcher.order() == route.matcher.order();
        let earlier =
            entries.iter().rev().map(|entry| &*entry.route).take_while(|its| has_same_path(its));
        let later = ranked[place..].iter().filter(|(its, ..)| *its == tier);
        let later = later.map(|(.., route)| &***route).take_while(|its| has_same_path(its));
        // The end of a prefix is there only with its first part, and only if no rule has that exact path.
        if route.role == Role::EndOfPrefix {
            let has_first = entries
                .last()
                .is_some_and(|last| Arc::ptr_eq(&last.route.ingress_host, &route.ingress_host));
            if !has_first
                || earlier
                    .clone()
                    .chain(later)
                    .any(|its| its.role != Role::Prefix && !std::ptr::eq(its, &**route))
            {
                continue;
            }
        }
        let same = earlier.clone().find(|its| its.role == route.role);
        let hiding = || {
            let mut of_earlier_tiers = entries[..tier_began.1].iter().map(|entry| &*entry.route);
            of_earlier_tiers.find(|its| its.matcher.hides(&route.matcher))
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
