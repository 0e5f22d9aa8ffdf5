//! Compiles the paths of one Ingress. How they are matched depends on the other Ingresses of the host.

use std::collections::HashSet;
use std::sync::Arc;

use towline_proxy::RuleKind;

use super::matcher::{InvalidPath, Matcher, PathKind};
use super::route::{IngressHost, IngressPath, Role};
use super::rules::{Location, PathBuilder, PathSpec};
use crate::finding::{Finding, Reason};
use crate::settings::{Product, Settings, exempt_paths};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PathMode {
    /// Paths match as Kubernetes and towline's own settings define.
    Standard,
    /// Paths match as in ingress-nginx, where `ImplementationSpecific` means `Prefix`.
    NginxPrefixes,
    /// Once one Ingress has a pattern or a rewrite, ingress-nginx makes every path of the host a pattern.
    NginxPatterns,
}

#[derive(Default)]
pub(super) struct IngressPaths {
    pub(super) all: Vec<Arc<IngressPath>>,
    pub(super) findings: Vec<Finding>,
    /// Paths that end in a slash, less that slash. nginx redirects each to the path with it.
    pub(super) folders: Vec<Box<[u8]>>,
}

/// Returns whether an Ingress's paths match as in ingress-nginx, when its host was written for that.
pub(super) fn follows_nginx(settings: &Settings) -> bool {
    matches!(settings.written_for, None | Some(Product::Nginx)) && !settings.has_own_paths
}

/// Returns whether a location is rewritten. ingress-nginx skips a rewrite to the location's own path.
fn rewrites(settings: &Settings, location: &str) -> bool {
    settings.rewrite.as_ref().is_some_and(|target| target != location)
}

impl PathSpec {
    /// Returns the locations that ingress-nginx makes of this path.
    fn locations(&self, settings: &Settings) -> impl Iterator<Item = (String, Role)> {
        let is_whole = rewrites(settings, &self.path) || settings.regex_paths == Some(true);
        let path = self.path.clone();
        let (first, second) = match self.kind {
            PathKind::Exact => ((path, Role::Exact), None),
            _ if is_whole || path.ends_with('/') => ((path, Role::Prefix), None),
            _ => ((format!("{path}/"), Role::Prefix), Some((path, Role::EndOfPrefix))),
        };
        [first].into_iter().chain(second)
    }
}

impl PathMode {
    /// Chooses a host's mode from the settings and paths of its Ingresses, which are given oldest first.
    pub(super) fn of<'a>(
        claims: impl Iterator<Item = (&'a Settings, &'a [PathSpec])> + Clone,
    ) -> Self {
        let is_nginx = |settings: &Settings| settings.is_for_nginx() && follows_nginx(settings);
        if !claims.clone().any(|(settings, _)| is_nginx(settings)) {
            return Self::Standard;
        }
        let has_patterns = |settings: &Settings, location: &str| {
            is_nginx(settings)
                && (settings.regex_paths == Some(true) || rewrites(settings, location))
        };
        // Of two rules for one path, only the older one makes a location.
        let mut seen = HashSet::new();
        for (settings, rules) in claims.clone() {
            for rule in rules.iter().filter(|rule| rule.kind != PathKind::DefaultBackend) {
                let mut locations = rule.locations(settings);
                if seen.insert((&*rule.path, rule.kind == PathKind::Exact))
                    && locations.any(|(location, _)| has_patterns(settings, &location))
                {
                    return Self::NginxPatterns;
                }
            }
        }
        // A host with no rule for `/` gets that location all the same, with its first Ingress's settings.
        match claims.take(1).any(|(first, _)| has_patterns(first, "/"))
            && !seen.contains(&("/", false))
        {
            true => Self::NginxPatterns,
            false => Self::NginxPrefixes,
        }
    }
}

/// A matcher or the reason why there is none, with its role and whether the rewrite applies.
type PathPart = (Result<Matcher, InvalidPath>, Role, bool);

/// Returns whether the Ingress was written for BunkerWeb, and has a guard that the rest of its host may
/// lack.
fn guards_string_prefix(ingress_host: &IngressHost) -> bool {
    let settings = &ingress_host.settings;
    settings.written_for == Some(Product::BunkerWeb)
        && !settings.has_own_paths
        && (ingress_host.is_closed || settings.access.external.url.is_some())
}

