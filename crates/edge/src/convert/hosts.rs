//! The hosts of the route table, each with the rules that are to be converted.

use std::sync::Arc;

use towline_proxy::{Host, HostRules, Rule, RuleKind};

use super::Source;
use super::paths::matches_everything;
use crate::ingress::HostClaim;

/// One host of the route table.
pub(super) struct SourceHost<'a> {
    pub(super) name: &'a Host,
    /// The rules that a request can reach, in the order in which they are tried. There is at least one.
    pub(super) rules: Vec<(&'a HostClaim, &'a Rule)>,
    pub(super) has_tls: bool,
    pub(super) has_catch_all: bool,
    pub(super) is_exclusive: bool,
    pub(super) whole: &'a HostRules,
}

impl SourceHost<'_> {
    pub(super) fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|(claim, _)| &*claim.ingress_host.ingress.namespace)
    }
}

pub(super) fn hosts<'a>(source: &Source<'a>) -> Vec<SourceHost<'a>> {
    let mut all = Vec::from_iter(source.table.routes.hosts().map(|(name, host)| {
        let served = host.rules.rules.iter().filter(|rule| rule.kind != RuleKind::NotFound);
        let mut rules =
            Vec::from_iter(served.filter_map(|rule| {
                Some((*source.claims.get(&Arc::as_ptr(&rule.route))?, &**rule))
            }));
        let catch_all = rules.iter().position(|(_, rule)| matches_everything(&rule.matches.path));
        rules.truncate(catch_all.map_or(usize::MAX, |last| last + 1));
        SourceHost {
            name,
            rules,
            has_tls: host.has_tls,
            has_catch_all: catch_all.is_some(),
            is_exclusive: host.rules.is_exclusive,
            whole: &host.rules,
        }
    }));
    all.retain(|host| !host.rules.is_empty());
    all.sort_by_key(|host| host.name);
    all
}

/// Returns the host as part of an object's name.
pub(super) fn name_of(host: &Host) -> String {
    if host.as_str().is_empty() {
        "any-host".to_owned()
    } else {
        host.as_str().replace('*', "wildcard")
    }
}
