//! Compiles the rules of one route for one Gateway, under one listener's policies.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use towline_proxy::filter::Filter;
use towline_proxy::filter::direct_response::DirectResponse;
use towline_proxy::filter::mirror::Mirror;
use towline_proxy::{
    BackendOptions, Backends, Host, PathMatch, Protection, Protocol, Route, RouteId, RouteStats,
    Rule, RuleKind, StreamRule, UpstreamOptions, WeightedBackend,
};

use super::backends::ResolvedBackend;
use super::gateways::ResolvedGateway;
use super::kinds::{Kind, KindKey};
use super::matches::ParsedMatch;
use super::objects::{BackendRef, Reference, RouteFilter, RouteMatch, RouteRule, RouteSpec};
use super::policy::{self, Guards, KnownFirewall, Layer, Subject};
use super::precedence::RankedRule;
use super::resolver::Resolver;
use super::route_filters::{self, RuleError};
use crate::condition::ConditionReason::{InvalidKind, InvalidPolicy};
use crate::condition::Problem;
use crate::filters::{PathOptions, Site, depend_on_path, filters, ip_access};
use crate::settings::snippet::Directives;
use crate::settings::{Settings, exempt_paths};

/// Stands for no limit on how long a backend may be silent.
const UNLIMITED: Duration = Duration::from_secs(400 * 86_400);

type Filters = Vec<Arc<dyn Filter>>;

/// What a route is served with.
pub(super) enum Rules {
    Http(Box<[RankedRule]>),
    Stream(Arc<StreamRule>),
}

/// What is wrong with a route's rules.
#[derive(Default)]
pub(super) struct RuleProblems {
    /// The first reference that does not resolve.
    pub(super) unresolved: Option<Problem>,
    /// Why each invalid rule is not served.
    pub(super) invalid: Vec<String>,
    pub(super) has_valid_rule: bool,
}

pub(super) struct RuleCompiler<'a, 'r> {
    pub(super) resolver: &'a mut Resolver<'r>,
    pub(super) route: &'a KindKey,
    pub(super) spec: &'a RouteSpec,
    pub(super) hostnames: &'a [Host],
    pub(super) stats: &'a Arc<RouteStats>,
    /// The Gateway, or `None` if the rules are only checked.
    pub(super) gateway: Option<&'a ResolvedGateway>,
    /// The firewalls that the route ran before, and those that it runs now.
    pub(super) earlier_firewalls: &'a [KnownFirewall],
    pub(super) firewalls: &'a mut Vec<KnownFirewall>,
    pub(super) problems: &'a mut RuleProblems,
    /// Set if a rule reads paths as nginx does.
    pub(super) merges_slashes: &'a mut bool,
}

/// The filters of a rule or of a backend, by when they run.
#[derive(Default)]
struct FilterGroups {
    /// CORS comes before the guards, since a preflight has no credentials.
    before_guards: Filters,
    after_guards: Filters,
    /// Mirrors come last, so that they get the request that the backend gets.
    mirrors: Filters,
}

fn answer(status: StatusCode, cause: &'static str) -> Arc<dyn Filter> {
    Arc::new(DirectResponse { status, cause })
}

/// Returns a path's text, unless it is a pattern.
fn literal(path: &PathMatch) -> Option<&[u8]> {
    let (PathMatch::Exact(text) | PathMatch::Prefix(text)) = path else { return None };
    Some(text)
}

/// Returns whether a path is one of those that need no password and no auth server.
fn skips_auth(settings: &Settings, path: &PathMatch) -> bool {
    let Some(text) = literal(path) else { return false };
    let exempt = exempt_paths(settings.access.auth_exempt_paths.as_deref());
    exempt.iter().any(|start| text.starts_with(start.as_bytes()))
}

impl RuleCompiler<'_, '_> {
    fn note(&mut self, problem: Problem) {
        self.problems.unresolved.get_or_insert(problem);
    }

    fn resolve(&mut self, reference: &BackendRef) -> Option<ResolvedBackend> {
        self.resolver
            .backend(self.route, self.gateway, reference)
            .map_err(|problem| self.note(problem))
            .ok()
    }

