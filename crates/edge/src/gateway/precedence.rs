//! Puts the rules of one host in the order in which they are tried.

use std::sync::Arc;

use towline_proxy::Rule;

use super::matches::{Rank, literal_start_of};

/// A rule for one match, with what decides its place among the rules of a host.
pub(super) struct RankedRule {
    pub(super) rank: Rank,
    /// How many policies with a guard apply to the rule.
    pub(super) guard_count: usize,
    pub(super) rule: Arc<Rule>,
}

impl RankedRule {
    fn start(&self) -> &[u8] {
        literal_start_of(&self.rule.matches.path)
    }

    /// Returns whether this is a wide expression that would take requests of `other` past a guard.
    fn overshadows(&self, other: &Self) -> bool {
        self.rank.is_pattern()
            && self.guard_count < other.guard_count
            && other.start().strip_prefix(self.start()).is_some_and(|rest| !rest.is_empty())
    }
}

/// Moves each guarded rule before the expressions that overshadow it. The rules for paths below its own move
/// with it, so that they still come first.
fn lift_guarded(rules: &mut [&RankedRule]) {
    let patterns = rules.iter().filter(|one| one.rank.is_pattern());
    let Some(fewest) = patterns.map(|one| one.guard_count).min() else { return };
    for last in 0..rules.len() {
        let guarded = rules[last];
        if guarded.guard_count > fewest
            && let Some(first) = rules[..last].iter().position(|one| one.overshadows(guarded))
        {
            rules[first..=last].sort_by_key(|one| !one.start().starts_with(guarded.start()));
        }
    }
}

/// Orders rules that come from the oldest route first. `is_for_nginx` keeps the order of ingress-nginx, which
/// goes by length alone.
pub(super) fn in_order(mut rules: Vec<&RankedRule>, is_for_nginx: bool) -> Box<[Arc<Rule>]> {
    // The sort is stable, so among equal matches the oldest route and its first rule win.
    rules.sort_by_key(|one| one.rank);
    if !is_for_nginx {
        lift_guarded(&mut rules);
    }
    rules.into_iter().map(|one| one.rule.clone()).collect()
}
