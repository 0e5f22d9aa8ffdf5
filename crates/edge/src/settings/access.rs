//! The settings that decide who may pass.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use towline_kube::ObjectKey;
use towline_proxy::filter::auth_cache::Lifetime;
use towline_proxy::filter::client_certificate::ClientVerification;
use towline_proxy::script::Template;
use towline_proxy::{Networks, UrlTemplate};
use towline_waf::EngineMode;

use super::challenge::Challenge;
use super::client_lists::ClientLists;
use super::labelled::Labelled;

/// All that decides who may pass.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Access {
    pub(crate) allow: AddressList,
    pub(crate) deny: AddressList,
    pub(crate) lists: ClientLists,
    pub(crate) challenge: Challenge,
    /// The allowed methods. An empty list allows all.
    pub(crate) methods: Vec<Method>,
    pub(crate) basic: BasicAuth,
    pub(crate) external: ExternalAuth,
    pub(crate) firewall: Firewall,
    /// A rule whose path starts with one of these needs no password and no auth server.
    pub(crate) auth_exempt_paths: Option<Vec<String>>,
    pub(crate) skips_global_auth: bool,
    /// The guards that the addresses on BunkerWeb's whitelist skip, besides the limits.
    pub(crate) whitelist_passes: BypassedGuards,
    /// Whether one of the address lists, the password and the auth server is enough.
    pub(crate) satisfies_any: bool,
    pub(crate) client: ClientAuth,
}

/// The guards that only the Ingress's own annotations for ingress-nginx ask for.
///
/// A snippet does to these what it would in nginx. Any other guard may be the operator's, and always applies.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct OwnGuards {
    pub(crate) lists: bool,
    pub(crate) basic_auth: bool,
    pub(crate) auth_server: bool,
    pub(crate) limits: bool,
    pub(crate) https: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ClientAuth {
    pub(crate) secret: Option<ObjectKey>,
    /// What is asked of clients. If this is unset, a certificate is required.
    pub(crate) verification: Option<ClientVerification>,
    pub(crate) is_off: bool,
    pub(crate) depth: Option<u32>,
    /// The pattern of the subjects that are allowed.
    pub(crate) subject: Option<String>,
    pub(crate) error_page: Option<HeaderValue>,
    pub(crate) passes_certificate: bool,
}

impl ClientAuth {
    pub(crate) fn is_on(&self) -> bool {
        !self.is_off && (self.secret.is_some() || self.verification.is_some())
            || self.subject.is_some()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct BypassedGuards {
    pub(crate) lists: bool,
    pub(crate) methods: bool,
    pub(crate) basic_auth: bool,
    pub(crate) cors: bool,
    pub(crate) firewall: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Firewall {
    /// Whether the firewall runs. If this is unset, it runs wherever there are rules.
    pub(crate) is_on: Option<bool>,
    /// The firewall's mode. If this is unset, `SecRuleEngine` decides.
    pub(crate) mode: Option<EngineMode>,
    /// Whether the installed rules run. If this is unset, they run if there are any.
    pub(crate) uses_installed: Option<bool>,
    pub(crate) config_maps: Vec<ObjectKey>,
    pub(crate) snippets: Vec<Snippet>,
}

/// SecLang, or nginx's configuration, in an annotation. It may hold credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Snippet(pub(crate) Arc<str>);

impl std::fmt::Debug for Snippet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Snippet")
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct AddressList {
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
    /// Further users, each with its password.
    pub(crate) logins: Labelled<(String, String)>,
    /// Whether the `Authorization` header is kept from the backend.
    pub(crate) hides_credentials: bool,
}

impl BasicAuth {
    /// Returns the users and passwords that the settings spell out.
    pub(crate) fn written_logins(&self) -> impl Iterator<Item = (&str, &str)> {
        let more = self.logins.values().map(|(user, password)| (&**user, &**password));
        let all = [(&*self.user, &*self.password)].into_iter().chain(more);
        all.filter(|(user, password)| !user.is_empty() && !password.is_empty())
    }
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
    pub(crate) url: Option<UrlTemplate>,
    pub(crate) method: Method,
    pub(crate) sign_in: Option<UrlTemplate>,
    pub(crate) response_headers: Vec<HeaderName>,
    pub(crate) sign_in_parameter: Option<String>,
    /// The value of `X-Auth-Request-Redirect`.
    pub(crate) request_redirect: Option<Template>,
    /// The ConfigMap of further headers for the auth server.
    pub(crate) header_map: Option<ObjectKey>,
    pub(crate) snippet: Option<Snippet>,
    /// Whether the URL is a default, and the snippet is the Ingress's own.
    pub(crate) has_lent_url: bool,
    pub(crate) cache_key: Option<Template>,
    pub(crate) cache_lifetimes: Vec<Lifetime>,
}
