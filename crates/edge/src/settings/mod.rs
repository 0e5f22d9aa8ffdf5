//! One typed set of settings, which three spellings of annotations feed. It does no I/O.

mod access;
mod annotation;
mod assignments;
mod bunkerweb;
mod catalogue;
mod challenge;
mod client_lists;
mod configmap_keys;
mod copy_on_write;
mod country_groups;
mod defaults;
mod dialect;
mod differences;
mod host_wide;
mod labelled;
mod layers;
mod nginx;
mod nginx_configmap;
mod numbered;
mod patterns;
mod protection;
#[cfg(test)]
mod protection_tests;
mod proxying;
mod setter;
pub(crate) mod snippet;
#[cfg(test)]
mod tests;
mod tracing;
mod value;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use towline_proxy::filter::cors::Origin;
use towline_proxy::reputation::List;
use towline_proxy::{BanPolicy, HeaderEdits, Host, Networks, UpstreamOptions, UrlTemplate};

pub(crate) use self::access::{
    Access, AddressList, BypassedGuards, ExternalAuth, Firewall, OwnGuards, Snippet,
};
pub(crate) use self::annotation::is_setting;
pub(crate) use self::assignments::Annotations;
#[cfg(test)]
pub(crate) use self::catalogue::names;
pub(crate) use self::catalogue::{REFERENCES, check, find};
pub(crate) use self::client_lists::ListRole;
pub(crate) use self::copy_on_write::CopyOnWrite;
pub(crate) use self::labelled::check_count;
pub(crate) use self::layers::Layers;
pub(crate) use self::nginx_configmap::NginxConfigMap;
pub(crate) use self::patterns::as_word;
pub(crate) use self::proxying::Proxying;
pub(crate) use self::setter::Impact;
pub use self::value::{ValueError, email};
pub(crate) use self::value::{items, pattern, switch};

/// Where an ACME server looks for the answer to its challenge.
pub(crate) const ACME_CHALLENGES: &str = "/.well-known/acme-challenge";

/// Returns the path prefixes that a setting exempts. If it is unset, ACME's challenges are exempt.
pub(crate) fn exempt_paths(setting: Option<&[String]>) -> Arc<[String]> {
    static DEFAULT: LazyLock<Arc<[String]>> = LazyLock::new(|| [ACME_CHALLENGES.to_owned()].into());
    setting.map_or_else(|| DEFAULT.clone(), Arc::from)
}

/// Whose spelling an annotation has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Product {
    Towline,
    BunkerWeb,
    Nginx,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// The product that the Ingress was written for, whose behaviour it keeps, or `None` if nothing
    /// shows it.
    pub(crate) written_for: Option<Product>,
    /// Whether `towline.dev/` annotations say how the Ingress's paths are matched or rewritten.
    pub(crate) has_own_paths: bool,
    /// Whether the Ingress has a guard that its product puts on the whole host.
    pub(crate) guards_its_host: bool,
    pub(crate) aliases: Vec<Host>,
    pub(crate) share_with: Vec<String>,
    pub(crate) is_logged: bool,
    pub(crate) redirects: CopyOnWrite<Redirects>,
    /// Whether paths are regular expressions. If this is unset, they are wherever there is a rewrite.
    pub(crate) regex_paths: Option<bool>,
    pub(crate) rewrite: Option<String>,
    pub(crate) upstream: UpstreamOptions,
    pub(crate) proxying: CopyOnWrite<Proxying>,
    pub(crate) own_guards: OwnGuards,
    /// The limit on a request's body. Zero means no limit. If this is unset, the proxy's default
    /// applies, and gRPC has no limit.
    pub(crate) max_body_bytes: Option<u64>,
    pub(crate) client_timeout: Duration,
    pub(crate) headers: CopyOnWrite<Headers>,
    pub(crate) cors: CopyOnWrite<Cors>,
    pub(crate) access: CopyOnWrite<Access>,
    pub(crate) real_address: CopyOnWrite<RealAddress>,
    pub(crate) sticky: CopyOnWrite<Sticky>,
    pub(crate) canary: CopyOnWrite<Canary>,
    pub(crate) compression: CopyOnWrite<Compression>,
    pub(crate) limits: CopyOnWrite<Limits>,
    pub(crate) acme: Acme,
    pub(crate) brotli: CopyOnWrite<Compression>,
    pub(crate) cookies: CopyOnWrite<labelled::Cookies>,
    pub(crate) by_path: CopyOnWrite<labelled::PathRules>,
    pub(crate) tracing: CopyOnWrite<tracing::Tracing>,
    pub(crate) resolved: CopyOnWrite<Resolved>,
    /// The names and values that have been applied, in order. They are kept only for `edge convert`.
    pub(crate) values: Box<[(String, String)]>,
}

