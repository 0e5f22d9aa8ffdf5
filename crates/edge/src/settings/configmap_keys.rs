//! The keys of the ConfigMap of ingress-nginx's controller, and the settings that they mean.

use super::catalogue::RESPONSE_HEADER;
use super::dialect::Mapping::{Flag, Implying, Only, To, Via};
use super::dialect::{Dialect, UNSUPPORTED, UNSUPPORTED_GUARD, header, pair};
use super::nginx::{kibibytes, tries, unescaped};
use super::patterns::map_patterns;
use super::setter::Impact::{Access, Behaviour};
use super::tracing;
use super::value::{items, switch};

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
