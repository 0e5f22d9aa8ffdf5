//! One typed set of settings, which three spellings of annotations feed. It does no I/O.

mod bunkerweb;
mod catalogue;
mod differences;
mod layers;
mod nginx;
mod nginx_configmap;
mod read;
mod spelling;
#[cfg(test)]
mod tests;
mod typed;
mod value;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use towline_kube::ObjectKey;
use towline_waf::Mode;

pub(crate) use self::layers::Layers;
pub(crate) use self::nginx_configmap::NginxConfigMap;
pub(crate) use self::read::Annotations;
pub(crate) use self::typed::is_setting;
pub use self::value::{Networks, email};
pub(crate) use self::value::{Origin, Template, pattern};
use crate::host::Host;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Protocol {
    pub(crate) is_http2: bool,
    pub(crate) is_tls: bool,
}

impl Protocol {
    pub(crate) const HTTP: Self = Self { is_http2: false, is_tls: false };
}

/// Where an ACME server looks for the answer to its challenge.
pub(crate) const ACME_CHALLENGES: &str = "/.well-known/acme-challenge";

/// Whose spelling an annotation has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Product {
    Towline,
    BunkerWeb,
    Nginx,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// The product that the Ingress was written for, whose ways it keeps. None if nothing shows it.
    pub(crate) written_for: Option<Product>,
    /// Whether `towline.dev/` annotations say how its paths are matched or rewritten.
    pub(crate) has_own_paths: bool,
    /// Whether it has a guard that its product puts on the whole host.
    pub(crate) guards_its_host: bool,
    pub(crate) aliases: Vec<Host>,
    pub(crate) share_with: Vec<String>,
    pub(crate) is_logged: bool,
    pub(crate) redirects: Redirects,
    /// If unset, paths are patterns where there is a rewrite.
    pub(crate) regex_paths: Option<bool>,
    pub(crate) rewrite: Option<String>,
    pub(crate) upstream: Upstream,
    /// Zero for no limit. If unset, gRPC has none.
    pub(crate) max_body_bytes: Option<u64>,
    pub(crate) client_timeout: Duration,
    pub(crate) headers: Headers,
    pub(crate) cors: Cors,
    pub(crate) access: Access,
    pub(crate) real_address: RealAddress,
    pub(crate) sticky: Sticky,
    pub(crate) canary: Canary,
    pub(crate) compression: Compression,
    pub(crate) limits: Limits,
    pub(crate) acme: Acme,
}

#[derive(Debug, Clone)]
pub(crate) struct Redirects {
    pub(crate) allow_http: bool,
    /// Where the host has a certificate.
    pub(crate) to_https: bool,
    pub(crate) force_https: bool,
    /// A request whose path starts with one of these stays on plain HTTP.
    pub(crate) https_exempt_paths: Option<Vec<String>>,
    pub(crate) target: Option<Template>,
    pub(crate) code: StatusCode,
    pub(crate) keeps_path: bool,
    pub(crate) app_root: Option<HeaderValue>,
}

#[derive(Debug, Clone)]
pub(crate) struct Upstream {
    /// If unset, the Service's `appProtocol` decides.
    pub(crate) protocol: Option<Protocol>,
    /// Whether the backend gets TLS exactly when the client has used it.
    pub(crate) follows_scheme: bool,
    pub(crate) host: Option<HeaderValue>,
    pub(crate) connect_timeout: Duration,
    pub(crate) read_timeout: Duration,
    pub(crate) send_timeout: Duration,
    pub(crate) tries: Option<u32>,
}

/// A name with no value is removed.
pub(crate) type HeaderEdits = Vec<(HeaderName, Option<HeaderValue>)>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Headers {
    pub(crate) request: HeaderEdits,
    pub(crate) response: HeaderEdits,
    /// Added to a response that lacks them.
    pub(crate) security: HeaderEdits,
    /// Those of `security` that replace the backend's.
    pub(crate) enforced: Vec<HeaderName>,
    /// Whether a header whose name has more than letters, digits and dashes reaches the backend.
    pub(crate) passes_underscores: Option<bool>,
}

