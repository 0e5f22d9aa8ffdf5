//! Makes the proxy's rule for each path of an Ingress.

use std::collections::HashMap;
use std::sync::Arc;

use towline_proxy::filter::Filter;
use towline_proxy::{Backend, Backends, Rule, RuleKind, WeightedBackend};

use super::matcher::Matcher;
use super::route::{IngressHost, IngressPath, Role};
use crate::filters::{PathOptions, depend_on_path, filters};

/// Makes the proxy's rules for one [`IngressHost`]. Paths that need the same filters share them.
pub(super) struct PathBuilder<'a> {
    ingress_host: &'a Arc<IngressHost>,
    chains: HashMap<PathOptions, Arc<[Arc<dyn Filter>]>>,
}

/// What one rule of the proxy is made from, besides its [`IngressHost`].
pub(super) struct Location {
    pub(super) matcher: Matcher,
    pub(super) role: Role,
    pub(super) kind: RuleKind,
    pub(super) backend: Option<Arc<Backend>>,
    pub(super) is_rewritten: bool,
    pub(super) skips_auth: bool,
}

impl Location {
    /// Creates a location with no backend and no rewrite, to which all of the Ingress's guards apply.
    pub(super) fn bare(matcher: Matcher, role: Role, kind: RuleKind) -> Self {
        Self { matcher, role, kind, backend: None, is_rewritten: false, skips_auth: false }
    }
}

impl<'a> PathBuilder<'a> {
    pub(super) fn new(ingress_host: &'a Arc<IngressHost>) -> Self {
        Self { ingress_host, chains: HashMap::new() }
    }

    pub(super) fn build(&mut self, location: Location) -> Arc<IngressPath> {
        let Location { matcher, role, kind, backend, is_rewritten, skips_auth } = location;
        let ingress_host = self.ingress_host;
        let has_literal = depend_on_path(&ingress_host.settings) && !matcher.is_pattern();
        let options = PathOptions {
            is_placeholder: kind == RuleKind::Placeholder,
            is_rewritten,
            skips_auth,
            literal: has_literal.then(|| matcher.text.clone()),
        };
        let chain = self
            .chains
            .entry(options)
            .or_insert_with_key(|options| filters(&ingress_host.site(), options).into());
        let sticky = &ingress_host.settings.sticky;
        let rule = Rule {
            route: ingress_host.route.clone(),
            matches: matcher.test.clone().into(),
            filters: chain.clone(),
            backends: Backends {
                weighted: [WeightedBackend::new(backend, 1)].into(),
                affinity_cookie: sticky.is_on.then(|| sticky.cookie.as_str().into()),
            },
            kind,
        };
        Arc::new(IngressPath {
            ingress_host: ingress_host.clone(),
            matcher,
            role,
            rule: Arc::new(rule),
        })
    }
}

pub(super) fn not_found(ingress_host: &Arc<IngressHost>) -> Arc<IngressPath> {
    PathBuilder::new(ingress_host).build(Location::bare(
        Matcher::rest(),
        Role::NotFound,
        RuleKind::NotFound,
    ))
}