#[derive(Debug, Clone)]
pub(crate) struct Redirects {
    pub(crate) allow_http: bool,
    /// Whether plain HTTP is redirected to HTTPS if the host is served over TLS.
    pub(crate) to_https: bool,
    pub(crate) force_https: bool,
    /// A request whose path starts with one of these stays on plain HTTP.
    pub(crate) https_exempt_paths: Option<Vec<String>>,
    pub(crate) target: Option<UrlTemplate>,
    pub(crate) code: StatusCode,
    pub(crate) keeps_path: bool,
    pub(crate) app_root: Option<HeaderValue>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Headers {
    pub(crate) request: HeaderEdits,
    pub(crate) response: HeaderEdits,
    /// The headers that are added to a response that lacks them.
    pub(crate) security: HeaderEdits,
    /// The names in `security` whose values replace the backend's.
    pub(crate) enforced: Vec<HeaderName>,
    /// Whether a header whose name has more than letters, digits and dashes reaches the backend.
    pub(crate) passes_underscores: Option<bool>,
}

#[derive(Debug, Clone)]
pub(crate) struct Cors {
    pub(crate) is_on: bool,
    pub(crate) origins: Vec<Origin>,
    pub(crate) methods: HeaderValue,
    /// The allowed request headers. If this is unset, the requested headers are allowed.
    pub(crate) headers: Option<HeaderValue>,
    pub(crate) expose: Option<HeaderValue>,
    pub(crate) credentials: bool,
    pub(crate) max_age: Duration,
    /// Whether every `OPTIONS` from an allowed origin counts as a preflight, and no other request.
    pub(crate) answers_all_options: bool,
    pub(crate) refuses_other_origins: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct RealAddress {
    /// Whether a trusted proxy may name the client's address. If this is unset, the edge's flags decide.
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
    pub(crate) domain: Option<String>,
    pub(crate) spares_old_browsers: bool,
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
    /// The media types to compress. An empty list means the usual kinds of text.
    pub(crate) types: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub(crate) has_rates: bool,
    /// The number of requests for each of [`Limits::WINDOWS`]. Zero means no limit.
    pub(crate) rates: [u32; 4],
    /// How many windows' worth of requests may come at once.
    pub(crate) burst: u32,
    pub(crate) has_concurrency: bool,
    /// The limits on open requests over HTTP/1 and over HTTP/2.
    pub(crate) concurrency: [u32; 2],
    pub(crate) exempt: AddressList,
    pub(crate) has_bans: bool,
    pub(crate) bans: BanPolicy,
}

impl Limits {
    pub(crate) const WINDOWS: [Duration; 4] = [
        Duration::from_secs(1),
        Duration::from_secs(60),
        Duration::from_secs(3600),
        Duration::from_secs(86_400),
    ];
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Acme {
    pub(crate) is_on: bool,
    pub(crate) is_staging: bool,
    pub(crate) email: Option<String>,
    /// Whether exact hosts are validated by DNS too, as wildcards always are.
    pub(crate) uses_dns: bool,
    /// Whether an exact host gets the wildcard of its parent domain, if it is validated by DNS.
    pub(crate) prefers_wildcard: bool,
}

/// What the edge has for the settings that depend on its flags or on other servers.
#[derive(Debug, Clone, Default)]
pub(crate) struct Resolved {
    /// The lists that are fetched from URLs.
    pub(crate) fetched: Vec<(ListRole, Arc<List>)>,
    /// The addresses against which CrowdSec has a decision.
    pub(crate) decisions: Option<Arc<List>>,
    /// The names to order for the host, of which a wildcard comes first.
    pub(crate) certificate_names: Vec<Host>,
}

impl Settings {
    /// Whether anything but the firewall refuses some clients or requests.
    pub(crate) fn restricts_access(&self) -> bool {
        let Self { access, limits, cors, .. } = self;
        let has_auth = access.basic.is_on || access.external.url.is_some() || access.client.is_on();
        let has_lists = access.allow.is_on || access.deny.is_on || !access.methods.is_empty();
        let has_lists = has_lists || self.screens_clients();
        let has_origins = cors.is_on && cors.refuses_other_origins;
        has_auth || has_lists || has_origins || limits.has_rates || limits.has_bans
    }

    pub(crate) fn is_for_nginx(&self) -> bool {
        self.written_for == Some(Product::Nginx)
    }
}
