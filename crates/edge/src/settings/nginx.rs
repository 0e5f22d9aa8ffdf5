//! ingress-nginx's annotations.

use super::catalogue::REQUEST_HEADER;
use super::dialect::Mapping::{Implying, Irrelevant, Only, To, Via};
use super::dialect::{Dialect, ON, Pairs, UNSUPPORTED, UNSUPPORTED_GUARD, Written, header, pair};
use super::setter::Impact::{Access, Behaviour};
use super::value::{ValueError, expected, number, rewrite};

/// Removes escapes as nginx does between the quotes that ingress-nginx puts around a snippet.
pub(super) fn unescaped(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text.chars().peekable();
    while let Some(next) = rest.next() {
        let escaped = rest.next_if(|after| next == '\\' && ['\\', '\'', '"'].contains(after));
        plain.push(escaped.unwrap_or(next));
    }
    plain
}

/// ingress-nginx closes a route for which one of these is empty.
pub(super) const NEVER_EMPTY: [&str; 3] =
    ["whitelist-source-range", "allowlist-source-range", "denylist-source-range"];

const CORS: &[(&str, &str)] = &[
    ("cors-credentials", "true"),
    ("cors-max-age", "1728000"),
    ("cors-all-options", "true"),
    (
        "cors-headers",
        "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization",
    ),
];

/// Converts a number of tries. In nginx, 0 stands for no limit.
pub(super) fn tries(text: &str) -> Pairs {
    pair("tries", if text == "0" { "10" } else { text })
}

/// Converts a number of KiB.
pub(super) fn kibibytes(name: &str, text: &str) -> Pairs {
    pair(name, &format!("{}k", number(text, 0..=u32::MAX)?))
}

fn ignores(name: &str, written: Written<'_>) -> bool {
    let has = |name| !written(name).is_empty();
    match name {
        _ if NEVER_EMPTY.contains(&name) => false,
        // An empty annotation does not override a default.
        _ if !has(name) => true,
        "permanent-redirect" | "permanent-redirect-code" => has("temporal-redirect"),
        "temporal-redirect-code" => !has("temporal-redirect"),
        "x-forwarded-prefix" => !has("rewrite-target"),
        // Both attributes reach the browser, which prefers Max-Age.
        "session-cookie-expires" => has("session-cookie-max-age"),
        _ => false,
    }
}

