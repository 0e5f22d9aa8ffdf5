//! One path of one host, and all that serving it takes.

use std::sync::Arc;

use towline_kube::ObjectKey;

use super::matcher::Matcher;
use crate::backend::Backend;
use crate::firewall::Shield;
use crate::host::Host;
use crate::limits::Scope;
use crate::metrics::Tally;
use crate::passwords::Passwords;
use crate::settings::{Access, Settings};

/// One Ingress on one host.
pub(crate) struct Site {
    pub(crate) ingress: ObjectKey,
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    /// For a canary, what would decide access if it had no annotations.
    pub(super) inherited_access: Option<Box<Access>>,
    pub(crate) is_closed: bool,
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) shield: Option<Shield>,
    pub(crate) tally: Arc<Tally>,
    /// What requests are counted under, and what a ban covers.
    pub(crate) rate_scope: Scope,
    pub(crate) ban_scope: Scope,
}

impl Site {
    pub(crate) fn is_guarded(&self) -> bool {
        let (access, limits) = (&self.settings.access, &self.settings.limits);
        let has_auth = access.basic.is_on || access.external.url.is_some();
        let has_lists = access.allow.is_on || access.deny.is_on || !access.methods.is_empty();
        let cors = &self.settings.cors;
        let has_origins = cors.is_on && cors.refuses_other_origins;
        self.is_closed
            || has_auth
            || has_lists
            || has_origins
            || limits.has_rates
            || limits.bans.is_on
    }
}

pub(crate) struct Route {
    pub(crate) site: Arc<Site>,
    pub(crate) matcher: Matcher,
    /// None for a backend that is no Service.
    pub(crate) backend: Option<Arc<Backend>>,
    /// Whether the site's rewrite applies to it.
    pub(crate) is_rewritten: bool,
    /// Whether it needs no password and no auth server, as ACME's challenges do not.
    pub(crate) skips_auth: bool,
    /// Whether it only stands in for a guarded pattern that cannot be compiled.
    pub(crate) is_closed: bool,
    pub(super) role: Role,
}

impl Route {
    /// Whether it answers 404 to what gets past its site's redirects and guards.
    pub(crate) fn is_not_found(&self) -> bool {
        self.role == Role::NotFound
    }
}

/// Which part of which kind of rule a route is. Two routes of one path and role are the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Exact,
    Prefix,
    /// ingress-nginx gives the prefix `/a` two locations. `/a/` is the first, and `/a` this one.
    EndOfPrefix,
    /// ingress-nginx gives a host with no rule for `/` that location, with its first Ingress's settings.
    NotFound,
}
