//! BunkerWeb's annotations.

use super::catalogue::{REQUEST_HEADER, RESPONSE_HEADER};
use super::dialect::Mapping::{Flag, Implying, Irrelevant, Only, To, Via};
use super::dialect::{Dialect, ON, Pairs, UNSUPPORTED, UNSUPPORTED_GUARD, header, pair};
use super::setter::Impact::{Access, Behaviour};
use super::value::{ValueError, expected, items};

/// Converts a rate such as `2r/s`.
pub(super) fn rate(text: &str) -> Pairs {
    let units = [("r/s", "second"), ("r/m", "minute"), ("r/h", "hour"), ("r/d", "day")];
    let found = units.iter().find_map(|(unit, word)| Some((text.strip_suffix(unit)?, word)));
    let (count, word) = found.ok_or_else(|| expected("a rate such as 2r/s or 100r/m", text))?;
    pair(&format!("requests-per-{word}"), count)
}

/// Converts a header that is written as `Name: value`.
fn custom_header(text: &str) -> Pairs {
    let (name, value) = text
        .split_once(':')
        .ok_or(ValueError::UnexpectedUnquoted { expected: "it as Name: value" })?;
    Ok(vec![header(RESPONSE_HEADER, name, value)?])
}

/// Converts headers that are written as `Name value;Name value`.
fn headers(family: &str, text: &str) -> Pairs {
    if text.contains(['\r', '\n']) {
        return Err(ValueError::UnexpectedUnquoted { expected: "it on one line" });
    }
    let one = |item: &str| {
        let (name, value) = item
            .split_once(' ')
            .ok_or(ValueError::UnexpectedUnquoted { expected: "it as Name value;Name value" })?;
        header(family, name, value)
    };
    text.split(';').map(str::trim).filter(|item| !item.is_empty()).map(one).collect()
}

fn removed(text: &str) -> Pairs {
    items(text)
        .filter(|name| !name.eq_ignore_ascii_case("upgrade"))
        .map(|name| header(RESPONSE_HEADER, name, ""))
        .collect()
}

const CORS: &[(&str, &str)] = &[
    ("cors-origins", "self"),
    ("cors-methods", "GET, POST, OPTIONS"),
    (
        "cors-headers",
        "DNT,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range",
    ),
    ("cors-expose-headers", "Content-Length,Content-Range"),
    ("cors-all-options", "true"),
    ("cors-refuse-others", "true"),
];

/// BunkerWeb applies no rule by country to a private address.
const PRIVATE: &[(&str, &str)] = &[("country-exempt-private", "true")];

/// Returns whether BunkerWeb applies a setting to one path. All its other settings are for the whole
/// host.
pub(super) fn is_for_one_path(name: &str) -> bool {
    let starts = ["REVERSE_PROXY_", "USE_GRPC", "GRPC_", "REDIRECT_TO", "REDIRECT_FROM"];
    let host_wide = ["REVERSE_PROXY_CUSTOM_HOST", "REVERSE_PROXY_UNDERSCORES_IN_HEADERS"];
    starts.iter().any(|start| name.starts_with(start)) && !host_wide.contains(&name)
}

