//! Who has which paths of a host that several Ingresses name.
//!
//! The namespace that came first owns the host. Another's routes are tried only when none of an
//! earlier namespace matches, so it can add paths and never take one.

use std::sync::Arc;

use towline_kube::ObjectKey;

use super::Entry;
use super::compile::Claim;
use super::route::{Kind, Route};
use crate::finding::{Finding, Reason};
use crate::settings::Access;

/// In the order in which they came to a host.
pub(crate) type Namespaces = Vec<Arc<str>>;

pub(super) struct Shared<'a> {
    pub(super) entries: Vec<Entry>,
    pub(super) namespaces: Namespaces,
    /// Those of the owner, and of the namespaces that it shares with.
    pub(super) trusted: Vec<&'a Claim>,
}

fn namespace(claim: &Claim) -> &Arc<str> {
    &claim.site.ingress.namespace
}

/// `earlier` are the orders that are known already, the weightiest first.
/// They outrank age, since an old Ingress can be edited to name a new host.
pub(super) fn share<'a>(
    mut claims: Vec<&'a Claim>,
    earlier: [Option<&Namespaces>; 2],
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> Shared<'a> {
    let place = |order: Option<&Namespaces>, claim: &Claim| {
        order
            .and_then(|order| order.iter().position(|its| its == namespace(claim)))
            .unwrap_or(usize::MAX)
    };
    claims.sort_by_key(|claim| {
        let serves = !claim.routes.is_empty() && !claim.site.settings.canary.is_on;
        (!serves, earlier.map(|order| place(order, claim)), claim.created, &claim.site.ingress)
    });
    let mut namespaces = Namespaces::new();
    for claim in &claims {
        if !namespaces.contains(namespace(claim)) {
            namespaces.push(namespace(claim).clone());
        }
    }
    let owners = claims.iter().filter(|claim| namespaces.first() == Some(namespace(claim)));
    let friends: Vec<_> = owners.flat_map(|claim| &claim.site.settings.share_with).collect();
    let tier = |claim: &Claim| match friends
        .iter()
        .any(|friend| *friend == "*" || **friend == **namespace(claim))
    {
        true => 0,
        false => place(Some(&namespaces), claim),
    };

    let (canaries, mains): (Vec<&Claim>, Vec<&Claim>) =
        claims.iter().partition(|claim| claim.site.settings.canary.is_on);
    let mut ranked: Vec<_> = mains
        .iter()
        .flat_map(|claim| claim.routes.iter().map(|route| (tier(claim), *claim, route)))
        .collect();
    ranked.sort_by_key(|(tier, claim, route)| {
        // The cluster's default backend comes after every rule, and that of an Ingress with no rules first.
        let is_last = route.matcher.kind == Kind::Rest && route.site.host.as_str().is_empty();
        (is_last, is_last && claim.has_rules, *tier, route.matcher.order())
    });
    let (mut entries, mut tier_began) = (Vec::<Entry>::with_capacity(ranked.len()), (0, 0));
    for (tier, claim, route) in ranked {
        if tier != tier_began.0 {
            tier_began = (tier, entries.len());
        }
        let same =
            entries.last().filter(|last| last.route.matcher.order() == route.matcher.order());
        let hiding = || {
            entries[..tier_began.1].iter().find(|entry| entry.route.matcher.hides(&route.matcher))
        };
        match same.or_else(hiding) {
            None => entries.push(Entry { route: route.clone(), canary: None }),
            Some(_) if route.matcher.kind == Kind::Rest && claim.has_rules => {}
            Some(entry) => findings
                .push((route.site.ingress.clone(), taken(route, &entry.route, same.is_some()))),
        }
    }
    for route in canaries.iter().flat_map(|claim| &claim.routes) {
        if let Err(cause) = attach(&mut entries, route) {
            let text = format!(
                "this canary gets no request for {} of {}: {cause}",
                route.matcher.shown(),
                route.site.host
            );
            findings.push((route.site.ingress.clone(), Finding::new(Reason::UnusedCanary, text)));
        }
    }
    let (trusted, others): (Vec<&Claim>, Vec<&Claim>) =
        claims.iter().partition(|claim| tier(claim) == 0);
    if trusted.iter().all(|claim| claim.secret.is_none()) {
        for claim in others
            .iter()
            .filter(|claim| claim.secret.is_some() && !claim.site.host.as_str().is_empty())
        {
            let text = format!(
                "its certificate is not used for {}, which belongs to the namespace {}",
                claim.site.host, namespaces[0]
            );
            findings.push((claim.site.ingress.clone(), Finding::new(Reason::PathTaken, text)));
        }
    }
    Shared { entries, namespaces, trusted }
}

fn taken(route: &Route, holder: &Route, is_same: bool) -> Finding {
    let (own, other) = (&route.site.ingress, &holder.site.ingress);
    let mut text = format!(
        "{} of {} is not served: the Ingress {other} has {}",
        route.matcher.shown(),
        route.site.host,
        holder.matcher.shown()
    );
    if !is_same
        && own.namespace != other.namespace
        && route.matcher.order() != holder.matcher.order()
    {
        text +=
            &format!("; its owner can allow this with towline.dev/share-with: {}", own.namespace);
    }
    Finding::new(Reason::PathTaken, text)
}

fn attach(entries: &mut [Entry], canary: &Arc<Route>) -> Result<(), String> {
    let is_main = |entry: &&mut Entry| {
        entry.route.matcher.text == canary.matcher.text
            && (entry.route.matcher.kind == Kind::Exact) == (canary.matcher.kind == Kind::Exact)
            && entry.route.site.ingress.namespace == canary.site.ingress.namespace
    };
    let main = entries
        .iter_mut()
        .find(is_main)
        .ok_or("no other Ingress of its namespace serves that path")?;
    let (own, used) = (&canary.site.settings.access, &main.route.site.settings.access);
    let none = Access::default();
    let is_kept = [&none, used].map(|other| {
        [
            own.allow == other.allow,
            own.deny == other.deny,
            own.methods == other.methods,
            own.basic == other.basic,
            own.external == other.external,
            own.firewall == other.firewall,
        ]
    });
    if canary.site.is_closed
        || is_kept[0].iter().zip(is_kept[1]).any(|(is_unset, is_same)| !is_unset && !is_same)
    {
        return Err("it limits access in a way of its own, and a canary has the settings of its main Ingress".to_owned());
    }
    match &main.canary {
        Some(first) => Err(format!("the Ingress {} is its canary", first.site.ingress)),
        None => {
            main.canary = Some(canary.clone());
            Ok(())
        }
    }
}
