//! Every setting, by its name under `towline.dev/`.

use std::sync::LazyLock;

use http::{HeaderName, header};
use towline_kube::ObjectKey;
use towline_proxy::HeaderEdits;
use towline_proxy::filter::auth_cache::Lifetime;
use towline_proxy::filter::client_certificate::ClientVerification;
use towline_proxy::script::Pcre;
use towline_waf::EngineMode;

use super::labelled;
use super::protection::{LATE_SWITCHES, PROTECTION};
use super::proxying::MirrorUrl;
use super::setter::{Impact, Outcome, Setter, set};
use super::snippet::{self, SnippetPlace};
use super::value::*;
use super::{AddressList, Firewall, Settings, Snippet};

pub(super) const PROFILE: &str = "profile";
pub(super) const BASIC_AUTH_SECRET: &str = "basic-auth-secret";
pub(super) const FIREWALL_RULES: &str = "firewall-rules";
/// The settings that name an object, which may be in another namespace, each with the object's kind.
pub(crate) const REFERENCES: [(&str, &str); 6] = [
    (BASIC_AUTH_SECRET, "Secret"),
    ("mtls-secret", "Secret"),
    ("backend-tls-secret", "Secret"),
    ("auth-headers-from", "ConfigMap"),
    ("response-headers-from", "ConfigMap"),
    ("error-backend", "Service"),
];
/// These limit access, and are still never inherited. A default would be lost wherever an Ingress has its own.
pub(super) const SNIPPETS: [(&str, SnippetPlace); 2] =
    [("server-snippet", SnippetPlace::Server), ("configuration-snippet", SnippetPlace::Location)];
const MAX_CONFIG_MAPS: usize = 20;
/// The prefixes of the settings that edit headers. A header's name follows the prefix.
pub(super) const REQUEST_HEADER: &str = "request-header.";
pub(super) const RESPONSE_HEADER: &str = "response-header.";

fn address_list(list: &mut AddressList, text: &str) -> Outcome {
    set(&mut list.networks, networks(text)).map(|()| list.is_on = !list.networks.is_empty())
}

fn rate(settings: &mut Settings, window: usize, text: &str) -> Outcome {
    let limits = &mut settings.limits;
    set(&mut limits.rates[window], number(text, 0..=1_000_000)).map(|()| limits.has_rates = true)
}

fn edit(edits: &mut HeaderEdits, name: HeaderName, text: &str) -> Outcome {
    let value = optional(text, header_value)?;
    edits.retain(|(earlier, _)| *earlier != name);
    edits.push((name, value));
    Ok(())
}

fn secure(settings: &mut Settings, name: HeaderName, text: &str) -> Outcome {
    // A long policy is often folded over lines.
    edit(&mut settings.headers.security, name, &Vec::from_iter(text.split_whitespace()).join(" "))
}

fn object(kind: &'static str, text: &str) -> Parsed<ObjectKey> {
    let (namespace, name) = text.split_once('/').unwrap_or_default();
    match name.parse::<towline_proxy::Host>() {
        Ok(host) if host.is_exact() => Ok(ObjectKey::new(namespace, name)),
        _ => Err(not_a(kind, name)),
    }
}

fn firewall_mode(text: &str) -> Parsed<EngineMode> {
    match &*text.to_ascii_lowercase() {
        "block" | "on" => Ok(EngineMode::Block),
        "detect" | "detectiononly" => Ok(EngineMode::Detect),
        "off" => Ok(EngineMode::Off),
        _ => Err(expected("block, detect or off", text)),
    }
}

fn firewall(firewall: &mut Firewall, text: &str) -> Outcome {
    firewall.is_on = match switch(text) {
        _ if text.is_empty() => None,
        Ok(is_on) => Some(is_on),
        Err(_) => {
            firewall.mode = Some(firewall_mode(text)?);
            // Otherwise a route with only exclusions would run no rule on an edge that has no installed
            // rules.
            firewall.uses_installed.get_or_insert(true);
            Some(true)
        }
    };
    Ok(())
}

/// Adds an Ingress's rules to the inherited rules. An empty value drops the inherited rules.
fn add_rules<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) -> Outcome {
    if more.len() > MAX_CONFIG_MAPS {
        return Err(ValueError::TooManyConfigMaps { limit: MAX_CONFIG_MAPS });
    }
    all.retain(|_| !more.is_empty());
    for one in more {
        all.retain(|earlier| *earlier != one);
        all.push(one);
    }
    Ok(())
}

