//! Makes the proxy's rule for each path of an Ingress.

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use towline_proxy::filter::Filter;
use towline_proxy::script::{Flow, Pcre, RewriteRule, Script, Statement, Template};
use towline_proxy::{
    Backend, BackendOptions, BackendTls, Backends, Rule, RuleKind, WeightedBackend,
};

use super::blocks::BlockBuilder;
use super::error_backend;
use super::matcher::{Matcher, PathKind};
use super::route::{IngressHost, IngressPath, Role};
use super::scope::Scope;
use crate::filters::{PathOptions, depend_on_path, filters};
use crate::objects::ServiceBackend;

/// One path of an Ingress's rule.
pub(super) struct PathSpec {
    pub(super) path: String,
    /// `Start` for `ImplementationSpecific`, and `DefaultBackend` for the default backend.
    pub(super) kind: PathKind,
    pub(super) backend: Option<Arc<Backend>>,
    /// The Service as it is written. It is kept only if a script or the backend's TLS needs it.
    pub(super) service: Option<Box<ServiceBackend>>,
}

/// Makes the proxy's rules for one [`IngressHost`]. Paths that need the same filters share them.
pub(super) struct PathBuilder<'a> {
    ingress_host: &'a Arc<IngressHost>,
    /// Whether ingress-nginx would make a pattern of every path of the host.
    has_only_patterns: bool,
    chains: HashMap<PathOptions, Arc<[Arc<dyn Filter>]>>,
}

/// What one rule of the proxy is made from, besides its [`IngressHost`].
pub(super) struct Location<'a> {
    pub(super) matcher: Matcher,
    pub(super) role: Role,
    pub(super) kind: RuleKind,
    pub(super) spec: Option<&'a PathSpec>,
    pub(super) is_rewritten: bool,
    pub(super) skips_auth: bool,
}

impl Location<'_> {
    /// Creates a location with no backend and no rewrite, to which all of the Ingress's guards apply.
    pub(super) fn bare(matcher: Matcher, role: Role, kind: RuleKind) -> Self {
        Self { matcher, role, kind, spec: None, is_rewritten: false, skips_auth: false }
    }
}

/// Returns the statement that ingress-nginx writes for `rewrite-target`.
fn rewrite_statement(path: &str, target: &str) -> Option<Statement> {
    let is_url = ["http://", "https://", "$scheme"].iter().any(|start| target.starts_with(start));
    let bare = target.strip_suffix('?');
    let mut parts = bare.unwrap_or(target).splitn(2, '?').map(Template::parse);
    Some(Statement::Rewrite(RewriteRule {
        pattern: Arc::new(Pcre::new(path, true).ok()?),
        path: parts.next()?.ok()?,
        query: parts.next().transpose().ok()?,
        keeps_query: bare.is_none(),
        flow: if is_url { Flow::Redirect(StatusCode::FOUND) } else { Flow::Break },
    }))
}

impl<'a> PathBuilder<'a> {
    pub(super) fn new(ingress_host: &'a Arc<IngressHost>, has_only_patterns: bool) -> Self {
        Self { ingress_host, has_only_patterns, chains: HashMap::new() }
    }

    /// Returns the statements that set the variables of ingress-nginx which anything reads.
    fn constants(&self, spec: Option<&PathSpec>) -> impl Iterator<Item = Statement> {
        let ingress = &self.ingress_host.ingress;
        let service = spec.and_then(|spec| spec.service.as_deref());
        let name = service.map_or("", |service| &service.name);
        let port = service.map(|service| service.port.to_string()).unwrap_or_default();
        self.ingress_host.snippets.constants.iter().map(move |constant| {
            let value = match *constant {
                "namespace" => ingress.namespace.to_string(),
                "ingress_name" => ingress.name.to_string(),
                "service_name" => name.to_owned(),
                "service_port" => port.clone(),
                "location_path" => spec.map_or("/", |spec| &spec.path).to_owned(),
                _ => format!("{}-{name}-{port}", ingress.namespace),
            };
            Statement::Set((*constant).into(), Template::literal(&value))
        })
    }

    fn script(
        &self,
        builder: &BlockBuilder<'_>,
        location: &Location<'_>,
        rewrite: Option<Statement>,
    ) -> Script {
        let IngressHost { settings, snippets, server_script, .. } = &**self.ingress_host;
        let mut scope = Scope {
            settings: settings.clone(),
            directives: self.ingress_host.directives().clone(),
        };
        if !settings.proxying.error_statuses.is_empty() {
            scope
                .directives
                .error_pages
                .get_or_insert_default()
                .extend(error_backend::pages(self.ingress_host));
            scope
                .directives
                .intercepts_errors
                .get_or_insert(!settings.proxying.keeps_backend_errors);
        }
        let kind =
            if location.kind == RuleKind::NotFound { location.kind } else { RuleKind::Regular };
        let script = builder.script(&snippets.location, &scope, None, kind);
        Script {
            server: server_script.clone(),
            statements: self
                .constants(location.spec)
                .chain(script.statements)
                .chain(rewrite)
                .collect(),
            is_pattern: self.has_only_patterns,
            literal_bytes: location.matcher.literal_bytes(),
            ..script
        }
    }

