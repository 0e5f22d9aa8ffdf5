//! The paths of one Ingress as routes. How they are read depends on the other Ingresses of the host.

use std::collections::HashSet;
use std::sync::Arc;

use super::compile::Claim;
use super::matcher::{Kind, Matcher};
use super::route::{Role, Route, Site};
use crate::backend::Backend;
use crate::finding::{Finding, Reason};
use crate::settings::{Product, Settings, is_exempt};

/// One path of an Ingress's rule.
pub(super) struct Rule {
    pub(super) path: String,
    /// `Start` for `ImplementationSpecific`, and `Rest` for the default backend.
    pub(super) kind: Kind,
    pub(super) backend: Option<Arc<Backend>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    /// As Kubernetes and towline's own settings say.
    Standard,
    /// As ingress-nginx has it, where `ImplementationSpecific` is `Prefix`.
    NginxPrefixes,
    /// Once one Ingress has a pattern or a rewrite, ingress-nginx makes every path of the host a pattern.
    NginxPatterns,
}

#[derive(Default)]
pub(super) struct Routes {
    pub(super) all: Vec<Arc<Route>>,
    pub(super) findings: Vec<Finding>,
    /// Paths that end in a slash, less that slash. nginx redirects each to the path with it.
    pub(super) folders: Vec<Box<[u8]>>,
}

/// Whether its paths are read as ingress-nginx reads them, on a host that was written for it.
pub(super) fn follows_nginx(settings: &Settings) -> bool {
    matches!(settings.written_for, None | Some(Product::Nginx)) && !settings.has_own_paths
}

/// ingress-nginx leaves out a rewrite whose target is the location's own path.
fn rewrites(settings: &Settings, location: &str) -> bool {
    settings.rewrite.as_ref().is_some_and(|target| target != location)
}

impl Rule {
    /// The locations that ingress-nginx makes of it.
    fn locations(&self, settings: &Settings) -> impl Iterator<Item = (String, Role)> {
        let is_whole = rewrites(settings, &self.path) || settings.regex_paths == Some(true);
        let path = self.path.clone();
        let (first, second) = match self.kind {
            Kind::Exact => ((path, Role::Exact), None),
            _ if is_whole || path.ends_with('/') => ((path, Role::Prefix), None),
            _ => ((format!("{path}/"), Role::Prefix), Some((path, Role::EndOfPrefix))),
        };
        [first].into_iter().chain(second)
    }
}

impl Mode {
    /// `claims` are on one host, the oldest first.
    pub(super) fn of<'a>(claims: impl Iterator<Item = &'a Claim> + Clone) -> Self {
        let claims = claims.filter(|claim| claim.has_rule_for_host);
        let is_nginx = |claim: &Claim| {
            claim.site.settings.is_for_nginx() && follows_nginx(&claim.site.settings)
        };
        if !claims.clone().any(is_nginx) {
            return Self::Standard;
        }
        let has_patterns = |claim: &Claim, location: &str| {
            let settings = &claim.site.settings;
            is_nginx(claim) && (settings.regex_paths == Some(true) || rewrites(settings, location))
        };
        // Of two rules for one path, only the older one makes a location.
        let mut seen = HashSet::new();
        for claim in claims.clone() {
            for rule in claim.rules.iter().filter(|rule| rule.kind != Kind::Rest) {
                let mut locations = rule.locations(&claim.site.settings);
                if seen.insert((&*rule.path, rule.kind == Kind::Exact))
                    && locations.any(|(location, _)| has_patterns(claim, &location))
                {
                    return Self::NginxPatterns;
                }
            }
        }
        // A host with no rule for `/` gets that location all the same, with its first Ingress's settings.
        match claims.take(1).any(|first| has_patterns(first, "/")) && !seen.contains(&("/", false))
        {
            true => Self::NginxPatterns,
            false => Self::NginxPrefixes,
        }
    }
}

/// A matcher or the reason why there is none, with its role and whether the rewrite applies.
type Part = (Result<Matcher, String>, Role, bool);

/// Whether it was written for BunkerWeb, and has a guard that the rest of its host may lack.
fn guards_a_start(site: &Site) -> bool {
    let settings = &site.settings;
    settings.written_for == Some(Product::BunkerWeb)
        && !settings.has_own_paths
        && (site.is_closed || settings.access.external.url.is_some())
}

