//! Turns settings into the proxy's filters, and puts those in order.
//!
//! The order matters for security, and is the order in which a request meets them.

mod protection;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode, header};
use towline_proxy::filter::Filter;
use towline_proxy::filter::any_of::AnyOf;
use towline_proxy::filter::basic_auth::BasicAuth;
use towline_proxy::filter::body_limit::BodyLimit;
use towline_proxy::filter::bypass::Bypass;
use towline_proxy::filter::client_address::ClientAddress;
use towline_proxy::filter::compression::{Coding, Compression};
use towline_proxy::filter::cors::{Cors, OriginCheck, Preflight};
use towline_proxy::filter::direct_response::DirectResponse;
use towline_proxy::filter::exemption::UnlessExempt;
use towline_proxy::filter::external_auth::ExternalAuth;
use towline_proxy::filter::firewall::Firewall;
use towline_proxy::filter::forwarded_headers::{ForwardedHeaders, ValueSource};
use towline_proxy::filter::header_modifier::{RequestHeaders, ResponseHeaders};
use towline_proxy::filter::https_redirect::{HttpsRedirect, PlainHttp};
use towline_proxy::filter::ip_access::IpAccess;
use towline_proxy::filter::methods::AllowedMethods;
use towline_proxy::filter::rate_limit::RateLimit;
use towline_proxy::filter::redirect::{Redirect, RootRedirect};
use towline_proxy::filter::rewrite::Rewrite;
use towline_proxy::filter::script_headers::HiddenHeaders;
use towline_proxy::filter::security_headers::SecurityHeaders;
use towline_proxy::filter::session_affinity::SessionAffinity;
use towline_proxy::filter::unless_answered::UnlessAnswered;
use towline_proxy::{FORWARDED_FOR, FORWARDED_HOST, LimitScope, Passwords, Rate, WafPolicy, path};

use crate::script_filters;
use crate::settings::snippet::Directives;
use crate::settings::{AddressList, Limits, Product, Settings, exempt_paths};

/// The settings of one route on one host, with what they refer to.
pub(crate) struct Site<'a> {
    pub(crate) settings: &'a Settings,
    /// Address lists and rates that apply besides those of `settings`.
    pub(crate) added: &'a [Settings],
    /// What the snippets say for this block.
    pub(crate) directives: &'a Directives,
    /// Whether a script runs before the filters, and may answer the request.
    pub(crate) is_scripted: bool,
    /// The port of HTTPS, if it is not 443.
    pub(crate) https_port: Option<u16>,
    /// Whether every request is refused, because a setting that limits access cannot be applied.
    pub(crate) is_closed: bool,
    /// What a closed route tells its clients.
    pub(crate) closed_cause: &'static str,
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) firewall: Option<WafPolicy>,
    /// Names the routes that share their rates.
    pub(crate) rate_scope: String,
    /// Names the routes that share their bans, and the firewall's memory.
    pub(crate) host_scope: String,
}

/// How the filters of one path differ from those of the site's other paths.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct PathOptions {
    pub(crate) is_placeholder: bool,
    pub(crate) is_rewritten: bool,
    /// Whether the path needs no password and no auth server, as ACME's challenges do not.
    pub(crate) skips_auth: bool,
    /// The path's text, if it is not a pattern and [`depend_on_path`] holds.
    pub(crate) literal: Option<Arc<[u8]>>,
}

/// Returns whether the filters for these settings contain the text of their path.
pub(crate) fn depend_on_path(settings: &Settings) -> bool {
    settings.written_for == Some(Product::BunkerWeb)
        || settings.is_for_nginx() && settings.sticky.is_on
}

struct Chain<'a> {
    filters: Vec<Arc<dyn Filter>>,
    exempt: &'a AddressList,
    is_scripted: bool,
    /// Whether an earlier filter finds further exempt clients, by other lists than that of addresses.
    has_exemption: bool,
}

