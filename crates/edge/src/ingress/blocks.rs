//! Makes the proxy's rules and scripts for the blocks of snippets.

use std::sync::Arc;

use towline_proxy::filter::response_rewrite::{Replacement, Search};
use towline_proxy::script::{
    Location, LocationMatch, Script, ServerScript, Statement, TargetChange, Template,
};
use towline_proxy::{Backends, PathMatch, Protection, Route, Rule, RuleKind, WeightedBackend};

use super::route::IngressHost;
use super::scope::Scope;
use crate::filters::{PathOptions, Site, filters};
use crate::settings::snippet::{Block, LocationBlock, Step};

/// Builds the rules inside one of an Ingress's paths, or inside its server snippet.
pub(super) struct BlockBuilder<'a> {
    pub(super) ingress_host: &'a IngressHost,
    pub(super) options: &'a PathOptions,
    /// The match of the path, whose groups the setting `rewrite` may use.
    pub(super) path: PathMatch,
    /// Whether the blocks are in one of the Ingress's paths, whose `Host` header they then keep.
    pub(super) is_in_path: bool,
}

impl<'a> BlockBuilder<'a> {
    /// Returns the script of a block, without its statements and its locations.
    fn bare_script(scope: &Scope) -> Script {
        let directives = &scope.directives;
        Script {
            error_pages: directives.error_pages.clone().unwrap_or_default().into(),
            intercepts_errors: directives.intercepts_errors.unwrap_or(false),
            has_relative_redirects: scope.settings.proxying.has_relative_redirects,
            default_type: directives.default_type.clone(),
            ..Script::default()
        }
    }

    /// Returns the script of a block. `target` is what its `proxy_pass` does to a request's target.
    pub(super) fn script(
        &self,
        block: &Block,
        scope: &Scope,
        target: Option<TargetChange>,
        kind: RuleKind,
    ) -> Script {
        let statement = |step: &Step| match step {
            Step::Plain(statement) => statement.clone(),
            Step::If(condition, inner) => {
                let has_own_rule =
                    !inner.directives.is_empty() || inner.proxies || inner.pass.is_some();
                let rule = has_own_rule.then(|| {
                    let scope = self.passing(inner, scope.inner(&inner.directives, false));
                    let target = match inner.proxies {
                        true => inner.pass_target.clone().map(TargetChange::Whole),
                        false => target.clone(),
                    };
                    let kind = if inner.proxies { RuleKind::Regular } else { kind };
                    self.rule(inner, &scope, kind, Script { target, ..Self::bare_script(&scope) })
                });
                Statement::If {
                    condition: condition.clone(),
                    body: inner.statements().into(),
                    rule,
                }
            }
        };
        Script {
            statements: block.steps.iter().map(statement).collect(),
            nested: block.locations.iter().map(|inner| self.location(inner, scope)).collect(),
            is_internal: block.is_internal,
            target,
            ..Self::bare_script(scope)
        }
    }

    /// Adds to a scope what the block's `proxy_pass` implies.
    fn passing(&self, block: &Block, mut scope: Scope) -> Scope {
        if let Some((pass, protocol)) =
            block.pass.as_ref().and_then(|pass| Some((pass, pass.protocol?)))
        {
            scope.settings.upstream.protocol = Some(protocol);
            scope.settings.upstream.follows_scheme = false;
            if !self.is_in_path {
                scope.default_host(&pass.name);
            }
        }
        scope
    }

    fn location(&self, location: &LocationBlock, outer: &Scope) -> Location {
        let LocationBlock { matches, shown, block } = location;
        let mut scope = self.passing(block, outer.inner(&block.directives, true));
        let own_path = match matches {
            LocationMatch::Exact(text) | LocationMatch::Prefix { text, .. } => &text[..],
            LocationMatch::Pattern(_) | LocationMatch::Named(_) => &[],
        };
        let fixed =
            block.pass_target.as_ref().filter(|target| target.is_literal()).map(Template::as_str);
        let target = match fixed {
            Some(text) => {
                Some(TargetChange::Prefix { length: own_path.len(), replacement: text.to_owned() })
            }
            None => block.pass_target.clone().map(TargetChange::Whole),
        };
        // Unless it is told otherwise, nginx rewrites a redirect to the backend's own address.
        if let Some((pass, protocol)) =
            block.pass.as_ref().and_then(|pass| Some((pass, pass.protocol?)))
            && !self.is_in_path
            && !matches!(target, Some(TargetChange::Whole(_)))
        {
            let scheme = if protocol.is_tls { "https" } else { "http" };
            let from =
                Template::literal(&format!("{scheme}://{}{}", pass.name, fixed.unwrap_or("/")));
            let to =
                Template::literal(&fixed.map_or("/".into(), |_| String::from_utf8_lossy(own_path)));
            scope
                .directives
                .redirects
                .get_or_insert_with(|| vec![Replacement { from: Search::Text(from), to }]);
        }
        // Without a backend nginx would look for a file, and there is none.
        let kind = if block.proxies { RuleKind::Regular } else { RuleKind::NotFound };
        let rule = self.rule(block, &scope, kind, self.script(block, &scope, target, kind));
        Location {
            matches: matches.clone(),
            refuses: block.may_refuse(),
            shown: shown.clone(),
            rule,
        }
    }

    /// Returns the backend that a block names, or no backends if it uses that of the block around it.
    pub(super) fn backends(&self, block: &Block) -> Option<Backends> {
        let backend = self.ingress_host.snippets.backends.get(block.pass.as_ref()?).cloned();
        Some(Backends {
            weighted: [WeightedBackend::new(backend, 1)].into(),
            affinity_cookie: None,
        })
    }

    fn rule(&self, block: &Block, scope: &Scope, kind: RuleKind, script: Script) -> Arc<Rule> {
        let Scope { settings, directives } = scope;
        let outer = &self.ingress_host.route;
        let is_restricted = self.ingress_host.is_closed
            || settings.restricts_access()
            || directives.addresses.is_some()
            || block.may_guard();
        let route = Route {
            id: outer.id.clone(),
            host: outer.host.clone(),
            upstream: settings.upstream.clone(),
            protection: Protection { is_restricted, ..outer.protection.clone() },
            stats: outer.stats.clone(),
            is_logged: settings.is_logged,
        };
        let site = Site { settings, directives, ..self.ingress_host.site() };
        Arc::new(Rule {
            route: Arc::new(route),
            matches: self.path.clone().into(),
            filters: filters(&site, self.options).into(),
            backends: self.backends(block).unwrap_or_default(),
            kind,
            script: Some(Arc::new(script)),
        })
    }
}

/// Builds the script of a server snippet.
pub(super) fn server_script(
    ingress_host: &IngressHost,
    block: &Block,
    scope: &Scope,
) -> ServerScript {
    let options = &PathOptions {
        is_placeholder: false,
        is_rewritten: false,
        skips_auth: false,
        literal: None,
    };
    let builder = BlockBuilder {
        ingress_host,
        options,
        path: PathMatch::Prefix(Arc::default()),
        is_in_path: false,
    };
    let script = BlockBuilder::bare_script(scope);
    ServerScript {
        statements: block.statements().into(),
        locations: block
            .locations
            .iter()
            .map(|location| builder.location(location, scope))
            .collect(),
        rule: builder.rule(&Block::default(), scope, RuleKind::NotFound, script),
    }
}