fn parts(rule: &PathSpec, ingress_host: &IngressHost, mode: PathMode) -> Vec<PathPart> {
    let settings = &ingress_host.settings;
    let guards_string_prefix = guards_string_prefix(ingress_host);
    let path = &*rule.path;
    let role = if rule.kind == PathKind::Exact { Role::Exact } else { Role::Prefix };
    let allows_patterns = settings.regex_paths.unwrap_or(settings.rewrite.is_some());
    let matcher = match (mode, rule.kind) {
        (_, PathKind::DefaultBackend) => Ok(Matcher::rest()),
        // BunkerWeb matches a path as a string prefix, so a guard on it covers longer names too.
        (PathMode::Standard, _) if guards_string_prefix && path.starts_with('/') => {
            Matcher::plain(PathKind::Start, path)
        }
        _ if !path.starts_with('/') => Err(InvalidPath::NotAbsolute),
        (PathMode::Standard, PathKind::Prefix | PathKind::Start)
            if allows_patterns && Matcher::looks_like_a_pattern(path) =>
        {
            Matcher::pattern(path)
        }
        (PathMode::Standard, _) | (PathMode::NginxPrefixes, PathKind::Exact) => {
            Matcher::plain(rule.kind, path)
        }
        (PathMode::NginxPrefixes, _) if path.ends_with('/') => {
            Matcher::plain(PathKind::Start, path)
        }
        (PathMode::NginxPrefixes, _) => Matcher::plain(PathKind::Prefix, path),
        (PathMode::NginxPatterns, _) if path == "/" => Matcher::plain(PathKind::Prefix, path),
        (PathMode::NginxPatterns, _) => {
            let part = |(location, role): (String, _)| {
                (Matcher::location(path, &location), role, rewrites(settings, &location))
            };
            return rule.locations(settings).map(part).collect();
        }
    };
    vec![(matcher, role, mode == PathMode::Standard || rewrites(settings, path))]
}

/// Compiles the paths. `mode` is the host's mode, or `Standard` if this Ingress does not follow it.
pub(super) fn routes(
    ingress_host: &Arc<IngressHost>,
    rules: &[PathSpec],
    mode: PathMode,
) -> IngressPaths {
    let IngressHost { settings, host, .. } = &**ingress_host;
    let mut compiled = IngressPaths::default();
    compiled.all.reserve_exact(rules.len());
    let mut builder = PathBuilder::new(ingress_host, mode == PathMode::NginxPatterns);
    let auth_exempt_paths = exempt_paths(settings.access.auth_exempt_paths.as_deref());
    for rule in rules {
        let path = &rule.path;
        let is_plain_text = match mode {
            PathMode::Standard => settings.regex_paths.is_none() && settings.rewrite.is_none(),
            PathMode::NginxPrefixes => settings.regex_paths.is_none(),
            PathMode::NginxPatterns => false,
        };
        if is_plain_text && rule.kind != PathKind::Exact && Matcher::looks_like_a_pattern(path) {
            let text = format!(
                "the path {path} of {host} is taken as plain text; set towline.dev/regex-paths to true or false"
            );
            compiled.findings.push(Finding::new(Reason::InvalidPath, text));
        }
        if rule.kind == PathKind::Exact
            && settings.written_for == Some(Product::BunkerWeb)
            && !guards_string_prefix(ingress_host)
        {
            let text = format!(
                "the exact path {path} of {host} is a prefix in BunkerWeb, and towline serves only that path"
            );
            compiled.findings.push(Finding::new(Reason::Stricter, text));
        }
        if mode == PathMode::NginxPatterns && rule.kind == PathKind::Exact && path == "/" {
            let text = format!(
                "the exact path / of {host} is not served, as in ingress-nginx on a host with patterns; write the pattern /$"
            );
            compiled.findings.push(Finding::new(Reason::InvalidPath, text));
            continue;
        }
        let folder = path
            .strip_suffix('/')
            .filter(|folder| mode == PathMode::NginxPrefixes && !folder.is_empty());
        compiled.folders.extend(folder.and_then(towline_proxy::path::decode).map(Box::from));
        let skips_auth = auth_exempt_paths.iter().any(|start| path.starts_with(start));
        for (matcher, role, is_rewritten) in parts(rule, ingress_host, mode) {
            let spec = Some(rule);
            let cause = match matcher {
                Ok(matcher) => {
                    let kind = RuleKind::Regular;
                    compiled.all.push(builder.build(Location {
                        matcher,
                        role,
                        kind,
                        spec,
                        is_rewritten,
                        skips_auth,
                    }));
                    continue;
                }
                Err(cause) => cause,
            };
            // A guarded path gets a placeholder, or its requests would fall to a shorter path, which may
            // be open.
            let is_guarded = ingress_host.is_guarded();
            let text = format!("the path {path} of {host} is not served: {cause}");
            compiled.findings.push(Finding::new(Reason::InvalidPath, text).closing(is_guarded));
            if is_guarded {
                let matcher = Matcher::in_place_of(path);
                compiled.all.push(builder.build(Location {
                    spec,
                    skips_auth,
                    ..Location::bare(matcher, role, RuleKind::Placeholder)
                }));
            }
        }
    }
    // This route only ever redirects.
    if settings.redirects.app_root.is_some()
        && mode == PathMode::Standard
        && !compiled.all.iter().any(|route| route.matcher.matches(b"/"))
        && let (Some(first), Ok(root)) = (rules.first(), Matcher::plain(PathKind::Exact, "/"))
    {
        compiled.all.push(builder.build(Location {
            spec: Some(first),
            ..Location::bare(root, Role::Exact, RuleKind::Regular)
        }));
    }
    compiled
}