impl Chain<'_> {
    fn add(&mut self, filter: Option<impl Filter>) {
        self.add_guard(filter, false);
    }

    /// With `allows_bypass`, the addresses of `exempt-from` skip the filter.
    fn add_guard(&mut self, filter: Option<impl Filter>, allows_bypass: bool) {
        let Some(filter) = filter else { return };
        let mut filter: Arc<dyn Filter> = Arc::new(filter);
        if allows_bypass && self.has_exemption {
            filter = Arc::new(UnlessExempt(filter));
        }
        self.filters.push(match allows_bypass && self.exempt.is_on {
            true => Arc::new(Bypass { clients: self.exempt.networks.clone(), filter }),
            false => filter,
        });
    }

    /// Runs `add`. With `is_own`, the filters that it adds are skipped for a request that a script answers.
    fn after_return(&mut self, is_own: bool, add: impl FnOnce(&mut Self)) {
        let start = self.filters.len();
        add(self);
        for filter in self.filters[start..].iter_mut().filter(|_| is_own && self.is_scripted) {
            *filter = Arc::new(UnlessAnswered(filter.clone()));
        }
    }

    fn add_redirects(&mut self, Site { settings, https_port, .. }: &Site<'_>) {
        self.after_return(settings.own_guards.https, |chain| {
            chain.add(https_redirect(settings, *https_port))
        });
        self.after_return(true, |chain| {
            chain.add(protection::path_redirects(settings));
            chain.add(redirect(settings));
            chain.add(settings.redirects.app_root.clone().map(RootRedirect));
        });
    }

    fn add_address_lists(&mut self, Site { settings, directives, .. }: &Site<'_>) {
        let is_own = settings.own_guards.lists;
        self.after_return(is_own, |chain| {
            chain.add_guard(ip_access(settings), settings.access.whitelist_passes.lists)
        });
        // In nginx an allow list ends in `deny all`, so a snippet's rules after it are never reached.
        let is_reached = !is_own || !settings.access.allow.is_on;
        self.after_return(true, |chain| {
            chain.add(directives.addresses.clone().filter(|_| is_reached))
        });
    }

    /// Adds the address lists, the password and the auth server as alternatives.
    fn add_alternatives(&mut self, site: &Site<'_>, path: &PathOptions) {
        let Site { settings, directives, .. } = site;
        let own = settings.own_guards;
        let removals = |names: Vec<HeaderName>| {
            RequestHeaders(names.into_iter().map(|name| (name, None)).collect())
        };
        self.add(Some(removals(settings.access.external.response_headers.clone())));
        let basic =
            basic_auth(site).filter(|_| !path.skips_auth).map(|it| Arc::new(it) as Arc<dyn Filter>);
        let external = external_auth(site, path).map(|it| Arc::new(it) as Arc<dyn Filter>);
        let hides_credentials = basic.is_some() && settings.access.basic.hides_credentials;
        let guards = basic.into_iter().chain(external).collect();
        let any = AnyOf { addresses: script_filters::address_rules(settings, directives), guards };
        self.after_return(own.lists && own.basic_auth && own.auth_server, |chain| {
            chain.add(Some(any))
        });
        self.add(hides_credentials.then(|| removals(vec![header::AUTHORIZATION])));
    }
}

/// Returns the filters of an error page, which refuses nothing.
pub(crate) fn response_filters(site: &Site<'_>) -> Vec<Arc<dyn Filter>> {
    let settings = site.settings;
    let mut chain = Chain {
        filters: Vec::new(),
        exempt: &settings.limits.exempt,
        is_scripted: false,
        has_exemption: false,
    };
    chain.add(client_address(settings));
    chain.add(security_headers(settings));
    chain.add(cors(settings));
    chain.add(Some(ResponseHeaders(settings.headers.response.clone())));
    let path = PathOptions {
        is_placeholder: false,
        is_rewritten: false,
        skips_auth: false,
        literal: None,
    };
    chain.add(remove_auth_headers(settings, &path));
    chain.add(Some(BodyLimit {
        max_bytes: settings.max_body_bytes,
        timeout: settings.client_timeout,
    }));
    chain.filters
}

