//! One Ingress as claims on hosts. Of other Ingresses, it knows only the settings that it inherits.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_waf::Firewall;

use super::matcher::Kind;
use super::paths::{self, Mode, Routes, Rule};
use super::route::Site;
use super::share::Alone;
use crate::backend::Backend;
use crate::finding::{Finding, Reason};
use crate::firewall::{Shield, Wish};
use crate::host::Host;
use crate::limits::Scope;
use crate::metrics::Tally;
use crate::nginx_defaults::NginxDefaults;
use crate::objects::{self, Ingress, Port};
use crate::passwords::Passwords;
use crate::settings::{Annotations, Layers, Product, Settings};

/// For one Ingress, counting each alias.
const MAX_ROUTES: usize = 2000;

/// What one Ingress wants of one host.
pub(crate) struct Claim {
    pub(crate) site: Arc<Site>,
    pub(crate) created: Timestamp,
    pub(super) rules: Vec<Rule>,
    /// For each mode that its host has been in.
    routes: [OnceCell<Box<Routes>>; 3],
    pub(super) alone: OnceCell<Alone>,
    /// The host whose rules it has, if it is an alias.
    pub(super) alias_of: Option<Host>,
    /// Whether `spec.tls` covers it.
    pub(crate) has_tls: bool,
    pub(crate) secret: Option<ObjectKey>,
    /// Whether its Ingress has any rule.
    pub(crate) has_rules: bool,
    /// Whether one names this host, which may otherwise be only in `spec.tls`.
    pub(super) has_rule_for_host: bool,
}

impl Claim {
    pub(super) fn routes(&self, of_host: Mode) -> &Routes {
        let mode = if paths::follows_nginx(&self.site.settings) { of_host } else { Mode::Standard };
        self.routes[mode as usize]
            .get_or_init(|| Box::new(paths::routes(&self.site, &self.rules, mode)))
    }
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
    /// What its annotations or its class show.
    pub(crate) written_for: Option<Product>,
    pub(crate) has_class: bool,
    pub(crate) nginx: &'a NginxDefaults,
    pub(crate) defaults: &'a [&'a Annotations],
    /// For each of its hosts, the other Ingresses of its namespace that have settings for all of it.
    pub(crate) neighbours: &'a BTreeMap<Host, Vec<(ObjectKey, Annotations)>>,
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
        count += claim.rules.len().max(1);
        if count > MAX_ROUTES {
            let text = format!(
                "it has over {MAX_ROUTES} paths, the limit for one Ingress; {host} and later hosts are not served"
            );
            compiler.made.findings.push(Finding::new(Reason::OverLimit, text));
            break;
        }
        for alias in
            claim.site.settings.aliases.iter().filter(|_| host == like && !claim.rules.is_empty())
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
        let Source { ingress, written_for, has_class, nginx, neighbours, .. } = self.source;
        let found_before = self.made.findings.len();
        // cert-manager gives its solver an allow list in ingress-nginx's spelling, whichever controller serves it.
        let is_solver = ingress.is_acme_solver();
        let is_neutral = is_solver && annotations.has_only("allow-from");
        let written_for = if is_neutral { Some(Product::Towline) } else { written_for };
        let neighbours = neighbours.get(like).filter(|_| !is_solver).map_or(&[][..], |all| all);
        let nginx_configmap = nginx.in_use().map(|(_, read)| read);
        let layers = Layers { nginx_configmap, defaults, neighbours };
        let (settings, findings) = layers.settings(annotations, written_for, like);
        let inherited = || layers.settings(&Annotations::default(), written_for, like).0.access;
        let inherited_access = settings.canary.is_on.then(|| Box::new(inherited()));
        self.made.findings.extend(findings.into_iter().chain(nginx.finding(&settings, has_class)));
        if let Some((other, _)) = neighbours.iter().find(|(_, theirs)| theirs.closes_all_of(like)) {
            let text =
                format!("a setting that the Ingress {other} has for all of {like} cannot be kept");
            self.find(Finding::new(Reason::InvalidSetting, text).closing(true));
        }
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
            inherited_access,
            is_closed,
            passwords,
            shield,
            tally: tally.clone(),
            rate_scope: Scope::of(&format!("{key} {}", like.as_str())),
            ban_scope: Scope::of(&format!("{} {}", key.namespace, like.as_str())),
        }
    }

    fn rule(&mut self, site: &Site, path: &str, kind: Kind, backend: &objects::Backend) -> Rule {
        let backend = backend.service.as_ref().map(|service| {
            let wanted =
                (ObjectKey::new(&site.ingress.namespace, &service.name), service.port.clone());
            let backend = self.around.backend(&wanted.0, &wanted.1);
            if !self.made.services.contains(&wanted) {
                self.made.services.push(wanted);
            }
            backend
        });
        let path = if path.is_empty() { "/" } else { path };
        if backend.is_none() {
            let text = format!(
                "{} of {} leads to no Service, the one kind of backend that towline has",
                if kind == Kind::Rest { "the default backend" } else { path },
                site.host
            );
            self.find(Finding::new(Reason::MissingBackend, text));
        }
        Rule { path: path.to_owned(), kind, backend }
    }

    fn claim(&mut self, host: &Host, like: &Host) -> Claim {
        let Source { key, ingress: Ingress { spec, metadata, .. }, .. } = self.source;
        let mut site = self.site(host, like);
        let written: Vec<_> = spec
            .rules
            .iter()
            .filter(|rule| rule.host.eq_ignore_ascii_case(like.as_str()))
            .collect();
        let mut rules = Vec::with_capacity(1);
        for path in written.iter().flat_map(|rule| &rule.http.paths).take(MAX_ROUTES + 1) {
            let kind = match &*path.path_type {
                "Exact" => Kind::Exact,
                "Prefix" => Kind::Prefix,
                _ => Kind::Start,
            };
            rules.push(self.rule(&site, &path.path, kind, &path.backend));
        }
        let has_rest = !written.is_empty() || like.as_str().is_empty();
        let rest = spec.default_backend.as_ref().filter(|_| has_rest);
        rules.extend(rest.map(|backend| self.rule(&site, "", Kind::Rest, backend)));
        if site.settings.canary.is_on && site.settings.canary.weight > site.settings.canary.total {
            self.find(Finding::new(
                Reason::InvalidSetting,
                "the canary's weight is over its total, so it gets no request by weight",
            ));
            site.settings.canary.weight = 0;
        }
        let site = Arc::new(site);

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
            rules,
            routes: Default::default(),
            alone: OnceCell::new(),
            alias_of: (host != like).then(|| like.clone()),
            has_tls: tls.is_some(),
            secret,
            has_rule_for_host: !written.is_empty(),
            has_rules: !spec.rules.is_empty(),
        }
    }
}
