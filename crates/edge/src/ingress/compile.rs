//! Compiles one Ingress into claims on hosts. Of other Ingresses, it sees only the inherited settings.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_proxy::{Backend, Host, Passwords, Protection, Route, RouteId, RouteStats, WafPolicy};
use towline_waf::Firewall;

use super::host_routing::SoleOwnership;
use super::matcher::PathKind;
use super::paths::{self, IngressPaths, PathMode, PathSpec};
use super::route::IngressHost;
use crate::finding::{Finding, Reason};
use crate::firewall::FirewallRequest;
use crate::nginx_defaults::NginxDefaults;
use crate::objects::{self, Ingress, Port};
use crate::secret::PasswordsError;
use crate::settings::{Annotations, Layers, Product, Settings};
use crate::sources::{Sources, default_secret_name};

/// The limit on paths for one Ingress. The paths of each alias count again.
const MAX_ROUTES: usize = 2000;

/// What one Ingress wants of one host.
pub(crate) struct HostClaim {
    pub(crate) ingress_host: Arc<IngressHost>,
    pub(crate) created: Timestamp,
    pub(super) rules: Vec<PathSpec>,
    /// The compiled paths, cached for each [`PathMode`] that the host has been in.
    routes: [OnceCell<Box<IngressPaths>>; 3],
    pub(super) alone: OnceCell<SoleOwnership>,
    /// The host whose rules this claim has, if its own host is an alias.
    pub(super) alias_of: Option<Host>,
    /// Whether `spec.tls` covers the host.
    pub(crate) has_tls: bool,
    pub(crate) secret: Option<ObjectKey>,
    /// Whether the Ingress has any rule.
    pub(crate) has_rules: bool,
    /// Whether a rule names this host, which may otherwise be only in `spec.tls`.
    pub(super) has_rule_for_host: bool,
}

impl HostClaim {
    pub(crate) fn has_paths(&self) -> bool {
        !self.rules.is_empty()
    }

    pub(super) fn routes(&self, of_host: PathMode) -> &IngressPaths {
        let mode = if paths::follows_nginx(&self.ingress_host.settings) {
            of_host
        } else {
            PathMode::Standard
        };
        self.routes[mode as usize]
            .get_or_init(|| Box::new(paths::routes(&self.ingress_host, &self.rules, mode)))
    }
}

#[derive(Default)]
pub(crate) struct CompiledIngress {
    pub(crate) claims: Vec<HostClaim>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) services: Vec<(ObjectKey, Port)>,
    pub(crate) password_secrets: Vec<ObjectKey>,
}

impl CompiledIngress {
    pub(crate) fn firewalls(&self) -> BTreeMap<Host, Arc<Firewall>> {
        let hosts = self.claims.iter().map(|claim| &claim.ingress_host);
        hosts
            .filter_map(|ingress_host| {
                Some((
                    ingress_host.host.clone(),
                    ingress_host.route.protection.firewall.as_ref()?.firewall.clone(),
                ))
            })
            .collect()
    }
}

/// Resolves an Ingress's references to other objects.
pub(crate) trait References {
    fn sources(&mut self) -> &mut Sources;
    fn backend(&mut self, service: &ObjectKey, port: &Port) -> Arc<Backend>;
    fn passwords(&self, secret: &ObjectKey) -> Result<Option<Arc<Passwords>>, PasswordsError>;
    fn waf_policy(&mut self, request: &FirewallRequest<'_>) -> (Option<WafPolicy>, Vec<Finding>);
}

pub(crate) struct CompileInput<'a> {
    pub(crate) key: &'a ObjectKey,
    pub(crate) ingress: &'a Ingress,
    pub(crate) annotations: &'a Annotations,
    /// The product that the Ingress's annotations or class point to.
    pub(crate) written_for: Option<Product>,
    pub(crate) has_class: bool,
    pub(crate) nginx: &'a NginxDefaults,
    pub(crate) defaults: &'a [&'a Annotations],
    /// For each host, the other Ingresses of the namespace that have host-wide settings for it.
    pub(crate) neighbours: &'a BTreeMap<Host, Vec<(ObjectKey, Annotations)>>,
    /// Whether the Ingress is in the settings namespace, and so may have settings for any host.
    pub(crate) is_default: bool,
    pub(crate) keeps_values: bool,
    pub(crate) stats: &'a Arc<RouteStats>,
    /// The firewalls that the Ingress's hosts ran before.
    pub(crate) firewalls: &'a BTreeMap<Host, Arc<Firewall>>,
}

/// Why basic auth has no users.
#[derive(Debug, thiserror::Error)]
enum BasicAuthError {
    #[error("the Secret {secret}: {cause}")]
    Secret { secret: ObjectKey, cause: PasswordsError },
    #[error("basic auth needs a Secret, or a user and a password")]
    NoUsers,
}

struct Compiler<'a, S> {
    input: CompileInput<'a>,
    references: &'a mut S,
    is_closed: bool,
    compiled: CompiledIngress,
}