#[rustfmt::skip]
pub(super) const BUNKERWEB: Dialect = Dialect {
    prefix: "bunkerweb.io",
    ignores: |_, _| false,
    names: &[
        ("SERVER_NAME", To("aliases")),
        ("LISTEN_HTTP", To("allow-http")),
        ("AUTO_REDIRECT_HTTP_TO_HTTPS", To("https-redirect")),
        ("REDIRECT_HTTP_TO_HTTPS", To("force-https-redirect")),
        ("REDIRECT_TO", To("redirect")),
        ("REDIRECT_TO_STATUS_CODE", To("redirect-code")),
        ("REDIRECT_TO_REQUEST_URI", To("redirect-keeps-path")),
        ("USE_GRPC", Via("backend-protocol", |v| pair("backend-protocol", if super::value::switch(v)? { "grpc" } else { "" }))),
        ("REVERSE_PROXY_CUSTOM_HOST", To("backend-host")),
        ("REVERSE_PROXY_CONNECT_TIMEOUT", To("connect-timeout")),
        ("REVERSE_PROXY_READ_TIMEOUT", To("read-timeout")),
        ("REVERSE_PROXY_SEND_TIMEOUT", To("send-timeout")),
        ("CLIENT_BODY_TIMEOUT", To("client-timeout")),
        ("MAX_CLIENT_SIZE", To("max-body-size")),
        ("STRICT_TRANSPORT_SECURITY", To("hsts")),
        ("CONTENT_SECURITY_POLICY", To("content-security-policy")),
        ("REFERRER_POLICY", To("referrer-policy")),
        ("PERMISSIONS_POLICY", To("permissions-policy")),
        ("X_FRAME_OPTIONS", To("frame-options")),
        ("X_CONTENT_TYPE_OPTIONS", To("content-type-options")),
        ("X_DNS_PREFETCH_CONTROL", To("response-header.x-dns-prefetch-control")),
        ("CROSS_ORIGIN_OPENER_POLICY", To("response-header.cross-origin-opener-policy")),
        ("CROSS_ORIGIN_EMBEDDER_POLICY", To("response-header.cross-origin-embedder-policy")),
        ("CROSS_ORIGIN_RESOURCE_POLICY", To("response-header.cross-origin-resource-policy")),
        ("CUSTOM_HEADER", Via(RESPONSE_HEADER, custom_header)),
        ("REMOVE_HEADERS REVERSE_PROXY_HIDE_HEADERS", Via(RESPONSE_HEADER, removed)),
        ("REVERSE_PROXY_HEADERS_CLIENT", Via(RESPONSE_HEADER, |v| headers(RESPONSE_HEADER, v))),
        ("REVERSE_PROXY_HEADERS", Via(REQUEST_HEADER, |v| headers(REQUEST_HEADER, v))),
        ("REVERSE_PROXY_UNDERSCORES_IN_HEADERS", To("underscore-headers")),
        ("USE_MODSECURITY", Implying("firewall", &[("firewall-crs", "true")])),
        ("USE_MODSECURITY_CRS", To("firewall-crs")),
        ("MODSECURITY_SEC_RULE_ENGINE", To("firewall-mode")),
        ("MODSECURITY_REQ_BODY_NO_FILES_LIMIT", Via("firewall-snippet", |v| pair("firewall-snippet", &format!("SecRequestBodyNoFilesLimit {}", super::value::size(v)?)))),
        ("USE_CORS", Implying("cors", CORS)),
        ("CORS_DENY_REQUEST", To("cors-refuse-others")),
        ("CORS_ALLOW_ORIGIN", To("cors-origins")),
        ("CORS_ALLOW_METHODS", To("cors-methods")),
        ("CORS_ALLOW_HEADERS", To("cors-headers")),
        ("CORS_EXPOSE_HEADERS", To("cors-expose-headers")),
        ("CORS_ALLOW_CREDENTIALS", To("cors-credentials")),
        ("CORS_MAX_AGE", To("cors-max-age")),
        ("USE_GREYLIST", To("allow-list")),
        ("GREYLIST_IP", To("allow-from")),
        ("USE_BLACKLIST", To("deny-list")),
        ("BLACKLIST_IP", To("deny-from")),
        ("USE_WHITELIST", To("exempt-list")),
        ("WHITELIST_IP", To("exempt-from")),
        ("ALLOWED_METHODS", To("methods")),
        ("USE_AUTH_BASIC", To("basic-auth")),
        ("AUTH_BASIC_USER", To("basic-auth-user")),
        ("AUTH_BASIC_PASSWORD", To("basic-auth-password")),
        ("AUTH_BASIC_TEXT", To("basic-auth-realm")),
        ("REVERSE_PROXY_AUTH_REQUEST", To("auth-url")),
        ("REVERSE_PROXY_AUTH_REQUEST_SIGNIN_URL", To("auth-sign-in")),
        ("USE_REAL_IP", Implying("real-address", &[("trust-private-proxies", "true")])),
        ("REAL_IP_FROM", To("trusted-proxies")),
        ("REAL_IP_HEADER", Via("real-address-header", |v| if v == "proxy_protocol" { Ok(Vec::new()) } else { pair("real-address-header", v) })),
        ("USE_GZIP", To("compression")),
        ("GZIP_MIN_LENGTH", To("compression-min-size")),
        ("GZIP_COMP_LEVEL", To("compression-level")),
        ("GZIP_TYPES", To("compression-types")),
        ("USE_LIMIT_REQ", To("rate-limits")),
        ("LIMIT_REQ_RATE", Via("requests-per-second", rate)),
        ("USE_LIMIT_CONN", To("concurrency-limit")),
        ("LIMIT_CONN_MAX_HTTP1", To("concurrent-requests")),
        ("LIMIT_CONN_MAX_HTTP2", To("concurrent-requests-http2")),
        ("USE_BAD_BEHAVIOR", To("bans")),
        ("BAD_BEHAVIOR_STATUS_CODES", To("ban-statuses")),
        ("BAD_BEHAVIOR_THRESHOLD", To("ban-threshold")),
        ("BAD_BEHAVIOR_COUNT_TIME", To("ban-window")),
        ("BAD_BEHAVIOR_BAN_TIME", Via("ban-time", |v| pair("ban-time", if v == "0" { "400d" } else { v }))),
        ("AUTO_LETS_ENCRYPT", To("acme")),
        ("EMAIL_LETS_ENCRYPT", To("acme-email")),
        ("USE_LETS_ENCRYPT_STAGING", To("acme-staging")),
        ("GREYLIST_IP_URLS", To("allow-from-urls")),
        ("GREYLIST_ASN", To("allow-asns")),
        ("GREYLIST_ASN_URLS", To("allow-asns-urls")),
        ("GREYLIST_RDNS", To("allow-rdns")),
        ("GREYLIST_RDNS_URLS", To("allow-rdns-urls")),
        ("GREYLIST_USER_AGENT", To("allow-user-agents")),
        ("GREYLIST_USER_AGENT_URLS", To("allow-user-agents-urls")),
        ("GREYLIST_URI", To("allow-paths")),
        ("GREYLIST_URI_URLS", To("allow-paths-urls")),
        ("BLACKLIST_IP_URLS", To("deny-from-urls")),
        ("BLACKLIST_ASN", To("deny-asns")),
        ("BLACKLIST_ASN_URLS", To("deny-asns-urls")),
        ("BLACKLIST_RDNS", To("deny-rdns")),
        ("BLACKLIST_RDNS_URLS", To("deny-rdns-urls")),
        ("BLACKLIST_USER_AGENT", To("deny-user-agents")),
        ("BLACKLIST_USER_AGENT_URLS", To("deny-user-agents-urls")),
        ("BLACKLIST_URI", To("deny-paths")),
        ("BLACKLIST_URI_URLS", To("deny-paths-urls")),
        ("BLACKLIST_IGNORE_IP", To("deny-ignore-from")),
        ("BLACKLIST_IGNORE_IP_URLS", To("deny-ignore-from-urls")),
        ("BLACKLIST_IGNORE_ASN", To("deny-ignore-asns")),
        ("BLACKLIST_IGNORE_ASN_URLS", To("deny-ignore-asns-urls")),
        ("BLACKLIST_IGNORE_RDNS", To("deny-ignore-rdns")),
        ("BLACKLIST_IGNORE_RDNS_URLS", To("deny-ignore-rdns-urls")),
        ("BLACKLIST_IGNORE_USER_AGENT", To("deny-ignore-user-agents")),
        ("BLACKLIST_IGNORE_USER_AGENT_URLS", To("deny-ignore-user-agents-urls")),
        ("BLACKLIST_IGNORE_URI", To("deny-ignore-paths")),
        ("BLACKLIST_IGNORE_URI_URLS", To("deny-ignore-paths-urls")),
        ("WHITELIST_IP_URLS", To("exempt-from-urls")),
        ("WHITELIST_ASN", To("exempt-asns")),
        ("WHITELIST_ASN_URLS", To("exempt-asns-urls")),
        ("WHITELIST_RDNS", To("exempt-rdns")),
        ("WHITELIST_RDNS_URLS", To("exempt-rdns-urls")),
        ("WHITELIST_USER_AGENT", To("exempt-user-agents")),
        ("WHITELIST_USER_AGENT_URLS", To("exempt-user-agents-urls")),
        ("WHITELIST_URI", To("exempt-paths")),
        ("WHITELIST_URI_URLS", To("exempt-paths-urls")),
        ("ANTIBOT_IGNORE_IP", To("challenge-exempt-from")),
        ("ANTIBOT_IGNORE_ASN", To("challenge-exempt-asns")),
        ("ANTIBOT_IGNORE_RDNS", To("challenge-exempt-rdns")),
        ("ANTIBOT_IGNORE_USER_AGENT", To("challenge-exempt-user-agents")),
        ("ANTIBOT_IGNORE_URI", To("challenge-exempt-paths")),
        ("BLACKLIST_COMMUNITY_LISTS", To("deny-community-lists")),
        ("WHITELIST_COUNTRY", Implying("allow-countries", PRIVATE)),
        ("BLACKLIST_COUNTRY", To("deny-countries")),
        ("COUNTRY_IGNORE_URI", To("country-exempt-paths")),
        ("USE_DNSBL", To("dnsbl")),
        ("DNSBL_LIST", To("dnsbl-zones")),
        ("DNSBL_IGNORE_IP", To("dnsbl-exempt-from")),
        ("DNSBL_IGNORE_IP_URLS", To("dnsbl-exempt-from-urls")),
        ("USE_CROWDSEC", To("crowdsec")),
        ("CROWDSEC_API CROWDSEC_API_KEY", Flag("--crowdsec", Behaviour)),
        ("USE_ANTIBOT", Via("challenge", super::challenge::of_bunkerweb)),
        ("ANTIBOT_IGNORE_COUNTRY", To("challenge-exempt-countries")),
        ("ANTIBOT_ONLY_COUNTRY", Implying("challenge-only-countries", PRIVATE)),
        ("ANTIBOT_TIME_RESOLVE", To("challenge-solve-time")),
        ("ANTIBOT_TIME_VALID", To("challenge-lifetime")),
        ("ANTIBOT_SUCCESS_URI", To("challenge-success-path")),
        ("COOKIE_FLAGS", To("cookie-flags")),
        ("COOKIE_AUTO_SECURE_FLAG", To("cookie-auto-secure")),
        ("USE_BROTLI", To("brotli")),
        ("BROTLI_MIN_LENGTH", To("brotli-min-size")),
        ("BROTLI_COMP_LEVEL", To("brotli-level")),
        ("BROTLI_TYPES", To("brotli-types")),
        ("LIMIT_REQ_URL", To("path-rates")),
        ("REDIRECT_FROM", To("path-redirects")),
        ("LETS_ENCRYPT_CHALLENGE", To("acme-challenge")),
        ("USE_LETS_ENCRYPT_WILDCARD", To("acme-wildcard")),
        ("LETS_ENCRYPT_DNS_PROVIDER LETS_ENCRYPT_DNS_CREDENTIAL_ITEM", Flag("--acme-dns-provider", Behaviour)),
        ("BLACKLIST_RDNS_GLOBAL GREYLIST_RDNS_GLOBAL WHITELIST_RDNS_GLOBAL ANTIBOT_RDNS_GLOBAL", Only(ON, Behaviour)),
        ("ANTIBOT_URI CROWDSEC_MODE CROWDSEC_UPDATE_FREQUENCY CROWDSEC_CACHE_EXPIRATION CROWDSEC_REQUEST_TIMEOUT", Irrelevant),

        ("USE_PROXY_PROTOCOL", Flag("--proxy-protocol", Behaviour)),
        ("USE_REDIS", Flag("--redis", Behaviour)),
        ("HTTP3", Flag("--http3", Behaviour)),
        ("AUTH_BASIC_LOCATION", Only(&["sitewide"], Access)),
        ("USE_REVERSE_PROXY REVERSE_PROXY_WS REVERSE_PROXY_PASS_REQUEST_BODY REVERSE_PROXY_SSL_SNI HTTP2 REAL_IP_RECURSIVE
          MULTISITE KUBERNETES_MODE LETS_ENCRYPT_DISABLE_PUBLIC_SUFFIXES", Only(ON, Behaviour)),
        ("LETS_ENCRYPT_SERVER", Only(&["letsencrypt"], Behaviour)),
        ("BAD_BEHAVIOR_BAN_SCOPE", Only(&["service"], Behaviour)),
        ("SECURITY_MODE", Only(&["block"], Behaviour)),
        ("SERVER_TYPE", Only(&["http"], Behaviour)),
        ("DENY_HTTP_STATUS", Only(&["403"], Behaviour)),
        ("REVERSE_PROXY_HTTP_VERSION", Only(&["1.1"], Behaviour)),
        ("SSL_PROTOCOLS", Only(&["tlsv1.2 tlsv1.3"], Behaviour)),
        ("SSL_CIPHERS_LEVEL", Only(&["modern"], Behaviour)),
        ("REVERSE_PROXY_BUFFERING REVERSE_PROXY_REQUEST_BUFFERING REVERSE_PROXY_KEEPALIVE PROXY_BUFFERS PROXY_BUFFER_SIZE
          PROXY_BUSY_BUFFERS_SIZE SSL_SESSION_CACHE_SIZE DNS_RESOLVERS API_WHITELIST_IP WORKER_PROCESSES WORKER_CONNECTIONS
          WORKER_RLIMIT_NOFILE SERVER_NAMES_HASH_BUCKET_SIZE GZIP_PROXIED LIMIT_CONN_MAX_HTTP3 LIMIT_CONN_MAX_STREAM
          USE_METRICS USE_MODSECURITY_GLOBAL_CRS USE_IPV6 LETS_ENCRYPT_MAX_RETRIES", Irrelevant),
        ("USE_MTLS REVERSE_PROXY_AUTH_REQUEST_SET REVERSE_PROXY_INCLUDES
          REVERSE_PROXY_SSL_VERIFY IS_DRAFT", UNSUPPORTED_GUARD),
        ("USE_BACKUP USE_BUNKERNET USE_CLIENT_CACHE USE_CUSTOM_SSL USE_PROXY_CACHE
          USE_REVERSE_SCAN USE_ROBOTSTXT USE_SECURITYTXT USE_UI USE_OPEN_FILE_CACHE USE_LIMIT_REQ_GLOBAL
          USE_MODSECURITY_CRS_PLUGINS USE_TEMPLATE USE_UDP USE_API GENERATE_SELF_SIGNED_SSL
          SEND_ANONYMOUS_REPORT SERVE_FILES ROOT_FOLDER LISTEN_STREAM ERRORS INTERCEPTED_ERROR_CODES INJECT_BODY INJECT_HEAD
          KEEP_UPSTREAM_HEADERS CONTENT_SECURITY_POLICY_REPORT_ONLY
          REVERSE_PROXY_INTERCEPT_ERRORS REVERSE_PROXY_HOST REVERSE_PROXY_URL REVERSE_PROXY_SSL_SNI_NAME REAL_IP_FROM_URLS
          REMOTE_PHP LOCAL_PHP DISABLE_DEFAULT_SERVER DISABLE_DEFAULT_SERVER_STRICT_SNI SSL_CIPHERS_CUSTOM LETS_ENCRYPT_PASSTHROUGH
          EXTERNAL_PLUGIN_URLS LOG_LEVEL LOG_FORMAT", UNSUPPORTED),
    ],
    families: &[
        ("MTLS_", "USE_MTLS", true, Access),
        ("MODSECURITY_", "USE_MODSECURITY", true, Behaviour),
        ("LETS_ENCRYPT_", "AUTO_LETS_ENCRYPT", true, Behaviour),
        ("ANTIBOT_", "USE_ANTIBOT", false, Behaviour),
        ("BACKUP_", "USE_BACKUP", false, Behaviour),
        ("CLIENT_CACHE_", "USE_CLIENT_CACHE", false, Behaviour),
        ("CROWDSEC_", "USE_CROWDSEC", false, Behaviour),
        ("CUSTOM_SSL_", "USE_CUSTOM_SSL", false, Behaviour),
        ("GRPC_", "USE_GRPC", false, Behaviour),
        ("PROXY_CACHE_", "USE_PROXY_CACHE", false, Behaviour),
        ("REDIS_", "USE_REDIS", false, Behaviour),
        ("REVERSE_SCAN_", "USE_REVERSE_SCAN", false, Behaviour),
        ("ROBOTSTXT_", "USE_ROBOTSTXT", false, Behaviour),
        ("SECURITYTXT_", "USE_SECURITYTXT", false, Behaviour),
        ("SELF_SIGNED_SSL_", "GENERATE_SELF_SIGNED_SSL", false, Behaviour),
    ],
};