fn parts(rule: &Rule, site: &Site, mode: Mode) -> Vec<Part> {
    let (settings, guards_a_start) = (&site.settings, guards_a_start(site));
    let (path, role) =
        (&*rule.path, if rule.kind == Kind::Exact { Role::Exact } else { Role::Prefix });
    let allows_patterns = settings.regex_paths.unwrap_or(settings.rewrite.is_some());
    let matcher = match (mode, rule.kind) {
        (_, Kind::Rest) => Ok(Matcher::rest()),
        // BunkerWeb's paths are plain starts, so a guard on one covers longer names too.
        (Mode::Standard, _) if guards_a_start && path.starts_with('/') => {
            Matcher::plain(Kind::Start, path)
        }
        _ if !path.starts_with('/') => Err("it does not start with /".to_owned()),
        (Mode::Standard, Kind::Prefix | Kind::Start)
            if allows_patterns && Matcher::looks_like_a_pattern(path) =>
        {
            Matcher::pattern(path)
        }
        (Mode::Standard, _) | (Mode::NginxPrefixes, Kind::Exact) => Matcher::plain(rule.kind, path),
        (Mode::NginxPrefixes, _) if path.ends_with('/') => Matcher::plain(Kind::Start, path),
        (Mode::NginxPrefixes, _) => Matcher::plain(Kind::Prefix, path),
        (Mode::NginxPatterns, _) if path == "/" => Matcher::plain(Kind::Prefix, path),
        (Mode::NginxPatterns, _) => {
            let part = |(location, role): (String, _)| {
                (Matcher::location(path, &location), role, rewrites(settings, &location))
            };
            return rule.locations(settings).map(part).collect();
        }
    };
    vec![(matcher, role, mode == Mode::Standard || rewrites(settings, path))]
}

pub(super) fn not_found(site: &Arc<Site>) -> Route {
    let (site, matcher, role) = (site.clone(), Matcher::rest(), Role::NotFound);
    Route {
        site,
        matcher,
        backend: None,
        is_rewritten: false,
        skips_auth: false,
        is_closed: false,
        role,
    }
}

/// `mode` is that of the host, or `Standard` if the site does not follow it.
pub(super) fn routes(site: &Arc<Site>, rules: &[Rule], mode: Mode) -> Routes {
    let (settings, host, mut made) = (&site.settings, &site.host, Routes::default());
    made.all.reserve_exact(rules.len());
    let route = |rule: &Rule, matcher, role, is_rewritten| Route {
        site: site.clone(),
        matcher,
        backend: rule.backend.clone(),
        is_rewritten,
        skips_auth: is_exempt(settings.access.auth_exempt_paths.as_deref(), rule.path.as_bytes()),
        is_closed: false,
        role,
    };
    for rule in rules {
        let path = &rule.path;
        let is_plain_text = match mode {
            Mode::Standard => settings.regex_paths.is_none() && settings.rewrite.is_none(),
            Mode::NginxPrefixes => settings.regex_paths.is_none(),
            Mode::NginxPatterns => false,
        };
        if is_plain_text && rule.kind != Kind::Exact && Matcher::looks_like_a_pattern(path) {
            let text = format!(
                "the path {path} of {host} is taken as plain text; set towline.dev/regex-paths to true or false"
            );
            made.findings.push(Finding::new(Reason::InvalidPath, text));
        }
        if rule.kind == Kind::Exact
            && settings.written_for == Some(Product::BunkerWeb)
            && !guards_a_start(site)
        {
            let text = format!(
                "the exact path {path} of {host} is a prefix in BunkerWeb, and towline serves only that path"
            );
            made.findings.push(Finding::new(Reason::Stricter, text));
        }
        if mode == Mode::NginxPatterns && rule.kind == Kind::Exact && path == "/" {
            let text = format!(
                "the exact path / of {host} is not served, as in ingress-nginx on a host with patterns; write the pattern /$"
            );
            made.findings.push(Finding::new(Reason::InvalidPath, text));
            continue;
        }
        let folder =
            path.strip_suffix('/').filter(|its| mode == Mode::NginxPrefixes && !its.is_empty());
        made.folders.extend(folder.and_then(crate::path::decode).map(Box::from));
        for (matcher, role, is_rewritten) in parts(rule, site, mode) {
            let cause = match matcher {
                Ok(matcher) => {
                    made.all.push(Arc::new(route(rule, matcher, role, is_rewritten)));
                    continue;
                }
                Err(cause) => cause,
            };
            // Or its requests would fall to a shorter path, which may be open.
            let is_guarded = site.is_guarded();
            let text = format!("the path {path} of {host} is not served: {cause}");
            made.findings.push(Finding::new(Reason::InvalidPath, text).closing(is_guarded));
            let closed = || Route {
                is_closed: true,
                ..route(rule, Matcher::in_place_of(path), role, false)
            };
            made.all.extend(is_guarded.then(closed).map(Arc::new));
        }
    }
    // This route only ever redirects.
    if settings.redirects.app_root.is_some()
        && mode == Mode::Standard
        && !made.all.iter().any(|route| route.matcher.matches(b"/"))
        && let (Some(first), Ok(root)) = (rules.first(), Matcher::plain(Kind::Exact, "/"))
    {
        made.all
            .push(Arc::new(Route { skips_auth: false, ..route(first, root, Role::Exact, false) }));
    }
    made
}
