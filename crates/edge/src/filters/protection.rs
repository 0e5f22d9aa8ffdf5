//! Builds the filters for lists, the challenge, cookies, brotli, tracing and the rules of single paths.

use std::sync::Arc;

use towline_proxy::filter::challenge::Challenge;
use towline_proxy::filter::compression::{Coding, Compression};
use towline_proxy::filter::cookie_flags::CookieFlags;
use towline_proxy::filter::exemption::Exemption;
use towline_proxy::filter::list_access::ListAccess;
use towline_proxy::filter::path_rates::PathRates;
use towline_proxy::filter::path_redirects::PathRedirects;
use towline_proxy::filter::rate_limit::RateLimit;
use towline_proxy::filter::redirect::Redirect;
use towline_proxy::filter::trace::Trace;
use towline_proxy::reputation::{Entries, List, ListKind, private_networks};
use towline_proxy::{LimitScope, Networks};

use super::{Chain, PathOptions, Site, rate_limit};
use crate::settings::ListRole::{self, *};
use crate::settings::{Limits, Settings};

/// Returns the lists that have one of these roles, with those that need DNS last.
fn lists(settings: &Settings, roles: &[ListRole]) -> Vec<Arc<List>> {
    let inline = settings.access.lists.inline.iter().map(|((role, _), one)| (role, &one.list));
    let fetched = settings.resolved.fetched.iter().map(|(role, list)| (role, list));
    let chosen = inline.chain(fetched).filter(|(role, _)| roles.contains(role));
    let mut all = Vec::from_iter(chosen.map(|(_, list)| list.clone()));
    all.sort_by_key(|list| list.kind);
    all
}

fn with_networks(networks: Option<&Networks>, lists: Vec<Arc<List>>) -> Vec<Arc<List>> {
    let list =
        |networks: &Networks| List::of(ListKind::Addresses, Entries::Networks(networks.clone()));
    networks.map(list).map(Arc::new).into_iter().chain(lists).collect()
}

fn private_if_exempt(settings: &Settings) -> Option<&'static Networks> {
    settings.access.lists.exempts_private.then(private_networks)
}

/// Builds the filter that takes the place of the plain address filter, if the lists have more than addresses.
fn allow_and_deny(settings: &Settings) -> Option<ListAccess> {
    let access = &settings.access;
    let allow = || with_networks(Some(&access.allow.networks), lists(settings, &[Allow]));
    let deny = || with_networks(Some(&access.deny.networks), lists(settings, &[Deny, Community]));
    settings.has_extended_lists().then(|| ListAccess {
        allow: access.allow.is_on.then(allow),
        deny: access.deny.is_on.then(deny).unwrap_or_default(),
        ignore: lists(settings, &[DenyIgnore]),
        requires_lists: !access.lists.are_optional,
        cause: "this client is not allowed",
        ..ListAccess::default()
    })
}

fn blocked_headers(settings: &Settings) -> Option<ListAccess> {
    settings.has_lists(&[Block]).then(|| ListAccess {
        deny: lists(settings, &[Block]),
        cause: "this user agent or referer is not allowed",
        ..ListAccess::default()
    })
}

fn countries(settings: &Settings, path: &PathOptions) -> Option<ListAccess> {
    let allow = || with_networks(private_if_exempt(settings), lists(settings, &[CountryAllow]));
    settings.has_lists(&[CountryAllow, CountryDeny]).then(|| ListAccess {
        allow: settings.has_lists(&[CountryAllow]).then(allow),
        deny: lists(settings, &[CountryDeny]),
        exempt: lists(settings, &[CountryExempt]),
        // A CA validates from several countries.
        exempts_acme: path.skips_auth,
        cause: "this country is not allowed",
        ..ListAccess::default()
    })
}

fn dnsbl(settings: &Settings) -> Option<ListAccess> {
    settings.has_lists(&[Dnsbl]).then(|| ListAccess {
        deny: lists(settings, &[Dnsbl]),
        exempt: lists(settings, &[DnsblExempt]),
        cause: "this address is on a DNS block list",
        ..ListAccess::default()
    })
}

