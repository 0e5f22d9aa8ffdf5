//! The catalogue's rows for lists, the challenge, cookies, brotli, tracing and the DNS challenge.

use towline_proxy::reputation::ListKind;

use super::client_lists::ListRole;
use super::setter::{Impact, Setter, set};
use super::value::*;
use super::{challenge, tracing};

fn uses_dns(text: &str) -> Parsed<bool> {
    match &*text.to_ascii_lowercase() {
        "" | "http" => Ok(false),
        "dns" => Ok(true),
        _ => Err(expected("http or dns", text)),
    }
}

/// The switches of other rows that must be applied after these rows too.
pub(super) const LATE_SWITCHES: [&str; 3] = ["allow-list", "deny-list", "exempt-list"];

#[rustfmt::skip]
pub(super) const PROTECTION: &[(&str, Impact, Setter)] = {
    use Impact::{Access, Behaviour};
    use ListKind::*;
    use ListRole::*;
    &[
        ("allow-from-urls", Access, |s, v| s.set_list_urls(Allow, Addresses, v)),
        ("allow-asns", Access, |s, v| s.set_list(Allow, Asns, v)),
        ("allow-asns-urls", Access, |s, v| s.set_list_urls(Allow, Asns, v)),
        ("allow-rdns", Access, |s, v| s.set_list(Allow, ReverseNames, v)),
        ("allow-rdns-urls", Access, |s, v| s.set_list_urls(Allow, ReverseNames, v)),
        ("allow-user-agents", Access, |s, v| s.set_list(Allow, UserAgents, v)),
        ("allow-user-agents-urls", Access, |s, v| s.set_list_urls(Allow, UserAgents, v)),
        ("allow-paths", Access, |s, v| s.set_list(Allow, Paths, v)),
        ("allow-paths-urls", Access, |s, v| s.set_list_urls(Allow, Paths, v)),
        ("deny-from-urls", Access, |s, v| s.set_list_urls(Deny, Addresses, v)),
        ("deny-asns", Access, |s, v| s.set_list(Deny, Asns, v)),
        ("deny-asns-urls", Access, |s, v| s.set_list_urls(Deny, Asns, v)),
        ("deny-rdns", Access, |s, v| s.set_list(Deny, ReverseNames, v)),
        ("deny-rdns-urls", Access, |s, v| s.set_list_urls(Deny, ReverseNames, v)),
        ("deny-user-agents", Access, |s, v| s.set_list(Deny, UserAgents, v)),
        ("deny-user-agents-urls", Access, |s, v| s.set_list_urls(Deny, UserAgents, v)),
        ("deny-paths", Access, |s, v| s.set_list(Deny, Paths, v)),
        ("deny-paths-urls", Access, |s, v| s.set_list_urls(Deny, Paths, v)),
        ("deny-ignore-from", Behaviour, |s, v| s.set_list(DenyIgnore, Addresses, v)),
        ("deny-ignore-from-urls", Behaviour, |s, v| s.set_list_urls(DenyIgnore, Addresses, v)),
        ("deny-ignore-asns", Behaviour, |s, v| s.set_list(DenyIgnore, Asns, v)),
        ("deny-ignore-asns-urls", Behaviour, |s, v| s.set_list_urls(DenyIgnore, Asns, v)),
        ("deny-ignore-rdns", Behaviour, |s, v| s.set_list(DenyIgnore, ReverseNames, v)),
        ("deny-ignore-rdns-urls", Behaviour, |s, v| s.set_list_urls(DenyIgnore, ReverseNames, v)),
        ("deny-ignore-user-agents", Behaviour, |s, v| s.set_list(DenyIgnore, UserAgents, v)),
        ("deny-ignore-user-agents-urls", Behaviour, |s, v| s.set_list_urls(DenyIgnore, UserAgents, v)),
        ("deny-ignore-paths", Behaviour, |s, v| s.set_list(DenyIgnore, Paths, v)),
        ("deny-ignore-paths-urls", Behaviour, |s, v| s.set_list_urls(DenyIgnore, Paths, v)),
        ("exempt-from-urls", Behaviour, |s, v| s.set_list_urls(Exempt, Addresses, v)),
        ("exempt-asns", Behaviour, |s, v| s.set_list(Exempt, Asns, v)),
        ("exempt-asns-urls", Behaviour, |s, v| s.set_list_urls(Exempt, Asns, v)),
        ("exempt-rdns", Behaviour, |s, v| s.set_list(Exempt, ReverseNames, v)),
        ("exempt-rdns-urls", Behaviour, |s, v| s.set_list_urls(Exempt, ReverseNames, v)),
        ("exempt-user-agents", Behaviour, |s, v| s.set_list(Exempt, UserAgents, v)),
        ("exempt-user-agents-urls", Behaviour, |s, v| s.set_list_urls(Exempt, UserAgents, v)),
        ("exempt-paths", Behaviour, |s, v| s.set_list(Exempt, Paths, v)),
        ("exempt-paths-urls", Behaviour, |s, v| s.set_list_urls(Exempt, Paths, v)),
        ("challenge-exempt-from", Behaviour, |s, v| s.set_list(ChallengeExempt, Addresses, v)),
        ("challenge-exempt-asns", Behaviour, |s, v| s.set_list(ChallengeExempt, Asns, v)),
        ("challenge-exempt-rdns", Behaviour, |s, v| s.set_list(ChallengeExempt, ReverseNames, v)),
        ("challenge-exempt-user-agents", Behaviour, |s, v| s.set_list(ChallengeExempt, UserAgents, v)),
        ("challenge-exempt-paths", Behaviour, |s, v| s.set_list(ChallengeExempt, Paths, v)),
        ("deny-community-lists", Access, |s, v| s.set_community_lists(v)),
        ("lists-required", Access, |s, v| set(&mut s.access.lists.are_optional, switch(v).map(|is_on| !is_on))),
        ("block-user-agents", Access, |s, v| s.set_list(Block, UserAgents, v)),
        ("block-referers", Access, |s, v| s.set_list(Block, Referers, v)),
        ("allow-countries", Access, |s, v| s.set_list(CountryAllow, Countries, v)),
        ("deny-countries", Access, |s, v| s.set_list(CountryDeny, Countries, v)),
        ("country-exempt-paths", Behaviour, |s, v| s.set_list(CountryExempt, Paths, v)),
        ("country-exempt-private", Behaviour, |s, v| set(&mut s.access.lists.exempts_private, switch(v))),
        ("dnsbl-zones", Access, |s, v| s.set_list(Dnsbl, DnsblZones, v)),
        ("dnsbl-exempt-from", Behaviour, |s, v| s.set_list(DnsblExempt, Addresses, v)),
        ("dnsbl-exempt-from-urls", Behaviour, |s, v| s.set_list_urls(DnsblExempt, Addresses, v)),
        ("dnsbl", Access, |s, v| s.switch_dnsbl(switch(v)?)),
        ("crowdsec", Access, |s, v| set(&mut s.access.lists.has_crowdsec, switch(v))),
        ("challenge-exempt-countries", Behaviour, |s, v| s.set_list(ChallengeExempt, Countries, v)),
        ("challenge-only-countries", Behaviour, |s, v| s.set_list(ChallengeOnly, Countries, v)),
        ("challenge-difficulty", Behaviour, |s, v| set(&mut s.access.challenge.difficulty, number(v, 8..=24))),
        ("challenge-solve-time", Behaviour, |s, v| set(&mut s.access.challenge.solve_time, time(v))),
        ("challenge-lifetime", Behaviour, |s, v| set(&mut s.access.challenge.lifetime, time(v))),
        ("challenge-success-path", Behaviour, |s, v| set(&mut s.access.challenge.success_path, optional(v, path))),
        ("challenge", Access, |s, v| set(&mut s.access.challenge.mode, challenge::mode(v))),
        ("cookie-auto-secure", Behaviour, |s, v| set(&mut s.cookies.adds_secure, switch(v))),
        ("brotli-min-size", Behaviour, |s, v| set(&mut s.brotli.min_bytes, size(v))),
        ("brotli-level", Behaviour, |s, v| set(&mut s.brotli.level, number(v, 0..=11))),
        ("brotli-types", Behaviour, |s, v| set(&mut s.brotli.types, list(v, |media| Ok(media.to_ascii_lowercase())))),
        ("brotli", Behaviour, |s, v| set(&mut s.brotli.is_on, switch(v))),
        ("tracing-ratio", Behaviour, |s, v| set(&mut s.tracing.ratio, tracing::ratio(v))),
        ("tracing-parent-based", Behaviour, |s, v| set(&mut s.tracing.is_parent_based, switch(v))),
        ("tracing-trust-incoming", Behaviour, |s, v| set(&mut s.tracing.trusts_incoming, switch(v))),
        ("tracing-span-name", Behaviour, |s, v| set(&mut s.tracing.span_name, tracing::span_name(v))),
        ("tracing", Behaviour, |s, v| set(&mut s.tracing.is_on, switch(v))),
        ("acme-challenge", Behaviour, |s, v| set(&mut s.acme.uses_dns, uses_dns(v))),
        ("acme-wildcard", Behaviour, |s, v| set(&mut s.acme.prefers_wildcard, switch(v))),
    ]
};
