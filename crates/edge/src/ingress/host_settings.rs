//! Resolves all that one Ingress says for one host: its settings, its snippets and the objects that they name.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use http::StatusCode;
use towline_kube::ObjectKey;
use towline_proxy::{Host, Protection, Route, RouteId, RouteStats, UrlTemplate};
use towline_waf::Firewall;

use super::blocks::server_script;
use super::references::Lookup;
use super::route::IngressHost;
use super::scope::Scope;
use super::snippets::{self, SnippetCache, Snippets};
use crate::finding::{Finding, Reason};
use crate::firewall::FirewallRequest;
use crate::nginx_defaults::NginxDefaults;
use crate::objects::{Ingress, Port};
use crate::settings::snippet::{Block, Directives};
use crate::settings::{Annotations, CopyOnWrite, Layers, Product, Settings};

pub(crate) struct CompileInput<'a> {
    pub(crate) key: &'a ObjectKey,
    pub(crate) ingress: &'a Ingress,
    pub(crate) annotations: &'a Annotations,
    /// The product that the Ingress's annotations or class point to.
    pub(crate) written_for: Option<Product>,
    pub(crate) has_class: bool,
    pub(crate) nginx: &'a NginxDefaults,
    pub(crate) defaults: &'a [&'a Annotations],
    /// For each host, the other Ingresses of the namespace that have host-wide settings for it.
    pub(crate) neighbours: &'a BTreeMap<Host, Vec<(ObjectKey, Annotations)>>,
    /// Whether the Ingress is in the settings namespace, and so may have settings for any host.
    pub(crate) is_default: bool,
    pub(crate) keeps_values: bool,
    /// Says whether a ReferenceGrant lets the Ingress name this object, which has this kind.
    pub(crate) is_granted: &'a dyn Fn(&str, &ObjectKey) -> bool,
    pub(crate) stats: &'a Arc<RouteStats>,
    /// The firewalls that the Ingress's hosts ran before.
    pub(crate) firewalls: &'a BTreeMap<Host, Arc<Firewall>>,
}

pub(super) struct Request<'a> {
    pub(super) host: &'a Host,
    /// The host whose rules and settings apply, which is `host` unless that is an alias.
    pub(super) primary: &'a Host,
    /// Whether `host` only redirects to `primary`.
    pub(super) is_www_redirect: bool,
    /// Whether the Ingress is closed on all its hosts.
    pub(super) is_closed: bool,
}

/// Makes the settings those of a host that only redirects to `primary`.
fn redirect_to(primary: &Host, settings: &mut Settings) {
    let target = format!("$scheme://{primary}$request_uri");
    settings.redirects.target = UrlTemplate::parse(&target).ok();
    settings.redirects.code = StatusCode::PERMANENT_REDIRECT;
    settings.redirects.keeps_path = false;
    settings.redirects.app_root = None;
    settings.proxying = CopyOnWrite::default();
    settings.access.client = Default::default();
    settings.rewrite = None;
    settings.regex_paths = None;
    settings.guards_its_host = false;
    let values = [("redirect", &*target), ("redirect-code", "308")];
    settings.values = values.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
}

/// Returns whether an access control must read the requests, and so cannot apply to a TLS connection.
/// Rate limits do not count.
fn guards_requests(settings: &Settings, snippets: &Snippets) -> bool {
    let beyond_addresses = || {
        let mut without_lists = settings.clone();
        without_lists.access.allow.is_on = false;
        without_lists.access.deny.is_on = false;
        without_lists.limits = Settings::default().limits;
        without_lists.restricts_access() || settings.has_extended_lists()
    };
    snippets.server.iter().chain([&snippets.location]).any(Block::may_guard)
        || settings.restricts_access() && beyond_addresses()
}

/// Reports the settings that cannot work on this host.
fn check(
    settings: &Settings,
    host: &Host,
    has_firewall: bool,
    guards_requests: bool,
    lookup: &mut Lookup<'_>,
) {
    let access = &settings.access;
    // With a variable there, a client could choose the auth server by its Host header.
    let asked = access.external.url.as_ref().and_then(|url| url.as_str().split('/').nth(2));
    if asked.is_some_and(|authority| authority.contains('$')) && !host.is_exact() {
        let text = format!("the host of the auth URL cannot be a variable in a rule for {host}");
        lookup.close(Reason::InvalidSetting, text);
    }
    if !settings.proxying.passes_tls_through || host.as_str().is_empty() {
        return;
    }
    if guards_requests {
        let text = format!(
            "the TLS of {host} is passed through, so no guard but the address lists could apply"
        );
        lookup.close(Reason::ConflictingSettings, text);
    } else if has_firewall
        || settings.restricts_access() && !access.allow.is_on && !access.deny.is_on
    {
        let text = format!(
            "the TLS of {host} is passed through, so its requests meet no firewall and no rate limit; switch those off for it"
        );
        lookup.findings.push(Finding::new(Reason::ConflictingSettings, text));
    }
}

/// Reports the guards of other Ingresses that this one inherits, and that cannot be applied.
fn check_inherited(
    input: &CompileInput<'_>,
    layers: Layers<'_>,
    host: &Host,
    lookup: &mut Lookup<'_>,
) {
    if let Some((other, _)) =
        layers.neighbours.iter().find(|(_, theirs)| theirs.closes_all_of(host))
    {
        let text =
            format!("a setting that the Ingress {other} has for all of {host} cannot be kept");
        lookup.close(Reason::InvalidSetting, text);
    }
    let is_own_fault = input.is_default && input.annotations.closes(host);
    if layers.defaults.iter().any(|layer| layer.closes(host)) && !is_own_fault {
        let text = "a default from the settings namespace cannot be kept";
        lookup.close(Reason::InvalidSetting, text.to_owned());
    }
}

