//! Who has which paths of a host that several Ingresses name.
//!
//! The namespace that came first owns the host. Another's routes are tried only when none of an
//! earlier namespace matches, so it can add paths and never take one.

use std::cmp::Reverse;
use std::sync::Arc;

use towline_kube::ObjectKey;

use super::Entry;
use super::compile::Claim;
use super::matcher::Kind;
use super::nginx_host::NginxHost;
use super::paths::Mode;
use super::route::{Role, Route};
use crate::finding::{Finding, Reason};

/// In the order in which they came to a host.
pub(crate) type Namespaces = Vec<Arc<str>>;

/// How one host's requests find their routes.
pub(super) struct Routing {
    /// In the order in which they are tried.
    pub(super) entries: Vec<Entry>,
    pub(super) namespaces: Namespaces,
    pub(super) nginx: Option<Box<NginxHost>>,
}

/// What a claim makes of a host that no other Ingress names, with its findings.
pub(super) type Alone = (Arc<Routing>, Vec<(ObjectKey, Finding)>);

pub(super) struct Shared<'a> {
    pub(super) routing: Arc<Routing>,
    /// Those of the owner, and of the namespaces that it shares with.
    pub(super) trusted: Vec<&'a Claim>,
}

fn namespace(claim: &Claim) -> &Arc<str> {
    &claim.site.ingress.namespace
}

