//! Compiles one route: its attachments to listeners, and its conditions for each parent.

use std::sync::Arc;

use jiff::Timestamp;
use towline_proxy::{Host, InvalidHost, RouteStats};

use super::attachment::attach;
use super::gateways::Gateways;
use super::kinds::KindKey;
use super::objects::RouteSpec;
use super::policy::{KnownFirewall, Layer};
use super::resolver::{Resolver, Trace};
use super::rules::{RuleCompiler, RuleProblems, Rules};
use super::store::Object;
use crate::condition::ConditionReason::UnsupportedValue;
use crate::condition::{Condition, ConditionType, Problem};

/// A route on one listener.
pub(super) struct Attachment {
    /// Positions in [`Gateways::all`], and in that Gateway's listeners.
    pub(super) gateway: usize,
    pub(super) listener: usize,
    pub(super) hosts: Box<[Host]>,
    pub(super) rules: Arc<Rules>,
    /// A route with no valid rule is not accepted. It still keeps its requests from other routes.
    pub(super) is_accepted: bool,
}

/// How a route stands with one of its parentRefs.
pub(super) struct ParentOutcome {
    /// The position among the parentRefs, or `None` for a route in a file whose parents are not known.
    pub(super) position: Option<usize>,
    rejected: Option<Problem>,
    problems: RuleProblems,
}

impl ParentOutcome {
    pub(super) fn conditions(&self) -> Vec<Condition> {
        let RuleProblems { unresolved, invalid, .. } = &self.problems;
        let mut conditions = vec![
            ConditionType::Accepted.unless(self.rejected.as_ref(), "the route is attached"),
            ConditionType::ResolvedRefs.unless(unresolved.as_ref(), "all references are resolved"),
        ];
        if !invalid.is_empty() && self.rejected.is_none() {
            // Gateway API prescribes the first two words.
            let text = format!("Dropped Rule: {}", invalid.join("; "));
            conditions
                .push(ConditionType::PartiallyInvalid.with(true, UnsupportedValue.because(text)));
        }
        conditions
    }
}

pub(super) struct CompiledRoute {
    pub(super) created: Timestamp,
    pub(super) attachments: Box<[Attachment]>,
    pub(super) parents: Box<[ParentOutcome]>,
    pub(super) stats: Arc<RouteStats>,
    /// Whether the route's hosts read `//` and `%2F` in a path as one slash.
    pub(super) merges_slashes: bool,
    firewalls: Vec<KnownFirewall>,
    pub(super) trace: Trace,
}

impl CompiledRoute {
    /// Compiles a route, unless none of its parents is this edge's.
    pub(super) fn new(
        resolver: &mut Resolver<'_>,
        gateways: &Gateways,
        route: &KindKey,
        Object { head, spec }: &Object<RouteSpec>,
        earlier: Option<&Self>,
    ) -> Option<Self> {
        let parents = spec.parent_refs.iter().enumerate().filter_map(|(position, reference)| {
            let key = (reference.gateway_kind()?, reference.key(&route.1.namespace));
            Some(Some((position, reference, gateways.parents.get_key_value(&key)?)))
        });
        let mut parents = Vec::from_iter(parents);
        if parents.is_empty() {
            parents.push(resolver.cluster.is_partial.then_some(None)?);
        }
        let parsed: Result<Vec<Host>, InvalidHost> =
            spec.hostnames.iter().map(|name| name.parse()).collect();
        let bad_host =
            parsed.as_ref().err().map(|cause| UnsupportedValue.because(cause.to_string()));
        let hostnames = parsed.unwrap_or_default();
        let stats = earlier.map(|earlier| earlier.stats.clone()).unwrap_or_default();
        let mut firewalls = Vec::new();
        let mut merges_slashes = false;
        let mut attachments: Vec<Attachment> = Vec::with_capacity(1);
        let mut outcomes = Vec::with_capacity(parents.len());
        for parent in parents {
            let attached = match (&bad_host, parent) {
                (Some(problem), _) => Err(problem.clone()),
                (None, Some((_, reference, parent))) => {
                    attach(resolver, gateways, route, &hostnames, reference, parent)
                }
                (None, None) => Ok(Vec::new()),
            };
            let mut rejected = attached.as_ref().err().cloned();
            let attached = attached.unwrap_or_default();
            let index = parent.map_or(0, |(_, _, (_, parent))| parent.gateway);
            let gateway =
                gateways.all.get(index).filter(|_| !attached.is_empty()).map(|gateway| &**gateway);
            let mut problems = RuleProblems::default();
            let mut compile = |layers: &[Layer]| {
                let compiler = RuleCompiler {
                    resolver,
                    route,
                    spec,
                    hostnames: &hostnames,
                    stats: &stats,
                    gateway,
                    earlier_firewalls: earlier.map_or(&[], |earlier| &earlier.firewalls),
                    firewalls: &mut firewalls,
                    problems: &mut problems,
                    merges_slashes: &mut merges_slashes,
                };
                Arc::new(compiler.compile(layers))
            };
            // Listeners with the same policies share the compiled rules.
            let mut compiled: Vec<(&[Layer], Arc<Rules>)> = Vec::new();
            let mut own = Vec::new();
            match gateway {
                None => drop(compile(&[])),
                Some(gateway) => {
                    for (listener, hosts) in attached {
                        let layers = &gateway.listeners[listener].layers[..];
                        let known = compiled.iter().find(|(known, _)| *known == layers);
                        let rules =
                            known.map_or_else(|| compile(layers), |(_, rules)| rules.clone());
                        compiled.push((layers, rules.clone()));
                        own.push((listener, hosts, rules));
                    }
                }
            }
            if !problems.has_valid_rule && !problems.invalid.is_empty() {
                rejected
                    .get_or_insert_with(|| UnsupportedValue.because(problems.invalid.join("; ")));
            }
            for (listener, hosts, rules) in own {
                if !attachments
                    .iter()
                    .any(|known| (known.gateway, known.listener) == (index, listener))
                {
                    attachments.push(Attachment {
                        gateway: index,
                        listener,
                        hosts,
                        rules,
                        is_accepted: rejected.is_none(),
                    });
                }
            }
            outcomes.push(ParentOutcome {
                position: parent.map(|(position, ..)| position),
                rejected,
                problems,
            });
        }
        Some(Self {
            created: head.created(),
            attachments: attachments.into(),
            parents: outcomes.into(),
            stats,
            merges_slashes,
            firewalls,
            trace: resolver.take_trace(),
        })
    }
}
