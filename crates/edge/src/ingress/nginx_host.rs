//! What ingress-nginx does for a host as a whole, beyond the routes of its Ingresses.

use std::sync::Arc;

use http::HeaderValue;
use towline_proxy::HostRules;
use towline_proxy::filter::redirect::RootRedirect;

use super::compile::HostClaim;
use super::matcher::PathKind;
use super::paths::{self, PathMode};
use super::route::RankedPath;
use super::rules;

#[derive(Default)]
pub(super) struct NginxHost {
    /// Whether the host owner's Ingresses were written for ingress-nginx, and not only another
    /// namespace's.
    pub(super) is_owners: bool,
    /// Paths that are redirected to themselves with a closing slash.
    pub(super) folders: Vec<Box<[u8]>>,
    /// Where `/` is redirected to, whichever Ingress has the rule for it.
    pub(super) app_root: Option<HeaderValue>,
    /// The host's paths as ingress-nginx would match them, if only another namespace has asked for
    /// patterns.
    pub(super) as_patterns: Vec<RankedPath>,
}

impl NginxHost {
    /// Returns the proxy's rules for a host with these `entries`.
    pub(super) fn into_rules(self, entries: &[RankedPath]) -> HostRules {
        HostRules {
            rules: entries.iter().map(RankedPath::rule).collect(),
            // nginx looks no further than the first server that has the name.
            is_exclusive: self.is_owners,
            merges_slashes: self.is_owners,
            root_redirect: self.app_root.map(RootRedirect).map(Box::new),
            slash_redirects: self.folders.into(),
            shadow_rules: self.as_patterns.iter().map(RankedPath::rule).collect(),
        }
    }

    /// Adds the route for what matches no path. `owners` are the owner's claims, the oldest first.
    pub(super) fn complete(
        entries: &mut Vec<RankedPath>,
        owners: &[&HostClaim],
        mode: PathMode,
    ) -> Self {
        let mut folders =
            Vec::from_iter(owners.iter().flat_map(|claim| claim.routes(mode).folders.clone()));
        folders
            .retain(|folder| !entries.iter().any(|entry| entry.route.matcher.text[..] == **folder));
        let has_root = entries
            .iter()
            .map(|entry| &entry.route.matcher)
            .any(|matcher| matcher.kind == PathKind::Prefix && matcher.text.is_empty());
        let first =
            owners.iter().find(|claim| claim.has_rule_for_host).map(|claim| &claim.ingress_host);
        if let Some(ingress_host) = first
            && !has_root
            && !ingress_host.host.as_str().is_empty()
            && paths::follows_nginx(&ingress_host.settings)
        {
            entries.push(RankedPath {
                route: rules::not_found(ingress_host, mode == PathMode::NginxPatterns),
                canary: None,
            });
        }
        let app_root =
            entries.iter().map(|entry| &entry.route.ingress_host).find_map(|ingress_host| {
                let root = ingress_host.settings.redirects.app_root.as_ref()?;
                let is_owners =
                    owners.iter().any(|claim| Arc::ptr_eq(&claim.ingress_host, ingress_host));
                (is_owners && paths::follows_nginx(&ingress_host.settings)).then(|| root.clone())
            });
        Self { is_owners: true, folders, app_root, as_patterns: Vec::new() }
    }
}
