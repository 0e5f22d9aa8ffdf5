//! One Ingress as claims on hosts. It knows no other Ingress.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_waf::Firewall;

use super::route::{Matcher, Route, Site};
use crate::backend::Backend;
use crate::finding::{Finding, Reason};
use crate::firewall::{Shield, Wish};
use crate::host::Host;
use crate::limits::Scope;
use crate::metrics::Tally;
use crate::objects::{self, Ingress, Port};
use crate::passwords::Passwords;
use crate::settings::{Annotations, Settings};

/// For one Ingress, counting each alias.
const MAX_ROUTES: usize = 2000;

/// What one Ingress wants of one host.
pub(crate) struct Claim {
    pub(crate) site: Arc<Site>,
    pub(crate) created: Timestamp,
    pub(crate) routes: Vec<Arc<Route>>,
    /// Whether `spec.tls` covers it.
    pub(crate) has_tls: bool,
    pub(crate) secret: Option<ObjectKey>,
    /// Whether its Ingress has any rule.
    pub(crate) has_rules: bool,
}

#[derive(Default)]
pub(crate) struct Compiled {
    pub(crate) claims: Vec<Claim>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) services: Vec<(ObjectKey, Port)>,
    pub(crate) password_secrets: Vec<ObjectKey>,
}

impl Compiled {
    pub(crate) fn firewalls(&self) -> BTreeMap<Host, Arc<Firewall>> {
        let sites = self.claims.iter().map(|claim| &claim.site);
        sites
            .filter_map(|site| Some((site.host.clone(), site.shield.as_ref()?.firewall.clone())))
            .collect()
    }
}

/// What lies outside the Ingress.
pub(crate) trait Surroundings {
    fn backend(&mut self, service: &ObjectKey, port: &Port) -> Arc<Backend>;
    /// An error completes a sentence that names the Secret.
    fn passwords(&self, secret: &ObjectKey) -> Result<Option<Arc<Passwords>>, String>;
    fn shield(&mut self, wish: &Wish<'_>) -> (Option<Shield>, Vec<Finding>);
}

pub(crate) struct Source<'a> {
    pub(crate) key: &'a ObjectKey,
    pub(crate) ingress: &'a Ingress,
    pub(crate) annotations: &'a Annotations,
    pub(crate) defaults: &'a [&'a Annotations],
    /// Whether it gives the defaults, and so may speak of any host.
    pub(crate) is_default: bool,
    pub(crate) tally: &'a Arc<Tally>,
    /// What its hosts ran before.
    pub(crate) firewalls: &'a BTreeMap<Host, Arc<Firewall>>,
}

struct Compiler<'a, S> {
    source: Source<'a>,
    around: &'a mut S,
    is_closed: bool,
    made: Compiled,
}

pub(crate) fn compile(source: Source<'_>, around: &mut impl Surroundings) -> Compiled {
    let spec = &source.ingress.spec;
    let mut made = Compiled {
        findings: source.annotations.findings().cloned().collect(),
        ..Compiled::default()
    };
    let written =
        spec.rules.iter().map(|rule| &rule.host).chain(spec.tls.iter().flat_map(|tls| &tls.hosts));
    let mut hosts: Vec<Host> = Vec::new();
    for host in written {
        match host.parse() {
            Ok(host) => hosts.push(host),
            Err(cause) => made.findings.push(Finding::new(Reason::InvalidPath, cause)),
        }
    }
    hosts.extend(spec.default_backend.as_ref().map(|_| Host::default()));
    hosts.sort();
    hosts.dedup();
    let strays =
        if source.is_default { Vec::new() } else { source.annotations.for_other_hosts(&hosts) };
    let is_closed = strays.iter().any(|finding| finding.closes);
    made.findings.extend(strays);

    let (mut compiler, mut count) = (Compiler { source, around, is_closed, made }, 0);
    let mut wanted: Vec<_> = hosts.iter().map(|host| (host.clone(), host.clone())).collect();
    let mut next = 0;
    while let Some((host, like)) = wanted.get(next).cloned() {
        let claim = compiler.claim(&host, &like);
        count += claim.routes.len().max(1);
        if count > MAX_ROUTES {
            let text = format!(
                "it has over {MAX_ROUTES} paths, the limit for one Ingress; {host} and later hosts are not served"
            );
            compiler.made.findings.push(Finding::new(Reason::OverLimit, text));
            break;
        }
        for alias in
            claim.site.settings.aliases.iter().filter(|_| host == like && !claim.routes.is_empty())
        {
            if wanted.len() <= MAX_ROUTES && !wanted.iter().any(|(known, _)| known == alias) {
                wanted.push((alias.clone(), like.clone()));
            }
        }
        compiler.made.claims.push(claim);
        next += 1;
    }
    let mut made = compiler.made;
    made.findings.sort();
    made.findings.dedup();
    made
}