/// Returns the filters that are turned on for one path of `site`.
pub(crate) fn filters(site: &Site<'_>, path: &PathOptions) -> Vec<Arc<dyn Filter>> {
    let settings = site.settings;
    let Settings { access, headers, .. } = settings;
    let bypassed = access.whitelist_passes;
    let exemption = protection::exemption(settings);
    let mut chain = Chain {
        filters: Vec::new(),
        exempt: &settings.limits.exempt,
        is_scripted: site.is_scripted,
        has_exemption: exemption.is_some(),
    };
    let own = settings.own_guards;
    let directives = site.directives;
    chain.add(client_address(settings));
    chain.add(protection::trace(settings));
    chain.add(exemption);
    chain.add(rewrite(settings).filter(|_| path.is_rewritten));

    // These change responses, and refuse nothing. They come early to see the request as it was sent.
    chain.add(directives.hidden_headers.clone().map(HiddenHeaders));
    chain.add(script_filters::response_rewrite(settings, directives));
    chain.add(security_headers(settings));
    chain.add(cors(settings));
    chain.add(script_filters::response_headers(directives));
    chain.add(script_filters::substitution(directives));
    chain.add(script_filters::throttle(settings));
    chain.add((!headers.response.is_empty()).then(|| ResponseHeaders(headers.response.clone())));
    chain.add(protection::cookie_flags(settings));
    chain.add(protection::brotli(settings));
    chain.add(compression(settings));

    let closed =
        DirectResponse { status: StatusCode::SERVICE_UNAVAILABLE, cause: site.closed_cause };
    chain.add((site.is_closed || path.is_placeholder).then_some(closed));
    // nginx answers preflights and redirects before it looks at the client.
    if settings.is_for_nginx() {
        chain.add(preflight(settings));
        chain.add_redirects(site);
    }
    chain.add(script_filters::client_certificate(settings, directives, path.skips_auth));
    if !access.satisfies_any {
        chain.add_address_lists(site);
    } else if !own.lists {
        // Only in nginx's spelling does a password overrule a deny list.
        let denied = ip_access(settings).filter(|lists| lists.deny.is_some());
        chain.add_guard(denied.map(|lists| IpAccess { allow: None, ..lists }), bypassed.lists);
    }
    chain.add_lists(settings, path, bypassed.lists);
    chain.after_return(own.limits, |chain| chain.add_own_limits(site));
    for (added, number) in site.added.iter().zip(1..) {
        chain.add(ip_access(added));
        chain.add_lists(added, path, false);
        chain.add_guard(rate_limit(site, &added.limits, number), true);
    }
    if !settings.is_for_nginx() {
        chain.add_redirects(site);
    }
    let checks_origin = settings.cors.is_on && settings.cors.refuses_other_origins;
    chain.add_guard(checks_origin.then_some(OriginCheck), bypassed.cors);
    if !settings.is_for_nginx() {
        chain.add(preflight(settings));
    }
    let methods = (!access.methods.is_empty()).then(|| AllowedMethods(access.methods.clone()));
    chain.add_guard(methods, bypassed.methods);
    chain.add_guard(protection::challenge(settings), true);
    let basic = basic_auth(site).filter(|_| !path.skips_auth && !access.satisfies_any);
    chain.after_return(own.basic_auth, |chain| chain.add_guard(basic, bypassed.basic_auth));
    chain.add(Some(BodyLimit {
        max_bytes: settings.max_body_bytes,
        timeout: settings.client_timeout,
    }));
    chain.add_guard(firewall(site), bypassed.firewall);

    chain.add(Some(forwarded_headers(settings, directives, path)));
    chain.add(script_filters::certificate_headers(settings));
    match external_auth(site, path) {
        _ if access.satisfies_any => chain.add_alternatives(site, path),
        Some(auth) => chain.after_return(own.auth_server, |chain| chain.add(Some(auth))),
        None => chain.add(remove_auth_headers(settings, path)),
    }
    chain.add(script_filters::request_headers(directives));
    chain.add((!headers.request.is_empty()).then(|| RequestHeaders(headers.request.clone())));
    chain.add(session_affinity(settings, path));
    chain.filters.extend(script_filters::balancing(settings));
    chain.add(script_filters::mirror(settings));
    chain.filters
}

fn client_address(settings: &Settings) -> Option<ClientAddress> {
    let settings = &settings.real_address;
    (settings.is_on != Some(false)).then(|| ClientAddress {
        trusted: settings.trusted.clone(),
        trusts_private: settings.trusts_private && settings.trusted.is_none(),
        takes_forwarded_host: settings.takes_forwarded_host,
        header: settings.header.clone(),
    })
}

fn rewrite(settings: &Settings) -> Option<Rewrite> {
    let template = settings.rewrite.as_deref()?;
    // In nginx, a closing `?` drops the client's query.
    let bare =
        template.strip_suffix('?').filter(|_| settings.is_for_nginx() && !settings.has_own_paths);
    Some(Rewrite { template: bare.unwrap_or(template).to_owned(), keeps_query: bare.is_none() })
}

