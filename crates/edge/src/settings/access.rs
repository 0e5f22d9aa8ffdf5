//! The settings that decide who may pass.

use std::sync::Arc;

use http::{HeaderName, Method};
use towline_kube::ObjectKey;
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

/// SecLang in an annotation.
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
}