pub(super) fn resolve(
    input: &CompileInput<'_>,
    lookup: &mut Lookup<'_>,
    cache: &mut SnippetCache,
    request: Request<'_>,
) -> IngressHost {
    static NO_SNIPPETS: LazyLock<Arc<Snippets>> = LazyLock::new(Arc::default);
    let CompileInput { key, annotations, defaults, ingress, nginx, keeps_values, .. } = *input;
    let Request { host, primary, .. } = request;
    let found_before = lookup.findings.len();
    // cert-manager gives its solver an allow list in ingress-nginx's spelling, whichever controller serves it.
    let is_solver = ingress.is_acme_solver();
    let is_neutral = is_solver && annotations.has_only("allow-from");
    let written_for = if is_neutral { Some(Product::Towline) } else { input.written_for };
    let neighbours =
        input.neighbours.get(primary).filter(|_| !is_solver).map_or(&[][..], |all| all);
    let nginx_configmap = nginx.in_use().map(|(_, read)| read);
    let layers = Layers { nginx_configmap, defaults, neighbours, keeps_values };
    let settings_of =
        |annotations: &Annotations| layers.settings(annotations, written_for, primary);
    let (mut settings, mut findings) = settings_of(annotations);
    if request.is_www_redirect {
        redirect_to(primary, &mut settings);
    }
    let sources = lookup.references.sources();
    findings.extend(sources.resolve(&key.namespace, &mut settings));
    findings.extend(sources.resolve_certificate(&key.namespace, host, &mut settings));
    let inherited_access =
        settings.canary.is_on.then(|| settings_of(&Annotations::default()).0.access);
    lookup.findings.extend(findings.into_iter().chain(nginx.finding(&settings, input.has_class)));
    check_inherited(input, layers, primary, lookup);

    let outside_paths = settings.proxying.server_snippet.is_some().then(|| {
        let (mut outside, _) = settings_of(&annotations.outside_paths(settings.own_guards));
        // ingress-nginx redirects to HTTPS only in its own locations.
        outside.redirects.to_https = false;
        // The findings are among those of the paths' settings.
        lookup.references.sources().resolve(&key.namespace, &mut outside);
        outside
    });
    let (snippets, linked, linked_outside) =
        snippets::link(lookup, cache, &settings, outside_paths.as_ref());
    let server = snippets.server.as_ref().map(|block| &block.directives);
    let no_directives = Directives::NONE;
    let server = server.unwrap_or(&no_directives);
    let server_scope =
        outside_paths.map(|outside| Scope::of_server(outside, server, &linked_outside));
    let Scope { mut settings, directives } =
        Scope::of_paths(settings, server, &snippets.location.directives, &linked);
    settings.guards_its_host |= snippets.server.as_ref().is_some_and(Block::may_guard);

    let passwords = lookup.passwords(&settings);
    let (firewall, findings) = lookup.references.waf_policy(&FirewallRequest {
        namespace: &key.namespace,
        host: Some(primary),
        settings: &settings,
        last_good: input.firewalls.get(primary),
    });
    lookup.findings.extend(findings);
    let guards_requests = guards_requests(&settings, &snippets);
    check(&settings, host, firewall.is_some(), guards_requests, lookup);
    let speaks_tls =
        settings.upstream.protocol.map_or(!settings.is_for_nginx(), |protocol| protocol.is_tls);
    let backend_trust = speaks_tls.then(|| lookup.backend_trust(&settings)).flatten().map(Box::new);
    let error_service =
        lookup.permitted("error-backend", &settings.proxying.error_backend).cloned();
    let error_backend = error_service.map(|service| lookup.backend(service, Port::default()));

    let is_closed = request.is_closed
        || annotations.closes(primary)
        || lookup.findings[found_before..].iter().any(|finding| finding.closes);
    let has_snippet_guard = snippets.location.may_guard() || directives.addresses.is_some();
    let route = Route {
        id: RouteId {
            kind: "Ingress",
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            gateway: None,
        },
        host: host.clone(),
        upstream: settings.upstream.clone(),
        protection: Protection {
            is_restricted: is_closed || settings.restricts_access() || has_snippet_guard,
            firewall,
            auth_url: settings.access.external.url.clone(),
        },
        stats: input.stats.clone(),
        is_logged: settings.is_logged,
    };
    let mut resolved = IngressHost {
        ingress: key.clone(),
        host: host.clone(),
        primary_host: primary.clone(),
        settings,
        inherited_access,
        is_closed,
        guards_requests,
        passwords,
        route: Arc::new(route),
        directives: (!directives.is_empty()).then(|| Box::new(directives)),
        snippets: if snippets.is_scripted { Arc::new(snippets) } else { NO_SNIPPETS.clone() },
        server_script: None,
        backend_trust,
        error_backend,
    };
    if let Some((block, scope)) = resolved.snippets.server.as_ref().zip(server_scope) {
        resolved.server_script = Some(Arc::new(server_script(&resolved, block, &scope)));
    }
    resolved
}