pub(crate) fn compile(
    input: CompileInput<'_>,
    references: &mut impl References,
) -> CompiledIngress {
    let spec = &input.ingress.spec;
    let mut compiled = CompiledIngress {
        findings: input.annotations.findings().cloned().collect(),
        ..CompiledIngress::default()
    };
    let written =
        spec.rules.iter().map(|rule| &rule.host).chain(spec.tls.iter().flat_map(|tls| &tls.hosts));
    let mut hosts: Vec<Host> = Vec::new();
    for host in written {
        match host.parse::<Host>() {
            Ok(host) => hosts.push(host),
            Err(cause) => {
                compiled.findings.push(Finding::new(Reason::InvalidPath, cause.to_string()))
            }
        }
    }
    hosts.extend(spec.default_backend.as_ref().map(|_| Host::default()));
    hosts.sort();
    hosts.dedup();
    let for_other_hosts =
        if input.is_default { Vec::new() } else { input.annotations.for_other_hosts(&hosts) };
    let is_closed = for_other_hosts.iter().any(|finding| finding.closes);
    compiled.findings.extend(for_other_hosts);

    let mut compiler = Compiler { input, references, is_closed, compiled };
    let mut count = 0;
    let mut wanted: Vec<_> = hosts.iter().map(|host| (host.clone(), host.clone())).collect();
    let mut next = 0;
    while let Some((host, primary)) = wanted.get(next).cloned() {
        let claim = compiler.claim(&host, &primary);
        count += claim.rules.len().max(1);
        if count > MAX_ROUTES {
            let text = format!(
                "it has over {MAX_ROUTES} paths, the limit for one Ingress; {host} and later hosts are not served"
            );
            compiler.compiled.findings.push(Finding::new(Reason::OverLimit, text));
            break;
        }
        for alias in claim
            .ingress_host
            .settings
            .aliases
            .iter()
            .filter(|_| host == primary && !claim.rules.is_empty())
        {
            if wanted.len() <= MAX_ROUTES && !wanted.iter().any(|(known, _)| known == alias) {
                wanted.push((alias.clone(), primary.clone()));
            }
        }
        compiler.compiled.claims.push(claim);
        next += 1;
    }
    let mut compiled = compiler.compiled;
    compiled.findings.sort();
    compiled.findings.dedup();
    compiled
}