fn crowdsec(settings: &Settings) -> Option<ListAccess> {
    Some(ListAccess {
        deny: vec![settings.resolved.decisions.clone()?],
        requires_lists: !settings.access.lists.are_optional,
        cause: "CrowdSec has banned this address",
        ..ListAccess::default()
    })
}

pub(super) fn exemption(settings: &Settings) -> Option<Exemption> {
    settings.has_lists(&[Exempt]).then(|| Exemption(lists(settings, &[Exempt])))
}

pub(super) fn challenge(settings: &Settings) -> Option<Challenge> {
    let challenge = &settings.access.challenge;
    let bits = challenge.bits()?;
    let only_countries = lists(settings, &[ChallengeOnly]).pop();
    let private = private_if_exempt(settings).filter(|_| only_countries.is_some());
    Some(Challenge {
        bits,
        solve_time: challenge.solve_time,
        lifetime: challenge.lifetime,
        success_path: challenge.success_path.clone(),
        exempt: with_networks(private, lists(settings, &[ChallengeExempt])),
        only_countries,
    })
}

pub(super) fn trace(Settings { tracing, .. }: &Settings) -> Option<Trace> {
    tracing.is_on.then(|| Trace {
        ratio: tracing.ratio,
        trusts_incoming: tracing.trusts_incoming,
        is_parent_based: tracing.is_parent_based,
        name: tracing.span_name.clone(),
    })
}

pub(super) fn cookie_flags(Settings { cookies, .. }: &Settings) -> Option<CookieFlags> {
    (cookies.adds_secure || !cookies.rules.is_empty()).then(|| CookieFlags {
        rules: cookies.rules.values().cloned().collect(),
        adds_secure: cookies.adds_secure,
    })
}

pub(super) fn brotli(Settings { brotli, .. }: &Settings) -> Option<Compression> {
    brotli.is_on.then(|| Compression {
        coding: Coding::Brotli,
        min_bytes: brotli.min_bytes,
        level: brotli.level,
        types: brotli.types.clone(),
    })
}

pub(super) fn path_redirects(Settings { by_path, .. }: &Settings) -> Option<PathRedirects> {
    let redirects = by_path.redirects.values().map(|rule| {
        let location = rule.target.clone();
        (rule.prefix.clone(), Redirect { location, status: rule.code, keeps_path: rule.keeps_path })
    });
    (!by_path.redirects.is_empty()).then(|| PathRedirects(redirects.collect()))
}

impl Chain<'_> {
    /// Adds the guards that judge a client by lists. `bypasses_lists` says whether exempt clients also skip
    /// the allow list, the deny list and the countries.
    pub(super) fn add_lists(
        &mut self,
        settings: &Settings,
        path: &PathOptions,
        bypasses_lists: bool,
    ) {
        self.add(blocked_headers(settings));
        self.add_guard(allow_and_deny(settings), bypasses_lists);
        self.add_guard(countries(settings, path), bypasses_lists);
        self.add_guard(crowdsec(settings), true);
        self.add_guard(dnsbl(settings), true);
    }

    /// Adds the site's own limits, with the rates of single paths.
    pub(super) fn add_own_limits(&mut self, site: &Site<'_>) {
        let Settings { limits, by_path, .. } = site.settings;
        let general = rate_limit(site, limits, 0);
        if !limits.has_rates || by_path.rates.is_empty() {
            return self.add_guard(general, true);
        }
        let by_path = by_path.rates.iter().filter_map(|((_, label), rule)| {
            let limit =
                rate_limit(site, &Limits { rates: rule.rates, ..Limits::clone(limits) }, 0)?;
            let scope = LimitScope::of(&format!("{} path {label}", site.rate_scope));
            Some((rule.paths.list.clone(), RateLimit { scope, ..limit }))
        });
        self.add_guard(
            general.map(|general| PathRates { by_path: by_path.collect(), general }),
            true,
        );
    }
}