impl<S: Surroundings> Compiler<'_, S> {
    fn find(&mut self, finding: Finding) {
        self.made.findings.push(finding);
    }

    fn passwords(&mut self, settings: &Settings) -> Result<Option<Arc<Passwords>>, String> {
        let basic = &settings.access.basic;
        match &basic.secret {
            _ if !basic.is_on => Ok(None),
            Some(secret) => {
                self.made.password_secrets.push(secret.clone());
                self.around
                    .passwords(secret)
                    .map_err(|cause| format!("the Secret {secret}: {cause}"))
            }
            None if basic.user.is_empty() || basic.password.is_empty() => {
                Err("basic auth needs a Secret, or a user and a password".to_owned())
            }
            None => Ok(Some(Arc::new(Passwords::one(&basic.user, &basic.password)))),
        }
    }

    /// `like` is the host whose rules and settings it has: itself, unless it is an alias.
    fn site(&mut self, host: &Host, like: &Host) -> Site {
        let Source { key, annotations, defaults, tally, is_default, .. } = self.source;
        let (settings, found_before) = (annotations.over(defaults, like), self.made.findings.len());
        if defaults.iter().any(|layer| layer.closes(like))
            && !(is_default && annotations.closes(like))
        {
            self.find(
                Finding::new(
                    Reason::InvalidSetting,
                    "a default from the settings namespace cannot be kept",
                )
                .closing(true),
            );
        }
        let passwords = self.passwords(&settings).unwrap_or_else(|cause| {
            self.find(Finding::new(Reason::BadSecret, cause).closing(true));
            None
        });
        let (shield, findings) = self.around.shield(&Wish {
            namespace: &key.namespace,
            host: like,
            settings: &settings,
            last_good: self.source.firewalls.get(like),
        });
        self.made.findings.extend(findings);
        // Or a client could choose, by its Host header, who is asked about it.
        let asked =
            settings.access.external.url.as_ref().and_then(|url| url.as_str().split('/').nth(2));
        if asked.is_some_and(|authority| authority.contains('$')) && !host.is_exact() {
            let text =
                format!("the host of the auth URL cannot be a variable in a rule for {host}");
            self.find(Finding::new(Reason::InvalidSetting, text).closing(true));
        }
        if settings.acme.is_on && host.as_str().starts_with('*') {
            let text = format!(
                "no certificate is ordered for {host}: a wildcard needs a DNS challenge, which towline lacks"
            );
            self.find(Finding::new(Reason::UnsupportedSetting, text));
        }
        let is_closed = self.is_closed
            || annotations.closes(like)
            || self.made.findings[found_before..].iter().any(|finding| finding.closes);
        Site {
            ingress: key.clone(),
            host: host.clone(),
            settings,
            is_closed,
            passwords,
            shield,
            tally: tally.clone(),
            rate_scope: Scope::of(&format!("{key} {}", like.as_str())),
            ban_scope: Scope::of(&format!("{} {}", key.namespace, like.as_str())),
        }
    }

    fn route(
        &mut self,
        site: &Arc<Site>,
        matcher: Matcher,
        backend: &objects::Backend,
    ) -> Arc<Route> {
        let backend = backend.service.as_ref().map(|service| {
            let wanted =
                (ObjectKey::new(&site.ingress.namespace, &service.name), service.port.clone());
            let backend = self.around.backend(&wanted.0, &wanted.1);
            if !self.made.services.contains(&wanted) {
                self.made.services.push(wanted);
            }
            backend
        });
        if backend.is_none() {
            let text = format!(
                "{} of {} leads to no Service, the one kind of backend that towline has",
                matcher.shown(),
                site.host
            );
            self.find(Finding::new(Reason::MissingBackend, text));
        }
        Arc::new(Route { site: site.clone(), matcher, backend })
    }

    fn claim(&mut self, host: &Host, like: &Host) -> Claim {
        let Source { key, ingress: Ingress { spec, metadata, .. }, .. } = self.source;
        let mut site = self.site(host, like);
        let rules: Vec<_> = spec
            .rules
            .iter()
            .filter(|rule| rule.host.eq_ignore_ascii_case(like.as_str()))
            .collect();
        let allows_patterns = site.settings.regex_paths.unwrap_or(site.settings.rewrite.is_some());
        let mut paths = Vec::new();
        for path in rules.iter().flat_map(|rule| &rule.http.paths).take(MAX_ROUTES + 1) {
            // In ingress-nginx, one Ingress switches patterns on for all of its host.
            if !allows_patterns
                && site.settings.regex_paths.is_none()
                && Matcher::looks_like_a_pattern(&path.path, &path.path_type)
            {
                let text = format!(
                    "the path {} of {host} is taken as plain text; set towline.dev/regex-paths to true or false",
                    path.path
                );
                self.find(Finding::new(Reason::InvalidPath, text));
            }
            match Matcher::new(&path.path, &path.path_type, allows_patterns) {
                Ok(matcher) => paths.push((matcher, &path.backend)),
                Err(cause) => self.find(Finding::new(
                    Reason::InvalidPath,
                    format!("the path {} of {host} is not served: {cause}", path.path),
                )),
            }
        }
        let lacks_root = site.settings.redirects.app_root.is_some()
            && !paths.iter().any(|(matcher, _)| matcher.matches(b"/"));
        // It only ever redirects.
        let root = paths
            .first()
            .filter(|_| lacks_root)
            .and_then(|(_, backend)| Some((Matcher::new("/", "Exact", false).ok()?, *backend)));
        paths.extend(root);
        let has_rest = !rules.is_empty() || like.as_str().is_empty();
        paths.extend(
            spec.default_backend
                .iter()
                .filter(|_| has_rest)
                .map(|backend| (Matcher::rest(), backend)),
        );
        if site.settings.canary.is_on && site.settings.canary.weight > site.settings.canary.total {
            self.find(Finding::new(
                Reason::InvalidSetting,
                "the canary's weight is over its total, so it gets no request by weight",
            ));
            site.settings.canary.weight = 0;
        }
        let site = Arc::new(site);
        let routes = paths
            .into_iter()
            .map(|(matcher, backend)| self.route(&site, matcher, backend))
            .collect();

        let naming = |test: &dyn Fn(&Host) -> bool| {
            spec.tls
                .iter()
                .find(|tls| tls.hosts.iter().flat_map(|name| name.parse()).any(|name| test(&name)))
        };
        let tls = naming(&|name| name == host)
            .or_else(|| naming(&|name| name.covers(host)))
            .or_else(|| spec.tls.iter().find(|tls| tls.hosts.is_empty()));
        let secret = match tls.filter(|tls| !tls.secret_name.is_empty()) {
            Some(tls) => Some(ObjectKey::new(&key.namespace, &tls.secret_name)),
            None => (site.settings.acme.is_on && host.is_exact())
                .then(|| ObjectKey::new(&key.namespace, &format!("{host}-acme"))),
        };
        Claim {
            site,
            created: metadata.creation_timestamp.unwrap_or(Timestamp::MAX),
            routes,
            has_tls: tls.is_some(),
            secret,
            has_rules: !spec.rules.is_empty(),
        }
    }
}