fn security_headers(settings: &Settings) -> Option<SecurityHeaders> {
    let all = settings.headers.security.iter().cloned();
    let headers = Vec::from_iter(all.filter_map(|(name, value)| Some((name, value?))));
    (!headers.is_empty())
        .then(|| SecurityHeaders { headers, enforced: settings.headers.enforced.clone() })
}

fn cors(settings: &Settings) -> Option<Cors> {
    let cors = &settings.cors;
    cors.is_on.then(|| Cors {
        origins: cors.origins.clone(),
        allows_missing_origin: cors.answers_all_options,
        allows_credentials: cors.credentials,
        exposed_headers: cors.expose.clone(),
    })
}

fn preflight(settings: &Settings) -> Option<Preflight> {
    let cors = &settings.cors;
    cors.is_on.then(|| Preflight {
        methods: Some(cors.methods.clone()),
        headers: cors.headers.clone(),
        max_age: cors.max_age,
        answers_all_options: cors.answers_all_options,
    })
}

fn compression(settings: &Settings) -> Option<Compression> {
    let gzip = &settings.compression;
    gzip.is_on.then(|| Compression {
        coding: Coding::Gzip,
        min_bytes: gzip.min_bytes,
        level: gzip.level,
        types: gzip.types.clone(),
    })
}

fn https_redirect(settings: &Settings, port: Option<u16>) -> Option<HttpsRedirect> {
    let redirects = &settings.redirects;
    let action = if !redirects.allow_http {
        PlainHttp::Refuse
    } else if settings.is_for_nginx() && redirects.target.is_some() {
        // nginx skips the HTTPS redirect if the route redirects elsewhere anyway.
        return None;
    } else if redirects.force_https {
        PlainHttp::Redirect
    } else {
        redirects.to_https.then_some(PlainHttp::RedirectIfHostHasTls)?
    };
    // Another issuer, such as cert-manager, answers its challenges from a backend.
    Some(HttpsRedirect {
        action,
        port,
        exempt_paths: exempt_paths(redirects.https_exempt_paths.as_deref()),
    })
}

fn redirect(settings: &Settings) -> Option<Redirect> {
    let redirects = &settings.redirects;
    let location = redirects.target.clone()?;
    Some(Redirect { location, status: redirects.code, keeps_path: redirects.keeps_path })
}

pub(crate) fn ip_access(settings: &Settings) -> Option<IpAccess> {
    // `add_lists` then checks the addresses together with the lists' other entries.
    if settings.has_extended_lists() {
        return None;
    }
    let networks = |list: &AddressList| list.is_on.then(|| list.networks.clone());
    let allow = networks(&settings.access.allow);
    let deny = networks(&settings.access.deny);
    (allow.is_some() || deny.is_some()).then_some(IpAccess { allow, deny })
}

/// `number` tells a site's limits apart, and is 0 for those of its own settings.
fn rate_limit(site: &Site<'_>, limits: &Limits, number: usize) -> Option<RateLimit> {
    let rate = |(count, window)| {
        (limits.has_rates && count > 0).then_some(Rate { count, window, burst: limits.burst })
    };
    let [max_open_http1, max_open_http2] =
        if limits.has_concurrency { limits.concurrency } else { [0; 2] };
    (limits.has_rates || limits.has_concurrency || limits.has_bans).then(|| RateLimit {
        scope: LimitScope::of(&(site.rate_scope.clone() + &"+".repeat(number))),
        rates: limits.rates.into_iter().zip(Limits::WINDOWS).filter_map(rate).collect(),
        max_open_http1,
        max_open_http2,
        bans: limits.has_bans.then(|| limits.bans.clone()),
        ban_scope: LimitScope::of(&site.host_scope),
    })
}

fn basic_auth(site: &Site<'_>) -> Option<BasicAuth> {
    let basic = &site.settings.access.basic;
    let realm = basic.realm.as_deref().unwrap_or("Restricted");
    basic.is_on.then(|| BasicAuth { passwords: site.passwords.clone(), realm: realm.to_owned() })
}

fn firewall(site: &Site<'_>) -> Option<Firewall> {
    let policy = site.firewall.clone()?;
    Some(Firewall { policy, memory_scope: LimitScope::of(&site.host_scope) })
}