fn reference(text: &str) -> Parsed<Option<ObjectKey>> {
    optional(text, |text| object("an object's name", text))
}

fn snippet_text(text: &str) -> Parsed<Option<Snippet>> {
    optional(text, |text| Ok(Snippet(text.into())))
}

fn client_verification(settings: &mut Settings, text: &str) -> Outcome {
    let client = &mut settings.access.client;
    client.verification = match text {
        "optional" => Some(ClientVerification::Optional),
        "optional_no_ca" => Some(ClientVerification::Reported),
        _ => switch(text)
            .map_err(|_| expected("on, off, optional or optional_no_ca", text))?
            .then_some(ClientVerification::Required),
    };
    client.is_off = client.verification.is_none();
    Ok(())
}

/// Parses lifetimes such as `200 202 10m, 401 30s`.
fn lifetimes(text: &str) -> Parsed<Vec<Lifetime>> {
    let lifetime = |item: &str| {
        let mut words = Vec::from_iter(item.split_whitespace());
        let time = snippet::time(words.pop()?)?;
        let statuses = match words[..] {
            [] => vec![200, 301, 302],
            ["any"] => Vec::new(),
            _ => words.iter().map(|code| code.parse().ok()).collect::<Option<_>>()?,
        };
        Some((statuses, time))
    };
    let all: Option<_> =
        text.split(',').filter(|item| !item.trim().is_empty()).map(lifetime).collect();
    all.ok_or_else(|| expected("statuses and a time, such as 200 202 10m, 401 30s", text))
}

/// Validates one of the two arguments of nginx's `proxy_redirect`.
fn redirect_part(text: &str, arguments: String) -> Parsed<String> {
    if !text.is_empty() {
        snippet::replacement("proxy_redirect", &arguments)?;
    }
    one_line(text)
}

fn one_line(text: &str) -> Parsed<String> {
    header_value(text).map(|_| text.to_owned())
}

/// All settings. Within one Ingress they are applied in this order, so that a feature's switch overrides
/// its parameters, some of which turn the feature on.
pub(super) static SETTINGS: LazyLock<Vec<(&str, Impact, Setter)>> = LazyLock::new(|| {
    let mut all = [GENERAL, PROTECTION].concat();
    all.sort_by_key(|row| LATE_SWITCHES.contains(&row.0));
    all
});