/// Most hosts have one claim. Their routing is made once, and not for each table.
pub(super) fn alone(claim: &Claim, findings: &mut Vec<(ObjectKey, Finding)>) -> Arc<Routing> {
    let (routing, found) = claim.alone.get_or_init(|| {
        let mut found = Vec::new();
        (share(vec![claim], [None; 2], &mut found).routing, found)
    });
    findings.extend_from_slice(found);
    routing.clone()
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
    // Of two that were made in one second, ingress-nginx puts the later name first.
    let is_for_nginx = claims.iter().any(|claim| claim.site.settings.is_for_nginx());
    claims.sort_by_key(|claim| {
        let ObjectKey { namespace, name } = &claim.site.ingress;
        let by_name = (namespace, is_for_nginx.then_some(Reverse(name)), name);
        let serves = !claim.rules.is_empty() && !claim.site.settings.canary.is_on;
        (!serves, earlier.map(|order| place(order, claim)), claim.created, by_name)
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

    let (canaries, mut mains): (Vec<&Claim>, Vec<&Claim>) =
        claims.iter().partition(|claim| claim.site.settings.canary.is_on);
    // The guard would not cover another namespace's paths, as it did under the old controller.
    if let Some(guarded) =
        mains.iter().find(|claim| tier(claim) == 0 && claim.site.settings.guards_its_host).copied()
    {
        for claim in mains.extract_if(.., |claim| tier(claim) != 0 && claim.has_rule_for_host) {
            let (host, other) = (&claim.site.host, &guarded.site.ingress);
            let text = format!(
                "its paths of {host} are not served: the Ingress {other} guards all of that host"
            );
            findings.push((claim.site.ingress.clone(), Finding::new(Reason::PathTaken, text)));
        }
    }
    // Another namespace must not change which paths the owner's routes match.
    let mode_of =
        |test: &dyn Fn(&Claim) -> bool| Mode::of(mains.iter().copied().filter(|claim| test(claim)));
    let owners_mode = mode_of(&|claim| tier(claim) == 0);
    let modes = Vec::from_iter(
        namespaces
            .iter()
            .skip(1)
            .map(|its| (its, mode_of(&|claim| namespace(claim) == its).max(owners_mode))),
    );
    let mode = |claim: &Claim| match modes.iter().find(|(its, _)| *its == namespace(claim)) {
        Some((_, mode)) if tier(claim) != 0 => *mode,
        _ => owners_mode,
    };
    for claim in &claims {
        let found = claim.routes(mode(claim)).findings.iter();
        findings.extend(found.map(|finding| (claim.site.ingress.clone(), finding.clone())));
    }
    let mut entries = rank(&mains, &tier, &mode, findings);
    for route in canaries.iter().flat_map(|claim| &claim.routes(mode(claim)).all) {
        if let Err(cause) = attach(&mut entries, route) {
            let text = format!(
                "this canary gets no request for {} of {}: {cause}",
                route.matcher.shown(),
                route.site.host
            );
            findings.push((route.site.ingress.clone(), Finding::new(Reason::UnusedCanary, text)));
        }
    }
    let owners = Vec::from_iter(mains.iter().copied().filter(|claim| tier(claim) == 0));
    let mut nginx = NginxHost::default();
    if owners_mode != Mode::Standard {
        nginx = NginxHost::complete(&mut entries, &owners, owners_mode);
    }
    if owners_mode != Mode::NginxPatterns
        && let Some(other) = mains.iter().find(|claim| mode(claim) == Mode::NginxPatterns)
    {
        nginx.as_patterns = rank(&mains, &tier, &|_| Mode::NginxPatterns, &mut Vec::new());
        let text = format!(
            "in ingress-nginx it makes patterns of all paths of {}; towline leaves those of the namespace {} as they are, and refuses a request that such a pattern would have guarded",
            other.site.host, namespaces[0]
        );
        findings.push((other.site.ingress.clone(), Finding::new(Reason::Stricter, text)));
    }
    let nginx = (nginx.is_owners || !nginx.as_patterns.is_empty()).then(|| Box::new(nginx));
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
    Shared { routing: Arc::new(Routing { entries, namespaces, nginx }), trusted }
}

/// The routes of `claims` in the order in which they are tried, less those that another has taken.
fn rank(
    claims: &[&Claim],
    tier: &dyn Fn(&Claim) -> usize,
    mode: &dyn Fn(&Claim) -> Mode,
    findings: &mut Vec<(ObjectKey, Finding)>,
) -> Vec<Entry> {
    let mut ranked = Vec::new();
    for claim in claims {
        ranked
            .extend(claim.routes(mode(claim)).all.iter().map(|route| (tier(claim), *claim, route)));
    }
    ranked.sort_by_key(|(tier, claim, route)| {
        // The cluster's default backend comes after every rule, and that of an Ingress with no rules first.
        let is_last = route.matcher.kind == Kind::Rest && route.site.host.as_str().is_empty();
        (is_last, is_last && claim.has_rules, *tier, route.matcher.order())
    });
    let (mut entries, mut tier_began) = (Vec::<Entry>::with_capacity(ranked.len()), (0, 0));
    for (place, &(tier, claim, route)) in ranked.iter().enumerate() {
        if tier != tier_began.0 {
            tier_began = (tier, entries.len());
        }
        let has_same_path = |other: &Route| other.matcher.order() == route.matcher.order();
        let earlier =
            entries.iter().rev().map(|entry| &*entry.route).take_while(|its| has_same_path(its));
        let later = ranked[place..].iter().filter(|(its, ..)| *its == tier);
        let later = later.map(|(.., route)| &***route).take_while(|its| has_same_path(its));
        // The end of a prefix is there only with its first part, and only if no rule has that exact path.
        if route.role == Role::EndOfPrefix {
            let has_first =
                entries.last().is_some_and(|last| Arc::ptr_eq(&last.route.site, &route.site));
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
            None => entries.push(Entry { route: route.clone(), canary: None }),
            Some(_) if route.matcher.kind == Kind::Rest && claim.has_rules => {}
            Some(holder) => {
                findings.push((route.site.ingress.clone(), taken(route, holder, same.is_some())));
            }
        }
    }
    entries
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
    if route.site.is_guarded() {
        text += "; that Ingress gets these requests, without this one's guards";
    }
    Finding::new(Reason::PathTaken, text)
}

fn attach(entries: &mut [Entry], canary: &Arc<Route>) -> Result<(), String> {
    let is_main = |entry: &&mut Entry| {
        entry.route.matcher.text == canary.matcher.text
            && (entry.route.role == Role::Exact) == (canary.role == Role::Exact)
            && entry.route.site.ingress.namespace == canary.site.ingress.namespace
    };
    let mut mains = entries.iter_mut().filter(is_main).peekable();
    mains.peek().ok_or("no other Ingress of its namespace serves that path")?;
    mains.try_for_each(|main| attach_to(main, canary))
}

fn attach_to(main: &mut Entry, canary: &Arc<Route>) -> Result<(), String> {
    let (own, used) = (&canary.site.settings.access, &main.route.site.settings.access);
    let unset = canary.site.inherited_access.as_deref().unwrap_or(own);
    let is_kept = [unset, used].map(|other| {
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
        Some(first) if Arc::ptr_eq(&first.site, &canary.site) => Ok(()),
        Some(first) => Err(format!("the Ingress {} is its canary", first.site.ingress)),
        None => {
            main.canary = Some(canary.clone());
            Ok(())
        }
    }
}
