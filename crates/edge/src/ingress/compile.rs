//! Compiles one Ingress into claims on hosts. Of other Ingresses, it sees only the inherited settings.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_proxy::{Backends, Host, StreamRule, WeightedBackend};
use towline_waf::Firewall;

use super::host_routing::SoleOwnership;
use super::host_settings::{self, CompileInput};
use super::matcher::PathKind;
use super::paths::{self, IngressPaths, PathMode};
use super::references::{Dependencies, Lookup, References};
use super::route::IngressHost;
use super::rules::PathSpec;
use super::snippets::SnippetCache;
use crate::filters::ip_access;
use crate::finding::{Finding, Reason};
use crate::objects::{self, Ingress, Port};
use crate::settings::AddressList;
use crate::sources::default_secret_name;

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
    /// Whether the claim only redirects to the name with or without `www.`. It yields to any other claim.
    pub(super) is_www_redirect: bool,
}

impl HostClaim {
    pub(crate) fn has_paths(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Returns whether this claim has an access control that would not apply if `passing` passed the
    /// host's TLS through.
    pub(super) fn is_exposed_by(&self, passing: &Self) -> bool {
        let [own, theirs] = [self, passing].map(|claim| &claim.ingress_host.settings.access);
        let is_lost = |own: &AddressList, theirs: &AddressList| {
            own.is_on && !(theirs.is_on && own.networks == theirs.networks)
        };
        // A CA asks for its challenges over plain HTTP.
        let has_site =
            self.rules.iter().any(|rule| !rule.path.starts_with("/.well-known/acme-challenge"));
        let IngressHost { is_closed, guards_requests, .. } = *self.ingress_host;
        has_site
            && (is_closed
                || guards_requests
                || is_lost(&own.allow, &theirs.allow)
                || is_lost(&own.deny, &theirs.deny))
    }

    /// Returns the rule that relays the host's TLS connections, if the Ingress asks for that.
    pub(super) fn passthrough(&self) -> Option<Arc<StreamRule>> {
        let IngressHost { settings, host, is_closed, route, .. } = &*self.ingress_host;
        if !settings.proxying.passes_tls_through
            || *is_closed
            || settings.canary.is_on
            || host.as_str().is_empty()
        {
            return None;
        }
        let rule = self.rules.iter().find(|rule| rule.path == "/").or(self.rules.first())?;
        let weighted = [WeightedBackend::new(rule.backend.clone(), 1)].into();
        Some(Arc::new(StreamRule {
            route: route.clone(),
            access: Vec::from_iter(ip_access(settings)),
            backends: Backends { weighted, affinity_cookie: None },
        }))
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
    pub(crate) dependencies: Dependencies,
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

struct Compiler<'a> {
    input: &'a CompileInput<'a>,
    lookup: Lookup<'a>,
    snippets: SnippetCache,
    is_closed: bool,
}

/// Returns the name with or without `www.` that is redirected to `host`.
fn www_twin(host: &Host) -> Option<Host> {
    let name = Some(host).filter(|host| host.is_exact())?.as_str();
    name.strip_prefix("www.").map_or_else(|| format!("www.{name}"), str::to_owned).parse().ok()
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

    let is_lent = |setting: &str, object: &ObjectKey| {
        input.defaults.iter().any(|layer| layer.lends(setting, object))
            || input.nginx.in_use().is_some_and(|(_, map)| map.lends(setting, object))
    };
    let lookup = Lookup {
        namespace: &input.key.namespace,
        references,
        is_lent: &is_lent,
        is_granted: input.is_granted,
        dependencies: Dependencies::default(),
        findings: Vec::new(),
    };
    let mut compiler = Compiler { input: &input, lookup, snippets: Vec::new(), is_closed };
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
            compiled.findings.push(Finding::new(Reason::OverLimit, text));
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
        let twin = www_twin(&host).filter(|twin| {
            claim.ingress_host.settings.proxying.redirects_www
                && claim.has_rule_for_host
                && host == primary
                && !input.ingress.hosts().any(|other| other == *twin)
        });
        compiled.claims.push(claim);
        compiled.claims.extend(twin.map(|twin| compiler.www_redirect(&twin, &host)));
        next += 1;
    }
    compiled.findings.extend(compiler.lookup.findings);
    compiled.dependencies = compiler.lookup.dependencies;
    compiled.findings.sort();
    compiled.findings.dedup();
    compiled
}

impl Compiler<'_> {
    fn report(&mut self, finding: Finding) {
        self.lookup.findings.push(finding);
    }

    fn ingress_host(&mut self, host: &Host, primary: &Host, is_www_redirect: bool) -> IngressHost {
        let request =
            host_settings::Request { host, primary, is_www_redirect, is_closed: self.is_closed };
        host_settings::resolve(self.input, &mut self.lookup, &mut self.snippets, request)
    }

    fn rule(
        &mut self,
        ingress_host: &IngressHost,
        path: &str,
        kind: PathKind,
        backend: &objects::Backend,
    ) -> PathSpec {
        let needs_service =
            ingress_host.snippets.is_scripted || ingress_host.backend_trust.is_some();
        let service = backend.service.as_ref().filter(|_| needs_service).cloned().map(Box::new);
        let backend = backend.service.as_ref().map(|service| {
            let is_cluster_ip = ingress_host.settings.proxying.uses_cluster_ip;
            let key = ObjectKey::new(&ingress_host.ingress.namespace, &service.name);
            self.lookup.backend(key, Port { is_cluster_ip, ..service.port.clone() })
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
        PathSpec { path: path.to_owned(), kind, backend, service }
    }

    fn claim(&mut self, host: &Host, primary: &Host) -> HostClaim {
        let spec = &self.input.ingress.spec;
        let mut ingress_host = self.ingress_host(host, primary, false);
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
        HostClaim {
            alias_of: (host != primary).then(|| primary.clone()),
            has_rule_for_host: !written.is_empty(),
            ..self.claim_with(ingress_host, rules)
        }
    }

    fn www_redirect(&mut self, twin: &Host, host: &Host) -> HostClaim {
        let rule =
            PathSpec { path: "/".to_owned(), kind: PathKind::Prefix, backend: None, service: None };
        let ingress_host = self.ingress_host(twin, host, true);
        HostClaim { is_www_redirect: true, ..self.claim_with(ingress_host, vec![rule]) }
    }

    fn claim_with(&self, ingress_host: IngressHost, rules: Vec<PathSpec>) -> HostClaim {
        let CompileInput { key, ingress: Ingress { spec, metadata, .. }, .. } = self.input;
        let host = &ingress_host.host.clone();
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
            alias_of: None,
            has_tls: tls.is_some(),
            secret,
            has_rule_for_host: true,
            is_www_redirect: false,
            has_rules: !spec.rules.is_empty(),
        }
    }
}