#[rustfmt::skip]
const GENERAL: &[(&str, Impact, Setter)] = {
    use Impact::{Access, Behaviour, Own};
    &[
        (PROFILE, Behaviour, |_, v| profile(v).map(drop)),
        ("aliases", Own, |s, v| set(&mut s.aliases, list(v, host))),
        ("share-with", Behaviour, |s, v| set(&mut s.share_with, list(v, |name| Ok(name.to_owned())))),
        ("access-log", Behaviour, |s, v| set(&mut s.is_logged, switch(v))),
        ("allow-http", Behaviour, |s, v| set(&mut s.redirects.allow_http, switch(v))),
        ("https-redirect", Behaviour, |s, v| set(&mut s.redirects.to_https, switch(v))),
        ("force-https-redirect", Behaviour, |s, v| set(&mut s.redirects.force_https, switch(v))),
        ("https-exempt-paths", Behaviour, |s, v| set(&mut s.redirects.https_exempt_paths, list(v, path).map(Some))),
        ("redirect", Own, |s, v| set(&mut s.redirects.target, optional(v, template))),
        ("redirect-code", Behaviour, |s, v| set(&mut s.redirects.code, status(v, 300..=308))),
        ("redirect-keeps-path", Behaviour, |s, v| set(&mut s.redirects.keeps_path, switch(v))),
        ("app-root", Own, |s, v| set(&mut s.redirects.app_root, optional(if v == "/" { "" } else { v }, |v| header_value(&path(v)?)))),
        ("regex-paths", Own, |s, v| set(&mut s.regex_paths, optional(v, switch))),
        ("rewrite", Own, |s, v| set(&mut s.rewrite, optional(v, rewrite))),
        ("rewrite-template", Own, |s, v| {
        s.proxying.has_scripted_rewrite = !v.is_empty();
        set(&mut s.rewrite, optional(v, |v| script_template(v).map(|_| v.to_owned())))
    }),
    ("relative-redirects", Behaviour, |s, v| set(&mut s.proxying.has_relative_redirects, switch(v))),
    ("www-redirect", Own, |s, v| set(&mut s.proxying.redirects_www, switch(v))),
    ("server-snippet", Access, |s, v| set(&mut s.proxying.server_snippet, snippet_text(v))),
    ("configuration-snippet", Access, |s, v| set(&mut s.proxying.location_snippet, snippet_text(v))),
    ("tls-passthrough", Access, |s, v| set(&mut s.proxying.passes_tls_through, switch(v))),
    ("backend-host-template", Own, |s, v| set(&mut s.proxying.host_template, optional(v, script_template))),
    ("forwarded-prefix-template", Own, |s, v| set(&mut s.proxying.prefix_template, optional(v, script_template))),
    ("backend-tls-secret", Access, |s, v| set(&mut s.proxying.tls_secret, reference(v))),
    ("backend-tls-verify", Access, |s, v| set(&mut s.proxying.verifies_backend, switch(v))),
    ("backend-tls-name", Own, |s, v| set(&mut s.upstream.tls_name, optional(v, |v| host(v).and(header_value(v))))),
    ("backend-cluster-ip", Behaviour, |s, v| set(&mut s.proxying.uses_cluster_ip, switch(v))),
    ("load-balance", Behaviour, |s, v| set(&mut s.proxying.balances_by_latency, match v {
        "round_robin" | "ewma" => Ok(v == "ewma"),
        _ => Err(expected("round_robin or ewma", v)),
    })),
    ("hash-by", Behaviour, |s, v| set(&mut s.proxying.hash_key, optional(v, script_template))),
    ("hash-subsets", Behaviour, |s, v| set(&mut s.proxying.has_hash_subsets, switch(v))),
    ("hash-subset-size", Behaviour, |s, v| set(&mut s.proxying.hash_subset_size, number(v, 1..=1000).map(Some))),
    ("mirror", Own, |s, v| set(&mut s.proxying.mirror, optional(v, MirrorUrl::parse))),
    ("mirror-host", Own, |s, v| set(&mut s.proxying.mirror_host, optional(v, header_value))),
    ("mirror-body", Own, |s, v| set(&mut s.proxying.mirrors_no_body, switch(v).map(|has_body| !has_body))),
    ("response-rate", Behaviour, |s, v| set(&mut s.proxying.rate, size(v))),
    ("response-rate-after", Behaviour, |s, v| set(&mut s.proxying.rate_after, size(v))),
    ("error-statuses", Behaviour, |s, v| set(&mut s.proxying.error_statuses, list(v, |code| status(code, 300..=599)))),
    ("error-backend", Behaviour, |s, v| set(&mut s.proxying.error_backend, reference(v))),
    ("keep-backend-errors", Behaviour, |s, v| set(&mut s.proxying.keeps_backend_errors, switch(v))),
    ("response-headers-from", Behaviour, |s, v| set(&mut s.proxying.response_header_map, reference(v))),
    ("redirect-rewrite-from", Behaviour, |s, v| set(&mut s.proxying.redirect_from, redirect_part(v, format!("{v} /")))),
    ("redirect-rewrite-to", Behaviour, |s, v| set(&mut s.proxying.redirect_to, redirect_part(v, format!("/ {v}")))),
    ("cookie-domain-rewrite", Behaviour, |s, v| set(&mut s.proxying.cookie_domain, optional(v, |v| Ok(snippet::replacement("proxy_cookie_domain", v)?)).map(Option::flatten))),
    ("cookie-path-rewrite", Behaviour, |s, v| set(&mut s.proxying.cookie_path, optional(v, |v| Ok(snippet::replacement("proxy_cookie_path", v)?)).map(Option::flatten))),
    ("backend-protocol", Behaviour, |s, v| {
            s.upstream.follows_scheme = v.eq_ignore_ascii_case("auto_http");
            set(&mut s.upstream.protocol, optional(v, protocol))
        }),
        ("backend-host", Own, |s, v| set(&mut s.upstream.host, optional(v, |v| {
            v.parse::<http::uri::Authority>().ok().filter(|_| !v.contains(['$', '@'])).ok_or_else(|| not_a("a host", v))?;
            header_value(v)
        }))),
        ("connect-timeout", Behaviour, |s, v| set(&mut s.upstream.connect_timeout, time(v))),
        ("read-timeout", Behaviour, |s, v| set(&mut s.upstream.read_timeout, time(v))),
        ("send-timeout", Behaviour, |s, v| set(&mut s.upstream.send_timeout, time(v))),
        ("client-timeout", Behaviour, |s, v| set(&mut s.client_timeout, time(v))),
        ("tries", Behaviour, |s, v| set(&mut s.upstream.tries, number(v, 1..=10).map(Some))),
        ("max-body-size", Behaviour, |s, v| set(&mut s.max_body_bytes, optional(v, size))),
        ("hsts", Behaviour, |s, v| match v.is_empty() || v.to_ascii_lowercase().contains("max-age=") {
            true => secure(s, header::STRICT_TRANSPORT_SECURITY, v),
            false => Err(ValueError::UnexpectedUnquoted { expected: "the header's value, such as max-age=31536000; includeSubDomains" }),
        }),
        ("content-security-policy", Behaviour, |s, v| secure(s, header::CONTENT_SECURITY_POLICY, v)),
        ("referrer-policy", Behaviour, |s, v| secure(s, header::REFERRER_POLICY, v)),
        ("permissions-policy", Behaviour, |s, v| secure(s, HeaderName::from_static("permissions-policy"), v)),
        ("frame-options", Behaviour, |s, v| secure(s, header::X_FRAME_OPTIONS, v)),
        ("content-type-options", Behaviour, |s, v| secure(s, header::X_CONTENT_TYPE_OPTIONS, v)),
        ("underscore-headers", Behaviour, |s, v| set(&mut s.headers.passes_underscores, optional(v, switch))),
        ("cors-origins", Behaviour, |s, v| set(&mut s.cors.origins, origins(v))),
        ("cors-methods", Behaviour, |s, v| set(&mut s.cors.methods, header_value(v))),
        ("cors-headers", Behaviour, |s, v| set(&mut s.cors.headers, optional(v, header_value))),
        ("cors-expose-headers", Behaviour, |s, v| set(&mut s.cors.expose, optional(v, header_value))),
        ("cors-credentials", Behaviour, |s, v| set(&mut s.cors.credentials, switch(v))),
        ("cors-max-age", Behaviour, |s, v| set(&mut s.cors.max_age, if v == "0" { Ok(Default::default()) } else { time(v) })),
        ("cors-all-options", Behaviour, |s, v| set(&mut s.cors.answers_all_options, switch(v))),
        ("cors-refuse-others", Access, |s, v| set(&mut s.cors.refuses_other_origins, switch(v))),
        ("cors", Behaviour, |s, v| set(&mut s.cors.is_on, switch(v))),
        ("allow-from", Access, |s, v| address_list(&mut s.access.allow, v)),
        ("allow-list", Access, |s, v| set(&mut s.access.allow.is_on, switch(v))),
        ("deny-from", Access, |s, v| address_list(&mut s.access.deny, v)),
        ("deny-list", Access, |s, v| set(&mut s.access.deny.is_on, switch(v))),
        ("methods", Access, |s, v| set(&mut s.access.methods, list(&v.replace('|', " "), method))),
        (BASIC_AUTH_SECRET, Access, |s, v| set(&mut s.access.basic.secret, object("a Secret's name", v).map(Some)).map(|()| s.access.basic.is_on = true)),
        ("basic-auth-user", Access, |s, v| set(&mut s.access.basic.user, one_line(v)).map(|()| s.access.basic.is_on = true)),
        ("basic-auth-password", Access, |s, v| set(&mut s.access.basic.password, one_line(v)).map(|()| s.access.basic.is_on = true)),
        ("basic-auth-realm", Behaviour, |s, v| set(&mut s.access.basic.realm, optional(v, one_line))),
        ("basic-auth-hide-header", Behaviour, |s, v| set(&mut s.access.basic.hides_credentials, switch(v))),
        ("basic-auth", Access, |s, v| set(&mut s.access.basic.is_on, switch(v))),
        ("auth-url", Access, |s, v| set(&mut s.access.external.url, optional(v, |v| match v.starts_with('/') {
            true => Err(ValueError::UnexpectedUnquoted { expected: "a URL that starts with http:// or https://" }),
            false => template(v),
        }))),
        ("auth-method", Access, |s, v| set(&mut s.access.external.method, method(v))),
        ("auth-sign-in", Behaviour, |s, v| set(&mut s.access.external.sign_in, optional(v, template))),
        ("auth-response-headers", Access, |s, v| set(&mut s.access.external.response_headers, list(v, free_header))),
        ("auth-sign-in-parameter", Behaviour, |s, v| set(&mut s.access.external.sign_in_parameter, optional(v, token))),
    ("auth-request-redirect", Access, |s, v| set(&mut s.access.external.request_redirect, optional(v, script_template))),
    ("auth-headers-from", Access, |s, v| set(&mut s.access.external.header_map, reference(v))),
    ("auth-snippet", Access, |s, v| set(&mut s.access.external.snippet, snippet_text(v))),
    ("auth-cache-key", Behaviour, |s, v| set(&mut s.access.external.cache_key, optional(v, script_template))),
    ("auth-cache-duration", Behaviour, |s, v| set(&mut s.access.external.cache_lifetimes, lifetimes(v))),
    ("satisfy", Access, |s, v| set(&mut s.access.satisfies_any, match v {
        "any" | "all" => Ok(v == "any"),
        _ => Err(expected("all or any", v)),
    })),
    ("mtls-secret", Access, |s, v| set(&mut s.access.client.secret, reference(v))),
    ("mtls-verify", Access, client_verification),
    ("mtls-depth", Access, |s, v| set(&mut s.access.client.depth, number(v, 0..=100).map(Some))),
    ("mtls-subject", Access, |s, v| set(&mut s.access.client.subject, optional(v, |v| Pcre::new(v, false).map_err(ValueError::from).and(one_line(v))))),
    ("mtls-error-page", Behaviour, |s, v| set(&mut s.access.client.error_page, optional(v, header_value))),
    ("mtls-pass-certificate", Behaviour, |s, v| set(&mut s.access.client.passes_certificate, switch(v))),
    ("global-auth", Access, |s, v| set(&mut s.access.skips_global_auth, switch(v).map(|is_on| !is_on))),
        ("auth-exempt-paths", Behaviour, |s, v| set(&mut s.access.auth_exempt_paths, list(v, path).map(Some))),
        (FIREWALL_RULES, Access, |s, v| add_rules(&mut s.access.firewall.config_maps, list(v, |name| object("a ConfigMap's name", name))?)),
        ("firewall-snippet", Access, |s, v| add_rules(&mut s.access.firewall.snippets, Vec::from_iter(optional(v, |v| Ok(Snippet(v.into())))?))),
        ("firewall-crs", Access, |s, v| set(&mut s.access.firewall.uses_installed, optional(v, switch))),
        ("firewall-mode", Access, |s, v| set(&mut s.access.firewall.mode, optional(v, firewall_mode))),
        ("firewall", Access, |s, v| firewall(&mut s.access.firewall, v)),
        ("trusted-proxies", Access, |s, v| set(&mut s.real_address.trusted, optional(v, networks))),
        ("trust-private-proxies", Access, |s, v| set(&mut s.real_address.trusts_private, switch(v))),
        ("trust-forwarded-host", Behaviour, |s, v| set(&mut s.real_address.takes_forwarded_host, switch(v))),
        ("real-address-header", Access, |s, v| set(&mut s.real_address.header, header_name(v))),
        ("real-address", Access, |s, v| set(&mut s.real_address.is_on, optional(v, switch))),
        ("sticky-cookie", Behaviour, |s, v| set(&mut s.sticky.cookie, token(v))),
        ("sticky-path", Behaviour, |s, v| set(&mut s.sticky.path, path(&v.replace(';', " ")).map(Some))),
        ("sticky-max-age", Behaviour, |s, v| set(&mut s.sticky.max_age, optional(v, time))),
        ("sticky-same-site", Behaviour, |s, v| set(&mut s.sticky.same_site, optional(v, |v| {
            ["Lax", "Strict", "None"].into_iter().find(|known| known.eq_ignore_ascii_case(v)).ok_or_else(|| expected("Lax, Strict or None", v))
        }))),
        ("sticky-secure", Behaviour, |s, v| set(&mut s.sticky.is_always_secure, switch(v))),
        ("sticky-domain", Behaviour, |s, v| set(&mut s.sticky.domain, optional(v, |v| host(v.trim_start_matches('.')).map(|_| v.to_owned())))),
    ("sticky-spare-old-browsers", Behaviour, |s, v| set(&mut s.sticky.spares_old_browsers, switch(v))),
    ("sticky", Behaviour, |s, v| set(&mut s.sticky.is_on, switch(v))),
        ("canary-weight", Own, |s, v| set(&mut s.canary.weight, number(v, 0..=1_000_000))),
        ("canary-weight-total", Own, |s, v| set(&mut s.canary.total, number(v, 1..=1_000_000))),
        ("canary-header", Own, |s, v| set(&mut s.canary.header, optional(v, header_name))),
        ("canary-header-value", Own, |s, v| set(&mut s.canary.header_value, optional(v, header_value))),
        ("canary-header-pattern", Own, |s, v| set(&mut s.canary.header_pattern, optional(v, |v| pattern(&format!("(?-i){}", one_line(v)?))))),
        ("canary-cookie", Own, |s, v| set(&mut s.canary.cookie, optional(v, token))),
        ("canary", Own, |s, v| set(&mut s.canary.is_on, switch(v))),
        ("compression-min-size", Behaviour, |s, v| set(&mut s.compression.min_bytes, size(v))),
        ("compression-level", Behaviour, |s, v| set(&mut s.compression.level, number(v, 1..=9))),
        ("compression-types", Behaviour, |s, v| set(&mut s.compression.types, list(v, |media| Ok(media.to_ascii_lowercase())))),
        ("compression", Behaviour, |s, v| set(&mut s.compression.is_on, switch(v))),
        ("requests-per-second", Behaviour, |s, v| rate(s, 0, v)),
        ("requests-per-minute", Behaviour, |s, v| rate(s, 1, v)),
        ("requests-per-hour", Behaviour, |s, v| rate(s, 2, v)),
        ("requests-per-day", Behaviour, |s, v| rate(s, 3, v)),
        ("rate-burst", Behaviour, |s, v| set(&mut s.limits.burst, number(v, 1..=1000))),
        ("rate-limits", Behaviour, |s, v| set(&mut s.limits.has_rates, switch(v))),
        ("concurrent-requests", Behaviour, |s, v| set(&mut s.limits.concurrency, number(v, 0..=1_000_000).map(|most| [most; 2])).map(|()| s.limits.has_concurrency = true)),
        ("concurrent-requests-http2", Behaviour, |s, v| set(&mut s.limits.concurrency[1], number(v, 0..=1_000_000)).map(|()| s.limits.has_concurrency = true)),
        ("concurrency-limit", Behaviour, |s, v| set(&mut s.limits.has_concurrency, switch(v))),
        ("exempt-from", Behaviour, |s, v| address_list(&mut s.limits.exempt, v)),
        ("exempt-list", Behaviour, |s, v| set(&mut s.limits.exempt.is_on, switch(v))),
        ("ban-statuses", Behaviour, |s, v| set(&mut s.limits.bans.statuses, list(v, |code| status(code, 300..=599))).map(|()| s.limits.has_bans = true)),
        ("ban-threshold", Behaviour, |s, v| set(&mut s.limits.bans.threshold, number(v, 1..=1_000_000)).map(|()| s.limits.has_bans = true)),
        ("ban-window", Behaviour, |s, v| set(&mut s.limits.bans.window, time(v)).map(|()| s.limits.has_bans = true)),
        ("ban-time", Behaviour, |s, v| set(&mut s.limits.bans.time, time(v)).map(|()| s.limits.has_bans = true)),
        ("bans", Behaviour, |s, v| set(&mut s.limits.has_bans, switch(v))),
        ("acme-email", Behaviour, |s, v| set(&mut s.acme.email, optional(v, email))),
        ("acme-staging", Behaviour, |s, v| set(&mut s.acme.is_staging, switch(v))),
        ("acme", Behaviour, |s, v| set(&mut s.acme.is_on, switch(v))),
    ]
};

