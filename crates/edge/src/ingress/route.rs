//! One Ingress on one host, and each of its paths with the proxy's rule for it.

use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::script::ServerScript;
use towline_proxy::{
    Backend, Backends, CanarySelector, Host, Passwords, Route, Rule, RuleKind, ValueMatch,
    WeightedBackend,
};

use super::matcher::Matcher;
use super::references::BackendTrust;
use super::snippets::Snippets;
use crate::filters::Site;
use crate::settings::snippet::{Block, Directives};
use crate::settings::{Access, CopyOnWrite, Settings};

/// One Ingress on one host.
pub(crate) struct IngressHost {
    pub(crate) ingress: ObjectKey,
    pub(crate) host: Host,
    /// The host whose rules and settings apply, which is `host` unless that is an alias.
    pub(crate) primary_host: Host,
    pub(crate) settings: Settings,
    /// For a canary, the access settings that it would have without its own annotations.
    pub(super) inherited_access: Option<CopyOnWrite<Access>>,
    /// Whether the paths answer 503, because a setting that limits access cannot be applied.
    pub(crate) is_closed: bool,
    /// Whether an access control must read the requests, which TLS passthrough would prevent.
    pub(super) guards_requests: bool,
    pub(super) passwords: Option<Arc<Passwords>>,
    /// What the proxy's rules for these paths share.
    pub(crate) route: Arc<Route>,
    /// What the snippets, and the objects that the settings name, say for the Ingress's paths.
    pub(super) directives: Option<Box<Directives>>,
    pub(super) snippets: Arc<Snippets>,
    pub(super) server_script: Option<Arc<ServerScript>>,
    pub(super) backend_trust: Option<Box<BackendTrust>>,
    pub(super) error_backend: Option<Arc<Backend>>,
}

impl IngressHost {
    pub(super) fn directives(&self) -> &Directives {
        static NONE: Directives = Directives::NONE;
        self.directives.as_deref().unwrap_or(&NONE)
    }

    /// Returns whether a snippet may refuse a request, or lead it elsewhere.
    pub(crate) fn has_guarding_snippet(&self) -> bool {
        let Snippets { server, location, .. } = &*self.snippets;
        server.iter().chain([location]).any(Block::may_guard)
    }

    pub(super) fn site(&self) -> Site<'_> {
        let host = self.primary_host.as_str();
        Site {
            settings: &self.settings,
            added: &[],
            directives: self.directives(),
            is_scripted: self.snippets.is_scripted,
            https_port: None,
            is_closed: self.is_closed,
            closed_cause: "this route is closed; the Events of its Ingress say why",
            passwords: self.passwords.clone(),
            firewall: self.route.protection.firewall.clone(),
            rate_scope: format!("{} {host}", self.ingress),
            host_scope: format!("{} {host}", self.ingress.namespace),
        }
    }

    pub(super) fn is_guarded(&self) -> bool {
        self.route.protection.is_restricted
    }
}

/// One path of an [`IngressHost`].
pub(super) struct IngressPath {
    pub(super) ingress_host: Arc<IngressHost>,
    pub(super) matcher: Matcher,
    pub(super) role: Role,
    /// The rule that serves the path while it has no canary.
    pub(super) rule: Arc<Rule>,
}

/// The part that a path plays in its rule. Two paths with the same text and role are duplicates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Exact,
    Prefix,
    /// ingress-nginx gives the prefix `/a` two locations. `/a/` is the first, and `/a` this one.
    EndOfPrefix,
    /// ingress-nginx gives a host with no rule for `/` that location, with its first Ingress's settings.
    NotFound,
}

/// A path that has won its place on its host, with any canary for it.
pub(super) struct RankedPath {
    pub(super) route: Arc<IngressPath>,
    pub(super) canary: Option<Arc<IngressPath>>,
}

impl RankedPath {
    pub(super) fn is_closed(&self) -> bool {
        match self.route.rule.kind {
            RuleKind::Regular => self.route.ingress_host.is_closed,
            RuleKind::Placeholder => true,
            RuleKind::NotFound => false,
        }
    }

    /// Returns the rule that serves the path. A canary adds a backend, and has the main rule's filters.
    pub(super) fn rule(&self) -> Arc<Rule> {
        let main = &self.route.rule;
        let Some(canary) = &self.canary else { return main.clone() };
        let settings = &canary.ingress_host.settings.canary;
        let exact =
            settings.header_value.as_ref().map(|value| ValueMatch::Exact(value.as_bytes().into()));
        let selector = CanarySelector {
            header: settings.header.clone(),
            header_value: exact.or_else(|| settings.header_pattern.clone().map(ValueMatch::Regex)),
            cookie: settings.cookie.clone(),
            // In ingress-nginx a sticky cookie outweighs the canary's header and cookie.
            yields_to_affinity: self.route.ingress_host.settings.is_for_nginx(),
        };
        let weighted = |rule: &Rule, weight, canary| {
            let backend = rule.backends.weighted.first().and_then(|only| only.backend.clone());
            // The canary is spoken to as the main backend is.
            let options = main.backends.weighted.first().and_then(|first| first.options.clone());
            WeightedBackend { backend, weight, canary, options }
        };
        let weighted = [
            weighted(main, settings.total.saturating_sub(settings.weight), None),
            weighted(&canary.rule, settings.weight, Some(Box::new(selector))),
        ];
        let affinity_cookie = main.backends.affinity_cookie.clone();
        let backends = Backends { weighted: weighted.into(), affinity_cookie };
        Arc::new(Rule { backends, ..Rule::clone(main) })
    }
}
