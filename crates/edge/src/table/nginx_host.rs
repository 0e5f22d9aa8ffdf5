//! What ingress-nginx does for a host as a whole, beyond the routes of its Ingresses.

use std::sync::Arc;

use http::HeaderValue;

use super::Entry;
use super::compile::Claim;
use super::matcher::Kind;
use super::paths::{self, Mode};

#[derive(Default)]
pub(super) struct NginxHost {
    /// Whether its owner's Ingresses were written for ingress-nginx, and not only another namespace's.
    pub(super) is_owners: bool,
    /// Paths that are redirected to themselves with a closing slash.
    pub(super) folders: Vec<Box<[u8]>>,
    /// Where `/` is redirected to, whichever Ingress has the rule for it.
    pub(super) app_root: Option<HeaderValue>,
    /// Its routes as ingress-nginx would have them, if only another namespace has asked for patterns.
    pub(super) as_patterns: Vec<Entry>,
}

impl NginxHost {
    /// Adds the route for what matches no path. `owners` are the owner's claims, the oldest first.
    pub(super) fn complete(entries: &mut Vec<Entry>, owners: &[&Claim], mode: Mode) -> Self {
        let mut folders =
            Vec::from_iter(owners.iter().flat_map(|claim| claim.routes(mode).folders.clone()));
        folders.retain(|folder| !entries.iter().any(|entry| entry.route.matcher.text == *folder));
        let has_root = entries
            .iter()
            .map(|entry| &entry.route.matcher)
            .any(|matcher| matcher.kind == Kind::Prefix && matcher.text.is_empty());
        let first = owners.iter().find(|claim| claim.has_rule_for_host).map(|claim| &claim.site);
        if let Some(site) = first
            && !has_root
            && !site.host.as_str().is_empty()
            && paths::follows_nginx(&site.settings)
        {
            entries.push(Entry { route: Arc::new(paths::not_found(site)), canary: None });
        }
        let app_root = entries.iter().map(|entry| &entry.route.site).find_map(|site| {
            let root = site.settings.redirects.app_root.as_ref()?;
            let is_owners = owners.iter().any(|claim| Arc::ptr_eq(&claim.site, site));
            (is_owners && paths::follows_nginx(&site.settings)).then(|| root.clone())
        });
        Self { is_owners: true, folders, app_root, as_patterns: Vec::new() }
    }
}