/// Returns the first setting of the group that `name` is in, if that group is for a whole host.
pub(super) fn host_group(name: &str) -> Option<&'static str> {
    match name {
        "server-snippet" => Some("server-snippet"),
        "tls-passthrough" => Some("tls-passthrough"),
        _ => name.starts_with("mtls-").then_some("mtls-secret"),
    }
}

/// Returns the settings that a profile stands for.
pub(super) fn profile(name: &str) -> Parsed<&'static [(&'static str, &'static str)]> {
    match name {
        "" | "none" => Ok(&[]),
        "bunkerweb" => Ok(&[
            ("methods", "GET POST HEAD"),
            ("max-body-size", "10m"),
            ("rate-limits", "true"),
            ("concurrency-limit", "true"),
            ("bans", "true"),
            ("hsts", "max-age=63072000; includeSubDomains; preload"),
            (
                "content-security-policy",
                "object-src 'none'; form-action 'self'; frame-ancestors 'self';",
            ),
            ("referrer-policy", "strict-origin-when-cross-origin"),
            ("frame-options", "SAMEORIGIN"),
            ("content-type-options", "nosniff"),
            ("response-header.server", ""),
            ("response-header.x-powered-by", ""),
        ]),
        _ => Err(expected("bunkerweb or none", name)),
    }
}

