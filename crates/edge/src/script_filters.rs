//! Builds the filters for a snippet's directives, and for the settings that share those filters.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use towline_proxy::filter::Filter;
use towline_proxy::filter::address_rules::{AddressRule, AddressRules};
use towline_proxy::filter::auth_cache::AuthCache;
use towline_proxy::filter::balancing::{HashBalancing, LatencyBalancing};
use towline_proxy::filter::client_certificate::{ClientCertificate, ClientVerification};
use towline_proxy::filter::mirror::{Mirror, MirrorChanges};
use towline_proxy::filter::response_rewrite::ResponseRewrite;
use towline_proxy::filter::script_headers::ScriptHeaders;
use towline_proxy::filter::substitution::Substitution;
use towline_proxy::filter::template_headers::{HeaderEdit, TemplateHeaders};
use towline_proxy::filter::throttle::Throttle;
use towline_proxy::script::{Pcre, Template};
use towline_proxy::{Backend, Protocol};

use crate::settings::snippet::Directives;
use crate::settings::{ExternalAuth, Settings};

const DEFAULT_HASH_SUBSET: u32 = 3;
/// The headers that describe a client's certificate, each with its variable. The last is optional.
pub(crate) const CERTIFICATE_HEADERS: [(&str, &str); 4] = [
    ("ssl-client-verify", "$ssl_client_verify"),
    ("ssl-client-subject-dn", "$ssl_client_s_dn"),
    ("ssl-client-issuer-dn", "$ssl_client_i_dn"),
    ("ssl-client-cert", "$ssl_client_escaped_cert"),
];

/// Returns an edit that sets a header to a template. Both texts are the edge's own.
pub(crate) fn fixed_edit(name: &'static str, template: &str) -> HeaderEdit {
    HeaderEdit::replace(
        HeaderName::from_static(name),
        Template::parse(template).unwrap_or_default(),
    )
}

pub(crate) fn client_certificate(
    settings: &Settings,
    directives: &Directives,
    allows_plain_http: bool,
) -> Option<ClientCertificate> {
    let client = &settings.access.client;
    client.is_on().then(|| ClientCertificate {
        cas: directives.client_cas.clone(),
        verification: client.verification.unwrap_or(ClientVerification::Required),
        depth: client.depth.unwrap_or(1) as usize,
        // The pattern was validated when it was read.
        subject: client.subject.as_ref().and_then(|text| Pcre::new(text, false).ok()).map(Arc::new),
        error_page: client.error_page.clone(),
        allows_plain_http,
    })
}

pub(crate) fn certificate_headers(settings: &Settings) -> Option<TemplateHeaders> {
    let client = &settings.access.client;
    let edit = |(name, variable): (&'static str, &str)| {
        fixed_edit(
            name,
            if name == "ssl-client-cert" && !client.passes_certificate { "" } else { variable },
        )
    };
    client.is_on().then(|| TemplateHeaders {
        inputs: Vec::new(),
        edits: CERTIFICATE_HEADERS.map(edit).into(),
    })
}

/// Returns the address lists and the snippet's rules as one list, in nginx's order.
pub(crate) fn address_rules(settings: &Settings, directives: &Directives) -> AddressRules {
    let access = &settings.access;
    let rule = |clients, is_allowed| AddressRule { clients, is_allowed };
    let mut rules = Vec::new();
    rules.extend(access.deny.is_on.then(|| rule(Some(access.deny.networks.clone()), false)));
    if access.allow.is_on {
        rules.extend([rule(Some(access.allow.networks.clone()), true), rule(None, false)]);
    }
    rules.extend(directives.addresses.iter().flat_map(|own| own.0.clone()));
    AddressRules(rules)
}

pub(crate) fn auth_cache(external: &ExternalAuth) -> Option<AuthCache> {
    let mut lifetimes = external.cache_lifetimes.clone();
    if lifetimes.is_empty() {
        lifetimes.push((vec![200, 202, 401], Duration::from_secs(300)));
    }
    Some(AuthCache::new(external.cache_key.clone()?, lifetimes))
}

pub(crate) fn request_headers(directives: &Directives) -> Option<TemplateHeaders> {
    let inputs = directives.input_edits.clone();
    let edits = directives.request_edits.clone().unwrap_or_default();
    (!inputs.is_empty() || !edits.is_empty()).then_some(TemplateHeaders { inputs, edits })
}

pub(crate) fn response_headers(directives: &Directives) -> Option<ScriptHeaders> {
    let filter = ScriptHeaders {
        early: directives.response_edits.clone(),
        expiry: directives.expiry.flatten(),
        late: directives.added_headers.clone().unwrap_or_default(),
        charset: directives.charset.clone().flatten(),
    };
    let has_edits = !filter.early.is_empty() || !filter.late.is_empty();
    (has_edits || filter.expiry.is_some() || filter.charset.is_some()).then_some(filter)
}

pub(crate) fn response_rewrite(
    settings: &Settings,
    directives: &Directives,
) -> Option<ResponseRewrite> {
    let proxying = &settings.proxying;
    let both = |first: Option<_>, rest: &Option<Vec<_>>| {
        first.into_iter().chain(rest.clone().unwrap_or_default()).collect()
    };
    let filter = ResponseRewrite {
        redirects: both(proxying.redirect_rewrite(), &directives.redirects),
        cookie_domains: both(proxying.cookie_domain.clone(), &directives.cookie_domains),
        cookie_paths: both(proxying.cookie_path.clone(), &directives.cookie_paths),
        cookie_attributes: directives.cookie_attributes.clone().unwrap_or_default(),
        has_relative_redirects: proxying.has_relative_redirects,
    };
    (!filter.is_empty()).then_some(filter)
}

pub(crate) fn substitution(directives: &Directives) -> Option<Substitution> {
    Some(Substitution {
        pairs: directives.substitutions.clone()?,
        is_once: directives.substitutes_once.unwrap_or(true),
        types: directives.substitution_types.clone().unwrap_or_default(),
        keeps_validators: directives.substitution_keeps_validators.unwrap_or(false),
    })
}

pub(crate) fn throttle(settings: &Settings) -> Option<Throttle> {
    Some(Throttle {
        rate: NonZeroU64::new(settings.proxying.rate)?,
        free_bytes: settings.proxying.rate_after,
    })
}

/// Returns the filter that chooses the endpoint. A sticky cookie takes precedence over both kinds.
pub(crate) fn balancing(settings: &Settings) -> Option<Arc<dyn Filter>> {
    let proxying = &settings.proxying;
    let size = proxying.hash_subset_size.unwrap_or(DEFAULT_HASH_SUBSET);
    let subset = if proxying.has_hash_subsets { size as usize } else { 1 };
    match &proxying.hash_key {
        _ if settings.sticky.is_on => None,
        Some(key) => Some(Arc::new(HashBalancing { key: key.clone(), subset })),
        None => proxying.balances_by_latency.then(|| Arc::new(LatencyBalancing) as _),
    }
}

pub(crate) fn mirror(settings: &Settings) -> Option<Mirror> {
    let proxying = &settings.proxying;
    let url = proxying.mirror.as_ref()?;
    let backend = Arc::new(Backend::default());
    backend.set_endpoints(
        vec![url.address.clone()],
        Some(Protocol { is_http2: false, is_tls: url.is_tls }),
    );
    let changes = MirrorChanges {
        target: url.target.clone(),
        host: proxying.mirror_host.clone().unwrap_or_else(|| url.host.clone()),
        has_body: !proxying.mirrors_no_body,
    };
    Some(Mirror { backend, tls: None, share: 1.0, changes: Some(changes) })
}