impl<S: References> Compiler<'_, S> {
    fn report(&mut self, finding: Finding) {
        self.compiled.findings.push(finding);
    }

    fn passwords(&mut self, settings: &Settings) -> Result<Option<Arc<Passwords>>, BasicAuthError> {
        let basic = &settings.access.basic;
        match &basic.secret {
            _ if !basic.is_on => Ok(None),
            Some(secret) => {
                self.compiled.password_secrets.push(secret.clone());
                self.references
                    .passwords(secret)
                    .map_err(|cause| BasicAuthError::Secret { secret: secret.clone(), cause })
            }
            None if basic.written_logins().next().is_none() => Err(BasicAuthError::NoUsers),
            None => Ok(Some(Arc::new(Passwords::plain(basic.written_logins())))),
        }
    }

    /// Resolves the settings for one host. `primary` is the host whose rules and settings apply, which
    /// is `host` unless that is an alias.
    fn ingress_host(&mut self, host: &Host, primary: &Host) -> IngressHost {
        let CompileInput { key, annotations, defaults, stats, is_default, .. } = self.input;
        let CompileInput { ingress, written_for, has_class, nginx, neighbours, .. } = self.input;
        let found_before = self.compiled.findings.len();
        // cert-manager gives its solver an allow list in ingress-nginx's spelling, whichever controller serves it.
        let is_solver = ingress.is_acme_solver();
        let is_neutral = is_solver && annotations.has_only("allow-from");
        let written_for = if is_neutral { Some(Product::Towline) } else { written_for };
        let neighbours = neighbours.get(primary).filter(|_| !is_solver).map_or(&[][..], |all| all);
        let nginx_configmap = nginx.in_use().map(|(_, read)| read);
        let layers =
            Layers { nginx_configmap, defaults, neighbours, keeps_values: self.input.keeps_values };
        let (mut settings, mut findings) = layers.settings(annotations, written_for, primary);
        let sources = self.references.sources();
        findings.extend(sources.resolve(&key.namespace, &mut settings));
        findings.extend(sources.resolve_certificate(&key.namespace, host, &mut settings));
        let inherited = || layers.settings(&Annotations::default(), written_for, primary).0.access;
        let inherited_access = settings.canary.is_on.then(inherited);
        self.compiled
            .findings
            .extend(findings.into_iter().chain(nginx.finding(&settings, has_class)));
        if let Some((other, _)) =
            neighbours.iter().find(|(_, theirs)| theirs.closes_all_of(primary))
        {
            let text = format!(
                "a setting that the Ingress {other} has for all of {primary} cannot be kept"
            );
            self.report(Finding::new(Reason::InvalidSetting, text).closing(true));
        }
        if defaults.iter().any(|layer| layer.closes(primary))
            && !(is_default && annotations.closes(primary))
        {
            self.report(
                Finding::new(
                    Reason::InvalidSetting,
                    "a default from the settings namespace cannot be kept",
                )
                .closing(true),
            );
        }
        let passwords = self.passwords(&settings).unwrap_or_else(|cause| {
            self.report(Finding::new(Reason::BadSecret, cause.to_string()).closing(true));
            None
        });
        let (waf_policy, findings) = self.references.waf_policy(&FirewallRequest {
            namespace: &key.namespace,
            host: Some(primary),
            settings: &settings,
            last_good: self.input.firewalls.get(primary),
        });
        self.compiled.findings.extend(findings);
        // With a variable there, a client could choose the auth server by its Host header.
        let asked =
            settings.access.external.url.as_ref().and_then(|url| url.as_str().split('/').nth(2));
        if asked.is_some_and(|authority| authority.contains('$')) && !host.is_exact() {
            let text =
                format!("the host of the auth URL cannot be a variable in a rule for {host}");
            self.report(Finding::new(Reason::InvalidSetting, text).closing(true));
        }
        let is_closed = self.is_closed
            || annotations.closes(primary)
            || self.compiled.findings[found_before..].iter().any(|finding| finding.closes);
        let protection = Protection {
            is_restricted: is_closed || settings.restricts_access(),
            firewall: waf_policy,
            auth_url: settings.access.external.url.clone(),
        };
        let route = Route {
            id: RouteId {
                kind: "Ingress",
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                gateway: None,
            },
            host: host.clone(),
            upstream: settings.upstream.clone(),
            protection,
            stats: stats.clone(),
            is_logged: settings.is_logged,
        };
        IngressHost {
            ingress: key.clone(),
            host: host.clone(),
            primary_host: primary.clone(),
            settings,
            inherited_access,
            is_closed,
            passwords,
            route: Arc::new(route),
        }
    }

    fn rule(
        &mut self,
        ingress_host: &IngressHost,
        path: &str,
        kind: PathKind,
        backend: &objects::Backend,
    ) -> PathSpec {
        let backend = backend.service.as_ref().map(|service| {
            let wanted = (
                ObjectKey::new(&ingress_host.ingress.namespace, &service.name),
                service.port.clone(),
            );
            let backend = self.references.backend(&wanted.0, &wanted.1);
            if !self.compiled.services.contains(&wanted) {
                self.compiled.services.push(wanted);
            }
            backend
        });
        let path = if path.is_empty() { "/" } else { path };
        if backend.is_none() {
            let text = format!(
                "{} of {} leads to no Service, the one kind of backend that towline has",
                if kind == PathKind::DefaultBackend { "the default backend" } else { path },
                ingress_host.host
            );
            self.report(Finding::new(Reason::MissingBackend, text));
        }
        PathSpec { path: path.to_owned(), kind, backend }
    }

    fn claim(&mut self, host: &Host, primary: &Host) -> HostClaim {
        let CompileInput { key, ingress: Ingress { spec, metadata, .. }, .. } = self.input;
        let mut ingress_host = self.ingress_host(host, primary);
        let written: Vec<_> = spec
            .rules
            .iter()
            .filter(|rule| rule.host.eq_ignore_ascii_case(primary.as_str()))
            .collect();
        let mut rules = Vec::with_capacity(1);
        for path in written.iter().flat_map(|rule| &rule.http.paths).take(MAX_ROUTES + 1) {
            let kind = match &*path.path_type {
                "Exact" => PathKind::Exact,
                "Prefix" => PathKind::Prefix,
                _ => PathKind::Start,
            };
            rules.push(self.rule(&ingress_host, &path.path, kind, &path.backend));
        }
        let has_rest = !written.is_empty() || primary.as_str().is_empty();
        let rest = spec.default_backend.as_ref().filter(|_| has_rest);
        rules.extend(
            rest.map(|backend| self.rule(&ingress_host, "", PathKind::DefaultBackend, backend)),
        );
        if ingress_host.settings.canary.is_on
            && ingress_host.settings.canary.weight > ingress_host.settings.canary.total
        {
            self.report(Finding::new(
                Reason::InvalidSetting,
                "the canary's weight is over its total, so it gets no request by weight",
            ));
            ingress_host.settings.canary.weight = 0;
        }
        let ingress_host = Arc::new(ingress_host);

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
            None => default_secret_name(&ingress_host.settings.resolved.certificate_names)
                .map(|name| ObjectKey::new(&key.namespace, &name)),
        };
        HostClaim {
            ingress_host,
            created: metadata.creation_timestamp.unwrap_or(Timestamp::MAX),
            rules,
            routes: Default::default(),
            alone: OnceCell::new(),
            alias_of: (host != primary).then(|| primary.clone()),
            has_tls: tls.is_some(),
            secret,
            has_rule_for_host: !written.is_empty(),
            has_rules: !spec.rules.is_empty(),
        }
    }
}