/// Returns whether two values for one setting are compatible.
pub(super) fn agree(name: &str, one: &str, other: &str) -> bool {
    let is_on = |value: &str| switch(value).or(firewall_mode(value).map(|_| true)).ok();
    match name {
        // Rules add up.
        "firewall-snippet" if !one.is_empty() && !other.is_empty() => true,
        "firewall-mode" => firewall_mode(one).ok() == firewall_mode(other).ok(),
        // A mode turns the firewall on, so it agrees with `true`.
        "firewall" if switch(one).is_ok() != switch(other).is_ok() => is_on(one) == is_on(other),
        _ => one == other || switch(one).is_ok_and(|said| switch(other).ok() == Some(said)),
    }
}

#[cfg(test)]
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|row| row.0)
}

/// Returns a setting's position in [`SETTINGS`] and its impact.
pub(crate) fn find(name: &str) -> Option<(usize, Impact)> {
    if name.starts_with(REQUEST_HEADER) || name.starts_with(RESPONSE_HEADER) {
        return Some((SETTINGS.len(), Impact::Behaviour));
    }
    if let Some(impact) = labelled::impact(name) {
        return Some((0, impact));
    }
    SETTINGS.iter().enumerate().find(|(_, row)| row.0 == name).map(|(place, row)| (place, row.1))
}