#[rustfmt::skip]
pub(super) const NGINX: Dialect = Dialect {
    prefix: "nginx.ingress.kubernetes.io",
    families: &[],
    ignores,
    names: &[
        ("server-alias", To("aliases")),
        ("enable-access-log", To("access-log")),
        ("ssl-redirect", To("https-redirect")),
        ("force-ssl-redirect", To("force-https-redirect")),
        ("permanent-redirect", To("redirect")),
        ("temporal-redirect", Implying("redirect", &[("redirect-code", "302")])),
        ("permanent-redirect-code temporal-redirect-code", To("redirect-code")),
        ("app-root", To("app-root")),
        ("use-regex", To("regex-paths")),
        ("rewrite-target", Via("rewrite", |v| pair(if rewrite(v).is_ok() { "rewrite" } else { "rewrite-template" }, v))),
        ("relative-redirects", To("relative-redirects")),
        ("from-to-www-redirect", To("www-redirect")),
        ("server-snippet", To("server-snippet")),
        ("configuration-snippet", To("configuration-snippet")),
        ("ssl-passthrough", To("tls-passthrough")),
        ("proxy-ssl-secret", To("backend-tls-secret")),
        ("proxy-ssl-verify", To("backend-tls-verify")),
        ("proxy-ssl-name", To("backend-tls-name")),
        ("service-upstream", To("backend-cluster-ip")),
        ("load-balance", To("load-balance")),
        ("upstream-hash-by", To("hash-by")),
        ("upstream-hash-by-subset", To("hash-subsets")),
        ("upstream-hash-by-subset-size", To("hash-subset-size")),
        ("mirror-target", To("mirror")),
        ("mirror-host", To("mirror-host")),
        ("mirror-request-body", To("mirror-body")),
        ("limit-rate", Via("response-rate", |v| kibibytes("response-rate", v))),
        ("limit-rate-after", Via("response-rate-after", |v| kibibytes("response-rate-after", v))),
        ("custom-http-errors", To("error-statuses")),
        ("default-backend", To("error-backend")),
        ("disable-proxy-intercept-errors", To("keep-backend-errors")),
        ("custom-headers", To("response-headers-from")),
        ("proxy-redirect-from", To("redirect-rewrite-from")),
        ("proxy-redirect-to", To("redirect-rewrite-to")),
        ("proxy-cookie-domain", To("cookie-domain-rewrite")),
        ("proxy-cookie-path", To("cookie-path-rewrite")),
        ("backend-protocol", To("backend-protocol")),
        ("upstream-vhost", Via("backend-host", |v| pair(if v.contains('$') { "backend-host-template" } else { "backend-host" }, v))),
        ("x-forwarded-prefix", Via("request-header.x-forwarded-prefix", |v| match v.contains('$') {
            true => pair("forwarded-prefix-template", v),
            false => Ok(vec![header(REQUEST_HEADER, "x-forwarded-prefix", v)?]),
        })),
        ("proxy-connect-timeout", To("connect-timeout")),
        ("proxy-read-timeout", To("read-timeout")),
        ("proxy-send-timeout", To("send-timeout")),
        ("proxy-next-upstream-tries", Via("tries", tries)),
        ("proxy-body-size", To("max-body-size")),
        ("enable-cors", Implying("cors", CORS)),
        ("cors-allow-origin", To("cors-origins")),
        ("cors-allow-methods", To("cors-methods")),
        ("cors-allow-headers", To("cors-headers")),
        ("cors-expose-headers", To("cors-expose-headers")),
        ("cors-allow-credentials", To("cors-credentials")),
        ("cors-max-age", To("cors-max-age")),
        ("whitelist-source-range allowlist-source-range", To("allow-from")),
        ("denylist-source-range", To("deny-from")),
        ("enable-modsecurity", To("firewall")),
        ("enable-owasp-core-rules", To("firewall-crs")),
        ("modsecurity-snippet", Via("firewall-snippet", |v| pair("firewall-snippet", &unescaped(v)))),
        ("modsecurity-transaction-id", Only(&["$request_id", "$req_id"], Behaviour)),
        ("auth-type", Via("basic-auth", |v| match v {
            "basic" => Ok([pair("basic-auth", "true")?, pair("basic-auth-hide-header", "true")?].concat()),
            _ => Err(ValueError::AuthType { found: v.to_owned() }),
        })),
        ("auth-secret", To("basic-auth-secret")),
        ("auth-realm", To("basic-auth-realm")),
        ("auth-url", To("auth-url")),
        ("enable-global-auth", To("global-auth")),
        ("auth-method", To("auth-method")),
        ("auth-signin", To("auth-sign-in")),
        ("auth-response-headers", To("auth-response-headers")),
        ("auth-signin-redirect-param", To("auth-sign-in-parameter")),
        ("auth-request-redirect", To("auth-request-redirect")),
        ("auth-proxy-set-headers", To("auth-headers-from")),
        ("auth-snippet", To("auth-snippet")),
        ("auth-cache-key", To("auth-cache-key")),
        ("auth-cache-duration", To("auth-cache-duration")),
        ("satisfy", To("satisfy")),
        ("auth-tls-secret", To("mtls-secret")),
        ("auth-tls-verify-client", To("mtls-verify")),
        ("auth-tls-verify-depth", To("mtls-depth")),
        ("auth-tls-match-cn", To("mtls-subject")),
        ("auth-tls-error-page", To("mtls-error-page")),
        ("auth-tls-pass-certificate-to-upstream", To("mtls-pass-certificate")),
        ("affinity", Via("sticky", |v| match v {
            "cookie" => pair("sticky", "true"),
            _ => Err(expected("cookie", v)),
        })),
        ("session-cookie-name", To("sticky-cookie")),
        ("session-cookie-path", To("sticky-path")),
        ("session-cookie-max-age", To("sticky-max-age")),
        ("session-cookie-expires", Via("sticky-max-age", |v| pair("sticky-max-age", v))),
        ("session-cookie-samesite", To("sticky-same-site")),
        ("session-cookie-secure", To("sticky-secure")),
        ("session-cookie-domain", To("sticky-domain")),
        ("session-cookie-conditional-samesite-none", To("sticky-spare-old-browsers")),
        ("canary", To("canary")),
        ("canary-weight", To("canary-weight")),
        ("canary-weight-total", Via("canary-weight-total", |v| {
            pair("canary-weight-total", if v.parse().is_ok_and(|total: u32| total < 100) { "100" } else { v })
        })),
        ("canary-by-header", To("canary-header")),
        ("canary-by-header-value", To("canary-header-value")),
        ("canary-by-header-pattern", To("canary-header-pattern")),
        ("canary-by-cookie", To("canary-cookie")),
        ("limit-rps", Implying("requests-per-second", &[("rate-burst", "5")])),
        ("limit-rpm", Implying("requests-per-minute", &[("rate-burst", "5")])),
        ("limit-burst-multiplier", To("rate-burst")),
        ("limit-connections", To("concurrent-requests")),
        ("limit-whitelist limit-allowlist", To("exempt-from")),
        ("enable-opentelemetry", To("tracing")),
        ("opentelemetry-trust-incoming-span", To("tracing-trust-incoming")),
        ("opentelemetry-operation-name", To("tracing-span-name")),

        ("auth-secret-type", Only(&["auth-file"], Access)),
        ("preserve-trailing-slash session-cookie-change-on-failure", Only(ON, Behaviour)),
        ("affinity-mode", Only(&["persistent", "balanced"], Behaviour)),
        ("affinity-canary-behavior", Only(&["sticky"], Behaviour)),
        ("proxy-http-version", Only(&["1.1"], Behaviour)),
        ("proxy-next-upstream", Only(&["error", "error timeout"], Behaviour)),
        ("connection-proxy-header", Only(&["keep-alive", "upgrade"], Behaviour)),
        ("auth-always-set-cookie proxy-ssl-server-name proxy-ssl-verify-depth enable-rewrite-log http2-push-preload
          ssl-prefer-server-ciphers enable-opentracing opentracing-trust-incoming-span session-cookie-hash
          websocket-services enable-websocket", Irrelevant),
        ("client-body-buffer-size proxy-buffering proxy-buffers-number proxy-buffer-size proxy-busy-buffers-size
          proxy-max-temp-file-size proxy-request-buffering proxy-next-upstream-timeout auth-keepalive
          auth-keepalive-requests auth-keepalive-share-vars auth-keepalive-timeout", Irrelevant),
        ("stream-snippet", UNSUPPORTED_GUARD),
        ("proxy-ssl-ciphers proxy-ssl-protocols ssl-ciphers fastcgi-index fastcgi-params-configmap use-port-in-redirects
          global-rate-limit global-rate-limit-window global-rate-limit-key global-rate-limit-ignored-cidrs", UNSUPPORTED),
    ],
};