    /// Returns the TLS settings for a backend that is verified, or that is shown a certificate.
    fn tls(&self, spec: &PathSpec) -> Option<Arc<BackendTls>> {
        let IngressHost { settings, backend_trust, ingress, .. } = &**self.ingress_host;
        let trust = backend_trust.as_deref()?;
        let given = settings.upstream.tls_name.as_ref().and_then(|name| name.to_str().ok());
        let usual = format!("{}.{}.svc", spec.service.as_ref()?.name, ingress.namespace);
        let name = given.and_then(|name| name.split(':').next()).unwrap_or(&usual);
        let tls = match settings.proxying.verifies_backend {
            true => BackendTls::new(name, &trust.roots, Vec::new(), trust.own.as_ref()),
            false => BackendTls::unverified(name, trust.own.as_ref()?),
        };
        tls.ok().map(Arc::new)
    }

    fn backends(&self, spec: Option<&PathSpec>) -> Backends {
        let IngressHost { settings, error_backend, backend_trust, .. } = &**self.ingress_host;
        let tls = spec.and_then(|spec| self.tls(spec));
        // A backend that cannot be verified gets no request.
        let is_unverified =
            backend_trust.is_some() && settings.proxying.verifies_backend && tls.is_none();
        let backend = spec.and_then(|spec| spec.backend.clone()).filter(|_| !is_unverified);
        let options =
            tls.map(|tls| Box::new(BackendOptions { tls: Some(tls), ..BackendOptions::default() }));
        let main = WeightedBackend { options, ..WeightedBackend::new(backend, 1) };
        let fallback =
            error_backend.as_ref().filter(|_| spec.is_some()).map(error_backend::fallback);
        Backends {
            weighted: [main].into_iter().chain(fallback).collect(),
            affinity_cookie: settings.sticky.is_on.then(|| settings.sticky.cookie.as_str().into()),
        }
    }

    pub(super) fn build(&mut self, location: Location<'_>) -> Arc<IngressPath> {
        let ingress_host = self.ingress_host;
        let IngressHost { settings, snippets, .. } = &**ingress_host;
        let Location { matcher, kind, spec, .. } = &location;
        // In a script the rewrite is a statement, so that a snippet's own `break` can come before it.
        let is_statement = snippets.is_scripted
            && (self.has_only_patterns || settings.proxying.has_scripted_rewrite);
        let target = settings.rewrite.as_ref().filter(|_| location.is_rewritten && is_statement);
        let rewrite =
            spec.zip(target).and_then(|(spec, target)| rewrite_statement(&spec.path, target));
        let has_literal = depend_on_path(settings) && !matcher.is_pattern();
        // A snippet could rewrite an exempt path to any other, and so step around the operator's auth.
        let own = settings.own_guards;
        let may_skip_auth = own.basic_auth && own.auth_server || !snippets.location.may_guard();
        let options = PathOptions {
            is_placeholder: *kind == RuleKind::Placeholder,
            is_rewritten: location.is_rewritten
                && rewrite.is_none()
                && !settings.proxying.has_scripted_rewrite,
            skips_auth: location.skips_auth && may_skip_auth,
            literal: has_literal.then(|| matcher.text.clone()),
        };
        let builder = BlockBuilder {
            ingress_host,
            options: &options,
            path: matcher.test.clone(),
            is_in_path: true,
        };
        let script =
            snippets.is_scripted.then(|| Arc::new(self.script(&builder, &location, rewrite)));
        let backends = builder.backends(&snippets.location).unwrap_or_else(|| self.backends(*spec));
        let chain = self
            .chains
            .entry(options)
            .or_insert_with_key(|options| filters(&ingress_host.site(), options).into());
        let rule = Rule {
            route: ingress_host.route.clone(),
            matches: matcher.test.clone().into(),
            filters: chain.clone(),
            backends,
            kind: *kind,
            script,
        };
        let Location { matcher, role, .. } = location;
        Arc::new(IngressPath {
            ingress_host: ingress_host.clone(),
            matcher,
            role,
            rule: Arc::new(rule),
        })
    }
}

pub(super) fn not_found(
    ingress_host: &Arc<IngressHost>,
    has_only_patterns: bool,
) -> Arc<IngressPath> {
    let location = Location::bare(Matcher::rest(), Role::NotFound, RuleKind::NotFound);
    PathBuilder::new(ingress_host, has_only_patterns).build(location)
}