/// As [`check_annotation`], for a policy, which can name no object of another namespace.
pub(crate) fn check(name: &str, value: String, namespace: &str) -> Parsed<String> {
    let is_foreign = value.split_once('/').is_some_and(|(other, _)| other != namespace);
    match REFERENCES.iter().find(|(known, _)| *known == name) {
        Some((_, kind)) if is_foreign => Err(ValueError::OtherNamespace { kind }),
        _ => check_annotation(name, value, namespace),
    }
}

/// Validates a value of an object in `namespace`, and returns it with that namespace in its references.
pub(super) fn check_annotation(name: &str, value: String, namespace: &str) -> Parsed<String> {
    let in_namespace = |kind: &'static str, name: &str| match name.split_once('/') {
        None => Ok(format!("{namespace}/{name}")),
        Some((other, _)) if other == namespace => Ok(name.to_owned()),
        Some(_) => Err(ValueError::OtherNamespace { kind }),
    };
    let mut snippets = SNIPPETS.iter().chain(&[("auth-snippet", SnippetPlace::Auth)]);
    if let Some((_, place)) = snippets.find(|(known, _)| *known == name) {
        snippet::check_snippet(&value, *place)?;
    }
    let is_reference = REFERENCES.iter().any(|(known, _)| *known == name);
    let value = match name {
        _ if is_reference && !value.is_empty() && !value.contains('/') => {
            format!("{namespace}/{value}")
        }
        FIREWALL_RULES => list(&value, |name| in_namespace("ConfigMap", name))?.join(","),
        _ => value,
    };
    apply(&mut Settings::default(), name, &value).map(|()| value)
}

pub(super) fn apply(settings: &mut Settings, name: &str, value: &str) -> Outcome {
    if labelled::impact(name).is_some() {
        return labelled::apply(settings, name, value);
    }
    let headers = &mut settings.headers;
    if let Some(header) = name.strip_prefix(REQUEST_HEADER) {
        return edit(&mut headers.request, free_header(header)?, value);
    }
    if let Some(header) = name.strip_prefix(RESPONSE_HEADER) {
        return edit(&mut headers.response, free_header(header)?, value);
    }
    let row = SETTINGS
        .iter()
        .find(|row| row.0 == name)
        .ok_or_else(|| ValueError::UnknownSetting { name: name.to_owned() })?;
    row.2(settings, value)
}
