//! The ConfigMap of ingress-nginx's controller, as defaults for every Ingress.

use std::collections::BTreeMap;

use towline_kube::ObjectKey;

use super::annotation::{RawAnnotation, is_among};
use super::assignments::Assignment;
use super::catalogue::{self, RESPONSE_HEADER};
use super::dialect::Mapping::{Flag, Implying, Only, To, Via};
use super::dialect::{Dialect, OFF, UNSUPPORTED, UNSUPPORTED_GUARD, header, pair};
use super::nginx::{kibibytes, tries, unescaped};
use super::patterns::map_patterns;
use super::setter::Impact::{Access, Behaviour};
use super::tracing;
use super::value::{items, switch};
use super::{Annotations, ExternalAuth, Product, Settings};
use crate::finding::{Finding, Reason};

const GLOBAL_AUTH: &str = "global-auth-";
const ANY_ADDRESS: &str = "0.0.0.0/0";

/// The keys that refuse requests.
const GUARDS: &str = "whitelist-source-range denylist-source-range block-cidrs block-user-agents \
    block-referers global-auth-url enable-modsecurity http-snippet server-snippet location-snippet";

/// The keys that towline maps. Any other key tunes nginx itself, and means nothing to towline.
#[rustfmt::skip]
pub(super) const CONFIGMAP: Dialect = Dialect {
    prefix: "ingress-nginx's ConfigMap",
    families: &[],
    ignores: |_, _| false,
    names: &[
        ("whitelist-source-range", To("allow-from")),
        ("denylist-source-range block-cidrs", To("deny-from")),
        ("global-auth-url", To("auth-url")),
        ("global-auth-method", To("auth-method")),
        ("global-auth-signin", To("auth-sign-in")),
        ("global-auth-response-headers", To("auth-response-headers")),
        ("no-auth-locations", To("auth-exempt-paths")),
        ("enable-modsecurity", Via("firewall", |v| if switch(v)? { pair("firewall", v) } else { Ok(Vec::new()) })),
        ("enable-owasp-modsecurity-crs", Via("firewall-crs", |v| if switch(v)? { pair("firewall-crs", v) } else { Ok(Vec::new()) })),
        ("modsecurity-snippet", Via("firewall-snippet", |v| pair("firewall-snippet", &unescaped(v)))),
        ("proxy-real-ip-cidr", To("trusted-proxies")),
        ("forwarded-for-header", To("real-address-header")),
        ("use-forwarded-headers", To("trust-forwarded-host")),
        ("ssl-redirect", To("https-redirect")),
        ("force-ssl-redirect", To("force-https-redirect")),
        ("no-tls-redirect-locations", To("https-exempt-paths")),
        ("hsts", To("hsts")),
        ("proxy-body-size", To("max-body-size")),
        ("proxy-connect-timeout", To("connect-timeout")),
        ("proxy-read-timeout", To("read-timeout")),
        ("proxy-send-timeout", To("send-timeout")),
        ("client-body-timeout", To("client-timeout")),
        ("proxy-next-upstream-tries", Via("tries", tries)),
        ("enable-underscores-in-headers", To("underscore-headers")),
        ("hide-headers", Via(RESPONSE_HEADER, |v| items(v).map(|name| header(RESPONSE_HEADER, name, "")).collect())),
        ("use-gzip", To("compression")),
        ("gzip-level", To("compression-level")),
        ("gzip-min-length", To("compression-min-size")),
        ("gzip-types", To("compression-types")),
        ("enable-brotli", Implying("brotli", &[("brotli-level", "4"), ("brotli-min-size", "20")])),
        ("brotli-level", To("brotli-level")),
        ("brotli-min-length", To("brotli-min-size")),
        ("brotli-types", To("brotli-types")),
        ("block-user-agents", Via("block-user-agents", |v| pair("block-user-agents", &map_patterns(v)))),
        ("block-referers", Via("block-referers", |v| pair("block-referers", &map_patterns(v)))),
        ("enable-opentelemetry", To("tracing")),
        ("opentelemetry-trust-incoming-span", To("tracing-trust-incoming")),
        ("opentelemetry-operation-name", To("tracing-span-name")),
        ("otel-sampler", Via("tracing-ratio", tracing::sampler)),
        ("otel-sampler-ratio", To("tracing-ratio")),
        ("otel-sampler-parent-based", To("tracing-parent-based")),
        ("otlp-collector-port otel-max-queuesize otel-max-export-batch-size otel-schedule-delay-millis", Via("tracing", tracing::exporter_number)),
        ("otlp-collector-host otel-service-name", Via("tracing", |_| Ok(Vec::new()))),
        ("disable-access-log disable-http-access-log", Via("access-log", |v| if switch(v)? { pair("access-log", "false") } else { Ok(Vec::new()) })),

        ("global-auth-signin-redirect-param", To("auth-sign-in-parameter")),
        ("service-upstream", To("backend-cluster-ip")),
        ("upstream-hash-by", To("hash-by")),
        ("limit-rate", Via("response-rate", |v| kibibytes("response-rate", v))),
        ("limit-rate-after", Via("response-rate-after", |v| kibibytes("response-rate-after", v))),
        ("custom-http-errors", To("error-statuses")),
        ("proxy-redirect-from", To("redirect-rewrite-from")),
        ("proxy-redirect-to", To("redirect-rewrite-to")),
        ("proxy-cookie-domain", To("cookie-domain-rewrite")),
        ("proxy-cookie-path", To("cookie-path-rewrite")),
        ("relative-redirects", To("relative-redirects")),
        ("use-proxy-protocol", Flag("--proxy-protocol", Behaviour)),
        ("http-redirect-code", Only(&["308"], Behaviour)),
        ("limit-req-status-code limit-conn-status-code", Only(&["429"], Behaviour)),
        ("load-balance", To("load-balance")),
        ("ssl-protocols", Only(&["TLSv1.2 TLSv1.3"], Behaviour)),
        ("global-auth-request-redirect", Only(&["$request_uri"], Access)),
        ("http-snippet server-snippet location-snippet global-auth-snippet", UNSUPPORTED_GUARD),
        ("add-headers proxy-set-headers app-root ssl-ciphers ssl-reject-handshake
          compute-full-forwarded-for proxy-add-original-uri-header retry-non-idempotent use-port-in-redirects
          main-snippet stream-snippet", UNSUPPORTED),
    ],
};

#[derive(Debug, Clone)]
pub(crate) struct NginxConfigMap {
    pub(super) defaults: Annotations,
    /// The auth server for Ingresses that name none.
    pub(super) global_auth: Option<ExternalAuth>,
    /// The keys by which the ConfigMap refuses requests.
    pub(crate) guards: Vec<&'static str>,
    /// Whether the ConfigMap takes the client's address from a header.
    pub(crate) trusts_proxies: bool,
    /// The keys that mean something to towline.
    pub(crate) known_keys: Vec<String>,
    notes: Vec<Finding>,
}

fn is_on(data: &BTreeMap<String, String>, key: &str) -> bool {
    data.get(key).is_some_and(|value| !is_among(value.trim(), OFF))
}

/// Builds the HSTS header from its four keys. ingress-nginx sends it unless it is turned off.
fn hsts(data: &BTreeMap<String, String>) -> String {
    let is_on_unless_told = |key| !data.contains_key(key) || is_on(data, key);
    let age = data.get("hsts-max-age").map_or("31536000", |age| age.trim());
    let parts = [
        Some(format!("max-age={age}")),
        is_on_unless_told("hsts-include-subdomains").then(|| "includeSubDomains".to_owned()),
        is_on(data, "hsts-preload").then(|| "preload".to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten().filter(|_| is_on_unless_told("hsts"))).join("; ")
}

fn auth_server(global_auth: &Annotations) -> Option<ExternalAuth> {
    global_auth.assignments.first()?;
    let mut settings = Settings::default();
    for assignment in &global_auth.assignments {
        // Each value was checked when it was read.
        let _ = catalogue::apply(&mut settings, &assignment.name, &assignment.value);
    }
    Some(settings.access.external.clone())
}

impl NginxConfigMap {
    pub(crate) fn read(key: &ObjectKey, written: &BTreeMap<String, String>) -> Self {
        let mut data = written.clone();
        data.retain(|name, value| {
            CONFIGMAP.mapping(name).is_some()
                && (name.starts_with("no-") || !value.trim().is_empty())
        });
        tracing::settle_sampler(&mut data);
        let header = hsts(written);
        if written.keys().any(|name| name.starts_with("hsts")) {
            data.insert("hsts".to_owned(), header.clone());
        }
        if let Some(blocked) = data.remove("block-cidrs") {
            let denied = data.remove("denylist-source-range").unwrap_or_default();
            data.insert("block-cidrs".to_owned(), format!("{blocked},{denied}"));
        }
        let trusts_proxies =
            is_on(written, "use-forwarded-headers") || is_on(written, "enable-real-ip");
        let mut notes = Vec::new();
        if !trusts_proxies {
            data.retain(|name, _| {
                !["proxy-real-ip-cidr", "forwarded-for-header"].contains(&&**name)
            });
        } else if *data.entry("proxy-real-ip-cidr".to_owned()).or_insert(ANY_ADDRESS.to_owned())
            == ANY_ADDRESS
        {
            let text = "it trusts every address as a proxy, so any client can choose its own address; name your load balancer in proxy-real-ip-cidr";
            notes.push(Finding::new(Reason::InvalidSetting, text));
        }
        let read = |is_global_auth: bool| {
            let names = data.keys().filter(|name| name.starts_with(GLOBAL_AUTH) == is_global_auth);
            let raw = names.filter_map(|name| RawAnnotation::of_configmap(name, &data));
            Annotations::of(&Vec::from_iter(raw), &key.namespace)
        };
        let mut defaults = read(false);
        let built_in = [("max-body-size", "1m"), ("hsts", &header)];
        let built_in =
            built_in.map(|(name, value)| Assignment::implied(name, value, Some(Product::Nginx)));
        defaults.assignments.extend(built_in);
        let has_global_auth = data.contains_key("global-auth-url");
        let global_auth = if has_global_auth { read(true) } else { Annotations::default() };
        Self {
            defaults,
            global_auth: auth_server(&global_auth),
            guards: GUARDS.split_whitespace().filter(|name| is_on(written, name)).collect(),
            trusts_proxies,
            known_keys: written
                .keys()
                .filter(|name| CONFIGMAP.mapping(name).is_some())
                .cloned()
                .collect(),
            notes: global_auth.findings().cloned().chain(notes).collect(),
        }
    }

    /// Returns whether the ConfigMap gives `setting` an object of its own namespace.
    pub(crate) fn lends(&self, setting: &str, object: &ObjectKey) -> bool {
        self.defaults.lends(setting, object)
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.defaults.findings().chain(&self.notes)
    }
}