#[derive(Debug, Clone)]
pub(crate) struct Cors {
    pub(crate) is_on: bool,
    pub(crate) origins: Vec<Origin>,
    pub(crate) methods: HeaderValue,
    /// If unset, those that are asked for.
    pub(crate) headers: Option<HeaderValue>,
    pub(crate) expose: Option<HeaderValue>,
    pub(crate) credentials: bool,
    pub(crate) max_age: Duration,
    /// Whether every `OPTIONS` from an allowed origin counts as a preflight, and no other request.
    pub(crate) answers_all_options: bool,
    pub(crate) refuses_other_origins: bool,
}

/// All that decides who may pass.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Access {
    pub(crate) allow: List,
    pub(crate) deny: List,
    /// Empty for all.
    pub(crate) methods: Vec<Method>,
    pub(crate) basic: BasicAuth,
    pub(crate) external: ExternalAuth,
    pub(crate) firewall: Firewall,
    /// A rule whose path starts with one of these needs no password and no auth server.
    pub(crate) auth_exempt_paths: Option<Vec<String>>,
    pub(crate) skips_global_auth: bool,
    /// What BunkerWeb's whitelist lets its addresses pass, besides the limits.
    pub(crate) whitelist_passes: Guards,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Guards {
    pub(crate) lists: bool,
    pub(crate) methods: bool,
    pub(crate) basic_auth: bool,
    pub(crate) cors: bool,
    pub(crate) firewall: bool,
}