/// Builds the filter that also adds the headers which the Ingress's original product would send.
fn forwarded_headers(
    settings: &Settings,
    directives: &Directives,
    path: &PathOptions,
) -> ForwardedHeaders {
    let set = settings.headers.request.iter().map(|(name, _)| name);
    let mut filter = ForwardedHeaders {
        has_strict_names: settings.headers.passes_underscores == Some(false),
        reserved: set.chain(&settings.access.external.response_headers).cloned().collect(),
        ..ForwardedHeaders::default()
    };
    let name = HeaderName::from_static;
    let edits = directives
        .request_edits
        .iter()
        .chain(&directives.auth_edits)
        .flatten()
        .chain(&directives.input_edits);
    filter.reserved.extend(edits.filter_map(|edit| edit.name().cloned()));
    let of_certificate = script_filters::CERTIFICATE_HEADERS.map(|(header, _)| name(header));
    filter.reserved.extend(of_certificate.into_iter().filter(|_| settings.access.client.is_on()));
    match settings.written_for {
        Some(Product::Nginx) => {
            filter.extra = vec![
                (name("x-forwarded-scheme"), ValueSource::Scheme),
                (name("x-scheme"), ValueSource::Scheme),
                (name("x-original-forwarded-for"), ValueSource::ClientHeader(FORWARDED_FOR)),
                (name("x-original-forwarded-host"), ValueSource::ClientHeader(FORWARDED_HOST)),
            ];
        }
        Some(Product::BunkerWeb) => {
            let prefix =
                path.literal.as_deref().map(|path| if path.is_empty() { b"/" } else { path });
            let prefix = prefix.and_then(|path| HeaderValue::from_bytes(path).ok());
            filter.extra = vec![
                (name("x-forwarded-protocol"), ValueSource::Scheme),
                (name("x-forwarded-prefix"), ValueSource::Fixed(prefix)),
            ];
            filter.forwarded_host.clone_from(&settings.upstream.host);
        }
        Some(Product::Towline) | None => {}
    }
    filter
}

/// Returns the client's headers that must not reach the backend: hidden credentials, and an auth
/// server's.
fn auth_headers(settings: &Settings, path: &PathOptions) -> Vec<HeaderName> {
    let basic = &settings.access.basic;
    let hides_credentials = basic.is_on && basic.hides_credentials && !path.skips_auth;
    let of_auth_server = settings.access.external.response_headers.iter().cloned();
    hides_credentials.then_some(header::AUTHORIZATION).into_iter().chain(of_auth_server).collect()
}

fn external_auth(site: &Site<'_>, path: &PathOptions) -> Option<ExternalAuth> {
    let Site { settings, directives, .. } = site;
    let external = &settings.access.external;
    Some(ExternalAuth {
        url: external.url.clone().filter(|_| !path.skips_auth)?,
        method: external.method.clone(),
        sign_in: external.sign_in.clone(),
        omits_port_from_host: settings.is_for_nginx(),
        removed_headers: auth_headers(settings, path),
        copied_headers: external.response_headers.clone(),
        sign_in_parameter: external.sign_in_parameter.as_deref().unwrap_or("rd").to_owned(),
        statements: directives.auth_statements.clone().unwrap_or_default().into(),
        edits: directives.auth_edits.clone().unwrap_or_default(),
        variables: directives.auth_variables.clone().unwrap_or_default(),
        cache: script_filters::auth_cache(external),
    })
}

fn remove_auth_headers(settings: &Settings, path: &PathOptions) -> Option<RequestHeaders> {
    let removals =
        Vec::from_iter(auth_headers(settings, path).into_iter().map(|name| (name, None)));
    (!removals.is_empty()).then_some(RequestHeaders(removals))
}

fn session_affinity(settings: &Settings, path: &PathOptions) -> Option<SessionAffinity> {
    let sticky = &settings.sticky;
    // ingress-nginx gives the cookie the rule's path. No browser would send a cookie whose path is a
    // pattern.
    let of_rule = || {
        let is_fit = |text: &&[u8]| !text.is_empty() && !text.contains(&b';');
        let text = path.literal.as_deref().filter(is_fit).filter(|_| settings.is_for_nginx())?;
        Some(path::encode(text, false).to_string())
    };
    sticky.is_on.then(|| SessionAffinity {
        cookie: sticky.cookie.as_str().into(),
        path: sticky.path.clone().or_else(of_rule).unwrap_or_else(|| "/".to_owned()),
        max_age: sticky.max_age,
        same_site: sticky.same_site,
        is_always_secure: sticky.is_always_secure,
        domain: sticky.domain.clone(),
        spares_old_browsers: sticky.spares_old_browsers,
    })
}
