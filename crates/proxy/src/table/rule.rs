//! A rule: which requests it matches, what is done to them, and where they go.

use std::any::Any;
use std::sync::Arc;

use super::backends::Backends;
use crate::filter::Filter;
use crate::matcher::RequestMatch;
use crate::route::Route;
use crate::script::Script;

/// What a rule is there for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RuleKind {
    /// The rule serves requests.
    Regular,
    /// The rule stands in for a protected rule that could not be built, and its filters refuse
    /// every request. So no path is ambiguous for it, and its own paths are protected from all rules.
    Placeholder,
    /// The rule catches what no other matches. It answers 404 to what passes its filters, so it
    /// has nothing to protect.
    NotFound,
}

/// One entry of a virtual host.
#[derive(Clone)]
pub struct Rule {
    /// The identity and the settings that the rule shares with others from the same object.
    pub route: Arc<Route>,
    /// The requests that the rule matches.
    pub matches: RequestMatch,
    /// The filters, in the order in which they run.
    pub filters: Arc<[Arc<dyn Filter>]>,
    /// Where a request goes after it has passed the filters.
    pub backends: Backends,
    /// Whether the rule serves requests, or stands in for a broken or missing rule.
    pub kind: RuleKind,
    /// The script that runs first, and that may lead the request to another rule.
    pub script: Option<Arc<Script>>,
}

impl Rule {
    /// Returns the rule's first filter of the type `F`.
    pub fn filter<F: Filter>(&self) -> Option<&F> {
        fn find<F: Filter>(filters: &[Arc<dyn Filter>]) -> Option<&F> {
            filters
                .iter()
                .find_map(|it| (&**it as &dyn Any).downcast_ref().or_else(|| find(it.parts())))
        }
        find(&self.filters)
    }

    /// Returns whether the rule is one of a script's, and not one of its host's.
    pub(crate) fn is_a_location(&self) -> bool {
        self.script.is_some() && self.backends.weighted.is_empty()
    }

    /// Returns whether this rule has access controls that a request served by the route `own` would
    /// skip.
    pub(crate) fn is_protected_from(&self, own: Option<&Arc<Route>>) -> bool {
        let protection = &self.route.protection;
        let has_other_firewall = protection.firewall.is_some()
            && own.is_some_and(|own| own.protection.firewall != protection.firewall);
        let is_other_route = own.is_none_or(|own| !Arc::ptr_eq(&self.route, own));
        match self.kind {
            RuleKind::Regular => has_other_firewall || protection.is_restricted && is_other_route,
            RuleKind::Placeholder => true,
            // A snippet's location that only refuses has no backend either.
            RuleKind::NotFound => {
                protection.is_restricted && is_other_route && self.is_a_location()
            }
        }
    }
}