    /// Returns the answer for a share of requests that has no backend. gRPC clients read 503 as `UNAVAILABLE`.
    fn no_backend(&self, cause: &'static str) -> Arc<dyn Filter> {
        let is_grpc = self.route.0 == Kind::GrpcRoute;
        let status = if is_grpc {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        answer(status, cause)
    }

    fn filter_groups(
        &mut self,
        specs: &[RouteFilter],
        rule: &RouteRule,
    ) -> Result<FilterGroups, RuleError> {
        let mut groups = FilterGroups::default();
        for spec in specs {
            match (&*spec.kind, spec) {
                ("ExtensionRef", RouteFilter { extension_ref: Some(_), .. }) => {}
                ("CORS", RouteFilter { cors: Some(cors), .. }) => {
                    groups.before_guards.extend(route_filters::cors(cors)?)
                }
                ("RequestMirror", RouteFilter { request_mirror: Some(mirror), .. }) => {
                    if let Some(ResolvedBackend { backend, tls }) =
                        self.resolve(&mirror.backend_ref)
                    {
                        groups.mirrors.push(Arc::new(Mirror {
                            changes: None,
                            backend,
                            tls,
                            share: route_filters::mirrored_share(mirror),
                        }));
                    }
                }
                _ => groups.after_guards.push(route_filters::plain_filter(spec, rule)?),
            }
        }
        Ok(groups)
    }

    fn backends(&mut self, rule: &RouteRule) -> Result<Vec<WeightedBackend>, RuleError> {
        let mut all = Vec::with_capacity(rule.backend_refs.len());
        for reference in &rule.backend_refs {
            if let Some(filter) =
                reference.filters.iter().find(|filter| *filter.kind == *"ExtensionRef")
            {
                return Err(RuleError::BackendFilter(filter.kind.clone()));
            }
            let FilterGroups { before_guards, after_guards, mirrors } =
                self.filter_groups(&reference.filters, rule)?;
            let mut filters = [before_guards, after_guards, mirrors].concat();
            let (backend, tls) = self.resolve(reference).map(|one| (one.backend, one.tls)).unzip();
            filters.extend(
                backend.is_none().then(|| {
                    self.no_backend("the route has no valid backend; its status says why")
                }),
            );
            let options =
                BackendOptions { filters: filters.into(), tls: tls.flatten(), is_fallback: false };
            let has_options = !options.filters.is_empty() || options.tls.is_some();
            let weighted = WeightedBackend::new(backend, reference.weight.unwrap_or(1));
            all.extend((weighted.weight > 0).then(|| WeightedBackend {
                options: has_options.then(|| Box::new(options)),
                ..weighted
            }));
        }
        Ok(all)
    }

    fn policy_by_filter(&mut self, reference: &Reference) -> Result<Option<Layer>, Problem> {
        let key = Reference { namespace: None, ..reference.clone() }.key(&self.route.1.namespace);
        if reference.gateway_kind() != Some(Kind::EdgePolicy) {
            let text = format!(
                "the filter {key} names the kind {}; it must name the kind EdgePolicy, with the group edge.towline.dev",
                reference.shown_kind()
            );
            return Err(InvalidKind.because(text));
        }
        self.resolver.depend_on(Kind::EdgePolicy.name(), &key.namespace, &key.name);
        match self.resolver.objects.policies.get(&key) {
            Some(policy) => Ok(Some(Layer::of_filter(policy))),
            None if self.resolver.cluster.is_partial => Ok(None),
            None => Err(InvalidPolicy.because(format!(
                "the EdgePolicy {key} does not exist, so the rule that names it is closed"
            ))),
        }
    }

    fn guards(&mut self, layers: &[Layer]) -> Guards {
        let gateway = self.gateway.map_or(&self.route.1, |gateway| &gateway.key);
        let subject = Subject {
            gateway,
            is_http: self.route.0.is_http(),
            route: Some((&self.route.1, self.hostnames)),
            earlier: self.earlier_firewalls,
        };
        let guards = Guards::new(self.resolver, layers, subject);
        self.firewalls.extend(guards.known_firewall());
        if let Some(cause) = &guards.closed {
            self.note(InvalidPolicy.because(cause));
        }
        guards
    }

    /// Returns the policies of the whole route, and those of each rule.
    fn layers(
        &mut self,
        inherited: &[Layer],
        rules: &[RouteRule],
    ) -> (Vec<Layer>, Vec<Vec<Layer>>) {
        let policies = self.resolver.policies_of(self.route);
        let has_section = |name: &str| rules.iter().any(|rule| *rule.name == *name);
        let of = |section| policy::layers(&policies, self.route, section, has_section);
        ([inherited, &of(None)].concat(), rules.iter().map(|rule| of(Some(&*rule.name))).collect())
    }

    fn proxy_route(&self, guards: &Guards, upstream: UpstreamOptions) -> Arc<Route> {
        let (kind, key) = self.route;
        let settings = &guards.settings;
        let gateway = self.gateway.map(|gateway| gateway.label.clone());
        Arc::new(Route {
            id: RouteId {
                kind: kind.name(),
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                gateway,
            },
            host: self.hostnames.first().cloned().unwrap_or_default(),
            upstream,
            protection: Protection {
                is_restricted: guards.closed.is_some()
                    || settings.restricts_access()
                    || !guards.added.is_empty(),
                firewall: guards.firewall.clone(),
                auth_url: settings.access.external.url.clone(),
            },
            stats: self.stats.clone(),
            is_logged: settings.is_logged,
        })
    }

    fn upstream(&self, guards: &Guards, rule: &RouteRule) -> Result<UpstreamOptions, RuleError> {
        let mut upstream = guards.settings.upstream.clone();
        upstream.call = route_filters::call_policy(rule)?.map(Arc::new);
        let is_grpc = self.route.0 == Kind::GrpcRoute;
        if is_grpc {
            upstream.protocol = Some(Protocol {
                is_http2: true,
                is_tls: upstream.protocol.is_some_and(|given| given.is_tls),
            });
        }
        // A gRPC stream may be quiet for hours, and a rule's own timeouts replace the default.
        if !guards.has_read_timeout && (is_grpc || rule.timeouts != Default::default()) {
            upstream.read_timeout = UNLIMITED;
        }
        Ok(upstream)
    }

    fn site<'g>(&self, guards: &'g Guards) -> Site<'g> {
        static NO_DIRECTIVES: Directives = Directives::NONE;
        let (kind, key) = self.route;
        let gateway = self.gateway.map_or("", |gateway| &gateway.label);
        let host = self.hostnames.first().map_or("", Host::as_str);
        Site {
            settings: &guards.settings,
            added: &guards.added,
            directives: &NO_DIRECTIVES,
            is_scripted: false,
            https_port: self.gateway.and_then(ResolvedGateway::unusual_https_port),
            is_closed: guards.closed.is_some(),
            closed_cause: "this route is closed; its status says why",
            passwords: guards.passwords.clone(),
            firewall: guards.firewall.clone(),
            rate_scope: match &guards.shared_limits {
                Some(policy) => format!("{gateway} {policy} {host}"),
                None => format!("{gateway} {kind} {key} {}", guards.policy_names),
            },
            host_scope: format!("{gateway} {} {host}", key.namespace),
        }
    }

    /// Returns a rule's filters, its backends, and how they are spoken to.
    fn actions(
        &mut self,
        guards: &Guards,
        rule: &RouteRule,
    ) -> Result<(FilterGroups, Backends, UpstreamOptions), RuleError> {
        if let Some(policy) =
            guards.origins_set_by.as_ref().filter(|_| route_filters::allows_origins(rule))
        {
            return Err(RuleError::Origins(policy.clone()));
        }
        let mut groups = self.filter_groups(&rule.filters, rule)?;
        let weighted = self.backends(rule)?;
        let sticky = &guards.settings.sticky;
        let mut affinity_cookie = sticky.is_on.then(|| sticky.cookie.as_str().into());
        if let Some(spec) = rule.session_persistence.as_ref().filter(|_| !sticky.is_on) {
            let affinity = route_filters::session_affinity(spec)?;
            affinity_cookie = Some(affinity.cookie.clone());
            groups.after_guards.push(Arc::new(affinity));
        }
        groups.mirrors.extend(
            weighted.is_empty().then(|| self.no_backend("the route's rule names no backend")),
        );
        Ok((
            groups,
            Backends { weighted: weighted.into(), affinity_cookie },
            self.upstream(guards, rule)?,
        ))
    }

    /// Compiles one rule. `shared` is the proxy's route of the rules that have no settings of their own.
    fn http_rule(
        &mut self,
        (position, rule): (usize, &RouteRule),
        guards: &Guards,
        shared: Option<&mut Option<Arc<Route>>>,
        compiled: &mut Vec<RankedRule>,
    ) {
        let mut error = None;
        let (groups, backends, upstream) = self.actions(guards, rule).unwrap_or_else(|cause| {
            error = Some(cause.to_string());
            let after_guards = vec![answer(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the route's rule is invalid; its status says why",
            )];
            (
                FilterGroups { after_guards, ..FilterGroups::default() },
                Backends::default(),
                UpstreamOptions::default(),
            )
        });
        let route = match shared.filter(|_| {
            error.is_none() && rule.retry.is_none() && rule.timeouts == Default::default()
        }) {
            Some(shared) => {
                shared.get_or_insert_with(|| self.proxy_route(guards, upstream)).clone()
            }
            None => self.proxy_route(guards, upstream),
        };
        *self.merges_slashes |= guards.settings.is_for_nginx();
        let has_actions = error.is_none();
        let every_request = [RouteMatch::default()];
        let mut is_served = false;
        for spec in if rule.matches.is_empty() { &every_request[..] } else { &rule.matches } {
            let ParsedMatch { rank, test, error: match_error } =
                ParsedMatch::read(self.route.0, spec);
            let is_placeholder = match_error.is_some();
            is_served |= has_actions && !is_placeholder;
            error = error.or(match_error.map(|cause| cause.to_string()));
            // A guarded path gets a placeholder, or its requests would fall to another rule, which may be open.
            if is_placeholder && !route.protection.is_restricted {
                continue;
            }
            if is_placeholder {
                error = error.map(|cause| {
                    cause + "; the rule has a guard, so the paths that it may mean get 503"
                });
            }
            let options = PathOptions {
                is_placeholder,
                is_rewritten: true,
                skips_auth: skips_auth(&guards.settings, &test.path),
                literal: literal(&test.path)
                    .filter(|_| depend_on_path(&guards.settings))
                    .map(Arc::from),
            };
            let chain = filters(&self.site(guards), &options);
            let filters =
                [&groups.before_guards[..], &chain, &groups.after_guards, &groups.mirrors].concat();
            let kind = if is_placeholder { RuleKind::Placeholder } else { RuleKind::Regular };
            compiled.push(RankedRule {
                rank,
                guard_count: guards.count,
                rule: Arc::new(Rule {
                    route: route.clone(),
                    matches: test,
                    filters: filters.into(),
                    backends: backends.clone(),
                    kind,
                    script: None,
                }),
            });
        }
        self.problems.has_valid_rule |= is_served;
        let text = error.map(|cause| format!("rules[{position}]: {cause}"));
        self.problems.invalid.extend(text.filter(|text| !self.problems.invalid.contains(text)));
    }

    fn http(&mut self, inherited: &[Layer]) -> Rules {
        let default = [RouteRule::default()];
        let rules = self.spec.rules.as_deref().unwrap_or(&default);
        let (of_route, of_rules) = self.layers(inherited, rules);
        let route_guards = self.guards(&of_route);
        let mut shared = None;
        let mut compiled = Vec::with_capacity(rules.len());
        for ((position, rule), mut own) in rules.iter().enumerate().zip(of_rules) {
            let mut missing = None;
            for reference in rule.filters.iter().filter_map(|filter| filter.extension_ref.as_ref())
            {
                match self.policy_by_filter(reference) {
                    Ok(layer) => own.extend(layer),
                    Err(problem) => missing = Some(problem),
                }
            }
            if own.is_empty() && missing.is_none() {
                self.http_rule((position, rule), &route_guards, Some(&mut shared), &mut compiled);
                continue;
            }
            let mut guards = self.guards(&[&of_route[..], &own].concat());
            if let Some(problem) = missing {
                guards.closed = Some(problem.message.clone());
                guards.count += 1;
                self.note(problem);
            }
            self.http_rule((position, rule), &guards, None, &mut compiled);
        }
        Rules::Http(compiled.into())
    }

    /// Compiles a TCP, UDP or TLS route. The backends of all its rules share the traffic.
    fn stream(&mut self, inherited: &[Layer]) -> Rules {
        let rules = self.spec.rules.as_deref().unwrap_or_default();
        let (of_route, of_rules) = self.layers(inherited, rules);
        let guards = self.guards(&[of_route, of_rules.concat()].concat());
        let mut weighted =
            Vec::from_iter(rules.iter().flat_map(|rule| self.backends(rule)).flatten());
        weighted.retain(|_| guards.closed.is_none());
        self.problems.has_valid_rule = true;
        Rules::Stream(Arc::new(StreamRule {
            route: self.proxy_route(&guards, guards.settings.upstream.clone()),
            access: [&guards.settings]
                .into_iter()
                .chain(&guards.added)
                .filter_map(ip_access)
                .collect(),
            backends: Backends { weighted: weighted.into(), affinity_cookie: None },
        }))
    }

    /// Compiles the rules under the policies that they inherit from a listener.
    pub(super) fn compile(mut self, inherited: &[Layer]) -> Rules {
        if self.route.0.is_http() { self.http(inherited) } else { self.stream(inherited) }
    }
}