/// Whether `path` starts with one of `exempt`, which by default is that of ACME's challenges.
pub(crate) fn is_exempt(exempt: Option<&[String]>, path: &[u8]) -> bool {
    match exempt {
        Some(all) => all.iter().any(|start| path.starts_with(start.as_bytes())),
        None => path.starts_with(ACME_CHALLENGES.as_bytes()),
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Firewall {
    /// If unset, it is on where there are rules.
    pub(crate) is_on: Option<bool>,
    /// If unset, `SecRuleEngine` decides.
    pub(crate) mode: Option<Mode>,
    /// If unset, the installed rules run if there are any.
    pub(crate) uses_installed: Option<bool>,
    pub(crate) config_maps: Vec<ObjectKey>,
    pub(crate) snippets: Vec<Snippet>,
}

/// SecLang in an annotation.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Snippet(pub(crate) Arc<str>);

impl std::fmt::Debug for Snippet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Snippet")
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct List {
    pub(crate) is_on: bool,
    pub(crate) networks: Networks,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct BasicAuth {
    pub(crate) is_on: bool,
    pub(crate) secret: Option<ObjectKey>,
    pub(crate) realm: Option<String>,
    pub(crate) user: String,
    pub(crate) password: String,
    /// Whether the `Authorization` header is kept from the backend.
    pub(crate) hides_credentials: bool,
}

impl std::fmt::Debug for BasicAuth {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("BasicAuth")
            .field("is_on", &self.is_on)
            .field("secret", &self.secret)
            .finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ExternalAuth {
    pub(crate) url: Option<Template>,
    pub(crate) method: Method,
    pub(crate) sign_in: Option<Template>,
    pub(crate) response_headers: Vec<HeaderName>,
}

#[derive(Debug, Clone)]
pub(crate) struct RealAddress {
    /// If unset, the edge's flags decide.
    pub(crate) is_on: Option<bool>,
    pub(crate) trusted: Option<Networks>,
    /// Whether private IPv4 addresses are trusted beside the flag's, unless `trusted` is set.
    pub(crate) trusts_private: bool,
    /// Whether a trusted proxy is also believed about the host and port that the client has named.
    pub(crate) takes_forwarded_host: bool,
    pub(crate) header: HeaderName,
}

#[derive(Debug, Clone)]
pub(crate) struct Sticky {
    pub(crate) is_on: bool,
    pub(crate) cookie: String,
    pub(crate) path: Option<String>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) same_site: Option<&'static str>,
    pub(crate) is_always_secure: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Canary {
    pub(crate) is_on: bool,
    pub(crate) weight: u32,
    pub(crate) total: u32,
    pub(crate) header: Option<HeaderName>,
    pub(crate) header_value: Option<HeaderValue>,
    pub(crate) header_pattern: Option<regex::bytes::Regex>,
    pub(crate) cookie: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Compression {
    pub(crate) is_on: bool,
    pub(crate) min_bytes: u64,
    pub(crate) level: u32,
    /// Empty for the usual kinds of text.
    pub(crate) types: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub(crate) has_rates: bool,
    /// For each of [`Limits::WINDOWS`]. Zero for no limit.
    pub(crate) rates: [u32; 4],
    /// How many windows' worth may come at once.
    pub(crate) burst: u32,
    pub(crate) has_concurrency: bool,
    /// On HTTP/1 and on HTTP/2.
    pub(crate) concurrency: [u32; 2],
    pub(crate) exempt: List,
    pub(crate) bans: Bans,
}

impl Limits {
    pub(crate) const WINDOWS: [Duration; 4] = [
        Duration::from_secs(1),
        Duration::from_secs(60),
        Duration::from_secs(3600),
        Duration::from_secs(86_400),
    ];
}

#[derive(Debug, Clone)]
pub(crate) struct Bans {
    pub(crate) is_on: bool,
    pub(crate) statuses: Vec<StatusCode>,
    pub(crate) threshold: u32,
    pub(crate) window: Duration,
    pub(crate) time: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Acme {
    pub(crate) is_on: bool,
    pub(crate) is_staging: bool,
    pub(crate) email: Option<String>,
}

impl Settings {
    pub(crate) fn is_for_nginx(&self) -> bool {
        self.written_for == Some(Product::Nginx)
    }
}

impl Default for Settings {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        let statuses = [400, 401, 403, 404, 405, 429].into_iter().flat_map(StatusCode::from_u16);
        Self {
            written_for: None,
            has_own_paths: false,
            guards_its_host: false,
            aliases: Vec::new(),
            share_with: Vec::new(),
            is_logged: true,
            redirects: Redirects {
                allow_http: true,
                to_https: true,
                force_https: false,
                https_exempt_paths: None,
                target: None,
                code: StatusCode::MOVED_PERMANENTLY,
                keeps_path: false,
                app_root: None,
            },
            regex_paths: None,
            rewrite: None,
            upstream: Upstream {
                protocol: None,
                follows_scheme: false,
                host: None,
                connect_timeout: seconds(5),
                read_timeout: seconds(60),
                send_timeout: seconds(60),
                tries: None,
            },
            max_body_bytes: None,
            client_timeout: seconds(20),
            headers: Headers::default(),
            cors: Cors {
                is_on: false,
                origins: vec![Origin::Any],
                methods: HeaderValue::from_static("GET, PUT, POST, DELETE, PATCH, OPTIONS"),
                headers: None,
                expose: None,
                credentials: false,
                max_age: seconds(86_400),
                answers_all_options: false,
                refuses_other_origins: false,
            },
            access: Access::default(),
            real_address: RealAddress {
                is_on: None,
                trusted: None,
                trusts_private: false,
                takes_forwarded_host: false,
                header: crate::serve::FORWARDED_FOR,
            },
            sticky: Sticky {
                is_on: false,
                cookie: "INGRESSCOOKIE".to_owned(),
                path: None,
                max_age: None,
                same_site: Some("Lax"),
                is_always_secure: false,
            },
            canary: Canary {
                is_on: false,
                weight: 0,
                total: 100,
                header: None,
                header_value: None,
                header_pattern: None,
                cookie: None,
            },
            compression: Compression { is_on: false, min_bytes: 1000, level: 5, types: Vec::new() },
            limits: Limits {
                has_rates: false,
                rates: [0; 4],
                burst: 1,
                has_concurrency: false,
                concurrency: [10, 100],
                exempt: List::default(),
                bans: Bans {
                    is_on: false,
                    statuses: statuses.collect(),
                    threshold: 10,
                    window: seconds(60),
                    time: seconds(86_400),
                },
            },
            acme: Acme::default(),
        }
    }
}
